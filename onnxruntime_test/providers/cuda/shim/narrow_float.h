#pragma once

#include "hwy/base.h"

namespace tenon::shim {

// A 16-bit float that can only be converted, which is all that our kernels ask of one.
template <typename Storage>
class NarrowFloat {
 public:
  NarrowFloat() = default;
  explicit NarrowFloat(float value) : value_(hwy::ConvertScalarTo<Storage>(value)) {}
  explicit NarrowFloat(double value) : value_(hwy::ConvertScalarTo<Storage>(value)) {}
  explicit operator float() const { return hwy::ConvertScalarTo<float>(value_); }

 private:
  Storage value_;
};

}  // namespace tenon::shim
