// What every attention kernel does: it makes the presents, and attends over them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/framework/kernel.h"
#include "core/ops/attention.h"
#include "core/providers/cpu/attention_core.h"

namespace tenon::cpu {

// How the keys' or the values' present comes about.
struct CacheUpdate {
  bool in_place() const { return past.exists() && past.data == present.data; }

  Heads past;  // Optional.
  Heads added;
  Heads present;                   // Absent if `added` can stand for it.
  const HeadEdit* edit = nullptr;  // For the added heads, if the layout says that there is one.
};

// A step with addresses, to which a kernel adds what is its own.
struct BoundAttention {
  AttentionProblem problem;
  CacheUpdate keys;
  CacheUpdate values;
};

// A kernel's parameters, or part of them.
class AttentionStep {
 public:
  // Takes its scratch with ReserveScratch.
  absl::Status Prepare(const AttentionOp& op, PrepareContext& context);

  const AttentionLayout& layout() const { return layout_; }

  // With `projection`, the queries and the new keys and values lie there and not in the inputs.
  BoundAttention Bind(const ComputeContext& context, void* projection = nullptr) const;

  // Writes nothing if it fails. Extents must lie within the present, and leave no gap after the
  // past.
  absl::Status Run(const ComputeContext& context, const BoundAttention& bound) const;

 private:
  // A present that no output holds, but that must exist all the same.
  struct HiddenPresent {
    HeadLayout layout;
    size_t offset = 0;
  };

  absl::Status CheckUpdate(const ComputeContext& context, const AttentionProblem& problem,
                           const CacheUpdate& update) const;
  void Update(const ComputeContext& context, const AttentionProblem& problem,
              const CacheUpdate& update) const;

  AttentionLayout layout_;
  ScoreRule rule_;
  AttentionCore core_;
  std::array<HiddenPresent, 2> hidden_;
  size_t core_offset_ = 0;
  size_t heads_offset_ = 0;  // For each worker, a head to edit.
};

// Adds to the scratch, and gives the offset of the new part, which is aligned for any vector.
size_t ReserveScratch(PrepareContext& context, size_t bytes);

// The `make` of an attention kernel's row. Sums are floats, so doubles would lose their point.
template <typename T>
KernelOr MakeAttentionKernel(const KernelInfo& info) {
  for (const size_t input : {0, 2}) {
    if (info.has_input(input) && info.input_type(input) == DataType::kFloat64) {
      return NotImplemented("no kernel for ", DataType::kFloat64);
    }
  }
  return NewKernel<T>(info);
}

}  // namespace tenon::cpu
