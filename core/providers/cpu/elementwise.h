// The one driver of elementwise operators. It deals with broadcasting, strides, element types and
// threads, which leaves an operator only its Formula.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/common/loop_nest.h"
#include "core/framework/kernel.h"
#include "core/providers/cpu/converter.h"
#include "core/providers/cpu/elementwise_loops.h"
#include "core/providers/cpu/scalar_math.h"

namespace tenon::cpu {

// A formula between tensors of given types, which it converts a Block at a time.
class Elementwise {
 public:
  using Nest = LoopNest<kMaxOperands>;
  template <typename T>
  using PerOperand = std::array<T, kMaxOperands>;

  // A formula without a loop copies input 0.
  Elementwise(const Formula& formula, const PerOperand<DataType>& inputs, DataType output);

  int input_count() const { return input_count_; }

  // `nest` walks the output, which is dense, and has the strides of the inputs.
  void Apply(const Nest& nest, const PerOperand<const void*>& inputs, void* output,
             ThreadPool& threads) const;

 private:
  Loop loop_;
  int input_count_ = 0;
  int64_t grain_;
  PerOperand<Converter> readers_;
  Converter writer_;
};

// The strides that read `input` as though it had been broadcast to `output`.
Dims StridesWithin(const Tensor& input, const Tensor& output);

// Operand k of the formula is input k of the node or, where that is omitted, `constants[k]`.
KernelOr NewElementwiseKernel(const KernelInfo& info, const Formula& formula,
                              const Elementwise::PerOperand<double>& constants = {});

namespace internal {

template <typename Function, typename Out, typename... In, size_t... k>
void MapScalars(const Run run, std::index_sequence<k...> /*positions*/) {
  for (int64_t i = 0; i < run.count; ++i) {
    static_cast<Out*>(run.results)[i] = Function()(static_cast<In>(
        static_cast<const Stored<In>*>(run.operands[k].data)[i * run.operands[k].step])...);
  }
}

}  // namespace internal

// The formula of a lambda without captures, for operands of these types.
template <typename... In, typename Function>
Formula ScalarFormula(Function /*function*/) {
  using Out = std::invoke_result_t<Function, In...>;
  const Loop loop = [](const Run& run) {
    internal::MapScalars<Function, Out, In...>(run, std::index_sequence_for<In...>());
  };
  return {loop, {kDataTypeOf<In>...}, kDataTypeOf<Out>};
}

// The formula of a generic lambda whose operands are all of one type: `type` if it is listed, and
// otherwise the last in the list.
template <typename T, typename... Rest, typename Function>
Formula Over(DataType type, Function function) {
  if constexpr (sizeof...(Rest) > 0) {
    if (type != kDataTypeOf<T>) return Over<Rest...>(type, function);
  }
  if constexpr (std::invocable<Function, T>) {
    return ScalarFormula<T>(function);
  } else if constexpr (std::invocable<Function, T, T>) {
    return ScalarFormula<T, T>(function);
  } else {
    return ScalarFormula<T, T, T>(function);
  }
}

// For every Computed type but float, which has a VectorFormula.
template <typename Function>
Formula OverNumbers(DataType type, Function function) {
  return Over<int64_t, uint64_t, double>(type, function);
}

}  // namespace tenon::cpu
