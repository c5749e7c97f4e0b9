#include "core/providers/cpu/gemm_simd.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/common/shape.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/providers/cpu/gemm_simd.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
//
#include "core/providers/cpu/vector_loop-inl.h"
#include "core/providers/cpu/vector_math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;

constexpr D d;
constexpr int64_t kLanes = hn::MaxLanes(d);
// A tile's sums, a row of B and an element of A must fit in the registers: 32, or 16 before
// AVX-512.
constexpr int64_t kPanelVectors = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 2 : 4;
constexpr int64_t kPanelWidth = kPanelVectors * kLanes;
constexpr int64_t kCacheLineBytes = 64;

// What is fetched ahead may lie past the end of its array, where no pointer may point.
HWY_INLINE uintptr_t AddressOf(const float* base, int64_t offset = 0) {
  return reinterpret_cast<uintptr_t>(base) + offset * sizeof(float);
}

// Into the second-level cache.
HWY_INLINE void Prefetch(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

template <FusedActivation kActivation>
HWY_INLINE V ActivateVector(V x) {
  if constexpr (kActivation == FusedActivation::kRelu) return Rectify(x);
  if constexpr (kActivation == FusedActivation::kGelu) return math::Gelu(d, x);
  return math::GeluTanh(d, x);
}

template <FusedActivation kActivation>
TENON_INTERLEAVE void ActivateAll(float* values, int64_t count) {
  ForEachVectorInterleaved(
      d, count,
      [=](int64_t i, auto part)
          HWY_ATTR { return ActivateVector<kActivation>(part.Load(d, values + i)); },
      [=](int64_t i, auto part, V result) HWY_ATTR { part.Store(result, d, values + i); });
}

void Activate(FusedActivation activation, float* values, int64_t count) {
  using enum FusedActivation;
  if (activation == kRelu) ActivateAll<kRelu>(values, count);
  if (activation == kGelu) ActivateAll<kGelu>(values, count);
  if (activation == kGeluTanh) ActivateAll<kGeluTanh>(values, count);
}

void Add(MatrixView x, MatrixView y, int64_t rows, int64_t columns, float* c,
         int64_t c_row_stride) {
  for (int64_t row = 0; row < rows; ++row, c += c_row_stride) {
    const float* const x_row = x.From(row, 0).data;
    const float* const y_row = y.From(row, 0).data;
    ForEachVector(d, columns, [=](int64_t i, auto part) HWY_ATTR {
      const V addend = y.column_stride == 0 ? hn::Set(d, *y_row) : part.Load(d, y_row + i);
      part.Store(hn::Add(part.Load(d, x_row + i), addend), d, c + i);
    });
  }
}

// At most kTileRows rows of a GemmBlock, and as a rule at most one panel.
struct Tile {
  int64_t depth;
  MatrixView a;
  const float* b;
  int64_t b_panel_stride;
  MatrixView initial;
  MatrixView bias;
  float* c;
  int64_t c_row_stride;
  bool rectify;
  uintptr_t prefetch;  // Moves on by `prefetch_step` bytes with each step in depth.
  int64_t prefetch_step;
};

// The sums start at zero and meet `initial` at the end: a sum that ran on through every depth block
// would have twice the rounding error.
//
// `kStep` is A's column stride if that is known. Above 1, it implies a row stride of 1. Such a tile
// has few lines to fetch ahead, and asks for them all at once, to keep its loop short.
template <int kRows, int kVectors, int kPanels = 1, int64_t kStep = 0>
void MultiplyTile(const Tile& tile) {
  V sums[kRows][kPanels * kVectors];
  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(16)
    for (int v = 0; v < kPanels * kVectors; ++v) sums[r][v] = hn::Zero(d);
  }

  const int64_t row_stride = kStep > 1 ? 1 : tile.a.row_stride;
  const int64_t step = kStep > 0 ? kStep : tile.a.column_stride;
  // Three rows from each pointer take no register but the stride's.
  const float* upper = tile.a.data;
  const float* lower = upper + (kRows > 3 ? 3 * row_stride : 0);
  uintptr_t prefetch = tile.prefetch;
  for (int64_t i = 0; kStep > 0 && i < tile.depth * tile.prefetch_step; i += kCacheLineBytes) {
    Prefetch(prefetch + i);
  }
  const float* const end = tile.b + tile.depth * kPanelWidth;
  // Unrolled by hand, this loop makes GCC spill a sum, and is a tenth slower.
  HWY_UNROLL(4)
  for (const float* b = tile.b; b != end;
       b += kPanelWidth, upper += step, lower += step, prefetch += tile.prefetch_step) {
    if constexpr (kStep == 0) Prefetch(prefetch);
    HWY_UNROLL(8)
    for (int p = 0; p < kPanels; ++p) {
      V b_row[kVectors];
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) {
        b_row[v] = hn::Load(d, b + p * tile.b_panel_stride + v * kLanes);
      }
      HWY_UNROLL(8)
      for (int r = 0; r < kRows; ++r) {
        const V a = hn::Set(d, kStep > 1 ? upper[r] : (r < 3 ? upper : lower)[r % 3 * row_stride]);
        HWY_UNROLL(8)
        for (int v = 0; v < kVectors; ++v) {
          V& sum = sums[r][p * kVectors + v];
          sum = hn::MulAdd(a, b_row[v], sum);
        }
      }
    }
  }

  const MatrixView initial = tile.initial;
  const MatrixView bias = tile.bias;
  const auto load = [](MatrixView matrix, int row, int vector) HWY_ATTR {
    const float* const from = matrix.data + row * matrix.row_stride;
    return matrix.column_stride == 0 ? hn::Set(d, *from) : hn::LoadU(d, from + vector * kLanes);
  };
  float* const c = tile.c;
  const int64_t c_row_stride = tile.c_row_stride;
  const bool rectify = tile.rectify;
  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(16)
    for (int v = 0; v < kPanels * kVectors; ++v) {
      V before = load(initial, r, v);
      if (bias.data != nullptr) before = hn::Add(before, load(bias, r, v));
      const V sum = hn::Add(before, sums[r][v]);
      hn::StoreU(rectify ? Rectify(sum) : sum, d, c + r * c_row_stride + v * kLanes);
    }
  }
}

