#include "onnxruntime_test/providers/cuda/transformer_cases.h"

#include <limits>

#include "core/ops/attention_rule.h"
#include "core/ops/quantized.h"

namespace tenon::test {
namespace {

using enum DataType;
using List = std::vector<int64_t>;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr int64_t kOn = 1;

OrtValue Unit(DataType type, const Dims& shape) { return Random(type, shape, -1, 1); }

// With the inputs of tenon.Attention, as far as the pasts.
NodeCase Fused(DataType type, const AttentionSizes& s, Attributes attributes = {}) {
  const auto heads = [&](int64_t positions, int64_t size) {
    return Unit(type, {s.batch, s.kv_heads, positions, size});
  };
  attributes.emplace("scale", 0.3F);
  NodeCase node = {"tenon.Attention",
                   {Unit(type, {s.batch, s.heads, s.queries, s.key_size}),
                    heads(s.new_keys, s.key_size),
                    heads(s.new_keys, s.value_size),
                    {},
                    {},
                    {},
                    {}},
                   std::move(attributes)};
  if (s.past_keys == 0) return node;
  node.inputs[5] = heads(s.past_keys, s.key_size);
  node.inputs[6] = heads(s.past_keys, s.value_size);
  node.outputs = 3;
  return node;
}

// The same operands for ONNX's Attention.
NodeCase Standard(NodeCase node, const OrtValue& mask = {}) {
  node.op_type = "Attention";
  node.opset = 24;
  node.inputs.erase(node.inputs.begin() + 4);
  node.inputs[3] = mask;
  return node;
}

AttentionSizes Sizes(int64_t heads, int64_t kv_heads, int64_t queries, int64_t past, int64_t size) {
  return {2, heads, kv_heads, queries, past, queries, past + queries, size, size};
}

// Two sequences, four heads and two of keys, each of 16.
NodeCase Grouped(DataType type, int64_t tokens, int64_t past, const std::vector<double>& last,
                 double total, Attributes attributes = {}) {
  attributes.insert({{"num_heads", int64_t{4}}, {"kv_num_heads", int64_t{2}}});
  NodeCase node = {
      "com.microsoft.GroupQueryAttention",
      {Unit(type, {2, tokens, 64}), Unit(type, {2, tokens, 32}), Unit(type, {2, tokens, 32}),
       Unit(type, {2, 2, past, 16}), Unit(type, {2, 2, past, 16}), MakeTensor(kInt32, {2}, last),
       MakeTensor(kInt32, {}, {total})},
      std::move(attributes),
      3};
  node.inputs.resize(12);
  return node;
}

NodeCase Rotating(NodeCase grouped, int64_t rows, int64_t pairs) {
  grouped.attributes.emplace("do_rotary", kOn);
  for (const int i : {7, 8}) grouped.inputs[i] = Unit(grouped.inputs[0].type(), {rows, pairs});
  return grouped;
}

}  // namespace

void CheckAttention(Device device) {
  for (const DataType type : kFloats) {
    Compare(device, Fused(type, Sizes(2, 2, 37, 0, 32)), kLongSum);
    Compare(device, Fused(type, Sizes(6, 2, 1, 200, 20)), kLongSum);  // Its keys are cut up.
  }
  for (const AttentionSizes& sizes : {Sizes(3, 1, 23, 70, 7),
                                      Sizes(1, 1, 1, 1, 1),
                                      Sizes(4, 1, 2, 2200, 4),
                                      Sizes(1, 1, 5, 70, 128),
                                      {1, 2, 1, 3, 130, 3, 133, 131, 270},
                                      {1, 1, 1, 3, 0, 0, 0, 4, 4},
                                      {1, 1, 1, 3, 0, 9, 9, 0, 4}}) {
    Compare(device, Fused(kFloat32, sizes), kLongSum);
  }
  for (const DataType index : {kInt32, kInt64}) {
    NodeCase beams = Fused(kFloat32, Sizes(2, 1, 1, 9, 8));
    beams.inputs.push_back(MakeTensor(index, {2}, {-1, 0}));
    Compare(device, beams, kLongSum);
    beams.outputs = 1;
    Compare(device, beams, kLongSum);
  }
  Compare(device,
          {"tenon.Attention",
           {Unit(kFloat32, {2, 4, 3, 8}),
            Unit(kFloat32, {3, 2, 2, 8}),
            Unit(kFloat32, {3, 2, 2, 8}),
            {},
            {},
            Unit(kFloat32, {5, 2, 2, 8}),
            Unit(kFloat32, {5, 2, 2, 8})},
           {{"kv_axes", List{1, 2, 0}}, {"output_axes", List{0, 2, 1}}},
           3},
          kLongSum);
  Compare(device,
          {.op_type = "Attention",
           .inputs = {Unit(kFloat32, {2, 5, 24}), Unit(kFloat32, {2, 9, 12}),
                      Unit(kFloat16, {2, 9, 8})},
           .attributes = {{"q_num_heads", int64_t{4}}, {"kv_num_heads", int64_t{2}}},
           .opset = 24},
          kLongSum);
}

void CheckAttentionMasks(Device device) {
  for (const AttentionSizes& s : {Sizes(2, 1, 40, 30, 8), Sizes(2, 1, 2, 150, 8)}) {
    const OrtValue holes = Random(kBool, {2, 1, s.queries, s.keys});
    const OrtValue blind_rows = MakeTensor(kBool, {2, 1, 1, 1}, {1, 0});
    const OrtValue bias = Random(kFloat32, {s.heads, 1, s.keys});
    for (const Attributes& attributes : std::vector<Attributes>{
             {}, {{"nan_to_zero", kOn}}, {{"fill", -1e30F}, {"softcap", 0.5F}}}) {
      for (const OrtValue& keep : {holes, blind_rows}) {
        NodeCase node = Fused(kFloat32, s, attributes);
        node.inputs[3] = bias;
        node.inputs[4] = keep;
        Compare(device, node, kLongSum);
      }
    }
    const NodeCase causal = Fused(kFloat32, s, {{"is_causal", kOn}});
    for (const OrtValue& mask : {OrtValue(), holes, Random(kFloat16, {s.queries, s.keys - 3}),
                                 MakeTensor(kFloat32, {1, 1}, {-kInf})}) {
      Compare(device, Standard(causal, mask), kLongSum);
    }
    Compare(device,
            Standard(
                Fused(kFloat32, s, {{"left_window_size", int64_t{9}}, {"right_window_size", kOn}})),
            kLongSum);
  }
  NodeCase padded =
      Standard(Fused(kFloat32, {2, 2, 1, 3, 0, 140, 140, 8, 8}, {{"is_causal", kOn}}));
  padded.inputs.push_back(Ints({2, 135}));
  Compare(device, padded, kLongSum);
}

void CheckGroupQueryAttention(Device device) {
  for (const DataType type : kFloats) {
    Compare(device, Rotating(Grouped(type, 1, 150, {150, 20}, 151), 160, 8), {1e-3, 1e-5});
    Compare(device, Grouped(type, 20, 0, {19, 6}, 20), kLongSum);  // A prompt, padded on the right.
  }
  Compare(device, Grouped(kFloat32, 3, 40, {12, 30}, 31), kLongSum);  // The past is a whole buffer.
  Compare(device,
          Grouped(kFloat32, 2, 9, {10, 10}, 11,
                  {{"local_window_size", int64_t{4}}, {"smooth_softmax", kOn}}),
          kLongSum);
  for (const int64_t past : {0, 200}) {
    const auto total = static_cast<double>(past + 3);
    NodeCase node = Rotating(Grouped(kFloat32, 3, past, {total - 1, total - 1}, total,
                                     {{"rotary_interleaved", int64_t{past > 0}}}),
                             12, 3);
    node.inputs[0] = Unit(kFloat32, {2, 3, 128});  // Packed.
    node.inputs[1] = node.inputs[2] = {};
    node.inputs[9] = MakeTensor<int64_t>({2, 3}, {4, 0, 11, 7, 7, 1});
    node.inputs[10] = Random(kFloat32, {1, 4, 3, past + 3});
    node.inputs[11] = Random(kFloat32, {4});
    Compare(device, node, kLongSum);
  }
}

void CheckTensorScatter(Device device) {
  for (const DataType type : {kUint8, kFloat16, kFloat32, kInt64}) {
    NodeCase node = {.op_type = "TensorScatter",
                     .inputs = {Random(type, {2, 3, 11, 17}), Random(type, {2, 3, 4, 17})},
                     .opset = 24};
    Compare(device, node);
    node.inputs.push_back(Ints({7, 2}));
    Compare(device, node);
    node.inputs[2] = Ints({9, 100});
    node.attributes = {{"mode", std::string("circular")}};
    Compare(device, node);
  }
}

void CheckRotary(Device device) {
  for (const DataType type : kFloats) {
    for (const int64_t size : {6, 64, 200}) {
      for (const std::string norm : {"none", "rms", "layer"}) {
        const int64_t full = norm == "none";
        const Dims table = {2, 1, 5, full != 0 ? size : size / 2 - 1};
        const auto parameter = [&](bool given) { return given ? Unit(type, {size}) : OrtValue(); };
        Compare(device,
                {"tenon.Rotary",
                 {Unit(type, {2, 3, 5, size}), Unit(type, table), Unit(type, table),
                  Unit(type, {2, 1, 5, size}), parameter(norm != "none"),
                  parameter(norm == "layer"), parameter(norm != "none")},
                 {{"norm", norm}, {"full_tables", full}, {"interleaved", int64_t{size == 64}}},
                 2},
                kLongSum);
      }
    }
  }
  const OrtValue x = Unit(kFloat32, {2, 3, 16});
  const OrtValue cos = Unit(kFloat32, {9, 4});
  const OrtValue sin = Unit(kFloat32, {9, 4});
  const OrtValue positions = MakeTensor<int64_t>({2, 3}, {0, 8, 3, 3, 1, 2});
  const Attributes heads = {{"num_heads", int64_t{2}}};
  Compare(device, {"RotaryEmbedding", {x, cos, sin, positions}, heads, 1, 23}, kRounding);
  Compare(
      device,
      {"RotaryEmbedding", {x, Unit(kFloat32, {2, 3, 4}), Unit(kFloat32, {2, 3, 4})}, heads, 1, 23},
      kRounding);
  for (const OrtValue& given : {positions, Ints({6})}) {
    Compare(device, {"com.microsoft.RotaryEmbedding", {x, given, cos, sin}}, kRounding);
  }
}

void CheckBadPositions(Device device) {
  const auto expect_refused = [&](const NodeCase& node, const char* text) {
    EXPECT_EQ(RunNode(node).status().code(), absl::StatusCode::kInvalidArgument) << text;
    const absl::Status status = RunNode(node, &device).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument) << text;
    EXPECT_THAT(status, FailsWith(text));
  };
  expect_refused(Grouped(kFloat32, 1, 5, {5, 6}, 6), "length 7");
  expect_refused(Grouped(kFloat32, 2, 5, {0, 6}, 7), "length 1");
  expect_refused(Grouped(kFloat32, 1, 5, {5, 8}, 9), "length 9");
  expect_refused(Rotating(Grouped(kFloat32, 1, 5, {5, 4}, 6), 5, 8), "position 5");

