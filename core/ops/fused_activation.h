#pragma once

#include <string>

#include "core/ops/node_reader.h"

namespace tenon {

// What tenon.FusedMatMul and tenon.FusedConv apply to each element after the bias.
enum class FusedActivation { kNone, kRelu, kGelu, kGeluTanh };

inline FusedActivation ReadFusedActivation(NodeReader& node) {
  const std::string name = node.String("activation", "");
  if (name == "Relu") return FusedActivation::kRelu;
  if (name == "Gelu") return FusedActivation::kGelu;
  if (name == "GeluTanh") return FusedActivation::kGeluTanh;
  if (!name.empty()) {
    node.Fail(InvalidModel("activation \"", name, "\" is not Relu, Gelu or GeluTanh"));
  }
  return FusedActivation::kNone;
}

}  // namespace tenon
