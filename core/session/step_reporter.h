#pragma once

#include <functional>
#include <vector>

#include "core/framework/executor.h"
#include "tenon/session.h"

namespace tenon {

// A RunControl::on_step that tells a caller about the steps of the main graph.
class StepReporter {
 public:
  StepReporter(const Runtime& runtime, const std::function<void(const StepRecord&)>& report)
      : runtime_(runtime), report_(report) {}

  void operator()(const ExecutionFrame& frame, StepIndex index,
                  RunControl::Clock::time_point start);

 private:
  const Runtime& runtime_;
  const std::function<void(const StepRecord&)>& report_;
  std::vector<StepRecord::Argument> inputs_;
  std::vector<StepRecord::Argument> outputs_;
};

}  // namespace tenon
