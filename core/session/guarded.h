#pragma once

#include <new>

#include "tenon/error.h"

namespace tenon {

// Calls `body`, for the public API, where a failed allocation is an Error like any other.
template <typename Body>
auto Guarded(Body&& body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    throw Error(ErrorCode::kOutOfMemory, "out of memory");
  }
}

}  // namespace tenon
