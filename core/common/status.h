// Failures travel as absl::Status, and become tenon::Error at the edge of the API.
#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace tenon {

// A request's shapes or values do not suit the model.
template <typename... Parts>
[[gnu::cold]] absl::Status InvalidArgument(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// The file is damaged or breaks the standard.
template <typename... Parts>
[[gnu::cold]] absl::Status InvalidModel(const Parts&... parts) {
  return absl::DataLossError(absl::StrCat(parts...));
}

// The file is valid, but Tenon or this provider cannot run it.
template <typename... Parts>
[[gnu::cold]] absl::Status NotImplemented(const Parts&... parts) {
  return absl::UnimplementedError(absl::StrCat(parts...));
}

// Puts "place: " in front of a failure's message.
absl::Status At(std::string_view place, const absl::Status& status);

void ThrowIfError(const absl::Status& status);

template <typename T>
T ValueOrThrow(absl::StatusOr<T> result) {
  ThrowIfError(result.status());
  return *std::move(result);
}

}  // namespace tenon

#define TENON_RETURN_IF_ERROR(expression)                                          \
  do {                                                                             \
    if (absl::Status tenon_status = (expression); !tenon_status.ok()) [[unlikely]] \
      return tenon_status;                                                         \
  } while (false)

#define TENON_ASSIGN_OR_RETURN(target, expression) \
  TENON_ASSIGN_THROUGH(TENON_JOIN(tenon_result_, __LINE__), target, expression)

#define TENON_ASSIGN_THROUGH(result, target, expression) \
  auto result = (expression);                            \
  if (!result.ok()) [[unlikely]]                         \
    return std::move(result).status();                   \
  target = *std::move(result)
#define TENON_JOIN(a, b) TENON_JOIN_EXPANDED(a, b)
#define TENON_JOIN_EXPANDED(a, b) a##b
