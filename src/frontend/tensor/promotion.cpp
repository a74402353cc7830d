#include "frontend/tensor/promotion.h"

#include <algorithm>
#include <cmath>

#include "frontend/tensor/numbers.h"
#include "frontend/tensor/tracing.h"
#include "ops/elementwise.h"

namespace fusile::lazy {
namespace {

int rank_of_kind(DType dtype) {
  if (is_complex(dtype)) return 3;
  if (is_float(dtype)) return 2;
  return is_integer(dtype) ? 1 : 0;
}

DType promote_integers(DType a, DType b) {
  if (is_signed(a) == is_signed(b)) return bits_of(a) > bits_of(b) ? a : b;
  const DType with_sign = is_signed(a) ? a : b;
  const int bits = bits_of(is_signed(a) ? b : a);
  if (bits_of(with_sign) > bits) return with_sign;
  if (bits == bits_of(DType::Int64)) return DType::Float64;
  return dtype_named(fmt::format("int{}", 2 * bits));
}

Scalar as_element(const Tensor& x, DType dtype) {
  const Scalar value = x.impl()->number;
  if (!fits(x, dtype)) fail("{} does not fit {}", to_string(value), name_of(dtype));
  if (!is_float(dtype)) return value;
  return round_to(dtype, number_in(x).value());
}

bool is_number(const Tensor& x) { return x.impl()->kind == Kind::Number; }

}  // namespace

DType promote(DType a, DType b) {
  if (rank_of_kind(a) < rank_of_kind(b)) std::swap(a, b);
  if (a == b || b == DType::Bool) return a;
  if (is_integer(a)) return promote_integers(a, b);
  if (is_complex(a)) return complex_type(promote(part_type(a), part_type(b)));
  if (is_integer(b)) return is_byte(b) ? a : promote(a, inexact_type(b));
  if (bits_of(a) == bits_of(b)) return DType::Float32;  // The two 16-bit floats.
  return bits_of(a) > bits_of(b) ? a : b;
}

DType common_type(std::span<const Tensor> operands) {
  std::optional<DType> strong;
  DType weak = DType::Bool;
  for (const Tensor& x : operands) {
    if (x.impl()->is_weak) {
      weak = promote(weak, x.dtype());
    } else {
      strong = promote(strong.value_or(x.dtype()), x.dtype());
    }
  }
  if (!strong) return weak;
  if (rank_of_kind(weak) <= rank_of_kind(*strong)) return *strong;
  return is_float(*strong) ? complex_type(*strong) : weak;
}

DType inexact_type(DType dtype) {
  if (rank_of_kind(dtype) > 1) return dtype;
  if (bits_of(dtype) == bits_of(DType::Int8)) return DType::Float16;
  return bits_of(dtype) == bits_of(DType::Int16) ? DType::Float32 : DType::Float64;
}

DType counting_type(DType dtype) {
  if (rank_of_kind(dtype) > 1) return dtype;
  return kind_of(dtype) == NumberKind::Unsigned ? DType::UInt64 : DType::Int64;
}

bool fits(const Tensor& x, DType dtype) {
  if (!is_number(x) || !is_integer(x.dtype()) || !is_integer(dtype)) return true;
  const Scalar value = x.impl()->number;
  return round_to(dtype, value) == value && (is_signed(dtype) || std::get<i64>(value) >= 0);
}

std::optional<double> number_in(const Tensor& x) {
  if (!is_number(x)) return std::nullopt;
  return std::visit([](auto value) { return static_cast<double>(value); }, x.impl()->number);
}

Tensor as_constant(const Tensor& x, DType dtype) {
  if (!is_number(x)) return convert(x, dtype);
  const i64 bits = std::visit([](auto value) { return std::bit_cast<i64>(value); }, as_element(x, part_type(dtype)));
  return enqueue({.name = "constant", .fixed = {as_fixed(dtype), bits}}, {}, [](const RuleCall& in) {
    return ops::scalar(in.graph, in.dtype(0), is_float(part_type(in.dtype(0))) ? Scalar(in.real(1)) : in.integer(1));
  });
}

Tensor convert(const Tensor& x, DType dtype) {
  if (is_unknown_integer(x) && is_integer(dtype) && dtype != x.dtype()) return narrowed(x, dtype);
  if (!is_number(x)) return x.dtype() == dtype ? x : astype(x, dtype);
  if (current_sight() == Sight::TypesOnce || !std::isfinite(*number_in(x))) return as_constant(x, dtype);
  const Tensor real = number(part_type(dtype), as_element(x, part_type(dtype)));
  return is_complex(dtype) ? astype(real, dtype) : real;
}

Tensors convert_all(Tensors operands, DType dtype) {
  for (Tensor& operand : operands) {
    if (operand.dtype() != dtype || is_number(operand)) operand = convert(operand, dtype);
  }
  return operands;
}

Axes axes_of(const AxisSet& axes, const Tensor& x) { return axes.axes ? *axes.axes : ops::axis_range(0, x.ndim()); }

}  // namespace fusile::lazy
