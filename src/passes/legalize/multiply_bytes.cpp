#include "passes/legalize/multiply_bytes.h"

#include <algorithm>
#include <cmath>

#include "graph/rewriter.h"
#include "graph/views.h"
#include "ops/ops.h"

namespace fusile::passes {
namespace {

using ops::Value;

// Up to this depth, no sum of products of 8-bit differences leaves int32.
constexpr i64 kDeepestExactSum = 1 << 15;
constexpr int kLongestPath = 16;

/// `(bytes - zero) * scale`. The zero point is an int32. Both have the rank of the bytes, and broadcast to their shape.
struct Affine {
  Value bytes;
  std::optional<Value> zero;
  std::optional<Value> scale;

  [[nodiscard]] bool is_uniform_along(const auto& axes) const {
    return std::ranges::all_of(
        axes, [&](i64 axis) { return (!zero || zero->size(axis) == 1) && (!scale || scale->size(axis) == 1); });
  }
};

Value with_rank(Value x, int rank) { return ops::align_at(x, rank - x.rank(), rank); }

bool all_elements(const Array& array, const auto& holds) {
  for (i64 i = 0; i < array.size(); ++i) {
    if (!std::visit([&](auto value) { return holds(static_cast<double>(value)); }, read_element(array, i)))
      return false;
  }
  return true;
}

class Reader {
 public:
  explicit Reader(Graph& graph) : graph_(graph) {}

  std::optional<Affine> affine(NodeId id, int steps = 0) const {
    const Node node = graph_[id];
    if (is_byte(node.type.dtype)) return Affine{.bytes = {&graph_, id}};
    if (steps == kLongestPath || node.operands.empty()) return std::nullopt;
    if (node.op == Op::Mul) return scaled(node, steps);
    if (node.op != Op::Cast && node.op != Op::Sub && !is_view_of_one(node)) {
      return std::nullopt;
    }
    // Unsigned types would wrap a difference, and a cast between floats rounds.
    if (!is_float(node.type.dtype) && !is_signed(node.type.dtype)) return std::nullopt;
    if (node.op == Op::Cast && is_float(graph_[node.operands[0]].type.dtype)) return std::nullopt;
    const std::optional<Affine> inner = affine(node.operands[0], steps + 1);
    if (!inner || node.op == Op::Cast) return inner;
    return node.op == Op::Sub ? shifted(*inner, node.operands[1]) : viewed(*inner, node);
  }

  /// Whether the bytes are themselves taken out of narrower fields.
  [[nodiscard]] bool is_unpacked(Value bytes) const {
    const Node& source = graph_[source_of(bytes.id)];
    return source.op == Op::Concat || (class_of(source.op) == OpClass::Elementwise && source.op != Op::Cast);
  }

 private:
  [[nodiscard]] NodeId source_of(NodeId id) const {
    while (is_view_of_one(graph_[id])) id = graph_[id].operands[0];
    return id;
  }

  [[nodiscard]] NodeId unreshaped(NodeId id) const {
    while (graph_[id].op == Op::Reshape || graph_[id].op == Op::Broadcast) id = graph_[id].operands[0];
    return id;
  }

  [[nodiscard]] bool is_zero(NodeId id) const {
    id = unreshaped(id);
    if (graph_[id].op == Op::Cast) id = unreshaped(graph_[id].operands[0]);
    const auto* literal = std::get_if<Literal>(&graph_[id].attributes);
    return literal != nullptr && all_elements(literal->array, [](double value) { return value == 0; });
  }

  [[nodiscard]] bool fits(NodeId id, DType dtype) const {
    const Node& node = graph_[unreshaped(id)];
    if (node.op == Op::Cast) return graph_[node.operands[0]].type.dtype == dtype;
    const double least = is_signed(dtype) ? INT8_MIN : 0;
    return node.op == Op::Constant && all_elements(node.get<Literal>().array, [&](double value) {
             return value == std::floor(value) && value >= least && value <= least + UINT8_MAX;
           });
  }

