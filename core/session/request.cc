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
  if (other.is_map())
    return Overlaps(tensor, other.map_keys()) || Overlaps(tensor, other.map_values());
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
  const bool plain = type.is_tensor() && type.element != DataType::kString;
  if (!plain && (destination.memory != Memory::kHost || destination.tensor.has_value() ||
                 destination.allocator)) {
    return InvalidArgument("output \"", name, "\" is ", type, ", so its memory cannot be chosen");
  }
  DropStateFetches();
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

void Request::DropStateFetches() {
  if (!layout_) return;
  outputs_.resize(outputs_.size() - layout_->pairs.size());
  signature_.fetches.resize(outputs_.size());
  for (const int input : signature_.cached) {
    signature_.feeds[input] = feeds_[input].is_tensor() ? feeds_[input].memory() : Memory::kHost;
  }
  signature_.cached.clear();
  layout_ = nullptr;
}

absl::Status Request::SetState(SequenceState* state) {
  state_ = state;
  if (state != nullptr && state->layout() == layout_) return absl::OkStatus();
  DropStateFetches();
  if (state == nullptr) return absl::OkStatus();
  if (&state->interface() != &interface_)
    return InvalidArgument("the state belongs to another model");
  const std::vector<StatePair>& pairs = state->layout()->pairs;
  for (const StatePair& pair : pairs) {
    if (fetch_of_[pair.output] == kNone) continue;
    return InvalidArgument("output \"", interface_.outputs()[pair.output].name,
                           "\" goes to the state, from which it can be read");
  }
  outputs_.reserve(outputs_.size() + pairs.size());
  signature_.fetches.reserve(outputs_.size() + pairs.size());
  signature_.cached.reserve(pairs.size());
  for (const StatePair& pair : pairs) {
    outputs_.emplace_back();
    const Memory memory = pair.slot != kNone ? state->layout()->memory : Memory::kHost;
    signature_.fetches.push_back({pair.output, memory});
    if (pair.slot == kNone) continue;
    signature_.feeds[pair.input] = memory;
    signature_.cached.push_back(pair.input);
  }
  layout_ = state->layout();
  return absl::OkStatus();
}

const StatePair* Request::PairOf(size_t fetch) const {
  if (!layout_ || fetch + layout_->pairs.size() < outputs_.size()) return nullptr;
  return &layout_->pairs[fetch + layout_->pairs.size() - outputs_.size()];
}

absl::StatusOr<const OrtValue*> Request::Result(std::string_view name) const {
  TENON_ASSIGN_OR_RETURN(const int output, interface_.FindOutput(name));
  if (fetch_of_[output] == kNone) return InvalidArgument("output \"", name, "\" is not bound");
  return &outputs_[fetch_of_[output]].result;
}

