#include "core/framework/execution_frame.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/framework/holding.h"
#include "core/framework/plan_verifier.h"
#include "core/framework/sliced_region.h"

namespace tenon {
namespace {

// A longer value, such as NonZero's input, costs as much to compare as to bind again.
constexpr size_t kMostWatchedBytes = 4096;

// Shape arithmetic up to this size is part of the frame's own tables, and no limit counts it.
constexpr size_t kMostUncountedBytes = 4096;

// Arenas go when this many requests in a row have left more than half of them, and this many
// bytes, unused.
constexpr int kOversizedRuns = 32;
constexpr size_t kOversizedBytes = size_t{1} << 20;

// With a cache, masks and the like grow with every token, so an arena grows in steps.
size_t WithRoomToGrow(size_t bytes) {
  constexpr size_t kLeast = size_t{256} << 10;
  constexpr int64_t kStep = int64_t{2} << 20;
  if (bytes == 0 || bytes > kStep) return RoundUp(static_cast<int64_t>(bytes), kStep);
  return std::bit_ceil(std::max(bytes, kLeast));
}

}  // namespace

ExecutionFrame::ExecutionFrame(const SequentialExecutionPlan& plan, const Runtime& runtime,
                               ExecutionFrame* parent)
    : plan_(plan),
      runtime_(runtime),
      parent_(parent),
      memory_(parent != nullptr ? parent->memory_
                                : own_memory_.emplace(runtime, [this] { FreeMemory(); })),
      tensors_(plan.values.size()),
      values_(plan.values.size()),
      steps_(plan.steps.size()),
      streams_(plan, runtime.inter_op, runtime.device) {
  for (ValueIndex index = 0; index < std::ssize(plan.values); ++index) {
    const ValuePlan& value = plan.values[index];
    tensors_[index] = Tensor::Dense(value.type.element, {0});
    if (value.kind == AllocKind::kOwned || !value.type.is_tensor()) transient_.push_back(index);
  }
  for (const auto& [index, tensor] : plan.weights) tensors_[index] = tensor;
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (plan.steps[i].kind == StepKind::kSliced) {
      sliced_steps_.push_back(static_cast<StepIndex>(i));
      steps_[i].region = std::make_unique<SlicedRegion>(*this, sliced_steps_.back(), runtime);
    } else {
      steps_[i].children.resize(plan.steps[i].subplans.size());
    }
    shapes_.resize(std::max<size_t>(shapes_.size(), plan.steps[i].output_count));
  }
  for (const Segment& segment : plan.segments) {
    SegmentState& state = segments_.emplace_back();
    for (const Location location : kLocations) {
      state.patterns.emplace_back(plan, segment.arenas[location], location);
    }
  }
}

ExecutionFrame::~ExecutionFrame() {
  if (own_memory_) own_memory_->claim().Resume();  // Else another thread might free it meanwhile.
}

void ExecutionFrame::SetFeed(size_t input, const Tensor& tensor) {
  const ValueIndex value = plan_.feeds[input];
  if (value == kNone) return;
  if (std::exchange(tensors_[value].type, tensor.type) != tensor.type) MarkChanged(value);
  SetLayout(value, tensor.shape, tensor.strides);
  tensors_[value].data = tensor.data;
}

absl::Status ExecutionFrame::SetFeed(size_t input, const OrtValue& value) {
  const ValueIndex index = plan_.feeds[input];
  if (index == kNone) return absl::OkStatus();
  if (!plan_.values[index].type.is_tensor() || !value.is_tensor()) return Adopt(index, value);
  SetFeed(input, TensorOf(value));
  return absl::OkStatus();
}

absl::Status ExecutionFrame::Bind(size_t segment_index) {
  const Segment& segment = plan_.segments[segment_index];
  SegmentState& state = segments_[segment_index];
  for (const ValueIndex value : segment.watched) Watch(value);
  if (state.bound_at == clock_) return absl::OkStatus();

  state.bound_at = -1;
  for (StepIndex step = segment.begin; step < segment.end; ++step) {
    if (!IsStale(step)) continue;
    ++bindings_;
    steps_[step].bound_at = -1;
    if (const absl::Status status = BindStep(step); !status.ok()) {
      return At(plan_.Describe(plan_.steps[step]), status);
    }
    steps_[step].bound_at = clock_;
  }
  TENON_RETURN_IF_ERROR(BindPatterns(segment_index));
  state.bound_at = clock_;
  return absl::OkStatus();
}

