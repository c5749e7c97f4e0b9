#include "core/providers/cpu/quantized_nbits_simd.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/providers/cpu/quantized_nbits_simd.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
//
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> df;
constexpr hn::ScalableTag<int32_t> d32;
constexpr hn::ScalableTag<int16_t> d16;
constexpr hn::ScalableTag<int8_t> d8;
constexpr hn::ScalableTag<uint8_t> du8;
using Floats = hn::Vec<decltype(df)>;
using Ints = hn::Vec<decltype(d32)>;

constexpr int64_t kLanes = hn::MaxLanes(df);
constexpr int kVectors = 2;
constexpr int64_t kWidth = kVectors * kLanes;
constexpr int64_t kWordBytes = 4;
constexpr int64_t kRowBytes = kWidth * kWordBytes;  // Of a panel's words, or of its scales.

template <typename T>
HWY_INLINE T Read(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <typename D>
HWY_INLINE hn::Vec<D> LoadAs(D d, const std::byte* from) {
  return hn::BitCast(
      d, hn::LoadU(hn::Repartition<uint8_t, D>(), reinterpret_cast<const uint8_t*>(from)));
}

template <typename V>
HWY_INLINE void StoreTo(V v, std::byte* to) {
  const hn::Repartition<uint8_t, hn::DFromV<V>> bytes;
  hn::StoreU(hn::BitCast(bytes, v), bytes, reinterpret_cast<uint8_t*>(to));
}

// Into the second-level cache. What is fetched ahead may lie past the end of its array, where no
// pointer may point.
HWY_INLINE void Prefetch(const std::byte* base, int64_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + offset), 0,
                     2);
}

HWY_INLINE void PrefetchRow(const std::byte* row, int64_t offset) {
  for (int64_t line = 0; line < kRowBytes; line += 64) Prefetch(row, offset + line);
}

void Transpose(const std::byte* from, int64_t words, int64_t columns, std::byte* to) {
  const hn::Full128<uint32_t> d4;
  const int64_t stride = words * kWordBytes;
  const int64_t square_words = columns == kWidth ? words / 4 * 4 : 0;
  for (int64_t column = 0; column < columns; column += 4) {
    for (int64_t word = 0; word < square_words; word += 4) {
      const std::byte* const in = from + column * stride + word * kWordBytes;
      std::byte* const out = to + word * kRowBytes + column * kWordBytes;
      Prefetch(from, (kWidth + column) * stride + 4 * word * kWordBytes);
      const auto c0 = LoadAs(d4, in);
      const auto c1 = LoadAs(d4, in + stride);
      const auto c2 = LoadAs(d4, in + 2 * stride);
      const auto c3 = LoadAs(d4, in + 3 * stride);
      const auto top02 = hn::InterleaveLower(d4, c0, c2);
      const auto top13 = hn::InterleaveLower(d4, c1, c3);
      const auto bottom02 = hn::InterleaveUpper(d4, c0, c2);
      const auto bottom13 = hn::InterleaveUpper(d4, c1, c3);
      StoreTo(hn::InterleaveLower(d4, top02, top13), out);
      StoreTo(hn::InterleaveUpper(d4, top02, top13), out + kRowBytes);
      StoreTo(hn::InterleaveLower(d4, bottom02, bottom13), out + 2 * kRowBytes);
      StoreTo(hn::InterleaveUpper(d4, bottom02, bottom13), out + 3 * kRowBytes);
    }
  }
  for (int64_t word = square_words; word < words; ++word) {
    for (int64_t column = 0; column < columns; ++column) {
      std::memcpy(to + word * kRowBytes + column * kWordBytes,
                  from + column * stride + word * kWordBytes, kWordBytes);
    }
  }
}

// The scales and zero points of one block of a panel.
struct BlockScaling {
  template <int kBits>
  static HWY_INLINE BlockScaling Load(const NBitsLayout& layout, const std::byte* panel,
                                      int64_t block, int64_t lookahead) {
    const std::byte* const scales = panel + layout.scales_offset + block * kRowBytes;
    PrefetchRow(scales, lookahead);
    BlockScaling result;
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) {
      result.scales[v] = LoadAs(df, scales + v * kLanes * sizeof(float));
      const int64_t index = block * kWidth + v * kLanes;
      const std::byte* const zeros = panel + layout.zeros_offset;
      if (layout.zeros == NBitsLayout::Zeros::kImplied) {
        result.zeros[v] = hn::Set(df, 1 << (kBits - 1));
      } else if (layout.zeros == NBitsLayout::Zeros::kBytes) {
        Prefetch(zeros + index, lookahead);
        const auto bytes = LoadAs(hn::Rebind<uint8_t, decltype(df)>(), zeros + index);
        result.zeros[v] = hn::ConvertTo(df, hn::PromoteTo(d32, bytes));
      } else {
        result.zeros[v] = LoadAs(df, zeros + index * sizeof(float));
      }
    }
    return result;
  }

  Floats scales[kVectors];
  Floats zeros[kVectors];
};

