// Prints index expressions, each part in 32 bits where its bounds allow that.
#pragma once

#include <map>
#include <string>

#include "backend/gpu/code.h"
#include "backend/gpu/dialect.h"
#include "symbolic/expr.h"

namespace fusile {

/// Int32 or Int64. An Int32 has room to spare, so a counter may step well past `expr` before it is compared.
DType index_type(const Expr& expr);

/// Sizes are int64 variables, by this name.
std::string size_name(int id);

/// Knows what has been declared in one block of code. Copy it for a block inside that one.
///
/// The language must have the helpers `floor_div` and `floor_mod`, for a positive divisor, and one with the name of
/// each index type, which converts from the other.
class IndexPrinter {
 public:
  struct Text {
    std::string text;
    DType type = DType::Int32;
  };

  IndexPrinter(const Dialect& dialect, Code& code) : dialect_(&dialect), code_(&code) {}

  /// From now on, the index `id` is this variable.
  void name(int id, Text variable) { indices_[id] = std::move(variable); }

  /// Declares the divisions, minima and maxima in `expr` that have no name yet, and returns the sum that is left.
  Text print(const Expr& expr);
  std::string print(const Expr& expr, DType type);
  /// As an int32, for a value that is known to fit one although its bounds do not. The sum may wrap on the way.
  std::string print_wrapping(const Expr& expr);

 private:
  Text print_sum(const Expr& expr, DType type);
  Text print(const Atom& atom);
  Text print_operation(const Atom& atom);
  [[nodiscard]] std::string convert(const Text& value, DType type) const;

  const Dialect* dialect_;
  Code* code_;
  std::map<int, Text> indices_;
  /// By their text. No name is declared twice, so equal text means an equal value.
  std::map<std::string, std::string> operations_;
};

}  // namespace fusile
