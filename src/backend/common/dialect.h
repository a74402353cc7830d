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

  /// The value of an element as it is read from a buffer.
  [[nodiscard]] virtual std::string from_stored(DType dtype, const std::string& element) const = 0;

  /// `condition ? if_true : if_false`. It must not evaluate `if_true` where the condition is false.
  [[nodiscard]] virtual std::string guarded(std::string_view condition, std::string_view if_true,
                                            std::string_view if_false) const = 0;
};

/// An elementwise primitive on operands that are names or literals. For Select, `operand` is the type of the values.
std::string spell(const Dialect& dialect, Op op, DType operand, DType result, std::span<const std::string> operands);

}  // namespace fusile