template <size_t... kIndices>
constexpr auto TileTable(std::index_sequence<kIndices...> /*indices*/) {
  return std::array{&MultiplyTile<kIndices / kPanelVectors + 1, kIndices % kPanelVectors + 1>...};
}

HWY_INLINE void MultiplyVectors(const Tile& tile, int64_t rows, int64_t vectors) {
  static constexpr auto kTiles = TileTable(std::make_index_sequence<kTileRows * kPanelVectors>());
  kTiles[(rows - 1) * kPanelVectors + vectors - 1](tile);
}

// A tile that ends within a vector goes through a buffer, so that the kernels need no masks.
HWY_NOINLINE void MultiplyRaggedTile(const Tile& tile, int64_t rows, int64_t columns) {
  HWY_ALIGN float buffer[kTileRows][kPanelWidth];
  Tile buffered = tile;
  buffered.c = buffer[0];
  buffered.c_row_stride = kPanelWidth;
  if (tile.initial.column_stride != 0) {
    buffered.initial = {buffer[0], kPanelWidth, 1};
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t i = 0; i < columns; i += kLanes) {
        hn::Store(hn::LoadN(d, tile.initial.From(r, i).data, columns - i), d, &buffer[r][i]);
      }
    }
  }
  if (tile.bias.data != nullptr) {
    Add(buffered.initial, std::exchange(buffered.bias, {}), rows, columns, buffer[0], kPanelWidth);
  }
  MultiplyVectors(buffered, rows, DivideRoundingUp(columns, kLanes));
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t i = 0; i < columns; i += kLanes) {
      hn::StoreN(hn::Load(d, &buffer[r][i]), d, tile.c + r * tile.c_row_stride + i, columns - i);
    }
  }
}

HWY_INLINE void MultiplyColumns(const Tile& tile, int64_t rows, int64_t columns) {
  if (columns % kLanes == 0) {
    MultiplyVectors(tile, rows, columns / kLanes);
  } else {
    MultiplyRaggedTile(tile, rows, columns);
  }
}

// A last panel of at most this many columns is done a column at a time.
constexpr int64_t kLoneColumns = 2;

