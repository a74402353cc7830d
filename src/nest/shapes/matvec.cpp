#include "nest/shapes/matvec.h"

#include <algorithm>

#include "nest/quantized_weights.h"

namespace fusile {
namespace {

// Symbolic rows are often a batch times a length, which seldom both reach their bounds.
constexpr i64 kSlackOfSymbolicRows = 4;

// A worker prepares the left operand anew for about so many columns.
constexpr double kColumnsPerPreparation = 4;
// Instructions are nearly free while they take no more than this share of the time that the weights take to arrive.
constexpr double kHiddenShare = 0.5;
constexpr double kPriceOfHiddenWork = 0.02;

double operand_instructions(const Nest& nest, TermId operand, IndexSet outer, IndexSet lanes,
                            const std::vector<bool>& on_chip, const Setting& setting) {
  Sweep sweep{.outer = outer, .inner = lanes, .roots = {operand}};
  return choose_lane_axis(nest, sweep, lanes, on_chip, setting).instructions;
}

}  // namespace

bool is_matvec(const Nest& nest, const Target& target) {
  const Expr rows = nest.extent(nest.rows);
  // Each row then reads its matrix for itself, and few read the same.
  if (nest.ragged) return target.matvec_rows > 0 && provably_at_most(rows, nest.extent(nest.batch));
  if (!rows.is_constant()) return rows.bounds().max <= target.matvec_rows * kSlackOfSymbolicRows;
  // Wider weights take longer to arrive.
  const auto multiplies_halves = [](const Term& term) {
    return term.kind == TermKind::Contract && is_half(term.operand_dtype);
  };
  return rows.constant_part() <= i64{target.matvec_rows} * (std::ranges::any_of(nest.terms, multiplies_halves) ? 1 : 2);
}

bool is_matvec_after_statistics(const Nest& nest, const Target& target) {
  if (nest.count(TermKind::Contract) == 0 || nest.batch != 0 || !is_matvec(nest, target)) return false;
  std::vector<bool> needs_product(nest.terms.size());
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    const Term& term = nest.terms[id];
    const bool follows =
        std::ranges::any_of(nest.dependencies(term), [&](TermId other) { return needs_product[other]; });
    if ((term.is_loop() && follows) || (term.kind == TermKind::Reduce && term.free != nest.rows)) return false;
    needs_product[id] = follows || term.kind == TermKind::Contract;
  }
  return true;
}

Estimate estimate_matvec(const Nest& nest, const Setting& setting) {
  const Target& target = setting.target;
  const auto points = [&](IndexSet axes) { return setting.count(nest.extent(axes)); };
  Estimate total;
  double preparations = 1;
  double preparing = 0;
  double multiplying = 0;
  double finishing = 0;
  for (std::size_t position = 0; position < nest.stages.size(); ++position) {
    const Stage& stage = nest.stages[position];
    const std::vector<bool> on_chip = on_chip_before(nest, position);
    if (stage.kind != StageKind::Contract) {
      (stage.kind == StageKind::Reduce ? preparing : finishing) +=
          work_of(nest, sweep_of(nest, stage), on_chip, setting).instructions;
      continue;
    }
    preparations = std::max(preparations, points(stage.axes) / kColumnsPerPreparation);
    for (const TermId id : stage.results) {
      const Term& product = nest.terms[id];
      total.flops += 2 * points(product.free | product.bound);
      preparing += operand_instructions(nest, product.operands[0], nest.rows, product.bound, on_chip, setting);
      multiplying +=
          find_quantized_weights(nest, product)
              ? kInstructionsToDequantize * points(stage.axes | product.bound) / target.lanes
              : operand_instructions(nest, product.operands[1], 0, stage.axes | product.bound, on_chip, setting);
    }
  }
  multiplying += total.flops / 2 / target.lanes;

  std::map<int, double> weights;
  count_weights(nest, setting, weights);
  double hidden_us = 0;
  for (const auto& [tensor, bytes] : weights) hidden_us += kHiddenShare * bytes / target.memory_bytes_per_us;
  const double rate = target.instructions_per_us * target.workers;
  const double busy_us = ((preparations * preparing) + multiplying) / rate;
  total.us = std::max(busy_us - hidden_us, 0.0) + (kPriceOfHiddenWork * busy_us) +
             (preparing / target.instructions_per_us) + (finishing / rate);
  return total;
}

void count_weights(const Nest& nest, const Setting& setting, std::map<int, double>& bytes) {
  for (const Term& product : nest.terms) {
    if (product.kind != TermKind::Contract) continue;
    const std::vector<bool> needed = needed_terms(nest, std::span(&product.operands[1], 1));
    for (TermId id = 0; id < std::ssize(needed); ++id) {
      const Term& load = nest.terms[id];
      if (!needed[id] || load.kind != TermKind::Load) continue;
      bytes[load.tensor] += setting.count(nest.extent(load.free)) * static_cast<double>(bytes_of(load.dtype));
    }
  }
}

}  // namespace fusile
