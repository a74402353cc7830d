// Builds the terms of a nest, simplifying each and making equal terms one.
#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "nest/nest.h"

namespace fusile {

/// A nest has outgrown its variables or its expressions. The planner then leaves the merge alone.
class NestTooLarge : public Error {
 public:
  using Error::Error;
};

class NestBuilder {
 public:
  [[nodiscard]] Nest& nest() { return nest_; }
  [[nodiscard]] const Term& operator[](TermId id) const { return nest_.terms[id]; }

  int add_variable(const Expr& extent);
  TermId add(Term term);

  TermId literal(DType dtype, Scalar value);
  TermId index(const Expr& value);
  TermId nonnegative(const Expr& value);
  TermId apply(Op op, DType dtype, std::vector<TermId> operands);
  TermId cast(TermId value, DType dtype);
  /// `a && b`, where `kNoTerm` stands for true.
  TermId both(TermId a, TermId b);
  /// `if_true` where `condition`, which may be `kNoTerm`, holds.
  TermId select(TermId condition, TermId if_true, TermId if_false);

  /// The value of an int64 term that is only arithmetic on indices.
  [[nodiscard]] std::optional<Expr> as_index(TermId id) const;

 private:
  [[nodiscard]] std::optional<bool> as_truth(TermId id) const;
  TermId simplified(Term& term);
  TermId simplified_apply(const Term& term);
  TermId simplified_distance(const Term& comparison);
  TermId simplified_index_arithmetic(const Term& term);
  TermId simplified_loop(const Term& term);

  Nest nest_;
  std::unordered_multimap<std::uint64_t, TermId> by_hash_;
};

/// A change of variables.
struct VariableMap {
  std::vector<IndexVariable> variables;
  /// For each old variable: its value in the new ones, and the new axes that take its place in loops and roles.
  std::vector<Expr> values;
  std::vector<IndexSet> axes;

  static VariableMap identity(const Nest& nest);
  [[nodiscard]] Expr operator()(const Expr& expr) const;
  [[nodiscard]] IndexSet operator()(IndexSet set) const;
};

/// The value, and the positions that the offset uses.
std::vector<TermId> terms_of(const Nest& nest, const Store& store);

/// May change a term, whose operands and index are already the new ones, before it is added.
using TermRewrite = std::function<void(TermId old_id, Term& term, NestBuilder& builder)>;

/// The nest in new variables, without its stages and without the terms that no store needs.
Nest remap(const Nest& nest, const VariableMap& map, const TermRewrite& rewrite = nullptr);

}  // namespace fusile
