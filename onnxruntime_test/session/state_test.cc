#include <unistd.h>

#include "onnxruntime_test/support/allocation_counter.h"
#include "onnxruntime_test/support/onnx_text.h"
#include "onnxruntime_test/support/session_test.h"

namespace tenon::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr auto kInvalid = ErrorCode::kInvalidArgument;

// One layer with one head, whose mask grows with the past. A position takes 64 bytes.
constexpr auto kDecoder = R"(g (float[batch,new,16] x, float[batch,total] mask,
       float[batch,1,past,16] past_key, float[batch,1,past,16] past_value) =>
    (float[batch,new,5] logits, float[batch,1,total,16] present_key, float[batch,1,total,16] present_value)
    <int64[1] one = {1}, int64[2] middle = {1, 2}, int64[2] head_shape = {16, 5}> {
  q = Unsqueeze(x, one)
  k = Neg(q)
  v = Exp(q)
  present_key = Concat<axis = 2>(past_key, k)
  present_value = Concat<axis = 2>(past_value, v)
  columns = Transpose<perm = [0, 1, 3, 2]>(present_key)
  scores = MatMul(q, columns)
  logarithm = Log(mask)
  bias = Unsqueeze(logarithm, middle)
  biased = Add(scores, bias)
  weights = Softmax(biased)
  mixed = MatMul(weights, present_value)
  hidden = Squeeze(mixed, one)
  head = ConstantOfShape<value = float[1] {0.25}>(head_shape)
  logits = MatMul(hidden, head)
})";

NamedValues Tokens(int64_t batch, int64_t count, int64_t past) {
  return {{"x", RandomFloats({batch, count, 16}, past)},
          {"mask", Floats({batch, past + count}, std::vector<float>(batch * (past + count), 1))}};
}

// Fused, the pairs are appended to in place. Otherwise each request copies them.
class Stateful : public testing::TestWithParam<OptimizationLevel> {
 protected:
  bool in_place() const { return GetParam() == OptimizationLevel::kAll; }

  OrtValue Step(State& state, int64_t batch, int64_t count) const {
    return session_.Run(Tokens(batch, count, state.length()), {}, {.state = &state}).at(0);
  }

  // The same request without the state.
  std::vector<OrtValue> Plainly(const State& state, int64_t count) const {
    NamedValues feeds = Tokens(state.batch(), count, state.length());
    feeds.merge(state.Read());
    return session_.Run(feeds);
  }

  const MemoryBudget budget_{8 << 20};
  const InferenceSession session_ =
      Open(kDecoder, {.optimization_level = GetParam(), .memory_budget = budget_});
  State state_ = session_.CreateState({.capacity = 200});
};

TEST_P(Stateful, GivesWhatFeedingThePresentsBackWould) {
  EXPECT_THAT(state_.inputs(), ElementsAre("past_key", "past_value"));
  EXPECT_EQ(state_.copied_inputs().empty(), in_place());
  Step(state_, 3, 60);
  for (int token = 0; token < 10; ++token) {
    if (token == 4) state_.Reorder(std::vector<int64_t>{2, 2, 0, 1, 2});
    if (token == 7) state_.Rewind(62);
    const std::vector<OrtValue> expected = Plainly(state_, 1);
    EXPECT_TRUE(Identical(Step(state_, state_.batch(), 1), expected[0]));
    EXPECT_TRUE(Identical(state_.Read().at("past_key"), expected[1]));
  }
  EXPECT_EQ(state_.length(), 65);
  EXPECT_EQ(state_.batch(), 5);
}

TEST_P(Stateful, ASecondSwapUndoesTheFirst) {
  Step(state_, 2, 5);
  const OrtValue before = state_.Read().at("past_key");
  for (int swap = 0; swap < 2; ++swap) state_.Reorder(std::vector<int64_t>{1, 0});
  EXPECT_TRUE(Identical(state_.Read().at("past_key"), before));
}

TEST(State, CountsWholePagesForEachHeadAndForBothTablesOfOrigins) {
  const InferenceSession session = Open(kDecoder);
  State state = session.CreateState();
  session.Run(Tokens(3, 100, 0), {}, {.state = &state});
  const int64_t page = sysconf(_SC_PAGESIZE);
  EXPECT_EQ(state.bytes(), 3 * (2 * RoundUp(100 * 64, page) + 2 * page));
}

