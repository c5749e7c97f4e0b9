// Constants of ONNX's 4-bit integer types, on their way from the reader to type inference, which
// lowers them to bytes or refuses them. No tensor has these types, and BitsPerElement is 0 for
// them.
#pragma once

#include <utility>

#include "core/graph/constant.h"

namespace tenon {

inline constexpr auto kUint4 = static_cast<DataType>(21);
inline constexpr auto kInt4 = static_cast<DataType>(22);

constexpr bool IsFourBit(DataType type) { return type == kUint4 || type == kInt4; }

// Every Constant of a 4-bit type is one of these. As a Constant, it has a shape but no bytes.
class FourBitConstant : public Constant {
 public:
  FourBitConstant(DataType type, const Dims& shape, ConstantPtr packed)
      : Constant(type, shape, Reader()), packed_(std::move(packed)) {}

  // A vector of uint8, each of which holds two elements, the earlier in its low half.
  const ConstantPtr& packed() const { return packed_; }

 private:
  ConstantPtr packed_;
};

}  // namespace tenon
