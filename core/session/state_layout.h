// Which outputs a state feeds back as which inputs, and how it keeps each.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/framework/execution_plan.h"
#include "core/session/kv_cache.h"
#include "core/session/model_interface.h"
#include "tenon/state.h"

namespace tenon {

struct StatePair {
  int input = kNone;
  int output = kNone;
  Dims empty_shape;  // With 1 for the batch and 0 for the length.
  int batch_axis = kNone;
  int length_axis = kNone;
  int slot = kNone;  // Its tensor in the cache. Without one, each request makes it anew.
  // An encoder's keys or values, whose length is not the sequence's, and which a decoder gives only
  // with its first token.
  bool constant = false;

  Dims ShapeFor(int64_t batch, int64_t length) const;
};

using DimensionSizes = std::map<std::string, int64_t>;  // By DimensionKey.

bool IsNamedAsLength(const Dimension& dimension);
// The shape and axes of a past of a declared rank, as far as the names of its dimensions tell.
absl::StatusOr<StatePair> GuessLayout(const ValueInfo& past, const DimensionSizes& sizes);

struct StateLayout {
  std::vector<StatePair> pairs;  // In the order of their inputs.
  std::vector<KvCache::Format> cached;
  Memory memory = Memory::kHost;  // Of what is cached. The other pairs are on the host.
  int beam_input = kNone;         // The feed by which the graph reorders all that is cached.
  int64_t capacity = 0;

  bool Feeds(size_t input) const;

  // `plan` is the one for all outputs.
  static absl::StatusOr<StateLayout> Of(const ModelInterface& interface,
                                        const SequentialExecutionPlan& plan,
                                        const StateOptions& options);
};

}  // namespace tenon
