// MatMulNBits. The arithmetic is in float or, at accuracy level 4, in integers.
#include <algorithm>
#include <utility>
#include <vector>

#include "core/framework/weight_store.h"
#include "core/ops/quantized.h"
#include "core/providers/cpu/block_grid.h"
#include "core/providers/cpu/converter.h"
#include "core/providers/cpu/gemm_simd.h"
#include "core/providers/cpu/quantized.h"
#include "core/providers/cpu/quantized_nbits_packer.h"
#include "core/providers/cpu/quantized_nbits_simd.h"

namespace tenon::cpu {
namespace {

using enum MatMulNBitsOp::Input;

constexpr int64_t kMostBlockColumns = 128;
// With more rows of floats, it pays to decode the weights once for all of them.
constexpr int64_t kFewRows = 3;
// Rows of a panel that, as floats, stay in the first-level cache.
constexpr int64_t kDecodedDepth = 256;
constexpr int64_t kPrefillLookahead = 4096;  // In bytes of weights.
// Elements of A that are worth handing to a thread.
constexpr int64_t kGrain = 1 << 14;

// Several matrices are one product, in whose columns each starts a new panel.
class MatMulNBitsKernel final : public Kernel {
 public:
  MatMulNBitsKernel(const KernelInfo& info, InputSet packed)
      : Kernel({.packed_inputs = packed}),
        matrices_(MatricesOf(info, !packed.empty())),
        routines_(matrices_[0].packer.routines()),
        layout_(matrices_[0].packer.layout()),
        gemm_(ChooseGemmRoutines()),
        to_float_(info.input_type(kA), DataType::kFloat32),
        from_float_(DataType::kFloat32, info.input_type(kA)),
        allows_integers_(info.op_as<MatMulNBitsOp>().allows_int8_activations()) {}

  absl::Status Prepare(PrepareContext& context) const override {
    auto& p = context.params<Params>();
    const int64_t k = layout_.matrix.k;
    const int64_t n = matrices_.back().columns.end;
    const bool narrow = to_float_.changes_type();
    const bool packed = !traits().packed_inputs.empty();
    p.m = context.inputs[kA].size() / k;
    p.method = p.m > kFewRows ? Method::kDecodeOnce : Method::kDecodeForEachRow;
    if (allows_integers_) p.method = Method::kIntegers;
    int64_t panel_bytes = 0;
    for (const Matrix& matrix : matrices_) {
      // A group of rows then has no one scale.
      if (matrix.Find(context.inputs, kBlockIndices)) p.method = Method::kDecodeOnce;
      panel_bytes = std::max(panel_bytes, matrix.packer.layout().panel_bytes);
    }
    const bool integers = p.method == Method::kIntegers;
    const int64_t float_row_bytes = padded_k() * sizeof(float);
    p.copies_a = narrow || (padded_k() != k && p.method != Method::kDecodeOnce);
    p.a_row_bytes = p.copies_a ? float_row_bytes : k * sizeof(float);
    if (integers) p.a_row_bytes = layout_.quantized_row_bytes;
    const bool in_slabs = p.method == Method::kDecodeOnce && packed;
    p.slab_depth = in_slabs ? std::min(kDecodedDepth, k) : k;
    const int64_t swept_bytes = in_slabs ? p.slab_depth * sizeof(float) : p.a_row_bytes;
    p.grid = BlockGrid({1, p.m, n, k}, layout_.width, RowsPerBlock(swept_bytes), kMostBlockColumns,
                       context.threads);

    int64_t bytes = 0;
    const auto reserve = [&](bool needed, int64_t size) {
      return std::exchange(bytes, bytes + (needed ? RoundUp(size, 64) : 0));
    };
    p.row_offset = reserve(integers && p.copies_a, float_row_bytes);
    p.panel_offset = reserve(!packed, panel_bytes);
    p.decoded_offset =
        reserve(p.method == Method::kDecodeOnce, kDecodedDepth * gemm_.panel_width * sizeof(float));
    p.c_offset = reserve(narrow, p.grid.block_rows() * p.grid.block_columns() * sizeof(float));
    p.bias_offset = reserve(narrow, p.grid.block_columns() * sizeof(float));
    p.worker_bytes = std::exchange(bytes, bytes * context.threads);
    p.a_offset = reserve(integers || p.copies_a, p.m * p.a_row_bytes);
    context.scratch_bytes = bytes;
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& p = context.params<Params>();
    for (const Matrix& matrix : matrices_) {
      TENON_RETURN_IF_ERROR(
          CheckBlockIndices(matrix.Elements<int32_t>(context.inputs, kBlockIndices)));
    }
    const std::byte* const a = StageRows(context);
    p.grid.ForEach(*context.threads, [&](const BlockGrid::Block& block, int worker) {
      for (const Matrix& matrix : matrices_) {
        const auto [first, end] = matrix.columns;
        const IndexRange columns = {std::max(block.columns.begin, first) - first,
                                    std::min(block.columns.end, end) - first};
        if (columns.size() <= 0) continue;
        MultiplyBlock(context, matrix, block.rows, columns, a,
                      context.scratch + worker * p.worker_bytes);
      }
    });
    return absl::OkStatus();
  }

