#include "core/framework/control_flow.h"

#include <cstring>
#include <limits>
#include <utility>
#include <vector>

namespace tenon {
namespace {

// Keeps each fetch as a value of its own.
class OwningSink final : public FetchSink {
 public:
  OwningSink(std::span<OrtValue> values, RequestMemory& memory)
      : values_(values), memory_(memory) {}

  // A tensor that is already there is written over if its shape is right.
  absl::StatusOr<void*> AddressFor(size_t fetch, const Tensor& tensor) override {
    OrtValue& value = values_[fetch];
    if (!value.is_tensor() || TensorOf(value).shape != tensor.shape) {
      value = {};
      TENON_ASSIGN_OR_RETURN(value,
                             AllocateTensor(tensor.type, tensor.shape, memory_.host_values()));
    }
    return value.data();
  }

  absl::Status Take(size_t fetch, const OrtValue& value) override {
    values_[fetch] = value;
    return absl::OkStatus();
  }

 private:
  std::span<OrtValue> values_;
  RequestMemory& memory_;
};

class ParentSink final : public FetchSink {
 public:
  ParentSink(Args outputs, RequestMemory& memory) : outputs_(outputs), memory_(memory) {}

  absl::StatusOr<void*> AddressFor(size_t fetch, const Tensor& tensor) override {
    const auto output = static_cast<int>(fetch);
    if (outputs_.has(output)) return outputs_[output].data;
    TENON_ASSIGN_OR_RETURN(omitted_.emplace_back(),
                           memory_.AllocateValue(Location::kHost, tensor.byte_size()));
    return omitted_.back().get();
  }

  absl::Status Take(size_t /*fetch*/, const OrtValue& /*value*/) override {
    return absl::InternalError("a planned branch makes only tensors");
  }

 private:
  Args outputs_;
  RequestMemory& memory_;
  std::vector<Storage> omitted_;
};

// One output of a Loop's body, from every iteration, along a new first axis.
class Scan {
 public:
  absl::StatusOr<void*> Grow(const Tensor& next, HostAllocator allocate) {
    if (count_++ == 0) shape_ = next.shape;
    if (next.shape != shape_) {
      return InvalidArgument("a scan output changed shape from ", shape_, " to ", next.shape);
    }
    const size_t used = (count_ - 1) * next.byte_size();
    if (count_ > capacity_) {
      capacity_ = count_ + count_ / 2;
      TENON_ASSIGN_OR_RETURN(Storage larger, allocate(capacity_ * next.byte_size()));
      if (used > 0) std::memcpy(larger.get(), bytes_.get(), used);
      bytes_ = std::move(larger);
    }
    return static_cast<std::byte*>(bytes_.get()) + used;
  }

  // `shape` stands in for that of the iterations when there were none.
  absl::StatusOr<OrtValue> Finish(DataType type, const Dims& shape) const {
    Dims stacked = {count_};
    stacked.append(count_ > 0 ? shape_ : shape);
    TENON_RETURN_IF_ERROR(ByteSize(type, stacked).status());
    return WrapTensor(Tensor::Dense(type, stacked, bytes_.get()), bytes_);
  }

 private:
  int64_t count_ = 0;
  Dims shape_;
  int64_t capacity_ = 0;
  Storage bytes_;
};

// The body takes (iteration, condition, state...) and makes (condition, state..., scans...).
class Loop final : public FetchSink {
 public:
  Loop(ExecutionFrame& frame, StepIndex index, ExecutionFrame& body)
      : frame_(frame),
        index_(index),
        step_(frame.plan().steps[index]),
        body_(body),
        state_(step_.input_count - step_.node->subgraphs[0].capture_count - 2),
        next_state_(state_.size()),
        scans_(body_.plan().fetches.size() - 1 - state_.size()) {}

  absl::Status Run(const RunControl& control, std::span<OrtValue> outputs) {
    TENON_ASSIGN_OR_RETURN(const int64_t limit,
                           Scalar(0, "trip count", std::numeric_limits<int64_t>::max()));
    TENON_ASSIGN_OR_RETURN(go_on_, Scalar<uint8_t>(1, "condition", 1));
    for (size_t i = 0; i < state_.size(); ++i) {
      state_[i] = frame_.Lend(frame_.plan().inputs(step_)[2 + i]);
      if (state_[i].is_tensor()) {
        // It will be written over.
        TENON_ASSIGN_OR_RETURN(state_[i], Clone(state_[i], frame_.memory().host_values()));
      }
    }
    for (; iteration_ < limit && go_on_ != 0; ++iteration_) {
      TENON_RETURN_IF_ERROR(control.CheckCancel());
      if (const absl::Status status = Iterate(control); !status.ok()) {
        return At(absl::StrCat("iteration ", iteration_), status);
      }
    }
    return Finish(outputs);
  }