absl::Status ExecutionFrame::BindPatterns(size_t segment) {
  for (const Location location : kLocations) {
    MemoryPattern& pattern = segments_[segment].patterns[static_cast<size_t>(location)];
    TENON_RETURN_IF_ERROR(pattern.Update(tensors_, arena_capacity(location), runtime_.search));
    if (plan_.options.verify) {
      TENON_RETURN_IF_ERROR(VerifyPattern(plan_, plan_.segments[segment], location, tensors_,
                                          pattern.placements(), pattern.bytes()));
    }
  }
  return absl::OkStatus();
}

void ExecutionFrame::UnbindPatterns() {
  for (SegmentState& segment : segments_) segment.bound_at = -1;
}

const MemoryPattern& ExecutionFrame::pattern(size_t segment, Location location) const {
  return segments_[segment].patterns[static_cast<size_t>(location)];
}

size_t ExecutionFrame::ArenaBytes(Location location, size_t segments) const {
  size_t most = 0;
  for (size_t i = 0; i < segments; ++i) most = std::max(most, pattern(i, location).bytes());
  return plan_.has_cache ? WithRoomToGrow(most) : most;
}

void ExecutionFrame::SetLayout(ValueIndex value, const Dims& shape, const Dims& strides) {
  Tensor& tensor = tensors_[value];
  if (tensor.shape == shape && tensor.strides == strides) return;
  tensor.shape = shape;
  tensor.strides = strides;
  MarkChanged(value);
}

absl::Status ExecutionFrame::SetShape(ValueIndex value, const Dims& shape) {
  if (value == kNone) return absl::OkStatus();
  TENON_RETURN_IF_ERROR(ByteSize(tensors_[value].type, shape).status());
  const ValueIndex cache = plan_.values[value].cache;
  if (cache != kNone) tensors_[value].type = tensors_[cache].type;
  SetLayout(value, shape, cache != kNone ? tensors_[cache].strides : DenseStrides(shape));
  return absl::OkStatus();
}

void ExecutionFrame::Watch(ValueIndex value) {
  const std::span now(tensors_[value].as<const std::byte>(), tensors_[value].byte_size());
  std::vector<std::byte>& before = values_[value].last_seen;
  if (std::ranges::equal(now, before)) return;
  before.clear();
  if (now.size() <= kMostWatchedBytes) before.assign(now.begin(), now.end());
  MarkChanged(value);
}

bool ExecutionFrame::IsStale(StepIndex step) const {
  const int64_t bound_at = steps_[step].bound_at;
  return bound_at < 0 || std::ranges::any_of(
                             plan_.inputs(plan_.steps[step]),
                             [&](ValueIndex value) {
                               return value != kNone && values_[value].changed_at > bound_at;
                             });
}

absl::Status ExecutionFrame::BindStep(StepIndex index) {
  const Step& step = plan_.steps[index];
  switch (step.kind) {
    case StepKind::kCompute:
      return BindKernel(index);
    case StepKind::kAlias:
      return BindAlias(step);
    case StepKind::kBindTime:
      TENON_RETURN_IF_ERROR(BindKernel(index));
      return Evaluate(index);
    case StepKind::kShapes:
      return BindShapes(index);
    case StepKind::kCopy:
      steps_[index].idle = tensors_[plan_.inputs(step)[0]].size() == 0;
      return SetShape(plan_.outputs(step)[0], tensors_[plan_.inputs(step)[0]].shape);
    case StepKind::kBranch:
      return BindBranch(index);
    case StepKind::kSliced:
      return BindRegion(index);
    case StepKind::kDynamic:
      break;
  }
  return absl::OkStatus();
}

absl::Status ExecutionFrame::InferShapes(const Step& step) {
  const std::span<Dims> shapes = std::span(shapes_).first(step.output_count);
  std::ranges::fill(shapes, Dims());
  if (plan_.wholes.empty())
    return step.node->op->InferShapes({tensors_.data(), plan_.inputs(step)}, shapes);
  for (int32_t i = 0; i < step.output_count; ++i) {
    if (plan_.outputs(step)[i] == kNone) continue;
    const Tensor& whole = parent_->tensors_[plan_.wholes[plan_.outputs(step)[i]]];
    shapes[i] = Cut::Of(whole, share_.blocks)->Shape(whole.shape, share_.per_slice);
  }
  return absl::OkStatus();
}

