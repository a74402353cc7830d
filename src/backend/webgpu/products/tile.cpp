#include "backend/webgpu/products/tile.h"

#include <array>

#include "backend/webgpu/dialect.h"
#include "support/dtype.h"

namespace fusile::webgpu {
namespace {

std::array<Expr, 3> counts_of(const Nest& nest, const Grid& grid, IndexSet lines, IndexSet columns) {
  return {nest.extent(nest.batch), ceil_div(nest.extent(lines), grid.height()),
          ceil_div(nest.extent(columns), grid.width())};
}

/// Afterwards vector `n` of a thread is the total for the tile's vector `slice + n * slices`, if there is one.
Sums join_slices(Part& part, Scope scope, const Tile& tile, const Sums& sums, DType dtype) {
  Code& code = part.code;
  const int slices = tile.grid.slices();
  const int threads = kThreads / slices;
  const std::string memory = reserve_tiles(part, dtype, tile.vectors() * kThreads);
  for (int vector = 0; vector < tile.vectors(); ++vector) {
    code.line("{}[thread + {}] = {};", memory, vector * kThreads, sums[vector]);
  }
  code.line("workgroupBarrier();");
  const Sums totals(sums.begin(), sums.begin() + std::max(tile.vectors() / slices, 1));
  for (int n = 0; n < std::ssize(totals); ++n) {
    const Expr vector = mod(tile.slice() + (n * slices), tile.vectors());
    const std::string first = scope.index((vector * kThreads) + mod(tile.thread, threads));
    code.line("{} = {}[{}];", totals[n], memory, first);
    code.line("for (var n = 1; n < {}; n++) {{ {} += {}[{} + n * {}]; }}", slices, totals[n], memory, first, threads);
  }
  code.line("workgroupBarrier();");
  return totals;
}

/// An array that is indexed by a variable would leave the registers.
std::string pick(Code& code, const Sums& sums, const std::string& number) {
  if (sums.size() == 1) return sums.front();
  std::string picked = code.fresh("picked");
  code.line("var {} = {};", picked, sums.front());
  code.open("switch ({})", number);
  for (std::size_t n = 1; n < sums.size(); ++n) code.line("case {}: {{ {} = {}; }}", n, picked, sums[n]);
  code.line("default: {{}}");
  code.close();
  return picked;
}

}  // namespace

Expr Tile::line_of(const Expr& vector) const {
  const Expr line = floor_div(vector, grid.quads);
  if (grid.lines < kQuad) return (across() * grid.lines) + line;
  return (((floor_div(line, kQuad) * grid.across) + across()) * kQuad) + mod(line, kQuad);
}

Expr Tile::quad_of(const Expr& vector) const { return (mod(vector, grid.quads) * grid.along) + along(); }

void Tile::write_vector(Scope& scope, const Expr& vector, const Work& work) const {
  write_quad(scope, {lines.axes, lines.position + line_of(vector)},
             {columns.axes, floor_div(columns.position, kQuad) + quad_of(vector)}, work);
}

Expr tiles_of(const Nest& nest, const Grid& grid, IndexSet lines, IndexSet columns) {
  return product(counts_of(nest, grid, lines, columns));
}

Tile place_tile(PartScope& top, const Grid& grid, std::vector<int> lines, std::vector<int> columns) {
  Scope& scope = top.scope;
  const auto counts = counts_of(scope.nest(), grid, set_of(lines), set_of(columns));
  const std::vector<Expr> place = unflatten(top.block, counts);
  scope.bind(ids_in(scope.nest().batch), scope.declare_index(Batch, counts[0], "batch", place[0]));
  return {grid,
          top.thread,
          {std::move(lines), scope.declare_index(Row, counts[1], "down", place[1]) * grid.height()},
          {std::move(columns), scope.declare_index(Column, counts[2], "right", place[2]) * grid.width()}};
}

Sums declare_sums(Code& code, const Tile& tile, const std::string& stem, DType dtype, const std::string& value) {
  Sums sums(tile.vectors());
  for (std::string& name : sums) {
    name = code.fresh(stem);
    code.line("var {} = {}({});", name, vector_type(dtype), value);
  }
  return sums;
}

Sums evaluate_in_tile(Scope& scope, const Tile& tile, TermId id, DType dtype, const Results& given,
                      const std::string& beyond) {
  Sums values = declare_sums(scope.code(), tile, fmt::format("values{}", id), dtype, beyond);
  for (int vector = 0; vector < tile.vectors(); ++vector) {
    Work work{.outputs = {{id, {values[vector], dtype}}}};
    for (const auto& [term, sums] : given) work.inputs[term] = {sums[vector], scope.nest().terms[term].dtype};
    tile.write_vector(scope, vector, work);
  }
  return values;
}

void for_each_vector(Part& part, const Scope& scope, const Tile& tile, const Results& results,
                     const std::function<void(Scope&, const Expr&, Work)>& body) {
  const Nest& nest = scope.nest();
  const int slices = tile.grid.slices();
  Results totals = results;
  if (slices > 1) {
    for (auto& [id, sums] : totals) sums = join_slices(part, scope, tile, sums, nest.terms[id].dtype);
  }

  Scope each = scope;
  const Expr turn = open_loop(each, InTile, "turn", 0, std::max(tile.vectors() / slices, 1));
  Work given;
  for (const auto& [id, sums] : totals)
    given.inputs[id] = {pick(part.code, sums, each.index(turn)), nest.terms[id].dtype};
  const Expr vector = (turn * slices) + tile.slice();
  write_within(each, {{vector, tile.vectors()}}, [&](Scope& within) { body(within, vector, given); });
  part.code.close();
}

void write_epilogue(Part& part, const Scope& scope, const Tile& tile, const Results& results,
                    std::span<const int> stores) {
  const Nest& nest = scope.nest();
  const IndexSet tiled = nest.batch | set_of(tile.lines.axes) | set_of(tile.columns.axes);
  part.code.line("");
  for_each_vector(part, scope, tile, results, [&](const Scope& within, const Expr& vector, const Work& given) {
    std::map<IndexSet, Work> works;
    for (const int store : stores)
      works.try_emplace(nest.stores[store].axes & ~tiled, given).first->second.stores.push_back(store);
    for (const auto& further : works) {
      within.loop(further.first, [&](Scope& inside) { tile.write_vector(inside, vector, further.second); });
    }
  });
}

std::string reserve_tiles(Part& part, DType dtype, int vectors) {
  return part.memory.reserve(
      fmt::format("tiles_{}", dialect().type(dtype)),
      {vector_type(dtype), std::max<i64>(static_cast<i64>(bytes_of(dtype, kQuad)), kVectorBytes), vectors});
}

}  // namespace fusile::webgpu
