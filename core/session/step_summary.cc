#include "core/session/step_summary.h"

#include "core/providers/cpu/cpu_provider.h"

namespace tenon {
namespace {

std::string_view NameOf(StepKind kind) {
  switch (kind) {
    case StepKind::kCompute:
      break;
    case StepKind::kAlias:
      return "alias";
    case StepKind::kBindTime:
      return "bind";
    case StepKind::kShapes:
      return "shapes";
    case StepKind::kCopy:
      return "copy";
    case StepKind::kBranch:
      return "branch";
    case StepKind::kSliced:
      return "sliced";
    case StepKind::kDynamic:
      return "dynamic";
  }
  return "compute";
}

}  // namespace

std::string_view ProviderOf(const Step& step, const Runtime& runtime) {
  return step.on_device ? runtime.device->name() : CpuProvider().name();
}

std::vector<StepSummary> SummarizeSteps(const SequentialExecutionPlan& plan,
                                        const Runtime& runtime) {
  std::vector<StepSummary> summaries;
  for (const Step& step : plan.steps) {
    StepSummary& summary = summaries.emplace_back();
    summary.name = plan.NameOf(step);
    summary.op_type = step.op_type();
    summary.kind = NameOf(step.kind);
    summary.provider = ProviderOf(step, runtime);
    summary.stream = step.stream;
    if (step.kind == StepKind::kCopy) {
      summary.copies_to = LocationName(plan.values[plan.outputs(step)[0]].location);
    } else {
      summary.fallback_reason = step.node->fallback_reason;
    }
    for (const SequentialExecutionPlan& subplan : step.subplans) {
      summary.subgraphs.push_back(SummarizeSteps(subplan, runtime));
    }
  }
  return summaries;
}

}  // namespace tenon
