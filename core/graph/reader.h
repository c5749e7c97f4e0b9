// From an .onnx file to a Model.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include "core/common/status.h"
#include "core/graph/graph.h"

namespace tenon {

// The versions of the default domain that a model may import. ONNX's converter upgrades older ones.
inline constexpr int kMinOpset = 7;
inline constexpr int kMaxOpset = 27;

// How deep subgraphs and calls of local functions may nest, taken together.
inline constexpr int kMaxNesting = 64;

// The most nodes, counting those of subgraphs and of each call of a local function.
inline constexpr int64_t kMaxNodes = 2'000'000;

// The most memory that the inlined bodies of local functions may take: about half a million nodes.
inline constexpr size_t kMaxInlinedBytes = size_t{256} << 20;

// In the result, nodes are in order, local functions are inlined, and initializers and Constant
// nodes have become constants. Large ones stay in their files until they are read. Operators are
// not looked at, and only inputs and constants have types: the rest is Optimize's work.
//
// A failure's message starts with the path.
absl::StatusOr<Model> ReadModel(const std::filesystem::path& path);

// `bytes` must outlive the model's constants. A model with external data is refused.
absl::StatusOr<Model> ReadModel(std::span<const std::byte> bytes);

}  // namespace tenon
