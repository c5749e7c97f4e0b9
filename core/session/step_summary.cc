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
    case StepKind::kCopy:
      return "copy";
    case StepKind::kBranch:
      return "branch";
    case StepKind::kDynamic:
      return "dynamic";
  }
  return "compute";
}

std::string_view NameOf(Location location) {
  if (location == Location::kHost) return "host";
  return location == Location::kPinned ? "pinned" : "device";
}

}  // namespace

std::string_view NameOf(const Step& step, const SequentialExecutionPlan& plan) {
  if (step.node != nullptr && !step.node->name.empty()) return step.node->name;
  for (const ValueIndex value : plan.outputs(step)) {
    if (value != kNone) return plan.names.name(value);
  }
  return "";
}

std::string_view OpTypeOf(const Step& step) {
  return step.node != nullptr ? std::string_view(step.node->op_type) : "Copy";
}

std::string_view ProviderOf(const Step& step, const Runtime& runtime) {
  return step.on_device ? runtime.device->name() : CpuProvider().name();
}

std::vector<StepSummary> SummarizeSteps(const SequentialExecutionPlan& plan,
                                        const Runtime& runtime) {
  std::vector<StepSummary> summaries;
  for (const Step& step : plan.steps) {
    StepSummary& summary = summaries.emplace_back();
    summary.name = NameOf(step, plan);
    summary.op_type = OpTypeOf(step);
    summary.kind = NameOf(step.kind);
    summary.provider = ProviderOf(step, runtime);
    summary.stream = step.stream;
    if (step.kind == StepKind::kCopy) {
      summary.copies_to = NameOf(plan.values[plan.outputs(step)[0]].location);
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
