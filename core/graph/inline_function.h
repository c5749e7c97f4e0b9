// The reader's way with local functions, for a model that has been read.
#pragma once

#include <vector>

#include "core/common/status.h"
#include "core/graph/graph.h"
#include "onnx/onnx_pb.h"

namespace tenon {

// `call` has the attributes of `node`, and as many inputs and outputs.
absl::StatusOr<std::vector<Node>> InlineFunction(Model& model, const onnx::FunctionProto& function,
                                                 const onnx::NodeProto& call, const Node& node);

}  // namespace tenon
