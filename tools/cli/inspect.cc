// `tenon inspect`: what a model holds, what is fused, and the steps that would run it.

#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "core/common/byte_count.h"
#include "core/graph/packed_constant.h"
#include "core/graph/reader.h"
#include "core/graph/test_data.h"
#include "core/ops/op_set.h"
#include "core/optimizer/lowering.h"
#include "core/session/session.h"
#include "core/session/step_summary.h"
#include "tools/cli/commands.h"
#include "tools/cli/print.h"
#include "tools/cli/progress.h"

namespace tenon::cli {
namespace {

struct Weights {
  size_t tensors = 0;
  size_t bytes = 0;
};

// How often one fusion was made, or refused for one reason.
struct Tally {
  int64_t count = 0;
  std::string first_node;
};

// Each stage of loading adds to it, so a model that cannot run still has the earlier parts.
struct Report {
  ModelOutline outline;
  std::map<DataType, Weights> weights;
  std::map<std::string, Tally> fusions;
  std::map<std::pair<std::string, std::string>, Tally> refusals;  // By fusion and reason.
  std::vector<StepSummary> steps;
  absl::Status status;
};

void CountOperators(const Graph& graph, std::map<std::string, int64_t>& counts) {
  for (const Node& node : graph.nodes) {
    ++counts[node.op_type];
    for (const Graph& subgraph : node.subgraphs) CountOperators(subgraph, counts);
  }
}

void AddModel(const Model& model, Report& report) {
  const auto add_weight = [&](const Constant& constant) {
    Weights& weights = report.weights[constant.type()];
    ++weights.tensors;
    weights.bytes += AsStored(constant).byte_size();
  };
  for (const Value& value : model.values) {
    if (value.constant) add_weight(*value.constant);
  }
  for (const auto& [id, constant] : model.defaults) add_weight(*constant);
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    if (model.defaults.contains(model.graph.inputs[i])) continue;
    report.outline.inputs.push_back(model.inputs[i]);
  }
  report.outline.outputs = model.outputs;
  report.outline.opsets = model.metadata.opsets;
  CountOperators(model.graph, report.outline.operators);
}

Report Examine(const ModelFlags& flags) {
  const Progress progress("Loading");
  Report report;
  absl::StatusOr<Model> model = ReadModel(flags.path);
  if (!model.ok()) {
    report.outline = ReadModelOutline(flags.path);
    report.status = model.status();
    if (report.outline.outputs.empty()) ThrowIfError(report.status);  // It is no model at all.
    return report;
  }
  AddModel(*model, report);
  SessionOptions options = flags.session;
  options.plan_only = true;
  const auto session = Session::Create(*std::move(model), options);
  report.status = session.status();
  if (session.ok()) {
    report.outline.outputs = (*session)->interface().outputs();
    report.steps = SummarizeSteps((*session)->usual_plan(), (*session)->runtime());
    for (const auto& [fusion, node, refusal] : (*session)->fusions()) {
      Tally& tally = refusal.empty() ? report.fusions[fusion] : report.refusals[{fusion, refusal}];
      if (tally.count++ == 0) tally.first_node = node;
    }
  }
  return report;
}

Json ToJson(std::span<const ValueInfo> values) {
  Json list = Json::array();
  for (const ValueInfo& value : values) {
    Json shape;
    if (value.shape) {
      shape = Json::array();
      for (const Dimension& dim : *value.shape) {
        Json& entry = shape.emplace_back();
        if (!dim.name.empty()) entry = dim.name;
        if (dim.size) entry = *dim.size;
      }
    }
    list.push_back({{"name", value.name}, {"type", ToString(value.type)}, {"shape", shape}});
  }
  return list;
}

Json ToJson(std::span<const StepSummary> steps) {
  Json list = Json::array();
  for (const StepSummary& step : steps) {
    Json entry = {{"name", step.name},
                  {"operator", step.op_type},
                  {"kind", step.kind},
                  {"provider", step.provider},
                  {"stream", step.stream}};
    if (!step.copies_to.empty()) entry["to"] = step.copies_to;
    if (!step.fallback_reason.empty()) entry["fallback"] = step.fallback_reason;
    for (const auto& subgraph : step.subgraphs) entry["subgraphs"].push_back(ToJson(subgraph));
    list.push_back(std::move(entry));
  }
  return list;
}

bool IsSupported(const std::string& op_type, const ModelOutline& outline) {
  const size_t dot = op_type.rfind('.');
  const auto opset = outline.opsets.find(dot == std::string::npos ? "" : op_type.substr(0, dot));
  return OpSet().Has(op_type) ||
         (opset != outline.opsets.end() &&
          CanLower({.op_type = op_type, .opset = static_cast<int>(opset->second)}));
}

Json ToJson(const Report& report) {
  Json operators = Json::array();
  for (const auto& [name, count] : report.outline.operators) {
    operators.push_back(
        {{"name", name}, {"count", count}, {"supported", IsSupported(name, report.outline)}});
  }
  Json weights = Json::array();
  for (const auto& [type, sum] : report.weights) {
    weights.push_back(
        {{"type", DataTypeName(type)}, {"tensors", sum.tensors}, {"bytes", sum.bytes}});
  }
  Json fusions = Json::array();
  for (const auto& [name, tally] : report.fusions) {
    fusions.push_back({{"name", name}, {"count", tally.count}});
  }
  Json refusals = Json::array();
  for (const auto& [refusal, tally] : report.refusals) {
    refusals.push_back({{"name", refusal.first},
                        {"count", tally.count},
                        {"reason", refusal.second},
                        {"first_node", tally.first_node}});
  }
  return {{"opsets", report.outline.opsets},
          {"inputs", ToJson(report.outline.inputs)},
          {"outputs", ToJson(report.outline.outputs)},
          {"operators", std::move(operators)},
          {"weights", std::move(weights)},
          {"fusions", std::move(fusions)},
          {"not_fused", std::move(refusals)},
          {"steps", ToJson(report.steps)},
          {"error", report.status.ok() ? Json() : Json(report.status.message())}};
}

Table ToTable(std::span<const ValueInfo> values) {
  const auto add_dim = [](std::string* out, const Dimension& dim) {
    *out += dim.size ? absl::StrCat(*dim.size) : dim.name.empty() ? "?" : dim.name;
  };
  Table table;
  for (const ValueInfo& value : values) {
    table.push_back({value.name, ToString(value.type),
                     value.shape ? absl::StrCat("[", absl::StrJoin(*value.shape, ",", add_dim), "]")
                                 : "any shape"});
  }
  return table;
}

// The third step of the first subgraph of step 7 has the number 7.0.2.
void AddRows(std::span<const StepSummary> steps, const std::string& prefix, Table& table) {
  for (size_t i = 0; i < steps.size(); ++i) {
    const StepSummary& step = steps[i];
    std::string name = step.name;
    if (!step.copies_to.empty()) absl::StrAppend(&name, " (to ", step.copies_to, " memory)");
    if (!step.fallback_reason.empty())
      absl::StrAppend(&name, " (fell back: ", step.fallback_reason, ")");
    table.push_back({absl::StrCat(prefix, i), step.kind, step.provider, absl::StrCat(step.stream),
                     step.op_type, std::move(name)});
    for (size_t k = 0; k < step.subgraphs.size(); ++k) {
      AddRows(step.subgraphs[k], absl::StrCat(prefix, i, ".", k, "."), table);
    }
  }
}

void PrintFusions(const Report& report) {
  Table fusions;
  for (const auto& [name, tally] : report.fusions) {
    fusions.push_back({name, absl::StrCat(tally.count)});
  }
  Table refusals;
  for (const auto& [refusal, tally] : report.refusals) {
    refusals.push_back({refusal.first, absl::StrCat(tally.count),
                        absl::StrCat(refusal.second, " (first at ", tally.first_node, ")")});
  }
  if (!fusions.empty()) PrintTable("Fused", std::move(fusions));
  if (!refusals.empty()) PrintTable("Not fused", std::move(refusals));
}

void Print(const Report& report) {
  Table opsets;
  for (const auto& [domain, version] : report.outline.opsets) {
    opsets.push_back({domain.empty() ? "ai.onnx" : domain, absl::StrCat(version)});
  }
  Table operators;
  for (const auto& [name, count] : report.outline.operators) {
    operators.push_back(
        {name, absl::StrCat(count), IsSupported(name, report.outline) ? "" : "unsupported"});
  }
  Table weights;
  for (const auto& [type, sum] : report.weights) {
    weights.push_back(
        {absl::StrCat(type), FormatBytes(sum.bytes),
         absl::StrCat("in ", sum.tensors, sum.tensors == 1 ? " tensor" : " tensors")});
  }
  PrintTable("Opsets", std::move(opsets));
  PrintTable("Inputs", ToTable(report.outline.inputs));
  PrintTable("Outputs", ToTable(report.outline.outputs));
  PrintTable("Operators", std::move(operators));
  PrintTable("Weights", std::move(weights));
  if (report.status.ok()) {
    PrintFusions(report);
    Table steps = {{"#", "kind", "provider", "stream", "operator", "name"}};
    AddRows(report.steps, "", steps);
    PrintTable("Steps", std::move(steps));
  } else {
    std::cout << "Cannot run: " << Printable(report.status.message()) << '\n';
  }
}

}  // namespace

int Inspect(const ModelFlags& flags) {
  const Report report = Examine(flags);
  if (flags.json) {
    PrintJson(ToJson(report));
  } else {
    Print(report);
  }
  return report.status.ok() ? 0 : 1;
}

}  // namespace tenon::cli
