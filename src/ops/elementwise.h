// Elementwise operations with NumPy's broadcasting. Element types are never promoted.
#pragma once

#include <vector>

#include "ops/value.h"

namespace fusile::ops {

/// A value, or a number that takes the element type of the value beside it.
struct Operand {
  Operand(Value value) : value(value) {}
  Operand(double number) : number(number) {}

  Value value;
  double number = 0;
};

/// Any elementwise primitive but Cast and Bitcast.
Value elementwise(Op op, std::vector<Value> operands);
inline Value unary(Op op, Value x) { return elementwise(op, {x}); }
/// At least one of the operands is a value.
Value binary(Op op, Operand a, Operand b);

/// From left to right, of one value or more.
Value combine(Op op, const std::vector<Value>& operands);

Value cast(Value x, DType dtype);
Value bitcast(Value x, DType dtype);
/// float32 for a 16-bit float, in which a composite's intermediates would overflow; other types stay.
inline Value widen(Value x) { return cast(x, arithmetic_type(x.dtype())); }

Value where(Value condition, Operand if_true, Operand if_false);

inline Value operator-(Value x) { return unary(Op::Neg, x); }
inline Value operator+(Operand a, Operand b) { return binary(Op::Add, a, b); }
inline Value operator-(Operand a, Operand b) { return binary(Op::Sub, a, b); }
inline Value operator*(Operand a, Operand b) { return binary(Op::Mul, a, b); }
inline Value operator/(Operand a, Operand b) { return binary(Op::Div, a, b); }
inline Value operator~(Value x) { return unary(Op::Not, x); }
inline Value operator&(Value a, Value b) { return binary(Op::And, a, b); }
inline Value operator|(Value a, Value b) { return binary(Op::Or, a, b); }

inline Value equal(Operand a, Operand b) { return binary(Op::Equal, a, b); }
inline Value not_equal(Operand a, Operand b) { return binary(Op::NotEqual, a, b); }
inline Value less(Operand a, Operand b) { return binary(Op::Less, a, b); }
inline Value less_equal(Operand a, Operand b) { return binary(Op::LessEqual, a, b); }
inline Value greater(Operand a, Operand b) { return binary(Op::Less, b, a); }
inline Value greater_equal(Operand a, Operand b) { return binary(Op::LessEqual, b, a); }
inline Value minimum(Operand a, Operand b) { return binary(Op::Min, a, b); }
inline Value maximum(Operand a, Operand b) { return binary(Op::Max, a, b); }
inline Value clip(Value x, Operand low, Operand high) { return minimum(maximum(x, low), high); }

inline Value abs(Value x) { return unary(Op::Abs, x); }
inline Value floor(Value x) { return unary(Op::Floor, x); }
inline Value ceil(Value x) { return unary(Op::Ceil, x); }
inline Value sqrt(Value x) { return unary(Op::Sqrt, x); }
inline Value exp(Value x) { return unary(Op::Exp, x); }
inline Value log(Value x) { return unary(Op::Log, x); }
inline Value tanh(Value x) { return unary(Op::Tanh, x); }
inline Value erf(Value x) { return unary(Op::Erf, x); }
inline Value square(Value x) { return x * x; }
inline Value is_nan(Value x) { return not_equal(x, x); }
Value is_infinite(Value x);

/// -1, 0 or 1; NaN stays.
Value sign(Value x);
/// Takes the divisor's sign, as Python's `%` does.
Value remainder(Value a, Value b);
/// Has the base's element type; the exponent may have any. Integer powers are exact, and wrap.
Value power(Value base, Value exponent);
/// For the lowest `bits` bits of an integer exponent.
Value power_by_squaring(Value base, Value exponent, int bits);
/// Whether `power` needs only a few products, a root or a division for this constant.
bool is_simple_exponent(double exponent, DType dtype);

}  // namespace fusile::ops
