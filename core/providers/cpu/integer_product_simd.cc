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

// The windows of 16 consecutive outputs, one in each lane. A tap of them all is a few loads of 16
// bytes, each shuffled into its lanes, which serves any stride and dilation and rows of any width.
// The loads are grouped once, for the windows' corners, and every tap shifts them.
//
// Positions are unsigned: those on padding wrap round, and so fail one comparison.
class ByteWindows {
 public:
  static constexpr int64_t kCount = 16;

  // Lanes past the last output repeat it.
  ByteWindows(const Window& window, IndexRange outputs) : window_(window) {
    auto position = window.Coordinates(outputs.begin);
    for (int64_t lane = 0; lane < kCount; ++lane) {
      uint64_t offset = 0;
      for (int i = 0; i < kMaxWindowRank; ++i) {
        corners_[i][lane] = window.axes[i].InputAt(position[i], 0);
        offset = offset * window.axes[i].input + corners_[i][lane];
      }
      if (loads_ == 0 || offset - starts_[loads_ - 1] >= kCount) {
        starts_[loads_] = offset;
        picks_[loads_++].fill(kNoByte);
      }
      picks_[loads_ - 1][lane] = offset - starts_[loads_ - 1];
      if (lane + 1 >= outputs.size()) continue;
      for (int i = kMaxWindowRank - 1; ++position[i] == window.axes[i].output; --i) position[i] = 0;
    }
  }

  // Calls `body(shift, inside)` for each tap in order, with its offset from the corners and the
  // lanes in which it falls on the input.
  template <typename Body>
  HWY_INLINE void ForEachTap(const Body& body) const {
    const auto [depth, height, width] = window_.axes;
    for (int64_t i = 0; i < depth.kernel; ++i) {
      const uint64_t z = i * depth.dilation;
      const uint64_t in_slice = LanesInside(0, z);
      for (int64_t j = 0; j < height.kernel; ++j) {
        const uint64_t y = j * height.dilation;
        const uint64_t in_row = in_slice & LanesInside(1, y);
        for (int64_t k = 0; k < width.kernel; ++k) {
          const uint64_t x = k * width.dilation;
          const uint64_t inside = in_row & LanesInside(2, x);
          body((z * height.input + y) * width.input + x,
               hn::LoadMaskBits(d128, reinterpret_cast<const uint8_t*>(&inside)));
        }
      }
    }
  }

  // Writes one tap of each plane. `part` is what can be loaded from a plane at once.
  template <typename Part>
  HWY_INLINE void Gather(const BytePlanes& planes, uint64_t shift, hn::Mask<decltype(d128)> inside,
                         Part part, uint8_t* out, int64_t out_stride) const {
    const int64_t plane_size = window_.input_size();
    int64_t starts[kCount] = {};
    hn::Vec<decltype(d128)> picks[kCount];
    for (int i = 0; i < loads_; ++i) {
      // A load that would leave the plane is moved into it, and loses only lanes on padding.
      const uint64_t wanted = starts_[i] + shift;
      starts[i] = std::clamp<int64_t>(wanted, 0, std::max<int64_t>(plane_size - kCount, 0));
      const auto pick = hn::LoadU(d128, picks_[i].data());
      const auto none = hn::Set(d128, kNoByte);
      picks[i] = hn::IfThenElse(hn::And(inside, hn::Ne(pick, none)),
                                hn::Add(pick, hn::Set(d128, wanted - starts[i])), none);
    }
    const auto padding = hn::IfThenZeroElse(inside, hn::Set(d128, planes.padding));
    const auto gather = [&](int loads) HWY_ATTR {
      const uint8_t* plane = planes.data;
      for (int64_t left = planes.channels; left > 0; --left) {
        auto bytes = padding;
        for (int i = 0; i < loads; ++i) {
          const auto loaded = part.Load(d128, plane + starts[i]);
          bytes = hn::Or(bytes, hn::TableLookupBytesOr0(loaded, picks[i]));
        }
        hn::StoreU(bytes, d128, out);
        plane += plane_size;
        out += out_stride;
      }
    };
    // Where padding keeps the width, one load serves even lanes of several rows.
    loads_ == 1 ? gather(1) : gather(loads_);
  }

 private:
  static constexpr uint8_t kNoByte = 0x80;
  using Positions = std::array<uint64_t, kCount>;

  // A bit for each lane that is on the input at this distance from its corner.
  HWY_INLINE uint64_t LanesInside(int axis, uint64_t distance) const {
    const hn::ScalableTag<uint64_t> d64;
    const auto size = hn::Set(d64, window_.axes[axis].input);
    uint64_t bits = 0;
    for (size_t lane = 0; lane < kCount; lane += hn::MaxLanes(d64)) {
      const auto at = hn::Add(hn::LoadU(d64, &corners_[axis][lane]), hn::Set(d64, distance));
      bits |= hn::BitsFromMask(d64, hn::Lt(at, size)) << lane;
    }
    return bits;
  }

  const Window& window_;
  std::array<Positions, kMaxWindowRank> corners_;
  int loads_ = 0;
  Positions starts_;  // Of the loads, as offsets in a plane.
  std::array<std::array<uint8_t, kCount>, kCount> picks_;
};

HWY_FLATTEN void GatherPatches(const Window& window, const BytePlanes& planes, IndexRange outputs,
                               uint8_t* patches) {
  constexpr int64_t kCount = ByteWindows::kCount;
  const int64_t plane_size = window.input_size();
  const int64_t stride = window.taps() * PatchStride(kPanelWidth);
  for (int64_t first = outputs.begin; first < outputs.end; first += kCount, patches += kCount) {
    const ByteWindows windows(window, {first, outputs.end});
    uint8_t* out = patches;
    windows.ForEachTap([&](uint64_t shift, auto inside) HWY_ATTR {
      if (plane_size >= kCount) {
        windows.Gather(planes, shift, inside, WholeVector(), out, stride);
      } else {
        windows.Gather(planes, shift, inside, FirstLanes{static_cast<size_t>(plane_size)}, out,
                       stride);
      }
      out += PatchStride(kPanelWidth);
    });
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
