#include "core/framework/executor.h"

#include <cstring>
#include <gsl/util>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "core/framework/control_flow.h"
#include "core/framework/sliced_region.h"

namespace tenon {
namespace {

class Executor {
 public:
  Executor(ExecutionFrame& frame, const RunControl& control)
      : frame_(frame), plan_(frame.plan()), control_(control) {}

  absl::Status Run(FetchSink& sink, std::byte* parent_scratch) {
    for (size_t index = 0; index < plan_.segments.size(); ++index) {
      const Segment& segment = plan_.segments[index];
      TENON_RETURN_IF_ERROR(frame_.Bind(index));
      for (const int32_t fetch : segment.fetches) {
        TENON_ASSIGN_OR_RETURN(void* address, sink.AddressFor(fetch, tensor(plan_.fetches[fetch])));
        frame_.PlaceFetch(fetch, address);
      }
      TENON_RETURN_IF_ERROR(frame_.ReserveArenas(index, parent_scratch));
      for (const Region& region : segment.regions) {
        TENON_RETURN_IF_ERROR(region.asynchronous() && !control_.on_step ? RunOnStreams(region)
                                                                         : RunInTurn(region));
      }
    }
    for (size_t fetch = 0; fetch < plan_.fetches.size(); ++fetch) {
      const ValueIndex value = plan_.fetches[fetch];
      if (plan_.values[value].type.is_tensor()) continue;
      TENON_RETURN_IF_ERROR(sink.Take(fetch, frame_.Lend(value)));
    }
    return absl::OkStatus();
  }

 private:
  const Tensor& tensor(ValueIndex value) const { return frame_.tensors()[value]; }

  absl::Status Blame(StepIndex index, const absl::Status& status) const {
    if (status.ok() || absl::IsCancelled(status)) return status;
    if (plan_.steps[index].kind == StepKind::kSliced) return status;  // It names its own step.
    return At(plan_.Describe(plan_.steps[index]), status);
  }

  absl::Status RunInTurn(const Region& region) {
    for (const StepIndex index : region.steps) {
      TENON_RETURN_IF_ERROR(control_.CheckCancel());
      TENON_RETURN_IF_ERROR(Blame(index, frame_.Place(index)));
      if (frame_.HasWork(index)) {
        const auto start =
            control_.on_step ? RunControl::Clock::now() : RunControl::Clock::time_point();
        TENON_RETURN_IF_ERROR(
            Blame(index, region.on_device ? RunAloneOnDevice(index) : RunOnHost(index)));
        if (control_.on_step) control_.on_step(frame_, index, start);
      }
      frame_.Release(index);
    }
    return absl::OkStatus();
  }

  absl::Status RunOnHost(StepIndex index) {
    const Step& step = plan_.steps[index];
    switch (step.kind) {
      case StepKind::kCopy: {
        const Tensor& from = tensor(plan_.inputs(step)[0]);
        void* const to = tensor(plan_.outputs(step)[0]).data;
        if (to != from.data) std::memcpy(to, from.data, from.byte_size());
        return absl::OkStatus();
      }
      case StepKind::kBranch:
        return RunPlannedIf(frame_, index, control_);
      case StepKind::kSliced:
        return frame_.region(index).Run(control_);
      case StepKind::kDynamic:
        return RunDynamic(index);
      default:
        return step.node->kernel->Compute(frame_.ContextOf(index));
    }
  }

  absl::Status RunDynamic(StepIndex index) {
    const Step& step = plan_.steps[index];
    std::vector<OrtValue> outputs(step.output_count);
    if (step.node->kind == NodeKind::kIf) {
      TENON_RETURN_IF_ERROR(RunDynamicIf(frame_, index, control_, outputs));
    } else if (step.node->kind == NodeKind::kLoop) {
      TENON_RETURN_IF_ERROR(RunLoop(frame_, index, control_, outputs));
    } else {
      std::vector<OrtValue> inputs;
      for (const ValueIndex value : plan_.inputs(step)) inputs.push_back(frame_.Lend(value));
      const auto& kernel = static_cast<const ValueKernel&>(*step.node->kernel);
      TENON_RETURN_IF_ERROR(kernel.ComputeValues(inputs, outputs, frame_.memory().host_values()));
      if (step.node->op->traits().dynamic) frame_.memory().KeepStrings(outputs);
    }
    for (int32_t i = 0; i < step.output_count; ++i) {
      TENON_RETURN_IF_ERROR(frame_.Adopt(plan_.outputs(step)[i], std::move(outputs[i])));
    }
    return absl::OkStatus();
  }

