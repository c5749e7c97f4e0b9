#pragma once

#include <cuda_runtime_api.h>

#include <map>
#include <optional>
#include <string>

#include "core/common/status.h"

namespace tenon::cuda {

// The provider's settings, under ONNX Runtime's names.
struct Options {
  int device_id = 0;
  // Lets float products and convolutions round their operands to 10 bits of mantissa.
  bool use_tf32 = true;
  // A request starts after the work that this stream holds. Null is the legacy default stream.
  std::optional<cudaStream_t> user_compute_stream;
  bool enable_cuda_graph = true;
};

// Refuses a name that it does not know, and a value that does not suit its name.
absl::StatusOr<Options> ParseOptions(const std::map<std::string, std::string>& entries);

}  // namespace tenon::cuda
