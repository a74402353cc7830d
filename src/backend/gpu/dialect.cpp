#include "backend/gpu/dialect.h"

#include <fmt/core.h>

#include "support/dtype.h"

namespace fusile {
namespace {

/// The operator that means exactly `op` in C, if there is one. Integer arithmetic has none: it must wrap,
/// and divide by zero.
std::string_view operator_for(Op op, DType dtype) {
  const auto only_if = [](bool applies, std::string_view symbol) { return applies ? symbol : ""; };
  switch (op) {
    case Op::Neg:
    case Op::Sub: return only_if(is_float(dtype), "-");
    case Op::Add: return only_if(is_float(dtype), "+");
    case Op::Mul: return only_if(is_float(dtype), "*");
    case Op::Div: return only_if(is_float(dtype), "/");
    case Op::Not: return dtype == DType::Bool ? "!" : "~";
    case Op::And: return dtype == DType::Bool ? "&&" : "&";
    case Op::Or: return dtype == DType::Bool ? "||" : "|";
    case Op::Xor: return dtype == DType::Bool ? "!=" : "^";
    case Op::Equal: return "==";
    case Op::NotEqual: return "!=";
    case Op::Less: return "<";
    case Op::LessEqual: return "<=";
    default: return "";
  }
}

}  // namespace

std::string Dialect::type_name(ValueType value) const {
  return value.width == ValueType::kScalar ? std::string(type(value.dtype)) : vector_type(value.dtype, value.width);
}

std::string Dialect::cast(const std::string& value, DType from, DType to) const {
  return from == to ? value : call(Op::Cast, from, to, std::span(&value, 1));
}

std::string spell(const Dialect& dialect, Op op, DType operand, DType result, std::span<const std::string> operands) {
  if (op == Op::Select) return dialect.select(operands[0], operands[1], operands[2]);
  const std::string_view symbol = operator_for(op, operand);
  if (symbol.empty() || !dialect.trusts_operator(op, operand)) return dialect.call(op, operand, result, operands);
  if (operands.size() == 1) return fmt::format("{}{}", symbol, operands[0]);
  return fmt::format("{} {} {}", operands[0], symbol, operands[1]);
}

}  // namespace fusile
