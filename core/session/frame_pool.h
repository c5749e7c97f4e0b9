#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "core/framework/execution_frame.h"
#include "core/framework/plan_compiler.h"

namespace tenon {

// A plan for each signature that has been asked for, and its frames that are not in use.
// Thread-safe. `model` and `runtime` must outlive it, and it must outlive its leases.
class FramePool {
  struct Entry;

 public:
  struct GiveBack {
    void operator()(ExecutionFrame* frame) const;
    FramePool* pool;
    Entry* entry;
  };
  using Lease = std::unique_ptr<ExecutionFrame, GiveBack>;

  FramePool(const LoadedModel& model, const Runtime& runtime, const PlanOptions& options)
      : model_(model), runtime_(runtime), options_(options) {}

  absl::StatusOr<const SequentialExecutionPlan*> PlanFor(const Signature& signature);

  // The frame that was used last, since its binding is the likeliest to hold; or a new one.
  absl::StatusOr<Lease> Acquire(const Signature& signature);

 private:
  struct Entry {
    SequentialExecutionPlan plan;
    std::vector<std::unique_ptr<ExecutionFrame>> idle;
    size_t frames = 0;
  };

  absl::StatusOr<Entry*> EntryFor(const Signature& signature);

  const LoadedModel& model_;
  const Runtime& runtime_;
  const PlanOptions options_;
  std::mutex mutex_;
  std::map<Signature, Entry> entries_;
};

}  // namespace tenon
