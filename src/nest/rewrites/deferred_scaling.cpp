#include "nest/rewrites/deferred_scaling.h"

#include "nest/nest_builder.h"
#include "nest/shapes/softmax_chain.h"

namespace fusile {
namespace {

TermId scale(NestBuilder& terms, TermId value, Scaling::Kind kind, TermId by) {
  const DType dtype = terms[value].dtype;
  const TermId zero = terms.literal(dtype, 0.0);
  switch (kind) {
    case Scaling::Kind::Times: return terms.apply(Op::Mul, dtype, {value, by});
    case Scaling::Kind::Over: return terms.apply(Op::Div, dtype, {value, by});
    case Scaling::Kind::ZeroUnless: return terms.select(by, value, zero);
    case Scaling::Kind::ZeroIf: return terms.select(by, zero, value);
    case Scaling::Kind::ZeroIfNaN: return terms.select(terms.apply(Op::NotEqual, DType::Bool, {by, by}), zero, value);
  }
  FUSILE_UNREACHABLE();
}

}  // namespace

Nest defer_row_scalings(const Nest& nest) {
  const std::optional<SoftmaxChain> chain = find_softmax_chain(nest);
  if (!chain || chain->of_row.empty() || !chain->of_element.empty()) return nest;

  NestBuilder terms;
  for (const IndexVariable& variable : nest.variables) terms.add_variable(variable.extent);
  std::vector<TermId> images;
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    Term term = nest.terms[id];
    if (id == chain->pv) term.operands.front() = chain->weights;
    for (TermId& operand : term.operands) operand = images[operand];
    images.push_back(terms.add(std::move(term)));
    if (id != chain->pv) continue;
    for (const auto& [kind, by] : chain->of_row) images.back() = scale(terms, images.back(), kind, images[by]);
  }
  Nest scaled = std::move(terms.nest());
  scaled.batch = nest.batch;
  scaled.rows = nest.rows;
  scaled.stores = nest.stores;
  for (Store& store : scaled.stores) store.value = images[store.value];
  return remap(scaled, VariableMap::identity(scaled));
}

}  // namespace fusile
