#include "core/ops/reduce.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <memory>

#include "core/common/loop_nest.h"
#include "core/providers/cpu/converter.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/reduce_loops.h"
#include "core/providers/cpu/scalar_math.h"

namespace tenon::cpu {
namespace {

constexpr int64_t kGrain = 32768;  // Input elements in one task.
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The state of ArgMax and ArgMin.
template <typename T>
struct Extreme {
  T value;
  int64_t index = 0;
  int64_t seen = 0;
};

// The state of ReduceLogSumExp: e^peak * sum, which cannot overflow.
struct ScaledSum {
  double peak;
  double sum = 0;
};

// The states of the results that are in the making at one time.
struct States {
  static constexpr int64_t kCount = Block::kElements;
  static constexpr size_t kMaxStateBytes = sizeof(Extreme<double>);
  alignas(64) std::byte bytes[kCount * kMaxStateBytes];
};

// A reduction of one Computed type, with the types erased.
struct Reducer {
  DataType element;
  DataType result;
  int64_t state_bytes;
  double initial;  // The first member of a fresh state.
  void (*start)(double initial, void* states, int64_t count);
  FoldLoops fold;
  void (*finish)(const void* states, int64_t count, int64_t set_size, void* results);
};

template <typename T, typename State>
void Start(double initial, void* states, int64_t count) {
  std::uninitialized_fill_n(static_cast<State*>(states), count, State{ConvertElement<T>(initial)});
}

template <typename T, typename State, typename Step>
void Along(const void* elements, int64_t count, void* state) {
  State so_far = *static_cast<State*>(state);
  for (int64_t i = 0; i < count; ++i) so_far = Step()(so_far, static_cast<const T*>(elements)[i]);
  *static_cast<State*>(state) = so_far;
}

template <typename T, typename State, typename Step>
void Across(const void* elements, int64_t count, void* states) {
  auto* so_far = static_cast<State*>(states);
  for (int64_t i = 0; i < count; ++i)
    so_far[i] = Step()(so_far[i], static_cast<const T*>(elements)[i]);
}

template <typename State, typename Result, typename Conclude>
void Finish(const void* states, int64_t count, int64_t set_size, void* results) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<Result*>(results)[i] = Conclude()(static_cast<const State*>(states)[i], set_size);
  }
}

// From two lambdas: `step(state, element)` gives the next state, and `conclude(state, set_size)`
// the result.
template <typename T, typename State = T, typename Step, typename Conclude>
Reducer Folding(double initial, Step /*step*/, Conclude /*conclude*/) {
  static_assert(sizeof(State) <= States::kMaxStateBytes);
  using Result = std::invoke_result_t<Conclude, State, int64_t>;
  return {.element = kDataTypeOf<T>,
          .result = kDataTypeOf<Result>,
          .state_bytes = sizeof(State),
          .initial = initial,
          .start = Start<T, State>,
          .fold = {Along<T, State, Step>, Across<T, State, Step>},
          .finish = Finish<State, Result, Conclude>};
}

// An element takes the lead if it `Beats` the extreme so far. NaN beats every number, and ties
// with NaN.
template <typename T, typename Beats>
Reducer IndexOfExtreme(double initial) {
  const auto step = [](Extreme<T> best, T x) {
    const bool leads =
        std::isnan(x) ? !std::isnan(best.value) || Beats()(0, 0) : Beats()(x, best.value);
    return leads ? Extreme<T>{x, best.seen, best.seen + 1}
                 : Extreme<T>{best.value, best.index, best.seen + 1};
  };
  return Folding<T, Extreme<T>>(initial, step, [](Extreme<T> best, int64_t) { return best.index; });
}

Reducer LogSumExp() {
  const auto step = [](ScaledSum s, double x) -> ScaledSum {
    if (x > s.peak) return {x, s.sum * std::exp(s.peak - x) + 1};
    return {s.peak, s.sum + (x == s.peak ? 1 : std::exp(x - s.peak))};  // Even for infinities.
  };
  return Folding<double, ScaledSum>(-kInfinity, step,
                                    [](ScaledSum s, int64_t) { return s.peak + std::log(s.sum); });
}

