#include "onnxruntime_test/providers/cuda/shim/cuda_runtime.h"

#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace tenon::shim {
namespace {

constexpr unsigned kWarpSize = 32;
constexpr unsigned kMaxThreads = 1024;
constexpr unsigned kMaxLayers = 65535;

// A stack and a place to resume.
class Fiber {
 public:
  // Stands for the thread that launches.
  Fiber() = default;

  // `entry` calls Arrive first, and never returns.
  explicit Fiber(void (*entry)())
      : memory_(new std::byte[kStackBytes]), stack_(memory_.get()), stack_bytes_(kStackBytes) {
    getcontext(&context_);
    context_.uc_stack = {.ss_sp = memory_.get(), .ss_size = kStackBytes};
    makecontext(&context_, entry, 0);
  }

  // Leaves this fiber, which is running, until another one switches back.
  void SwitchTo(Fiber& next) {
    if (&next == this) return;
    next.previous_ = this;
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(&fake_stack_, next.stack_, next.stack_bytes_);
#endif
    swapcontext(&context_, &next.context_);
    Arrive();
  }

  // ASan must be told of each switch, and in return tells where the last stack was.
  void Arrive() {
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(fake_stack_, &previous_->stack_, &previous_->stack_bytes_);
#endif
  }

 private:
  static constexpr size_t kStackBytes = 64 << 10;

  ucontext_t context_ = {};
  std::unique_ptr<std::byte[]> memory_;
  [[maybe_unused]] const void* stack_ = nullptr;
  [[maybe_unused]] size_t stack_bytes_ = 0;
  [[maybe_unused]] void* fake_stack_ = nullptr;
  Fiber* previous_ = nullptr;
};

enum class State { kReady, kAtShuffle, kAtBarrier, kDone };

struct Thread {
  State state = State::kReady;
  Fiber* fiber = nullptr;  // Only between its start and its end.
  unsigned source_lane = 0;
  uint64_t offered = 0;
  uint64_t received = 0;
};

// Runs the threads of one block in turn. One that ends hands its fiber to the next that starts, so
// a kernel that never waits never switches.
class Scheduler {
 public:
  static Scheduler& Get() {
    static auto* const scheduler = new Scheduler;
    return *scheduler;
  }

  // False if only some of the threads came to a shuffle or a barrier.
  bool RunBlock(const std::function<void()>& kernel, bool reversed) {
    kernel_ = &kernel;
    reversed_ = reversed;
    diverged_ = false;
    threads_.assign(blockDim.x, {});
    turn_ = 0;
    launcher_.SwitchTo(NextFiber());
    return !diverged_;
  }

  Thread& running() { return threads_[threadIdx.x]; }

  void Suspend(State state) {
    Thread& thread = running();
    thread.state = state;
    if (state == State::kDone) idle_.push_back(thread.fiber);
    thread.fiber->SwitchTo(NextFiber());
  }

 private:
  static void FiberMain() {
    Scheduler& scheduler = Get();
    scheduler.running().fiber->Arrive();
    while (true) {
      (*scheduler.kernel_)();
      scheduler.Suspend(State::kDone);
    }
  }

  Fiber& NextFiber() {
    if (!PickThread()) return launcher_;
    Thread& thread = running();
    if (thread.fiber == nullptr) {
      if (idle_.empty()) idle_.push_back(&fibers_.emplace_back(FiberMain));
      thread.fiber = idle_.back();
      idle_.pop_back();
    }
    return *thread.fiber;
  }

  // Sets threadIdx to the thread whose turn it is. False once all are done.
  bool PickThread() {
    do {
      if (turn_ > 0 && turn_ % kWarpSize == 0 && FinishShuffle(ThreadAt(turn_ - 1) / kWarpSize)) {
        turn_ -= kWarpSize;
      } else if (turn_ == threads_.size()) {
        if (!Release(threads_, State::kAtBarrier)) return false;
        turn_ = 0;
      }
      threadIdx = dim3(ThreadAt(turn_++), 0);
    } while (running().state != State::kReady);
    return true;
  }

  unsigned ThreadAt(unsigned turn) const { return reversed_ ? blockDim.x - 1 - turn : turn; }

  bool FinishShuffle(unsigned warp) {
    const std::span lanes = std::span(threads_).subspan(warp * kWarpSize, kWarpSize);
    for (Thread& lane : lanes) lane.received = lanes[lane.source_lane].offered;
    return Release(lanes, State::kAtShuffle);
  }

  // Wakes the threads of `group` that wait in `state`, and says whether there were any.
  bool Release(std::span<Thread> group, State state) {
    size_t released = 0;
    for (Thread& thread : group) {
      if (thread.state != state) continue;
      thread.state = State::kReady;
      ++released;
    }
    if (released != 0 && released != group.size()) diverged_ = true;
    return released != 0;
  }

  const std::function<void()>* kernel_ = nullptr;
  bool reversed_ = false;
  bool diverged_ = false;
  std::vector<Thread> threads_;
  unsigned turn_ = 0;  // How far the round of the threads has come.
  Fiber launcher_;
  std::deque<Fiber> fibers_;
  std::vector<Fiber*> idle_;
};

}  // namespace

cudaError_t RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& kernel) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  gridDim = dim3(std::min(config.gridDim.x, config.stream->max_blocks), config.gridDim.y);
  blockDim = config.blockDim;
  const unsigned blocks = gridDim.x * gridDim.y;
  if (blocks == 0 || gridDim.y > kMaxLayers || blockDim.x == 0 || blockDim.x > kMaxThreads ||
      blockDim.x % kWarpSize != 0 || blockDim.y != 1) {
    return cudaErrorInvalidConfiguration;
  }
  const bool reversed = config.stream->reversed;
  for (unsigned turn = 0; turn < blocks; ++turn) {
    const unsigned block = reversed ? blocks - 1 - turn : turn;
    blockIdx = dim3(block % gridDim.x, block / gridDim.x);
    if (!Scheduler::Get().RunBlock(kernel, reversed)) return cudaErrorLaunchFailure;
  }
  return cudaSuccess;
}

uint64_t Shuffle(uint64_t offer, unsigned lane) {
  Thread& thread = Scheduler::Get().running();
  thread.offered = offer;
  thread.source_lane = lane;
  Scheduler::Get().Suspend(State::kAtShuffle);
  return thread.received;
}

}  // namespace tenon::shim

void __syncthreads() {  // NOLINT(bugprone-reserved-identifier)
  tenon::shim::Scheduler::Get().Suspend(tenon::shim::State::kAtBarrier);
}

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return "no error";
    case cudaErrorInvalidValue:
      return "invalid argument";
    case cudaErrorInvalidConfiguration:
      return "the grid is empty or too large, or a block is not made of whole warps";
    case cudaErrorLaunchFailure:
      return "only some of the threads came to a shuffle or a barrier";
  }
  return "unknown error";
}
