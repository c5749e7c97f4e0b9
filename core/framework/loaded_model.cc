#include "core/framework/loaded_model.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include "absl/strings/str_join.h"
#include "core/common/log.h"
#include "core/common/tiny_types.h"
#include "core/framework/bind_time.h"

namespace tenon {
namespace {

// An initializer of an input up to this size may set a shape, so a plan wants its elements.
constexpr size_t kSmallDefaultBytes = 4096;

class Loader {
 public:
  Loader(const Model& model, const OpSet& op_set, const Provider& host,
         const DeviceProvider* device, bool tables_on_disk)
      : model_(model),
        op_set_(op_set),
        host_(host),
        device_(device),
        tables_on_disk_(tables_on_disk),
        loaded_{WeightStore(device)} {}

  absl::StatusOr<LoadedModel> Load() && {
    for (const Value& value : model_.values) {
      loaded_.values.push_back({value.name, value.type});
      if (value.constant) loaded_.values.back().weight_shape = value.constant->shape();
    }
    readers_.resize(model_.values.size());
    TENON_RETURN_IF_ERROR(MakeOps(model_.graph));
    bind_time_ = FindBindTimeValues(model_, [&](const Node& node) -> const OpTraits* {
      // A caller's kernel need not be a pure function, so it runs in every request.
      if (op_set_.IsCustom(node.op_type)) return nullptr;
      return node.subgraphs.empty() && HasShapeRule(node, *ops_.at(&node))
                 ? &ops_.at(&node)->traits()
                 : nullptr;
    });
    TENON_ASSIGN_OR_RETURN(loaded_.graph, LoadGraph(model_.graph));
    if (!unsupported_.empty()) {
      return NotImplemented("unsupported operators: ", absl::StrJoin(unsupported_, "; "));
    }
    std::vector<ValueId>& outputs = loaded_.graph.outputs;
    for (const auto& [variant, first] : model_.variants) {
      const auto begin = outputs.begin() + first;
      loaded_.graph.variants[variant].assign(begin, begin + std::ssize(model_.outputs));
    }
    outputs.resize(model_.outputs.size());
    loaded_.fusions = model_.fusions;
    for (const auto& [id, constant] : model_.defaults) {
      loaded_.defaults[id] = loaded_.weights.Plain(*constant, Location::kHost);
      Enlist(constant, model_.values[id].name);
      if (constant->byte_size() <= kSmallDefaultBytes) loaded_.weights.MarkReadByBinding(*constant);
    }
    for (const Value& value : model_.values) {
      if (value.constant) Enlist(value.constant, value.name);
    }
    return std::move(loaded_);
  }

 private:
  void Enlist(const ConstantPtr& constant, std::string_view name) {
    loaded_.weights.Name(*constant, name);
    if (constant->type() == DataType::kString) loaded_.strings.push_back(constant);
  }

  absl::Status MakeOps(const Graph& graph) {
    for (const ValueId id : graph.outputs) AddReader(id, {nullptr, 0});
    for (const Node& node : graph.nodes) {
      for (size_t i = 0; i < node.inputs.size(); ++i) AddReader(node.inputs[i], {&node, i});
      for (const Graph& subgraph : node.subgraphs) TENON_RETURN_IF_ERROR(MakeOps(subgraph));
      if (!node.subgraphs.empty()) continue;
      absl::StatusOr<std::unique_ptr<Op>> op = op_set_.Make(node);
      if (!op.ok()) return At(Describe(model_, node), op.status());
      ops_[&node] = *std::move(op);
    }
    return absl::OkStatus();
  }

  const Constant* ConstantOf(ValueId id) const {
    return id == kOmitted ? nullptr : model_.values[id].constant.get();
  }

  void AddReader(ValueId id, const Reader& reader) {
    if (ConstantOf(id) != nullptr) readers_[id].push_back(reader);
  }

  bool HasShapeRule(const Node& node, const Op& op) const {
    const auto plain = [&](ValueId id) {
      return id == kOmitted || model_.values[id].type.is_tensor();
    };
    return !op.traits().dynamic && std::ranges::all_of(node.inputs, plain) &&
           std::ranges::all_of(node.outputs, plain);
  }

  bool HasHostOnlyType(const Node& node) const {
    const auto host_only = [&](ValueId id) {
      const DataType type = id == kOmitted ? DataType::kUndefined : model_.values[id].type.element;
      return IsTiny(type) || type == DataType::kString;
    };
    return std::ranges::any_of(node.inputs, host_only) ||
           std::ranges::any_of(node.outputs, host_only);
  }

  absl::StatusOr<LoadedGraph> LoadGraph(const Graph& graph) {
    LoadedGraph loaded = {.inputs = graph.inputs, .outputs = graph.outputs};
    for (const ValueId id : Captures(model_, graph)) {
      loaded.inputs.push_back(id);
      ++loaded.capture_count;
    }
    for (const Node& node : graph.nodes) {
      LoadedNode& target =
          loaded.nodes.emplace_back(LoadedNode{.name = node.name,
                                               .op_type = node.op_type,
                                               .description = Describe(model_, node),
                                               .inputs = node.inputs,
                                               .outputs = node.outputs});
      const absl::Status status =
          node.subgraphs.empty() ? LoadOperator(node, target) : LoadControlFlow(node, target);
      if (absl::IsUnimplemented(status)) {
        unsupported_.insert(
            absl::StrCat(node.op_type, " (opset ", node.opset, "): ", status.message()));
      } else {
        TENON_RETURN_IF_ERROR(At(target.description, status));
      }
    }
    for (const ValueId id : graph.outputs) Reside(id, Location::kHost);
    return loaded;
  }

