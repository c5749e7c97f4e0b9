#include "tools/flags.h"

#include <fnmatch.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <functional>
#include <initializer_list>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/common/processor.h"
#include "tenon/logging.h"

namespace tenon {
namespace {

constexpr int kMaxThreads = 4096;

template <typename... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  throw std::invalid_argument(absl::StrCat(parts...));
}

// CLI::NonNegativeNumber lets NaN through, and prints a bound of 309 digits.
CLI::Validator NumberFrom(double lowest) {
  const auto check = [lowest](const std::string& text) -> std::string {
    double value = 0;
    if (absl::SimpleAtod(text, &value) && std::isfinite(value) && value >= lowest) return "";
    return absl::StrCat("\"", text, "\" is not a number of at least ", lowest);
  };
  return {check, ""};
}

// Declares flags that take one or two dashes, and a value after a blank or "=".
class CommandLine {
 public:
  // `refused` holds shell patterns for ONNX Runtime's flags that mean nothing to Tenon.
  CommandLine(const std::string& description, std::initializer_list<const char*> refused)
      : app_(description), refused_(refused) {
    app_.set_help_flag("-h,--h,--help", "Print this text");
    app_.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }

  CLI::App& app() { return app_; }

  template <typename T>
  CLI::Option* Value(char letter, T& value, const std::string& help) {
    return app_.add_option(Names(letter), value, help);
  }

  CLI::Option* Threads(char letter, int& value, int lowest, const std::string& help) {
    return Value(letter, value, help)->check(CLI::Range(lowest, kMaxThreads));
  }

  // Calls `use` for each time that the flag is given.
  CLI::Option* Each(char letter, const std::string& help,
                    const std::function<void(const std::string&)>& use) {
    return app_.add_option(Names(letter))->description(help)->take_all()->each(use);
  }

  void Switch(char letter, bool& value, const std::string& help) {
    app_.add_flag(Names(letter), value, help);
  }

  void Switch(char letter, const std::string& help, const std::function<void()>& action) {
    app_.add_flag_callback(Names(letter), action, help);
  }

  // False after printing the usage.
  bool Parse(int argc, const char* const* argv) {
    app_.name(std::filesystem::path(argv[0]).filename());
    std::vector<std::string> reversed;
    for (int i = argc - 1; i > 0; --i) reversed.push_back(Respell(argv[i]));
    try {
      app_.parse(reversed);
    } catch (const CLI::CallForHelp&) {
      std::cout << app_.help();
      return false;
    } catch (const CLI::ParseError& error) {
      Refuse(error.what(), "; -h lists the flags");
    }
    return true;
  }

 private:
  static std::string Names(char letter) { return {'-', letter, ',', '-', '-', letter}; }

  // Gives a flag two dashes, the only spelling in which CLI11 takes "=" and whole words.
  std::string Respell(const std::string& word) const {
    const size_t dashes = word.find_first_not_of('-');
    if (dashes != 1 && dashes != 2) return word;
    const std::string name = word.substr(dashes, word.find('=') - dashes);
    for (const char* pattern : refused_) {
      if (fnmatch(pattern, name.c_str(), 0) == 0) {
        Refuse(word.substr(0, dashes), name,
               " is not supported: it controls ONNX Runtime's internals or one of its providers");
      }
    }
    return app_.get_option_no_throw("--" + name) ? "--" + word.substr(dashes) : word;
  }

  CLI::App app_;
  std::vector<const char*> refused_;
};

std::vector<std::string_view> Words(std::string_view text) {
  return absl::StrSplit(text, absl::ByAnyChar(" \t\n"), absl::SkipEmpty());
}

void ParseConfig(std::string_view text, SessionOptions& session) {
  for (const std::string_view entry : Words(text)) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(entry, absl::MaxSplits('|', 1));
    if (parts.first.empty() || parts.second.empty()) {
      Refuse("-C takes key|value entries, not \"", entry, "\"");
    }
    if (session.config.insert(parts).first->second != parts.second) {
      Refuse("-C: ", parts.first, " is set to two different values");
    }
  }
}

void ParseProvider(const std::string& text, SessionOptions& session) {
  const std::string name = absl::AsciiStrToLower(text);
  if (name != "cpu" && name != "cuda") {
    Refuse("-e ", text, " is not supported: the providers are cpu and cuda");
  }
  session.providers = {{name}};
}

void ParseLevel(const std::string& level, SessionOptions& session) {
  session.optimization_level = level == "0"   ? OptimizationLevel::kNone
                               : level == "1" ? OptimizationLevel::kBasic
                                              : OptimizationLevel::kAll;
}

