#include "fusion/inlined_operands.h"

#include <algorithm>
#include <array>
#include <set>

#include "graph/views.h"

namespace fusile {
namespace {

// Each reader repeats them all.
constexpr int kMostStepsOfMask = 12;
// One tile, so that the right operand is read once.
constexpr i64 kMostRowsOfGatheredProduct = 128;

bool passes_elements_on(const Graph& graph, const Node& node) {
  return is_view_of_one(node) || is_widening_cast(graph, node);
}

/// An update waits for the readers of what it overwrites, and not for theirs.
std::vector<bool> shows_overwritten(const Graph& graph) {
  std::vector<bool> shows(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (class_of(graph[id].op) == OpClass::Update) shows[graph[id].operands.front()] = true;
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (passes_elements_on(graph, graph[id]) && shows[graph[id].operands.front()]) shows[id] = true;
  }
  return shows;
}

bool is_step_of_mask(const Graph& graph, const Node& node) {
  constexpr std::array kSteps{Op::Add,   Op::Sub,      Op::Abs, Op::Less, Op::LessEqual,
                              Op::Equal, Op::NotEqual, Op::Not, Op::And,  Op::Or};
  if (std::ranges::count(kSteps, node.op) == 0) return false;
  const DType dtype = graph[node.operands.front()].type.dtype;
  return dtype == DType::Int64 || (node.type.dtype == DType::Bool && !is_float(dtype));
}

void mark_masks(const Graph& graph, const std::vector<bool>& is_overwritten, std::vector<bool>& marked) {
  // Of the nodes that read far fewer elements than they have.
  std::vector<std::optional<int>> steps(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (is_overwritten[id]) continue;
    if (node.op == Op::Iota || node.op == Op::Broadcast) steps[id] = 0;
    if (is_view_of_one(node) && steps[node.operands.front()]) steps[id] = steps[node.operands.front()];
    if (!is_step_of_mask(graph, node)) continue;
    int most = 0;
    for (const NodeId operand : node.operands) most = std::max(most, steps[operand].value_or(kMostStepsOfMask));
    marked[id] = most < kMostStepsOfMask;
    if (marked[id]) steps[id] = most + 1;
  }
}

bool has_few_rows(const Graph& graph, const Node& product) {
  const auto& axes = product.get<DotAxes>();
  Shape rows = graph[product.operands.front()].type.shape;
  for (const int axis : axes.left_batch) rows[axis] = 1;
  for (const int axis : axes.left_contracted) rows[axis] = 1;
  return !axes.left_batch.empty() && fusile::product(rows).bounds().max <= kMostRowsOfGatheredProduct;
}

void mark_gathers(const Graph& graph, const std::vector<bool>& is_overwritten, std::vector<bool>& marked) {
  std::vector<bool> has_other_reader(graph.size());
  for (const NamedNode& output : graph.outputs()) has_other_reader[output.node] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const bool passes_on = passes_elements_on(graph, node) && !has_other_reader[id];
    for (std::size_t position = 0; position < node.operands.size(); ++position) {
      const bool multiplies = node.op == Op::Dot && position == 1 && has_few_rows(graph, node);
      if (!multiplies && !passes_on) has_other_reader[node.operands[position]] = true;
    }
    if (node.op != Op::Gather || has_other_reader[id]) continue;
    marked[id] = node.get<GatherAxes>().result_axes.back() != GatherAxes::kIndexed &&
                 std::ranges::none_of(node.operands, [&](NodeId operand) { return is_overwritten[operand]; });
  }
}

void mark_centred_inputs(const Graph& graph, const std::vector<bool>& is_overwritten, std::vector<bool>& marked) {
  std::vector<int> readers(graph.size());
  std::vector<bool> has_other_reader(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : std::set(graph[id].operands.begin(), graph[id].operands.end())) {
      ++readers[operand];
      if (graph[id].op != Op::Mul) has_other_reader[operand] = true;
    }
  }
  std::vector<bool> shows_input(graph.size());
  std::vector<bool> is_centred(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool passes_on = node.op != Op::Broadcast && passes_elements_on(graph, node);
    shows_input[id] = node.op == Op::Input || (passes_on && shows_input[node.operands[0]]);
    const bool scales = node.op == Op::Mul && is_centred[node.operands[0]] && graph[node.operands[0]].op == Op::Sub;
    const bool centres = node.op == Op::Sub && shows_input[node.operands[0]];
    if (!scales && !centres) continue;
    const Node& statistic = graph[node.operands[1]];
    is_centred[id] = node.type.dtype == DType::Float32 && statistic.op == Op::Broadcast &&
                     shows_input[statistic.operands[0]] &&
                     std::ranges::none_of(node.operands, [&](NodeId operand) { return is_overwritten[operand]; });
    if (!is_centred[id] || readers[id] < 2 || has_other_reader[id]) continue;
    marked[id] = true;
    if (scales) marked[node.operands[0]] = true;
  }
}

}  // namespace

std::vector<bool> find_inlined_operands(const Graph& graph) {
  const std::vector<bool> is_overwritten = shows_overwritten(graph);
  std::vector<bool> marked(graph.size());
  mark_masks(graph, is_overwritten, marked);
  mark_gathers(graph, is_overwritten, marked);
  mark_centred_inputs(graph, is_overwritten, marked);
  return marked;
}

}  // namespace fusile
