// The elementwise operations of the public graph builder.
#include "frontend/builder/graph_builder.h"
#include "ops/activations.h"
#include "ops/complex.h"
#include "ops/logarithms.h"

namespace fusile {
namespace {

Value unary(Op op, const Value& x) {
  return BuilderCall::run(primitive(op).name, x, [&](const BuilderCall& in) { return ops::unary(op, in(x)); });
}

Value binary(Op op, const Operand& a, const Operand& b) {
  return BuilderCall::run(primitive(op).name, a, b, [&](const BuilderCall& in) {
    const auto [left, right] = in.pair(a, b);
    return ops::binary(op, left, right);
  });
}

}  // namespace

Value operator-(const Value& x) { return unary(Op::Neg, x); }
Value operator~(const Value& x) { return unary(Op::Not, x); }
Value floor(const Value& x) { return unary(Op::Floor, x); }
Value ceil(const Value& x) { return unary(Op::Ceil, x); }
Value rint(const Value& x) { return unary(Op::Round, x); }
Value sqrt(const Value& x) { return unary(Op::Sqrt, x); }
Value exp(const Value& x) { return unary(Op::Exp, x); }
Value expm1(const Value& x) { return unary(Op::Expm1, x); }
Value log(const Value& x) { return unary(Op::Log, x); }
Value log1p(const Value& x) { return unary(Op::Log1p, x); }
Value tanh(const Value& x) { return unary(Op::Tanh, x); }
Value erf(const Value& x) { return unary(Op::Erf, x); }
Value sin(const Value& x) { return unary(Op::Sin, x); }
Value cos(const Value& x) { return unary(Op::Cos, x); }
Value tan(const Value& x) { return unary(Op::Tan, x); }
Value asin(const Value& x) { return unary(Op::Asin, x); }
Value acos(const Value& x) { return unary(Op::Acos, x); }
Value atan(const Value& x) { return unary(Op::Atan, x); }
Value sinh(const Value& x) { return unary(Op::Sinh, x); }
Value cosh(const Value& x) { return unary(Op::Cosh, x); }
Value asinh(const Value& x) { return unary(Op::Asinh, x); }
Value acosh(const Value& x) { return unary(Op::Acosh, x); }
Value atanh(const Value& x) { return unary(Op::Atanh, x); }

Value operator+(const Operand& a, const Operand& b) { return binary(Op::Add, a, b); }
Value operator-(const Operand& a, const Operand& b) { return binary(Op::Sub, a, b); }
Value operator*(const Operand& a, const Operand& b) { return binary(Op::Mul, a, b); }
Value operator/(const Operand& a, const Operand& b) { return binary(Op::Div, a, b); }
Value operator&(const Operand& a, const Operand& b) { return binary(Op::And, a, b); }
Value operator|(const Operand& a, const Operand& b) { return binary(Op::Or, a, b); }
Value operator^(const Operand& a, const Operand& b) { return binary(Op::Xor, a, b); }
Value operator<<(const Operand& a, const Operand& b) { return binary(Op::ShiftLeft, a, b); }
Value operator>>(const Operand& a, const Operand& b) { return binary(Op::ShiftRight, a, b); }
Value operator==(const Operand& a, const Operand& b) { return binary(Op::Equal, a, b); }
Value operator!=(const Operand& a, const Operand& b) { return binary(Op::NotEqual, a, b); }
Value operator<(const Operand& a, const Operand& b) { return binary(Op::Less, a, b); }
Value operator<=(const Operand& a, const Operand& b) { return binary(Op::LessEqual, a, b); }
Value operator>(const Operand& a, const Operand& b) { return b < a; }
Value operator>=(const Operand& a, const Operand& b) { return b <= a; }
Value fmod(const Operand& a, const Operand& b) { return binary(Op::Rem, a, b); }
Value pow(const Operand& a, const Operand& b) { return binary(Op::Pow, a, b); }
Value minimum(const Operand& a, const Operand& b) { return binary(Op::Min, a, b); }
Value maximum(const Operand& a, const Operand& b) { return binary(Op::Max, a, b); }

Value abs(const Value& x) {
  if (!is_complex(x.dtype())) return unary(Op::Abs, x);
  return BuilderCall::run("abs", x, [&](const BuilderCall& in) { return magnitude(parts_of(in(x))); });
}

Value log2(const Value& x) {
  return BuilderCall::run("log2", x, [&](const BuilderCall& in) { return logarithm(in(x), 2); });
}

Value log10(const Value& x) {
  return BuilderCall::run("log10", x, [&](const BuilderCall& in) { return logarithm(in(x), 10); });
}

Value where(const Value& condition, const Operand& if_true, const Operand& if_false) {
  return BuilderCall::run("where", condition, [&](const BuilderCall& in) {
    const auto [left, right] = in.pair(if_true, if_false);
    return ops::where(in(condition), left, right);
  });
}

Value cast(const Value& x, DType dtype) {
  return BuilderCall::run("cast", x, [&](const BuilderCall& in) { return ops::cast(in(x), dtype); });
}

Value bitcast(const Value& x, DType dtype) {
  return BuilderCall::run("bitcast", x, [&](const BuilderCall& in) { return ops::bitcast(in(x), dtype); });
}

Value relu(const Value& x) {
  return BuilderCall::run("relu", x, [&](const BuilderCall& in) { return ops::relu(in(x)); });
}

Value sigmoid(const Value& x) {
  return BuilderCall::run("sigmoid", x, [&](const BuilderCall& in) { return ops::sigmoid(in(x)); });
}

Value silu(const Value& x) {
  return BuilderCall::run("silu", x, [&](const BuilderCall& in) { return ops::silu(in(x)); });
}

Value gelu(const Value& x) {
  return BuilderCall::run("gelu", x, [&](const BuilderCall& in) { return ops::gelu(in(x)); });
}

}  // namespace fusile
