// The public API: where statuses become exceptions.
#include <utility>

#include "core/session/guarded.h"
#include "core/session/open_session.h"
#include "tenon/session.h"

namespace tenon {

InferenceSession::InferenceSession(const std::filesystem::path& model,
                                   const SessionOptions& options)
    : session_(Guarded([&] { return ValueOrThrow(OpenSession(model, options)); })) {}

InferenceSession::InferenceSession(std::span<const std::byte> model, const SessionOptions& options)
    : session_(Guarded([&] { return ValueOrThrow(OpenSession(model, options)); })) {}

InferenceSession::InferenceSession(InferenceSession&&) noexcept = default;
InferenceSession& InferenceSession::operator=(InferenceSession&&) noexcept = default;
InferenceSession::~InferenceSession() = default;

const std::vector<ValueInfo>& InferenceSession::inputs() const {
  return session_->interface().required_inputs();
}
const std::vector<ValueInfo>& InferenceSession::overridable_initializers() const {
  return session_->interface().overridable_inputs();
}
const std::vector<ValueInfo>& InferenceSession::outputs() const {
  return session_->interface().outputs();
}
const ModelMetadata& InferenceSession::metadata() const { return session_->interface().metadata(); }

std::vector<OrtValue> InferenceSession::Run(const NamedValues& feeds,
                                            const std::vector<std::string>& outputs,
                                            const RunOptions& options) const {
  return Guarded([&] {
    std::vector<std::string_view> names(outputs.begin(), outputs.end());
    if (names.empty()) names = session_->OutputsBesides(StateAccess::Of(options.state));
    Request request = session_->NewRequest();
    for (const auto& [name, value] : feeds) ThrowIfError(request.SetInput(name, value));
    for (const std::string_view name : names) ThrowIfError(request.SetOutput(name, {}));
    ThrowIfError(RunRequest(*session_, request, options));

    std::vector<OrtValue> results;
    results.reserve(names.size());
    for (const std::string_view name : names)
      results.push_back(*ValueOrThrow(request.Result(name)));
    return results;
  });
}

MemoryPlan InferenceSession::Plan(const NamedShapes& shapes, const PlanDetails& details) const {
  return Guarded([&] { return ValueOrThrow(session_->Plan(shapes, details)); });
}

std::string InferenceSession::PlanPage(const NamedShapes& shapes,
                                       const PlanDetails& details) const {
  return Guarded(
      [&] { return ValueOrThrow(session_->Foresee(shapes, details)).Page(metadata().graph_name); });
}

int64_t InferenceSession::Largest(std::string_view dimension, size_t bytes,
                                  const NamedShapes& shapes, const PlanDetails& details) const {
  return Guarded(
      [&] { return ValueOrThrow(session_->Largest(dimension, bytes, shapes, details)); });
}

State InferenceSession::CreateState(const StateOptions& options) const {
  return Guarded(
      [&] { return StateAccess::Wrap(ValueOrThrow(session_->CreateState(options, session_))); });
}

MemoryStats InferenceSession::memory_stats() const { return session_->Stats(); }

void InferenceSession::Trim() const { session_->Trim(); }

std::filesystem::path InferenceSession::EndProfiling() const {
  Profiler* const profiler = session_->profiler();
  return profiler == nullptr ? std::filesystem::path() : ValueOrThrow(profiler->End());
}

struct IoBinding::Impl {
  std::shared_ptr<Session> session;
  Request request = session->NewRequest();
};

void InferenceSession::Run(IoBinding& binding, const RunOptions& options) const {
  if (binding.impl_->session != session_) {
    throw Error(ErrorCode::kInvalidArgument, "the IoBinding belongs to another session");
  }
  Guarded([&] { ThrowIfError(RunRequest(*session_, binding.impl_->request, options)); });
}

IoBinding::IoBinding(const InferenceSession& session) : impl_(new Impl{session.session_}) {}
IoBinding::IoBinding(IoBinding&&) noexcept = default;
IoBinding& IoBinding::operator=(IoBinding&&) noexcept = default;
IoBinding::~IoBinding() = default;

void IoBinding::BindInput(std::string_view name, OrtValue value) {
  ThrowIfError(impl_->request.SetInput(name, std::move(value)));
}

void IoBinding::BindOutput(std::string_view name, OrtValue tensor) {
  if (!tensor.is_tensor())
    ThrowIfError(InvalidArgument("output \"", name, "\" was given no tensor"));
  const Memory memory = tensor.memory();
  ThrowIfError(impl_->request.SetOutput(name, {.memory = memory, .tensor = std::move(tensor)}));
}

void IoBinding::BindOutput(std::string_view name, OutputAllocator allocator, Memory memory) {
  ThrowIfError(
      impl_->request.SetOutput(name, {.memory = memory, .allocator = std::move(allocator)}));
}

void IoBinding::BindOutput(std::string_view name, Memory memory) {
  ThrowIfError(impl_->request.SetOutput(name, {.memory = memory}));
}

const OrtValue& IoBinding::output(std::string_view name) const {
  return *ValueOrThrow(impl_->request.Result(name));
}

}  // namespace tenon
