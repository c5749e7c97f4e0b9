#include "core/providers/cpu/attention_core.h"

#include <algorithm>

namespace tenon::cpu {
namespace {

// Up to here, rows would leave too many lanes idle.
constexpr int64_t kMostDecodeRows = 8;
constexpr int64_t kTasksPerThread = 4;
constexpr int64_t kShortestChunk = 4 * kKeyBlock;
constexpr int64_t kMostChunks = 16;
// Floats of partial sums that are worth handing to a thread.
constexpr int64_t kMergeGrain = 1 << 15;

// How a group's keys are cut up for decoding. There is at least one chunk, which may be empty.
class Chunks {
 public:
  explicit Chunks(const QueryGroup& group)
      : keys_(group.Keys()),
        size_(std::max(kShortestChunk,
                       RoundUp(DivideRoundingUp(keys_.size(), kMostChunks), kKeyBlock))) {}

  int64_t count() const { return std::max<int64_t>(DivideRoundingUp(keys_.size(), size_), 1); }
  IndexRange operator[](int64_t i) const {
    return {keys_.begin + i * size_, std::min(keys_.begin + (i + 1) * size_, keys_.end)};
  }

 private:
  IndexRange keys_;
  int64_t size_;
};

}  // namespace

AttentionCore::AttentionCore(const AttentionSizes& sizes, int threads) {
  if (sizes.batch == 0 || sizes.heads == 0 || sizes.queries == 0 || sizes.value_size == 0) return;
  threads_ = threads;
  groups_ = sizes.batch * sizes.kv_heads;
  group_rows_ = sizes.group() * sizes.queries;
  if (sizes.queries == 1 || group_rows_ <= kMostDecodeRows) {
    decode_ = &ChooseDecodeRoutines();
    task_rows_ = group_rows_;
    // Room for the most chunks from the start, so that a growing cache moves no buffer.
    partial_floats_ = groups_ * kMostChunks * PartialSums::Floats(group_rows_, sizes.value_size);
  } else {
    prefill_ = ChoosePrefill();
    const int64_t wanted = threads > 1 ? DivideRoundingUp(kTasksPerThread * threads, groups_) : 1;
    const int64_t tasks = std::max(DivideRoundingUp(group_rows_, kMostTaskRows), wanted);
    task_rows_ = RoundUp(DivideRoundingUp(group_rows_, tasks), kTaskRowUnit);
  }
  worker_floats_ = (task_rows_ + kKeyBlock) * (Pitch(sizes.key_size) + Pitch(sizes.value_size));
}

void AttentionCore::Run(const AttentionProblem& problem, ThreadPool& threads,
                        std::byte* scratch) const {
  if (prefill_ != nullptr) Prefill(problem, threads, reinterpret_cast<float*>(scratch));
  if (decode_ != nullptr) Decode(problem, threads, reinterpret_cast<float*>(scratch));
}

void AttentionCore::Prefill(const AttentionProblem& problem, ThreadPool& threads,
                            float* scratch) const {
  const int64_t parts = DivideRoundingUp(group_rows_, task_rows_);
  threads.For(groups_ * parts, [&](int64_t task, int worker) {
    // Under a causal mask the last rows take longest, so they go first.
    const int64_t first = (parts - 1 - task % parts) * task_rows_;
    prefill_(QueryGroup(problem, task / parts), {first, std::min(first + task_rows_, group_rows_)},
             WorkspaceOf(problem.sizes, scratch, worker));
  });
}

void AttentionCore::Decode(const AttentionProblem& problem, ThreadPool& threads,
                           float* scratch) const {
  int64_t most = 1;
  for (int64_t index = 0; index < groups_; index += problem.sizes.kv_heads) {
    most = std::max(most, Chunks(QueryGroup(problem, index)).count());
  }
  const int64_t group_floats = most * PartialSums::Floats(group_rows_, problem.sizes.value_size);
  const auto sums_of = [&](int64_t index) {
    return scratch + threads_ * worker_floats_ + index * group_floats;
  };

  threads.For(groups_ * most, [&](int64_t task, int worker) {
    const int64_t index = task / most;
    const int64_t chunk = task % most;
    const QueryGroup group(problem, index);
    const Chunks chunks(group);
    if (chunk >= chunks.count()) return;
    decode_->attend(group, chunks[chunk], WorkspaceOf(problem.sizes, scratch, worker),
                    PartialSums(group, sums_of(index), chunk));
  });
  threads.ForRanges(groups_, kMergeGrain / group_floats,
                    [&](int64_t begin, int64_t end, int /*worker*/) {
                      for (int64_t index = begin; index < end; ++index) {
                        const QueryGroup group(problem, index);
                        decode_->merge(group, sums_of(index), Chunks(group).count());
                      }
                    });
}

Workspace AttentionCore::WorkspaceOf(const AttentionSizes& sizes, float* scratch,
                                     int worker) const {
  float* const queries = scratch + worker * worker_floats_;
  float* const sums = queries + task_rows_ * Pitch(sizes.key_size);
  float* const keys = sums + task_rows_ * Pitch(sizes.value_size);
  return {queries, sums, keys, keys + kKeyBlock * Pitch(sizes.key_size)};
}

}  // namespace tenon::cpu
