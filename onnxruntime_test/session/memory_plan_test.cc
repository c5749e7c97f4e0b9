// What a session says that a request will take, against what it then holds.
#include "onnxruntime_test/support/session_test.h"
#include "onnxruntime_test/support/test_device.h"

namespace tenon::test {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;

// Each row takes 256 bytes in `a`, in `b` and in `y`.
constexpr auto kChain = R"(g (float[batch_size,64] x) => (float[batch_size,64] y) <float k = {2}> {
  [first] a = Mul(x, k)
  [second] b = Exp(x)
  [third] y = Add(a, b)
  })";

// `a` and `b` are too large to lie in `y`.
constexpr auto kTwoWide = R"(g (float[batch,seq] x) => (float[batch,1] y) <int64[1] last = {1}> {
  [first] a = Neg(x)
  [second] b = Exp(x)
  c = Mul(a, b)
  y = ReduceSum(c, last)
  })";

TEST(Plan, StatesEachKindAndThePeak) {
  const InferenceSession session = Open(kTwoWide);
  const MemoryPlan plan = session.Plan({{"x", {4, 256}}});
  EXPECT_EQ(plan.arena_bytes, 8192);
  EXPECT_EQ(plan.lower_bound_bytes, 8192);
  EXPECT_EQ(plan.output_bytes, 16);
  EXPECT_EQ(plan.state_bytes, 0);
  EXPECT_EQ(plan.total_bytes, plan.weight_bytes + 8192 + 16);
  EXPECT_EQ(plan.minimum_bytes, plan.weight_bytes + 2048 + 16);  // A row at a time.
  EXPECT_EQ(plan.devices.at("cpu").total_bytes, plan.total_bytes);
  EXPECT_TRUE(plan.complete());
  EXPECT_EQ(plan.peak_step, "second");
  EXPECT_THAT(plan.peak_tensors, ElementsAre(Field(&MemoryPlan::Tensor::name, "a"),
                                             Field(&MemoryPlan::Tensor::type, "float[4,256]")));
  EXPECT_EQ(session.memory_stats().peak.arena_bytes, 0);
}

TEST(Plan, IsWhatTheFirstRunHolds) {
  const InferenceSession session = Open(kTwoWide);
  const MemoryPlan plan = session.Plan({{"x", {4, 256}}});
  session.Run({{"x", RandomFloats({4, 256}, 1)}});
  const MemoryStats stats = session.memory_stats();
  EXPECT_EQ(stats.peak.total_bytes, plan.total_bytes);
  EXPECT_EQ(stats.peak.output_bytes, plan.output_bytes);
  EXPECT_EQ(stats.current.output_bytes, 0);
  EXPECT_EQ(stats.devices.at("cpu").current.arena_bytes, plan.arena_bytes);
}

TEST(Plan, CoversEachDevice) {
  const auto session = OpenInside(kTwoWide, {}, std::make_unique<TestDevice>());
  const MemoryPlan plan = ValueOrThrow(session->Plan({{"x", {4, 256}}}));
  RunAll(*session, {{"x", RandomFloats({4, 256}, 1)}});
  const MemoryStats stats = session->Stats();
  ASSERT_THAT(plan.devices,
              ElementsAre(testing::Key("cpu"), testing::Key("test"), testing::Key("test_pinned")));
  EXPECT_GE(plan.devices.at("test").arena_bytes, 8192);
  for (const auto& [name, device] : plan.devices) {
    EXPECT_EQ(stats.devices.at(name).peak.arena_bytes, device.arena_bytes) << name;
  }
}

TEST(Plan, TakesDimensionsByNameByPrefixAndByPosition) {
  const InferenceSession session = Open(kChain);
  for (const char* key : {"batch_size", "Batch", "x[0]"}) {
    EXPECT_EQ(session.Plan({}, {.dims = {{key, 3}}}).output_bytes, 768) << key;
  }
  EXPECT_THAT([&] { session.Plan({}); },
              Raises(ErrorCode::kInvalidArgument, "a size for \"batch_size\""));
  EXPECT_THAT([&] { session.Plan({}, {.dims = {{"rows", 1}}}); },
              Raises(ErrorCode::kInvalidArgument, "the model has batch_size"));
  EXPECT_THAT([&] { session.Plan({{"x", {2, 63}}}); },
              Raises(ErrorCode::kInvalidArgument, "\"x\""));
  EXPECT_THAT([&] { session.Plan({{"x", {-1, 64}}}); }, Raises(ErrorCode::kInvalidArgument, "x"));
}

