// Constants whose elements share bytes in a file, the earliest in the lowest bits.
#pragma once

#include "core/graph/constant.h"

namespace tenon {

// As a Constant, it gives a byte for each element.
class PackedConstant : public Constant {
 public:
  PackedConstant(DataType type, const Dims& shape, const ConstantPtr& packed);

  const ConstantPtr& packed() const { return packed_; }  // A vector of uint8.

 private:
  ConstantPtr packed_;
};

// The bytes that a file has for a constant, which must outlive the result.
Constant AsStored(const Constant& constant);

}  // namespace tenon
