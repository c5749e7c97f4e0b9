#include "core/framework/budget.h"

#include <algorithm>
#include <condition_variable>
#include <gsl/util>
#include <mutex>

#include "core/common/byte_count.h"
#include "core/common/error_status.h"

namespace tenon {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kCancelInterval{10};

// A claim may span several budgets, so one lock guards them all.
struct Ledger {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Claim*> claims;
  int64_t clock = 0;
};

Ledger& ledger() {
  static auto* const ledger = new Ledger;  // Sessions may outlive static objects.
  return *ledger;
}

absl::Status Refusal(std::string_view what, size_t needed, std::string_view limit, size_t left) {
  std::string wanted = FormatBytes(needed);
  std::string had = FormatBytes(left);
  if (wanted == had) {
    wanted = absl::StrCat(needed, " bytes");
    had = absl::StrCat(left);
  }
  return OverLimit(absl::StrCat(what, " needs ", wanted, " but ", limit, " leaves ", had),
                   {.needed_bytes = needed, .available_bytes = left});
}

}  // namespace

size_t Budget::used() const {
  const std::lock_guard lock(ledger().mutex);
  return used_;
}

size_t Budget::peak() const {
  const std::lock_guard lock(ledger().mutex);
  return peak_;
}

Claim::Claim(Budgets budgets, std::function<void()> give_up)
    : budgets_(std::move(budgets)), give_up_(std::move(give_up)) {
  if (!limited()) return;
  const std::lock_guard lock(ledger().mutex);
  ledger().claims.push_back(this);
}

Claim::~Claim() {
  if (!limited()) return;
  const std::lock_guard lock(ledger().mutex);
  Resize(0);
  std::erase(ledger().claims, this);
}

bool Claim::IsOn(const Budget& budget) const {
  return std::ranges::any_of(budgets_, [&](const auto& own) { return own.get() == &budget; });
}

size_t Claim::Room() const {
  if (!limited()) return SIZE_MAX;
  const std::lock_guard lock(ledger().mutex);
  return Tightest().limit_ - Tightest().settled_;
}

bool Claim::TryAdmit(size_t bytes) {
  if (!limited()) return true;
  const std::lock_guard lock(ledger().mutex);
  return !MustQueue() && TryResize(bytes);
}

absl::Status Claim::Admit(std::string_view what, size_t bytes, const Patience& patience) {
  if (!limited()) return absl::OkStatus();
  const Clock::time_point start = Clock::now();
  std::unique_lock lock(ledger().mutex);
  Resize(0);
  state_ = State::kWaiting;
  since_ = ++ledger().clock;
  const auto leave_queue = gsl::finally([&] {
    if (!lock) lock.lock();
    state_ = State::kActive;
    ledger().changed.notify_all();
  });
  while (true) {
    // Asked each time, since a model that was loaded meanwhile has taken room for good.
    const Budget& tightest = Tightest();
    const size_t room = tightest.limit_ - tightest.settled_;
    if (bytes > room) return Refusal(what, bytes, tightest.name_, room);
    if (!MustQueue() && TryResize(bytes)) return absl::OkStatus();

    const auto waited = std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - start);
    if (patience.timeout && waited >= *patience.timeout) {
      return absl::DeadlineExceededError(
          absl::StrCat(what, " waited ", patience.timeout->count(), " ms for ", FormatBytes(bytes),
                       " of ", tightest.name_, ", which other requests hold"));
    }
    if (!patience.timeout && !patience.cancel) {
      ledger().changed.wait(lock);
      continue;
    }
    ledger().changed.wait_for(lock, kCancelInterval);
    lock.unlock();
    if (patience.cancel && patience.cancel()) {
      return absl::CancelledError("the request was cancelled");
    }
    lock.lock();
  }
}

absl::Status Claim::Grow(size_t bytes) {
  if (!limited() || bytes <= bytes_) return absl::OkStatus();
  const std::lock_guard lock(ledger().mutex);
  if (TryResize(bytes)) return absl::OkStatus();
  const Budget& budget =
      **std::ranges::min_element(budgets_, {}, [&](const auto& b) { return Obtainable(*b); });
  return Refusal("by now the request", bytes, budget.name_, Obtainable(budget));
}

void Claim::Park(size_t bytes) {
  if (!limited()) return;
  const std::lock_guard lock(ledger().mutex);
  Resize(bytes);
  state_ = State::kParked;
  since_ = ++ledger().clock;
  ledger().changed.notify_all();
}

void Claim::Resume() {
  if (!limited()) return;
  const std::lock_guard lock(ledger().mutex);
  state_ = State::kActive;
}

void Claim::Cede(Claim& lasting, size_t bytes) {
  if (!limited()) return;
  const std::lock_guard lock(ledger().mutex);
  Resize(bytes_ - bytes);
  lasting.state_ = State::kSettled;
  lasting.Resize(lasting.bytes_ + bytes);
}

void Claim::Shrink(size_t bytes) {
  if (!limited()) return;
  const std::lock_guard lock(ledger().mutex);
  Resize(bytes);
}

std::vector<std::shared_ptr<Claim>> Claim::Settle(size_t bytes) {
  std::vector<std::shared_ptr<Claim>> parts;
  parts.reserve(budgets_.size());
  for (const auto& budget : budgets_) parts.push_back(std::make_shared<Claim>(Budgets{budget}));
  if (!limited()) return parts;
  const std::lock_guard lock(ledger().mutex);
  Resize(0);
  for (const auto& part : parts) {
    part->state_ = State::kSettled;
    part->Resize(bytes);
  }
  return parts;
}

const Budget& Claim::Tightest() const {
  return **std::ranges::min_element(budgets_, {},
                                    [](const auto& b) { return b->limit_ - b->settled_; });
}

bool Claim::MustQueue() const {
  return std::ranges::any_of(ledger().claims, [&](const Claim* other) {
    return other->state_ == State::kWaiting &&
           (state_ != State::kWaiting || other->since_ < since_) &&
           std::ranges::any_of(budgets_, [&](const auto& b) { return other->IsOn(*b); });
  });
}

size_t Claim::Obtainable(const Budget& budget) const {
  size_t bytes = budget.limit_ - budget.used_ + bytes_;
  for (const Claim* other : ledger().claims) {
    if (other->state_ == State::kParked && other->IsOn(budget)) bytes += other->bytes_;
  }
  return bytes;
}

bool Claim::TryResize(size_t bytes) {
  if (std::ranges::any_of(budgets_, [&](const auto& b) { return Obtainable(*b) < bytes; })) {
    return false;
  }
  for (const auto& budget : budgets_) {
    while (budget->limit_ - budget->used_ + bytes_ < bytes) {
      Claim* const oldest = std::ranges::min(ledger().claims, {}, [&](const Claim* other) {
        const bool helps = other->state_ == State::kParked && other->bytes_ > 0;
        return helps && other->IsOn(*budget) ? other->since_ : INT64_MAX;
      });
      oldest->give_up_();
      oldest->Resize(0);
    }
  }
  Resize(bytes);
  return true;
}

void Claim::Resize(size_t bytes) {
  for (const auto& budget : budgets_) {
    budget->used_ += bytes - bytes_;
    budget->peak_ = std::max(budget->peak_, budget->used_);
    if (state_ == State::kSettled) budget->settled_ += bytes - bytes_;
  }
  if (bytes < bytes_) ledger().changed.notify_all();
  bytes_ = bytes;
}

}  // namespace tenon
