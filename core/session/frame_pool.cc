#include "core/session/frame_pool.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/framework/plan_verifier.h"

namespace tenon {

void FramePool::GiveBack::operator()(ExecutionFrame* frame) const {
  frame->ReleaseAll();
  frame->FreeMemoryIfOversized();
  frame->memory().claim().Park(Sum(frame->memory().held()));

  std::unique_ptr<ExecutionFrame> stale;  // Freed after the lock.
  const std::lock_guard lock(pool->mutex_);
  --pool->leased_;
  pool->idle_.push_back({std::unique_ptr<ExecutionFrame>(frame), ++pool->turns_});
  if (pool->turns_ - pool->idle_.front().since < kMostIdleTurns) return;
  stale = std::move(pool->idle_.front().frame);
  pool->idle_.erase(pool->idle_.begin());
}

absl::StatusOr<const SequentialExecutionPlan*> FramePool::PlanFor(const Signature& signature) {
  const std::lock_guard lock(mutex_);
  if (const auto found = plans_.find(signature); found != plans_.end()) return &found->second;
  SequentialExecutionPlan plan = CompilePlan(model_, model_.graph, signature, options_);
  if (options_.verify) TENON_RETURN_IF_ERROR(VerifyPlan(plan));
  return &plans_.emplace(signature, std::move(plan)).first->second;
}

absl::StatusOr<FramePool::Lease> FramePool::Acquire(const Signature& signature) {
  TENON_ASSIGN_OR_RETURN(const SequentialExecutionPlan* const plan, PlanFor(signature));
  std::unique_ptr<ExecutionFrame> frame;
  std::unique_lock lock(mutex_);
  const auto newest = std::ranges::find(std::views::reverse(idle_), plan,
                                        [](const Idle& idle) { return &idle.frame->plan(); });
  if (newest != idle_.rend()) {
    frame = std::move(newest->frame);
    idle_.erase(std::prev(newest.base()));
  } else {
    lock.unlock();
    frame = std::make_unique<ExecutionFrame>(*plan, runtime_);
    lock.lock();
    idle_.reserve(idle_.size() + leased_ + 1);  // So that giving a frame back cannot fail.
  }
  ++leased_;
  lock.unlock();
  frame->memory().claim().Resume();
  return Lease(frame.release(), {this});
}

void FramePool::DropIdleFrames() {
  const std::lock_guard lock(mutex_);
  idle_.clear();
}

}  // namespace tenon
