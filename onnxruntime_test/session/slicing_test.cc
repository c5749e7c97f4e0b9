#include <atomic>

#include "onnxruntime_test/support/allocation_counter.h"
#include "onnxruntime_test/support/onnx_text.h"
#include "onnxruntime_test/support/session_test.h"
#include "tools/compare.h"

namespace tenon::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

constexpr size_t kMiB = size_t{1} << 20;

// Makes `wide`, which has 32 times the elements of x, by steps that treat each row by itself.
std::string Widening(std::string_view rest) {
  return absl::StrCat(R"(g (float[B,T,8] x) => (float[] y)
      <int64[2] sizes = {8, 256}, int64[1] first = {0}, int64[1] last = {-1}> {
    w = ConstantOfShape<value = float[1] {0.25}>(sizes)
    product = MatMul(x, w)
    wide = Tanh(product) )",
                      rest, "}");
}

const std::string kRows = Widening("y = ReduceSum(wide, last)");
const std::string kAttention = Widening(R"(
    turned = Transpose<perm = [0, 2, 1]>(wide) scores = MatMul(wide, turned) y = ReduceMax(scores, last))");

void ExpectAsUnsliced(const InferenceSession& session, const std::string& model,
                      const NamedValues& feeds) {
  const OrtValue expected = Open(model, {.enable_slicing = false}).Run(feeds)[0];
  EXPECT_EQ(Difference(session.Run(feeds)[0], expected, {1e-5, 1e-5}), "");
}

TEST(Slicing, LeavesASmallRequestWhole) {
  EXPECT_THAT(Open(kRows).Plan({{"x", {4, 100, 8}}}).regions, IsEmpty());
}

TEST(Slicing, GivesEachThreadSlicesOfTheBatch) {
  const InferenceSession session = Open(kAttention, {.intra_op_num_threads = 2});
  const MemoryPlan plan = session.Plan({{"x", {63, 128, 8}}});
  ASSERT_THAT(plan.regions, SizeIs(1));
  EXPECT_EQ(plan.regions[0].blocks, 63);
  EXPECT_EQ(plan.regions[0].steps, 4);
  EXPECT_EQ(plan.regions[0].slices_at_once, 2);
  EXPECT_NE(63 % plan.regions[0].blocks_per_slice, 0);
  EXPECT_LT(plan.arena_bytes, 5 * kMiB);
  EXPECT_EQ(plan.arena_bytes, plan.lower_bound_bytes);

  ExpectAsUnsliced(session, kAttention, {{"x", RandomFloats({63, 128, 8}, 1)}});
  EXPECT_EQ(session.memory_stats().peak.arena_bytes, plan.arena_bytes);
}

TEST(Slicing, CutsTheRowsOfOneSequence) {
  const InferenceSession session = Open(kRows);
  const MemoryPlan plan = session.Plan({{"x", {1, 20001, 8}}});
  ASSERT_THAT(plan.regions, SizeIs(1));
  EXPECT_EQ(plan.regions[0].blocks, 20001);
  ExpectAsUnsliced(session, kRows, {{"x", RandomFloats({1, 20001, 8}, 1)}});
}

TEST(Slicing, KeepsTheMeaningOfAStartFromTheEnd) {
  const std::string model = R"(g (float[5,3,6] x) => (float[] y)
      <int64[1] from = {-3}, int64[1] to = {99}, int64[1] axis = {1}> {
    a = Tanh(x) all = Slice(a, from, to, axis) y = Tanh(all) })";
  ExpectAsUnsliced(Open(model, {.config = {{"tenon.blocks_per_slice", "4"}}}), model,
                   {{"x", RandomFloats({5, 3, 6}, 1)}});
}

TEST(Slicing, CanBeTurnedOff) {
  const MemoryPlan plan = Open(kRows, {.enable_slicing = false}).Plan({{"x", {64, 128, 8}}});
  EXPECT_THAT(plan.regions, IsEmpty());
  EXPECT_GE(plan.arena_bytes, 8 * kMiB);
  EXPECT_EQ(plan.minimum_bytes, plan.total_bytes);
}

TEST(Slicing, GoesFurtherUnderALimitDownToTheMinimum) {
  const NamedShapes shapes = {{"x", {64, 128, 8}}};
  const NamedValues feeds = {{"x", RandomFloats({64, 128, 8}, 1)}};
  const MemoryPlan free = Open(kAttention).Plan(shapes);
  ASSERT_LT(free.minimum_bytes, free.total_bytes / 4);
  for (const size_t limit : {free.total_bytes - 1, free.total_bytes / 3, free.minimum_bytes}) {
    const InferenceSession session = Open(kAttention, {.memory_limit = limit});
    const MemoryPlan plan = session.Plan(shapes);
    EXPECT_LE(plan.total_bytes, limit);
    ExpectAsUnsliced(session, kAttention, feeds);
    EXPECT_EQ(session.memory_stats().peak.arena_bytes, plan.arena_bytes);
    EXPECT_GE(session.Largest("B", limit, shapes), 64);
  }
  EXPECT_THAT([&] { Open(kAttention, {.memory_limit = free.minimum_bytes - 1}).Run(feeds); },
              testing::ThrowsMessage<MemoryLimitError>(HasSubstr("largest batch that fits is 63")));
}

