#include "core/providers/cuda/copy.h"
#include "core/providers/cuda/pack.cuh"

namespace tenon::cuda {
namespace {

template <typename T>
__device__ void CopyPacks(const WalkOf<2, T>& walk, T* to, const T* from) {
  ForEachPack(walk, [&](const auto& at) { at.Write(0, to, at.Read(1, from)); });
}

template <typename T>
__global__ void CopyKernel(const __grid_constant__ WalkOf<2, T> walk, T* to, const T* from) {
  CopyPacks(walk, to, from);
}

template <typename T>
struct PackedBatch {
  WalkOf<2, T> walks[CopyBatch::kCapacity];
  T* to[CopyBatch::kCapacity];
  const T* from[CopyBatch::kCapacity];
};

template <typename T>
__global__ void CopyBatchKernel(const __grid_constant__ PackedBatch<T> batch) {
  CopyPacks(batch.walks[blockIdx.y], batch.to[blockIdx.y], batch.from[blockIdx.y]);
}

constexpr int kTile = 32;

// How the last two axes of a walk are cut into square tiles.
struct Tiling {
  int64_t height;
  Divisor down;
  Divisor across;
  int64_t count;
};

// A warp reads a column of the tile, along which the source is contiguous, and writes a row.
template <typename T>
__global__ void TransposeKernel(const __grid_constant__ Walk<2> walk, Tiling tiling, T* to,
                                const T* from) {
  constexpr int kWarps = kBlockThreads / kTile;
  __shared__ T tile[kTile][kTile + 1];  // The padding spreads a column over all the banks.
  const int lane = threadIdx.x % kTile;
  const int warp = threadIdx.x / kTile;
  const int64_t to_row_stride = walk.rows.strides[walk.rows.rank - 1][0];

  for (int64_t number = blockIdx.x; number < tiling.count; number += gridDim.x) {
    const Division across = Divide(number, tiling.across);
    const Division down = Divide(across.quotient, tiling.down);
    const int rows = PackCount<kTile>(tiling.height, down.remainder * kTile);
    const int columns = PackCount<kTile>(walk.length, across.remainder * kTile);
    Offsets<2> corner =
        OffsetsAt(walk.rows, down.quotient * tiling.height + down.remainder * kTile);
    corner.Advance(walk.steps, across.remainder * kTile);

#pragma unroll
    for (int i = 0; i < kTile; i += kWarps) {
      const int column = i + warp;
      if (lane < rows && column < columns) {
        tile[lane][column] = from[corner[1] + lane + column * walk.steps[1]];
      }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kTile; i += kWarps) {
      const int row = i + warp;
      if (row < rows && lane < columns) {
        to[corner[0] + row * to_row_stride + lane * walk.steps[0]] = tile[row][lane];
      }
    }
    __syncthreads();  // The next tile overwrites this one.
  }
}

Tiling CutIntoTiles(const Walk<2>& walk) {
  const int64_t height = walk.rows.extents[walk.rows.rank - 1].value;
  const int64_t down = CeilDiv(height, kTile);
  const int64_t across = CeilDiv(walk.length, kTile);
  return {height, Divisor(down), Divisor(across), walk.rows.count / height * down * across};
}

}  // namespace

cudaError_t LaunchCopy(cudaStream_t stream, const CopyPlan& plan, void* to, const void* from) {
  if (to == from) return cudaSuccess;
  return WithWidth(plan.width, [&]<typename T>() {
    if (!plan.transposes) return LaunchOverPacks(CopyKernel<T>, stream, plan.walk, to, from);
    const Tiling tiling = CutIntoTiles(plan.walk);
    return Launch(TransposeKernel<T>, {tiling.count}, stream, plan.walk, tiling, to, from);
  });
}

cudaError_t LaunchCopies(cudaStream_t stream, const CopyBatch& batch) {
  return WithWidth(batch.width, [&]<typename T>() {
    PackedBatch<T> packed = {};
    int64_t most_packs = 0;
    for (int i = 0; i < batch.size; ++i) {
      packed.walks[i] = WalkOf<2, T>(batch.items[i].walk);
      packed.to[i] = static_cast<T*>(batch.items[i].to);
      packed.from[i] = static_cast<const T*>(batch.items[i].from);
      if (packed.walks[i].packs > most_packs) most_packs = packed.walks[i].packs;
    }
    Grid grid = GridOfThreads(most_packs);
    grid.layers = batch.size;
    return Launch(CopyBatchKernel<T>, grid, stream, packed);
  });
}

}  // namespace tenon::cuda
