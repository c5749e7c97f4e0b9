#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "core/framework/execution_frame.h"
#include "core/framework/plan_compiler.h"

namespace tenon {

// A plan for each signature that has been asked for, and the frames that are not in use. A limit
// may take an idle frame's memory at any time. Thread-safe. `model` and `runtime` must outlive it,
// and it must outlive its leases.
class FramePool {
 public:
  // A frame that so many requests have passed over is dropped.
  static constexpr int64_t kMostIdleTurns = 256;

  struct GiveBack {
    void operator()(ExecutionFrame* frame) const;
    FramePool* pool;
  };
  using Lease = std::unique_ptr<ExecutionFrame, GiveBack>;

  FramePool(const LoadedModel& model, const Runtime& runtime, const PlanOptions& options)
      : model_(model), runtime_(runtime), options_(options) {}

  absl::StatusOr<const SequentialExecutionPlan*> PlanFor(const Signature& signature);

  // The frame that was used last, since its binding is the likeliest to hold; or a new one.
  absl::StatusOr<Lease> Acquire(const Signature& signature);

  void DropIdleFrames();

 private:
  struct Idle {
    std::unique_ptr<ExecutionFrame> frame;
    int64_t since;
  };

  const LoadedModel& model_;
  const Runtime& runtime_;
  const PlanOptions options_;
  std::mutex mutex_;
  std::map<Signature, SequentialExecutionPlan> plans_;
  std::vector<Idle> idle_;  // Oldest first. It has room for every frame.
  size_t leased_ = 0;
  int64_t turns_ = 0;
};

}  // namespace tenon
