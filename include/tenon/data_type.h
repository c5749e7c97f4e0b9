#pragma once

#include <cstdint>
#include <string_view>

namespace tenon {

// Element types, numbered as in ONNX's TensorProto.
enum class DataType : int32_t {
  kUndefined = 0,
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kString = 8,  // See OrtValue::Strings.
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
  kBFloat16 = 16,
  // An element of these has a byte to itself, in the low bits, as in Python's ml_dtypes.
  kFloat8E4M3FN = 17,
  kFloat8E4M3FNUZ = 18,
  kFloat8E5M2 = 19,
  kFloat8E5M2FNUZ = 20,
  kUint4 = 21,
  kInt4 = 22,
  kFloat4E2M1 = 23,
  kFloat8E8M0 = 24,
  kUint2 = 25,
  kInt2 = 26,
};

// ONNX's name for the type, such as "float" or "int64".
std::string_view DataTypeName(DataType type);

// The width of one element in memory, or 0 for a number that is not listed above.
int BitsPerElement(DataType type);

// The element type that the C++ type T stands for.
template <typename T>
inline constexpr DataType kDataTypeOf = DataType::kUndefined;
// clang-format off
template <> inline constexpr DataType kDataTypeOf<float> = DataType::kFloat32;
template <> inline constexpr DataType kDataTypeOf<double> = DataType::kFloat64;
template <> inline constexpr DataType kDataTypeOf<bool> = DataType::kBool;
template <> inline constexpr DataType kDataTypeOf<int8_t> = DataType::kInt8;
template <> inline constexpr DataType kDataTypeOf<int16_t> = DataType::kInt16;
template <> inline constexpr DataType kDataTypeOf<int32_t> = DataType::kInt32;
template <> inline constexpr DataType kDataTypeOf<int64_t> = DataType::kInt64;
template <> inline constexpr DataType kDataTypeOf<uint8_t> = DataType::kUint8;
template <> inline constexpr DataType kDataTypeOf<uint16_t> = DataType::kUint16;
template <> inline constexpr DataType kDataTypeOf<uint32_t> = DataType::kUint32;
template <> inline constexpr DataType kDataTypeOf<uint64_t> = DataType::kUint64;
// clang-format on

// What a graph's input, output or inner value holds.
struct ValueType {
  DataType element = DataType::kUndefined;
  bool sequence = false;  // A sequence of tensors rather than one tensor.
  bool optional = false;  // May hold nothing.
  // If set, a map from keys to elements, in place of a tensor.
  DataType key = DataType::kUndefined;

  bool is_map() const { return key != DataType::kUndefined; }
  bool is_tensor() const { return !sequence && !optional && !is_map(); }
  bool operator==(const ValueType&) const = default;
};

}  // namespace tenon
