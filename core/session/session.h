#pragma once

#include <memory>
#include <utility>

#include "core/framework/loaded_model.h"
#include "core/session/frame_pool.h"
#include "core/session/model_interface.h"
#include "core/session/profiler.h"
#include "core/session/request.h"
#include "core/session/settings.h"
#include "tenon/session.h"

namespace tenon {

// What InferenceSession wraps: a loaded model with its threads, plans and frames. Thread-safe.
class Session {
 public:
  // Optimises and loads a model, and compiles the usual plan. `device`, if given, is used in place
  // of any that the options name.
  static absl::StatusOr<std::unique_ptr<Session>> Create(
      Model model, const SessionOptions& options, std::unique_ptr<DeviceProvider> device = nullptr);

  const ModelInterface& interface() const { return interface_; }
  const Runtime& runtime() const { return runtime_; }

  // Null without profiling. It is set before the session is shared.
  Profiler* profiler() const { return profiler_.get(); }
  void set_profiler(std::unique_ptr<Profiler> profiler) { profiler_ = std::move(profiler); }

  // The session must outlive it.
  Request NewRequest() const { return {interface_, runtime_}; }
  absl::Status Run(Request& request, const RunControl& control);

  // The plan for all outputs, with everything on the host.
  const SequentialExecutionPlan& usual_plan() const { return *usual_plan_; }
  absl::StatusOr<MemoryPlan> Plan(const NamedShapes& feeds) const;

 private:
  Session(const Settings& settings, std::unique_ptr<DeviceProvider> device,
          ModelInterface interface, LoadedModel model);

  const Settings settings_;
  const std::unique_ptr<DeviceProvider> device_;
  const ModelInterface interface_;
  const LoadedModel model_;
  ThreadPool intra_op_;
  ThreadPool inter_op_;
  const Runtime runtime_;
  FramePool frames_;
  const SequentialExecutionPlan* usual_plan_ = nullptr;
  std::unique_ptr<Profiler> profiler_;
};

}  // namespace tenon
