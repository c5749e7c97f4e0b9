#include "core/framework/allocator.h"

#include <mimalloc.h>
#include <sys/mman.h>

namespace tenon {
namespace {

constexpr size_t kSmallestMapping = size_t{256} << 10;

}  // namespace

std::string_view LocationName(Location location) {
  return PerLocation<std::string_view>{{"host", "pinned", "device"}}[location];
}

absl::Status OutOfMemory(size_t bytes, Location location) {
  return absl::ResourceExhaustedError(
      absl::StrCat("cannot allocate ", bytes, " bytes of ", LocationName(location), " memory"));
}

absl::StatusOr<Storage> AllocateHost(size_t bytes) {
  void* block = mi_malloc_aligned(bytes, kHostAlignment);
  if (block == nullptr) return OutOfMemory(bytes, Location::kHost);
  return Storage(block, mi_free);
}

absl::StatusOr<Storage> AllocatePages(size_t bytes) {
  if (bytes < kSmallestMapping) return AllocateHost(bytes);
  void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return OutOfMemory(bytes, Location::kHost);
  madvise(block, bytes, MADV_HUGEPAGE);  // Only advice: a refusal costs nothing but speed.
  return Storage(block, [bytes](void* mapping) { munmap(mapping, bytes); });
}

}  // namespace tenon