  NodeCase beams = Fused(kFloat32, Sizes(2, 1, 1, 9, 8));
  beams.inputs.push_back(Ints({0, 2}));
  expect_refused(beams, "index 2");
  NodeCase padded = Standard(Fused(kFloat32, Sizes(1, 1, 3, 0, 8)));
  padded.inputs.push_back(Ints({3, 4}));
  expect_refused(padded, "length 4");

  const OrtValue table = Unit(kFloat32, {9, 4});
  for (const auto& [start, text] : {std::pair(7, "position 9"), {-1, "position -1"}}) {
    expect_refused(
        {"com.microsoft.RotaryEmbedding", {Unit(kFloat32, {1, 3, 8}), Ints({start}), table, table}},
        text);
    expect_refused({.op_type = "TensorScatter",
                    .inputs = {Unit(kFloat32, {1, 9, 2}), Unit(kFloat32, {1, 3, 2}), Ints({start})},
                    .opset = 24},
                   text);
  }
}

void CheckSumNorms(Device device) {
  for (const DataType type : kFloats) {
    for (const Dims& shape : {Dims{3, 7, 13}, Dims{2, 3, 576}, Dims{1, 1, 17001}}) {
      const OrtValue x = Random(type, shape);
      const auto row = [&] { return Random(type, {shape.back()}); };
      Compare(device, {.op_type = "RMSNormalization", .inputs = {x, row()}, .opset = 23}, kLongSum);
      Compare(device, {"SimplifiedLayerNormalization", {x, row()}, {}, 2}, kLongSum);
      Compare(device,
              {"com.microsoft.SkipLayerNormalization",
               {x, Random(type, shape.Slice(1, 3)), row(), row(), row()},
               {},
               4},
              kLongSum);
      Compare(device,
              {"com.microsoft.SkipSimplifiedLayerNormalization",
               {x, Random(type, shape), row()},
               {},
               4},
              kLongSum);
    }
  }
}

