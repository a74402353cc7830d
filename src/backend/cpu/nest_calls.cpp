#include "backend/cpu/nest_calls.h"

#include <map>
#include <string>

#include "backend/cpu/fold_driver.h"
#include "support/dtype.h"
#include "symbolic/polynomial.h"

namespace fusile::cpu {
namespace {

/// The part of `offset` that is the same for every point.
Expr start_of(const Expr& offset) {
  std::vector<Monomial> fixed;
  for (const Monomial& monomial : offset.monomials()) {
    if (expr_of(monomial).indices() == 0) fixed.push_back(monomial);
  }
  return polynomial(offset.constant_part(), std::move(fixed));
}

/// Numbers the buffers as the nest first mentions them, and starts each at that access.
std::vector<NestArguments::View> take_out_buffers(Nest& nest, const Kernel& kernel) {
  std::vector<NestArguments::View> views;
  std::map<int, std::pair<int, Expr>> known;
  const auto take = [&](int& buffer, const Expr& offset) {
    const auto [entry, is_new] = known.try_emplace(buffer, static_cast<int>(views.size()), start_of(offset));
    const auto& [number, start] = entry->second;
    if (is_new) views.push_back({buffer, start * static_cast<i64>(bytes_of(kernel.buffers[buffer].dtype))});
    buffer = number;
    return add_scaled(offset, start, -1);
  };
  for (Term& term : nest.terms) {
    if (term.kind == TermKind::Load) term.index = take(term.tensor, term.index);
    if (term.kind == TermKind::Position) take(term.tensor, 0);
  }
  for (Store& store : nest.stores) store.offset = take(store.tensor, store.offset);
  return views;
}

NestCall with_arguments(const Nest& nest, const Kernel& kernel) {
  NestCall call{.nest = nest};
  NestArguments& arguments = call.arguments.emplace();
  arguments.buffers = take_out_buffers(call.nest, kernel);
  std::map<int, Expr> parameters;
  // The extents come first: a stride may be the sum of those of all the nests.
  for (const Nest& users : {Nest{.variables = nest.variables}, call.nest}) {
    for (const auto& [id, bounds] : sizes_in({users})) {
      if (!parameters.try_emplace(id, Expr::size(static_cast<int>(parameters.size()), bounds)).second) continue;
      arguments.sizes.push_back(id);
      call.typical_sizes.push_back(kernel.typical_sizes[id]);
    }
  }
  const auto rename = [&](Expr& expr) {
    expr = substitute(expr, [&](const Atom& variable) {
      return variable.kind == AtomKind::Size ? std::optional(parameters.at(variable.id)) : std::nullopt;
    });
  };
  for (IndexVariable& variable : call.nest.variables) rename(variable.extent);
  for (Term& term : call.nest.terms) rename(term.index);
  for (Store& store : call.nest.stores) rename(store.offset);
  return call;
}

}  // namespace

std::vector<NestCall> calls_of(const Kernel& kernel) {
  if (kernel.fold) return calls_of_fold(kernel);
  std::vector<NestCall> calls;
  std::map<std::string, std::vector<std::size_t>> alike;
  for (const Nest& nest : kernel.nests) {
    // The drivers of products find packed weights and biases for themselves.
    const bool may_share = kernel.nests.size() > 1 && nest.count(TermKind::Contract) == 0;
    calls.push_back(may_share ? with_arguments(nest, kernel) : NestCall{nest, kernel.typical_sizes});
    NestCall& call = calls.back();
    call.first = calls.size() - 1;
    if (!may_share) continue;
    std::vector<std::size_t>& positions = alike[to_string({.nests = {call.nest}, .typical_sizes = call.typical_sizes})];
    positions.push_back(call.first);
    call.first = positions.front();
  }
  for (const auto& [text, positions] : alike) {
    const std::size_t first = positions.front();
    if (positions.size() == 1) calls[first] = {kernel.nests[first], kernel.typical_sizes, std::nullopt, first};
  }
  return calls;
}

}  // namespace fusile::cpu
