#include "backend/gpu/segments/sparse_tile.h"

#include "backend/gpu/loops.h"
#include "backend/gpu/machine.h"
#include "backend/gpu/steps.h"

namespace fusile {

int SparseTilePlan::shared_bytes(const Task& task) const {
  const Dialect& dialect = task.machine.dialect();
  const Term& term = task.nest.terms[segment];
  return Shared::bytes(dialect, {term.dtype, walk.width}, i64{rows.size + teams()} * vectors()) +
         Shared::bytes(dialect, {index_type(task.nest.extent(term.bound))}, rows.size + 1) +
         Shared::bytes(dialect, {DType::Int32}, teams());
}

SparseTile::SparseTile(const Scope& scope, Part& part, const SparseTilePlan& plan)
    : plan_(plan),
      segment_(scope.nest().terms[plan.segment]),
      code_(scope.code()),
      rows_(plan.rows.points(scope.nest())),
      entries_(scope.nest().extent(segment_.bound)),
      lanes_{segment_.dtype, plan.walk.width},
      totals_(scope, part, "sparse_rows", lanes_, i64{plan.rows.size + plan.teams()} * plan.vectors()),
      bounds_(scope, part, "row_bounds", {index_type(entries_)}, plan.rows.size + 1),
      carried_(scope, part, "carried_lines", {DType::Int32}, plan.teams()) {}

std::string SparseTile::bound_of(Scope scope, const std::string& row, int operand) const {
  const DType type = index_type(rows_);
  scope.bind(plan_.rows.axes, scope.adopt_index(Row, rows_, {scope.declare(type, "row", row), type}));
  return scope.value(segment_.operands[operand]);
}

/// Bisects for both ends at once, so that their loads overlap.
void SparseTile::declare_share(Scope scope, const Expr& share, const Expr& shares) const {
  const Dialect& dialect = scope.dialect();
  const DType type = index_type(rows_);
  const std::string rows = scope.index(rows_, type);
  const std::string first = bound_of(scope, "0", 1);
  const std::string last = bound_of(scope, rows + " - 1", 2);
  const std::string whole = scope.declare(
      DType::Int64, "weight", fmt::format("{} - {} + {}", last, first, scope.index(rows_ * kRowWeight, DType::Int64)));
  const std::array edges{plan_.rows.begin, plan_.rows.end};
  std::array<std::string, 2> weights;
  for (const int edge : {0, 1}) {
    const std::string number = scope.index(share + edge, DType::Int64);
    weights[edge] = scope.declare(DType::Int64, "weight",
                                  fmt::format("{} * ({}) / ({})", whole, number, scope.index(shares, DType::Int64)));
    code_.line("{} = 0;", dialect.variable(type, edges[edge]));
  }
  code_.open("for ({} = {} + 1; rest > 1; rest -= rest / 2)", dialect.variable(type, "rest"), rows);
  for (const int edge : {0, 1}) {
    const std::string probe = scope.declare(type, "probe", edges[edge] + " + rest / 2 - 1");
    const std::string begin = bound_of(scope, probe, 1);
    code_.line("if ({} - {} + {} * i64({}) < {}) {{ {} += rest / 2; }}", begin, first, kRowWeight, probe, weights[edge],
               edges[edge]);
  }
  code_.close();
  // Whatever the offsets hold, the shares cover all rows.
  code_.line("if ({} == 0) {{ {} = 0; }}", scope.index(share), edges[0]);
  code_.line("if ({} == 0) {{ {} = {}; }}", scope.index(shares - share - 1), edges[1], rows);
}

void SparseTile::locate(Scope scope) const {
  const Dialect& dialect = scope.dialect();
  const Side& rows = plan_.rows;
  const std::string_view type = dialect.type(index_type(rows_));
  code_.line("{} = i32(max({} - {}, {}(0)));", dialect.constant(DType::Int32, "first_line"), rows.begin, rows.first,
             type);
  code_.line("{} = i32(min({} - {}, {}({})));", dialect.constant(DType::Int32, "last_line"), rows.end, rows.first, type,
             rows.size);
  code_.open("for ({} = first_line + thread; line < last_line; line += {})", dialect.variable(DType::Int32, "line"),
             kBlockThreads);
  const auto note = [&](std::string_view line, int operand) {
    const std::string bound = bound_of(scope, fmt::format("{} + {}(line)", rows.first, type), operand);
    return bounds_.write(line, dialect.cast(bound, DType::Int64, index_type(entries_)));
  };
  code_.append(note("line", 1));
  // Each end is read, because that checks it.
  const std::string end = note("last_line", 2);
  code_.line("if (line == last_line - 1) {{ {} }}", end);
  code_.close();
}

std::string SparseTile::place_of(std::string_view line) const {
  return fmt::format("({}) * {} + vector", line, plan_.vectors());
}

void SparseTile::add_into_total(const Scope& scope, const std::string& lanes) const {
  for (int lane = 0; lane < lanes_.width; ++lane) {
    const std::string total = fmt::format("total[{}]", lane);
    code_.line("{} = {};", total,
               scope.apply(combiner_of(segment_.reducer), lanes_.dtype, {total, fmt::format("{}[{}]", lanes, lane)}));
  }
}

void SparseTile::fill(const Scope& scope) const {
  const Dialect& dialect = scope.dialect();
  const std::vector identity(lanes_.width, dialect.literal(lanes_.dtype, identity_of(segment_.reducer, lanes_.dtype)));
  code_.open_block();
  code_.line("{} = thread / {};", dialect.constant(DType::Int32, "team"), plan_.vectors());
  code_.line("{} = thread % {};", dialect.constant(DType::Int32, "vector"), plan_.vectors());
  code_.line("{} = {};", dialect.constant_of(lanes_, "nothing"), dialect.vector(lanes_.dtype, identity));
  write_barrier(scope);
  code_.open("if (team < {})", plan_.teams());
  code_.open("for ({} = first_line + team; line < last_line; line += {})", dialect.variable(DType::Int32, "line"),
             plan_.teams());
  code_.line("if ({} <= {}) {{ {} }}", bounds_.read("line + 1"), bounds_.read("line"),
             totals_.write(place_of("line"), "nothing"));
  code_.close();
  write_run(scope);
  code_.close();
  write_barrier(scope);
  write_join(scope);
  write_barrier(scope);
  code_.close();
}

/// A team's run of entries goes from `begin` to `end`.
void SparseTile::write_run(const Scope& scope) const {
  const Dialect& dialect = scope.dialect();
  const DType type = index_type(entries_);
  const std::string_view spelled = dialect.type(type);
  const std::string first = scope.declare(type, "first_entry", bounds_.read("first_line"));
  const std::string last = scope.declare(type, "last_entry", bounds_.read("last_line"));
  const std::string each = scope.declare(
      type, "each",
      fmt::format("(max({} - {}, {}(0)) + {}) / {}", last, first, spelled, plan_.teams() - 1, plan_.teams()));
  code_.line("{} = {} + {}(team) * {};", dialect.constant(type, "begin"), first, spelled, each);
  code_.line("{} = min(begin + {}, {});", dialect.constant(type, "end"), each, last);

  // The last line that does not begin behind the run.
  code_.line("{} = first_line;", dialect.variable(DType::Int32, "line"));
  for (int step = plan_.rows.size / 2; step > 0; step /= 2) {
    code_.line("if (line + {0} < last_line && {1} <= begin) {{ line += {0}; }}", step,
               bounds_.read(fmt::format("line + {}", step)));
  }
  const std::string continues =
      scope.declare(DType::Bool, "continues", fmt::format("begin < end && {} < begin", bounds_.read("line")));
  code_.line("if (vector == 0) {{ {} }}", carried_.write("team", dialect.select(continues, "line", "-1")));
  code_.line("{} = {};", dialect.variable(DType::Int32, "destination"),
             dialect.select(continues, fmt::format("{} + team", plan_.rows.size), "line"));
  code_.line("{} = nothing;", dialect.variable_of(lanes_, "total", {}));
  code_.line("{} = {};", dialect.variable(type, "end_of_row"), bounds_.read("line + 1"));
  code_.open("for ({} = begin; entry < end; entry += {})", dialect.variable(type, "entry"), plan_.in_flight);
  write_entries(scope);
  code_.close();
  code_.line("if (begin < end) {{ {} }}", totals_.write(place_of("destination"), "total"));
}

/// Reads all that are in flight from `entry` on, and only then adds them in.
void SparseTile::write_entries(const Scope& scope) const {
  const DType type = index_type(entries_);
  const std::string values = scope.declare_variable(lanes_, "values", {plan_.in_flight}) + "[n]";
  write_unrolled(scope, "n", plan_.in_flight, [&] {
    Scope inside = scope;
    const std::string own = inside.declare(type, "own_entry", "min(entry + n, end - 1)");
    inside.bind(ids_in(segment_.bound), inside.adopt_index(Depth, entries_, {own, type}));
    const Expr step = plan_.features.enter(inside, Column, "vector", lanes_.width, Side::Beyond::Clamp).index;
    write_step(inside, plan_.walk, step, {.outputs = {{segment_.operands.front(), {values, lanes_.dtype}}}});
  });
  write_unrolled(scope, "n", plan_.in_flight, [&] {
    code_.open("if (entry + n < end)");
    code_.open("if (entry + n >= end_of_row)");
    code_.append(totals_.write(place_of("destination"), "total"));
    code_.line("total = nothing;");
    code_.line("while (entry + n >= end_of_row) {{ line++; end_of_row = {}; }}", bounds_.read("line + 1"));
    code_.line("destination = line;");
    code_.close();
    add_into_total(scope, values);
    code_.close();
  });
}

/// The first team that continues a row adds in what all such teams have of it. Team 0 always begins a row.
void SparseTile::write_join(const Scope& scope) const {
  const Dialect& dialect = scope.dialect();
  code_.open("if (team > 0 && team < {})", plan_.teams());
  code_.line("{} = {};", dialect.constant(DType::Int32, "line"), carried_.read("team"));
  code_.open("if (line >= 0 && {} != line)", carried_.read("team - 1"));
  code_.line("{} = {};", dialect.variable_of(lanes_, "total", {}), totals_.read(place_of("line")));
  code_.open("for ({} = team; next < {} && {} == line; next++)", dialect.variable(DType::Int32, "next"), plan_.teams(),
             carried_.read("next"));
  code_.line("{} = {};", dialect.constant_of(lanes_, "more"),
             totals_.read(place_of(fmt::format("{} + next", plan_.rows.size))));
  add_into_total(scope, "more");
  code_.close();
  code_.append(totals_.write(place_of("line"), "total"));
  code_.close();
  code_.close();
}

}  // namespace fusile
