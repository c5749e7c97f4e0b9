#include "core/ops/matmul.h"

#include <limits>
#include <optional>

#include "core/framework/allocator.h"
#include "core/providers/cuda/copy.h"
#include "core/providers/cuda/epilogue.h"
#include "core/providers/cuda/gemm.h"
#include "core/providers/cuda/libraries.h"
#include "core/providers/cuda/prepare.h"

namespace tenon::cuda {
namespace {

// The one stride that steps through the whole batch, if there is one.
std::optional<int64_t> BatchStride(const Dims& batch, const Dims& strides) {
  const LoopNest<1> nest(batch, {strides});
  if (nest.size() == 1) return 0;
  if (nest.shape().size() > 1 || nest.strides(0)[0] < 0) return std::nullopt;
  return nest.strides(0)[0];
}

// The distance between `count` lines of `length` elements, if cuBLASLt can follow them.
std::optional<int64_t> LeadingDimension(int64_t count, int64_t stride, int64_t length,
                                        int64_t step) {
  if (length > 1 && step != 1) return std::nullopt;
  if (count == 1) return length;
  if (stride < length || stride > std::numeric_limits<int32_t>::max()) return std::nullopt;
  return stride;
}

// A or B. It is read where it lies if its strides allow, and else from a dense copy in scratch.
class Factor {
 public:
  absl::StatusOr<FactorLayout> Prepare(PrepareContext& context, const Dims& batch, int64_t rows,
                                       int64_t columns, const MatrixStrides& strides) {
    packing_.reset();
    const std::optional<int64_t> batch_stride = BatchStride(batch, strides.batch);
    if (batch_stride) {
      if (const auto leading = LeadingDimension(rows, strides.row, columns, strides.column)) {
        return FactorLayout{false, *leading, *batch_stride};
      }
      if (const auto leading = LeadingDimension(columns, strides.column, rows, strides.row)) {
        return FactorLayout{true, *leading, *batch_stride};
      }
    }
    const bool shared = batch_stride == 0;
    Tensor source = {context.inputs[0].type};
    if (!shared) source = {source.type, batch, strides.batch};
    source.shape.append(Dims{rows, columns});
    source.strides.append(Dims{strides.row, strides.column});
    TENON_ASSIGN_OR_RETURN(const size_t bytes, ByteSize(source.type, source.shape));
    packing_ = PlanCopy(Tensor::Dense(source.type, source.shape), source);
    offset_ = context.scratch_bytes;
    context.scratch_bytes += RoundUp(bytes, kDeviceAlignment);
    return FactorLayout{false, columns, shared ? 0 : rows * columns};
  }

  // Queues the copy, if there is one.
  absl::StatusOr<const void*> Address(const ComputeContext& context, int input) const {
    if (!packing_) return context.inputs[input].data;
    std::byte* packed = context.scratch + offset_;
    TENON_CHECK_CUDA(
        LaunchCopy(StreamOf(context).stream, *packing_, packed, context.inputs[input].data));
    return packed;
  }

