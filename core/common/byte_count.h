// Numbers of bytes as people write them.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "core/common/status.h"

namespace tenon {

// "640 bytes", "2.7 MiB".
std::string FormatBytes(size_t bytes);

// "1048576", "400MiB", "1.5 gb". KB, MB, GB and TB are powers of 1000. KiB, Ki and K, and their
// kin, are powers of 1024.
absl::StatusOr<size_t> ParseBytes(std::string_view text);

}  // namespace tenon
