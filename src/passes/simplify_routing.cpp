#include "passes/simplify_routing.h"

#include <algorithm>
#include <map>

#include "graph/rewriter.h"
#include "ops/integer_range.h"
#include "ops/ops.h"
#include "ops/routing.h"
#include "ops/updates.h"
#include "passes/simplify_algebra.h"
#include "support/dtype.h"

namespace fusile::passes {
namespace {

using ops::Value;

// A search takes longer for each key than a scatter does. That is lost in the launch that it saves if the keys are few,
// and in the moving of their rows if those are long.
constexpr i64 kFewSearchedKeys = 4096;
constexpr i64 kLongSearchedRow = 64;
// It bounds the recursion.
constexpr int kDeepestUnsorting = 24;

Value first_operand(Value x) { return {x.graph, (*x.graph)[x.id].operands.front()}; }

/// What has the same integers as `x`, in the same order.
Value source_of_indices(Value x) {
  const Graph& graph = *x.graph;
  const Node& node = graph[x.id];
  const bool keeps_values = node.op == Op::Cast && is_integer(first_operand(x).dtype()) && bits_of(x.dtype()) >= 32;
  if (node.op == Op::Reshape || keeps_values) return source_of_indices(first_operand(x));
  if (node.op != Op::Select) return x;
  // As where negative indices are moved out of range.
  const Value otherwise{x.graph, node.operands[2]};
  const Node& test = graph[node.operands[0]];
  const bool tests_sign =
      test.op == Op::Less && test.operands[0] == otherwise.id && ops::uniform_number({x.graph, test.operands[1]}) == 0;
  return tests_sign || ops::uniform_number(first_operand(x)) == 0 ? source_of_indices(otherwise) : x;
}

/// The sort of a vector that has the same elements as `x`, in the same order.
std::optional<Value> order_behind(Value x) {
  const Value source = source_of_indices(x);
  return (*x.graph)[source.id].op == Op::Sort && source.rank() == 1 ? std::optional(source) : std::nullopt;
}

/// A scatter of whole slices along one axis, with an index for each.
struct SliceScatter {
  i64 axis;
  Value indices;
};

std::optional<SliceScatter> as_scatter_of_slices(Graph& graph, const Node& scatter) {
  const Value updates{&graph, scatter.operands[1]};
  if (scatter.operands.size() != 3 || updates.rank() != scatter.type.rank()) return std::nullopt;
  const std::vector<int>& axes = scatter.get<GatherAxes>().result_axes;
  const i64 axis = std::ranges::find(axes, GatherAxes::kIndexed) - axes.begin();
  for (int other = 0; other < updates.rank(); ++other) {
    if (other != axis && (axes[other] != other || updates.size(other) != scatter.type.shape[other]))
      return std::nullopt;
  }
  Value indices{&graph, scatter.operands[2]};
  if (graph[indices.id].op == Op::Broadcast) indices = first_operand(indices);
  const i64 own_axis = axis - (updates.rank() - indices.rank());
  const Expr length = updates.size(axis);
  if (own_axis < 0 || indices.size(own_axis) != length || product(indices.shape()) != length) return std::nullopt;
  return SliceScatter{axis, indices};
}

/// Takes one sort out of elementwise work on vectors that it has put in order.
class Unsorter {
 public:
  std::optional<Value> operator()(Value x, int depth = 0) {
    const auto [known, is_new] = done_.try_emplace(x.id);
    if (is_new && depth < kDeepestUnsorting) known->second = unsorted(x, depth);
    return known->second;
  }

 private:
  std::optional<Value> unsorted(Value x, int depth) {
    Node node = (*x.graph)[x.id];
    if (node.op == Op::Broadcast && product(first_operand(x).shape()) == 1) return x;
    if (node.op == Op::Gather && first_operand(x).shape() == x.shape()) {
      const std::optional<Value> order = order_behind({x.graph, node.operands[1]});
      if (!order || order_.value_or(order->id) != order->id) return std::nullopt;
      order_ = order->id;
      return first_operand(x);
    }
    if (class_of(node.op) != OpClass::Elementwise) return std::nullopt;
    for (NodeId& operand : node.operands) {
      const std::optional<Value> source = (*this)({x.graph, operand}, depth + 1);
      if (!source) return std::nullopt;
      operand = source->id;
    }
    return ops::emit(*x.graph, std::move(node));
  }