  absl::Status LoadControlFlow(const Node& node, LoadedNode& loaded) {
    loaded.kind = node.op_type == "If" ? NodeKind::kIf : NodeKind::kLoop;
    for (const ValueId id : node.inputs) Reside(id, Location::kHost);
    if (loaded.kind == NodeKind::kIf) ReadByBinding(node.inputs[0]);
    for (const Graph& graph : node.subgraphs) {
      TENON_ASSIGN_OR_RETURN(LoadedGraph subgraph, LoadGraph(graph));
      loaded.inputs.insert(loaded.inputs.end(), subgraph.inputs.end() - subgraph.capture_count,
                           subgraph.inputs.end());
      loaded.subgraphs.push_back(std::move(subgraph));
    }
    loaded.uses.assign(loaded.inputs.size(), Use::kDense);
    return absl::OkStatus();
  }

  absl::Status LoadOperator(const Node& node, LoadedNode& loaded) {
    loaded.op = std::move(ops_.at(&node));
    if (!HasShapeRule(node, *loaded.op)) {
      loaded.kind = NodeKind::kValues;
    } else if (std::ranges::any_of(node.outputs,
                                   [&](ValueId id) { return id != kOmitted && bind_time_[id]; })) {
      loaded.kind = NodeKind::kBindTime;
    }
    TENON_RETURN_IF_ERROR(ChooseKernel(node, loaded));

    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Use use = loaded.uses.emplace_back(UseOf(loaded, i));
      const bool on_device = loaded.on_device && use != Use::kValue;
      if (use != Use::kShape)
        Reside(node.inputs[i], on_device ? Location::kDevice : Location::kHost);
      const bool packed = loaded.kernel->traits().packed_inputs.contains(i);
      if (use == Use::kValue || (packed && loaded.kind == NodeKind::kBindTime)) {
        ReadByBinding(node.inputs[i]);
      }
    }
    return absl::OkStatus();
  }

  absl::Status ChooseKernel(const Node& node, LoadedNode& loaded) {
    const KernelInfo info = {model_, node, *loaded.op, loaded_.weights, readers_, tables_on_disk_};
    if (device_ != nullptr && loaded.kind == NodeKind::kTensors) {
      KernelOr kernel = HasHostOnlyType(node)
                            ? NotImplemented("only the CPU has strings and types so narrow")
                            : device_->MakeKernel(info);
      if (!absl::IsUnimplemented(kernel.status())) {
        loaded.on_device = true;
        TENON_ASSIGN_OR_RETURN(loaded.kernel, std::move(kernel));
        return absl::OkStatus();
      }
      loaded.fallback_reason = kernel.status().message();
      Log(Severity::kInfo, loaded.description, " falls back from ", device_->name(), " to ",
          host_.name(), ": ", loaded.fallback_reason);
    }
    TENON_ASSIGN_OR_RETURN(loaded.kernel, host_.MakeKernel(info));
    const bool takes_values = dynamic_cast<const ValueKernel*>(loaded.kernel.get()) != nullptr;
    if (takes_values != (loaded.kind == NodeKind::kValues)) {
      return NotImplemented("no kernel for these kinds of value");
    }
    return absl::OkStatus();
  }

  static Use UseOf(const LoadedNode& node, size_t input) {
    if (node.kind == NodeKind::kValues) return Use::kDense;
    const OpTraits& op = node.op->traits();
    const KernelTraits& kernel = node.kernel->traits();
    if (op.value_inputs.contains(input)) return Use::kValue;
    if (op.shape_inputs.contains(input) || kernel.packed_inputs.contains(input)) return Use::kShape;
    if (node.kind == NodeKind::kBindTime) return Use::kValue;
    // A reshaped view has no strides in general, whatever the kernel could copy.
    const bool strided = kernel.strided_inputs.contains(input) && op.aliasing != Aliasing::kReshape;
    return strided ? Use::kStrided : Use::kDense;
  }

  void Reside(ValueId id, Location location) {
    if (const Constant* constant = ConstantOf(id)) {
      loaded_.values[id].weight[location] = loaded_.weights.Plain(*constant, location);
    }
  }

  void ReadByBinding(ValueId id) {
    if (const Constant* constant = ConstantOf(id)) loaded_.weights.MarkReadByBinding(*constant);
  }

  const Model& model_;
  const OpSet& op_set_;
  const Provider& host_;
  const DeviceProvider* device_;
  const bool tables_on_disk_;
  LoadedModel loaded_;
  std::unordered_map<const Node*, std::unique_ptr<Op>> ops_;
  std::vector<bool> bind_time_;
  std::vector<std::vector<Reader>> readers_;
  std::set<std::string> unsupported_;
};

}  // namespace

absl::StatusOr<LoadedModel> LoadModel(const Model& model, const OpSet& ops, const Provider& host,
                                      const DeviceProvider* device, bool tables_on_disk) {
  return Loader(model, ops, host, device, tables_on_disk).Load();
}

}  // namespace tenon
