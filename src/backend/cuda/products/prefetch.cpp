#include "backend/cuda/products/prefetch.h"

#include <algorithm>

#include "backend/cuda/dialect.h"

namespace fusile::cuda {

std::vector<TermId> plain_loads(const Nest& nest, const Work& work, IndexSet axes) {
  std::vector<TermId> loads;
  const std::vector<bool> reached = terms_in_reach(nest, work.roots(nest), {});
  for (TermId id = 0; id < std::ssize(reached); ++id) {
    const Term& term = nest.terms[id];
    const bool is_plain_load = reached[id] && term.kind == TermKind::Load && nest.dependencies(term).empty();
    if (is_plain_load && contains(axes, term.free) && !contains(nest.outer(), term.free)) loads.push_back(id);
  }
  return loads;
}

int instructions_of(const Nest& nest, const Work& work) {
  int instructions = 0;
  const std::vector<bool> reached = terms_in_reach(nest, work.roots(nest), {});
  for (TermId id = 0; id < std::ssize(reached); ++id) {
    if (reached[id] && nest.terms[id].kind == TermKind::Apply) instructions += primitive(nest.terms[id].op).cost;
  }
  return instructions;
}

int registers_of(const Nest& nest, std::span<const TermId> loads, int width) {
  constexpr int kRegisterBytes = 4;
  int sum = 0;
  for (const TermId id : loads) {
    sum += std::max(1, static_cast<int>(bytes_of(nest.terms[id].dtype, width)) / kRegisterBytes);
  }
  return sum;
}

std::map<TermId, Work::Lanes> write_prefetch(Scope scope, const Walk& walk, std::span<const TermId> loads,
                                             const Side& rows, const Side& columns, bool takes_tile) {
  Code& code = scope.code();
  Work work;
  code.open("struct Fetched");
  for (const TermId id : loads) {
    const Term& load = scope.nest().terms[id];
    code.line("{} v{};", vector_type(stored_type(load.dtype), walk.width), id);
    work.outputs[id] = {fmt::format("fetched.v{}", id), dialect().lane_type(load.dtype)};
  }
  code.close(";");
  code.open("const auto fetch = [&]({}i32 line, i32 vector)", takes_tile ? "i32 tile, " : "");
  code.line("Fetched fetched;");
  if (!loads.empty()) {
    if (takes_tile) columns.declare_first(scope, "tile");
    const Expr step = enter_clamped(scope, rows, columns, walk.width);
    write_step(scope, walk, step, work);
  }
  code.line("return fetched;");
  code.close(";");
  return work.outputs;
}

}  // namespace fusile::cuda
