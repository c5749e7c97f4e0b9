#include "core/framework/slicer.h"

#include <algorithm>
#include <array>
#include <limits>

namespace tenon {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;
constexpr int64_t kUncapped = std::numeric_limits<int64_t>::max();

// Values of this size stay in a thread's share of the caches, and are worth a step's overhead.
constexpr int64_t kCachedBytes = 2 * kMiB;
// A slice reads the weights again, so it must write at least this fraction of their bytes. That
// leaves a product a few hundred rows.
constexpr int64_t kSharedPerWritten = 4;
// Slices get threads of their own if that keeps them busy for this share of the time.
constexpr double kLeastBusy = 0.9;
// Regions that prove not to be worth it may overlap, so the search needs a bound.
constexpr int64_t kVisitsPerStep = 64;

struct Level {
  int64_t cap;  // On the inner bytes of a slice.
  // Whether a region is cut into as many blocks as it can be, or else so that it is longest.
  bool finest;
};

constexpr std::array<Level, Slicer::kLevels - 1> kLevelsWithSlices = {{
    {kUncapped, false},
    {kUncapped, false},
    {kUncapped, true},
    {16 * kMiB, false},
    {16 * kMiB, true},
    {4 * kMiB, false},
    {4 * kMiB, true},
    {kMiB, false},
    {kMiB, true},
    {kMiB / 4, false},
    {kMiB / 4, true},
    {0, false},
    {0, true},
}};

SliceSize Evenly(int64_t blocks, int64_t per_slice, int at_once) {
  const int64_t slices = RoundUp(DivideRoundingUp(blocks, per_slice), at_once);
  return {blocks, DivideRoundingUp(blocks, slices), at_once};
}

bool KeepsThreadsBusy(const SliceSize& size) {
  const int64_t turns = RoundUp(size.slices(), size.at_once) * size.per_slice;
  return static_cast<double>(size.blocks) >= kLeastBusy * static_cast<double>(turns);
}

}  // namespace

Slicer::Slicer(const SequentialExecutionPlan& plan)
    : plan_(plan),
      reads_(plan.values.size()),
      marks_(plan.values.size()),
      by_step_(plan.steps.size()) {
  for (const Step& step : plan.steps) {
    plan.ForEachRead(step, [&](int, ValueIndex value) { ++reads_[value]; });
  }
  for (const ValueIndex fetch : plan.fetches) ++reads_[fetch];
}

const Slicing& Slicer::Slice(std::span<const Tensor> tensors, int level,
                             const SliceOptions& options) {
  tensors_ = tensors;
  slicing_.nodes.clear();
  slicing_.sizes.clear();
  if (level == kLevels - 1) return slicing_;

  std::ranges::fill(by_step_, SlicedNode());
  visits_left_ = kVisitsPerStep * std::ssize(plan_.steps);
  for (StepIndex last = plan_.segments[0].end - 1; last >= 0 && visits_left_ > 0; --last) {
    if (plan_.steps[last].kind != StepKind::kCompute || by_step_[last].node != nullptr) continue;
    const std::optional<Choice> choice = ChooseAt(last, level, options);
    if (!choice) continue;
    Grow(last, choice->size.blocks);
    for (const auto [step, by_block] : members_) {
      by_step_[step] = {plan_.steps[step].node, plan_.steps[last].node, by_block};
    }
    slicing_.sizes.push_back(choice->size);
  }
  std::ranges::reverse(slicing_.sizes);
  for (const SlicedNode& node : by_step_) {
    if (node.node != nullptr) slicing_.nodes.push_back(node);
  }
  return slicing_;
}

std::optional<Slicer::Choice> Slicer::ChooseAt(StepIndex last, int level,
                                               const SliceOptions& options) {
  const auto [cap, finest] = kLevelsWithSlices[level];
  const int threads = level < kFirstSerialLevel ? options.threads : 1;
  std::optional<Choice> best;
  const auto consider = [&](int64_t blocks) {
    if (blocks < 2) return;
    Grow(last, blocks);
    if (members_.empty()) return;
    const Measures bytes = Measure();
    if (best && (finest ? blocks <= best->size.blocks : bytes.written < best->written)) return;
    if (options.forced > 0) {
      if (blocks > options.forced) best = {{blocks, options.forced, threads}, bytes.written};
      return;
    }
    if (bytes.peak < (cap == kUncapped ? 2 * kCachedBytes : blocks)) return;
    const int64_t block_bytes = bytes.peak / blocks + 1;
    const int64_t fastest = std::max(kCachedBytes / block_bytes, bytes.shared / kSharedPerWritten /
                                                                     (bytes.written / blocks + 1));
    const int64_t per_slice = std::clamp<int64_t>(std::min(fastest, cap / block_bytes), 1, blocks);
    for (const int at_once : {threads, 1}) {
      const SliceSize size = Evenly(blocks, per_slice, at_once);
      if (at_once > 1 && !KeepsThreadsBusy(size)) continue;
      if (bytes.edge + at_once * size.per_slice * block_bytes >= bytes.peak) continue;
      best = {size, bytes.written};
      return;
    }
  };

  const ValueIndex output = plan_.outputs(plan_.steps[last])[0];
  if (output == kNone || tensors_[output].rank() == 0) return best;
  const Dims& shape = tensors_[output].shape;
  // The batch may have been merged with another axis.
  const auto batch = std::ranges::find_if(
      plan_.feeds, [&](ValueIndex feed) { return feed != kNone && tensors_[feed].rank() > 1; });
  if (batch != plan_.feeds.end() && tensors_[*batch].shape[0] < shape[0])
    consider(tensors_[*batch].shape[0]);
  for (int axis = 0; axis < std::max(shape.size() - 1, 1); ++axis) {
    if (shape[axis] > 1) consider(shape.Product(0, axis + 1));
  }
  return best;
}

