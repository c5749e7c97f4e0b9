#include "core/framework/plan_verifier.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

namespace tenon {
namespace {

template <typename... Parts>
absl::Status Unsound(const Parts&... parts) {
  return absl::InternalError(absl::StrCat("unsound plan: ", parts...));
}

// Replays a plan on paper: who writes and who touches each value's bytes, and in what order.
class Replay {
 public:
  explicit Replay(const SequentialExecutionPlan& plan)
      : plan_(plan),
        owner_(plan.values.size()),
        writer_(plan.values.size(), kNone),
        touches_(plan.values.size()),
        turns_(plan.steps.size()) {
    for (ValueIndex value = 0; value < std::ssize(owner_); ++value) owner_[value] = value;
    for (StepIndex index = 0; index < std::ssize(plan.steps); ++index) Trace(index);
    int32_t regions = 0;
    for (const Segment& segment : plan.segments) {
      for (const Region& region : segment.regions) Order(region, regions++);
    }
  }

  ValueIndex owner(ValueIndex value) const { return owner_[value]; }
  StepIndex writer(ValueIndex value) const { return writer_[owner_[value]]; }
  const std::vector<StepIndex>& touches(ValueIndex value) const { return touches_[owner_[value]]; }
  bool runs(StepIndex step) const { return turns_[step].region != kNone; }
  const absl::Status& status() const { return status_; }

  bool IssuedBefore(StepIndex a, StepIndex b) const {
    return std::pair(turns_[a].region, turns_[a].place) <
           std::pair(turns_[b].region, turns_[b].place);
  }

  bool FinishesBefore(StepIndex a, StepIndex b) const {
    const Turn& second = turns_[b];
    if (turns_[a].region != second.region || second.ancestors.empty()) return IssuedBefore(a, b);
    return Has(second.ancestors, turns_[a].place);
  }

  // Whether the owned values that `step` releases are freed only when its region has ended.
  bool InSameQueuedRegion(StepIndex step, StepIndex other) const {
    return turns_[step].queued && turns_[step].region == turns_[other].region;
  }

 private:
  using Bits = std::vector<uint64_t>;

  struct Turn {
    int32_t region = kNone;
    size_t place = 0;
    bool queued = false;
    Bits ancestors;  // Empty where the region has one stream.
  };

  static bool Has(const Bits& bits, size_t i) { return ((bits[i / 64] >> (i % 64)) & 1) != 0; }

  void Trace(StepIndex index) {
    const Step& step = plan_.steps[index];
    if (step.kind == StepKind::kAlias) {
      owner_[plan_.outputs(step)[0]] = owner_[plan_.inputs(step)[0]];
      return;
    }
    plan_.ForEachRead(step,
                      [&](int, ValueIndex value) { touches_[owner_[value]].push_back(index); });
    plan_.ForEachWritten(step, [&](ValueIndex value) {
      if (writer_[value] != kNone)
        status_.Update(Unsound(plan_.names.name(value), " is made twice"));
      writer_[value] = index;
      touches_[value].push_back(index);
    });
  }

  void Order(const Region& region, int32_t number) {
    const bool parallel = std::ranges::any_of(
        region.steps, [&](StepIndex index) { return plan_.steps[index].stream != 0; });
    std::map<int32_t, StepIndex> last_on_stream;
    std::map<int32_t, StepIndex> recorder;
    for (size_t place = 0; place < region.steps.size(); ++place) {
      const StepIndex index = region.steps[place];
      const Step& step = plan_.steps[index];
      Turn& turn = turns_[index] = {number, place, region.asynchronous()};
      if (!parallel || step.kind == StepKind::kAlias) continue;

      turn.ancestors.resize(region.steps.size() / 64 + 1);
      const auto descend_from = [&](StepIndex parent) {
        const Turn& earlier = turns_[parent];
        for (size_t i = 0; i < turn.ancestors.size(); ++i)
          turn.ancestors[i] |= earlier.ancestors[i];
        turn.ancestors[earlier.place / 64] |= uint64_t{1} << (earlier.place % 64);
      };
      if (last_on_stream.contains(step.stream)) descend_from(last_on_stream[step.stream]);
      for (const int32_t event : step.waits) {
        if (recorder.contains(event)) {
          descend_from(recorder[event]);
        } else {
          status_.Update(Unsound(plan_.Describe(step), " waits for an event not yet recorded"));
        }
      }
      last_on_stream[step.stream] = index;
      if (step.records != kNone) recorder[step.records] = index;
    }
  }

