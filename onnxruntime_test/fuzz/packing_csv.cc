#include "tools/cli/packing_csv.h"

#include <stdexcept>
#include <tuple>

#include "onnxruntime_test/fuzz/fuzz.h"

namespace tenon::fuzz {

// What is accepted must come back the same from a file that Tenon writes.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::filesystem::path file = Save("problem.csv", AsText(data, size));
  cli::PackingProblem problem;
  try {
    problem = cli::ReadProblem(file);
  } catch (const std::runtime_error&) {
    return 0;
  }
  Require(planner::LowerBound(problem.intervals) <= planner::kMaxTotalSize);
  std::filesystem::remove(file);
  cli::WriteProblem(file, problem.ids, problem.intervals);
  const cli::PackingProblem again = cli::ReadProblem(file);
  const auto fields = [](const planner::Interval& i) { return std::tie(i.lower, i.upper, i.size); };
  Require(again.ids == problem.ids &&
          std::ranges::equal(again.intervals, problem.intervals, {}, fields, fields));
  return 0;
}

}  // namespace tenon::fuzz
