#include "core/framework/request_memory.h"

#include "core/framework/provider.h"

namespace tenon {

absl::StatusOr<Storage> RequestMemory::AllocateArena(Location location, size_t bytes) {
  TENON_RETURN_IF_ERROR(MakeRoom(bytes));
  TENON_ASSIGN_OR_RETURN(Storage storage, location == Location::kHost ? AllocatePages(bytes)
                                                                      : Obtain(location, bytes));
  return Counted(std::move(storage), location, bytes);
}

absl::StatusOr<Storage> RequestMemory::AllocateValue(Location location, size_t bytes) {
  TENON_RETURN_IF_ERROR(MakeRoom(bytes));
  TENON_ASSIGN_OR_RETURN(Storage storage, Obtain(location, bytes));
  dynamic_[location] += bytes;
  return Counted(std::move(storage), location, bytes);
}

absl::StatusOr<Storage> RequestMemory::AllocateOutput(Location location, size_t bytes) {
  TENON_RETURN_IF_ERROR(CountOutput(location, bytes));
  dynamic_[location] += bytes;
  return Obtain(location, bytes);
}

absl::Status RequestMemory::CountOutput(Location location, size_t bytes) {
  TENON_RETURN_IF_ERROR(MakeRoom(bytes));
  outputs_[location] += bytes;
  Count(&MemoryUse::output_bytes, location, static_cast<int64_t>(bytes));
  return absl::OkStatus();
}

absl::Status RequestMemory::Cede(Claim& lasting, size_t bytes) {
  TENON_RETURN_IF_ERROR(MakeRoom(bytes));
  claim_.Cede(lasting, bytes);
  return absl::OkStatus();
}

void RequestMemory::KeepStrings(std::span<const OrtValue> values) {
  for (const OrtValue& value : values) {
    if (value.type() == DataType::kString) strings_.push_back(value);
  }
}

void RequestMemory::BeginRequest() {
  dynamic_ = {};
  refused_ = 0;
}

void RequestMemory::EndRequest() {
  strings_.clear();
  for (const Location location : kLocations) {
    const auto bytes = static_cast<int64_t>(std::exchange(outputs_[location], 0));
    if (bytes > 0) Count(&MemoryUse::output_bytes, location, -bytes);
  }
}

absl::Status RequestMemory::MakeRoom(size_t bytes) {
  const size_t total = Sum(held_) + bytes;
  absl::Status status = claim_.Grow(total);
  if (!status.ok()) refused_ = total;
  return status;
}

absl::StatusOr<Storage> RequestMemory::Obtain(Location location, size_t bytes) const {
  if (location == Location::kHost) return AllocateHost(bytes);
  return runtime_.device->Allocate(location, bytes);
}

Storage RequestMemory::Counted(Storage storage, Location location, size_t bytes) {
  Count(&MemoryUse::arena_bytes, location, static_cast<int64_t>(bytes));
  void* const address = storage.get();
  return {address, [this, storage = std::move(storage), location, bytes](void*) mutable {
            storage.reset();
            Count(&MemoryUse::arena_bytes, location, -static_cast<int64_t>(bytes));
          }};
}

void RequestMemory::Count(MemoryCounters::Kind kind, Location location, int64_t bytes) {
  held_[location] += bytes;
  if (runtime_.counters != nullptr) runtime_.counters->Add(kind, location, bytes);
}

}  // namespace tenon
