#include "core/ops/integer_product.h"

#include <algorithm>
#include <span>
#include <vector>

#include "core/common/loop_nest.h"
#include "core/framework/weight_store.h"
#include "core/providers/cpu/block_grid.h"
#include "core/providers/cpu/integer_product_simd.h"
#include "core/providers/cpu/quantized.h"

namespace tenon::cpu {
namespace {

using enum IntegerProductOp::Input;

constexpr int64_t kMostBlockColumns = 512;

// How a factor's bytes become those that the routines take.
struct ByteForm {
  ByteForm(DataType type, bool is_signed)
      : flip((type == DataType::kInt8) == is_signed ? 0 : 0x80), least(is_signed ? -128 : 0) {}

  int32_t operator()(uint8_t byte) const { return ((byte ^ flip ^ least) & 0xFF) + least; }

  uint8_t flip;
  int32_t least;
};

// Those of an input that may have one element for all, or be omitted for zero.
template <typename T>
class Elements {
 public:
  Elements(Args inputs, int input)
      : data_(inputs.has(input) ? inputs[input].as<T>() : &kZero),
        stride_(inputs.has(input) && inputs[input].size() > 1 ? 1 : 0) {}

  T operator[](int64_t index) const { return data_[index * stride_]; }

 private:
  static constexpr T kZero = 0;

  const T* data_;
  int64_t stride_;
};

// Dense products C = A * B, a block at a time: its rows of A are staged, and then meet each panel
// of B. A subclass says where the factors are.
class IntegerKernel : public Kernel {
 public:
  absl::Status Compute(const ComputeContext& context) const final {
    const Schedule& schedule = ScheduleOf(context);
    schedule.grid.ForEach(*context.threads, [&](const BlockGrid::Block& block, int worker) {
      MultiplyBlock(context, schedule, block, context.scratch + worker * schedule.worker_bytes);
    });
    return absl::OkStatus();
  }

 protected:
  // A worker's scratch holds the terms of its rows, those rows, and what a panel needs.
  struct Schedule {
    GemmShape shape;
    BlockGrid grid;
    int64_t a_offset;
    int64_t panel_offset;
    int64_t worker_bytes;
  };

  struct Row {
    const uint8_t* bytes;
    uint8_t zero;
    float scale;
    float bias;
  };

  // The weights are input kB. As the left factor, they are called A here.
  IntegerKernel(const KernelInfo& info, bool weights_in_a, const KernelTraits& traits = {})
      : Kernel(traits),
        routines_(ChooseIntegerRoutines(weights_in_a)),
        a_form_(info.input_type(weights_in_a ? kB : kA), weights_in_a),
        b_form_(info.input_type(weights_in_a ? kA : kB), !weights_in_a),
        activation_(info.op_as<IntegerProductOp>().activation()) {}

  Schedule Plan(PrepareContext& context, const GemmShape& shape, int64_t panel_scratch) const {
    const int64_t row_bytes = StagedBytes(shape.k, /*wide=*/true);
    const BlockGrid grid(shape, routines_.panel_width, RowsPerBlock(row_bytes * 3 / 4),
                         kMostBlockColumns, context.threads);
    const int64_t a_offset = RoundUp(grid.block_rows() * sizeof(RowTerms), 64);
    const int64_t panel_offset = a_offset + grid.block_rows() * row_bytes;
    const int64_t worker_bytes = RoundUp(panel_offset + panel_scratch, 64);
    context.scratch_bytes = grid.workers() * worker_bytes;
    return {shape, grid, a_offset, panel_offset, worker_bytes};
  }

  const IntegerRoutines& routines() const { return routines_; }
  int64_t panel_bytes(int64_t k) const { return PanelBytes(k, routines_.panel_width); }
  const ByteForm& a_form() const { return a_form_; }
  const ByteForm& b_form() const { return b_form_; }

