#include "core/framework/memory_map.h"

#include <algorithm>

namespace tenon {

std::vector<size_t> MemoryMap::LiveBytes(Location location) const {
  std::vector<std::vector<const Buffer*>> born(steps.size());
  for (const Buffer& buffer : buffers) {
    if (buffer.kind == Kind::kArena && buffer.location == location) {
      born[buffer.first].push_back(&buffer);
    }
  }
  std::vector<size_t> live(steps.size());
  std::vector<const Buffer*> alive;  // By offset.
  for (int32_t step = 0; step < std::ssize(steps); ++step) {
    std::erase_if(alive, [&](const Buffer* buffer) { return buffer->last < step; });
    for (const Buffer* buffer : born[step]) {
      alive.insert(std::ranges::upper_bound(alive, buffer->offset, {}, &Buffer::offset), buffer);
    }
    size_t counted_to = 0;
    for (const Buffer* buffer : alive) {
      const size_t end = std::max(counted_to, buffer->offset + buffer->size);
      live[step] += end - std::max(counted_to, buffer->offset);
      counted_to = end;
    }
  }
  return live;
}

}  // namespace tenon
