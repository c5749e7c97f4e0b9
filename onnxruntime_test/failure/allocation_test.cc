// Fails each allocation of a load and of a request in turn. Under ASan it also finds any leak.
//
// This program replaces operator new, and is linked with --wrap for mmap and mimalloc.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <gsl/util>
#include <iostream>
#include <new>

#include "onnxruntime_test/support/onnx_text.h"
#include "onnxruntime_test/support/session_test.h"

namespace {

// Counts allocations down, and the one that reaches zero fails.
std::atomic<int64_t> countdown = 0;

bool MustFail() { return countdown > 0 && countdown.fetch_sub(1) == 1; }

void* Allocate(size_t bytes, std::align_val_t alignment = std::align_val_t{16}) noexcept {
  void* block = nullptr;
  const size_t least = std::max(static_cast<size_t>(alignment), sizeof block);
  return MustFail() || posix_memalign(&block, least, bytes) != 0 ? nullptr : block;
}

void* OrThrow(void* block) { return block != nullptr ? block : throw std::bad_alloc(); }

}  // namespace

// NOLINTBEGIN: the names and signatures are those of the libraries.
using Align = std::align_val_t;
using Quiet = const std::nothrow_t&;
void* operator new(size_t n) { return OrThrow(Allocate(n)); }
void* operator new[](size_t n) { return OrThrow(Allocate(n)); }
void* operator new(size_t n, Align a) { return OrThrow(Allocate(n, a)); }
void* operator new(size_t n, Quiet) noexcept { return Allocate(n); }
void* operator new(size_t n, Align a, Quiet) noexcept { return Allocate(n, a); }
[[gnu::noinline]] void operator delete(void* p) noexcept { free(p); }
void operator delete(void* p, size_t) noexcept { operator delete(p); }
void operator delete(void* p, Align) noexcept { operator delete(p); }
void operator delete(void* p, size_t, Align) noexcept { operator delete(p); }
void operator delete[](void* p) noexcept { operator delete(p); }
void operator delete[](void* p, size_t) noexcept { operator delete(p); }

extern "C" {
decltype(mmap) __real_mmap;
void* __real_mi_malloc_aligned(size_t size, size_t alignment);

void* __wrap_mmap(void* at, size_t size, int access, int flags, int file, off_t offset) {
  return MustFail() ? MAP_FAILED : __real_mmap(at, size, access, flags, file, offset);
}
void* __wrap_mi_malloc_aligned(size_t size, size_t alignment) {
  return MustFail() ? nullptr : __real_mi_malloc_aligned(size, alignment);
}
}
// NOLINTEND

namespace tenon::test {
namespace {

// Folding, packed weights, shape arithmetic, an If, a shape from data, a Loop and a sequence.
constexpr auto kModel =
    R"(g (float[B,256] x) => (float[B,256] y, int64[2,K] where, float[N,256] rows)
    <int64[2] square = {256, 256}, int64 limit = {4096}, int64 trips = {2}> {
  w = ConstantOfShape<value = float[1] {0.01}>(square)
  product = MatMul(x, w)
  hidden = Relu(product)
  size = Size(x)
  large = Greater(size, limit)
  y = If(large) <
    then_branch = a () => (float[B,256] p) { e = Exp(hidden) s = Softmax(x) p = Add(e, s) },
    else_branch = b () => (float[B,256] q) { q = Neg(hidden) }>
  where = NonZero(hidden)
  empty = SequenceEmpty()
  list = Loop(trips, "", empty) <body = step (int64 i, bool go, seq(float[B,256]) before) =>
      (bool on, seq(float[B,256]) after) {
    on = Identity(go)
    item = Abs(x)
    after = SequenceInsert(before, item)
  }>
  rows = ConcatFromSequence<axis = 0>(list)
})";

// Calls `attempt` with its first allocation failing, then its second, and so on until it makes no
// more. Calls `afterwards` after each. Returns the number of failures.
int64_t FailEachAllocation(const std::function<void()>& attempt,
                           const std::function<void()>& afterwards) {
  for (int64_t n = 1; !testing::Test::HasFailure(); ++n) {
    countdown = n;
    try {
      attempt();
    } catch (const Error& error) {
      countdown = 0;
      EXPECT_EQ(error.code(), ErrorCode::kOutOfMemory)
          << "allocation " << n << ": " << error.what();
    }
    if (countdown.exchange(0) > 0) return n - 1;
    afterwards();
  }
  return 0;
}

class AllocationFailure : public testing::TestWithParam<ExecutionMode> {
 protected:
  AllocationFailure() {
    const std::vector<std::byte> bytes = ModelFromText(kModel);
    std::ofstream(path_).write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    expected_ = InferenceSession(path_).Run(feeds_);
  }
  ~AllocationFailure() override { std::filesystem::remove(path_); }

  void ExpectToWork(const InferenceSession& session) const {
    const std::vector<OrtValue> results = session.Run(feeds_);
    for (size_t i = 0; i < results.size(); ++i) EXPECT_TRUE(Identical(results[i], expected_[i]));
  }

  const std::filesystem::path path_ =
      absl::StrCat(testing::TempDir(), "failure_", getpid(), ".onnx");
  const MemoryBudget budget_{64 << 20};
  const SessionOptions options_ = {.execution_mode = GetParam(),
                                   .intra_op_num_threads = 3,
                                   .inter_op_num_threads = 2,
                                   .memory_budget = budget_};
  const NamedValues feeds_ = {{"x", RandomFloats({130, 256}, 1)}};
  std::vector<OrtValue> expected_;
};

TEST_P(AllocationFailure, WhileLoading) {
  const int64_t failures = FailEachAllocation([&] { InferenceSession(path_, options_); },
                                              [&] { EXPECT_EQ(budget_.used(), 0); });
  EXPECT_GT(failures, 100);
  ExpectToWork(InferenceSession(path_, options_));
  std::cout << failures << " allocations failed in turn\n";
}

TEST_P(AllocationFailure, InAFirstRequestAndInAPlan) {
  const InferenceSession session(path_, options_);
  const size_t weights = budget_.used();
  const NamedShapes shapes = {{"x", {130, 256}}};
  const int64_t failures = FailEachAllocation(
      [&] {
        session.Run(feeds_);
        session.Plan(shapes);
      },
      [&] {
        ExpectToWork(session);
        session.Trim();
        EXPECT_EQ(budget_.used(), weights);
        EXPECT_EQ(session.memory_stats().current.total_bytes, weights);
      });
  EXPECT_GT(failures, 100);
  std::cout << failures << " allocations failed in turn\n";
}

TEST_P(AllocationFailure, InARequestOfAnotherShape) {
  const InferenceSession session(path_, options_);
  const NamedValues small = {{"x", RandomFloats({2, 256}, 2)}};
  session.Run(small);
  const auto afterwards = [&] {
    ExpectToWork(session);
    session.Trim();
    session.Run(small);
  };
  EXPECT_GT(FailEachAllocation([&] { session.Run(feeds_); }, afterwards), 10);
}

INSTANTIATE_TEST_SUITE_P(Modes, AllocationFailure,
                         testing::Values(ExecutionMode::kSequential, ExecutionMode::kParallel));

}  // namespace
}  // namespace tenon::test
