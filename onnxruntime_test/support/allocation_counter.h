#pragma once

#include <cstdint>

namespace tenon {

// Counts the requests for memory that any thread makes after its construction: the malloc family
// (and so operator new), mmap, and mimalloc. A program that uses it has those functions replaced.
//
//   if (!AllocationCounter::kAvailable) GTEST_SKIP();
//   const AllocationCounter counter;
//   session.Run(binding);
//   EXPECT_EQ(counter.count(), 0);
class AllocationCounter {
 public:
  // A sanitizer replaces the same functions, so under one the count stays at zero.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  static constexpr bool kAvailable = false;
#else
  static constexpr bool kAvailable = true;
#endif

  AllocationCounter();

  int64_t count() const;

 private:
  int64_t start_;
};

}  // namespace tenon
