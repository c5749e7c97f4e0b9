#pragma once

#include <cstddef>
#include <cstdint>

#include "core/common/thread_pool.h"
#include "core/ops/conv.h"
#include "core/providers/cpu/block_grid.h"
#include "core/providers/cpu/gemm_simd.h"
#include "core/providers/cpu/image_conv.h"
#include "core/providers/cpu/winograd_simd.h"

namespace tenon::cpu {

// A 3x3 convolution by Winograd's F(2x2, 3x3), which gets each 2x2 square of outputs from a 4x4
// patch with 16 multiplications for each channel instead of 36. Its transforms only add, subtract
// and halve, so it is about as accurate as the direct sum; but an infinity may come out as NaN.
//
// The transformed filters would take 16/9 of the memory, so they are not kept: each thread
// transforms a few at a time, from the packed form that the direct method reads.
class Winograd {
 public:
  // Whether it applies, and saves more than its transforms cost. The batch does not matter.
  static bool Suits(const ConvGeometry& conv);

  Winograd(const GemmRoutines& gemm, const WinogradRoutines& transforms, const ConvGeometry& conv,
           bool rectify, int threads);

  size_t scratch_bytes() const { return grid_.workers() * worker_size() * sizeof(float); }

  void Run(ThreadPool& threads, std::byte* scratch, const ImageConv& conv) const;

 private:
  int64_t worker_size() const { return kWinogradPoints * point_stride_; }
  // The block's rows are squares, and its columns filters.
  void Convolve(const ImageConv& conv, const BlockGrid::Block& block, float* scratch) const;

  const GemmRoutines* gemm_;
  const WinogradRoutines* transforms_;
  int64_t channels_;
  int64_t filters_;
  bool rectify_;
  BlockGrid grid_;
  int64_t point_stride_;  // Each point has its patches, one panel of filters and their product.
};

}  // namespace tenon::cpu
