// Compares results with expected ones. Each function describes the first difference, and returns
// an empty string if there is none.
#pragma once

#include <string>

#include "tenon/session.h"
#include "tools/tolerance.h"

namespace tenon {

// Floats must be within the tolerance; a NaN matches a NaN, and an infinity only itself. Other
// elements, types and shapes must be equal. Both values must be on the host.
std::string Difference(const OrtValue& actual, const OrtValue& expected,
                       const Tolerance& tolerance);

// Against the rank and the fixed dimensions that the model declares.
std::string DifferenceFromDeclared(const OrtValue& actual, const ValueInfo& declared);

// Runs the session for the outputs in `expected`, and checks each in both ways. Throws what the
// run throws. Expecting nothing is a difference, since it would check nothing.
std::string RunAndCompare(const InferenceSession& session, const NamedValues& inputs,
                          const NamedValues& expected, const Tolerance& tolerance);

}  // namespace tenon