  absl::Status RunAloneOnDevice(StepIndex index) {
    TENON_ASSIGN_OR_RETURN(Streams* const streams, frame_.streams().device());
    frame_.streams().Forget({&index, 1});
    return streams->RunRegion(index, false, [&] { return Enqueue(*streams, 0, index); });
  }

  // The streams run behind this thread, so everything is placed before the region starts and
  // nothing is freed until it ends.
  absl::Status RunOnStreams(const Region& region) {
    TENON_RETURN_IF_ERROR(control_.CheckCancel());
    for (const StepIndex index : region.steps) {
      TENON_RETURN_IF_ERROR(Blame(index, frame_.Place(index)));
    }
    TENON_RETURN_IF_ERROR(region.on_device ? RunOnDeviceStreams(region) : RunOnHostStreams(region));
    for (const StepIndex index : region.steps) frame_.Release(index);
    return absl::OkStatus();
  }

  absl::Status RunOnDeviceStreams(const Region& region) {
    StreamSet& set = frame_.streams();
    TENON_ASSIGN_OR_RETURN(Streams* const streams, set.device());
    auto forget = absl::Cleanup([&] { set.Forget(region.steps); });
    const std::span<const RegionPart> parts = set.Cut(region, frame_);
    for (const RegionPart& part : parts) {
      const auto run = &part == &parts.back() ? &Streams::RunRegion : &Streams::StartPart;
      TENON_RETURN_IF_ERROR((streams->*run)(part.number(), part.repeats,
                                            [&] { return Issue(*streams, part.steps); }));
    }
    std::move(forget).Cancel();
    return absl::OkStatus();
  }

  absl::Status RunOnHostStreams(const Region& region) {
    HostStreams& streams = frame_.streams().host();
    streams.set_checkpoint([this] { return control_.CheckCancel(); });
    absl::Status status =
        streams.RunRegion(region.number, false, [&] { return Issue(streams, region.steps); });
    if (streams.failed_kernel() == nullptr) return status;
    for (const StepIndex index : region.steps) {
      const LoadedNode* node = plan_.steps[index].node;
      if (node != nullptr && node->kernel.get() == streams.failed_kernel())
        return Blame(index, status);
    }
    return status;
  }

  absl::Status Issue(Streams& streams, std::span<const StepIndex> steps) const {
    for (const StepIndex index : steps) {
      const Step& step = plan_.steps[index];
      for (const int32_t event : step.waits) {
        if (plan_.recorders[event] < steps.front()) continue;  // In an earlier part.
        TENON_RETURN_IF_ERROR(streams.Wait(step.stream, event));
      }
      if (frame_.HasWork(index))
        TENON_RETURN_IF_ERROR(Blame(index, Enqueue(streams, step.stream, index)));
      if (step.records != kNone) TENON_RETURN_IF_ERROR(streams.Record(step.stream, step.records));
    }
    return absl::OkStatus();
  }

  absl::Status Enqueue(Streams& streams, int stream, StepIndex index) const {
    const Step& step = plan_.steps[index];
    if (step.kind == StepKind::kCompute) {
      return streams.Launch(stream, *step.node->kernel, frame_.ContextOf(index));
    }
    const Tensor& from = tensor(plan_.inputs(step)[0]);
    return streams.Copy(stream, tensor(plan_.outputs(step)[0]).data, from.data, from.byte_size());
  }

  ExecutionFrame& frame_;
  const SequentialExecutionPlan& plan_;
  const RunControl& control_;
};

}  // namespace

absl::Status Execute(ExecutionFrame& frame, FetchSink& sink, const RunControl& control,
                     std::byte* parent_scratch) {
  const auto release = gsl::finally([&] { frame.ReleaseAll(); });
  return Executor(frame, control).Run(sink, parent_scratch);
}

}  // namespace tenon
