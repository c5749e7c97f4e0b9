#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "core/framework/layout_search.h"
#include "core/session/frame_pool.h"
#include "core/session/memory_recorder.h"
#include "core/session/memory_report.h"
#include "core/session/profiler.h"
#include "core/session/request.h"
#include "core/session/resident_model.h"
#include "core/session/session_group.h"
#include "core/session/settings.h"
#include "core/session/slice_choice.h"
#include "tenon/session.h"

namespace tenon {

// What InferenceSession wraps: a loaded model with its threads, plans and frames. Thread-safe.
class Session {
 public:
  // Optimises and loads a model, and compiles the usual plan. `device`, if given, is used in place
  // of any that the options name.
  static absl::StatusOr<std::unique_ptr<Session>> Create(
      Model model, const SessionOptions& options, std::unique_ptr<DeviceProvider> device = nullptr,
      SessionGroup* group = nullptr);

  const ModelInterface& interface() const { return model_.interface(); }
  const std::vector<FusionNote>& fusions() const { return model_.loaded().fusions; }
  const Runtime& runtime() const { return runtime_; }
  const WeightStore& weights() const { return model_.loaded().weights; }
  const std::string& weights_identity() const { return model_.identity(); }
  // Whether it takes RunOptions::last_position_only.
  bool cuts_logits() const {
    return model_.loaded().graph.variants.contains({.last_position = true});
  }

  // Null without profiling. Both are set before the session is shared.
  Profiler* profiler() const { return profiler_.get(); }
  void set_profiler(std::shared_ptr<Profiler> profiler) { profiler_ = std::move(profiler); }
  void set_recorder(std::unique_ptr<MemoryRecorder> recorder) { recorder_ = std::move(recorder); }

  // The session must outlive it.
  Request NewRequest() const { return {interface(), runtime_}; }
  // Of `options`, it reads all but the callbacks, which `control` has.
  absl::Status Run(Request& request, const RunControl& control, const RunOptions& options = {});
  // `keep_alive` owns this session.
  absl::StatusOr<std::unique_ptr<SequenceState>> CreateState(
      const StateOptions& options, std::shared_ptr<const void> keep_alive) const;
  // The names of all outputs but those that `state`, which may be null, takes.
  std::vector<std::string_view> OutputsBesides(const SequenceState* state) const;

  // The plan for all outputs, with everything on the host.
  const SequentialExecutionPlan& usual_plan() const { return *usual_plan_; }

  // Another size for one dimension, wherever the feeds have it.
  struct Resize {
    std::string_view key;
    int64_t size;
  };
  // `limit` stands in for the session's, in the choice of slices.
  absl::StatusOr<Outlook> Foresee(const NamedShapes& shapes, const PlanDetails& details = {},
                                  const std::optional<Resize>& resize = {},
                                  std::optional<size_t> limit = {});

  // As InferenceSession has them.
  absl::StatusOr<MemoryPlan> Plan(const NamedShapes& shapes, const PlanDetails& details = {});
  absl::StatusOr<int64_t> Largest(std::string_view dimension, size_t bytes,
                                  const NamedShapes& shapes, const PlanDetails& details);
  MemoryStats Stats() const { return StatsOf(counters_, runtime_.device); }
  void Trim();

 private:
  Session(const Settings& settings, ResidentModel model, SessionGroup* group);

  // Calls `attempt` with the variant, and again without the guarded fusions if one declines.
  template <typename Attempt>
  auto WithFallback(bool last_position, Attempt attempt) const -> decltype(attempt(Variant()));
  absl::Status RunVariant(Request& request, const RunControl& control, std::span<std::byte> arena);
  // Without those that go to the state, which are computed whether or not they are named.
  std::vector<std::string_view> WantedOutputs(const PlanDetails& details) const;
  absl::StatusOr<Signature> SignatureOf(const PlanDetails& details,
                                        const Variant& variant = {}) const;
  // Calls `visit` with each way to slice the request, fastest first, until it returns true.
  absl::Status ForEachProspect(const NamedShapes& shapes, const PlanDetails& details,
                               const std::optional<Resize>& resize, const Runtime& runtime,
                               absl::FunctionRef<absl::StatusOr<bool>(Prospect)> visit);
  // The greatest total of a plan that the limits admit.
  size_t Room(const PlanDetails& details) const;
  absl::Status WithLargestBatch(const absl::Status& refusal, const Request& request) const;

  const Settings settings_;
  const ResidentModel model_;
  ThreadPool intra_op_;
  ThreadPool inter_op_;
  MemoryCounters counters_;
  LayoutSearch search_;
  const Runtime runtime_;
  FramePool frames_;
  const SliceChoice slices_;
  const SequentialExecutionPlan* usual_plan_ = nullptr;
  std::shared_ptr<Profiler> profiler_;
  std::unique_ptr<MemoryRecorder> recorder_;
};

}  // namespace tenon
