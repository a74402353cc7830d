#include "backend/cpu/products/quantized_gemv.h"

#include <numeric>

#include "backend/cpu/codegen/elementwise.h"
#include "backend/cpu/codegen/vector_math.h"
#include "nest/quantized_weights.h"

namespace fusile::cpu {
namespace {

// The sums in registers, each of two vectors. They are those of several rows or, to hide the latency of an addition,
// several of one row.
constexpr int kSums = 4;
// Whole words, so that the place of each weight in its word is a constant.
constexpr i64 kUnrolledSteps = 16;

class QuantizedGemv {
 public:
  QuantizedGemv(const Ir& ir, TermEmitter& terms, const Nest& nest, const Term& product, const RowsOfProduct& rows)
      : ir_(ir),
        terms_(terms),
        nest_(nest),
        product_(product),
        rows_(rows),
        factors_(factors_of(nest, product)),
        zero_(ir.splat(ir.literal(DType::Float32, 0.0), terms.lanes())) {
    const IndexSet scaled = factors_.scale != kNoTerm ? nest.terms[factors_.scale].free & product.bound : 0;
    for (const int axis : ids_in(product.bound)) {
      const i64 extent = nest.variables[axis].extent.constant_part();
      (axis > innermost(scaled) ? block_size_ : blocks_) *= extent;
    }
  }

  /// Takes `count` rows at a time. Past the last row, it repeats that one.
  void multiply(int count) const {
    ir_.loop(rows_.begin, rows_.end, count, [&](Value first) {
      std::vector<Value> lefts;
      std::vector<Value> results;
      std::vector<Ir::Local> totals;
      for (int n = 0; n < count; ++n) {
        const auto plus = [&](Value value, i64 more) { return LLVMBuildAdd(ir_, value, ir_.int64(more), ""); };
        Value row = emit_binary(ir_, Op::Min, DType::Int64, plus(first, n), plus(rows_.end, -1));
        lefts.push_back(rows_.left(row));
        results.push_back(rows_.result(row));
        totals.push_back(ir_.local(zero_));
      }
      ir_.loop(ir_.int64(0), ir_.int64(blocks_), 1, [&](Value block) { add_block(block, lefts, totals); });
      const Expr column = nest_.flat_index(product_.free & ~nest_.outer());
      for (int n = 0; n < count; ++n) terms_.store_whole_vector(DType::Float32, ir_.get(totals[n]), results[n], column);
    });
  }

 private:
  /// The steps of the depth that share a scale.
  void add_block(Value block, std::span<const Value> lefts, std::span<const Ir::Local> totals) const {
    const std::size_t per_row = kSums / lefts.size();
    std::vector<Ir::Local> sums(per_row * lefts.size());
    for (Ir::Local& sum : sums) sum = ir_.local(zero_);
    const i64 unrolled = std::gcd(block_size_, kUnrolledSteps);
    const Expr start = Expr::index(kBlockCounter, blocks_) * block_size_;
    ir_.loop(ir_.int64(0), ir_.int64(block_size_ / unrolled), 1, [&](Value turn) {
      for (i64 n = 0; n < unrolled; ++n) {
        const Expr step = start + (Expr::index(kStepCounter, block_size_ / unrolled) * unrolled) + n;
        terms_.at_position(product_.bound, step, {{kBlockCounter, block}, {kStepCounter, turn}}, [&] {
          Value weights = ir_.splat(terms_.value(factors_.unscaled), terms_.lanes());
          for (std::size_t row = 0; row < lefts.size(); ++row) {
            Value left = ir_.splat(terms_.load(DType::Float32, lefts[row], step), terms_.lanes());
            const Ir::Local& sum = sums[(row * per_row) + (n % per_row)];
            ir_.set(sum, multiply_add(ir_, left, weights, ir_.get(sum)));
          }
        });
      }
    });
    terms_.at_position(product_.bound, start, {{kBlockCounter, block}}, [&] {
      Value scale = factors_.scale != kNoTerm ? terms_.value(factors_.scale) : ir_.literal(DType::Float32, 1.0);
      for (std::size_t row = 0; row < lefts.size(); ++row) {
        Value sum = ir_.get(sums[row * per_row]);
        for (std::size_t n = 1; n < per_row; ++n) sum = LLVMBuildFAdd(ir_, sum, ir_.get(sums[(row * per_row) + n]), "");
        ir_.set(totals[row], multiply_add(ir_, sum, ir_.splat(scale, terms_.lanes()), ir_.get(totals[row])));
      }
    });
  }

  const Ir& ir_;
  TermEmitter& terms_;
  const Nest& nest_;
  const Term& product_;
  const RowsOfProduct& rows_;
  Factors factors_;
  Value zero_;
  i64 blocks_ = 1;
  i64 block_size_ = 1;
};

}  // namespace

void emit_quantized_gemv(const Ir& ir, TermEmitter& terms, const Nest& nest, const Term& product,
                         const RowsOfProduct& rows) {
  const QuantizedGemv emitter(ir, terms, nest, product, rows);
  const Interval count = nest.extent(nest.rows).bounds();
  const auto most = static_cast<int>(std::min<i64>(count.max, kSums));
  if ((count.min > 1 && !nest.ragged) || most == 1) {
    emitter.multiply(most);
    return;
  }
  Value has_one = emit_binary(ir, Op::Equal, DType::Int64, LLVMBuildSub(ir, rows.end, rows.begin, ""), ir.int64(1));
  ir.when(has_one, [&] { emitter.multiply(1); });
  ir.when(LLVMBuildNot(ir, has_one, ""), [&] { emitter.multiply(most); });
}

}  // namespace fusile::cpu
