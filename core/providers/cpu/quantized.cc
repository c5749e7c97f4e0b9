#include "core/ops/quantized.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/common/loop_nest.h"
#include "core/ops/indexing.h"
#include "core/providers/cpu/cache.h"
#include "core/providers/cpu/converter.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/op_kernel.h"
#include "core/providers/cpu/quantized.h"
#include "core/providers/cpu/quantized_simd.h"

namespace tenon::cpu {
namespace {

// Elements that are worth handing to a thread.
constexpr int64_t kGrain = 1 << 15;
constexpr int64_t kLongestRun = Block::kElements;

using Floats = std::array<float, kLongestRun>;

// Calls `body(element, run)` for runs that cover [begin, end) and fit in Floats.
template <typename Body>
void ForEachRun(const ScaleLayout& layout, int64_t begin, int64_t end, const Body& body) {
  while (begin < end) {
    ScaleLayout::Run run = layout.RunAt(begin);
    run.count = std::min({run.count, end - begin, kLongestRun});
    body(begin, run);
    begin += run.count;
  }
}

Interval LimitsOf(DataType integer) {
  const auto count = static_cast<float>(1 << StoredBits(integer));
  const bool is_signed = integer == DataType::kInt8 || integer == DataType::kInt16 ||
                         integer == DataType::kInt4 || integer == DataType::kInt2;
  return is_signed ? Interval{-count / 2, count / 2 - 1} : Interval{0, count - 1};
}

// Of the input `scale`, which is one float, and the zero point that may follow it.
ByteScaling ScalingAt(Args inputs, int scale, DataType bytes) {
  const uint8_t flip = bytes == DataType::kInt8 ? 0x80 : 0;
  const uint8_t zero = inputs.has(scale + 1) ? *inputs[scale + 1].as<uint8_t>() : 0;
  return {*inputs[scale].as<float>(), static_cast<float>(zero ^ flip), flip};
}

// Computes in float, whatever the types.
class LinearQuantizationKernel final : public OpKernel<LinearQuantizationOp> {
 public:
  explicit LinearQuantizationKernel(const KernelInfo& info)
      : OpKernel(info),
        routines_(ChooseInt8Routines()),
        from_x_(info.input_type(0), DataType::kFloat32),
        from_scale_(info.input_type(1), DataType::kFloat32),
        from_zero_(info.input_type(info.has_input(2) ? 2 : 1), DataType::kFloat32),
        to_y_(DataType::kFloat32, info.output_type(0), {.saturate = op().saturates()}) {}

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(context.params<ScaleLayout>(), op().Geometry(context.inputs));
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    context.threads->ForRanges(
        context.outputs[0].size(), kGrain, [&](int64_t begin, int64_t end, int /*worker*/) {
          if (ConvertBytes(context, begin, end)) return;
          ForEachRun(context.params<ScaleLayout>(), begin, end,
                     [&](int64_t element, const auto& run) { Convert(context, element, run); });
        });
    return absl::OkStatus();
  }

 private:
  // Activations have one scale, and go between floats and bytes. Returns whether these do.
  bool ConvertBytes(const ComputeContext& context, int64_t begin, int64_t end) const {
    const Args inputs = context.inputs;
    const bool quantizes = op().direction() == LinearQuantizationOp::Direction::kQuantize;
    const Tensor& reals = quantizes ? inputs[0] : context.outputs[0];
    const Tensor& bytes = quantizes ? context.outputs[0] : inputs[0];
    if (reals.type != DataType::kFloat32 || inputs[1].type != DataType::kFloat32 ||
        (bytes.type != DataType::kUint8 && bytes.type != DataType::kInt8) ||
        inputs[1].size() != 1) {
      return false;
    }
    const ByteScaling scaling = ScalingAt(inputs, 1, bytes.type);
    if (quantizes) {
      routines_.quantize_to_bytes(reals.as<float>() + begin, end - begin, scaling,
                                  bytes.as<uint8_t>() + begin);
    } else {
      routines_.dequantize_bytes(bytes.as<uint8_t>() + begin, end - begin, scaling,
                                 reals.as<float>() + begin);
    }
    return true;
  }

