#include "core/ops/indexing.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "core/common/loop_nest.h"
#include "core/framework/allocator.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/op_kernel.h"
#include "core/providers/cpu/strided_copy.h"
#include "core/providers/cpu/tied_weights.h"

namespace tenon::cpu {
namespace {

// Index i must suit sizes[i % sizes.size()]. Checking comes first, so that no task can fail.
absl::Status CheckIndices(const IntList& indices, std::span<const int64_t> sizes) {
  for (int64_t i = 0; i < indices.size();) {
    for (const int64_t size : sizes) {
      const int64_t index = indices[i++];
      if (index < -size || index >= size) return IndexOutOfRange(index, size);
    }
  }
  return absl::OkStatus();
}

int64_t Wrap(int64_t index, int64_t size) { return index < 0 ? index + size : index; }

// Spares a single element the call to memcpy.
inline void CopySlice(void* to, const void* from, int64_t bytes) {
  if (bytes == 4) {
    std::memcpy(to, from, 4);
  } else if (bytes == 8) {
    std::memcpy(to, from, 8);
  } else {
    std::memcpy(to, from, bytes);
  }
}

int64_t SlicesPerTask(int64_t bytes) { return std::min(kCopyTaskElements, kCopyTaskBytes / bytes); }

// Writes [outer, count, inner] by picking `count` slices from each block of the data.
void GatherSlices(const ComputeContext& context, const AroundAxis& data, const IntList& indices) {
  const int64_t bytes = data.inner * context.outputs[0].element_bytes();
  const auto gather = [&context, data, indices, bytes](int64_t begin, int64_t end, int /*worker*/) {
    const int64_t count = indices.size();
    std::byte* out = context.outputs[0].as<std::byte>() + begin * bytes;
    for (int64_t block = begin / count; block * count < end; ++block) {
      const std::byte* in = context.inputs[0].as<std::byte>() + block * data.size * bytes;
      const int64_t last = std::min(end - block * count, count);
      for (int64_t i = std::max<int64_t>(begin - block * count, 0); i < last; ++i, out += bytes) {
        CopySlice(out, in + Wrap(indices[i], data.size) * bytes, bytes);
      }
    }
  };
  context.threads->ForRanges(data.outer * indices.size(), SlicesPerTask(bytes), gather);
}

class GatherKernel final : public OpKernel<GatherOp> {
 public:
  using OpKernel::OpKernel;

  absl::Status Prepare(PrepareContext& context) const override {
    context.params<AroundAxis>() = {context.inputs[0].shape, op().Axis(context.inputs)};
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& data = context.params<AroundAxis>();
    const IntList indices(context.inputs[1]);
    TENON_RETURN_IF_ERROR(CheckIndices(indices, {&data.size, 1}));
    GatherSlices(context, data, indices);
    return absl::OkStatus();
  }
};

// Reads the rows of a table from the form in which a product keeps it.
class TiedGatherKernel final : public Kernel {
 public:
  explicit TiedGatherKernel(const PackedTable& table)
      : Kernel({.packed_inputs = {0}}), table_(table) {}

  absl::Status Compute(const ComputeContext& context) const override {
    const int64_t rows = context.inputs[0].shape[0];
    const int64_t columns = context.inputs[0].shape[1];
    const IntList indices(context.inputs[1]);
    TENON_RETURN_IF_ERROR(CheckIndices(indices, {&rows, 1}));
    auto* const out = context.outputs[0].as<float>();
    context.threads->ForRanges(indices.size(), kCopyTaskElements / columns,
                               [&](int64_t begin, int64_t end, int /*worker*/) {
                                 for (int64_t i = begin; i < end; ++i) {
                                   table_.ReadRow(Wrap(indices[i], rows), out + i * columns);
                                 }
                               });
    return absl::OkStatus();
  }

 private:
  PackedTable table_;
};

class DiskGatherKernel final : public Kernel {
 public:
  explicit DiskGatherKernel(ConstantPtr table)
      : Kernel({.packed_inputs = {0}}), table_(std::move(table)) {}

  absl::Status Compute(const ComputeContext& context) const override {
    const int64_t rows = table_->shape()[0];
    const size_t row_bytes = table_->byte_size() / rows;
    const IntList indices(context.inputs[1]);
    TENON_RETURN_IF_ERROR(CheckIndices(indices, {&rows, 1}));
    for (int64_t i = 0; i < indices.size(); ++i) {
      std::byte* const out = context.outputs[0].as<std::byte>() + i * row_bytes;
      TENON_RETURN_IF_ERROR(table_->Read(Wrap(indices[i], rows) * row_bytes, {out, row_bytes}));
    }
    return absl::OkStatus();
  }