 private:
  enum class Method { kIntegers, kDecodeForEachRow, kDecodeOnce };

  struct Matrix {
    // Null if it is omitted.
    const Tensor* Find(Args inputs, int input) const {
      return inputs.has(packer.Position(input)) ? &inputs[packer.Position(input)] : nullptr;
    }
    template <typename T>
    const T* Elements(Args inputs, int input) const {
      const Tensor* tensor = Find(inputs, input);
      return tensor != nullptr ? tensor->as<T>() : nullptr;
    }

    NBitsPacker packer;
    int output;
    IndexRange columns;    // Among those of all.
    const Weight* panels;  // May be null.
  };

  struct Params {
    int64_t m;
    Method method;
    bool copies_a;        // Into padded rows of floats.
    int64_t a_row_bytes;  // In the form that the method reads.
    int64_t slab_depth;   // How much of A's rows all of a block's panels meet before any goes on.
    BlockGrid grid;

    // Each worker's part of the scratch comes first. It has those of these that are needed: a row
    // of A as floats, a panel, some of its rows as floats, and a block of the result and of the
    // bias as floats.
    int64_t row_offset;
    int64_t panel_offset;
    int64_t decoded_offset;
    int64_t c_offset;
    int64_t bias_offset;
    int64_t worker_bytes;
    int64_t a_offset;
  };

  static std::vector<Matrix> MatricesOf(const KernelInfo& info, bool packs) {
    std::vector<Matrix> matrices;
    for (int i = 0; i < std::ssize(info.node.outputs); ++i) {
      const NBitsPacker packer(info, i);
      const NBitsLayout& layout = packer.layout();
      const int64_t first = i == 0 ? 0 : RoundUp(matrices.back().columns.end, layout.width);
      matrices.push_back({packer,
                          i,
                          {first, first + layout.matrix.n},
                          packs ? packer.PackConstants(info) : nullptr});
    }
    return matrices;
  }

  int64_t padded_k() const { return layout_.groups * layout_.group_size; }

  absl::Status CheckBlockIndices(const int32_t* indices) const {
    if (indices == nullptr) return absl::OkStatus();
    const int64_t blocks = layout_.matrix.blocks();
    for (const int32_t block : std::span(indices, layout_.matrix.k)) {
      if (block < 0 || block >= blocks) {
        return InvalidArgument("g_idx holds ", block, ", but there are ", blocks, " blocks");
      }
    }
    return absl::OkStatus();
  }

  // A in the form that the method reads.
  const std::byte* StageRows(const ComputeContext& context) const {
    const auto& p = context.params<Params>();
    const Tensor& a = context.inputs[kA];
    const bool integers = p.method == Method::kIntegers;
    if (!integers && !p.copies_a) return a.as<std::byte>();

    const int64_t k = layout_.matrix.k;
    std::byte* const staged = context.scratch + p.a_offset;
    context.threads->ForRanges(p.m, kGrain / k, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t row = begin; row < end; ++row) {
        std::byte* const out = staged + row * p.a_row_bytes;
        auto* const copy = reinterpret_cast<float*>(
            integers ? context.scratch + worker * p.worker_bytes + p.row_offset : out);
        if (p.copies_a) {
          to_float_.Copy(a.data, row * k, 1, copy, 0, k);
          std::fill(copy + k, copy + padded_k(), 0.0F);
        }
        if (integers)
          routines_.quantize_row(layout_, p.copies_a ? copy : a.as<float>() + row * k, out);
      }
    });
    return staged;
  }

  static const std::byte* PanelAt(const Matrix& matrix, Args inputs, int64_t column,
                                  int64_t columns, std::byte* room) {
    const NBitsLayout& layout = matrix.packer.layout();
    if (matrix.panels)
      return matrix.panels->as<std::byte>() + column / layout.width * layout.panel_bytes;
    const auto source = [&](int input) { return matrix.Elements<std::byte>(inputs, input); };
    matrix.packer.Pack({source(kB), source(kScales), source(kZeroPoints)}, column, columns, room);
    return room;
  }

