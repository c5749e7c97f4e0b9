#include <utility>

#include "core/framework/weight_store.h"
#include "core/ops/registry.h"
#include "core/providers/cpu/cpu_provider.h"
#include "onnxruntime_test/support/small_tensors.h"

namespace tenon::test {
namespace {

OrtValue List(std::vector<OrtValue> elements) {
  return OrtValue::Sequence(DataType::kFloat32, std::move(elements));
}

OrtValue Position(int64_t position) { return Int64s({}, {position}); }

class Sequence : public testing::Test {
 protected:
  const OrtValue a_ = Counting({1});
  const OrtValue b_ = Counting({2});
  const OrtValue c_ = Counting({3});
};

TEST_F(Sequence, IsBuiltAndMeasured) {
  EXPECT_TRUE(Gives({"SequenceEmpty"}, {List({})}));
  EXPECT_TRUE(
      Gives({"SequenceEmpty", {}, {{"dtype", 7}}}, {OrtValue::Sequence(DataType::kInt64, {})}));
  EXPECT_TRUE(Gives({"SequenceConstruct", {a_, b_}}, {List({a_, b_})}));
  EXPECT_TRUE(Gives({"SequenceLength", {List({a_, b_})}}, {Int64s({}, {2})}));
  EXPECT_THAT(RunNode({"SequenceLength", {a_}}), FailsWith("must be a sequence"));
}

TEST_F(Sequence, IsEditedByPosition) {
  const OrtValue ab = List({a_, b_});
  EXPECT_TRUE(Gives({"SequenceInsert", {ab, c_}}, {List({a_, b_, c_})}));
  EXPECT_TRUE(Gives({"SequenceInsert", {ab, c_, Position(-1)}}, {List({a_, c_, b_})}));
  EXPECT_TRUE(Gives({"SequenceErase", {ab}}, {List({a_})}));
  EXPECT_TRUE(Gives({"SequenceErase", {ab, Position(0)}}, {List({b_})}));
  EXPECT_TRUE(Gives({"SequenceAt", {ab, Position(-2)}}, {a_}));
}

TEST_F(Sequence, RefusesPositionsOutsideIt) {
  EXPECT_THAT(RunNode({"SequenceAt", {List({a_}), Position(1)}}),
              FailsWith("position 1 is outside a sequence of length 1"));
  EXPECT_THAT(RunNode({"SequenceInsert", {List({a_}), b_, Position(-2)}}), FailsWith("outside"));
  EXPECT_THAT(RunNode({"SequenceErase", {List({})}}), FailsWith("length 0"));
  EXPECT_THAT(RunNode({"SequenceAt", {List({a_}), Ints({})}}), FailsWith("must be a scalar"));
}

TEST_F(Sequence, SharesItsElementsButCopiesLentTensors) {
  const OrtValue longer = Evaluate({"SequenceInsert", {List({a_}), b_}});
  EXPECT_EQ(longer.elements()[0].data(), a_.data());
  EXPECT_NE(longer.elements()[1].data(), b_.data());
  EXPECT_NE(Evaluate({"SequenceConstruct", {a_}}).elements()[0].data(), a_.data());
  EXPECT_NE(Evaluate({"Optional", {a_}}).data(), a_.data());
}

TEST(SplitToSequence, TakesNoSizeOneSizeOrAll) {
  const OrtValue x = Counting({2, 3});
  EXPECT_TRUE(Gives({"SplitToSequence", {x}, {{"keepdims", 0}}},
                    {List({Counting({3}), Floats({3}, {3, 4, 5})})}));
  const OrtValue parts = List({Floats({2, 2}, {0, 1, 3, 4}), Floats({2, 1}, {2, 5})});
  EXPECT_TRUE(Gives({"SplitToSequence", {x, Int64s({}, {2})}, {{"axis", 1}}}, {parts}));
  EXPECT_TRUE(Gives({"SplitToSequence", {x, Ints({2, 1})}, {{"axis", -1}}}, {parts}));
  EXPECT_THAT(RunNode({"SplitToSequence", {x, Int64s({}, {0})}}), FailsWith("must be positive"));
  EXPECT_THAT(RunNode({"SplitToSequence", {x, Ints({3})}}), FailsWith("add up to 3"));
  EXPECT_THAT(RunNode({"SplitToSequence", {Counting({int64_t{1} << 40, 0})}}),
              FailsWith("the most is"));
}

TEST(ConcatFromSequence, JoinsOrStacks) {
  const OrtValue parts = List({Counting({2}), Floats({2}, {2, 3})});
  EXPECT_TRUE(Gives({"ConcatFromSequence", {parts}, {{"axis", 0}}}, {Counting({4})}));
  EXPECT_TRUE(Gives({"ConcatFromSequence", {parts}, {{"axis", -1}, {"new_axis", 1}}},
                    {Floats({2, 2}, {0, 2, 1, 3})}));
  EXPECT_THAT(RunNode({"ConcatFromSequence", {List({})}, {{"axis", 0}}}), FailsWith("empty"));
}

// RunNode takes an input without a value to be omitted, so it cannot pass an empty optional.
absl::StatusOr<OrtValue> RunOnOptional(const char* op_type, const OrtValue& input) {
  Model model;
  const Node node = {
      .op_type = op_type,
      .inputs = {model.AddValue({.type = {.element = DataType::kFloat32, .optional = true}})},
      .outputs = {model.AddValue({})}};
  TENON_ASSIGN_OR_RETURN(const auto op, MakeOp(node));
  WeightStore weights;
  TENON_ASSIGN_OR_RETURN(const auto kernel, CpuProvider().MakeKernel({model, node, *op, weights}));
  OrtValue output;
  TENON_RETURN_IF_ERROR(dynamic_cast<const ValueKernel&>(*kernel).ComputeValues(
      {&input, 1}, {&output, 1}, AllocateHost));
  return output;
}

TEST(Optional, MayBeEmpty) {
  const OrtValue x = Counting({2});
  EXPECT_FALSE(Evaluate({"Optional", {}, {{"type", ValueType{DataType::kFloat32}}}}).has_value());
  EXPECT_TRUE(RunOnOptional("OptionalHasElement", x)->values<bool>()[0]);
  EXPECT_FALSE(RunOnOptional("OptionalHasElement", {})->values<bool>()[0]);
  EXPECT_TRUE(Near(*RunOnOptional("OptionalGetElement", x), x));
  EXPECT_THAT(RunOnOptional("OptionalGetElement", {}), FailsWith("the optional is empty"));
}

TEST(Optional, OperatorsTakePlainValuesToo) {
  const OrtValue x = Counting({2});
  EXPECT_TRUE(Gives({"OptionalHasElement", {x}}, {MakeTensor<bool>({}, {true})}));
  EXPECT_TRUE(Gives({"OptionalHasElement"}, {MakeTensor<bool>({}, {false})}));
  EXPECT_TRUE(Gives({"OptionalGetElement", {x}}, {x}));
  EXPECT_TRUE(Gives({"OptionalGetElement", {List({x})}}, {List({x})}));
}

}  // namespace
}  // namespace tenon::test
