// Conv, then any run of BatchNormalization and per-channel Mul and Add, then Relu.
#include <algorithm>
#include <cstring>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/optimizer/affine.h"
#include "core/optimizer/fusion.h"

namespace tenon {
namespace {

using Floats = std::vector<float>;

// What the sole reader of `conv` does, if that is affine.
std::optional<Affine> AffineAfter(const Rewriter& rewriter, const Node& conv, const Dims& weights) {
  const int64_t channels = weights[0];
  if (const Node* norm = rewriter.SoleReader(conv, "BatchNormalization")) {
    return Affine::OfBatchNorm(rewriter, *norm, channels);
  }
  const auto operand_of = [&](std::string_view op_type) {
    const ValueId operand = OtherInput(rewriter.SoleReader(conv, op_type), conv.outputs[0]);
    return rewriter.PerChannel(operand, weights.size(), 1 - weights.size(), channels);
  };
  if (const auto factor = operand_of("Mul")) return Affine{*factor, Floats(channels, 0)};
  if (const auto term = operand_of("Add")) return Affine{Floats(channels, 1), *term};
  return std::nullopt;
}

// Scales each filter as it is read, so that the weights still go straight to their packed form.
ConstantPtr Scaled(const ConstantPtr& weights, Floats scale) {
  const size_t filter_bytes = weights->byte_size() / scale.size();
  auto read = [=, scale = std::move(scale)](size_t offset, std::span<std::byte> out) {
    TENON_RETURN_IF_ERROR(weights->Read(offset, out));
    for (size_t at = 0; at < out.size();) {
      const size_t filter = (offset + at) / filter_bytes;
      const size_t end = std::min(out.size(), (filter + 1) * filter_bytes - offset);
      for (const float factor = scale[filter]; at < end; at += sizeof(float)) {
        float weight = 0;
        std::memcpy(&weight, &out[at], sizeof(float));
        weight *= factor;
        std::memcpy(&out[at], &weight, sizeof(float));
      }
    }
    return absl::OkStatus();
  };
  return std::make_shared<Constant>(DataType::kFloat32, weights->shape(), std::move(read),
                                    weights->working_bytes());
}

void AbsorbAffines(Rewriter& rewriter, Node& conv) {
  const ConstantPtr weights = rewriter.Floats(conv.inputs[1]);
  if (!weights || weights->shape().size() < 3 || weights->size() == 0) return;
  std::optional<Affine> next = AffineAfter(rewriter, conv, weights->shape());
  if (!next) return;
  const int64_t channels = weights->shape()[0];
  const ValueId bias_id = InputOf(&conv, 2);
  const std::optional<Floats> bias =
      bias_id == kOmitted ? Floats(channels, 0) : VectorOf(rewriter, bias_id, channels);
  if (!bias) return;

  Affine total = {Floats(channels, 1), *bias};
  const ValueId first_output = conv.outputs[0];
  for (; next; next = AffineAfter(rewriter, conv, weights->shape())) {
    Affine joint = total.Then(*std::move(next));
    // Scaling weights that something else reads would keep them twice.
    if (!joint.finite() || (joint.scales() && rewriter.IsShared(conv.inputs[1]))) break;
    total = std::move(joint);
    rewriter.Absorb(conv);
  }
  if (conv.outputs[0] == first_output) return;

  rewriter.Note("Conv with scale and shift");
  conv.inputs.resize(3);
  conv.inputs[2] = rewriter.AddConstant("bias", Constant::Of({channels}, total.shift));
  if (total.scales()) {
    conv.inputs[1] = rewriter.AddConstant("weights", Scaled(weights, std::move(total.scale)));
  }
}

}  // namespace

void ExtendConv(Rewriter& rewriter, Node& node) {
  if (node.op_type != "Conv") return;
  AbsorbAffines(rewriter, node);
  if (rewriter.SoleReader(node, "Relu") == nullptr) return;
  rewriter.Note("Conv with activation");
  rewriter.Absorb(node);
  node.op_type = "tenon.FusedConv";
  node.opset = kTenonOpset;
  node.attributes["activation"] = std::string("Relu");
}

}  // namespace tenon
