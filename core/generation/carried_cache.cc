#include <algorithm>
#include <cstring>
#include <gsl/util>
#include <optional>
#include <utility>
#include <vector>

#include "core/generation/cache.h"
#include "core/session/past_copy.h"

namespace tenon {
namespace {

class CarriedCache final : public Cache {
 public:
  CarriedCache(const Wiring& wiring, SessionGroup& group)
      : wiring_(wiring),
        holding_(group.Hold("the cache", &MemoryUse::state_bytes)),
        states_(wiring.stages.size()),
        loose_(wiring.caches.size()),
        next_(wiring.caches.size()) {}

  size_t bytes() const override {
    size_t bytes = holding_.bytes();
    for (const std::optional<State>& state : states_) bytes += state ? state->bytes() : 0;
    return bytes;
  }

  absl::StatusOr<State*> Lend(size_t stage, const std::shared_ptr<Session>& session,
                              const Pass& pass, Request& request) override {
    const StageWiring& wired = wiring_.stages[stage];
    for (size_t other = 0; other < states_.size(); ++other) {
      if (other == stage || !states_[other]) continue;
      const auto needed = [&](size_t cache) { return wired.Uses(cache); };
      if (std::ranges::any_of(wiring_.stages[other].owned, needed)) {
        TENON_RETURN_IF_ERROR(Leave(other));
      }
    }
    if (!states_[stage] && !wired.state.pairs.empty()) TENON_RETURN_IF_ERROR(Enter(stage, session));

    for (const size_t cache : wired.pasts) {
      if (IsInState(wired, cache)) continue;
      if (!loose_[cache].has_value()) TENON_RETURN_IF_ERROR(StartWithZeros(cache, pass.batch));
      TENON_RETURN_IF_ERROR(request.SetInput(wiring_.caches[cache].past, loose_[cache]));
    }
    for (const auto& [cache, name] : wired.presents) {
      if (IsInState(wired, cache)) continue;
      const OrtValue in_place = wired.owned.contains(cache) ? loose_[cache] : OrtValue();
      TENON_RETURN_IF_ERROR(request.SetOutput(name, {.tensor = in_place}));
    }
    std::optional<State>& state = states_[stage];
    return state ? &*state : nullptr;
  }

  absl::Status Take(size_t stage, const Pass& /*pass*/, const Request& request) override {
    for (const auto& [cache, name] : wiring_.stages[stage].presents) {
      if (wiring_.stages[stage].owned.contains(cache)) continue;
      TENON_ASSIGN_OR_RETURN(const OrtValue* const present, request.Result(name));
      TENON_RETURN_IF_ERROR(holding_.Grow(present->byte_size()));
      next_[cache] = *present;
    }
    return absl::OkStatus();
  }

  void EndPass() override {
    for (size_t cache = 0; cache < next_.size(); ++cache) {
      if (next_[cache].has_value()) loose_[cache] = std::exchange(next_[cache], {});
    }
    Recount();
  }

  absl::Status Leave(size_t stage) override {
    std::optional<State>& slot = states_[stage];
    if (const SequenceState* state = StateIn(slot); state != nullptr && state->batch() > 0) {
      const StageWiring& wired = wiring_.stages[stage];
      const auto recount = gsl::finally([&] { Recount(); });
      for (const size_t cache : wired.owned) {
        if (!IsInState(wired, cache)) continue;
        TENON_RETURN_IF_ERROR(
            holding_.Grow(wiring_.caches[cache].Bytes(state->batch(), state->length())));
      }
      TENON_ASSIGN_OR_RETURN(const NamedValues pasts, state->Read());
      for (const size_t cache : wired.owned) {
        if (IsInState(wired, cache)) loose_[cache] = pasts.at(wiring_.caches[cache].past);
      }
    }
    slot.reset();
    return absl::OkStatus();
  }

  void Reset() override {
    for (std::optional<State>& state : states_) state.reset();
    std::ranges::fill(loose_, OrtValue());
    std::ranges::fill(next_, OrtValue());
    Recount();
  }

