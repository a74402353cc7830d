#include "passes/simplify_algebra.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "graph/rewriter.h"
#include "graph/type_rules.h"
#include "ops/elementwise.h"

namespace fusile::passes {
namespace {

/// What a rule gives where it applies.
using Replacement = std::optional<NodeId>;

/// Tells the two zeros apart.
bool is_identical(Scalar a, Scalar b) {
  const auto* real = std::get_if<double>(&a);
  return a == b && (real == nullptr || std::signbit(*real) == std::signbit(std::get<double>(b)));
}

/// Whether a cast from `from` to `to` keeps every value. Casts between floats do not count: a kernel may hold a value
/// wider than its type, so each of them may round.
bool is_lossless(DType from, DType to) {
  if (from == DType::Bool) return true;
  return is_integer(from) && is_integer(to) && bits_of(to) > bits_of(from) && (is_signed(to) || !is_signed(from));
}

/// The value `e` for which `x op e` is `x`.
std::optional<Scalar> right_identity(Op op, DType dtype) {
  switch (op) {
    case Op::Add: return scalar_of(dtype, -0.0);  // Adding +0 would turn -0 into +0.
    case Op::Sub:
    case Op::Or:
    case Op::Xor:
    case Op::ShiftLeft:
    case Op::ShiftRight: return scalar_of(dtype, 0);
    case Op::Mul:
    case Op::Div:
    case Op::Pow: return scalar_of(dtype, 1);
    case Op::And: return scalar_of(dtype, -1);
    case Op::Max: return lowest_of(dtype);
    case Op::Min: return highest_of(dtype);
    default: return std::nullopt;
  }
}

/// The value `z` for which `x op z` is `z`. Floats have none, because of NaN.
std::optional<Scalar> absorbing_element(Op op, DType dtype) {
  if (is_float(dtype) || (op != Op::Mul && op != Op::And && op != Op::Or)) return std::nullopt;
  return scalar_of(dtype, op == Op::Or ? -1 : 0);
}

/// Whether multiplying by `1 / divisor` gives just what dividing does.
bool has_exact_reciprocal(double divisor, DType dtype) {
  int exponent = 0;
  const double reciprocal = 1 / divisor;
  return std::fabs(std::frexp(divisor, &exponent)) == 0.5 && std::isnormal(static_cast<float>(reciprocal)) &&
         round_to(dtype, reciprocal) == Scalar(reciprocal);
}

bool all_are(const auto& values, i64 expected) {
  return std::ranges::all_of(values, [&](const auto& value) { return value == expected; });
}

/// Adds nodes in their simplest form. Operands are simplified before their users, so a rule looks one node deep.
class Simplifier {
 public:
  explicit Simplifier(Graph& graph) : graph_(graph) {}

  NodeId add(Node node) {
    node.type = infer_type(graph_, node);
    const Replacement simpler = apply_rules(node);
    return simpler ? *simpler : ops::emit(graph_, std::move(node)).id;
  }

 private:
  Replacement apply_rules(const Node& node) {
    switch (node.op) {
      case Op::Reshape:
      case Op::Transpose:
      case Op::Broadcast:
      case Op::Slice: return simplify_view(node);
      case Op::Concat: return drop_empty_parts(node);
      case Op::Reduce: return changes_nothing(node) ? node.operands.front() : reduce_before_broadcast(node);
      case Op::Pad:
      case Op::WindowReduce: return changes_nothing(node) ? Replacement(node.operands.front()) : std::nullopt;
      default: break;
    }
    if (class_of(node.op) != OpClass::Elementwise) return std::nullopt;
    const Replacement simpler = simplify_elementwise(node);
    return simpler ? simpler : compute_before_broadcast(node);
  }

  NodeId view(Op op, NodeId source, Shape shape) {
    return add({.op = op, .operands = {source}, .type = {.shape = std::move(shape)}});
  }

  /// The value of all of the node's elements, if they are one constant.
  [[nodiscard]] std::optional<Scalar> uniform_value(NodeId id) const {
    const Node& node = graph_[graph_[id].op == Op::Broadcast ? graph_[id].operands.front() : id];
    const auto* literal = std::get_if<Literal>(&node.attributes);
    if (literal == nullptr || !literal->is_small() || literal->array.size() == 0) return std::nullopt;
    const auto* bytes = static_cast<const std::byte*>(literal->array.data());
    const std::size_t width = bytes_of(node.type.dtype);
    if (std::memcmp(bytes, bytes + width, literal->array.bytes() - width) != 0) return std::nullopt;
    return read_element(literal->array, 0);
  }