// `lowest` and `highest` are the ends of the range of the input's own type.
template <typename T>
Reducer ReducerOf(const ReduceOp& op, double lowest, double highest) {
  using enum Reduction;
  const auto add = [](T sum, T x) { return Plus(sum, x); };
  const auto add_square = [](T sum, T x) { return Plus(sum, Times(x, x)); };
  const auto keep = [](T state, int64_t) { return state; };
  switch (op.reduction()) {
    case kSum:
      return Folding<T>(0, add, keep);
    case kMean:
      return Folding<T>(0, add, [](T sum, int64_t n) { return Quotient(sum, static_cast<T>(n)); });
    case kMax:
      return Folding<T>(lowest, [](T a, T b) { return MaxOrNaN(a, b); }, keep);
    case kMin:
      return Folding<T>(highest, [](T a, T b) { return MinOrNaN(a, b); }, keep);
    case kProd:
      return Folding<T>(1, [](T a, T b) { return Times(a, b); }, keep);
    case kL1:
      return Folding<T>(0, [](T sum, T x) { return Plus(sum, Magnitude(x)); }, keep);
    case kL2:
      return Folding<T>(0, add_square, [](T sum, int64_t) { return std::sqrt(sum); });
    case kSumSquare:
      return Folding<T>(0, add_square, keep);
    case kLogSum:
      return Folding<T>(0, add, [](T sum, int64_t) { return std::log(sum); });
    case kLogSumExp:
      return LogSumExp();
    case kArgMax:
      return op.select_last_index() ? IndexOfExtreme<T, std::greater_equal<T>>(lowest)
                                    : IndexOfExtreme<T, std::greater<T>>(lowest);
    case kArgMin:
      return op.select_last_index() ? IndexOfExtreme<T, std::less_equal<T>>(highest)
                                    : IndexOfExtreme<T, std::less<T>>(highest);
  }
  __builtin_unreachable();
}

// One thread makes all of a result, in an order that follows from the shape alone.
class ReduceKernel : public Kernel {
 public:
  ReduceKernel(const KernelInfo& info, const Reducer& reducer)
      : op_(info.op_as<ReduceOp>()),
        reducer_(reducer),
        reader_(info.input_type(0), reducer.element),
        writer_(reducer.result, info.output_type(0)) {}

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(const AxisSet axes, op_.Axes(context.inputs));
    const Tensor& input = context.inputs[0];
    Dims kept = input.shape;
    Dims folded = input.shape;
    for (int axis = 0; axis < input.rank(); ++axis) (axes[axis] ? kept : folded)[axis] = 1;
    auto& params = context.params<Params>();
    params.kept = {kept, {input.strides}};
    params.folded = {folded, {input.strides}};
    params.set_size = params.folded.size();
    params.across = params.kept.shape().back() > 1 && params.kept.strides(0).back() == 1;
    // Going across, a task reads as many neighbours as it has results: some cache lines at least.
    params.grain = RoundUp(kGrain / (params.set_size + 1) + 1, params.across ? 128 : 1);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& params = context.params<Params>();
    const int64_t stride = params.kept.strides(0).back();
    const auto reduce_run = [&](int64_t position, const auto& offsets, int64_t length) {
      States states;
      Block results;
      void* output = context.outputs[0].data;
      for (int64_t done = 0; done < length; done += States::kCount) {
        const int64_t count = std::min(length - done, States::kCount);
        reducer_.start(reducer_.initial, states.bytes, count);
        Fold(params, context.inputs[0].data, offsets[0] + done * stride, count, states);
        reducer_.finish(states.bytes, count, params.set_size,
                        writer_.Destination(output, position + done, results.bytes));
        writer_.Flush(results.bytes, output, position + done, count);
      }
    };
    context.threads->ForRanges(params.kept.size(), params.grain,
                               [&](int64_t begin, int64_t end, int /*worker*/) {
                                 params.kept.ForEachRun(begin, end, reduce_run);
                               });
    return absl::OkStatus();
  }

 private:
  struct Params {
    LoopNest<1> kept;    // From result to result.
    LoopNest<1> folded;  // Among the elements of one result.
    int64_t set_size;
    int64_t grain;
    bool across;  // Whether neighbours in memory belong to neighbouring results, or to the same.
  };

  // Folds the sets of `count` neighbouring results, of which the first starts at `first`.
  void Fold(const Params& params, const void* input, int64_t first, int64_t count,
            States& states) const {
    Block block;
    const auto read = [&](int64_t offset, int64_t size) {
      return reader_.Read(input, first + offset, 1, size, block.bytes).data;
    };
    const int64_t result_stride = params.kept.strides(0).back();
    const int64_t element_stride = params.folded.strides(0).back();
    const auto fold_run = [&](int64_t /*position*/, const auto& offsets, int64_t length) {
      if (params.across) {
        for (int64_t i = 0; i < length; ++i) {
          reducer_.fold.across(read(offsets[0] + i * element_stride, count), count, states.bytes);
        }
        return;
      }
      for (int64_t j = 0; j < count; ++j) {
        for (int64_t i = 0; i < length; i += Block::kElements) {
          const int64_t size = std::min(length - i, Block::kElements);
          reducer_.fold.along(read(offsets[0] + j * result_stride + i, size), size,
                              states.bytes + j * reducer_.state_bytes);
        }
      }
    };
    params.folded.ForEachRun(0, params.set_size, fold_run);
  }

  const ReduceOp& op_;
  Reducer reducer_;
  Converter reader_;
  Converter writer_;
};

