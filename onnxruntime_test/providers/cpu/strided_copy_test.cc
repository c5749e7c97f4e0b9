#include "core/providers/cpu/strided_copy.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

namespace tenon::cpu {
namespace {

// Strides for `shape` within a buffer of `size` elements.
struct Layout {
  StridedView view;
  int64_t size = 1;
};

// Mostly dense, as real views are, with some axes permuted, padded, reversed or repeated.
Layout RandomLayout(const Dims& shape, bool may_repeat, std::mt19937& random) {
  const auto rarely = [&] { return random() % 6 == 0; };
  std::vector<int> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (may_repeat ? !rarely() : rarely()) std::ranges::shuffle(order, random);
  Layout layout = {{Dims::Filled(shape.size(), 0)}};
  for (const int axis : order) {
    if (may_repeat && rarely()) continue;
    if (rarely()) ++layout.size;
    const bool reversed = rarely();
    layout.view.strides[axis] = reversed ? -layout.size : layout.size;
    if (reversed) layout.view.offset += (shape[axis] - 1) * layout.size;
    layout.size *= shape[axis];
  }
  return layout;
}

int64_t OffsetOf(int64_t position, const Dims& shape, const StridedView& view) {
  int64_t offset = view.offset;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    offset += position % shape[axis] * view.strides[axis];
    position /= shape[axis];
  }
  return offset;
}

TEST(StridedCopy, MatchesAPlainLoop) {
  constexpr int64_t kDims[] = {1, 2, 3, 4, 7, 16, 19, 64, 67, 130, 5000, 40000};
  std::mt19937 random(1);
  ThreadPool threads({.threads = 3, .spin = false});
  StridedCopy copy;
  for (int trial = 0; trial < 1200; ++trial) {
    const int64_t width = 1 << (trial % 4);
    Dims shape;
    for (auto axes = random() % 6; axes > 0; --axes) {
      const int64_t dim = kDims[random() % std::size(kDims)];
      if (shape.Product() * dim <= 100000) shape.push_back(dim);
    }
    const Layout to = RandomLayout(shape, false, random);
    const Layout from = RandomLayout(shape, true, random);
    std::vector<uint64_t> source(DivideRoundingUp(from.size * width, 8));
    for (uint64_t& word : source) word = random() * 0x9E3779B97F4A7C15;
    std::vector<uint64_t> expected(DivideRoundingUp(to.size * width, 8));
    std::vector<uint64_t> actual = expected;
    for (int64_t i = 0; i < shape.Product(); ++i) {
      std::memcpy(reinterpret_cast<char*>(expected.data()) + OffsetOf(i, shape, to.view) * width,
                  reinterpret_cast<char*>(source.data()) + OffsetOf(i, shape, from.view) * width,
                  width);
    }

    copy.Plan(width, shape, to.view, from.view);
    copy.Run(actual.data(), source.data(), threads);

    ASSERT_TRUE(actual == expected)
        << "width " << width << ", shape " << ToString(shape) << ", to "
        << ToString(to.view.strides) << ", from " << ToString(from.view.strides);
  }
}

}  // namespace
}  // namespace tenon::cpu
