#include "core/framework/allocator.h"

#include <malloc.h>
#include <mimalloc.h>
#include <sys/mman.h>

#include <memory>
#include <mutex>
#include <new>

namespace tenon {
namespace {

constexpr size_t kSmallestMapping = size_t{256} << 10;

// A sanitizer cannot see into the prebuilt mimalloc. ASan would miss every overrun of its blocks,
// and TSan would take a block that another thread has freed for one that it still shares.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
void* NewBlock(size_t bytes) {
  return operator new(bytes, std::align_val_t{kHostAlignment}, std::nothrow);
}
void DeleteBlock(void* block) { operator delete(block, std::align_val_t{kHostAlignment}); }
#else
// Left to itself, mimalloc would put the first few small blocks in 6 MiB of huge pages. So only
// those that lie wholly within a block are asked for.
void* NewBlock(size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
#if MI_MALLOC_VERSION >= 30000  // Debian's older one asks for none.
  static std::once_flag configured;
  std::call_once(configured, mi_option_set_default, mi_option_allow_thp, 0);
#endif
  void* const block = mi_malloc_aligned(bytes, kHostAlignment);
  void* inner = block;
  if (block != nullptr && std::align(kHugePage, kHugePage, inner, bytes) != nullptr) {
    madvise(inner, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
  return block;
}
void DeleteBlock(void* block) { mi_free(block); }
#endif

}  // namespace

std::string_view LocationName(Location location) {
  return PerLocation<std::string_view>{{"host", "pinned", "device"}}[location];
}

absl::Status OutOfMemory(size_t bytes, Location location) {
  return absl::ResourceExhaustedError(
      absl::StrCat("cannot allocate ", bytes, " bytes of ", LocationName(location), " memory"));
}

void ReturnFreePages() {
  mi_collect(/*force=*/true);
  malloc_trim(0);
}

absl::StatusOr<Storage> AllocateHost(size_t bytes) {
  void* block = NewBlock(bytes);
  if (block == nullptr) return OutOfMemory(bytes, Location::kHost);
  return Storage(block, DeleteBlock);
}

absl::StatusOr<Storage> AllocatePages(size_t bytes) {
  if (bytes < kSmallestMapping) return AllocateHost(bytes);
  void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return OutOfMemory(bytes, Location::kHost);
  madvise(block, bytes, MADV_HUGEPAGE);  // Only advice: a refusal costs nothing but speed.
  return Storage(block, [bytes](void* mapping) { munmap(mapping, bytes); });
}

}  // namespace tenon
