#include "onnxruntime_test/support/small_tensors.h"

namespace tenon::test {
namespace {

using Axes = std::vector<int64_t>;

TEST(Reshape, CopiesZerosAndInfersMinusOne) {
  EXPECT_TRUE(Gives({"Reshape", {Counting({2, 3, 4}), Ints({0, -1, 2})}}, {Counting({2, 6, 2})}));
  EXPECT_TRUE(Gives({"Reshape", {Counting({1, 1}), Ints({})}}, {Counting({})}));
  EXPECT_TRUE(Gives({"Reshape", {Counting({300, 300}), Ints({-1})}}, {Counting({90000})}));
}

TEST(Reshape, HandlesEmptyTensors) {
  EXPECT_TRUE(Gives({"Reshape", {Counting({0, 3, 4}), Ints({0, -1})}}, {Counting({0, 12})}));
  EXPECT_TRUE(
      Gives({"Reshape", {Counting({0, 3}), Ints({3, 0})}, {{"allowzero", 1}}}, {Counting({3, 0})}));
}

TEST(Reshape, RefusesImpossibleShapes) {
  const auto reshape = [](const Axes& shape) {
    return RunNode({"Reshape", {Counting({2, 3}), Ints(shape)}});
  };
  EXPECT_THAT(reshape({4, -1}), FailsWith("cannot reshape [2,3] to [4,-1]"));
  EXPECT_THAT(reshape({-1, -1}), FailsWith("only one dimension"));
  EXPECT_THAT(reshape({1, 6, 0}), FailsWith("no dimension to copy"));
  EXPECT_THAT(reshape({int64_t{1} << 62, 4}), FailsWith("overflows"));
  EXPECT_THAT(reshape(Axes(13, 1)), FailsWith("at most 12 axes"));
  EXPECT_THAT(RunNode({"Reshape", {Counting({0}), Ints({0, -1})}, {{"allowzero", 1}}}),
              FailsWith("ambiguous"));
}

TEST(Flatten, CutsAtAnyAxis) {
  const OrtValue x = Counting({2, 3, 4});
  EXPECT_TRUE(Gives({"Flatten", {x}}, {Counting({2, 12})}));
  EXPECT_TRUE(Gives({"Flatten", {x}, {{"axis", -1}}}, {Counting({6, 4})}));
  EXPECT_TRUE(Gives({"Flatten", {x}, {{"axis", 3}}}, {Counting({24, 1})}));
  EXPECT_THAT(RunNode({"Flatten", {x}, {{"axis", 4}}}), FailsWith("axis 4"));
}

TEST(Squeeze, TakesAxesAsInputAttributeOrNotAtAll) {
  const OrtValue x = Counting({1, 3, 1});
  EXPECT_TRUE(Gives({"Squeeze", {x}}, {Counting({3})}));
  EXPECT_TRUE(Gives({"Squeeze", {x, Ints({-1})}}, {Counting({1, 3})}));
  EXPECT_TRUE(Gives({"Squeeze", {x}, {{"axes", Axes{0}}}, 1, 11}, {Counting({3, 1})}));
  EXPECT_THAT(RunNode({"Squeeze", {x, Ints({1})}}), FailsWith("cannot squeeze axis 1"));
}

TEST(Unsqueeze, CountsAxesInTheOutput) {
  const OrtValue x = Counting({2, 3});
  EXPECT_TRUE(Gives({"Unsqueeze", {x, Ints({-1, 1})}}, {Counting({2, 1, 3, 1})}));
  EXPECT_THAT(RunNode({"Unsqueeze", {x, Ints({0, -4})}}), FailsWith("listed twice"));
  EXPECT_THAT(RunNode({"Unsqueeze", {x, Ints(Axes(11, 0))}}), FailsWith("at most 12 axes"));
  EXPECT_THAT(RunNode({"Unsqueeze", {x}}), FailsWith("\"axes\" is missing"));
}

TEST(Identity, PassesTensorsAndSequences) {
  const OrtValue sequence = OrtValue::Sequence(DataType::kFloat32, {Counting({2}), Counting({})});
  EXPECT_TRUE(Gives({"Identity", {Counting({5})}}, {Counting({5})}));
  EXPECT_TRUE(Gives({"Identity", {sequence}}, {sequence}));
}

TEST(Dropout, KeepsEverything) {
  const OrtValue x = Counting({2});
  EXPECT_TRUE(Gives({"Dropout", {x, Floats({}, {0.9F})}}, {x}));
  EXPECT_TRUE(Gives({"Dropout", {x}}, {x, MakeTensor<bool>({2}, {true, true})}));
  EXPECT_TRUE(Gives({.op_type = "Dropout", .inputs = {x}, .opset = 7}, {x, Floats({2}, {1, 1})}));
}

TEST(Dropout, TrainsOnlyWithRatioZero) {
  const OrtValue x = Counting({2});
  const OrtValue training = MakeTensor<bool>({}, {true});
  EXPECT_TRUE(Gives({"Dropout", {x, Floats({}, {0}), training}}, {x}));
  EXPECT_THAT(RunNode({"Dropout", {x, {}, training}}), FailsWith("training_mode with ratio 0.5"));
}

}  // namespace
}  // namespace tenon::test
