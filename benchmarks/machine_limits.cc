// Measures the most that some threads can compute and read, and prints it as JSON.
//
//   machine_limits THREADS

#include <algorithm>
#include <atomic>
#include <chrono>
#include <iostream>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/numbers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "benchmarks/machine_limits.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "hwy/aligned_allocator.h"
#include "hwy/highway.h"
#include "hwy/nanobenchmark.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::ScalableTag<float>;
constexpr D d;

// Enough independent sums to hide an FMA's latency, and few enough to stay in registers.
constexpr size_t kChains = HWY_REGISTERS * 3 / 4;

HWY_INLINE void Keep(hn::Vec<D> value) { hwy::PreventElision(hn::ReduceSum(d, value)); }

template <typename... Vectors>
HWY_INLINE void RunChains(size_t steps, Vectors... sums) {
  const auto half = hn::Set(d, 0.5f * hwy::Unpredictable1());
  for (size_t step = 0; step < steps; ++step) ((sums = hn::MulAdd(sums, half, half)), ...);
  (Keep(sums), ...);
}

template <size_t... kChain>
HWY_INLINE void StartChains(size_t steps, std::index_sequence<kChain...> /*chains*/) {
  RunChains(steps, hn::Iota(d, kChain)...);  // Equal chains would be computed once.
}

// Returns the operations that it did.
double MultiplyAndAdd() {
  constexpr size_t kSteps = 10'000'000;
  StartChains(kSteps, std::make_index_sequence<kChains>());
  return 2.0 * kSteps * kChains * hn::Lanes(d);
}

// Returns the bytes that it read. Four streams keep more cache misses in flight than one.
double Read(std::span<const float> values) {
  const size_t lanes = hn::Lanes(d);
  const size_t quarter = hwy::RoundDownTo(values.size() / 4, lanes);
  auto bits = hn::Zero(d);
  for (const float* at = values.data(); at < values.data() + quarter; at += lanes) {
    const auto front = hn::Or(hn::LoadU(d, at), hn::LoadU(d, at + quarter));
    const auto back = hn::Or(hn::LoadU(d, at + 2 * quarter), hn::LoadU(d, at + 3 * quarter));
    bits = hn::Or3(bits, front, back);
  }
  Keep(bits);
  return 4.0 * quarter * sizeof(float);
}

const char* Instructions() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace tenon::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon {
namespace {

HWY_EXPORT(MultiplyAndAdd);
HWY_EXPORT(Read);
HWY_EXPORT(Instructions);

// What all threads get done in a second. Noise only slows a trial, so the best one is the limit.
double BestRate(int threads, absl::FunctionRef<double(int thread)> work) {
  using Clock = std::chrono::steady_clock;
  constexpr int kTrials = 20;
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::atomic<double> done = 0;
    std::vector<std::jthread> workers;
    workers.reserve(threads);
    const Clock::time_point start = Clock::now();
    for (int thread = 0; thread < threads; ++thread) {
      workers.emplace_back([&, thread] { done += work(thread); });
    }
    workers.clear();
    best = std::max(best, done / std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

void PrintLimits(int threads) {
  const double flops =
      BestRate(threads, [](int /*thread*/) { return HWY_DYNAMIC_DISPATCH(MultiplyAndAdd)(); });

  // Far larger than a cache, and written: untouched pages would all be one page of zeros.
  const hwy::AlignedVector<float> memory((size_t{1} << 30) / sizeof(float), 1.0f);
  const size_t part = hwy::RoundDownTo(memory.size() / threads, HWY_ALIGNMENT);
  const double bytes = BestRate(threads, [&](int thread) {
    return HWY_DYNAMIC_DISPATCH(Read)(std::span(memory).subspan(thread * part, part));
  });

  std::cout << R"({"threads": )" << threads << R"(, "instructions": ")"
            << HWY_DYNAMIC_DISPATCH(Instructions)() << R"(", "flops_per_second": )" << flops
            << R"(, "bytes_per_second": )" << bytes << "}\n";
}

}  // namespace
}  // namespace tenon

int main(int argc, char** argv) {
  constexpr int kMostThreads = 1024;
  int threads = 0;
  if (argc != 2 || !absl::SimpleAtoi(argv[1], &threads) || threads < 1 || threads > kMostThreads) {
    std::cerr << "usage: machine_limits THREADS, from 1 to " << kMostThreads << '\n';
    return 1;
  }
  tenon::PrintLimits(threads);
  return 0;
}
#endif
