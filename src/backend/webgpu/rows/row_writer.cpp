#include "backend/webgpu/rows/row_writer.h"

namespace fusile::webgpu {
namespace {

Part& with_blocks(Part& part, const Expr& rows, Team team) {
  part.blocks = ceil_div(rows, kThreads / team.size);
  return part;
}

}  // namespace

std::vector<Pass> plan_passes(const Task& task, const Stage& stage, const std::vector<bool>& needed) {
  const Nest& nest = task.nest;
  std::map<IndexSet, Work> works;
  for (const TermId id : stage.results) {
    if (needed[id]) works[nest.terms[id].bound].reductions.push_back({.term = id});
  }
  std::vector<Pass> passes;
  for (const auto& [axes, work] : works) {
    const Term& first = nest.terms[work.reductions.front().term];
    std::vector<int> order = first.kind == TermKind::Contract ? depth_order(task, first)
                                                              : order_axes(axes, contiguous_axis(task, axes, work));
    Pass& pass = passes.emplace_back(Pass{.walk = choose_walk(nest, std::move(order), work)});
    for (const Scope::Accumulator& reduction : work.reductions) pass.results.push_back(reduction.term);
  }
  return passes;
}

RowWriter::RowWriter(const Task& task, Part& part, Team team, const std::vector<int>& rows)
    : task_(task),
      part_(part),
      team_(team),
      rows_(set_of(rows)),
      top_(task, with_blocks(part, task.nest.extent(rows_), team)),
      wanted_row_((top_.block * (kThreads / team.size)) + team_number()) {
  const Expr count = task.nest.extent(rows_);
  // A team past the last row repeats that one and stores nothing, because barriers need all threads.
  scope().bind(rows, scope().declare_index(Row, count, "row", min(wanted_row_, count - 1)));
}

void RowWriter::write_walk(Scope& scope, const Walk& walk, const Work& work) const {
  scope.hoist(work.roots(task_.nest), set_of(walk.axes));
  Scope inside = scope;
  const Expr step = open_loop(inside, Column, "step", member(), walk.steps, team_.size);
  write_step(inside, walk, step, work);
  part_.code.close();
}

void RowWriter::write_pass(const Pass& pass) {
  const Nest& nest = task_.nest;
  part_.code.line("");
  Work work;
  for (const TermId id : pass.results) work.reductions.push_back(scope().start(id));
  write_walk(scope(), pass.walk, work);
  for (const Scope::Accumulator& accumulator : work.reductions) {
    Partial partial{{accumulator.value, nest.terms[nest.terms[accumulator.term].operands[0]].dtype}};
    if (!accumulator.position.empty()) partial.emplace_back(accumulator.position, DType::Int64);
    write_join(task_, part_, team_, partial, [&](std::span<const std::string> other) {
      scope().merge(accumulator, other[0], other.size() > 1 ? other[1] : "");
    });
    scope().finish(accumulator);
  }
}

void RowWriter::write_stores(std::span<const int> stores) {
  const Nest& nest = task_.nest;
  std::map<IndexSet, Work> works;
  for (const int store : stores) works[nest.stores[store].axes & ~rows_].stores.push_back(store);
  part_.code.line("");
  write_within(scope(), {{wanted_row_, nest.extent(rows_)}}, [&](Scope& inside) {
    for (const auto& [axes, work] : works) {
      write_walk(inside, choose_walk(nest, order_axes(axes, contiguous_axis(task_, axes, work)), work), work);
    }
  });
}

}  // namespace fusile::webgpu
