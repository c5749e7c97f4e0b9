#include "core/session/frame_pool.h"

#include <utility>

#include "core/framework/plan_verifier.h"

namespace tenon {

void FramePool::GiveBack::operator()(ExecutionFrame* frame) const {
  const std::lock_guard lock(pool->mutex_);
  entry->idle.emplace_back(frame);
}

absl::StatusOr<FramePool::Entry*> FramePool::EntryFor(const Signature& signature) {
  if (const auto found = entries_.find(signature); found != entries_.end()) return &found->second;
  SequentialExecutionPlan plan = CompilePlan(model_, model_.graph, signature, options_);
  if (options_.verify) TENON_RETURN_IF_ERROR(VerifyPlan(plan));
  return &entries_.emplace(signature, Entry{std::move(plan)}).first->second;
}

absl::StatusOr<const SequentialExecutionPlan*> FramePool::PlanFor(const Signature& signature) {
  const std::lock_guard lock(mutex_);
  TENON_ASSIGN_OR_RETURN(const Entry* entry, EntryFor(signature));
  return &entry->plan;
}

absl::StatusOr<FramePool::Lease> FramePool::Acquire(const Signature& signature) {
  std::unique_lock lock(mutex_);
  TENON_ASSIGN_OR_RETURN(Entry* const entry, EntryFor(signature));
  std::unique_ptr<ExecutionFrame> frame;
  if (entry->idle.empty()) {
    entry->idle.reserve(++entry->frames);  // So that giving a frame back cannot fail.
    lock.unlock();
    frame = std::make_unique<ExecutionFrame>(entry->plan, runtime_);
  } else {
    frame = std::move(entry->idle.back());
    entry->idle.pop_back();
  }
  return Lease(frame.release(), {this, entry});
}

}  // namespace tenon