  void Convert(const ComputeContext& context, int64_t element, const ScaleLayout::Run& run) const {
    const Args inputs = context.inputs;
    const Tensor& output = context.outputs[0];
    const int64_t scale_count = run.stride == 0 ? 1 : run.count;
    Floats values;
    Floats scales;
    Floats zeros;
    from_x_.Copy(inputs[0].data, element, 1, values.data(), 0, run.count);
    from_scale_.Copy(inputs[1].data, run.first, 1, scales.data(), 0, scale_count);
    if (inputs.has(2)) {
      from_zero_.Copy(inputs[2].data, run.first, 1, zeros.data(), 0, scale_count);
    } else {
      std::fill_n(zeros.begin(), scale_count, 0.0F);
    }
    const Scaling scaling = {scales.data(), zeros.data(), run.stride};
    if (IsTiny(output.type) && !IsTinyInteger(output.type)) {
      for (int64_t i = 0; i < run.count; ++i)
        values[i] = values[i] / scales[i * run.stride] + zeros[i * run.stride];
    } else if (op().direction() == LinearQuantizationOp::Direction::kQuantize) {
      routines_.quantize(scaling, LimitsOf(output.type), values.data(), run.count);
    } else {
      routines_.dequantize(scaling, values.data(), run.count);
    }
    to_y_.Copy(values.data(), 0, 1, output.data, element, run.count);
  }

  const Int8Routines& routines_;
  Converter from_x_;
  Converter from_scale_;
  Converter from_zero_;
  Converter to_y_;
};

class DynamicQuantizeKernel final : public Kernel {
 public:
  explicit DynamicQuantizeKernel(const KernelInfo& /*info*/) : routines_(ChooseInt8Routines()) {}

  absl::Status Prepare(PrepareContext& context) const override {
    context.scratch_bytes = DivideRoundingUp(context.inputs[0].size(), kGrain) * sizeof(Interval);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const float* const x = context.inputs[0].as<float>();
    const int64_t size = context.inputs[0].size();
    const std::span parts(reinterpret_cast<Interval*>(context.scratch),
                          DivideRoundingUp(size, kGrain));
    context.threads->ForRanges(size, kGrain, [&](int64_t begin, int64_t end, int /*worker*/) {
      parts[begin / kGrain] = routines_.range_with_zero(x + begin, end - begin);
    });
    Interval range = {0, 0};
    for (const Interval& part : parts) {
      range = {std::min(range.low, part.low), std::max(range.high, part.high)};
    }

    const float step = (range.high - range.low) / 255;
    const float scale = step > 0 ? step : 1;
    // An infinite range makes the quotient NaN, which fmin drops.
    const float zero = std::nearbyint(std::fmin(-range.low / scale, 255.0F));
    *context.outputs[1].as<float>() = scale;
    *context.outputs[2].as<uint8_t>() = static_cast<uint8_t>(zero);
    context.threads->ForRanges(size, kGrain, [&](int64_t begin, int64_t end, int /*worker*/) {
      routines_.quantize_to_bytes(x + begin, end - begin, {scale, zero},
                                  context.outputs[0].as<uint8_t>() + begin);
    });
    return absl::OkStatus();
  }

 private:
  const Int8Routines& routines_;
};

class ScaledAddKernel final : public Kernel {
 public:
  explicit ScaledAddKernel(const KernelInfo& /*info*/) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Dims& shape = context.outputs[0].shape;
    const auto strides = [&](const Tensor& term) {
      return BroadcastStrides(term.shape, term.strides, shape.size());
    };
    context.params<LoopNest<2>>() = {shape,
                                     {strides(context.inputs[0]), strides(context.inputs[1])}};
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& nest = context.params<LoopNest<2>>();
    const Args inputs = context.inputs;
    const Tensor& y = context.outputs[0];
    const auto add = [&](int64_t position, const LoopNest<2>::Offsets& offsets, int64_t count) {
      const auto term = [&](int i) {
        return ByteTerm{inputs[i].as<uint8_t>() + offsets[i], nest.strides(i).back(),
                        ScalingAt(inputs, 2 + 2 * i, y.type)};
      };
      routines_.add_bytes(term(0), term(1), count, ScalingAt(inputs, 6, y.type),
                          y.as<uint8_t>() + position);
    };
    context.threads->ForRanges(y.size(), kGrain, [&](int64_t begin, int64_t end, int /*worker*/) {
      nest.ForEachRun(begin, end, add);
    });
    return absl::OkStatus();
  }

 private:
  const Int8Routines& routines_ = ChooseInt8Routines();
};

