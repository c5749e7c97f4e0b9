// Weights are widened in registers or shared memory, as they are used.

#include "core/providers/cuda/quantized.h"
#include "core/providers/cuda/scalar.cuh"
#include "core/providers/cuda/team.cuh"
#include "core/providers/cuda/tile.cuh"

namespace tenon::cuda {
namespace {

// A thread widens this many elements of a column at a time, which lie in one block.
constexpr int kRun = 16;
constexpr int kRunQuads = kRun / 4;
// Up to here, the product goes at the speed at which the weights can be read.
constexpr int kMostStreamedRows = 4;

struct Run {
  Quad quads[kRunQuads];
};

template <int kBits>
__device__ float ZeroPoint(const NBitsProduct& product, int64_t column, int64_t block) {
  const Floats& zeros = product.zeros;
  const int64_t start = column * product.zeros_per_column;
  if (zeros.data == nullptr) return 1 << (kBits - 1);
  if (zeros.type != DataType::kUint8) return Read(zeros, start + block);
  const int byte = static_cast<const uint8_t*>(zeros.data)[start + block * kBits / 8];
  return static_cast<float>((byte >> (block * kBits % 8)) & ((1 << kBits) - 1));
}

// `first` is a multiple of kRun below k. The last block is stored whole, so no read leaves it.
template <int kBits>
__device__ Run Widen(const NBitsProduct& product, int64_t column, int64_t first) {
  constexpr int kBytes = kRun * kBits / 8;
  const int64_t block = first >> product.block_shift;
  const int64_t element = (column * product.blocks << product.block_shift) + first;
  const Pack<uint8_t, kBytes> bytes = Load<kBytes>(product.b + element / kRun * kBytes, 1, kBytes);
  const float scale = Read(product.scales, column * product.blocks + block);
  const float zero = ZeroPoint<kBits>(product, column, block);
  Run run;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    const int level = (bytes[i * kBits / 8] >> (i * kBits % 8)) & ((1 << kBits) - 1);
    run.quads[i / 4][i % 4] = (static_cast<float>(level) - zero) * scale;
  }
  return run;
}

// Zeros past the last row or column.
__device__ Quad ReadActivations(const NBitsProduct& product, int64_t row, int64_t first) {
  if (row >= product.m) return {};
  return WithElements(product.a,
                      [&](auto* a) { return ReadQuad(a + row * product.k, 1, product.k, first); });
}

__device__ void WriteSum(const NBitsProduct& product, int64_t row, int64_t column, float sum) {
  if (row >= product.m || column >= product.n) return;
  if (product.bias.data != nullptr) sum += Read(product.bias, column);
  Write(product.y, row * product.n + column, sum);
}

// A team has a column, and all the rows.
template <int kBits>
__global__ void __launch_bounds__(kMaxTeamSize)
    StreamedKernel(Teams teams, const __grid_constant__ NBitsProduct product) {
  ForEachRow(teams, [&](const Team& team) {
    float sums[kMostStreamedRows] = {};
#pragma unroll 1
    for (int64_t first = team.member() * kRun; first < product.k; first += team.size() * kRun) {
      const Run weights = Widen<kBits>(product, team.row(), first);
#pragma unroll
      for (int row = 0; row < kMostStreamedRows; ++row) {
        if (row >= product.m) break;
#pragma unroll
        for (int q = 0; q < kRunQuads; ++q) {
          const Quad a = ReadActivations(product, row, first + 4 * q);
          Fold(sums[row], Map(Multiply(), a, weights.quads[q]), 4, Add());
        }
      }
    }
#pragma unroll
    for (int row = 0; row < kMostStreamedRows; ++row) {
      if (row >= product.m) break;
      const float sum = team.Reduce(sums[row], 0.0F, Add());
      if (team.leads()) WriteSum(product, row, team.row(), sum);
    }
  });
}

// A block has a tile of the result.
template <int kBits>
__global__ void __launch_bounds__(kBlockThreads)
    TiledKernel(const __grid_constant__ NBitsProduct product) {
  constexpr int kRunsPerLine = kTileWidth / kRun;
  static_assert(kTileWidth * kRunsPerLine == kBlockThreads);
  __shared__ Tile<kTileRows> activations;
  __shared__ Tile<kTileWidth> weights;
  const Seat seat;
  const int line = threadIdx.x / kRunsPerLine;
  const int run = threadIdx.x % kRunsPerLine;
  const int64_t row_tiles = CeilDiv(product.m, kTileRows);
  const int64_t tiles = row_tiles * CeilDiv(product.n, kTileWidth);
#pragma unroll 1
  for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int64_t row = tile % row_tiles * kTileRows + seat.row;
    const int64_t column = tile / row_tiles * kTileWidth;
    SeatQuads sums = {};
#pragma unroll 1
    for (int64_t first = 0; first < product.k; first += kTileWidth) {
      const bool within = column + line < product.n && first + run * kRun < product.k;
      const Run widened = within ? Widen<kBits>(product, column + line, first + run * kRun) : Run{};
      const SeatQuads rows = {ReadActivations(product, row, first + 4 * seat.lane),
                              ReadActivations(product, row + 1, first + 4 * seat.lane)};
      __syncthreads();
#pragma unroll
      for (int q = 0; q < kRunQuads; ++q)
        weights.quads[line][run * kRunQuads + q] = widened.quads[q];
#pragma unroll
      for (int r = 0; r < kSeatRows; ++r) activations.quads[seat.row + r][seat.lane] = rows[r];
      __syncthreads();
      AddProductWithTransposed(seat, activations, weights, TileDepth(product.k, first), sums);
    }
#pragma unroll
    for (int i = 0; i < 4 * kSeatRows; ++i) {
      WriteSum(product, row + i / 4, column + seat.column(i % 4), sums[i / 4][i % 4]);
    }
  }
}

template <int kBits>
cudaError_t LaunchFor(cudaStream_t stream, const NBitsProduct& product) {
  if (product.m <= kMostStreamedRows) {
    const Teams teams(product.n, CeilDiv(product.k, kRun), 1);
    return Launch(StreamedKernel<kBits>, teams.grid(), stream, teams, product);
  }
  const Grid grid = {CeilDiv(product.m, kTileRows) * CeilDiv(product.n, kTileWidth)};
  return Launch(TiledKernel<kBits>, grid, stream, product);
}

}  // namespace

cudaError_t LaunchNBitsProduct(cudaStream_t stream, const NBitsProduct& product) {
  if (product.bits == 2) return LaunchFor<2>(stream, product);
  return product.bits == 4 ? LaunchFor<4>(stream, product) : LaunchFor<8>(stream, product);
}

}  // namespace tenon::cuda