 private:
  ConstantPtr table_;
};

KernelOr MakeGather(const KernelInfo& info) {
  if (ConstantPtr table = TableOnDisk(info)) return NewKernel<DiskGatherKernel>(std::move(table));
  const std::optional<PackedTable> table = PackTable(info);
  return table ? NewKernel<TiedGatherKernel>(*table) : NewKernel<GatherKernel>(info);
}

// A gather whose indices, kept in scratch, are the positions where the condition holds.
class CompressKernel final : public OpKernel<CompressOp> {
 public:
  using OpKernel::OpKernel;

  absl::Status Prepare(PrepareContext& context) const override {
    const AroundAxis& data = context.params<AroundAxis>() = op().Geometry(context.inputs);
    context.scratch_bytes = context.outputs[0].size() / (data.outer * data.inner) * sizeof(int64_t);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    auto* positions = reinterpret_cast<int64_t*>(context.scratch);
    size_t count = 0;
    TENON_RETURN_IF_ERROR(
        ForEachNonZero(context.inputs[1], [&](int64_t at) { positions[count++] = at; }));
    GatherSlices(context, context.params<AroundAxis>(), IntList(std::span(positions, count)));
    return absl::OkStatus();
  }
};

// Integers wrap around, booleans saturate, and NaN wins.
template <ScatterReduction kReduction, typename T>
T Combine(T old, T update) {
  using enum ScatterReduction;
  if constexpr (hwy::IsSpecialFloat<T>()) {
    return hwy::ConvertScalarTo<T>(
        Combine<kReduction>(hwy::ConvertScalarTo<float>(old), hwy::ConvertScalarTo<float>(update)));
  } else if constexpr (kReduction == kMax || kReduction == kMin) {
    const bool wins = kReduction == kMax ? update > old : update < old;
    return wins || std::isnan(update) ? update : old;
  } else {
    using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number, and integers wrap around.
    const auto [a, b] = std::pair{static_cast<Wide>(old), static_cast<Wide>(update)};
    const Wide result = kReduction == kAdd ? a + b : a * b;
    return static_cast<T>(result);
  }
}

// Applies `bytes` bytes of updates.
using Updater = void (*)(void* to, const void* updates, int64_t bytes);

template <ScatterReduction kReduction, typename T>
void Reduce(void* to, const void* updates, int64_t bytes) {
  T* out = static_cast<T*>(to);
  const T* in = static_cast<const T*>(updates);
  for (size_t i = 0; i < bytes / sizeof(T); ++i) out[i] = Combine<kReduction>(out[i], in[i]);
}

absl::StatusOr<Updater> FindUpdater(DataType type, ScatterReduction reduction) {
  using enum ScatterReduction;
  if (reduction == kNone) return CopySlice;
  return Dispatch(AllTypes(), type, [&]<typename T>() -> absl::StatusOr<Updater> {
    constexpr std::array kUpdaters = {CopySlice, Reduce<kAdd, T>, Reduce<kMul, T>, Reduce<kMax, T>,
                                      Reduce<kMin, T>};
    return kUpdaters[static_cast<int>(reduction)];
  });
}

// Where GatherElements and ScatterElements find each of their elements in the data.
class ElementsWalk {
 public:
  using OpType = ElementsOp;

  ElementsWalk() = default;
  ElementsWalk(const ElementsOp& op, Args inputs) {
    const int axis = op.Axis(inputs);
    Dims strides = inputs[0].strides;
    size_ = inputs[0].shape[axis];
    stride_ = std::exchange(strides[axis], 0);
    nest_ = LoopNest<1>(inputs[1].shape, {strides});
  }

  int64_t slices() const { return nest_.size(); }
  int64_t slice_size() const { return 1; }
  std::span<const int64_t> index_ranges() const { return {&size_, 1}; }

  // Calls `body(slice, its offset in the data)` for slices [begin, end).
  template <typename Body>
  void ForEachSlice(IntList indices, int64_t begin, int64_t end, Body body) const {
    const int64_t step = nest_.strides(0).back();
    nest_.ForEachRun(begin, end, [&](int64_t first, const auto& offsets, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        body(first + i, offsets[0] + i * step + Wrap(indices[first + i], size_) * stride_);
      }
    });
  }

 private:
  LoopNest<1> nest_;
  int64_t size_ = 0;
  int64_t stride_ = 0;
};

// The same for the slices of GatherND and ScatterND.
class NdWalk {
 public:
  using OpType = NdOp;

  NdWalk() = default;
  NdWalk(const NdOp& op, Args inputs) : geometry_(op.Geometry(inputs)) {}

  int64_t slices() const { return geometry_.batches * geometry_.tuples; }
  int64_t slice_size() const { return geometry_.slice; }
  std::span<const int64_t> index_ranges() const { return geometry_.dims; }

