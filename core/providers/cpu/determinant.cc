#include "core/providers/cpu/determinant.h"

#include <algorithm>
#include <cmath>

#include "core/providers/cpu/converter.h"

namespace tenon::cpu {
namespace {

// By elimination with the largest pivot of each column. It destroys `matrix`.
double Determinant(double* matrix, int64_t n) {
  double product = 1;
  for (int64_t k = 0; k < n && product != 0; ++k) {
    double* const top = matrix + k * n;
    double* pivot = top;
    for (double* row = top; row < matrix + n * n; row += n)
      pivot = std::abs(row[k]) > std::abs(pivot[k]) ? row : pivot;
    if (pivot != top) std::swap_ranges(top, top + n, pivot);
    product *= pivot != top ? -top[k] : top[k];
    for (double* row = top + n; row < matrix + n * n; row += n) {
      const double factor = row[k] / top[k];
      for (int64_t i = k; i < n; ++i) row[i] -= factor * top[i];
    }
  }
  return product;
}

class DeterminantKernel final : public Kernel {
 public:
  explicit DeterminantKernel(DataType type)
      : widen_(type, DataType::kFloat64), narrow_(DataType::kFloat64, type) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const int64_t n = context.inputs[0].shape.back();
    context.scratch_bytes = n * n * sizeof(double);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const int64_t n = context.inputs[0].shape.back();
    auto* const matrix = reinterpret_cast<double*>(context.scratch);
    for (int64_t i = 0, count = context.outputs[0].size(); i < count; ++i) {
      if (n > 0) widen_.Copy(context.inputs[0].data, i * n * n, 1, matrix, 0, n * n);
      const double determinant = Determinant(matrix, n);
      narrow_.Copy(&determinant, 0, 1, context.outputs[0].data, i, 1);
    }
    return absl::OkStatus();
  }

 private:
  Converter widen_;
  Converter narrow_;
};

}  // namespace

KernelOr MakeDeterminant(const KernelInfo& info) {
  return NewKernel<DeterminantKernel>(info.input_type(0));
}

}  // namespace tenon::cpu
