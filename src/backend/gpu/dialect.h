#pragma once

#include <span>
#include <string>
#include <string_view>

#include "graph/primitives.h"

namespace fusile {

/// The spellings in which C-like languages differ.
class Dialect {
 public:
  virtual ~Dialect() = default;

  [[nodiscard]] virtual std::string_view type(DType dtype) const = 0;
  /// It can be an operand without further parentheses, as can the result of `call`.
  [[nodiscard]] virtual std::string literal(DType dtype, Scalar value) const = 0;

  /// The start of a declaration, up to the equals sign.
  [[nodiscard]] virtual std::string constant(DType dtype, std::string_view name) const = 0;
  [[nodiscard]] virtual std::string variable(DType dtype, std::string_view name) const = 0;

  /// An elementwise primitive that `spell` has no operator for, with the meaning that graph/primitives.h gives it.
  [[nodiscard]] virtual std::string call(Op op, DType operand, DType result,
                                         std::span<const std::string> operands) const = 0;

  /// Whether C's operator for a primitive, where `spell` has one, has the primitive's meaning for this type.
  [[nodiscard]] virtual bool trusts_operator(Op op, DType operand) const = 0;
  /// What to call for one of the functions that the printers need, on operands of this type.
  [[nodiscard]] virtual std::string helper(std::string_view name, DType operand) const = 0;
  /// Whether it has the functions of `shortcuts.h`.
  [[nodiscard]] virtual bool has_shortcuts() const = 0;

  /// `condition ? if_true : if_false`. It may evaluate both.
  [[nodiscard]] virtual std::string select(std::string_view condition, std::string_view if_true,
                                           std::string_view if_false) const = 0;

  /// Whether every buffer is so small that its offsets are int32, whatever their bounds. That arithmetic must wrap.
  [[nodiscard]] virtual bool has_narrow_offsets() const = 0;
  /// With a guard: zero where that is false, and then the offset may lie outside.
  [[nodiscard]] virtual std::string load(int buffer, DType dtype, std::string_view offset,
                                         std::string_view guard) const = 0;
  /// These two are whole statements.
  [[nodiscard]] virtual std::string store(int buffer, std::string_view offset, std::string_view value) const = 0;
  [[nodiscard]] virtual std::string report_fault(int buffer, DType dtype, std::string_view index) const = 0;
};

/// An elementwise primitive on operands that are names or literals. For Select, `operand` is the type of the values.
std::string spell(const Dialect& dialect, Op op, DType operand, DType result, std::span<const std::string> operands);

}  // namespace fusile
