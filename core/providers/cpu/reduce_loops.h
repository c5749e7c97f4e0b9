// The innermost loops of reductions, and those of them that Highway runs.
#pragma once

#include <cstdint>

#include "core/ops/reduce.h"

namespace tenon::cpu {

// Each result has a state, which takes in its elements a dense run at a time.
struct FoldLoops {
  // Folds all the elements into one state.
  void (*along)(const void* elements, int64_t count, void* state) = nullptr;
  // Folds each element into the state of the same index.
  void (*across)(const void* elements, int64_t count, void* states) = nullptr;
};

// Loops for float elements, whose state is a float: the sum or the extreme so far. Null for the
// other reductions.
FoldLoops VectorFoldLoops(Reduction reduction);

}  // namespace tenon::cpu
