#include <span>
#include <variant>

#include "core/graph/reader.h"
#include "onnxruntime_test/fuzz/fuzz.h"

namespace tenon::fuzz {
namespace {

// Every value is made once, and before it is read.
void Check(const Model& model, const Graph& graph, std::vector<bool>& made) {
  const auto is_ready = [&](ValueId id) { return made.at(id) || model.values[id].constant; };
  for (const ValueId id : graph.inputs) made.at(id) = true;
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) Require(id == kOmitted || is_ready(id));
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* constant = std::get_if<ConstantPtr>(&attribute)) ReadEnds(**constant);
    }
    for (const Graph& subgraph : node.subgraphs) Check(model, subgraph, made);
    for (const ValueId id : node.outputs) {
      if (id == kOmitted) continue;
      Require(!is_ready(id));
      made[id] = true;
    }
  }
  Require(std::ranges::all_of(graph.outputs, is_ready));
}

// Only a model in a file can have external data, but that way is far slower.
absl::StatusOr<Model> Read(std::string_view bytes) {
  if (bytes.find("location") == std::string_view::npos) {
    return ReadModel(std::as_bytes(std::span(bytes)));
  }
  static const std::filesystem::path weights = Save("weights.bin", std::string(4096, '\1'));
  return ReadModel(Save("model.onnx", bytes));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const absl::StatusOr<Model> model = Read(AsText(data, size));
  if (!model.ok()) return 0;
  std::vector<bool> made(model->values.size());
  Check(*model, model->graph, made);
  for (const Value& value : model->values) {
    if (value.constant) ReadEnds(*value.constant);
  }
  for (const auto& [id, constant] : model->defaults) ReadEnds(*constant);
  return 0;
}

}  // namespace tenon::fuzz
