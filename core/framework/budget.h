// Limits on memory, which are met by admission: a request claims all its bytes before it starts, in
// order of arrival. One that waits holds nothing and one that runs never waits, so none deadlocks.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/common/status.h"

namespace tenon {

// Thread-safe.
class Budget {
 public:
  // `name` is what the user knows the limit by.
  Budget(size_t limit, std::string name) : limit_(limit), name_(std::move(name)) {}

  size_t limit() const { return limit_; }
  size_t used() const;
  size_t peak() const;

 private:
  friend class Claim;

  const size_t limit_;
  const std::string name_;
  size_t used_ = 0;
  size_t peak_ = 0;
  size_t settled_ = 0;  // The part of `used_` for which it is no use to wait.
};

using Budgets = std::vector<std::shared_ptr<Budget>>;

// How long a claim may wait its turn.
struct Patience {
  std::optional<std::chrono::milliseconds> timeout;
  std::function<bool()> cancel;
};

// Bytes that are set aside in each of some budgets at once. One thread uses it at a time. With no
// budgets, everything succeeds and costs nothing.
class Claim {
 public:
  // `give_up` frees all that a parked claim stands for. Any thread may call it; it must not touch
  // a claim.
  explicit Claim(Budgets budgets, std::function<void()> give_up = nullptr);
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

  const Budgets& budgets() const { return budgets_; }
  bool limited() const { return !budgets_.empty(); }
  bool IsOn(const Budget& budget) const;

  // The most that it could ever have: the tightest limit, less the weights and states under it.
  size_t Room() const;

  // Becomes `bytes`, if nobody is waiting and there is room once parked claims have given up.
  bool TryAdmit(size_t bytes);

  // Lets go of all it has, and waits its turn for `bytes`. Fails at once if they can never fit.
  // `what` names the claimant in a message.
  absl::Status Admit(std::string_view what, size_t bytes, const Patience& patience);

  // For a request that is running: becomes at least `bytes`, ahead of any that wait, or fails.
  absl::Status Grow(size_t bytes);

  // Shrinks to `bytes`, which any other claim may take until Resume.
  void Park(size_t bytes);
  void Resume();

  // Moves some of its bytes to `lasting`, a claim on the same budgets for which none will wait.
  void Cede(Claim& lasting, size_t bytes);
  void Shrink(size_t bytes);

  // Ends this claim, and keeps `bytes` of it for weights: as one lasting claim for each budget.
  std::vector<std::shared_ptr<Claim>> Settle(size_t bytes);

 private:
  enum class State { kActive, kWaiting, kParked, kSettled };

  // These need the lock.
  const Budget& Tightest() const;
  bool MustQueue() const;
  size_t Obtainable(const Budget& budget) const;
  bool TryResize(size_t bytes);
  void Resize(size_t bytes);

  const Budgets budgets_;
  const std::function<void()> give_up_;
  size_t bytes_ = 0;
  State state_ = State::kActive;
  int64_t since_ = 0;  // When it began to wait or was parked.
};

}  // namespace tenon
