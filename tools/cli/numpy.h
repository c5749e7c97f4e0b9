// NumPy's files. A failure's message starts with the path.
#pragma once

#include <filesystem>

#include "core/common/status.h"
#include "tenon/session.h"

namespace tenon::cli {

enum class NumpyFormat { kNone, kNpy, kNpz };

// Goes by the first bytes of the file, not by its name.
absl::StatusOr<NumpyFormat> FormatOf(const std::filesystem::path& file);

// Arrays may have either byte order, and C's or Fortran's order of elements.
absl::StatusOr<OrtValue> ReadNpy(const std::filesystem::path& file);
absl::StatusOr<NamedValues> ReadNpz(const std::filesystem::path& file);

// `value` must be a host tensor. NumPy has no bfloat16, so that is widened to float32.
absl::Status WriteNpy(const OrtValue& value, const std::filesystem::path& file);

}  // namespace tenon::cli