// A last column or two, as in a plane of 7x7, would leave most lanes idle. If A is packed, its rows
// go in the lanes instead.
void MultiplyColumn(const Tile& tile, int64_t rows, int64_t column) {
  constexpr hn::CappedTag<float, 8> d8;
  const auto add = [&](int64_t k, auto a, auto sum) HWY_ATTR {
    return hn::MulAdd(a, hn::Set(d8, tile.b[k * kPanelWidth + column]), sum);
  };
  const auto at = [&](int64_t k) { return tile.a.data + k * tile.a.column_stride; };
  // Four chains hide the latency. Surplus lanes run into the next step, which the last one lacks.
  hn::Vec<decltype(d8)> chains[4] = {hn::Zero(d8), hn::Zero(d8), hn::Zero(d8), hn::Zero(d8)};
  int64_t k = 0;
  for (; k + 4 < tile.depth; k += 4) {
    Prefetch(tile.prefetch + k * tile.prefetch_step);
    HWY_UNROLL(4)
    for (int i = 0; i < 4; ++i) chains[i] = add(k + i, hn::LoadU(d8, at(k + i)), chains[i]);
  }
  auto total = hn::Add(hn::Add(chains[0], chains[1]), hn::Add(chains[2], chains[3]));
  for (; k < tile.depth; ++k) total = add(k, hn::LoadN(d8, at(k), kTileRows), total);

  float sums[8];
  hn::StoreU(total, d8, sums);
  for (int64_t r = 0; r < rows; ++r) {
    float before = *tile.initial.From(r, column).data;
    if (tile.bias.data != nullptr) before += *tile.bias.From(r, column).data;
    const float sum = before + sums[r];
    tile.c[r * tile.c_row_stride + column] = tile.rectify && sum < 0 ? 0 : sum;
  }
}

// For 2 to PanelsAbreast(rows) whole panels.
HWY_INLINE void MultiplyPanels(const Tile& tile, int64_t rows, int64_t panels) {
  constexpr int kWhole = kPanelVectors;
  static constexpr void (*kTiles[3][3])(const Tile&) = {
      {MultiplyTile<1, kWhole, 2>, MultiplyTile<1, kWhole, 3>, MultiplyTile<1, kWhole, 4>},
      {MultiplyTile<2, kWhole, 2>, MultiplyTile<2, kWhole, 3>},
      {MultiplyTile<3, kWhole, 2>}};
  static_assert(PanelsAbreast(1) == 4 && PanelsAbreast(2) == 3 && PanelsAbreast(3) == 2 &&
                PanelsAbreast(4) == 1);
  kTiles[rows - 1][panels - 2](tile);
}

// The processor's own prefetcher feeds a few long streams best, and asking for lines as well only
// slows it. So the tiles ask for one that they have already.
void StreamWeights(const GemmBlock& block, Tile tile) {
  const MatrixView initial = tile.initial;
  tile.prefetch = AddressOf(block.c);
  for (int64_t column = 0; column < block.columns;) {
    const int64_t rest = block.columns - column;
    const int64_t panels = std::clamp<int64_t>(rest / kPanelWidth, 1, PanelsAbreast(block.rows));
    tile.b = block.b + column / kPanelWidth * block.b_panel_stride;
    tile.initial = initial.From(0, column);
    if (block.bias.data != nullptr) tile.bias = block.bias.From(0, column);
    tile.c = block.c + column;
    if (panels > 1) {
      MultiplyPanels(tile, block.rows, panels);
    } else {
      MultiplyColumns(tile, block.rows, std::min(rest, kPanelWidth));
    }
    column += panels * kPanelWidth;
  }
}

using TileRoutine = void (*)(const Tile&);

// For whole tiles, where nearly all the work is.
TileRoutine WholeTileRoutine(const Tile& tile) {
  constexpr int64_t kMostLinesAtOnce = 16;
  if (tile.depth * tile.prefetch_step > kMostLinesAtOnce * kCacheLineBytes) {
    return MultiplyTile<kTileRows, kPanelVectors>;
  }
  if (tile.a.column_stride == 1) return MultiplyTile<kTileRows, kPanelVectors, 1, 1>;
  if (tile.a.row_stride == 1 && tile.a.column_stride == kTileRows) {
    return MultiplyTile<kTileRows, kPanelVectors, 1, kTileRows>;
  }
  return MultiplyTile<kTileRows, kPanelVectors>;
}

