// GEMV. A block takes some columns of the products: it asks for their weights, waits for its inputs, works out the
// rows' statistics if the nest has any, multiplies, and adds up over its teams. See matvec_plan.h.
#include <algorithm>

#include "backend/cuda/dialect.h"
#include "backend/cuda/products/matvec_plan.h"
#include "nest/axis_roles.h"
#include "nest/quantized_weights.h"

namespace fusile::cuda {
namespace {

// The left operand is loaded ahead too, if a thread has no more elements of it than this.
constexpr int kMostLeftElements = 32;

/// The loads of a run that are made a round before their use, into arrays by turn and by column or row.
struct Loads {
  std::map<TermId, Work::Lanes> left;
  std::map<TermId, Work::Lanes> right;
};

enum class Which : std::uint8_t { ReadOnly, Others, All };

class MatvecWriter {
 public:
  MatvecWriter(const Task& task, const Stage& stage, const MatvecPlan& plan, Part& part)
      : task_(task),
        nest_(task.nest),
        stage_(stage),
        plan_(plan),
        part_(part),
        code_(part.code),
        top_(task, part),
        scope_(top_.scope),
        rows_(nest_.extent(nest_.rows)),
        columns_(nest_.extent(stage.axes)) {}

  /// The blocks that read the same weights are neighbours.
  static std::array<Expr, 3> tiles(const Nest& nest, const Stage& stage, const MatvecPlan& plan) {
    return {nest.extent(nest.batch), ceil_div(nest.extent(stage.axes), plan.block_columns()),
            ceil_div(nest.extent(nest.rows), plan.rows)};
  }

  void write(std::span<const int> stores) {
    write_place();
    for (const MatvecPlan::Run& run : plan_.runs) loads_.push_back(declare_loads(run));
    write_first_round(Which::ReadOnly);
    code_.line("await_inputs();");
    write_first_round(Which::Others);

    // Where a thread has at most one result to finish, what that needs is loaded beside the products.
    const int results = plan_.rows * plan_.block_columns();
    Scope ending = scope_;
    if (results <= kBlockThreads) {
      code_.line("const i32 result = thread % {};", results);
      enter_result(ending);
      load_for(ending, stores);
    }
    write_statistics(stores);
    declare_sums();
    for (std::size_t n = 0; n < plan_.runs.size(); ++n) write_rounds(plan_.runs[n], loads_[n]);
    code_.line("sums.join();");

    if (results <= kBlockThreads) {
      code_.open("if (thread < {})", results);
    } else {
      code_.open("for (i32 result = thread; result < {}; result += {})", results, kBlockThreads);
      enter_result(ending);
    }
    write_epilogue(ending, stores);
    code_.close();
  }

 private:
  void write_place() {
    const std::array counts = tiles(nest_, stage_, plan_);
    const std::vector<Expr> tile = unflatten(top_.block, counts);
    if (nest_.batch != 0) scope_.bind(ids_in(nest_.batch), scope_.declare_index(Batch, counts[0], "batch", tile[0]));
    const auto declare = [&](DType type, std::string_view name, const Expr& value) {
      code_.line("{} = {};", dialect().constant(type, name), scope_.index(value, type));
    };
    declare(index_type(columns_), "block_column", tile[1] * plan_.block_columns());
    declare(index_type(columns_), "team_step",
            ((tile[1] * plan_.teams()) + plan_.team.number(top_.thread)) * plan_.team_steps);
    declare(DType::Int32, "first_row", counts[2] == 1 ? 0 : tile[2] * plan_.rows);
    declare(DType::Int32, "depth_member", plan_.team.member(top_.thread));
  }

  /// An index that stops at the end of its range: a thread past it repeats the last point, and stores nothing.
  Expr clamped(Scope& scope, ScheduleIndex id, const Expr& extent, bool may_overrun, const std::string& wanted) {
    const DType type = index_type(extent);
    const std::string name = code_.fresh(id == Row ? "row" : "column");
    const std::string value =
        may_overrun ? fmt::format("min<{}>({}, {})", dialect().type(type), wanted, scope.index(extent - 1, type))
                    : wanted;
    code_.line("{} = {};", dialect().constant(type, name), value);
    return scope.adopt_index(id, extent, {name, type});
  }
  [[nodiscard]] bool has_spare_rows() const { return !exact_div(rows_, plan_.rows); }
  [[nodiscard]] bool has_spare_columns() const { return !exact_div(columns_, plan_.block_columns()); }

  void enter_row(Scope& scope, const std::string& within_tile) {
    if (nest_.rows == 0) return;
    scope.bind(ids_in(nest_.rows), clamped(scope, Row, rows_, has_spare_rows(), "first_row + " + within_tile));
  }

