#pragma once

#include "tenon/session.h"

namespace tenon {

// Runs a request once, and returns a binding that repeats it into that run's output tensors: the
// way of running that makes no heap allocation.
inline IoBinding RunAndBind(const InferenceSession& session, const NamedValues& feeds) {
  IoBinding binding(session);
  for (const auto& [name, value] : feeds) binding.BindInput(name, value);
  for (const ValueInfo& output : session.outputs()) binding.BindOutput(output.name);
  session.Run(binding);
  for (const ValueInfo& output : session.outputs()) {
    if (!output.type.is_tensor() || output.type.element == DataType::kString) continue;
    binding.BindOutput(output.name, binding.output(output.name));
  }
  return binding;
}

}  // namespace tenon
