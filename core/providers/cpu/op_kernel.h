#pragma once

#include "core/framework/kernel.h"

namespace tenon::cpu {

// A kernel that is made from nothing but its operator, an `OpType`.
template <typename OpType>
class OpKernel : public Kernel {
 public:
  explicit OpKernel(const KernelInfo& info, const KernelTraits& traits = {})
      : Kernel(traits), op_(info.op_as<OpType>()) {}

 protected:
  const OpType& op() const { return op_; }

 private:
  const OpType& op_;
};

// The `make` of such a kernel's row.
template <typename T>
KernelOr MakeOpKernel(const KernelInfo& info) {
  return NewKernel<T>(info);
}

}  // namespace tenon::cpu
