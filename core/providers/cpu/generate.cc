#include "core/ops/generate.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "core/common/dispatch.h"
#include "core/ops/indexing.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/op_kernel.h"
#include "core/providers/cpu/strided_copy.h"

namespace tenon::cpu {
namespace {

void SetElement(const Tensor& tensor, int64_t position, const void* element) {
  const int64_t width = tensor.element_bytes();
  std::memcpy(tensor.as<std::byte>() + position * width, element, width);
}

class ShapeKernel final : public OpKernel<ShapeOp> {
 public:
  using OpKernel::OpKernel;

  absl::Status Compute(const ComputeContext& context) const override {
    std::ranges::copy(op().Measure(context.inputs[0].shape), context.outputs[0].as<int64_t>());
    return absl::OkStatus();
  }
};

class ConstantOfShapeKernel final : public OpKernel<ConstantOfShapeOp> {
 public:
  using OpKernel::OpKernel;

  absl::Status Compute(const ComputeContext& context) const override {
    const uint64_t bits = op().bits();
    Fill(context.outputs[0], &bits, *context.threads);
    return absl::OkStatus();
  }
};

class RangeKernel final : public OpKernel<Op> {
 public:
  using OpKernel::OpKernel;

  absl::Status Compute(const ComputeContext& context) const override {
    using Types = TypeList<int64_t, int32_t, int16_t, float, double, Float16, BFloat16>;
    const Tensor& output = context.outputs[0];
    return Dispatch(Types(), output.type, [&]<typename T>() {
      // Unsigned, because i * delta may overflow where start + i * delta does not.
      using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
      const auto start = hwy::ConvertScalarTo<Wide>(*context.inputs[0].as<T>());
      const auto delta = hwy::ConvertScalarTo<Wide>(*context.inputs[2].as<T>());
      T* out = output.as<T>();
      for (int64_t i = 0, size = output.size(); i < size; ++i) {
        out[i] = hwy::ConvertScalarTo<T>(start + static_cast<Wide>(i) * delta);
      }
      return absl::OkStatus();
    });
  }
};

class EyeLikeKernel final : public OpKernel<EyeLikeOp> {
 public:
  using OpKernel::OpKernel;

  absl::Status Compute(const ComputeContext& context) const override {
    const Tensor& output = context.outputs[0];
    const uint64_t zero = 0;
    const uint64_t one = ElementBits(output.type, 1);
    Fill(output, &zero, *context.threads);
    const int64_t rows = output.shape[0];
    const int64_t columns = output.shape[1];
    const int64_t k = std::clamp(op().k(), -rows, columns);
    for (int64_t row = std::max<int64_t>(-k, 0); row < std::min(rows, columns - k); ++row) {
      SetElement(output, row * columns + row + k, &one);
    }
    return absl::OkStatus();
  }
};

class OneHotKernel final : public OpKernel<OneHotOp> {
 public:
  using OpKernel::OpKernel;

  absl::Status Prepare(PrepareContext& context) const override {
    context.params<AroundAxis>() = {context.outputs[0].shape, op().Axis(context.inputs)};
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto [outer, depth, inner] = context.params<AroundAxis>();
    const Tensor& output = context.outputs[0];
    const std::byte* off = context.inputs[2].as<std::byte>();
    const std::byte* on = off + output.element_bytes();
    Fill(output, off, *context.threads);
    for (int64_t block = 0; block < outer; ++block) {
      for (int64_t i = 0; i < inner; ++i) {
        double index = std::trunc(ReadNumber(context.inputs[0], block * inner + i));
        if (index < 0 && op().wraps()) index += depth;
        if (index >= 0 && index < depth) {
          SetElement(output, (block * depth + static_cast<int64_t>(index)) * inner + i, on);
        }
      }
    }
    return absl::OkStatus();
  }
};

constexpr KernelRow kKernels[] = {
    {"ConstantOfShape", MakeOpKernel<ConstantOfShapeKernel>},
    {"EyeLike", MakeOpKernel<EyeLikeKernel>},
    {"OneHot", MakeOpKernel<OneHotKernel>},
    {"Range", MakeOpKernel<RangeKernel>},
    {"Shape", MakeOpKernel<ShapeKernel>},
    {"Size", MakeOpKernel<ShapeKernel>},
};

}  // namespace

std::span<const KernelRow> GenerateKernels() { return kKernels; }

}  // namespace tenon::cpu
