#include "core/framework/feed_outline.h"

#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"

namespace tenon {
namespace {

// Calls `visit(input, axis)` with each dimension that is declared without a size.
template <typename Visit>
void ForEachFree(std::span<const ValueInfo> inputs, Visit visit) {
  for (size_t input = 0; input < inputs.size(); ++input) {
    const auto& shape = inputs[input].shape;
    for (int axis = 0; shape && axis < std::ssize(*shape); ++axis) {
      if (!(*shape)[axis].size) visit(input, axis);
    }
  }
}

std::string Position(const ValueInfo& input, size_t axis) {
  return absl::StrCat(input.name, "[", axis, "]");
}

}  // namespace

std::string DimensionKey(const ValueInfo& input, size_t axis) {
  const std::string& name = (*input.shape)[axis].name;
  return name.empty() ? Position(input, axis) : name;
}

absl::StatusOr<std::string> FindDimension(std::span<const ValueInfo> inputs,
                                          std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  std::set<std::string> all;
  std::set<std::string> equal;
  std::set<std::string> longer;
  ForEachFree(inputs, [&](size_t input, int axis) {
    const std::string key = DimensionKey(inputs[input], axis);
    all.insert(key);
    if (absl::EqualsIgnoreCase(key, text) || text == Position(inputs[input], axis))
      equal.insert(key);
    if (!text.empty() && absl::StartsWithIgnoreCase(key, text)) longer.insert(key);
  });
  if (all.contains(std::string(text))) return std::string(text);
  const std::set<std::string>& matches = equal.empty() ? longer : equal;
  if (matches.size() == 1) return *matches.begin();
  if (matches.size() > 1) {
    return InvalidArgument("\"", text, "\" could be ", absl::StrJoin(matches, " or "));
  }
  return InvalidArgument("no input has a free dimension \"", text, "\"; the model has ",
                         all.empty() ? "none" : absl::StrJoin(all, ", "));
}

std::vector<FeedAxis> AxesOf(std::span<const ValueInfo> inputs, const FeedOutline& feeds,
                             std::string_view key) {
  std::vector<FeedAxis> axes;
  ForEachFree(inputs, [&](size_t input, int axis) {
    if (feeds[input] && DimensionKey(inputs[input], axis) == key) axes.push_back({input, axis});
  });
  return axes;
}

std::vector<FeedAxis> BatchAxes(std::span<const ValueInfo> inputs, const FeedOutline& feeds) {
  std::vector<FeedAxis> axes;
  std::string key;
  int64_t batch = 0;
  ForEachFree(inputs, [&](size_t input, int axis) {
    if (!feeds[input] || axis != 0 || !key.empty()) return;
    key = DimensionKey(inputs[input], 0);
    batch = feeds[input]->shape[0];
  });
  // Exporters often give each input's batch a name of its own, or none.
  ForEachFree(inputs, [&](size_t input, int axis) {
    if (feeds[input] && feeds[input]->shape[axis] == batch &&
        (axis == 0 || DimensionKey(inputs[input], axis) == key)) {
      axes.push_back({input, axis});
    }
  });
  return key.empty() ? std::vector<FeedAxis>() : axes;
}

absl::StatusOr<FeedOutline> Resized(FeedOutline feeds, std::span<const FeedAxis> axes,
                                    int64_t size) {
  for (const auto [input, axis] : axes) {
    Dims shape = feeds[input]->shape;
    shape[axis] = size;
    TENON_RETURN_IF_ERROR(ByteSize(feeds[input]->type, shape).status());
    feeds[input] = Tensor::Dense(feeds[input]->type, shape);
  }
  return feeds;
}

FeedOutline TypicalFeeds(std::span<const ValueInfo> inputs) {
  constexpr int64_t kLength = 128;
  std::map<std::string, int64_t> sizes;
  FeedOutline feeds(inputs.size());
  for (size_t input = 0; input < inputs.size(); ++input) {
    const ValueInfo& info = inputs[input];
    if (!info.shape || !info.type.is_tensor() || std::ssize(*info.shape) > kMaxRank) continue;
    Dims shape;
    for (const Dimension& dimension : *info.shape) {
      const int64_t guess = shape.empty() && info.shape->size() > 1 ? 1 : kLength;
      shape.push_back(dimension.size
                          ? *dimension.size
                          : sizes.emplace(DimensionKey(info, shape.size()), guess).first->second);
    }
    if (ByteSize(info.type.element, shape).ok())
      feeds[input] = Tensor::Dense(info.type.element, shape);
  }
  return feeds;
}

}  // namespace tenon
