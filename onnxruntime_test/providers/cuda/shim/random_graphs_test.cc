// Our CUDA kernels in whole plans, where they meet views, empty tensors and reused bytes.
#include <cstdlib>

#include "onnxruntime_test/providers/cuda/shim/provider.h"
#include "onnxruntime_test/support/session_test.h"
#include "tools/compare.h"
#include "tools/test_case.h"

namespace tenon::test {
namespace {

TEST(RandomGraphsUnderShim, GiveTheirExpectedOutputs) {
  const char* folder = std::getenv("TENON_RANDOM_GRAPHS");
  if (folder == nullptr) GTEST_SKIP() << "`make test` sets TENON_RANDOM_GRAPHS";
  int64_t device_steps = 0;
  for (const TestCase& graph : FindTestCases(folder)) {
    const InferenceSession names(graph.model);
    const auto session = OpenFileInside(graph.model, {}, shim::MakeProvider({}));
    device_steps += std::ranges::count_if(session->usual_plan().steps, [](const Step& step) {
      return step.on_device && step.kind == StepKind::kCompute;
    });
    const Tolerance tolerance = ReadTolerance(graph);
    for (const auto& data_set : graph.data_sets) {
      const std::vector<OrtValue> actual = RunAll(*session, ReadInputs(data_set, names));
      const NamedValues expected = ReadOutputs(data_set, names);
      for (size_t i = 0; i < actual.size(); ++i) {
        const std::string& name = names.outputs()[i].name;
        EXPECT_EQ(Difference(actual[i], expected.at(name), tolerance), "") << data_set << name;
      }
    }
  }
  EXPECT_GT(device_steps, 0);
}

}  // namespace
}  // namespace tenon::test
