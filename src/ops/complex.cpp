#include "ops/complex.h"

#include <array>
#include <cmath>
#include <numbers>

#include "ops/elementwise.h"
#include "ops/views.h"

namespace fusile::ops {
namespace {

/// Whether `x` is a view of the scalar zero, as the imaginary part of a real value is.
bool is_zero(Value x) {
  const Node* node = &(*x.graph)[x.id];
  while (class_of(node->op) == OpClass::View && node->operands.size() == 1) node = &(*x.graph)[node->operands[0]];
  if (node->op != Op::Constant) return false;
  const Array& array = node->get<Literal>().array;
  return array.size() == 1 && read_element(array, 0) == Scalar(0.0);
}

/// True for -0 too.
Value has_sign_bit(Value x) { return less(bitcast(x, x.dtype() == DType::Float64 ? DType::Int64 : DType::Int32), 0); }

Value with_sign_of(Value magnitude, Value x) { return where(has_sign_bit(x), -magnitude, magnitude); }

/// The pairs of which `part` is number `position`, if `deinterleave` made it.
std::optional<NodeId> pairs_behind(Value part, i64 position) {
  const Graph& graph = *part.graph;
  if (graph[part.id].op != Op::Reshape) return std::nullopt;
  const Node& slice = graph[graph[part.id].operands.front()];
  if (slice.op != Op::Slice) return std::nullopt;
  Shape shape = graph[part.id].type.shape;
  Strided placement{.starts = Shape(shape.size(), 0), .steps = std::vector<i64>(shape.size() + 1, 1)};
  placement.starts.emplace_back(position);
  shape.emplace_back(2);
  const NodeId pairs = slice.operands.front();
  const bool is_part = graph[pairs].type.shape == shape && slice.type.shape.back() == 1;
  return is_part && slice.get<Strided>() == placement ? std::optional(pairs) : std::nullopt;
}

Parts square_root(Parts z) {
  const Value larger = sqrt((magnitude(z) * 0.5) + (abs(z.real) * 0.5));
  const Value smaller = where(equal(larger, 0), 0, abs(z.imag) / (larger * 2));
  const Value is_left = less(z.real, 0);
  return {where(is_left, smaller, larger), with_sign_of(where(is_left, larger, smaller), z.imag)};
}

}  // namespace

Value join_parts(Parts z) { return binary(Op::Complex, z.real, z.imag); }

Parts parts_of(Value z) {
  return is_complex(z.dtype()) ? Parts{unary(Op::Real, z), unary(Op::Imag, z)} : Parts{z, zeros_like(z)};
}

Value interleave(Parts z) {
  const std::optional<NodeId> pairs = pairs_behind(z.real, 0);
  if (pairs && pairs == pairs_behind(z.imag, 1)) return {z.real.graph, *pairs};
  return concat({expand_dims(z.real, {-1}), expand_dims(z.imag, {-1})}, -1);
}

Parts deinterleave(Value pairs) {
  if (pairs.rank() == 0 || !pairs.sizes().is_equal(pairs.size(-1), 2)) {
    fail("expected real and imaginary parts along a last axis of 2, got {}", pairs.sizes().describe(pairs.shape()));
  }
  return {squeeze(narrow(pairs, -1, 0, 1), {-1}), squeeze(narrow(pairs, -1, 1, 1), {-1})};
}

Parts each_part(Parts z, const std::function<Value(Value)>& apply) { return {apply(z.real), apply(z.imag)}; }

Parts multiply(Parts a, Parts b, const std::function<Value(Value, Value)>& product) {
  if (is_zero(b.imag)) return {product(a.real, b.real), product(a.imag, b.real)};
  if (is_zero(a.imag)) return {product(a.real, b.real), product(a.real, b.imag)};
  const std::array products{product(a.real, b.real), product(a.imag, b.imag), product(a.real, b.imag),
                            product(a.imag, b.real)};
  return {products[0] - products[1], products[2] + products[3]};
}

Parts operator+(Parts a, Parts b) { return {a.real + b.real, a.imag + b.imag}; }

Parts operator*(Parts a, Parts b) {
  return multiply(a, b, [](Value x, Value y) { return x * y; });
}

Parts operator/(Parts a, Parts b) {
  if (is_zero(b.imag)) return {a.real / b.real, a.imag / b.real};
  // Scaled, so that the divisor's squares neither overflow nor vanish.
  const Value scale = maximum(abs(b.real), abs(b.imag));
  const Parts unit{b.real / scale, b.imag / scale};
  const Value divisor = (b.real * unit.real) + (b.imag * unit.imag);
  return each_part(a * conjugate(unit), [&](Value part) { return part / divisor; });
}

Parts conjugate(Parts z) { return {z.real, -z.imag}; }

Parts polar(Value magnitude, Value angle) {
  return {magnitude * unary(Op::Cos, angle), magnitude * unary(Op::Sin, angle)};
}

Value magnitude(Parts z) {
  // With selects and signed parts, so that second derivatives are right on the axes and the diagonals too.
  const auto [x, y] = z;
  const Value is_steep = greater(abs(y), abs(x)) | is_infinite(y);
  const Value larger = abs(where(is_steep, y, x));
  const Value smaller = where(equal(larger, HUGE_VAL), 0, where(is_steep, x, y));
  return larger * sqrt(1 + square(smaller / where(equal(larger, 0), 1, larger)));
}

Value angle(Parts z) {
  // From the nearest axis, with signed parts, so that the gradient is right on the axes and the diagonals too.
  const auto [x, y] = z;
  const Value is_steep = greater(abs(y), abs(x));
  const Value axis = where(is_steep, std::numbers::pi / 2, cast(has_sign_bit(x), x.dtype()) * std::numbers::pi);
  // The quotient of two zeros or of two infinities is no number, but their angle is.
  const Value lacks_quotient = equal(abs(x), abs(y)) & (equal(x, 0) | is_infinite(x));
  const Value rise = where(lacks_quotient, with_sign_of(cast(not_equal(x, 0), x.dtype()), y), where(is_steep, -x, y));
  const Value run = where(lacks_quotient, with_sign_of(scalar_like(x, 1), x), where(is_steep, y, x));
  return with_sign_of(axis, y) + unary(Op::Atan, rise / run);
}

Parts complex_function(Op op, Parts z) {
  const auto [x, y] = z;
  switch (op) {
    case Op::Sqrt: return square_root(z);
    case Op::Exp: return polar(exp(x), y);
    case Op::Log: return {log(magnitude(z)), angle(z)};
    case Op::Sin: return {unary(Op::Sin, x) * unary(Op::Cosh, y), unary(Op::Cos, x) * unary(Op::Sinh, y)};
    case Op::Cos: return {unary(Op::Cos, x) * unary(Op::Cosh, y), -unary(Op::Sin, x) * unary(Op::Sinh, y)};
    case Op::Sinh: return {unary(Op::Sinh, x) * unary(Op::Cos, y), unary(Op::Cosh, x) * unary(Op::Sin, y)};
    case Op::Cosh: return {unary(Op::Cosh, x) * unary(Op::Cos, y), unary(Op::Sinh, x) * unary(Op::Sin, y)};
    default: FUSILE_UNREACHABLE();
  }
}

Parts power(Parts base, Parts exponent) {
  const Parts general = complex_function(Op::Exp, exponent * complex_function(Op::Log, base));
  // The logarithm of zero would make NaNs of 0⁰ = 1 and of 0² = 0.
  const Value is_unit = equal(exponent.real, 0) & equal(exponent.imag, 0);
  const Value is_plain = is_unit | (equal(base.real, 0) & equal(base.imag, 0) & greater(exponent.real, 0));
  return {where(is_plain, cast(is_unit, base.real.dtype()), general.real), where(is_plain, 0, general.imag)};
}

}  // namespace fusile::ops
