#include "autodiff/tangents.h"

#include <numbers>

#include "autodiff/combining_tangents.h"
#include "autodiff/values.h"
#include "ops/bounds.h"
#include "ops/elementwise.h"

namespace fusile::autodiff {
namespace {

using ops::unary;

/// Of a function of one operand `x` with the result `y`.
Value unary_tangent(Op op, Value x, Value y, Value t) {
  switch (op) {
    case Op::Abs: return t * sign(stop_gradient(x));
    case Op::Sqrt: return t * (0.5 / y);
    case Op::Exp: return t * y;
    case Op::Expm1: return t * exp(x);
    case Op::Log: return t / x;
    case Op::Log1p: return t / (x + 1);
    case Op::Tanh: return t * (1 - square(y));
    case Op::Erf: return t * (exp(-square(x)) * (2 * std::numbers::inv_sqrtpi));
    case Op::Sin: return t * unary(Op::Cos, x);
    case Op::Cos: return t * -unary(Op::Sin, x);
    case Op::Tan: return t * (1 + square(y));
    case Op::Asin: return t / sqrt((1 - x) * (1 + x));
    case Op::Acos: return t / -sqrt((1 - x) * (1 + x));
    case Op::Atan: return t / (1 + square(x));
    case Op::Sinh: return t * unary(Op::Cosh, x);
    case Op::Cosh: return t * unary(Op::Sinh, x);
    case Op::Asinh: return t / unary(Op::Cosh, y);
    case Op::Acosh: return t / (sqrt(x - 1) * sqrt(x + 1));
    case Op::Atanh: return t / ((1 - x) * (1 + x));
    default: FUSILE_UNREACHABLE();
  }
}

/// Where the base is 0, the formulas would multiply 0 by an infinity.
Value power_term(Value base, Value exponent, Value y, std::size_t position, Value t) {
  const Value at_zero = equal(base, 0);
  if (position == 1) return t * (y * log(where(at_zero, 1, base)));
  return t * (exponent * binary(Op::Pow, base, where(at_zero & equal(exponent, 0), 1, exponent - 1)));
}

/// Equal operands share the derivative, but a bound takes it all. Then only the result and the bound are read.
Value extreme_term(Op op, const Values& in, Value y, std::size_t position, Value t) {
  if (ops::is_bound(in[1])) return position == 0 ? where(equal(y, in[1]), 0, t) : where(equal(y, in[1]), t, 0);
  const Value own = in[position];
  const Value other = in[1 - position];
  const Value loses = op == Op::Max ? less(own, other) : greater(own, other);
  return where(loses, 0, t) * where(equal(own, other), 0.5, scalar_like(t, 1));
}

Value term_of(const Node& node, Values in, Value y, std::size_t position, Value t) {
  switch (node.op) {
    case Op::Add: return t;
    case Op::Sub: return position == 0 ? t : -t;
    case Op::Div: return position == 0 ? t / in[1] : t * -(y / in[1]);
    case Op::Rem: return position == 0 ? t : t * unary(Op::Round, (y - in[0]) / in[1]);
    case Op::Pow: return power_term(in[0], in[1], y, position, t);
    case Op::Min:
    case Op::Max: return extreme_term(node.op, in, y, position, t);
    case Op::Mul:
    case Op::Dot:
    case Op::GroupedDot:
    case Op::Convolution: in[position] = t; return with_operands(node, in);
    default: return unary_tangent(node.op, in[0], y, t);
  }
}

/// In all of its operands that hold floats, taken together.
bool is_linear(const Node& node) {
  if (const auto reducer = reducer_of(node)) return reducer == Reducer::Sum;
  switch (node.op) {
    case Op::Neg:
    case Op::Select:
    case Op::Cast:
    case Op::Complex:
    case Op::Real:
    case Op::Imag:
    case Op::Gather:
    case Op::Fft: return true;
    default: return class_of(node.op) == OpClass::View || class_of(node.op) == OpClass::Update;
  }
}

Value tangent_of(Value y, const Tangents& tangents) {
  const Node node = (*y.graph)[y.id];
  Values in = operands_of(y);
  if (!is_linear(node) && !reducer_of(node)) {
    return sum_of_terms(tangents, [&](std::size_t position, Value t) { return term_of(node, in, y, position, t); });
  }
  for (std::size_t i = 0; i < in.size(); ++i) {
    if (is_differentiable(in[i].dtype())) in[i] = tangents[i] ? *tangents[i] : zeros_like(in[i]);
  }
  return is_linear(node) ? with_operands(node, in) : combining_tangent(y, in);
}

}  // namespace

Linearization linearize(Value y) { return {operands_of(y), std::bind_front(tangent_of, y)}; }

Value sum_of_terms(const Tangents& tangents, const std::function<Value(std::size_t, Value)>& term) {
  Values terms;
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (tangents[i]) terms.push_back(term(i, *tangents[i]));
  }
  return ops::combine(Op::Add, terms);
}

}  // namespace fusile::autodiff
