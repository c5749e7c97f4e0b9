// A block takes a tile of the queries that read one head of keys, and goes through the keys a tile
// at a time with a running softmax. In decoding there are too few such tiles to fill the device, so
// the keys are cut into chunks as well, whose partial sums a second kernel merges.

#include <algorithm>
#include <cfloat>

#include "core/providers/cuda/attention.h"
#include "core/providers/cuda/attention_sequence.cuh"
#include "core/providers/cuda/team.cuh"
#include "core/providers/cuda/tile.cuh"

namespace tenon::cuda {
namespace {

// The tiles' widths of a head that a block holds at once. Larger values take layers of the grid.
constexpr int kHeldTiles = 2;
constexpr int kHeldWidth = kHeldTiles * kTileWidth;

// The highest of no scores. Being finite, it gives hidden keys a weight of zero and not NaN.
constexpr float kNoScore = -FLT_MAX;

// How the work is dealt out. A group is all the queries that read one head of keys, and its rows go
// through the heads fastest, so that neighbours see nearly the same keys.
struct Work {
  int64_t groups;
  int64_t group_heads;
  int64_t group_rows;
  int64_t tiles;   // Of a group's rows.
  int64_t chunks;  // Of the keys.
  // If there are several chunks, each row has for each: its sums, its highest score and its weight.
  float* partials;
};

int64_t MostChunks(const AttentionSizes& sizes) {
  constexpr int64_t kEnoughBlocks = 512;
  constexpr int64_t kMost = 32;
  const int64_t groups = sizes.batch * sizes.kv_heads;
  if (groups == 0 || sizes.group() * sizes.queries > kTileRows) return 1;
  return std::min(CeilDiv(kEnoughBlocks, groups), kMost);
}

// One query of one head.
struct Row {
  Row() = default;
  __device__ Row(const AttentionProblem& problem, const Work& work, int64_t group, int64_t row)
      : head(group % problem.sizes.kv_heads * work.group_heads + row % work.group_heads),
        query(row / work.group_heads) {}

  int64_t head;
  int64_t query;
};

// What the weighted sum of a row's values becomes in the output.
class Normalizer {
 public:
  __device__ Normalizer(const AttentionProblem& problem, const Row& row, float highest,
                        float weight) {
    float shrink = 1;
    if (problem.has_sinks) {
      const float sink = problem.sinks.data != nullptr ? Read(problem.sinks, row.head) : 0;
      const float top = fmaxf(highest, sink);
      shrink = expf(highest - top);
      weight = weight * shrink + expf(sink - top);
    }
    const ScoreRule::Zeros zeros = problem.rule.zeros;
    zeros_ = (zeros != ScoreRule::Zeros::kNever && weight == 0) ||
             (zeros == ScoreRule::Zeros::kIfNaN && weight != weight);
    factor_ = shrink / weight;
  }

  __device__ float operator()(float sum) const { return zeros_ ? 0 : sum * factor_; }

 private:
  float factor_;
  bool zeros_;
};

template <typename Combine>
__device__ float OverLanes(float value, Combine combine) {
#pragma unroll
  for (int distance = kTileLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, ExchangeLanes(value, distance));
  }
  return value;
}

struct SharedTiles {
  Tile<kTileRows> queries[kHeldTiles];
  Tile<kTileWidth> lines;  // Keys, and then values.
  Tile<kTileRows> weights;
};

// One thread's share of one block's task. The whole block must call each public method.
class Attender {
 public:
  __device__ Attender(const AttentionProblem& problem, const Work& work, int64_t task,
                      SharedTiles& tiles)
      : problem_(problem),
        work_(work),
        tiles_(tiles),
        chunk_(task % work.chunks),
        // Under a causal mask the last rows take longest, so they go first.
        first_row_((work.tiles - 1 - task / work.chunks % work.tiles) * kTileRows),
        group_(task / work.chunks / work.tiles),
        kv_head_(group_ % problem.sizes.kv_heads),
        sequence_(problem, group_ / problem.sizes.kv_heads),
        row_count_(PackCount<kTileRows>(work.group_rows, first_row_)) {
#pragma unroll
    for (int r = 0; r < kSeatRows; ++r) {
      // A seat past the last row repeats it, and writes nothing.
      rows_[r] = Row(problem, work, group_, first_row_ + Min()(seat_.row + r, row_count_ - 1));
    }
  }

  __device__ void Attend() {
    const int64_t first = sequence_.FirstKey(first_row_ / work_.group_heads);
    const int64_t last = sequence_.EndOfKeys((first_row_ + row_count_ - 1) / work_.group_heads);
    const int64_t chunk_keys = CeilDiv(last - first, work_.chunks * kTileWidth) * kTileWidth;
    const int64_t begin = first + chunk_ * chunk_keys;
    end_ = Min()(begin + chunk_keys, last);
#pragma unroll 1
    for (int64_t key = begin; key < end_; key += kTileWidth) {
      // Asked for now, so that they arrive while the scores are worked out.
      Lines values = ReadLines(problem_.values, problem_.sizes.value_size, key, FirstColumn(0));
      SeatQuads scores = {};
      Score(key, key == begin, scores);
      if (busy()) Weigh(key, scores);
#pragma unroll
      for (int t = 0; t < kHeldTiles; ++t) {
        if (FirstColumn(t) >= problem_.sizes.value_size) break;
        if (t > 0)
          values = ReadLines(problem_.values, problem_.sizes.value_size, key, FirstColumn(t));
        __syncthreads();
        Share(values);
        __syncthreads();
        if (busy()) AddProduct(seat_, tiles_.weights, tiles_.lines, TileDepth(end_, key), sums_[t]);
      }
    }
  }

