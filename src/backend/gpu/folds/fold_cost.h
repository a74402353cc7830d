// The time that one step of a fold takes on a GPU.
#pragma once

#include "backend/gpu/folds/fold_plan.h"

namespace fusile {

/// Within one launch.
double us_on_chip(const FoldPlan& plan, const Kernel& kernel, const Target& target, const Machine& machine);

/// With a launch for each nest, which the whole device shares. It errs on the short side.
double us_in_launches(const Kernel& kernel, const Target& target);

}  // namespace fusile
