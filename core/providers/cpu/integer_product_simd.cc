#include "core/providers/cpu/integer_product_simd.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <utility>

#include "core/providers/cpu/gemm_simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/providers/cpu/integer_product_simd.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
//
#include "core/providers/cpu/vector_loop-inl.h"
#include "core/providers/cpu/vector_math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<float> df;
constexpr hn::ScalableTag<int32_t> d32;
constexpr hn::ScalableTag<int16_t> d16;
constexpr hn::Full128<uint8_t> d128;
using Floats = hn::Vec<decltype(df)>;
using Ints = hn::Vec<decltype(d32)>;
using Shorts = hn::Vec<decltype(d16)>;

constexpr int64_t kLanes = hn::MaxLanes(d32);
constexpr int64_t kPanelWidth = 2 * kLanes;
static_assert(kPanelWidth <= kWidestIntegerPanel);

int32_t Widen(const uint8_t* bytes, int64_t count, uint8_t flip, int16_t zero, int16_t* out) {
  const hn::Rebind<uint8_t, decltype(d16)> d8;
  Ints sums = hn::Zero(d32);
  ForEachVector(d16, count, [&](int64_t i, auto part) HWY_ATTR {
    const Shorts wide = hn::PromoteTo(d16, hn::Xor(part.Load(d8, bytes + i), hn::Set(d8, flip)));
    const Shorts centred = part.ZeroUnused(d16, hn::Sub(wide, hn::Set(d16, zero)));
    part.Store(centred, d16, out + i);
    sums = hn::Add(sums, hn::WidenMulPairwiseAdd(d32, centred, hn::Set(d16, 1)));
  });
  return hn::ReduceSum(d32, sums);
}

void Pack(const uint8_t* matrix, int64_t row_stride, int64_t rows, int64_t columns, uint8_t flip,
          int8_t* panel) {
  const hn::Rebind<uint8_t, decltype(d16)> d8;
  auto* const out = reinterpret_cast<uint8_t*>(panel);
  const auto load = [&](int64_t row) HWY_ATTR {
    if (row >= rows) return hn::Zero(d8);
    const uint8_t* const from = matrix + row * row_stride;
    // Bytes past the last column do no harm, unless they also lie past the last row.
    const bool whole = (rows - 1 - row) * row_stride + columns >= kPanelWidth;
    return hn::Xor(whole ? hn::LoadU(d8, from) : hn::LoadN(d8, from, columns), hn::Set(d8, flip));
  };
  for (int64_t row = 0; row < rows; row += 2) {
    hn::StoreInterleaved2(load(row), load(row + 1), d8, out + row * kPanelWidth);
  }
}

// How to get one tap of 16 windows out of a plane: as a few loads of 16 bytes, each shuffled into
// its lanes. That serves any stride and dilation, and rows of any width.
class TapShuffles {
 public:
  static constexpr int64_t kBytes = 16;
  using Offsets = std::array<int64_t, kBytes>;  // In a plane; negative on padding.

  TapShuffles(const Offsets& offsets, int64_t plane_size, uint8_t padding) {
    for (int64_t lane = 0; lane < kBytes; ++lane) {
      const int64_t offset = offsets[lane];
      padding_[lane] = offset < 0 ? padding : 0;
      if (offset < 0) continue;
      // Offsets rise, except where the windows of two rows or slices overlap.
      if (count_ == 0 || offset < starts_[count_ - 1] || offset >= starts_[count_ - 1] + kBytes) {
        starts_[count_] = std::max<int64_t>(std::min(offset, plane_size - kBytes), 0);
        picks_[count_++].fill(kNoByte);
      }
      picks_[count_ - 1][lane] = offset - starts_[count_ - 1];
    }
  }

  template <typename Part>
  HWY_INLINE void Gather(const BytePlanes& planes, int64_t plane_size, Part part, uint8_t* out,
                         int64_t out_stride) const {
    const int count = count_;
    const uint8_t* plane = planes.data;
    for (int64_t left = planes.channels; left > 0; --left, plane += plane_size, out += out_stride) {
      auto bytes = hn::LoadU(d128, padding_.data());
      for (int i = 0; i < count; ++i) {
        bytes = hn::Or(bytes, hn::TableLookupBytesOr0(part.Load(d128, plane + starts_[i]),
                                                      hn::LoadU(d128, picks_[i].data())));
      }
      hn::StoreU(bytes, d128, out);
    }
  }