// The outer loop runs over the weights, so that each is read from memory once, and the inner one
// over the other factor, which is in cache. The inner loop's tiles share the job of fetching the
// weights of the next round.
void SweepTiles(const GemmBlock& block, Tile tile) {
  const int64_t strips = DivideRoundingUp(block.rows, kTileRows);
  const int64_t panels = DivideRoundingUp(block.columns, kPanelWidth);
  const bool by_panel = block.weights == Weights::kB;
  const int64_t rounds = by_panel ? panels : strips;
  const int64_t tiles = by_panel ? strips : panels;
  const float* const weights = by_panel ? block.b : block.a.data;
  const int64_t weights_stride = by_panel ? block.b_panel_stride : block.a_strip_stride;
  const int64_t weights_row_bytes = (by_panel ? kPanelWidth : kTileRows) * sizeof(float);

  const MatrixView initial = tile.initial;
  if (block.weights != Weights::kNeither) {
    tile.prefetch_step = std::min(DivideRoundingUp(weights_row_bytes, tiles), kCacheLineBytes);
  }
  // Even with nothing to fetch, the address must be mapped, or each try walks the page tables.
  const float* const next_weights = block.next_weights ? block.next_weights : weights;
  const TileRoutine multiply_whole = WholeTileRoutine(tile);
  for (int64_t round = 0; round < rounds; ++round) {
    tile.prefetch =
        AddressOf(round + 1 < rounds ? weights + (round + 1) * weights_stride : next_weights);
    for (int64_t i = 0; i < tiles; ++i, tile.prefetch += tile.prefetch_step * block.depth) {
      const int64_t strip = by_panel ? i : round;
      const int64_t panel = by_panel ? round : i;
      const int64_t row = strip * kTileRows;
      const int64_t column = panel * kPanelWidth;
      const int64_t rows = std::min(kTileRows, block.rows - row);
      const int64_t columns = std::min(kPanelWidth, block.columns - column);
      tile.a.data = block.a.data + strip * block.a_strip_stride;
      tile.b = block.b + panel * block.b_panel_stride;
      tile.initial = initial.From(row, column);
      if (block.bias.data != nullptr) tile.bias = block.bias.From(row, column);
      tile.c = block.c + row * block.c_row_stride + column;
      if (rows == kTileRows && columns == kPanelWidth) {
        multiply_whole(tile);
      } else if (block.weights == Weights::kA && columns <= kLoneColumns && kLanes >= kTileRows) {
        for (int64_t lone = 0; lone < columns; ++lone) MultiplyColumn(tile, rows, lone);
      } else {
        MultiplyColumns(tile, rows, columns);
      }
    }
  }
}

void Multiply(const GemmBlock& block) {
  static constexpr float kZero = 0;
  const Tile tile = {.depth = block.depth,
                     .a = block.a,
                     .b_panel_stride = block.b_panel_stride,
                     .initial = block.initial.data ? block.initial : MatrixView{&kZero},
                     .c_row_stride = block.c_row_stride,
                     .rectify = block.activation == FusedActivation::kRelu};
  if (StreamsWeights(block.weights, block.rows)) {
    StreamWeights(block, tile);
  } else {
    SweepTiles(block, tile);
  }

  if (block.activation == FusedActivation::kNone || tile.rectify) return;
  for (int64_t row = 0; row < block.rows; ++row) {
    Activate(block.activation, block.c + row * block.c_row_stride, block.columns);
  }
}

// Writes four columns of four elements, which lie `from_stride` apart, as rows.
HWY_INLINE void Transpose4x4(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  const hn::FixedTag<float, 4> d4;
  const auto c0 = hn::LoadU(d4, from);
  const auto c1 = hn::LoadU(d4, from + from_stride);
  const auto c2 = hn::LoadU(d4, from + 2 * from_stride);
  const auto c3 = hn::LoadU(d4, from + 3 * from_stride);
  const auto top02 = hn::InterleaveLower(d4, c0, c2);
  const auto top13 = hn::InterleaveLower(d4, c1, c3);
  const auto bottom02 = hn::InterleaveUpper(d4, c0, c2);
  const auto bottom13 = hn::InterleaveUpper(d4, c1, c3);
  hn::StoreU(hn::InterleaveLower(d4, top02, top13), d4, to);
  hn::StoreU(hn::InterleaveUpper(d4, top02, top13), d4, to + to_stride);
  hn::StoreU(hn::InterleaveLower(d4, bottom02, bottom13), d4, to + 2 * to_stride);
  hn::StoreU(hn::InterleaveUpper(d4, bottom02, bottom13), d4, to + 3 * to_stride);
}

