// Products of small matrices in shared memory, by a block of kBlockThreads threads.
//
// A thread's seat is two neighbouring rows and one of sixteen lanes, so a warp has four whole rows.
#pragma once

#include "core/providers/cuda/floats.cuh"

namespace tenon::cuda {

inline constexpr int kTileLanes = 16;
inline constexpr int kTileWidth = 4 * kTileLanes;  // In floats.
inline constexpr int kSeatRows = 2;
inline constexpr int kTileRows = kBlockThreads / kTileLanes * kSeatRows;

struct Seat {
  __device__ Seat() : lane(threadIdx.x % kTileLanes), row(threadIdx.x / kTileLanes * kSeatRows) {}

  // The first row of this thread's warp.
  __device__ int warp_row() const { return row & -(2 * kSeatRows); }
  // A square tile is filled four lines to a thread.
  __device__ int line_to_fill(int i) const { return row / kSeatRows + i * kTileLanes; }
  // The column of a product that is element `i` of this thread's quad.
  __device__ int column(int i) const { return lane + i * kTileLanes; }

  int lane;
  int row;
};

// The spare quad puts successive lines in different banks.
template <int kLines>
struct Tile {
  Quad quads[kLines][kTileLanes + 1];
};
using SeatQuads = Quad[kSeatRows];

// sums += a * transpose(b), over the first `depth` floats of each line. See Seat::column.
__device__ inline void AddProductWithTransposed(const Seat& seat, const Tile<kTileRows>& a,
                                                const Tile<kTileWidth>& b, int depth,
                                                SeatQuads& sums) {
#pragma unroll 4
  for (int q = 0; 4 * q < depth; ++q) {
    const SeatQuads rows = {a.quads[seat.row][q], a.quads[seat.row + 1][q]};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Quad line = b.quads[seat.column(i)][q];
#pragma unroll
      for (int k = 0; k < 4 * kSeatRows; ++k) sums[k / 4][i] += rows[k / 4][k % 4] * line[k % 4];
    }
  }
}

// sums += a * b, over the first `depth` lines of b. A thread has its lane's four columns.
__device__ inline void AddProduct(const Seat& seat, const Tile<kTileRows>& a,
                                  const Tile<kTileWidth>& b, int depth, SeatQuads& sums) {
#pragma unroll 4
  for (int q = 0; 4 * q < depth; ++q) {
    const SeatQuads rows = {a.quads[seat.row][q], a.quads[seat.row + 1][q]};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Quad line = b.quads[4 * q + i][seat.lane];
#pragma unroll
      for (int k = 0; k < 4 * kSeatRows; ++k) sums[k / 4][k % 4] += rows[k / 4][i] * line[k % 4];
    }
  }
}

// How much of a tile's width there is, from `first` on in a line of `length`.
__device__ inline int TileDepth(int64_t length, int64_t first) {
  return PackCount<kTileWidth>(length, first);
}

}  // namespace tenon::cuda
