// A size that is written in terms of the one before, twice, doubles in length with each step of a chain: slice a tensor
// in two, join the halves, and repeat. Such sizes become symbols, which the host computes before each run.
#pragma once

#include <functional>
#include <unordered_map>

#include "symbolic/size_env.h"

namespace fusile {

/// Beyond this complexity, an expression is not walked as a tree, nor printed.
inline constexpr i64 kLongExpression = 256;

/// A symbol for `size` if that is long and `sizes` has hints, else `size` itself.
Expr shortened(SizeEnv& sizes, const Expr& size);

/// Writes the sizes of a graph that has no hints in those of one that has.
class SizeTranslator {
 public:
  /// `value_of` takes the id of a symbol.
  SizeTranslator(SizeEnv& target, std::function<Expr(int)> value_of)
      : target_(target), value_of_(std::move(value_of)) {}

  Expr operator()(const Expr& size);

 private:
  Expr in_symbols(const Expr& size);

  SizeEnv& target_;
  std::function<Expr(int)> value_of_;
  std::unordered_map<AtomPtr, Expr> atoms_;
};

}  // namespace fusile
