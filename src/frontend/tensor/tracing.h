// Turns a function of tensors into a Function, by calling it.
#pragma once

#include <cstdint>

#include "frontend/tensor/function.h"
#include "fusile/transforms.h"

namespace fusile::lazy {

/// What a function that is being traced can know of its arguments. Within another it knows no more than that.
enum class Sight : std::uint8_t {
  Values,
  Types,
  /// The same, and what it does is recorded for good, so its numbers are constants.
  TypesOnce,
};

struct Traced : Closure {
  std::vector<TensorType> results;
  std::vector<bool> are_weak;
};

/// The function's parameters are the `arguments`, and then what it captures.
Traced trace(const TensorFunction& function, const Tensors& arguments, Sight sight);

/// The same for a derivative by the arguments at `varied`.
Traced trace_varying(const TensorFunction& function, const Tensors& arguments, const std::vector<std::size_t>& varied);

/// Whether a derivative that is being traced would pass through `x`.
bool has_derivative(const Tensor& x);

/// A tensor that only says what an argument is like.
Tensor stand_in(TensorType type, std::optional<Device> device);

/// Of the calling thread. Null if it traces nothing.
const std::shared_ptr<std::atomic<bool>>& current_trace();
Sight current_sight();

/// Queues the function's operations again, on arguments of the same types.
Tensors replay(const Function& function, const Tensors& arguments);

}  // namespace fusile::lazy
