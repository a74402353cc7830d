#include "backend/cpu/products/byte_products.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "backend/cpu/codegen/elementwise.h"
#include "backend/cpu/host.h"

namespace fusile::cpu {
namespace {

constexpr int kBytesPerWord = 4;

/// In each element, byte number `byte`, widened.
Value byte_of(const Ir& ir, Value elements, int byte, bool has_sign) {
  const int top = static_cast<int>(LLVMGetIntTypeWidth(element_type(elements))) - 8;
  Value raised = LLVMBuildShl(ir, elements, integer_like(elements, top - (8 * byte)), "");
  return LLVMBuildBinOp(ir, has_sign ? LLVMAShr : LLVMLShr, raised, integer_like(elements, top), "");
}

}  // namespace

int passes_over_bytes() {
  if (!host().byte_dot_product.empty()) return 1;
  return host().short_dot_product.empty() ? kBytesPerWord : 2;
}

Value add_byte_products(const Ir& ir, Value left, Value right, Value sums, int pass) {
  if (passes_over_bytes() == 1) return ir.intrinsic(host().byte_dot_product, {}, {sums, left, right});
  if (passes_over_bytes() == kBytesPerWord) {
    return LLVMBuildAdd(ir, sums, LLVMBuildMul(ir, byte_of(ir, left, pass, false), byte_of(ir, right, pass, true), ""),
                        "");
  }
  IrType shorts = with_lanes(ir.integer_type(16), 2 * lanes_of(sums));
  left = byte_of(ir, LLVMBuildBitCast(ir, left, shorts, ""), pass, false);
  right = byte_of(ir, LLVMBuildBitCast(ir, right, shorts, ""), pass, true);
  return LLVMBuildAdd(ir, sums, ir.intrinsic(host().short_dot_product, {}, {left, right}), "");
}

bool gains_from_small_bytes() { return host().byte_dot_product.empty() && !host().byte_pair_product.empty(); }

bool are_small(std::span<const std::int8_t> bytes) {
  using Bytes = std::uint8_t __attribute__((vector_size(16)));
  constexpr std::uint8_t kLargest = 64;
  Bytes highest{};
#pragma GCC unroll 4
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(Bytes)) {
    Bytes raised;
    std::memcpy(&raised, &bytes[at], sizeof raised);
    raised += kLargest;
    highest = highest > raised ? highest : raised;
  }
  return std::ranges::max(std::bit_cast<std::array<std::uint8_t, sizeof(Bytes)>>(highest)) <= 2 * kLargest;
}

Value add_small_byte_products(const Ir& ir, Value left, Value right, Value sums) {
  IrType bytes = with_lanes(ir.integer_type(8), kBytesPerWord * lanes_of(sums));
  Value pairs = ir.intrinsic(host().byte_pair_product, {},
                             {LLVMBuildBitCast(ir, left, bytes, ""), LLVMBuildBitCast(ir, right, bytes, "")});
  return LLVMBuildAdd(ir, sums, ir.intrinsic(host().short_dot_product, {}, {pairs, integer_like(pairs, 1)}), "");
}

Value emit_word_of_bytes(const Ir& ir, TermEmitter& terms, const Nest& nest, const Term& product, Value word) {
  const auto apply = [&](Op op, Value a, Value b) { return emit_binary(ir, op, DType::Int32, a, b); };
  const Expr depth = nest.extent(product.bound);
  Value bytes = ir.splat(ir.literal(DType::Int32, i64{0}), terms.lanes());
  for (int byte = 0; byte < kBytesPerWord; ++byte) {
    const Expr step = (Expr::index(kStepCounter, ceil_div(depth, kBytesPerWord)) * kBytesPerWord) + byte;
    terms.at_position(product.bound, min(step, depth - 1), {{kStepCounter, word}}, [&] {
      Value exists = emit_binary(ir, Op::Less, DType::Int64, terms.index(step), terms.index(depth));
      Value mask =
          LLVMBuildSelect(ir, exists, ir.literal(DType::Int32, i64{UINT8_MAX}), ir.literal(DType::Int32, i64{0}), "");
      Value bits = apply(Op::And, terms.value(product.operands[1]), mask);
      bytes = apply(Op::Or, bytes, apply(Op::ShiftLeft, bits, ir.literal(DType::Int32, i64{8} * byte)));
    });
  }
  return bytes;
}

}  // namespace fusile::cpu