KernelOr MakeReduce(const KernelInfo& info) {
  const auto& op = info.op_as<ReduceOp>();
  TENON_ASSIGN_OR_RETURN(
      Reducer reducer,
      Dispatch(AllTypes(), info.input_type(0), [&]<typename T>() -> absl::StatusOr<Reducer> {
        if constexpr (std::integral<T>) {
          using Limits = std::numeric_limits<T>;
          return ReducerOf<Computed<T>>(op, static_cast<double>(Limits::min()),
                                        static_cast<double>(Limits::max()));
        } else {
          return ReducerOf<Computed<T>>(op, -kInfinity, kInfinity);
        }
      }));
  if (reducer.element == DataType::kFloat32) {
    const FoldLoops tuned = VectorFoldLoops(op.reduction());
    if (tuned.along != nullptr) reducer.fold = tuned;
  }
  return NewKernel<ReduceKernel>(info, reducer);
}

// Scans up to kColumns neighbouring lines at a time.
class CumSumKernel : public Kernel {
 public:
  static constexpr int64_t kColumns = 64;

  struct Scan {
    int64_t first;   // The offset of the first row to be visited.
    int64_t stride;  // To the next; negative in reverse.
    int64_t rows;
    int64_t columns;
    bool exclusive;
  };
  using ScanLoop = void (*)(const void* input, void* output, Scan scan);

  template <typename T, bool kMultiplies>
  static void ScanOf(const void* input, void* output, Scan scan) {
    std::array<Computed<T>, kColumns> sums;
    std::fill_n(sums.begin(), scan.columns, kMultiplies ? 1 : 0);
    for (int64_t row = 0; row < scan.rows; ++row) {
      const T* x = static_cast<const T*>(input) + scan.first + row * scan.stride;
      T* y = static_cast<T*>(output) + scan.first + row * scan.stride;
      for (int64_t i = 0; i < scan.columns; ++i) {
        const Computed<T> before = sums[i];
        const auto element = ConvertElement<Computed<T>>(x[i]);
        sums[i] = kMultiplies ? Times(before, element) : Plus(before, element);
        y[i] = ConvertElement<T>(scan.exclusive ? before : sums[i]);
      }
    }
  }

  CumSumKernel(const CumSumOp& op, ScanLoop loop) : op_(op), loop_(loop) {}

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(context.params<AxisSplit>(), CumSumOp::Split(context.inputs));
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& split = context.params<AxisSplit>();
    const int64_t across = DivideRoundingUp(split.inner, kColumns);
    const int64_t first_row = op_.reverse() ? split.length - 1 : 0;
    const auto work = [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t column = i % across * kColumns;
        loop_(context.inputs[0].data, context.outputs[0].data,
              {.first = (i / across * split.length + first_row) * split.inner + column,
               .stride = op_.reverse() ? -split.inner : split.inner,
               .rows = split.length,
               .columns = std::min(kColumns, split.inner - column),
               .exclusive = op_.exclusive()});
      }
    };
    context.threads->ForRanges(split.outer * across,
                               kGrain / (split.length * std::min(kColumns, split.inner)), work);
    return absl::OkStatus();
  }

 private:
  const CumSumOp& op_;
  ScanLoop loop_;
};

template <bool kMultiplies>
KernelOr MakeCumSum(const KernelInfo& info) {
  using Types = TypeList<float, double, Float16, BFloat16, int32_t, int64_t, uint32_t, uint64_t>;
  return Dispatch(Types(), info.input_type(0), [&]<typename T>() {
    return NewKernel<CumSumKernel>(info.op_as<CumSumOp>(), &CumSumKernel::ScanOf<T, kMultiplies>);
  });
}

}  // namespace

std::span<const KernelRow> ReduceKernels() {
  static constexpr KernelRow kRows[] = {
      {"ArgMax", MakeReduce},        {"ArgMin", MakeReduce},          {"CumProd", MakeCumSum<true>},
      {"CumSum", MakeCumSum<false>}, {"ReduceL1", MakeReduce},        {"ReduceL2", MakeReduce},
      {"ReduceLogSum", MakeReduce},  {"ReduceLogSumExp", MakeReduce}, {"ReduceMax", MakeReduce},
      {"ReduceMean", MakeReduce},    {"ReduceMin", MakeReduce},       {"ReduceProd", MakeReduce},
      {"ReduceSum", MakeReduce},     {"ReduceSumSquare", MakeReduce},
  };
  return kRows;
}

}  // namespace tenon::cpu
