#include "backend/gpu/products/matvec.h"

#include <algorithm>
#include <bit>

#include "backend/gpu/loops.h"
#include "backend/gpu/machine.h"
#include "backend/gpu/products/intrinsics.h"
#include "backend/gpu/products/team_sums.h"
#include "backend/gpu/ragged_tiles.h"
#include "backend/gpu/rows/row_writer.h"
#include "nest/axis_roles.h"
#include "nest/quantized_weights.h"

namespace fusile {
namespace {

// The left operand is loaded ahead too, if a thread has no more elements of it than this.
constexpr int kMostLeftElements = 32;

/// The loads of a run that are made a round before their use, into arrays by turn and by column or row.
struct EarlyLoads {
  std::map<TermId, Work::Lanes> left;
  std::map<TermId, Work::Lanes> right;
};

/// Along the batch, the columns and the rows. The blocks that read the same weights are neighbours.
std::array<Expr, 3> count_blocks(const Nest& nest, const MatvecPlan& plan) {
  return {nest.ragged ? 1 : nest.extent(nest.batch),
          ceil_div(plan.columns.steps * plan.columns.width, plan.block_columns()),
          ceil_div(nest.extent(nest.rows), plan.rows)};
}

/// Its unrolled loops count in `turn`, in `n` through a team's columns, and in `r` through the block's rows. Their
/// counters take the index InTile, until the point that they stand for has been declared.
class MatvecWriter {
 public:
  MatvecWriter(const Task& task, const MatvecPlan& plan, Part& part)
      : task_(task),
        nest_(task.nest),
        dialect_(task.machine.dialect()),
        plan_(plan),
        part_(part),
        code_(part.code),
        top_(task, part),
        scope_(top_.scope),
        dtype_(nest_.terms[plan.products.front()].dtype),
        rows_(nest_.extent(nest_.rows)),
        columns_(plan.columns.steps * plan.columns.width),
        counts_(count_blocks(nest_, plan)),
        place_(unflatten(top_.block, counts_)),
        first_row_(counts_[2] == 1 ? 0 : place_[2] * plan.rows),
        team_step_(((place_[1] * plan.teams()) + plan.team.number(top_.thread)) * plan.team_steps) {}

  void write(std::span<const int> stores) {
    if (nest_.ragged) {
      const RaggedTiles single_rows(task_, 1, 1);
      single_rows.write_check(scope_, part_);
      single_rows.find(scope_, scope_.index(first_row_, DType::Int32));
    } else if (nest_.batch != 0) {
      scope_.bind(ids_in(nest_.batch), scope_.declare_index(Batch, counts_[0], "batch", place_[0]));
    }
    // Their divisions are then written only once.
    for (const Expr& place : {first_row_, team_step_, plan_.team.member(top_.thread)}) scope_.index(place);
    for (const MatvecPlan::Run& run : plan_.runs) loads_.push_back(declare_loads(run));
    write_first_round(/*read_only=*/true);
    write_await_inputs(scope_);
    write_first_round(/*read_only=*/false);

    // Where a thread has at most one result to finish, what that needs is loaded beside the products.
    const int results = plan_.rows * plan_.block_columns();
    Scope ending = scope_;
    Expr result = mod(top_.thread, results);
    if (results <= kBlockThreads) {
      enter_result(ending, result);
      load_for(ending, stores);
    }

    write_statistics(stores);
    const TeamSums sums(task_, scope_, part_, plan_.team, dtype_, plan_.sums());
    for (std::size_t n = 0; n < plan_.runs.size(); ++n) write_rounds(plan_.runs[n], loads_[n], sums);
    sums.join(scope_, top_.thread);

    if (results <= kBlockThreads) {
      code_.open("if (thread < {})", results);
    } else {
      result = open_loop(ending, InTile, "result", top_.thread, results, kBlockThreads);
      enter_result(ending, result);
    }
    write_epilogue(ending, result, sums, stores);
    code_.close();
  }

 private:
  using Body = std::function<void(Scope&, const Expr&)>;

