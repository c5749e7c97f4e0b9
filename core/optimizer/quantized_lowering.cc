#include "core/optimizer/quantized_lowering.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/graph/packed_constant.h"
#include "core/ops/quantized.h"

namespace tenon {
namespace {

using enum GatherBlockQuantizedOp::Input;

Dims PackedShape(Dims shape, int bits) {
  shape.back() = DivideRoundingUp(shape.back() * bits, 8);
  return shape;
}

// As uint8, with `bits` for each element and each row from a new byte. Signed elements move up by
// 8, which cancels between data and zero point.
ConstantPtr Repack(const PackedConstant& constant, int bits) {
  const Dims shape = PackedShape(constant.shape(), bits);
  const ConstantPtr& packed = constant.packed();
  const int flip = constant.type() == DataType::kInt4 ? 8 : 0;
  const int64_t length = constant.shape().back();
  if (bits == 4 && length % 2 == 0) {
    const auto read = [packed, flip](size_t offset, std::span<std::byte> out) {
      TENON_RETURN_IF_ERROR(packed->Read(offset, out));
      for (std::byte& pair : out) pair ^= static_cast<std::byte>(flip * 0x11);
      return absl::OkStatus();
    };
    return std::make_shared<Constant>(DataType::kUint8, shape, read);
  }
  const auto read = [=](size_t offset, std::span<std::byte> out) -> absl::Status {
    TENON_ASSIGN_OR_RETURN(const std::vector<uint8_t> source, packed->Values<uint8_t>());
    for (std::byte& byte : out) {
      const int64_t row_start = offset / shape.back() * length;
      const int64_t first = offset++ % shape.back() * (8 / bits);
      byte = {};
      for (int64_t i = 0; i < std::min<int64_t>(8 / bits, length - first); ++i) {
        byte |= static_cast<std::byte>((Unpack(source.data(), row_start + first + i, 4) ^ flip)
                                       << (4 * i));
      }
    }
    return absl::OkStatus();
  };
  return std::make_shared<Constant>(DataType::kUint8, shape, read, packed->byte_size());
}

ConstantPtr Filled(const Dims& shape, uint8_t byte) {
  return std::make_shared<Constant>(DataType::kUint8, shape,
                                    [byte](size_t /*offset*/, std::span<std::byte> out) {
                                      std::ranges::fill(out, std::byte{byte});
                                      return absl::OkStatus();
                                    });
}

class Lowering {
 public:
  explicit Lowering(Model& model) : model_(model) {}

  absl::Status LowerGraph(Graph& graph) {
    for (Node& node : graph.nodes) {
      const absl::Status status = LowerNode(node);
      if (!status.ok()) return At(Describe(model_, node), status);
    }
    return absl::OkStatus();
  }

 private:
  // Null unless the value is one.
  const PackedConstant* FourBit(ValueId id) const {
    const DataType type = id == kOmitted ? DataType::kUndefined : model_.values[id].type.element;
    if (type != DataType::kInt4 && type != DataType::kUint4) return nullptr;
    return dynamic_cast<const PackedConstant*>(model_.values[id].constant.get());
  }

  absl::Status LowerNode(Node& node) {
    for (Graph& subgraph : node.subgraphs) TENON_RETURN_IF_ERROR(LowerGraph(subgraph));
    if (node.op_type == "com.microsoft.GatherBlockQuantized" && !node.inputs.empty() &&
        FourBit(node.inputs[kData])) {
      TENON_RETURN_IF_ERROR(LowerGather(node));
    }
    return absl::OkStatus();
  }

  absl::Status LowerGather(Node& node) {
    const PackedConstant& data = *FourBit(node.inputs[kData]);
    NodeReader reader(node);
    const GatherBlockQuantizedOp op(reader);
    TENON_RETURN_IF_ERROR(reader.status());
    TENON_ASSIGN_OR_RETURN(const Dims zeros_shape, op.ScalesShape(data.shape()));
    const int bits = data.shape().back() % 2 == 0 ? 4 : 8;
    node.attributes["bits"] = int64_t{bits};
    node.inputs[kData] = Lowered(node.inputs[kData], bits);

    node.inputs.resize(std::max<size_t>(node.inputs.size(), kZeroPoints + 1), kOmitted);
    ValueId& zeros = node.inputs[kZeroPoints];
    if (zeros != kOmitted) {
      const PackedConstant* given = FourBit(zeros);
      if (!given || given->type() != data.type() || given->shape() != zeros_shape) {
        return InvalidModel("zero_points must be a constant ", data.type(), zeros_shape);
      }
      zeros = Lowered(zeros, bits);
    } else if (data.type() == DataType::kUint4 || bits == 8) {
      // The 4-bit types imply a zero point of 0, and uint8 the middle of its range.
      zeros = model_.AddValue(
          {model_.values[node.inputs[kData]].name + "_zero_points",
           {DataType::kUint8},
           Filled(PackedShape(zeros_shape, bits), data.type() == DataType::kInt4 ? 8 : 0)});
    }
    return absl::OkStatus();
  }

  ValueId Lowered(ValueId id, int bits) {
    const auto [entry, is_new] = lowered_.try_emplace({id, bits});
    if (is_new) {
      entry->second =
          model_.AddValue({model_.values[id].name, {DataType::kUint8}, Repack(*FourBit(id), bits)});
    }
    return entry->second;
  }

  Model& model_;
  std::map<std::pair<ValueId, int>, ValueId> lowered_;
};

}  // namespace

absl::Status LowerFourBitConstants(Model& model) { return Lowering(model).LowerGraph(model.graph); }

}  // namespace tenon
