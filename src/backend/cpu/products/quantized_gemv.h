// A GEMV with quantized weights. Those go from memory to registers, are dequantized there, and are used once.
#pragma once

#include "backend/cpu/codegen/term_emitter.h"

namespace fusile::cpu {

struct RowsOfProduct {
  Value begin;
  Value end;
  /// Where a row starts in the tile of the left operand, and in that of the result.
  std::function<Value(Value row)> left;
  std::function<Value(Value row)> result;
};

/// For the vector of columns that `terms` is at.
void emit_quantized_gemv(const Ir& ir, TermEmitter& terms, const Nest& nest, const Term& product,
                         const RowsOfProduct& rows);

}  // namespace fusile::cpu
