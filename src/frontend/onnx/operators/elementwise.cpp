// Arithmetic, comparisons, logic and casts.
#include <limits>

#include "frontend/onnx/operators.h"
#include "frontend/onnx/packed_types.h"
#include "frontend/onnx/spectral_angles.h"
#include "frontend/operators/definitions.h"
#include "ops/packed.h"

namespace fusile::onnx {
namespace {

using namespace ops;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Applies the primitive from left to right, to any number of inputs.
template <Op Primitive>
Value combine(Call& call) {
  return ops::combine(Primitive, call.inputs());
}

template <Op Primitive>
Value map(Call& call) {
  return unary(Primitive, call.input(0));
}

Value import_mod(Call& call) {
  return call.flag("fmod") ? combine<Op::Rem>(call) : remainder(call.input(0), call.input(1));
}

Value import_mean(Call& call) {
  const Values inputs = call.inputs();
  Value total = widen(inputs.front());
  for (std::size_t i = 1; i < inputs.size(); ++i) total = total + widen(inputs[i]);
  return cast(total / static_cast<double>(inputs.size()), inputs.front().dtype());
}

Value import_bit_shift(Call& call) {
  if (!call.has("direction")) fail("the attribute \"direction\" is required");
  const Op op = call.choice<Op>("direction", {{"LEFT", Op::ShiftLeft}, {"RIGHT", Op::ShiftRight}});
  return binary(op, call.input(0), call.input(1));
}

Value import_is_inf(Call& call) {
  const Value x = call.input(0);
  const bool positive = call.flag("detect_positive", true);
  const bool negative = call.flag("detect_negative", true);
  if (!is_float(x.dtype())) fail("expected floats, got {}", name_of(x.dtype()));
  if (!positive && !negative) return less(x, x);
  return equal(positive && negative ? abs(x) : x, positive ? kInfinity : -kInfinity);
}

Value import_clip(Call& call) {
  const auto bound = [&](int at) { return call.optional_input(at) ? call.scalar_input(at) : std::optional<Value>(); };
  const std::optional<Value> least = bound(1);
  return define_clip(call.input(0), least, bound(2));
}

Value import_clip_with_attributes(Call& call) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  return clip(call.input(0), call.real("min", -kLargest), call.real("max", kLargest));
}

/// Of Cast, and of CastLike, which has been given the attribute "to" if its type is packed.
Value import_cast(Call& call) {
  const bool saturates = call.flag("saturate", true);
  const auto to_power =
      call.choice<ToPower>("round_mode", {{"up", ToPower::Up}, {"down", ToPower::Down}, {"nearest", ToPower::Nearest}});
  if (call.optional_input(1) && !call.has("to")) return cast(call.input(0), call.input(1).dtype());
  const std::optional<DType> packed = packed_type(call.integer("to"));
  return packed ? round_to_packed(call.input(0), *packed, saturates, to_power) : cast(call.input(0), call.dtype("to"));
}

Value import_bit_cast(Call& call) {
  Value x = call.input(0);
  const DType from = packed_type(call.integer(kPackedSource, 0)).value_or(x.dtype());
  const std::optional<DType> packed = packed_type(call.integer("to"));
  const DType to = packed ? *packed : call.dtype("to");
  if (bits_of(from) != bits_of(to)) fail("{} and {} differ in width", name_of(from), name_of(to));
  // A bool is stored as the byte 0 or 1.
  if (from == DType::Bool) x = cast(x, DType::UInt8);
  x = bitcast(is_packed(from) ? encode(x, from) : x, packed || to == DType::Bool ? DType::UInt8 : to);
  return packed ? decode(x, to) : cast(x, to);
}

}  // namespace

