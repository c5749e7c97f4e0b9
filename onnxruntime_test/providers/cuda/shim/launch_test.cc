// The shim itself, and the index arithmetic of tensors too large to test with.
#include "core/providers/cuda/launch.cuh"

#include <gtest/gtest.h>

#include <array>
#include <random>

namespace tenon::cuda {
namespace {

constexpr int kThreads = 64;
using PerThread = std::array<int, kThreads>;

__global__ void SwapWarps(int* values, bool barrier) {
  __shared__ int staged[kThreads];
  staged[threadIdx.x] = values[threadIdx.x];
  if (barrier) __syncthreads();
  values[threadIdx.x] = staged[threadIdx.x ^ 32];
}

TEST(Shim, GivesAWrongResultForAMissingBarrier) {
  int fresh = 0;
  for (const bool reversed : {false, true}) {
    for (const bool barrier : {false, true}) {
      PerThread values;
      PerThread swapped;
      for (int i = 0; i < kThreads; ++i) values[i] = swapped[i ^ 32] = ++fresh;
      CUstream_st stream = {.reversed = reversed};
      ASSERT_EQ(Launch(SwapWarps, {1, kThreads}, &stream, values.data(), barrier), cudaSuccess);
      EXPECT_EQ(values == swapped, barrier);
    }
  }
}

__global__ void WaitInSomeThreads(unsigned threads, bool shuffle) {
  if (threadIdx.x >= threads) return;
  if (shuffle) {
    __shfl_xor_sync(~0U, 0, 1);
  } else {
    __syncthreads();
  }
}

TEST(Shim, FailsALaunchWhoseThreadsPartWays) {
  CUstream_st stream;
  EXPECT_EQ(Launch(WaitInSomeThreads, {1, kThreads}, &stream, 32, true), cudaSuccess);
  EXPECT_EQ(Launch(WaitInSomeThreads, {1, kThreads}, &stream, 40, true), cudaErrorLaunchFailure);
  EXPECT_EQ(Launch(WaitInSomeThreads, {1, kThreads}, &stream, 32, false), cudaErrorLaunchFailure);
}

TEST(Divide, IsExactOnBothSidesOf32Bits) {
  std::mt19937_64 engine(1);
  std::vector<int64_t> numbers = {1};
  for (int bits = 1; bits <= 48; ++bits) {
    const int64_t power = int64_t{1} << bits;
    numbers.insert(numbers.end(), {power - 1, power, power + 1});
    for (int i = 0; i < 8; ++i) numbers.push_back(power + static_cast<int64_t>(engine() % power));
  }
  for (const int64_t d : numbers) {
    const Divisor divisor(d);
    for (const int64_t number : numbers) {
      for (const int64_t n : {number, number / d * d, (number / d + 1) * d - 1}) {
        const Division division = Divide(n, divisor);
        ASSERT_EQ(division.quotient, n / d) << n << " / " << d;
        ASSERT_EQ(division.remainder, n % d) << n << " % " << d;
      }
    }
  }
}

}  // namespace
}  // namespace tenon::cuda