 private:
  virtual const Schedule& ScheduleOf(const ComputeContext& context) const = 0;
  // Whether the weights that a block meets are too large for the faster way.
  virtual bool IsWide(const ComputeContext& context, const BlockGrid::Block& block) const = 0;
  virtual Row RowOf(const ComputeContext& context, int64_t product, int64_t row) const = 0;
  // Fills in the terms of these columns, and gives their panel.
  virtual const std::byte* PanelOf(const ComputeContext& context, int64_t product,
                                   IndexRange columns, ColumnTerms& terms,
                                   std::byte* scratch) const = 0;

  IntegerResult ResultOf(const ComputeContext& context) const {
    using enum IntegerResult::Kind;
    const DataType type = context.outputs[0].type;
    if (type == DataType::kInt32) return {kSums};
    if (type == DataType::kFloat32) return {kFloats, activation_};
    const ByteForm form(type, type == DataType::kInt8);
    return {kBytes, activation_, Elements<float>(context.inputs, kYScale)[0],
            form(Elements<uint8_t>(context.inputs, kYZero)[0]), form.least};
  }

  void MultiplyBlock(const ComputeContext& context, const Schedule& schedule,
                     const BlockGrid::Block& block, std::byte* scratch) const {
    const auto& [count, m, n, k] = schedule.shape;
    const bool wide = IsWide(context, block);
    auto* const row_terms = reinterpret_cast<RowTerms*>(scratch);
    std::byte* const a = scratch + schedule.a_offset;
    for (int64_t i = 0; i < block.rows.size(); ++i) {
      const Row row = RowOf(context, block.product, block.rows.begin + i);
      const int32_t zero = a_form_(row.zero);
      const int64_t sum = routines_.stage_row(std::span(row.bytes, k), a_form_.flip, wide,
                                              a + i * StagedBytes(k, wide));
      row_terms[i] = {static_cast<int32_t>(sum - k * zero), zero, row.scale, row.bias};
    }

    const IntegerResult result = ResultOf(context);
    const int64_t width = routines_.panel_width;
    const int64_t first = (block.product * m + block.rows.begin) * n;
    ColumnTerms column_terms = {};
    for (int64_t column = block.columns.begin; column < block.columns.end; column += width) {
      const IndexRange columns = {column, std::min(column + width, n)};
      routines_.multiply(
          {.rows = block.rows.size(),
           .columns = columns.size(),
           .k = k,
           .wide = wide,
           .a = a,
           .row_terms = row_terms,
           .b = PanelOf(context, block.product, columns, column_terms,
                        scratch + schedule.panel_offset),
           .column_terms = &column_terms,
           .result = result,
           .c = context.outputs[0].as<std::byte>() + (first + column) * result.element_bytes(),
           .c_row_bytes = n * result.element_bytes()});
    }
  }

  const IntegerRoutines& routines_;
  ByteForm a_form_;
  ByteForm b_form_;
  FusedActivation activation_;
};

class IntegerMatMulKernel final : public IntegerKernel {
 public:
  IntegerMatMulKernel(const KernelInfo& info, bool packs)
      : IntegerKernel(info, /*weights_in_a=*/false,
                      {.packed_inputs = packs ? InputSet{kB} : InputSet()}),
        op_(info.op_as<IntegerMatMulOp>()),
        packed_b_(packs ? PackMatrix(*info.constant(kB), info.weights) : nullptr) {}

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(const auto factors, op_.Geometry(context.inputs));
    const auto& [g, a_zero, b_zero, a_scale, b_scale] = factors;
    const auto then = [](Dims dims, int64_t last) {
      dims.push_back(last);
      return dims;
    };
    // A matrix that serves the whole batch makes one tall product.
    const int64_t count = g.batch.Product();
    const GemmShape shape = context.inputs[kB].rank() <= 2 ? GemmShape{1, count * g.m, g.n, g.k}
                                                           : GemmShape{count, g.m, g.n, g.k};
    context.params<Params>() = {.schedule = Plan(context, shape, packed_b_ ? 0 : panel_bytes(g.k)),
                                .rows = {then(g.batch, g.m),
                                         {then(g.a.batch, g.a.row), then(a_zero.batch, a_zero.row),
                                          then(a_scale.batch, a_scale.row)}},
                                .matrices = {g.batch, {g.b.batch, b_zero.batch, b_scale.batch}},
                                .zero_stride = b_zero.column,
                                .scale_stride = b_scale.column};
    return absl::OkStatus();
  }

