#include "core/graph/byte_source.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <ctime>
#include <memory>
#include <system_error>
#include <thread>

namespace tenon {
namespace {

absl::Status SystemError(std::string_view action) {
  return absl::NotFoundError(
      absl::StrCat("cannot ", action, " the file: ", std::generic_category().message(errno)));
}

// Files are stamped by a coarse clock, so a second change within one tick leaves no trace. That is
// ruled out once the tick is over.
std::string VersionOf(const struct stat& info) {
  using std::chrono::nanoseconds;
  const auto duration = [](const timespec& t) {
    return std::chrono::seconds(t.tv_sec) + nanoseconds(t.tv_nsec);
  };
  timespec now{};
  timespec tick{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  clock_getres(CLOCK_REALTIME_COARSE, &tick);
  const nanoseconds age = duration(now) - duration(info.st_ctim);
  // Some file systems count whole seconds, or two.
  if (info.st_ctim.tv_nsec == 0 && age < std::chrono::seconds(2)) return "";
  if (age.count() <= 0) std::this_thread::sleep_for(2 * duration(tick));
  return absl::StrCat(info.st_dev, ":", info.st_ino, ":", info.st_size, ":",
                      duration(info.st_ctim).count());
}

// Not mapped, because touching the map of a file that has shrunk kills the process.
class File {
 public:
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  explicit File(const std::filesystem::path& path)
      : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  absl::StatusOr<struct stat> Stat() const {
    struct stat info{};
    if (descriptor_ < 0 || fstat(descriptor_, &info) != 0) return SystemError("open");
    if (S_ISDIR(info.st_mode)) return absl::NotFoundError("this is a directory, not a file");
    if (!S_ISREG(info.st_mode)) return absl::NotFoundError("this is not a regular file");
    return info;
  }

  absl::Status Read(size_t offset, std::span<std::byte> out) const {
    while (!out.empty()) {
      const ssize_t count = pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return SystemError("read");
      if (count == 0) return InvalidModel("a file was truncated while the model was using it");
      offset += count;
      out = out.subspan(count);
    }
    return absl::OkStatus();
  }

 private:
  int descriptor_;
};

}  // namespace

absl::StatusOr<ByteSource> ByteSource::Open(const std::filesystem::path& path) {
  const auto file = std::make_shared<File>(path);
  TENON_ASSIGN_OR_RETURN(const struct stat info, file->Stat());
  return ByteSource{
      static_cast<size_t>(info.st_size),
      [file](size_t offset, std::span<std::byte> out) { return file->Read(offset, out); },
      /*is_file=*/true, VersionOf(info)};
}

ByteSource ByteSource::Borrow(std::span<const std::byte> bytes) {
  return {bytes.size(), [bytes](size_t offset, std::span<std::byte> out) {
            std::ranges::copy(bytes.subspan(offset, out.size()), out.begin());
            return absl::OkStatus();
          }};
}

ByteSource ByteSource::Slice(size_t offset, size_t length) const {
  return {length,
          [whole = read, offset](size_t within, std::span<std::byte> out) {
            return whole(offset + within, out);
          },
          is_file};
}

std::string ByteSource::Head() const {
  std::string head(std::min<size_t>(size, 64), '\0');
  return read(0, std::as_writable_bytes(std::span(head))).ok() ? head : "";
}

}  // namespace tenon
