// Products of float matrices: the packing of their factors, and the order of their blocks.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "core/common/thread_pool.h"
#include "core/framework/weight_store.h"
#include "core/providers/cpu/block_grid.h"
#include "core/providers/cpu/gemm_simd.h"

namespace tenon::cpu {

// C = activation(bias + A * B + residual), unless the options put the residual last. Of
// a factor that is a weight, only `data` counts.
struct Product {
  MatrixView a;
  MatrixView b;
  MatrixView bias;                  // Optional. Its column stride is 0 or 1.
  float* c;                         // Dense.
  const float* residual = nullptr;  // Dense; optional. May be C itself.
};

struct GemmOptions {
  Weights weights = Weights::kNeither;
  FusedActivation activation = FusedActivation::kNone;
  bool residual_after_activation = false;
  bool gathers_a = false;  // Whether a Packer makes A. B must then be a weight.
};

// The schedule for one shape. Results are the same to the bit under every schedule.
class Gemm {
 public:
  // The same for every schedule, so that a result's bits depend on none of them. Twice this is 2%
  // faster, but has 40% more rounding error in a transformer.
  static constexpr int64_t kMaxBlockDepth = 128;

  // Gives the product with this number.
  using Products = absl::FunctionRef<Product(int64_t index)>;
  // Packs part of one product's B, in panels that lie rows.size() * panel_width apart. If B is a
  // weight, it makes a dense part of A instead.
  using Packer =
      absl::FunctionRef<void(int64_t index, IndexRange rows, IndexRange columns, float* panels)>;

  Gemm() = default;
  Gemm(const GemmRoutines& routines, const GemmShape& shape, const GemmOptions& options,
       int threads);

  size_t scratch_bytes() const { return grid_.workers() * worker_size() * sizeof(float); }

  // The factor that a `packer` makes need not exist as a matrix.
  void Run(ThreadPool& threads, std::byte* scratch, Products products,
           const Packer* packer = nullptr) const;

 private:
  // Floats of scratch for each thread: one packed block of a factor, then one block of sums.
  int64_t worker_size() const { return packed_block_size_ + sums_size_; }

  void ComputeBlock(const BlockGrid::Block& part, const Product& product, const Packer* packer,
                    float* scratch) const;
  // Fills in the factors of `block`, and multiplies them a few hundred steps of depth at a time.
  void MultiplyBlock(GemmBlock block, const BlockGrid::Block& part, const Product& product,
                     const Packer* packer, float* packed) const;

  const GemmRoutines* routines_ = nullptr;
  GemmShape shape_;
  Weights weights_ = Weights::kNeither;
  FusedActivation activation_ = FusedActivation::kNone;
  BlockGrid grid_;
  int64_t depth_block_size_ = 0;
  int64_t packed_block_size_ = 0;
  // Sums run on top of a residual, unless an activation must see them without it.
  int64_t sums_size_ = 0;
};

// `count` matrices [rows, columns], packed in panels of `width`.
struct PackedShape {
  int64_t count;
  int64_t rows;
  int64_t columns;
  int64_t width;
  // If more, a transposed constant holds [channels, taps] where the rows are [taps, channels].
  int64_t taps = 1;

  int64_t matrix_size() const { return rows * RoundUp(columns, width); }
  // Of an element of the first matrix.
  int64_t OffsetOf(int64_t row, int64_t column) const {
    return (column / width * rows + row) * width + column % width;
  }
};

// Packs a float constant that holds those matrices or, if `transposed`, their transposes. Holds
// only about kReadChunkBytes of the constant at a time.
const Weight* PackWeights(const GemmRoutines& routines, const Constant& constant,
                          const PackedShape& shape, bool transposed, WeightStore& store);

}  // namespace tenon::cpu
