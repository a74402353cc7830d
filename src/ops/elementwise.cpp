#include "ops/elementwise.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "ops/bounds.h"
#include "ops/views.h"

namespace fusile::ops {
namespace {

// Up to this exponent, repeated multiplication is as accurate as pow and far quicker.
constexpr double kLargestUnrolledPower = 4;

std::pair<Value, Value> values_of(const Operand& a, const Operand& b) {
  FUSILE_ASSERT(a.value.graph != nullptr || b.value.graph != nullptr);
  if (a.value.graph == nullptr) return {scalar_like(b.value, a.number), b.value};
  return {a.value, b.value.graph == nullptr ? scalar_like(a.value, b.number) : b.value};
}

Value convert(Op op, Value x, DType dtype) {
  return x.dtype() == dtype ? x : emit(*x.graph, {.op = op, .operands = {x.id}, .type = {dtype, {}}});
}

bool is_always_false(Value condition) {
  const Node& node = (*condition.graph)[condition.id];
  if (node.op != Op::Constant) return false;
  const Array& array = node.get<Literal>().array;
  return std::ranges::all_of(std::span(static_cast<const char*>(array.data()), array.size()), std::logical_not());
}

Value simple_power(Value base, double exponent) {
  const double magnitude = std::fabs(exponent);
  // A square root differs at -∞ and at -0, which `simplify_algebra` minds.
  if (magnitude == 0.5) return binary(Op::Pow, base, scalar_like(base, exponent));
  const Value factor = exponent < 0 ? 1 / widen(base) : base;
  Value result = factor;
  for (int done = 1; done < magnitude; ++done) result = result * factor;
  return cast(result, base.dtype());
}

/// The power of a negative exponent truncates to 0, unless the base is 1 or -1.
Value integer_power(Value base, Value exponent) {
  const Value result = power_by_squaring(base, exponent, bits_of(exponent.dtype()));
  return where(less(exponent, 0) & not_equal(abs(base), 1), 0, result);
}

}  // namespace

Value elementwise(Op op, std::vector<Value> operands) {
  FUSILE_ASSERT(!operands.empty());
  Graph& graph = *operands.front().graph;
  Shape shape;
  for (const Value operand : operands) shape = broadcast_shapes(graph.sizes(), shape, operand.shape());
  Node node{.op = op};
  for (const Value operand : operands) node.operands.push_back(broadcast_to(operand, shape).id);
  return emit(graph, std::move(node));
}

Value binary(Op op, Operand a, Operand b) {
  const auto [left, right] = values_of(a, b);
  if ((op == Op::Min || op == Op::Max) && b.value.graph == nullptr) return bounded(op, left, right);
  return elementwise(op, {left, right});
}

Value combine(Op op, const std::vector<Value>& operands) {
  Value result = operands.front();
  for (std::size_t i = 1; i < operands.size(); ++i) result = binary(op, result, operands[i]);
  return result;
}

Value cast(Value x, DType dtype) { return convert(Op::Cast, x, dtype); }
Value bitcast(Value x, DType dtype) { return convert(Op::Bitcast, x, dtype); }

Value where(Value condition, Operand if_true, Operand if_false) {
  const auto [left, right] = values_of(if_true, if_false);
  return elementwise(Op::Select, {condition, left, right});
}

Value is_infinite(Value x) { return equal(abs(x), HUGE_VAL); }

Value sign(Value x) {
  const Value neither = is_float(x.dtype()) ? where(is_nan(x), x, 0) : scalar_like(x, 0);
  const Value positive_part = where(greater(x, 0), 1, neither);
  return kind_of(x.dtype()) == NumberKind::Unsigned ? positive_part : where(less(x, 0), -1, positive_part);
}

Value remainder(Value a, Value b) {
  const Value truncated = binary(Op::Rem, a, b);
  if (kind_of(a.dtype()) == NumberKind::Unsigned) return truncated;
  const Value signs_differ = not_equal(less(truncated, 0), less(b, 0));
  // On sizes the signs are known, and asking whether the remainder is zero would cost a guard.
  if (is_always_false(signs_differ)) return truncated;
  return where(signs_differ & not_equal(truncated, 0), truncated + b, truncated);
}

bool is_simple_exponent(double exponent, DType dtype) {
  const double magnitude = std::fabs(exponent);
  const bool is_whole = magnitude >= 1 && magnitude <= kLargestUnrolledPower && magnitude == std::floor(magnitude);
  return is_float(dtype) ? is_whole || magnitude == 0.5 : is_whole && exponent > 0;
}

Value power_by_squaring(Value base, Value exponent, int bits) {
  const Value one = scalar_like(base, 1);
  const auto has_bit = [&](int bit) { return not_equal(binary(Op::And, binary(Op::ShiftRight, exponent, bit), 1), 0); };
  Value result = one;
  Value factor = base;
  for (int bit = 0; bit < bits; ++bit) {
    result = result * where(has_bit(bit), factor, one);
    factor = square(factor);
  }
  return result;
}

Value power(Value base, Value exponent) {
  const DType dtype = base.dtype();
  if (const auto number = uniform_number(exponent); number && is_simple_exponent(*number, dtype)) {
    return simple_power(broadcast_to(base, broadcast_shapes(base.sizes(), base.shape(), exponent.shape())), *number);
  }
  if (exponent.dtype() == dtype && is_float(dtype)) return binary(Op::Pow, base, exponent);
  if (is_integer(dtype) && is_integer(exponent.dtype())) return integer_power(base, exponent);
  const bool needs_double = !is_float(dtype) || dtype == DType::Float64 || exponent.dtype() == DType::Float64;
  const DType common = needs_double ? DType::Float64 : DType::Float32;
  return cast(binary(Op::Pow, cast(base, common), cast(exponent, common)), dtype);
}

}  // namespace fusile::ops
