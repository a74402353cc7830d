// Takes the addend of a sum apart into weights, and the steps in which it is linear in them.
#pragma once

#include <optional>
#include <vector>

#include "nest/nest.h"

namespace fusile {

/// A term that multiplies, divides or zeroes its operand `side`.
struct LinearStep {
  TermId term = kNoTerm;
  int side = 0;
  /// If the term zeroes normalised weights where they are NaN: their sum, which is NaN just then.
  TermId tested_sum = kNoTerm;
};

/// Weights exp(x - shift), where the nest has the max of x along the summed axes.
struct Exponentials {
  TermId x = kNoTerm;
  TermId shift = kNoTerm;
  TermId max = kNoTerm;
};

struct Addend {
  TermId weights = kNoTerm;
  std::optional<Exponentials> exponentials;
  /// In the order in which they apply. Those of a row are the same for all addends, so they can follow the sum. Those
  /// of an element do not wait.
  std::vector<LinearStep> of_element;
  std::vector<LinearStep> of_row;
};

/// A term waits, in a loop over some axes, if it needs a whole reduction over the same axes.
class Factoring {
 public:
  explicit Factoring(const Nest& nest);

  [[nodiscard]] bool waits(TermId id, IndexSet axes) const { return contains(reduced_[id], axes); }

  /// Of a sum of floats, or of the left operand of a product. Nothing for any other term, or if it does not wait.
  [[nodiscard]] std::optional<Addend> addend_of(const Term& loop) const;

  /// The max of `x` along `axes`, if the nest has it.
  [[nodiscard]] TermId max_of(TermId x, IndexSet axes) const;

 private:
  [[nodiscard]] TermId unrounded(TermId id, const Term& loop) const;
  [[nodiscard]] std::optional<LinearStep> scaling_at(TermId id, const Term& loop) const;
  [[nodiscard]] std::optional<Exponentials> exponentials_at(TermId id, IndexSet axes) const;

  const Nest& nest_;
  /// By term, the axes of all the reductions that it needs.
  std::vector<IndexSet> reduced_;
};

/// What the scaling multiplies by, divides by, or asks.
TermId factor_of(const Nest& nest, const LinearStep& scaling);

}  // namespace fusile