  /// A thread past the last row or column repeats that one, and stores nothing.
  void enter_row(Scope& scope, const Expr& within_block) const {
    if (nest_.rows == 0) return;
    scope.bind(ids_in(nest_.rows), declare_row(scope, first_row_ + within_block, rows_, plan_.rows));
  }

  Expr declare_column(Scope& scope, const Expr& wanted, const Expr& extent) const {
    const bool may_overrun = !exact_div(columns_, plan_.block_columns());
    return scope.declare_index(Column, extent, "column", may_overrun ? min(wanted, extent - 1) : wanted);
  }

  void for_each_row(const Scope& scope, const std::function<void(Scope&)>& body) const {
    write_unrolled(scope, InTile, "r", plan_.rows, [&](Scope& inside, const Expr& row) {
      enter_row(inside, row);
      body(inside);
    });
  }

  /// `body` gets the team's step through the columns.
  void for_each_column(const Scope& scope, const Body& body) const {
    write_unrolled(scope, InTile, "n", plan_.team_steps, [&](Scope& inside, const Expr& n) {
      const Expr step = declare_column(inside, team_step_ + n, plan_.columns.steps);
      inside.bind(plan_.columns.axes, step * plan_.columns.width);
      body(inside, step);
    });
  }

  [[nodiscard]] int round_steps(const MatvecPlan::Run& run) const { return run.turns * plan_.team.size; }

  /// `body` gets each step of the depth that the thread takes in this round.
  void for_each_turn(const Scope& scope, const MatvecPlan::Run& run, const Expr& round, const Body& body) const {
    write_unrolled(scope, InTile, "turn", run.turns, [&](Scope& inside, const Expr& turn) {
      const Expr wanted = (round * round_steps(run)) + (turn * plan_.team.size) + plan_.team.member(top_.thread);
      write_within(inside, {{wanted, run.depth.steps}}, [&](Scope& within) {
        const Expr step = within.declare_index(Depth, run.depth.steps, "step", wanted);
        within.bind(run.depth.axes, step * run.depth.width);
        body(within, step);
      });
    });
  }

  [[nodiscard]] bool lies_along_columns() const { return plan_.columns.width > 1; }
  [[nodiscard]] const Walk& right_walk(const MatvecPlan::Run& run) const {
    return lies_along_columns() ? plan_.columns : run.depth;
  }

  [[nodiscard]] EarlyLoads declare_loads(const MatvecPlan::Run& run) const {
    const auto declare = [&](TermId id, const Walk& walk, int count, std::string_view counter, int sharing) {
      const DType dtype = dialect_.lane_type(nest_.terms[id].dtype);
      const std::string name =
          scope_.declare_variable({dtype, walk.width / sharing}, fmt::format("ahead{}", id), {run.turns, count});
      return Work::Lanes{fmt::format("{}[turn][{}]", name, counter), dtype, sharing};
    };
    EarlyLoads loads;
    for (const auto& [id, sharing] :
         vector_loads_with_sharing(nest_, right_walk(run), read_operands(nest_, run.products, 1))) {
      loads.right[id] = declare(id, right_walk(run), plan_.team_steps, "n", sharing);
    }
    Work quantized;  // Their scales and zero points.
    for (const TermId id : run.products) {
      if (nest_.terms[id].quantized) quantized.outputs[nest_.terms[id].operands[1]] = {"", DType::Float32};
    }
    for (const TermId id : uniform_loads(nest_, run.depth, quantized)) {
      loads.right[id] = declare(id, run.depth, plan_.team_steps, "n", run.depth.width);
    }
    if (run.turns * plan_.rows * run.depth.width > kMostLeftElements) return loads;
    for (const auto& [id, sharing] :
         vector_loads_with_sharing(nest_, run.depth, read_operands(nest_, run.products, 0))) {
      loads.left[id] = declare(id, run.depth, plan_.rows, "r", sharing);
    }
    return loads;
  }

