// Recognises FlashAttention: Q·Kᵀ, an online softmax and P·V, which take a row a tile at a time.
//
// exp(x - max) changes by one factor when the row max rises, and a product is linear in its left operand. So the sums
// of the tiles so far can be rescaled, and whatever scales a whole row of weights can be applied after the product.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "nest/nest.h"

namespace fusile {

/// One step on the way from exp(x - max) to the left operand of P·V.
struct Scaling {
  enum class Kind : std::uint8_t {
    Times,
    Over,
    ZeroUnless,
    ZeroIf,
    ZeroIfNaN,  ///< `term` is the row sum, which is NaN just when the normalised weights are.
  };

  Kind kind = Kind::Times;
  TermId term = kNoTerm;
};

struct SoftmaxChain {
  /// Q·Kᵀ. Its columns, the keys, are what P·V sums over.
  TermId scores = kNoTerm;
  /// Any function of the scores.
  TermId logits = kNoTerm;
  TermId row_max = kNoTerm;
  /// exp(logits - row_max).
  TermId weights = kNoTerm;
  /// The sum of exp(logits - row_max), and whether any logit is not -inf. The nest need not have them.
  TermId row_sum = kNoTerm;
  TermId any_visible = kNoTerm;
  /// In the order in which they apply. Those of an element hold no loop term.
  std::vector<Scaling> of_element;
  std::vector<Scaling> of_row;
  TermId pv = kNoTerm;

  /// Those of the three reductions that the nest has.
  [[nodiscard]] std::vector<TermId> reductions() const;
};

/// The nest's batch and rows must be set. Both products sum in float32, with a head of up to 256 elements, and
/// every store lies behind the second, or has one element for each row, as the statistics for a backward pass do.
std::optional<SoftmaxChain> find_softmax_chain(const Nest& nest);

}  // namespace fusile
