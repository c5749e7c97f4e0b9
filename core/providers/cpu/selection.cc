#include "core/ops/selection.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <cstring>
#include <numeric>

#include "core/common/text.h"
#include "core/ops/steering.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/op_kernel.h"
#include "core/providers/cpu/scalar_math.h"

namespace tenon::cpu {
namespace {

std::span<int64_t> Integers(const Tensor& tensor) {
  return {tensor.as<int64_t>(), static_cast<size_t>(tensor.size())};
}

class SuppressKernel final : public OpKernel<SuppressOp> {
 public:
  using OpKernel::OpKernel;
  using enum SuppressOp::Input;

  absl::Status Prepare(PrepareContext& context) const override {
    context.params<int64_t>() = SuppressOp::MostPerClass(context.inputs);
    context.scratch_bytes = context.inputs[kBoxes].shape[1] * (sizeof(int64_t) + sizeof(Box));
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const Args inputs = context.inputs;
    const Dims& shape = inputs[kScores].shape;
    const int64_t most = context.params<int64_t>();
    const float overlap =
        inputs.has(kOverlapThreshold) ? *inputs[kOverlapThreshold].as<float>() : 0;
    auto* const candidates = reinterpret_cast<int64_t*>(context.scratch);
    auto* const kept = reinterpret_cast<Box*>(candidates + shape[2]);
    const std::span<int64_t> output = Integers(context.outputs[0]);
    auto next = output.begin();
    for (int64_t list = 0; most > 0 && list < shape[0] * shape[1]; ++list) {
      const float* const scores = inputs[kScores].as<float>() + list * shape[2];
      int64_t* end = candidates;
      for (int64_t i = 0; i < shape[2]; ++i) {
        if (inputs.has(kScoreThreshold) ? scores[i] > *inputs[kScoreThreshold].as<float>()
                                        : !std::isnan(scores[i]))
          *end++ = i;
      }
      // A heap, since most candidates are never reached.
      const auto is_worse = [&](int64_t a, int64_t b) {
        return scores[a] < scores[b] || (scores[a] == scores[b] && a > b);
      };
      std::make_heap(candidates, end, is_worse);
      for (int64_t count = 0; count < most && end != candidates;) {
        std::pop_heap(candidates, end--, is_worse);
        const Box box = BoxAt(inputs[kBoxes].as<float>() + (list / shape[1] * shape[2] + *end) * 4);
        if (std::any_of(kept, kept + count,
                        [&](const Box& other) { return box.Overlap(other) > overlap; }))
          continue;
        kept[count++] = box;
        next = std::ranges::copy(std::array{list / shape[1], list % shape[1], *end}, next).out;
      }
    }
    *context.outputs[1].as<int64_t>() = (next - output.begin()) / 3;
    std::fill(next, output.end(), 0);
    return absl::OkStatus();
  }

 private:
  struct Box {
    std::array<float, 2> low;
    std::array<float, 2> high;

    float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
    // The intersection over the union.
    float Overlap(const Box& other) const {
      float common = 1;
      for (const int i : {0, 1})
        common *= std::max(std::min(high[i], other.high[i]) - std::max(low[i], other.low[i]), 0.0F);
      return common > 0 ? common / (area() + other.area() - common) : 0;
    }
  };

  Box BoxAt(const float* numbers) const {
    Box box = {};
    for (const int i : {0, 1}) {
      const float a = op().has_centres ? numbers[i] - numbers[2 + i] / 2 : numbers[i];
      const float b = op().has_centres ? numbers[i] + numbers[2 + i] / 2 : numbers[2 + i];
      box.low[i] = std::min(a, b);
      box.high[i] = std::max(a, b);
    }
    return box;
  }
};

std::weak_ordering Order(Text a, Text b) { return a.view() <=> b.view(); }

template <typename T>
std::weak_ordering Order(T a, T b) {
  const auto x = ConvertElement<Computed<T>>(a);
  const auto y = ConvertElement<Computed<T>>(b);
  if (std::isnan(x) || std::isnan(y)) return std::isnan(x) <=> std::isnan(y);
  return (x > y) <=> (x < y);
}

class DistinctKernel final : public OpKernel<DistinctOp> {
 public:
  // Of two slices along the axis.
  using Compare = std::weak_ordering (*)(const void* data, const AxisSplit& split, int64_t a,
                                         int64_t b);

  template <typename T>
  static std::weak_ordering CompareOf(const void* data, const AxisSplit& split, int64_t a,
                                      int64_t b) {
    for (int64_t i = 0; i < split.outer * split.inner; ++i) {
      const T* const first = static_cast<const T*>(data) +
                             i / split.inner * split.length * split.inner + i % split.inner;
      const std::weak_ordering order = Order(first[a * split.inner], first[b * split.inner]);
      if (std::is_neq(order)) return order;
    }
    return std::weak_ordering::equivalent;
  }