  /// Sectors that no other block needs may leave the cache first.
  [[nodiscard]] bool is_read_once(TermId load) const {
    return counts_[2] == 1 && contains(nest_.terms[load].free, nest_.batch | set_of(plan_.columns.axes)) &&
           (!lies_along_columns() || plan_.team.stride > 2);
  }

  void write_loads(const Scope& scope, const MatvecPlan::Run& run, const Expr& round, const EarlyLoads& loads) const {
    if (loads.left.empty() && loads.right.empty()) return;
    const auto load_right = [&](Scope& inside, const Expr& /*step*/) {
      for (const auto& [id, lanes] : loads.right) {
        const Reading reading = is_read_once(id) ? Reading::Streamed : Reading::Early;
        code_.line("{} = {};", lanes.name, read_lanes(inside, id, right_walk(run).width / lanes.sharing, reading));
      }
    };
    const auto load_left = [&](Scope& inside) {
      for (const auto& [id, lanes] : loads.left) {
        code_.line("{} = {};", lanes.name, read_lanes(inside, id, run.depth.width / lanes.sharing, Reading::Early));
      }
    };
    for_each_turn(scope, run, round, [&](Scope& at_step, const Expr& /*step*/) {
      if (!loads.right.empty()) for_each_column(at_step, load_right);
      if (!loads.left.empty()) for_each_row(at_step, load_left);
    });
  }

  void write_first_round(bool read_only) const {
    const auto is_other = [&](const auto& load) { return is_read_only(task_, load.first) != read_only; };
    for (std::size_t n = 0; n < plan_.runs.size(); ++n) {
      EarlyLoads loads = loads_[n];
      std::erase_if(loads.left, is_other);
      std::erase_if(loads.right, is_other);
      write_loads(scope_, plan_.runs[n], 0, loads);
    }
  }

  /// Each block works them out anew, with a team for each of its rows.
  void write_statistics(std::span<const int> stores) {
    std::vector<Pass> passes = plan_passes(task_, stores);
    std::erase_if(passes, [](const Pass& pass) { return pass.stage.kind != StageKind::Reduce; });
    if (passes.empty()) return;
    for (Pass& pass : passes) pass.stage.kept.clear();
    const int teams = static_cast<int>(std::bit_ceil(static_cast<unsigned>(plan_.rows)));
    const Team team{.size = kBlockThreads / teams};
    Scope scope = scope_;
    const Expr own_row = team.number(top_.thread);
    const Expr row = declare_row(scope, first_row_ + min(own_row, plan_.rows - 1), rows_, plan_.rows);
    RowWriter writer(task_, scope, part_, team, {{.axes = ids_in(nest_.rows), .steps = rows_}, row}, passes);
    writer.hold_loads(true);
    writer.hold_loads(false);
    writer.write_reductions();
    for (const Pass& pass : passes) {
      for (const TermId id : pass.stage.results) {
        if (plan_.rows == 1) {
          of_only_row_[id] = scope.value(id);
          continue;
        }
        const Shared by_row(scope, part_, "by_row", {nest_.terms[id].dtype}, teams);
        const std::string written = by_row.write(scope.index(own_row), scope.value(id));
        code_.line("if (thread % {} == 0) {{ {} }}", team.size, written);
        by_row_.emplace(id, by_row);
      }
    }
    if (plan_.rows > 1) write_barrier(scope);
    code_.line("");
  }

  void give_statistics(Scope& scope, std::string_view row) const {
    for (const auto& [id, name] : of_only_row_) scope.give(id, name);
    for (const auto& [id, array] : by_row_) scope.give(id, array.read(row));
  }

  /// The position of its first among a thread's sums, which go by product, row and column.
  [[nodiscard]] int first_sum(TermId product) const {
    const auto number = static_cast<int>(std::ranges::find(plan_.products, product) - plan_.products.begin());
    return number * plan_.rows * plan_.team_columns();
  }