TEST(Plan, ListsWhatItCannotSizeUntilTheValueIsGiven) {
  const InferenceSession session = Open(R"(g (float[1] x, int64[1] n) => (float[N] y) {
    [widen] wide = Expand(x, n)
    y = Exp(wide)
  })");
  const MemoryPlan blind = session.Plan({});
  EXPECT_FALSE(blind.complete());
  ASSERT_EQ(blind.unplanned.size(), 1);
  EXPECT_THAT(blind.unplanned[0].step, HasSubstr("widen"));
  EXPECT_THAT(blind.unplanned[0].reason, HasSubstr("input \"n\""));
  const MemoryPlan told = session.Plan({}, {.values = {{"n", Ints({1000})}}});
  EXPECT_TRUE(told.complete());
  EXPECT_EQ(told.output_bytes, 4000);
}

TEST(Plan, TakesTheLargerBranchUnlessTheConditionIsGiven) {
  const InferenceSession session = Open(R"(g (float[1024] x, bool small) => (float[N] y) {
    y = If(small) <
      then_branch = a () => (float[N] p) { p = ReduceMax(x) },
      else_branch = b () => (float[N] q) { q = Concat<axis = 0>(x, x) }>
  })");
  const auto given = [&](double small) {
    return session.Plan({}, {.values = {{"small", MakeTensor(DataType::kBool, {}, {small})}}});
  };
  EXPECT_EQ(given(1).output_bytes, 4);
  EXPECT_EQ(given(0).output_bytes, 8192);
  EXPECT_EQ(session.Plan({}).total_bytes, given(0).total_bytes);
}

TEST(Plan, CountsOnlyWhatTheNamedOutputsNeed) {
  const InferenceSession session = Open(R"(g (float[N] x) => (float[N] y, float[M] twice) {
    y = Neg(x)
    twice = Concat<axis = 0>(x, x)
  })");
  EXPECT_EQ(session.Plan({{"x", {100}}}, {.outputs = {"y"}}).output_bytes, 400);
  EXPECT_EQ(session.Plan({{"x", {100}}}).output_bytes, 1200);
}

TEST(Largest, IsTheLastSizeThatFits) {
  const InferenceSession session = Open(kTwoWide, {.enable_slicing = false});
  const auto total = [&](int64_t batch) { return session.Plan({{"x", {batch, 256}}}).total_bytes; };
  const PlanDetails length = {.dims = {{"seq", 256}}};
  EXPECT_EQ(session.Largest("batch", total(19), {}, length), 19);
  EXPECT_EQ(session.Largest("batch", total(19) - 1, {{"x", {5, 256}}}), 18);
  EXPECT_EQ(session.Largest("batch", total(1) - 1, {}, length), 0);
  EXPECT_EQ(session.Largest("batch", SIZE_MAX, {}, length), kMaxLargest);
}

TEST(Largest, PassesOverSizesThatAreTooSmallForTheModel) {
  const InferenceSession session = Open(R"(g (float[1,1,side] x) => (float[1,1,N] y) {
    y = MaxPool<kernel_shape = [9]>(x)
  })");
  EXPECT_EQ(session.Largest("side", session.Plan({{"x", {1, 1, 5000}}}).total_bytes), 5000);
}

TEST(Largest, RefusesWhatDependsOnData) {
  const InferenceSession session = Open("g (float[n] x) => (int64[1,K] y) { y = NonZero(x) }");
  EXPECT_THAT([&] { session.Largest("n", 1000); },
              Raises(ErrorCode::kInvalidArgument, "cannot be sized in advance"));
}

TEST(PlanOnly, PlansTheSameButCannotRun) {
  const InferenceSession session = Open(kChain, {.memory_limit = 1, .plan_only = true});
  EXPECT_EQ(session.Plan({{"x", {9, 64}}}).total_bytes,
            Open(kChain).Plan({{"x", {9, 64}}}).total_bytes);
  EXPECT_EQ(session.memory_stats().peak.total_bytes, 0);
  EXPECT_THAT([&] { session.Run({{"x", RandomFloats({1, 64}, 1)}}); },
              Raises(ErrorCode::kInvalidArgument, "plan_only"));
}

