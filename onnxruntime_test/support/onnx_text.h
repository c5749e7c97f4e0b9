#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace tenon::test {

// The bytes of a model written in ONNX's textual syntax. Without a header, it gets IR version 10
// and opset 21. Throws on a syntax error. For example:
//
//   g (float[N,2] x) => (float[N,2] y) <float[2] bias = {1, 2}> { y = Add(x, bias) }
std::vector<std::byte> ModelFromText(std::string_view text);

}  // namespace tenon::test
