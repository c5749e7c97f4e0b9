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
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<float> df;
constexpr hn::ScalableTag<int32_t> d32;
constexpr hn::ScalableTag<int16_t> d16;
constexpr hn::ScalableTag<int8_t> di8;
constexpr hn::ScalableTag<uint8_t> du8;
constexpr hn::Full128<uint8_t> d128;
using Floats = hn::Vec<decltype(df)>;
using Ints = hn::Vec<decltype(d32)>;
using Bytes = hn::Vec<decltype(du8)>;

constexpr int64_t kLanes = hn::MaxLanes(d32);
constexpr int64_t kVectorBytes = 4 * kLanes;
constexpr int64_t kPanelWidth = 2 * kLanes;
static_assert(kPanelWidth <= kWidestIntegerPanel);
constexpr bool kSaturates = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL;

HWY_INLINE Bytes LoadBytes(const std::byte* from) {
  return hn::LoadU(du8, reinterpret_cast<const uint8_t*>(from));
}

HWY_INLINE void StoreBytes(Bytes bytes, std::byte* to) {
  hn::StoreU(bytes, du8, reinterpret_cast<uint8_t*>(to));
}

// Adds to each lane the dot product of its four bytes.
HWY_INLINE Ints AddQuads(Bytes activations, Bytes weights, Ints sum) {
  if constexpr (kSaturates) {
    const auto pairs = hn::SatWidenMulPairwiseAdd(d16, activations, hn::BitCast(di8, weights));
    return hn::Add(sum, hn::WidenMulPairwiseAdd(d32, pairs, hn::Set(d16, 1)));
  } else {
    return hn::SumOfMulQuadAccumulate(d32, activations, hn::BitCast(di8, weights), sum);
  }
}

template <bool kSigned>
HWY_INLINE Ints AddBytes(Bytes bytes, Ints sum) {
  return kSigned ? AddQuads(hn::Set(du8, 1), bytes, sum) : AddQuads(bytes, hn::Set(du8, 1), sum);
}

// The even or the odd bytes, as 16-bit integers.
template <bool kSigned, bool kOdd>
HWY_INLINE Bytes Half(Bytes bytes) {
  const auto pairs = hn::BitCast(hn::ScalableTag<hwy::If<kSigned, int16_t, uint16_t>>(), bytes);
  return hn::BitCast(du8, hn::ShiftRight<8>(kOdd ? pairs : hn::ShiftLeft<8>(pairs)));
}

bool NeedsWidth(std::span<const uint8_t> weights, uint8_t flip) {
  if (!kSaturates) return false;
  // From -64 to 64, two products with 255 fit in 16 bits.
  Bytes most = hn::Zero(du8);
  ForEachVector(du8, std::ssize(weights), [&](int64_t i, auto part) HWY_ATTR {
    const Bytes weight = hn::Xor(part.Load(du8, &weights[i]), hn::Set(du8, flip));
    most = hn::Max(most, part.ZeroUnused(du8, hn::Add(weight, hn::Set(du8, 64))));
  });
  return hn::ReduceMax(du8, most) > 128;
}

template <bool kSigned>
int32_t StageRow(std::span<const uint8_t> row, uint8_t flip, bool wide, std::byte* out) {
  std::byte* const odd = out + StagedBytes(std::ssize(row), false);
  Ints sums = hn::Zero(d32);
  ForEachVector(du8, std::ssize(row), [&](int64_t i, auto part) HWY_ATTR {
    const Bytes bytes = part.ZeroUnused(du8, hn::Xor(part.Load(du8, &row[i]), hn::Set(du8, flip)));
    sums = AddBytes<kSigned>(bytes, sums);
    StoreBytes(wide ? Half<kSigned, false>(bytes) : bytes, out + i);
    if (wide) StoreBytes(Half<kSigned, true>(bytes), odd + i);
  });
  return hn::ReduceSum(d32, sums);
}