  [[nodiscard]] bool holds_only(NodeId id, const std::optional<Scalar>& expected) const {
    const auto value = expected ? uniform_value(id) : std::nullopt;
    return value && is_identical(*value, *expected);
  }

  /// Whether the elements are those of an iota. Masks that hide nothing are written as `position >= 0`.
  [[nodiscard]] bool is_position(NodeId id) const {
    while (graph_[id].op == Op::Reshape || graph_[id].op == Op::Broadcast) id = graph_[id].operands.front();
    return graph_[id].op == Op::Iota;
  }

  /// Whether a view or a reduction gives its first operand.
  [[nodiscard]] bool changes_nothing(const Node& node) const {
    if (node.type != graph_[node.operands.front()].type) return false;
    if (const auto* order = std::get_if<Permutation>(&node.attributes)) return std::ranges::is_sorted(order->axes);
    if (const auto* strided = std::get_if<Strided>(&node.attributes)) return all_are(strided->steps, 1);
    if (const auto* reduction = std::get_if<Reduction>(&node.attributes)) return !finds_position(reduction->reducer);
    if (const auto* window = std::get_if<Window>(&node.attributes)) return all_are(window->sizes, 1);
    return true;
  }

  Replacement simplify_view(const Node& node) {
    if (changes_nothing(node)) return node.operands.front();
    const Node inner = graph_[node.operands.front()];
    if (inner.op == node.op) return merge_views(node, inner);
    if (inner.op == Op::Concat && node.op == Op::Slice) return whole_part(node, inner);
    if (inner.op == Op::Broadcast && all_are(graph_[inner.operands.front()].type.shape, 1)) {
      return view(Op::Broadcast, view(Op::Reshape, inner.operands.front(), {}), node.type.shape);
    }
    return std::nullopt;
  }

  /// The part of a concatenation that a slice takes out again.
  [[nodiscard]] Replacement whole_part(const Node& slice, const Node& concat) const {
    const int axis = concat.get<Axis>().axis;
    Strided placement{Shape(slice.type.rank(), 0), std::vector<i64>(slice.type.rank(), 1)};
    for (const NodeId part : concat.operands) {
      if (slice.get<Strided>() == placement && slice.type == graph_[part].type) return part;
      placement.starts[axis] = placement.starts[axis] + graph_[part].type.shape[axis];
    }
    return std::nullopt;
  }

  /// Two views of one kind are one.
  Replacement merge_views(Node outer, const Node& inner) {
    outer.operands = inner.operands;
    if (auto* order = std::get_if<Permutation>(&outer.attributes)) {
      for (int& axis : order->axes) axis = inner.get<Permutation>().axes[axis];
    }
    if (auto* strided = std::get_if<Strided>(&outer.attributes)) {
      const auto& [starts, steps] = inner.get<Strided>();
      for (std::size_t axis = 0; axis < steps.size(); ++axis) {
        if (__builtin_mul_overflow(strided->steps[axis], steps[axis], &strided->steps[axis])) return std::nullopt;
        strided->starts[axis] = starts[axis] + (strided->starts[axis] * steps[axis]);
      }
    }
    return add(std::move(outer));
  }

  Replacement drop_empty_parts(Node node) {
    const NodeId first = node.operands.front();
    const int axis = node.get<Axis>().axis;
    const auto dropped = std::erase_if(node.operands, [&](NodeId part) { return graph_[part].type.shape[axis] == 0; });
    if (node.operands.size() <= 1) return node.operands.empty() ? first : node.operands.front();
    return dropped == 0 ? std::nullopt : Replacement(add(std::move(node)));
  }

  Replacement simplify_elementwise(const Node& node) {
    if (node.op == Op::Select) return simplify_select(node);
    if (node.operands.size() == 1) return simplify_unary(node);
    const NodeId left = node.operands[0];
    const NodeId right = node.operands[1];
    if (node.op == Op::LessEqual && holds_only(left, i64{0}) && is_position(right)) {
      return view(Op::Broadcast, ops::scalar(graph_, DType::Bool, i64{1}).id, node.type.shape);
    }
    const Replacement simpler = simplify_binary(node, left, right);
    return simpler || !primitive(node.op).commutes ? simpler : simplify_binary(node, right, left);
  }