 private:
  std::optional<CopyPlan> packing_;
  size_t offset_ = 0;
};

// One tall product is faster than a batch of short ones that share B.
void MergeBatchIntoRows(GemmProblem& problem) {
  FactorLayout& a = problem.a;
  if (problem.batch == 1 || problem.b.batch_stride != 0 || a.column_major) return;
  const int64_t row_stride = problem.m == 1 ? a.batch_stride : a.leading;
  if (a.batch_stride != problem.m * row_stride ||
      !LeadingDimension(problem.batch, row_stride, problem.k, 1)) {
    return;
  }
  a = {false, row_stride, 0};
  problem.m *= std::exchange(problem.batch, 1);
}

class MatMulKernel final : public Kernel {
 public:
  MatMulKernel(const MatMulOp& op, const Libraries& libraries)
      : Kernel({.strided_inputs = {0, 1, 2}}), op_(op), libraries_(libraries) {}

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(const MatMulGeometry geometry, op_.Geometry(context.inputs));
    Params& params = context.params<Params>();
    const Dims shape = {geometry.batch.Product(), geometry.m, geometry.n};
    params.epilogue = {
        .type = context.outputs[0].type,
        .walk = MakeWalk(shape, DenseStrides(shape), Dims{0, geometry.c.row, geometry.c.column}),
        .adds = context.inputs.has(2) && op_.beta() != 0,
        .scale = op_.beta(),
        .activation = UnaryOf(op_.activation())};
    params.gemm.reset();
    // cuBLASLt would add the residual before the activation, not after it.
    params.adds_residual_last =
        context.inputs.has(kResidual) && (geometry.k == 0 || params.epilogue.activation);
    context.scratch_bytes =
        params.adds_residual_last ? RoundUp(context.outputs[0].byte_size(), kDeviceAlignment) : 0;
    if (geometry.k == 0) return absl::OkStatus();
    return PrepareProduct(context, geometry, params);
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& params = context.params<Params>();
    cudaStream_t stream = StreamOf(context).stream;
    const Tensor& y = context.outputs[0];
    const void* c = DataOrNull(context.inputs, 2);
    const void* residual = DataOrNull(context.inputs, kResidual);
    void* product = params.adds_residual_last ? context.scratch : y.data;
    if (params.gemm) {
      TENON_ASSIGN_OR_RETURN(const void* a, params.a.Address(context, 0));
      TENON_ASSIGN_OR_RETURN(const void* b, params.b.Address(context, 1));
      TENON_RETURN_IF_ERROR(
          params.gemm->Launch(stream, {.a = a,
                                       .b = b,
                                       .bias = params.gemm_adds ? c : nullptr,
                                       .addend = params.adds_residual_last ? nullptr : residual,
                                       .y = product,
                                       .workspace = context.scratch + params.workspace_offset}));
    } else {
      TENON_CHECK_CUDA(cudaMemsetAsync(product, 0, y.byte_size(), stream));
    }
    TENON_CHECK_CUDA(LaunchEpilogue(stream, params.epilogue, product, c));
    if (!params.adds_residual_last) return absl::OkStatus();
    const Epilogue add = {y.type, MakeWalk(y.shape, y.strides, y.strides), true};
    TENON_CHECK_CUDA(LaunchEpilogue(stream, add, product, residual));
    TENON_CHECK_CUDA(cudaMemcpyAsync(y.data, product, y.byte_size(), cudaMemcpyDefault, stream));
    return absl::OkStatus();
  }

 private:
  static constexpr int kResidual = 3;

  struct Params {
    Factor a;
    Factor b;
    std::optional<Gemm> gemm;  // None if the sums are empty.
    bool gemm_adds = false;
    bool adds_residual_last = false;  // To a product at the start of the scratch.
    size_t workspace_offset = 0;
    Epilogue epilogue;  // What `gemm` leaves undone.
  };

  absl::Status PrepareProduct(PrepareContext& context, const MatMulGeometry& geometry,
                              Params& params) const {
    const auto& [batch, m, n, k, a, b, c] = geometry;
    GemmProblem problem = {.type = context.outputs[0].type,
                           .use_tf32 = libraries_.options.use_tf32,
                           .batch = batch.Product(),
                           .m = m,
                           .n = n,
                           .k = k,
                           .alpha = op_.alpha()};
    TENON_ASSIGN_OR_RETURN(problem.a, params.a.Prepare(context, batch, m, k, a));
    TENON_ASSIGN_OR_RETURN(problem.b, params.b.Prepare(context, batch, k, n, b));
    MergeBatchIntoRows(problem);

    // cuBLASLt adds one dense row, unscaled. Its GELU is the tanh form.
    Epilogue& rest = params.epilogue;
    params.gemm_adds = rest.adds && rest.scale == 1 && c.row == 0 && (c.column == 1 || n == 1);
    if (params.gemm_adds) rest.adds = false;
    problem.epilogue = params.gemm_adds ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    if (!rest.adds && rest.activation == UnaryFunction::kRelu) {
      problem.epilogue = params.gemm_adds ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
      rest.activation.reset();
    } else if (!rest.adds && rest.activation == UnaryFunction::kGeluTanh) {
      problem.epilogue = params.gemm_adds ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
      rest.activation.reset();
    }

    TENON_RETURN_IF_ERROR(OnDevice(libraries_.options.device_id, [&] {
      TENON_ASSIGN_OR_RETURN(params.gemm, Gemm::Choose(libraries_.blas.get(), problem));
      return absl::OkStatus();
    }));
    params.workspace_offset = context.scratch_bytes;
    context.scratch_bytes += params.gemm->workspace_bytes();
    return absl::OkStatus();
  }

  const MatMulOp& op_;
  const Libraries& libraries_;
};

KernelOr MakeMatMul(const KernelInfo& info, const Libraries& libraries) {
  if (!IsFloat(info.input_type(0))) return NoKernelFor(info.input_type(0));
  return NewKernel<MatMulKernel>(info.op_as<MatMulOp>(), libraries);
}

}  // namespace

std::span<const LibraryKernelRow> MatmulKernels() {
  static constexpr LibraryKernelRow kRows[] = {
      {"Gemm", MakeMatMul},
      {"MatMul", MakeMatMul},
      {"tenon.FusedMatMul", MakeMatMul},
  };
  return kRows;
}

}  // namespace tenon::cuda
