#include "autodiff/batching.h"

#include <algorithm>
#include <unordered_map>

#include "autodiff/values.h"
#include "ops/folding.h"
#include "ops/grouped.h"
#include "ops/ops.h"

namespace fusile::autodiff {
namespace {

template <typename T>
void prepend(std::vector<T>& list, const std::type_identity_t<T>& first) {
  list.insert(list.begin(), first);
}

void shift(std::vector<int>& axes) {
  for (int& axis : axes) axis += axis == GatherAxes::kIndexed ? 0 : 1;
}

/// Two neighbouring axes become one.
Value join_axes(Value x, int first) {
  Shape shape = x.shape();
  shape[first + 1] = shape[first] * shape[first + 1];
  shape.erase(shape.begin() + first);
  return reshape(x, shape);
}

Value split_axis(Value x, int axis, const Shape& sizes) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), sizes.begin(), sizes.end());
  return reshape(x, shape);
}

/// The rule of one node, of which at least one operand has the batch for its first axis.
class Rule {
 public:
  Rule(Value y, Values operands, Expr count)
      : node_((*y.graph)[y.id]), plain_(operands_of(y)), in_(std::move(operands)), count_(std::move(count)) {
    prepend(node_.type.shape, count_);
  }

  Value apply() && {
    switch (node_.op) {
      case Op::Broadcast: return broadcast_to(aligned(0), node_.type.shape);
      case Op::Dot: return dot();
      case Op::GroupedDot: return grouped_dot();
      case Op::Convolution: return convolution();
      case Op::Gather: return gather();
      case Op::Pad: return pad();
      case Op::Segment: return segment();
      default: break;
    }
    for (std::size_t i = 0; i < in_.size(); ++i) in_[i] = whole(i);
    return with_batch_axis();
  }

 private:
  [[nodiscard]] bool is_batched(std::size_t i) const { return in_[i].rank() > plain_[i].rank(); }

  [[nodiscard]] Value whole(std::size_t i) const {
    Shape shape = plain_[i].shape();
    prepend(shape, count_);
    return broadcast_to(in_[i], shape);
  }

  /// In a shape that broadcasts to the result's.
  [[nodiscard]] Value aligned(std::size_t i) const {
    return expand_dims(in_[i], ops::axis_range(1, 1 + node_.type.rank() - in_[i].rank()));
  }

  /// The node with a first axis that it only carries along.
  Value with_batch_axis() {
    Attributes& attributes = node_.attributes;
    if (auto* axis = std::get_if<Axis>(&attributes)) ++axis->axis;
    if (auto* reduction = std::get_if<Reduction>(&attributes)) shift(reduction->axes);
    if (auto* order = std::get_if<Permutation>(&attributes)) {
      shift(order->axes);
      prepend(order->axes, 0);
    }
    if (auto* indexed = std::get_if<GatherAxes>(&attributes)) {
      shift(indexed->result_axes);
      if (is_batched(0)) prepend(indexed->result_axes, 0);
    }
    if (auto* strided = std::get_if<Strided>(&attributes)) {
      prepend(strided->starts, 0);
      prepend(strided->steps, 1);
    }
    if (auto* window = std::get_if<Window>(&attributes)) {
      prepend(window->sizes, 1);
      prepend(window->strides, 1);
      prepend(window->dilations, 1);
    }
    return with_operands(node_, in_);
  }

  Value gather() {
    for (std::size_t i = 1; i < in_.size(); ++i) in_[i] = whole(i);
    return with_batch_axis();
  }

  Value pad() {
    in_[0] = whole(0);
    if (!is_batched(1)) return with_batch_axis();
    const Value fill = aligned(1);
    const auto truth = [&](i64 value) { return ops::scalar(*fill.graph, DType::Bool, value); };
    in_[1] = scalar_like(fill, 0);
    const Value padded = with_batch_axis();
    return where(with_operands(node_, {broadcast_to(truth(1), in_[0].shape()), truth(0)}), padded, fill);
  }

  /// The batch of one operand alone becomes more rows or columns of one product.
  Value dot() {
    auto& axes = std::get<DotAxes>(node_.attributes);
    auto place = std::ssize(axes.left_batch);
    if (is_batched(0)) {
      shift(axes.left_batch);
      shift(axes.left_contracted);
    } else {
      place = in_[0].rank() - std::ssize(axes.left_contracted);
    }
    if (is_batched(1)) {
      shift(axes.right_batch);
      shift(axes.right_contracted);
    }
    if (is_batched(0) && is_batched(1)) {
      prepend(axes.left_batch, 0);
      prepend(axes.right_batch, 0);
      place = 0;
    }
    return move_axis(with_operands(node_, in_), place, 0);
  }