  template <typename Body>
  void ForEachSlice(IntList indices, int64_t begin, int64_t end, Body body) const {
    int64_t next = begin * geometry_.dims.size();
    for (int64_t slice = begin; slice < end; ++slice) {
      int64_t at = geometry_.batches == 1 ? 0 : slice / geometry_.tuples;
      for (const int64_t dim : geometry_.dims) at = at * dim + Wrap(indices[next++], dim);
      body(slice, at * geometry_.slice);
    }
  }

 private:
  NdGeometry geometry_;
};

// Gathers, or with updates scatters, the slices that a Walk finds.
template <typename Walk>
class WalkKernel final : public OpKernel<typename Walk::OpType> {
 public:
  static KernelOr Make(const KernelInfo& info) {
    TENON_ASSIGN_OR_RETURN(const Updater update,
                           FindUpdater(info.input_type(0), info.op_as<IndexedOp>().reduction()));
    return NewKernel<WalkKernel>(info, update);
  }

  WalkKernel(const KernelInfo& info, Updater update)
      : OpKernel<typename Walk::OpType>(info), update_(update) {}

  absl::Status Prepare(PrepareContext& context) const override {
    context.params<Walk>() = Walk(this->op(), context.inputs);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const Walk& walk = context.params<Walk>();
    const IntList indices(context.inputs[1]);
    TENON_RETURN_IF_ERROR(CheckIndices(indices, walk.index_ranges()));
    const int64_t width = context.outputs[0].element_bytes();
    const int64_t bytes = walk.slice_size() * width;
    std::byte* out = context.outputs[0].as<std::byte>();
    if (context.inputs.has(2)) {
      CopyDense(context.outputs[0], context.inputs[0], *context.threads);
      // One thread, in order, since an index may occur twice.
      const std::byte* updates = context.inputs[2].as<std::byte>();
      walk.ForEachSlice(indices, 0, walk.slices(), [&](int64_t slice, int64_t offset) {
        update_(out + offset * width, updates + slice * bytes, bytes);
      });
      return absl::OkStatus();
    }
    const std::byte* data = context.inputs[0].as<std::byte>();
    const auto gather = [&](int64_t begin, int64_t end, int /*worker*/) {
      walk.ForEachSlice(indices, begin, end, [=](int64_t slice, int64_t offset) {
        CopySlice(out + slice * bytes, data + offset * width, bytes);
      });
    };
    context.threads->ForRanges(walk.slices(), SlicesPerTask(bytes), gather);
    return absl::OkStatus();
  }

 private:
  Updater update_;
};

class NonZeroKernel final : public OpKernel<Op> {
 public:
  using OpKernel::OpKernel;

  absl::Status Compute(const ComputeContext& context) const override {
    const Tensor& input = context.inputs[0];
    const int64_t count = context.outputs[0].shape[1];
    auto* column = context.outputs[0].as<int64_t>();
    // The coordinates follow the position by carrying, which divides only where a row ends.
    Dims coordinates = Dims::Filled(input.rank(), 0);
    int64_t previous = 0;
    return ForEachNonZero(input, [&](int64_t position) {
      coordinates.back() += position - std::exchange(previous, position);
      for (int axis = input.rank() - 1; coordinates[axis] >= input.shape[axis]; --axis) {
        coordinates[axis - 1] += coordinates[axis] / input.shape[axis];
        coordinates[axis] %= input.shape[axis];
      }
      for (int axis = 0; axis < input.rank(); ++axis) column[axis * count] = coordinates[axis];
      ++column;
    });
  }
};

// An unsigned number that sorts as `value` does, with NaN last.
template <typename T>
uint64_t OrderKey(T value) {
  constexpr uint64_t kZero = uint64_t{1} << 63;
  if constexpr (std::is_unsigned_v<T>) {
    return value;
  } else if constexpr (std::is_integral_v<T>) {
    return kZero + static_cast<uint64_t>(value);
  } else {
    const auto number = hwy::ConvertScalarTo<double>(value);
    if (std::isnan(number)) return std::numeric_limits<uint64_t>::max();
    const auto magnitude = std::bit_cast<uint64_t>(std::abs(number));
    return number < 0 ? kZero - magnitude : kZero + magnitude;
  }
}

// Keeps each line's best k so far in a heap, whose root is the one to beat.
class TopKKernel final : public OpKernel<TopKOp> {
 public:
  using KeyReader = void (*)(const void* first, int64_t stride, std::span<uint64_t> keys);
  using Sieve = bool (*)(const void* run, const void* worst, bool largest);

  static KernelOr Make(const KernelInfo& info) {
    return Dispatch(NumericTypes(), info.input_type(0), [&]<typename T>() {
      return NewKernel<TopKKernel>(info, ReadKeys<T>, MayBeat<T>);
    });
  }

