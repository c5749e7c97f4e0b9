#pragma once

#include <string_view>

#include "absl/strings/str_cat.h"
#include "tenon/logging.h"

namespace tenon {

bool IsLogged(Severity severity);
void WriteLog(Severity severity, std::string_view message);

template <typename... Parts>
void Log(Severity severity, const Parts&... parts) {
  if (IsLogged(severity)) WriteLog(severity, absl::StrCat(parts...));
}

}  // namespace tenon
