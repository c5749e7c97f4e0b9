#pragma once

#include <span>

#include "core/framework/kernel.h"
#include "core/ops/text.h"

namespace tenon::cpu {

// JPEG, PNG and WebP. As ONNX has it, a damaged file gives an empty image.
absl::Status DecodeImage(const ImageDecoderOp& op, std::span<const OrtValue> inputs,
                         std::span<OrtValue> outputs, HostAllocator allocate);

}  // namespace tenon::cpu