  __device__ void Write() const {
    if (!busy()) return;
    const int64_t size = problem_.sizes.value_size;
#pragma unroll
    for (int r = 0; r < kSeatRows; ++r) {
      const float weight = OverLanes(weights_[r], Add());
      if (seat_.row + r >= row_count_) continue;
      const Row& row = rows_[r];
      const int64_t number = group_ * work_.group_rows + first_row_ + seat_.row + r;
      const int64_t partial = (number * work_.chunks + chunk_) * (size + 2);
      if (work_.chunks > 1 && seat_.lane == 0 && blockIdx.y == 0) {
        work_.partials[partial + size] = highest_[r];
        work_.partials[partial + size + 1] = weight;
      }
      const Normalizer normalize(problem_, row, highest_[r], weight);
      const int64_t at = OffsetOf(problem_.output, sequence_.index(), row.head, row.query);
#pragma unroll
      for (int t = 0; t < kHeldTiles; ++t) {
        const int64_t column = FirstColumn(t) + 4 * seat_.lane;
        if (work_.chunks > 1) {
          WriteQuad({work_.partials}, partial, size, column, sums_[t][r]);
        } else {
          WriteQuad(problem_.output, at, size, column, Map(normalize, sums_[t][r]));
        }
      }
    }
  }

 private:
  struct Lines {
    Quad quads[4];
  };

  // Whether this thread's warp has any row.
  __device__ bool busy() const { return seat_.warp_row() < row_count_; }
  __device__ static int64_t FirstColumn(int tile) {
    return int64_t{blockIdx.y} * kHeldWidth + tile * kTileWidth;
  }

  // This thread's share of a tile of keys or values. Zeros past the last.
  __device__ Lines ReadLines(const Heads& heads, int64_t size, int64_t key, int64_t column) const {
    return WithElements(heads, [&](auto* data) {
      Lines lines = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int64_t position = key + seat_.line_to_fill(i);
        if (position >= end_) break;
        lines.quads[i] =
            ReadQuad(data + OffsetOf(heads, sequence_.RowOf(heads, position), kv_head_, position),
                     heads.element, size, column + 4 * seat_.lane);
      }
      return lines;
    });
  }

  __device__ void Share(const Lines& lines) const {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      tiles_.lines.quads[seat_.line_to_fill(i)][seat_.lane] = lines.quads[i];
  }

  __device__ void Score(int64_t key, bool first_tile, SeatQuads& scores) const {
    const int64_t size = problem_.sizes.key_size;
#pragma unroll 1
    for (int64_t column = 0; column < size; column += kTileWidth) {
      Tile<kTileRows>& queries = tiles_.queries[column / kTileWidth % kHeldTiles];
      const Lines keys = ReadLines(problem_.keys, size, key, column);
      __syncthreads();
      if (busy() && (first_tile || size > kHeldWidth)) ShareQueries(column, queries);
      Share(keys);
      __syncthreads();
      if (busy()) {
        AddProductWithTransposed(seat_, queries, tiles_.lines, TileDepth(size, column), scores);
      }
    }
  }

  __device__ void ShareQueries(int64_t column, Tile<kTileRows>& queries) const {
#pragma unroll
    for (int r = 0; r < kSeatRows; ++r) {
      const Quad quad = sequence_.ReadToken(problem_.queries, rows_[r].head, rows_[r].query,
                                            problem_.sizes.key_size, column + 4 * seat_.lane, true);
      queries.quads[seat_.row + r][seat_.lane] =
          Map([&](float element) { return element * problem_.scale; }, quad);
    }
  }

  __device__ float Masked(const Row& row, int64_t key, float score) const {
    const auto at = [&](const Heads& mask) {
      return OffsetOf(mask, sequence_.index(), row.head, row.query) + key * mask.element;
    };
    const ScoreRule& rule = problem_.rule;
    if (rule.softcap > 0) score = rule.softcap * tanhf(score / rule.softcap);
    const auto* keep = static_cast<const uint8_t*>(problem_.keep.data);
    if (keep != nullptr && keep[at(problem_.keep)] == 0) score = rule.fill;
    return problem_.bias.data != nullptr ? score + Read(problem_.bias, at(problem_.bias)) : score;
  }

