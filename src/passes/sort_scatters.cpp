#include "passes/sort_scatters.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>
#include <ranges>
#include <utility>

#include "graph/rewriter.h"
#include "ops/elementwise.h"
#include "ops/folding.h"
#include "ops/indexing.h"
#include "ops/sorting.h"
#include "ops/sparse.h"
#include "passes/eliminate_common_subexpressions.h"
#include "passes/simplify_algebra.h"

namespace fusile::passes {
namespace {

using ops::Axes;
using ops::Value;

// Bounds the recursion, and what is computed again for a value that others read in its first order.
constexpr int kDeepestReordering = 32;

bool repeats_along(const Array& array, int axis) {
  std::size_t slice = bytes_of(array.dtype());
  for (std::size_t inner = axis + 1; inner < array.shape().size(); ++inner) slice *= array.shape()[inner];
  const std::size_t block = slice * array.shape()[axis];
  const auto* bytes = static_cast<const std::byte*>(array.data());
  for (std::size_t start = 0; start < array.bytes(); start += block) {
    if (std::memcmp(bytes + start, bytes + start + slice, block - slice) != 0) return false;
  }
  return true;
}

/// `x` with a size of 1 on each axis along which it is known to repeat.
Value without_repeats(Value x) {
  const Node node = (*x.graph)[x.id];
  if (node.op == Op::Broadcast || node.op == Op::Transpose) {
    const Value source = without_repeats({x.graph, node.operands.front()});
    if (node.op == Op::Broadcast) return align_at(source, x.rank() - source.rank(), x.rank());
    const std::vector<int>& axes = node.get<Permutation>().axes;
    return transpose(source, {axes.begin(), axes.end()});
  }
  for (int axis = 0; node.op == Op::Constant && axis < x.rank(); ++axis) {
    const Array& array = node.get<Literal>().array;
    if (array.shape()[axis] > 1 && repeats_along(array, axis)) x = narrow(x, axis, 0, 1);
  }
  return x;
}

bool is_all_ones(Value x) {
  const Value element = without_repeats(x);
  if (product(element.shape()) != 1 || !ops::is_fixed(*x.graph, element.id)) return false;
  return read_element(ops::evaluate_on_host(*x.graph, element.id), 0) == scalar_of(x.dtype(), 1);
}

/// The indices, counted from the start and checked, in as few bits as `extent` allows.
Value checked(Value indices, const Expr& extent) {
  const bool is_narrow = extent.bounds().max < std::numeric_limits<std::int32_t>::max();
  return cast(take(ops::iota(*indices.graph, {extent}), indices, 0), is_narrow ? DType::Int32 : DType::Int64);
}

/// Takes values in a new order along one axis, as near to their sources as it can.
class Reorderer {
 public:
  Reorderer(Value order, std::shared_ptr<const Origin> origin)
      : graph_(*order.graph), order_(order), origin_(std::move(origin)) {}

  NodeId reorder(NodeId id, int axis, int depth = 0) {
    if (const auto known = done_.find({id, axis}); known != done_.end()) return known->second;
    std::optional<NodeId> result = depth < kDeepestReordering ? through(graph_[id], id, axis, depth + 1) : std::nullopt;
    if (!result) result = take(Value{&graph_, id}, order_, axis).id;
    return done_[{id, axis}] = *result;
  }

 private:
  std::optional<NodeId> through(Node node, NodeId id, int axis, int depth) {
    if (node.operands.empty()) return std::nullopt;
    const Shape source = graph_[node.operands.front()].type.shape;
    std::span<NodeId> operands = node.operands;
    std::optional<int> along = axis;
    if (node.op == Op::Broadcast) {
      along = axis - (node.type.rank() - static_cast<int>(source.size()));
      if (*along < 0 || source[*along] == 1) return id;
    } else if (node.op == Op::Transpose) {
      along = node.get<Permutation>().axes[axis];
    } else if (node.op == Op::Reshape) {
      along = same_axis(node.type.shape, axis, source);
    } else if (node.op == Op::Gather && std::ranges::count(node.get<GatherAxes>().result_axes, axis) == 0) {
      operands = operands.subspan(1);
    } else if (!leaves_axis_alone(node, axis, source)) {
      along.reset();
    }
    if (!along) return std::nullopt;
    for (NodeId& operand : operands) operand = reorder(operand, *along, depth);
    if (node.op == Op::Gather) narrow_constant_indices(node, source);
    return ops::emit(graph_, std::move(node)).id;
  }

