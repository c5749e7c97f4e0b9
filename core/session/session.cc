#include "core/session/session.h"

#include <algorithm>
#include <gsl/util>
#include <utility>
#include <vector>

#include "core/common/processor.h"
#include "core/framework/evaluate.h"
#include "core/graph/writer.h"
#include "core/optimizer/optimizer.h"
#include "core/providers/cpu/cpu_provider.h"
#include "core/providers/cpu/custom.h"
#include "core/session/load_provider.h"

namespace tenon {
namespace {

absl::Status Rewrite(Model& model, const OpSet& ops, const SessionOptions& options) {
  const OptimizerOptions optimizer = {
      .fold_constants = options.optimization_level >= OptimizationLevel::kBasic,
      .fuse = options.optimization_level >= OptimizationLevel::kAll,
      .evaluate =
          [](const Model& owner, const Node& node, size_t max_bytes) {
            return EvaluateConstantNode(CpuProvider(), owner, node, max_bytes);
          },
      .ops = ops};
  TENON_RETURN_IF_ERROR(Optimize(model, optimizer));
  if (options.optimized_model_filepath.empty()) return absl::OkStatus();
  return WriteModel(model, options.optimized_model_filepath);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Session::Create(Model model, const SessionOptions& options,
                                                         std::unique_ptr<DeviceProvider> device) {
  TENON_ASSIGN_OR_RETURN(Settings settings, ResolveSettings(options));
  if (!device && settings.device) {
    TENON_ASSIGN_OR_RETURN(device, LoadDeviceProvider(*settings.device));
  }
  if (device) settings.plan.device_streams = device->max_streams();

  TENON_ASSIGN_OR_RETURN(const OpSet ops, cpu::OpSetWith(options.custom_ops));
  TENON_RETURN_IF_ERROR(Rewrite(model, ops, options));
  TENON_ASSIGN_OR_RETURN(ModelInterface interface, ModelInterface::Of(model));
  TENON_ASSIGN_OR_RETURN(LoadedModel loaded, LoadModel(model, ops, CpuProvider(), device.get()));
  std::unique_ptr<Session> session(
      new Session(settings, std::move(device), std::move(interface), std::move(loaded)));
  TENON_ASSIGN_OR_RETURN(session->usual_plan_,
                         session->frames_.PlanFor(UsualSignature(session->model_.graph)));
  return session;
}

Session::Session(const Settings& settings, std::unique_ptr<DeviceProvider> device,
                 ModelInterface interface, LoadedModel model)
    : settings_(settings),
      device_(std::move(device)),
      interface_(std::move(interface)),
      model_(std::move(model)),
      intra_op_(settings.intra_op),
      inter_op_(settings.inter_op),
      runtime_{&intra_op_, &inter_op_, device_.get()},
      frames_(model_, runtime_, settings.plan) {}

absl::Status Session::Run(Request& request, const RunControl& control) {
  if (request.signature().fetches.empty()) return InvalidArgument("no output was asked for");
  TENON_ASSIGN_OR_RETURN(const FramePool::Lease frame, frames_.Acquire(request.signature()));
  const FlushDenormals flush(settings_.intra_op.flush_denormals);
  const auto tidy = gsl::finally([&] {
    if (!settings_.keep_arenas) frame->FreeArenas();
    if (settings_.rest_between_runs) intra_op_.Rest();
  });
  return request.Run(*frame, control);
}

absl::StatusOr<MemoryPlan> Session::Plan(const NamedShapes& feeds) const {
  const SequentialExecutionPlan& plan = *usual_plan_;
  ExecutionFrame frame(plan, runtime_);
  std::vector<bool> given(plan.feeds.size());
  for (const auto& [name, dims] : feeds) {
    TENON_ASSIGN_OR_RETURN(const int input, interface_.FindInput(name));
    const DataType type = interface_.inputs()[input].type.element;
    const Dims shape(dims);
    TENON_RETURN_IF_ERROR(At(name, ByteSize(type, shape).status()));
    TENON_RETURN_IF_ERROR(interface_.CheckFeedShape(input, shape));
    frame.SetFeed(input, Tensor::Dense(type, shape));
    given[input] = true;
  }
  for (size_t input = 0; input < given.size(); ++input) {
    const ValueInfo& info = interface_.inputs()[input];
    if (given[input] || plan.feeds[input] == kNone || !info.type.is_tensor()) continue;
    const OrtValue& fallback = interface_.default_of(input);
    if (!fallback.has_value()) return InvalidArgument("input \"", info.name, "\" needs a shape");
    frame.SetFeed(input, TensorOf(fallback));
  }

  MemoryPlan report = {.weight_bytes = interface_.default_bytes()};
  for (const Location location : kLocations) report.weight_bytes += model_.weights.bytes(location);
  const Segment& first = plan.segments[0];
  report.complete = std::ranges::all_of(
      first.watched, [&](ValueIndex feed) { return frame.tensors()[feed].data != nullptr; });
  if (!report.complete) return report;

  TENON_RETURN_IF_ERROR(frame.Bind(0));
  report.arena_bytes = frame.PlannedBytes(0);
  for (const int32_t fetch : first.fetches) {
    report.output_bytes += frame.tensors()[plan.fetches[fetch]].byte_size();
  }
  report.complete =
      plan.segments.size() == 1 &&
      std::ranges::none_of(plan.steps, [](const Step& s) { return s.kind == StepKind::kDynamic; });
  return report;
}

}  // namespace tenon
