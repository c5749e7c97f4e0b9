#include "core/common/status.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

#include "absl/strings/cord.h"
#include "core/common/error_status.h"

namespace tenon {
namespace {

struct CodePair {
  absl::StatusCode inner;
  ErrorCode outer;
};
constexpr std::array<CodePair, 9> kCodes = {{
    {absl::StatusCode::kInvalidArgument, ErrorCode::kInvalidArgument},
    {absl::StatusCode::kNotFound, ErrorCode::kNotFound},
    {absl::StatusCode::kPermissionDenied, ErrorCode::kNotFound},
    {absl::StatusCode::kDataLoss, ErrorCode::kInvalidModel},
    {absl::StatusCode::kUnimplemented, ErrorCode::kNotImplemented},
    {absl::StatusCode::kResourceExhausted, ErrorCode::kOutOfMemory},
    {absl::StatusCode::kDeadlineExceeded, ErrorCode::kTimedOut},
    {absl::StatusCode::kCancelled, ErrorCode::kCancelled},
    {absl::StatusCode::kUnavailable, ErrorCode::kUnavailable},
}};

constexpr std::string_view kShortfallKey = "tenon.Shortfall";

ErrorCode PublicCode(absl::StatusCode code) {
  const auto* const found = std::ranges::find(kCodes, code, &CodePair::inner);
  return found == kCodes.end() ? ErrorCode::kInternal : found->outer;
}

}  // namespace

absl::Status At(std::string_view place, const absl::Status& status) {
  if (status.ok()) return status;
  const std::string message = absl::StrCat(place, ": ", status.message());
  const std::optional<Shortfall> shortfall = ShortfallOf(status);
  return shortfall ? OverLimit(message, *shortfall) : absl::Status(status.code(), message);
}

absl::Status OverLimit(std::string_view message, const Shortfall& shortfall) {
  absl::Status status = absl::ResourceExhaustedError(message);
  const std::string_view bytes(reinterpret_cast<const char*>(&shortfall), sizeof(shortfall));
  status.SetPayload(kShortfallKey, absl::Cord(bytes));
  return status;
}

std::optional<Shortfall> ShortfallOf(const absl::Status& status) {
  const std::optional<absl::Cord> bytes = status.GetPayload(kShortfallKey);
  if (!bytes) return std::nullopt;
  Shortfall shortfall;
  std::memcpy(&shortfall, std::string(*bytes).data(), sizeof(shortfall));
  return shortfall;
}

absl::Status StatusOf(const Error& error) {
  if (const auto* refusal = dynamic_cast<const MemoryLimitError*>(&error)) {
    return OverLimit(error.what(), *refusal);
  }
  const auto* const found = std::ranges::find(kCodes, error.code(), &CodePair::outer);
  return {found == kCodes.end() ? absl::StatusCode::kInternal : found->inner, error.what()};
}

void ThrowIfError(const absl::Status& status) {
  if (status.ok()) return;
  const std::string message(status.message());
  if (const auto shortfall = ShortfallOf(status)) throw MemoryLimitError(message, *shortfall);
  throw Error(PublicCode(status.code()), message);
}

}  // namespace tenon
