#include "core/planner/task_order.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace tenon::planner {
namespace {

using Order = std::vector<int32_t>;

size_t Total(std::span<const int32_t> buffers, std::span<const size_t> sizes) {
  size_t total = 0;
  for (const int32_t buffer : buffers) total += sizes[buffer];
  return total;
}

// The bytes alive as tasks run.
class Tally {
 public:
  struct Effect {
    size_t during;
    size_t after;
  };

  Tally(std::span<const Task> tasks, std::span<const size_t> sizes)
      : sizes_(sizes), readers_left_(sizes.size()) {
    for (const Task& task : tasks) {
      for (const int32_t buffer : task.reads) ++readers_left_[buffer];
    }
  }

  size_t alive() const { return alive_; }
  size_t peak() const { return peak_; }
  int32_t readers_left(int32_t buffer) const { return readers_left_[buffer]; }

  Effect Try(const Task& task) const {
    size_t freed = 0;
    size_t unread = 0;
    for (const int32_t buffer : task.reads)
      freed += readers_left_[buffer] == 1 ? sizes_[buffer] : 0;
    for (const int32_t buffer : task.writes)
      unread += readers_left_[buffer] == 0 ? sizes_[buffer] : 0;
    const size_t made = Total(task.writes, sizes_);
    return {alive_ + made - (task.in_place ? std::min(made, freed) : 0),
            alive_ + made - freed - unread};
  }

  void Run(const Task& task) {
    const Effect effect = Try(task);
    peak_ = std::max(peak_, effect.during);
    alive_ = effect.after;
    for (const int32_t buffer : task.reads) --readers_left_[buffer];
  }

 private:
  std::span<const size_t> sizes_;
  std::vector<int32_t> readers_left_;
  size_t alive_ = 0;
  size_t peak_ = 0;
};

// Each task just before the first that needs it. With `hungriest_first`, of a task's inputs the one
// that takes most room to make goes first, as in Sethi and Ullman's order for registers.
Order DepthFirst(std::span<const Task> tasks, std::span<const size_t> sizes, bool hungriest_first) {
  std::vector<Order> inputs(tasks.size());
  std::vector<size_t> result(tasks.size());
  std::vector<size_t> hunger(tasks.size());  // What it takes besides its result.
  std::vector<bool> is_needed(tasks.size());
  for (size_t task = 0; task < tasks.size(); ++task) {
    inputs[task] = tasks[task].after;
    std::ranges::sort(inputs[task], [&](int32_t a, int32_t b) {
      return hungriest_first && hunger[a] != hunger[b] ? hunger[a] > hunger[b] : a < b;
    });
    size_t held = 0;
    size_t most = 0;
    for (const int32_t input : inputs[task]) {
      is_needed[input] = true;
      held += result[input];
      most = std::max(most, held + hunger[input]);
    }
    // A task that writes nothing, such as a view, passes its inputs on.
    result[task] =
        Total(tasks[task].writes.empty() ? tasks[task].reads : tasks[task].writes, sizes);
    hunger[task] = std::max(most, held + result[task]) - result[task];
  }

  Order order;
  std::vector<bool> seen(tasks.size());
  std::vector<std::pair<int32_t, size_t>> path;
  for (int32_t sink = 0; sink < std::ssize(tasks); ++sink) {
    if (!is_needed[sink]) path.emplace_back(sink, 0);
    while (!path.empty()) {
      auto& [task, next] = path.back();
      if (next == inputs[task].size()) {
        order.push_back(task);
        path.pop_back();
      } else if (const int32_t input = inputs[task][next++]; !seen[input]) {
        seen[input] = true;
        path.emplace_back(input, 0);
      }
    }
  }
  return order;
}

// Follows `order`, but runs a task as soon as it is ready if that frees bytes and costs no peak.
Order FreeingEarly(std::span<const Task> tasks, std::span<const size_t> sizes, const Order& order) {
  std::vector<Order> followers(tasks.size());
  std::vector<size_t> awaited(tasks.size());
  std::vector<int64_t> sum_of_readers(sizes.size());  // Names the reader when one is left.
  for (int32_t task = 0; task < std::ssize(tasks); ++task) {
    awaited[task] = tasks[task].after.size();
    for (const int32_t earlier : tasks[task].after) followers[earlier].push_back(task);
    for (const int32_t buffer : tasks[task].reads) sum_of_readers[buffer] += task;
  }

  Tally tally(tasks, sizes);
  Order result;
  Order candidates;
  std::vector<bool> done(tasks.size());
  const auto run = [&](int32_t task) {
    tally.Run(tasks[task]);
    result.push_back(task);
    done[task] = true;
    for (const int32_t follower : followers[task]) {
      if (--awaited[follower] == 0) candidates.push_back(follower);
    }
    for (const int32_t buffer : tasks[task].reads) {
      sum_of_readers[buffer] -= task;
      if (tally.readers_left(buffer) == 1) candidates.push_back(sum_of_readers[buffer]);
    }
  };
  for (const int32_t next : order) {
    if (!done[next]) run(next);
    while (!candidates.empty()) {
      const int32_t task = candidates.back();
      candidates.pop_back();
      if (done[task] || awaited[task] > 0) continue;
      const Tally::Effect effect = tally.Try(tasks[task]);
      // One that frees most of what it needs is worth a new peak.
      const size_t allowed = std::max(tally.peak(), 2 * tally.alive() - effect.after);
      if (effect.after <= tally.alive() && effect.during <= allowed) run(task);
    }
  }
  return result;
}

}  // namespace

size_t PeakOfOrder(std::span<const Task> tasks, std::span<const size_t> sizes,
                   std::span<const int32_t> order) {
  Tally tally(tasks, sizes);
  for (const int32_t task : order) tally.Run(tasks[task]);
  return tally.peak();
}

std::vector<int32_t> OrderForLowPeak(std::span<const Task> tasks, std::span<const size_t> sizes) {
  Order given(tasks.size());
  std::iota(given.begin(), given.end(), 0);
  Order best = given;
  size_t to_beat = PeakOfOrder(tasks, sizes, given);
  to_beat -= to_beat / 32;
  for (const Order& base :
       {given, DepthFirst(tasks, sizes, false), DepthFirst(tasks, sizes, true)}) {
    for (const Order& order : {base, FreeingEarly(tasks, sizes, base)}) {
      if (const size_t peak = PeakOfOrder(tasks, sizes, order); peak < to_beat) {
        to_beat = peak;
        best = order;
      }
    }
  }
  return best;
}

}  // namespace tenon::planner
