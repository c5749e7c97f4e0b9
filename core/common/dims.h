#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>

namespace tenon {

inline constexpr int kMaxRank = 12;

// A shape, strides or axes: up to kMaxRank integers that never touch the heap.
//
// Growing past that drops the excess and sets `overflowed`. Every shape is checked for it once,
// after its rule has run, so the rules need not.
class Dims {
 public:
  using value_type = int64_t;
  using const_iterator = const int64_t*;

  Dims() = default;
  Dims(std::initializer_list<int64_t> values) { append({values.begin(), values.size()}); }
  explicit Dims(std::span<const int64_t> values) { append(values); }

  static Dims Filled(int64_t size, int64_t value) {
    Dims dims;
    for (int64_t i = 0; i < size && !dims.overflowed_; ++i) dims.push_back(value);
    return dims;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  bool overflowed() const { return overflowed_; }

  int64_t& operator[](int64_t i) { return values_[i]; }
  int64_t operator[](int64_t i) const { return values_[i]; }
  int64_t& back() { return values_[size_ - 1]; }
  int64_t back() const { return values_[size_ - 1]; }
  int64_t* begin() { return values_.data(); }
  int64_t* end() { return values_.data() + size_; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return values_.data() + size_; }

  void push_back(int64_t value) {
    if (size_ < kMaxRank) {
      values_[size_++] = value;
    } else {
      overflowed_ = true;
    }
  }
  void pop_back() { --size_; }
  void append(std::span<const int64_t> values) {
    for (const int64_t value : values) push_back(value);
  }

  // Entries [first, last).
  Dims Slice(int first, int last) const { return Dims(std::span(begin() + first, begin() + last)); }

  // The product of entries [first, last). It cannot overflow for a shape that ByteSize accepts.
  int64_t Product(int first, int last) const {
    int64_t product = 1;
    for (int i = first; i < last; ++i) product *= values_[i];
    return product;
  }
  int64_t Product() const { return Product(0, size_); }

  bool operator==(const Dims& other) const {
    return overflowed_ == other.overflowed_ &&
           std::equal(begin(), end(), other.begin(), other.end());
  }

 private:
  std::array<int64_t, kMaxRank> values_{};
  int size_ = 0;
  bool overflowed_ = false;
};

}  // namespace tenon
