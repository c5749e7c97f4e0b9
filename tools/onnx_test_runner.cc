// Runs test cases in ONNX's standard layout, and reports as ONNX Runtime's program of this name.

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <mutex>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/common/log.h"
#include "core/graph/test_data.h"
#include "tenon/session.h"
#include "tools/compare.h"
#include "tools/flags.h"
#include "tools/program.h"
#include "tools/test_case.h"
#include "tools/tolerance.h"

namespace tenon {
namespace {

constexpr char kSuiteTolerancesFile[] = "testdata/onnx_backend_test_series_overrides.jsonc";

// What became of one data set. Those from kInvalidGraph on are failures.
enum class Outcome {
  kSucceeded,
  kNotImplemented,
  kInvalidGraph,
  kLoadFailed,
  kRunFailed,
  kResultDiffers,
  kOther,
};

// Logs `error`, and returns its outcome: `usual`, unless it says that something is not implemented.
Outcome OutcomeOf(const Error& error, Outcome usual, const std::string& place) {
  Log(Severity::kError, place, ": ", error.what());
  if (error.code() == ErrorCode::kNotImplemented) return Outcome::kNotImplemented;
  const bool invalid = usual == Outcome::kLoadFailed && error.code() == ErrorCode::kInvalidModel;
  return invalid ? Outcome::kInvalidGraph : usual;
}

Outcome RunDataSet(const InferenceSession& session, const std::filesystem::path& data_set,
                   const Tolerance& tolerance, int repeats) {
  Outcome if_thrown = Outcome::kOther;
  try {
    const NamedValues inputs = ReadInputs(data_set, session);
    const NamedValues expected = ReadOutputs(data_set, session);
    if_thrown = Outcome::kRunFailed;
    for (int i = 0; i < repeats; ++i) {
      const std::string difference = RunAndCompare(session, inputs, expected, tolerance);
      if (!difference.empty()) {
        Log(Severity::kError, data_set.string(), ": ", difference);
        return Outcome::kResultDiffers;
      }
    }
    return Outcome::kSucceeded;
  } catch (const Error& error) {
    return OutcomeOf(error, if_thrown, data_set.string());
  }
}

// Returns the outcome of each data set.
std::vector<Outcome> RunCase(const TestCase& test_case, const RunnerFlags& flags,
                             const SuiteTolerances& suite) {
  Log(Severity::kInfo, "running ", test_case.model.string());
  std::vector<Outcome> outcomes(test_case.data_sets.size());
  Outcome if_thrown = Outcome::kOther;
  try {
    const Tolerance tolerance = ReadTolerance(test_case, suite.For(test_case));
    if_thrown = Outcome::kLoadFailed;
    const InferenceSession session(test_case.model, flags.session);
    ForEachIndex(outcomes.size(), flags.concurrent_runs, [&](size_t i) {
      outcomes[i] = RunDataSet(session, test_case.data_sets[i], tolerance, flags.repeats);
    });
  } catch (const Error& error) {
    std::ranges::fill(outcomes, OutcomeOf(error, if_thrown, test_case.name));
  }
  return outcomes;
}

// The totals. Any thread may add to them.
class Report {
 public:
  void Add(const TestCase& test_case, const std::vector<Outcome>& outcomes) {
    const Outcome worst = std::ranges::max(outcomes);
    const ModelOutline outline =
        worst == Outcome::kSucceeded ? ModelOutline() : ReadModelOutline(test_case.model);
    const auto is_training = [](const auto& opset) {
      return opset.first.starts_with("ai.onnx.") && opset.first.ends_with(".training");
    };
    if (worst == Outcome::kNotImplemented && std::ranges::any_of(outline.opsets, is_training)) {
      Log(Severity::kWarning, test_case.name, ": skipped, since it uses training operators");
      return;
    }

    const std::scoped_lock lock(mutex_);
    ++models_;
    outcomes_.insert(outcomes_.end(), outcomes.begin(), outcomes.end());
    if (!outline.only_operator.empty()) {
      (worst == Outcome::kNotImplemented ? missing_operators_ : failed_operators_)
          .insert(outline.only_operator);
    }
    if (worst > Outcome::kNotImplemented) {
      failed_cases_.insert(outline.opsets.contains("")
                               ? absl::StrCat(test_case.name, " of opset", outline.opsets.at(""))
                               : test_case.name + " of unknown version");
    }
  }