class GatherBlockQuantizedKernel final : public OpKernel<GatherBlockQuantizedOp> {
 public:
  explicit GatherBlockQuantizedKernel(const KernelInfo& info)
      : OpKernel(info),
        from_scale_(info.output_type(0), DataType::kFloat32),
        to_y_(DataType::kFloat32, info.output_type(0)) {}

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(context.params<Table>(), op().Geometry(context.inputs));
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& table = context.params<Table>();
    const AroundAxis data(table.shape, table.gather_axis);
    const IntList indices(context.inputs[kIndices]);
    for (int64_t i = 0; i < indices.size(); ++i) {
      const int64_t index = indices[i];
      if (index < -data.size || index >= data.size) return IndexOutOfRange(index, data.size);
    }
    const auto gather = [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t slice = begin; slice < end; ++slice) {
        const int64_t index = (indices[slice % indices.size()] + data.size) % data.size;
        const int64_t from = (slice / indices.size() * data.size + index) * data.inner;
        ForEachRun(table.scales, from, from + data.inner, [&](int64_t element, const auto& run) {
          Dequantize(context, element, run, slice * data.inner + element - from);
        });
      }
    };
    context.threads->ForRanges(data.outer * indices.size(), kGrain / 4 / data.inner, gather);
    return absl::OkStatus();
  }

 private:
  using Table = GatherBlockQuantizedOp::Table;
  using enum GatherBlockQuantizedOp::Input;

  int ZeroPoint(Args inputs, int64_t scale) const {
    if (!inputs.has(kZeroPoints)) return 1 << (op().bits() - 1);
    const int64_t scales_per_row = inputs[kScales].shape.back();
    const int64_t row_start = scale / scales_per_row * inputs[kZeroPoints].shape.back();
    return Unpack(inputs[kZeroPoints].as<uint8_t>() + row_start, scale % scales_per_row,
                  op().bits());
  }

  void Dequantize(const ComputeContext& context, int64_t element, const ScaleLayout::Run& run,
                  int64_t destination) const {
    const Args inputs = context.inputs;
    Floats scales;
    Floats values;
    from_scale_.Copy(inputs[kScales].data, run.first, 1, scales.data(), 0,
                     run.stride == 0 ? 1 : run.count);
    int zero = 0;
    for (int64_t i = 0; i < run.count; ++i) {
      if (i == 0 || run.stride != 0) zero = ZeroPoint(inputs, run.first + i);
      const int integer = Unpack(inputs[kData].as<uint8_t>(), element + i, op().bits());
      values[i] = static_cast<float>(integer - zero) * scales[i * run.stride];
    }
    to_y_.Copy(values.data(), 0, 1, context.outputs[0].data, destination, run.count);
  }

  Converter from_scale_;
  Converter to_y_;
};

}  // namespace

bool IsPackable(const KernelInfo& info, size_t input) {
  // Every reader looks at all the others.
  constexpr size_t kMostReaders = 1024;
  if (info.constant(input) == nullptr) return false;
  if (info.readers.empty()) return true;
  const auto role = [](const Reader& reader) -> std::pair<std::string_view, size_t> {
    if (reader.node->op_type != "tenon.MatMulNBitsAbreast" || reader.input == 0) {
      return {reader.node->op_type, reader.input};
    }
    return {"com.microsoft.MatMulNBits", (reader.input - 1) % MatMulNBitsOp::kBias + 1};
  };
  const std::vector<Reader>& readers = info.readers[info.node.inputs[input]];
  return readers.size() <= kMostReaders && std::ranges::all_of(readers, [&](const Reader& reader) {
           return reader.node != nullptr && role(reader) == role({&info.node, input});
         });
}

int64_t RowsPerBlock(int64_t row_bytes) {
  const int64_t block_bytes = CacheBytes() * 5 / 8;
  constexpr int64_t kWholeTiles = 12;  // Of four rows or of six.
  return std::clamp<int64_t>(block_bytes / (row_bytes + 1) / kWholeTiles, 4, 22) * kWholeTiles;
}

std::span<const KernelRow> QuantizedKernels() {
  static constexpr KernelRow kRows[] = {
      {"ConvInteger", MakeIntegerConv},
      {"DequantizeLinear", MakeOpKernel<LinearQuantizationKernel>},
      {"DynamicQuantizeLinear", MakeOpKernel<DynamicQuantizeKernel>},
      {"MatMulInteger", MakeIntegerMatMul},
      {"QuantizeLinear", MakeOpKernel<LinearQuantizationKernel>},
      {"com.microsoft.GatherBlockQuantized", MakeOpKernel<GatherBlockQuantizedKernel>},
      {"com.microsoft.MatMulNBits", MakeMatMulNBits},
      {"tenon.MatMulNBitsAbreast", MakeMatMulNBits},
      {"tenon.ScaledAdd", MakeOpKernel<ScaledAddKernel>},
      {"tenon.ScaledConv", MakeIntegerConv},
      {"tenon.ScaledMatMul", MakeIntegerMatMul},
  };
  return kRows;
}

}  // namespace tenon::cpu
