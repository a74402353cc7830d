// Prints the terms of a nest as scalar statements. A schedule decides which point of the axes a thread is at; the
// scope does the rest.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/gpu/index_printer.h"
#include "backend/gpu/shortcuts.h"
#include "nest/nest.h"

namespace fusile {

/// Buffers are arrays, by this name.
std::string buffer_name(int position);

/// Marks the terms that `roots` need, loop terms included, but neither their insides nor what lies behind a term that
/// is marked in `given`.
std::vector<bool> terms_in_reach(const Nest& nest, std::span<const TermId> roots, const std::vector<bool>& given);

/// The values of the axes and of the terms in one block of code. Copy it for a block inside that one.
///
/// The language must have the helpers `fma`, and `wins_argmax` and `wins_argmin`: whether (value, position) replaces
/// (best, its position).
class Scope {
 public:
  /// The variables that hold a partial result of a loop term.
  struct Accumulator {
    TermId term = kNoTerm;
    std::string value;
    /// Of ArgMax and ArgMin: where `value` was found.
    std::string position;
  };

  Scope(const Nest& nest, const Dialect& dialect, Code& code);

  [[nodiscard]] const Nest& nest() const { return *nest_; }
  [[nodiscard]] Code& code() const { return *code_; }
  [[nodiscard]] const Dialect& dialect() const { return *dialect_; }

  /// Makes a variable that exists in the code an index. The code must use it only where it lies in [0, extent).
  Expr adopt_index(int id, const Expr& extent, IndexPrinter::Text variable);
  /// Declares the variable too.
  Expr declare_index(int id, const Expr& extent, const std::string& stem, const Expr& value);

  /// Moves to the point of `axes`, the outermost first, that has this flat `position`. It is in terms of adopted
  /// indices. The values that depend on these axes are forgotten.
  void bind(std::span<const int> axes, const Expr& position);

  /// `expr` at the current point.
  std::string index(const Expr& expr);
  std::string index(const Expr& expr, DType type);
  /// The same, for a place in a buffer.
  std::string offset(const Expr& expr);

  /// A name or a literal. Writes the statements that compute the term, unless it is known.
  std::string value(TermId id);
  void give(TermId id, std::string value);
  /// Computes, ahead of a loop over `axes`, what `roots` need and the loop does not change.
  void hoist(std::span<const TermId> roots, IndexSet axes);

  void store(const Store& store);

  /// From now on, loads of `buffer` read an array of vectors of this width, of which `read` gives the one at an index.
  /// With a width of 0 it holds scalars, and stores become the statement that `write` gives for an index and a value.
  void keep_on_chip(int buffer, int width, std::function<std::string(std::string_view)> read,
                    std::function<std::string(std::string_view, const std::string&)> write = nullptr);
  /// For a load of such a buffer: the element so many lanes past its own. Only one of scalars may be guarded.
  std::optional<std::string> read_on_chip(const Term& load, int lane = 0);

  /// Writes a constant, and returns its name.
  std::string declare(DType dtype, const std::string& stem, const std::string& value) const;
  /// Writes a variable, or with `extents` an array of them, and returns its name. It has no value yet.
  std::string declare_variable(ValueType type, const std::string& stem, std::initializer_list<int> extents = {}) const;
  /// A primitive on names or literals of one type.
  [[nodiscard]] std::string apply(Op op, DType dtype, std::initializer_list<std::string> operands) const;

  /// One thread's loops over all points of `axes`.
  void loop(IndexSet axes, const std::function<void(Scope&)>& body) const;

  Accumulator start(TermId loop_term);
  /// Adds in the current point.
  void accumulate(const Accumulator& accumulator);
  /// Adds in another partial result. `position` is empty unless the accumulator has one.
  void merge(const Accumulator& accumulator, const std::string& value, const std::string& position) const;
  /// From now on, the term's value is what has been accumulated.
  void finish(const Accumulator& accumulator);

 private:
  void forget(IndexSet axes);
  Expr resolve(const Expr& expr);
  void compute(std::span<const TermId> roots, IndexSet unless_along);
  void compute(TermId id);
  std::string expression(const Term& term);
  [[nodiscard]] std::optional<std::string> spell_shortcut(const Shortcut& shortcut) const;
  void bisect(TermId id);
  void combine_segment(TermId id);
  [[nodiscard]] Scope inside_loop(const Term& loop, const std::string& counter) const;
  std::string clamped_position(const Term& term);

  const Nest* nest_;
  const Dialect* dialect_;
  Code* code_;
  std::shared_ptr<const std::vector<Shortcut>> shortcuts_;
  IndexPrinter indices_;
  std::map<int, Expr> bindings_;
  struct OnChip {
    int width = 1;
    std::function<std::string(std::string_view)> read;
    std::function<std::string(std::string_view, const std::string&)> write;
  };
  std::map<int, OnChip> on_chip_;
  /// By term; empty where unknown.
  std::vector<std::string> values_;
};

/// The values of `axes`, the outermost first, at a flat `position`.
std::map<int, Expr> point_at(const Nest& nest, std::span<const int> axes, const Expr& position);
Expr substitute(const Expr& expr, const std::map<int, Expr>& point);

}  // namespace fusile