 private:
  static constexpr uint8_t kNoByte = 0x80;

  int count_ = 0;
  Offsets starts_;
  std::array<std::array<uint8_t, kBytes>, kBytes> picks_;
  std::array<uint8_t, kBytes> padding_;
};

void GatherPatches(const Window& window, const BytePlanes& planes, IndexRange outputs,
                   uint8_t* patches) {
  constexpr int64_t kBytes = TapShuffles::kBytes;
  const auto& [depth, height, width] = window.axes;
  const int64_t plane_size = window.input_size();
  const int64_t stride = window.taps() * kWidestIntegerPanel;
  const auto is_inside = [](int64_t position, const WindowAxis& axis) {
    return static_cast<uint64_t>(position) < static_cast<uint64_t>(axis.input);
  };
  for (int64_t first = outputs.begin; first < outputs.end; first += kBytes, patches += kBytes) {
    std::array<std::array<int64_t, kMaxWindowRank>, kBytes> positions;
    for (int64_t lane = 0; lane < kBytes; ++lane) {
      positions[lane] = window.Coordinates(std::min(first + lane, outputs.end - 1));
    }
    uint8_t* out = patches;
    for (int64_t row_tap = 0; row_tap < depth.kernel * height.kernel; ++row_tap) {
      const int64_t z_tap = row_tap / height.kernel;
      const int64_t y_tap = row_tap % height.kernel;
      TapShuffles::Offsets rows;
      for (int64_t lane = 0; lane < kBytes; ++lane) {
        const int64_t z = depth.InputAt(positions[lane][0], z_tap);
        const int64_t y = height.InputAt(positions[lane][1], y_tap);
        const bool inside = is_inside(z, depth) && is_inside(y, height);
        rows[lane] = inside ? (z * height.input + y) * width.input : -1;
      }
      for (int64_t x_tap = 0; x_tap < width.kernel; ++x_tap, out += kWidestIntegerPanel) {
        TapShuffles::Offsets offsets;
        for (int64_t lane = 0; lane < kBytes; ++lane) {
          const int64_t x = width.InputAt(positions[lane][2], x_tap);
          offsets[lane] = rows[lane] >= 0 && is_inside(x, width) ? rows[lane] + x : -1;
        }
        const TapShuffles shuffles(offsets, plane_size, planes.padding);
        if (plane_size >= kBytes) {
          shuffles.Gather(planes, plane_size, WholeVector(), out, stride);
        } else {
          shuffles.Gather(planes, plane_size, FirstLanes{static_cast<size_t>(plane_size)}, out,
                          stride);
        }
      }
    }
  }
}

// The sums of a tile, without B's zero points, as [kRows, kPanelWidth].
template <int kRows, int kVectors>
void MultiplyTile(const int16_t* a, const int8_t* b, int64_t depth, int32_t* out) {
  const hn::Rebind<int8_t, decltype(d16)> d8;
  Ints sums[kRows][kVectors];
  HWY_UNROLL(16)
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(d32);

  for (const int16_t* const end = a + depth; a < end; a += 2, b += 2 * kPanelWidth) {
    Shorts b_pairs[kVectors];
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) {
      b_pairs[v] = hn::PromoteTo(d16, hn::LoadU(d8, b + 2 * v * kLanes));
    }
    HWY_UNROLL(8)
    for (int r = 0; r < kRows; ++r) {
      int32_t pair;
      std::memcpy(&pair, a + r * depth, sizeof(pair));
      const Shorts a_pair = hn::BitCast(d16, hn::Set(d32, pair));
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::Add(sums[r][v], hn::WidenMulPairwiseAdd(d32, a_pair, b_pairs[v]));
      }
    }
  }

  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    hn::Store(sums[r][0], d32, out + r * kPanelWidth);
    hn::Store(kVectors > 1 ? sums[r][kVectors - 1] : hn::Zero(d32), d32,
              out + r * kPanelWidth + kLanes);
  }
}