  std::optional<NodeId> order_;
  std::map<NodeId, std::optional<Value>> done_;
};

/// Whether a scatter adds zeros and ones to a short vector of zeros.
bool counts_few_values(Graph& graph, const Node& node) {
  if (node.op != Op::ScatterReduce || reducer_of(node) != Reducer::Sum || !is_integer(node.type.dtype)) return false;
  const Value updates{&graph, node.operands[1]};
  return node.type.rank() == 1 && updates.rank() == 1 && node.type.shape[0].bounds().max <= ops::kMostComparedValues &&
         ops::uniform_number({&graph, node.operands[0]}) == 0 && ops::lies_within(updates, 0, 1);
}

bool holds_any_count(DType dtype, const Expr& keys) {
  constexpr i64 kLargestExactFloat32 = i64{1} << 24;
  if (is_integer(dtype)) return bits_of(dtype) == 64 || keys.bounds().max <= std::get<i64>(highest_of(dtype));
  return is_float(dtype) && !is_half(dtype) && keys.bounds().max <= kLargestExactFloat32;
}

/// As where a model masks choices beyond its experts, which its own router never makes.
std::optional<Value> decided_comparison(Graph& graph, const Node& node) {
  if (!is_integer(graph[node.operands[0]].type.dtype)) return std::nullopt;
  const Interval a = ops::range_of({&graph, node.operands[0]});
  const Interval b = ops::range_of({&graph, node.operands[1]});
  const bool is_true = node.op == Op::Less ? a.max < b.min : a.max <= b.min;
  const bool is_false = node.op == Op::Less ? a.min >= b.max : a.min > b.max;
  if (!is_true && !is_false) return std::nullopt;
  return broadcast_to(ops::scalar(graph, DType::Bool, i64{is_true ? 1 : 0}), node.type.shape);
}

class RoutingSimplifier {
 public:
  explicit RoutingSimplifier(const Graph& source) : sizes_(source.sizes().typical_values()) {}

  NodeId add(Graph& graph, Node node, NodeId /*original*/) {
    std::optional<Value> simpler;
    if (node.op == Op::Less || node.op == Op::LessEqual) simpler = decided_comparison(graph, node);
    if (node.op == Op::Scatter || node.op == Op::ScatterReduce) simpler = gathered(graph, node);
    if (node.op == Op::Sort && node.type.rank() == 1) simpler = inverse_of({&graph, node.operands[0]}, 1);
    if (node.op == Op::Scan && reducer_of(node) == Reducer::Sum) simpler = running_counts({&graph, node.operands[0]});
    if (counts_few_values(graph, node)) {
      // Plain ones share the sort of other scatters with those indices, and then cost nothing.
      if (!ops::uniform_number({&graph, node.operands[1]})) simpler = counted(graph, node, ops::Tally::Equal);
      const NodeId id = simpler ? simpler->id : graph.add(node);
      counts_.emplace(id, std::move(node));
      return id;
    }
    const std::optional<Value> inverted = inverted_order(graph, node);
    const NodeId id = simpler ? simpler->id : graph.add(std::move(node));
    if (inverted) inverted_.emplace(source_of_indices({&graph, id}).id, *inverted);
    return id;
  }

 private:
  static Value counted(Graph& graph, const Node& scatter, ops::Tally which) {
    const Value weights{&graph, scatter.operands[1]};
    const Value keys{&graph, scatter.operands[2]};
    const Expr& extent = scatter.type.shape.front();
    Unsorter unsort;
    const std::optional<Value> plain_keys = unsort(keys);
    const std::optional<Value> plain_weights = plain_keys ? unsort(weights) : std::nullopt;
    return tally(checked_indices(plain_weights ? *plain_keys : keys, extent), plain_weights.value_or(weights), extent,
                 which);
  }

  [[nodiscard]] std::optional<Value> running_counts(Value addends) const {
    Graph& graph = *addends.graph;
    std::vector dtypes{addends.dtype()};
    Value counts = addends;
    while (graph[counts.id].op == Op::Cast) dtypes.push_back((counts = first_operand(counts)).dtype());
    const auto scatter = counts_.find(counts.id);
    if (scatter == counts_.end()) return std::nullopt;
    const Expr keys = graph[scatter->second.operands[1]].type.shape.front();
    if (!std::ranges::all_of(dtypes, [&](DType dtype) { return holds_any_count(dtype, keys); })) return std::nullopt;
    return cast(counted(graph, scatter->second, ops::Tally::UpTo), addends.dtype());
  }

