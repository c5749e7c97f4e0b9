#pragma once

#include <cstddef>
#include <cstdint>

#include "core/common/thread_pool.h"
#include "core/providers/cpu/attention_problem.h"
#include "core/providers/cpu/attention_simd.h"

namespace tenon::cpu {

// The schedule of softmax(scores) * values for one shape. It never holds more than a block of
// scores, and its scratch is the same for any number of keys.
//
// Many rows are shared among threads by rows, and few by chunks of the keys. Either way, a result's
// bits depend neither on the threads nor on the other sequences of the batch.
class AttentionCore {
 public:
  AttentionCore() = default;
  AttentionCore(const AttentionSizes& sizes, int threads);

  size_t scratch_bytes() const {
    return (threads_ * worker_floats_ + partial_floats_) * sizeof(float);
  }

  void Run(const AttentionProblem& problem, ThreadPool& threads, std::byte* scratch) const;

 private:
  void Prefill(const AttentionProblem& problem, ThreadPool& threads, float* scratch) const;
  void Decode(const AttentionProblem& problem, ThreadPool& threads, float* scratch) const;
  Workspace WorkspaceOf(const AttentionSizes& sizes, float* scratch, int worker) const;

  // At most one is set, and neither if there is no output.
  PrefillFunction prefill_ = nullptr;
  const DecodeRoutines* decode_ = nullptr;
  int64_t groups_ = 0;
  int64_t group_rows_ = 0;
  int64_t task_rows_ = 0;
  int64_t threads_ = 0;
  int64_t worker_floats_ = 0;
  int64_t partial_floats_ = 0;
};

}  // namespace tenon::cpu
