#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/common/thread_pool.h"
#include "core/ops/conv.h"
#include "core/providers/cpu/block_grid.h"
#include "core/providers/cpu/gemm_simd.h"
#include "core/providers/cpu/window_simd.h"
#include "core/providers/cpu/winograd_simd.h"

namespace tenon::cpu {

struct ConvRoutines {
  const GemmRoutines* gemm = &ChooseGemmRoutines();
  const WindowRoutines* window = &ChooseWindowRoutines();
  const WinogradRoutines* winograd = &ChooseWinogradRoutines();
};

struct ConvOperands {
  std::span<const float> input;
  const float* filters;
  const float* bias;      // Optional.
  const float* residual;  // Optional. May be the output.
  float* output;
};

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

  Winograd(const ConvRoutines& routines, const ConvGeometry& conv, FusedActivation activation,
           int threads);

  size_t scratch_bytes() const { return grid_.workers() * workspace_bytes(); }

  // The filters must be packed.
  void Run(ThreadPool& threads, std::byte* scratch, const ConvOperands& operands) const;

 private:
  struct Workspace;
  using Block = BlockGrid::Block;  // Its rows are filters, and its columns squares.

  size_t workspace_bytes() const;
  void Convolve(const ConvOperands& operands, const Block& block, Workspace& space,
                float* sums) const;
  void TransformPatches(const ConvOperands& operands, const Block& block, IndexRange channels,
                        Workspace& space) const;
  void MultiplyPoints(int64_t filters, int64_t squares, int64_t channels, const float* next_filters,
                      Workspace& space) const;
  template <typename Visit>
  void ForEachRun(IndexRange squares, Visit visit) const;

  ConvRoutines routines_;
  ConvGeometry conv_;
  FusedActivation activation_;
  Window patches_;  // Has an output for each square.
  BlockGrid grid_;
};

}  // namespace tenon::cpu
