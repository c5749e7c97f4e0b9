#include "core/ops/matmul.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/common/loop_nest.h"
#include "core/providers/cpu/accumulator.h"
#include "core/providers/cpu/converter.h"
#include "core/providers/cpu/determinant.h"
#include "core/providers/cpu/gemm.h"
#include "core/providers/cpu/gemm_bfloat16_simd.h"
#include "core/providers/cpu/in_float.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/tied_weights.h"

namespace tenon::cpu {
namespace {

// Elements of a plain loop that are worth handing to a thread.
constexpr int64_t kGrain = 1 << 15;

// Turns the innermost batch axes into more rows, while they share B and A's strides allow it. One
// tall product reads B once.
void StackRows(MatMulGeometry& g) {
  while (!g.batch.empty() && g.b.batch.back() == 0 && g.c.row == 0) {
    if (g.m == 1) g.a.row = g.a.batch.back();
    if (g.batch.back() != 1 && g.a.batch.back() != g.m * g.a.row) return;
    g.m *= g.batch.back();
    for (Dims* axes : {&g.batch, &g.a.batch, &g.b.batch, &g.c.batch}) axes->pop_back();
  }
}

struct Layout {
  MatMulGeometry geometry;
  LoopNest<2> batches;  // Over A and B.
};

absl::StatusOr<Layout> LayOut(const MatMulOp& op, Args inputs) {
  TENON_ASSIGN_OR_RETURN(MatMulGeometry g, op.Geometry(inputs));
  if (g.k == 0) g.a = g.b = {Dims::Filled(g.batch.size(), 0)};  // Empty tensors have no address.
  StackRows(g);
  return Layout{g, LoopNest<2>(g.batch, {g.a.batch, g.b.batch})};
}

bool IsScaled(const MatMulOp& op) { return op.alpha() != 1 || op.beta() != 1; }

// alpha * product + beta * c. Integers go through double, and saturate.
template <typename T>
T Scale(const MatMulOp& op, Accumulator<T> product, T c) {
  if constexpr (std::is_integral_v<T>) {
    const double value = op.alpha() * static_cast<double>(static_cast<T>(product)) +
                         op.beta() * static_cast<double>(c);
    using Limits = std::numeric_limits<T>;
    if (value >= static_cast<double>(Limits::max())) return Limits::max();
    if (value <= static_cast<double>(Limits::min())) return Limits::min();
    return std::isnan(value) ? 0 : static_cast<T>(value);
  } else {
    return hwy::ConvertScalarTo<T>(op.alpha() * product + op.beta() * ToAccumulator(c));
  }
}

// As in BLAS, a beta of zero means that C is not read.
template <typename T>
const T* AddendOf(const MatMulOp& op, Args inputs) {
  return inputs.has(2) && op.beta() != 0 ? inputs[2].as<T>() : nullptr;
}

// B may be of a narrower type, and is then widened as it is packed.
class FloatMatMulKernel : public Kernel {
 public:
  FloatMatMulKernel(const MatMulOp& op, DataType b_type, const Weight* packed_b)
      : Kernel(packed_b ? KernelTraits{.strided_inputs = {0}, .packed_inputs = {1}}
                        : KernelTraits{.strided_inputs = {0, 1}}),
        op_(op),
        widen_(b_type, DataType::kFloat32),
        packed_b_(packed_b) {}

  absl::Status Prepare(PrepareContext& context) const override {
    auto& params = context.params<Params>();
    TENON_ASSIGN_OR_RETURN(params.layout, LayOut(op_, context.inputs));
    const MatMulGeometry& g = params.layout.geometry;
    params.gemm = Gemm(routines_, {g.batch.Product(), g.m, g.n, g.k},
                       {.weights = packed_b_ ? Weights::kB : Weights::kNeither,
                        .activation = op_.activation(),
                        .residual_after_activation = context.inputs.has(3)},
                       context.threads);
    context.scratch_bytes = params.gemm.scratch_bytes();
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& params = context.params<Params>();
    const MatMulGeometry& g = params.layout.geometry;
    const float* a = context.inputs[0].as<float>();
    const float* b = packed_b_ ? packed_b_->as<float>() : context.inputs[1].as<float>();
    const MatrixView c = {AddendOf<float>(op_, context.inputs), g.c.row, g.c.column};
    const float* residual = context.inputs.has(3) ? context.inputs[3].as<float>() : nullptr;
    auto* y = context.outputs[0].as<float>();

    const auto product = [&](int64_t index) {
      const auto [a_offset, b_offset] = params.layout.batches.OffsetsAt(index);
      return Product{.a = {a + a_offset, g.a.row, g.a.column},
                     .b = {widen_.changes_type() ? nullptr : b + b_offset, g.b.row, g.b.column},
                     .bias = IsScaled(op_) ? MatrixView() : c,
                     .c = y + index * g.m * g.n,
                     .residual = residual ? residual + index * g.m * g.n : nullptr};
    };
    const auto pack = [&](int64_t index, IndexRange rows, IndexRange columns, float* panels) {
      PackNarrow(context.inputs[1], params.layout, index, rows, columns, panels);
    };
    const Gemm::Packer packer = pack;
    params.gemm.Run(*context.threads, context.scratch, product,
                    widen_.changes_type() ? &packer : nullptr);

    // Models seldom scale, so it takes a pass of its own and costs the tiles nothing.
    if (IsScaled(op_)) {
      context.threads->ForRanges(
          g.m, kGrain / g.n, [&](int64_t begin, int64_t end, int /*worker*/) {
            for (int64_t i = begin; i < end; ++i) {
              for (int64_t j = 0; j < g.n; ++j) {
                y[i * g.n + j] = Scale<float>(op_, y[i * g.n + j], c.data ? *c.From(i, j).data : 0);
              }
            }
          });
    }
    return absl::OkStatus();
  }

