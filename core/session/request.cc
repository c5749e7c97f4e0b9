#include "core/session/request.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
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
  DropResults();
  absl::Status status = Feed(frame);
  if (status.ok()) status = Execute(frame, *this, control);
  if (status.ok()) status = Unstage();
  if (!status.ok()) DropResults();
  return status;
}

void Request::DropResults() {
  for (Output& output : outputs_) output.result = {};
}

absl::Status Request::Feed(ExecutionFrame& frame) const {
  for (size_t input = 0; input < feeds_.size(); ++input) {
    if (frame.plan().feeds[input] == kNone) continue;
    const OrtValue& value =
        feeds_[input].has_value() ? feeds_[input] : interface_.default_of(input);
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
    TENON_ASSIGN_OR_RETURN(Storage storage,
                           runtime_.Allocate(LocationOf(destination.memory), tensor.byte_size()));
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
  output.staged = std::ranges::any_of(
      feeds_, [&](const OrtValue& feed) { return Overlaps(output.result, feed); });
  if (!output.staged) return output.result.data();

  if (const size_t bytes = tensor.byte_size(); bytes > output.stage_bytes) {
    TENON_ASSIGN_OR_RETURN(output.stage,
                           runtime_.Allocate(LocationOf(output.destination.memory), bytes));
    output.stage_bytes = bytes;
  }
  return output.stage.get();
}

absl::Status Request::Take(size_t fetch, const OrtValue& value) {
  TENON_ASSIGN_OR_RETURN(outputs_[fetch].result, Clone(value));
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
