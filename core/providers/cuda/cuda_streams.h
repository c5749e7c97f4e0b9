#pragma once

#include <memory>

#include "core/framework/streams.h"
#include "core/providers/cuda/options.h"

namespace tenon::cuda {

// CUDA streams and events that belong to one frame alone, so that frames on different threads can
// run and be captured at the same time. A region that repeats is captured as a CUDA graph, which is
// replayed for as long as it goes on repeating.
absl::StatusOr<std::unique_ptr<Streams>> MakeCudaStreams(const Options& options, int streams,
                                                         int events);

}  // namespace tenon::cuda
