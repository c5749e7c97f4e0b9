// Shapes and strides in the form that device code takes as a parameter.
#pragma once

#include <bit>
#include <cstdint>

namespace tenon::cuda {

inline constexpr int kMaxAxes = 12;

// A GPU has no instruction that divides. For numerators below 2^31, a 32-bit multiplication and a
// shift do it exactly (Granlund and Montgomery, 1994).
struct Divisor {
  Divisor() = default;
  // Zero is allowed, as the extent of an axis that nobody walks.
  explicit Divisor(int64_t divisor) : value(divisor) {
    const auto d = static_cast<uint64_t>(divisor);
    if (d == 0 || d >> 31 != 0) return;  // The defaults give those numerators a quotient of zero.
    shift = std::bit_width(d - 1);
    multiplier = static_cast<uint32_t>((((uint64_t{1} << shift) - d) << 32) / d + 1);
  }

  int64_t value = int64_t{1} << 31;
  uint32_t multiplier = 0;
  uint32_t shift = 31;
};

// Maps the row-major positions of a shape to the offsets, in elements, of N operands.
template <int N>
struct Axes {
  void Append(int64_t extent, const int64_t (&operand_strides)[N]) {
    for (int k = 0; k < N; ++k) strides[rank][k] = operand_strides[k];
    extents[rank++] = Divisor(extent);
    count *= extent;
  }

  int rank = 0;
  int64_t count = 1;  // Of positions.
  Divisor extents[kMaxAxes];
  int64_t strides[kMaxAxes][N] = {};
};

// A shape as rows along its innermost axis. Where one of the N operands is an output, it comes
// first.
template <int N>
struct Walk {
  // Adds an axis inside all the others.
  void Append(int64_t extent, const int64_t (&operand_strides)[N]) {
    if (length != 1) rows.Append(length, steps);
    length = extent;
    for (int k = 0; k < N; ++k) steps[k] = operand_strides[k];
  }

  Axes<N> rows;
  int64_t length = 1;     // Of each row.
  int64_t steps[N] = {};  // Each operand's stride along a row.
};

}  // namespace tenon::cuda