absl::Status Request::Run(ExecutionFrame& frame, const RunControl& control) {
  bool succeeded = false;
  frame_ = &frame;
  const auto end = gsl::finally([&] {
    if (!succeeded) DropResults();
    frame.memory().EndRequest();
  });
  TENON_RETURN_IF_ERROR(Execute(frame, *this, control));
  TENON_RETURN_IF_ERROR(Finish());
  if (state_ != nullptr) {
    const std::span presents = std::span(outputs_).last(layout_->pairs.size());
    frame.memory().EndRequest();
    TENON_RETURN_IF_ERROR(state_->Commit(
        [&](size_t pair) -> const OrtValue& { return presents[pair].result; }, frame.memory()));
    for (Output& present : presents) present.result = {};
  }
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

bool Request::NeedsStage(const SequentialExecutionPlan& plan, size_t fetch,
                         const OrtValue& result) const {
  const auto carried =
      std::ranges::find(plan.carried, static_cast<int32_t>(fetch), &CarriedFeed::fetch);
  for (int32_t input = 0; input < std::ssize(feeds_); ++input) {
    const OrtValue& feed = feeds_[input];
    if (!Overlaps(result, feed)) continue;
    const bool in_place = carried != plan.carried.end() && carried->input == input &&
                          carried->beam_input == kNone && feed.data() == result.data() &&
                          std::ranges::equal(feed.shape(), result.shape());
    if (!in_place) return true;
  }
  return false;
}

size_t Request::OutputBytes(const ExecutionFrame& frame, size_t segments) const {
  size_t bytes = 0;
  size_t cache_growth = 0;
  for (const Segment& segment : std::span(frame.plan().segments).first(segments)) {
    for (const int32_t fetch : segment.fetches) {
      const Tensor& result = frame.tensors()[frame.plan().fetches[fetch]];
      const auto& [memory, tensor, allocator] = outputs_[fetch].destination;
      if (const StatePair* pair = PairOf(fetch); pair != nullptr && pair->slot != kNone) {
        if (pair->slot == 0)
          cache_growth = Sum(state_->CacheBytesWith(*pair, result)) - Sum(state_->cache_bytes());
      } else if (tensor.has_value() ? NeedsStage(frame.plan(), fetch, tensor) : !allocator) {
        bytes += result.byte_size();
      }
    }
  }
  return bytes + cache_growth;
}

void Request::DropResults() {
  for (Output& output : outputs_) output.result = {};
}

absl::Status Request::FeedState(ExecutionFrame& frame) {
  const SequentialExecutionPlan& plan = frame.plan();
  if (const int beams = layout_->beam_input;
      beams != kNone && signature_.feeds[beams] != Memory::kHost) {
    return InvalidArgument("with a state, input \"", interface_.inputs()[beams].name,
                           "\" must be on the host");
  }
  TENON_RETURN_IF_ERROR(state_->Begin([&](size_t input) {
    return feeds_[input].is_tensor() ? &TensorOf(feeds_[input]) : nullptr;
  }));
  const size_t first = outputs_.size() - layout_->pairs.size();
  for (size_t i = 0; i < layout_->pairs.size(); ++i) {
    const StatePair& pair = layout_->pairs[i];
    const std::string& name = interface_.inputs()[pair.input].name;
    if (feeds_[pair.input].has_value()) {
      return InvalidArgument("input \"", name, "\" comes from the state, and cannot be fed too");
    }
    if (pair.slot != kNone && plan.values[plan.fetches[first + i]].cache == kNone) {
      return InvalidArgument("with these shapes attention cannot be fused, so \"", name,
                             "\" cannot be appended to in place; run without a state");
    }
    const Tensor past = state_->Past(i);
    TENON_RETURN_IF_ERROR(interface_.CheckFeedShape(pair.input, past.shape));
    frame.SetFeed(pair.input, past);
  }
  return absl::OkStatus();
}

absl::Status Request::Feed(ExecutionFrame& frame) {
  frame.set_origins({});
  if (state_ != nullptr) TENON_RETURN_IF_ERROR(FeedState(frame));
  for (size_t input = 0; input < feeds_.size(); ++input) {
    if (frame.plan().feeds[input] == kNone) continue;
    if (layout_ && layout_->Feeds(input)) continue;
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
    TENON_ASSIGN_OR_RETURN(
        Storage storage,
        frame_->memory().AllocateOutput(LocationOf(destination.memory), tensor.byte_size()));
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
  if (const StatePair* pair = PairOf(fetch); pair != nullptr && pair->slot != kNone) {
    TENON_ASSIGN_OR_RETURN(void* const address,
                           state_->Extend(pair - layout_->pairs.data(), tensor, frame_->memory()));
    frame_->set_origins(state_->next_origins());
    return address;
  }
  if (!signature_.variant.last_position) {
    interface_.WarnIfUndeclared(signature_.fetches[fetch].output, tensor.shape);
  }
  Output& output = outputs_[fetch];
  TENON_ASSIGN_OR_RETURN(output.result, ResultFor(fetch, tensor));
  output.staged = NeedsStage(frame_->plan(), fetch, output.result);
  if (!output.staged) return output.result.data();

  const Location location = LocationOf(output.destination.memory);
  if (const size_t bytes = tensor.byte_size(); bytes == output.stage_bytes) {
    TENON_RETURN_IF_ERROR(frame_->memory().CountOutput(location, bytes));
  } else {
    output.stage_bytes = 0;
    output.stage = nullptr;
    TENON_ASSIGN_OR_RETURN(output.stage, frame_->memory().AllocateOutput(location, bytes));
    output.stage_bytes = bytes;
  }
  return output.stage.get();
}

absl::Status Request::Take(size_t fetch, const OrtValue& value) {
  const auto allocate = [&](size_t bytes) {
    return frame_->memory().AllocateOutput(Location::kHost, bytes);
  };
  TENON_ASSIGN_OR_RETURN(outputs_[fetch].result, Detach(value, allocate));
  return absl::OkStatus();
}

absl::Status Request::Finish() {
  for (size_t fetch = 0; fetch < outputs_.size(); ++fetch) {
    const Output& output = outputs_[fetch];
    if (InfoOf(fetch).type == ValueType{DataType::kString}) {
      TENON_RETURN_IF_ERROR(Take(fetch, output.result));
    }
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
