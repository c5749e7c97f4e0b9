#pragma once

#include <stdexcept>
#include <string>

namespace tenon {

enum class ErrorCode {
  kInvalidArgument,  // A feed, an output or an option is wrong for this model.
  kNotFound,         // A file is missing or cannot be read.
  kInvalidModel,     // The model is damaged or breaks the ONNX standard.
  kNotImplemented,   // The model is valid, but needs something that Tenon lacks.
  kOutOfMemory,
  kCancelled,
  kUnavailable,  // A provider's library, driver or device is missing.
  kInternal,
};

// What every function of the API throws. `what()` names the place, the fact and any way out.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace tenon