 private:
  struct Params {
    Schedule schedule;
    // Over a factor, its zero point and its scale.
    LoopNest<3> rows;
    LoopNest<3> matrices;
    int64_t zero_stride;  // Along B's columns.
    int64_t scale_stride;
  };

  // Its panels, and then a byte that says whether it is wide.
  const Weight* PackMatrix(const Constant& matrix, WeightStore& store) const {
    const int64_t k = matrix.shape()[0];
    const int64_t n = matrix.shape()[1];
    const int64_t width = routines().panel_width;
    const int64_t bytes = DivideRoundingUp(n, width) * panel_bytes(k);
    const int64_t chunk_rows = RoundUp(DivideRoundingUp(kReadChunkBytes, n), 4);
    const size_t chunk_bytes = std::min(chunk_rows, k) * n;
    const auto pack = [=, &matrix, &routines = routines(),
                       flip = b_form().flip](std::byte* out) -> absl::Status {
      std::vector<uint8_t> buffer(chunk_bytes);
      bool wide = false;
      for (int64_t row = 0; row < k; row += chunk_rows) {
        const int64_t rows = std::min(chunk_rows, k - row);
        const std::span chunk = std::span(buffer).first(rows * n);
        TENON_RETURN_IF_ERROR(matrix.Read(row * n, std::as_writable_bytes(chunk)));
        wide = wide || routines.needs_width(chunk, flip);
        for (int64_t column = 0; column < n; column += width) {
          routines.pack({&chunk[column], rows, std::min(width, n - column), n, flip}, row,
                        out + column / width * PanelBytes(k, width));
        }
      }
      out[bytes] = static_cast<std::byte>(wide);
      return absl::OkStatus();
    };
    return store.Packed(matrix, absl::StrCat("quads in panels of ", width), bytes + 1, chunk_bytes,
                        pack);
  }

  bool IsWide(const ComputeContext& /*context*/, const BlockGrid::Block& /*block*/) const override {
    if (packed_b_) return packed_b_->as<bool>()[packed_b_->bytes - 1];
    constexpr uint8_t kLargest = 127;
    return routines().needs_width({&kLargest, 1}, 0);
  }

  const Schedule& ScheduleOf(const ComputeContext& context) const override {
    return context.params<Params>().schedule;
  }

  Row RowOf(const ComputeContext& context, int64_t product, int64_t row) const override {
    const auto& params = context.params<Params>();
    const GemmShape& shape = params.schedule.shape;
    const auto [bytes, zero, scale] = params.rows.OffsetsAt(product * shape.m + row);
    return {shape.k > 0 ? context.inputs[kA].as<uint8_t>() + bytes : nullptr,
            Elements<uint8_t>(context.inputs, kAZero)[zero],
            Elements<float>(context.inputs, kAScale)[scale], 0};
  }

  const std::byte* PanelOf(const ComputeContext& context, int64_t product, IndexRange columns,
                           ColumnTerms& terms, std::byte* scratch) const override {
    const auto& params = context.params<Params>();
    const Args inputs = context.inputs;
    const auto [matrix, zeros, scales] = params.matrices.OffsetsAt(product);
    const Elements<uint8_t> zero(inputs, kBZero);
    const Elements<float> scale(inputs, kBScale);
    const Elements<float> bias(inputs, kBias);
    for (int64_t i = 0, column = columns.begin; column < columns.end; ++i, ++column) {
      terms.zeros[i] = b_form()(zero[zeros + column * params.zero_stride]);
      terms.scales[i] = scale[scales + column * params.scale_stride];
      terms.biases[i] = bias[column];
    }

    const auto& [count, m, n, k] = params.schedule.shape;
    if (packed_b_) {
      return packed_b_->as<std::byte>() + columns.begin / routines().panel_width * panel_bytes(k);
    }
    const uint8_t* const b = k > 0 ? inputs[kB].as<uint8_t>() + matrix + columns.begin : nullptr;
    routines().pack({b, k, columns.size(), n, b_form().flip}, 0, scratch);
    return scratch;
  }

