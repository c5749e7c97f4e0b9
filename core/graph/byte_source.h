#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

#include "core/common/status.h"
#include "core/graph/constant.h"

namespace tenon {

// Bytes that are read on demand, from a file or from memory. Copies and slices share the file.
struct ByteSource {
  // NotFound unless `path` is a regular file that can be read. Messages leave out the path.
  static absl::StatusOr<ByteSource> Open(const std::filesystem::path& path);
  // `bytes` must outlive the source.
  static ByteSource Borrow(std::span<const std::byte> bytes);

  // The range must lie within the source.
  ByteSource Slice(size_t offset, size_t length) const;

  // The first few bytes, by which to tell what a file is. Empty if they cannot be read.
  std::string Head() const;
  bool IsGitLfsPointer() const { return Head().starts_with("version https://git-lfs"); }

  size_t size = 0;
  Constant::Reader read;
  bool is_file = false;
  // Of a whole file: which it is, and when it last changed. Empty if a change might go unnoticed.
  std::string version;
};

}  // namespace tenon
