#include "core/framework/forecast.h"

#include <algorithm>
#include <utility>

#include "core/framework/footprint.h"

namespace tenon {
namespace {

// Binding evaluates shape arithmetic, which some models make as long as a dimension.
constexpr size_t kMostArithmeticBytes = size_t{256} << 20;

// With more undecided Ifs than this, the later ones all go the same way.
constexpr size_t kMostBranchesTried = 64;

Runtime ForSizing(const Runtime& runtime) {
  return {.intra_op = runtime.intra_op,
          .search = runtime.search,
          .budgets = {std::make_shared<Budget>(kMostArithmeticBytes, "planning")}};
}

std::string_view WhyDynamic(const Step& step) {
  switch (step.node->kind) {
    case NodeKind::kLoop:
      return "a Loop allocates as it goes";
    case NodeKind::kIf:
      return "a branch has sizes that depend on data";
    default:
      return step.node->op->traits().dynamic ? "it makes strings, maps or an image"
                                             : "it works on a sequence or an optional";
  }
}

}  // namespace

Forecast::Forecast(const SequentialExecutionPlan& plan, const Runtime& runtime, Choices choices,
                   bool sketch)
    : runtime_(ForSizing(runtime)),
      frame_(plan, runtime_),
      choices_(std::move(choices)),
      sketch_(sketch) {}

absl::StatusOr<std::unique_ptr<Forecast>> Forecast::Make(const SequentialExecutionPlan& plan,
                                                         const Runtime& runtime,
                                                         const FeedOutline& feeds,
                                                         std::span<const SliceSize> slices) {
  std::unique_ptr<Forecast> best(new Forecast(plan, runtime, {}, false));
  absl::Status status = best->BindAll(feeds, slices);
  // A branch that refuses these shapes is not the one that will be taken.
  const auto consider = [&](Choices choices) {
    std::unique_ptr<Forecast> other(new Forecast(plan, runtime, std::move(choices), false));
    if (!other->BindAll(feeds, slices).ok() || (status.ok() && other->bytes() <= best->bytes()))
      return;
    best = std::move(other);
    status = absl::OkStatus();
  };
  if (best->has_undecided_branches()) consider({.usual = 1});
  for (size_t i = 0; i < std::min(best->undecided_.size(), kMostBranchesTried); ++i) {
    Choices choices = best->choices_;
    choices.exceptions[best->undecided_[i]] = 1 - choices.usual;
    consider(std::move(choices));
  }
  TENON_RETURN_IF_ERROR(status);
  return best;
}

std::unique_ptr<Forecast> Forecast::Sketch(const SequentialExecutionPlan& plan,
                                           const Runtime& runtime, const FeedOutline& feeds,
                                           size_t branch) {
  std::unique_ptr<Forecast> sketch(new Forecast(plan, runtime, {.usual = branch}, true));
  sketch->BindAll(feeds, {}).IgnoreError();
  return sketch;
}

absl::Status Forecast::BindAll(const FeedOutline& feeds, std::span<const SliceSize> slices) {
  frame_.SetSliceSizes(slices);
  const SequentialExecutionPlan& plan = frame_.plan();
  std::vector<Fact> facts(plan.values.size());
  for (size_t input = 0; input < feeds.size(); ++input) {
    const ValueIndex value = plan.feeds[input];
    if (value == kNone || !feeds[input] || !plan.values[value].type.is_tensor()) continue;
    frame_.SetFeed(input, *feeds[input]);
    const bool has_elements = feeds[input]->data != nullptr || feeds[input]->size() == 0;
    facts[value] = {has_elements ? Known::kElements : Known::kShape, plan.names.name(value)};
  }
  TENON_RETURN_IF_ERROR(BindFrame(frame_, facts));

  inner_bytes_ = BytesToAllocate(frame_, plan.segments.size());
  inner_bytes_[Location::kHost] += frame_.memory().held()[Location::kHost];
  for (const ValueIndex fetch : plan.fetches) {
    if (plan.values[fetch].cache != kNone) continue;
    output_bytes_[plan.values[fetch].location] += frame_.tensors()[fetch].byte_size();
    if (!plan.values[fetch].type.is_tensor() && plan.values[fetch].producer == kNone) {
      unplanned_.push_back({absl::StrCat("output \"", plan.names.name(fetch), "\""),
                            "it is a sequence, a map or an optional"});
    }
  }
  return absl::OkStatus();
}

absl::Status Forecast::BindFrame(ExecutionFrame& frame, std::vector<Fact>& facts) {
  const SequentialExecutionPlan& plan = frame.plan();
  for (const auto& [value, tensor] : plan.weights) {
    facts[value] = {tensor.data != nullptr ? Known::kElements : Known::kShape};
  }
  for (StepIndex index = 0; index < std::ssize(plan.steps); ++index) {
    const absl::Status status = BindStep(frame, index, facts);
    if (!status.ok() && !sketch_) return At(plan.Describe(plan.steps[index]), status);
  }
  for (size_t segment = 0; !sketch_ && segment < plan.segments.size(); ++segment) {
    TENON_RETURN_IF_ERROR(frame.BindPatterns(segment));
  }
  return absl::OkStatus();
}

absl::Status Forecast::BindStep(ExecutionFrame& frame, StepIndex index, std::vector<Fact>& facts) {
  const SequentialExecutionPlan& plan = frame.plan();
  const Step& step = plan.steps[index];
  if (step.kind == StepKind::kDynamic) {
    unplanned_.push_back({plan.Describe(step), std::string(WhyDynamic(step))});
    return absl::OkStatus();
  }
  if (step.kind == StepKind::kBranch) return BindBranch(frame, index, facts);
  const std::span<const ValueIndex> inputs = plan.inputs(step);
  if (std::ranges::any_of(
          inputs, [&](ValueIndex v) { return v != kNone && facts[v].known == Known::kNothing; })) {
    return absl::OkStatus();  // The cause has been listed.
  }

  Fact made = {step.kind == StepKind::kBindTime ? Known::kElements : Known::kShape};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == kNone || plan.use(step, i) != Use::kValue) continue;
    const Fact& fact = facts[inputs[i]];
    if (fact.known == Known::kElements) continue;
    if (!step.node->op->traits().value_inputs.contains(i)) {
      made = fact;
      continue;
    }
    unplanned_.push_back(
        {plan.Describe(step),
         fact.input.empty()
             ? absl::StrCat("its shape depends on the elements of \"", plan.names.name(inputs[i]),
                            "\", which only a run computes")
             : absl::StrCat("its shape depends on the elements of input \"", fact.input,
                            "\", which were not given")});
    return absl::OkStatus();
  }

  const bool shapes_only = step.kind == StepKind::kBindTime
                               ? made.known == Known::kShape
                               : sketch_ && step.kind == StepKind::kCompute;
  TENON_RETURN_IF_ERROR(shapes_only ? frame.BindShapes(index) : frame.BindStep(index));
  plan.ForEachWritten(step, [&](ValueIndex value) { facts[value] = made; });
  return absl::OkStatus();
}