const Operators kElementwiseOperators{
    {"Abs", 6, 1, 1, map<Op::Abs>},
    {"Acos", 7, 1, 1, map<Op::Acos>},
    {"Acosh", 9, 1, 1, map<Op::Acosh>},
    {"Add", 7, 2, 2, combine<Op::Add>},
    {"And", 7, 2, 2, combine<Op::And>},
    {"Asin", 7, 1, 1, map<Op::Asin>},
    {"Asinh", 9, 1, 1, map<Op::Asinh>},
    {"Atan", 7, 1, 1, map<Op::Atan>},
    {"Atanh", 9, 1, 1, map<Op::Atanh>},
    {"BitCast", 26, 1, 1, import_bit_cast},
    {"BitShift", 11, 2, 2, import_bit_shift},
    {"BitwiseAnd", 18, 2, 2, combine<Op::And>},
    {"BitwiseNot", 18, 1, 1, map<Op::Not>},
    {"BitwiseOr", 18, 2, 2, combine<Op::Or>},
    {"BitwiseXor", 18, 2, 2, combine<Op::Xor>},
    {"Cast", 6, 1, 1, import_cast},
    {"CastLike", 15, 2, 2, import_cast},
    {"Ceil", 6, 1, 1, map<Op::Ceil>},
    {"Clip", 6, 1, 1, import_clip_with_attributes},
    {"Clip", 11, 1, 3, import_clip},
    {"Cos", 7, 1, 1, map<Op::Cos>},
    {"Cosh", 9, 1, 1, map<Op::Cosh>},
    {"Div", 7, 2, 2, [](Call& call) { return quotient(call.input(0), call.input(1)); }},
    {"Equal", 7, 2, 2, combine<Op::Equal>},
    {"Erf", 9, 1, 1, map<Op::Erf>},
    {"Exp", 6, 1, 1, map<Op::Exp>},
    {"Expm1", 29, 1, 1, map<Op::Expm1>},
    {"Floor", 6, 1, 1, map<Op::Floor>},
    {"Greater", 7, 2, 2, [](Call& call) { return ops::greater(call.input(0), call.input(1)); }},
    {"GreaterOrEqual", 12, 2, 2, [](Call& call) { return greater_equal(call.input(0), call.input(1)); }},
    {"IsInf", 10, 1, 1, import_is_inf},
    {"IsNaN", 9, 1, 1, [](Call& call) { return is_nan(call.input(0)); }},
    {"Less", 7, 2, 2, combine<Op::Less>},
    {"LessOrEqual", 12, 2, 2, combine<Op::LessEqual>},
    {"Log", 6, 1, 1, map<Op::Log>},
    {"Log1p", 29, 1, 1, map<Op::Log1p>},
    {"Max", 6, 1, kAnyNumber, combine<Op::Max>},
    {"Mean", 6, 1, kAnyNumber, import_mean},
    {"Min", 6, 1, kAnyNumber, combine<Op::Min>},
    {"Mod", 10, 2, 2, import_mod},
    {"Mul", 7, 2, 2, combine<Op::Mul>},
    {"Neg", 6, 1, 1, map<Op::Neg>},
    {"Not", 1, 1, 1, map<Op::Not>},
    {"Or", 7, 2, 2, combine<Op::Or>},
    {"Pow", 7, 2, 2, [](Call& call) { return power(call.input(0), call.input(1)); }},
    {"Reciprocal", 6, 1, 1, [](Call& call) { return 1 / call.input(0); }},
    {"Round", 11, 1, 1, map<Op::Round>},
    {"Sign", 9, 1, 1, [](Call& call) { return sign(call.input(0)); }},
    {"Sin", 7, 1, 1, map<Op::Sin>},
    {"Sinh", 9, 1, 1, map<Op::Sinh>},
    {"Sqrt", 6, 1, 1, map<Op::Sqrt>},
    {"Sub", 7, 2, 2, combine<Op::Sub>},
    {"Sum", 6, 1, kAnyNumber, combine<Op::Add>},
    {"Tan", 7, 1, 1, map<Op::Tan>},
    {"Tanh", 6, 1, 1, map<Op::Tanh>},
    {"Where", 9, 3, 3, [](Call& call) { return selection(call.input(0), call.input(1), call.input(2)); }},
    {"Xor", 7, 2, 2, combine<Op::Xor>},
};

}  // namespace fusile::onnx
