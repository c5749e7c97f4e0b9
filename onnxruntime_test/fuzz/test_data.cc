#include "core/graph/test_data.h"

#include "onnxruntime_test/fuzz/fuzz.h"

namespace tenon::fuzz {
namespace {

void Check(const StoredValue& value) {
  if (value.kind == StoredValue::Kind::kTensor) Require(value.tensors.size() == 1);
  if (value.kind == StoredValue::Kind::kMap) {
    Require(value.tensors.size() == 2 && value.tensors[0]->shape() == value.tensors[1]->shape());
  }
  for (const ConstantPtr& tensor : value.tensors) ReadEnds(*tensor);
}

}  // namespace

// A file does not say what it holds, so it is read as each kind.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::filesystem::path file = Save("input_0.pb", AsText(data, size));
  for (const ValueType& type : {ValueType{}, ValueType{.sequence = true},
                                ValueType{.optional = true}, ValueType{.key = DataType::kInt64}}) {
    if (const auto value = ReadValueFile(file, type); value.ok()) Check(*value);
  }
  if (const auto values = ReadValueListFile(file); values.ok()) {
    std::ranges::for_each(*values, Check);
  }
  ReadModelOutline(file);
  return 0;
}

}  // namespace tenon::fuzz
