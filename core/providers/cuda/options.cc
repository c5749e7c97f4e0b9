#include "core/providers/cuda/options.h"

#include <bit>
#include <cstdint>

#include "absl/strings/numbers.h"

namespace tenon::cuda {

absl::StatusOr<Options> ParseOptions(const std::map<std::string, std::string>& entries) {
  Options options;
  for (const auto& [name, value] : entries) {
    std::string_view expected;
    if (name == "device_id") {
      if (absl::SimpleAtoi(value, &options.device_id) && options.device_id >= 0) continue;
      expected = "a number from 0 up";
    } else if (name == "use_tf32") {
      if (absl::SimpleAtob(value, &options.use_tf32)) continue;
      expected = "0 or 1";
    } else if (name == "enable_cuda_graph") {
      if (absl::SimpleAtob(value, &options.enable_cuda_graph)) continue;
      expected = "0 or 1";
    } else if (name == "user_compute_stream") {
      if (uintptr_t address = 0; absl::SimpleAtoi(value, &address)) {
        options.user_compute_stream = std::bit_cast<cudaStream_t>(address);
        continue;
      }
      expected = "a cudaStream_t as a decimal number";
    } else {
      return InvalidArgument("the CUDA provider has no option \"", name,
                             "\"; it has device_id, enable_cuda_graph, use_tf32 and "
                             "user_compute_stream");
    }
    return InvalidArgument("the CUDA option ", name, " must be ", expected, ", not \"", value,
                           "\"");
  }
  return options;
}

}  // namespace tenon::cuda
