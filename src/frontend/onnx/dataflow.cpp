#include "frontend/onnx/dataflow.h"

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace fusile::onnx {
namespace {

/// For each node, the nodes that it reads.
using Dependencies = std::vector<std::vector<std::size_t>>;

/// A value that a graph reads but does not define.
struct Capture {
  std::string name;
  std::string reader;
};

/// The producer of an input or an initializer.
constexpr std::size_t kGiven = SIZE_MAX;

std::unordered_map<std::string, std::size_t> find_producers(const GraphProto& graph) {
  std::unordered_map<std::string, std::size_t> producers;
  for (const ValueInfoProto& input : graph.inputs) {
    if (!producers.emplace(input.name, kGiven).second) fail("two inputs are named \"{}\"", input.name);
  }
  for (const auto& [name, tensor] : graph.initializers) producers.emplace(name, kGiven);
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string& output : graph.nodes[index].outputs) {
      if (!output.empty() && !producers.emplace(output, index).second) {
        fail("{}: its output \"{}\" is defined twice", describe(graph.nodes[index]), output);
      }
    }
  }
  return producers;
}

void sort_nodes(std::vector<NodeProto>& nodes, Dependencies pending) {
  enum class State : std::uint8_t { New, Open, Placed };
  std::vector<State> states(nodes.size(), State::New);
  std::vector<NodeProto> sorted;
  for (std::size_t root = 0; root < nodes.size(); ++root) {
    if (states[root] == State::Placed) continue;
    for (std::vector<std::size_t> path{root}; !path.empty();) {
      const std::size_t node = path.back();
      states[node] = pending[node].empty() ? State::Placed : State::Open;
      if (states[node] == State::Placed) {
        sorted.push_back(std::move(nodes[node]));
        path.pop_back();
        continue;
      }
      const std::size_t source = pending[node].back();
      pending[node].pop_back();
      if (states[source] == State::Open) fail("the graph has a cycle through {}", describe(nodes[source]));
      if (states[source] == State::New) path.push_back(source);
    }
  }
  nodes = std::move(sorted);
}

std::vector<Capture> resolve(GraphProto& graph) {
  const auto producers = find_producers(graph);
  Dependencies dependencies(graph.nodes.size());
  std::vector<Capture> captures;
  std::unordered_set<std::string> used;
  const auto read = [&](const std::string& name, const auto& describe_reader) {
    used.insert(name);
    const auto producer = producers.find(name);
    if (producer != producers.end()) return producer->second;
    captures.push_back({name, describe_reader()});
    return kGiven;
  };
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    const NodeProto& node = graph.nodes[index];
    const auto depend = [&](const std::string& name) {
      const std::size_t source = read(name, [&] { return describe(node); });
      if (source != kGiven) dependencies[index].push_back(source);
    };
    for (const std::string& input : node.inputs) {
      if (!input.empty()) depend(input);
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* subgraph = std::get_if<std::shared_ptr<GraphProto>>(&attribute)) {
        for (const Capture& capture : resolve(**subgraph)) depend(capture.name);
      }
    }
  }
  for (const ValueInfoProto& output : graph.outputs) read(output.name, [] { return "the list of outputs"; });
  for (NodeProto& node : graph.nodes) {
    for (std::string& output : node.outputs) {
      if (!used.contains(output)) output.clear();
    }
  }
  std::erase_if(graph.initializers, [&](const auto& entry) { return !used.contains(entry.first); });
  sort_nodes(graph.nodes, std::move(dependencies));
  return captures;
}

/// In subgraphs too. A name that one defines for itself does no harm.
void add_names_read(const NodeProto& node, std::vector<std::string>& names) {
  names.insert(names.end(), node.inputs.begin(), node.inputs.end());
  for (const auto& [name, attribute] : node.attributes) {
    const auto* subgraph = std::get_if<std::shared_ptr<GraphProto>>(&attribute);
    if (subgraph == nullptr) continue;
    for (const NodeProto& inner : (*subgraph)->nodes) add_names_read(inner, names);
    for (const ValueInfoProto& output : (*subgraph)->outputs) names.push_back(output.name);
  }
}

}  // namespace

void select_outputs(GraphProto& graph, std::span<const std::string> names) {
  const auto producers = find_producers(graph);
  std::vector<ValueInfoProto> outputs;
  for (const std::string& name : names) {
    if (!producers.contains(name)) fail("outputs: the model's main graph has no value \"{}\"", name);
    const auto declared = std::ranges::find(graph.outputs, name, &ValueInfoProto::name);
    outputs.push_back(declared != graph.outputs.end() ? *declared : ValueInfoProto{name});
  }
  graph.outputs = std::move(outputs);

  std::vector<bool> is_needed(graph.nodes.size());
  for (std::vector<std::string> pending(names.begin(), names.end()); !pending.empty();) {
    const auto producer = producers.find(pending.back());
    pending.pop_back();
    if (producer == producers.end() || producer->second == kGiven || is_needed[producer->second]) continue;
    is_needed[producer->second] = true;
    add_names_read(graph.nodes[producer->second], pending);
  }
  std::vector<NodeProto> needed;
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    if (is_needed[index]) needed.push_back(std::move(graph.nodes[index]));
  }
  graph.nodes = std::move(needed);
}

void resolve_dataflow(GraphProto& graph) {
  const std::vector<Capture> missing = resolve(graph);
  if (missing.empty()) return;
  fail("{} refers to \"{}\", which is no input, no initializer and no node's output", missing.front().reader,
       missing.front().name);
}

}  // namespace fusile::onnx
