#include "backend/gpu/products/gemm_tile.h"

#include <algorithm>

#include "backend/gpu/loops.h"
#include "backend/gpu/steps.h"
#include "nest/ragged.h"

namespace fusile {
namespace {

// Tiles go down a band of so many rows of them before they go across, so that those in work at one time share operands
// in the cache.
constexpr int kBandRows = 16;
// Enough reads of shared memory to hide their latency.
constexpr int kUnrolledReads = 16;

std::array<Expr, 3> tiles_along_sides(const Nest& nest, const Gemm& gemm, const TileShape& shape) {
  return {nest.extent(nest.batch), ceil_div(nest.extent(set_of(gemm.axes[0])), shape.rows),
          ceil_div(nest.extent(set_of(gemm.axes[1])), shape.columns)};
}

}  // namespace

Expr count_tiles(const Nest& nest, const Gemm& gemm, const TileShape& shape) {
  const std::array<Expr, 3> counts = tiles_along_sides(nest, gemm, shape);
  return nest.has_ragged_rows() ? most_ragged_tiles(nest, shape.rows) * counts[2] : product(counts);
}

void write_piece(Scope scope, const std::array<Side, 2>& sides, const Walk& walk, const Work& work,
                 const std::function<void(Scope&)>& prepare) {
  const Nest& nest = scope.nest();
  const Side::Entry line = sides[0].enter(scope, Row, "line", 1, Side::Beyond::Flag);
  const Side::Entry step = sides[1].enter(scope, Column, "vector", walk.width, Side::Beyond::Flag);

  const IndexSet tiled = nest.outer() | set_of(sides[0].axes) | set_of(sides[1].axes);
  std::map<IndexSet, Work> by_further_axes;
  if (!work.outputs.empty()) by_further_axes[0] = {.inputs = work.inputs, .outputs = work.outputs};
  for (const int store : work.stores) {
    const auto entry = by_further_axes.try_emplace(nest.stores[store].axes & ~tiled, Work{.inputs = work.inputs});
    entry.first->second.stores.push_back(store);
  }
  write_inside(scope, {line, step}, [&] {
    scope.bind(sides[0].axes, line.index);
    if (prepare) prepare(scope);
    for (const auto& entry : by_further_axes) {
      scope.loop(entry.first, [&](Scope& inside) { write_step(inside, walk, step.index, entry.second); });
    }
  });
}

GemmTile::GemmTile(const Task& task, const Gemm& gemm, const TileShape& shape, Part& part)
    : task_(task),
      gemm_(gemm),
      shape_(shape),
      part_(part),
      sides_{Side{gemm.axes[0], shape.rows, "first_row"}, Side{gemm.axes[1], shape.columns, "first_column"}},
      counts_(tiles_along_sides(task.nest, gemm, shape)) {
  if (!task.nest.has_ragged_rows()) return;
  ragged_.emplace(task, shape.rows, counts_[2]);
  limit_rows("", "end_row");
}

void GemmTile::write_block(Scope& scope, bool is_persistent, const std::function<void()>& body) {
  if (ragged_) ragged_->write_check(scope, part_);
  if (task_.nest.has_ragged_depth()) write_await_inputs(scope);
  if (ragged_ && is_persistent) count_ = ragged_->write_count(scope);
  if (!ragged_ || is_persistent) {
    body();
    return;
  }
  only_tile_ = ragged_->find(scope, fmt::format("block / {}", shape_.split_k));
  scope.code().open("if ({})", ragged_->exists(scope, *only_tile_));
  body();
  scope.code().close();
}

std::string GemmTile::count(Scope& scope) const {
  return ragged_ ? count_ : scope.index(product(counts_), DType::Int32);
}

void GemmTile::place(Scope& scope, const std::string& overall) const {
  const std::optional<TileInGroup> group = ragged_ && !only_tile_ ? ragged_->advance(scope, overall) : only_tile_;
  const std::string& number = group ? group->number : overall;
  // Unsigned division is the quicker.
  const auto declare = [&](const std::string& stem, const std::string& value) {
    return scope.declare(DType::UInt32, stem, value);
  };
  const auto declare_count = [&](const std::string& stem, const Expr& count) {
    return declare(stem, fmt::format("u32({})", scope.index(count, DType::Int32)));
  };
  const int together = shape_.pairs_share_rows ? 2 : 1;
  const std::string down =
      group ? declare("row_tiles", fmt::format("u32({})", group->row_tiles)) : declare_count("row_tiles", counts_[1]);
  const std::string across = declare_count("column_tiles", floor_div(counts_[2], together));
  const std::string tile = declare("tile_number", fmt::format("u32({}) / {}", number, together));
  std::string in_band = group ? tile : declare("in_batch", fmt::format("{} % ({} * {})", tile, down, across));
  std::string band = "0";
  std::string band_rows = down;
  if (!provably_at_most(counts_[1], kBandRows)) {
    band = declare("band", fmt::format("{0} / ({1} * {2}) * {1}", in_band, kBandRows, across));
    band_rows = declare("band_rows", fmt::format("min(u32({}), {} - {})", kBandRows, down, band));
    in_band = declare("in_band", fmt::format("{} % ({} * {})", in_band, kBandRows, across));
  }
  std::array places{fmt::format("{} / ({} * {})", tile, down, across),
                    fmt::format("{} + {} % {}", band, in_band, band_rows), fmt::format("{} / {}", in_band, band_rows)};
  if (shape_.pairs_share_rows) places[2] += fmt::format(" * 2 + u32({}) % 2", number);

  const auto adopt = [&](ScheduleIndex id, const std::string& stem, int position) {
    places[position] = scope.declare(DType::Int32, stem, fmt::format("i32({})", places[position]));
    return scope.adopt_index(id, counts_[position], {places[position]});
  };
  if (!group) scope.bind(ids_in(task_.nest.batch), adopt(Batch, "batch", 0));
  adopt(Row, "row_tile", 1);
  adopt(Column, "column_tile", 2);
  Side rows_of_group = sides_[0];
  if (group) rows_of_group.origin = group->begin;
  rows_of_group.declare_first(scope, places[1]);
  sides_[1].declare_first(scope, places[2]);
  if (task_.nest.has_ragged_depth()) declare_depth(scope);
  if (!group) return;
  const Expr rows = sides_[0].points(task_.nest);
  scope.code().line("{} = {};", scope.dialect().constant(index_type(rows), sides_[0].end), group->end);
  scope.adopt_index(Row, rows, {sides_[0].first, index_type(rows)});
}

void GemmTile::declare_depth(Scope& scope) const {
  const Ragged& ragged = task_.nest.ragged.value();
  const Dialect& dialect = scope.dialect();
  const DType type = index_type(task_.nest.extent(ragged.row.indices()));
  for (const auto& [name, bound] : {std::pair("depth_begin", ragged.begin), std::pair("depth_end", ragged.end)}) {
    const std::string value = dialect.cast(scope.value(bound), DType::Int64, type);
    scope.code().line("{} = {};", dialect.constant(type, name), value);
  }
}

Side GemmTile::depth(std::vector<int> axes, int step) const {
  if (!task_.nest.has_ragged_depth()) return {std::move(axes), step, "first_depth"};
  // The steps end with the group, so that TMA can fill what lies before it with zeros.
  const std::string origin = fmt::format("depth_end - (depth_end - depth_begin + {1}) / {0} * {0}", step, step - 1);
  return {.axes = std::move(axes), .size = step, .first = "first_depth", .begin = "depth_begin", .origin = origin};
}

std::string GemmTile::steps(Scope& scope, const Side& depth, DType type) const {
  if (!task_.nest.has_ragged_depth()) return scope.index(ceil_div(depth.points(task_.nest), depth.size), type);
  return fmt::format("{}((depth_end - depth_begin + {}) / {})", scope.dialect().type(type), depth.size - 1, depth.size);
}

Expr GemmTile::first(int side) const {
  if (ragged_ && side == 0) return Expr::index(Row, sides_[0].points(task_.nest));
  return Expr::index(side == 0 ? Row : Column, counts_[side + 1]) * sides_[side].size;
}

void GemmTile::limit_rows(const std::string& begin, const std::string& end) {
  FUSILE_ASSERT(!shape_.along_rows);
  sides_[0].begin = begin;
  sides_[0].end = end;
}

std::array<std::string, 2> GemmTile::share_of(const std::string& steps) const {
  if (shape_.split_k == 1) return {"0", steps};
  return {fmt::format("({}) * rank / {}", steps, shape_.split_k),
          fmt::format("({}) * (rank + 1) / {}", steps, shape_.split_k)};
}

Walk GemmTile::plan_pieces(int most) const {
  return plan_walk(task_, along().axes, gemm_.epilogue, gemm_.reductions ? std::min(most, kWidestReducedPiece) : most);
}

void GemmTile::begin_epilogue(const Scope& scope, const Walk& walk, std::string copy) {
  walk_ = walk;
  copy_ = std::move(copy);
  if (!gemm_.reductions) return;
  if (gemm_.presums) {
    const int sums =
        shape_.staged_tiles * gemm_.staged_bytes(shape_.rows, shape_.columns) / static_cast<int>(sizeof(float));
    staged_ = scope.dialect().declare_shared(part_, "staged", {DType::Float32}, sums, shape_.staging_offset);
    return;
  }
  const DType dtype = scope.dialect().shared_type(task_.nest.terms[gemm_.reductions->operand].dtype);
  const int pieces = shape_.staged_tiles * across().size * ((along().size / walk.width) + 1);
  staged_ = scope.dialect().declare_shared(part_, "staged", {dtype, walk.width}, pieces, shape_.staging_offset);
}

/// A piece of padding spreads the lines over the banks.
std::string GemmTile::staged_piece(std::string_view line, std::string_view vector) const {
  const std::string own_line =
      copy_ == "0" ? std::string(line) : fmt::format("{} * {} + {}", copy_, across().size, line);
  return fmt::format("{}[({}) * {} + {}]", staged_, own_line, (along().size / walk_.width) + 1, vector);
}

std::string GemmTile::presum(TermId summand, std::string_view row, std::string_view column) const {
  const std::map<TermId, Work::Lanes>& summands = gemm_.epilogue.outputs;
  return fmt::format("{}[(({} * {} + {}) * {} + u32({}) / {}) * {} + {}]", staged_, copy_, summands.size(),
                     std::distance(summands.begin(), summands.find(summand)), shape_.rows / kPresummedRows, row,
                     kPresummedRows, shape_.columns, column);
}

void GemmTile::write_piece(const Scope& scope, std::map<TermId, Work::Lanes> inputs,
                           const std::function<void(Scope&)>& prepare) const {
  Work work = gemm_.epilogue;
  work.inputs = std::move(inputs);
  for (const auto& [id, lanes] : work.outputs) {
    scope.code().line("{};", scope.dialect().variable_of({lanes.dtype, walk_.width}, lanes.name, {}));
  }
  fusile::write_piece(scope, {across(), along()}, walk_, work, prepare);
  if (gemm_.presums) return;
  for (const auto& [id, lanes] : work.outputs)
    scope.code().line("{} = {};", staged_piece("line", "vector"), lanes.name);
}

void GemmTile::write_reductions(Scope scope, const Finishers& finishers) const {
  const Nest& nest = task_.nest;
  const TileReductions& reductions = gemm_.reductions.value();
  Code& code = scope.code();
  code.line("");
  code.append(finishers.barrier);
  // Neighbouring threads take neighbours on the side that is not reduced.
  const std::array chunks{finishers.rows / gemm_.chunk[0], shape_.columns / gemm_.chunk[1]};
  const int kept = gemm_.chunk[0] == 1 ? 0 : 1;
  code.open("for ({} = {}; result < {}; result += {})", scope.dialect().variable(DType::Int32, "result"),
            finishers.thread, chunks[0] * chunks[1], finishers.threads);
  std::array<std::string, 2> corner;
  std::array<Side::Entry, 2> entries;
  for (const int side : {0, 1}) {
    std::string place = fmt::format("result {} {}", side == kept ? '%' : '/', chunks[kept]);
    if (side == 0 && finishers.first_row != "0")
      place += fmt::format(" + {} / {}", finishers.first_row, gemm_.chunk[0]);
    place = scope.declare(DType::Int32, "chunk", place);
    corner[side] = fmt::format("{} * {}", place, gemm_.chunk[side]);
    entries[side] = sides_[side].enter(scope, side == 0 ? Row : Column, place, gemm_.chunk[side], Side::Beyond::Flag);
  }
  write_inside(scope, {entries[0], entries[1]}, [&] {
    for (const int side : {0, 1}) scope.bind(sides_[side].axes, entries[side].index * gemm_.chunk[side]);
    for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
      if (nest.terms[id].kind == TermKind::Reduce) write_reduction(scope, id, corner);
    }
    for (const int store : reductions.stores) scope.store(nest.stores[store]);
  });
  code.close();
}