  static bool leaves_axis_alone(const Node& node, int axis, const Shape& source) {
    if (node.op == Op::Concat) return node.get<Axis>().axis != axis;
    if (node.op == Op::Slice) return node.type.shape[axis] == source[axis] && node.get<Strided>().steps[axis] == 1;
    return class_of(node.op) == OpClass::Elementwise;
  }

  /// The axis of `other`, a reshape of `shape`, that is just `axis`.
  static std::optional<int> same_axis(std::span<const Expr> shape, int axis, std::span<const Expr> other) {
    for (int found = 0; found < std::ssize(other); ++found) {
      if (other[found] == shape[axis] && product(other.first(found)) == product(shape.first(axis))) return found;
    }
    return std::nullopt;
  }

  /// They are copied at load anyway, and each run then reads half the bytes.
  void narrow_constant_indices(Node& gather, const Shape& table) {
    graph_.set_origin(gather.origin);
    auto next = gather.operands.begin() + 1;
    for (std::size_t axis = 0; axis < table.size(); ++axis) {
      if (gather.get<GatherAxes>().result_axes[axis] != GatherAxes::kIndexed) continue;
      NodeId& operand = *next++;
      const Value indices = without_repeats({&graph_, operand});
      if (!table[axis].is_constant() || !ops::is_fixed(graph_, indices.id)) continue;
      operand = broadcast_to(checked(indices, table[axis]), gather.type.shape).id;
    }
    graph_.set_origin(origin_);
  }

  Graph& graph_;
  Value order_;
  std::shared_ptr<const Origin> origin_;
  std::map<std::pair<NodeId, int>, NodeId> done_;
};

/// The axes of the data are *keyed* by an index, or *carried* along, or make a *batch*: the indices vary along them,
/// but no update leaves its place on them, so each place is sorted alone. The axes of the updates that are not carried
/// count the *entries*.
class ScatterSorter {
 public:
  ScatterSorter(Graph& graph, const Node& node)
      : graph_(graph), node_(node), data_{&graph, node.operands[0]}, updates_{&graph, node.operands[1]} {}

  Value run() {
    if (updates_.sizes().is_at_most(product(updates_.shape()), 0)) return data_;
    const Value keys = find_keys();
    const auto [order, offsets] = batch_.empty() ? sort(keys) : sort_batch(keys);
    const Reducer reducer = node_.get<GatherAxes>().reducer.value();
    return binary(combiner_of(reducer), data_, in_place(combine(order, offsets, reducer), reducer));
  }

 private:
  struct Sorted {
    Value order;
    Value offsets;
  };

  [[nodiscard]] int axis_of_updates(i64 axis) const { return node_.get<GatherAxes>().result_axes[axis]; }

  /// For each entry: its row, which flattens the keyed axes. A batch makes it a matrix.
  Value find_keys() {
    std::vector<Value> indices;
    for (const NodeId index : index_operands(node_)) indices.push_back(without_repeats({&graph_, index}));
    Shape entries = updates_.shape();
    Expr places = 1;
    std::optional<Value> keys;
    auto next = indices.begin();
    for (int axis = 0; axis < data_.rank(); ++axis) {
      const int follows = axis_of_updates(axis);
      if (follows == GatherAxes::kIndexed) {
        const Value coordinate = take(ops::iota(graph_, {data_.size(axis)}), *next++, 0);
        keys = keys ? (*keys * ops::from_size(graph_, data_.size(axis))) + coordinate : coordinate;
        keyed_.push_back(axis);
        rows_ = rows_ * data_.size(axis);
      } else if (std::ranges::all_of(indices, [&](Value index) { return index.size(follows) == 1; })) {
        carried_.push_back(axis);
        entries[follows] = 1;
      } else {
        batch_.push_back(axis);
        places = places * entries[follows];
      }
    }
    const Value all = transpose(broadcast_to(keys.value(), entries), order_of_updates());
    const Shape shape = all.shape();
    const Expr length = product(std::span(shape).subspan(batch_.size()));
    const bool is_narrow = data_.sizes().is_at_most(rows_, std::numeric_limits<std::int32_t>::max());
    return cast(reshape(all, batch_.empty() ? Shape{length} : Shape{places, length}),
                is_narrow ? DType::Int32 : DType::Int64);
  }

