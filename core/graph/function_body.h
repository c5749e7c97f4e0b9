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

// `statements` are in ONNX's textual syntax, of opset 23. They make y0, y1 and so on from x0 to
// the last of `inputs`, which the node may omit.
absl::StatusOr<std::vector<Node>> InlineText(Model& model, const Node& node, int inputs,
                                             std::string_view statements);

}  // namespace tenon
