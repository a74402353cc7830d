// The elementwise operations in which tensors follow NumPy's own rules, for bools and for numbers of the host language.

#include <algorithm>
#include <cmath>

#include "frontend/operators/definitions.h"
#include "frontend/tensor/numbers.h"
#include "frontend/tensor/promotion.h"
#include "ops/bounds.h"

namespace fusile {
namespace {

using lazy::RuleCall;

bool are_weak(const Tensors& operands) {
  return std::ranges::all_of(operands, [](const Tensor& x) { return x.impl()->is_weak; });
}

/// On operands that are converted to `dtype`.
Tensor map(std::string_view name, Tensors operands, DType dtype, lazy::Rule rule, std::vector<i64> fixed = {}) {
  const bool is_weak = are_weak(operands);
  return lazy::enqueue({.name = name, .role = lazy::Role::Elementwise, .fixed = std::move(fixed)},
                       lazy::convert_all(std::move(operands), dtype), rule, is_weak);
}

Tensor primitive_in(DType dtype, Op op, const Tensors& operands) {
  const auto rule = [](const RuleCall& in) { return elementwise(static_cast<Op>(in.integer(0)), in.operands); };
  return lazy::as_on_the_host(op, operands, map(primitive(op).name, operands, dtype, rule, {static_cast<i64>(op)}));
}

/// Bools take `for_bools` in its place, but for those of the host language, which count.
Tensor binary(Op op, const Tensors& operands, std::optional<Op> for_bools = {}) {
  DType dtype = lazy::common_type(operands);
  if (dtype == DType::Bool && for_bools) {
    const auto weak = std::ranges::count_if(operands, [](const Tensor& x) { return x.impl()->is_weak; });
    const auto truths = std::ranges::count_if(operands, [](const Tensor& x) { return lazy::number_in(x).has_value(); });
    if (weak > 0 && weak + truths == std::ssize(operands)) dtype = DType::Int64;
  }
  return primitive_in(dtype, dtype == DType::Bool ? for_bools.value_or(op) : op, operands);
}

DType numeric_type(const Tensors& operands) {
  const DType dtype = lazy::common_type(operands);
  return dtype == DType::Bool ? DType::Int8 : dtype;
}

/// An integer of the host language is compared by its value, whether the other operand's type holds that or not.
Tensor compare(Op op, const Tensors& operands) {
  const DType dtype = lazy::common_type(operands);
  const std::size_t number = operands[0].impl()->is_weak ? 0 : 1;
  const bool may_not_fit = lazy::is_unknown_integer(operands[number]) || !lazy::fits(operands[number], dtype);
  if (!is_integer(dtype) || !may_not_fit) return primitive_in(dtype, op, operands);
  if (dtype != DType::UInt64) return primitive_in(DType::Int64, op, operands);
  // No integer type holds both. A negative number compares with each element as it does with 0.
  Tensors wrapped = operands;
  Tensors with_zero = operands;
  wrapped[number] = astype(operands[number], dtype);
  with_zero[1 - number] = 0;
  return where(operands[number] < 0, primitive_in(DType::Int64, op, with_zero), primitive_in(dtype, op, wrapped));
}

/// A zero is a constant, so that kernels see a ReLU.
Tensor extreme(Op op, Tensors operands, bool has_bound = false) {
  const DType dtype = lazy::common_type(operands);
  const bool is_weak = are_weak(operands);
  for (Tensor& operand : operands) {
    if (!is_weak && lazy::number_in(operand) == 0) operand = lazy::as_constant(operand, dtype);
  }
  if (!has_bound) return primitive_in(dtype, op, operands);
  const auto rule = [](const RuleCall& in) { return ops::bounded(static_cast<Op>(in.integer(0)), in[0], in[1]); };
  return map(primitive(op).name, std::move(operands), dtype, rule, {static_cast<i64>(op)});
}

}  // namespace

Tensor astype(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype && !x.impl()->is_weak) return x;
  return lazy::enqueue({.name = "astype", .role = lazy::Role::Elementwise, .fixed = {lazy::as_fixed(dtype)}}, {x},
                       [](const RuleCall& in) { return cast(in[0], in.dtype(0)); });
}

Tensor operator-(const Tensor& x) { return primitive_in(x.dtype(), Op::Neg, {x}); }
Tensor operator~(const Tensor& x) { return primitive_in(x.dtype(), Op::Not, {x}); }
Tensor square(const Tensor& x) { return primitive_in(numeric_type({x}), Op::Mul, {x, x}); }
Tensor isnan(const Tensor& x) { return x != x; }  // NOLINT(misc-redundant-expression)
Tensor isfinite(const Tensor& x) { return ~(isnan(x) | isinf(x)); }

Tensor round(const Tensor& x, i64 decimals) {
  const bool is_whole = is_integer(x.dtype());
  if (is_whole && decimals >= 0) return x;
  if (decimals == 0) return rint(x);
  const DType dtype = is_whole ? x.dtype() : lazy::inexact_type(x.dtype());
  const Tensor scale = lazy::convert(std::pow(10.0, std::fabs(static_cast<double>(decimals))),
                                     is_whole ? DType::Float64 : arithmetic_type(dtype));
  return lazy::enqueue({.name = "round", .role = lazy::Role::Elementwise, .fixed = {i64{decimals > 0}}},
                       {astype(x, dtype), scale},
                       [](const RuleCall& in) { return round_by(in[0], in[1], in.integer(0) != 0); });
}

Tensor abs(const Tensor& x) {
  if (!is_complex(x.dtype())) return x.dtype() == DType::Bool ? x : primitive_in(x.dtype(), Op::Abs, {x});
  return map("abs", {x}, x.dtype(), [](const RuleCall& in) { return define_abs(in[0]); });
}

