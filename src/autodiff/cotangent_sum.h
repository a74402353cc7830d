#pragma once

#include "autodiff/derivatives.h"

namespace fusile::autodiff {

/// Adds the cotangents that the readers of one value give it. Those of slices are padded with zeros, so the sum of n of
/// them would take n times the whole tensor. Where they do not overlap they are concatenated instead.
Value sum_cotangents(const Values& terms);

}  // namespace fusile::autodiff