  void write_rounds(const MatvecPlan::Run& run, const EarlyLoads& loads, const TeamSums& sums) const {
    const bool has_rounds = run.depth.steps.bounds().max > round_steps(run);
    Scope scope = scope_;
    const Expr round =
        has_rounds ? open_loop(scope, Lane, "lap", 0, ceil_div(run.depth.steps, round_steps(run)), 1, 1) : 0;
    for_each_turn(scope, run, round, [&](Scope& inside, const Expr& step) {
      write_left(inside, run, step, loads);
      write_right(inside, run, step, loads, sums);
    });
    if (!has_rounds) return;
    // All at once: a thread that waits for one load also waits for those that it has started since.
    write_loads(scope, run, round + 1, loads);
    code_.close();
  }

  void write_left(const Scope& scope, const MatvecPlan::Run& run, const Expr& step, const EarlyLoads& loads) const {
    Work work = read_operands(nest_, run.products, 0, "left", "[r]");
    work.inputs = loads.left;
    for (const auto& [id, lanes] : work.outputs) {
      code_.line("{};", dialect_.variable_of({lanes.dtype, run.depth.width}, fmt::format("left{}", id), {plan_.rows}));
    }
    for_each_row(scope, [&](Scope& inside) {
      give_statistics(inside, "r");
      inside.hoist(work.roots(nest_), set_of(run.depth.axes));
      write_step(inside, run.depth, step, work);
    });
  }

  void write_right(const Scope& scope, const MatvecPlan::Run& run, const Expr& depth_step, const EarlyLoads& loads,
                   const TeamSums& sums) const {
    const Walk& walk = right_walk(run);
    Work work = read_operands(nest_, run.products, 1, "right");
    work.inputs = loads.right;
    for_each_column(scope, [&](Scope& inside, const Expr& column_step) {
      for (const auto& [id, lanes] : work.outputs) {
        code_.line("{};", dialect_.variable_of({lanes.dtype, walk.width}, lanes.name, {}));
      }
      write_step(inside, walk, lies_along_columns() ? column_step : depth_step, work);
      for (const auto& [id, lanes] : loads.right) {
        if (lanes.sharing == walk.width && lanes.dtype == nest_.terms[id].dtype) inside.give(id, lanes.name + "[0]");
      }
      std::map<TermId, std::string> scales;
      for (const TermId id : run.products) {
        const TermId scale = factors_of(nest_, nest_.terms[id]).scale;
        if (scale != kNoTerm) scales[id] = inside.value(scale);
      }
      write_unrolled(inside, "r", plan_.rows, [&] {
        for (const TermId id : run.products) write_multiply(inside, id, walk.width, scales[id], sums);
      });
    });
  }

  /// Adds in the lanes of one row and one step. If there is a `scale`, those on the right still lack it.
  void write_multiply(const Scope& scope, TermId id, int width, const std::string& scale, const TeamSums& sums) const {
    const std::array terms{multiplicand(nest_, nest_.terms[id], 0), multiplicand(nest_, nest_.terms[id], 1)};
    const std::array vectors{fmt::format("left{}[r]", terms[0]), fmt::format("right{}", terms[1])};
    const auto factor = [&](int side, int lane) {
      return dialect_.cast(fmt::format("{}[{}]", vectors[side], lane), nest_.terms[terms[side]].dtype, dtype_);
    };
    const auto sum = [&](int lane) {
      return sums.own(
          fmt::format("r * {} + n * {} + {}", plan_.team_columns(), plan_.columns.width, first_sum(id) + lane));
    };
    const auto add = [&](const std::string& total, const std::string& a, const std::string& b) {
      code_.line("{0} = {1}({2}, {3}, {0});", total, dialect_.helper("fma", dtype_), a, b);
    };
    if (lies_along_columns()) {
      for (int lane = 0; lane < width; ++lane) add(sum(lane), factor(0, 0), factor(1, lane));
    } else if (!scale.empty()) {
      const std::string unscaled = scope.declare_variable({dtype_}, "unscaled");
      code_.line("{} = {} * {};", unscaled, factor(0, 0), factor(1, 0));
      for (int lane = 1; lane < width; ++lane) add(unscaled, factor(0, lane), factor(1, lane));
      add(sum(0), unscaled, scale);
    } else if (!task_.machine.product_intrinsics().add_dot(part_, {nest_.terms[terms[0]].dtype, width}, sum(0),
                                                           vectors)) {
      for (int lane = 0; lane < width; ++lane) add(sum(0), factor(0, lane), factor(1, lane));
    }
  }