Tensor real(const Tensor& z) { return is_complex(z.dtype()) ? primitive_in(z.dtype(), Op::Real, {z}) : z; }
Tensor imag(const Tensor& z) { return is_complex(z.dtype()) ? primitive_in(z.dtype(), Op::Imag, {z}) : zeros_like(z); }
Tensor conj(const Tensor& z) { return is_complex(z.dtype()) ? complex(real(z), -imag(z)) : z; }
Tensor angle(const Tensor& z) { return atan2(is_complex(z.dtype()) ? imag(z) : 0, real(z)); }

Tensor complex(const Tensor& real, const Tensor& imaginary) {
  const Tensors parts{real, imaginary};
  return primitive_in(arithmetic_type(lazy::inexact_type(lazy::common_type(parts))), Op::Complex, parts);
}

Tensor operator+(const Tensor& a, const Tensor& b) { return binary(Op::Add, {a, b}, Op::Or); }
Tensor operator-(const Tensor& a, const Tensor& b) { return binary(Op::Sub, {a, b}, Op::Sub); }
Tensor operator*(const Tensor& a, const Tensor& b) { return binary(Op::Mul, {a, b}, Op::And); }
Tensor operator&(const Tensor& a, const Tensor& b) { return binary(Op::And, {a, b}); }
Tensor operator|(const Tensor& a, const Tensor& b) { return binary(Op::Or, {a, b}); }
Tensor operator^(const Tensor& a, const Tensor& b) { return binary(Op::Xor, {a, b}); }
Tensor operator<<(const Tensor& a, const Tensor& b) { return binary(Op::ShiftLeft, {a, b}); }
Tensor operator>>(const Tensor& a, const Tensor& b) { return binary(Op::ShiftRight, {a, b}); }
Tensor operator==(const Tensor& a, const Tensor& b) { return compare(Op::Equal, {a, b}); }
Tensor operator!=(const Tensor& a, const Tensor& b) { return compare(Op::NotEqual, {a, b}); }
Tensor operator<(const Tensor& a, const Tensor& b) { return compare(Op::Less, {a, b}); }
Tensor operator<=(const Tensor& a, const Tensor& b) { return compare(Op::LessEqual, {a, b}); }
Tensor operator>(const Tensor& a, const Tensor& b) { return b < a; }
Tensor operator>=(const Tensor& a, const Tensor& b) { return b <= a; }
Tensor minimum(const Tensor& a, const Tensor& b) { return extreme(Op::Min, {a, b}); }
Tensor maximum(const Tensor& a, const Tensor& b) { return extreme(Op::Max, {a, b}); }
Tensor relu(const Tensor& x) { return clip(x, 0, std::nullopt); }

Tensor clip(const Tensor& x, const std::optional<Tensor>& low, const std::optional<Tensor>& high) {
  const Tensor raised = low ? extreme(Op::Max, {x, *low}, low->impl()->is_weak) : x;
  return high ? extreme(Op::Min, {raised, *high}, high->impl()->is_weak) : raised;
}

Tensor operator/(const Tensor& a, const Tensor& b) {
  const Tensors operands{
      a, a.impl()->is_weak && lazy::is_unknown_integer(b) ? lazy::checked(b, b != 0, "the divisor is not 0") : b};
  const DType dtype = lazy::common_type(operands);
  return primitive_in(is_float(part_type(dtype)) ? dtype : DType::Float64, Op::Div, operands);
}

Tensor operator%(const Tensor& a, const Tensor& b) {
  const auto rule = [](const RuleCall& in) { return define_remainder(in[0], in[1]); };
  return lazy::as_on_the_host(Op::Rem, {a, b}, map("remainder", {a, b}, numeric_type({a, b}), rule));
}

Tensor floor_divide(const Tensor& a, const Tensor& b) {
  const auto rule = [](const RuleCall& in) { return define_floor_divide(in[0], in[1]); };
  return lazy::as_on_the_host(Op::Div, {a, b}, map("floor_divide", {a, b}, numeric_type({a, b}), rule));
}

Tensor pow(const Tensor& a, const Tensor& b) {
  const std::optional<double> exponent = lazy::number_in(b);
  const bool is_negative = exponent.value_or(0) < 0;
  const DType dtype = is_negative && lazy::is_unknown_integer(a) ? DType::Float64 : numeric_type({a, b});
  if (is_integer(dtype) && is_negative) fail("pow: an integer has no negative power");
  if (exponent && ops::is_simple_exponent(*exponent, dtype)) {
    const auto rule = [](const RuleCall& in) {
      return power(in[0], ops::scalar(in.graph, DType::Float64, in.real(0)));
    };
    return lazy::as_on_the_host(Op::Pow, {a, b}, map("pow", {a}, dtype, rule, {lazy::as_fixed(*exponent)}));
  }
  if (!is_integer(dtype)) return primitive_in(dtype, Op::Pow, {a, b});
  const Tensor count =
      lazy::is_unknown_integer(b) ? lazy::checked(b, b >= 0, "an integer's exponent is not negative") : b;
  return lazy::as_on_the_host(Op::Pow, {a, b},
                              map("pow", {a, count}, dtype, [](const RuleCall& in) { return power(in[0], in[1]); }));
}

Tensor where(const Tensor& condition, const Tensor& if_true, const Tensor& if_false) {
  Tensors operands = lazy::promoted({if_true, if_false});
  operands.push_back(astype(condition, DType::Bool));
  return lazy::enqueue({.name = "where", .role = lazy::Role::Elementwise}, std::move(operands),
                       [](const RuleCall& in) { return where(in[2], in[0], in[1]); });
}

}  // namespace fusile
