// NumPy's rules for element types.
#pragma once

#include <span>

#include "frontend/tensor/queue.h"

namespace fusile::lazy {

DType promote(DType a, DType b);
/// Weak operands only decide the kind, unless all are weak.
DType common_type(std::span<const Tensor> operands);
/// The float in which a function of an integer or a bool is computed. Other types stay.
DType inexact_type(DType dtype);
/// That in which integers and bools are summed. Other types stay.
DType counting_type(DType dtype);

/// Whether a weak integer is one that `dtype` holds. Any other tensor is.
bool fits(const Tensor& x, DType dtype);

/// `x` in a type that it was promoted to. A number stays an input of the kernels, unless it is infinite or the function
/// that is being traced is recorded for good.
Tensor convert(const Tensor& x, DType dtype);
Tensors convert_all(Tensors operands, DType dtype);
/// As `convert`, but a number becomes a constant of the kernels.
Tensor as_constant(const Tensor& x, DType dtype);

inline Tensors promoted(const Tensors& operands) { return convert_all(operands, common_type(operands)); }

/// Its value, if `x` is a real number of the host language.
std::optional<double> number_in(const Tensor& x);

Axes axes_of(const AxisSet& axes, const Tensor& x);

}  // namespace fusile::lazy