 private:
  template <typename T>
  absl::StatusOr<T> Scalar(size_t input, std::string_view what, T if_omitted) const {
    const ValueIndex value = frame_.plan().inputs(step_)[input];
    if (value == kNone) return if_omitted;
    const Tensor& tensor = frame_.tensors()[value];
    TENON_RETURN_IF_ERROR(ExpectOneElement(tensor, what));
    return *tensor.as<T>();
  }

  static absl::Status ExpectOneElement(const Tensor& tensor, std::string_view what) {
    if (tensor.size() == 1) return absl::OkStatus();
    return InvalidArgument("the ", what, " must have one element, not shape ", tensor.shape);
  }

  absl::Status FeedBody() {
    body_.SetFeed(0, Tensor::Dense(DataType::kInt64, {}, &iteration_));
    body_.SetFeed(1, Tensor::Dense(DataType::kBool, {}, &condition_));
    for (size_t i = 0; i < state_.size(); ++i)
      TENON_RETURN_IF_ERROR(body_.SetFeed(2 + i, state_[i]));
    return frame_.Enter(index_, 0).status();
  }

  absl::Status Iterate(const RunControl& control) {
    TENON_RETURN_IF_ERROR(FeedBody());
    TENON_RETURN_IF_ERROR(Execute(body_, *this, control));
    // Tensors alternate between two buffers, unless the body was free to keep the last.
    state_.swap(next_state_);
    for (size_t i = 0; i < state_.size(); ++i) {
      const ValueIndex feed = body_.plan().feeds[2 + i];
      if (feed != kNone && !body_.plan().values[feed].type.is_tensor()) next_state_[i] = {};
    }
    return absl::OkStatus();
  }

  absl::Status Finish(std::span<OrtValue> outputs) {
    // With no iteration, only binding the body can tell the shape of what it would have made.
    const bool shapes_known = iteration_ == 0 && !scans_.empty() &&
                              body_.plan().segments.size() == 1 && FeedBody().ok() &&
                              body_.Bind(0).ok();
    body_.ReleaseAll();
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (i < state_.size()) {
        outputs[i] = std::move(state_[i]);
        continue;
      }
      const Tensor& made = body_.tensors()[body_.plan().fetches[1 + i]];
      TENON_ASSIGN_OR_RETURN(outputs[i], scans_[i - state_.size()].Finish(
                                             made.type, shapes_known ? made.shape : Dims()));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<void*> AddressFor(size_t fetch, const Tensor& tensor) override {
    if (fetch == 0) {
      TENON_RETURN_IF_ERROR(ExpectOneElement(tensor, "condition"));
      return &go_on_;
    }
    if (fetch <= state_.size())
      return OwningSink(next_state_, frame_.memory()).AddressFor(fetch - 1, tensor);
    return scans_[fetch - 1 - state_.size()].Grow(tensor, frame_.memory().host_values());
  }

  absl::Status Take(size_t fetch, const OrtValue& value) override {
    return OwningSink(next_state_, frame_.memory()).Take(fetch - 1, value);
  }

  ExecutionFrame& frame_;
  StepIndex index_;
  const Step& step_;
  ExecutionFrame& body_;
  int64_t iteration_ = 0;
  uint8_t condition_ = 1;  // What the body is fed: it runs only while the condition holds.
  uint8_t go_on_ = 1;
  std::vector<OrtValue> state_;
  std::vector<OrtValue> next_state_;
  std::vector<Scan> scans_;
};

}  // namespace

absl::Status RunPlannedIf(ExecutionFrame& frame, StepIndex step, const RunControl& control) {
  TENON_ASSIGN_OR_RETURN(const size_t chosen, frame.ChosenBranch(step));
  TENON_ASSIGN_OR_RETURN(ExecutionFrame* const branch, frame.Enter(step, chosen));
  const ComputeContext context = frame.ContextOf(step);
  ParentSink sink(context.outputs, frame.memory());
  return Execute(*branch, sink, control, context.scratch);
}

absl::Status RunDynamicIf(ExecutionFrame& frame, StepIndex step, const RunControl& control,
                          std::span<OrtValue> outputs) {
  TENON_ASSIGN_OR_RETURN(const size_t chosen, frame.ChosenBranch(step));
  TENON_ASSIGN_OR_RETURN(ExecutionFrame* const branch, frame.Enter(step, chosen));
  OwningSink sink(outputs, frame.memory());
  return Execute(*branch, sink, control);
}

absl::Status RunLoop(ExecutionFrame& frame, StepIndex step, const RunControl& control,
                     std::span<OrtValue> outputs) {
  TENON_ASSIGN_OR_RETURN(ExecutionFrame* const body, frame.Enter(step, 0));
  return Loop(frame, step, *body).Run(control, outputs);
}

}  // namespace tenon
