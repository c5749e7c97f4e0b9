// Attributes, from ONNX's messages.
#pragma once

#include <string_view>
#include <vector>

#include "core/common/status.h"
#include "core/graph/graph.h"
#include "core/graph/model_file.h"
#include "onnx/onnx_pb.h"

namespace tenon {

// `proto` must be part of `file`, and no graph. A sparse tensor is made dense.
absl::StatusOr<Attribute> DecodeAttribute(const onnx::AttributeProto& proto, ModelFile& file);
absl::Status EncodeAttribute(const Attribute& attribute, onnx::AttributeProto& proto);

// The attributes that Node::subgraphs stands for, in its order.
std::vector<std::string_view> SubgraphNames(std::string_view op_type);

// The value of a Constant node, in any of its forms.
absl::StatusOr<ConstantPtr> ConstantOf(const Node& node);

}  // namespace tenon
