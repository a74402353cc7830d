// A fold, one step after the other.
#pragma once

#include "reference/interpreter.h"
#include "reference/tensor.h"

namespace fusile::reference {

/// The last states, and then the stacks, with the steps along their first axes. Each step's results are rounded.
std::vector<Tensor> run_fold(const FoldSteps& fold, Operands operands, std::span<const i64> sizes, Rounding rounding);

/// The elements of a stack as a FoldResult has them.
Tensor restack(const Tensor& stack, const StepAxis& along);

}  // namespace fusile::reference
