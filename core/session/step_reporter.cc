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

}  // namespace

void StepReporter::operator()(const ExecutionFrame& frame, StepIndex index,
                              RunControl::Clock::time_point start) {
  const auto end = RunControl::Clock::now();
  if (frame.parent() != nullptr) return;
  const SequentialExecutionPlan& plan = frame.plan();
  const Step& step = plan.steps[index];
  Describe(frame, plan.inputs(step), inputs_);
  Describe(frame, plan.outputs(step), outputs_);
  report_({.index = static_cast<size_t>(index),
           .name = plan.NameOf(step),
           .op_type = step.op_type(),
           .provider = ProviderOf(step, runtime_),
           .inputs = inputs_,
           .outputs = outputs_,
           .start = start,
           .end = end});
}

}  // namespace tenon
