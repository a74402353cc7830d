#include "nest/rewrites/fold_rows.h"

#include <algorithm>

#include "nest/nest_builder.h"

namespace fusile {
namespace {

struct ChipAccess {
  Expr offset;
  /// Of one row, in that buffer.
  Expr elements;
  /// The axes on which it depends whether the access is made.
  IndexSet guard = 0;
};

std::vector<ChipAccess> chip_accesses(const Nest& nest, const std::map<int, Expr>& on_chip) {
  std::vector<ChipAccess> accesses;
  for (const Store& store : nest.stores) {
    if (on_chip.contains(store.tensor)) accesses.push_back({store.offset, on_chip.at(store.tensor)});
  }
  for (const Term& term : nest.terms) {
    if (term.kind != TermKind::Load || !on_chip.contains(term.tensor)) continue;
    accesses.push_back(
        {term.index, on_chip.at(term.tensor), term.operands.empty() ? 0 : nest.terms[term.operands.front()].free});
  }
  return accesses;
}

/// An axis for each of `rows`, if each point of those touches only its own part of the buffers on chip.
std::optional<std::vector<int>> expose_rows(Nest& nest, std::span<const Expr> rows,
                                            const std::map<int, Expr>& on_chip) {
  const std::vector<ChipAccess> before = chip_accesses(nest, on_chip);
  // A nest that touches none may be divided in any way.
  const auto share = before.empty() ? exact_div(nest.extent(nest.outer()), product(rows)) : before.front().elements;
  if (!share) return std::nullopt;
  Expr offset = before.empty() ? nest.flat_index(nest.outer()) : before.front().offset;
  const auto stride_of = [&](std::size_t digit) { return *share * product(rows.subspan(digit + 1)); };
  for (std::size_t digit = 0; digit < rows.size(); ++digit) split_at(nest, offset, stride_of(digit));

  std::vector<int> axes;
  std::vector<Expr> row;
  const std::vector<int> outer = ids_in(nest.outer());
  for (std::size_t digit = 0; digit < rows.size(); ++digit) {
    const auto axis = std::ranges::find_if(outer, [&](int id) {
      return nest.variables[id].extent == rows[digit] && stride_along(offset, id) == stride_of(digit);
    });
    if (axis == outer.end()) return std::nullopt;
    axes.push_back(*axis);
    row.push_back(nest.variable(*axis));
  }
  // An access that is in bounds for the first row and for the last cannot leave its own.
  const auto stays_in_row = [&](const ChipAccess& access) {
    const Expr within = access.offset - (flatten(row, rows) * access.elements);
    return ((within.indices() | access.guard) & set_of(axes)) == 0;
  };
  return std::ranges::all_of(chip_accesses(nest, on_chip), stays_in_row) ? std::optional(axes) : std::nullopt;
}

bool try_rows(Kernel& kernel, const std::vector<Expr>& rows) {
  SerialFold fold = *kernel.fold;
  fold.rows = rows;
  for (auto& [buffer, elements] : fold.on_chip) {
    const std::optional<Expr> share = exact_div(elements, product(rows));
    if (!share) return false;
    elements = *share;
  }
  std::vector<Nest> nests = kernel.nests;
  for (std::size_t position = 0; position < nests.size(); ++position) {
    const std::optional<std::vector<int>> axes = expose_rows(nests[position], rows, fold.on_chip);
    if (!axes) return false;
    fold.row_axes[position] = *axes;
  }
  kernel.nests = std::move(nests);
  kernel.fold = std::move(fold);
  return true;
}

}  // namespace

void split_at(Nest& nest, Expr& offset, const Expr& stride) {
  if (nest.variables.size() >= kMaxVariables) return;
  for (const int axis : ids_in(nest.outer() & offset.indices())) {
    const std::optional<Expr> step = stride_along(offset, axis);
    const auto inner = step && step->bounds().min > 0 ? exact_div(stride, *step) : std::nullopt;
    const auto outer = inner && inner->bounds().min > 0 ? exact_div(nest.variables[axis].extent, *inner) : std::nullopt;
    if (!outer || *outer == 1 || *inner == 1) continue;

    VariableMap map;
    const auto add = [&](const Expr& extent) {
      map.variables.push_back({.extent = extent});
      return Expr::index(static_cast<int>(map.variables.size()) - 1, extent);
    };
    for (int id = 0; id < std::ssize(nest.variables); ++id) {
      IndexSet axes = index_bit(static_cast<int>(map.variables.size()));
      Expr value = add(id == axis ? *outer : nest.variables[id].extent);
      if (id == axis) {
        value = (value * *inner) + add(*inner);
        axes |= axes << 1U;
      }
      map.values.push_back(value);
      map.axes.push_back(axes);
    }
    offset = map(offset);
    nest = remap(nest, map);
    return;
  }
}

void find_rows(Kernel& kernel, std::vector<Expr> state) {
  kernel.fold->row_axes.resize(kernel.nests.size());
  std::erase(state, Expr(1));
  while (!state.empty() && !try_rows(kernel, state)) state.pop_back();
}

}  // namespace fusile