  absl::Status Rewind(int64_t slots) override {
    std::ranges::fill(next_, OrtValue());
    for (const std::optional<State>& state : states_) {
      if (state) TENON_RETURN_IF_ERROR(StateIn(state)->Rewind(slots));
    }
    for (size_t cache = 0; cache < loose_.size(); ++cache) {
      const int axis = wiring_.caches[cache].layout.length_axis;
      if (!loose_[cache].has_value() || axis == kNone) continue;
      if (loose_[cache].shape()[axis] < slots) return InvalidArgument("the cache is too short");
      TENON_RETURN_IF_ERROR(Resize(cache, axis, slots, OwnRow));
    }
    Recount();
    return absl::OkStatus();
  }

  absl::Status Reorder(std::span<const int64_t> sources) override {
    for (const std::optional<State>& state : states_) {
      if (state) TENON_RETURN_IF_ERROR(StateIn(state)->Reorder(sources));
    }
    for (size_t cache = 0; cache < loose_.size(); ++cache) {
      const int axis = wiring_.caches[cache].layout.batch_axis;
      if (!loose_[cache].has_value() || axis == kNone) continue;
      TENON_RETURN_IF_ERROR(Resize(cache, axis, std::ssize(sources),
                                   [&](int64_t sequence, int64_t) { return sources[sequence]; }));
    }
    return absl::OkStatus();
  }

 private:
  static SequenceState* StateIn(const std::optional<State>& state) {
    return state ? StateAccess::Of(&*state) : nullptr;
  }

  bool IsInState(const StageWiring& stage, size_t cache) const {
    return stage.owned.contains(cache) && wiring_.caches[cache].grows();
  }

  absl::Status Enter(size_t stage, const std::shared_ptr<Session>& session) {
    const StageWiring& wired = wiring_.stages[stage];
    TENON_ASSIGN_OR_RETURN(auto state, session->CreateState(wired.state, session));
    NamedValues pasts;
    for (const size_t cache : wired.owned) {
      if (!IsInState(wired, cache) || !loose_[cache].has_value()) continue;
      pasts[wiring_.caches[cache].past] = loose_[cache];
    }
    if (!pasts.empty()) TENON_RETURN_IF_ERROR(state->Load(std::exchange(pasts, {})));
    states_[stage] = StateAccess::Wrap(std::move(state));
    for (const size_t cache : wired.owned) {
      if (IsInState(wired, cache)) loose_[cache] = {};
    }
    Recount();
    return absl::OkStatus();
  }

  absl::Status StartWithZeros(size_t cache, int64_t batch) {
    const CacheTensor& tensor = wiring_.caches[cache];
    TENON_RETURN_IF_ERROR(holding_.Grow(tensor.Bytes(batch, 0)));
    TENON_ASSIGN_OR_RETURN(loose_[cache],
                           AllocateTensor(tensor.type, tensor.layout.ShapeFor(batch, 0)));
    std::memset(loose_[cache].data(), 0, loose_[cache].byte_size());
    return absl::OkStatus();
  }

  absl::Status Resize(size_t cache, int axis, int64_t size, RowOf row_of) {
    const Tensor from = TensorOf(loose_[cache]);
    Dims shape = from.shape;
    shape[axis] = size;
    TENON_RETURN_IF_ERROR(holding_.Grow(Tensor::Dense(from.type, shape).byte_size()));
    TENON_ASSIGN_OR_RETURN(loose_[cache],
                           NewCopy(wiring_.caches[cache].layout, from.type, shape, from, row_of));
    Recount();
    return absl::OkStatus();
  }

  void Recount() {
    size_t bytes = 0;
    for (const auto* values : {&loose_, &next_}) {
      for (const OrtValue& value : *values) bytes += value.has_value() ? value.byte_size() : 0;
    }
    holding_.ShrinkTo(bytes);
  }

  const Wiring& wiring_;
  Holding holding_;                           // For `loose_` and `next_`.
  std::vector<std::optional<State>> states_;  // By stage.
  // By cache tensor: the pasts that are in no state, and the presents that will replace them.
  std::vector<OrtValue> loose_;
  std::vector<OrtValue> next_;
};

}  // namespace

std::unique_ptr<Cache> NewCarriedCache(const Wiring& wiring, SessionGroup& group) {
  return std::make_unique<CarriedCache>(wiring, group);
}

}  // namespace tenon
