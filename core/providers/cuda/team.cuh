// Teams: the threads that share one row and combine what they find in it.
#pragma once

#include <bit>
#include <cstdint>

#include "core/providers/cuda/launch.cuh"

namespace tenon::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr int kMaxTeamSize = 1024;
// What a member of a large team is given. Two loads in flight hide more of the wait for memory.
inline constexpr int kPacksPerMember = 2;

// How rows are dealt out. A team is either a power of two within one warp, or a whole block.
struct Teams {
  // For rows of `packs` packs, whose elements lie `step` apart. Each layer of the grid has a team
  // for every row.
  Teams(int64_t rows, int64_t packs, int64_t step, int layers = 1) : rows(rows), layers(layers) {
    // Neighbouring threads should read neighbouring elements, which strided rows have between them
    // rather than within them. That pays once there are rows enough to fill the device.
    constexpr int64_t kManyRows = 8192;
    if (step != 1 && rows >= kWarpSize && rows * layers >= kManyRows) {
      size = 1;
    } else if (packs <= kWarpSize) {
      size = static_cast<int>(std::bit_ceil(static_cast<uint32_t>(packs)));
    } else {
      const int64_t threads = CeilDiv(packs, kPacksPerMember * kWarpSize) * kWarpSize;
      size = threads < kMaxTeamSize ? static_cast<int>(threads) : kMaxTeamSize;
    }
  }

  Grid grid() const {
    if (size > kWarpSize) return {rows, size, layers};
    return {CeilDiv(rows * size, kBlockThreads), kBlockThreads, layers};
  }

  int64_t rows;
  int layers;
  int size;
};

// The value of the lane whose number differs from this one's in the bit `distance`. The whole warp
// must call it.
template <typename T>
__device__ T ExchangeLanes(T value, int distance) {
  return __shfl_xor_sync(~0U, value, distance);
}

// One thread's view of its team, while that works on one row.
class Team {
 public:
  // A block's last teams may lie past the last row. They take part in shuffles and do nothing else.
  __device__ Team(const Teams& teams, int64_t row)
      : size_(teams.size),
        member_(size_ > kWarpSize ? threadIdx.x : threadIdx.x & (size_ - 1)),
        idle_(row >= teams.rows),
        row_(idle_ ? 0 : row) {}

  __device__ int64_t row() const { return row_; }
  __device__ int size() const { return size_; }
  __device__ int member() const { return member_; }
  __device__ bool idle() const { return idle_; }
  __device__ bool leads() const { return member_ == 0 && !idle_; }

  // Gives every member the combination of all their values. The whole block must call it.
  template <typename T, typename Combine>
  __device__ T Reduce(T value, T identity, Combine combine) const {
    if (size_ <= kWarpSize) return ReduceLanes(value, size_, combine);
    __shared__ T of_warp[kMaxTeamSize / kWarpSize];
    const int lane = member_ % kWarpSize;
    value = ReduceLanes(value, kWarpSize, combine);
    if (lane == 0) of_warp[member_ / kWarpSize] = value;
    __syncthreads();
    value = lane < size_ / kWarpSize ? of_warp[lane] : identity;
    __syncthreads();  // The next call overwrites the array.
    return ReduceLanes(value, kWarpSize, combine);
  }

 private:
  template <typename T, typename Combine>
  __device__ static T ReduceLanes(T value, int lanes, Combine combine) {
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      value = combine(value, ExchangeLanes(value, distance));
    }
    return value;
  }

  int size_;
  int member_;
  bool idle_;
  int64_t row_;
};

// Calls `body(team)` for each row of this thread's team, and equally often in all of a block.
template <typename Body>
__device__ void ForEachRow(const Teams& teams, Body body) {
  const uint32_t per_block = blockDim.x / teams.size;
  const uint32_t position = threadIdx.x / teams.size;
#pragma unroll 1
  for (int64_t first = blockIdx.x * per_block; first < teams.rows; first += gridDim.x * per_block) {
    body(Team(teams, first + position));
  }
}

}  // namespace tenon::cuda