  [[nodiscard]] Replacement simplify_select(const Node& node) const {
    if (node.operands[1] == node.operands[2]) return node.operands[1];
    const auto condition = uniform_value(node.operands[0]);
    if (!condition) return std::nullopt;
    return node.operands[std::get<i64>(*condition) != 0 ? 1 : 2];
  }

  Replacement simplify_unary(const Node& node) {
    if (node.op == Op::Copy) return node.operands[0];
    const Node& inner = graph_[node.operands.front()];
    if ((node.op == Op::Cast || node.op == Op::Bitcast) && inner.type.dtype == node.type.dtype) return node.operands[0];
    if (inner.op != node.op) return std::nullopt;
    const NodeId source = inner.operands.front();
    if (node.op == Op::Neg || node.op == Op::Not) return source;
    if (node.op == Op::Cast && is_lossless(graph_[source].type.dtype, inner.type.dtype)) {
      return add({.op = Op::Cast, .operands = {source}, .type = node.type});
    }
    return std::nullopt;
  }

  Replacement simplify_binary(const Node& node, NodeId x, NodeId other) {
    const DType dtype = node.type.dtype;
    if (holds_only(other, right_identity(node.op, dtype))) return x;
    if (holds_only(other, absorbing_element(node.op, dtype))) return other;
    if (!is_float(dtype) || (node.op != Op::Div && node.op != Op::Pow)) return std::nullopt;
    const auto constant = uniform_value(other);
    if (!constant) return std::nullopt;
    const double number = std::get<double>(*constant);
    const ops::Value value{&graph_, x};
    if (node.op == Op::Pow) return expand_power(value, number);
    return has_exact_reciprocal(number, dtype) ? Replacement((value * (1 / number)).id) : std::nullopt;
  }

  static Replacement expand_power(ops::Value x, double exponent) {
    // Unlike a square root, a power of -∞ is ∞, and one of -0 is +0.
    const auto root = [&] {
      constexpr double kInfinity = std::numeric_limits<double>::infinity();
      return ops::where(ops::equal(x, -kInfinity), kInfinity, ops::abs(ops::sqrt(x)));
    };
    if (exponent == 2) return ops::square(x).id;
    if (exponent == 3) return (ops::square(x) * x).id;
    if (exponent == 4) return ops::square(ops::square(x)).id;
    if (exponent == -1) return (1 / x).id;
    if (exponent == -2) return ops::square(1 / x).id;
    if (exponent == 0.5) return root().id;
    if (exponent == -0.5) return (1 / root()).id;
    return std::nullopt;
  }

  /// An elementwise node whose operands all repeat along an axis need not be computed along it.
  Replacement compute_before_broadcast(Node node) {
    const Shape whole = node.type.shape;
    Shape smallest(whole.size(), 1);
    for (NodeId& operand : node.operands) {
      if (graph_[operand].op != Op::Broadcast) return std::nullopt;
      operand = graph_[operand].operands.front();
      const Shape& source = graph_[operand].type.shape;
      for (std::size_t back = 1; back <= source.size(); ++back) {
        if (source[source.size() - back] != 1) smallest[whole.size() - back] = whole[whole.size() - back];
      }
    }
    if (smallest == whole) return std::nullopt;
    for (NodeId& operand : node.operands) operand = view(Op::Broadcast, operand, smallest);
    return view(Op::Broadcast, add(std::move(node)), whole);
  }

  /// The extreme of repeated elements is that of one of each.
  Replacement reduce_before_broadcast(Node node) {
    const Node repeated = graph_[node.operands.front()];
    const auto& [reducer, axes] = node.get<Reduction>();
    if (repeated.op != Op::Broadcast || (reducer != Reducer::Max && reducer != Reducer::Min)) return std::nullopt;
    const Shape& shape = repeated.type.shape;
    if (std::ranges::any_of(axes, [&](int axis) { return shape[axis].bounds().min < 1; })) return std::nullopt;
    Shape source = graph_[repeated.operands.front()].type.shape;
    source.insert(source.begin(), shape.size() - source.size(), 1);
    const Shape whole = node.type.shape;
    node.operands = {view(Op::Reshape, repeated.operands.front(), source)};
    return view(Op::Broadcast, add(std::move(node)), whole);
  }

  Graph& graph_;
};

}  // namespace

Graph simplify_algebra(const Graph& graph) {
  return rewrite(graph, [](Graph& target, Node node, NodeId) { return Simplifier(target).add(std::move(node)); });
}

}  // namespace fusile::passes
