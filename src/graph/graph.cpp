#include "graph/graph.h"

#include <cstring>

#include "graph/type_rules.h"

namespace fusile {

bool Literal::is_small() const {
  constexpr std::size_t kMaxComparedBytes = std::size_t{32} << 10U;
  return array.bytes() <= kMaxComparedBytes;
}

bool Literal::operator==(const Literal& other) const {
  if (array.dtype() != other.array.dtype() || array.shape() != other.array.shape()) return false;
  if (array.data() == other.array.data() || array.size() == 0) return true;
  return is_small() && std::memcmp(array.data(), other.array.data(), array.bytes()) == 0;
}

NodeId Graph::add(Node node) {
  for (const NodeId operand : node.operands) FUSILE_ASSERT(operand >= 0 && operand < size());
  node.type = infer_type(*this, node);
  if (!node.origin) node.origin = origin_;
  nodes_.push_back(std::move(node));
  return size() - 1;
}

NodeId Graph::add_input(std::string name, Type type) {
  const InputPosition position{static_cast<int>(inputs_.size())};
  const NodeId id = add({.op = Op::Input, .attributes = position, .type = std::move(type)});
  inputs_.push_back({std::move(name), id});
  return id;
}

void Graph::add_output(std::string name, NodeId node, std::optional<int> donor) {
  FUSILE_ASSERT(node >= 0 && node < size());
  outputs_.push_back({std::move(name), node});
  donors_.push_back(donor);
}

std::string display_name(const Node& node) {
  return node.origin ? node.origin->name : std::string(primitive(node.op).name);
}

const Origin* on_chip_origin(const Node& node) {
  return node.origin && node.origin->stays_on_chip ? node.origin.get() : nullptr;
}

std::optional<Reducer> reducer_of(const Node& node) {
  if (const auto* reduction = std::get_if<Reduction>(&node.attributes)) return reduction->reducer;
  if (const auto* window = std::get_if<Window>(&node.attributes)) return window->reducer;
  const auto* indexed = std::get_if<GatherAxes>(&node.attributes);
  return indexed != nullptr ? indexed->reducer : std::nullopt;
}

Multiplication multiplication_of(const Node& node) {
  return node.op == Op::Convolution ? node.get<ConvolutionSteps>().multiplication : node.get<DotAxes>().multiplication;
}

std::span<const NodeId> index_operands(const Node& node) {
  return std::span(node.operands).subspan(node.op == Op::Gather ? 1 : 2);
}

}  // namespace fusile
