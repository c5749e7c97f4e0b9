#include "onnxruntime_test/support/allocation_counter.h"

#include <gtest/gtest.h>
#include <malloc.h>
#include <mimalloc.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <thread>

namespace tenon {
namespace {

// Keeps the compiler from removing an allocation that nothing reads.
void* Used(void* pointer) {
  void* volatile copy = pointer;
  return copy;
}

class AllocationCounterTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!AllocationCounter::kAvailable) GTEST_SKIP() << "a sanitizer owns the allocator";
  }
};

TEST_F(AllocationCounterTest, CountsTheMallocFamily) {
  const AllocationCounter counter;
  free(Used(malloc(8)));
  free(Used(realloc(Used(calloc(2, 8)), 4096)));
  free(Used(memalign(64, 64)));
  free(Used(aligned_alloc(64, 64)));
  void* block = nullptr;
  ASSERT_EQ(posix_memalign(&block, 64, 64), 0);
  free(Used(block));
  EXPECT_EQ(counter.count(), 6);
}

TEST_F(AllocationCounterTest, CountsCallsFromSharedLibraries) {
  const AllocationCounter counter;
  operator delete(Used(operator new(8)));
  EXPECT_EQ(counter.count(), 1);
}

TEST_F(AllocationCounterTest, CountsMappings) {
  const AllocationCounter counter;
  ASSERT_EQ(munmap(mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1), 0);
  EXPECT_EQ(counter.count(), 1);
}

TEST_F(AllocationCounterTest, CountsMimalloc) {
  // Once warm, mimalloc maps nothing, so only the call itself can move the count.
  const auto allocate = [] { mi_free(Used(mi_malloc_aligned(64, 64))); };
  allocate();
  const AllocationCounter counter;
  allocate();
  EXPECT_EQ(counter.count(), 1);
}

TEST_F(AllocationCounterTest, CountsOtherThreads) {
  std::atomic<int> stage = 0;
  const std::jthread worker([&] {
    stage.wait(0);
    free(Used(malloc(8)));
    stage = 2;
    stage.notify_one();
  });
  const AllocationCounter counter;
  stage = 1;
  stage.notify_one();
  stage.wait(1);
  EXPECT_GE(counter.count(), 1);
}

}  // namespace
}  // namespace tenon
