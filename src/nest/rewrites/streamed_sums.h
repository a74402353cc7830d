// Frees sums and products from waiting for earlier reductions over the same axes, by two identities:
//
//   Σ w(k)·g          = g · Σ w(k)                        where g is the same for all k, as a softmax's row sum is
//   Σ exp(x(k) - s)·h = exp(m - s) · Σ exp(x(k) - m)·h    where m is the max of x
//
// What is left waits at most for m, and only through a factor, so it can be kept relative to the max so far. That is
// the online softmax, with or without sinks, and with it FlashAttention.
#pragma once

#include "nest/nest.h"

namespace fusile {

/// An equal nest, without stages, for which `find_folds` needs fewer passes.
Nest stream_sums(const Nest& nest);

/// The first identity alone, for products of exponentials. Where whole rows stay on chip, that spares the weights a
/// further pass.
Nest defer_row_scalings(const Nest& nest);

}  // namespace fusile