  [[nodiscard]] Expr row_of(const Expr& result) const { return floor_div(result, plan_.block_columns()); }
  [[nodiscard]] Expr column_of(const Expr& result) const {
    return (place_[1] * plan_.block_columns()) + mod(result, plan_.block_columns());
  }

  void enter_result(Scope& scope, const Expr& result) const {
    enter_row(scope, row_of(result));
    scope.bind(plan_.columns.axes, declare_column(scope, column_of(result), columns_));
  }

  [[nodiscard]] IndexSet result_axes() const { return nest_.outer() | set_of(plan_.columns.axes); }

  void load_for(Scope& scope, std::span<const int> stores) const {
    const std::vector<bool> reached = terms_of(nest_, {.stores = {stores.begin(), stores.end()}});
    for (TermId id = 0; id < std::ssize(reached); ++id) {
      const Term& term = nest_.terms[id];
      if (reached[id] && term.kind == TermKind::Load && contains(result_axes(), term.free) && !holds_loop(nest_, id))
        scope.value(id);
    }
  }

  void write_epilogue(Scope& scope, const Expr& result, const TeamSums& sums, std::span<const int> stores) const {
    write_within(scope, {{first_row_ + row_of(result), rows_}, {column_of(result), columns_}}, [&](Scope& inside) {
      give_statistics(inside, inside.index(row_of(result)));
      const Expr column = mod(result, plan_.block_columns());
      const Expr position = (row_of(result) * plan_.team_columns()) + mod(column, plan_.team_columns());
      const Expr team = floor_div(column, plan_.team_columns());
      for (const TermId id : plan_.products) inside.give(id, sums.total(inside, team, first_sum(id) + position));
      for (const int store : stores) {
        const IndexSet further_axes = nest_.stores[store].axes & ~result_axes();
        if (further_axes == 0) {
          inside.store(nest_.stores[store]);
        } else {
          inside.loop(further_axes, [&](Scope& point) { point.store(nest_.stores[store]); });
        }
      }
    });
  }

  const Task& task_;
  const Nest& nest_;
  const Dialect& dialect_;
  const MatvecPlan& plan_;
  Part& part_;
  Code& code_;
  PartScope top_;
  Scope& scope_;
  DType dtype_;
  Expr rows_;
  Expr columns_;
  std::array<Expr, 3> counts_;
  std::vector<Expr> place_;
  Expr first_row_;
  /// The first of the team's steps through the columns.
  Expr team_step_;
  /// By run.
  std::vector<EarlyLoads> loads_;
  /// The results of the Reduce stages.
  std::map<TermId, std::string> of_only_row_;
  std::map<TermId, Shared> by_row_;
};

}  // namespace

Schedule schedule_matvec(const Task& task, MatvecPlan plan, const std::vector<int>& stores) {
  const Nest& nest = task.nest;
  Part shape{
      .kind = PartKind::Contract,
      .blocks = product(count_blocks(nest, plan)),
      .shared_bytes = TeamSums::shared_bytes(task, plan.team, nest.terms[plan.products.front()].dtype, plan.sums()),
      .awaits_inputs = true,
      .resident_blocks = plan.resident_blocks,
      .schedules = plan.schedules};
  const auto write = [task, stores, plan = std::move(plan)](Part& part) {
    begin_writing(part, fmt::format("GEMV of {} rows and {} columns, {} x {} to a team of {}.",
                                    to_string(task.nest.extent(task.nest.rows)),
                                    to_string(plan.columns.steps * plan.columns.width), plan.rows, plan.team_columns(),
                                    plan.team.size));
    MatvecWriter(task, plan, part).write(stores);
  };
  return {.part = std::move(shape), .write = write};
}

}  // namespace fusile
