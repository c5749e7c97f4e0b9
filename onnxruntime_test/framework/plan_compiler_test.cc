#include "core/framework/plan_compiler.h"

#include "onnxruntime_test/support/session_test.h"

namespace tenon::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

size_t ArenaBytes(Session& session, const NamedShapes& shapes) {
  return ValueOrThrow(session.Plan(shapes)).arena_bytes;
}

TEST(PlanCompiler, AChainOfElementwiseStepsLivesInItsOutput) {
  constexpr auto kModel =
      "g (float[N] x) => (float[N] y) { a = Exp(x) b = Neg(a) c = Abs(b) y = Sin(c) }";
  const auto session = OpenInside(kModel);
  const SequentialExecutionPlan& plan = session->usual_plan();
  EXPECT_EQ(ValueNamed(plan, "x").kind, AllocKind::kFeed);
  EXPECT_EQ(ValueNamed(plan, "y").kind, AllocKind::kFetch);
  EXPECT_THAT(ValueNamed(plan, "a").may_overwrite, IsEmpty());  // Never a feed.
  EXPECT_EQ(ValueNamed(plan, "a").last_use, 1);
  EXPECT_EQ(ArenaBytes(*session, {{"x", {256}}}), 0);
  EXPECT_EQ(ArenaBytes(*OpenInside(kModel, {.enable_mem_reuse = false}), {{"x", {256}}}), 3072);
}

TEST(PlanCompiler, AnAliasKeepsItsBaseFromBeingOverwritten) {
  const auto session = OpenInside(R"(g (float[2,2] x) => (float[2,2] y, float[1,4] z) {
    a = Neg(x)
    flat = Flatten<axis = 0>(a)
    b = Abs(a)
    y = Neg(b)
    top = ReduceMax(y)
    z = Sub(top, flat)
  })");
  const SequentialExecutionPlan& plan = session->usual_plan();
  EXPECT_EQ(ValueNamed(plan, "flat").kind, AllocKind::kAlias);
  EXPECT_EQ(ValueNamed(plan, "a").last_use, 5);
  EXPECT_THAT(ValueNamed(plan, "b").may_overwrite, IsEmpty());
  EXPECT_THAT(Doubles(RunAll(*session, {{"x", Floats({2, 2}, {1, 2, 3, 4})}})[1]),
              ElementsAre(0, 1, 2, 3));
}

TEST(PlanCompiler, BindingDeclinesToOverwriteABroadcastInput) {
  const auto session = OpenInside(
      "g (float[N] x, float[M] w) => (float[K] y) { a = Neg(x) b = Add(a, w) y = Neg(b) }");
  const OrtValue w = Floats({3}, {10, 20, 30});
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(Doubles(RunAll(*session, {{"x", Floats({3}, {1, 2, 3})}, {"w", w}})[0]),
                ElementsAre(-9, -18, -27));
    EXPECT_THAT(Doubles(RunAll(*session, {{"x", Floats({1}, {1})}, {"w", w}})[0]),
                ElementsAre(-9, -19, -29));
  }
  EXPECT_EQ(ArenaBytes(*session, {{"x", {16}}, {"w", {16}}}), 0);
  EXPECT_EQ(ArenaBytes(*session, {{"x", {1}}, {"w", {16}}}), 64);
}

TEST(PlanCompiler, ATransposeIsAViewOnlyIfEveryReaderTakesStrides) {
  const auto viewed =
      OpenInside("g (float[2,3] x) => (float[2,2] y) { t = Transpose(x) y = MatMul(x, t) }");
  EXPECT_TRUE(ValueNamed(viewed->usual_plan(), "t").strided);
  EXPECT_THAT(Doubles(RunAll(*viewed, {{"x", Floats({2, 3}, {1, 2, 3, 4, 5, 6})}})[0]),
              ElementsAre(14, 32, 32, 77));

  const auto copied = OpenInside(R"(g (float[2,3] x) => (float[2,2] y, float[3,2] z) {
    t = Transpose(x)
    y = MatMul(x, t)
    z = Softmax(t)
  })");
  EXPECT_EQ(ValueNamed(copied->usual_plan(), "t").kind, AllocKind::kArena);
}

