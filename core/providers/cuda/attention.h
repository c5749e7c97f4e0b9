// Attention that never holds its scores, and the making of its presents.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "core/ops/attention_rule.h"
#include "core/providers/cuda/fault.h"
#include "core/providers/cuda/floats.h"

namespace tenon::cuda {

// An operand as [batch, head, position, element], with the stride of each.
struct Heads : Floats {
  int64_t batch = 0;
  int64_t head = 0;
  int64_t position = 0;
  int64_t element = 0;
  // In a cache whose beams were reordered: for each sequence, the row of each position of the past.
  const int32_t* origins = nullptr;
};

// Where each sequence stands among the positions of the present.
struct Extents {
  // With neither of these, the new keys and the queries follow the past.
  const int64_t* lengths = nullptr;         // Attention's nonpad_kv_seqlen.
  const int32_t* last_positions = nullptr;  // GroupQueryAttention's seqlens_k.
  int64_t limit = 0;                        // No sequence reads a key from here on.
};

// Of the queries and the new keys, by tables of [rows, pairs].
struct TokenRotation {
  Floats cos;
  Floats sin;
  const int64_t* positions = nullptr;  // By default, a token's place in its sequence.
  int64_t rows = 0;
  int64_t pairs = 0;  // Zero for no rotation.
  bool interleaved = false;
};

struct AttentionProblem {
  AttentionSizes sizes;
  ScoreRule rule;  // It may not add its fill.
  float scale = 1;
  Extents extents;
  TokenRotation rotation;
  Heads queries;
  Heads keys;  // The whole present, as are the values.
  Heads values;
  Heads bias;
  Heads keep;  // Of bool.
  Heads output;
  bool has_sinks = false;      // One more score in each head's softmax, which has no value.
  Floats sinks;                // If absent, they are zero.
  int64_t origins_stride = 0;  // From one sequence to the next.
  Fault* fault = nullptr;
};

// The same for any number of keys, so that a growing cache moves no buffer.
size_t AttentionScratchBytes(const AttentionSizes& sizes);
cudaError_t LaunchAttention(cudaStream_t stream, const AttentionProblem& problem, void* scratch);

// How the presents come about, for the keys and then the values. One may be its own past.
struct Append {
  Heads pasts[2];
  Heads added[2];
  Heads presents[2];            // One that is absent is not made.
  const void* beams = nullptr;  // The past's row for each sequence, unless it is in place.
  bool wide_beams = false;
  int64_t past_rows = 0;
};

cudaError_t LaunchAppend(cudaStream_t stream, const AttentionProblem& problem,
                         const Append& append);

// A dense cache is [batch, lanes, capacity, width], and its update has `count` positions.
struct Scatter {
  int element_bytes = 0;
  int64_t batch = 0;
  int64_t lanes = 0;
  int64_t capacity = 0;
  int64_t count = 0;
  int64_t width = 0;
  bool circular = false;
};

// `starts` has each sequence's first position, or is null for zeros.
cudaError_t LaunchScatter(cudaStream_t stream, const Scatter& scatter, void* cache,
                          const void* update, const int64_t* starts, Fault* fault);

}  // namespace tenon::cuda