  void open_unrolled(std::string_view counter, int count) {
    code_.line("#pragma unroll");
    code_.open("for (i32 {0} = 0; {0} < {1}; {0}++)", counter, count);
  }

  /// Opens the loop over the team's steps through the columns, and returns the step.
  Expr open_columns(Scope& scope) {
    open_unrolled("n", plan_.team_steps);
    Expr step = clamped(scope, Column, plan_.columns.steps, has_spare_columns(), "team_step + n");
    scope.bind(plan_.columns.axes, step * plan_.columns.width);
    return step;
  }

  [[nodiscard]] int round_steps(const MatvecPlan::Run& run) const { return run.turns * plan_.team.size; }
  [[nodiscard]] bool has_rounds(const MatvecPlan::Run& run) const {
    return run.depth.steps.bounds().max > round_steps(run);
  }
  [[nodiscard]] bool has_full_rounds(const MatvecPlan::Run& run) const {
    return run.depth.steps.bounds().min > 0 && exact_div(run.depth.steps, round_steps(run));
  }

  /// Moves to the step of the depth that the thread takes in this turn of the round from `first`, or skips the turn.
  Expr enter_step(Scope& scope, const MatvecPlan::Run& run, const std::string& first, bool may_overrun) {
    const DType type = index_type(run.depth.steps);
    const std::string name = code_.fresh("step");
    code_.line("{} = {}turn * {} + depth_member;", dialect().constant(type, name), first.empty() ? "" : first + " + ",
               plan_.team.size);
    if (may_overrun) code_.line("if ({} >= {}) continue;", name, scope.index(run.depth.steps));
    Expr step = scope.adopt_index(Depth, run.depth.steps, {name, type});
    scope.bind(run.depth.axes, step * run.depth.width);
    return step;
  }

  [[nodiscard]] const Walk& right_walk(const MatvecPlan::Run& run) const {
    return plan_.columns.width > 1 ? plan_.columns : run.depth;
  }