  void MultiplyBlock(const ComputeContext& context, const Matrix& matrix, IndexRange rows,
                     IndexRange columns, const std::byte* a, std::byte* scratch) const {
    const auto& p = context.params<Params>();
    const NBitsLayout& layout = matrix.packer.layout();
    const int64_t k = layout.matrix.k;
    const int64_t n = layout.matrix.n;
    void* const y = context.outputs[matrix.output].data;
    const int64_t corner = rows.begin * n + columns.begin;
    auto* const c = static_cast<float*>(from_float_.Destination(y, corner, scratch + p.c_offset));
    const float* bias = nullptr;
    if (const Tensor* given = matrix.Find(context.inputs, kBias)) {
      bias = static_cast<const float*>(
          to_float_.Read(given->data, columns.begin, 1, columns.size(), scratch + p.bias_offset)
              .data);
    }

    // Many rows sweep a panel again and again, and the whole next one would push it out of the
    // cache.
    const int64_t ahead = rows.size() > kFewRows ? std::min(kPrefillLookahead, layout.panel_bytes)
                                                 : layout.panel_bytes;
    NBitsProduct product = {.rows = rows.size(),
                            .a = a + rows.begin * p.a_row_bytes,
                            .lookahead = matrix.panels ? ahead : 0,
                            .c_row_stride = from_float_.changes_type() ? columns.size() : n};
    for (int64_t slab = 0; slab < k; slab += p.slab_depth) {
      for (int64_t column = columns.begin; column < columns.end; column += layout.width) {
        product.columns = std::min(layout.width, n - column);
        product.panel =
            PanelAt(matrix, context.inputs, column, product.columns, scratch + p.panel_offset);
        product.bias = bias ? bias + (column - columns.begin) : nullptr;
        product.c = c + (column - columns.begin);
        switch (p.method) {
          case Method::kIntegers:
            routines_.multiply_quantized(layout, product);
            break;
          case Method::kDecodeForEachRow:
            routines_.multiply_floats(layout, product);
            break;
          case Method::kDecodeOnce:
            DecodeAndMultiply(context, matrix, product, {slab, std::min(slab + p.slab_depth, k)},
                              reinterpret_cast<float*>(scratch + p.decoded_offset));
            break;
        }
      }
    }
    for (int64_t row = 0; row < rows.size(); ++row) {
      from_float_.Flush(c + row * product.c_row_stride, y, corner + row * n, columns.size());
    }
  }

  // A panel is never wider than those of the float product.
  void DecodeAndMultiply(const ComputeContext& context, const Matrix& matrix,
                         const NBitsProduct& product, IndexRange depth, float* decoded) const {
    const int64_t a_stride = context.params<Params>().a_row_bytes / sizeof(float);
    const auto* const block_of_row = matrix.Elements<int32_t>(context.inputs, kBlockIndices);
    GemmBlock block = {.rows = product.rows,
                       .columns = product.columns,
                       .a_strip_stride = a_stride * kTileRows,
                       .b = decoded,
                       .c = product.c,
                       .c_row_stride = product.c_row_stride};
    for (int64_t begin = depth.begin; begin < depth.end; begin += kDecodedDepth) {
      block.depth = std::min(kDecodedDepth, depth.end - begin);
      block.initial = begin == 0 ? MatrixView{product.bias, 0, 1}
                                 : MatrixView{product.c, product.c_row_stride, 1};
      block.a = {reinterpret_cast<const float*>(product.a) + begin, a_stride, 1};
      routines_.dequantize(matrix.packer.layout(), product.panel, block_of_row, begin,
                           begin + block.depth, decoded, gemm_.panel_width);
      gemm_.multiply(block);
    }
  }

  std::vector<Matrix> matrices_;
  const NBitsRoutines& routines_;
  const NBitsLayout& layout_;  // The first one's, for what they have in common.
  const GemmRoutines& gemm_;
  Converter to_float_;
  Converter from_float_;
  bool allows_integers_;
};

}  // namespace

KernelOr MakeMatMulNBits(const KernelInfo& info) {
  const auto& op = info.op_as<MatMulNBitsOp>();
  InputSet weights;
  bool packs = true;
  for (int i = 0; i < std::ssize(op.matrices()); ++i) {
    packs = packs && IsPackable(info, MatMulNBitsOp::Position(i, kB));
    for (const int input : NBitsPacker::kWeightInputs) {
      const int position = MatMulNBitsOp::Position(i, input);
      weights.insert(position);
      if (const Constant* constant = info.constant(position)) {
        TENON_RETURN_IF_ERROR(op.CheckShape(i, input, constant->type(), constant->shape()));
      } else if (info.has_input(position)) {
        packs = false;
      }
    }
  }
  return NewKernel<MatMulNBitsKernel>(info, packs ? weights : InputSet());
}

}  // namespace tenon::cpu
