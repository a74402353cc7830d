// The primitives on short lists of expressions: what exporters do to a shape between Shape and Reshape.
#include <algorithm>
#include <numeric>

#include "ops/folding.h"
#include "ops/value.h"

namespace fusile::ops {
namespace {

// Past this many atoms an expression costs more to simplify than it saves.
constexpr i64 kMaxComplexity = 64;

using Answer = std::optional<bool>;

/// Answers questions about sizes from proofs or, if that is allowed, from guards.
class Oracle {
 public:
  Oracle(SizeEnv& sizes, Guards guards) : sizes_(&sizes), may_guard_(guards == Guards::Allowed && sizes.has_hints()) {}

  [[nodiscard]] Answer at_most(const Expr& a, const Expr& b) const {
    if (provably_at_most(a, b)) return true;
    if (a.bounds().min > b.bounds().max) return false;
    return may_guard_ ? Answer(sizes_->is_at_most(a, b)) : std::nullopt;
  }

  [[nodiscard]] Answer equal(const Expr& a, const Expr& b) const {
    if (a == b) return true;
    if (a.bounds().min > b.bounds().max || b.bounds().min > a.bounds().max) return false;
    return may_guard_ ? Answer(sizes_->is_equal(a, b)) : std::nullopt;
  }

  /// Whether `value` is stored as `dtype` without wrapping.
  [[nodiscard]] bool fits(const Expr& value, DType dtype) const {
    if (dtype == DType::Int64) return true;
    if (dtype == DType::UInt64) return at_most(0, value) == true;
    return at_most(std::get<i64>(lowest_of(dtype)), value) == true &&
           at_most(value, std::get<i64>(highest_of(dtype))) == true;
  }

