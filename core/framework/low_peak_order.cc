#include "core/framework/low_peak_order.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "core/framework/forecast.h"
#include "core/framework/plan_compiler.h"
#include "core/planner/task_order.h"

namespace tenon {
namespace {

// For each graph, the positions of the nodes that its usual outputs need, in their new order.
using Orders = std::map<const LoadedGraph*, std::vector<size_t>>;

// By value. One that could not be sized is taken to be as large as any.
std::vector<size_t> ArenaSizes(const ExecutionFrame& frame) {
  const SequentialExecutionPlan& plan = frame.plan();
  std::vector<size_t> sizes(plan.values.size());
  std::vector<ValueIndex> unsized;
  size_t largest = 1;
  for (const Step& step : plan.steps) {
    for (const ValueIndex value : plan.outputs(step)) {
      if (value == kNone || plan.values[value].kind != AllocKind::kArena) continue;
      if (frame.tensors()[value].shape == Dims{0}) unsized.push_back(value);
      largest = std::max(largest, sizes[value] = frame.tensors()[value].byte_size());
    }
  }
  for (const ValueIndex value : unsized) sizes[value] = largest;
  return sizes;
}

void Deduplicate(std::vector<int32_t>& list) {
  std::ranges::sort(list);
  list.erase(std::ranges::unique(list).begin(), list.end());
}

// Buffers are numbered from the segment's first value.
planner::Task TaskOf(const SequentialExecutionPlan& plan, const Step& step, ValueIndex first) {
  const StepIndex begin = plan.segments[step.segment].begin;
  planner::Task task;
  for (const ValueIndex value : plan.inputs(step)) {
    if (value != kNone && plan.values[value].producer >= begin) {
      task.after.push_back(plan.values[value].producer - begin);
    }
  }
  plan.ForEachRead(step, [&](int position, ValueIndex value) {
    const ValueIndex base = plan.values[value].base;
    if (plan.values[base].producer < begin) return;
    task.reads.push_back(base - first);
    task.in_place |= step.kind == StepKind::kCompute &&
                     step.node->op->traits().in_place_inputs.contains(position);
  });
  for (const ValueIndex value : plan.outputs(step)) {
    if (value != kNone && step.kind != StepKind::kAlias) task.writes.push_back(value - first);
  }
  Deduplicate(task.after);
  Deduplicate(task.reads);
  return task;
}

// Segments keep their steps, so that no new cut arises.
void ChooseOrders(const LoadedGraph& graph, const ExecutionFrame& frame, Orders& orders) {
  const SequentialExecutionPlan& plan = frame.plan();
  for (StepIndex index = 0; index < std::ssize(plan.steps); ++index) {
    if (const ExecutionFrame* branch = frame.active_child(index)) {
      const Step& step = plan.steps[index];
      ChooseOrders(step.node->subgraphs[&branch->plan() - step.subplans.data()], *branch, orders);
    }
  }
  const auto [order, is_new] = orders.try_emplace(&graph);
  if (!is_new) return;

  const std::vector<size_t> sizes = ArenaSizes(frame);
  ValueIndex first = 0;
  for (const Segment& segment : plan.segments) {
    std::vector<planner::Task> tasks;
    ValueIndex end = first;
    for (StepIndex index = segment.begin; index < segment.end; ++index) {
      tasks.push_back(TaskOf(plan, plan.steps[index], first));
      plan.ForEachWritten(plan.steps[index], [&](ValueIndex v) { end = std::max(end, v + 1); });
    }
    for (const int32_t task :
         planner::OrderForLowPeak(tasks, std::span(sizes).subspan(first, end - first))) {
      const LoadedNode* const node = plan.steps[segment.begin + task].node;
      if (node != nullptr) order->second.push_back(node - graph.nodes.data());
    }
    first = end;
  }
}

// Subgraphs first, since moving a node must not move them out from under their keys.
void Reorder(LoadedGraph& graph, const Orders& orders) {
  for (LoadedNode& node : graph.nodes) {
    for (LoadedGraph& subgraph : node.subgraphs) Reorder(subgraph, orders);
  }
  const auto order = orders.find(&graph);
  if (order == orders.end()) return;
  std::vector<LoadedNode> nodes;
  nodes.reserve(graph.nodes.size());
  std::vector<bool> moved(graph.nodes.size());
  for (const size_t position : order->second) {
    nodes.push_back(std::move(graph.nodes[position]));
    moved[position] = true;
  }
  for (size_t position = 0; position < moved.size(); ++position) {
    if (!moved[position]) nodes.push_back(std::move(graph.nodes[position]));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace

void OrderNodesForLowPeak(LoadedModel& model, const FeedOutline& typical) {
  const SequentialExecutionPlan plan =
      CompilePlan(model, model.graph, UsualSignature(model.graph), {});
  ThreadPool this_thread;
  Orders orders;
  for (const size_t branch : {0, 1}) {
    const auto sketch = Forecast::Sketch(plan, {.intra_op = &this_thread}, typical, branch);
    ChooseOrders(model.graph, sketch->frame(), orders);
    if (!sketch->has_undecided_branches()) break;
  }
  Reorder(model.graph, orders);
}

}  // namespace tenon