absl::Status ExecutionFrame::BindAlias(const Step& step) {
  TENON_RETURN_IF_ERROR(InferShapes(step));
  const ValueIndex output = plan_.outputs(step)[0];
  const Dims& shape = shapes_[0];
  if (!plan_.values[output].strided) return SetShape(output, shape);

  TENON_ASSIGN_OR_RETURN(const size_t bytes, ByteSize(tensors_[output].type, shape));
  const StridedView view = step.node->op->View({tensors_.data(), plan_.inputs(step)}, shape);
  values_[output].alias_offset = bytes == 0 ? 0 : view.offset * tensors_[output].element_bytes();
  SetLayout(output, shape, view.strides);
  return absl::OkStatus();
}

absl::Status ExecutionFrame::BindShapes(StepIndex index) {
  const Step& step = plan_.steps[index];
  StepState& state = steps_[index];
  TENON_RETURN_IF_ERROR(InferShapes(step));
  state.idle = true;
  for (int32_t i = 0; i < step.output_count; ++i) {
    const ValueIndex output = plan_.outputs(step)[i];
    TENON_RETURN_IF_ERROR(SetShape(output, shapes_[i]));
    state.idle &= output == kNone || tensors_[output].size() == 0;
  }
  return absl::OkStatus();
}

absl::Status ExecutionFrame::BindKernel(StepIndex index) {
  TENON_RETURN_IF_ERROR(BindShapes(index));
  const Step& step = plan_.steps[index];
  StepState& state = steps_[index];
  PrepareContext context = {.inputs = {tensors_.data(), plan_.inputs(step)},
                            .outputs = {tensors_.data(), plan_.outputs(step)},
                            .threads = runtime_.intra_op->size(),
                            .stored_params = state.params};
  if (!state.idle) TENON_RETURN_IF_ERROR(step.node->kernel->Prepare(context));
  return SetShape(step.scratch, {static_cast<int64_t>(context.scratch_bytes)});
}

absl::Status ExecutionFrame::Evaluate(StepIndex index) {
  TENON_RETURN_IF_ERROR(Place(index));
  const Step& step = plan_.steps[index];
  plan_.ForEachWritten(step, [&](ValueIndex value) { MarkChanged(value); });
  return idle(index) ? absl::OkStatus() : step.node->kernel->Compute(ContextOf(index));
}

absl::Status ExecutionFrame::BindBranch(StepIndex index) {
  TENON_ASSIGN_OR_RETURN(const size_t chosen, ChosenBranch(index));
  TENON_ASSIGN_OR_RETURN(ExecutionFrame* const branch, Enter(index, chosen));
  TENON_RETURN_IF_ERROR(branch->Bind(0));
  return BindBranchOutputs(index);
}

absl::Status ExecutionFrame::BindBranchOutputs(StepIndex index) {
  const Step& step = plan_.steps[index];
  const ExecutionFrame& branch = *active_child(index);
  for (int32_t i = 0; i < step.output_count; ++i) {
    TENON_RETURN_IF_ERROR(
        SetShape(plan_.outputs(step)[i], branch.tensors_[branch.plan_.fetches[i]].shape));
  }
  return SetShape(step.scratch, {static_cast<int64_t>(branch.pattern(0, Location::kHost).bytes())});
}

void ExecutionFrame::SetSliceSizes(std::span<const SliceSize> sizes) {
  for (size_t i = 0; i < sliced_steps_.size(); ++i) {
    StepState& state = steps_[sliced_steps_[i]];
    if (state.region->size() == sizes[i]) continue;
    state.region->set_size(sizes[i]);
    state.bound_at = -1;
    UnbindPatterns();
  }
}

absl::Status ExecutionFrame::BindRegion(StepIndex index) {
  const Step& step = plan_.steps[index];
  const SequentialExecutionPlan& slice = step.subplans[0];
  for (int32_t i = 0; i < step.output_count; ++i) {
    TENON_RETURN_IF_ERROR(
        SetShape(plan_.outputs(step)[i], tensors_[slice.wholes[slice.fetches[i]]].shape));
  }
  SlicedRegion& sliced = region(index);
  TENON_RETURN_IF_ERROR(sliced.Bind());
  return SetShape(step.scratch,
                  {sliced.size().at_once, static_cast<int64_t>(sliced.arena_stride())});
}