 private:
  struct Params {
    Layout layout;
    Gemm gemm;
  };

  void PackNarrow(const Tensor& b, const Layout& layout, int64_t index, IndexRange rows,
                  IndexRange columns, float* panels) const {
    const MatrixStrides& strides = layout.geometry.b;
    const int64_t corner = layout.batches.OffsetsAt(index)[1] + rows.begin * strides.row +
                           columns.begin * strides.column;
    if (strides.column == 1) {
      return routines_.pack_narrow(b.type, b.as<uint16_t>() + corner, strides.row, rows.size(),
                                   columns.size(), panels);
    }
    const int64_t width = routines_.panel_width;
    std::array<float, Gemm::kMaxBlockDepth> column;
    for (int64_t j = 0; j < RoundUp(columns.size(), width); ++j) {
      const int64_t source = corner + std::min(j, columns.size() - 1) * strides.column;
      widen_.Copy(b.data, source, strides.row, column.data(), 0, rows.size());
      float* const to = panels + j / width * width * rows.size() + j % width;
      for (int64_t i = 0; i < rows.size(); ++i) to[i * width] = column[i];
    }
  }

  const MatMulOp& op_;
  const GemmRoutines& routines_ = ChooseGemmRoutines();
  Converter widen_;
  const Weight* packed_b_;  // May be null.
};

// A and B are bfloat16; C and the result are float. A's rows are first copied into whole pairs.
class BFloat16MatMulKernel : public Kernel {
 public:
  BFloat16MatMulKernel(const MatMulOp& op, const BFloat16Routines& routines)
      : op_(op), routines_(routines) {}

  absl::Status Prepare(PrepareContext& context) const override {
    auto& params = context.params<Params>();
    TENON_ASSIGN_OR_RETURN(params.layout, LayOut(op_, context.inputs));
    const MatMulGeometry& g = params.layout.geometry;
    const GemmShape shape = {g.batch.Product(), g.m, g.n, DivideRoundingUp(g.k, 2)};
    params.gemm = Gemm(routines_.gemm, shape, {}, context.threads);
    params.pairs = shape.k;
    params.a_bytes = RoundUp(shape.count * g.m * shape.k * sizeof(float), kHostAlignment);
    context.scratch_bytes = params.a_bytes + params.gemm.scratch_bytes();
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& params = context.params<Params>();
    const MatMulGeometry& g = params.layout.geometry;
    CopyA(context);
    const auto* const a = reinterpret_cast<const float*>(context.scratch);
    const auto product = [&](int64_t index) {
      return Product{.a = {a + index * g.m * params.pairs, params.pairs, 1},
                     .bias = {AddendOf<float>(op_, context.inputs), g.c.row, g.c.column},
                     .c = context.outputs[0].as<float>() + index * g.m * g.n};
    };
    const auto pack = [&](int64_t index, IndexRange pairs, IndexRange columns, float* panels) {
      const int64_t corner = params.layout.batches.OffsetsAt(index)[1] + 2 * pairs.begin * g.b.row +
                             columns.begin * g.b.column;
      routines_.pack(context.inputs[1].as<uint16_t>() + corner, g.b.row, g.b.column,
                     std::min(2 * pairs.end, g.k) - 2 * pairs.begin, columns.size(), panels);
    };
    const Gemm::Packer packer = pack;
    params.gemm.Run(*context.threads, context.scratch + params.a_bytes, product, &packer);
    return absl::OkStatus();
  }

 private:
  struct Params {
    Layout layout;
    Gemm gemm;
    int64_t pairs;  // In a row of A.
    size_t a_bytes;
  };

