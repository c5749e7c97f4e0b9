// Products of dequantised bytes, and integer products that are scaled afterwards. Both become
// tenon.ScaledMatMul or tenon.ScaledConv, which then take a bias, an activation and a
// QuantizeLinear.
// An Add between such products stays in bytes too.
#include <optional>
#include <string>
#include <utility>

#include "core/ops/integer_product.h"
#include "core/ops/node_reader.h"
#include "core/optimizer/fusion.h"

namespace tenon {
namespace {

using enum IntegerProductOp::Input;

// Groups of fewer channels, as in a depthwise convolution, are faster in float.
constexpr int64_t kLeastGroupChannels = 4;

bool IsBytes(const Rewriter& rewriter, ValueId id) {
  return id != kOmitted &&
         (rewriter.TypeOf(id) == DataType::kInt8 || rewriter.TypeOf(id) == DataType::kUint8);
}

// Whether it is one float, whatever the request.
bool IsOneFloat(const Rewriter& rewriter, ValueId id) {
  if (const Node* dynamic = rewriter.Maker(id, "DynamicQuantizeLinear")) {
    return dynamic->outputs[1] == id;
  }
  return rewriter.Floats(id) && rewriter.Scalar(id, 1);
}

struct Dequantized {
  ValueId bytes;
  ValueId scale;
  ValueId zero;
};

// What `id` is made of, if it has one scale or else one for each index along `axis`.
std::optional<Dequantized> Source(const Rewriter& rewriter, ValueId id,
                                  std::optional<int64_t> axis = {}) {
  const Node* node = rewriter.Maker(id, "DequantizeLinear");
  if (node == nullptr || !IsBytes(rewriter, node->inputs[0])) return {};
  const Dequantized source = {node->inputs[0], node->inputs[1], InputOf(node, 2)};
  NodeReader attributes(*node);
  const bool along_axis = attributes.Int("axis", 1) == axis && attributes.Int("block_size", 0) == 0;
  if (rewriter.TypeOf(source.scale) != DataType::kFloat32) return {};
  return along_axis || IsOneFloat(rewriter, source.scale) ? std::optional(source) : std::nullopt;
}

// Empty unless the bytes are a constant, or will be one once their QuantizeLinear is folded.
Dims WeightShape(const Rewriter& rewriter, ValueId bytes) {
  const Node* quantize = rewriter.Maker(bytes, "QuantizeLinear");
  const Constant* constant = rewriter.ConstantOf(quantize ? quantize->inputs[0] : bytes);
  return constant ? constant->shape() : Dims();
}

Node Scaled(std::string_view op_type, const Dequantized& a, const Dequantized& b,
            Attributes attributes = {}) {
  return MakeNode(op_type, {a.bytes, b.bytes, a.zero, b.zero, a.scale, b.scale},
                  std::move(attributes));
}

void Replace(Rewriter& rewriter, const Node& old, Node successor) {
  rewriter.Note("integer product");
  successor.outputs = {rewriter.Retire(old)};
  rewriter.Emit(std::move(successor));
}

void RecognizeConv(Rewriter& rewriter, const Node& conv) {
  const auto image = Source(rewriter, conv.inputs[0]);
  const auto filters = Source(rewriter, conv.inputs[1], 0);
  if (!image || !filters) return;
  const Dims shape = WeightShape(rewriter, filters->bytes);
  if (NodeReader(conv).Int("group", 1) > 1 &&
      (shape.size() < 2 || shape[1] < kLeastGroupChannels)) {
    return;
  }
  Node scaled = Scaled("tenon.ScaledConv", *image, *filters, conv.attributes);
  scaled.inputs.push_back(InputOf(&conv, 2));
  Replace(rewriter, conv, std::move(scaled));
}

// A Gemm's C becomes an Add, which is absorbed if it turns out to be a constant bias.
void RecognizeMatMul(Rewriter& rewriter, const Node& product) {
  NodeReader attributes(product);
  const bool transposed = attributes.Flag("transB", false);
  const auto a = Source(rewriter, product.inputs[0]);
  auto b = Source(rewriter, product.inputs[1], transposed ? 0 : 1);
  if (!a || !b || WeightShape(rewriter, b->bytes).size() != 2 || attributes.Flag("transA", false) ||
      attributes.Float("alpha", 1) != 1 || attributes.Float("beta", 1) != 1) {
    return;
  }
  if (transposed) b->bytes = rewriter.Emit("Transpose", {b->bytes});
  Node scaled = Scaled("tenon.ScaledMatMul", *a, *b);
  if (const ValueId c = InputOf(&product, 2); c != kOmitted) {
    const ValueId real = rewriter.Emit(scaled.op_type, scaled.inputs, {}, DataType::kFloat32);
    scaled = MakeNode("Add", {real, c});
  }
  Replace(rewriter, product, std::move(scaled));
}

// Cast(MatMulInteger(a, b)) * (a's scale * b's), as dynamic quantisation writes it.
void RecognizeScaledSums(Rewriter& rewriter, const Node& mul, ValueId real) {
  const Node* sums =
      rewriter.PrivateMaker(InputOf(rewriter.PrivateMaker(real, "Cast"), 0), "MatMulInteger");
  const Node* scales = rewriter.Maker(OtherInput(&mul, real), "Mul");
  if (sums == nullptr || scales == nullptr) return;
  const Dims shape = WeightShape(rewriter, sums->inputs[kB]);
  for (const ValueId a_scale : scales->inputs) {
    const ValueId b_scale = OtherInput(scales, a_scale);
    if (shape.size() == 2 && IsOneFloat(rewriter, a_scale) &&
        rewriter.PerChannel(b_scale, 1, -1, shape[1])) {
      return Replace(
          rewriter, mul,
          Scaled("tenon.ScaledMatMul", {sums->inputs[kA], a_scale, InputOf(sums, kAZero)},
                 {sums->inputs[kB], b_scale, InputOf(sums, kBZero)}));
    }
  }
}

// The sole reader, if that makes bytes with one constant scale and zero point.
const Node* QuantizerAfter(const Rewriter& rewriter, const Node& node) {
  const Node* quantize = rewriter.SoleReader(node, "QuantizeLinear");
  const ValueId scale = InputOf(quantize, 1);
  const ValueId zero = InputOf(quantize, 2);
  const bool suits = rewriter.Floats(scale) && rewriter.Scalar(scale, 1) &&
                     IsBytes(rewriter, zero) && rewriter.Scalar(zero, 1);
  return suits ? quantize : nullptr;
}

}  // namespace

void RecognizeIntegerProduct(Rewriter& rewriter, Node& node) {
  if (node.op_type == "Conv") RecognizeConv(rewriter, node);
  if (node.op_type == "MatMul" || node.op_type == "Gemm") RecognizeMatMul(rewriter, node);
  if (node.op_type == "Mul") {
    const bool first = rewriter.Maker(node.inputs[0], "Cast") != nullptr;
    RecognizeScaledSums(rewriter, node, node.inputs[first ? 0 : 1]);
  }
}

void ExtendIntegerProduct(Rewriter& rewriter, Node& node) {
  const bool is_matmul = node.op_type == "tenon.ScaledMatMul";
  if (!is_matmul && node.op_type != "tenon.ScaledConv") return;
  node.inputs.resize(kYZero + 1, kOmitted);
  if (!node.attributes.contains("activation")) {
    if (is_matmul && node.inputs[kBias] == kOmitted) {
      node.inputs[kBias] = rewriter.AbsorbAlongLastAxis(node, "Add").value_or(kOmitted);
    }
    if (const std::string activation = ActivationAfter(rewriter, node); !activation.empty()) {
      rewriter.Absorb(node);
      node.attributes["activation"] = activation;
    }
  }
  if (const Node* quantize = QuantizerAfter(rewriter, node)) {
    rewriter.Note("integer product with quantised result");
    node.inputs[kYScale] = quantize->inputs[1];
    node.inputs[kYZero] = quantize->inputs[2];
    rewriter.Absorb(node);
  }
}

void ExtendQuantizedAdd(Rewriter& rewriter, Node& node) {
  if (node.op_type != "Add") return;
  const auto a = Source(rewriter, node.inputs[0]);
  const auto b = Source(rewriter, node.inputs[1]);
  const Node* quantize = a && b ? QuantizerAfter(rewriter, node) : nullptr;
  if (quantize == nullptr) return;
  for (const ValueId zero : {a->zero, b->zero}) {
    if (!rewriter.Scalar(zero, 1) ||
        rewriter.TypeOf(zero) != rewriter.TypeOf(quantize->inputs[2])) {
      return;
    }
  }
  rewriter.Note("Add of quantised terms");
  node.op_type = "tenon.ScaledAdd";
  node.opset = kTenonOpset;
  node.inputs = {
      a->bytes,           b->bytes, a->scale, a->zero, b->scale, b->zero, quantize->inputs[1],
      quantize->inputs[2]};
  rewriter.Absorb(node);
}

}  // namespace tenon
