// A step can be prepared for several shapes and run on slices of its rows, with no help from its
// kernel. Running a region once for each slice rests on that.
#include "onnxruntime_test/support/session_test.h"

namespace tenon::test {
namespace {

constexpr auto kMlp = R"(g (float[N,3] x) => (float[N,2] y)
    <float[3,4] w1 = {1, -2, 3, 0, 2, 1, -1, 1, 0, 1, 2, -3}, float[4] b1 = {1, 0, -1, 2},
     float[4,2] w2 = {1, 0, 0, 1, 1, -1, 2, 2}> {
  product = MatMul(x, w1)
  sum = Add(product, b1)
  hidden = Relu(sum)
  y = MatMul(hidden, w2)
})";

// Gives each fetch a place inside one tensor.
class RowSink final : public FetchSink {
 public:
  explicit RowSink(float* first) : first_(first) {}
  absl::StatusOr<void*> AddressFor(size_t, const Tensor&) override { return first_; }
  absl::Status Take(size_t, const OrtValue&) override { return absl::InternalError("no sequence"); }

 private:
  float* first_;
};

TEST(KernelInterface, AnMlp) {
  const auto session = OpenInside(kMlp);
  EXPECT_THAT(OpsOfKind(session->usual_plan(), StepKind::kCompute), testing::SizeIs(2));
  // The hidden rows are (2, 0, 2, 2) and (3, 2, 0, 0).
  EXPECT_TRUE(Near(RunAll(*session, {{"x", Floats({2, 3}, {1, 0, 0, 0, 1, 1})}})[0],
                   Floats({2, 2}, {8, 2, 3, 2})));
}

TEST(KernelInterface, TheSameMlpInTwoUnequalSlicesOfRows) {
  const auto session = OpenInside(kMlp);
  const OrtValue x = RandomFloats({19, 3}, 1);
  const OrtValue y = RandomFloats({19, 2}, 2);
  const std::array<int64_t, 3> bounds = {0, 13, 19};

  // Both slices are prepared before either runs, and take turns in one arena.
  std::vector<std::unique_ptr<ExecutionFrame>> slices;
  size_t arena_bytes = 0;
  for (size_t i = 0; i < 2; ++i) {
    ExecutionFrame& slice = *slices.emplace_back(
        std::make_unique<ExecutionFrame>(session->usual_plan(), session->runtime()));
    slice.SetFeed(0, Tensor::Dense(DataType::kFloat32, {bounds[i + 1] - bounds[i], 3},
                                   &x.values<float>()[3 * bounds[i]]));
    ThrowIfError(slice.Bind(0));
    arena_bytes = std::max(arena_bytes, slice.pattern(0, Location::kHost).bytes());
  }
  const Storage arena = ValueOrThrow(AllocateHost(arena_bytes));
  for (size_t i = 0; i < 2; ++i) {
    const int64_t binding = slices[i]->binding_number();
    RowSink sink(&y.values<float>()[2 * bounds[i]]);
    ThrowIfError(Execute(*slices[i], sink, {}, static_cast<std::byte*>(arena.get())));
    EXPECT_EQ(slices[i]->binding_number(), binding);
  }
  EXPECT_TRUE(Identical(y, RunAll(*session, {{"x", x}})[0]));
  EXPECT_LT(arena_bytes, ValueOrThrow(session->Plan({{"x", {19, 3}}})).arena_bytes);
}

}  // namespace
}  // namespace tenon::test
