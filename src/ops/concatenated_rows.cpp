#include "ops/concatenated_rows.h"

#include <algorithm>
#include <set>

#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/views.h"

namespace fusile::ops {
namespace {

// Each part repeats the code.
constexpr std::size_t kMostPartsOfRow = 4;

/// Which part of the concatenation a slice of its shape takes, if it takes one whole.
std::optional<std::size_t> part_taken_by(const Graph& graph, const Node& slice, const Node& concatenation) {
  const int axis = concatenation.get<Axis>().axis;
  const auto are_same = [&](const Expr& a, const Expr& b) { return graph.sizes().simplify(a - b) == 0; };
  const auto& [starts, steps] = slice.get<Strided>();
  if (std::ranges::count(steps, 1) != std::ssize(steps)) return std::nullopt;
  Shape start(starts.size(), 0);
  for (std::size_t position = 0; position < concatenation.operands.size(); ++position) {
    const Shape& part = graph[concatenation.operands[position]].type.shape;
    if (std::ranges::equal(starts, start, are_same) && std::ranges::equal(slice.type.shape, part, are_same)) {
      return position;
    }
    start[axis] = start[axis] + part[axis];
  }
  return std::nullopt;
}

bool works_on_parts(const Graph& graph, const Node& node, const Node& concatenation) {
  if (node.op == Op::Slice) return part_taken_by(graph, node, concatenation).has_value();
  if (node.op != Op::Reduce) return class_of(node.op) == OpClass::Elementwise;
  return is_float(node.type.dtype) && node.get<Reduction>().axes == std::vector{concatenation.get<Axis>().axis};
}

/// What is repeated along the axis stays a broadcast of the same source.
Value part_of(Value x, int axis, const Expr& start, const Shape& shape) {
  const Node& node = (*x.graph)[x.id];
  if (node.op == Op::Broadcast) {
    const Value source{x.graph, node.operands.front()};
    const int from_end = axis - x.rank();
    if (source.rank() < -from_end || source.size(from_end) == 1) return broadcast_to(source, shape);
  }
  return narrow(x, axis, start, shape[axis]);
}

}  // namespace

ConcatenatedRows::ConcatenatedRows(const Graph& graph, std::span<const NodeId> nodes, std::span<const NodeId> outputs)
    : source_(graph) {
  std::set<NodeId> reduced;
  std::set<NodeId> sliced;
  std::set<NodeId> kept;
  const auto concatenation_in = [&](NodeId id) -> std::optional<NodeId> {
    if (!affects(id) || graph[id].op == Op::Reduce || graph[id].op == Op::Slice) return std::nullopt;
    return concatenations_.at(id);
  };
  for (const NodeId id : nodes) {
    const Node& node = graph[id];
    if (node.op == Op::Concat && node.operands.size() <= kMostPartsOfRow) concatenations_[id] = id;
    for (const NodeId operand : node.operands) {
      const std::optional<NodeId> found = concatenation_in(operand);
      if (!found) continue;
      if (!works_on_parts(graph, node, graph[*found])) {
        kept.insert(*found);
      } else if (const NodeId other = concatenations_.emplace(id, *found).first->second; other != *found) {
        kept.insert({other, *found});
      }
      if (node.op == Op::Reduce) reduced.insert(*found);
      if (node.op == Op::Slice) sliced.insert(*found);
    }
  }
  for (const NodeId output : outputs) {
    if (const std::optional<NodeId> found = concatenation_in(output)) kept.insert(*found);
  }
  std::erase_if(concatenations_, [&](const auto& entry) {
    return kept.contains(entry.second) || !reduced.contains(entry.second) || !sliced.contains(entry.second);
  });
}

NodeId ConcatenatedRows::add(Graph& target, Node node, NodeId original) {
  if (!affects(original)) return target.add(std::move(node));
  const Node concatenation = source_[concatenations_.at(original)];
  const int axis = concatenation.get<Axis>().axis;
  if (node.op == Op::Slice) {
    return parts_.at(node.operands.front())[part_taken_by(source_, source_[original], concatenation).value()].id;
  }
  std::vector<Value> parts;
  if (node.op == Op::Reduce) {
    const Reducer reducer = node.get<Reduction>().reducer;
    for (const Value part : parts_.at(node.operands.front())) {
      const Value terms = reducer == Reducer::Max || reducer == Reducer::Min ? part : widen(part);
      parts.push_back(part.size(axis) == 1 ? terms : reduce(terms, reducer, {axis}));
    }
    return cast(combine(combiner_of(reducer), parts), node.type.dtype).id;
  }
  Expr start = 0;
  for (std::size_t position = 0; position < concatenation.operands.size(); ++position) {
    const Shape shape = source_[concatenation.operands[position]].type.shape;
    Node piece = node;
    for (NodeId& operand : piece.operands) {
      if (node.op == Op::Concat) break;
      operand =
          (parts_.contains(operand) ? parts_.at(operand)[position] : part_of({&target, operand}, axis, start, shape))
              .id;
    }
    parts.push_back(node.op == Op::Concat ? Value{&target, node.operands[position]} : emit(target, std::move(piece)));
    start = start + shape[axis];
  }
  const NodeId whole = target.add(std::move(node));
  parts_[whole] = std::move(parts);
  return whole;
}

std::optional<std::vector<Value>> with_concatenations_in_parts(const std::vector<Value>& outputs,
                                                               std::span<const NodeId> nodes) {
  if (nodes.empty()) return std::nullopt;
  Graph& graph = *outputs.front().graph;
  std::vector<NodeId> ids(outputs.size());
  std::ranges::transform(outputs, ids.begin(), &Value::id);
  ConcatenatedRows rows(graph, nodes, ids);
  if (rows.empty()) return std::nullopt;
  std::unordered_map<NodeId, NodeId> images;
  const auto image_of = [&](NodeId id) { return images.contains(id) ? images.at(id) : id; };
  const std::shared_ptr<const Origin> outer = graph.origin();
  for (const NodeId id : nodes) {
    Node node = graph[id];
    std::ranges::transform(node.operands, node.operands.begin(), image_of);
    if (!rows.affects(id) && node.operands == graph[id].operands) continue;
    graph.set_origin(node.origin);
    images[id] = rows.add(graph, std::move(node), id);
  }
  graph.set_origin(outer);
  std::vector<Value> results = outputs;
  for (Value& result : results) result.id = image_of(result.id);
  return results;
}

}  // namespace fusile::ops
