#include "core/graph/upgrade.h"

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "onnx/checker.h"
#include "onnx/shape_inference/implementation.h"
#include "onnx/version_converter/convert.h"

namespace tenon {
namespace {

// Without the place in the converter's source.
absl::Status Refusal(std::string_view message) {
  constexpr std::string_view kStart = "failed: ";
  const size_t start = message.find(kStart);
  return NotImplemented(
      message.substr(start == std::string_view::npos ? 0 : start + kStart.size()));
}

// -1 if it is not known.
int RankOf(const onnx::GraphProto& graph, const std::string& name) {
  for (const auto* values : {&graph.input(), &graph.value_info(), &graph.output()}) {
    const auto found = std::ranges::find(*values, name, &onnx::ValueInfoProto::name);
    if (found != values->end() && found->type().tensor_type().has_shape())
      return found->type().tensor_type().shape().dim_size();
  }
  return -1;
}

// PRelu's vector of slopes went along the channels, and since opset 7 goes along the last axis. The
// converter overlooks that.
absl::Status AlignSlopes(onnx::GraphProto& graph) {
  onnx::GraphProto aligned;
  for (onnx::NodeProto node : graph.node()) {
    if (node.op_type() == "PRelu" && node.input_size() == 2 && node.output_size() == 1) {
      const int rank = RankOf(graph, node.input(0));
      if (rank < 0)
        return NotImplemented("the rank of PRelu's input \"", node.input(0), "\" is not known");
      if (rank > 2 && RankOf(graph, node.input(1)) == 1) {
        onnx::NodeProto& column = *aligned.add_node();
        column.set_op_type("Unsqueeze");
        column.add_input(node.input(1));
        column.add_output(node.output(0) + "/slopes");
        onnx::AttributeProto& axes = *column.add_attribute();
        axes.set_name("axes");
        axes.set_type(onnx::AttributeProto::INTS);
        for (int axis = 1; axis < rank - 1; ++axis) axes.add_ints(axis);
        node.set_input(1, column.output(0));
      }
    }
    *aligned.add_node() = node;
  }
  graph.mutable_node()->Swap(aligned.mutable_node());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ByteSource> Upgrade(const ByteSource& model, int opset) {
  const auto bytes = std::make_shared<std::string>(model.size, '\0');
  TENON_RETURN_IF_ERROR(model.read(0, std::as_writable_bytes(std::span(*bytes))));
  onnx::ModelProto proto;
  if (!proto.ParseFromString(*bytes)) return InvalidModel("it is over protobuf's limit of 2 GiB");
  try {
    onnx::checker::check_model(proto);  // The converter trusts its input.
    onnx::shape_inference::InferShapes(proto);
    TENON_RETURN_IF_ERROR(AlignSlopes(*proto.mutable_graph()));
    *bytes = onnx::version_conversion::ConvertVersion(proto, opset).SerializeAsString();
  } catch (const onnx::checker::ValidationError& error) {
    return InvalidModel(error.what());
  } catch (const std::logic_error& error) {
    return Refusal(error.what());
  } catch (const std::runtime_error& error) {
    return Refusal(error.what());
  }
  return ByteSource{bytes->size(), [bytes](size_t offset, std::span<std::byte> out) {
                      return ByteSource::Borrow(std::as_bytes(std::span(*bytes))).read(offset, out);
                    }};
}

}  // namespace tenon