  const IntegerMatMulOp& op_;
  const Weight* packed_b_;  // May be null.
};

// As for floats, each group of each image is a product of filters and patches. So the filters are
// the left factor, and are read as the file has them.
class IntegerConvKernel final : public IntegerKernel {
 public:
  explicit IntegerConvKernel(const KernelInfo& info)
      : IntegerKernel(info, /*weights_in_a=*/true), op_(info.op_as<IntegerConvOp>()) {}

  absl::Status Prepare(PrepareContext& context) const override {
    auto& [conv, schedule] = context.params<Params>();
    TENON_ASSIGN_OR_RETURN(conv, op_.Geometry(context.inputs));
    // Padding alone can give an empty input some outputs.
    const GemmShape shape = {
        .count = conv.batch * conv.groups,
        .m = conv.filters,
        .n = conv.window.output_size(),
        .k = context.inputs[kA].size() == 0 ? 0 : conv.channels * conv.window.taps()};
    const int64_t patch_bytes = IsPointwise(conv) ? 0 : shape.k * kWidestIntegerPanel;
    schedule = Plan(context, shape, panel_bytes(shape.k) + patch_bytes);
    return absl::OkStatus();
  }

 private:
  struct Params {
    ConvGeometry conv;
    Schedule schedule;
  };

  static bool IsPointwise(const ConvGeometry& conv) {
    return std::ranges::all_of(conv.window.axes, &WindowAxis::is_identity);
  }

  const Schedule& ScheduleOf(const ComputeContext& context) const override {
    return context.params<Params>().schedule;
  }

  bool IsWide(const ComputeContext& context, const BlockGrid::Block& block) const override {
    const uint8_t* const first = RowOf(context, block.product, block.rows.begin).bytes;
    return routines().needs_width(std::span(first, block.rows.size() * ScheduleOf(context).shape.k),
                                  a_form().flip);
  }

  Row RowOf(const ComputeContext& context, int64_t product, int64_t row) const override {
    const auto& [conv, schedule] = context.params<Params>();
    const Args inputs = context.inputs;
    const int64_t filter = product % conv.groups * conv.filters + row;
    return {inputs[kB].as<uint8_t>() + filter * schedule.shape.k,
            Elements<uint8_t>(inputs, kBZero)[filter], Elements<float>(inputs, kBScale)[filter],
            Elements<float>(inputs, kBias)[filter]};
  }

  const std::byte* PanelOf(const ComputeContext& context, int64_t product, IndexRange columns,
                           ColumnTerms& terms, std::byte* scratch) const override {
    const auto& [conv, schedule] = context.params<Params>();
    const auto zero = Elements<uint8_t>(context.inputs, kAZero)[0];
    terms.zeros.fill(b_form()(zero));
    terms.scales.fill(Elements<float>(context.inputs, kAScale)[0]);

    const int64_t k = schedule.shape.k;
    const int64_t plane_size = conv.window.input_size();
    const uint8_t* planes = context.inputs[kA].as<uint8_t>() + product * conv.channels * plane_size;
    ByteMatrix patches = {nullptr, k, columns.size(), kWidestIntegerPanel, b_form().flip};
    if (k > 0 && IsPointwise(conv)) {
      patches.data = planes + columns.begin;
      patches.row_stride = plane_size;
    } else if (k > 0) {
      auto* const room = reinterpret_cast<uint8_t*>(scratch + panel_bytes(k));
      routines().gather_patches(conv.window, {planes, conv.channels, zero}, columns, room);
      patches.data = room;
    }
    routines().pack(patches, 0, scratch);
    return scratch;
  }

  const IntegerConvOp& op_;
};

}  // namespace

KernelOr MakeIntegerMatMul(const KernelInfo& info) {
  const bool packs = IsPackable(info, kB) && info.constant(kB)->shape().size() == 2 &&
                     info.constant(kB)->size() > 0;
  return NewKernel<IntegerMatMulKernel>(info, packs);
}

KernelOr MakeIntegerConv(const KernelInfo& info) { return NewKernel<IntegerConvKernel>(info); }

}  // namespace tenon::cpu