// A group's number, shifted right by this, is its block's.
HWY_INLINE int GroupShift(const NBitsLayout& layout) {
  return std::countr_zero(static_cast<uint64_t>(layout.matrix.block_size)) -
         std::countr_zero(static_cast<uint64_t>(layout.group_size));
}

HWY_INLINE void StoreRow(const Floats (&sums)[kVectors], const NBitsProduct& product, int64_t row) {
  float* const c = product.c + row * product.c_row_stride;
  HWY_ALIGN float ragged[kWidth];
  float* const out = product.columns == kWidth ? c : ragged;
  HWY_UNROLL(8)
  for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[v], df, out + v * kLanes);
  if (out != c) std::copy_n(ragged, product.columns, c);
  if (product.bias == nullptr) return;
  for (int64_t i = 0; i < product.columns; ++i) c[i] += product.bias[i];
}

// Integer dot products, lane by lane.
//
// A shift and a mask take one plane out of a word: every kPlanes-th weight, each in a slot of its
// own. A quantised row holds its elements in that order, so one word of it meets each plane.
//
// Slots are bytes, but for 8-bit weights: x86 multiplies pairs of bytes into 16 bits, where theirs
// would saturate.
template <int kBits>
struct Dot {
  static constexpr int kSlotBits = kBits == 8 ? 16 : 8;
  static constexpr int kPlanes = kSlotBits / kBits;
  static constexpr int kSlots = 32 / kSlotBits;
  static constexpr int32_t kMask = ((1 << kBits) - 1) * (kBits == 8 ? 0x00010001 : 0x01010101);
  static constexpr bool kHasVnni = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;
  static constexpr bool kSumsInHalves =
      kBits < 8 && HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3 && !kHasVnni;

  // Which of 16 elements goes in each place.
  static constexpr std::array<int8_t, 16> Order() {
    constexpr int kPerWord = kPlanes * kSlots;
    std::array<int8_t, 16> order{};
    for (int i = 0; i < 16; ++i) {
      order[i] = i / kPerWord * kPerWord + i % kSlots * kPlanes + i % kPerWord / kSlots;
    }
    return order;
  }

  static HWY_INLINE Ints Plane(Ints words, int plane) {
    return hn::And(hn::ShiftRightSame(words, plane * kBits), hn::Set(d32, kMask));
  }

  static HWY_INLINE Ints MulAdd(Ints plane, Ints a, Ints sum) {
    if constexpr (kSumsInHalves) {
      const auto pairs =
          hn::SatWidenMulPairwiseAdd(d16, hn::BitCast(du8, plane), hn::BitCast(d8, a));
      return hn::BitCast(d32, hn::Add(hn::BitCast(d16, sum), pairs));
    } else if constexpr (kBits < 8 && kHasVnni) {
      return hn::SumOfMulQuadAccumulate(d32, hn::BitCast(du8, plane), hn::BitCast(d8, a), sum);
    } else if constexpr (kBits < 8) {
      return hn::SumOfMulQuadAccumulate(d32, hn::BitCast(d8, plane), hn::BitCast(d8, a), sum);
    } else {
      return hn::Add(sum,
                     hn::WidenMulPairwiseAdd(d32, hn::BitCast(d16, plane), hn::BitCast(d16, a)));
    }
  }

  static HWY_INLINE Floats Total(Ints sum) {
    if (kSumsInHalves) sum = hn::WidenMulPairwiseAdd(d32, hn::BitCast(d16, sum), hn::Set(d16, 1));
    return hn::ConvertTo(df, sum);
  }
};

