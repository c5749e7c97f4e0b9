// The rotation of one attention head by its position.
#pragma once

#include <cstdint>

namespace tenon::cpu {

// A pair (a, b) becomes (a cos - b sin, b cos + a sin).
struct Rotation {
  int64_t pairs = 0;
  // Whether pair i is elements 2i and 2i + 1, rather than i and i + pairs.
  bool interleaved = false;
  // Whether a table has an entry for each element, rather than for each pair.
  bool full_tables = false;
};

// Rotates the first 2 * pairs elements of `head` in place. `cos` and `sin` are one position's rows.
using RotateFunction = void (*)(const Rotation& rotation, const float* cos, const float* sin,
                                float* head);

// The best that this processor can run.
RotateFunction ChooseRotate();

}  // namespace tenon::cpu
