// The program `tenon`: its command line. Each subcommand has a file of its own.

#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string>

#include "absl/strings/ascii.h"
#include "tools/cli/commands.h"
#include "tools/cli/print.h"

namespace tenon::cli {
namespace {

constexpr int kExitUsage = 2;

void AddModelFlags(CLI::App& command, ModelFlags& flags) {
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

void AddRunFlags(CLI::App& command, RunFlags& flags) {
  AddModelFlags(command, flags.model);
  command.add_option("inputs", flags.inputs, ".npy, .npz or .pb files")->type_name("[NAME=]FILE");
  command.add_option("-d,--dim", flags.dims, "Make the inputs not given, with this dimension")
      ->type_name("NAME=N")
      ->allow_extra_args(false);
  command.add_option("-o,--output", flags.outputs, "Compute only this output; repeatable")
      ->type_name("NAME")
      ->allow_extra_args(false);
  command.add_option("-s,--save", flags.folder, "Save the outputs as .npy files")
      ->type_name("FOLDER");
  command
      .add_option("-t,--threads", flags.model.session.intra_op_num_threads,
                  "Threads in a step (default: the processors available)")
      ->type_name("N");
  command
      .add_option("--profile", flags.model.session.profile_file_prefix,
                  "Write a Chrome trace to PREFIX_DATE_TIME.json")
      ->type_name("PREFIX");
}

int Main(int argc, char** argv) {
  CLI::App app("Runs and examines ONNX models.", "tenon");
  app.set_version_flag("--version", "tenon " TENON_VERSION);
  // Requiring a subcommand would hide the name of a misspelt one.
  app.require_subcommand(0, 1);

  int status = 0;
  RunFlags run;
  AddRunFlags(
      *app.add_subcommand("run", "Run a model, and print or save its outputs")->callback([&] {
        status = Run(run);
      }),
      run);
  ModelFlags inspect;
  AddModelFlags(
      *app.add_subcommand("inspect", "Show what a model holds and how it would run")->callback([&] {
        status = Inspect(inspect);
      }),
      inspect);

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
}  // namespace tenon::cli

int main(int argc, char** argv) {
  try {
    return tenon::cli::Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "error: " << tenon::cli::Printable(error.what()) << '\n';
    return 1;
  }
}