// Each group becomes its integers, then two floats: their scale and their sum.
template <int kBits>
void QuantizeRow(const NBitsLayout& layout, const float* row, std::byte* out) {
  const hn::Full128<float> f4;
  const hn::Full128<int32_t> i4;
  const hn::Full128<int16_t> i8;
  const hn::Full128<int8_t> i16;
  static constexpr std::array kOrder = Dot<kBits>::Order();
  constexpr float kLeastInvertible = 1e-36F;
  const int64_t size = layout.group_size;
  for (int64_t group = 0; group < layout.groups; ++group, row += size) {
    // As an integer, NaN is the largest magnitude, so it reaches the scale and then the result.
    auto magnitudes = hn::Zero(i4);
    for (int64_t i = 0; i < size; i += 4) {
      magnitudes = hn::Max(magnitudes, hn::BitCast(i4, hn::Abs(hn::LoadU(f4, row + i))));
    }
    const auto largest = std::bit_cast<float>(hn::ReduceMax(i4, magnitudes));
    const auto factor = hn::Set(f4, largest > kLeastInvertible ? 127 / largest : 0);

    auto sums = hn::Zero(i8);
    const auto round_eight = [&](const float* x) HWY_ATTR {
      return hn::OrderedDemote2To(i8, hn::NearestInt(hn::Mul(hn::LoadU(f4, x), factor)),
                                  hn::NearestInt(hn::Mul(hn::LoadU(f4, x + 4), factor)));
    };
    for (int64_t i = 0; i < size; i += 16, out += 2 * Dot<kBits>::kSlotBits) {
      const auto low = round_eight(row + i);
      const auto high = round_eight(row + i + 8);
      sums = hn::Add(sums, hn::Add(low, high));
      const auto bytes =
          hn::TableLookupBytes(hn::OrderedDemote2To(i16, low, high), hn::LoadU(i16, kOrder.data()));
      if constexpr (kBits == 8) {
        StoreTo(hn::PromoteLowerTo(i8, bytes), out);
        StoreTo(hn::PromoteUpperTo(i8, bytes), out + 16);
      } else {
        StoreTo(bytes, out);
      }
    }
    const float trailer[] = {largest / 127, static_cast<float>(hn::ReduceSum(i8, sums))};
    std::memcpy(out, trailer, sizeof(trailer));
    out += sizeof(trailer);
  }
}

template <int kBits, int kRows>
void MultiplyTile(const NBitsLayout& layout, const NBitsProduct& product, int64_t first_row) {
  using D = Dot<kBits>;
  const int64_t a_stride = layout.quantized_row_bytes;
  const int64_t group_words = layout.group_size * kBits / 32;
  const int group_shift = GroupShift(layout);
  const std::byte* a = product.a + first_row * a_stride;
  const std::byte* words = product.panel;

  Floats sums[kRows][kVectors];
  for (auto& row : sums) std::fill_n(row, kVectors, hn::Zero(df));
  for (int64_t group = 0; group < layout.groups; ++group, a += 2 * sizeof(float)) {
    Ints dots[kRows][kVectors];
    HWY_UNROLL(8)
    for (int i = 0; i < kRows * kVectors; ++i) dots[i / kVectors][i % kVectors] = hn::Zero(d32);
    for (int64_t word = 0; word < group_words; ++word, words += kRowBytes) {
      PrefetchRow(words, product.lookahead);
      HWY_UNROLL(8)
      for (int plane = 0; plane < D::kPlanes; ++plane, a += kWordBytes) {
        Ints weights[kVectors];
        HWY_UNROLL(8)
        for (int v = 0; v < kVectors; ++v) {
          weights[v] = D::Plane(LoadAs(d32, words + v * kLanes * kWordBytes), plane);
        }
        HWY_UNROLL(8)
        for (int r = 0; r < kRows; ++r) {
          const Ints elements = hn::Set(d32, Read<int32_t>(a + r * a_stride));
          HWY_UNROLL(8)
          for (int v = 0; v < kVectors; ++v)
            dots[r][v] = D::MulAdd(weights[v], elements, dots[r][v]);
        }
      }
    }

    const auto block =
        BlockScaling::Load<kBits>(layout, product.panel, group >> group_shift, product.lookahead);
    HWY_UNROLL(8)
    for (int r = 0; r < kRows; ++r) {
      const Floats a_scale = hn::Set(df, Read<float>(a + r * a_stride));
      const Floats a_sum = hn::Set(df, Read<float>(a + r * a_stride + sizeof(float)));
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) {
        const Floats centred = hn::NegMulAdd(block.zeros[v], a_sum, D::Total(dots[r][v]));
        sums[r][v] = hn::MulAdd(centred, hn::Mul(a_scale, block.scales[v]), sums[r][v]);
      }
    }
  }
  for (int r = 0; r < kRows; ++r) StoreRow(sums[r], product, first_row + r);
}

template <int kBits>
void MultiplyQuantized(const NBitsLayout& layout, const NBitsProduct& product) {
  static constexpr std::array kTiles = {MultiplyTile<kBits, 1>, MultiplyTile<kBits, 2>,
                                        MultiplyTile<kBits, 3>, MultiplyTile<kBits, 4>};
  for (int64_t row = 0; row < product.rows; row += kTiles.size()) {
    kTiles[std::min(product.rows - row, std::ssize(kTiles)) - 1](layout, product, row);
  }
}

