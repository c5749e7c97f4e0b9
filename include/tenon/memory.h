// What a request will take, what a session holds, and how to cap both.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tenon/ort_value.h"

namespace tenon {

using NamedValues = std::map<std::string, OrtValue, std::less<>>;
using NamedShapes = std::map<std::string, std::vector<int64_t>, std::less<>>;

class State;

// What is known of a request besides the shapes of its feeds.
struct PlanDetails {
  // Sizes of free dimensions, from which the inputs that were given no shape get theirs. A key is a
  // dimension's name, a start of it that no other shares, or a position: "pixels[0]".
  std::map<std::string, int64_t, std::less<>> dims;
  // Feeds whose elements decide a shape or a branch.
  NamedValues values;
  // The outputs to compute; all if empty.
  std::vector<std::string> outputs;
  // As in RunOptions. The state is taken as it is, unless `dims` gives its inputs another length.
  const State* state = nullptr;
  bool last_position_only = false;
};

struct MemoryUse {
  size_t weight_bytes = 0;
  size_t arena_bytes = 0;   // Every inner value and all scratch.
  size_t output_bytes = 0;  // Until the request hands them over.
  size_t state_bytes = 0;
  size_t total_bytes = 0;
};

// `total_bytes` is the larger of `load_bytes` and the sum of the four kinds.
struct DevicePlan : MemoryUse {
  size_t lower_bound_bytes = 0;  // The most bytes of the arena that are alive at once.
  size_t load_bytes = 0;         // The peak while the weights are read.
};

// What a request needs. A limit of `total_bytes` admits it.
struct MemoryPlan : DevicePlan {
  struct Tensor {
    std::string name;
    std::string type;  // "float[1,128,384]"
    std::string device;
    size_t bytes = 0;
  };
  struct Unplanned {
    std::string step;
    std::string reason;
  };

  // Steps that run once for each slice of `blocks` items or rows.
  struct Region {
    std::string first_step;
    std::string last_step;
    int64_t steps = 0;
    int64_t blocks = 0;
    int64_t blocks_per_slice = 0;  // The last may have fewer.
    int slices_at_once = 1;        // If more, each has a thread to itself.

    int64_t slices() const { return (blocks + blocks_per_slice - 1) / blocks_per_slice; }
  };

  size_t minimum_bytes = 0;  // The least limit that admits it, in smaller slices.
  std::vector<Region> regions;
  std::map<std::string, DevicePlan> devices;  // "cpu", "cuda" and "cuda_pinned".

  std::string peak_step;
  std::vector<Tensor> peak_tensors;  // The inner values alive there, largest first.

  // The steps whose sizes only a run can tell. The figures leave out those and what follows from
  // them, and are then a floor.
  std::vector<Unplanned> unplanned;

  bool complete() const { return unplanned.empty(); }
};

// Each figure of `peak` is the most that it has been by itself since the session was made.
struct DeviceStats {
  MemoryUse current;
  MemoryUse peak;
};

struct MemoryStats : DeviceStats {
  std::map<std::string, DeviceStats> devices;
};

class Budget;

// One limit for several sessions together. Copies stand for the same budget. Thread-safe.
class MemoryBudget {
 public:
  explicit MemoryBudget(size_t bytes);

  size_t limit() const;
  // What is set aside now, for weights, running requests and idle arenas; and the most ever.
  size_t used() const;
  size_t peak() const;

 private:
  friend struct MemoryBudgetAccess;
  std::shared_ptr<Budget> budget_;
};

}  // namespace tenon
