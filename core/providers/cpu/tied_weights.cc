#include "core/providers/cpu/tied_weights.h"

#include <algorithm>
#include <span>

#include "core/ops/node_reader.h"

namespace tenon::cpu {
namespace {

// Up to this size, a second form costs nothing worth saving.
constexpr size_t kSmallMatrixBytes = 4096;
constexpr size_t kLeastBytesOnDisk = size_t{1} << 20;
// Every reader looks at all the others.
constexpr size_t kMostReaders = 1024;

bool IsFloatMatrix(const Constant* constant) {
  return constant != nullptr && constant->type() == DataType::kFloat32 &&
         constant->shape().size() == 2;
}

// Empty if they need not agree.
std::span<const Reader> ReadersOf(const KernelInfo& info, size_t input) {
  if (info.readers.empty() || info.constant(input)->byte_size() <= kSmallMatrixBytes) return {};
  const std::vector<Reader>& readers = info.readers[info.node.inputs[input]];
  return readers.size() <= kMostReaders ? std::span(readers) : std::span<const Reader>();
}

bool TransposesB(const Node& node) {
  return node.op_type != "MatMul" && NodeReader(node).Flag("transB", false);
}

bool ReadsRowsAtMost(const Reader& reader) {
  const std::string& op = reader.node->op_type;
  return op == "Shape" || op == "Size" ||
         (op == "Gather" && reader.input == 0 && NodeReader(*reader.node).Int("axis", 0) == 0);
}

// Whether the products take the matrix transposed. Empty if one packed form will not serve.
std::optional<bool> AgreedForm(std::span<const Reader> readers) {
  std::optional<bool> transposed;
  for (const auto& [node, input] : readers) {
    if (node == nullptr) return std::nullopt;
    const std::string& op = node->op_type;
    if (ReadsRowsAtMost({node, input})) continue;
    const bool is_product = op == "MatMul" || op == "Gemm" || op == "tenon.FusedMatMul";
    if (!is_product || input != 1 || transposed == !TransposesB(*node)) return std::nullopt;
    transposed = TransposesB(*node);
  }
  return transposed;
}

PackedTable Pack(const Constant& matrix, bool transposed, WeightStore& store) {
  const GemmRoutines& routines = ChooseGemmRoutines();
  const PackedShape shape = {.count = 1,
                             .rows = matrix.shape()[transposed ? 1 : 0],
                             .columns = matrix.shape()[transposed ? 0 : 1],
                             .width = routines.panel_width};
  return {PackWeights(routines, matrix, shape, transposed, store), shape, transposed};
}

}  // namespace

const Weight* PackFactor(const KernelInfo& info) {
  if (!IsFloatMatrix(info.constant(1))) return nullptr;
  const std::span<const Reader> readers = ReadersOf(info, 1);
  if (!readers.empty() && !AgreedForm(readers).has_value()) return nullptr;
  return Pack(*info.constant(1), TransposesB(info.node), info.weights).weight;
}

std::optional<PackedTable> PackTable(const KernelInfo& info) {
  if (!IsFloatMatrix(info.constant(0))) return std::nullopt;
  const std::optional<bool> transposed = AgreedForm(ReadersOf(info, 0));
  if (!transposed.has_value()) return std::nullopt;
  return Pack(*info.constant(0), *transposed, info.weights);
}

ConstantPtr TableOnDisk(const KernelInfo& info) {
  const auto* const table = dynamic_cast<const FileConstant*>(info.constant(0));
  if (!info.tables_on_disk || table == nullptr || table->byte_size() < kLeastBytesOnDisk)
    return nullptr;
  const std::span<const Reader> readers = ReadersOf(info, 0);
  const auto allows = [](const Reader& each) {
    return each.node != nullptr && ReadsRowsAtMost(each);
  };
  if (readers.empty() || !std::ranges::all_of(readers, allows)) return nullptr;
  return info.model.values[info.node.inputs[0]].constant;
}

void PackedTable::ReadRow(int64_t row, float* out) const {
  const auto* const packed = weight->as<float>();
  if (transposed) {
    const float* const column = packed + shape.OffsetOf(0, row);
    for (int64_t i = 0; i < shape.rows; ++i) out[i] = column[i * shape.width];
    return;
  }
  for (int64_t i = 0; i < shape.columns; i += shape.width) {
    std::copy_n(packed + shape.OffsetOf(row, i), std::min(shape.width, shape.columns - i), out + i);
  }
}

}  // namespace tenon::cpu