// Weight `index` of each word in a vector of a panel's row, less its zero point.
template <int kBits>
HWY_INLINE Floats Centred(const std::byte* words, int v, int index, const BlockScaling& block) {
  const Ints shifted =
      hn::ShiftRightSame(LoadAs(d32, words + v * kLanes * kWordBytes), index * kBits);
  return hn::Sub(hn::ConvertTo(df, hn::And(shifted, hn::Set(d32, (1 << kBits) - 1))),
                 block.zeros[v]);
}

template <int kBits>
void MultiplyFloats(const NBitsLayout& layout, const NBitsProduct& product) {
  constexpr int kPerWord = 32 / kBits;
  const int group_shift = GroupShift(layout);
  const auto* a = reinterpret_cast<const float*>(product.a);
  for (int64_t row = 0; row < product.rows; ++row) {
    const std::byte* words = product.panel;
    Floats sums[kVectors] = {hn::Zero(df), hn::Zero(df)};
    for (int64_t group = 0; group < layout.groups; ++group) {
      const auto block =
          BlockScaling::Load<kBits>(layout, product.panel, group >> group_shift, product.lookahead);
      // Even and odd elements are summed apart, to hide the latency of the additions.
      Floats dots[kVectors][2] = {{hn::Zero(df), hn::Zero(df)}, {hn::Zero(df), hn::Zero(df)}};
      for (const float* end = a + layout.group_size; a < end; a += kPerWord, words += kRowBytes) {
        PrefetchRow(words, product.lookahead);
        HWY_UNROLL(16)
        for (int i = 0; i < kPerWord; ++i) {
          HWY_UNROLL(8)
          for (int v = 0; v < kVectors; ++v) {
            Floats& dot = dots[v][i % 2];
            dot = hn::MulAdd(Centred<kBits>(words, v, i, block), hn::Set(df, a[i]), dot);
          }
        }
      }
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) {
        sums[v] = hn::MulAdd(hn::Add(dots[v][0], dots[v][1]), block.scales[v], sums[v]);
      }
    }
    StoreRow(sums, product, row);
  }
}

template <int kBits>
void Dequantize(const NBitsLayout& layout, const std::byte* panel, const int32_t* block_of_row,
                int64_t begin, int64_t end, float* out, int64_t out_row_stride) {
  constexpr int kPerWord = 32 / kBits;
  const int64_t block_size = layout.matrix.block_size;
  for (int64_t row = begin; row < end;) {
    const int64_t index = block_of_row ? block_of_row[row] : row / block_size;
    const int64_t last = block_of_row ? row + 1 : std::min((index + 1) * block_size, end);
    const auto block = BlockScaling::Load<kBits>(layout, panel, index, 0);
    for (uint64_t i = row; row < last; i = ++row, out += out_row_stride) {
      const std::byte* const words = panel + i / kPerWord * kRowBytes;
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) {
        hn::StoreU(hn::Mul(Centred<kBits>(words, v, i % kPerWord, block), block.scales[v]), df,
                   out + v * kLanes);
      }
    }
  }
}

template <int kBits>
constexpr NBitsRoutines kRoutines = {kWidth,
                                     Transpose,
                                     QuantizeRow<kBits>,
                                     MultiplyQuantized<kBits>,
                                     MultiplyFloats<kBits>,
                                     Dequantize<kBits>};

}  // namespace

const NBitsRoutines* NBitsRoutinesOfTarget(int bits) {
  if (bits == 2) return &kRoutines<2>;
  return bits == 4 ? &kRoutines<4> : &kRoutines<8>;
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

NBitsLayout::NBitsLayout(const NBitsMatrix& matrix, Zeros zeros, int64_t width)
    : matrix(matrix),
      zeros(zeros),
      width(width),
      scales_offset(matrix.column_bytes() * width),
      zeros_offset(scales_offset + matrix.blocks() * width * sizeof(float)),
      panel_bytes(zeros_offset),
      group_size(std::min<int64_t>(matrix.block_size, 32)),
      groups(DivideRoundingUp(matrix.k, group_size)),
      quantized_row_bytes(groups * (group_size * (matrix.bits == 8 ? 2 : 1) + 2 * sizeof(float))) {
  if (zeros == Zeros::kImplied) return;
  const int64_t zero_bytes = zeros == Zeros::kBytes ? 1 : sizeof(float);
  panel_bytes = RoundUp(zeros_offset + matrix.blocks() * width * zero_bytes, 64);
}

HWY_EXPORT(NBitsRoutinesOfTarget);

const NBitsRoutines& ChooseNBitsRoutines(int bits) {
  return *HWY_DYNAMIC_DISPATCH(NBitsRoutinesOfTarget)(bits);
}

}  // namespace tenon::cpu
#endif