  // Turns scores into shared weights, and shrinks what was summed under a lower highest score.
  __device__ void Weigh(int64_t first_key, SeatQuads& scores) {
    const auto higher = [](float a, float b) { return fmaxf(a, b); };
#pragma unroll
    for (int r = 0; r < kSeatRows; ++r) {
      const int64_t begin = sequence_.FirstKey(rows_[r].query);
      const int64_t end = Min()(sequence_.EndOfKeys(rows_[r].query), end_);
      float highest = highest_[r];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int64_t key = first_key + seat_.column(i);
        scores[r][i] = key >= begin && key < end ? Masked(rows_[r], key, scores[r][i]) : -INFINITY;
        highest = higher(highest, scores[r][i]);
      }
      highest = OverLanes(highest, higher);
      const float shrink = expf(highest_[r] - highest);
      highest_[r] = highest;
      weights_[r] *= shrink;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float weight = expf(scores[r][i] - highest);
        tiles_.weights.quads[seat_.row + r][seat_.column(i) / 4][seat_.column(i) % 4] = weight;
        weights_[r] += weight;
#pragma unroll
        for (int t = 0; t < kHeldTiles; ++t) sums_[t][r][i] *= shrink;
      }
    }
  }

  const AttentionProblem& problem_;
  const Work& work_;
  SharedTiles& tiles_;
  const Seat seat_;
  const int64_t chunk_;
  const int64_t first_row_;
  const int64_t group_;
  const int64_t kv_head_;
  const Sequence sequence_;
  const int row_count_;
  int64_t end_ = 0;  // Of the chunk's keys.
  Row rows_[kSeatRows];
  float highest_[kSeatRows] = {kNoScore, kNoScore};
  float weights_[kSeatRows] = {};  // Of this lane's keys.
  SeatQuads sums_[kHeldTiles] = {};
};

__global__ void __launch_bounds__(kBlockThreads)
    AttendKernel(const __grid_constant__ AttentionProblem problem,
                 const __grid_constant__ Work work) {
  __shared__ SharedTiles tiles;
  const int64_t tasks = work.groups * work.tiles * work.chunks;
#pragma unroll 1
  for (int64_t task = blockIdx.x; task < tasks; task += gridDim.x) {
    Attender attender(problem, work, task, tiles);
    attender.Attend();
    attender.Write();
  }
}

__global__ void MergeKernel(const __grid_constant__ AttentionProblem problem,
                            const __grid_constant__ Work work) {
  const int64_t size = problem.sizes.value_size;
  ForEachIndex(work.groups * work.group_rows * size, [&](int64_t index) {
    const int64_t number = index / size;
    const int64_t column = index % size;
    const float* const partials = work.partials + number * work.chunks * (size + 2);
    float highest = kNoScore;
    for (int64_t chunk = 0; chunk < work.chunks; ++chunk) {
      highest = fmaxf(highest, partials[chunk * (size + 2) + size]);
    }
    float sum = 0;
    float weight = 0;
    for (int64_t chunk = 0; chunk < work.chunks; ++chunk) {
      const float* const partial = partials + chunk * (size + 2);
      const float shrink = expf(partial[size] - highest);
      sum += partial[column] * shrink;
      weight += partial[size + 1] * shrink;
    }
    const int64_t group = number / work.group_rows;
    const Row row(problem, work, group, number % work.group_rows);
    const int64_t at =
        OffsetOf(problem.output, group / problem.sizes.kv_heads, row.head, row.query);
    Write(problem.output, at + column, Normalizer(problem, row, highest, weight)(sum));
  });
}

}  // namespace

size_t AttentionScratchBytes(const AttentionSizes& sizes) {
  const int64_t chunks = MostChunks(sizes);
  if (chunks == 1) return 0;
  return sizes.batch * sizes.heads * sizes.queries * chunks * (sizes.value_size + 2) *
         sizeof(float);
}

cudaError_t LaunchAttention(cudaStream_t stream, const AttentionProblem& problem, void* scratch) {
  // Up to here, the merge would cost more than it saves.
  constexpr int64_t kMostUncutKeys = 2 * kTileWidth;
  const AttentionSizes& sizes = problem.sizes;
  const int64_t outputs = sizes.batch * sizes.heads * sizes.queries * sizes.value_size;
  if (outputs == 0) return cudaSuccess;
  const int64_t keys = problem.extents.limit;
  const Work work = {
      .groups = sizes.batch * sizes.kv_heads,
      .group_heads = sizes.group(),
      .group_rows = sizes.group() * sizes.queries,
      .tiles = CeilDiv(sizes.group() * sizes.queries, kTileRows),
      .chunks = keys <= kMostUncutKeys ? 1 : std::min(MostChunks(sizes), CeilDiv(keys, kTileWidth)),
      .partials = static_cast<float*>(scratch)};
  const Grid grid = {.blocks = work.groups * work.tiles * work.chunks,
                     .layers = static_cast<int>(CeilDiv(sizes.value_size, kHeldWidth))};
  const cudaError_t error = Launch(AttendKernel, grid, stream, problem, work);
  if (error != cudaSuccess || work.chunks == 1) return error;
  return Launch(MergeKernel, GridOfThreads(outputs), stream, problem, work);
}

}  // namespace tenon::cuda
