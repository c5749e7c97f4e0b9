#include "core/providers/cuda/layout.h"

#include <type_traits>
#include <utility>
#include <vector>

#include "core/ops/layout.h"
#include "core/providers/cuda/copy.h"
#include "core/providers/cuda/kernels.h"
#include "core/providers/cuda/prepare.h"
#include "core/providers/cuda/stream_context.h"

namespace tenon::cuda {
namespace {

class StridedReadKernel final : public Kernel {
 public:
  explicit StridedReadKernel(const StridedReadOp& op) : Kernel({.strided_inputs = {0}}), op_(op) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Tensor& y = context.outputs[0];
    const StridedRead read = op_.Read(context.inputs, y.shape);
    context.params<Params>() = {
        PlanCopy(Tensor::Dense(y.type, read.shape), {y.type, read.shape, read.view.strides}),
        read.view.offset * y.element_bytes()};
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& params = context.params<Params>();
    return LaunchStatus(LaunchCopy(StreamOf(context).stream, params.plan, context.outputs[0].data,
                                   context.inputs[0].as<std::byte>() + params.byte_offset));
  }

 private:
  struct Params {
    CopyPlan plan;
    int64_t byte_offset;
  };

  const StridedReadOp& op_;
};

// Concat and Split: copies between the whole tensor and the parts that lie side by side in it.
template <typename OpType>
class PartsKernel final : public Kernel {
 public:
  explicit PartsKernel(const OpType& op) : Kernel({.strided_inputs = InputSet::All()}), op_(op) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const int axis = op_.Axis(context.inputs);
    const Args parts = kJoins ? context.inputs : context.outputs;
    Tensor window = kJoins ? context.outputs[0] : context.inputs[0];
    auto& copies = context.params<std::vector<PartCopy>>();
    copies.clear();
    copies.reserve(parts.size());
    int64_t byte_offset = 0;
    for (int i = 0; i < parts.size(); ++i) {
      if (parts[i].size() == 0) continue;
      window.shape = parts[i].shape;
      copies.push_back(
          {i, byte_offset, kJoins ? PlanCopy(window, parts[i]) : PlanCopy(parts[i], window)});
      byte_offset += window.shape[axis] * window.strides[axis] * window.element_bytes();
    }
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const Args parts = kJoins ? context.inputs : context.outputs;
    const Tensor& whole = kJoins ? context.outputs[0] : context.inputs[0];
    cudaStream_t stream = StreamOf(context).stream;
    CopyBatch batch = {.width = static_cast<int>(whole.element_bytes())};
    for (const PartCopy& copy : context.params<std::vector<PartCopy>>()) {
      void* to = whole.as<std::byte>() + copy.byte_offset;
      void* from = parts[copy.part].data;
      if (!kJoins) std::swap(to, from);
      if (copy.plan.transposes) {
        TENON_RETURN_IF_ERROR(LaunchStatus(LaunchCopy(stream, copy.plan, to, from)));
        continue;
      }
      if (batch.size == CopyBatch::kCapacity) {
        TENON_RETURN_IF_ERROR(LaunchStatus(LaunchCopies(stream, batch)));
        batch.size = 0;
      }
      batch.items[batch.size++] = {copy.plan.walk, to, from};
    }
    return batch.size == 0 ? absl::OkStatus() : LaunchStatus(LaunchCopies(stream, batch));
  }

 private:
  static constexpr bool kJoins = std::is_same_v<OpType, ConcatOp>;

  struct PartCopy {
    int part;
    int64_t byte_offset;  // Within the whole.
    CopyPlan plan;
  };

  const OpType& op_;
};

class TriluKernel final : public Kernel {
 public:
  explicit TriluKernel(const TriluOp& op) : upper_(op.upper()) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Tensor& x = context.inputs[0];
    context.params<Triangle>() = {.width = static_cast<int>(x.element_bytes()),
                                  .upper = upper_,
                                  .size = x.size(),
                                  .rows = Divisor(x.shape[x.rank() - 2]),
                                  .columns = Divisor(x.shape.back())};
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    return LaunchStatus(LaunchTrilu(StreamOf(context).stream, context.params<Triangle>(),
                                    context.outputs[0].data, context.inputs[0].data,
                                    DataOrNull(context.inputs, 1)));
  }

 private:
  bool upper_;
};

}  // namespace

std::span<const KernelRow> LayoutKernels() {
  constexpr auto kMakeStridedRead = MakeForAnyType<StridedReadKernel, StridedReadOp>;
  static constexpr KernelRow kRows[] = {
      {"Concat", MakeForAnyType<PartsKernel<ConcatOp>, ConcatOp>},
      {"DepthToSpace", kMakeStridedRead},
      {"Expand", kMakeStridedRead},
      {"Slice", kMakeStridedRead},
      {"SpaceToDepth", kMakeStridedRead},
      {"Split", MakeForAnyType<PartsKernel<SplitOp>, SplitOp>},
      {"Tile", kMakeStridedRead},
      {"Transpose", kMakeStridedRead},
      {"Trilu", MakeForAnyType<TriluKernel, TriluOp>},
  };
  return kRows;
}

}  // namespace tenon::cuda
