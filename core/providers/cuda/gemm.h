// A stack of matrix products on cuBLASLt, in row-major terms.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/providers/cuda/runtime.h"
#include "tenon/data_type.h"

namespace tenon::cuda {

// Where a factor's matrices lie, in elements.
struct FactorLayout {
  bool column_major = false;
  int64_t leading = 0;       // From one row to the next, or one column if column-major.
  int64_t batch_stride = 0;  // Zero if one matrix serves the whole batch.
};

// Y = epilogue(alpha * A * B + addend), where A is [m,k], B is [k,n], and Y is dense. No size is
// zero.
struct GemmProblem {
  DataType type = DataType::kFloat32;  // Float, float16 or bfloat16. Sums are kept in float.
  bool use_tf32 = false;
  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  FactorLayout a;
  FactorLayout b;
  float alpha = 1;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
};

struct GemmOperands {
  const void* a;
  const void* b;
  const void* bias;    // [n], for an epilogue that adds one; else null.
  const void* addend;  // Like Y, which it may be; or null.
  void* y;
  void* workspace;
};

// A problem and the algorithm for it. It keeps no address, and owns nothing.
class Gemm {
 public:
  static absl::StatusOr<Gemm> Choose(cublasLtHandle_t handle, const GemmProblem& problem);

  size_t workspace_bytes() const { return choice_.workspaceSize; }

  // The operands need only be aligned for one element; the workspace, as an allocation.
  absl::Status Launch(cudaStream_t stream, const GemmOperands& operands) const;

 private:
  cublasLtHandle_t handle_ = nullptr;
  GemmProblem problem_;
  cublasLtMatmulHeuristicResult_t choice_ = {};
};

}  // namespace tenon::cuda
