// The loop over a row is in device/scan.cuh. What varies is written here: how an element is read, combined and stored.
#include <array>

#include "backend/cuda/dialect.h"
#include "backend/cuda/walk.h"

namespace fusile::cuda {
namespace {

// A warp needs no barriers, and takes a row of this length in a few steps.
constexpr double kLongestRowOfWarp = 512;
// With this many rows for each multiprocessor, warps keep it busy.
constexpr double kRowsToFillWorker = 16;
// A shorter row would leave most of a warp idle.
constexpr double kLongestRowOfThread = 16;
// A longer float32 sum is carried in float64, so that its error does not grow with its length.
constexpr i64 kLongestPlainSum = 4096;

int choose_team(const Task& task, double length) {
  const double rows_per_worker = task.points(task.nest.rows) / task.target.workers;
  const bool lies_across = task.nest.lane_axis >= 0;
  if (length <= kLongestRowOfThread || (lies_across && rows_per_worker >= kWarpThreads)) return 1;
  return length <= kLongestRowOfWarp || rows_per_worker >= kRowsToFillWorker ? kWarpThreads : kBlockThreads;
}

}  // namespace

Part schedule_scan(const Task& task) {
  const Nest& nest = task.nest;
  const Reducer reducer = nest.scan.value();
  const auto [store, along, rows, length] = whole_rows(nest);
  const DType stored = nest.terms[store.value].dtype;
  const bool may_drift = stored == DType::Float32 && reducer == Reducer::Sum && length.bounds().max > kLongestPlainSum;
  const DType dtype = may_drift ? DType::Float64 : stored;
  const int team = choose_team(task, task.typical(length));
  const int teams = kBlockThreads / team;

  Part part{.kind = PartKind::Reduce,
            .blocks = ceil_div(rows, teams),
            .shared_bytes = teams == 1 ? static_cast<int>(bytes_of(dtype, kBlockThreads / kWarpThreads)) : 0,
            .headers = {"scan.cuh"}};
  PartScope top(task, part);
  Scope& scope = top.scope;
  Code& code = part.code;
  code.comment(fmt::format("A running {} along rows of {}, with {} threads to a row.", name_of(reducer),
                           to_string(length), team));
  const Expr wanted = (top.block * teams) + floor_div(top.thread, team);
  if (!exact_div(rows, teams)) code.line("if ({} >= {}) return;", scope.index(wanted), scope.index(rows));
  scope.bind(order_axes(nest.rows, nest.lane_axis), scope.declare_index(Row, rows, "row", wanted));
  const std::string count = scope.index(length, index_type(length));

  const std::string position = dialect().variable(index_type(length), "position");
  const auto at_position = [&] {
    Scope inside = scope;
    inside.bind(ids_in(along), inside.adopt_index(Column, length, {"position", index_type(length)}));
    return inside;
  };
  const std::string_view type = dialect().type(dtype);
  code.open("const auto read = [&]({}) -> {}", position, type);
  code.line("return {};", at_position().value(store.value));
  code.close(";");
  code.open("const auto write = [&]({}, {} running)", position, type);
  code.line("{}[{}] = running;", buffer_name(store.tensor), at_position().index(store.offset));
  code.close(";");
  const std::array<std::string, 2> pair{"a", "b"};
  code.line("const auto combine = []({0} a, {0} b) -> {0} {{ return {1}; }};", type,
            spell(dialect(), combiner_of(reducer), dtype, dtype, pair));
  code.line("scan<{}>({}, {}({}), read, write, combine);", team, count, type,
            dialect().literal(dtype, identity_of(reducer, dtype)));
  return part;
}

}  // namespace fusile::cuda
