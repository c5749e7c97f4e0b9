// MatMulInteger. Flipping the top bit of a byte turns int8 into uint8 or back, and moves a factor
// and its zero point alike. So one routine serves all types: A as unsigned, and B as signed.
#include <algorithm>
#include <span>
#include <vector>

#include "core/common/loop_nest.h"
#include "core/framework/weight_store.h"
#include "core/ops/quantized.h"
#include "core/providers/cpu/block_grid.h"
#include "core/providers/cpu/quantized.h"
#include "core/providers/cpu/quantized_simd.h"

namespace tenon::cpu {
namespace {

constexpr int64_t kMostBlockColumns = 512;
constexpr uint8_t kTopBit = 0x80;

// How B's bytes become the panels of an IntegerProduct.
struct PanelFormat {
  int64_t Bytes(int64_t rows) const { return RoundUp(rows, 2) * width; }
  int8_t Signed(uint8_t byte) const { return static_cast<int8_t>(byte ^ flip); }

  void Pack(const uint8_t* b, int64_t row_stride, int64_t rows, int64_t columns,
            int8_t* panel) const {
    if (columns < width || rows % 2 != 0) std::fill_n(panel, Bytes(rows), 0);
    for (int64_t row = 0; row < rows; ++row) {
      int8_t* const out = panel + row / 2 * 2 * width + row % 2;
      for (int64_t i = 0; i < columns; ++i) out[2 * i] = Signed(b[row * row_stride + i]);
    }
  }

  int64_t width;
  uint8_t flip;
};

const Weight* PackMatrix(const Constant& matrix, const PanelFormat& format, WeightStore& store) {
  const int64_t k = matrix.shape()[0];
  const int64_t n = matrix.shape()[1];
  const int64_t chunk_rows = RoundUp(DivideRoundingUp(kReadChunkBytes, n), 2);
  const size_t chunk_bytes = std::min(chunk_rows, k) * n;
  const auto pack = [=, &matrix](std::byte* out) -> absl::Status {
    std::vector<uint8_t> chunk(chunk_bytes);
    for (int64_t row = 0; row < k; row += chunk_rows) {
      const int64_t rows = std::min(chunk_rows, k - row);
      TENON_RETURN_IF_ERROR(
          matrix.Read(row * n, std::as_writable_bytes(std::span(chunk).first(rows * n))));
      auto* panel = reinterpret_cast<int8_t*>(out) + format.Bytes(row);
      for (int64_t column = 0; column < n; column += format.width, panel += format.Bytes(k)) {
        format.Pack(&chunk[column], n, rows, std::min(format.width, n - column), panel);
      }
    }
    return absl::OkStatus();
  };
  return store.Packed(matrix, absl::StrCat("pairs in panels of ", format.width),
                      DivideRoundingUp(n, format.width) * format.Bytes(k), chunk_bytes, pack);
}

class MatMulIntegerKernel final : public Kernel {
 public:
  MatMulIntegerKernel(const KernelInfo& info, bool packs)
      : Kernel({.packed_inputs = packs ? InputSet{1} : InputSet()}),
        op_(info.op_as<MatMulIntegerOp>()),
        routines_(ChooseInt8Routines()),
        a_flip_(info.input_type(0) == DataType::kInt8 ? kTopBit : 0),
        format_{routines_.panel_width,
                info.input_type(1) == DataType::kInt8 ? uint8_t{0} : kTopBit},
        packed_b_(packs ? PackMatrix(*info.constant(1), format_, info.weights) : nullptr) {}

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(const auto factors, op_.Geometry(context.inputs));
    const auto& [g, a_zero, b_zero] = factors;
    auto& params = context.params<Params>();
    // A matrix that serves the whole batch makes one tall product.
    const bool shared = context.inputs[1].rank() <= 2;
    const int64_t count = g.batch.Product();
    params.shape = {shared ? 1 : count, shared ? count * g.m : g.m, g.n, g.k};
    params.rows = LoopNest<2>(Append(g.batch, g.m),
                              {Append(g.a.batch, g.a.row), Append(a_zero.batch, a_zero.row)});
    params.matrices = LoopNest<2>(g.batch, {g.b.batch, b_zero.batch});
    params.b_zero_stride = b_zero.column;

