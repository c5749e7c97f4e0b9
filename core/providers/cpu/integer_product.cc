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
// Staging rows that another thread wrote takes as long as multiplying them by so many panels.
constexpr double kStagingPanels = 2;
constexpr int64_t kPatchBytes = 300 << 10;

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

// What the two kernels share: dense products C = A * B, a block at a time. A block's activations
// stay in the second-level cache while its weights stream past.
class IntegerKernel : public Kernel {
 protected:
  // A worker's scratch holds the terms of some rows of A, those rows, and what its panels need.
  struct Schedule {
    GemmShape shape;
    BlockGrid grid;
    int64_t a_offset;
    int64_t panels_offset;
    int64_t worker_bytes;
  };

  // One worker's view of one block.
  struct Work {
    const ComputeContext& context;
    const Schedule& schedule;
    const BlockGrid::Block& block;
    std::byte* scratch;
    IntegerResult result;

    RowTerms* row_terms() const { return reinterpret_cast<RowTerms*>(scratch); }
    std::byte* panels() const { return scratch + schedule.panels_offset; }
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

  static Schedule Plan(PrepareContext& context, const GemmShape& shape, const BlockGrid& grid,
                       int64_t staged_rows, int64_t panels_bytes) {
    const int64_t a_offset = RoundUp(staged_rows * sizeof(RowTerms), 64);
    const int64_t panels_offset = a_offset + staged_rows * StagedBytes(shape.k, /*wide=*/true);
    const int64_t worker_bytes = RoundUp(panels_offset + panels_bytes, 64);
    context.scratch_bytes = grid.workers() * worker_bytes;
    return {shape, grid, a_offset, panels_offset, worker_bytes};
  }

  void ForEachBlock(const ComputeContext& context, const Schedule& schedule,
                    absl::FunctionRef<void(const Work&)> body) const {
    const IntegerResult result = ResultOf(context);
    schedule.grid.ForEach(*context.threads, [&](const BlockGrid::Block& block, int worker) {
      body({context, schedule, block, context.scratch + worker * schedule.worker_bytes, result});
    });
  }

  const IntegerRoutines& routines() const { return routines_; }
  int64_t panel_bytes(int64_t k) const { return PanelBytes(k, routines_.panel_width); }
  const ByteForm& a_form() const { return a_form_; }
  const ByteForm& b_form() const { return b_form_; }

  IntegerResult ResultOf(const ComputeContext& context) const {
    using enum IntegerResult::Kind;
    const DataType type = context.outputs[0].type;
    if (type == DataType::kInt32) return {kSums};
    if (type == DataType::kFloat32) return {kFloats, activation_};
    const ByteForm form(type, type == DataType::kInt8);
    return {kBytes, activation_, Elements<float>(context.inputs, kYScale)[0],
            form(Elements<uint8_t>(context.inputs, kYZero)[0]), form.least};
  }

  // Puts a row of A in place `i` of the scratch.
  void Stage(const Work& work, int64_t i, const Row& row, bool wide) const {
    const int64_t k = work.schedule.shape.k;
    const int32_t zero = a_form_(row.zero);
    const int64_t sum =
        routines_.stage_row(std::span(row.bytes, k), a_form_.flip, wide,
                            work.scratch + work.schedule.a_offset + i * StagedBytes(k, wide));
    work.row_terms()[i] = {static_cast<int32_t>(sum - k * zero), zero, row.scale, row.bias};
  }

  // The rows that have been staged, times one panel.
  void Multiply(const Work& work, IndexRange rows, bool wide, IndexRange columns,
                const std::byte* panel, const ColumnTerms& terms) const {
    const auto& [count, m, n, k] = work.schedule.shape;
    const int64_t corner = (work.block.product * m + rows.begin) * n + columns.begin;
    const int64_t bytes = work.result.element_bytes();
    routines_.multiply({.rows = rows.size(),
                        .columns = columns.size(),
                        .k = k,
                        .wide = wide,
                        .a = work.scratch + work.schedule.a_offset,
                        .row_terms = work.row_terms(),
                        .b = panel,
                        .column_terms = &terms,
                        .result = work.result,
                        .c = work.context.outputs[0].as<std::byte>() + corner * bytes,
                        .c_row_bytes = n * bytes});
  }

