#pragma once

#include "core/common/status.h"
#include "core/graph/byte_source.h"

namespace tenon {

// The bytes of a model after ONNX's converter has brought it to `opset`. All of it is in memory.
absl::StatusOr<ByteSource> Upgrade(const ByteSource& model, int opset);

}  // namespace tenon
