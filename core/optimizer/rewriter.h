#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/graph/graph.h"
#include "core/optimizer/shape_facts.h"

namespace tenon {

// Offers each node of a typed model to some rules, and lets them look around it and change it.
//
// A rule sees only its own node's graph, so work never moves into or out of a subgraph. It may
// overwrite its node with one that reads earlier values, or have it absorb its reader. Questions
// about kOmitted have no answer, so that matches can be chained without checks.
class Rewriter {
 public:
  using Rule = void (*)(Rewriter& rewriter, Node& node);

  // Offers, in order, each node whose first output is a float tensor. Then removes the dead code.
  static void Apply(Model& model, std::span<const Rule> rules);

  // The node that makes `id`; null if that is another operator than `op_type`.
  const Node* Maker(ValueId id, std::string_view op_type) const;
  // The same, if `id` is read just once, so that the node dies with its reader.
  const Node* PrivateMaker(ValueId id, std::string_view op_type) const;
  // The node that alone reads the one output of `node`, and does so once.
  const Node* SoleReader(const Node& node, std::string_view op_type) const;

  bool IsShared(ValueId id) const { return reads_[id] > 1; }
  ShapeFacts Facts(ValueId id) const;

  // Null unless the value is a float constant.
  ConstantPtr Floats(ValueId id) const;

  // The one element of a float or int64 constant of at most `max_rank` dimensions.
  std::optional<double> Scalar(ValueId id, int max_rank) const;

  // A float constant's element for each of `channels`, if broadcasting it against a tensor of at
  // least `min_rank` dimensions leaves that tensor's shape alone and varies only along `axis`,
  // which is negative and has `channels` entries.
  std::optional<std::vector<float>> PerChannel(ValueId id, int min_rank, int axis,
                                               int64_t channels) const;

  // If the sole reader of `node` combines its output with a constant that varies only along the
  // last axis, absorbs it and gives that constant as a vector. `op_type` must commute.
  std::optional<ValueId> AbsorbAlongLastAxis(Node& node, std::string_view op_type);

  // Makes `node` yield the output of its sole reader, which goes. That may read only constants
  // besides.
  void Absorb(Node& node);

  // A constant that is named after `node`.
  ValueId AddConstant(const Node& node, std::string_view role, ConstantPtr constant);

 private:
  explicit Rewriter(Model& model);
  void Visit(Graph& graph, std::span<const Rule> rules);

  // A node of the graph that is being visited, or of another one.
  struct Place {
    const Graph* graph = nullptr;
    Node* node = nullptr;
  };
  const Node* Find(const std::vector<Place>& places, ValueId id, std::string_view op_type) const;

  Model& model_;
  const Graph* graph_ = nullptr;
  // By value. A rewrite leaves the counts too high, if anything.
  std::vector<int64_t> reads_;
  std::vector<ShapeFacts> facts_;
  std::vector<Place> makers_;
  std::vector<Place> last_readers_;
};

// Input `i`, or kOmitted if there is no such input or no node.
inline ValueId InputOf(const Node* node, size_t i) {
  return node != nullptr && i < node->inputs.size() ? node->inputs[i] : kOmitted;
}

// Of the two inputs of `node`, the one that is not `id`. kOmitted if neither is, or there is no
// node.
inline ValueId OtherInput(const Node* node, ValueId id) {
  return InputOf(node, 0) == id   ? InputOf(node, 1)
         : InputOf(node, 1) == id ? InputOf(node, 0)
                                  : kOmitted;
}

}  // namespace tenon