  [[nodiscard]] Value unbroadcast(NodeId id) const {
    const int rank = graph_[id].type.rank();
    return with_rank({&graph_, graph_[id].op == Op::Broadcast ? graph_[id].operands[0] : id}, rank);
  }

  [[nodiscard]] std::optional<Affine> scaled(const Node& node, int steps) const {
    if (!is_float(node.type.dtype)) return std::nullopt;
    for (const int side : {0, 1}) {
      const NodeId factor = node.operands[1 - side];
      if (graph_[factor].op != Op::Broadcast) continue;
      std::optional<Affine> inner = affine(node.operands[side], steps + 1);
      if (!inner) return std::nullopt;
      const Value scale = widen(unbroadcast(factor));
      inner->scale = inner->scale ? *inner->scale * scale : scale;
      return inner;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Affine> shifted(Affine inner, NodeId zero) const {
    if (inner.zero || inner.scale || !fits(zero, inner.bytes.dtype())) return std::nullopt;
    if (!is_zero(zero)) inner.zero = cast(unbroadcast(zero), DType::Int32);
    return inner;
  }

  [[nodiscard]] std::optional<Affine> viewed(Affine inner, Node view) const {
    const bool keeps_axes = view.op == Op::Transpose || view.op == Op::Broadcast;
    if (!keeps_axes && !inner.is_uniform_along(ops::axis_range(0, inner.bytes.rank()))) return std::nullopt;
    if (view.op == Op::Pad) {
      if (!is_zero(view.operands[1])) return std::nullopt;
      view.operands[1] =
          (inner.zero ? cast(reshape(*inner.zero, {}), inner.bytes.dtype()) : scalar_like(inner.bytes, 0)).id;
    }
    for (std::optional<Value>* parameter : {&inner.zero, &inner.scale}) {
      if (!*parameter) continue;
      if (const auto* order = std::get_if<Permutation>(&view.attributes)) {
        *parameter = transpose(**parameter, {order->axes.begin(), order->axes.end()});
      } else {
        *parameter = with_rank(keeps_axes ? **parameter : reshape(**parameter, {}), view.type.rank());
      }
    }
    view.operands[0] = inner.bytes.id;
    view.layout.clear();
    inner.bytes = ops::emit(graph_, std::move(view));
    return inner;
  }

  Graph& graph_;
};

/// The same values from bytes of the other sign.
Affine with_type(Affine operand, DType dtype) {
  if (operand.bytes.dtype() == dtype) return operand;
  const double shift = is_signed(dtype) ? INT8_MIN : -INT8_MIN;
  operand.bytes = bitcast(binary(Op::Xor, operand.bytes, -shift), dtype);
  operand.zero = operand.zero ? *operand.zero + shift
                              : with_rank(ops::scalar(*operand.bytes.graph, DType::Int32, static_cast<i64>(shift)),
                                          operand.bytes.rank());
  return operand;
}

/// Σ (a - p)(b - q) = Σ a b - p (Σ b - n q) - q Σ a.
class ByteProduct {
 public:
  ByteProduct(Graph& graph, const Node& node)
      : graph_(graph), node_(node), dot_(std::get_if<DotAxes>(&node.attributes)) {}

  [[nodiscard]] std::optional<Value> rewrite(const Target& target) const {
    const DType dtype = node_.type.dtype;
    if ((!is_float(dtype) && dtype != DType::Int32) || multiplication_of(node_) != Multiplication::Plain) return {};
    const Reader reader(graph_);
    std::optional<Affine> right = reader.affine(node_.operands[1]);
    std::optional<Affine> left = right ? reader.affine(node_.operands[0]) : std::nullopt;
    if (!left || !right || !left->is_uniform_along(depth_axes(0)) || !right->is_uniform_along(depth_axes(1))) return {};
    Expr depth = 1;
    for (const i64 axis : depth_axes(1)) depth = depth * right->bytes.size(axis);
    if (is_float(dtype) && (depth.bounds().max > kDeepestExactSum || reader.is_unpacked(left->bytes) ||
                            reader.is_unpacked(right->bytes))) {
      return {};
    }
    if (target.mixes_byte_signs) {
      left = with_type(*left, DType::UInt8);
      right = with_type(*right, DType::Int8);
    }

    Value total = multiply(left->bytes, right->bytes);
    if (left->zero) {
      Value sums = sum(cast(right->bytes, DType::Int32), depth_axes(1));
      if (right->zero) sums = sums - (*right->zero * ops::from_size(graph_, depth, DType::Int32));
      total = total - (in_result(*left->zero, 0) * in_result(sums, 1));
    }
    if (right->zero) total = total - (in_result(*right->zero, 1) * left_sums(left->bytes, right->bytes));

    total = cast(total, arithmetic_type(dtype));
    std::optional<Value> scale = left->scale ? std::optional(in_result(*left->scale, 0)) : std::nullopt;
    if (right->scale) scale = scale ? *scale * in_result(*right->scale, 1) : in_result(*right->scale, 1);
    return cast(scale ? total * *scale : total, dtype);
  }

 private:
  [[nodiscard]] ops::Axes depth_axes(int side) const {
    if (dot_ == nullptr) return ops::axis_range(1, node_.type.rank());
    const std::vector<int>& axes = side == 0 ? dot_->left_contracted : dot_->right_contracted;
    return {axes.begin(), axes.end()};
  }

  [[nodiscard]] Value multiply(Value left, Value right) const {
    Node node{.op = node_.op, .operands = {left.id, right.id}, .attributes = node_.attributes};
    (dot_ != nullptr ? std::get<DotAxes>(node.attributes).multiplication
                     : std::get<ConvolutionSteps>(node.attributes).multiplication) = Multiplication::Widening;
    return {&graph_, graph_.add(std::move(node))};
  }

  /// Moves the axes of `x`, which are those of an operand but without a depth, to their places in the result.
  [[nodiscard]] Value in_result(Value x, int side) const {
    if (dot_ == nullptr) return side == 0 ? x : move_axis(x, 0, 1);
    const std::vector<int>& batch = side == 0 ? dot_->left_batch : dot_->right_batch;
    const ops::Axes depth = depth_axes(side);
    ops::Axes order(batch.begin(), batch.end());
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (std::ranges::count(batch, axis) + std::ranges::count(depth, axis) == 0) order.push_back(axis);
    }
    Shape shape(order.size());
    std::ranges::transform(order, shape.begin(), [&](i64 axis) { return x.size(axis); });
    shape.insert(side == 0 ? shape.end() : shape.begin() + std::ssize(batch), node_.type.shape.size() - shape.size(),
                 1);
    order.insert(order.end(), depth.begin(), depth.end());
    return reshape(transpose(x, order), shape);
  }

  /// For each element of the result.
  [[nodiscard]] Value left_sums(Value left, Value right) const {
    if (dot_ != nullptr) return in_result(sum(cast(left, DType::Int32), depth_axes(0)), 0);
    const i64 groups = node_.get<ConvolutionSteps>().groups;
    Shape shape = right.shape();
    const Expr outputs = std::exchange(shape.front(), groups);
    const Value sums = multiply(left, broadcast_to(scalar_like(right, 1), shape));
    return groups == 1 ? sums : repeat(sums, 1, floor_div(outputs, groups));
  }

  Graph& graph_;
  const Node& node_;
  const DotAxes* dot_;
};

}  // namespace

Graph multiply_bytes(const Graph& graph, const Target& target) {
  return rewrite(graph, [&](Graph& result, Node node, NodeId /*original*/) {
    const bool is_product = node.op == Op::Dot || node.op == Op::Convolution;
    const std::optional<Value> rewritten = is_product ? ByteProduct(result, node).rewrite(target) : std::nullopt;
    return rewritten ? rewritten->id : result.add(std::move(node));
  });
}

}  // namespace fusile::passes