template <bool kSigned>
void Pack(const ByteMatrix& matrix, int64_t first_row, std::byte* panel) {
  const hn::Rebind<uint8_t, decltype(d16)> d8;
  const auto [data, rows, columns, stride, flip] = matrix;
  // Bytes past the last column do no harm, unless they also lie past the last row.
  int64_t whole_rows = rows;
  while (whole_rows > 0 && (rows - whole_rows) * stride + columns < kPanelWidth) --whole_rows;

  std::byte* const quads = panel + PanelBytes(first_row, kPanelWidth);
  const auto interleave = [&](int64_t row, const auto& load) HWY_ATTR {
    hn::StoreInterleaved4(load(row), load(row + 1), load(row + 2), load(row + 3), d8,
                          reinterpret_cast<uint8_t*>(quads) + row * kPanelWidth);
  };
  int64_t row = 0;
  for (; row + 4 <= whole_rows; row += 4) {
    interleave(row, [&](int64_t r) HWY_ATTR {
      return hn::Xor(hn::LoadU(d8, data + r * stride), hn::Set(d8, flip));
    });
  }
  for (; row < rows; row += 4) {
    interleave(row, [&](int64_t r) HWY_ATTR {
      if (r >= rows) return hn::Zero(d8);
      return hn::Xor(hn::LoadN(d8, data + r * stride, columns), hn::Set(d8, flip));
    });
  }

  for (const int64_t half : {int64_t{0}, kVectorBytes}) {
    Ints sums = first_row == 0 ? hn::Zero(d32) : hn::BitCast(d32, LoadBytes(panel + half));
    for (int64_t r = 0; r < rows; r += 4) {
      sums = AddBytes<kSigned>(LoadBytes(quads + r * kPanelWidth + half), sums);
    }
    StoreBytes(hn::BitCast(du8, sums), panel + half);
  }
}

// How to get one tap of 16 windows out of a plane: as a few loads of 16 bytes, each shuffled into
// its lanes. That serves any stride and dilation, and rows of any width.
class TapShuffles {
 public:
  static constexpr int64_t kBytes = 16;
  using Offsets = std::array<int64_t, kBytes>;  // In a plane; negative on padding.

  TapShuffles(int64_t plane_size, uint8_t zero) : plane_size_(plane_size), zero_(zero) {}

  void Plan(const Offsets& offsets) {
    if (!MoveTo(offsets)) PlanAnew(offsets);
    offsets_ = offsets;
  }

  template <typename Part>
  HWY_INLINE void Gather(const BytePlanes& planes, Part part, uint8_t* out,
                         int64_t out_stride) const {
    const int count = count_;
    const int64_t plane_size = plane_size_;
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

  // Away from the edges, each tap is the last one shifted.
  bool MoveTo(const Offsets& offsets) {
    const int64_t shift = offsets[0] - offsets_[0];
    int64_t misfit = 0;
    for (int64_t lane = 0; lane < kBytes; ++lane) {
      misfit |= (offsets[lane] - offsets_[lane] - shift) | ((offsets[lane] | offsets_[lane]) >> 63);
    }
    for (int64_t& start : std::span(starts_).first(count_)) {
      start += shift;
      if (start < 0 || start + kBytes > plane_size_) return false;
    }
    return misfit == 0;
  }

  void PlanAnew(const Offsets& offsets) {
    int count = 0;
    int64_t start = -kBytes;
    for (int64_t lane = 0; lane < kBytes; ++lane) {
      const int64_t offset = offsets[lane];
      padding_[lane] = offset < 0 ? zero_ : 0;
      if (offset < 0) continue;
      // Offsets rise, except where the windows of two rows or slices overlap.
      if (offset < start || offset >= start + kBytes) {
        starts_[count] = start = std::max<int64_t>(std::min(offset, plane_size_ - kBytes), 0);
        picks_[count++].fill(kNoByte);
      }
      picks_[count - 1][lane] = offset - start;
    }
    count_ = count;
  }

  int64_t plane_size_;
  uint8_t zero_;
  Offsets offsets_ = {-1};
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
  const int64_t stride = window.taps() * PatchStride(kPanelWidth);
  const auto is_inside = [](int64_t position, const WindowAxis& axis) {
    return static_cast<uint64_t>(position) < static_cast<uint64_t>(axis.input);
  };
  for (int64_t first = outputs.begin; first < outputs.end; first += kBytes, patches += kBytes) {
    std::array<std::array<int64_t, kMaxWindowRank>, kBytes> positions;
    for (int64_t lane = 0; lane < kBytes; ++lane) {
      positions[lane] = window.Coordinates(std::min(first + lane, outputs.end - 1));
    }
    TapShuffles shuffles(plane_size, planes.padding);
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
      for (int64_t x_tap = 0; x_tap < width.kernel; ++x_tap, out += PatchStride(kPanelWidth)) {
        TapShuffles::Offsets offsets;
        for (int64_t lane = 0; lane < kBytes; ++lane) {
          const int64_t x = width.InputAt(positions[lane][2], x_tap);
          offsets[lane] = rows[lane] >= 0 && is_inside(x, width) ? rows[lane] + x : -1;
        }
        shuffles.Plan(offsets);
        if (plane_size >= kBytes) {
          shuffles.Gather(planes, WholeVector(), out, stride);
        } else {
          shuffles.Gather(planes, FirstLanes{static_cast<size_t>(plane_size)}, out, stride);
        }
      }
    }
  }
}

