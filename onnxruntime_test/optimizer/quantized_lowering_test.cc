#include "onnxruntime_test/optimizer/optimized.h"

namespace tenon::test {
namespace {

using testing::ElementsAre;

// In the text of a 4-bit tensor, each number is a byte: 135 is 7 and then 8, which as int4 is -8.
absl::StatusOr<Model> Gather(std::string_view constants, std::string_view zeros,
                             const OptimizerOptions& options = kFolding) {
  return Optimized(absl::StrCat(R"(<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
      g () => (y) <int64[2] rows = {1, 0}, float[2, 1] scales = {1, 10}, )",
                                constants, R"(> {
        y = com.microsoft.GatherBlockQuantized(data, rows, scales)",
                                zeros, ") }"),
                   options);
}

std::vector<float> Gathered(std::string_view constants, std::string_view zeros = "") {
  return Elements(Named(ValueOrThrow(Gather(constants, zeros)), "y").constant);
}

TEST(FourBitConstants, KeepTheirValues) {
  EXPECT_THAT(Gathered("int4[2, 2] data = {135, 241}"), ElementsAre(10, -10, 7, -8));
  EXPECT_THAT(Gathered("uint4[2, 2] data = {135, 241}"), ElementsAre(10, 150, 7, 8));
  EXPECT_THAT(Gathered("int4[2, 2] data = {135, 241}, int4[2, 1] z = {47}", ", z"),
              ElementsAre(-10, -30, 8, -7));
  EXPECT_THAT(Gathered("uint4[2, 2] data = {135, 241}, uint4[2, 1] z = {47}", ", z"),
              ElementsAre(-10, 130, -8, -7));
}

TEST(FourBitConstants, MayHaveRowsThatStartWithinAByte) {
  EXPECT_THAT(Gathered("int4[2, 3] data = {135, 241, 50}"), ElementsAre(-10, 20, 30, 7, -8, 1));
  EXPECT_THAT(Gathered("uint4[2, 3] data = {135, 241, 50}, uint4[2, 1] z = {47}", ", z"),
              ElementsAre(130, 0, 10, -8, -7, -14));
}

TEST(FourBitConstants, StayPacked) {
  const Model model = ValueOrThrow(Gather("int4[2, 2] data = {135, 241}", "", kTypesOnly));
  EXPECT_EQ(model.values[model.graph.nodes[0].inputs[0]].constant->byte_size(), 2);
}

TEST(FourBitConstants, AreChecked) {
  EXPECT_THAT(Gather("int4[2, 2] data = {135}", ""), FailsWith("takes 2 bytes"));
  EXPECT_THAT(Gather("int4[2, 2] data = {1, 2}, int4[2, 2] z = {1, 2}", ", z"),
              FailsWith("zero_points must be a constant int4[2,1]"));
  EXPECT_THAT(Gather("int4[2, 2] data = {1, 2}, uint8[2, 1] z = {1, 2}", ", z"),
              FailsWith("zero_points must be a constant int4[2,1]"));
}

TEST(FourBitConstants, HaveAByteForEachElementAnywhereElse) {
  const Model model = ValueOrThrow(
      Optimized("g () => (y) <int4[3] w = {241, 7}> { y = Cast<to = 1>(w) }", kFolding));
  EXPECT_THAT(Elements(model.values[model.graph.outputs[0]].constant), ElementsAre(1, -1, 7));
}

TEST(Folding, LeavesLargeWeightsQuantized) {
  const auto dequantize = [](int size) {
    return Listing(ValueOrThrow(
        Optimized(absl::StrCat("g () => (y) <int8 q = {1}, float s = {2}, int64[1] n = {", size,
                               "}> { w = Expand(q, n)  y = DequantizeLinear(w, s) }"),
                  kFolding)));
  };
  EXPECT_EQ(dequantize(1000), "-> y");
  EXPECT_EQ(dequantize(100'000), "y = DequantizeLinear(w, s) -> y");
}

}  // namespace
}  // namespace tenon::test