  // Calls `body(number within the block, columns)`.
  template <typename Body>
  void ForEachPanel(const Work& work, const Body& body) const {
    const auto [begin, end] = work.block.columns;
    for (int64_t i = 0, first = begin; first < end; ++i, first += routines_.panel_width) {
      body(i, IndexRange{first, std::min(first + routines_.panel_width, end)});
    }
  }

 private:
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
    const BlockGrid grid(shape, routines().panel_width, RowsPerBlock(g.k * 3 / 2),
                         kMostBlockColumns, context.threads, kStagingPanels);
    context.params<Params>() = {
        .schedule = Plan(context, shape, grid, grid.block_rows(), packed_b_ ? 0 : panel_bytes(g.k)),
        .rows = {then(g.batch, g.m),
                 {then(g.a.batch, g.a.row), then(a_zero.batch, a_zero.row),
                  then(a_scale.batch, a_scale.row)}},
        .matrices = {g.batch, {g.b.batch, b_zero.batch, b_scale.batch}},
        .zero_stride = b_zero.column,
        .scale_stride = b_scale.column};
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const bool wide = IsWide();
    ForEachBlock(context, context.params<Params>().schedule, [&](const Work& work) {
      const IndexRange rows = work.block.rows;
      for (int64_t i = 0; i < rows.size(); ++i) Stage(work, i, RowOf(work, rows.begin + i), wide);
      ForEachPanel(work, [&](int64_t /*number*/, IndexRange columns) {
        Multiply(work, rows, wide, columns, PanelOf(work, columns), TermsOf(work, columns));
      });
    });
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

  // Weights that are not packed may be as large as any.
  bool IsWide() const {
    constexpr uint8_t kLargest = 127;
    return packed_b_ ? packed_b_->as<bool>()[packed_b_->bytes - 1]
                     : routines().needs_width({&kLargest, 1}, 0);
  }

  static Row RowOf(const Work& work, int64_t row) {
    const Args inputs = work.context.inputs;
    const GemmShape& shape = work.schedule.shape;
    const auto [bytes, zero, scale] =
        work.context.params<Params>().rows.OffsetsAt(work.block.product * shape.m + row);
    return {shape.k > 0 ? inputs[kA].as<uint8_t>() + bytes : nullptr,
            Elements<uint8_t>(inputs, kAZero)[zero], Elements<float>(inputs, kAScale)[scale], 0};
  }

  ColumnTerms TermsOf(const Work& work, IndexRange columns) const {
    const auto& params = work.context.params<Params>();
    const auto [matrix, zeros, scales] = params.matrices.OffsetsAt(work.block.product);
    const Elements<uint8_t> zero(work.context.inputs, kBZero);
    const Elements<float> scale(work.context.inputs, kBScale);
    const Elements<float> bias(work.context.inputs, kBias);
    ColumnTerms terms = {};
    for (int64_t i = 0, column = columns.begin; column < columns.end; ++i, ++column) {
      terms.zeros[i] = b_form()(zero[zeros + column * params.zero_stride]);
      terms.scales[i] = scale[scales + column * params.scale_stride];
      terms.biases[i] = bias[column];
    }
    return terms;
  }

