// The expressions of a nest, for work that treats them all alike.
#pragma once

#include <string>

#include "nest/kernel.h"

namespace fusile {

/// `nest` may be const or not, and `visit` gets its expressions likewise.
template <typename AnyNest, typename Visit>
void for_each_expression(AnyNest& nest, const Visit& visit) {
  for (auto& variable : nest.variables) visit(variable.extent);
  for (auto& term : nest.terms) {
    visit(term.index);
    for (auto& length : term.image) visit(length);
  }
  for (auto& store : nest.stores) visit(store.offset);
  if (nest.ragged) {
    visit(nest.ragged->group);
    visit(nest.ragged->row);
  }
}

/// What the kernel computes: its text without the bounds and the typical values of its sizes.
std::string computation_text(const Kernel& kernel);

}  // namespace fusile