  /// The batch first, and the carried axes last.
  [[nodiscard]] Axes order_of_updates() const {
    Axes order = ops::axis_range(0, updates_.rank());
    for (const i64 axis : batch_ | std::views::reverse) {
      std::erase(order, axis_of_updates(axis));
      order.insert(order.begin(), axis_of_updates(axis));
    }
    for (const i64 axis : carried_) {
      std::erase(order, axis_of_updates(axis));
      order.push_back(axis_of_updates(axis));
    }
    return order;
  }

  Sorted sort(Value keys) {
    const Value order = argsort(keys, 0);
    return {order, searchsorted(take(keys, order, 0), cast(ops::iota(graph_, {rows_ + 1}), keys.dtype()))};
  }

  Sorted sort_batch(Value keys) {
    const Value order = argsort(keys, 1);
    const Value rows = cast(ops::iota(graph_, {keys.size(0), rows_}, 1), keys.dtype());
    const Value first = ops::iota(graph_, {keys.size(0), 1}, 0) * ops::from_size(graph_, keys.size(1));
    const Value starts = searchsorted(take_along_axis(keys, order, 1), rows) + first;
    const Expr entries = product(keys.shape());
    const Value end = ops::from_size(graph_, entries);
    return {reshape(order + first, {entries}), pad(reshape(starts, {product(starts.shape())}), {{.high = 1}}, end)};
  }

  /// The rows of the whole batch, and then the carried axes.
  Value combine(Value order, Value offsets, Reducer reducer) {
    Shape shape{order.size(0)};
    for (const i64 axis : carried_) shape.push_back(updates_.size(axis_of_updates(axis)));
    if (reducer == Reducer::Sum && is_all_ones(updates_)) {
      shape.front() = offsets.size(0) - 1;
      const Value counts = narrow(offsets, 0, 1, shape.front()) - narrow(offsets, 0, 0, shape.front());
      return broadcast_to(align_at(cast(counts, data_.dtype()), 0, static_cast<int>(shape.size())), shape);
    }
    const Value entries = reshape(transpose(updates_, order_of_updates()), shape);
    return reduce_segments({&graph_, Reorderer(order, node_.origin).reorder(entries.id, 0)}, offsets, reducer, 0);
  }

  /// In the shape of the data. The updates may be shorter than that on an axis that is not keyed.
  [[nodiscard]] Value in_place(Value combined, Reducer reducer) const {
    Shape shape;
    Axes places(data_.rank());
    std::vector<ops::Padding> padding(data_.rank());
    for (const Axes* axes : {&batch_, &keyed_, &carried_}) {
      for (const i64 axis : *axes) {
        places[axis] = std::ssize(shape);
        shape.push_back(axes == &keyed_ ? data_.size(axis) : updates_.size(axis_of_updates(axis)));
        padding[axis].high = data_.size(axis) - shape.back();
      }
    }
    const Value identity = ops::scalar(graph_, data_.dtype(), identity_of(reducer, data_.dtype()));
    return pad(transpose(reshape(combined, shape), places), padding, identity);
  }

  Graph& graph_;
  const Node& node_;
  Value data_;
  Value updates_;
  Axes batch_;
  Axes keyed_;
  Axes carried_;
  Expr rows_ = 1;
};

}  // namespace

Graph sort_scatters(const Graph& graph) {
  if (!has_primitive(graph, Op::ScatterReduce)) return graph;
  const Graph sorted = rewrite(graph, [](Graph& target, Node node, NodeId /*original*/) {
    return node.op == Op::ScatterReduce ? ScatterSorter(target, node).run().id : target.add(std::move(node));
  });
  // Scatters with the same indices share their sorting.
  return eliminate_common_subexpressions(simplify_algebra(sorted));
}

}  // namespace fusile::passes
