#include "execute/undo_log.h"

#include <cstring>

#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/views.h"
#include "support/dtype.h"

namespace fusile {
namespace {

/// Those that lead from `buffer` to `next`; none if anything else does.
std::vector<Node> scatters_between(ops::Value buffer, ops::Value next) {
  const Graph& graph = *next.graph;
  std::vector<Node> scatters;
  NodeId id = next.id;
  for (; id != buffer.id && graph[id].op == Op::Scatter; id = graph[id].operands.front()) scatters.push_back(graph[id]);
  return id == buffer.id ? scatters : std::vector<Node>();
}

/// For each update. An index is clamped as the kernel clamps it.
ops::Value offsets_of(Graph& graph, const Node& scatter) {
  const Shape updates = graph[scatter.operands[1]].type.shape;
  auto next_index = index_operands(scatter).begin();
  ops::Value offsets = ops::broadcast_to(ops::from_size(graph, 0), updates);
  for (int axis = 0; const int follows : scatter.get<GatherAxes>().result_axes) {
    const ops::Value size = ops::from_size(graph, scatter.type.shape[axis++]);
    if (follows != GatherAxes::kIndexed) {
      offsets = (offsets * size) + ops::iota(graph, updates, follows);
      continue;
    }
    const ops::Value index = ops::cast({&graph, *next_index++}, DType::Int64);
    offsets = (offsets * size) + maximum(minimum(where(less(index, 0), index + size, index), size - 1), 0);
  }
  return offsets;
}

/// It bears the scatter's name, since it meets a bad index first.
ops::Value overwritten_by(ops::Value buffer, const Node& scatter) {
  Node gather{
      .op = Op::Gather, .operands = scatter.operands, .attributes = scatter.attributes, .origin = scatter.origin};
  gather.operands.erase(gather.operands.begin());
  gather.operands.front() = buffer.id;
  return ops::emit(*buffer.graph, std::move(gather));
}

ops::Value flat(ops::Value x) { return ops::reshape(x, {product(x.shape())}); }

}  // namespace

bool can_log(ops::Value buffer, ops::Value next) {
  const std::vector<Node> scatters = scatters_between(buffer, next);
  Expr written = 0;
  for (const Node& scatter : scatters) written = written + product((*buffer.graph)[scatter.operands[1]].type.shape);
  const auto element_bytes = static_cast<i64>(bytes_of(buffer.dtype()));
  return !scatters.empty() && buffer.sizes().is_at_most(written * (element_bytes + i64{sizeof(i64)}),
                                                        product(buffer.shape()) * element_bytes);
}

std::vector<ops::Value> undo_log(ops::Value buffer, ops::Value next) {
  Graph& graph = *buffer.graph;
  if (!can_log(buffer, next)) {
    return {ops::broadcast_to(ops::from_size(graph, 0), {0}), ops::broadcast_to(ops::scalar_like(buffer, 0), {0})};
  }
  std::vector<ops::Value> offsets;
  std::vector<ops::Value> elements;
  for (const Node& scatter : scatters_between(buffer, next)) {
    offsets.push_back(flat(offsets_of(graph, scatter)));
    elements.push_back(flat(overwritten_by(buffer, scatter)));
  }
  return {ops::concat(offsets, 0), ops::concat(elements, 0)};
}

void undo(const Array& buffer, const Array& offsets, const Array& elements) {
  const std::size_t bytes = bytes_of(buffer.dtype());
  const auto* old = static_cast<const std::byte*>(elements.data());
  for (const i64 offset : std::span(static_cast<const i64*>(offsets.data()), offsets.size())) {
    std::memcpy(static_cast<std::byte*>(buffer.data()) + (offset * bytes), old, bytes);
    old += bytes;
  }
}

}  // namespace fusile
