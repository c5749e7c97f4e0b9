// Included ahead of every file in sanitizer builds. Abseil's and protobuf's classes change layout
// when they see a sanitizer, and would no longer match the prebuilt libraries.
#pragma once

#if __has_include(<absl/base/config.h>)  // Some targets do without Abseil.
#include <absl/base/config.h>
#endif

#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
