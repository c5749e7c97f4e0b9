#include "core/framework/holding.h"

#include <utility>

#include "absl/cleanup/cleanup.h"

namespace tenon {

PerLocation<size_t> Holding::OnHost(size_t bytes) {
  PerLocation<size_t> all;
  all[Location::kHost] = bytes;
  return all;
}

absl::Status Holding::Grow(const PerLocation<size_t>& more, RequestMemory* request) {
  const size_t total = Sum(more);
  if (total == 0) return absl::OkStatus();
  if (request != nullptr) {
    TENON_RETURN_IF_ERROR(request->Cede(claim_, total));
  } else {
    Claim claim(claim_.budgets());
    TENON_RETURN_IF_ERROR(claim.Admit(what_, total, {timeout_}));
    claim.Cede(claim_, total);
  }
  for (const Location location : kLocations) {
    bytes_[location] += more[location];
    counters_.Add(kind_, location, static_cast<int64_t>(more[location]));
  }
  return absl::OkStatus();
}

void Holding::ShrinkTo(const PerLocation<size_t>& bytes) {
  if (bytes.items == bytes_.items) return;
  for (const Location location : kLocations) {
    counters_.Add(kind_, location, -static_cast<int64_t>(bytes_[location] - bytes[location]));
  }
  claim_.Shrink(Sum(bytes_ = bytes));
}

absl::Status SharedArena::GrowTo(size_t bytes, RequestMemory& request) {
  absl::Cleanup undo = [&] { Free(); };
  storage_ = nullptr;  // First, so that the old and the new never coexist.
  TENON_RETURN_IF_ERROR(holding_.Grow(bytes - capacity(), &request));
  TENON_ASSIGN_OR_RETURN(storage_, AllocatePages(bytes));
  std::move(undo).Cancel();
  return absl::OkStatus();
}

void SharedArena::Free() {
  storage_ = nullptr;
  holding_.ShrinkTo(0);
}

}  // namespace tenon
