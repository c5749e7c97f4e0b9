#include "core/providers/cpu/custom.h"

#include <algorithm>
#include <array>
#include <exception>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/common/error_status.h"
#include "core/framework/ort_value.h"
#include "core/graph/op_name.h"

namespace tenon::cpu {
namespace {

// No exception may unwind through the executor or leave one of its threads.
template <typename Body>
absl::Status CallUser(Body&& body) {
  try {
    body();
    return absl::OkStatus();
  } catch (const Error& error) {
    return StatusOf(error);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  } catch (...) {
    return absl::InternalError("threw something that is no std::exception");
  }
}

// A node's arguments in the public form, without the heap.
class Views {
 public:
  enum class Data { kHidden, kShown };

  Views(Args args, Data data) : count_(args.size()) {
    for (int i = 0; i < args.size(); ++i) {
      if (!args.has(i)) continue;
      const Tensor& tensor = args[i];
      views_[i] = {tensor.type, tensor.shape, static_cast<size_t>(tensor.size()),
                   data == Data::kShown ? tensor.data : nullptr};
    }
  }

  CustomOp::Tensors get() const { return std::span(views_).first(count_); }

 private:
  std::array<TensorView, kMaxCustomArguments> views_;
  size_t count_;
};

class ShapeWriter final : public OutputShapes {
 public:
  explicit ShapeWriter(std::span<Dims> shapes) : shapes_(shapes) {}

  std::span<int64_t> Set(size_t output, ShapeView shape) override {
    if (output >= shapes_.size()) {
      ThrowIfError(InvalidModel("the shape rule sets output ", output, ", but the node has ",
                                shapes_.size()));
    }
    if (shape.size() > kMaxRank) {
      ThrowIfError(
          InvalidArgument("a tensor may have at most ", kMaxRank, " axes, not ", shape.size()));
    }
    Dims& dims = shapes_[output] = Dims(shape);
    return {dims.begin(), dims.end()};
  }

 private:
  std::span<Dims> shapes_;
};

class CustomRules final : public Op {
 public:
  explicit CustomRules(std::unique_ptr<CustomOp> custom) : custom_(std::move(custom)) {}

  const CustomOp& custom() const { return *custom_; }

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override {
    std::vector<DataType> given;
    for (const ValueType& input : inputs) {
      if (!input.is_tensor() || input.element == DataType::kString)
        return NotImplemented("a custom operator cannot take ", input);
      given.push_back(input.element);
    }
    std::vector<DataType> types;
    TENON_RETURN_IF_ERROR(CallUser([&] { types = custom_->InferTypes(given); }));
    if (types.size() != outputs.size()) {
      return InvalidModel("has ", outputs.size(), " outputs, but its type rule gives ",
                          types.size());
    }
    for (size_t i = 0; i < types.size(); ++i) {
      if (BitsPerElement(types[i]) == 0)
        return InvalidModel("its type rule gives output ", i, " no type");
      if (types[i] == DataType::kString)
        return NotImplemented("a custom operator cannot make strings");
      outputs[i] = {types[i]};
    }
    return absl::OkStatus();
  }

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    ShapeWriter writer(outputs);
    return CallUser(
        [&] { custom_->InferShapes(Views(inputs, Views::Data::kHidden).get(), writer); });
  }

 private:
  std::unique_ptr<CustomOp> custom_;
};

class CustomKernel final : public Kernel {
 public:
  explicit CustomKernel(const CustomOp& custom) : custom_(custom) {}

  absl::Status Prepare(PrepareContext& context) const override {
    size_t bytes = 0;
    TENON_RETURN_IF_ERROR(CallUser(
        [&] { bytes = custom_.ScratchBytes(Views(context.inputs, Views::Data::kHidden).get()); }));
    if (bytes > size_t{kMaxTensorBytes})
      return InvalidArgument("asks for ", bytes, " bytes of scratch");
    context.scratch_bytes = context.params<size_t>() = bytes;
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    return CallUser([&] {
      custom_.Compute(Views(context.inputs, Views::Data::kShown).get(),
                      Views(context.outputs, Views::Data::kShown).get(),
                      {context.scratch, context.params<size_t>()});
    });
  }

 private:
  const CustomOp& custom_;
};

absl::StatusOr<CustomNode::Attribute> ToPublic(const Attribute& attribute) {
  return std::visit(
      []<typename T>(const T& value) -> absl::StatusOr<CustomNode::Attribute> {
        if constexpr (std::is_same_v<T, ValueType>) {
          return NotImplemented("a custom operator's attribute cannot be a type");
        } else if constexpr (std::is_same_v<T, ConstantPtr>) {
          TENON_ASSIGN_OR_RETURN(OrtValue copy, AllocateTensor(value->type(), value->shape()));
          TENON_RETURN_IF_ERROR(value->Read(0, {TensorOf(copy).as<std::byte>(), copy.byte_size()}));
          return CustomNode::Attribute(std::move(copy));
        } else {
          return CustomNode::Attribute(value);
        }
      },
      attribute);
}

absl::StatusOr<std::unique_ptr<Op>> MakeRules(const CustomOpDefinition& definition,
                                              const Node& node) {
  if (std::max(node.inputs.size(), node.outputs.size()) > kMaxCustomArguments) {
    return NotImplemented("a custom operator may have at most ", kMaxCustomArguments,
                          " inputs and as many outputs");
  }
  CustomNode shown = {.opset = node.opset};
  for (const auto& [name, attribute] : node.attributes) {
    TENON_ASSIGN_OR_RETURN(shown.attributes[name], ToPublic(attribute));
  }
  std::unique_ptr<CustomOp> custom;
  TENON_RETURN_IF_ERROR(CallUser([&] { custom = definition.make(shown); }));
  if (!custom) return InvalidArgument("its definition's `make` returned null");
  return std::make_unique<CustomRules>(std::move(custom));
}

}  // namespace

absl::StatusOr<OpSet> OpSetWith(std::span<const CustomOpDefinition> definitions) {
  OpSet ops;
  for (const CustomOpDefinition& definition : definitions) {
    const std::string op_type = QualifiedName(definition.domain, definition.name);
    const std::string place = absl::StrCat("the custom operator \"", op_type, "\"");
    if (definition.name.empty() || !definition.make) {
      return InvalidArgument(place, " needs both a name and a `make` function");
    }
    TENON_RETURN_IF_ERROR(At(place, ops.Add(op_type, [definition](const Node& node) {
      return MakeRules(definition, node);
    })));
  }
  return ops;
}

bool IsCustom(const Op& op) { return dynamic_cast<const CustomRules*>(&op) != nullptr; }

KernelOr MakeCustomKernel(const KernelInfo& info) {
  return NewKernel<CustomKernel>(info.op_as<CustomRules>().custom());
}

}  // namespace tenon::cpu
