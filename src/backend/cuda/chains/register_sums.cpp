#include "backend/cuda/chains/register_sums.h"

#include <algorithm>

#include "backend/cuda/chains/row_product.h"
#include "backend/cuda/dialect.h"
#include "support/text.h"

namespace fusile::cuda {
namespace {

std::vector<TermId> products_in_reach(const Nest& nest, std::span<const TermId> roots) {
  std::vector<TermId> products;
  const std::vector<bool> reached = terms_in_reach(nest, roots, {});
  for (TermId id = 0; id < std::ssize(reached); ++id) {
    if (reached[id] && nest.terms[id].kind == TermKind::Contract) products.push_back(id);
  }
  return products;
}

IndexSet columns_of(const Nest& nest, TermId product) { return nest.terms[product].free & ~nest.outer(); }

}  // namespace

Occupancy occupancy_of(const Target& target, const BlockNeeds& needs, int most_stages) {
  constexpr int kWorkingRegisters = 56;
  constexpr int kMostResidentBlocks = 4;
  const auto blocks_with = [&](int stages) {
    return resident_blocks(target, needs.threads, needs.registers + kWorkingRegisters,
                           needs.fixed_bytes + (stages * needs.stage_bytes));
  };
  Occupancy occupancy{.blocks = std::min(blocks_with(2), kMostResidentBlocks)};
  while (occupancy.stages < most_stages && blocks_with(occupancy.stages + 1) >= occupancy.blocks) ++occupancy.stages;
  return occupancy;
}

Outlets::Outlets(const Task& task) : nest_(task.nest) {
  std::map<IndexSet, Work> by_columns;
  for (int store = 0; store < std::ssize(nest_.stores); ++store) {
    const std::vector<TermId> products = products_in_reach(nest_, Work{.stores = {store}}.roots(nest_));
    by_columns[columns_of(nest_, products.front())].stores.push_back(store);
  }
  for (const auto& [columns, work] : by_columns) {
    const std::vector<TermId> products = products_in_reach(nest_, work.roots(nest_));
    outlets_.emplace(columns, Outlet{products, Epilogue(task, products, work.stores)});
  }
}

Side Outlets::side_of(IndexSet axes) const {
  const auto outlet = outlets_.find(axes);
  return {outlet != outlets_.end() ? outlet->second.epilogue.columns() : ids_in(axes), padded_side(nest_.extent(axes)),
          "0"};
}

int Outlets::choose_width(TermId product) {
  const auto outlet = outlets_.find(columns_of(nest_, product));
  return outlet == outlets_.end() ? 2 : outlet->second.epilogue.choose_width(side_of(outlet->first).size);
}

void Outlets::write(const Scope& scope, const Side& rows) const {
  Code& code = scope.code();
  for (const auto& [columns, outlet] : outlets_) {
    code.open("/* stores */");
    code.line("using Sums = decltype({});", sums_name(outlet.products.front()));
    outlet.epilogue.write_finish(scope, rows, side_of(columns), "");
    code.line("#pragma unroll");
    code.open("for (i32 piece = 0; piece < Sums::kPieces; piece++)");
    code.line("Sums::Piece products[]{{{}}};",
              join(outlet.products, ", ", [](TermId id) { return sums_name(id) + ".take(0, piece)"; }));
    code.line("finish(warp_row + Sums::row(piece), Sums::vector(piece), products);");
    code.close();
    code.close();
  }
}

void write_left_fragments(Scope scope, std::span<const TermId> products, const Side& rows, const Side& depth) {
  const Nest& nest = scope.nest();
  Code& code = scope.code();
  Work work;
  for (const TermId id : products) {
    const TermId operand = nest.terms[id].operands[0];
    work.outputs[operand] = {fmt::format("lanes{}", operand), DType::Float32};
    code.line("f32 {}[{}];", left_name(id), depth.size / 2);
  }
  for (const TermId id : products_in_reach(nest, work.roots(nest))) {
    work.inputs[id] = {fmt::format("run{}", id), DType::Float32};
  }
  const Walk walk = plan_walk(nest, depth.axes, work, 2);
  const std::string runs = fmt::format("Runs<{}>", walk.width);
  code.line("#pragma unroll");
  code.open("for (i32 n = 0; n < {}; n++)", depth.size / 2 / walk.width);
  code.line("const i32 line = warp_row + {0}::row(n), vector = {0}::vector(n);", runs);
  for (const auto& [id, run] : work.inputs)
    code.line("const auto {} = {}::get({}.sums[0], n);", run.name, runs, sums_name(id));
  for (const auto& [id, lanes] : work.outputs) code.line("{} {};", vector_type("f32", walk.width), lanes.name);
  const Expr step = enter_clamped(scope, rows, depth, walk.width);
  write_step(scope, walk, step, work);
  for (const TermId id : products) {
    const std::string& lanes = work.outputs.at(nest.terms[id].operands[0]).name;
    if (!exact_div(depth.points(nest), depth.size)) {
      code.line("if ({} / {} + vector >= {}) {} = {{}};", depth.first, walk.width, scope.index(walk.steps), lanes);
    }
    code.line("{}::put({}, n, {});", runs, left_name(id), lanes);
  }
  code.close();
}

}  // namespace fusile::cuda
