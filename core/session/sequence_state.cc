#include "core/session/sequence_state.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <gsl/util>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "core/framework/ort_value.h"
#include "core/session/past_copy.h"

namespace tenon {
namespace {

int64_t IndexAt(const Tensor& indices, int64_t i) {
  return indices.type == DataType::kInt32 ? indices.as<int32_t>()[i] : indices.as<int64_t>()[i];
}

absl::Status CheckSources(std::string_view name, const Tensor& sources, int64_t batch) {
  for (int64_t i = 0; i < sources.size(); ++i) {
    if (const int64_t source = IndexAt(sources, i); source < -batch || source >= batch) {
      return InvalidArgument(name, " has ", source, ", but the state holds ", batch, " sequences");
    }
  }
  return absl::OkStatus();
}

int64_t SourceAt(const Tensor& sources, int64_t i, int64_t batch) {
  return (IndexAt(sources, i) + batch) % batch;
}

size_t BytesOf(const OrtValue& value) { return value.has_value() ? value.byte_size() : 0; }

}  // namespace

absl::StatusOr<std::unique_ptr<SequenceState>> SequenceState::Make(
    Home home, std::shared_ptr<const StateLayout> layout) {
  const DeviceProvider* device = layout->memory == Memory::kDevice ? home.runtime->device : nullptr;
  TENON_ASSIGN_OR_RETURN(KvCache cache, KvCache::Make(layout->cached, layout->capacity, device));
  return std::unique_ptr<SequenceState>(
      new SequenceState(std::move(home), std::move(layout), std::move(cache)));
}

SequenceState::SequenceState(Home home, std::shared_ptr<const StateLayout> layout, KvCache cache)
    : home_(std::move(home)),
      layout_(std::move(layout)),
      holding_("the state", &MemoryUse::state_bytes, runtime().budgets, *runtime().counters,
               home_.timeout),
      cache_(std::move(cache)),
      copies_(layout_->pairs.size()) {}

SequenceState::~SequenceState() { Reset(); }

absl::StatusOr<SequenceState::Lock> SequenceState::TryLock() const {
  if (busy_.exchange(true)) return InvalidArgument("the state is in use by another call");
  return Lock(this);
}

void SequenceState::GiveBackTheRest() {
  PerLocation<size_t> needed = cache_bytes();
  for (const OrtValue& copy : copies_) needed[Location::kHost] += BytesOf(copy);
  holding_.ShrinkTo(needed);
}

absl::Status SequenceState::CheckExtent(const Extent& extent) const {
  if (extent.length > layout_->capacity) {
    return InvalidArgument("the state is full: its capacity is ", layout_->capacity,
                           " positions, and this needs ", extent.length);
  }
  if (extent.batch > kMaxStateBatch) {
    return InvalidArgument("a state holds at most ", kMaxStateBatch, " sequences, not ",
                           extent.batch);
  }
  return absl::OkStatus();
}

absl::Status SequenceState::Touch(const Extent& extent, RequestMemory* memory) {
  TENON_RETURN_IF_ERROR(CheckExtent(extent));
  TENON_RETURN_IF_ERROR(cache_.ReserveRows(extent.batch));
  const int64_t rows = std::max(rows_touched_, extent.batch);
  const int64_t length = std::max(length_touched_, extent.length);
  PerLocation<size_t> growth = cache_.BytesFor(rows, length);
  std::ranges::transform(growth.items, cache_bytes().items, growth.items.begin(), std::minus());
  TENON_RETURN_IF_ERROR(holding_.Grow(growth, memory));
  if (growth[Location::kDevice] > 0) {
    auto undo = absl::Cleanup([&] {
      cache_.ReleasePast(rows_touched_, length_touched_);
      GiveBackTheRest();
    });
    TENON_RETURN_IF_ERROR(cache_.CommitPages(rows, length));
    std::move(undo).Cancel();
  }
  rows_touched_ = rows;
  length_touched_ = length;
  return absl::OkStatus();
}

// The new values take `bytes`, and coexist with the old until all are made.
absl::Status SequenceState::ReplaceCopies(absl::FunctionRef<absl::StatusOr<OrtValue>(size_t)> make,
                                          size_t bytes) {
  if (layout_->cached.size() == copies_.size()) return absl::OkStatus();
  TENON_RETURN_IF_ERROR(holding_.Grow(bytes));
  const auto settle = gsl::finally([&] { GiveBackTheRest(); });
  std::vector<OrtValue> copies(copies_.size());
  for (size_t i = 0; i < copies.size(); ++i) {
    if (layout_->pairs[i].slot != kNone) continue;
    TENON_ASSIGN_OR_RETURN(copies[i], make(i));
  }
  copies_ = std::move(copies);
  return absl::OkStatus();
}

void SequenceState::Reset() {
  cache_.ReleasePast(0, 0);
  cache_.ForgetOrigins();
  std::ranges::fill(copies_, OrtValue());
  batch_ = length_ = rows_touched_ = length_touched_ = 0;
  GiveBackTheRest();
}

absl::Status SequenceState::Load(const NamedValues& pasts) {
  std::vector<Tensor> given;
  std::optional<int64_t> batch;
  std::optional<int64_t> length;
  size_t bytes = 0;
  for (const StatePair& pair : layout_->pairs) {
    const std::string& name = InfoOf(pair).name;
    const auto found = pasts.find(name);
    if (found == pasts.end()) return InvalidArgument("the state needs a tensor for \"", name, "\"");
    TENON_RETURN_IF_ERROR(interface().CheckFeed(pair.input, found->second));
    if (!found->second.is_tensor() || found->second.memory() != Memory::kHost) {
      return InvalidArgument("the state needs a tensor on the host for \"", name, "\"");
    }
    const Dims& shape = given.emplace_back(TensorOf(found->second)).shape;
    if (pair.slot == kNone) bytes += given.back().byte_size();
    if (pair.constant) continue;
    if (!batch && pair.batch_axis != kNone) batch = shape[pair.batch_axis];
    if (!length && pair.length_axis != kNone) length = shape[pair.length_axis];
    if (const Dims expected = pair.ShapeFor(batch.value_or(1), length.value_or(0));
        shape != expected) {
      return InvalidArgument("\"", name, "\" has shape ", shape, ", but the state needs ",
                             expected);
    }
  }
  const Extent extent = {batch.value_or(1), length.value_or(0)};
  TENON_RETURN_IF_ERROR(Touch(extent, nullptr));
  TENON_RETURN_IF_ERROR(ReplaceCopies(
      [&](size_t i) { return NewCopy(layout_->pairs[i], given[i].type, given[i].shape, given[i]); },
      bytes));
  cache_.ForgetOrigins();
  batch_ = extent.batch;
  length_ = extent.length;
  return cache_.WriteOnHost(batch_, length_, [&] {
    for (size_t i = 0; i < given.size(); ++i) {
      const StatePair& pair = layout_->pairs[i];
      if (pair.slot == kNone) continue;
      CopyPast(pair, cache_.HostView(pair.slot, batch_, length_), given[i], OwnRow);
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<NamedValues> SequenceState::Read() const {
  NamedValues pasts;
  TENON_RETURN_IF_ERROR(cache_.ReadOnHost(rows_touched_, length_, [&] {
    for (size_t i = 0; i < copies_.size(); ++i) {
      TENON_ASSIGN_OR_RETURN(pasts[InfoOf(layout_->pairs[i]).name], ReadPair(i));
    }
    return absl::OkStatus();
  }));
  return pasts;
}

absl::StatusOr<OrtValue> SequenceState::ReadPair(size_t index) const {
  const StatePair& pair = layout_->pairs[index];
  Tensor past = Outline(index, batch_, std::nullopt);
  if (pair.slot != kNone) past = cache_.HostView(pair.slot, batch_, length_);
  if (copies_[index].has_value()) past = TensorOf(copies_[index]);
  const DataType type = InfoOf(pair).type.element;
  if (past.data == nullptr) {
    TENON_ASSIGN_OR_RETURN(OrtValue zeros, AllocateTensor(type, past.shape));
    std::fill_n(static_cast<std::byte*>(zeros.data()), zeros.byte_size(), std::byte{0});
    return zeros;
  }
  const Origins origins = pair.slot != kNone ? cache_.origins() : Origins();
  return NewCopy(pair, type, past.shape, past, std::bind_front(&Origins::RowOf, origins));
}

absl::Status SequenceState::Rewind(int64_t length) {
  if (length < 0 || length > length_) {
    return InvalidArgument("cannot rewind to ", length, ": the state holds ", length_,
                           " positions");
  }
  if (length == length_) return absl::OkStatus();
  if (length == 0) {
    Reset();
    return absl::OkStatus();
  }
  for (size_t i = 0; i < copies_.size(); ++i) {
    const StatePair& pair = layout_->pairs[i];
    if (pair.slot != kNone || pair.constant) continue;
    if (pair.length_axis == kNone || copies_[i].shape()[pair.length_axis] != length_) {
      return InvalidArgument("cannot rewind: \"", InfoOf(pair).name,
                             "\" does not keep every position");
    }
  }
  TENON_RETURN_IF_ERROR(ReplaceCopies(
      [&](size_t i) -> absl::StatusOr<OrtValue> {
        const StatePair& pair = layout_->pairs[i];
        if (pair.constant) return copies_[i];
        Dims shape(copies_[i].shape());
        shape[pair.length_axis] = length;
        return NewCopy(pair, copies_[i].type(), shape, TensorOf(copies_[i]));
      },
      copied_bytes()));
  length_ = length;
  if (Sum(cache_.BytesFor(rows_touched_, length)) < Sum(cache_bytes())) {
    cache_.ReleasePast(rows_touched_, length);
  }
  length_touched_ = length;
  GiveBackTheRest();
  return absl::OkStatus();
}

absl::Status SequenceState::Reorder(std::span<const int64_t> sources) {
  const int64_t batch = std::ssize(sources);
  if (batch == 0) return InvalidArgument("the new order has no sequence");
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): a Tensor is const only shallowly.
  const Tensor order =
      Tensor::Dense(DataType::kInt64, {batch}, const_cast<int64_t*>(sources.data()));
  TENON_RETURN_IF_ERROR(CheckSources("the new order", order, batch_));
  const auto source_of = [&](int64_t sequence) { return SourceAt(order, sequence, batch_); };
  for (size_t i = 0; i < copies_.size(); ++i) {
    const StatePair& pair = layout_->pairs[i];
    if (pair.slot == kNone &&
        (pair.batch_axis == kNone ? batch > 1 || batch_ > 1
                                  : copies_[i].shape()[pair.batch_axis] != batch_)) {
      return InvalidArgument("cannot reorder: \"", InfoOf(pair).name, "\" has no batch axis");
    }
  }
  TENON_RETURN_IF_ERROR(Touch({batch, length_}, nullptr));
  TENON_RETURN_IF_ERROR(ReplaceCopies(
      [&](size_t i) {
        const StatePair& pair = layout_->pairs[i];
        Dims shape(copies_[i].shape());
        if (pair.batch_axis != kNone) shape[pair.batch_axis] = batch;
        return NewCopy(pair, copies_[i].type(), shape, TensorOf(copies_[i]),
                       [&](int64_t sequence, int64_t) { return source_of(sequence); });
      },
      copied_bytes() / batch_ * batch));
  cache_.Reorder(batch, length_, source_of);
  cache_.Commit();
  batch_ = batch;
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<SequenceState>> SequenceState::Fork() const {
  TENON_ASSIGN_OR_RETURN(std::unique_ptr<SequenceState> fork, Make(home_, layout_));
  TENON_RETURN_IF_ERROR(fork->Touch({batch_, length_}, nullptr));
  // Those values never change, so the two can share them.
  TENON_RETURN_IF_ERROR(fork->ReplaceCopies([&](size_t i) { return copies_[i]; }, copied_bytes()));
  fork->batch_ = batch_;
  fork->length_ = length_;
  const auto copy = [&] {
    for (const StatePair& pair : layout_->pairs) {
      if (pair.slot == kNone) continue;
      CopyPast(pair, fork->cache_.HostView(pair.slot, batch_, length_),
               cache_.HostView(pair.slot, batch_, length_),
               std::bind_front(&Origins::RowOf, cache_.origins()));
    }
    return absl::OkStatus();
  };
  TENON_RETURN_IF_ERROR(cache_.ReadOnHost(
      rows_touched_, length_, [&] { return fork->cache_.WriteOnHost(batch_, length_, copy); }));
  return fork;
}

int64_t SequenceState::BatchFor(Feeds feeds) const {
  if (batch_ > 0) return batch_;
  if (layout_->beam_input != kNone && feeds(layout_->beam_input) != nullptr) {
    return feeds(layout_->beam_input)->size();
  }
  const StatePair& first = layout_->pairs[0];
  if (first.batch_axis == kNone) return 1;
  const Dimension& declared = (*InfoOf(first).shape)[first.batch_axis];
  if (declared.size) return *declared.size;

  // A feed with a dimension of the same name tells, or else the first axis of the first feed.
  std::optional<int64_t> leading;
  const std::vector<ValueInfo>& inputs = interface().inputs();
  for (size_t input = 0; input < inputs.size(); ++input) {
    const Tensor* const feed = feeds(input);
    if (feed == nullptr || feed->rank() == 0) continue;
    if (!leading) leading = feed->shape[0];
    for (int axis = 0; inputs[input].shape && !declared.name.empty() && axis < feed->rank();
         ++axis) {
      if ((*inputs[input].shape)[axis].name == declared.name) return feed->shape[axis];
    }
  }
  return leading.value_or(1);
}

Tensor SequenceState::Outline(size_t index, int64_t batch, std::optional<int64_t> length) const {
  const StatePair& pair = layout_->pairs[index];
  if (pair.slot != kNone) {
    Tensor view = cache_.View(pair.slot, batch, length.value_or(length_));
    view.data = nullptr;
    return view;
  }
  Dims shape = copies_[index].has_value() ? Dims(copies_[index].shape()) : pair.ShapeFor(batch, 0);
  if (length && pair.length_axis != kNone) shape[pair.length_axis] = *length;
  return Tensor::Dense(InfoOf(pair).type.element, shape);
}

PerLocation<size_t> SequenceState::CacheBytesWith(const StatePair& pair,
                                                  const Tensor& present) const {
  // What is past the limits is refused when the request gets there.
  return cache_.BytesFor(
      std::clamp(present.shape[pair.batch_axis], rows_touched_, kMaxStateBatch),
      std::clamp(present.shape[pair.length_axis], length_touched_, layout_->capacity));
}

absl::Status SequenceState::Begin(Feeds feeds) {
  present_.reset();
  past_batch_ = BatchFor(feeds);
  beams_ = layout_->beam_input != kNone ? feeds(layout_->beam_input) : nullptr;
  const int64_t batch = std::max(past_batch_, beams_ != nullptr ? beams_->size() : 0);
  TENON_RETURN_IF_ERROR(CheckExtent({batch, length_}));
  TENON_RETURN_IF_ERROR(cache_.ReserveRows(batch));
  cache_.KeepOrder();
  if (beams_ != nullptr) {
    TENON_RETURN_IF_ERROR(
        CheckSources(interface().inputs()[layout_->beam_input].name, *beams_, past_batch_));
  }

  size_t zeros = 0;
  for (size_t i = 0; batch_ == 0 && i < copies_.size(); ++i) {
    const Tensor past = Outline(i, past_batch_, std::nullopt);
    TENON_ASSIGN_OR_RETURN(const size_t bytes, ByteSize(past.type, past.shape));
    zeros = std::max(zeros, bytes);
  }
  zeros_ = nullptr;
  if (zeros == 0) return absl::OkStatus();
  TENON_ASSIGN_OR_RETURN(zeros_, AllocateHost(zeros));
  std::memset(zeros_.get(), 0, zeros);
  return absl::OkStatus();
}

Tensor SequenceState::Past(size_t index) const {
  const StatePair& pair = layout_->pairs[index];
  if (pair.slot != kNone) return cache_.View(pair.slot, past_batch_, length_);
  if (copies_[index].has_value()) return TensorOf(copies_[index]);
  return Tensor::Dense(InfoOf(pair).type.element, pair.ShapeFor(past_batch_, 0), zeros_.get());
}

absl::StatusOr<void*> SequenceState::Extend(size_t index, const Tensor& present,
                                            RequestMemory& memory) {
  const StatePair& pair = layout_->pairs[index];
  const Extent extent =
      present_.value_or(Extent{present.shape[pair.batch_axis], present.shape[pair.length_axis]});
  if (present.shape != pair.ShapeFor(extent.batch, extent.length) || extent.length < length_ ||
      extent.batch > cache_.rows()) {
    return InvalidArgument("output \"", interface().outputs()[pair.output].name, "\" has shape ",
                           present.shape, ", which does not go on from the state's ",
                           pair.ShapeFor(past_batch_, length_), " as the others do");
  }
  if (!present_) {
    TENON_RETURN_IF_ERROR(Touch(extent, &memory));
    if (beams_ != nullptr) {
      cache_.Reorder(beams_->size(), length_,
                     [&](int64_t i) { return SourceAt(*beams_, i, past_batch_); });
    }
    cache_.Append(extent.batch, length_, extent.length);
    TENON_ASSIGN_OR_RETURN(next_origins_, cache_.PublishNextOrigins(extent.batch, extent.length));
    present_ = extent;
  }
  return cache_.View(pair.slot, extent.batch, extent.length).data;
}

absl::Status SequenceState::Commit(absl::FunctionRef<const OrtValue&(size_t)> presents,
                                   RequestMemory& memory) {
  const auto replaces = [&](size_t i) {
    const StatePair& pair = layout_->pairs[i];
    return pair.slot == kNone &&
           !(pair.constant && copies_[i].has_value() && presents(i).byte_size() == 0);
  };
  size_t bytes = 0;
  std::optional<int64_t> batch = present_ ? std::optional(present_->batch) : std::nullopt;
  std::optional<int64_t> length = present_ ? std::optional(present_->length) : std::nullopt;
  for (size_t i = 0; i < copies_.size(); ++i) {
    if (!replaces(i)) continue;
    const StatePair& pair = layout_->pairs[i];
    TENON_RETURN_IF_ERROR(interface().CheckFeed(pair.input, presents(i)));
    bytes += presents(i).byte_size();
    if (!batch && pair.batch_axis != kNone) batch = presents(i).shape()[pair.batch_axis];
    if (!length && pair.length_axis != kNone && !pair.constant)
      length = presents(i).shape()[pair.length_axis];
  }
  const Extent extent = {batch.value_or(1), length.value_or(0)};
  TENON_RETURN_IF_ERROR(CheckExtent(extent));
  TENON_RETURN_IF_ERROR(holding_.Grow(bytes, &memory));
  for (size_t i = 0; i < copies_.size(); ++i) {
    if (replaces(i)) copies_[i] = presents(i);
  }
  cache_.Commit();
  batch_ = extent.batch;
  length_ = extent.length;
  zeros_ = nullptr;
  GiveBackTheRest();
  return absl::OkStatus();
}

}  // namespace tenon
