// A request's feeds as far as they are known before it is made.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/common/status.h"
#include "core/common/tensor.h"
#include "tenon/model_info.h"

namespace tenon {

// For each input: nothing, a tensor without data, or one with its elements on the host.
using FeedOutline = std::vector<std::optional<Tensor>>;

// What a free dimension of an input goes by: its name or, without one, "pixels[0]".
std::string DimensionKey(const ValueInfo& input, size_t axis);

// The key that `text` stands for: itself, a position such as "pixels[0]", or the start of one key
// only, in any case.
absl::StatusOr<std::string> FindDimension(std::span<const ValueInfo> inputs, std::string_view text);

struct FeedAxis {
  size_t input;
  int axis;
};

// Where the feeds have the dimension `key`.
std::vector<FeedAxis> AxesOf(std::span<const ValueInfo> inputs, const FeedOutline& feeds,
                             std::string_view key);

// The first axis of the first feed in which that is free, and the axes that go with it.
std::vector<FeedAxis> BatchAxes(std::span<const ValueInfo> inputs, const FeedOutline& feeds);

// A feed that changes loses its elements.
absl::StatusOr<FeedOutline> Resized(FeedOutline feeds, std::span<const FeedAxis> axes,
                                    int64_t size);

// Shapes that a request might well have, for a guess at the sizes of values.
FeedOutline TypicalFeeds(std::span<const ValueInfo> inputs);

}  // namespace tenon
