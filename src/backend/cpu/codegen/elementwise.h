// The spelling of each elementwise primitive in LLVM IR.
#pragma once

#include <vector>

#include "backend/cpu/codegen/ir.h"
#include "graph/primitives.h"

namespace fusile::cpu {

/// `dtype` is the type of the last operand; `result` matters for Cast and Bitcast. Scalars and vectors may be mixed.
Value emit_elementwise(const Ir& ir, Op op, DType dtype, DType result, std::vector<Value> operands);

/// For a primitive that keeps the type, or gives bool.
inline Value emit_binary(const Ir& ir, Op op, DType dtype, Value a, Value b) {
  return emit_elementwise(ir, op, dtype, dtype, {a, b});
}

Value emit_cast(const Ir& ir, Value value, DType from, DType to);

}  // namespace fusile::cpu