  /// The groups of one member of the batch follow those of the other.
  [[nodiscard]] Value grouped_dot() const {
    Graph& graph = *in_[0].graph;
    const Expr rows = plain_[0].size(0);
    const Value own = closed_ends(whole(2), rows);
    const Value ends = where(less(own, 0), -1, own + (ops::iota(graph, own.shape(), 0) * ops::from_size(graph, rows)));
    if (count_ == 0) return broadcast_to(ops::scalar(graph, node_.type.dtype, 0.0), node_.type.shape);
    const auto joined = [&](std::size_t i) {
      return join_axes(sums_rows_of_groups(node_) ? without_further_rows(whole(i), whole(2)) : whole(i), 0);
    };
    return reshape(with_operands(node_, {joined(0), joined(1), join_axes(ends, 0)}), node_.type.shape);
  }

  Value convolution() {
    const Expr channels = plain_[1].size(0);
    if (!is_batched(1)) return reshape(with_operands(node_, {join_axes(in_[0], 0), in_[1]}), node_.type.shape);
    i64& groups = std::get<ConvolutionSteps>(node_.attributes).groups;
    Value images = in_[0];
    // Each set of weights then has groups of its own.
    if (is_batched(0) || groups > 1) {
      images = join_axes(move_axis(whole(0), 0, 1), 1);
      groups *= std::max<i64>(images.sizes().pin(count_), 1);
    }
    return move_axis(split_axis(with_operands(node_, {images, join_axes(in_[1], 0)}), 1, {count_, channels}), 1, 0);
  }

  /// Different offsets cut one long axis, with a further segment after each member of the batch, which is dropped.
  Value segment() {
    in_[0] = whole(0);
    if (!is_batched(1)) return with_batch_axis();
    Graph& graph = *in_[0].graph;
    const int axis = node_.get<Reduction>().axes.front();
    const Value length = ops::from_size(graph, plain_[0].size(axis));
    const Value own = cast(in_[1], DType::Int64);
    const Value moved = own + (ops::iota(graph, own.shape(), 0) * length);
    const Value checked = where(less(own, 0) | greater(own, length), -1, moved);
    const Value offsets = ops::pad(join_axes(checked, 0), {{0, 1}}, length * ops::from_size(graph, count_));
    const Value all = with_operands(node_, {join_axes(move_axis(in_[0], 0, axis), axis), offsets});
    const Expr bounds = plain_[1].size(0);
    return move_axis(narrow(split_axis(all, axis, {count_, bounds}), axis + 1, 0, bounds - 1), axis, 0);
  }

  Node node_;
  Values plain_;
  Values in_;
  Expr count_;
};

}  // namespace

Values vectorize(const Values& outputs, const Values& inputs, const Values& batches, const Expr& count) {
  if (outputs.empty()) return {};
  Graph& graph = *outputs.front().graph;
  std::unordered_map<NodeId, Value> batched;
  for (std::size_t i = 0; i < inputs.size(); ++i) batched.emplace(inputs[i].id, batches[i]);
  const auto image_of = [&](Value x) { return batched.contains(x.id) ? batched.at(x.id) : x; };

  const std::shared_ptr<const Origin> outer = graph.origin();
  std::vector<NodeId> roots(outputs.size());
  std::ranges::transform(outputs, roots.begin(), &Value::id);
  for (const NodeId id : ops::ancestors(graph, roots)) {
    const auto is_batched = [&](NodeId operand) { return batched.contains(operand); };
    if (is_batched(id) || std::ranges::none_of(graph[id].operands, is_batched)) continue;
    graph.set_origin(graph[id].origin);
    Values operands = operands_of({&graph, id});
    std::ranges::transform(operands, operands.begin(), image_of);
    batched.emplace(id, Rule({&graph, id}, std::move(operands), count).apply());
  }
  graph.set_origin(outer);

  Values results;
  for (const Value output : outputs) {
    Shape shape = output.shape();
    prepend(shape, count);
    results.push_back(broadcast_to(image_of(output), shape));
  }
  return results;
}

}  // namespace fusile::autodiff