  const SequentialExecutionPlan& plan_;
  std::vector<ValueIndex> owner_;
  std::vector<StepIndex> writer_;
  std::vector<std::vector<StepIndex>> touches_;
  std::vector<Turn> turns_;
  absl::Status status_;
};

// What is wrong with one read, or nothing.
std::string_view FaultOfRead(const SequentialExecutionPlan& plan, const Replay& replay,
                             StepIndex index, Use use, ValueIndex value) {
  const Step& step = plan.steps[index];
  const ValuePlan& bytes = plan.values[replay.owner(value)];
  const bool wants_device = step.on_device && use != Use::kValue;
  if (step.kind != StepKind::kCopy && (step.kind != StepKind::kAlias || use == Use::kValue) &&
      (bytes.location == Location::kDevice) != wants_device) {
    return "across the bus";
  }
  if (plan.values[value].strided && use != Use::kStrided) return "as dense, but it is a view";

  const StepIndex writer = replay.writer(value);
  if (writer == kNone) {
    return bytes.kind == AllocKind::kFeed || bytes.kind == AllocKind::kWeight
               ? ""
               : "but nothing makes it";
  }
  if (plan.steps[writer].kind == StepKind::kShapes) return "but only its shape is made";
  if (!replay.runs(writer)) return writer < index ? "" : "before it is evaluated";
  const bool same_segment = plan.steps[writer].segment == step.segment;
  if (use == Use::kValue && same_segment) return "while binding, before it is computed";
  if (step.kind == StepKind::kAlias && use != Use::kValue) return "";
  if (bytes.kind == AllocKind::kArena && !same_segment) return "after its arena was reused";
  return !replay.runs(index) || replay.FinishesBefore(writer, index) ? "" : "before it is written";
}

absl::Status VerifyStep(const SequentialExecutionPlan& plan, const Replay& replay,
                        StepIndex index) {
  const Step& step = plan.steps[index];
  absl::Status status;
  const auto fail = [&](std::string_view verb, ValueIndex value, std::string_view fault) {
    status.Update(
        Unsound(plan.Describe(step), " ", verb, " \"", plan.names.name(value), "\" ", fault));
  };
  if (replay.runs(index) == (step.kind == StepKind::kBindTime || step.kind == StepKind::kShapes)) {
    return Unsound(plan.Describe(step), " must be either evaluated or run");
  }
  plan.ForEachRead(step, [&](int i, ValueIndex value) {
    const std::string_view fault = FaultOfRead(plan, replay, index, plan.use(step, i), value);
    if (!fault.empty()) fail("reads", value, fault);
  });
  plan.ForEachWritten(step, [&](ValueIndex value) {
    const AllocKind kind = plan.values[value].kind;
    if (kind == AllocKind::kFeed || kind == AllocKind::kWeight) fail("writes", value, "in place");
  });
  for (const ValueIndex value : step.releases) {
    for (const StepIndex user : replay.touches(value)) {
      if (user == index || replay.InSameQueuedRegion(index, user)) continue;
      if (!replay.runs(user) || !replay.IssuedBefore(user, index)) fail("frees", value, "too soon");
    }
  }
  for (const SequentialExecutionPlan& subplan : step.subplans) status.Update(VerifyPlan(subplan));
  return status;
}

struct Extent {
  ValueIndex fetch;  // None in the arena.
  size_t begin;
  size_t end;
  ValueIndex value;
};

// Whether `later` may lie exactly on `earlier`, because its step reads each element before
// writing it and reads those bytes in no other way.
bool OverwritesSafely(const SequentialExecutionPlan& plan, const Replay& replay,
                      std::span<const Tensor> tensors, const Extent& earlier, const Extent& later) {
  const Step& step = plan.steps[replay.writer(later.value)];
  const Tensor& output = tensors[later.value];
  bool safe = step.kind == StepKind::kCompute && earlier.begin == later.begin;
  plan.ForEachRead(step, [&](int i, ValueIndex value) {
    if (!safe || replay.owner(value) != earlier.value) return;
    const Tensor& input = tensors[value];
    safe = step.node->op->traits().in_place_inputs.contains(i) && !plan.values[value].strided &&
           input.size() == output.size() && input.byte_size() == output.byte_size();
  });
  return safe;
}

// Whether `earlier` lies just where the step of `later` would copy it to.
bool JoinsSafely(const SequentialExecutionPlan& plan, const Replay& replay,
                 std::span<const Tensor> tensors, const Extent& earlier, const Extent& later) {
  const Step& step = plan.steps[replay.writer(later.value)];
  const Tensor& output = tensors[later.value];
  bool safe = step.kind == StepKind::kCopy
                  ? !step.on_device
                  : step.kind == StepKind::kCompute && step.node->kernel->traits().joins_inputs;
  size_t destination = later.begin;
  plan.ForEachRead(step, [&](int, ValueIndex value) {
    const Tensor& input = tensors[value];
    if (safe && replay.owner(value) == earlier.value) {
      safe = !plan.values[value].strided && earlier.begin == destination;
      // Joined along an inner axis, it would be spread over the output.
      for (int axis = 0; axis < input.rank(); ++axis) {
        safe &= input.shape[axis] == output.shape[axis] || output.shape.Product(0, axis) == 1;
      }
    }
    destination += input.byte_size();
  });
  return safe;
}

}  // namespace

absl::Status VerifyPlan(const SequentialExecutionPlan& plan) {
  const Replay replay(plan);
  TENON_RETURN_IF_ERROR(replay.status());
  for (StepIndex index = 0; index < std::ssize(plan.steps); ++index) {
    TENON_RETURN_IF_ERROR(VerifyStep(plan, replay, index));
  }
  for (const ValueIndex fetch : plan.fetches) {
    const ValuePlan& value = plan.values[fetch];
    if (value.type.is_tensor() &&
        (value.kind != AllocKind::kFetch || replay.owner(fetch) != fetch)) {
      return Unsound("the fetch \"", plan.names.name(fetch), "\" is not in the caller's memory");
    }
  }
  return absl::OkStatus();
}

absl::Status VerifyPattern(const SequentialExecutionPlan& plan, const Segment& segment,
                           Location location, std::span<const Tensor> tensors,
                           std::span<const Placement> placements, size_t arena_bytes) {
  std::vector<Extent> extents;
  for (StepIndex index = segment.begin; index < segment.end; ++index) {
    plan.ForEachWritten(plan.steps[index], [&](ValueIndex written) {
      const ValuePlan& value = plan.values[written];
      const size_t bytes = tensors[written].byte_size();
      if (value.location != location || bytes == 0) return;
      if (value.kind == AllocKind::kFetch) extents.push_back({written, 0, bytes, written});
      if (value.kind != AllocKind::kArena) return;
      const auto [fetch, offset] = placements[value.buffer];
      extents.push_back({fetch, offset, offset + bytes, written});
    });
  }
  if (extents.empty()) return absl::OkStatus();

  const Replay replay(plan);
  const auto gives_way = [&](const Extent& earlier, const Extent& later) {
    const StepIndex writer = replay.writer(later.value);
    if (earlier.value == earlier.fetch || replay.writer(earlier.value) == writer) return false;
    return std::ranges::all_of(replay.touches(earlier.value), [&](StepIndex user) {
      if (user != writer) return replay.FinishesBefore(user, writer);
      return plan.outputs(plan.steps[writer])[0] == later.value &&
             (OverwritesSafely(plan, replay, tensors, earlier, later) ||
              JoinsSafely(plan, replay, tensors, earlier, later));
    });
  };
  const auto room_in = [&](ValueIndex fetch) -> size_t {
    if (fetch == kNone) return arena_bytes;
    const bool is_placed = std::ranges::any_of(
        segment.fetches, [&](int32_t position) { return plan.fetches[position] == fetch; });
    return is_placed && plan.values[fetch].location == location ? tensors[fetch].byte_size() : 0;
  };
  std::ranges::sort(extents, {}, [](const Extent& e) { return std::pair(e.fetch, e.begin); });
  for (auto a = extents.begin(); a != extents.end(); ++a) {
    if (a->begin % kHostAlignment != 0 || a->end > room_in(a->fetch)) {
      return Unsound("\"", plan.names.name(a->value), "\" is misaligned or outside the arena");
    }
    for (auto b = a + 1; b != extents.end() && b->fetch == a->fetch && b->begin < a->end; ++b) {
      if (gives_way(*a, *b) || gives_way(*b, *a)) continue;
      return Unsound("\"", plan.names.name(a->value), "\" and \"", plan.names.name(b->value),
                     "\" overlap while both are needed");
    }
  }
  return absl::OkStatus();
}

std::vector<StepIndex> LastTouches(const SequentialExecutionPlan& plan) {
  const Replay replay(plan);
  std::vector<StepIndex> last(plan.values.size(), kNone);
  for (ValueIndex value = 0; value < std::ssize(last); ++value) {
    for (const StepIndex step : replay.touches(value)) {
      if (!replay.runs(step)) continue;
      if (last[value] == kNone || replay.IssuedBefore(last[value], step)) last[value] = step;
    }
  }
  return last;
}

}  // namespace tenon
