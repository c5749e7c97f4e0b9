#include "core/session/request.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <gsl/util>
#include <utility>

namespace tenon {
namespace {

Location LocationOf(Memory memory) {
  return memory == Memory::kHost ? Location::kHost : Location::kDevice;
}

bool Overlaps(const OrtValue& tensor, const OrtValue& other) {
  if (!other.has_value()) return false;
  if (other.is_sequence()) {
    return std::ranges::any_of(other.elements(),
                               [&](const OrtValue& e) { return Overlaps(tensor, e); });
  }
  const auto a = reinterpret_cast<uintptr_t>(tensor.data());
  const auto b = reinterpret_cast<uintptr_t>(other.data());
  return tensor.memory() == other.memory() &&
         std::max(a, b) < std::min(a + tensor.byte_size(), b + other.byte_size());
}

}  // namespace

Request::Request(const ModelInterface& interface, const Runtime& runtime)
    : interface_(interface),
      runtime_(runtime),
      feeds_(interface.inputs().size()),
      fetch_of_(interface.outputs().size(), kNone),
      signature_{.feeds = std::vector(feeds_.size(), Memory::kHost)} {}

const ValueInfo& Request::InfoOf(size_t fetch) const {
  return interface_.outputs()[signature_.fetches[fetch].output];
}

absl::Status Request::CheckReachable(std::string_view name, Memory memory) const {
  if (memory == Memory::kHost || runtime_.device != nullptr) return absl::OkStatus();
  return InvalidArgument("\"", name, "\" is in device memory, but the session has no device");
}

absl::Status Request::SetInput(std::string_view name, OrtValue value) {
  TENON_ASSIGN_OR_RETURN(const int input, interface_.FindInput(name));
  TENON_RETURN_IF_ERROR(interface_.CheckFeed(input, value));
  const Memory memory = value.is_tensor() ? value.memory() : Memory::kHost;
  TENON_RETURN_IF_ERROR(CheckReachable(name, memory));
  signature_.feeds[input] = memory;
  feeds_[input] = std::move(value);
  return absl::OkStatus();
}

absl::Status Request::SetOutput(std::string_view name, Destination destination) {
  TENON_ASSIGN_OR_RETURN(const int output, interface_.FindOutput(name));
  TENON_RETURN_IF_ERROR(CheckReachable(name, destination.memory));
  const ValueType& type = interface_.outputs()[output].type;
  if (!type.is_tensor() && (destination.memory != Memory::kHost || destination.tensor.has_value() ||
                            destination.allocator)) {
    return InvalidArgument("output \"", name, "\" is ", type, ", so its memory cannot be chosen");
  }
  int& fetch = fetch_of_[output];
  if (fetch == kNone) {
    fetch = static_cast<int>(outputs_.size());
    outputs_.emplace_back();
    signature_.fetches.emplace_back();
  }
  signature_.fetches[fetch] = {output, destination.memory};
  outputs_[fetch] = {std::move(destination)};
  return absl::OkStatus();
}

absl::StatusOr<const OrtValue*> Request::Result(std::string_view name) const {
  TENON_ASSIGN_OR_RETURN(const int output, interface_.FindOutput(name));
  if (fetch_of_[output] == kNone) return InvalidArgument("output \"", name, "\" is not bound");
  return &outputs_[fetch_of_[output]].result;
}

absl::Status Request::Run(ExecutionFrame& frame, const RunControl& control) {
  bool succeeded = false;
  memory_ = &frame.memory();
  const auto end = gsl::finally([&] {
    if (!succeeded) DropResults();
    memory_->EndRequest();
  });
  TENON_RETURN_IF_ERROR(Feed(frame));
  TENON_RETURN_IF_ERROR(Execute(frame, *this, control));
  TENON_RETURN_IF_ERROR(Unstage());
  succeeded = true;
  return absl::OkStatus();
}

const OrtValue& Request::FeedOrDefault(size_t input) const {
  return feeds_[input].has_value() ? feeds_[input] : interface_.default_of(input);
}

FeedOutline Request::Outline() const {
  FeedOutline outline(feeds_.size());
  for (size_t input = 0; input < feeds_.size(); ++input) {
    if (FeedOrDefault(input).is_tensor()) outline[input] = OutlineOf(FeedOrDefault(input));
  }
  return outline;
}

bool Request::OverlapsAFeed(const OrtValue& tensor) const {
  return std::ranges::any_of(feeds_, [&](const OrtValue& feed) { return Overlaps(tensor, feed); });
}

size_t Request::OutputBytes(const ExecutionFrame& frame, size_t segments) const {
  size_t bytes = 0;
  for (const Segment& segment : std::span(frame.plan().segments).first(segments)) {
    for (const int32_t fetch : segment.fetches) {
      const auto& [memory, tensor, allocator] = outputs_[fetch].destination;
      if (tensor.has_value() ? !OverlapsAFeed(tensor) : allocator != nullptr) continue;
      bytes += frame.tensors()[frame.plan().fetches[fetch]].byte_size();
    }
  }
  return bytes;
}

void Request::DropResults() {
  for (Output& output : outputs_) output.result = {};
}

absl::Status Request::Feed(ExecutionFrame& frame) const {
  for (size_t input = 0; input < feeds_.size(); ++input) {
    if (frame.plan().feeds[input] == kNone) continue;
    const OrtValue& value = FeedOrDefault(input);
    const ValueInfo& info = interface_.inputs()[input];
    if (!value.has_value() && !info.type.optional) {
      return InvalidArgument("input \"", info.name, "\" is missing");
    }
    TENON_RETURN_IF_ERROR(frame.SetFeed(input, value));
  }
  return absl::OkStatus();
}

absl::StatusOr<OrtValue> Request::ResultFor(size_t fetch, const Tensor& tensor) const {
  const Destination& destination = outputs_[fetch].destination;
  if (!destination.tensor.has_value() && !destination.allocator) {
    TENON_ASSIGN_OR_RETURN(Storage storage, memory_->AllocateOutput(LocationOf(destination.memory),
                                                                    tensor.byte_size()));
    const Tensor made = Tensor::Dense(tensor.type, tensor.shape, storage.get());
    return WrapTensor(made, std::move(storage), destination.memory);
  }
  OrtValue given =
      destination.allocator ? destination.allocator(tensor.type, tensor.shape) : destination.tensor;
  const std::string& name = InfoOf(fetch).name;
  if (!given.is_tensor() || given.memory() != destination.memory) {
    return InvalidArgument("the allocator of output \"", name, "\" must return a tensor in ",
                           LocationName(LocationOf(destination.memory)), " memory");
  }
  if (given.type() != tensor.type || TensorOf(given).shape != tensor.shape) {
    return InvalidArgument("output \"", name, "\" is ", tensor.type, tensor.shape,
                           ", but the tensor given for it is ", given.type(),
                           TensorOf(given).shape);
  }
  for (size_t other = 0; other < outputs_.size(); ++other) {
    if (Overlaps(given, outputs_[other].result)) {
      return InvalidArgument("the tensors given for outputs \"", InfoOf(other).name, "\" and \"",
                             name, "\" overlap");
    }
  }
  return given;
}

absl::StatusOr<void*> Request::AddressFor(size_t fetch, const Tensor& tensor) {
  interface_.WarnIfUndeclared(signature_.fetches[fetch].output, tensor.shape);
  Output& output = outputs_[fetch];
  TENON_ASSIGN_OR_RETURN(output.result, ResultFor(fetch, tensor));
  output.staged = OverlapsAFeed(output.result);
  if (!output.staged) return output.result.data();

  const Location location = LocationOf(output.destination.memory);
  if (const size_t bytes = tensor.byte_size(); bytes == output.stage_bytes) {
    TENON_RETURN_IF_ERROR(memory_->CountOutput(location, bytes));
  } else {
    output.stage_bytes = 0;
    output.stage = nullptr;
    TENON_ASSIGN_OR_RETURN(output.stage, memory_->AllocateOutput(location, bytes));
    output.stage_bytes = bytes;
  }
  return output.stage.get();
}

absl::Status Request::Take(size_t fetch, const OrtValue& value) {
  const auto allocate = [&](size_t bytes) {
    return memory_->AllocateOutput(Location::kHost, bytes);
  };
  TENON_ASSIGN_OR_RETURN(outputs_[fetch].result, Clone(value, allocate));
  return absl::OkStatus();
}

absl::Status Request::Unstage() {
  for (const Output& output : outputs_) {
    if (!output.staged) continue;
    const OrtValue& result = output.result;
    if (result.memory() == Memory::kHost) {
      std::memcpy(result.data(), output.stage.get(), result.byte_size());
    } else {
      TENON_RETURN_IF_ERROR(
          runtime_.device->Copy(result.data(), output.stage.get(), result.byte_size()));
    }
  }
  return absl::OkStatus();
}

}  // namespace tenon