template <size_t... kIndices>
constexpr auto TileTable(std::index_sequence<kIndices...> /*indices*/) {
  return std::array{&MultiplyTile<kIndices / 2 + 1, kIndices % 2 + 1>...};
}

// Copies the rows of a tile to C, from `first_row` on.
template <typename T>
HWY_INLINE void StoreTile(const T* tile, const IntegerProduct& product, int64_t first_row,
                          int64_t rows) {
  const int64_t stride = product.c_row_bytes;
  std::byte* const c = product.c + first_row * stride;
  const auto copy = [&](int64_t columns) {
    for (int64_t r = 0; r < rows; ++r) {
      std::memcpy(c + r * stride, tile + r * kPanelWidth, columns * sizeof(T));
    }
  };
  // A copy of a known size needs no call.
  product.columns == kPanelWidth ? copy(kPanelWidth) : copy(product.columns);
}

HWY_INLINE void FinishTile(int32_t* sums, const IntegerProduct& product, int64_t first_row,
                           int64_t rows) {
  const IntegerResult& result = product.result;
  const ColumnTerms& columns = *product.column_terms;
  HWY_ALIGN float reals[kTileRows * kPanelWidth];
  for (int64_t r = 0; r < rows; ++r) {
    const RowTerms row = product.row_terms[first_row + r];
    HWY_UNROLL(2)
    for (int64_t i = 0; i < kPanelWidth; i += kLanes) {
      const int64_t at = r * kPanelWidth + i;
      const Ints sum = hn::NegMulAdd(hn::Set(d32, row.sum), hn::LoadU(d32, &columns.zeros[i]),
                                     hn::Load(d32, sums + at));
      hn::Store(sum, d32, sums + at);
      const Floats scale = hn::Mul(hn::Set(df, row.scale), hn::LoadU(df, &columns.scales[i]));
      const Floats bias = hn::Add(hn::Set(df, row.bias), hn::LoadU(df, &columns.biases[i]));
      hn::Store(hn::MulAdd(hn::ConvertTo(df, sum), scale, bias), df, reals + at);
    }
  }
  if (result.kind == IntegerResult::Kind::kSums) return StoreTile(sums, product, first_row, rows);
  if (result.activation != FusedActivation::kNone) {
    ChooseGemmRoutines().activate(result.activation, reals, rows * kPanelWidth);
  }
  if (result.kind == IntegerResult::Kind::kFloats)
    return StoreTile(reals, product, first_row, rows);

  const hn::Rebind<uint8_t, decltype(df)> d8;
  HWY_ALIGN uint8_t bytes[kTileRows * kPanelWidth];
  for (int64_t at = 0; at < rows * kPanelWidth; at += kLanes) {
    const Floats rounded = math::Quantize(df, hn::Load(df, reals + at), hn::Set(df, result.scale),
                                          hn::Set(df, result.zero), 0, 255);
    const auto narrow = hn::DemoteTo(d8, hn::ConvertInRangeTo(d32, rounded));
    hn::StoreU(hn::Xor(narrow, hn::Set(d8, result.flip)), d8, bytes + at);
  }
  StoreTile(bytes, product, first_row, rows);
}

void Multiply(const IntegerProduct& product) {
  static constexpr auto kTiles = TileTable(std::make_index_sequence<2 * kTileRows>());
  HWY_ALIGN int32_t sums[kTileRows * kPanelWidth];
  for (int64_t row = 0; row < product.rows; row += kTileRows) {
    const int64_t rows = std::min(product.rows - row, kTileRows);
    kTiles[2 * (rows - 1) + (product.columns > kLanes ? 1 : 0)](product.a + row * product.depth,
                                                                product.b, product.depth, sums);
    FinishTile(sums, product, row, rows);
  }
}

}  // namespace

const IntegerRoutines* IntegerRoutinesOfTarget() {
  static constexpr IntegerRoutines kRoutines = {kPanelWidth, Widen, Pack, GatherPatches, Multiply};
  return &kRoutines;
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(IntegerRoutinesOfTarget);

const IntegerRoutines& ChooseIntegerRoutines() {
  return *HWY_DYNAMIC_DISPATCH(IntegerRoutinesOfTarget)();
}

}  // namespace tenon::cpu
#endif
