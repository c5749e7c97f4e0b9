// Sessions for tests. Every one of them runs the plan verifier.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "core/session/session.h"
#include "onnxruntime_test/support/kernel_test.h"
#include "tenon/logging.h"
#include "tenon/session.h"

namespace tenon::test {

SessionOptions Verified(SessionOptions options = {});

// From ONNX's textual syntax, through the public API.
InferenceSession Open(std::string_view text, const SessionOptions& options = {});

// The same, for tests that look inside.
std::unique_ptr<Session> OpenInside(std::string_view text, const SessionOptions& options = {},
                                    std::unique_ptr<DeviceProvider> device = nullptr);
std::unique_ptr<Session> OpenFileInside(const std::filesystem::path& path,
                                        const SessionOptions& options = {},
                                        std::unique_ptr<DeviceProvider> device = nullptr);

// All outputs. Throws on failure.
std::vector<OrtValue> RunAll(Session& session, const NamedValues& feeds,
                             const RunControl& control = {});

// The operators of the steps of one kind, in order. A copy is "Copy".
std::vector<std::string> OpsOfKind(const SequentialExecutionPlan& plan, StepKind kind);

// The first value of that name.
const ValuePlan& ValueNamed(const SequentialExecutionPlan& plan, std::string_view name);

inline OrtValue Floats(const Dims& shape, const std::vector<float>& values) {
  return MakeTensor<float>(shape, values);
}
inline OrtValue RandomFloats(const Dims& shape, uint32_t seed) {
  return RandomTensor(DataType::kFloat32, shape, seed);
}

// The same type, shape and bytes.
testing::AssertionResult Identical(const OrtValue& a, const OrtValue& b);

// Matches a callable that throws an Error with this code, and this text in its message.
inline auto Raises(ErrorCode code, const std::string& text) {
  return testing::Throws<Error>(
      testing::AllOf(testing::Property(&Error::code, code),
                     testing::Property(&Error::what, testing::HasSubstr(text))));
}

}  // namespace tenon::test