absl::Status Forecast::BindBranch(ExecutionFrame& frame, StepIndex index,
                                  std::vector<Fact>& facts) {
  const SequentialExecutionPlan& plan = frame.plan();
  const Step& step = plan.steps[index];
  size_t chosen = choices_.usual;
  if (facts[plan.inputs(step)[0]].known == Known::kElements) {
    TENON_ASSIGN_OR_RETURN(chosen, frame.ChosenBranch(index));
  } else {
    undecided_.push_back(&step);
    if (choices_.exceptions.contains(&step)) chosen = choices_.exceptions.at(&step);
  }

  TENON_ASSIGN_OR_RETURN(ExecutionFrame* const branch, frame.Enter(index, chosen));
  const SequentialExecutionPlan& subplan = branch->plan();
  std::vector<Fact> inner(subplan.values.size());
  for (size_t i = 0; i < subplan.feeds.size(); ++i) {
    if (subplan.feeds[i] != kNone) inner[subplan.feeds[i]] = facts[plan.captures(step, chosen)[i]];
  }
  TENON_RETURN_IF_ERROR(BindFrame(*branch, inner));
  TENON_RETURN_IF_ERROR(frame.BindBranchOutputs(index));
  for (int32_t i = 0; i < step.output_count; ++i) {
    const ValueIndex output = plan.outputs(step)[i];
    if (output != kNone) facts[output] = {inner[subplan.fetches[i]].known};
  }
  return absl::OkStatus();
}

}  // namespace tenon
