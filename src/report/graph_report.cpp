#include "report/graph_report.h"

#include <map>
#include <set>

#include "fusion/node_names.h"

namespace fusile {
namespace {

void add_nodes(KernelReport& kernel, const Group& group, const Graph& graph, std::span<const Placement> placements) {
  std::map<std::string, int> positions;
  std::map<NodeId, int> position_of;
  std::set<std::pair<int, int>> edges;
  for (const NodeId id : named_nodes(group, graph, placements)) {
    const Node& node = graph[id];
    const auto [entry, is_new] = positions.try_emplace(display_name(node), static_cast<int>(positions.size()));
    if (is_new) kernel.operators.push_back(node.origin ? node.origin->op_type : entry->first);
    position_of[id] = entry->second;
    for (const NodeId operand : node.operands) {
      const auto source = position_of.find(operand);
      if (source != position_of.end() && source->second != entry->second) edges.emplace(source->second, entry->second);
    }
  }
  kernel.edges.assign(edges.begin(), edges.end());
}

}  // namespace

void add_graph(Report& report, const Plan& plan, std::span<const std::optional<int>> kernel_of_group,
               const Graph& graph, std::span<const i64> sizes) {
  std::map<NodeId, const std::string*> port_names;
  for (const NamedNode& input : graph.inputs()) port_names.emplace(input.node, &input.name);
  for (const NamedNode& output : graph.outputs()) port_names.emplace(output.node, &output.name);
  std::vector<std::optional<int>> writers(graph.size());

  const auto describe = [&](NodeId id) {
    const Node& node = graph[id];
    TensorReport tensor{.name = display_name(node), .dtype = node.type.dtype, .writer = writers[id]};
    if (const auto port = port_names.find(id); port != port_names.end()) {
      tensor.name = *port->second;
      tensor.role = node.op == Op::Input ? "input" : "output";
    } else {
      tensor.role = plan.placements[id].constant ? "constant" : "temporary";
    }
    for (const Expr& size : node.type.shape) tensor.shape.push_back(evaluate(size, sizes));
    return tensor;
  };

  for (std::size_t number = 0; number < plan.at_run.size(); ++number) {
    const Group& group = plan.at_run[number];
    const Op op = graph[group.outputs.front()].op;
    const std::optional<int> position = op == Op::FoldResult ? writers[group.inputs.front()] : kernel_of_group[number];
    if (!position) continue;
    KernelReport& kernel = report.kernels[*position];
    if (!group.nests.empty()) add_nodes(kernel, group, graph, plan.placements);
    for (const NodeId input : group.inputs) {
      if (op != Op::FoldResult) kernel.reads.push_back(describe(input));
    }
    for (const NodeId output : group.outputs) {
      writers[output] = position;
      if (op != Op::Fold) kernel.writes.push_back(describe(output));
    }
  }
  const std::span missed = std::span(report.missed).last(plan.misses.size());
  for (std::size_t i = 0; i < plan.misses.size(); ++i) {
    const std::optional<int> producer = writers[plan.misses[i].producer];
    const std::optional<int> consumer = kernel_of_group[plan.misses[i].group];
    if (producer && consumer) missed[i].kernels = {*producer, *consumer};
  }
}

}  // namespace fusile