    const int64_t row_bytes = RoundUp(g.k, 2) * sizeof(int16_t);
    params.grid = BlockGrid(params.shape, format_.width, RowsPerBlock(row_bytes), kMostBlockColumns,
                            context.threads);
    const int64_t rows = params.grid.block_rows();
    params.zeros_offset = rows * sizeof(int32_t);
    params.a_offset = params.zeros_offset + format_.width * sizeof(int32_t);
    params.panel_offset = RoundUp(params.a_offset + rows * row_bytes, 64);
    params.worker_bytes = RoundUp(params.panel_offset + (packed_b_ ? 0 : format_.Bytes(g.k)), 64);
    context.scratch_bytes = params.grid.workers() * params.worker_bytes;
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& params = context.params<Params>();
    if (params.shape.k == 0) {
      std::fill_n(context.outputs[0].as<int32_t>(), context.outputs[0].size(), 0);
      return absl::OkStatus();
    }
    params.grid.ForEach(*context.threads, [&](const BlockGrid::Block& block, int worker) {
      MultiplyBlock(context, block, context.scratch + worker * params.worker_bytes);
    });
    return absl::OkStatus();
  }

 private:
  struct Params {
    GemmShape shape;
    LoopNest<2> rows;      // Of the whole batch: over A and its zero point.
    LoopNest<2> matrices;  // Over B and its zero point.
    int64_t b_zero_stride;
    BlockGrid grid;
    // A worker's scratch holds the sums of its rows of A, a panel's zero points, those rows, and
    // the panel unless B is packed.
    int64_t zeros_offset;
    int64_t a_offset;
    int64_t panel_offset;
    int64_t worker_bytes;
  };

  static Dims Append(Dims dims, int64_t last) {
    dims.push_back(last);
    return dims;
  }

  static uint8_t ZeroPoint(Args inputs, int input, int64_t offset) {
    return inputs.has(input) ? inputs[input].as<uint8_t>()[offset] : 0;
  }

  void MultiplyBlock(const ComputeContext& context, const BlockGrid::Block& block,
                     std::byte* scratch) const {
    const auto& params = context.params<Params>();
    const Args inputs = context.inputs;
    const auto& [count, m, n, k] = params.shape;
    const int64_t depth = RoundUp(k, 2);
    const int64_t first_row = block.product * m + block.rows.begin;
    auto* const sums = reinterpret_cast<int32_t*>(scratch);
    auto* const zeros = reinterpret_cast<int32_t*>(scratch + params.zeros_offset);
    auto* const a = reinterpret_cast<int16_t*>(scratch + params.a_offset);
    auto* const panel = reinterpret_cast<int8_t*>(scratch + params.panel_offset);

    for (int64_t i = 0; i < block.rows.size(); ++i) {
      const auto [row, zero] = params.rows.OffsetsAt(first_row + i);
      a[(i + 1) * depth - 1] = 0;
      sums[i] = routines_.widen(inputs[0].as<uint8_t>() + row, k, a_flip_,
                                ZeroPoint(inputs, 2, zero) ^ a_flip_, a + i * depth);
    }

    const auto [matrix, first_zero] = params.matrices.OffsetsAt(block.product);
    const int64_t width = format_.width;
    for (int64_t column = block.columns.begin; column < block.columns.end; column += width) {
      const int64_t columns = std::min(width, n - column);
      for (int64_t i = 0; i < width; ++i) {
        const int64_t offset = std::min(column + i, n - 1) * params.b_zero_stride;
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): it is a number, and its sign counts.
        zeros[i] = format_.Signed(ZeroPoint(inputs, 3, first_zero + offset));
      }
      if (!packed_b_) format_.Pack(inputs[1].as<uint8_t>() + matrix + column, n, k, columns, panel);
      routines_.multiply({.rows = block.rows.size(),
                          .columns = columns,
                          .pairs = depth / 2,
                          .a = a,
                          .a_sums = sums,
                          .b = packed_b_ ? packed_b_->as<int8_t>() + column * depth : panel,
                          .b_zeros = zeros,
                          .c = context.outputs[0].as<int32_t>() + first_row * n + column,
                          .c_row_stride = n});
    }
  }

  const MatMulIntegerOp& op_;
  const Int8Routines& routines_;
  uint8_t a_flip_;
  PanelFormat format_;
  const Weight* packed_b_;  // May be null.
};

}  // namespace

KernelOr MakeMatMulInteger(const KernelInfo& info) {
  const bool packs =
      IsPackable(info, 1) && info.constant(1)->shape().size() == 2 && info.constant(1)->size() > 0;
  return NewKernel<MatMulIntegerKernel>(info, packs);
}

}  // namespace tenon::cpu