void AddSessionFlags(CommandLine& line, char parallel_letter, SessionOptions& session) {
  line.Each('e', "Provider: cpu (the default) or cuda",
            [&](const std::string& name) { ParseProvider(name, session); });
  line.Each('o', "Optimisation: 0 none, 1 basic, others all (the default)",
            [&](const std::string& level) { ParseLevel(level, session); })
      ->check(CLI::IsMember({"0", "1", "2", "3", "99"}));
  line.Each('C', "Session settings: \"key|value key|value\"",
            [&](const std::string& text) { ParseConfig(text, session); });
  line.Switch('A', "Give a request's memory back when it ends",
              [&] { session.enable_cpu_mem_arena = false; });
  line.Switch('M', "Allocate each value when its step is reached",
              [&] { session.enable_mem_pattern = false; });
  line.Switch(parallel_letter, "Run independent branches in parallel",
              [&] { session.execution_mode = ExecutionMode::kParallel; });
  line.Switch('z', "Treat denormal floats as zero",
              [&] { session.config["session.set_denormal_as_zero"] = "1"; });
  line.Switch('v', "Log in detail", [] { SetLogSeverity(Severity::kVerbose); });
}

// "name:size". The name may hold colons too.
void ParseOverride(std::string_view flag, const std::string& text,
                   std::map<std::string, int64_t>& sizes) {
  const size_t colon = text.rfind(':');
  int64_t size = 0;
  if (colon == 0 || colon == std::string::npos ||
      !absl::SimpleAtoi(text.substr(colon + 1), &size) || size < 1) {
    Refuse(flag, " takes name:size with a size of at least 1, not \"", text, "\"");
  }
  sizes[text.substr(0, colon)] = size;
}

std::vector<int64_t> ParseShape(std::string_view text) {
  std::vector<int64_t> shape;
  for (const std::string_view size : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(size, &shape.emplace_back()) || shape.back() < 1) {
      Refuse("--data_shape: \"", size, "\" is not a size of at least 1");
    }
  }
  return shape;
}

// "a:[1,3][2,3] b:[1][2]" makes the groups {a: [1,3], b: [1]} and {a: [2,3], b: [2]}.
std::vector<NamedShapes> ParseShapeGroups(const std::string& text) {
  std::map<std::string, std::vector<std::vector<int64_t>>> shapes;
  std::string name;
  for (std::string_view rest = absl::StripAsciiWhitespace(text); !rest.empty();) {
    const size_t open = rest.find('[');
    const size_t close = rest.find(']', open);
    const std::string_view label = absl::StripAsciiWhitespace(rest.substr(0, open));
    if (label.ends_with(':')) name = label.substr(0, label.size() - 1);
    if (close == std::string_view::npos || name.empty() ||
        !(label.empty() || label.ends_with(':'))) {
      Refuse("--data_shape takes \"name:[1,3][2,3] other:[1][2]\", not \"", text, "\"");
    }
    shapes[name].push_back(ParseShape(rest.substr(open + 1, close - open - 1)));
    rest.remove_prefix(close + 1);
  }
  std::vector<NamedShapes> groups(shapes.empty() ? 0 : shapes.begin()->second.size());
  for (const auto& [input, list] : shapes) {
    if (list.size() != groups.size()) Refuse("--data_shape: each input needs as many shapes");
    for (size_t i = 0; i < list.size(); ++i) groups[i][input] = list[i];
  }
  return groups;
}

void AddInputFlags(CommandLine& line, InputOptions& inputs) {
  line.Switch('I', inputs.generate, "Generate inputs instead of reading the model's data sets");
  line.Value('S', inputs.seed, "Seed for -I; -1 (the default) for none")->check(NumberFrom(-1));
  line.Each('f', "name:size of a free dimension; repeatable",
            [&](const std::string& text) { ParseOverride("-f", text, inputs.size_by_name); });
  line.Each('F', "denotation:size of a free dimension; repeatable",
            [&](const std::string& text) { ParseOverride("-F", text, inputs.size_by_denotation); });
  line.app().add_option_function<std::string>(
      "--data_shape", [&](const std::string& text) { inputs.groups = ParseShapeGroups(text); },
      "Input shapes to cycle through: \"name:[1,3][2,3] other:[1][2]\"");
}

