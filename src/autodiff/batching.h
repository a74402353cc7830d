// Runs a part of a graph for many inputs at once.
#pragma once

#include "autodiff/derivatives.h"

namespace fusile::autodiff {

/// `outputs` for each of `count` values of `inputs`, along a new first axis. `batches` holds those values in that way.
Values vectorize(const Values& outputs, const Values& inputs, const Values& batches, const Expr& count);

}  // namespace fusile::autodiff
