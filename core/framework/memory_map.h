#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "core/framework/allocator.h"
#include "core/framework/blocks.h"

namespace tenon {

// Where every tensor of one request lies, and when: as planned, or as recorded from a run.
struct MemoryMap {
  struct Step {
    std::string name;
    std::string op_type;
  };

  enum class Kind {
    kWeight,   // `offset` is within the location's weights. Alive at every step.
    kArena,    // `offset` is within the location's arena.
    kDynamic,  // An allocation of its own, so `offset` means nothing.
    kOutput,   // The same, and the caller's.
  };

  struct Buffer {
    std::string name;
    std::string type;  // "float32[1,128,384]"
    Kind kind = Kind::kArena;
    Location location = Location::kHost;
    size_t offset = 0;
    size_t size = 0;  // Never zero.
    // The steps, both included, at which it is alive.
    int32_t first = 0;
    int32_t last = 0;
  };

  // Steps that run for each slice. They are listed once, and their buffers for each that runs at
  // once.
  struct Region {
    int32_t first = 0;
    int32_t last = 0;
    SliceSize size;
  };

  std::vector<Region> regions;
  std::vector<Step> steps;  // Those that do work, in order.
  // Two in an arena may overlap at the step that overwrites one with the other, or joins it in.
  std::vector<Buffer> buffers;
  PerLocation<size_t> arena_bytes;

  // For each step, the bytes of one arena that hold something alive.
  std::vector<size_t> LiveBytes(Location location) const;
};

}  // namespace tenon