TEST(Layout, AValueThatBecomesAnOutputLiesInIt) {
  EXPECT_EQ(Open(kChain).Plan({{"x", {10, 64}}}).arena_bytes, 2560);
}

TEST(Layout, ConcatsProducersWriteIntoItsOutputWhereThePartsAreRuns) {
  constexpr auto kJoin = R"(g (float[B,16,4] x) => (float[1,1,1] y) {
    a = Neg(x)
    b = Exp(x)
    joined = Concat<axis = 1>(a, b)
    y = ReduceMax(joined)
  })";
  const InferenceSession session = Open(kJoin);
  EXPECT_EQ(session.Plan({{"x", {1, 16, 4}}}).arena_bytes, 512);
  EXPECT_EQ(session.Plan({{"x", {2, 16, 4}}}).arena_bytes, 2048);
  const InferenceSession plain = Open(kJoin, {.enable_mem_reuse = false});
  for (const int64_t batch : {1, 2, 1}) {
    const NamedValues feeds = {{"x", RandomFloats({batch, 16, 4}, batch)}};
    EXPECT_TRUE(Identical(session.Run(feeds)[0], plain.Run(feeds)[0]));
  }
}

TEST(Layout, StepsAreOrderedForALowPeak) {
  const InferenceSession session = Open(R"(g (float[4096] x) => (float[1] y) {
    a = Neg(x)
    b = Exp(x)
    c = Abs(x)
    p = ReduceMax(a)
    q = ReduceMax(b)
    r = ReduceMax(c)
    y = Sum(p, q, r)
  })");
  EXPECT_LT(session.Plan({}).arena_bytes, 16384 + 1024);
}

TEST(Arena, TheCallerMaySupplyIt) {
  const InferenceSession session = Open(kTwoWide);
  const NamedValues feeds = {{"x", RandomFloats({4, 256}, 1)}};
  const OrtValue block = OrtValue::Allocate(DataType::kUint8, {8192 + 64});
  const std::span arena(static_cast<std::byte*>(block.data()), block.byte_size());
  const OrtValue result = session.Run(feeds, {}, {.arena = arena.first(8192)})[0];
  EXPECT_EQ(session.memory_stats().peak.arena_bytes, 0);
  EXPECT_THAT([&] { session.Run(feeds, {}, {.arena = arena.first(2047)}); },
              Raises(ErrorCode::kInvalidArgument, "has 2047 bytes, but the request needs 2048"));
  EXPECT_TRUE(Identical(session.Run(feeds, {}, {.arena = arena.first(2048)})[0], result));
  EXPECT_THAT([&] { session.Run(feeds, {}, {.arena = arena.subspan(4)}); },
              Raises(ErrorCode::kInvalidArgument, "aligned to 64"));
  EXPECT_TRUE(Identical(session.Run(feeds)[0], result));
}

TEST(Arena, GoesAtTrimAndShrinksByItself) {
  const InferenceSession session = Open(kTwoWide, {.enable_slicing = false});
  const auto arena_after = [&](int64_t batch, int runs) {
    for (int run = 0; run < runs; ++run) session.Run({{"x", RandomFloats({batch, 256}, 1)}});
    return session.memory_stats().current.arena_bytes;
  };
  EXPECT_EQ(arena_after(2048, 1), 4 << 20);
  EXPECT_EQ(arena_after(1, 5), 4 << 20);
  EXPECT_EQ(arena_after(1, 50), 2048);
  session.Trim();
  EXPECT_EQ(arena_after(1, 0), 0);
  EXPECT_EQ(session.memory_stats().peak.arena_bytes, 4 << 20);
}

TEST(Arena, OfSlicesGoesOnceOtherRequestsHavePassedItOver) {
  const InferenceSession session = Open(kTwoWide);
  session.Run({{"x", RandomFloats({4096, 256}, 1)}});
  EXPECT_GT(session.memory_stats().current.arena_bytes, 1 << 20);
  for (int run = 0; run < 300; ++run) session.Run({{"x", RandomFloats({1, 256}, 1)}});
  EXPECT_EQ(session.memory_stats().current.arena_bytes, 2048);
}

}  // namespace
}  // namespace tenon::test
