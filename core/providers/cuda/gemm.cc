// cuBLASLt is column-major, and so sees each of our matrices as its transpose. It is therefore
// asked for Y' = B' * A'.

#include "core/providers/cuda/gemm.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "core/common/shape.h"

namespace tenon::cuda {
namespace {

// The widest load of any kernel. Whole buffers have it; views and callers' tensors may not.
constexpr uint32_t kUsualAlignment = 16;

// Room to split a long sum among blocks when the result is too small to fill the GPU.
constexpr size_t kMaxWorkspaceBytes = size_t{4} << 20;

cudaDataType_t CudaType(DataType type) {
  if (type == DataType::kFloat16) return CUDA_R_16F;
  return type == DataType::kBFloat16 ? CUDA_R_16BF : CUDA_R_32F;
}

// cuBLASLt lets its descriptors live on the stack, which keeps them off the heap.
struct Descriptors {
  absl::Status Init(const GemmProblem& problem, const void* bias) {
    const bool tf32 = problem.use_tf32 && problem.type == DataType::kFloat32;
    TENON_CHECK_CUDA(cublasLtMatmulDescInit(
        &operation, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
    TENON_RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_TRANSA, Transposition(problem.b)));
    TENON_RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_TRANSB, Transposition(problem.a)));
    TENON_RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_EPILOGUE, problem.epilogue));
    TENON_RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, std::bit_cast<uintptr_t>(bias)));
    TENON_RETURN_IF_ERROR(InitLayout(&a, problem, problem.m, problem.k, problem.a));
    TENON_RETURN_IF_ERROR(InitLayout(&b, problem, problem.k, problem.n, problem.b));
    return InitLayout(&y, problem, problem.m, problem.n, {false, problem.n, problem.m * problem.n});
  }

  cublasLtMatmulDescOpaque_t operation = {};
  cublasLtMatrixLayoutOpaque_t a = {};
  cublasLtMatrixLayoutOpaque_t b = {};
  cublasLtMatrixLayoutOpaque_t y = {};

 private:
  static cublasOperation_t Transposition(const FactorLayout& layout) {
    return layout.column_major ? CUBLAS_OP_T : CUBLAS_OP_N;
  }

  static absl::Status InitLayout(cublasLtMatrixLayout_t matrix, const GemmProblem& problem,
                                 int64_t rows, int64_t columns, const FactorLayout& layout) {
    if (!layout.column_major) std::swap(rows, columns);
    TENON_CHECK_CUDA(
        cublasLtMatrixLayoutInit(matrix, CudaType(problem.type), rows, columns, layout.leading));
    if (problem.batch == 1) return absl::OkStatus();
    const auto batch = static_cast<int32_t>(problem.batch);
    TENON_CHECK_CUDA(cublasLtMatrixLayoutSetAttribute(matrix, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                      &batch, sizeof(batch)));
    TENON_CHECK_CUDA(
        cublasLtMatrixLayoutSetAttribute(matrix, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                         &layout.batch_stride, sizeof(layout.batch_stride)));
    return absl::OkStatus();
  }

  absl::Status Set(cublasLtMatmulDescAttributes_t attribute, auto value) {
    TENON_CHECK_CUDA(cublasLtMatmulDescSetAttribute(&operation, attribute, &value, sizeof(value)));
    return absl::OkStatus();
  }
};

absl::StatusOr<cublasLtMatmulHeuristicResult_t> BestAlgorithm(cublasLtHandle_t handle,
                                                              Descriptors& descriptors,
                                                              uint32_t alignment,
                                                              uint64_t workspace_bytes) {
  cublasLtMatmulPreferenceOpaque_t preference = {};
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    TENON_CHECK_CUDA(
        cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)));
    return absl::OkStatus();
  };
  TENON_CHECK_CUDA(cublasLtMatmulPreferenceInit(&preference));
  TENON_RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes));
  // The other schemes round each partial sum to the output's type.
  TENON_RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                               uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));
  for (const auto matrix :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    TENON_RETURN_IF_ERROR(prefer(matrix, alignment));
  }
  cublasLtMatmulHeuristicResult_t best = {};
  int found = 0;
  TENON_CHECK_CUDA(cublasLtMatmulAlgoGetHeuristic(handle, &descriptors.operation, &descriptors.b,
                                                  &descriptors.a, &descriptors.y, &descriptors.y,
                                                  &preference, 1, &best, &found));
  if (found == 0) return NotImplemented("cuBLASLt has no algorithm for this product");
  return best;
}

}  // namespace

absl::StatusOr<Gemm> Gemm::Choose(cublasLtHandle_t handle, const GemmProblem& problem) {
  const Dims sizes = {problem.batch, problem.m, problem.n, problem.k};
  if (std::ranges::max(sizes) > std::numeric_limits<int32_t>::max()) {
    return NotImplemented("cuBLASLt takes no size of 2^31 or more, but [batch,m,n,k] is ", sizes);
  }
  Gemm gemm;
  gemm.handle_ = handle;
  gemm.problem_ = problem;
  // Of the bias's address, the heuristic reads only the alignment.
  const bool has_bias = (problem.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0;
  Descriptors descriptors;
  TENON_RETURN_IF_ERROR(descriptors.Init(
      problem, has_bias ? std::bit_cast<const void*>(uintptr_t{kUsualAlignment}) : nullptr));
  TENON_ASSIGN_OR_RETURN(gemm.choice_,
                         BestAlgorithm(handle, descriptors, kUsualAlignment, kMaxWorkspaceBytes));
  return gemm;
}

absl::Status Gemm::Launch(cudaStream_t stream, const GemmOperands& operands) const {
  Descriptors descriptors;
  TENON_RETURN_IF_ERROR(descriptors.Init(problem_, operands.bias));

  uintptr_t address_bits = kUsualAlignment;
  for (const void* address : std::array<const void*, 5>{operands.a, operands.b, operands.bias,
                                                        operands.addend, operands.y}) {
    address_bits |= std::bit_cast<uintptr_t>(address);
  }
  const uint32_t alignment = uint32_t{1} << std::countr_zero(address_bits);
  cublasLtMatmulHeuristicResult_t choice = choice_;
  if (alignment < kUsualAlignment) {
    TENON_ASSIGN_OR_RETURN(choice,
                           BestAlgorithm(handle_, descriptors, alignment, workspace_bytes()));
  }

  const float beta = operands.addend != nullptr ? 1 : 0;
  const void* const c = operands.addend != nullptr ? operands.addend : operands.y;
  TENON_CHECK_CUDA(cublasLtMatmul(handle_, &descriptors.operation, &problem_.alpha, operands.b,
                                  &descriptors.b, operands.a, &descriptors.a, &beta, c,
                                  &descriptors.y, operands.y, &descriptors.y, &choice.algo,
                                  operands.workspace, workspace_bytes(), stream));
  return absl::OkStatus();
}

}  // namespace tenon::cuda
