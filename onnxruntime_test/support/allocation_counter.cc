#include "onnxruntime_test/support/allocation_counter.h"

#include <dlfcn.h>
#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace tenon {
namespace {

std::atomic<int64_t> allocations = 0;

}  // namespace

AllocationCounter::AllocationCounter() : start_(allocations) {}

int64_t AllocationCounter::count() const { return allocations - start_; }

}  // namespace tenon

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

// Defines `name` to count the call and pass it on to the definition that this one hides.
#define TENON_COUNT(Result, name, parameters, arguments)                                   \
  extern "C" [[gnu::visibility("default")]] Result name parameters noexcept {              \
    static const auto next = reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name)); \
    ++tenon::allocations;                                                                  \
    return next arguments;                                                                 \
  }

// Before glibc 2.34, dlsym itself allocates, so these take glibc's second names instead.
#define TENON_COUNT_LIBC(name, parameters, arguments)                        \
  extern "C" void* __libc_##name parameters noexcept;                        \
  extern "C" [[gnu::visibility("default")]] void* name parameters noexcept { \
    ++tenon::allocations;                                                    \
    return __libc_##name arguments;                                          \
  }

// NOLINTBEGIN: the names and signatures are those of the libraries.
TENON_COUNT_LIBC(malloc, (size_t size), (size))
TENON_COUNT_LIBC(calloc, (size_t n, size_t size), (n, size))
TENON_COUNT_LIBC(realloc, (void* old, size_t size), (old, size))
TENON_COUNT_LIBC(memalign, (size_t align, size_t size), (align, size))
TENON_COUNT_LIBC(valloc, (size_t size), (size))
TENON_COUNT(void*, aligned_alloc, (size_t align, size_t size), (align, size))
TENON_COUNT(int, posix_memalign, (void** out, size_t align, size_t size), (out, align, size))
TENON_COUNT(void*, mmap, (void* at, size_t size, int access, int flags, int file, off_t offset),
            (at, size, access, flags, file, offset))
TENON_COUNT(void*, mmap64, (void* at, size_t size, int access, int flags, int file, off64_t offset),
            (at, size, access, flags, file, offset))

// allocation_counter_test.py fails when Tenon calls a function of mimalloc that is missing here.
TENON_COUNT(void*, mi_malloc_aligned, (size_t size, size_t align), (size, align))
// NOLINTEND

#endif
