#include "graph/verifier.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "graph/type_rules.h"
#include "support/text.h"

namespace fusile {
namespace {

void verify_layout(const Node& node) {
  if (node.layout.empty()) return;
  if (node.op == Op::Input || node.op == Op::Constant) fail("inputs and constants are row-major");
  std::vector<int> axes(node.type.rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(node.layout, axes)) {
    fail("the layout [{}] is not a permutation of {} axes", join(node.layout), axes.size());
  }
}

void verify_node(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  for (const NodeId operand : node.operands) {
    if (operand < 0 || operand >= id) fail("the operand %{} does not come before it", operand);
  }
  if (infer_type(graph, node) != node.type) fail("its type is not the one that its rule gives");
  if (node.op == Op::Input) {
    const std::size_t position = node.get<InputPosition>().position;
    if (position >= graph.inputs().size() || graph.inputs()[position].node != id) {
      fail("it is not input {} of the graph", position);
    }
  }
  verify_layout(node);
  if (class_of(node.op) == OpClass::Update && node.layout != graph[node.operands.front()].layout) {
    fail("its layout is not that of the memory which it takes over");
  }
}

void verify_names(const std::vector<NamedNode>& list, std::string_view role) {
  std::set<std::string_view> names;
  for (const NamedNode& entry : list) {
    if (!names.insert(entry.name).second) fail("invalid graph: two {} are named \"{}\"", role, entry.name);
  }
}

void verify_donors(const Graph& graph) {
  std::set<int> donors;
  for (std::size_t position = 0; position < graph.outputs().size(); ++position) {
    const std::optional<int> donor = graph.donor(position);
    if (!donor) continue;
    const auto& [name, node] = graph.outputs()[position];
    if (!donors.insert(*donor).second) fail("invalid graph: the output \"{}\" shares its donor", name);
    const Type& given = graph[graph.inputs().at(*donor).node].type;
    if (given.dtype != graph[node].type.dtype || !graph.sizes().is_equal(given.shape, graph[node].type.shape)) {
      fail("invalid graph: the output \"{}\" does not have its donor's type", name);
    }
  }
}

}  // namespace

void verify(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    try {
      verify_node(graph, id);
    } catch (const Error& error) {
      fail("invalid graph: %{} ({}): {}", id, display_name(graph[id]), error.what());
    }
  }
  verify_names(graph.inputs(), "inputs");
  verify_names(graph.outputs(), "outputs");
  verify_donors(graph);
  for (const NamedNode& output : graph.outputs()) {
    if (!graph[output.node].layout.empty()) fail("invalid graph: the output \"{}\" is not row-major", output.name);
  }
}

}  // namespace fusile
