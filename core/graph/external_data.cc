#include "core/graph/external_data.h"

#include <algorithm>
#include <system_error>

#include "absl/strings/numbers.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

// Some exporters write a file for each tensor, which may be more than a process can keep open.
constexpr size_t kMaxOpenFiles = 32;

bool StaysBelow(const fs::path& relative) {
  return !relative.empty() && relative.is_relative() && *relative.begin() != "..";
}

Constant::Reader ReopeningReader(const fs::path& path) {
  return [path](size_t offset, std::span<std::byte> out) {
    const absl::StatusOr<ByteSource> file = ByteSource::Open(path);
    return At(path.string(), file.ok() ? file->read(offset, out) : file.status());
  };
}

}  // namespace

absl::StatusOr<ByteSource> ExternalData::Find(const onnx::TensorProto& tensor,
                                              size_t expected_bytes) {
  std::string location;
  size_t offset = 0;
  size_t length = expected_bytes;
  for (const onnx::StringStringEntryProto& entry : tensor.external_data()) {
    if (entry.key() == "location") location = entry.value();
    size_t* number = entry.key() == "offset"   ? &offset
                     : entry.key() == "length" ? &length
                                               : nullptr;
    if (number != nullptr && !absl::SimpleAtoi(entry.value(), number)) {
      return InvalidModel("external data ", entry.key(), " \"", entry.value(),
                          "\" is not a number of bytes");
    }
  }
  if (location.empty()) return InvalidModel("its external data has no location");

  const std::string place = absl::StrCat("external data \"", location, "\"");
  const absl::StatusOr<ByteSource> file = Open(location);
  if (!file.ok()) return At(place, file.status());
  if (offset > file->size || length > file->size - offset) {
    return InvalidModel(place, " is truncated: it has ", file->size,
                        " bytes, but the tensor needs ", length, " at offset ", offset);
  }
  return file->Slice(offset, length);
}

absl::StatusOr<fs::path> ExternalData::Resolve(std::string location) const {
  if (model_.empty()) {
    return InvalidArgument("a model given as bytes has no folder to look in; load it by its path");
  }
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model_, error).parent_path(), error);
  const fs::path real_folder = fs::canonical(model_, error).parent_path();

  // A model saved on Windows separates folders with backslashes.
  if (!fs::exists(folder / location, error)) std::ranges::replace(location, '\\', '/');
  if (!StaysBelow(fs::path(location).lexically_normal())) {
    return InvalidModel("the path must be relative, and must not lead outside the model's folder");
  }
  fs::path path = fs::canonical(folder / location, error);
  if (error) {
    return absl::NotFoundError(
        absl::StrCat(error.message(), "; the file belongs in ", folder.string()));
  }
  if (!StaysBelow(path.lexically_relative(folder)) &&
      !StaysBelow(path.lexically_relative(real_folder))) {
    return InvalidModel("a symbolic link leads outside the model's folder");
  }
  return path;
}

absl::StatusOr<ByteSource> ExternalData::Open(const std::string& location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  TENON_ASSIGN_OR_RETURN(const fs::path path, Resolve(location));
  TENON_ASSIGN_OR_RETURN(ByteSource file, ByteSource::Open(path));
  if (file.IsGitLfsPointer()) {
    return InvalidModel("the file is a Git LFS pointer, not weights. Run `git lfs pull`.");
  }
  if (files_.size() >= kMaxOpenFiles) file.read = ReopeningReader(path);
  versions_.push_back(file.version);
  return files_[location] = file;
}

}  // namespace tenon