  DistinctKernel(const KernelInfo& info, Compare compare) : OpKernel(info), compare_(compare) {}

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(context.params<AxisSplit>(), op().Split(context.inputs[0].shape));
    context.scratch_bytes = context.outputs[0].byte_size();
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& split = context.params<AxisSplit>();
    const auto compare = [&](int64_t a, int64_t b) {
      return compare_(context.inputs[0].data, split, a, b);
    };
    const std::span order(reinterpret_cast<int64_t*>(context.scratch), split.length);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, [&](int64_t a, int64_t b) {
      const std::weak_ordering ordering = compare(a, b);
      return std::is_neq(ordering) ? std::is_lt(ordering) : a < b;
    });

    // At first, `inverse` has the first slice that equals each.
    const std::span<int64_t> firsts = Integers(context.outputs[0]);
    const std::span<int64_t> inverse = Integers(context.outputs[1]);
    const std::span<int64_t> counts = Integers(context.outputs[2]);
    std::ranges::fill(firsts, 0);
    std::ranges::fill(counts, 0);
    int64_t count = 0;
    for (const int64_t slice : order) {
      if (count == 0 || std::is_neq(compare(firsts[count - 1], slice))) firsts[count++] = slice;
      inverse[slice] = firsts[count - 1];
    }
    if (!op().sorted) std::ranges::sort(firsts.first(count));
    for (int64_t place = 0; place < count; ++place) order[firsts[place]] = place;
    for (int64_t& place : inverse) ++counts[place = order[place]];
    *context.outputs[3].as<int64_t>() = count;
    return absl::OkStatus();
  }

 private:
  Compare compare_;
};

KernelOr MakeDistinct(const KernelInfo& info) {
  if (info.input_type(0) == DataType::kString)
    return NewKernel<DistinctKernel>(info, &DistinctKernel::CompareOf<Text>);
  return Dispatch(AllTypes(), info.input_type(0), [&]<typename T>() {
    return NewKernel<DistinctKernel>(info, &DistinctKernel::CompareOf<T>);
  });
}

class ReverseSequenceKernel final : public OpKernel<ReverseSequenceOp> {
 public:
  using OpKernel::OpKernel;

  absl::Status Compute(const ComputeContext& context) const override {
    const Tensor& x = context.inputs[0];
    const int64_t steps = x.shape[op().time_axis];
    const IntList lengths(context.inputs[1]);
    for (int64_t row = 0; row < lengths.size(); ++row) {
      const int64_t length = lengths[row];
      if (length < 0 || length > steps)
        return InvalidArgument("sequence_lens has ", length, ", but there are ", steps, " steps");
      const auto offset = [&](int64_t time) {
        return (row * x.strides[1 - op().time_axis] + time * x.strides[op().time_axis]) *
               x.element_bytes();
      };
      for (int64_t time = 0; time < steps; ++time) {
        std::memcpy(context.outputs[0].as<std::byte>() + offset(time),
                    x.as<std::byte>() + offset(time < length ? length - 1 - time : time),
                    x.strides[1] * x.element_bytes());
      }
    }
    return absl::OkStatus();
  }
};

class NGramsKernel final : public OpKernel<NGramsOp> {
 public:
  using OpKernel::OpKernel;

  absl::Status Compute(const ComputeContext& context) const override {
    const Tensor& output = context.outputs[0];
    const IntList tokens(context.inputs[0]);
    const int64_t length = context.inputs[0].shape.back();
    const int64_t columns = output.shape.back();
    context.threads->For(output.size() / columns, [&](int64_t row, int /*worker*/) {
      float* const counts = output.as<float>() + row * columns;
      std::fill_n(counts, columns, 0.0F);
      for (int64_t skipped = 0; skipped <= op().most_skipped && skipped < length; ++skipped) {
        for (int64_t start = row * length; start < (row + 1) * length; ++start)
          Count(tokens, start, (row + 1) * length, skipped, counts);
      }
      for (int64_t column = 0; column < columns; ++column)
        counts[column] = op().Weigh(column, counts[column]);
    });
    return absl::OkStatus();
  }

 private:
  void Count(const IntList& tokens, int64_t start, int64_t end, int64_t skipped,
             float* counts) const {
    const NGramsOp::Prefix* prefix = op().trie().data();
    for (int64_t at = start; at < end; at += skipped + 1) {
      const auto longer = prefix->longer.find(tokens[at]);
      if (longer == prefix->longer.end()) return;
      prefix = &op().trie()[longer->second];
      // A single token skips nothing, and counts once.
      if (prefix->column >= 0 && (at > start || skipped == 0)) ++counts[prefix->column];
    }
  }
};

}  // namespace

std::span<const KernelRow> SelectionKernels() {
  static constexpr KernelRow kRows[] = {
      {"ReverseSequence", MakeOpKernel<ReverseSequenceKernel>},
      {"TfIdfVectorizer", MakeOpKernel<NGramsKernel>},
      {"tenon.Distinct", MakeDistinct},
      {"tenon.Suppress", MakeOpKernel<SuppressKernel>},
  };
  return kRows;
}

}  // namespace tenon::cpu