void Slicer::Grow(StepIndex last, int64_t blocks) {
  ++attempt_;
  members_.clear();
  candidates_.assign(1, last);
  const auto all_readers_inside = [&](ValueIndex value) {
    return value == kNone || MarkOf(value).block_reads == reads_[value];
  };
  while (!candidates_.empty()) {
    --visits_left_;
    const StepIndex index = candidates_.back();
    candidates_.pop_back();
    const ByBlock by_block = Admit(index, blocks);
    if (by_block.empty()) continue;
    members_.push_back({index, by_block});
    const Step& step = plan_.steps[index];
    plan_.ForEachWritten(step, [&](ValueIndex value) { MarkOf(value).made_inside = true; });
    plan_.ForEachRead(step, [&](int i, ValueIndex value) {
      if (!by_block.contains(i)) {
        MarkOf(value).read_whole = true;
        return;
      }
      ++MarkOf(value).block_reads;
      const StepIndex producer = plan_.values[value].producer;
      if (producer != kNone &&
          std::ranges::all_of(plan_.outputs(plan_.steps[producer]), all_readers_inside)) {
        candidates_.push_back(producer);
      }
    });
  }
  std::ranges::sort(members_, {}, &Member::step);
}

// A slice sees each value in one way only: in part, or whole.
ByBlock Slicer::Admit(StepIndex index, int64_t blocks) {
  const Step& step = plan_.steps[index];
  const std::span<const ValueIndex> inputs = plan_.inputs(step);
  const std::span<const ValueIndex> outputs = plan_.outputs(step);
  const auto can_cut = [&](ValueIndex value) {
    return value == kNone || Cut::Of(tensors_[value], blocks);
  };
  if ((step.kind != StepKind::kCompute && step.kind != StepKind::kAlias) || outputs[0] == kNone ||
      step.input_count > InputSet::kDistinct || !std::ranges::all_of(outputs, can_cut)) {
    return {};
  }
  const Tensor& output = tensors_[outputs[0]];
  const ByBlock by_block = step.node->op->InputsAlong(Cut::Of(output, blocks)->axis,
                                                      {tensors_.data(), inputs}, output.shape);
  for (int i = 0; i < step.input_count; ++i) {
    if (inputs[i] == kNone) continue;
    const bool has_elements = plan_.use(step, i) != Use::kShape;
    if (by_block.contains(i)) {
      if (!has_elements || MarkOf(inputs[i]).read_whole || !can_cut(inputs[i])) return {};
    } else if (has_elements) {
      if (MarkOf(inputs[i]).block_reads > 0) return {};
      for (int other = 0; other < step.input_count; ++other) {
        if (inputs[other] == inputs[i] && by_block.contains(other)) return {};
      }
    }
  }
  return by_block;
}

Slicer::Measures Slicer::Measure() {
  Measures bytes;
  int64_t alive = 0;
  for (const auto [index, by_block] : members_) {
    const Step& step = plan_.steps[index];
    if (step.kind == StepKind::kAlias) continue;
    const bool is_last = index == members_.back().step;
    int64_t overwritten = 0;
    for (const ValueIndex output : plan_.outputs(step)) {
      if (output == kNone) continue;
      bytes.written += BytesOf(output);
      if (is_last && plan_.values[output].kind == AllocKind::kFetch) continue;
      (is_last ? bytes.edge : alive) += BytesOf(output);
      if (!is_last && !plan_.values[output].may_overwrite.empty()) overwritten = BytesOf(output);
    }
    bytes.peak = std::max(bytes.peak, alive - overwritten);
    for (int i = 0; i < step.input_count; ++i) {
      const ValueIndex input = plan_.inputs(step)[i];
      if (input == kNone) continue;
      const ValueIndex base = plan_.values[input].base;
      const ValuePlan& value = plan_.values[base];
      if (value.kind == AllocKind::kWeight && !by_block.contains(i)) bytes.shared += BytesOf(base);
      Mark& mark = MarkOf(base);
      if (value.kind != AllocKind::kArena || mark.counted ||
          (mark.made_inside && value.last_use != index))
        continue;
      mark.counted = true;
      if (mark.made_inside) {
        alive -= BytesOf(base);
      } else {
        bytes.edge += BytesOf(base);
      }
    }
  }
  return bytes;
}

Slicer::Mark& Slicer::MarkOf(ValueIndex value) {
  Mark& mark = marks_[value];
  if (mark.attempt != attempt_) mark = {attempt_};
  return mark;
}

}  // namespace tenon