  Loads declare_loads(const MatvecPlan::Run& run) {
    const auto declare = [&](TermId id, const Walk& walk, int count, std::string_view counter, int sharing) {
      const DType dtype = lane_type(nest_.terms[id]);
      const std::string name = code_.fresh(fmt::format("ahead{}", id));
      code_.line("{} {}[{}][{}];", vector_type(stored_type(dtype), walk.width / sharing), name, run.turns, count);
      return Work::Lanes{fmt::format("{}[turn][{}]", name, counter), dtype, sharing};
    };
    Loads loads;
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

  [[nodiscard]] std::map<TermId, Work::Lanes> only(Which which, std::map<TermId, Work::Lanes> loads) const {
    std::erase_if(loads, [&](const auto& load) {
      return which != Which::All && is_read_only(task_, load.first) != (which == Which::ReadOnly);
    });
    return loads;
  }

  /// Those of one turn. The scope is at its step.
  void write_loads(const Scope& scope, const MatvecPlan::Run& run, const Loads& loads) {
    if (!loads.right.empty()) {
      Scope inside = scope;
      open_columns(inside);
      for (const auto& [id, lanes] : loads.right) {
        // Sectors that no other block needs may leave the cache first.
        const bool is_read_once = tiles(nest_, stage_, plan_)[2] == 1 &&
                                  contains(nest_.terms[id].free, nest_.batch | stage_.axes) &&
                                  (plan_.columns.width == 1 || plan_.team.stride > 2);
        const Reading reading = is_read_once ? Reading::Streamed : Reading::Early;
        code_.line("{} = {};", lanes.name, read_lanes(inside, id, right_walk(run).width / lanes.sharing, reading));
      }
      code_.close();
    }
    if (!loads.left.empty()) {
      Scope inside = scope;
      open_unrolled("r", plan_.rows);
      enter_row(inside, "r");
      for (const auto& [id, lanes] : loads.left) {
        code_.line("{} = {};", lanes.name, read_lanes(inside, id, run.depth.width / lanes.sharing, Reading::Early));
      }
      code_.close();
    }
  }

  void write_first_round(Which which) {
    for (std::size_t n = 0; n < plan_.runs.size(); ++n) {
      const MatvecPlan::Run& run = plan_.runs[n];
      const Loads loads{only(which, loads_[n].left), only(which, loads_[n].right)};
      if (loads.left.empty() && loads.right.empty()) continue;
      Scope inside = scope_;
      open_unrolled("turn", run.turns);
      enter_step(inside, run, "", !has_full_rounds(run));
      write_loads(inside, run, loads);
      code_.close();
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
    code_.line("const i32 own_row = thread / {};", team.size);
    const Expr row = clamped(scope, Row, rows_, has_spare_rows() || teams > plan_.rows, "first_row + own_row");
    RowWriter writer(task_, scope, part_, team, {{.axes = ids_in(nest_.rows), .steps = rows_}, row}, passes);
    writer.hold_loads(true);
    writer.hold_loads(false);
    writer.write_reductions();
    for (const Pass& pass : passes) {
      for (const TermId id : pass.stage.results) {
        statistics_[id] = scope.value(id);
        if (plan_.rows > 1) statistics_[id] = share(id, scope.value(id), team);
      }
    }
    if (plan_.rows > 1) code_.line("__syncthreads();");
    code_.line("");
  }

  /// Returns the name of an array in shared memory, by row.
  std::string share(TermId id, const std::string& value, Team team) {
    const DType dtype = nest_.terms[id].dtype;
    std::string name = fmt::format("by_row{}", id);
    code_.line("{0}* const {1} = reinterpret_cast<{0}*>(shared_memory + {2});", dialect().type(dtype), name,
               part_.shared_bytes);
    code_.line("if (thread % {} == 0) {}[own_row] = {};", team.size, name, value);
    part_.shared_bytes += static_cast<int>(round_up(bytes_of(dtype, kBlockThreads / team.size), kVectorBytes));
    return name;
  }

  void give_statistics(Scope& scope, std::string_view row) const {
    for (const auto& [id, name] : statistics_) scope.give(id, plan_.rows > 1 ? fmt::format("{}[{}]", name, row) : name);
  }

  void declare_sums() {
    const DType dtype = nest_.terms[stage_.results.front()].dtype;
    const int count = static_cast<int>(stage_.results.size()) * plan_.rows * plan_.team_columns();
    code_.line("TeamSums<{}, {}, {}, {}, {}> sums;", dialect().type(dtype), count, plan_.team.size, plan_.team.stride,
               part_.shared_bytes);
    const i64 warps = ceil_divide(plan_.team.span(), kWarpThreads);
    part_.shared_bytes += static_cast<int>(bytes_of(dtype, plan_.teams() * warps * count));
  }

  /// Of a thread's sums.
  [[nodiscard]] std::string position(TermId product, std::string_view row, std::string_view column) const {
    const auto number = std::ranges::find(stage_.results, product) - stage_.results.begin();
    return fmt::format("({} + {}) * {} + {}", number * plan_.rows, row, plan_.team_columns(), column);
  }

  void write_rounds(const MatvecPlan::Run& run, const Loads& loads) {
    Scope scope = scope_;
    if (has_rounds(run)) {
      const std::string steps = scope.index(run.depth.steps);
      code_.line("#pragma unroll 1");
      code_.open("for ({} = 0; first < {}; first += {})", dialect().variable(index_type(run.depth.steps), "first"),
                 steps, round_steps(run));
    }
    open_unrolled("turn", run.turns);
    const Expr step = enter_step(scope, run, has_rounds(run) ? "first" : "", !has_full_rounds(run));
    write_left(scope, run, step, loads);
    write_right(scope, run, step, loads);
    code_.close();
    if (!has_rounds(run)) return;

    // All at once: a thread that waits for one load also waits for those that it has started since.
    Scope next = scope_;
    open_unrolled("turn", run.turns);
    enter_step(next, run, fmt::format("first + {}", round_steps(run)), true);
    write_loads(next, run, loads);
    code_.close();
    code_.close();
  }

  void write_left(Scope scope, const MatvecPlan::Run& run, const Expr& step, const Loads& loads) {
    Work work = read_operands(nest_, run.products, 0, "left", "[r]");
    work.inputs = loads.left;
    for (const auto& [id, lanes] : work.outputs) {
      code_.line("{} left{}[{}];", vector_type(dialect().type(lanes.dtype), run.depth.width), id, plan_.rows);
    }
    open_unrolled("r", plan_.rows);
    enter_row(scope, "r");
    give_statistics(scope, "r");
    scope.hoist(work.roots(nest_), nest_.terms[run.products.front()].bound);
    write_step(scope, run.depth, step, work);
    code_.close();
  }

  void write_right(Scope scope, const MatvecPlan::Run& run, const Expr& depth_step, const Loads& loads) {
    const Expr column_step = open_columns(scope);
    const bool along_columns = plan_.columns.width > 1;
    Work work = read_operands(nest_, run.products, 1, "right");
    work.inputs = loads.right;
    for (const auto& [id, lanes] : work.outputs) {
      code_.line("{} {};", vector_type(dialect().type(lanes.dtype), right_walk(run).width), lanes.name);
    }
    write_step(scope, right_walk(run), along_columns ? column_step : depth_step, work);
    for (const auto& [id, lanes] : loads.right) {
      if (lanes.sharing == right_walk(run).width && lanes.dtype == nest_.terms[id].dtype)
        scope.give(id, lanes.name + "[0]");
    }
    std::map<TermId, std::string> scales;
    for (const TermId id : run.products) {
      const TermId scale = factors_of(nest_, nest_.terms[id]).scale;
      if (scale != kNoTerm) scales[id] = ", " + scope.value(scale);
    }
    open_unrolled("r", plan_.rows);
    for (const TermId id : run.products) {
      const Term& product = nest_.terms[id];
      code_.line("{}(&sums.own[{}], left{}[r], right{}{});", along_columns ? "add_multiples" : "add_products",
                 position(id, "r", along_columns ? fmt::format("n * {}", plan_.columns.width) : "n"),
                 multiplicand(nest_, product, 0), multiplicand(nest_, product, 1), scales[id]);
    }
    code_.close();
    code_.close();
  }

  /// Moves to the point of the block's `result`.
  void enter_result(Scope& scope) {
    code_.line("const i32 result_row = result / {};", plan_.block_columns());
    code_.line("const i32 result_column = result % {};", plan_.block_columns());
    enter_row(scope, "result_row");
    scope.bind(plan_.columns.axes,
               clamped(scope, Column, columns_, has_spare_columns(), "block_column + result_column"));
  }

  void load_for(Scope& scope, std::span<const int> stores) const {
    const std::vector<bool> reached =
        terms_in_reach(nest_, Work{.stores = {stores.begin(), stores.end()}}.roots(nest_), {});
    for (TermId id = 0; id < std::ssize(reached); ++id) {
      const Term& term = nest_.terms[id];
      const bool is_of_result = contains(nest_.outer() | stage_.axes, term.free);
      if (reached[id] && term.kind == TermKind::Load && is_of_result && !holds_loop(nest_, id)) scope.value(id);
    }
  }

  void write_epilogue(Scope& scope, std::span<const int> stores) {
    std::string inside = "true";
    if (has_spare_rows()) inside = "first_row + result_row < " + scope.index(rows_);
    if (has_spare_columns()) inside += " && block_column + result_column < " + scope.index(columns_);
    if (has_spare_rows() || has_spare_columns()) code_.open("if ({})", inside);
    give_statistics(scope, "result_row");
    for (const TermId id : stage_.results) {
      code_.line("const auto product{} = sums.total(result_column / {}, {});", id, plan_.team_columns(),
                 position(id, "result_row", fmt::format("result_column % {}", plan_.team_columns())));
      scope.give(id, fmt::format("product{}", id));
    }
    for (const int position : stores) {
      const Store& store = nest_.stores[position];
      const IndexSet other_axes = store.axes & ~(nest_.outer() | stage_.axes);
      if (other_axes == 0) {
        scope.store(store);
      } else {
        scope.loop(other_axes, [&](Scope& point) { point.store(store); });
      }
    }
    if (has_spare_rows() || has_spare_columns()) code_.close();
  }

  const Task& task_;
  const Nest& nest_;
  const Stage& stage_;
  const MatvecPlan& plan_;
  Part& part_;
  Code& code_;
  PartScope top_;
  Scope& scope_;
  Expr rows_;
  Expr columns_;
  /// By run.
  std::vector<Loads> loads_;
  /// The results of the Reduce stages: a variable or, for several rows, an array.
  std::map<TermId, std::string> statistics_;
};

}  // namespace

Part schedule_matvec(const Task& task, const Stage& stage, std::span<const int> stores) {
  const Nest& nest = task.nest;
  const MatvecPlan plan = plan_matvec(task, stage);
  Part part{.kind = PartKind::Contract,
            .blocks = product(MatvecWriter::tiles(nest, stage, plan)),
            .awaits_inputs = true,
            .resident_blocks = plan.resident_blocks,
            .schedules = plan.schedules,
            .headers = {"matvec.cuh"}};
  part.code.comment(fmt::format("GEMV of {} rows and {} columns, {} x {} to a team of {}.",
                                to_string(nest.extent(nest.rows)), to_string(nest.extent(stage.axes)), plan.rows,
                                plan.team_columns(), plan.team.size));
  MatvecWriter(task, stage, plan, part).write(stores);
  return part;
}

}  // namespace fusile::cuda