  TopKKernel(const KernelInfo& info, KeyReader read_keys, Sieve may_beat)
      : OpKernel(info), read_keys_(read_keys), may_beat_(may_beat) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const int axis = op().Axis(context.inputs);
    const int64_t k = context.outputs[0].shape[axis];
    context.params<Params>() = {{context.inputs[0].shape, axis}, k};
    context.scratch_bytes = context.threads * HeapBytes(k);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const AroundAxis data = context.params<Params>().data;
    const int64_t k = context.params<Params>().k;
    const int64_t width = context.inputs[0].element_bytes();
    const auto select_lines = [&](int64_t begin, int64_t end, int worker) {
      const std::span best(reinterpret_cast<Entry*>(context.scratch + worker * HeapBytes(k)), k);
      for (int64_t line = begin; line < end; ++line) {
        const int64_t block = line / data.inner * data.inner;
        const std::byte* in =
            context.inputs[0].as<std::byte>() + (block * data.size + line - block) * width;
        Select(in, data, width, best);
        int64_t at = block * k + line - block;
        for (const Entry& entry : best) {
          CopySlice(context.outputs[0].as<std::byte>() + at * width,
                    in + entry.index * data.inner * width, width);
          context.outputs[1].as<int64_t>()[at] = entry.index;
          at += data.inner;
        }
      }
    };
    context.threads->ForRanges(data.outer * data.inner, kCopyTaskElements / data.size,
                               select_lines);
    return absl::OkStatus();
  }

 private:
  struct Params {
    AroundAxis data;
    int64_t k;
  };

  // The lesser entry is the better.
  struct Entry {
    uint64_t key;
    int64_t index;
    auto operator<=>(const Entry&) const = default;
  };

  static constexpr int64_t kRun = 32;

  static int64_t HeapBytes(int64_t k) { return RoundUp(k * sizeof(Entry), kHostAlignment); }

  template <typename T>
  static void ReadKeys(const void* first, int64_t stride, std::span<uint64_t> keys) {
    const T* elements = static_cast<const T*>(first);
    for (int64_t i = 0; i < std::ssize(keys); ++i) keys[i] = OrderKey(elements[i * stride]);
  }

  // In a long line, most runs hold nothing of note, which vectors can tell at a glance.
  template <typename T>
  static bool MayBeat(const void* run, const void* worst, bool largest) {
    if constexpr (std::is_arithmetic_v<T>) {
      const T bar = *static_cast<const T*>(worst);
      int beaten = 0;
      for (const T x : std::span<const T, kRun>(static_cast<const T*>(run), kRun)) {
        beaten += largest ? x <= bar : x >= bar;
      }
      return beaten < kRun;
    }
    return true;
  }

  void Select(const std::byte* line, const AroundAxis& data, int64_t width,
              std::span<Entry> best) const {
    const int64_t k = std::ssize(best);
    const uint64_t flip = op().largest() ? ~uint64_t{0} : 0;
    std::array<uint64_t, kRun> keys;
    for (int64_t first = 0; first < data.size; first += keys.size()) {
      const int64_t count = std::min(std::ssize(keys), data.size - first);
      if (first >= k && count == kRun && data.inner == 1 &&
          !may_beat_(line + first * width, line + best.front().index * width, op().largest())) {
        continue;
      }
      read_keys_(line + first * data.inner * width, data.inner, std::span(keys).first(count));
      for (int64_t i = 0; i < count; ++i) {
        const Entry entry = {keys[i] ^ flip, first + i};
        if (entry.index < k) {
          best[entry.index] = entry;
          if (entry.index == k - 1) std::ranges::make_heap(best);
        } else if (entry.key < best.front().key) {
          std::ranges::pop_heap(best);
          best.back() = entry;
          std::ranges::push_heap(best);
        }
      }
    }
    std::ranges::sort_heap(best);
  }

  KeyReader read_keys_;
  Sieve may_beat_;
};

constexpr KernelRow kKernels[] = {
    {"Compress", MakeOpKernel<CompressKernel>},
    {"Gather", MakeGather},
    {"GatherElements", WalkKernel<ElementsWalk>::Make},
    {"GatherND", WalkKernel<NdWalk>::Make},
    {"NonZero", MakeOpKernel<NonZeroKernel>},
    {"Scatter", WalkKernel<ElementsWalk>::Make},
    {"ScatterElements", WalkKernel<ElementsWalk>::Make},
    {"ScatterND", WalkKernel<NdWalk>::Make},
    {"TopK", TopKKernel::Make},
};

}  // namespace

std::span<const KernelRow> IndexingKernels() { return kKernels; }

}  // namespace tenon::cpu
