#include "core/graph/constant.h"

#include <cstring>
#include <utility>

namespace tenon {

Constant::Constant(DataType type, const Dims& shape, Reader reader, size_t working_bytes)
    : type_(type), shape_(shape), reader_(std::move(reader)), working_bytes_(working_bytes) {}

Constant::Constant(DataType type, const Dims& shape, std::vector<std::byte> bytes)
    : Constant(type, shape, [bytes = std::move(bytes)](size_t offset, std::span<std::byte> out) {
        std::memcpy(out.data(), bytes.data() + offset, out.size());
        return absl::OkStatus();
      }) {}

absl::Status Constant::Read(size_t offset, std::span<std::byte> out) const {
  if (offset + out.size() > byte_size()) return absl::InternalError("read past a constant's end");
  return out.empty() ? absl::OkStatus() : reader_(offset, out);
}

}  // namespace tenon