void CheckGates(Device device) {
  for (const DataType type : kFloats) {
    const OrtValue x = Random(type, {3, 1001});
    for (const char* op : {"com.microsoft.BiasGelu", "com.microsoft.FastGelu"}) {
      Compare(device, {op, {x, Random(type, {1001})}}, kRounding);
    }
    for (const char* op :
         {"com.microsoft.FastGelu", "com.microsoft.Gelu", "com.microsoft.QuickGelu"}) {
      Compare(device, {op, {x}}, kRounding);
    }
    Compare(device, {"tenon.GatedSilu", {x, Random(type, {3, 1001})}}, kRounding);
    Compare(device, {"tenon.Guard", {x}, {{"shapes", std::vector<std::string>{"3,N"}}}});
  }
}

void CheckMatMulNBits(Device device) {
  for (const int bits : {2, 4, 8}) {
    const DataType type = kFloats[bits / 4];
    for (const NBitsMatrix& b : {NBitsMatrix{83, 70, bits, 16}, NBitsMatrix{1100, 3, bits, 128}}) {
      const Dims packed_zeros = {b.n, b.ZerosPerColumn(kUint8)};
      for (const auto& [m, zeros] : {std::pair(1, OrtValue()),
                                     {4, Random(kUint8, packed_zeros, 0, 256)},
                                     {5, Random(kUint8, packed_zeros, 0, 256)},
                                     {35, Random(type, {b.n, b.blocks()}, 0, 4)}}) {
        Compare(device,
                {.op_type = "com.microsoft.MatMulNBits",
                 .inputs = {Unit(type, {m, b.k}),
                            Random(kUint8, {b.n, b.blocks(), b.block_size * bits / 8}, 0, 256),
                            Random(type, {b.n, b.blocks()}, 0, 0.1 / (1 << bits)),
                            zeros,
                            {},
                            m > 1 ? Unit(type, {b.n}) : OrtValue()},
                 .attributes = {{"K", b.k},
                                {"N", b.n},
                                {"bits", int64_t{bits}},
                                {"block_size", b.block_size}},
                 .constants = {1, 2, 3, 5}},
                kLongSum);
      }
    }
  }
}

}  // namespace tenon::test
