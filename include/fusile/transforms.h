// Functions of functions of lazy tensors. They compose in any order. docs/training.md has the details.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "fusile/tensor.h"

namespace fusile {

/// It may also read tensors from around it.
using TensorFunction = std::function<Tensors(const Tensors&)>;

/// Calls `function` once for each set of types and shapes, on tensors that cannot be read, and then repeats what it
/// did as one program. What `function` captures is not looked at again: pass all that changes as an argument.
FUSILE_API TensorFunction jit(TensorFunction function);

/// The positions of some arguments. Without a value, those of all that hold floats or complex numbers.
using Positions = std::optional<std::vector<std::size_t>>;

/// The results of `function`, and then the gradients of the first, a real scalar, for the arguments at `by`.
FUSILE_API TensorFunction value_and_grad(TensorFunction function, Positions by = {});
/// Only the gradients.
FUSILE_API TensorFunction grad(TensorFunction function, Positions by = {});

/// The results of `function`, and how fast they change while each argument changes at the rate of its tangent.
FUSILE_API std::pair<Tensors, Tensors> jvp(const TensorFunction& function, const Tensors& arguments,
                                           const Tensors& tangents);
/// The Hessian of the first result, times `vectors`.
FUSILE_API Tensors hvp(const TensorFunction& function, const Tensors& arguments, const Tensors& vectors);

/// Maps `function` over an axis of each argument, by default the first; an argument without one is shared. The results
/// have that axis first.
FUSILE_API TensorFunction vmap(TensorFunction function, std::vector<std::optional<std::int64_t>> axes = {});

FUSILE_API Tensor stop_gradient(const Tensor& x);

/// What the calling thread is in the midst of.
enum class Tracing : std::uint8_t {
  Nothing,
  /// Only `grad` and `jvp`, whose functions see values. A branch or a loop is the host's own.
  Values,
  /// `jit`, `vmap`, or a branch or a loop within these.
  Types,
};

FUSILE_API Tracing tracing();
/// Whether it was made within a transform that has not returned.
FUSILE_API bool is_traced(const Tensor& x);

// Branches and loops that also work where tensors cannot be read. A condition is one bool.

/// Both functions give results of the same types and shapes.
FUSILE_API Tensors cond(const Tensor& condition, const std::function<Tensors()>& if_true,
                        const std::function<Tensors()>& if_false);
/// The body keeps the types and the shapes of the carried values.
FUSILE_API Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition, const TensorFunction& body,
                              const Tensors& initial);

/// The model's outputs in order, for its inputs in order. Its graph joins what is queued, so all of the above apply.
FUSILE_API Tensors call(const Model& model, const Tensors& inputs);
/// For `call`: the model whose inputs have the initializers among these too, and a vector for each scalar given as one.
FUSILE_API Model as_fed(const Model& model, const std::map<std::string, Tensor>& inputs);

}  // namespace fusile