  bool passed() const { return models_ > 0 && Count(Outcome::kSucceeded) == outcomes_.size(); }

  void Print() const {
    const size_t succeeded = Count(Outcome::kSucceeded);
    const size_t missing = Count(Outcome::kNotImplemented);
    std::cout << "result: \n\tModels: " << models_ << "\n\tTotal test cases: " << outcomes_.size()
              << "\n\t\tSucceeded: " << succeeded << "\n\t\tNot implemented: " << missing
              << "\n\t\tFailed: " << outcomes_.size() - succeeded - missing << '\n';
    PrintCause(Outcome::kInvalidGraph, "Graph is invalid:");
    PrintCause(Outcome::kLoadFailed, "Got exception while loading model: ");
    PrintCause(Outcome::kRunFailed, "Got exception while running: ");
    PrintCause(Outcome::kResultDiffers, "Result differs: ");
    PrintCause(Outcome::kOther, "Other reason:");
    std::cout << "\tStats by Operator type:\n\t\tNot implemented(" << missing_operators_.size()
              << "): " << absl::StrJoin(missing_operators_, ", ")
              << "\n\t\tFailed:" << absl::StrJoin(failed_operators_, ", ")
              << "\nFailed Test Cases:" << absl::StrJoin(failed_cases_, ", ") << '\n';
  }

 private:
  size_t Count(Outcome outcome) const { return std::ranges::count(outcomes_, outcome); }

  void PrintCause(Outcome outcome, const char* label) const {
    if (Count(outcome) > 0) std::cout << "\t\t\t" << label << Count(outcome) << '\n';
  }

  std::mutex mutex_;
  int models_ = 0;
  std::vector<Outcome> outcomes_;
  std::set<std::string> missing_operators_;
  std::set<std::string> failed_operators_;
  std::set<std::string> failed_cases_;
};

std::vector<TestCase> SelectCases(const RunnerFlags& flags) {
  std::vector<TestCase> selected;
  std::set<std::string> unmatched(flags.names.begin(), flags.names.end());
  for (const std::filesystem::path& root : flags.roots) {
    for (const TestCase& test_case : FindTestCases(root)) {
      const auto names_case = [&](const std::string& name) {
        return name == test_case.name || name == FolderNameOf(test_case.model);
      };
      if (!flags.names.empty() && std::ranges::none_of(flags.names, names_case)) continue;
      if (test_case.data_sets.empty()) {
        Log(Severity::kWarning, test_case.model.string(), ": skipped, since it has no data set");
      } else {
        selected.push_back(test_case);
        std::erase_if(unmatched, names_case);
      }
    }
  }
  if (!unmatched.empty()) {
    throw std::invalid_argument("found no test case called " + absl::StrJoin(unmatched, " or "));
  }
  if (selected.empty()) {
    throw std::invalid_argument(
        "found no test case: a folder with model.onnx and test_data_set_0/input_0.pb, output_0.pb");
  }
  return selected;
}

SuiteTolerances ChooseTolerances(const RunnerFlags& flags) {
  if (flags.tolerance) return SuiteTolerances(*flags.tolerance);
  if (!std::filesystem::exists(kSuiteTolerancesFile)) return SuiteTolerances();
  return SuiteTolerances::Read(kSuiteTolerancesFile);
}

int Run(const RunnerFlags& flags) {
  if (flags.await_enter) {
    std::cout << "Press Enter to start." << std::flush;
    std::cin.get();
  }
  const SuiteTolerances suite = ChooseTolerances(flags);
  const std::vector<TestCase> cases = SelectCases(flags);
  Report report;
  ForEachIndex(cases.size(), flags.concurrent_models,
               [&](size_t i) { report.Add(cases[i], RunCase(cases[i], flags, suite)); });
  report.Print();
  return report.passed() ? 0 : kExitFailure;
}

}  // namespace
}  // namespace tenon

int main(int argc, char** argv) {
  return tenon::RunProgram([&] {
    const auto flags = tenon::ParseRunnerFlags(argc, argv);
    return flags ? tenon::Run(*flags) : tenon::kExitFailure;
  });
}
