#include "tools/cli/command_line.h"

#include <CLI/CLI.hpp>
#include <chrono>
#include <cmath>
#include <exception>
#include <iostream>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>

#include "absl/strings/ascii.h"
#include "core/common/byte_count.h"
#include "tools/cli/commands.h"
#include "tools/cli/pack.h"
#include "tools/cli/print.h"

namespace tenon::cli {
namespace {

constexpr int kExitUsage = 2;

template <typename Bytes>
CLI::Option* AddSize(CLI::App& command, const std::string& name, Bytes& bytes,
                     const std::string& help) {
  const auto set = [&bytes, name](const std::string& text) {
    const absl::StatusOr<size_t> parsed = ParseBytes(text);
    if (!parsed.ok()) throw CLI::ValidationError(name, Printable(parsed.status().message()));
    bytes = *parsed;
  };
  return command.add_option_function<std::string>(name, set, help)->type_name("SIZE");
}

CLI::Option* AddSeconds(CLI::App& command, const std::string& name, std::chrono::milliseconds& time,
                        const std::string& help) {
  const auto set = [&time, name](double seconds) {
    if (std::isnan(seconds) || seconds < 0 || seconds > 1e6) {
      throw CLI::ValidationError(name, "must be from 0 to 1000000 seconds");
    }
    time = std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
  };
  return command.add_option_function<double>(name, set, help)->type_name("SECONDS");
}

void AddFlags(CLI::App& command, ModelFlags& flags) {
  static const std::map<std::string, OptimizationLevel> kLevels = {
      {"none", OptimizationLevel::kNone},
      {"basic", OptimizationLevel::kBasic},
      {"all", OptimizationLevel::kAll}};
  command.add_option("model", flags.path, "An .onnx file")->required()->type_name("FILE");
  command.add_flag("--json", flags.json, "Print JSON");
  command
      .add_option_function<std::string>(
          "-p,--provider",
          [&](const std::string& name) {
            flags.session.providers = {{absl::AsciiStrToLower(name)}};
          },
          "cpu (default) or cuda")
      ->type_name("NAME");
  command
      .add_option_function<std::string>(
          "--optimize",
          [&](const std::string& level) { flags.session.optimization_level = kLevels.at(level); },
          "basic folds constants; all (default) fuses too")
      ->transform(CLI::IsMember(kLevels, CLI::ignore_case));
}

void AddRequestFlags(CLI::App& command, RequestFlags& flags) {
  AddFlags(command, flags.model);
  command.add_option("inputs", flags.inputs, ".npy, .npz or .pb files")->type_name("[NAME=]FILE");
  command
      .add_option("-d,--dim", flags.dims, "A free dimension of the inputs not given; repeatable")
      ->type_name("NAME=N")
      ->allow_extra_args(false);
  command.add_option("-o,--output", flags.outputs, "Compute only this output; repeatable")
      ->type_name("NAME")
      ->allow_extra_args(false);
  command
      .add_option("-t,--threads", flags.model.session.intra_op_num_threads,
                  "Threads in a step (default: the processors available)")
      ->type_name("N");
  AddSeconds(command, "--search", flags.model.session.layout_search_time,
             "Search for up to this long for a smaller arena");
}

void AddFlags(CLI::App& command, RunFlags& flags) {
  AddRequestFlags(command, flags);
  command.add_option("-s,--save", flags.folder, "Save the outputs as .npy files")
      ->type_name("FOLDER");
  AddSize(command, "--limit", flags.model.session.memory_limit, "Take no more memory than this");
  command
      .add_option("--profile", flags.model.session.profile_file_prefix,
                  "Write a Chrome trace to PREFIX_DATE_TIME.json")
      ->type_name("PREFIX");
}

void AddFlags(CLI::App& command, PlanFlags& flags) {
  AddRequestFlags(command, flags);
  command.add_option("--shape", flags.shapes, "The shape of an input; repeatable")
      ->type_name("NAME=AxBxC")
      ->allow_extra_args(false);
  CLI::Option* const limit =
      AddSize(command, "--limit", flags.limit, "Fail unless it fits, in 512MiB for example");
  command.add_option("--largest", flags.largest, "Find how large this dimension can be")
      ->type_name("NAME")
      ->needs(limit);
  command.add_option("--html", flags.html, "Draw the plan as a page")->type_name("FILE");
  command.add_option("--csv", flags.csv, "Export the arena's buffers for `tenon pack`")
      ->type_name("FILE");
}

void AddFlags(CLI::App& command, PackFlags& flags) {
  command.add_option("problem", flags.problem, "A CSV file: id,lower,upper,size")
      ->required()
      ->type_name("FILE");
  command.add_option("-o,--output", flags.output, "Where to write the solution")
      ->required()
      ->type_name("FILE");
  AddSize(command, "--capacity", flags.capacity, "Stop once it fits in this; fail if it does not");
  AddSeconds(command, "--time-limit", flags.time_limit,
             "How long to search (default 10); 0 runs only the fast solver");
  command.add_flag("--json", flags.json, "Print JSON");
}

template <typename Flags>
void AddCommand(CLI::App& app, const std::string& name, const std::string& help,
                int (*run)(const Flags&), int& status) {
  const auto flags = std::make_shared<Flags>();
  AddFlags(
      *app.add_subcommand(name, help)->callback([flags, run, &status] { status = run(*flags); }),
      *flags);
}

int ParseAndRun(int argc, const char* const* argv) {
  CLI::App app("Runs and examines ONNX models.", "tenon");
  app.set_version_flag("--version", "tenon " TENON_VERSION);
  // Requiring a subcommand would hide the name of a misspelt one.
  app.require_subcommand(0, 1);

  int status = 0;
  AddCommand(app, "run", "Run a model, and print or save its outputs", Run, status);
  AddCommand(app, "plan", "State the memory that a request will take", Plan, status);
  AddCommand(app, "inspect", "Show what a model holds and how it would run", Inspect, status);
  AddCommand(app, "pack", "Place the buffers of a CSV file in one arena", Pack, status);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kExitUsage;
  }
  if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
  return status;
}

}  // namespace

int Main(int argc, const char* const* argv) {
  try {
    return ParseAndRun(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "error: " << Printable(error.what()) << '\n';
    return 1;
  }
}

}  // namespace tenon::cli
