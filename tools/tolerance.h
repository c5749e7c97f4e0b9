// How far a result may be from the expected one, and the files that say so. Functions here throw
// tenon::Error.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "tools/test_case.h"

namespace tenon {

// A float passes when |actual - expected| <= absolute + relative * |expected|.
struct Tolerance {
  double absolute = 1e-3;
  double relative = 1e-3;
  bool clamp_to_pixels = false;  // Actual floats are first clamped to [0, 255].
};

// `fallback`, with whatever the config.txt beside the case's model sets.
Tolerance ReadTolerance(const TestCase& test_case, Tolerance fallback = {});

// The tolerances of a whole suite, with exceptions by the name of a case's folder.
class SuiteTolerances {
 public:
  explicit SuiteTolerances(Tolerance common = {}) : common_(common) {}

  // Reads a file like ONNX Runtime's onnx_backend_test_series_overrides.jsonc.
  static SuiteTolerances Read(const std::filesystem::path& file);

  Tolerance For(const TestCase& test_case) const;

 private:
  Tolerance common_;
  std::map<std::string, double> absolute_;
  std::map<std::string, double> relative_;
};

}  // namespace tenon