ExecutionFrame::SliceMemo& ExecutionFrame::slice_memo() {
  if (!slice_memo_.slicer) slice_memo_.slicer.emplace(plan_);
  return slice_memo_;
}

void ExecutionFrame::LendArena(std::span<std::byte> arena) {
  if (arena.size() != lent_arena_.size()) UnbindPatterns();
  lent_arena_ = arena;
  if (arena_capacity(Location::kHost) < std::exchange(shared_capacity_, 0)) UnbindPatterns();
}

SharedArena* ExecutionFrame::shared_arena(Location location) const {
  return location == Location::kHost && parent_ == nullptr ? runtime_.shared_arena : nullptr;
}

size_t ExecutionFrame::arena_capacity(Location location) const {
  if (location == Location::kHost && !lent_arena_.empty()) return lent_arena_.size();
  const SharedArena* const shared = shared_arena(location);
  return shared != nullptr ? shared->capacity() : arenas_[location].block.capacity;
}

absl::Status ExecutionFrame::ReserveArenas(size_t segment, std::byte* parent_scratch) {
  for (const Location location : kLocations) {
    Arena& arena = arenas_[location];
    const size_t bytes = pattern(segment, location).bytes();
    if (location == Location::kHost && parent_scratch != nullptr) {
      arena.base = parent_scratch;
    } else if (location == Location::kHost && !lent_arena_.empty()) {
      if (bytes > lent_arena_.size()) {
        return InvalidArgument("the arena given has ", lent_arena_.size(),
                               " bytes, but the request needs ", bytes);
      }
      arena.base = lent_arena_.data();
    } else if (SharedArena* const shared = shared_arena(location)) {
      if (bytes > shared->capacity()) {
        TENON_RETURN_IF_ERROR(shared->GrowTo(ArenaBytes(location, segment + 1), memory_));
      }
      arena.base = shared->base();
      shared_capacity_ = shared->capacity();
    } else {
      if (bytes > arena.block.capacity) {
        arena = {};  // First, so that the old and the new never coexist.
        const size_t capacity = ArenaBytes(location, segment + 1);
        TENON_ASSIGN_OR_RETURN(arena.block.storage, memory_.AllocateArena(location, capacity));
        arena.block.capacity = capacity;
      }
      arena.base = static_cast<std::byte*>(arena.block.storage.get());
    }
  }
  return absl::OkStatus();
}

void ExecutionFrame::FreeMemory() {
  arenas_ = {};
  oversized_runs_ = 0;
  UnbindPatterns();
  for (const auto& child : children_) child->FreeMemory();
  for (StepIndex index = 0; index < std::ssize(steps_); ++index) {
    const Step& step = plan_.steps[index];
    if (step.kind == StepKind::kBranch) steps_[index].bound_at = -1;
    if (step.kind != StepKind::kBindTime) continue;
    plan_.ForEachWritten(step, [&](ValueIndex value) {
      if (values_[value].block.capacity <= kMostUncountedBytes) return;
      values_[value].block = {};
      steps_[index].bound_at = -1;
    });
  }
}

size_t ExecutionFrame::NeededArenaBytes() const {
  size_t needed = 0;
  for (const Location location : kLocations) {
    needed += std::min(ArenaBytes(location, segments_.size()), arenas_[location].block.capacity);
  }
  for (const auto& child : children_) needed += child->NeededArenaBytes();
  return needed;
}

void ExecutionFrame::FreeMemoryIfOversized() {
  const size_t held = Sum(memory_.held());
  const bool oversized = held > kOversizedBytes && held > 2 * NeededArenaBytes() + kOversizedBytes;
  oversized_runs_ = oversized ? oversized_runs_ + 1 : 0;
  if (oversized_runs_ == kOversizedRuns) FreeMemory();
}

absl::Status ExecutionFrame::Place(StepIndex index) {
  const Step& step = plan_.steps[index];
  absl::Status status;
  if (step.kind == StepKind::kDynamic) return status;
  plan_.ForEachWritten(step, [&](ValueIndex value) { status.Update(PlaceValue(step, value)); });
  return status;
}

