#include "core/common/status.h"

#include <algorithm>
#include <array>
#include <string>

#include "core/common/error_status.h"

namespace tenon {
namespace {

struct CodePair {
  absl::StatusCode inner;
  ErrorCode outer;
};
constexpr std::array<CodePair, 8> kCodes = {{
    {absl::StatusCode::kInvalidArgument, ErrorCode::kInvalidArgument},
    {absl::StatusCode::kNotFound, ErrorCode::kNotFound},
    {absl::StatusCode::kPermissionDenied, ErrorCode::kNotFound},
    {absl::StatusCode::kDataLoss, ErrorCode::kInvalidModel},
    {absl::StatusCode::kUnimplemented, ErrorCode::kNotImplemented},
    {absl::StatusCode::kResourceExhausted, ErrorCode::kOutOfMemory},
    {absl::StatusCode::kCancelled, ErrorCode::kCancelled},
    {absl::StatusCode::kUnavailable, ErrorCode::kUnavailable},
}};

ErrorCode PublicCode(absl::StatusCode code) {
  const auto* const found = std::ranges::find(kCodes, code, &CodePair::inner);
  return found == kCodes.end() ? ErrorCode::kInternal : found->outer;
}

}  // namespace

absl::Status At(std::string_view place, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(place, ": ", status.message())};
}

absl::Status StatusOf(const Error& error) {
  const auto* const found = std::ranges::find(kCodes, error.code(), &CodePair::outer);
  return {found == kCodes.end() ? absl::StatusCode::kInternal : found->inner, error.what()};
}

void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw Error(PublicCode(status.code()), std::string(status.message()));
}

}  // namespace tenon
