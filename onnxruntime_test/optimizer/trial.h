// Runs a graph in a session with all fusions and in one with none, and expects the same results.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "onnxruntime_test/support/session_test.h"

namespace tenon::test {

struct Trial {
  std::string nodes;  // $T stands for the number of `type`.
  // They are random, and of `type`. None has a declared shape.
  std::vector<std::pair<std::string, Dims>> inputs;
  std::string outputs = "y";
  std::string constants;
  NamedValues other_inputs;
  DataType type = DataType::kFloat32;
  int opset = 18;
  bool last_position = false;
};

struct Outcome {
  std::string steps;     // What the usual plan computes, in alphabetical order.
  std::string refusals;  // "fusion: reason".
  bool fell_back = false;
};

// Matches an Outcome in which these steps served the request.
MATCHER_P(RanAs, steps, "") {
  *result_listener << arg.steps << (arg.fell_back ? ", but fell back. " : ". ") << arg.refusals;
  return arg.steps == steps && !arg.fell_back;
}

MATCHER_P(Refused, text, "") {
  *result_listener << arg.refusals << (arg.fell_back ? ", and fell back" : "");
  return arg.refusals.find(text) != std::string::npos && !arg.fell_back;
}

// Declares a random float initializer.
inline std::string RandomWeights(std::string_view name, const Dims& shape) {
  const OrtValue values = RandomFloats(shape, std::hash<std::string_view>()(name));
  return absl::StrCat(", float", shape, " ", name, " = {", absl::StrJoin(Doubles(values), ","),
                      "}");
}

inline NamedValues FeedsOf(const Trial& trial) {
  NamedValues feeds = trial.other_inputs;
  for (const auto& [name, shape] : trial.inputs) {
    feeds.insert(feeds.end(), {name, RandomTensor(trial.type, shape, feeds.size() + 1)});
  }
  return feeds;
}

inline std::string TextOf(const Trial& trial) {
  const auto declare = [](std::string* out, const auto& feed) {
    absl::StrAppend(out, feed.second.type(), "[] ", feed.first);
  };
  return absl::StrCat(
      "<opset_import: [\"\": ", trial.opset, ", \"com.microsoft\": 1]> g (",
      absl::StrJoin(FeedsOf(trial), ", ", declare), ") => (", trial.outputs, R"() <
      float zero = {0}, float half = {0.5}, float one = {1}, float two = {2}, float eps = {0.01},
      float lowest = {-3.4028234e38}, int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2},
      int64[1] i3 = {3}, int64[1] i4 = {4}, int64[1] last = {-1},
      int64[1] end = {9223372036854775807})",
      trial.constants, "> {",
      absl::StrReplaceAll(trial.nodes, {{"$T", absl::StrCat(static_cast<int>(trial.type))}}), "}");
}

inline void AddComputedOps(const SequentialExecutionPlan& plan, std::vector<std::string>& ops) {
  for (const std::string& op : OpsOfKind(plan, StepKind::kCompute)) {
    ops.push_back(op.substr(op.rfind('.') + 1));
  }
  for (const Step& step : plan.steps) {
    for (const SequentialExecutionPlan& branch : step.subplans) AddComputedOps(branch, ops);
  }
}

inline Outcome Try(const Trial& trial) {
  const std::string text = TextOf(trial);
  const auto plain = OpenInside(text, {.optimization_level = OptimizationLevel::kBasic});
  const auto fused = OpenInside(text);
  const auto run = [&](Session& session) {
    Request request = session.NewRequest();
    request.set_variant({.last_position = trial.last_position});
    for (const auto& [name, value] : FeedsOf(trial)) ThrowIfError(request.SetInput(name, value));
    for (const ValueInfo& output : session.interface().outputs()) {
      ThrowIfError(request.SetOutput(output.name, {}));
    }
    ThrowIfError(session.Run(request, {}));
    return request;
  };
  const Request expected = run(*plain);
  const Request actual = run(*fused);
  // The unfused graph rounds after every node: a few units in the last place of a narrow float.
  const double tolerance = trial.type == DataType::kFloat32   ? 1e-5
                           : trial.type == DataType::kFloat16 ? 0x1p-8
                                                              : 0x1p-5;
  for (const ValueInfo& output : fused->interface().outputs()) {
    EXPECT_TRUE(Near(*ValueOrThrow(actual.Result(output.name)),
                     *ValueOrThrow(expected.Result(output.name)), tolerance, tolerance))
        << output.name << " of " << trial.nodes;
  }

  std::vector<std::string> ops;
  AddComputedOps(fused->usual_plan(), ops);
  std::ranges::sort(ops);
  Outcome outcome = {.steps = absl::StrJoin(ops, " "),
                     .fell_back = actual.signature().variant.unguarded};
  for (const FusionNote& note : fused->fusions()) {
    if (!note.refusal.empty())
      absl::StrAppend(&outcome.refusals, note.fusion, ": ", note.refusal, "\n");
  }
  return outcome;
}

inline constexpr DataType kFloatTypes[] = {DataType::kFloat32, DataType::kFloat16,
                                           DataType::kBFloat16};

}  // namespace tenon::test
