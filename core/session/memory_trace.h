#pragma once

#include <string>

#include "core/framework/memory_map.h"

namespace tenon {

// `map` as a Chrome trace in the form of ONNX Runtime's memory_profile_<rank>.json, where the time
// axis stands for addresses: `ts` is an offset, `dur` a size, and `tid` a step.
//
// Each location has up to three processes. "initializers" has a single row. "static activations" is
// the arena. "dynamic activations" includes the outputs; these have no offsets, so each row stacks
// those that are alive. A row that holds anything starts with a "Summary" event that spans it.
// Invalid UTF-8 in a name becomes U+FFFD.
std::string MemoryTrace(const MemoryMap& map);

}  // namespace tenon
