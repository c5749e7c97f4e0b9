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

// What turns bytes of the type `from` into the type `to`.
uint8_t Flip(DataType from, DataType to) { return from == to ? 0 : 0x80; }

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

// Dense products C = A * B, a block at a time: its rows of A are widened, and then meet each panel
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

  // `left` is the input that holds A.
  IntegerKernel(const KernelInfo& info, int left, const KernelTraits& traits = {})
      : Kernel(traits),
        a_flip_(Flip(info.input_type(left), DataType::kUint8)),
        b_flip_(Flip(info.input_type(1 - left), DataType::kInt8)),
        activation_(info.op_as<IntegerProductOp>().activation()) {}

  // A panel needs so much scratch for each row of B.
  static Schedule Plan(PrepareContext& context, const GemmShape& shape, int64_t panel_row_bytes) {
    const int64_t depth = RoundUp(shape.k, 2);
    const int64_t row_bytes = depth * sizeof(int16_t);
    const BlockGrid grid(shape, routines().panel_width, RowsPerBlock(row_bytes), kMostBlockColumns,
                         context.threads);
    const int64_t a_offset = RoundUp(grid.block_rows() * sizeof(RowTerms), 64);
    const int64_t panel_offset = RoundUp(a_offset + grid.block_rows() * row_bytes, 64);
    const int64_t worker_bytes = RoundUp(panel_offset + depth * panel_row_bytes, 64);
    context.scratch_bytes = grid.workers() * worker_bytes;
    return {shape, grid, a_offset, panel_offset, worker_bytes};
  }

  static const IntegerRoutines& routines() { return ChooseIntegerRoutines(); }
  uint8_t b_flip() const { return b_flip_; }
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): it is a number, and its sign counts.
  int32_t SignedZero(uint8_t byte) const { return static_cast<int8_t>(byte ^ b_flip_); }

 private:
  virtual const Schedule& ScheduleOf(const ComputeContext& context) const = 0;
  virtual Row RowOf(const ComputeContext& context, int64_t product, int64_t row) const = 0;
  // Fills in the terms of these columns, and gives their panel.
  virtual const int8_t* PanelOf(const ComputeContext& context, int64_t product, IndexRange columns,
                                ColumnTerms& terms, std::byte* scratch) const = 0;

  IntegerResult ResultOf(const ComputeContext& context) const {
    using enum IntegerResult::Kind;
    const DataType type = context.outputs[0].type;
    if (type == DataType::kInt32) return {kSums};
    if (type == DataType::kFloat32) return {kFloats, activation_};
    const uint8_t flip = Flip(type, DataType::kUint8);
    return {kBytes, activation_, Elements<float>(context.inputs, kYScale)[0],
            static_cast<float>(Elements<uint8_t>(context.inputs, kYZero)[0] ^ flip), flip};
  }

  void MultiplyBlock(const ComputeContext& context, const Schedule& schedule,
                     const BlockGrid::Block& block, std::byte* scratch) const {
    const auto& [count, m, n, k] = schedule.shape;
    const int64_t depth = RoundUp(k, 2);
    auto* const row_terms = reinterpret_cast<RowTerms*>(scratch);
    auto* const a = reinterpret_cast<int16_t*>(scratch + schedule.a_offset);
    for (int64_t i = 0; i < block.rows.size(); ++i) {
      const Row row = RowOf(context, block.product, block.rows.begin + i);
      if (depth > k) a[i * depth + k] = 0;
      row_terms[i] = {routines().widen(row.bytes, k, a_flip_, row.zero ^ a_flip_, a + i * depth),
                      row.scale, row.bias};
    }

    const IntegerResult result = ResultOf(context);
    const int64_t width = routines().panel_width;
    const int64_t first = (block.product * m + block.rows.begin) * n;
    ColumnTerms column_terms = {};
    for (int64_t column = block.columns.begin; column < block.columns.end; column += width) {
      const IndexRange columns = {column, std::min(column + width, n)};
      routines().multiply(
          {.rows = block.rows.size(),
           .columns = columns.size(),
           .depth = depth,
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

  uint8_t a_flip_;
  uint8_t b_flip_;
  FusedActivation activation_;
};

class IntegerMatMulKernel final : public IntegerKernel {
 public:
  IntegerMatMulKernel(const KernelInfo& info, bool packs)
      : IntegerKernel(info, kA, {.packed_inputs = packs ? InputSet{kB} : InputSet()}),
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
    context.params<Params>() = {
        .schedule = Plan(context, shape, packed_b_ ? 0 : routines().panel_width),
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

  const Weight* PackMatrix(const Constant& matrix, WeightStore& store) const {
    const int64_t k = matrix.shape()[0];
    const int64_t n = matrix.shape()[1];
    const int64_t depth = RoundUp(k, 2);
    const int64_t width = routines().panel_width;
    const int64_t chunk_rows = RoundUp(DivideRoundingUp(kReadChunkBytes, n), 2);
    const size_t chunk_bytes = std::min(chunk_rows, k) * n;
    const auto pack = [=, &matrix, flip = b_flip()](std::byte* out) -> absl::Status {
      std::vector<uint8_t> chunk(chunk_bytes);
      for (int64_t row = 0; row < k; row += chunk_rows) {
        const int64_t rows = std::min(chunk_rows, k - row);
        TENON_RETURN_IF_ERROR(
            matrix.Read(row * n, std::as_writable_bytes(std::span(chunk).first(rows * n))));
        for (int64_t column = 0; column < n; column += width) {
          routines().pack(&chunk[column], n, rows, std::min(width, n - column), flip,
                          reinterpret_cast<int8_t*>(out) + column * depth + row * width);
        }
      }
      return absl::OkStatus();
    };
    return store.Packed(matrix, absl::StrCat("pairs in panels of ", width),
                        RoundUp(n, width) * depth, chunk_bytes, pack);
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

  const int8_t* PanelOf(const ComputeContext& context, int64_t product, IndexRange columns,
                        ColumnTerms& terms, std::byte* scratch) const override {
    const auto& params = context.params<Params>();
    const Args inputs = context.inputs;
    const auto [matrix, zeros, scales] = params.matrices.OffsetsAt(product);
    const Elements<uint8_t> zero(inputs, kBZero);
    const Elements<float> scale(inputs, kBScale);
    const Elements<float> bias(inputs, kBias);
    for (int64_t i = 0, column = columns.begin; column < columns.end; ++i, ++column) {
      terms.zeros[i] = SignedZero(zero[zeros + column * params.zero_stride]);
      terms.scales[i] = scale[scales + column * params.scale_stride];
      terms.biases[i] = bias[column];
    }

    const auto& [count, m, n, k] = params.schedule.shape;
    if (packed_b_) return packed_b_->as<int8_t>() + columns.begin * RoundUp(k, 2);
    auto* const panel = reinterpret_cast<int8_t*>(scratch);
    if (k > 0) {
      routines().pack(inputs[kB].as<uint8_t>() + matrix + columns.begin, n, k, columns.size(),
                      b_flip(), panel);
    }
    return panel;
  }

  const IntegerMatMulOp& op_;
  const Weight* packed_b_;  // May be null.
};

// As for floats, each group of each image is a product of filters and patches. So the filters are
// the left factor, and are read as the file has them.
class IntegerConvKernel final : public IntegerKernel {
 public:
  explicit IntegerConvKernel(const KernelInfo& info)
      : IntegerKernel(info, kB), op_(info.op_as<IntegerConvOp>()) {}

  absl::Status Prepare(PrepareContext& context) const override {
    auto& [conv, schedule] = context.params<Params>();
    TENON_ASSIGN_OR_RETURN(conv, op_.Geometry(context.inputs));
    // Padding alone can give an empty input some outputs.
    const GemmShape shape = {
        .count = conv.batch * conv.groups,
        .m = conv.filters,
        .n = conv.window.output_size(),
        .k = context.inputs[kA].size() == 0 ? 0 : conv.channels * conv.window.taps()};
    schedule = Plan(context, shape,
                    routines().panel_width + (IsPointwise(conv) ? 0 : kWidestIntegerPanel));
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

  Row RowOf(const ComputeContext& context, int64_t product, int64_t row) const override {
    const auto& [conv, schedule] = context.params<Params>();
    const Args inputs = context.inputs;
    const int64_t filter = product % conv.groups * conv.filters + row;
    return {inputs[kB].as<uint8_t>() + filter * schedule.shape.k,
            Elements<uint8_t>(inputs, kBZero)[filter], Elements<float>(inputs, kBScale)[filter],
            Elements<float>(inputs, kBias)[filter]};
  }

  const int8_t* PanelOf(const ComputeContext& context, int64_t product, IndexRange columns,
                        ColumnTerms& terms, std::byte* scratch) const override {
    const auto& [conv, schedule] = context.params<Params>();
    const auto zero = Elements<uint8_t>(context.inputs, kAZero)[0];
    terms.zeros.fill(SignedZero(zero));
    terms.scales.fill(Elements<float>(context.inputs, kAScale)[0]);

    const int64_t k = schedule.shape.k;
    const int64_t plane_size = conv.window.input_size();
    auto* const panel = reinterpret_cast<int8_t*>(scratch);
    if (k == 0) return panel;
    const uint8_t* planes = context.inputs[kA].as<uint8_t>() + product * conv.channels * plane_size;
    if (IsPointwise(conv)) {
      routines().pack(planes + columns.begin, plane_size, k, columns.size(), b_flip(), panel);
    } else {
      auto* patches = reinterpret_cast<uint8_t*>(scratch) + RoundUp(k, 2) * routines().panel_width;
      routines().gather_patches(conv.window, {planes, conv.channels, zero}, columns, patches);
      routines().pack(patches, kWidestIntegerPanel, k, columns.size(), b_flip(), panel);
    }
    return panel;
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
