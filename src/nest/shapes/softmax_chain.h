// Recognises the one chain of products that can take its row a tile at a time, and never needs all of it.
//
// exp(x - peak) changes by one factor when the peak rises, and a product is linear in its left operand. So the sums
// of the tiles so far can be rescaled, and whatever scales a whole row of weights can be applied after the product.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "nest/nest.h"

namespace fusile {

/// One step on the way from exp(x - peak) to the left operand of the second product.
struct Scaling {
  enum class Kind : std::uint8_t {
    Times,
    Over,
    ZeroUnless,
    ZeroIf,
    ZeroIfNaN,  ///< `term` is the total, which is NaN just when the normalised weights are.
  };

  Kind kind = Kind::Times;
  TermId term = kNoTerm;
};

struct SoftmaxChain {
  /// The first product. Its columns, the keys, are what the second one sums over.
  TermId scores = kNoTerm;
  /// Any function of the scores.
  TermId logits = kNoTerm;
  TermId peak = kNoTerm;
  /// exp(logits - peak).
  TermId weights = kNoTerm;
  /// The sum of exp(logits - peak), and whether any logit is not -inf. The nest need not have them.
  TermId total = kNoTerm;
  TermId any_visible = kNoTerm;
  /// In the order in which they apply. Those of an element hold no loop term.
  std::vector<Scaling> of_element;
  std::vector<Scaling> of_row;
  TermId mixture = kNoTerm;

  /// Those of the three reductions that the nest has.
  [[nodiscard]] std::vector<TermId> reductions() const;
};

/// The nest's batch and rows must be set. Both products sum in float32, with a head of up to 256 elements, and
/// every store lies behind the second, or has one element for each row, as the statistics for a backward pass do.
std::optional<SoftmaxChain> find_softmax_chain(const Nest& nest);

}  // namespace fusile
