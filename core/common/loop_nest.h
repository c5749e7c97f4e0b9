#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "core/common/dims.h"

namespace tenon {

// A row-major walk over one shape that tracks the positions of N strided operands.
//
// Axes of size 1 are dropped, and neighbours are merged where every operand allows it, so the
// innermost loop is as long as it can be. At least one axis always remains.
template <size_t N>
class LoopNest {
 public:
  using Offsets = std::array<int64_t, N>;

  LoopNest() : LoopNest({}, {}) {}

  LoopNest(const Dims& shape, const std::array<Dims, N>& strides) {
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) continue;
      bool merges = !shape_.empty();
      for (size_t k = 0; merges && k < N; ++k) {
        merges = strides_[k].back() == strides[k][axis] * shape[axis];
      }
      if (!merges) AddAxis();
      shape_.back() *= shape[axis];
      for (size_t k = 0; k < N; ++k) strides_[k].back() = strides[k][axis];
    }
    if (shape_.empty()) AddAxis();
  }

  const Dims& shape() const { return shape_; }
  const Dims& strides(size_t operand) const { return strides_[operand]; }
  int64_t size() const { return shape_.Product(); }

  // Each operand's offset, in elements, at the position with this row-major number.
  Offsets OffsetsAt(int64_t position) const {
    Offsets offsets{};
    for (int axis = shape_.size() - 1; axis >= 0; --axis) {
      Advance(offsets, axis, position % shape_[axis]);
      position /= shape_[axis];
    }
    return offsets;
  }

  // Covers positions [begin, end) with calls of `body(position, offsets, count)`. Each call gets
  // a run along the innermost axis, in which operand k moves by strides(k).back().
  template <typename Body>
  void ForEachRun(int64_t begin, int64_t end, Body&& body) const {
    if (begin >= end) return;
    const int inner = shape_.size() - 1;
    Dims index = shape_;
    int64_t rest = begin;
    for (int axis = inner; axis >= 0; --axis) {
      index[axis] = rest % shape_[axis];
      rest /= shape_[axis];
    }
    Offsets offsets = OffsetsAt(begin);
    while (begin < end) {
      int64_t step = std::min(end - begin, shape_[inner] - index[inner]);
      body(begin, static_cast<const Offsets&>(offsets), step);
      begin += step;
      for (int axis = inner; axis >= 0; --axis, step = 1) {
        Advance(offsets, axis, step);
        index[axis] += step;
        if (index[axis] < shape_[axis]) break;
        Advance(offsets, axis, -index[axis]);
        index[axis] = 0;
      }
    }
  }

 private:
  void AddAxis() {
    shape_.push_back(1);
    for (Dims& strides : strides_) strides.push_back(1);
  }

  void Advance(Offsets& offsets, int axis, int64_t steps) const {
    for (size_t k = 0; k < N; ++k) offsets[k] += steps * strides_[k][axis];
  }

  Dims shape_;
  std::array<Dims, N> strides_;
};

}  // namespace tenon
