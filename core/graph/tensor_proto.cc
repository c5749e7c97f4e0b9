#include "core/graph/tensor_proto.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>
#include <vector>

#include "core/common/shape.h"
#include "core/common/text.h"
#include "core/common/tiny_types.h"
#include "core/graph/packed_constant.h"

namespace tenon {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is little-endian");

using Bytes = std::vector<std::byte>;

Dims ShapeOf(const google::protobuf::RepeatedField<int64_t>& dims) {
  return Dims(std::span(dims.data(), dims.size()));
}

// A shape that ByteSize refuses is, in a file, the model's fault.
absl::StatusOr<size_t> StoredBytes(DataType type, const Dims& shape) {
  const absl::StatusOr<size_t> bytes = ByteSize(type, shape);
  if (bytes.ok()) return *bytes;
  if (shape.overflowed()) return NotImplemented(bytes.status().message());
  return InvalidModel(bytes.status().message());
}

// A typed field holds narrow elements in wider words.
template <typename Word>
Bytes LowBytes(const google::protobuf::RepeatedField<Word>& words, size_t width) {
  Bytes bytes(words.size() * width);
  for (int i = 0; i < words.size(); ++i) std::memcpy(&bytes[i * width], &words[i], width);
  return bytes;
}

Bytes Elements(const onnx::TensorProto& proto, DataType type) {
  if (!proto.raw_data().empty()) {
    const auto raw = std::as_bytes(std::span(proto.raw_data()));
    return {raw.begin(), raw.end()};
  }
  const size_t width = BitsPerElement(type) / 8;
  switch (type) {
    case DataType::kFloat32:
      return LowBytes(proto.float_data(), width);
    case DataType::kFloat64:
      return LowBytes(proto.double_data(), width);
    case DataType::kInt64:
      return LowBytes(proto.int64_data(), width);
    case DataType::kUint32:
    case DataType::kUint64:
      return LowBytes(proto.uint64_data(), width);
    default:
      return LowBytes(proto.int32_data(), width);
  }
}

// Any other byte than 0 or 1 in a C++ bool is undefined behaviour.
Constant::Reader AsBooleans(Constant::Reader read) {
  return [read = std::move(read)](size_t offset, std::span<std::byte> out) {
    TENON_RETURN_IF_ERROR(read(offset, out));
    for (std::byte& element : out) element = std::min(element, std::byte{1});
    return absl::OkStatus();
  };
}

absl::StatusOr<ConstantPtr> DecodeStrings(const onnx::TensorProto& proto) {
  const Dims shape = ShapeOf(proto.dims());
  TENON_RETURN_IF_ERROR(StoredBytes(DataType::kString, shape).status());
  if (shape.Product() != proto.string_data_size()) {
    return InvalidModel("size mismatch: a tensor of shape ", shape, " has ",
                        proto.string_data_size(), " strings");
  }
  return ConstantOfStrings(shape, {proto.string_data().begin(), proto.string_data().end()});
}

// The row-major position of each value. Indices are either such positions or rows of coordinates.
absl::StatusOr<std::vector<int64_t>> Positions(const Constant& indices, int64_t count,
                                               const Dims& shape) {
  const bool flat = indices.shape() == Dims{count};
  if (!flat && indices.shape() != Dims{count, shape.size()}) {
    return InvalidModel("sparse indices of shape ", indices.shape(), " do not suit ", count,
                        " values in a tensor of shape ", shape);
  }
  const Dims extents = flat ? Dims{shape.Product()} : shape;
  TENON_ASSIGN_OR_RETURN(const std::vector<int64_t> coordinates, indices.Values<int64_t>());
  std::vector<int64_t> positions(count);
  auto coordinate = coordinates.begin();
  for (int64_t& position : positions) {
    for (const int64_t extent : extents) {
      if (*coordinate < 0 || *coordinate >= extent) {
        return InvalidModel("sparse index ", *coordinate, " is out of range for shape ", shape);
      }
      position = position * extent + *coordinate++;
    }
  }
  return positions;
}

}  // namespace

absl::StatusOr<DataType> DecodeDataType(int32_t number) {
  const auto type = static_cast<DataType>(number);
  if (BitsPerElement(type) > 0) return type;
  if (type == DataType::kUndefined) return InvalidModel("the element type is missing");
  return NotImplemented("element type ", number, " (", type, ") is not supported");
}

absl::StatusOr<size_t> DeclaredBytes(const onnx::TensorProto& proto) {
  TENON_ASSIGN_OR_RETURN(const DataType type, DecodeDataType(proto.data_type()));
  TENON_ASSIGN_OR_RETURN(const size_t bytes, StoredBytes(type, ShapeOf(proto.dims())));
  return StoredBits(type) < 8 ? (bytes * StoredBits(type) + 7) / 8 : bytes;
}