  static void CopyA(const ComputeContext& context) {
    const auto& params = context.params<Params>();
    const MatMulGeometry& g = params.layout.geometry;
    if (g.k == 0) return;
    const auto copy_rows = [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t row = begin; row < end; ++row) {
        const uint16_t* const from = context.inputs[0].as<uint16_t>() +
                                     params.layout.batches.OffsetsAt(row / g.m)[0] +
                                     row % g.m * g.a.row;
        auto* const to = reinterpret_cast<uint16_t*>(context.scratch) + row * 2 * params.pairs;
        to[2 * params.pairs - 1] = 0;
        for (int64_t i = 0; i < g.k; ++i) to[i] = from[i * g.a.column];
      }
    };
    context.threads->ForRanges(g.batch.Product() * g.m, kGrain / g.k, copy_rows);
  }

  const MatMulOp& op_;
  const BFloat16Routines& routines_;
};

template <typename T>
class PlainMatMulKernel : public Kernel {
 public:
  explicit PlainMatMulKernel(const MatMulOp& op) : Kernel({.strided_inputs = {0, 1}}), op_(op) {}

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(context.params<Layout>(), LayOut(op_, context.inputs));
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& layout = context.params<Layout>();
    const MatMulGeometry& g = layout.geometry;
    context.threads->ForRanges(g.batch.Product() * g.m, kGrain / g.n / (g.k + 1),
                               [&](int64_t begin, int64_t end, int /*worker*/) {
                                 for (int64_t row = begin; row < end; ++row) {
                                   MultiplyRow(context, layout, row);
                                 }
                               });
    return absl::OkStatus();
  }

 private:
  // `row` counts through the whole batch.
  void MultiplyRow(const ComputeContext& context, const Layout& layout, int64_t row) const {
    constexpr int64_t kRun = 128;  // Columns that are summed side by side.
    const MatMulGeometry& g = layout.geometry;
    const int64_t i = row % g.m;
    const auto [a_offset, b_offset] = layout.batches.OffsetsAt(row / g.m);
    const T* a = context.inputs[0].as<T>() + a_offset + i * g.a.row;
    const T* b = context.inputs[1].as<T>() + b_offset;
    const T* c = AddendOf<T>(op_, context.inputs);
    T* y = context.outputs[0].as<T>() + row * g.n;
    const auto addend = [&](int64_t j) { return c ? c[i * g.c.row + j * g.c.column] : T{}; };

    for (int64_t first = 0; first < g.n; first += kRun) {
      const int64_t end = std::min(first + kRun, g.n);
      std::array<Accumulator<T>, kRun> sums{};
      for (int64_t k = 0; k < g.k; ++k) {
        const Accumulator<T> factor = ToAccumulator(a[k * g.a.column]);
        for (int64_t j = first; j < end; ++j) {
          sums[j - first] += factor * ToAccumulator(b[k * g.b.row + j * g.b.column]);
        }
      }
      if (IsScaled(op_)) {
        for (int64_t j = first; j < end; ++j) y[j] = Scale(op_, sums[j - first], addend(j));
        continue;
      }
      for (int64_t j = first; j < end; ++j) sums[j - first] += ToAccumulator(addend(j));
      for (int64_t j = first; j < end; ++j) y[j] = static_cast<T>(sums[j - first]);
    }
  }

  const MatMulOp& op_;
};

KernelOr MakeMatMul(const KernelInfo& info) {
  const auto& op = info.op_as<MatMulOp>();
  const DataType type = info.input_type(0);
  if (type == DataType::kFloat32) return NewKernel<FloatMatMulKernel>(op, type, PackFactor(info));
  if (const BFloat16Routines* routines = ChooseBFloat16Routines();
      type == DataType::kBFloat16 && routines != nullptr && !IsScaled(op)) {
    return InFloat(std::make_unique<BFloat16MatMulKernel>(op, *routines), type, /*kept=*/{0, 1});
  }
  if (type == DataType::kFloat16 || type == DataType::kBFloat16) {
    return InFloat(std::make_unique<FloatMatMulKernel>(op, type, nullptr), type, /*kept=*/{1});
  }
  return Dispatch(TypeList<double, int32_t, int64_t, uint32_t, uint64_t>(), type,
                  [&]<typename T>() { return NewKernel<PlainMatMulKernel<T>>(op); });
}

}  // namespace

std::span<const KernelRow> MatmulKernels() {
  static constexpr KernelRow kRows[] = {
      {"Det", MakeDeterminant},
      {"Gemm", MakeMatMul},
      {"MatMul", MakeMatMul},
      {"tenon.FusedMatMul", MakeMatMul},
  };
  return kRows;
}

}  // namespace tenon::cpu
