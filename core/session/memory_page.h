#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/framework/memory_map.h"

namespace tenon {

// An HTML page that draws `map`, and needs no other file and no network. `notes` are shown under
// the title. Every string may hold any bytes and stays text; invalid UTF-8 becomes U+FFFD.
//
// The page's figures are sums over the locations: of the sizes of weights and of outputs, of the
// arenas, and of the peaks of `LiveBytes`. The step `first` counts as a buffer's producer.
std::string MemoryPage(const MemoryMap& map, std::string_view title,
                       std::span<const std::string> notes);

}  // namespace tenon