// Runs through the depth with `sum = add(a's word, load(b's vector), sum)`.
template <int kRows, int kVectors, typename Load, typename Add>
HWY_INLINE void Sweep(const std::byte* a, int64_t a_stride, const std::byte* b, int64_t k,
                      const Load& load, const Add& add, Ints (&sums)[kRows][kVectors]) {
  HWY_UNROLL(2)
  for (const std::byte* const end = a + k; a < end; a += 4, b += 4 * kPanelWidth) {
    Bytes columns[kVectors];
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) columns[v] = load(LoadBytes(b + v * kVectorBytes));
    HWY_UNROLL(8)
    for (int r = 0; r < kRows; ++r) {
      int32_t word;
      std::memcpy(&word, a + r * a_stride, sizeof(word));
      const Bytes row = hn::BitCast(du8, hn::Set(d32, word));
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) sums[r][v] = add(row, columns[v], sums[r][v]);
    }
  }
}

// The sums of a tile, before any zero point, as [kRows, kPanelWidth].
template <bool kSignedA, bool kWide, int kRows, int kVectors>
void MultiplyTile(const std::byte* a, const std::byte* b, int64_t k, int32_t* out) {
  Ints sums[kRows][kVectors];
  HWY_UNROLL(16)
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(d32);

  const int64_t stride = StagedBytes(k, kWide);
  if constexpr (kWide) {
    const auto add = [](Bytes x, Bytes y, Ints sum) HWY_ATTR {
      return hn::Add(sum, hn::WidenMulPairwiseAdd(d32, hn::BitCast(d16, x), hn::BitCast(d16, y)));
    };
    Sweep(a, stride, b, k, Half<!kSignedA, false>, add, sums);
    Sweep(a + stride / 2, stride, b, k, Half<!kSignedA, true>, add, sums);
  } else {
    const auto add = [](Bytes row, Bytes column, Ints sum) HWY_ATTR {
      return kSignedA ? AddQuads(column, row, sum) : AddQuads(row, column, sum);
    };
    Sweep(a, stride, b, k, [](Bytes bytes) HWY_ATTR { return bytes; }, add, sums);
  }

  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    hn::Store(sums[r][0], d32, out + r * kPanelWidth);
    hn::Store(kVectors > 1 ? sums[r][kVectors - 1] : hn::Zero(d32), d32,
              out + r * kPanelWidth + kLanes);
  }
}

template <bool kSignedA, bool kWide, size_t... kIndices>
constexpr auto TileTable(std::index_sequence<kIndices...> /*indices*/) {
  return std::array{&MultiplyTile<kSignedA, kWide, kIndices / 2 + 1, kIndices % 2 + 1>...};
}

// Copies the rows of a band to C, from `first_row` on.
template <typename T>
HWY_INLINE void StoreBand(const T* band, const IntegerProduct& product, int64_t first_row,
                          int64_t rows) {
  const int64_t stride = product.c_row_bytes;
  std::byte* const c = product.c + first_row * stride;
  const auto copy = [&](int64_t columns) {
    for (int64_t r = 0; r < rows; ++r) {
      std::memcpy(c + r * stride, band + r * kPanelWidth, columns * sizeof(T));
    }
  };
  // A copy of a known size needs no call.
  product.columns == kPanelWidth ? copy(kPanelWidth) : copy(product.columns);
}

// Gives each vector of a band to `take(row, column, sums, reals)`.
template <typename Take>
HWY_INLINE void Correct(const int32_t* raw, const IntegerProduct& product, int64_t first_row,
                        int64_t rows, const Take& take) {
  const ColumnTerms& terms = *product.column_terms;
  const RowTerms* const row_terms = product.row_terms + first_row;
  for (int64_t i = 0; i < kPanelWidth; i += kLanes) {
    const Ints zeros = hn::LoadU(d32, &terms.zeros[i]);
    const Ints column_sums = hn::BitCast(d32, LoadBytes(product.b + 4 * i));
    const Floats scales = hn::LoadU(df, &terms.scales[i]);
    const Floats biases = hn::LoadU(df, &terms.biases[i]);
    for (int64_t r = 0, at = i; r < rows; ++r, at += kPanelWidth) {
      const RowTerms& row = row_terms[r];
      const Ints sums =
          hn::NegMulAdd(hn::Set(d32, row.zero), column_sums,
                        hn::NegMulAdd(hn::Set(d32, row.sum), zeros, hn::Load(d32, raw + at)));
      take(r, i, sums,
           hn::MulAdd(hn::ConvertTo(df, sums), hn::Mul(hn::Set(df, row.scale), scales),
                      hn::Add(hn::Set(df, row.bias), biases)));
    }
  }
}

