#include "core/session/model_interface.h"

#include <algorithm>
#include <span>
#include <string>

#include "absl/strings/str_join.h"
#include "core/common/log.h"
#include "core/framework/ort_value.h"

namespace tenon {
namespace {

bool Admits(const ValueInfo& info, const Dims& shape) {
  return !info.shape ||
         std::ranges::equal(*info.shape, shape, [](const Dimension& d, int64_t size) {
           return d.size.value_or(size) == size;
         });
}

std::string DeclaredShape(const ValueInfo& info) {
  const auto format = [](std::string* out, const Dimension& d) {
    absl::StrAppend(out, d.size ? absl::StrCat(*d.size) : d.name.empty() ? "?" : d.name);
  };
  return absl::StrCat("[", absl::StrJoin(*info.shape, ",", format), "]");
}

absl::Status UnknownName(std::string_view noun, std::string_view name,
                         std::span<const ValueInfo> known) {
  constexpr size_t kMostListed = 12;
  const auto quote = [](std::string* out, const ValueInfo& info) {
    absl::StrAppend(out, "\"", info.name, "\"");
  };
  return InvalidArgument(
      "the model has no ", noun, " \"", name, "\"; it has ",
      known.empty() ? "none"
                    : absl::StrJoin(known.first(std::min(known.size(), kMostListed)), ", ", quote),
      known.size() > kMostListed ? absl::StrCat(" and ", known.size() - kMostListed, " more") : "");
}

}  // namespace

ModelInterface ModelInterface::Of(const Model& model, const LoadedModel& loaded) {
  ModelInterface interface;
  interface.inputs_ = model.inputs;
  interface.outputs_ = model.outputs;
  interface.metadata_ = model.metadata;
  interface.warned_ = std::vector<std::atomic<bool>>(model.outputs.size());
  for (const ValueInfo& output : model.outputs) interface.output_names_.Add(output.name);
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    interface.input_names_.Add(model.inputs[i].name);
    OrtValue& value = interface.defaults_.emplace_back();
    const auto found = model.defaults.find(model.graph.inputs[i]);
    if (found == model.defaults.end()) {
      interface.required_.push_back(model.inputs[i]);
      continue;
    }
    const Constant& constant = *found->second;
    void* const data = loaded.defaults.at(found->first)->data;
    value = WrapTensor(Tensor::Dense(constant.type(), constant.shape(), data));
    interface.overridable_.push_back(model.inputs[i]);
  }
  return interface;
}

absl::StatusOr<int> ModelInterface::FindInput(std::string_view name) const {
  if (const auto index = input_names_.Find(name)) return *index;
  return UnknownName("input", name, required_);
}

absl::StatusOr<int> ModelInterface::FindOutput(std::string_view name) const {
  if (const auto index = output_names_.Find(name)) return *index;
  return UnknownName("output", name, outputs_);
}

absl::Status ModelInterface::CheckFeed(size_t input, const OrtValue& value) const {
  const ValueInfo& info = inputs_[input];
  if (!value.has_value()) {
    if (info.type.optional || defaults_[input].has_value()) return absl::OkStatus();
    return InvalidArgument("input \"", info.name, "\" was given no value");
  }
  ValueType given = {value.type(), value.is_sequence(), false, info.type.key};
  for (const OrtValue& part : value.is_sequence() ? value.elements() : std::span(&value, 1)) {
    const DataType key = part.is_map() ? part.map_keys().type() : DataType::kUndefined;
    if (key != info.type.key) given.key = key;
  }
  if (given.element != info.type.element || given.sequence != info.type.sequence ||
      given.key != info.type.key) {
    return InvalidArgument("input \"", info.name, "\" must be ", info.type, ", not ", given);
  }
  if (!value.is_tensor()) return absl::OkStatus();
  if (info.type.optional && value.memory() != Memory::kHost) {
    return InvalidArgument("input \"", info.name, "\" is optional, so it must be on the host");
  }
  return CheckFeedShape(input, TensorOf(value).shape);
}

absl::Status ModelInterface::CheckFeedShape(size_t input, const Dims& shape) const {
  const ValueInfo& info = inputs_[input];
  if (Admits(info, shape)) return absl::OkStatus();
  return InvalidArgument("input \"", info.name, "\" must have shape ", DeclaredShape(info),
                         ", not ", shape);
}

void ModelInterface::WarnIfUndeclared(size_t output, const Dims& shape) const {
  const ValueInfo& info = outputs_[output];
  if (Admits(info, shape) || warned_[output].exchange(true)) return;
  Log(Severity::kWarning, "output \"", info.name, "\" has shape ", shape,
      ", but the model declares ", DeclaredShape(info));
}

}  // namespace tenon
