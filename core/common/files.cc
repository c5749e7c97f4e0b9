#include "core/common/files.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <random>
#include <system_error>

#include "absl/strings/match.h"
#include "core/common/byte_count.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

std::error_code LastError() { return {errno, std::generic_category()}; }

}  // namespace

absl::StatusOr<std::string> ReadFile(const fs::path& path, size_t most_bytes) {
  std::string bytes;
  std::error_code has_no_size;
  const size_t size = fs::file_size(path, has_no_size);
  if (!has_no_size) bytes.reserve(std::min(size, most_bytes));

  std::ifstream file(path, std::ios::binary);
  std::array<char, 1 << 14> piece;
  while (const size_t count = file.read(piece.data(), piece.size()).gcount()) {
    if (count > most_bytes - bytes.size()) {
      return InvalidArgument("is over the limit of ", FormatBytes(most_bytes));
    }
    bytes.append(piece.data(), count);
  }
  if (!file.eof()) return absl::NotFoundError("cannot be read: " + LastError().message());
  return bytes;
}

absl::StatusOr<std::string> ReadTextFile(const fs::path& path, size_t most_bytes) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  TENON_ASSIGN_OR_RETURN(std::string text, ReadFile(path, most_bytes));
  if (absl::StrContains(text, '\0')) {
    return InvalidArgument("is not plain text. Save it in UTF-8, not as UTF-16 or as a workbook.");
  }
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

PendingFile::PendingFile(const fs::path& path) : path_(path) {
  std::error_code ignored;
  const fs::file_status old = fs::status(path, ignored);
  if (!fs::exists(old)) target_ = path;
  if (fs::is_regular_file(old)) target_ = fs::canonical(path, ignored);
  if (!target_.empty()) {
    partial_ = absl::StrCat(target_.string(), ".", std::random_device()(), ".partial");
  }
  stream_.open(partial_.empty() ? path : partial_, std::ios::binary);
  if (stream_ && fs::is_regular_file(old)) fs::permissions(partial_, old.permissions(), ignored);
}

PendingFile::~PendingFile() {
  std::error_code ignored;
  fs::remove(partial_, ignored);
}

absl::Status PendingFile::status() const {
  return stream_ ? absl::OkStatus() : Failure(LastError());
}

absl::Status PendingFile::Close() {
  if (stream_.is_open()) stream_.close();
  return status();
}

absl::Status PendingFile::Commit() {
  TENON_RETURN_IF_ERROR(Close());
  std::error_code error;
  if (!partial_.empty()) fs::rename(partial_, target_, error);
  return error ? Failure(error) : absl::OkStatus();
}

absl::Status PendingFile::Failure(const std::error_code& error) const {
  return absl::NotFoundError(absl::StrCat("cannot write ", path_.string(), ": ", error.message()));
}

absl::Status WriteFile(const fs::path& path, std::string_view bytes) {
  PendingFile file(path);
  file.stream() << bytes;
  return file.Commit();
}

}  // namespace tenon
