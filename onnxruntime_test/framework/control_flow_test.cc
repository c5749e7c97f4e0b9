#include "onnxruntime_test/support/session_test.h"

namespace tenon::test {
namespace {

using testing::ElementsAre;
using testing::SizeIs;

OrtValue Bool(bool value) { return MakeTensor<bool>({}, {value}); }
OrtValue Int(int64_t value) { return MakeTensor<int64_t>({}, {value}); }

TEST(DataDependentShapes, NonZeroFeedingGatherCutsThePlan) {
  const auto session = OpenInside(R"(g (float[N] x) => (float[1,K] y) {
    doubled = Add(x, x)
    positive = Relu(x)
    where = NonZero(positive)
    picked = Gather(doubled, where)
    y = Neg(picked)
  })");
  const SequentialExecutionPlan& plan = session->usual_plan();
  EXPECT_THAT(plan.segments, SizeIs(2));
  EXPECT_EQ(ValueNamed(plan, "doubled").kind, AllocKind::kOwned);
  EXPECT_EQ(ValueNamed(plan, "picked").kind, AllocKind::kArena);
  EXPECT_FALSE(ValueOrThrow(session->Plan({{"x", {3}}})).complete());

  const auto run = [&](const std::vector<float>& x) {
    return Doubles(RunAll(*session, {{"x", Floats({3}, x)}})[0]);
  };
  EXPECT_THAT(run({1, -2, 3}), ElementsAre(-2, -6));
  EXPECT_THAT(run({-1, -2, -3}), ElementsAre());
  EXPECT_THAT(run({1, 2, 3}), ElementsAre(-2, -4, -6));
}

TEST(If, OnASmallFeedIsPlannedInItsParentsArena) {
  const auto session =
      OpenInside(R"(g (float[N] x, bool flag) => (float[M] y) <int64[1] two = {2}> {
    inverse = Not(flag)
    y = If(inverse) <
      then_branch = a () => (float[M] p) { e = Neg(x) p = Concat<axis = 0>(e, e) },
      else_branch = b () => (float[M] q) { q = Reshape(x, two) }>
  })");
  EXPECT_THAT(session->usual_plan().segments, SizeIs(1));
  EXPECT_THAT(OpsOfKind(session->usual_plan(), StepKind::kBranch), ElementsAre("If"));

  // The other branch could not be bound to three elements.
  const RunControl in_parent = {.on_step = [](const ExecutionFrame& frame, StepIndex, auto) {
    if (frame.parent() == nullptr) return;
    EXPECT_EQ(frame.arena(Location::kHost), frame.parent()->arena(Location::kHost));
  }};
  EXPECT_THAT(Doubles(RunAll(*session, {{"x", Floats({3}, {1, 2, 3})}, {"flag", Bool(false)}},
                             in_parent)[0]),
              ElementsAre(-1, -2, -3, -1, -2, -3));
  EXPECT_THAT(Doubles(RunAll(*session, {{"x", Floats({2}, {1, 2})}, {"flag", Bool(true)}})[0]),
              ElementsAre(1, 2));
}

TEST(If, OnShapesIsPartOfTheReport) {
  const auto session = OpenInside(R"(g (float[N] x) => (float[N] y) <int64 limit = {100}> {
    size = Size(x)
    large = Greater(size, limit)
    y = If(large) <
      then_branch = a () => (float[N] p) { e = Exp(x) n = Neg(x) p = Add(e, n) },
      else_branch = b () => (float[N] q) { q = Neg(x) }>
  })");
  const MemoryPlan small = ValueOrThrow(session->Plan({{"x", {16}}}));
  const MemoryPlan large = ValueOrThrow(session->Plan({{"x", {1024}}}));
  EXPECT_TRUE(large.complete());
  EXPECT_EQ(large.arena_bytes - small.arena_bytes, 4096);
}

TEST(If, OnDataWithShapesThatDependOnDataToo) {
  const InferenceSession session = Open(R"(g (float[N] x) => (int64[1,K] y) <float zero = {0}> {
    sum = ReduceSum<keepdims = 0>(x)
    positive = Greater(sum, zero)
    y = If(positive) <
      then_branch = a () => (int64[1,K] p) { r = Relu(x) p = NonZero(r) },
      else_branch = b () => (int64[1,K] q) { q = NonZero(x) }>
  })");
  EXPECT_THAT(Doubles(session.Run({{"x", Floats({3}, {-1, 0, 5})}})[0]), ElementsAre(2));
  EXPECT_THAT(Doubles(session.Run({{"x", Floats({3}, {-9, 0, 5})}})[0]), ElementsAre(0, 2));
}

constexpr auto kDoubling =
    R"(g (int64 trips, float limit, float[N] x) => (float[N] last, float[T,N] all) {
  last, all = Loop(trips, "", x) <body = b (int64 i, bool c, float[N] v) => (bool more, float[N] next, float[N] seen) {
    next = Add(v, v)
    seen = Identity(v)
    top = ReduceMax<keepdims = 0>(next)
    more = Less(top, limit)
  }>
})";

