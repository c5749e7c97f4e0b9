// A plan's steps in words, for reports and traces.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/framework/execution_frame.h"

namespace tenon {

std::string_view ProviderOf(const Step& step, const Runtime& runtime);

struct StepSummary {
  std::string name;
  std::string op_type;
  std::string kind;  // "compute", "alias", "bind", "copy", "branch" or "dynamic".
  std::string provider;
  int stream = 0;
  std::string copies_to;  // For a copy, the memory: "host", "pinned" or "device".
  std::string fallback_reason;
  std::vector<std::vector<StepSummary>> subgraphs;
};

std::vector<StepSummary> SummarizeSteps(const SequentialExecutionPlan& plan,
                                        const Runtime& runtime);

}  // namespace tenon
