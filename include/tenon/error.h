#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

namespace tenon {

enum class ErrorCode {
  kInvalidArgument,  // A feed, an output or an option is wrong for this model.
  kNotFound,         // A file is missing or cannot be read.
  kInvalidModel,     // The model is damaged or breaks the ONNX standard.
  kNotImplemented,   // The model is valid, but needs something that Tenon lacks.
  kOutOfMemory,      // The system refused memory.
  kMemoryLimit,      // A limit refused it. The error is a MemoryLimitError.
  kTimedOut,         // The request would fit, but others held the memory for too long.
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

// By how much a request, or the loading of a model, is over a limit.
struct Shortfall {
  size_t needed_bytes = 0;     // Besides the weights that are already resident.
  size_t available_bytes = 0;  // What those leave of the limit.
  // The greatest first dimension with which the same feeds would fit, or 0. Empty if the feeds have
  // no such dimension, or the need depends on their elements.
  std::optional<int64_t> largest_batch;
};

class MemoryLimitError : public Error, public Shortfall {
 public:
  MemoryLimitError(const std::string& message, const Shortfall& shortfall)
      : Error(ErrorCode::kMemoryLimit, message), Shortfall(shortfall) {}
};

}  // namespace tenon
