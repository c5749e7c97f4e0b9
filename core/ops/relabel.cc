#include "core/ops/relabel.h"

#include <algorithm>
#include <array>

#include "absl/strings/match.h"

namespace tenon {

RelabelOp::RelabelOp(NodeReader& node)
    : StridedReadOp({.aliasing = Aliasing::kView}),
      from_(node.Require<std::string>("from")),
      to_(node.Require<std::string>("to")) {
  const auto repeats = [&](char label) { return std::ranges::count(to_, label) > 1; };
  if (std::ranges::count(from_, '.') > 1 || std::ranges::any_of(to_, repeats)) {
    node.Fail(InvalidModel("cannot relabel \"", from_, "\" as \"", to_, "\""));
  }
}

absl::StatusOr<StridedRead> RelabelOp::Apply(const Tensor& input) const {
  const auto misfit = [&] {
    return InvalidArgument("shape ", input.shape, " does not suit the labels \"", from_,
                           "\" and \"", to_, "\"");
  };
  const bool has_ellipsis = absl::StrContains(from_, '.');
  const int64_t spanned = input.rank() - std::ssize(from_) + (has_ellipsis ? 1 : 0);
  if (has_ellipsis ? spanned < 0 : spanned != 0) return misfit();
  std::array<char, kMaxRank> labels = {};
  for (char* next = labels.data(); const char label : from_)
    next = std::fill_n(next, label == '.' ? spanned : 1, label);

  StridedRead read;
  for (const char label : to_) {
    const int before = read.shape.size();
    for (int axis = 0; axis < input.rank(); ++axis) {
      if (labels[axis] != label) continue;
      if (label == '.' || read.shape.size() == before) {
        read.shape.push_back(input.shape[axis]);
        read.view.strides.push_back(0);
      }
      if (read.shape.back() != input.shape[axis]) return misfit();
      read.view.strides.back() += input.strides[axis];
    }
    if (label == '.' || read.shape.size() > before) continue;
    read.shape.push_back(1);
    read.view.strides.push_back(1);
  }
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (input.shape[axis] != 1 && !absl::StrContains(to_, labels[axis])) return misfit();
  }
  return read;
}

absl::Status RelabelOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_ASSIGN_OR_RETURN(const StridedRead read, Apply(inputs[0]));
  outputs[0] = read.shape;
  return absl::OkStatus();
}

StridedView RelabelOp::View(Args inputs, const Dims& /*shape*/) const {
  return Apply(inputs[0])->view;
}

}  // namespace tenon