TEST(PlanCompiler, ShapeArithmeticIsAbsentFromTheRun) {
  const auto session = OpenInside(R"(g (float[N,M] x) => (float[M,N] y, int64[K] z)
      <int64[2] swap = {1, 0}, int64 zero = {0}, int64 one = {1}> {
    shape = Shape(x)
    swapped = Gather(shape, swap)
    r = Reshape(x, swapped)
    y = Neg(r)
    size = Size(x)
    z = Range(zero, size, one)
  })");
  const SequentialExecutionPlan& plan = session->usual_plan();
  EXPECT_THAT(plan.segments, SizeIs(1));
  EXPECT_THAT(OpsOfKind(plan, StepKind::kBindTime), ElementsAre("Shape", "Gather", "Size"));
  EXPECT_THAT(OpsOfKind(plan, StepKind::kCompute), ElementsAre("Neg", "Range"));
  EXPECT_THAT(RunAll(*session, {{"x", RandomFloats({2, 3}, 1)}})[0].shape(), ElementsAre(3, 2));
  EXPECT_THAT(RunAll(*session, {{"x", RandomFloats({5, 4}, 1)}})[0].shape(), ElementsAre(4, 5));
}

TEST(PlanCompiler, AFeedThatSetsAShapeIsComparedByValue) {
  const auto session =
      OpenInside(R"(g (float[6] x, int64[1] rows) => (float[N,M] y) <int64[1] rest = {-1}> {
    shape = Concat<axis = 0>(rows, rest)
    y = Reshape(x, shape)
  })");
  EXPECT_THAT(session->usual_plan().segments, SizeIs(1));
  const NamedValues feeds = {{"x", RandomFloats({6}, 1)}, {"rows", Ints({2})}};
  EXPECT_THAT(RunAll(*session, feeds)[0].shape(), ElementsAre(2, 3));
  feeds.at("rows").values<int64_t>()[0] = 4;
  EXPECT_THAT([&] { RunAll(*session, feeds); }, Raises(ErrorCode::kInvalidArgument, "Reshape"));
  EXPECT_THAT([&] { RunAll(*session, feeds); }, Raises(ErrorCode::kInvalidArgument, "Reshape"));
  feeds.at("rows").values<int64_t>()[0] = 3;
  EXPECT_THAT(RunAll(*session, feeds)[0].shape(), ElementsAre(3, 2));
  EXPECT_FALSE(ValueOrThrow(session->Plan({{"x", {6}}, {"rows", {1}}})).complete());
}

TEST(PlanCompiler, OmittedArgumentsAreMarked) {
  const auto session =
      OpenInside(R"(g (float[2] x, float high) => (float[2] y) { y = Clip(x, "", high) })");
  const SequentialExecutionPlan& plan = session->usual_plan();
  EXPECT_THAT(plan.inputs(plan.steps[0]), ElementsAre(plan.feeds[0], kNone, plan.feeds[1]));
}

TEST(ExecutionFrame, RebindsOnlyWhatChangedAndKeepsOffsetsThatFit) {
  const auto session = OpenInside(R"(g (float[N] x, float[M] w) => (float[1] y, float[1] z) {
    a = Exp(x)
    y = ReduceMax(a)
    b = Exp(w)
    z = ReduceMax(b)
  })");
  ExecutionFrame frame(session->usual_plan(), session->runtime());
  const auto steps_bound = [&](int64_t n, int64_t m) {
    const int64_t before = frame.binding_number();
    frame.SetFeed(0, Tensor::Dense(DataType::kFloat32, {n}));
    frame.SetFeed(1, Tensor::Dense(DataType::kFloat32, {m}));
    ThrowIfError(frame.Bind(0));
    return frame.binding_number() - before;
  };
  EXPECT_EQ(steps_bound(1 << 20, 16), 4);
  EXPECT_EQ(steps_bound(64, 16), 2);
  EXPECT_EQ(frame.pattern(0, Location::kHost).bytes(), 256);
  EXPECT_EQ(frame.arena(Location::kHost), nullptr);

  ThrowIfError(frame.ReserveArenas(0, nullptr));
  EXPECT_EQ(steps_bound(64, 16), 0);
  EXPECT_EQ(steps_bound(32, 16), 2);
  EXPECT_EQ(frame.pattern(0, Location::kHost).bytes(), 256);
  EXPECT_EQ(steps_bound(32, 128), 2);
  EXPECT_EQ(frame.pattern(0, Location::kHost).bytes(), 512);
}

}  // namespace
}  // namespace tenon::test
