// Rotary embedding pairs each column of a product with one in the other half of its head. Written for one column at a
// time, that takes three products: the column's own, and one under a guard for either half. Written for a pair of
// columns it takes two, and computes nothing twice.
#pragma once

#include "nest/nest.h"

namespace fusile {

/// The nest with a store for each half of an axis of the columns, wherever that leaves less to multiply. Its roles must
/// be assigned, and stay so.
Nest pair_halves(Nest nest);

}  // namespace fusile
