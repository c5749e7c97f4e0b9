// The nodes that stand for one whose operator is defined by others.
#pragma once

#include <string_view>
#include <vector>

#include "core/common/status.h"
#include "core/graph/graph.h"

namespace tenon {

// Whether ONNX defines the node's operator by a function. The first call loads ONNX's schemas.
bool HasStandardBody(const Node& node);

// In both, the node's inputs must have types, and the last nodes of the result make its outputs.
absl::StatusOr<std::vector<Node>> InlineStandardBody(Model& model, const Node& node);

// `statements` are in ONNX's textual syntax, of opset 23. They make the node's outputs, y0, y1 and
// so on, from its inputs, x0, x1 and so on.
absl::StatusOr<std::vector<Node>> InlineText(Model& model, const Node& node,
                                             std::string_view statements);

}  // namespace tenon
