#include "core/framework/weight_store.h"

#include <utility>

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

}  // namespace tenon
