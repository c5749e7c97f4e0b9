#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/framework/holding.h"
#include "core/session/kv_cache.h"
#include "core/session/state_layout.h"

namespace tenon {

// What State wraps. Its length and its table of origins change only once a request has succeeded,
// and a request writes the cache only past the length, so one that fails changes nothing.
class SequenceState {
 public:
  // What it needs of its session, which `keep_alive` owns.
  struct Home {
    std::shared_ptr<const void> keep_alive;
    const ModelInterface* interface;
    const Runtime* runtime;
    std::optional<std::chrono::milliseconds> timeout;
  };
  // A request's feed for an input; null if it has none.
  using Feeds = absl::FunctionRef<const Tensor*(size_t input)>;

  static absl::StatusOr<std::unique_ptr<SequenceState>> Make(
      Home home, std::shared_ptr<const StateLayout> layout);
  ~SequenceState();

  const ModelInterface& interface() const { return *home_.interface; }
  const Runtime& runtime() const { return *home_.runtime; }
  const std::shared_ptr<const StateLayout>& layout() const { return layout_; }
  int64_t length() const { return length_; }
  int64_t batch() const { return batch_; }
  size_t bytes() const { return holding_.bytes(); }

  // Held by whoever uses it. A second user gets an error instead of waiting.
  struct Unlock {
    void operator()(const SequenceState* state) const { state->busy_ = false; }
  };
  using Lock = std::unique_ptr<const SequenceState, Unlock>;
  absl::StatusOr<Lock> TryLock() const;

  // As State has them.
  void Reset();
  absl::Status Load(const NamedValues& pasts);
  absl::StatusOr<NamedValues> Read() const;
  absl::Status Rewind(int64_t length);
  absl::Status Reorder(std::span<const int64_t> sources);
  absl::StatusOr<std::unique_ptr<SequenceState>> Fork() const;

  struct Extent {
    int64_t batch = 0;
    int64_t length = 0;
  };
  absl::Status CheckExtent(const Extent& extent) const;

  // The batch of the pasts that a request with these feeds gets. An empty state takes any.
  int64_t BatchFor(Feeds feeds) const;
  // Without its elements, and at any length.
  Tensor Outline(size_t pair, int64_t batch, std::optional<int64_t> length) const;
  // What the cache takes once it holds this present.
  PerLocation<size_t> CacheBytesWith(const StatePair& pair, const Tensor& present) const;
  PerLocation<size_t> cache_bytes() const {
    return cache_.BytesFor(rows_touched_, length_touched_);
  }

  // A request calls these in this order. `pair` counts the layout's.
  absl::Status Begin(Feeds feeds);  // The feeds must live until the request ends.
  Tensor Past(size_t pair) const;
  // For a cached pair: makes room for the present, and gives its address.
  absl::StatusOr<void*> Extend(size_t pair, const Tensor& present, RequestMemory& memory);
  const Origins& next_origins() const { return next_origins_; }
  // `presents` gives the new value of each pair that is not cached. The request's memory no longer
  // counts them.
  absl::Status Commit(absl::FunctionRef<const OrtValue&(size_t pair)> presents,
                      RequestMemory& memory);

 private:
  SequenceState(Home home, std::shared_ptr<const StateLayout> layout, KvCache cache);

  const ValueInfo& InfoOf(const StatePair& pair) const { return interface().inputs()[pair.input]; }
  absl::StatusOr<OrtValue> ReadPair(size_t pair) const;
  absl::Status Touch(const Extent& extent, RequestMemory* memory);
  size_t copied_bytes() const { return bytes() - Sum(cache_bytes()); }
  void GiveBackTheRest();
  absl::Status ReplaceCopies(absl::FunctionRef<absl::StatusOr<OrtValue>(size_t pair)> make,
                             size_t bytes);

  const Home home_;
  const std::shared_ptr<const StateLayout> layout_;
  Holding holding_;
  KvCache cache_;
  std::vector<OrtValue> copies_;  // By pair; no value for a cached or an empty one.
  int64_t batch_ = 0;
  int64_t length_ = 0;
  int64_t rows_touched_ = 0;
  int64_t length_touched_ = 0;
  mutable std::atomic<bool> busy_ = false;

  // Of the request that is running.
  int64_t past_batch_ = 0;
  const Tensor* beams_ = nullptr;
  std::optional<Extent> present_;
  Origins next_origins_;
  Storage zeros_;  // Stands for pasts without a length, before the first request.
};

struct StateAccess {
  static State Wrap(std::unique_ptr<SequenceState> state) { return State(std::move(state)); }
  // Null for null.
  static SequenceState* Of(const State* state) { return state ? state->state_.get() : nullptr; }
};

}  // namespace tenon
