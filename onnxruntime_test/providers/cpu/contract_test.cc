// The kernel contract, which RunNode checks, for operators whose values ONNX's cases and the Python
// tests check.
#include <string>
#include <vector>

#include "onnxruntime_test/support/kernel_test.h"

namespace tenon::test {
namespace {

using List = std::vector<int64_t>;

OrtValue Noise(const Dims& shape, double bound = 1) {
  return RandomTensor(DataType::kFloat32, shape, shape.Product(), -bound, bound);
}

void ExpectShape(const NodeCase& node, const Dims& shape) {
  const absl::StatusOr<std::vector<OrtValue>> outputs = RunNode(node);
  ASSERT_TRUE(outputs.ok()) << node.op_type << ": " << outputs.status();
  EXPECT_EQ(Dims((*outputs)[0].shape()), shape) << node.op_type;
}

TEST(Contract, Resize) {
  for (const std::string mode : {"nearest", "linear", "cubic"}) {
    ExpectShape({"Resize",
                 {Noise({2, 5, 61, 40}), {}, {}, Ints({2, 7, 23, 301})},
                 {{"mode", mode}, {"antialias", int64_t{1}}}},
                {2, 7, 23, 301});
  }
}

TEST(Contract, RecurrentCells) {
  for (const auto& [name, gates] : {std::pair("RNN", 1L), {"GRU", 3L}, {"LSTM", 4L}}) {
    for (const InputSet constants : {InputSet(), InputSet{1, 2}}) {
      for (const int64_t steps : {0, 5}) {
        ExpectShape({.op_type = name,
                     .inputs = {Noise({steps, 70, 9}), Noise({2, gates * 67, 9}),
                                Noise({2, gates * 67, 67}, 0.1)},
                     .attributes = {{"direction", std::string("bidirectional")}},
                     .outputs = 2,
                     .constants = constants},
                    {steps, 2, 70, 67});
      }
    }
  }
}

TEST(Contract, Windows) {
  const decltype(NodeCase::attributes) window = {{"strides", List{2, 3}},
                                                 {"pads", List{1, 0, 2, 1}}};
  ExpectShape({"tenon.FoldTransposed",
               {Noise({2, 48, 900}), Noise({2, 1, 30, 30}), Ints({1, 4, 3, 4}), Noise({4})},
               window},
              {2, 4, 58, 90});
  ExpectShape({"Col2Im", {Noise({2, 12, 15}), Ints({8, 8}), Ints({2, 3})}, window}, {2, 2, 8, 8});
  ExpectShape({"tenon.DeformedPatches",
               {Noise({2, 4, 8, 8}), Noise({2, 12, 5, 3}, 9), {}, Ints({1, 4, 2, 3})},
               window},
              {2, 24, 15});
}

TEST(Contract, Sampling) {
  ExpectShape({"GridSample",
               {Noise({2, 40, 4, 5, 6}), Noise({2, 7, 8, 9, 3}, 3)},
               {{"mode", std::string("cubic")}, {"padding_mode", std::string("reflection")}}},
              {2, 40, 7, 8, 9});
  ExpectShape({"RoiAlign",
               {Noise({2, 900, 9, 9}), Noise({3, 4}, 12), Ints({1, 0, 1})},
               {{"output_width", int64_t{7}}}},
              {3, 900, 1, 7});
}

TEST(Contract, Signals) {
  ExpectShape({"STFT", {Noise({2, 4000}), Ints({160}), Noise({400})}}, {2, 23, 201, 2});
  ExpectShape({"DFT", {Noise({90, 33, 2})}, {{"inverse", int64_t{1}}, {"onesided", int64_t{1}}}},
              {90, 64, 1});
}

TEST(Contract, PaddedSelections) {
  ExpectShape({.op_type = "tenon.Suppress",
               .inputs = {Noise({2, 50, 4}), Noise({2, 3, 50}), Ints({99})},
               .outputs = 2},
              {300, 3});
  ExpectShape({.op_type = "tenon.Distinct",
               .inputs = {RandomTensor(DataType::kInt8, {2, 60, 2}, 1, 0, 2)},
               .attributes = {{"axis", int64_t{1}}, {"sorted", int64_t{0}}},
               .outputs = 4},
              {60});
}

}  // namespace
}  // namespace tenon::test
