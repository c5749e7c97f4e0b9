// Chooses an order of tasks in which few bytes are alive at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tenon::planner {

// A buffer lives from the task that writes it to the last that reads it. No list has repeats.
struct Task {
  std::vector<int32_t> after;  // Earlier tasks, among them the writers of all that it reads.
  std::vector<int32_t> reads;
  std::vector<int32_t> writes;
  bool in_place = false;  // What it writes may take the bytes that it is the last to read.
};

// The most bytes that are alive at once when the tasks run in `order`.
size_t PeakOfOrder(std::span<const Task> tasks, std::span<const size_t> sizes,
                   std::span<const int32_t> order);

// The best of a few orders, in about linear time. That is the given one unless another is clearly
// better, since sizes may be estimates, and an author's order is usually kind to caches.
std::vector<int32_t> OrderForLowPeak(std::span<const Task> tasks, std::span<const size_t> sizes);

}  // namespace tenon::planner
