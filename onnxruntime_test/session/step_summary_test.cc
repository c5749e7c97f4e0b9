#include "core/session/step_summary.h"

#include "onnxruntime_test/support/session_test.h"
#include "onnxruntime_test/support/test_device.h"

namespace tenon::test {
namespace {

TEST(StepSummary, ShowsCopiesAndWhyANodeFellBack) {
  const auto session =
      OpenInside("g (float[N] x) => (float[N] y) { [first] a = Neg(x) y = Exp(a) }", {},
                 std::make_unique<TestDevice>(TestDeviceOptions{.lacking = {"Exp"}}));
  std::vector<std::string> lines;
  for (const StepSummary& step : SummarizeSteps(session->usual_plan(), session->runtime())) {
    lines.push_back(absl::StrCat(step.kind, " ", step.op_type, " ", step.name, " ", step.provider,
                                 ":", step.copies_to, step.fallback_reason));
  }
  EXPECT_THAT(lines, testing::ElementsAre("copy Copy x cpu:pinned", "copy Copy x test:device",
                                          "compute Neg first test:", "copy Copy a test:pinned",
                                          "compute Exp y cpu:the test device lacks it"));
}

}  // namespace
}  // namespace tenon::test
