// Sliding windows straight from their definition, as a yardstick for Conv and the pools.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/graph/graph.h"

namespace tenon::test {

// Every list has an entry for each spatial axis; `pads` has two.
struct PlainWindow {
  static constexpr int64_t kPadding = -1;

  std::map<std::string, Attribute, std::less<>> Attributes() const {
    return {
        {"kernel_shape", kernel}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  }

  Dims InputShape(int64_t batch, int64_t channels) const {
    Dims shape = {batch, channels};
    shape.append(input);
    return shape;
  }

  Dims OutputShape(int64_t batch, int64_t channels) const {
    Dims shape = {batch, channels};
    for (size_t i = 0; i < input.size(); ++i) {
      const int64_t padded = pads[i] + input[i] + pads[input.size() + i];
      shape.push_back((padded - (kernel[i] - 1) * dilations[i] - 1) / strides[i] + 1);
    }
    return shape;
  }

  // For each output of a plane, what each of its taps reads: an offset in the plane, or kPadding.
  std::vector<std::vector<int64_t>> Reads() const {
    std::vector<std::vector<int64_t>> reads = {{0}};
    const Dims shape = OutputShape(1, 1);
    for (size_t i = 0; i < input.size(); ++i) {
      std::vector<std::vector<int64_t>> deeper;
      for (const std::vector<int64_t>& outer : reads) {
        for (int64_t output = 0; output < shape[i + 2]; ++output) {
          std::vector<int64_t>& taps = deeper.emplace_back();
          for (const int64_t offset : outer) {
            for (int64_t tap = 0; tap < kernel[i]; ++tap) {
              const int64_t at = output * strides[i] + tap * dilations[i] - pads[i];
              const bool inside = offset != kPadding && at >= 0 && at < input[i];
              taps.push_back(inside ? offset * input[i] + at : kPadding);
            }
          }
        }
      }
      reads = deeper;
    }
    return reads;
  }

  std::vector<int64_t> input;
  std::vector<int64_t> kernel;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  std::vector<int64_t> pads;
};

// Between them, they take every way of loading a tap, in every rank.
inline std::vector<PlainWindow> AssortedWindows() {
  return {
      {{37}, {4}, {1}, {1}, {2, 1}},
      {{70}, {3}, {3}, {2}, {0, 4}},
      {{7, 7}, {1, 1}, {1, 1}, {1, 1}, {0, 0, 0, 0}},
      {{7, 7}, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}},
      {{7, 7}, {7, 7}, {1, 1}, {1, 1}, {0, 0, 0, 0}},
      {{5, 5}, {1, 1}, {1, 1}, {1, 1}, {1, 0, 0, 2}},
      {{14, 14}, {1, 1}, {2, 2}, {1, 1}, {0, 0, 0, 0}},
      {{9, 70}, {3, 3}, {2, 2}, {1, 1}, {1, 1, 1, 1}},
      {{10, 41}, {2, 3}, {1, 1}, {3, 2}, {0, 0, 0, 0}},
      {{33, 33}, {3, 5}, {1, 1}, {1, 1}, {1, 2, 1, 2}},
      {{1, 1}, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}},
      {{4, 5, 6}, {3, 3, 3}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1, 1, 1, 1}},
      {{6, 5, 9}, {2, 1, 3}, {2, 3, 1}, {2, 1, 2}, {1, 0, 2, 0, 0, 1}},
  };
}

}  // namespace tenon::test
