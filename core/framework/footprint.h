// What a bound frame takes, read from its patterns and shapes.
#pragma once

#include <cstddef>

#include "core/framework/execution_frame.h"
#include "core/framework/memory_map.h"

namespace tenon {

// The most that `frame` will hold besides what it holds now, while it runs its first `segments`
// segments, which must be bound. Fetches and what dynamic steps make are left out.
PerLocation<size_t> BytesToAllocate(const ExecutionFrame& frame, size_t segments);

// Of a frame whose segments are all bound, or have just run. A subgraph's steps stand in place of
// the step that entered it: for a Loop, its last iteration. Lifetimes are the verifier's.
MemoryMap MapOf(const ExecutionFrame& frame, const WeightStore& weights);

}  // namespace tenon
