// What an operator means, for every device: its attributes, its type rule and its shape rule.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "core/common/shape.h"
#include "core/common/status.h"
#include "core/common/tensor.h"

namespace tenon {

// Some of a node's inputs, by position.
class InputSet {
 public:
  static constexpr int kDistinct = 31;

  constexpr InputSet() = default;
  constexpr InputSet(std::initializer_list<int> positions) {
    for (const int position : positions) bits_ |= 1U << position;
  }
  static constexpr InputSet All() {
    InputSet all;
    all.bits_ = ~0U;
    return all;
  }

  constexpr void insert(size_t position) {
    bits_ |= 1U << (position < kDistinct ? position : kDistinct);
  }
  constexpr bool empty() const { return bits_ == 0; }
  auto operator<=>(const InputSet&) const = default;

  // The last bit stands for all the positions from there on.
  constexpr bool contains(size_t position) const {
    return ((bits_ >> (position < kDistinct ? position : kDistinct)) & 1) != 0;
  }

 private:
  uint32_t bits_ = 0;
};

// How output 0 can be had from input 0 without running a kernel.
enum class Aliasing {
  kNone,
  kReshape,  // It is the same bytes under another shape.
  kView,     // It is the same bytes under other strides, which Op::View gives.
};

// An output that is an input with more written into it, as a present is its past.
//
// The two may come with one address. The kernel then writes only what is new, and leaves the rest.
// If there is a length axis, they may also be views of a cache: with the same strides, which need
// not be dense but in the last axis, and as float16 where the node's type is float.
struct Carry {
  int input = -1;
  int output = -1;
  int batch_axis = 0;
  int length_axis = -1;  // The one that grows; none if the shape stays.
  // Indices that first gather the past along the batch axis. With one address, ComputeContext's
  // `origins` say where each position lies instead.
  int beam_input = -1;
};

// What the planner may assume of an operator, and so what each of its kernels must allow.
struct OpTraits {
  // Inputs whose elements the shape rule reads. They are dense and on the host when it runs and
  // when Prepare does. If an earlier step computes one from data, the plan is cut there.
  InputSet value_inputs;
  // Inputs of which only the shape matters. They have any strides and no address.
  InputSet shape_inputs;
  // Inputs that output 0 may overwrite, when both are dense and agree in count and width.
  InputSet in_place_inputs;
  Aliasing aliasing = Aliasing::kNone;
  // Small inputs can ask for a huge output, as with Range. It is then no shape arithmetic.
  bool grows = false;
  std::array<Carry, 2> carries;
  bool random = false;  // Each run gives other elements, so it is never done ahead of one.
  // Input 0 and its other real inputs are float, as are its outputs. Loading casts other types.
  bool only_float = false;
  // Only running it tells its outputs' sizes, so its kernel is a ValueKernel.
  bool dynamic = false;
  // Each output element follows from those that broadcasting puts at its position.
  bool elementwise = false;
};

// The inputs that an operator reads block by block. Empty if it cannot run in slices.
using ByBlock = InputSet;

constexpr ByBlock ByBlockIf(bool possible, InputSet inputs) {
  return possible ? inputs : ByBlock();
}

// Of the `candidates`, which are broadcast against `output`: those that vary along all its axes up
// to `axis`, provided that the others vary along none.
ByBlock BroadcastAlong(int axis, Args inputs, const Dims& output,
                       InputSet candidates = InputSet::All());

// Where an output lies within input 0, in elements.
struct StridedView {
  Dims strides;
  int64_t offset = 0;
};

// One node's operator, with its attributes parsed. Immutable, and independent of the node.
class Op {
 public:
  virtual ~Op() = default;

  const OpTraits& traits() const { return traits_; }

  // Checks the inputs' types and gives the outputs'. An omitted input has the undefined type.
  // It must refuse whatever would make a kernel misread an input. By default, all inputs must be
  // tensors of one type, and the outputs are of that type too.
  virtual absl::Status InferTypes(std::span<const ValueType> inputs,
                                  std::span<ValueType> outputs) const;

  // Checks the inputs' shapes and gives the outputs', which start empty. Only value inputs have
  // data. It must not allocate. The caller checks the results with ByteSize. It is not called for
  // a node that takes or makes a sequence or an optional.
  virtual absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const = 0;

  // For Aliasing::kView, after InferShapes gave `shape`. Input 0 may itself have any strides.
  virtual StridedView View(Args /*inputs*/, const Dims& shape) const {
    return {DenseStrides(shape)};
  }

  // For slices that cut output 0, of this shape, at `axis` and take the axes before it as more of
  // the same: the inputs that are cut alike. The rest are read whole for each slice. In a slice,
  // those axes have other sizes, but value inputs stay as they are. By default, only elementwise
  // and reshaping operators can be sliced.
  virtual ByBlock InputsAlong(int axis, Args inputs, const Dims& output) const;

 protected:
  explicit Op(const OpTraits& traits = {}) : traits_(traits) {}

 private:
  OpTraits traits_;
};

// Fails unless input `position` is omitted or a tensor of one of the `allowed` types.
absl::Status ExpectTensorOf(std::span<const ValueType> inputs, size_t position,
                            std::initializer_list<DataType> allowed);

// The elements of an int32 or int64 value input that holds a shape, axes or the like.
absl::StatusOr<Dims> ReadDims(const Tensor& input);

}  // namespace tenon
