#include "core/providers/cpu/elementwise.h"

#include <algorithm>

namespace tenon::cpu {
namespace {

// Elements in one task.
constexpr int64_t kVectorGrain = 32768;
constexpr int64_t kScalarGrain = 8192;

// One element of any type.
struct Element {
  alignas(double) std::byte bytes[sizeof(double)];
};

class ElementwiseKernel : public Kernel {
 public:
  ElementwiseKernel(const Elementwise& elementwise,
                    const Elementwise::PerOperand<Element>& constants)
      : Kernel({.strided_inputs = InputSet::All()}),
        elementwise_(elementwise),
        constants_(constants) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Tensor& output = context.outputs[0];
    Elementwise::PerOperand<Dims> strides;
    for (int k = 0; k < std::ssize(strides); ++k) {
      // A bound of Clip has one element, but may have more axes than the output.
      const bool repeats = k >= elementwise_.input_count() || !context.inputs.has(k) ||
                           context.inputs[k].size() == 1;
      strides[k] =
          repeats ? Dims::Filled(output.rank(), 0) : StridesWithin(context.inputs[k], output);
    }
    context.params<Elementwise::Nest>() = {output.shape, strides};
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    Elementwise::PerOperand<const void*> inputs;
    for (int k = 0; k < std::ssize(inputs); ++k) {
      const void* constant = constants_[k].bytes;
      inputs[k] = context.inputs.has(k) ? context.inputs[k].data : constant;
    }
    elementwise_.Apply(context.params<Elementwise::Nest>(), inputs, context.outputs[0].data,
                       *context.threads);
    return absl::OkStatus();
  }

 private:
  Elementwise elementwise_;
  Elementwise::PerOperand<Element> constants_;
};

}  // namespace

Elementwise::Elementwise(const Formula& formula, const PerOperand<DataType>& inputs,
                         DataType output)
    : loop_(formula.loop), grain_(formula.vectorized ? kVectorGrain : kScalarGrain) {
  if (loop_ == nullptr) {
    grain_ = kVectorGrain;
    input_count_ = 1;
    readers_[0] = {inputs[0], output};
    return;
  }
  for (const DataType operand : formula.operands) {
    if (operand == DataType::kUndefined) break;
    readers_[input_count_] = {inputs[input_count_], operand};
    ++input_count_;
  }
  writer_ = {formula.result, output};
}

void Elementwise::Apply(const Nest& nest, const PerOperand<const void*>& inputs, void* output,
                        ThreadPool& threads) const {
  PerOperand<int64_t> strides;
  bool staged = writer_.changes_type();
  for (size_t k = 0; k < kMaxOperands; ++k) {
    strides[k] = nest.strides(k).back();
    staged |= strides[k] != 0 && !readers_[k].ReadsInPlace(strides[k]);
  }
  const int64_t longest = staged ? Block::kElements : grain_;

  const auto apply_to_run = [&](int64_t position, const Nest::Offsets& offsets, int64_t count) {
    if (loop_ == nullptr) {
      readers_[0].Copy(inputs[0], offsets[0], strides[0], output, position, count);
      return;
    }
    PerOperand<Block> operands;
    Block results;
    for (int64_t done = 0; done < count; done += longest) {
      Run run = {.results = writer_.Destination(output, position + done, results.bytes),
                 .count = std::min(count - done, longest)};
      for (int k = 0; k < input_count_; ++k) {
        run.operands[k] = readers_[k].Read(inputs[k], offsets[k] + done * strides[k], strides[k],
                                           run.count, operands[k].bytes);
      }
      loop_(run);
      writer_.Flush(results.bytes, output, position + done, run.count);
    }
  };
  threads.ForRanges(nest.size(), grain_, [&](int64_t begin, int64_t end, int /*worker*/) {
    nest.ForEachRun(begin, end, apply_to_run);
  });
}

Dims StridesWithin(const Tensor& input, const Tensor& output) {
  return BroadcastStrides(input.shape, input.strides, output.rank());
}

KernelOr NewElementwiseKernel(const KernelInfo& info, const Formula& formula,
                              const Elementwise::PerOperand<double>& constants) {
  Elementwise::PerOperand<DataType> types = formula.operands;
  Elementwise::PerOperand<Element> converted = {};
  for (size_t k = 0; k < kMaxOperands; ++k) {
    if (info.has_input(k)) {
      types[k] = info.input_type(k);
    } else if (types[k] != DataType::kUndefined) {
      Converter(DataType::kFloat64, types[k]).Copy(&constants[k], 0, 1, converted[k].bytes, 0, 1);
    }
  }
  return NewKernel<ElementwiseKernel>(Elementwise(formula, types, info.output_type(0)), converted);
}

}  // namespace tenon::cpu
