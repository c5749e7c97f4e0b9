#include <algorithm>

#include "core/providers/cuda/attention.h"
#include "core/providers/cuda/attention_sequence.cuh"

namespace tenon::cuda {
namespace {

// The threads of one present are [batch, head, slot, quad]. Made anew, it has a slot for each
// position. In place, it has one for each new position, and then one for each by which it grows
// if a short sequence may leave that unwritten.
struct Slots {
  bool in_place = false;
  int64_t size = 0;  // Of a head.
  int64_t threads = 0;
  Divisor heads;
  Divisor slots;
  Divisor quads;
};

struct BothSlots {
  Slots of[2];
};

// Negative if the beam is out of range.
__device__ int64_t PastRow(const Append& append, int64_t sequence, Fault* fault) {
  if (append.beams == nullptr) return sequence;
  const int64_t row = append.wide_beams ? static_cast<const int64_t*>(append.beams)[sequence]
                                        : static_cast<const int32_t*>(append.beams)[sequence];
  if (row >= -append.past_rows && row < append.past_rows) {
    return row < 0 ? row + append.past_rows : row;
  }
  Report(fault, Fault::kIndex, row, append.past_rows);
  return -1;
}

// Layer 0 of the grid makes the keys' present, and layer 1 the values'.
__global__ void AppendKernel(const __grid_constant__ AttentionProblem problem,
                             const __grid_constant__ Append append,
                             const __grid_constant__ BothSlots both) {
  const AttentionSizes& sizes = problem.sizes;
  const Slots& slots = both.of[blockIdx.y];
  const Heads& past = append.pasts[blockIdx.y];
  const Heads& present = append.presents[blockIdx.y];
  ForEachIndex(slots.threads, [&](int64_t index) {
    const Division by_quad = Divide(index, slots.quads);
    const Division by_slot = Divide(by_quad.quotient, slots.slots);
    const Division by_head = Divide(by_slot.quotient, slots.heads);
    const int64_t column = 4 * by_quad.remainder;
    const int64_t slot = by_slot.remainder;
    const int64_t head = by_head.remainder;
    const Sequence sequence(problem, by_head.quotient);
    if (!sequence.valid()) return;

    const int64_t first = sequence.first_new_key();
    int64_t position = slot;
    if (slots.in_place && slot < sizes.new_keys) {
      position = first + slot;
    } else if (slots.in_place) {
      position = sizes.past_keys + slot - sizes.new_keys;
      if (position < first + sizes.new_keys) return;
    }

    Quad quad = {};
    if (position >= first && position < first + sizes.new_keys) {
      quad = sequence.ReadToken(append.added[blockIdx.y], head, position - first, slots.size,
                                column, blockIdx.y == 0);
    } else if (position < sizes.past_keys) {
      const int64_t row = PastRow(append, sequence.index(), problem.fault);
      if (row < 0) return;
      quad = WithElements(past, [&](auto* data) {
        return ReadQuad(data + OffsetOf(past, row, head, position), past.element, slots.size,
                        column);
      });
    }
    WriteQuad(present, OffsetOf(present, sequence.index(), head, position), slots.size, column,
              quad);
  });
}

template <typename T>
__global__ void ScatterKernel(Scatter scatter, T* cache, const T* update, const int64_t* starts,
                              Fault* fault) {
  const int64_t run = scatter.count * scatter.width;
  const int64_t lane_size = scatter.capacity * scatter.width;
  ForEachIndex(scatter.batch * scatter.lanes * run, [&](int64_t index) {
    const int64_t lane = index / run;
    const int64_t start = starts != nullptr ? starts[lane / scatter.lanes] : 0;
    if (start < 0 || (!scatter.circular && start > scatter.capacity - scatter.count)) {
      const int64_t outside = start < 0 ? start : Max()(start, scatter.capacity);
      return Report(fault, Fault::kPosition, outside, scatter.capacity);
    }
    const int64_t within = start % scatter.capacity * scatter.width + index % run;
    cache[lane * lane_size + within % lane_size] = update[index];
  });
}

}  // namespace

cudaError_t LaunchAppend(cudaStream_t stream, const AttentionProblem& problem,
                         const Append& append) {
  const AttentionSizes& sizes = problem.sizes;
  const int64_t gaps = problem.extents.last_positions != nullptr ? sizes.keys - sizes.past_keys : 0;
  BothSlots both;
  int64_t threads = 0;
  for (int i = 0; i < 2; ++i) {
    if (append.presents[i].data == nullptr) continue;
    const bool in_place = append.presents[i].data == append.pasts[i].data;
    const int64_t size = i == 0 ? sizes.key_size : sizes.value_size;
    const int64_t slots = in_place ? sizes.new_keys + gaps : sizes.keys;
    both.of[i] = {.in_place = in_place,
                  .size = size,
                  .threads = sizes.batch * sizes.kv_heads * slots * CeilDiv(size, 4),
                  .heads = Divisor(sizes.kv_heads),
                  .slots = Divisor(slots),
                  .quads = Divisor(CeilDiv(size, 4))};
    threads = std::max(threads, both.of[i].threads);
  }
  if (threads == 0) return cudaSuccess;
  return Launch(AppendKernel, {.blocks = GridOfThreads(threads).blocks, .layers = 2}, stream,
                problem, append, both);
}

cudaError_t LaunchScatter(cudaStream_t stream, const Scatter& scatter, void* cache,
                          const void* update, const int64_t* starts, Fault* fault) {
  const int64_t threads = scatter.batch * scatter.lanes * scatter.count * scatter.width;
  if (threads == 0) return cudaSuccess;
  return WithWidth(scatter.element_bytes, [&]<typename T>() {
    return Launch(ScatterKernel<T>, GridOfThreads(threads), stream, scatter, cache, update, starts,
                  fault);
  });
}

}  // namespace tenon::cuda
