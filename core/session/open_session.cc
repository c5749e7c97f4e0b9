#include "core/session/open_session.h"

#include <utility>

#include "core/graph/reader.h"
#include "core/session/step_reporter.h"

namespace tenon {
namespace {

template <typename Source>
absl::StatusOr<std::shared_ptr<Session>> Open(const Source& source, std::string_view name,
                                              const SessionOptions& options, SessionGroup* group) {
  const auto start = Profiler::Clock::now();
  TENON_ASSIGN_OR_RETURN(Model model, ReadModel(source));
  const auto read = Profiler::Clock::now();
  auto session = Session::Create(std::move(model), options, nullptr, group);
  TENON_RETURN_IF_ERROR(name.empty() ? session.status() : At(name, session.status()));

  std::shared_ptr<Profiler> profiler = group != nullptr ? group->profiler : nullptr;
  if (!profiler && !options.profile_file_prefix.empty()) {
    TENON_ASSIGN_OR_RETURN(profiler, Profiler::Create(options.profile_file_prefix, start));
  }
  if (profiler) {
    profiler->Record(name.empty() ? "model_loading_array" : "model_loading_uri", start, read);
    profiler->Record("session_initialization", read, Profiler::Clock::now());
    (*session)->set_profiler(std::move(profiler));
  }
  if constexpr (TENON_MEMORY_PROFILE) {
    (*session)->set_recorder(std::make_unique<MemoryRecorder>("."));
  }
  return *std::move(session);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Session>> OpenSession(const std::filesystem::path& model,
                                                     const SessionOptions& options,
                                                     SessionGroup* group) {
  return Open(model, model.native(), options, group);
}

absl::StatusOr<std::shared_ptr<Session>> OpenSession(std::span<const std::byte> model,
                                                     const SessionOptions& options) {
  return Open(model, "", options, nullptr);
}

absl::Status RunRequest(Session& session, Request& request, const RunOptions& options) {
  const auto run = [&](const RunOptions& chosen) {
    RunControl control;
    if (chosen.cancel) control.cancel = std::cref(chosen.cancel);  // A copy might allocate.
    if (chosen.on_step) control.on_step = StepReporter(session.runtime(), chosen.on_step);
    return session.Run(request, control, options);
  };
  Profiler* const profiler = session.profiler();
  const bool profiled = profiler != nullptr && profiler->recording();
  return profiled ? profiler->RecordRun(options, run) : run(options);
}

}  // namespace tenon
