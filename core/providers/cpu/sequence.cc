#include "core/ops/sequence.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "core/framework/ort_value.h"
#include "core/ops/layout.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/reshape.h"
#include "core/providers/cpu/strided_copy.h"

namespace tenon::cpu {
namespace {

using Values = std::span<const OrtValue>;
using Result = absl::StatusOr<OrtValue>;

// What a function knows of its node.
struct Site {
  const Op& op;
  bool lends_input;  // Whether input 0 is a plain tensor.
  DataType output_type;
  HostAllocator allocate = AllocateHost;  // Each call has its own.
};

// Every operator here is a function from its inputs to one output.
class FunctionKernel final : public ValueKernel {
 public:
  using Function = Result (*)(const Site& site, Values inputs);

  FunctionKernel(const Site& site, Function function) : site_(site), function_(function) {}

  absl::Status ComputeValues(Values inputs, std::span<OrtValue> outputs,
                             HostAllocator allocate) const override {
    const Site site = {site_.op, site_.lends_input, site_.output_type, allocate};
    TENON_ASSIGN_OR_RETURN(outputs[0], function_(site, inputs));
    return absl::OkStatus();
  }

 private:
  Site site_;
  Function function_;
};

bool TakesPlainTensor(const KernelInfo& info) {
  return info.has_input(0) && info.model.values[info.node.inputs[0]].type.is_tensor();
}

template <FunctionKernel::Function kFunction>
KernelOr Make(const KernelInfo& info) {
  return NewKernel<FunctionKernel>(Site{info.op, TakesPlainTensor(info), info.output_type(0)},
                                   kFunction);
}

bool Has(Values inputs, size_t i) { return i < inputs.size() && inputs[i].has_value(); }

template <typename T>
Result Scalar(T value) {
  TENON_ASSIGN_OR_RETURN(OrtValue scalar, AllocateTensor(kDataTypeOf<T>, {}));
  *TensorOf(scalar).as<T>() = value;
  return scalar;
}

// A loop can hand an empty optional to a body that declares a sequence.
absl::StatusOr<Values> ElementsOf(const OrtValue& sequence) {
  if (!sequence.is_sequence()) return InvalidArgument("input 0 holds no sequence");
  return sequence.elements();
}

// Input `i`, which defaults to `last`, as a position in [0, last].
absl::StatusOr<int64_t> ReadPosition(Values inputs, size_t i, int64_t length, int64_t last) {
  int64_t position = last;
  if (Has(inputs, i)) {
    const Tensor& tensor = TensorOf(inputs[i]);
    if (tensor.size() != 1) {
      return InvalidArgument("position must be a scalar but has shape ", tensor.shape);
    }
    position = IntList(tensor)[0];
  }
  if (position < -length || position > last) {
    return InvalidArgument("position ", position, " is outside a sequence of length ", length);
  }
  return position < 0 ? position + length : position;
}

// Also SequenceEmpty, which has no inputs.
Result Construct(const Site& site, Values inputs) {
  std::vector<OrtValue> elements;
  elements.reserve(inputs.size());
  for (const OrtValue& input : inputs) {
    TENON_ASSIGN_OR_RETURN(elements.emplace_back(), Clone(input, site.allocate));
  }
  return MakeSequence(site.output_type, std::move(elements));
}

Result Insert(const Site& site, Values inputs) {
  TENON_ASSIGN_OR_RETURN(const Values old, ElementsOf(inputs[0]));
  const int64_t length = std::ssize(old);
  TENON_ASSIGN_OR_RETURN(const int64_t position, ReadPosition(inputs, 2, length, length));
  TENON_ASSIGN_OR_RETURN(OrtValue tensor, Clone(inputs[1], site.allocate));
  if (position == length) return Append(inputs[0], std::move(tensor));
  std::vector<OrtValue> elements(old.begin(), old.end());
  elements.insert(elements.begin() + position, std::move(tensor));
  return MakeSequence(site.output_type, std::move(elements));
}

Result Erase(const Site& site, Values inputs) {
  TENON_ASSIGN_OR_RETURN(const Values old, ElementsOf(inputs[0]));
  const int64_t length = std::ssize(old);
  TENON_ASSIGN_OR_RETURN(const int64_t position, ReadPosition(inputs, 1, length, length - 1));
  std::vector<OrtValue> elements(old.begin(), old.end());
  elements.erase(elements.begin() + position);
  return MakeSequence(site.output_type, std::move(elements));
}

Result ElementAt(const Site& /*site*/, Values inputs) {
  TENON_ASSIGN_OR_RETURN(const Values elements, ElementsOf(inputs[0]));
  const int64_t length = std::ssize(elements);
  TENON_ASSIGN_OR_RETURN(const int64_t position, ReadPosition(inputs, 1, length, length - 1));
  return elements[position];
}

Result Length(const Site& /*site*/, Values inputs) {
  TENON_ASSIGN_OR_RETURN(const Values elements, ElementsOf(inputs[0]));
  return Scalar<int64_t>(std::ssize(elements));
}

// Input 1 lists the sizes of the parts, or is a scalar that gives that of all but the last.
absl::StatusOr<std::vector<int64_t>> PartSizes(Values inputs, int64_t dim) {
  std::vector<int64_t> sizes;
  if (Has(inputs, 1) && TensorOf(inputs[1]).rank() > 0) {
    const IntList listed(TensorOf(inputs[1]));
    TENON_RETURN_IF_ERROR(CheckSplitSizes(listed, dim));
    for (int64_t i = 0; i < listed.size(); ++i) sizes.push_back(listed[i]);
    return sizes;
  }
  const int64_t each = Has(inputs, 1) ? IntList(TensorOf(inputs[1]))[0] : 1;
  if (each < 1) return InvalidArgument("split is ", each, " but must be positive");
  // An empty tensor can have a huge axis at no cost, but each of its parts would cost memory.
  constexpr int64_t kMaxParts = 1 << 24;
  if (dim / each > kMaxParts) {
    return InvalidArgument("cannot split into ", dim / each, " parts; the most is ", kMaxParts);
  }
  sizes.assign(dim / each, each);
  if (dim % each != 0) sizes.push_back(dim % each);
  return sizes;
}

Result Split(const Site& site, Values inputs) {
  const auto& op = static_cast<const SplitToSequenceOp&>(site.op);
  const Tensor& whole = TensorOf(inputs[0]);
  TENON_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(op.axis(), whole.rank()));
  TENON_ASSIGN_OR_RETURN(const std::vector<int64_t> sizes, PartSizes(inputs, whole.shape[axis]));
  Dims shape = whole.shape;
  Dims squeezed = shape.Slice(0, axis);
  squeezed.append(shape.Slice(axis + 1, shape.size()));

