// Classes as vectors with a single one.
#include "frontend/operators/definitions.h"

namespace fusile::ops {

Value define_one_hot(Value indices, const Expr& classes, DType dtype) {
  if (!is_integer(indices.dtype())) fail("the indices must be integers, got {}", name_of(indices.dtype()));
  if (classes.bounds().max < 0) fail("there cannot be {} classes", indices.sizes().describe(classes));
  return cast(equal(expand_dims(cast(indices, DType::Int64), {-1}), iota(*indices.graph, {classes})), dtype);
}

}  // namespace fusile::ops