TEST_P(Stateful, AForkGoesItsOwnWay) {
  Step(state_, 2, 5);
  state_.Reorder(std::vector<int64_t>{1, 1});
  const NamedValues before = state_.Read();
  State fork = state_.Fork();
  const OrtValue first = Step(fork, 2, 3);
  EXPECT_TRUE(Identical(state_.Read().at("past_value"), before.at("past_value")));
  EXPECT_TRUE(Identical(Step(state_, 2, 3), first));
  fork.Load(before);
  EXPECT_TRUE(Identical(Step(fork, 2, 3), first));
}

TEST_P(Stateful, WhatFailsChangesNothing) {
  Step(state_, 2, 199);
  const OrtValue before = state_.Read().at("past_key");
  EXPECT_THAT([&] { Step(state_, 2, 2); }, Raises(kInvalid, "the state is full"));
  EXPECT_THAT([&] { Step(state_, 3, 1); }, Raises(kInvalid, ""));
  EXPECT_THAT([&] { state_.Rewind(200); }, Raises(kInvalid, "holds 199"));
  EXPECT_THAT([&] { state_.Reorder(std::vector<int64_t>{2}); },
              Raises(kInvalid, "holds 2 sequences"));
  EXPECT_THAT([&] { state_.Load({{"past_key", before}}); }, Raises(kInvalid, "\"past_value\""));
  EXPECT_THAT(
      [&] { state_.Load({{"past_key", before}, {"past_value", RandomFloats({2, 1, 7, 16}, 1)}}); },
      Raises(kInvalid, "the state needs [2,1,199,16]"));
  EXPECT_THAT([&] { session_.Run(Tokens(2, 1, 199), {"present_key"}, {.state = &state_}); },
              Raises(kInvalid, "goes to the state"));
  EXPECT_THAT([&] { Open(kDecoder).Run(Tokens(2, 1, 199), {}, {.state = &state_}); },
              Raises(kInvalid, "another session"));
  bool started = false;
  const RunOptions cancelled = {
      .cancel = [&] { return started; },
      .on_step = [&](const StepRecord& step) { started |= step.name == "mixed"; },
      .state = &state_};
  EXPECT_THAT([&] { session_.Run(Tokens(2, 1, 199), {}, cancelled); },
              Raises(ErrorCode::kCancelled, ""));
  const RunOptions meddling = {.on_step = [&](const StepRecord&) { state_.Reset(); },
                               .state = &state_};
  EXPECT_THAT([&] { session_.Run(Tokens(2, 1, 199), {}, meddling); }, Raises(kInvalid, "in use"));
  EXPECT_TRUE(Identical(state_.Read().at("past_key"), before));
  EXPECT_NO_THROW(Step(state_, 2, 1));
}

TEST_P(Stateful, CountsInThePlanTheStatisticsAndTheLimit) {
  const size_t weights = budget_.used();
  const MemoryPlan plan =
      session_.Plan({{"x", {2, 100, 16}}, {"mask", {2, 100}}}, {.state = &state_});
  Step(state_, 2, 100);
  EXPECT_EQ(budget_.peak(), plan.total_bytes);
  EXPECT_GE(state_.bytes(), 2 * 2 * 100 * 64);
  EXPECT_EQ(plan.state_bytes, in_place() ? state_.bytes() : 0);
  EXPECT_EQ(session_.memory_stats().current.state_bytes, state_.bytes());
  session_.Trim();
  EXPECT_EQ(budget_.used(), weights + state_.bytes());
  EXPECT_THAT([&] { state_.Reorder(std::vector<int64_t>(1000)); },
              Raises(ErrorCode::kMemoryLimit, "the state needs"));
  const size_t whole = state_.bytes();
  state_.Rewind(10);
  EXPECT_LT(state_.bytes(), whole);
  state_.Reset();
  EXPECT_EQ(budget_.used(), weights);
}

