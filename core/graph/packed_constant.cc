#include "core/graph/packed_constant.h"

#include <algorithm>
#include <vector>

#include "core/common/shape.h"
#include "core/common/tiny_types.h"

namespace tenon {
namespace {

Constant::Reader Unpacker(const ConstantPtr& packed, size_t bits) {
  return [=](size_t offset, std::span<std::byte> out) {
    // Into the front of `out`, which is then filled from the back.
    const size_t first = offset * bits / 8;
    const size_t last = (offset + out.size() - 1) * bits / 8;
    TENON_RETURN_IF_ERROR(packed->Read(first, out.first(last - first + 1)));
    for (size_t i = out.size(); i-- > 0;) {
      const size_t bit = (offset + i) * bits;
      out[i] = out[bit / 8 - first] >> bit % 8 & static_cast<std::byte>((1 << bits) - 1);
    }
    return absl::OkStatus();
  };
}

}  // namespace

PackedConstant::PackedConstant(DataType type, const Dims& shape, const ConstantPtr& packed)
    : Constant(type, shape, Unpacker(packed, StoredBits(type))), packed_(packed) {}

Constant AsStored(const Constant& constant) {
  const size_t bits = StoredBits(constant.type());
  const auto read = [&constant, bits](size_t offset, std::span<std::byte> out) {
    if (bits >= 8) return constant.Read(offset, out);
    const size_t first = offset * 8 / bits;
    std::vector<std::byte> elements(std::min(out.size() * 8 / bits, constant.byte_size() - first));
    TENON_RETURN_IF_ERROR(constant.Read(first, elements));
    std::ranges::fill(out, std::byte{0});
    for (size_t i = 0; i < elements.size(); ++i) {
      out[i * bits / 8] |= (elements[i] & static_cast<std::byte>((1 << bits) - 1)) << i * bits % 8;
    }
    return absl::OkStatus();
  };
  return {
      DataType::kUint8, {DivideRoundingUp(constant.size() * static_cast<int64_t>(bits), 8)}, read};
}

}  // namespace tenon