TEST(Loop, CarriesStateAndStacksScans) {
  const InferenceSession session = Open(kDoubling);
  const OrtValue x = Floats({2}, {1, 3});
  const auto results = session.Run({{"trips", Int(3)}, {"limit", Floats({}, {1e9})}, {"x", x}});
  EXPECT_TRUE(Near(results[0], Floats({2}, {8, 24})));
  EXPECT_TRUE(Near(results[1], Floats({3, 2}, {1, 3, 2, 6, 4, 12})));
  EXPECT_THAT(Doubles(x), ElementsAre(1, 3));

  EXPECT_TRUE(Near(session.Run({{"trips", Int(99)}, {"limit", Floats({}, {10})}, {"x", x}})[0],
                   Floats({2}, {4, 12})));
  const auto none = session.Run({{"trips", Int(0)}, {"limit", Floats({}, {10})}, {"x", x}});
  EXPECT_TRUE(Near(none[0], x));
  EXPECT_THAT(none[1].shape(), ElementsAre(0, 2));
}

TEST(Loop, StateAlternatesBetweenTwoBuffers) {
  const auto session = OpenInside(kDoubling);
  std::set<const void*> addresses;
  const RunControl watch = {.on_step = [&](const ExecutionFrame& frame, StepIndex, auto) {
    if (frame.parent() != nullptr) addresses.insert(frame.tensors()[frame.plan().fetches[1]].data);
  }};
  RunAll(*session, {{"trips", Int(20)}, {"limit", Floats({}, {1e9})}, {"x", Floats({1}, {1})}},
         watch);
  EXPECT_THAT(addresses, SizeIs(2));
}

TEST(Loop, StateMayGrowButAScanMayNot) {
  constexpr auto kModel = R"(g (int64 trips, float[N] x) => (float[M] last, float[T,M] all) {
    last, all = Loop(trips, "", x) <body = b (int64 i, bool c, float[M] v) => (bool c, float[K] next, float[M] v) {
      next = Concat<axis = 0>(v, x)
    }>
  })";
  const InferenceSession session = Open(kModel);
  const OrtValue x = Floats({1}, {7});
  EXPECT_THAT([&] { session.Run({{"trips", Int(2)}, {"x", x}}); },
              Raises(ErrorCode::kInvalidArgument,
                     "iteration 1: a scan output changed shape from [1] to [2]"));
  EXPECT_THAT(Doubles(session.Run({{"trips", Int(1)}, {"x", x}})[0]), ElementsAre(7, 7));
}

TEST(Loop, OverASequence) {
  const InferenceSession session =
      Open(R"(g (seq(float[N]) items) => (seq(float[N]) negated, seq(float[N]) same) {
    count = SequenceLength(items)
    empty = SequenceEmpty()
    same = Identity(items)
    negated = Loop(count, "", empty) <body = b (int64 i, bool c, seq(float[N]) list) => (bool c, seq(float[N]) longer) {
      item = SequenceAt(items, i)
      minus = Neg(item)
      longer = SequenceInsert(list, minus)
    }>
  })");
  std::vector<OrtValue> items;
  std::vector<OrtValue> negated;
  for (int i = 0; i < 2000; ++i) {
    items.push_back(Floats({i % 3}, std::vector<float>(i % 3, i)));
    negated.push_back(Floats({i % 3}, std::vector<float>(i % 3, -i)));
  }
  const auto results = session.Run({{"items", OrtValue::Sequence(DataType::kFloat32, items)}});
  EXPECT_TRUE(Near(results[0], OrtValue::Sequence(DataType::kFloat32, negated)));
  EXPECT_NE(results[1].elements()[1].data(), items[1].data());
}

TEST(Loop, WithoutEndCanBeCancelled) {
  const auto session = OpenInside(R"(g (float[1] x) => (float[1] y) {
    y = Loop("", "", x) <body = b (int64 i, bool c, float[1] v) => (bool c, float[1] next) { next = Neg(v) }>
  })");
  int polls = 0;
  const RunControl control = {.cancel = [&] { return ++polls > 100; }};
  EXPECT_THAT([&] { RunAll(*session, {{"x", Floats({1}, {1})}}, control); },
              Raises(ErrorCode::kCancelled, "cancelled"));
}

TEST(Optional, MayBeLeftOut) {
  const InferenceSession session = Open(R"(g (float[1] x, optional(float[1]) bias) => (float[1] y) {
    present = OptionalHasElement(bias)
    y = If(present) <
      then_branch = a () => (float[1] p) { value = OptionalGetElement(bias) p = Add(x, value) },
      else_branch = b () => (float[1] q) { q = Identity(x) }>
  })");
  const OrtValue x = Floats({1}, {1});
  EXPECT_THAT(Doubles(session.Run({{"x", x}, {"bias", Floats({1}, {2})}})[0]), ElementsAre(3));
  EXPECT_THAT(Doubles(session.Run({{"x", x}})[0]), ElementsAre(1));
}

}  // namespace
}  // namespace tenon::test
