#include "onnxruntime_test/support/allocation_counter.h"
#include "onnxruntime_test/support/onnx_text.h"
#include "onnxruntime_test/support/session_test.h"

namespace tenon::test {
namespace {

// Attention, shape arithmetic and an If on shapes.
constexpr auto kModel =
    R"(g (float[B,S,64] x) => (float[B,N] y) <int64[1] rest = {-1}, int64 limit = {4096}> {
  keys = Transpose<perm = [0, 2, 1]>(x)
  scores = MatMul(x, keys)
  weights = Softmax(scores)
  mixed = MatMul(weights, x)
  size = Size(x)
  large = Greater(size, limit)
  chosen = If(large) <
    then_branch = a () => (float[B,S,64] p) { e = Exp(mixed) p = Add(e, x) },
    else_branch = b () => (float[B,S,64] q) { q = Neg(mixed) }>
  batch = Shape<end = 1>(x)
  shape = Concat<axis = 0>(batch, rest)
  y = Reshape(chosen, shape)
})";

class WarmRequest : public testing::TestWithParam<ExecutionMode> {};

// The verifier allocates, so it checks the same plans in a second session.
TEST_P(WarmRequest, AllocatesNothingEvenWhenShapesAlternate) {
  if (!AllocationCounter::kAvailable) GTEST_SKIP() << "a sanitizer owns the heap";
  const SessionOptions options = {.execution_mode = GetParam(), .intra_op_num_threads = 2};
  const InferenceSession session(ModelFromText(kModel), options);
  const InferenceSession verified = Open(kModel, options);
  std::vector<IoBinding> bindings;
  std::vector<OrtValue> expected;
  for (const int64_t length : {200, 7, 90}) {
    const OrtValue x = RandomFloats({2, length, 64}, 1);
    IoBinding& binding = bindings.emplace_back(session);
    binding.BindInput("x", x);
    binding.BindOutput("y", OrtValue::Allocate(DataType::kFloat32, {2, length * 64}));
    session.Run(binding);
    expected.push_back(verified.Run({{"x", x}})[0]);
  }

  const AllocationCounter counter;
  for (IoBinding& binding : bindings) {
    session.Run(binding);
    session.Run(binding);
  }
  EXPECT_EQ(counter.count(), 0);
  for (size_t i = 0; i < bindings.size(); ++i)
    EXPECT_TRUE(Identical(bindings[i].output("y"), expected[i]));
}

INSTANTIATE_TEST_SUITE_P(Modes, WarmRequest,
                         testing::Values(ExecutionMode::kSequential, ExecutionMode::kParallel));

}  // namespace
}  // namespace tenon::test
