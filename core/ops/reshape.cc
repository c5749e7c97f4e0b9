// Operators whose output is their input's bytes. Their kernels need nothing but the shapes.
#include <algorithm>
#include <utility>

#include "core/ops/registry.h"
#include "core/ops/steering.h"

namespace tenon {
namespace {

// Gives input 0 another shape, which input 1 may direct.
class ReshapingOp : public Op {
 public:
  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const final {
    return InferSteeredTypes(inputs, outputs);
  }

 protected:
  ReshapingOp() : Op({.value_inputs = {1}, .aliasing = Aliasing::kReshape}) {}
};

class ReshapeOp final : public ReshapingOp {
 public:
  explicit ReshapeOp(NodeReader& node) : allow_zero_(node.Flag("allowzero", false)) {}

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    TENON_ASSIGN_OR_RETURN(const Dims wanted, ReadDims(inputs[1]));
    const auto refuse = [&](std::string_view reason) {
      return InvalidArgument("cannot reshape ", inputs[0].shape, " to ", wanted, ": ", reason);
    };
    Dims& shape = outputs[0] = wanted;
    // Copied dimensions are left out of both counts, so -1 has an answer in an empty batch too.
    Dims uncopied = inputs[0].shape;
    int64_t stated = 1;
    int64_t* open = nullptr;
    for (int axis = 0; axis < shape.size(); ++axis) {
      int64_t& dim = shape[axis];
      if (dim == 0 && !allow_zero_) {
        if (axis >= uncopied.size()) return refuse("a 0 has no dimension to copy");
        dim = std::exchange(uncopied[axis], 1);
      } else if (dim == -1 && open == nullptr) {
        open = &dim;
      } else if (dim < 0) {
        return refuse("only one dimension may be negative, and only -1");
      } else if (__builtin_mul_overflow(stated, dim, &stated)) {
        return refuse("the size overflows");
      }
    }
    if (open != nullptr) {
      if (stated == 0) return refuse("-1 is ambiguous beside a 0");
      *open = uncopied.Product() / stated;
    }
    TENON_RETURN_IF_ERROR(ByteSize(inputs[0].type, shape).status());
    if (shape.Product() != inputs[0].size()) return refuse("the numbers of elements differ");
    return absl::OkStatus();
  }

 private:
  bool allow_zero_;
};

class FlattenOp final : public ReshapingOp {
 public:
  explicit FlattenOp(NodeReader& node) : axis_(node.Int("axis", 1)) {}

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    const Dims& shape = inputs[0].shape;
    int axis = shape.size();  // This operator may also cut after the last axis.
    if (axis_ != axis) {
      TENON_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis_, shape.size()));
    }
    outputs[0] = {shape.Product(0, axis), shape.Product(axis, shape.size())};
    return absl::OkStatus();
  }

 private:
  int64_t axis_;
};

class SqueezeOp final : public ReshapingOp {
 public:
  explicit SqueezeOp(NodeReader& node) : axes_(node, "axes", 1, IntListArgument::kOptional) {}

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    const Dims& shape = inputs[0].shape;
    const std::optional<IntList> listed = axes_.Get(inputs);
    Dims axes;
    if (listed) {
      TENON_ASSIGN_OR_RETURN(axes, NormalizeAxes(*listed, shape.size()));
    }
    for (int axis = 0; axis < shape.size(); ++axis) {
      const bool dropped = listed ? std::ranges::count(axes, axis) > 0 : shape[axis] == 1;
      if (!dropped) {
        outputs[0].push_back(shape[axis]);
      } else if (shape[axis] != 1) {
        return InvalidArgument("cannot squeeze axis ", axis, " of ", shape, ": its size is not 1");
      }
    }
    return absl::OkStatus();
  }

 private:
  IntListArgument axes_;
};

class UnsqueezeOp final : public ReshapingOp {
 public:
  explicit UnsqueezeOp(NodeReader& node) : axes_(node, "axes", 1, IntListArgument::kRequired) {}

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    const IntList listed = *axes_.Get(inputs);
    const int64_t rank = inputs[0].rank() + listed.size();
    TENON_ASSIGN_OR_RETURN(const Dims axes, NormalizeAxes(listed, rank));
    const int64_t* next = inputs[0].shape.begin();
    for (int axis = 0; axis < rank; ++axis) {
      outputs[0].push_back(std::ranges::count(axes, axis) > 0 ? 1 : *next++);
    }
    return absl::OkStatus();
  }

 private:
  IntListArgument axes_;
};

class IdentityOp final : public Op {
 public:
  explicit IdentityOp(NodeReader& /*node*/) : Op({.aliasing = Aliasing::kReshape}) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override {
    outputs[0] = inputs[0];
    return absl::OkStatus();
  }

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    outputs[0] = inputs[0].shape;
    return absl::OkStatus();
  }
};

// Drops nothing, so its mask is all ones.
class DropoutOp final : public Op {
 public:
  explicit DropoutOp(NodeReader& node) : Op(TraitsOf(node)), boolean_mask_(node.opset() >= 10) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override {
    TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 0, TypeClass::kFloat));
    TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 1, TypeClass::kFloat));
    std::ranges::fill(outputs, inputs[0]);
    if (outputs.size() > 1 && boolean_mask_) outputs[1] = {DataType::kBool};
    return ExpectTensorOf(inputs, 2, {DataType::kBool});
  }

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    std::ranges::fill(outputs, inputs[0].shape);
    TENON_RETURN_IF_ERROR(ExpectScalar(inputs, 2, "training_mode"));
    if (!inputs.has(2) || *inputs[2].as<uint8_t>() == 0) return absl::OkStatus();
    TENON_RETURN_IF_ERROR(ExpectScalar(inputs, 1, "ratio"));
    const double ratio = inputs.has(1) ? ReadNumber(inputs[1], 0) : 0.5;
    if (ratio == 0) return absl::OkStatus();
    return NotImplemented("training_mode with ratio ", ratio,
                          " is unsupported; export the model for inference");
  }

 private:
  static OpTraits TraitsOf(const NodeReader& node) {
    OpTraits traits;
    if (node.has_input(2)) traits.value_inputs = {1, 2};
    if (node.output_count() == 1) {
      traits.aliasing = Aliasing::kReshape;
    } else {
      traits.in_place_inputs = {0};
    }
    return traits;
  }

  bool boolean_mask_;
};

constexpr OpRow kOps[] = {
    {"Dropout", {1, 3}, {1, 2}, New<DropoutOp>},   {"Flatten", {1, 1}, {1, 1}, New<FlattenOp>},
    {"Identity", {1, 1}, {1, 1}, New<IdentityOp>}, {"Reshape", {2, 2}, {1, 1}, New<ReshapeOp>},
    {"Squeeze", {1, 2}, {1, 1}, New<SqueezeOp>},   {"Unsqueeze", {1, 2}, {1, 1}, New<UnsqueezeOp>},
};

}  // namespace

std::span<const OpRow> ReshapeOps() { return kOps; }

}  // namespace tenon