/// `corner` is the row and the column of the tile at which the chunk begins.
void GemmTile::write_reduction(Scope& scope, TermId id, const std::array<std::string, 2>& corner) const {
  const int side = gemm_.chunk[0] == 1 ? 1 : 0;
  std::vector<int> axes = sides_[side].axes;
  std::erase_if(axes, [&](int axis) { return !contains(gemm_.reductions->axes, index_bit(axis)); });

  const Scope::Accumulator accumulator = scope.start(id);
  if (gemm_.presums) {
    for (int row = 0; row < gemm_.chunk[0]; row += kPresummedRows) {
      const std::string line = fmt::format("{} + {}", corner[0], row);
      scope.merge(accumulator, presum(task_.nest.terms[id].operands[0], line, corner[1]), "");
    }
    scope.finish(accumulator);
    return;
  }
  Scope inside = scope;
  const Expr element = open_loop(inside, InTile, "element", 0, gemm_.chunk[side], 1, kUnrolledReads);
  inside.bind(axes, element);
  std::array point = corner;
  point[side] += " + " + inside.index(element);
  const std::string within =
      inside.declare(DType::UInt32, "within", fmt::format("u32({})", point[shape_.along_rows ? 0 : 1]));
  const std::string piece =
      staged_piece(point[shape_.along_rows ? 1 : 0], fmt::format("i32({} / {})", within, walk_.width));
  const TermId operand = gemm_.reductions->operand;
  inside.give(operand, inside.declare(task_.nest.terms[operand].dtype, "kept",
                                      fmt::format("{}[{} % {}]", piece, within, walk_.width)));
  inside.accumulate(accumulator);
  scope.code().close();
  scope.finish(accumulator);
}

}  // namespace fusile
