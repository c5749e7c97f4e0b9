#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "core/common/status.h"
#include "core/graph/graph.h"

namespace tenon {

// What an operator's constructor reads its node through. It keeps the first failure, so that the
// constructor can read on regardless; the operator is thrown away afterwards.
class NodeReader {
 public:
  explicit NodeReader(const Node& node) : node_(node) {}

  const Node& node() const { return node_; }
  std::string_view op_type() const { return node_.op_type; }
  int opset() const { return node_.opset; }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool has_input(size_t i) const { return i < node_.inputs.size() && node_.inputs[i] != kOmitted; }

  // T is one of Attribute's alternatives.
  template <typename T>
  std::optional<T> Find(std::string_view name) {
    const auto found = node_.attributes.find(name);
    if (found == node_.attributes.end()) return std::nullopt;
    if (const T* value = std::get_if<T>(&found->second)) return *value;
    Fail(InvalidModel("attribute \"", name, "\" has the wrong type"));
    return std::nullopt;
  }

  template <typename T>
  T Require(std::string_view name) {
    std::optional<T> value = Find<T>(name);
    if (!value) Fail(InvalidModel("attribute \"", name, "\" is missing"));
    return value.value_or(T());
  }

  template <typename T>
  bool Holds(std::string_view name) const {
    const auto found = node_.attributes.find(name);
    return found != node_.attributes.end() && std::holds_alternative<T>(found->second);
  }

  // Empty if the attribute is absent.
  template <typename T>
  std::vector<T> List(std::string_view name) {
    return Find<std::vector<T>>(name).value_or(std::vector<T>());
  }

  int64_t Int(std::string_view name, int64_t fallback) {
    return Find<int64_t>(name).value_or(fallback);
  }
  bool Flag(std::string_view name, bool fallback) { return Int(name, fallback ? 1 : 0) != 0; }
  float Float(std::string_view name, float fallback) {
    return Find<float>(name).value_or(fallback);
  }
  std::string String(std::string_view name, const char* fallback) {
    return Find<std::string>(name).value_or(fallback);
  }

  // The meaning of a text attribute.
  template <typename T>
  T Choice(std::string_view name, const char* fallback,
           std::initializer_list<std::pair<std::string_view, T>> choices) {
    const std::string given = String(name, fallback);
    std::string known;
    for (const auto& [text, meaning] : choices) {
      if (text == given) return meaning;
      absl::StrAppend(&known, known.empty() ? "" : ", ", text);
    }
    Fail(InvalidModel(name, " \"", given, "\" is none of ", known));
    return choices.begin()->second;
  }

  // A list of at most kMaxRank integers.
  std::optional<Dims> Ints(std::string_view name) {
    const auto values = Find<std::vector<int64_t>>(name);
    if (!values) return std::nullopt;
    const Dims dims(*values);
    if (dims.overflowed()) {
      Fail(NotImplemented("attribute \"", name, "\" has more than ", kMaxRank, " entries"));
    }
    return dims;
  }

  void Fail(const absl::Status& status) { status_.Update(status); }
  const absl::Status& status() const { return status_; }

 private:
  const Node& node_;
  absl::Status status_;
};

}  // namespace tenon