// One panel, from a matrix with any strides and at most `width` columns.
void PackPanel(MatrixView matrix, int64_t rows, int64_t columns, int64_t width, float* panel) {
  if (columns < width) std::fill_n(panel, rows * width, 0.0F);
  const int64_t square_rows = matrix.row_stride == 1 && columns >= 4 ? rows / 4 * 4 : 0;
  for (int64_t next = 0; next < columns && square_rows > 0; next += 4) {
    const int64_t column = std::min(next, columns - 4);  // The last four may overlap the others.
    const float* const from = matrix.From(0, column).data;
    for (int64_t row = 0; row < square_rows; row += 4) {
      // The processor cannot foresee the jump to other columns. A cache line lasts four squares, so
      // the four columns after the next four take turns.
      Prefetch(AddressOf(from, (8 + row / 4 % 4) * matrix.column_stride + row));
      Transpose4x4(from + row, matrix.column_stride, panel + row * width + column, width);
    }
  }
  for (int64_t row = square_rows; row < rows; ++row) {
    for (int64_t i = 0; i < columns; ++i) panel[row * width + i] = *matrix.From(row, i).data;
  }
}

template <typename T>
HWY_INLINE void PackRows(const T* matrix, int64_t row_stride, int64_t rows, int64_t columns,
                         int64_t panel_stride, float* panels) {
  const hn::Rebind<T, D> dt;
  const auto widen = [](hn::Vec<decltype(dt)> v) HWY_ATTR {
    if constexpr (hwy::IsSame<T, float>()) {
      return v;
    } else {
      return hn::PromoteTo(d, v);
    }
  };
  for (int64_t row = 0; row < rows; ++row) {
    const T* from = matrix + row * row_stride;
    float* to = panels + row * kPanelWidth;
    int64_t rest = columns;
    for (; rest >= kPanelWidth; rest -= kPanelWidth, from += kPanelWidth, to += panel_stride) {
      for (int64_t i = 0; i < kPanelWidth; i += kLanes) {
        hn::Store(widen(hn::LoadU(dt, from + i)), d, to + i);
      }
    }
    for (int64_t i = 0; rest > 0 && i < kPanelWidth; i += kLanes) {
      hn::Store(i < rest ? widen(hn::LoadN(dt, from + i, rest - i)) : hn::Zero(d), d, to + i);
    }
  }
}

void Pack(MatrixView matrix, int64_t rows, int64_t columns, int64_t width, int64_t panel_stride,
          float* panels) {
  if (matrix.column_stride == 1 && width == kPanelWidth) {
    return PackRows(matrix.data, matrix.row_stride, rows, columns, panel_stride, panels);
  }
  for (int64_t column = 0; column < columns; column += width, panels += panel_stride) {
    PackPanel(matrix.From(0, column), rows, std::min(width, columns - column), width, panels);
  }
}

void PackNarrow(DataType type, const void* matrix, int64_t row_stride, int64_t rows,
                int64_t columns, float* panels) {
  const auto pack = [&](const auto* elements) HWY_ATTR {
    PackRows(elements, row_stride, rows, columns, rows * kPanelWidth, panels);
  };
  if (type == DataType::kFloat16) return pack(static_cast<const hwy::float16_t*>(matrix));
  pack(static_cast<const hwy::bfloat16_t*>(matrix));
}

}  // namespace

const GemmRoutines* GemmRoutinesOfTarget() {
  static constexpr GemmRoutines kRoutines = {kLanes,     kPanelWidth, Multiply, Pack,
                                             PackNarrow, Activate,    Add};
  return &kRoutines;
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(GemmRoutinesOfTarget);

const GemmRoutines& ChooseGemmRoutines() { return *HWY_DYNAMIC_DISPATCH(GemmRoutinesOfTarget)(); }

}  // namespace tenon::cpu
#endif
