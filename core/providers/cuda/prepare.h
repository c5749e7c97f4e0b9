// What the Kernel classes share when they are made and prepared.
#pragma once

#include <cstddef>

#include "core/common/loop_nest.h"
#include "core/common/tensor.h"
#include "core/framework/kernel.h"
#include "core/ops/axis_split.h"
#include "core/providers/cuda/floats.h"
#include "core/providers/cuda/walk.h"

namespace tenon::cuda {

static_assert(kMaxAxes == kMaxRank);

// The types that WithFloat serves.
constexpr bool IsFloat(DataType type) {
  return type == DataType::kFloat32 || type == DataType::kFloat16 || type == DataType::kBFloat16;
}

// The types that WithNumber serves.
constexpr bool IsNumber(DataType type) {
  return IsFloat(type) || type == DataType::kInt32 || type == DataType::kInt64;
}

inline absl::Status NoKernelFor(DataType type) { return NotImplemented("no kernel for ", type); }

// The `make` of a row whose kernel takes every type that its operator does. It is given the
// operator if it takes one.
template <typename KernelType, typename... OpType>
KernelOr MakeForAnyType(const KernelInfo& info) {
  return NewKernel<KernelType>(info.op_as<OpType>()...);
}

// The walk of operands with these strides over `shape`, in as few axes as they allow.
template <typename... Strides>
Walk<sizeof...(Strides)> MakeWalk(const Dims& shape, const Strides&... strides) {
  constexpr size_t kOperands = sizeof...(Strides);
  const LoopNest<kOperands> nest(shape, {strides...});
  Walk<kOperands> walk;
  for (int axis = 0; axis < nest.shape().size(); ++axis) {
    int64_t steps[kOperands];
    for (size_t k = 0; k < kOperands; ++k) steps[k] = nest.strides(k)[axis];
    walk.Append(nest.shape()[axis], steps);
  }
  return walk;
}

// The same, for a kernel that takes the positions one at a time.
template <typename... Strides>
Axes<sizeof...(Strides)> MakeAxes(const Dims& shape, const Strides&... strides) {
  auto walk = MakeWalk(shape, strides...);
  walk.rows.Append(walk.length, walk.steps);
  return walk.rows;
}

// The walk over `output` and the inputs that are broadcast to its shape.
template <typename... Inputs>
auto BroadcastWalk(const Tensor& output, const Inputs&... inputs) {
  return MakeWalk(output.shape, output.strides,
                  BroadcastStrides(inputs.shape, inputs.strides, output.rank())...);
}

// A walk whose rows are the lines along the middle of a dense tensor.
inline Walk<1> LineWalk(const AxisSplit& split) {
  return {.rows = MakeAxes({split.outer, split.inner}, Dims{split.length * split.inner, 1}),
          .length = split.length,
          .steps = {split.inner}};
}

// A kernel that maps input 0, of any strides, to output 0. Its parameters are their Walk<2>.
class MappingKernel : public Kernel {
 public:
  absl::Status Prepare(PrepareContext& context) const final {
    context.params<Walk<2>>() = BroadcastWalk(context.outputs[0], context.inputs[0]);
    return absl::OkStatus();
  }

 protected:
  MappingKernel() : Kernel({.strided_inputs = {0}}) {}
};

// The address of an optional input or output, or null.
inline void* DataOrNull(Args args, int i) { return args.has(i) ? args[i].data : nullptr; }

inline Floats FloatsOf(Args args, int i) {
  return args.has(i) ? Floats{args[i].data, args[i].type} : Floats();
}

}  // namespace tenon::cuda
