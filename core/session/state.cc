// The public State: where statuses become exceptions.
#include "tenon/state.h"

#include <utility>

#include "core/session/guarded.h"
#include "core/session/sequence_state.h"

namespace tenon {
namespace {

template <typename Body>
auto Locked(const SequenceState& state, Body body) {
  return Guarded([&] {
    const SequenceState::Lock lock = ValueOrThrow(state.TryLock());
    return body();
  });
}

std::vector<std::string> InputsOf(const SequenceState& state, bool cached_too) {
  std::vector<std::string> names;
  for (const StatePair& pair : state.layout()->pairs) {
    if (cached_too || pair.slot == kNone)
      names.push_back(state.interface().inputs()[pair.input].name);
  }
  return names;
}

}  // namespace

State::State(std::unique_ptr<SequenceState> state) : state_(std::move(state)) {}
State::State(State&&) noexcept = default;
State& State::operator=(State&&) noexcept = default;
State::~State() = default;

int64_t State::length() const { return state_->length(); }
int64_t State::batch() const { return state_->batch(); }
int64_t State::capacity() const { return state_->layout()->capacity; }
size_t State::bytes() const { return state_->bytes(); }
std::vector<std::string> State::inputs() const { return InputsOf(*state_, true); }
std::vector<std::string> State::copied_inputs() const { return InputsOf(*state_, false); }

void State::Reset() {
  Locked(*state_, [&] { state_->Reset(); });
}

void State::Load(const NamedValues& pasts) {
  Locked(*state_, [&] { ThrowIfError(state_->Load(pasts)); });
}

NamedValues State::Read() const {
  return Locked(*state_, [&] { return ValueOrThrow(state_->Read()); });
}

void State::Rewind(int64_t length) {
  Locked(*state_, [&] { ThrowIfError(state_->Rewind(length)); });
}

void State::Reorder(std::span<const int64_t> sources) {
  Locked(*state_, [&] { ThrowIfError(state_->Reorder(sources)); });
}

State State::Fork() const {
  return Locked(*state_, [&] { return State(ValueOrThrow(state_->Fork())); });
}

}  // namespace tenon