absl::StatusOr<ConstantPtr> DecodeTensor(const onnx::TensorProto& proto) {
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    return NotImplemented("only a model's tensors may have external data");
  }
  TENON_ASSIGN_OR_RETURN(const DataType type, DecodeDataType(proto.data_type()));
  if (type == DataType::kString) return DecodeStrings(proto);
  const auto elements = std::make_shared<const Bytes>(Elements(proto, type));
  const auto read = [elements](size_t offset, std::span<std::byte> out) {
    return ByteSource::Borrow(*elements).read(offset, out);
  };
  return DecodeTensor(proto, {elements->size(), read});
}

absl::StatusOr<ConstantPtr> DecodeTensor(const onnx::TensorProto& proto, const ByteSource& raw) {
  TENON_ASSIGN_OR_RETURN(const size_t bytes, DeclaredBytes(proto));
  const auto type = static_cast<DataType>(proto.data_type());
  const Dims shape = ShapeOf(proto.dims());
  if (type == DataType::kString) return InvalidModel("strings cannot be raw or external data");
  if (raw.size != bytes) {
    return InvalidModel("size mismatch: a ", type, " tensor of shape ", shape, " takes ", bytes,
                        " bytes, but its data has ", raw.size);
  }
  if (StoredBits(type) < 8) {
    const Dims flat = {static_cast<int64_t>(bytes)};
    return std::make_shared<PackedConstant>(
        type, shape, std::make_shared<Constant>(DataType::kUint8, flat, raw.read));
  }
  if (type == DataType::kBool) return std::make_shared<Constant>(type, shape, AsBooleans(raw.read));
  if (raw.is_file) return std::make_shared<FileConstant>(type, shape, raw.read);
  return std::make_shared<Constant>(type, shape, raw.read);
}

void EncodeHeader(const Constant& constant, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int32_t>(constant.type()));
  proto.mutable_dims()->Add(constant.shape().begin(), constant.shape().end());
}

absl::Status EncodeTensor(const Constant& constant, onnx::TensorProto& proto) {
  EncodeHeader(constant, proto);
  if (constant.type() == DataType::kString) {
    TENON_ASSIGN_OR_RETURN(const std::vector<Text> texts, constant.Values<Text>());
    for (const Text text : texts) proto.add_string_data(std::string(text.view()));
    return absl::OkStatus();
  }
  const Constant stored = AsStored(constant);
  proto.mutable_raw_data()->resize(stored.byte_size());
  return stored.Read(0, std::as_writable_bytes(std::span(*proto.mutable_raw_data())));
}

absl::StatusOr<ConstantPtr> Densify(const onnx::SparseTensorProto& proto, const Constant& values,
                                    const Constant& indices) {
  if (values.type() == DataType::kString) return NotImplemented("sparse strings are not supported");
  const Dims shape = ShapeOf(proto.dims());
  TENON_ASSIGN_OR_RETURN(const size_t dense_bytes, StoredBytes(values.type(), shape));
  if (dense_bytes > kMaxDensifiedBytes) {
    return NotImplemented("a sparse tensor of shape ", shape, " is too large to be made dense; ",
                          "the limit is ", kMaxDensifiedBytes >> 30, " GiB");
  }
  TENON_ASSIGN_OR_RETURN(const std::vector<int64_t> positions,
                         Positions(indices, values.size(), shape));
  Bytes elements(values.byte_size());
  TENON_RETURN_IF_ERROR(values.Read(0, elements));

  // Pairs of byte offsets: in the dense tensor, and in `elements`.
  const size_t width = BitsPerElement(values.type()) / 8;
  std::vector<std::pair<size_t, size_t>> entries(positions.size());
  for (size_t i = 0; i < entries.size(); ++i) entries[i] = {positions[i] * width, i * width};
  std::ranges::sort(entries);
  const auto dense_offset = &std::pair<size_t, size_t>::first;
  if (std::ranges::adjacent_find(entries, {}, dense_offset) != entries.end()) {
    return InvalidModel("a sparse index is listed twice");
  }

  auto read = [=, entries = std::move(entries), elements = std::move(elements)](
                  size_t offset, std::span<std::byte> out) {
    std::ranges::fill(out, std::byte{0});
    for (auto entry = std::ranges::lower_bound(entries, offset, {}, dense_offset);
         entry != entries.end() && entry->first < offset + out.size(); ++entry) {
      std::memcpy(&out[entry->first - offset], &elements[entry->second], width);
    }
    return absl::OkStatus();
  };
  return std::make_shared<Constant>(values.type(), shape, std::move(read));
}

}  // namespace tenon
