#include "onnxruntime_test/support/session_test.h"

#include <cstring>
#include <utility>

#include "core/graph/reader.h"
#include "onnxruntime_test/support/onnx_text.h"

namespace tenon::test {

SessionOptions Verified(SessionOptions options) {
  options.config[kVerifyPlansKey] = "1";
  return options;
}

InferenceSession Open(std::string_view text, const SessionOptions& options) {
  return InferenceSession(ModelFromText(text), Verified(options));
}

std::unique_ptr<Session> OpenInside(std::string_view text, const SessionOptions& options,
                                    std::unique_ptr<DeviceProvider> device) {
  const std::vector<std::byte> bytes = ModelFromText(text);
  return ValueOrThrow(
      Session::Create(ValueOrThrow(ReadModel(bytes)), Verified(options), std::move(device)));
}

std::unique_ptr<Session> OpenFileInside(const std::filesystem::path& path,
                                        const SessionOptions& options,
                                        std::unique_ptr<DeviceProvider> device) {
  return ValueOrThrow(
      Session::Create(ValueOrThrow(ReadModel(path)), Verified(options), std::move(device)));
}

std::vector<OrtValue> RunAll(Session& session, const NamedValues& feeds,
                             const RunControl& control) {
  const std::vector<ValueInfo>& outputs = session.interface().outputs();
  Request request = session.NewRequest();
  for (const auto& [name, value] : feeds) ThrowIfError(request.SetInput(name, value));
  for (const ValueInfo& output : outputs) ThrowIfError(request.SetOutput(output.name, {}));
  ThrowIfError(session.Run(request, control));
  std::vector<OrtValue> results;
  results.reserve(outputs.size());
  for (const ValueInfo& output : outputs)
    results.push_back(*ValueOrThrow(request.Result(output.name)));
  return results;
}

std::vector<std::string> OpsOfKind(const SequentialExecutionPlan& plan, StepKind kind) {
  std::vector<std::string> ops;
  for (const Step& step : plan.steps) {
    if (step.kind == kind) ops.push_back(step.node != nullptr ? step.node->op_type : "Copy");
  }
  return ops;
}

const ValuePlan& ValueNamed(const SequentialExecutionPlan& plan, std::string_view name) {
  return plan.values[plan.names.Find(name).value()];
}

testing::AssertionResult Identical(const OrtValue& a, const OrtValue& b) {
  testing::AssertionResult near = Near(a, b);
  if (!near || !a.is_tensor() || a.byte_size() == 0) return near;
  if (std::memcmp(a.data(), b.data(), a.byte_size()) == 0) return near;
  return testing::AssertionFailure() << "equal values, but not the same bits";
}

}  // namespace tenon::test
