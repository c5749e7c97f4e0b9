#include "tools/cli/pack.h"

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/planner/intervals.h"
#include "core/planner/search_solver.h"
#include "tools/cli/packing_csv.h"
#include "tools/cli/print.h"
#include "tools/cli/progress.h"

namespace tenon::cli {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

template <typename... Parts>
[[noreturn]] void Fail(const fs::path& path, const Parts&... parts) {
  throw std::runtime_error(absl::StrCat(path.string(), ": ", parts...));
}

// Finds the usual mistakes before any time is spent on the search.
void CheckOutput(const PackFlags& flags, const PackingProblem& problem) {
  std::error_code ignored;
  if (fs::is_directory(flags.output, ignored)) Fail(flags.output, "is a folder. Name a file.");
  if (flags.output.has_parent_path() && !fs::is_directory(flags.output.parent_path(), ignored)) {
    Fail(flags.output, "cannot be written, since its folder does not exist");
  }
  if (!problem.ignored_columns.empty() && fs::equivalent(flags.problem, flags.output, ignored)) {
    Fail(flags.output, "writing over the problem would lose its column \"",
         problem.ignored_columns.front(), "\". Name another output.");
  }
}

planner::Solution Solve(const PackFlags& flags, const PackingProblem& problem) {
  const Progress progress("Packing");
  return planner::Search(problem.intervals,
                         {.capacity = flags.capacity, .time_limit = flags.time_limit});
}

void Validate(const PackFlags& flags, const PackingProblem& problem,
              const planner::Solution& solution) {
  if (const auto overlap = planner::FindOverlap(problem.intervals, solution.offsets)) {
    Fail(flags.problem, "internal error: the solver overlapped \"", problem.ids[overlap->first],
         "\" and \"", problem.ids[overlap->second], "\"");
  }
  for (size_t i = 0; i < problem.ids.size(); ++i) {
    const planner::Interval& interval = problem.intervals[i];
    if (!interval.empty() && solution.offsets[i] + interval.size > solution.bytes) {
      Fail(flags.problem, "internal error: the solver put \"", problem.ids[i],
           "\" outside the arena");
    }
  }
}

void CheckFit(const PackFlags& flags, const planner::Solution& solution, Seconds time) {
  if (!flags.capacity || solution.bytes <= *flags.capacity) return;
  if (solution.optimal) {
    Fail(flags.problem, "no placement fits the capacity of ", *flags.capacity,
         " bytes: the smallest possible arena is ", solution.bytes, " bytes");
  }
  if (time < flags.time_limit) {
    Fail(flags.problem, "the best greedy placement needs ", solution.bytes,
         " bytes, more than the capacity of ", *flags.capacity,
         ", and the problem is too large to search: over ", planner::kMaxSearchedPairs,
         " pairs of buffers are alive together");
  }
  Fail(flags.problem, "found no placement within the capacity of ", *flags.capacity, " bytes in ",
       Seconds(flags.time_limit).count(), " s; the best needs ", solution.bytes,
       " bytes. Raise --time-limit or --capacity.");
}

void Report(const PackFlags& flags, size_t bound, const planner::Solution& solution, Seconds time) {
  const double ratio =
      bound == 0 ? 1 : static_cast<double>(solution.bytes) / static_cast<double>(bound);
  if (flags.json) {
    PrintJson({{"buffers", solution.offsets.size()},
               {"lower_bound_bytes", bound},
               {"arena_bytes", solution.bytes},
               {"ratio", ratio},
               {"optimal", solution.optimal},
               {"seconds", time.count()}});
    return;
  }
  PrintTable(
      "Placement",
      {{"buffers", absl::StrCat(solution.offsets.size())},
       {"lower bound", absl::StrCat(bound, " bytes")},
       {"arena", absl::StrCat(solution.bytes, " bytes", solution.optimal ? ", optimal" : "")},
       {"ratio", absl::StrCat(ratio)},
       {"time", absl::StrCat(std::round(time.count() * 1000) / 1000, " s")}});
}

}  // namespace

int Pack(const PackFlags& flags) {
  const PackingProblem problem = ReadProblem(flags.problem);
  CheckOutput(flags, problem);
  if (!problem.ignored_columns.empty()) {
    std::cerr << "note: ignoring the columns: "
              << Printable(absl::StrJoin(problem.ignored_columns, ", ")) << '\n';
  }
  const size_t bound = planner::LowerBound(problem.intervals);
  if (flags.capacity && *flags.capacity < bound) {
    Fail(flags.problem, "the capacity of ", *flags.capacity,
         " bytes is below the lower bound: ", bound, " bytes are alive at one time");
  }

  const Clock::time_point start = Clock::now();
  const planner::Solution solution = Solve(flags, problem);
  const Seconds time = Clock::now() - start;
  Validate(flags, problem, solution);
  CheckFit(flags, solution, time);
  WriteSolution(flags.output, problem.ids, problem.intervals, solution.offsets);
  Report(flags, bound, solution, time);
  return 0;
}

}  // namespace tenon::cli