  [[nodiscard]] std::optional<Value> inverse_of(Value indices, const Expr& row_length) const {
    const std::optional<Value> order = order_behind(indices);
    if (!order) return std::nullopt;
    const bool pays =
        evaluate(order->size(0), sizes_) <= kFewSearchedKeys || evaluate(row_length, sizes_) >= kLongSearchedRow;
    return pays ? inverse_order(first_operand(*order), *order) : std::nullopt;
  }

  /// The order that the node inverts, by sorting it or by scattering the positions.
  static std::optional<Value> inverted_order(Graph& graph, const Node& node) {
    if (node.type.rank() != 1 || (node.op != Op::Sort && node.op != Op::Scatter)) return std::nullopt;
    if (node.op == Op::Sort) return order_behind({&graph, node.operands[0]});
    const Node& updates = graph[node.operands[1]];
    if (updates.op != Op::Iota || updates.type != node.type) return std::nullopt;
    return order_behind({&graph, node.operands[2]});
  }

  /// For each place that a permutation writes, the one that it reads.
  [[nodiscard]] std::optional<Value> sources_of(Value permutation, const Expr& row_length) const {
    const auto known = inverted_.find(source_of_indices(permutation).id);
    return known != inverted_.end() ? known->second : inverse_of(permutation, row_length);
  }

  /// A permutation of whole slices leaves nothing of what it writes over. Divided by k, it gives each place k slices.
  [[nodiscard]] std::optional<Value> gathered(Graph& graph, const Node& scatter) const {
    const std::optional<SliceScatter> slices = as_scatter_of_slices(graph, scatter);
    if (!slices) return std::nullopt;
    const auto [axis, indices] = *slices;
    const Value updates{&graph, scatter.operands[1]};
    const Expr length = updates.size(axis);
    Value permutation = source_of_indices(indices);
    i64 each = 1;
    if (const Node division = graph[permutation.id]; division.op == Op::Div && scatter.op == Op::ScatterReduce) {
      each = static_cast<i64>(ops::uniform_number({&graph, division.operands[1]}).value_or(0));
      permutation = first_operand(permutation);
    }
    if (length != scatter.type.shape[axis] * each || updates.rank() == kMaxRank) return std::nullopt;
    std::optional<Value> sources = sources_of(permutation, floor_div(product(updates.shape()), max(length, 1)));
    // To combine would take a sort of the indices, so even a scatter of their positions pays.
    if (const auto order = order_behind(permutation); order && !sources && scatter.op == Op::ScatterReduce) {
      const Value positions = ops::iota(graph, {length});
      sources = put(positions, *order, positions, 0);
    }
    if (!sources) return std::nullopt;
    const Value taken = take(updates, *sources, axis);
    if (scatter.op == Op::Scatter) return taken;
    const Reducer reducer = scatter.get<GatherAxes>().reducer.value();
    Shape shape = scatter.type.shape;
    shape.insert(shape.begin() + axis + 1, each);
    const Value runs = reshape(taken, shape);
    const Value combined =
        each == 1 ? taken : cast(reshape(reduce(widen(runs), reducer, {axis + 1}), scatter.type.shape), taken.dtype());
    return binary(combiner_of(reducer), Value{&graph, scatter.operands[0]}, combined);
  }

  std::vector<i64> sizes_;
  /// By node of the new graph: the scatter whose counts it holds.
  std::map<NodeId, Node> counts_;
  /// Likewise: the order whose inverse it is.
  std::map<NodeId, Value> inverted_;
};

}  // namespace

Graph simplify_routing(Graph graph) {
  bool counts = false;
  for (NodeId id = 0; id < graph.size(); ++id) counts = counts || counts_few_values(graph, graph[id]);
  if (!counts && !has_primitive(graph, Op::Sort)) return graph;
  RoutingSimplifier simplifier(graph);
  return simplify_algebra(rewrite(graph, std::bind_front(&RoutingSimplifier::add, &simplifier)));
}

}  // namespace fusile::passes
