#include "passes/append_in_place.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "graph/rewriter.h"
#include "ops/elementwise.h"
#include "ops/updates.h"
#include "ops/views.h"

namespace fusile::passes {
namespace {

using ops::Value;

/// Whether a Slice reads, or a SetSlice writes, `part` at the start of its first operand, and all of it but along
/// `axis`.
bool covers_start(const Graph& graph, const Node& node, const Type& part, int axis) {
  const auto& [starts, steps] = node.get<Strided>();
  const Shape& whole = graph[node.operands.front()].type.shape;
  const SizeEnv& sizes = graph.sizes();
  for (int i = 0; i < part.rank(); ++i) {
    if (starts[i] != 0 || steps[i] != 1) return false;
    if (i != axis && sizes.simplify(part.shape[i]) != sizes.simplify(whole[i])) return false;
  }
  return true;
}

struct Buffer {
  NodeId node;
  int axis;
};

/// By each node of a chain from a concatenation to the write of its result: the input that the chain can live in.
std::unordered_map<NodeId, Buffer> find_appends(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::unordered_map<NodeId, Buffer> chains;
  for (std::size_t output = 0; output < graph.outputs().size(); ++output) {
    const Node& write = graph[graph.outputs()[output].node];
    if (!graph.donor(output) || write.op != Op::SetSlice || graph[write.operands.front()].op != Op::Input) continue;
    std::vector<NodeId> chain{graph.outputs()[output].node, write.operands.back()};
    while (graph[chain.back()].op == Op::Scatter && uses[graph[chain.back()].operands.front()] == 1) {
      chain.push_back(graph[chain.back()].operands.front());
    }
    const Node& joined = graph[chain.back()];
    if (joined.op != Op::Concat || chains.contains(chain.back())) continue;
    const Buffer buffer{write.operands.front(), joined.get<Axis>().axis};
    const Node& past = graph[joined.operands.front()];
    if (past.op != Op::Slice || past.operands.front() != buffer.node) continue;
    if (!covers_start(graph, past, past.type, buffer.axis) || !covers_start(graph, write, joined.type, buffer.axis))
      continue;
    const auto keeps_its_shape = [&](NodeId id) {
      return graph[id].op != Op::Scatter ||
             graph[id].get<GatherAxes>().result_axes[buffer.axis] == GatherAxes::kIndexed;
    };
    if (!std::ranges::all_of(chain, keeps_its_shape)) continue;
    for (const NodeId id : chain) chains.emplace(id, buffer);
  }
  return chains;
}

/// An index along the axis counts from the end of what is filled, and one beyond that must still fail the run.
void confine_index(Graph& graph, Node& scatter, int axis, const Expr& length) {
  const std::vector<int>& axes = scatter.get<GatherAxes>().result_axes;
  NodeId& operand = scatter.operands[2 + std::count(axes.begin(), axes.begin() + axis, GatherAxes::kIndexed)];
  const Value given = ops::cast({&graph, operand}, DType::Int64);
  const Value end = ops::from_size(graph, length);
  const Value index = where(less(given, 0), given + end, given);
  operand = where(less(index, 0) | less_equal(end, index), ops::from_size(graph, kMaxSize), index).id;
}

}  // namespace

Graph append_in_place(const Graph& graph) {
  const std::unordered_map<NodeId, Buffer> chains = find_appends(graph);
  if (chains.empty()) return graph;
  // By the node in the new graph that stands for a link of a chain: the buffer as that leaves it.
  std::unordered_map<NodeId, NodeId> buffers;
  return rewrite(graph, [&](Graph& target, Node node, NodeId original) {
    const auto link = chains.find(original);
    if (link == chains.end()) return target.add(std::move(node));
    if (node.op == Op::SetSlice) return buffers.at(node.operands.back());
    const int axis = link->second.axis;
    const Expr length = node.type.shape[axis];
    Value buffer{&target, target.inputs()[graph[link->second.node].get<InputPosition>().position].node};
    if (node.op == Op::Concat) {
      Expr start = target[node.operands.front()].type.shape[axis];
      for (const NodeId id : std::span(node.operands).subspan(1)) {
        const Value part{&target, id};
        if (part.size(axis) != 0) buffer = put_slice(buffer, part, axis, start);
        start = start + part.size(axis);
      }
    } else {
      node.operands.front() = buffers.at(node.operands.front());
      confine_index(target, node, axis, length);
      buffer.id = target.add(std::move(node));
    }
    const NodeId filled = narrow(buffer, axis, 0, length).id;
    buffers[filled] = buffer.id;
    return filled;
  });
}

}  // namespace fusile::passes
