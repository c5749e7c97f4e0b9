#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/graph/graph.h"
#include "core/optimizer/shape_facts.h"

namespace tenon {

// The version of the domains "tenon" and "com.microsoft".
inline constexpr int kTenonOpset = 1;

using Attributes = decltype(Node::attributes);

// That a value has a shape, in the patterns of core/ops/guard.cc.
struct Assumption {
  ValueId value = kOmitted;
  std::string shape;
};

// Offers each node of a typed model to some rules, and lets them look around it and change it.
//
// A rule sees only its own node's graph, so work never moves into or out of a subgraph. Questions
// about kOmitted have no answer, so that matches can be chained without checks.
//
// Rules come in two kinds, which do not share a pass. One overwrites its node with one that reads
// earlier values, or has it absorb its reader. The other emits new nodes, which take over the
// results of old ones. The old ones stay for as long as anything reads them, and cost a request
// nothing if only their shapes are read. That is how a guard sees the shapes of the unfused graph.
class Rewriter {
 public:
  using Rule = void (*)(Rewriter& rewriter, Node& node);
  enum class Types { kFloat32, kNarrowToo };

  // Offers, in order, each node that must be computed and whose first output is a tensor of one of
  // those types. Then removes the dead code.
  static void Apply(Model& model, std::span<const Rule> rules, Types types = Types::kFloat32);
  // The same for one rule, which may remember what it has seen.
  using Visitor = absl::FunctionRef<void(Rewriter& rewriter, Node& node)>;
  static void Visit(Model& model, Visitor rule, Types types = Types::kFloat32);

  // The node that makes `id`; null if that is another operator than `op_type`.
  const Node* Maker(ValueId id) const;
  const Node* Maker(ValueId id, std::string_view op_type) const;
  // The same, if `id` is read just once, so that the node dies with its reader.
  const Node* PrivateMaker(ValueId id, std::string_view op_type) const;
  // The node that alone reads the one output of `node`, and does so once.
  const Node* SoleReader(const Node& node, std::string_view op_type) const;
  // Those that had `id` as input 0 when the pass began, and must still be computed.
  std::vector<const Node*> Readers(ValueId id) const;

  bool IsShared(ValueId id) const { return reads_[id] > 1; }
  // Reads of the shape alone do not count.
  int64_t ElementReads(ValueId id) const { return element_reads_[id]; }
  // How often the graph lists it as an output.
  int64_t OutputCount(ValueId id) const;

  DataType TypeOf(ValueId id) const { return model_.values[id].type.element; }
  ShapeFacts Facts(ValueId id) const;

  const Constant* ConstantOf(ValueId id) const;
  // Null unless the value is a float constant.
  ConstantPtr Floats(ValueId id) const;

  // The one element of a numeric constant of at most `max_rank` dimensions.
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

  // A value of the type of `original`, for an emitted node to make.
  ValueId AddValueLike(ValueId original, std::string_view role);
  // Constants that are named after the node on offer.
  ValueId AddConstant(std::string_view role, ConstantPtr constant);
  ValueId AddScalar(DataType type, double value);

  // Adds a node after the one on offer, and after those emitted so far.
  void Emit(Node node);
  // The same, with one new output, which is of input 0's type unless another is given.
  ValueId Emit(std::string_view op_type, std::vector<ValueId> inputs, Attributes attributes = {},
               std::optional<DataType> type = {});
  // Emits a tenon.Guard, which passes on the first of the values.
  ValueId Guard(std::string_view purpose, const std::vector<Assumption>& assumptions,
                bool dense = false);

  // Gives `node` a new output, and returns its old one for an emitted node to make. Nothing up to
  // the node on offer may read that.
  ValueId Retire(const Node& node, size_t output = 0);
  // Has the graph list a new value in place of `id`, and returns it for an emitted node to make.
  ValueId TakeOverOutput(ValueId id);

  // Records a fusion at the node on offer or, with a reason, that it was not made.
  void Note(std::string_view fusion, std::string_view refusal = "");

 private:
  Rewriter(Model& model, Types types);
  void VisitGraph(Graph& graph, Visitor rule);
  bool IsOnOffer(const Node& node) const;
  void RecordMaker(Node& node);
  ValueId AddValue(Value value);
  std::string NameOnOffer() const;

  // A node of the graph that is being visited, or of another one.
  struct Place {
    const Graph* graph = nullptr;
    Node* node = nullptr;
  };

  Model& model_;
  Types types_;
  Graph* graph_ = nullptr;
  const Node* offered_ = nullptr;
  std::deque<Node> emitted_;  // For this graph.
  // By value. A rewrite of the first kind leaves the counts too high, if anything. To those of the
  // second kind they are only advice on what is worth fusing.
  std::vector<int64_t> reads_;
  std::vector<int64_t> element_reads_;
  std::vector<ShapeFacts> facts_;
  std::vector<Place> makers_;
  std::vector<std::vector<Place>> readers_;
};

// At any depth.
bool HasNode(const Graph& graph, std::initializer_list<std::string_view> op_types);

// A node without outputs, in the newest version of its operator.
Node MakeNode(std::string_view op_type, std::vector<ValueId> inputs, Attributes attributes = {});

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

// The value that guards have passed on as `id`.
ValueId Unguarded(const Rewriter& rewriter, ValueId id);

// The axis of an Unsqueeze that has one, or of a Concat.
std::optional<int64_t> AxisOf(const Rewriter& rewriter, const Node* node);

// The `perm` of a Transpose. Empty if it has none, or there is no node.
Dims PermutationOf(const Node* node);

}  // namespace tenon
