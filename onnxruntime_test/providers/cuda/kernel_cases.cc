#include "onnxruntime_test/providers/cuda/kernel_cases.h"

#include <limits>

#include "core/ops/type_class.h"
#include "onnxruntime_test/providers/cuda/compare.h"
#include "onnxruntime_test/providers/cuda/transformer_cases.h"

namespace tenon::test {
namespace {

using enum DataType;
using List = std::vector<int64_t>;

constexpr DataType kIntegers[] = {kInt32, kInt64};
constexpr DataType kNumbers[] = {kFloat32, kFloat16, kBFloat16, kInt32, kInt64};
constexpr DataType kWidths[] = {kUint8, kFloat16, kFloat32, kInt64};
constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

OrtValue Vector(DataType type, const std::vector<double>& values) {
  return MakeTensor(type, {std::ssize(values)}, values);
}

OrtValue Scalar(DataType type, double value) { return MakeTensor(type, {}, {value}); }

// The values at which a function is likeliest to go wrong, as a column or a row.
OrtValue Awkward(DataType type, bool column = false) {
  const auto shaped = [&](int64_t size) { return column ? Dims{size, 1} : Dims{size}; };
  const auto integers = [&]<typename T>(T greatest) {
    return MakeTensor<T>(shaped(8), {0, 1, -1, 2, 7, -7, greatest, -greatest - 1});
  };
  if (type == kInt32) return integers(std::numeric_limits<int32_t>::max());
  if (type == kInt64) return integers(std::numeric_limits<int64_t>::max());
  return MakeTensor(type, shaped(13),
                    {0, -0.0, 0.5, -0.5, 1, 2, -2.5, 3, 30, -30, kInf, -kInf, kNaN});
}

Attributes Axis(int64_t axis) { return {{"axis", axis}}; }

void CheckActivation(Device device) {
  for (const DataType type : kFloats) {
    for (const OrtValue& x : {Random(type, {3, 1001}), Awkward(type)}) {
      for (const char* op :
           {"Abs", "Ceil", "Floor", "IsInf", "IsNaN", "Neg", "Relu", "Round", "Sign"}) {
        Compare(device, {op, {x}});
      }
      for (const char* op :
           {"Cos", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log",
            "Reciprocal", "Selu", "Sigmoid", "Sin", "Softplus", "Sqrt", "Tanh"}) {
        Compare(device, {op, {x}}, kRounding);
      }
      Compare(device, {"Gelu", {x}, {{"approximate", std::string("tanh")}}}, kRounding);
      Compare(device, {"IsInf", {x}, {{"detect_negative", int64_t{0}}}});
      Compare(device,
              {.op_type = "Clip", .inputs = {x}, .attributes = {{"min", 0.5F}}, .opset = 9});
    }
  }
  for (const DataType type : kIntegers) {
    for (const char* op : {"Abs", "Neg", "Relu", "Sign"}) Compare(device, {op, {Awkward(type)}});
  }
  for (const DataType type : kNumbers) {
    Compare(device, {"Clip", {Random(type, {2500}), Scalar(type, -1), Scalar(type, 2)}});
    Compare(device, {"Clip", {Awkward(type), {}, Scalar(type, 2)}});
    Compare(device, {"Clip", {Awkward(type), Scalar(type, -1)}});
  }
  Compare(device, {"Not", {Random(kBool, {5, 1001})}});
  Compare(device, {"Relu", {Scalar(kFloat32, -1)}});
}

void CheckArithmetic(Device device) {
  for (const DataType type : kNumbers) {
    const OrtValue a = Awkward(type, /*column=*/true);
    const OrtValue b = Awkward(type);
    for (const char* op : {"Add", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual",
                           "Max", "Min", "Mul", "PRelu", "Sub"}) {
      Compare(device, {op, {a, b}});
    }
    Compare(device, {"Div", {a, b}}, kRounding);
    Compare(device, {"Mod", {a, b}, {{"fmod", int64_t{1}}}});
    Compare(device, {IsFloatingPoint(type) ? "Pow" : "Mod", {a, b}}, kRounding);

    for (const auto& [left, right] : std::initializer_list<std::pair<Dims, Dims>>{
             {{}, {}},
             {{7, 1031}, {7, 1031}},
             {{2, 9, 136}, {136}},
             {{5, 37, 19}, {5, 37, 1}},
             {{1}, {2053}},
             {{3, 1, 5, 1, 7}, {4, 1, 6, 1}},
             {{2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1}, {2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2}}}) {
      Compare(device, {"Sub", {Random(type, left), Random(type, right)}});
      Compare(device, {"Less", {Random(type, left), Random(type, right)}});
    }
    Compare(device, {"Max", {Random(type, {9}), Random(type, {5, 1}), Random(type, {3, 1, 1})}});
  }
  const OrtValue x = Random(kFloat32, {5, 301});
  Compare(device, {"Sum", {x, Random(kFloat32, {301}), x, Scalar(kFloat32, 2)}});
  Compare(device, {"Pow", {x, Scalar(kInt64, 2)}}, kRounding);
  Compare(device, {"Pow", {x, Random(kInt32, {301}, -2, 5)}}, kRounding);
  for (const char* op : {"And", "Equal", "Or", "Xor"}) {
    Compare(device, {op, {Random(kBool, {3, 1, 1027}), Random(kBool, {2, 1027})}});
  }
  for (const DataType type : kWidths) {
    Compare(device, {"Where", {Random(kBool, {2055}), Random(type, {2055}), Random(type, {2055})}});
    Compare(device, {"Where", {Random(kBool, {9, 1, 24}), Random(type, {}), Random(type, {7, 1})}});
  }
}

void CheckCast(Device device) {
  constexpr DataType kSources[] = {kFloat32, kFloat64, kFloat16, kBFloat16, kBool,   kInt8,
                                   kInt16,   kInt32,   kInt64,   kUint8,    kUint16, kUint32};
  const auto cast = [&](const OrtValue& x, DataType to) {
    SCOPED_TRACE(DataTypeName(to));
    Compare(device, {"Cast", {x}, {{"to", static_cast<int64_t>(to)}}});
  };
  for (const DataType from : kSources) {
    std::vector<OrtValue> inputs = {Random(from, {3, 401})};
    if (IsFloatingPoint(from) || from == kInt32 || from == kInt64) inputs.push_back(Awkward(from));
    if (IsFloatingPoint(from))
      inputs.push_back(Vector(from, {127.5, -129, 256, 6e4, 0x1p31, 2e19}));
    if (from == kInt8 || from == kInt16) inputs.push_back(Vector(from, {-128, -1}));
    for (const OrtValue& x : inputs) {
      for (const DataType to : kSources) cast(x, to);
      cast(x, kUint64);
    }
  }
  // Just above the middle between two narrow floats, by less than a float can tell.
  cast(Scalar(kFloat64, 1 + 0x1p-11 + 0x1p-30), kFloat16);
  cast(Scalar(kInt32, 0x1p30 + 0x1p22 + 1), kBFloat16);
  Compare(device, {"CastLike", {Random(kFloat32, {4099}), Random(kFloat16, {2})}});
}

void CheckSoftmax(Device device) {
  // Lines for part of a warp, a warp, a block, and more than a block can hold in registers.
  for (const DataType type : kFloats) {
    for (const Dims& shape :
         {Dims{300, 1}, Dims{70, 13}, Dims{11, 128}, Dims{5, 1031}, Dims{1, 17001}}) {
      Compare(device, {"Softmax", {Random(type, shape)}}, {1e-7, 1e-5});
    }
    Compare(device, {"LogSoftmax", {Random(type, {4, 601})}}, kRounding);
    Compare(device, {"Softmax", {Random(type, {2, 45, 7})}, Axis(1)}, kRounding);
    const OrtValue masked = MakeTensor(
        type, {5, 3}, {1, -kInf, 2, -kInf, -kInf, -kInf, 1, kNaN, 2, 1, kInf, 2, 900, 904, -900});
    for (const char* op : {"Softmax", "LogSoftmax"}) Compare(device, {op, {masked}}, kRounding);
  }
  Compare(device, {"Softmax", {Random(kFloat32, {11, 8201})}, Axis(0)}, kRounding);
  Compare(device, {.op_type = "Softmax", .inputs = {Random(kFloat32, {3, 5, 7})}, .opset = 11},
          kRounding);
}

void CheckNormalization(Device device) {
  for (const DataType type : kFloats) {
    const auto layer_norm = [&](const Dims& x, const Dims& scale, const Dims& bias, int axis) {
      Compare(device,
              {"LayerNormalization",
               {Random(type, x), Random(type, scale), Random(type, bias)},
               Axis(axis),
               3},
              kLongSum);
    };
    for (const Dims& shape : {Dims{70, 13}, Dims{5, 384}, Dims{5, 1031}, Dims{1, 17001}}) {
      layer_norm(shape, {shape[1]}, {shape[1]}, -1);
    }
    layer_norm({3, 5, 7}, {5, 7}, {5, 7}, 1);
    layer_norm({3, 5, 7}, {3, 1, 7}, {5, 1}, 1);
    Compare(device, {"LayerNormalization", {Random(type, {2, 3, 40}), Random(type, {40})}},
            kLongSum);
    Compare(device,
            {"InstanceNormalization",
             {Random(type, {2, 3, 9, 11}), Random(type, {3}), Random(type, {3})}},
            kLongSum);
    for (const DataType parameters : {type, kFloat32}) {
      for (const Dims& shape : {Dims{3, 17, 7, 7}, Dims{2, 17, 8, 8}, Dims{5, 17}}) {
        Compare(device,
                {"BatchNormalization",
                 {Random(type, shape), Random(parameters, {17}), Random(parameters, {17}),
                  Random(parameters, {17}), Random(parameters, {17}, 0.5, 2)}},
                kLongSum);
      }
    }
  }
  // A variance taken as the mean of squares less the squared mean would be rubbish here.
  Compare(
      device,
      {"LayerNormalization", {Vector(kFloat32, {9999, 10001, 9998, 10002}), Scalar(kFloat32, 1)}},
      kRounding);
}

void CheckPool(Device device) {
  const Attributes dilated = {{"kernel_shape", List{3, 2}},
                              {"pads", List{2, 0, 1, 1}},
                              {"strides", List{2, 3}},
                              {"dilations", List{2, 1}},
                              {"ceil_mode", int64_t{1}}};
  const std::pair<Dims, Attributes> windows[] = {
      {{2, 5, 13, 17}, {{"kernel_shape", List{3, 3}}, {"pads", List{1, 1, 1, 1}}}},
      {{2, 3, 12, 10}, dilated},
      {{3, 2, 301}, {{"kernel_shape", List{4}}, {"strides", List{3}}, {"ceil_mode", int64_t{1}}}},
      {{1, 2, 4, 5, 6}, {{"kernel_shape", List{2, 3, 2}}, {"auto_pad", std::string("SAME_LOWER")}}},
      // Every window holds only padding.
      {{1, 2, 1}, {{"kernel_shape", List{2}}, {"pads", List{1, 1}}, {"dilations", List{2}}}}};
  for (const DataType type : kFloats) {
    for (auto [shape, attributes] : windows) {
      Compare(device, {"MaxPool", {Random(type, shape)}, attributes});
      for (const int64_t flag : {0, 1}) {
        attributes["storage_order"] = attributes["count_include_pad"] = flag;
        Compare(device, {"MaxPool", {Random(type, shape)}, attributes, 2});
        Compare(device, {"AveragePool", {Random(type, shape)}, attributes}, kRounding);
      }
    }
    const OrtValue awkward = MakeTensor(type, {1, 1, 6}, {1, kNaN, 2, -kInf, -kInf, kInf});
    Compare(device, {"MaxPool", {awkward}, {{"kernel_shape", List{2}}}, 2});
    for (const Dims& shape : {Dims{2, 9, 7, 7}, Dims{1, 3, 1001}, Dims{4, 3}, Dims{2, 3, 0}}) {
      Compare(device, {"GlobalMaxPool", {Random(type, shape)}});
      Compare(device, {"GlobalAveragePool", {Random(type, shape)}}, kLongSum);
    }
  }
}

void CheckReduce(Device device) {
  for (const DataType type : kNumbers) {
    const OrtValue x = Random(type, {9, 5, 7}, 0.5, IsFloatingPoint(type) ? 1.5 : 9);
    const OrtValue empty = Random(type, {3, 0});
    std::vector<const char*> ops = {"ReduceL1",   "ReduceMax", "ReduceMean",     "ReduceMin",
                                    "ReduceProd", "ReduceSum", "ReduceSumSquare"};
    if (IsFloatingPoint(type)) ops.insert(ops.end(), {"ReduceL2", "ReduceLogSum"});
    for (const char* op : ops) {
      Compare(device, {op, {x, Ints({0, 2})}}, kLongSum);
      Compare(device, {op, {empty, Ints({1})}});
      Compare(device, {op, {Awkward(type)}}, kLongSum);
      Compare(device, {op, {Awkward(type)}, {{"noop_with_empty_axes", int64_t{1}}}}, kRounding);
    }
    for (const auto& [shape, axes] :
         std::initializer_list<std::pair<Dims, List>>{{{70, 13}, {1}},
                                                      {{5, 1031}, {-1}},
                                                      {{1, 9, 7, 7}, {2, 3}},
                                                      {{3, 37, 5}, {1}},
                                                      {{3, 8201}, {0}},
                                                      // These are cut into parts.
                                                      {{301, 3}, {0}},
                                                      {{33001}, {0}}}) {
      Compare(device, {"ReduceMean", {Random(type, shape, 1, 50), Ints(axes)}}, kLongSum);
    }
    for (const int64_t exclusive : {0, 1}) {
      for (const int64_t reverse : {0, 1}) {
        const Attributes how = {{"exclusive", exclusive}, {"reverse", reverse}};
        Compare(device, {"CumSum", {Random(type, {9, 75}, 0, 4), Scalar(kInt64, 1)}, how},
                kLongSum);
        Compare(device, {"CumSum", {x, Scalar(kInt32, 1)}, how}, kLongSum);
      }
    }
  }
  Compare(device, {"ReduceMax", {Random(kFloat32, {33001}, -9, -1)}});
  Compare(device, {"ReduceMin", {Random(kInt64, {4100, 131}, 1, 1e9), Ints({0})}});
  Compare(device, {"CumSum", {Random(kInt64, {3, 8201}), Scalar(kInt64, 0)}});
}

void CheckLayout(Device device) {
  for (const DataType type : kWidths) {
    for (const auto& [shape, perm] :
         std::initializer_list<std::pair<Dims, List>>{{{67, 97}, {1, 0}},
                                                      {{64, 32}, {1, 0}},
                                                      {{301, 3}, {1, 0}},
                                                      {{2, 19, 3, 32}, {0, 2, 1, 3}},
                                                      {{2, 35, 3, 9}, {0, 2, 3, 1}},
                                                      {{11, 2, 3, 40}, {3, 2, 1, 0}}}) {
      Compare(device, {"Transpose", {Random(type, shape)}, {{"perm", perm}}});
    }
    const OrtValue x = Random(type, {5, 12, 67});
    Compare(device, {"Slice", {x, Ints({1, 3}), Ints({4, 60}), Ints({0, 2})}});
    Compare(device, {"Slice", {x, Ints({-1, 60}), Ints({0, 2}), Ints({1, 2}), Ints({-3, -1})}});
    Compare(device, {"Expand", {Random(type, {7, 1}), Ints({3, 7, 101})}});
    Compare(device, {"Tile", {Random(type, {3, 21}), Ints({4, 5})}});
    Compare(device, {"DepthToSpace", {Random(type, {2, 12, 9, 11})}, {{"blocksize", int64_t{2}}}});
    Compare(device, {"SpaceToDepth", {Random(type, {2, 3, 6, 18})}, {{"blocksize", int64_t{3}}}});

    Compare(device, {"Concat", {x, Random(type, {5, 0, 67}), Random(type, {5, 1, 67})}, Axis(1)});
    Compare(device, {"Concat", {Random(type, {40, 33}), Random(type, {40, 16})}, Axis(-1)});
    NodeCase many = {"Concat", {}, Axis(1)};
    for (int64_t columns = 1; columns <= 9; ++columns) {
      many.inputs.push_back(Random(type, {3, columns}));
    }
    Compare(device, many);
    Compare(device, {"Split", {x, Ints({16, 0, 1, 2, 3, 45})}, Axis(2), 6});
    Compare(device, {"Split", {x}, {{"num_outputs", int64_t{2}}}, 2});

    Compare(device, {"Trilu", {x}});
    Compare(device, {"Trilu", {x, Scalar(kInt64, -2)}});
    Compare(device, {"Trilu", {x, Scalar(kInt64, 5)}, {{"upper", int64_t{0}}}});
  }
}

void CheckReshape(Device device) {
  for (const DataType type : kWidths) {
    Compare(device, {"Reshape", {Random(type, {7, 1, 403}), Ints({-1, 13})}});
  }
  const OrtValue x = Random(kFloat32, {3, 1, 5});
  for (const char* op : {"Dropout", "Flatten", "Identity", "Squeeze"}) Compare(device, {op, {x}});
  Compare(device, {"Unsqueeze", {x, Ints({0})}});
}

void CheckIndexing(Device device) {
  for (const DataType type : kWidths) {
    const OrtValue x = Random(type, {7, 7, 41});
    for (const DataType index : kIntegers) {
      for (const int axis : {0, 1, 2}) {
        Compare(device, {"Gather", {x, Random(index, {3, 5}, -7, 7)}, Axis(axis)});
        Compare(device, {"Gather", {x, Scalar(index, -2)}, Axis(axis)});
        Compare(device, {"GatherElements", {x, Random(index, {5, 7, 30}, -7, 7)}, Axis(axis)});
      }
    }
    Compare(device, {"Gather", {Random(type, {50, 384}), Random(kInt64, {2, 9}, 0, 50)}});
    for (const int64_t depth : {1, 2, 3}) {
      Compare(device, {"GatherND", {x, Random(kInt64, {9, 33, depth}, -7, 7)}});
    }
    Compare(device,
            {"GatherND", {x, Random(kInt64, {7, 4, 2}, -7, 7)}, {{"batch_dims", int64_t{1}}}});

    Compare(device,
            {"ScatterND",
             {x, MakeTensor<int64_t>({3, 2}, {6, 0, -1, -1, 2, 3}), Random(type, {3, 41})}});
    Compare(device, {"ScatterND", {x, Random(kInt64, {0, 2}), Random(type, {0, 41})}});
    Compare(device, {"ScatterElements",
                     {x, Random(kInt32, {6, 1, 40}, -7, 7), Random(type, {6, 1, 40})},
                     Axis(1)});
  }
}

void CheckBadIndices(Device device) {
  const OrtValue x = Random(kFloat32, {5, 40});
  const auto expect_refused = [&](const NodeCase& node) {
    const absl::Status expected = RunNode(node).status();
    EXPECT_EQ(expected.code(), absl::StatusCode::kInvalidArgument) << node.op_type;
    EXPECT_EQ(RunNode(node, &device).status(), expected) << node.op_type;
  };
  for (const int64_t bad : {int64_t{5}, int64_t{-6}, std::numeric_limits<int64_t>::min()}) {
    const OrtValue column = MakeTensor<int64_t>({3, 1}, {1, bad, 0});
    for (const char* op : {"Gather", "GatherElements", "GatherND"})
      expect_refused({op, {x, column}});
    expect_refused({"ScatterND", {x, column, Random(kFloat32, {3, 40})}});
    expect_refused({"ScatterElements", {x, column, Random(kFloat32, {3, 1})}});
  }
  expect_refused({"Gather", {Random(kFloat32, {0, 4}), Ints({0})}});
  Compare(device, {"Gather", {x, Ints({4, -5})}});
}

void CheckGenerate(Device device) {
  for (const ConstantPtr& value :
       {Constant::Of<uint8_t>({1}, {7}), Constant::Of<int16_t>({1}, {-300}),
        Constant::Of<float>({1}, {1.5F}), Constant::Of<int64_t>({1}, {-(int64_t{1} << 40)})}) {
    Compare(device, {"ConstantOfShape", {Ints({7, 1031})}, {{"value", value}}});
  }
  Compare(device, {"ConstantOfShape", {Ints({})}});
  for (const DataType type : kNumbers) {
    Compare(device, {"Range", {Scalar(type, 3), Scalar(type, 1024), Scalar(type, 1)}});
    Compare(device, {"Range", {Scalar(type, 10), Scalar(type, -20), Scalar(type, -3)}});
  }
  Compare(device, {"Range", {Scalar(kFloat32, 0.1), Scalar(kFloat32, 9), Scalar(kFloat32, 0.01)}},
          kRounding);
  Compare(device,
          {"Range", {Scalar(kInt64, -0x1p63), Scalar(kInt64, 0x1p62), Scalar(kInt64, 0x1p61)}});
}

// These must pass to the CPU rather than be misread.
void CheckRefusals(Device device) {
  const OrtValue doubles = Random(kFloat64, {4});
  const OrtValue integers = Random(kInt32, {4});
  const OrtValue floats = Random(kFloat32, {4});
  for (const NodeCase& node : std::initializer_list<NodeCase>{
           {"Neg", {doubles}},
           {"Erf", {integers}},
           {"Add", {Random(kUint8, {4}), Random(kUint8, {4})}},
           {"Pow", {integers, integers}},
           {"Pow", {Random(kFloat16, {4}), floats}},
           {"Sum", {floats}},
           {"Cast", {Random(kUint64, {4})}, {{"to", int64_t{1}}}},
           {"Softmax", {doubles}},
           {"LayerNormalization", {floats, floats}, {{"stash_type", int64_t{16}}}, 2},
           {"ReduceL2", {integers}},
           {"ReduceMax", {Random(kBool, {4})}},
           {"Range", {Scalar(kInt16, 0), Scalar(kInt16, 4), Scalar(kInt16, 1)}},
           {"Dropout", {floats}, {}, 2},
           {"Identity", {OrtValue::Sequence(kFloat32, {floats})}},
           {"ScatterElements",
            {floats, Ints({0, 0, 1, 1}), floats},
            {{"reduction", std::string("add")}}}}) {
    EXPECT_THAT(RunNode(node, &device), FailsWith("no kernel")) << node.op_type;
  }
}

}  // namespace

std::span<const KernelCases> AllKernelCases() {
  static constexpr KernelCases kCases[] = {
      {"Activation", CheckActivation},
      {"Arithmetic", CheckArithmetic},
      {"Attention", CheckAttention},
      {"AttentionMasks", CheckAttentionMasks},
      {"BadIndices", CheckBadIndices},
      {"BadPositions", CheckBadPositions},
      {"Cast", CheckCast},
      {"Gates", CheckGates},
      {"Generate", CheckGenerate},
      {"GroupQueryAttention", CheckGroupQueryAttention},
      {"Indexing", CheckIndexing},
      {"Layout", CheckLayout},
      {"MatMulNBits", CheckMatMulNBits},
      {"Normalization", CheckNormalization},
      {"Pool", CheckPool},
      {"Reduce", CheckReduce},
      {"Refusals", CheckRefusals},
      {"Reshape", CheckReshape},
      {"Rotary", CheckRotary},
      {"Softmax", CheckSoftmax},
      {"SumNorms", CheckSumNorms},
      {"TensorScatter", CheckTensorScatter},
  };
  return kCases;
}

}  // namespace tenon::test
