// Reading whole files, and writing them so that a failure loses nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "core/common/status.h"

namespace tenon {

// `path` may be a pipe. The messages of these two leave it out.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path,
                                     size_t most_bytes = SIZE_MAX);
// UTF-8, without its byte order mark.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path, size_t most_bytes);

// Written under another name, and removed unless it is committed. The file that it replaces keeps
// its permissions and the symbolic links to it. A pipe or a device is written directly.
class PendingFile {
 public:
  explicit PendingFile(const std::filesystem::path& path);
  ~PendingFile();

  std::ofstream& stream() { return stream_; }
  absl::Status status() const;

  // Tells whether all was written, before anything is replaced.
  absl::Status Close();
  absl::Status Commit();

 private:
  absl::Status Failure(const std::error_code& error) const;

  std::filesystem::path path_;
  // What takes the place of what. Both are empty if `path_` is written directly.
  std::filesystem::path partial_;
  std::filesystem::path target_;
  std::ofstream stream_;
};

absl::Status WriteFile(const std::filesystem::path& path, std::string_view bytes);

}  // namespace tenon
