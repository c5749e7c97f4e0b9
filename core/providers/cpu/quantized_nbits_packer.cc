#include "core/providers/cpu/quantized_nbits_packer.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "core/providers/cpu/quantized.h"

namespace tenon::cpu {

using enum MatMulNBitsOp::Input;
using Zeros = NBitsLayout::Zeros;

NBitsPacker::NBitsPacker(const KernelInfo& info, int index)
    : index_(index),
      routines_(ChooseNBitsRoutines(MatrixOf(info).bits)),
      layout_(MatrixOf(info), ZerosOf(info), routines_.panel_width),
      scale_type_(info.input_type(Position(kScales))),
      zero_type_(layout_.zeros == Zeros::kImplied ? DataType::kUint8
                                                  : info.input_type(Position(kZeroPoints))) {
  const NBitsMatrix& matrix = layout_.matrix;
  column_bytes_ = {matrix.column_bytes(), matrix.blocks() * BitsPerElement(scale_type_) / 8, 0};
  if (layout_.zeros != Zeros::kImplied) {
    column_bytes_.back() = matrix.ZerosPerColumn(zero_type_) * BitsPerElement(zero_type_) / 8;
  }
}

void NBitsPacker::Pack(Sources sources, int64_t first, int64_t columns, std::byte* panel) const {
  for (size_t i = 0; i < sources.size(); ++i) sources[i] += first * column_bytes_[i];
  const auto [weights, scales, zeros] = sources;
  const NBitsMatrix& matrix = layout_.matrix;
  if (columns < layout_.width) std::memset(panel, 0, layout_.panel_bytes);
  routines_.transpose(weights, matrix.column_bytes() / 4, columns, panel);
  PackFloats(scale_type_, scales, columns, panel + layout_.scales_offset);
  std::byte* const packed_zeros = panel + layout_.zeros_offset;
  if (layout_.zeros == Zeros::kFloats) PackFloats(zero_type_, zeros, columns, packed_zeros);
  if (layout_.zeros != Zeros::kBytes) return;
  for (int64_t column = 0, blocks = matrix.blocks(); column < columns; ++column) {
    const auto* const bytes = reinterpret_cast<const uint8_t*>(zeros) + column * column_bytes_[2];
    for (int64_t block = 0; block < blocks; ++block) {
      packed_zeros[block * layout_.width + column] =
          static_cast<std::byte>(Unpack(bytes, block, matrix.bits));
    }
  }
}

const Weight* NBitsPacker::PackConstants(const KernelInfo& info) const {
  const std::array constants = {info.constant(Position(kB)), info.constant(Position(kScales)),
                                info.constant(Position(kZeroPoints))};
  const int64_t n = layout_.matrix.n;
  const int64_t width = layout_.width;
  const int64_t chunk_columns =
      std::min(n, DivideRoundingUp(kReadChunkBytes, layout_.panel_bytes) * width);
  const auto pack = [=, *this](std::byte* panel) -> absl::Status {
    std::array<std::vector<std::byte>, kWeightInputs.size()> chunks;
    for (int64_t first = 0; first < n; first += chunk_columns) {
      const int64_t count = std::min(chunk_columns, n - first);
      Sources sources = {};
      for (size_t i = 0; i < chunks.size() && constants[i] != nullptr; ++i) {
        chunks[i].resize(count * column_bytes_[i]);
        TENON_RETURN_IF_ERROR(constants[i]->Read(first * column_bytes_[i], chunks[i]));
        sources[i] = chunks[i].data();
      }
      for (int64_t column = 0; column < count; column += width, panel += layout_.panel_bytes) {
        Pack(sources, column, std::min(width, count - column), panel);
      }
    }
    return absl::OkStatus();
  };

  size_t staging_bytes = 0;
  std::string format = absl::StrCat(layout_.matrix.bits, " bits in panels of ", width, " from");
  for (size_t i = 0; i < constants.size() && constants[i] != nullptr; ++i) {
    staging_bytes += chunk_columns * column_bytes_[i] + (i > 0 ? constants[i]->working_bytes() : 0);
    absl::StrAppend(&format, " ", info.node.inputs[Position(kWeightInputs[i])]);
  }
  return info.weights.Packed(*constants[0], format,
                             DivideRoundingUp(n, width) * layout_.panel_bytes, staging_bytes, pack);
}

const NBitsMatrix& NBitsPacker::MatrixOf(const KernelInfo& info) const {
  return info.op_as<MatMulNBitsOp>().matrices()[index_];
}

Zeros NBitsPacker::ZerosOf(const KernelInfo& info) const {
  if (!info.has_input(Position(kZeroPoints))) return Zeros::kImplied;
  return info.input_type(Position(kZeroPoints)) == DataType::kUint8 ? Zeros::kBytes
                                                                    : Zeros::kFloats;
}

void NBitsPacker::PackFloats(DataType type, const std::byte* from, int64_t columns,
                             std::byte* to) const {
  const int64_t blocks = layout_.matrix.blocks();
  if (type == DataType::kFloat32) {
    routines_.transpose(from, blocks, columns, to);
    return;
  }
  const Converter& converter = type == DataType::kFloat16 ? from_float16_ : from_bfloat16_;
  for (int64_t block = 0; block < blocks; ++block) {
    converter.Copy(from, block, blocks, to, block * layout_.width, columns);
  }
}

}  // namespace tenon::cpu
