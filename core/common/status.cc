#include "core/common/status.h"

#include <string>

#include "tenon/error.h"

namespace tenon {
namespace {

ErrorCode PublicCode(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
      return ErrorCode::kInvalidArgument;
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kPermissionDenied:
      return ErrorCode::kNotFound;
    case absl::StatusCode::kDataLoss:
      return ErrorCode::kInvalidModel;
    case absl::StatusCode::kUnimplemented:
      return ErrorCode::kNotImplemented;
    case absl::StatusCode::kResourceExhausted:
      return ErrorCode::kOutOfMemory;
    case absl::StatusCode::kCancelled:
      return ErrorCode::kCancelled;
    case absl::StatusCode::kUnavailable:
      return ErrorCode::kUnavailable;
    default:
      return ErrorCode::kInternal;
  }
}

}  // namespace

absl::Status At(std::string_view place, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(place, ": ", status.message())};
}

void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw Error(PublicCode(status.code()), std::string(status.message()));
}

}  // namespace tenon
