#include "backend/gpu/ragged_tiles.h"

#include <algorithm>
#include <cmath>

#include "backend/gpu/loops.h"

namespace fusile {

RaggedTiles::RaggedTiles(const Task& task, int height, Expr across)
    : task_(task),
      height_(height),
      across_(std::move(across)),
      groups_(task.nest.extent(task.nest.batch)),
      row_type_(index_type(task.nest.extent(task.nest.rows))) {}

TileInGroup RaggedTiles::enter(Scope& scope, const std::string& group) const {
  const Ragged& ragged = task_.nest.ragged.value();
  scope.bind(ids_in(task_.nest.batch), scope.adopt_index(Batch, groups_, {group}));
  const auto declare = [&](const std::string& stem, TermId bound) {
    return scope.declare(row_type_, stem, scope.dialect().cast(scope.value(bound), DType::Int64, row_type_));
  };
  TileInGroup tile{declare("group_begin", ragged.begin), declare("group_end", ragged.end)};
  tile.row_tiles = scope.declare(DType::Int32, "row_tiles",
                                 fmt::format("i32(({} - {} + {}) / {})", tile.end, tile.begin, height_ - 1, height_));
  return tile;
}

std::string RaggedTiles::tiles_of(Scope& scope, const TileInGroup& group) const {
  return fmt::format("{} * ({})", group.row_tiles, scope.index(across_, DType::Int32));
}

/// Both sides of the minimum leave each earlier group enough numbers, and neither needs a sum over those groups.
std::string RaggedTiles::first_number(Scope& scope, const std::string& group, const std::string& begin) const {
  return fmt::format("i32(min({0} / {1} + {2}({3}), {0})) * ({4})", begin, height_, scope.dialect().type(row_type_),
                     group, scope.index(across_, DType::Int32));
}

void RaggedTiles::write_check(const Scope& scope, const Part& part) const {
  write_await_inputs(scope);
  Scope inside = scope;
  Code& code = scope.code();
  code.open("if (block == 0)");
  code.open("for ({} = thread; checked < {}; checked += {})", scope.dialect().variable(DType::Int32, "checked"),
            inside.index(groups_, DType::Int32), part.threads);
  enter(inside, "checked");
  code.close();
  code.close();
}

TileInGroup RaggedTiles::find(Scope& scope, const std::string& number) const {
  Code& code = scope.code();
  const std::string group = code.fresh("group");
  code.line("{} = 0;", scope.dialect().variable(DType::Int32, group));
  code.open("for ({} = {}; rest > 1; rest -= rest / 2)", scope.dialect().variable(DType::Int32, "rest"),
            scope.index(groups_, DType::Int32));
  Scope probing = scope;
  const std::string probe = probing.declare(DType::Int32, "probe", group + " + rest / 2");
  probing.bind(ids_in(task_.nest.batch), probing.adopt_index(Batch, groups_, {probe}));
  const std::string begin =
      scope.dialect().cast(probing.value(task_.nest.ragged.value().begin), DType::Int64, row_type_);
  const std::string first = first_number(probing, probe, begin);
  code.line("if ({} <= {}) {{ {} = {}; }}", first, number, group, probe);
  code.close();
  TileInGroup tile = enter(scope, group);
  tile.number =
      scope.declare(DType::Int32, "in_group", fmt::format("{} - {}", number, first_number(scope, group, tile.begin)));
  return tile;
}

std::string RaggedTiles::exists(Scope& scope, const TileInGroup& tile) const {
  return fmt::format("{} < {}", tile.number, tiles_of(scope, tile));
}

std::string RaggedTiles::write_count(const Scope& scope) const {
  Code& code = scope.code();
  const Dialect& dialect = scope.dialect();
  const int lanes = task_.target.lanes;
  for (const char* name : {"all_tiles", "groups_passed", "tiles_passed"}) {
    code.line("{} = 0;", dialect.variable(DType::Int32, name));
  }
  Scope inside = scope;
  code.open("for ({} = thread % {}; summed < {}; summed += {})", dialect.variable(DType::Int32, "summed"), lanes,
            inside.index(groups_, DType::Int32), lanes);
  const std::string tiles = tiles_of(inside, enter(inside, "summed"));
  code.line("all_tiles += {};", tiles);
  code.close();
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    code.line("all_tiles += {};", dialect.shuffle("all_tiles", std::to_string(distance)));
  }
  return "all_tiles";
}

TileInGroup RaggedTiles::advance(Scope& scope, const std::string& number) const {
  Code& code = scope.code();
  Scope inside = scope;
  code.open("while ({} >= tiles_passed)", number);
  const std::string tiles = tiles_of(inside, enter(inside, "groups_passed"));
  code.line("tiles_passed += {};", tiles);
  code.line("groups_passed += 1;");
  code.close();
  TileInGroup tile = enter(scope, scope.declare(DType::Int32, "group", "groups_passed - 1"));
  tile.number =
      scope.declare(DType::Int32, "in_group", fmt::format("{} - tiles_passed + {}", number, tiles_of(scope, tile)));
  return tile;
}

double typical_row_tiles(const Task& task, double rows, int height) {
  const double batch = task.points(task.nest.batch);
  if (!task.nest.has_ragged_rows()) return batch * std::ceil(rows / height);
  const double chosen = batch * -std::expm1(-rows / batch);
  // The last tile of a group is half full.
  return std::ceil(std::max(chosen, (rows / height) + (chosen / 2)));
}

}  // namespace fusile