 private:
  SizeEnv* sizes_;
  bool may_guard_;
};

std::optional<Expr> truth(Answer answer, bool negated = false) {
  return answer ? std::optional<Expr>(*answer != negated ? 1 : 0) : std::nullopt;
}

/// Whether sums and products stay clear of the wrapping that int64 tensors have and expressions lack.
bool is_moderate(const Expr& value) {
  const auto moderate = [](i64 number) { return number >= -kMaxSize && number <= kMaxSize; };
  return moderate(value.constant_part()) && value.complexity() <= kMaxComplexity &&
         std::ranges::all_of(value.monomials(), moderate, &Monomial::coefficient);
}

std::optional<Expr> arithmetic(Op op, const Expr& a, const Expr& b, const Oracle& oracle) {
  if (op == Op::Min) return min(a, b);
  if (op == Op::Max) return max(a, b);
  if (!is_moderate(a) || !is_moderate(b)) return std::nullopt;
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return max(a, -a);
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div:
    case Op::Rem:
      // Truncating and flooring agree only here.
      if (oracle.at_most(0, a) != true || oracle.at_most(1, b) != true) return std::nullopt;
      return op == Op::Div ? floor_div(a, b) : mod(a, b);
    default: return std::nullopt;
  }
}

std::optional<Expr> compute_element(const Node& node, std::span<const Expr> operands, const Oracle& oracle) {
  const Expr& a = operands.front();
  const Expr& b = operands.back();
  const bool logical = node.type.dtype == DType::Bool;
  switch (node.op) {
    case Op::Equal: return truth(oracle.equal(a, b));
    case Op::NotEqual: return truth(oracle.equal(a, b), true);
    case Op::LessEqual: return truth(oracle.at_most(a, b));
    case Op::Less: return truth(oracle.at_most(b, a), true);
    case Op::Cast: return logical ? truth(oracle.equal(a, 0), true) : a;
    case Op::Not: return logical ? truth(oracle.equal(a, 0)) : std::nullopt;
    case Op::And: return logical ? truth(oracle.equal(a + b, 2)) : std::nullopt;
    case Op::Or: return logical ? truth(oracle.equal(a + b, 0), true) : std::nullopt;
    case Op::Xor: return logical ? truth(oracle.equal(a, b), true) : std::nullopt;
    case Op::Select: {
      const Answer is_false = oracle.equal(a, 0);
      return is_false ? std::optional(operands[*is_false ? 2 : 1]) : std::nullopt;
    }
    default: return arithmetic(node.op, a, b, oracle);
  }
}

std::optional<Elements> compute_elementwise(const Node& node, std::span<const Elements> operands,
                                            const Oracle& oracle) {
  Elements result;
  for (std::size_t i = 0; i < operands.front().size(); ++i) {
    Elements arguments;
    for (const Elements& operand : operands) arguments.push_back(operand[i]);
    const auto element = compute_element(node, arguments, oracle);
    if (!element) return std::nullopt;
    result.push_back(*element);
  }
  return result;
}

/// Only over the whole tensor.
std::optional<Elements> compute_reduction(const Node& node, const Elements& operand, const Oracle& oracle) {
  const Reducer reducer = node.get<Reduction>().reducer;
  if (finds_position(reducer) || small_count(node.type.shape, 1) != 1) return std::nullopt;
  Expr total = std::get<i64>(identity_of(reducer, node.type.dtype));
  for (const Expr& element : operand) {
    const auto combined = arithmetic(combiner_of(reducer), total, element, oracle);
    if (!combined) return std::nullopt;
    total = *combined;
  }
  return Elements{total};
}

Elements elements_of(const Array& array) {
  Elements elements;
  for (i64 i = 0; i < array.size(); ++i) elements.emplace_back(std::get<i64>(read_element(array, i)));
  return elements;
}

/// Runs a node that only moves elements on their serial numbers, to learn where each one goes.
std::optional<Elements> compute_movement(const Graph& graph, Node node, std::span<const Elements> operands) {
  const auto* strided = std::get_if<Strided>(&node.attributes);
  if (strided != nullptr && !fixed_shape(strided->starts)) return std::nullopt;
  Graph scratch(graph.shared_sizes());
  Elements sources;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    Elements numbers = operands[i];
    const bool is_index = node.op == Op::Gather && i > 0;
    if (!is_index) {
      std::iota(numbers.begin(), numbers.end(), std::ssize(sources));
      sources.insert(sources.end(), operands[i].begin(), operands[i].end());
    }
    const auto shape = fixed_shape(graph[node.operands[i]].type.shape);
    if (!shape || !fixed_shape(numbers)) return std::nullopt;
    node.operands[i] = from_sizes(scratch, numbers, *shape).id;
  }
  const NodeId moved = scratch.add(std::move(node));
  Elements result = elements_of(evaluate_on_host(scratch, moved));
  for (Expr& element : result) element = sources.at(element.constant_part());
  return result;
}

std::optional<Elements> compute_unbounded(const Graph& graph, const Node& node, std::span<const Elements> operands,
                                          const Oracle& oracle) {
  if (node.op == Op::Constant) return elements_of(node.get<Literal>().array);
  if (node.op == Op::Sizes) return node.get<SizeList>().values;
  if (node.op == Op::Reshape) return operands.front();
  if (node.op == Op::Reduce) return compute_reduction(node, operands.front(), oracle);
  switch (class_of(node.op)) {
    case OpClass::Elementwise: return compute_elementwise(node, operands, oracle);
    case OpClass::View:
    case OpClass::Gather: return compute_movement(graph, node, operands);
    default: return std::nullopt;
  }
}

}  // namespace

bool works_on_sizes(const Graph& graph, const Node& node) {
  const auto is_list = [](const Type& type) {
    return (is_integer(type.dtype) || type.dtype == DType::Bool) && small_count(type.shape, kMaxFoldedSizes);
  };
  return is_list(node.type) && std::ranges::all_of(node.operands, [&](NodeId id) { return is_list(graph[id].type); });
}

std::optional<Elements> compute_elements(const Graph& graph, const Node& node, std::span<const Elements> operands,
                                         Guards guards) {
  const Oracle oracle(graph.sizes(), guards);
  auto elements = compute_unbounded(graph, node, operands, oracle);
  if (!elements) return std::nullopt;
  for (Expr& element : *elements) {
    element = graph.sizes().simplify(element);
    if (!oracle.fits(element, node.type.dtype)) return std::nullopt;
  }
  return elements;
}

}  // namespace fusile::ops