void AddThreadFlags(CommandLine& line, SessionOptions& session) {
  line.Threads('x', session.intra_op_num_threads, 0, "Threads in a step; 0 (the default) for all");
  line.Threads('y', session.inter_op_num_threads, 0, "Branches at once, with -P; 0 likewise");
  line.Each('T', "Processors of each thread but the first: \"1,2;3-4\"",
            [&](const std::string& text) {
              session.config["session.intra_op_thread_affinities"] = text;
            });
  line.Switch('D', "Never spin", [&] { session.config["session.intra_op.allow_spinning"] = "0"; });
  line.Switch('Z', "Do not spin between runs",
              [&] { session.config["session.force_spinning_stop"] = "1"; });
}

}  // namespace

std::optional<RunnerFlags> ParseRunnerFlags(int argc, const char* const* argv) {
  RunnerFlags flags;
  flags.concurrent_models = flags.concurrent_runs = AvailableProcessors();
  Tolerance tolerance = {.absolute = 1e-5, .relative = 1e-5};

  CommandLine line("Runs the ONNX test cases under each root and checks their results.",
                   {"[difb]"});
  line.app().add_option("root", flags.roots, "Folders to search")->required()->take_all();
  line.Each('n', "Run only the case of this name; repeatable",
            [&](const std::string& name) { flags.names.push_back(name); });
  line.Threads('j', flags.concurrent_models, 1, "Models at once (default: cores)");
  const CLI::Option* concurrent =
      line.Threads('c', flags.concurrent_runs, 1, "Runs of one model at once (default: cores)");
  line.Value('r', flags.repeats, "Runs of each data set; above 1, one at a time")
      ->check(NumberFrom(1));
  const CLI::Option* relative =
      line.Value('t', tolerance.relative, "Relative tolerance")->check(NumberFrom(0));
  const CLI::Option* absolute =
      line.Value('a', tolerance.absolute, "Absolute tolerance")->check(NumberFrom(0));
  line.Switch('p', flags.await_enter, "Wait for Enter before starting");
  AddSessionFlags(line, 'x', flags.session);
  if (!line.Parse(argc, argv)) return std::nullopt;

  flags.session.config.try_emplace("tenon.verify_plans", "1");
  if (*relative || *absolute) flags.tolerance = tolerance;
  if (flags.repeats > 1) {
    if (*concurrent && flags.concurrent_runs > 1) Refuse("-r above 1 requires -c 1");
    flags.concurrent_runs = 1;
  }
  return flags;
}

std::optional<PerfFlags> ParsePerfFlags(int argc, const char* const* argv) {
  PerfFlags flags;
  std::string mode = "duration";

  CommandLine line(
      "Measures a model's latency and memory.",
      {"[idqgRX]", "enable_cuda_mempool", "plugin_ep*", "*_ep_devices", "compile_*", "opt_*",
       "spin_*", "*telemetry*", "shrink_arena_between_runs", "hold_ms_after_session_creation"});
  line.app().add_option("model", flags.model, "An .onnx file")->required();
  line.app().add_option("result_file", flags.result_file, "A CSV file to append each run to");
  line.Value('m', mode, "Stop after -t seconds (the default) or after -r runs")
      ->transform(CLI::IsMember({"duration", "times"}, CLI::ignore_case));
  const CLI::Option* runs =
      line.Value('r', flags.runs, "Runs (1000); implies -m times")->check(NumberFrom(1));
  const CLI::Option* seconds =
      line.Value('t', flags.seconds, "Seconds (600); implies -m duration")->check(NumberFrom(1e-3));
  line.Threads('c', flags.concurrent_runs, 1, "Runs at once (1)");
  line.Switch('s', flags.statistics, "Print percentiles, as always without result_file");
  line.Switch('n', flags.only_create_session, "Stop after creating the session");
  line.Switch('l', flags.load_from_memory, "Load the model from memory");
  line.Value('p', flags.session.profile_file_prefix,
             "Write a Chrome trace to PREFIX_DATE_TIME.json");
  line.Value('u', flags.session.optimized_model_filepath, "Save the optimised model here");
  AddInputFlags(line, flags.inputs);
  AddThreadFlags(line, flags.session);
  AddSessionFlags(line, 'P', flags.session);
  if (!line.Parse(argc, argv)) return std::nullopt;

  flags.count_runs = !*seconds && (*runs || mode == "times");
  // `perf_test *.onnx` must not append rows to the second model.
  const std::string extension = absl::AsciiStrToLower(flags.result_file.extension().string());
  if (extension == ".onnx" || extension == ".ort" || extension == ".pb") {
    Refuse(flags.result_file.string(), " is in the place of result_file; give one model only");
  }
  return flags;
}

}  // namespace tenon
