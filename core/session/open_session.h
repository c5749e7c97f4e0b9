// Sessions as the options have them, with their profile and their callbacks.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include "core/session/session.h"

namespace tenon {

absl::StatusOr<std::shared_ptr<Session>> OpenSession(const std::filesystem::path& model,
                                                     const SessionOptions& options,
                                                     SessionGroup* group = nullptr);
absl::StatusOr<std::shared_ptr<Session>> OpenSession(std::span<const std::byte> model,
                                                     const SessionOptions& options);

absl::Status RunRequest(Session& session, Request& request, const RunOptions& options);

}  // namespace tenon
