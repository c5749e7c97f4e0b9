#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "core/framework/allocator.h"
#include "core/framework/budget.h"
#include "core/framework/memory_counters.h"
#include "core/framework/runtime.h"
#include "tenon/ort_value.h"

namespace tenon {

// The source of all memory for the tensors of a frame and its children. It counts every byte, and
// never holds more than its claim, which it grows if it must. It must outlive what it allocates,
// outputs excepted.
class RequestMemory {
 public:
  // `give_up` frees all that it holds between requests.
  RequestMemory(const Runtime& runtime, std::function<void()> give_up)
      : runtime_(runtime), claim_(runtime.budgets, std::move(give_up)) {}

  absl::StatusOr<Storage> AllocateArena(Location location, size_t bytes);
  absl::StatusOr<Storage> AllocateValue(Location location, size_t bytes);

  // A HostAllocator that calls AllocateValue.
  auto host_values() {
    return [this](size_t bytes) { return AllocateValue(Location::kHost, bytes); };
  }

  // Outputs count until the request ends, and are the caller's from then on.
  absl::StatusOr<Storage> AllocateOutput(Location location, size_t bytes);
  absl::Status CountOutput(Location location, size_t bytes);

  // Obtains bytes for a Holding, which holds them from then on.
  absl::Status Cede(Claim& lasting, size_t bytes);

  // Holds those that are strings until the request ends, since any tensor may come to point at
  // them.
  void KeepStrings(std::span<const OrtValue> values);

  void BeginRequest();
  void EndRequest();

  Claim& claim() { return claim_; }
  const PerLocation<size_t>& held() const { return held_; }

  // Since the request began: the bytes of all values that were allocated one by one, and what it
  // would have held had the limit not stopped it, or else zero.
  const PerLocation<size_t>& dynamic_bytes() const { return dynamic_; }
  size_t refused_bytes() const { return refused_; }

 private:
  absl::Status MakeRoom(size_t bytes);
  absl::StatusOr<Storage> Obtain(Location location, size_t bytes) const;
  Storage Counted(Storage storage, Location location, size_t bytes);
  void Count(MemoryCounters::Kind kind, Location location, int64_t bytes);

  const Runtime& runtime_;
  Claim claim_;
  PerLocation<size_t> held_;
  PerLocation<size_t> outputs_;
  PerLocation<size_t> dynamic_;
  size_t refused_ = 0;
  std::vector<OrtValue> strings_;
};

}  // namespace tenon
