#include "backend/cpu/products/bias_clamp.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/host.h"
#include "nest/term_tests.h"

namespace fusile::cpu {
namespace {

struct Uses {
  std::vector<TermId> terms;
  std::ptrdiff_t stores = 0;
};

Uses uses_of(const Nest& nest, TermId used) {
  Uses uses{.stores = std::ranges::count(nest.stores, used, &Store::value)};
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    uses.terms.insert(uses.terms.end(), std::ranges::count(nest.terms[id].operands, used), id);
  }
  return uses;
}

/// Moves `value` on to its only use, if that applies `op`, and `accepts` the other operand.
template <typename Accepts>
void follow(const Nest& nest, TermId& value, Op op, const Accepts& accepts) {
  const Uses uses = uses_of(nest, value);
  if (uses.stores != 0 || uses.terms.size() != 1 || !applies(nest.terms[uses.terms.front()], op)) return;
  const std::vector<TermId>& operands = nest.terms[uses.terms.front()].operands;
  if (accepts(nest.terms[operands[operands.front() == value ? 1 : 0]])) value = uses.terms.front();
}

}  // namespace

std::optional<BiasClamp> find_bias_clamp(const Nest& nest, TermId product, IndexSet columns) {
  if (nest.terms[product].dtype != DType::Float32) return std::nullopt;
  BiasClamp bias_clamp{.result = product};
  follow(nest, bias_clamp.result, Op::Add, [&](const Term& addend) {
    if (addend.kind != TermKind::Load || !addend.operands.empty()) return false;
    bias_clamp.bias_origin = addend.index - nest.flat_index(columns);
    // A register tile reads whole panels.
    const bool has_whole_panels = mod(nest.extent(columns), host().panel_width(DType::Float32)) == 0;
    if (has_whole_panels && bias_clamp.bias_origin.indices() == 0) bias_clamp.bias = addend.tensor;
    return bias_clamp.bias.has_value();
  });
  for (const Op op : {Op::Max, Op::Min}) {
    follow(nest, bias_clamp.result, op, [&](const Term& operand) {
      const std::optional<double> bound = number_in(operand);
      if (!bound || std::isnan(*bound)) return false;
      (op == Op::Max ? bias_clamp.low : bias_clamp.high) = static_cast<float>(*bound);
      return true;
    });
  }

  const Uses uses = uses_of(nest, bias_clamp.result);
  if (uses.stores + std::ssize(uses.terms) != 1) return std::nullopt;
  if (uses.stores == 1) return bias_clamp;
  const Term& next = nest.terms[uses.terms.front()];
  const bool is_left = next.kind == TermKind::Contract && next.operands.front() == bias_clamp.result;
  return is_left && next.bound == columns ? std::optional(bias_clamp) : std::nullopt;
}

}  // namespace fusile::cpu