  const std::byte* PanelOf(const Work& work, IndexRange columns) const {
    const auto& [count, m, n, k] = work.schedule.shape;
    if (packed_b_) {
      return packed_b_->as<std::byte>() + columns.begin / routines().panel_width * panel_bytes(k);
    }
    const int64_t matrix = work.context.params<Params>().matrices.OffsetsAt(work.block.product)[0];
    const uint8_t* const b =
        k > 0 ? work.context.inputs[kB].as<uint8_t>() + matrix + columns.begin : nullptr;
    routines().pack({b, k, columns.size(), n, b_form().flip}, 0, work.panels());
    return work.panels();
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
    // Each block of rows packs its patches anew, so rows are split only for threads.
    const int64_t width = routines().panel_width;
    const int64_t panels =
        std::clamp<int64_t>(kPatchBytes / panel_bytes(shape.k), 1, kMostBlockColumns / width);
    const BlockGrid grid(shape, width, RoundUp(shape.m, kBandRows), panels * width,
                         context.threads);
    const int64_t gathered_bytes = IsPointwise(conv) ? 0 : shape.k * PatchStride(width);
    schedule = Plan(context, shape, grid, StagedFilters(shape.k),
                    grid.block_columns() / width * panel_bytes(shape.k) + gathered_bytes);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    ColumnTerms terms = {};
    terms.zeros.fill(b_form()(Elements<uint8_t>(context.inputs, kAZero)[0]));
    terms.scales.fill(Elements<float>(context.inputs, kAScale)[0]);
    ForEachBlock(context, context.params<Params>().schedule, [&](const Work& work) {
      const int64_t stride = panel_bytes(work.schedule.shape.k);
      ForEachPanel(work, [&](int64_t number, IndexRange columns) {
        PackPatches(work, columns, work.panels() + number * stride);
      });
      const auto [begin, end] = work.block.rows;
      const int64_t step = StagedFilters(work.schedule.shape.k);
      for (int64_t first = begin; first < end; first += step) {
        const IndexRange rows = {first, std::min(first + step, end)};
        const bool wide = StageFilters(work, rows);
        ForEachPanel(work, [&](int64_t number, IndexRange columns) {
          Multiply(work, rows, wide, columns, work.panels() + number * stride, terms);
        });
      }
    });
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

  // As many as stay in the first-level cache.
  static int64_t StagedFilters(int64_t k) {
    return std::max<int64_t>((16 << 10) / StagedBytes(k + 1, false) / kBandRows, 1) * kBandRows;
  }

  // Returns whether they are wide.
  bool StageFilters(const Work& work, IndexRange rows) const {
    const Args inputs = work.context.inputs;
    const ConvGeometry& conv = work.context.params<Params>().conv;
    const int64_t k = work.schedule.shape.k;
    const int64_t first = work.block.product % conv.groups * conv.filters + rows.begin;
    const std::span filters(inputs[kB].as<const uint8_t>() + first * k, rows.size() * k);
    const bool wide = routines().needs_width(filters, a_form().flip);
    const Elements<uint8_t> zero(inputs, kBZero);
    const Elements<float> scale(inputs, kBScale);
    const Elements<float> bias(inputs, kBias);
    for (int64_t i = 0, f = first; i < rows.size(); ++i, ++f) {
      Stage(work, i, {filters.data() + i * k, zero[f], scale[f], bias[f]}, wide);
    }
    return wide;
  }

  void PackPatches(const Work& work, IndexRange columns, std::byte* panel) const {
    const Args inputs = work.context.inputs;
    const ConvGeometry& conv = work.context.params<Params>().conv;
    const int64_t k = work.schedule.shape.k;
    const int64_t plane_size = conv.window.input_size();
    const uint8_t* planes =
        inputs[kA].as<uint8_t>() + work.block.product * conv.channels * plane_size;
    ByteMatrix patches = {nullptr, k, columns.size(), PatchStride(routines().panel_width),
                          b_form().flip};
    if (k > 0 && IsPointwise(conv)) {
      patches.data = planes + columns.begin;
      patches.row_stride = plane_size;
    } else if (k > 0) {
      // The end of the scratch.
      auto* const gathered = reinterpret_cast<uint8_t*>(work.scratch) + work.schedule.worker_bytes -
                             k * patches.row_stride;
      routines().gather_patches(conv.window,
                                {planes, conv.channels, Elements<uint8_t>(inputs, kAZero)[0]},
                                columns, gathered);
      patches.data = gathered;
    }
    routines().pack(patches, 0, panel);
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