absl::Status ExecutionFrame::PlaceValue(const Step& step, ValueIndex index) {
  const ValuePlan& value = plan_.values[index];
  Tensor& tensor = tensors_[index];
  switch (value.kind) {
    case AllocKind::kArena: {
      const auto [fetch, offset] = pattern(step.segment, value.location).placements()[value.buffer];
      tensor.data =
          (fetch == kNone ? arena(value.location) : tensors_[fetch].as<std::byte>()) + offset;
      break;
    }
    case AllocKind::kAlias:
      tensor.data = tensors_[plan_.inputs(step)[0]].as<std::byte>() + values_[index].alias_offset;
      break;
    case AllocKind::kBindTime:
    case AllocKind::kOwned: {
      Block& block = values_[index].block;
      if (const size_t bytes = tensor.byte_size(); bytes > block.capacity) {
        block = {};
        const bool counted = value.kind == AllocKind::kOwned || bytes > kMostUncountedBytes;
        TENON_ASSIGN_OR_RETURN(block.storage, counted ? memory_.AllocateValue(value.location, bytes)
                                                      : AllocateHost(bytes));
        block.capacity = bytes;
      }
      tensor.data = block.storage.get();
      break;
    }
    default:
      break;
  }
  return absl::OkStatus();
}

ComputeContext ExecutionFrame::ContextOf(StepIndex index) const {
  const Step& step = plan_.steps[index];
  return {.inputs = {tensors_.data(), plan_.inputs(step)},
          .outputs = {tensors_.data(), plan_.outputs(step)},
          .stored_params = &steps_[index].params,
          .scratch = tensors_[step.scratch].as<std::byte>(),
          .threads = runtime_.intra_op,
          .origins = origins_};
}

OrtValue ExecutionFrame::Lend(ValueIndex value) const {
  if (value == kNone) return {};
  return plan_.values[value].type.is_tensor() ? WrapTensor(tensors_[value]) : values_[value].held;
}

absl::Status ExecutionFrame::Adopt(ValueIndex index, OrtValue value) {
  if (index == kNone) return absl::OkStatus();
  const ValueType& type = plan_.values[index].type;
  if (!value.has_value() && !type.optional) {
    return InvalidArgument("\"", plan_.names.name(index), "\" is not optional but has no value");
  }
  if (type.is_tensor()) {
    const Tensor& tensor = TensorOf(value);
    SetLayout(index, tensor.shape, tensor.strides);
    tensors_[index].data = tensor.data;
  }
  values_[index].held = std::move(value);
  return absl::OkStatus();
}

void ExecutionFrame::Release(StepIndex step) {
  for (const ValueIndex value : plan_.steps[step].releases) {
    values_[value].block = {};
    values_[value].held = {};
  }
}

void ExecutionFrame::ReleaseAll() {
  for (const ValueIndex value : transient_) {
    values_[value].block = {};
    values_[value].held = {};
  }
  // A child that failed before it ran still has its feeds.
  for (const auto& child : children_) child->ReleaseAll();
}

absl::StatusOr<ExecutionFrame*> ExecutionFrame::Enter(StepIndex index, size_t subgraph) {
  const Step& step = plan_.steps[index];
  ExecutionFrame*& child = steps_[index].children[subgraph];
  if (child == nullptr) {
    children_.push_back(std::make_unique<ExecutionFrame>(step.subplans[subgraph], runtime_, this));
    child = children_.back().get();
  }
  const std::span<const ValueIndex> captures = plan_.captures(step, subgraph);
  size_t input = child->plan_.feeds.size() - captures.size();
  for (const ValueIndex value : captures) {
    if (plan_.values[value].type.is_tensor()) {
      child->SetFeed(input++, tensors_[value]);
    } else {
      TENON_RETURN_IF_ERROR(child->SetFeed(input++, values_[value].held));
    }
  }
  return steps_[index].active_child = child;
}

absl::StatusOr<size_t> ExecutionFrame::ChosenBranch(StepIndex step) const {
  const Tensor& condition = tensors_[plan_.inputs(plan_.steps[step])[0]];
  if (condition.size() != 1) {
    return InvalidArgument("the condition must have one element, not shape ", condition.shape);
  }
  return *condition.as<uint8_t>() != 0 ? 0 : 1;
}

}  // namespace tenon
