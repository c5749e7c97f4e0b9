#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "core/framework/executor.h"
#include "core/framework/feed_outline.h"
#include "core/framework/plan_compiler.h"
#include "core/session/model_interface.h"
#include "core/session/sequence_state.h"
#include "tenon/session.h"

namespace tenon {

// A caller's feeds, and where its results go. It may be run any number of times; running it again
// allocates only for outputs that were given no memory. `interface` and `runtime` must outlive it.
class Request final : public FetchSink {
 public:
  // With neither a tensor nor an allocator, each run makes a new value in `memory`.
  struct Destination {
    Memory memory = Memory::kHost;
    OrtValue tensor;
    IoBinding::OutputAllocator allocator;
  };

  Request(const ModelInterface& interface, const Runtime& runtime);

  const ModelInterface& interface() const { return interface_; }
  const Signature& signature() const { return signature_; }

  void set_variant(const Variant& variant) { signature_.variant = variant; }
  void set_sliced(const std::vector<SlicedNode>& nodes) { signature_.sliced = nodes; }

  // Both replace what the name had.
  absl::Status SetInput(std::string_view name, OrtValue value);
  absl::Status SetOutput(std::string_view name, Destination destination);

  // For the next runs; may be null. It allocates only if the last state was of another layout.
  absl::Status SetState(SequenceState* state);
  bool has_state() const { return state_ != nullptr; }

  // What the last run made; no value if it failed.
  absl::StatusOr<const OrtValue*> Result(std::string_view name) const;

  void DropResults();

  FeedOutline Outline() const;

  // In these, `frame` must be of this request's signature, however sliced. Feed comes first.
  absl::Status Feed(ExecutionFrame& frame);
  // What the fetches of its first segments, once bound, will count against a limit.
  size_t OutputBytes(const ExecutionFrame& frame, size_t segments) const;
  absl::Status Run(ExecutionFrame& frame, const RunControl& control);

 private:
  struct Output {
    Destination destination;
    OrtValue result;
    // Stands in for a result that overlaps a feed, until the feed has been read.
    Storage stage;
    size_t stage_bytes = 0;
    bool staged = false;
  };

  const ValueInfo& InfoOf(size_t fetch) const;
  absl::Status CheckReachable(std::string_view name, Memory memory) const;
  const OrtValue& FeedOrDefault(size_t input) const;
  void DropStateFetches();
  // The state's pair that a fetch is for, or null.
  const StatePair* PairOf(size_t fetch) const;
  absl::Status FeedState(ExecutionFrame& frame);
  bool NeedsStage(const SequentialExecutionPlan& plan, size_t fetch, const OrtValue& result) const;
  absl::StatusOr<OrtValue> ResultFor(size_t fetch, const Tensor& tensor) const;
  // Moves staged results to their places, and gives strings characters of their own.
  absl::Status Finish();

  absl::StatusOr<void*> AddressFor(size_t fetch, const Tensor& tensor) override;
  absl::Status Take(size_t fetch, const OrtValue& value) override;

  const ModelInterface& interface_;
  const Runtime& runtime_;
  std::vector<OrtValue> feeds_;  // By input.
  std::vector<Output> outputs_;  // By fetch.
  std::vector<int> fetch_of_;    // By output.
  Signature signature_;
  ExecutionFrame* frame_ = nullptr;  // That it is running on.
  SequenceState* state_ = nullptr;
  std::shared_ptr<const StateLayout> layout_;  // Its pairs' outputs are the last fetches.
};

}  // namespace tenon
