#include "tenon/data_type.h"

#include <array>

namespace tenon {
namespace {

struct Description {
  std::string_view name;
  int bits;
};

// Indexed by ONNX's number. A type that Tenon lacks has a name, for messages, but no width.
constexpr auto kTypes = std::to_array<Description>({
    {"undefined", 0},      {"float", 32},       {"uint8", 8},          {"int8", 8},
    {"uint16", 16},        {"int16", 16},       {"int32", 32},         {"int64", 64},
    {"string", 64},        {"bool", 8},         {"float16", 16},       {"double", 64},
    {"uint32", 32},        {"uint64", 64},      {"complex64", 0},      {"complex128", 0},
    {"bfloat16", 16},      {"float8e4m3fn", 8}, {"float8e4m3fnuz", 8}, {"float8e5m2", 8},
    {"float8e5m2fnuz", 8}, {"uint4", 8},        {"int4", 8},           {"float4e2m1", 8},
    {"float8e8m0", 8},     {"uint2", 8},        {"int2", 8},
});

const Description& Describe(DataType type) {
  const auto number = static_cast<size_t>(type);
  return kTypes[number < kTypes.size() ? number : 0];
}

}  // namespace

std::string_view DataTypeName(DataType type) { return Describe(type).name; }

int BitsPerElement(DataType type) { return Describe(type).bits; }

}  // namespace tenon
