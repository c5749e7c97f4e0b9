#include "core/providers/cpu/in_float.h"

#include <array>
#include <utility>

#include "core/providers/cpu/converter.h"

namespace tenon::cpu {
namespace {

// Elements that are worth handing to a thread.
constexpr int64_t kGrain = 1 << 15;

class InFloatKernel final : public Kernel {
 public:
  InFloatKernel(std::unique_ptr<Kernel> inner, DataType type, InputSet kept)
      : Kernel({.strided_inputs = kept}),
        inner_(std::move(inner)),
        widen_(type, DataType::kFloat32),
        narrow_(DataType::kFloat32, type) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Copies copies = LayOut(context.inputs, context.outputs[0], nullptr);
    PrepareContext inner = {copies.inputs(), copies.outputs(), context.threads,
                            context.stored_params};
    TENON_RETURN_IF_ERROR(inner_->Prepare(inner));
    context.scratch_bytes = copies.bytes + inner.scratch_bytes;
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto convert = [&](const Converter& converter, const Tensor& from, const Tensor& to) {
      context.threads->ForRanges(to.size(), kGrain,
                                 [&](int64_t begin, int64_t end, int /*worker*/) {
                                   converter.Copy(from.data, begin, 1, to.data, begin, end - begin);
                                 });
    };
    const Copies copies = LayOut(context.inputs, context.outputs[0], context.scratch);
    for (int i = 0; i < context.inputs.size(); ++i) {
      if (IsCopied(context.inputs, i)) convert(widen_, context.inputs[i], copies.tensors[i]);
    }
    TENON_RETURN_IF_ERROR(inner_->Compute({copies.inputs(), copies.outputs(), context.stored_params,
                                           context.scratch + copies.bytes, context.threads}));
    convert(narrow_, copies.outputs()[0], context.outputs[0]);
    return absl::OkStatus();
  }

 private:
  static constexpr int kMostInputs = 4;

  // The inputs, and then the output.
  struct Copies {
    Args inputs() const { return {tensors.data(), std::span(indices).first(kMostInputs)}; }
    Args outputs() const { return {tensors.data(), std::span(indices).last(1)}; }

    std::array<Tensor, kMostInputs + 1> tensors;
    std::array<int32_t, kMostInputs + 1> indices;
    size_t bytes = 0;
  };

  bool IsCopied(Args inputs, int i) const {
    return inputs.has(i) && !traits().strided_inputs.contains(i);
  }

  // Without `scratch`, the copies have no addresses.
  Copies LayOut(Args inputs, const Tensor& output, std::byte* scratch) const {
    Copies copies;
    const auto copy_of = [&](const Tensor& tensor) {
      const size_t offset =
          std::exchange(copies.bytes, copies.bytes + RoundUp(tensor.size() * sizeof(float), 64));
      return Tensor::Dense(DataType::kFloat32, tensor.shape, scratch ? scratch + offset : nullptr);
    };
    for (int i = 0; i < kMostInputs; ++i) {
      copies.indices[i] = inputs.has(i) ? i : -1;
      if (inputs.has(i)) copies.tensors[i] = IsCopied(inputs, i) ? copy_of(inputs[i]) : inputs[i];
    }
    copies.indices.back() = kMostInputs;
    copies.tensors.back() = copy_of(output);
    return copies;
  }

  std::unique_ptr<Kernel> inner_;
  Converter widen_;
  Converter narrow_;
};

}  // namespace

std::unique_ptr<Kernel> InFloat(std::unique_ptr<Kernel> kernel, DataType type, InputSet kept) {
  return std::make_unique<InFloatKernel>(std::move(kernel), type, kept);
}

}  // namespace tenon::cpu
