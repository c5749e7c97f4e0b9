#include "core/providers/cuda/cuda_streams.h"

#include <algorithm>
#include <new>
#include <utility>
#include <vector>

#include "core/providers/cuda/libraries.h"

namespace tenon::cuda {
namespace {

using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using Issue = absl::FunctionRef<absl::Status()>;

absl::Status Create(Event& event) {
  TENON_CHECK_CUDA(cudaEventCreateWithFlags(Into(event), cudaEventDisableTiming));
  return absl::OkStatus();
}

// Every part of a region starts and ends on stream 0. Another stream is forked from it when first
// used, and joined to it at the end, which is the shape that a capture demands.
class CudaStreams final : public Streams {
 public:
  CudaStreams(const Options& options, int streams, int events)
      : options_(options), lanes_(std::max(streams, 1)), events_(events) {}

  absl::Status Open() {
    // With unified addressing, which every supported GPU has, the device uses the same pointer.
    TENON_CHECK_CUDA(cudaHostAlloc(Into(fault_), sizeof(Fault), cudaHostAllocMapped));
    auto* fault = new (fault_.get()) Fault;
    for (Lane& lane : lanes_) {
      // A blocking stream would wait for the legacy stream, and could not be captured beside it.
      TENON_CHECK_CUDA(cudaStreamCreateWithFlags(Into(lane.owner), cudaStreamNonBlocking));
      TENON_RETURN_IF_ERROR(Create(lane.end));
      lane.context.stream = lane.owner.get();
      lane.context.fault = fault;
    }
    for (Event& event : events_) TENON_RETURN_IF_ERROR(Create(event));
    return Create(start_);
  }

  absl::Status RunRegion(int number, bool repeats, Issue issue) override {
    return OnDevice(options_.device_id, [&] { return Finish(Queue(number, repeats, issue)); });
  }

  absl::Status StartPart(int number, bool repeats, Issue issue) override {
    return OnDevice(options_.device_id, [&] {
      const absl::Status status = Queue(number, repeats, issue);
      return status.ok() ? status : Finish(status);
    });
  }

  absl::Status Launch(int stream, const Kernel& kernel, ComputeContext context) override {
    TENON_ASSIGN_OR_RETURN(context.stream, Use(stream));
    return kernel.Compute(context);
  }

  absl::Status Copy(int stream, void* to, const void* from, size_t bytes) override {
    if (bytes == 0) return absl::OkStatus();
    TENON_ASSIGN_OR_RETURN(const StreamContext* lane, Use(stream));
    TENON_CHECK_CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, lane->stream));
    return absl::OkStatus();
  }

  absl::Status Record(int stream, int event) override {
    TENON_ASSIGN_OR_RETURN(const StreamContext* lane, Use(stream));
    TENON_CHECK_CUDA(cudaEventRecord(events_[event].get(), lane->stream));
    return absl::OkStatus();
  }

  absl::Status Wait(int stream, int event) override {
    TENON_ASSIGN_OR_RETURN(const StreamContext* lane, Use(stream));
    TENON_CHECK_CUDA(cudaStreamWaitEvent(lane->stream, events_[event].get()));
    return absl::OkStatus();
  }

 private:
  struct Lane {
    Owned<cudaStream_t, cudaStreamDestroy> owner;
    Event end;
    LibraryStream context;
    bool forked = false;
  };

  struct Recording {
    Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph;
    bool tried = false;  // Since the part last changed.
  };

  cudaStream_t origin() const { return lanes_[0].owner.get(); }

  absl::Status Finish(absl::Status status) {
    busy_ = false;
    TENON_CHECK_CUDA(cudaStreamSynchronize(origin()));
    status.Update(TakeFault(*lanes_[0].context.fault));
    return status;
  }

  absl::Status Queue(int number, bool repeats, Issue issue) {
    if (number >= std::ssize(recordings_)) recordings_.resize(number + 1);
    Recording& recording = recordings_[number];
    if (!repeats) {
      recording = {};
    } else if (options_.enable_cuda_graph && !std::exchange(recording.tried, true)) {
      // A capture runs nothing, so nothing is lost with it: the part is issued as usual, and a
      // failure that was not the capture's own happens again there.
      Capture(recording, issue).IgnoreError();
    }
    if (!std::exchange(busy_, true) && options_.user_compute_stream) {
      TENON_CHECK_CUDA(cudaEventRecord(start_.get(), *options_.user_compute_stream));
      TENON_CHECK_CUDA(cudaStreamWaitEvent(origin(), start_.get()));
    }
    if (!recording.graph) return ForkAndJoin(issue);
    TENON_CHECK_CUDA(cudaGraphLaunch(recording.graph.get(), origin()));
    return absl::OkStatus();
  }

  absl::Status Capture(Recording& recording, Issue issue) {
    Owned<cudaGraph_t, cudaGraphDestroy> graph;  // Outlives the lock, which its release takes.
    const std::shared_lock lock(CaptureLock());
    // In the global mode, a capture would forbid every other thread to allocate.
    TENON_CHECK_CUDA(cudaStreamBeginCapture(origin(), cudaStreamCaptureModeThreadLocal));
    const absl::Status issued = ForkAndJoin(issue);
    TENON_CHECK_CUDA(cudaStreamEndCapture(origin(), Into(graph)));
    TENON_RETURN_IF_ERROR(issued);
    TENON_CHECK_CUDA(cudaGraphInstantiate(Into(recording.graph), graph.get()));
    return absl::OkStatus();
  }

  absl::Status ForkAndJoin(Issue issue) {
    if (lanes_.size() > 1) TENON_CHECK_CUDA(cudaEventRecord(start_.get(), origin()));
    absl::Status status = issue();
    for (Lane& lane : lanes_) {
      if (std::exchange(lane.forked, false)) status.Update(Join(lane));
    }
    return status;
  }

  absl::Status Join(const Lane& lane) {
    TENON_CHECK_CUDA(cudaEventRecord(lane.end.get(), lane.owner.get()));
    TENON_CHECK_CUDA(cudaStreamWaitEvent(origin(), lane.end.get()));
    return absl::OkStatus();
  }

  absl::StatusOr<StreamContext*> Use(int stream) {
    Lane& lane = lanes_[stream];
    if (stream != 0 && !std::exchange(lane.forked, true)) {
      TENON_CHECK_CUDA(cudaStreamWaitEvent(lane.owner.get(), start_.get()));
    }
    return &lane.context;
  }

  Options options_;
  Owned<void*, cudaFreeHost> fault_;
  std::vector<Lane> lanes_;
  std::vector<Event> events_;
  Event start_;
  std::vector<Recording> recordings_;  // By number.
  bool busy_ = false;                  // Between the parts of a region.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Streams>> MakeCudaStreams(const Options& options, int streams,
                                                         int events) {
  auto result = std::make_unique<CudaStreams>(options, streams, events);
  TENON_RETURN_IF_ERROR(OnDevice(options.device_id, [&] { return result->Open(); }));
  return result;
}

}  // namespace tenon::cuda
