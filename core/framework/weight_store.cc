#include "core/framework/weight_store.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/framework/provider.h"

namespace tenon {

absl::StatusOr<void*> WeightStore::Plain(const Constant& constant, Location location) {
  const size_t bytes = constant.byte_size();
  return Packed(constant, location, "", bytes,
                [&](std::byte* out) { return constant.Read(0, {out, bytes}); });
}

absl::StatusOr<void*> WeightStore::Packed(const Constant& constant, Location location,
                                          std::string_view format, size_t bytes,
                                          absl::FunctionRef<absl::Status(std::byte*)> pack) {
  Storage& stored = weights_[{&constant, location, std::string(format)}];
  if (stored) return stored.get();

  TENON_ASSIGN_OR_RETURN(Storage storage, AllocatePages(bytes));
  TENON_RETURN_IF_ERROR(pack(static_cast<std::byte*>(storage.get())));
  if (location != Location::kHost) {
    TENON_ASSIGN_OR_RETURN(Storage on_device, device_->Allocate(location, bytes));
    TENON_RETURN_IF_ERROR(device_->Copy(on_device.get(), storage.get(), bytes));
    storage = std::move(on_device);
  }
  bytes_[location] += bytes;
  stored = std::move(storage);
  return stored.get();
}

absl::Status WeightStore::Upload(std::span<const Constant* const> constants) {
  std::vector<std::pair<const Constant*, size_t>> offsets;
  size_t total = 0;
  for (const Constant* constant : constants) {
    if (!weights_.try_emplace({constant, Location::kDevice, ""}).second) continue;
    offsets.emplace_back(constant, total);
    TENON_ASSIGN_OR_RETURN(total,
                           CheckedAdd(total, RoundUp(constant->byte_size(), kDeviceAlignment)));
  }
  if (offsets.empty()) return absl::OkStatus();

  TENON_ASSIGN_OR_RETURN(const Storage block, device_->Allocate(Location::kDevice, total));
  std::vector<std::byte> buffer(std::min(total, kReadChunkBytes));
  for (const auto& [constant, offset] : offsets) {
    std::byte* const address = static_cast<std::byte*>(block.get()) + offset;
    for (size_t done = 0; done < constant->byte_size(); done += buffer.size()) {
      const auto chunk =
          std::span(buffer).first(std::min(buffer.size(), constant->byte_size() - done));
      TENON_RETURN_IF_ERROR(constant->Read(done, chunk));
      TENON_RETURN_IF_ERROR(device_->Copy(address + done, chunk.data(), chunk.size()));
    }
    weights_[{constant, Location::kDevice, ""}] = Storage(block, address);
  }
  bytes_[Location::kDevice] += total;
  return absl::OkStatus();
}

}  // namespace tenon
