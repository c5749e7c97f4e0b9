#include "onnxruntime_test/support/onnx_text.h"

#include <span>
#include <stdexcept>
#include <string>

#include "onnx/defs/parser.h"

namespace tenon::test {

std::vector<std::byte> ModelFromText(std::string_view text) {
  onnx::ModelProto model;
  const auto status = onnx::OnnxParser::Parse(model, std::string(text).c_str());
  if (!status.IsOK()) throw std::invalid_argument(status.ErrorMessage());
  if (!model.has_ir_version()) model.set_ir_version(10);
  if (model.opset_import().empty()) model.add_opset_import()->set_version(21);

  const std::string serialized = model.SerializeAsString();
  const auto bytes = std::as_bytes(std::span(serialized));
  return {bytes.begin(), bytes.end()};
}

}  // namespace tenon::test