TEST_P(Stateful, GivesOnlyTheLastPositionIfAsked) {
  State other = session_.CreateState();
  const std::vector<double> all = Doubles(Step(state_, 1, 9));
  std::vector<int64_t> head_rows;
  const auto note = [&](const StepRecord& step) {
    if (step.name == "logits") head_rows.push_back(step.inputs[0].shape[1]);
  };
  const OrtValue last = session_.Run(
      Tokens(1, 9, 0), {}, {.on_step = note, .state = &other, .last_position_only = true})[0];
  EXPECT_THAT(Doubles(last), testing::ElementsAreArray(std::span(all).last(5)));
  EXPECT_THAT(head_rows, ElementsAre(1));
  EXPECT_EQ(other.length(), 9);
}

INSTANTIATE_TEST_SUITE_P(Levels, Stateful,
                         testing::Values(OptimizationLevel::kBasic, OptimizationLevel::kAll));

TEST(State, ADecodedTokenAllocatesNothing) {
  if (!AllocationCounter::kAvailable) GTEST_SKIP() << "a sanitizer owns the heap";
  constexpr int64_t kLength = 3000;
  const InferenceSession session(ModelFromText(kDecoder), {.memory_limit = 64 << 20});
  State state = session.CreateState();
  std::vector<float> ones(2 * kLength, 1);
  std::vector<OrtValue> masks;
  for (int64_t total = 1; total <= kLength; ++total) {
    masks.push_back(OrtValue::Borrow(DataType::kFloat32, {2, total}, ones.data()));
  }
  IoBinding binding(session);
  binding.BindInput("x", RandomFloats({2, 1, 16}, 1));
  binding.BindOutput("logits", OrtValue::Allocate(DataType::kFloat32, {2, 1, 5}));
  const auto decode = [&] {
    binding.BindInput("mask", masks[state.length()]);
    session.Run(binding, {.state = &state});
    state.Reorder(std::array<int64_t, 2>{1, state.length() % 2});
  };
  decode();
  const AllocationCounter counter;
  while (state.length() < kLength) decode();
  EXPECT_EQ(counter.count(), 0);
}

TEST(State, KeepsGivenPairsThatHaveNoLength) {
  const InferenceSession session = Open(R"(g (float[batch,2] x, float[batch,width] sum) =>
      (float[batch,2] y, float[batch,width] next) { next = Add(sum, x) y = Neg(next) })");
  EXPECT_THAT([&] { session.CreateState(); }, Raises(kInvalid, "name the pairs"));
  State state = session.CreateState({.pairs = {{"sum", "next"}}, .dims = {{"width", 2}}});
  const NamedValues feeds = {{"x", Floats({1, 2}, {1, 2})}};
  session.Run(feeds, {}, {.state = &state});
  EXPECT_THAT(Doubles(session.Run(feeds, {}, {.state = &state}).at(0)), ElementsAre(-2, -4));
  EXPECT_THAT([&] { session.Run(feeds, {}, {.state = &state, .last_position_only = true}); },
              Raises(kInvalid, "needs an output \"logits\""));
}

TEST(State, RefusesACapacityThatCannotBeHad) {
  const InferenceSession session = Open(kDecoder);
  EXPECT_THAT([&] { session.CreateState({.capacity = 0}); },
              Raises(kInvalid, "capacity must be from 1"));
  EXPECT_THAT(session.CreateState({.capacity = INT32_MAX}).copied_inputs(), IsEmpty());
}

TEST(SharedBuffer, APresentThatIsBoundToItsPastIsWrittenInPlace) {
  const InferenceSession session = Open(R"(<ir_version: 10, opset_import: ["" : 24]>
      g (float[1,3,2] past, float[1,1,2] row, int64[1] at) => (float[1,3,2] present) {
    present = TensorScatter(past, row, at)
  })");
  const OrtValue buffer = Floats({1, 3, 2}, {1, 2, 3, 4, 5, 6});
  IoBinding binding(session);
  binding.BindInput("past", buffer);
  binding.BindInput("row", Floats({1, 1, 2}, {8, 9}));
  binding.BindInput("at", Ints({1}));
  binding.BindOutput("present", buffer);
  session.Run(binding);
  EXPECT_THAT(Doubles(buffer), ElementsAre(1, 2, 8, 9, 5, 6));
  EXPECT_EQ(session.memory_stats().peak.output_bytes, 0);
}

}  // namespace
}  // namespace tenon::test
