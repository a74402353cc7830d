// The size symbols of one variant, and the guards under which its graph and its plan hold.
//
// A variant is traced for one example of input sizes, the hints. A question about sizes that cannot be proved either
// way is answered for the hints, and the answer becomes a guard. Other sizes reuse the variant if its guards hold.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "symbolic/expr.h"

namespace fusile {

using Shape = std::vector<Expr>;

/// No dimension is larger, so that products of a few sizes still have finite bounds.
inline constexpr i64 kMaxSize = i64{1} << 40;

class SizeEnv {
 public:
  /// Computes a size from the values of all earlier symbols, by id.
  using Derivation = std::function<i64(std::span<const i64>)>;

  /// A size that the caller supplies. With a hint it is at least one (a zero is traced as a constant);
  /// without, it may be zero, and only what can be proved of it can be asked.
  Expr add_size(std::string name, std::optional<i64> hint);

  /// A whole number that the caller supplies, such as a loop's counter. `bounds` hold the hint. It belongs to no class,
  /// so that one variant serves all its values.
  Expr add_number(i64 hint, Interval bounds);
  /// Makes a size of each number in `extent`, since it decides how much work there is.
  void note_extent(const Expr& extent);

  /// A whole number, of any sign, that the host computes before each run. It serves where no expression does, as
  /// for float arithmetic on sizes.
  Expr derive(Derivation derivation);

  [[nodiscard]] bool has_hints() const { return hints_.size() == symbols_.size(); }

  bool is_equal(const Expr& a, const Expr& b);
  bool is_equal(const Shape& a, const Shape& b);
  bool is_at_most(const Expr& a, const Expr& b);
  /// As `is_at_most`, for what every valid graph satisfies. Without hints only what is provably false is false: the
  /// graph is checked again when it is traced with them.
  bool may_be_at_most(const Expr& a, const Expr& b);
  /// The value for the hints, from now on the only one that the variant accepts.
  i64 pin(const Expr& expr);

  /// Rewrites `expr` with the equalities that the guards have established.
  [[nodiscard]] Expr simplify(const Expr& expr) const;

  /// Narrows each symbol to the class of its hint: small, ordinary or huge. From now on the variant accepts no other,
  /// and `simplify` gives expressions with the narrower bounds.
  void classify();

  /// For each symbol, the value that stands for its class in decisions about speed. Plans are made for these and not
  /// for the hints, so that they do not depend on which input came first.
  [[nodiscard]] std::vector<i64> typical_values() const;

  /// The values of all symbols, given those of the supplied ones; absent if a guard fails.
  [[nodiscard]] std::optional<std::vector<i64>> bind(std::vector<i64> supplied) const;

  /// For messages: the value for the hints or, without them, the expression in the symbols' names.
  [[nodiscard]] std::string describe(const Expr& expr) const;
  [[nodiscard]] std::string describe(const Shape& shape) const;

 private:
  enum class Relation : std::uint8_t { Equal, Unequal, AtMost };

  struct Guard {
    Relation relation;
    Expr left;
    Expr right;

    bool operator==(const Guard&) const = default;
    [[nodiscard]] bool holds(std::span<const i64> values) const;
  };

  struct Symbol {
    std::string name;
    Expr expr;
    Derivation derivation;
    std::size_t guards_before = 0;  ///< A derivation runs only once the guards that it was traced under have held.
    std::optional<Expr> replacement;
    bool has_class = true;
  };

  [[nodiscard]] i64 hint(const Expr& expr) const;
  void record(Guard guard);
  void learn_equality(const Expr& a, const Expr& b);

  std::vector<Symbol> symbols_;
  std::vector<i64> hints_;
  std::vector<Guard> guards_;
};

}  // namespace fusile