class MixedRows : public testing::TestWithParam<const char*> {};

TEST_P(MixedRows, AreRightUnderAnyLimit) {
  const std::string model = Widening(GetParam());
  const NamedValues feeds = {{"x", RandomFloats({37, 129, 8}, 1)}};
  const MemoryPlan free = Open(model).Plan({{"x", {37, 129, 8}}});
  for (const size_t limit :
       {size_t{0}, (free.total_bytes + free.minimum_bytes) / 2, free.minimum_bytes}) {
    ExpectAsUnsliced(Open(model, {.memory_limit = limit}), model, feeds);
  }
  ExpectAsUnsliced(Open(model, {.config = {{"tenon.blocks_per_slice", "2"}}}), model, feeds);
}

INSTANTIATE_TEST_SUITE_P(
    Slicing, MixedRows,
    testing::Values(
        "mean = ReduceMean(wide, first) centred = Sub(wide, mean) y = ReduceSum(centred, last)",
        "shares = Softmax<axis = 0>(wide) y = ReduceSum(shares, last)",
        "q, s, z = DynamicQuantizeLinear(wide) r = DequantizeLinear(q, s, z) y = ReduceSum(r, "
        "last)",
        "b = Shape<end = 1>(wide) n = Cast<to = 1>(b) each = Div(wide, n) y = ReduceSum(each, "
        "last)",
        "t = Transpose<perm = [1, 0, 2]>(wide) e = Exp(t) y = ReduceSum(e, last)",
        "running = CumSum(wide, first) y = ReduceSum(running, last)",
        "back = Slice(wide, last, first, first, last) y = ReduceSum(back, last)",
        "both = Concat<axis = 0>(wide, product) y = ReduceSum(both, last)",
        "f = Flatten(wide) t = Transpose(f) y = MatMul(f, t)"));

TEST(Slicing, AFailureNamesItsStepAndLeavesTheSessionUsable) {
  const InferenceSession session =
      Open(R"(g (int64[B,2] ids) => (float[B,2] y) <float[3] table = {1, 2, 3}> {
    [lookup] found = Gather(table, ids) y = Neg(found) })",
           {.intra_op_num_threads = 2, .config = {{"tenon.blocks_per_slice", "1"}}});
  EXPECT_THAT([&] { session.Run({{"ids", MakeTensor<int64_t>({3, 2}, {0, 1, 2, 0, 1, 3})}}); },
              Raises(ErrorCode::kInvalidArgument, "\"lookup\" (Gather): index 3 is out of range"));
  EXPECT_TRUE(Identical(session.Run({{"ids", MakeTensor<int64_t>({3, 2}, {0, 1, 2, 0, 1, 2})}})[0],
                        Floats({3, 2}, {-1, -2, -3, -1, -2, -3})));
}

TEST(Slicing, CanBeCancelledWithinARegion) {
  std::atomic<int> asked = 0;
  EXPECT_THAT(
      [&] {
        Open(kRows).Run({{"x", RandomFloats({64, 512, 8}, 1)}}, {},
                        {.cancel = [&] { return ++asked > 5; }});
      },
      Raises(ErrorCode::kCancelled, "cancelled"));
}

TEST(Slicing, ReportsEachStepOfEachSlice) {
  std::vector<std::string> seen;
  Open(kRows, {.config = {{"tenon.blocks_per_slice", "2"}}})
      .Run({{"x", RandomFloats({3, 1, 8}, 1)}}, {}, {.on_step = [&](const StepRecord& step) {
             seen.push_back(absl::StrCat(step.op_type, step.outputs[0].shape[0]));
           }});
  EXPECT_THAT(seen, testing::ElementsAre("MatMul2", "Tanh2", "ReduceSum2", "MatMul1", "Tanh1",
                                         "ReduceSum1"));
}

TEST(Slicing, AllocatesNothingWhenWarm) {
  if (!AllocationCounter::kAvailable) GTEST_SKIP() << "a sanitizer owns the heap";
  const size_t minimum = Open(kAttention).Plan({{"x", {63, 128, 8}}}).minimum_bytes;
  for (const size_t limit : {size_t{0}, 2 * minimum}) {
    const InferenceSession session(ModelFromText(kAttention),
                                   {.intra_op_num_threads = 2, .memory_limit = limit});
    std::vector<IoBinding> bindings;
    for (const int64_t batch :
         limit == 0 ? std::vector<int64_t>{63, 1, 40} : std::vector<int64_t>{63}) {
      IoBinding& binding = bindings.emplace_back(session);
      binding.BindInput("x", RandomFloats({batch, 128, 8}, 1));
      binding.BindOutput("y", OrtValue::Allocate(DataType::kFloat32, {batch, 128, 1}));
      session.Run(binding);
    }
    const AllocationCounter counter;
    for (IoBinding& binding : bindings) session.Run(binding);
    EXPECT_EQ(counter.count(), 0) << "under a limit of " << limit;
  }
}

}  // namespace
}  // namespace tenon::test
