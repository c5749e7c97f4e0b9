#include "core/session/step_reporter.h"

#include "core/session/step_summary.h"

namespace tenon {
namespace {

void Describe(const ExecutionFrame& frame, std::span<const ValueIndex> values,
              std::vector<StepRecord::Argument>& arguments) {
  arguments.clear();
  for (const ValueIndex value : values) {
    if (value == kNone || !frame.plan().values[value].type.is_tensor()) continue;
    const Tensor& tensor = frame.tensors()[value];
    arguments.push_back(
        {tensor.type, tensor.shape, frame.plan().values[value].kind == AllocKind::kWeight});
  }
}

// A slice's step goes by the one that bound it whole.
StepIndex IndexOfWhole(const ExecutionFrame& slice, const Step& step) {
  const ValueIndex whole = slice.plan().wholes[slice.plan().outputs(step)[0]];
  return slice.parent()->plan().values[whole].producer;
}

}  // namespace

void StepReporter::operator()(const ExecutionFrame& frame, StepIndex index,
                              RunControl::Clock::time_point start) {
  const auto end = RunControl::Clock::now();
  const SequentialExecutionPlan& plan = frame.plan();
  const Step& step = plan.steps[index];
  const bool in_slice = !plan.wholes.empty();
  if (step.kind == StepKind::kSliced || (frame.parent() != nullptr && !in_slice)) return;
  Describe(frame, plan.inputs(step), inputs_);
  Describe(frame, plan.outputs(step), outputs_);
  report_({.index = static_cast<size_t>(in_slice ? IndexOfWhole(frame, step) : index),
           .name = plan.NameOf(step),
           .op_type = step.op_type(),
           .provider = ProviderOf(step, runtime_),
           .inputs = inputs_,
           .outputs = outputs_,
           .start = start,
           .end = end});
}

}  // namespace tenon
