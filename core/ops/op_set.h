#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "core/ops/registry.h"

namespace tenon {

// The operators that one session knows: Tenon's own, and those that its caller adds. Rewrites use
// the registry instead, so they never fold or fuse an added one.
class OpSet {
 public:
  using Factory = std::function<absl::StatusOr<std::unique_ptr<Op>>(const Node&)>;

  absl::Status Add(const std::string& op_type, Factory factory) {
    if (IsCustom(op_type)) return InvalidArgument("is defined twice");
    if (Has(op_type) || op_type == "Constant") return InvalidArgument("is one of Tenon's own");
    custom_.emplace(op_type, std::move(factory));
    return absl::OkStatus();
  }

  bool IsCustom(std::string_view op_type) const { return custom_.contains(op_type); }

  bool Has(std::string_view op_type) const {
    return op_type == "If" || op_type == "Loop" || HasOp(op_type) || IsCustom(op_type);
  }

  // Not for If and Loop.
  absl::StatusOr<std::unique_ptr<Op>> Make(const Node& node) const {
    const auto found = custom_.find(node.op_type);
    return found == custom_.end() ? MakeOp(node) : found->second(node);
  }

 private:
  std::map<std::string, Factory, std::less<>> custom_;
};

}  // namespace tenon
