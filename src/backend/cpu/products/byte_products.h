// The int8 GEMM, of unsigned bytes with signed ones. A 32-bit word holds four steps of the depth.
#pragma once

#include <cstdint>
#include <span>

#include "backend/cpu/codegen/term_emitter.h"

namespace fusile::cpu {

/// One where the host has a dot product of bytes. Else the even bytes and the odd ones are widened in turn, since the
/// instruction that multiplies bytes into 16 bits would saturate.
int passes_over_bytes();

/// `sums` plus one pass's share of the products within each word of two vectors.
Value add_byte_products(const Ir& ir, Value left, Value right, Value sums, int pass);

/// Whether the host has a faster way for right operands that `are_small`, as quantizers with a reduced range make them.
bool gains_from_small_bytes();

/// Whether all lie from -64 to 64, so that two of their products with unsigned bytes add up within 16 bits.
/// Takes whole rows of a panel.
bool are_small(std::span<const std::int8_t> bytes);

/// `sums` plus all the products within each word, in one pass. The bytes of `right` must be small.
Value add_small_byte_products(const Ir& ir, Value left, Value right, Value sums);

/// Word number `word` of the right operand of `product`, with zeros past the end of the depth.
Value emit_word_of_bytes(const Ir& ir, TermEmitter& terms, const Nest& nest, const Term& product, Value word);

}  // namespace fusile::cpu