void FinishBand(int32_t* raw, const IntegerProduct& product, int64_t first_row, int64_t rows) {
  const IntegerResult& result = product.result;
  if (result.kind == IntegerResult::Kind::kSums) {
    Correct(raw, product, first_row, rows,
            [&](int64_t row, int64_t column, Ints sums, Floats /*reals*/)
                HWY_ATTR { hn::Store(sums, d32, raw + row * kPanelWidth + column); });
    return StoreBand(raw, product, first_row, rows);
  }
  if (result.kind == IntegerResult::Kind::kFloats && result.activation == FusedActivation::kNone &&
      product.columns == kPanelWidth) {
    const int64_t stride = product.c_row_bytes / int64_t{sizeof(float)};
    float* const c = reinterpret_cast<float*>(product.c) + first_row * stride;
    return Correct(raw, product, first_row, rows,
                   [=](int64_t row, int64_t column, Ints /*sums*/, Floats reals)
                       HWY_ATTR { hn::StoreU(reals, df, c + row * stride + column); });
  }
  HWY_ALIGN float band[kBandRows * kPanelWidth];
  Correct(raw, product, first_row, rows,
          [&](int64_t row, int64_t column, Ints /*sums*/, Floats reals)
              HWY_ATTR { hn::Store(reals, df, band + row * kPanelWidth + column); });
  if (result.activation != FusedActivation::kNone) {
    ChooseGemmRoutines().activate(result.activation, band, rows * kPanelWidth);
  }
  if (result.kind == IntegerResult::Kind::kFloats) return StoreBand(band, product, first_row, rows);

  // Adding this to a small float rounds it, halves to even, and leaves it in the low bits.
  const Floats rounder = hn::Set(df, 0x1.8p23F);
  const Floats scale = hn::Set(df, result.scale);
  const Floats low = hn::Set(df, static_cast<float>(result.least - result.zero));
  const Floats high = hn::Add(low, hn::Set(df, 255));
  const hn::RebindToUnsigned<decltype(df)> du32;
  const hn::Rebind<uint8_t, decltype(df)> d8;
  const auto zero = hn::Set(d8, static_cast<uint8_t>(result.zero));
  HWY_ALIGN uint8_t bytes[kBandRows * kPanelWidth];
  for (int64_t at = 0; at < rows * kPanelWidth; at += kLanes) {
    const Floats steps = hn::Clamp(hn::Div(hn::Load(df, band + at), scale), low, high);
    const auto whole = hn::TruncateTo(d8, hn::BitCast(du32, hn::Add(steps, rounder)));
    hn::StoreU(hn::Add(whole, zero), d8, bytes + at);
  }
  StoreBand(bytes, product, first_row, rows);
}

template <bool kSignedA, bool kWide>
void MultiplyBands(const IntegerProduct& product) {
  // The saturating way needs two more registers.
  constexpr int64_t kRows = kSaturates && !kWide ? 4 : 6;
  static constexpr auto kTiles = TileTable<kSignedA, kWide>(std::make_index_sequence<2 * kRows>());
  const int64_t stride = StagedBytes(product.k, kWide);
  const int64_t vectors = product.columns > kLanes ? 2 : 1;
  HWY_ALIGN int32_t raw[kBandRows * kPanelWidth];
  for (int64_t band = 0; band < product.rows; band += kBandRows) {
    const int64_t rows = std::min(product.rows - band, kBandRows);
    for (int64_t row = 0; row < rows; row += kRows) {
      kTiles[2 * std::min(rows - row, kRows) + vectors - 3](product.a + (band + row) * stride,
                                                            product.b + PanelBytes(0, kPanelWidth),
                                                            product.k, raw + row * kPanelWidth);
    }
    FinishBand(raw, product, band, rows);
  }
}

template <bool kSignedA>
void Multiply(const IntegerProduct& product) {
  if constexpr (kSaturates) {
    if (product.wide) return MultiplyBands<kSignedA, true>(product);
  }
  MultiplyBands<kSignedA, false>(product);
}

template <bool kSignedA>
constexpr IntegerRoutines kRoutines = {kPanelWidth,     NeedsWidth,    StageRow<kSignedA>,
                                       Pack<!kSignedA>, GatherPatches, Multiply<kSignedA>};

}  // namespace

const IntegerRoutines* IntegerRoutinesOfTarget(bool weights_in_a) {
  return weights_in_a ? &kRoutines<true> : &kRoutines<false>;
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(IntegerRoutinesOfTarget);

const IntegerRoutines& ChooseIntegerRoutines(bool weights_in_a) {
  return *HWY_DYNAMIC_DISPATCH(IntegerRoutinesOfTarget)(weights_in_a);
}

}  // namespace tenon::cpu
#endif