  ThreadPool this_thread;
  StridedCopy copy;
  std::vector<OrtValue> parts;
  parts.reserve(sizes.size());
  int64_t start = 0;
  for (const int64_t size : sizes) {
    shape[axis] = size;
    TENON_ASSIGN_OR_RETURN(
        parts.emplace_back(),
        AllocateTensor(whole.type, op.keeps_axis() ? shape : squeezed, site.allocate));
    copy.PlanSplit(whole, Tensor::Dense(whole.type, shape), axis, start);
    copy.Run(parts.back().data(), whole.data, this_thread);
    start += size;
  }
  return MakeSequence(whole.type, std::move(parts));
}

Result Concat(const Site& site, Values inputs) {
  const auto& op = static_cast<const ConcatFromSequenceOp&>(site.op);
  TENON_ASSIGN_OR_RETURN(const Values elements, ElementsOf(inputs[0]));
  if (elements.empty()) return InvalidArgument("cannot join an empty sequence");
  std::vector<Tensor> parts;
  parts.reserve(elements.size());
  for (const OrtValue& element : elements) {
    Tensor& part = parts.emplace_back(TensorOf(element));
    if (!op.adds_axis()) continue;
    TENON_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(op.axis(), part.rank() + 1));
    part.shape.push_back(1);
    TENON_RETURN_IF_ERROR(ByteSize(part.type, part.shape).status());
    std::rotate(part.shape.begin() + axis, part.shape.end() - 1, part.shape.end());
    part.strides = DenseStrides(part.shape);
  }
  std::vector<int32_t> all(parts.size());
  std::iota(all.begin(), all.end(), 0);
  TENON_ASSIGN_OR_RETURN(const Dims shape, ConcatShape(Args(parts.data(), all), op.axis()));
  TENON_ASSIGN_OR_RETURN(OrtValue whole, AllocateTensor(site.output_type, shape, site.allocate));

  const int axis = *NormalizeAxis(op.axis(), shape.size());
  ThreadPool this_thread;
  StridedCopy copy;
  int64_t start = 0;
  for (const Tensor& part : parts) {
    copy.PlanJoin(TensorOf(whole), part, axis, start);
    copy.Run(whole.data(), part.data, this_thread);
    start += part.shape[axis];
  }
  return whole;
}

Result Optional(const Site& site, Values inputs) {
  if (!Has(inputs, 0)) return OrtValue();
  return site.lends_input ? Clone(inputs[0], site.allocate) : inputs[0];
}

Result HasElement(const Site& /*site*/, Values inputs) { return Scalar(Has(inputs, 0)); }

Result GetElement(const Site& /*site*/, Values inputs) {
  if (!Has(inputs, 0)) return InvalidArgument("the optional is empty");
  return inputs[0];
}

// OptionalHasElement of a plain tensor, or of no input.
class HasInputKernel final : public Kernel {
 public:
  absl::Status Compute(const ComputeContext& context) const override {
    *context.outputs[0].as<bool>() = context.inputs.has(0);
    return absl::OkStatus();
  }
};

KernelOr MakeHasElement(const KernelInfo& info) {
  if (!info.has_input(0) || TakesPlainTensor(info)) return NewKernel<HasInputKernel>();
  return Make<HasElement>(info);
}

KernelOr MakeGetElement(const KernelInfo& info) {
  return TakesPlainTensor(info) ? MakeIdentity(info) : Make<GetElement>(info);
}

constexpr KernelRow kKernels[] = {
    {"ConcatFromSequence", Make<Concat>},   {"Optional", Make<Optional>},
    {"OptionalGetElement", MakeGetElement}, {"OptionalHasElement", MakeHasElement},
    {"SequenceAt", Make<ElementAt>},        {"SequenceConstruct", Make<Construct>},
    {"SequenceEmpty", Make<Construct>},     {"SequenceErase", Make<Erase>},
    {"SequenceInsert", Make<Insert>},       {"SequenceLength", Make<Length>},
    {"SplitToSequence", Make<Split>},
};

}  // namespace

std::span<const KernelRow> SequenceKernels() { return kKernels; }

}  // namespace tenon::cpu
