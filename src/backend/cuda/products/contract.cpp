// GEMMs without wgmma: those of float32 and float64, and on other GPUs all. The main loop is in device/tile.cuh. What
// varies is written here: the functions that read the operands, and the epilogue.
#include <algorithm>
#include <array>

#include "backend/cuda/dialect.h"
#include "backend/cuda/products/contract_plan.h"
#include "nest/operands.h"

namespace fusile::cuda {
namespace {

// Of `cp.async`.
constexpr int kLeastCopiedBytes = 4;
// Those that tuning tries.
constexpr int kMostSchedules = 12;

/// Here a copy may be narrower than a unit.
Operand plan_staged_operand(const Task& task, const Term& product, int side, const std::vector<int>& outer,
                            const std::vector<int>& depth) {
  Operand operand = plan_operand(task, product, side, outer, depth, Transfer::CpAsync);
  const Work read{.outputs = {{operand.term, {"lanes", operand.dtype}}}};
  const bool is_copy = is_copied(task.nest, product, side) &&
                       bytes_of(operand.dtype, operand.walk.width) >= kLeastCopiedBytes &&
                       std::ranges::count(vector_loads(task.nest, operand.walk, read), operand.term) != 0;
  operand.transfer = is_copy ? Transfer::CpAsync : Transfer::Compute;
  return operand;
}

class ContractWriter {
 public:
  /// `sides` are the rows and the columns. The lines of the results run along the rows, or not.
  ContractWriter(const Task& task, const ContractPlan& plan, std::array<Side, 2> sides, bool along_rows, Part& part)
      : nest_(task.nest),
        plan_(plan),
        sides_(std::move(sides)),
        along_rows_(along_rows),
        part_(part),
        code_(part.code),
        scope_(nest_, dialect(), code_) {
    sides_[0].size = plan.rows();
    sides_[1].size = plan.columns();
  }

  void write(std::span<const TiledProduct> products, std::span<const int> stores) {
    write_place();
    for (const TiledProduct& product : products) write_product(product);

    code_.line("");
    Work results;
    for (const TiledProduct& product : products) {
      const Work::Lanes result{fmt::format("product{}", product.term), nest_.terms[product.term].dtype};
      code_.line("const Tile<{}, {}, {}, Along::{}> {}{{{}}};", dialect().type(result.dtype), plan_.rows(),
                 plan_.columns(), along_rows_ ? "Rows" : "Columns", result.name,
                 results.inputs.size() * plan_.result_bytes);
      code_.line("sums{}.write({});", product.term, result.name);
      results.inputs[product.term] = result;
    }
    code_.line("meet<{}>();", plan_.split_k);

    std::map<IndexSet, Work> epilogues;
    for (const int store : stores) {
      epilogues.try_emplace(nest_.stores[store].axes, results).first->second.stores.push_back(store);
    }
    for (const auto& [axes, work] : epilogues) write_epilogue(work);
    if (plan_.split_k > 1)
      code_.line("meet<{}>();  // The others may still be reading this block's sums.", plan_.split_k);
  }

 private:
  void write_place() {
    const auto& [rows, columns] = sides_;
    const std::array tiles{nest_.extent(nest_.batch), ceil_div(rows.points(nest_), rows.size),
                           ceil_div(columns.points(nest_), columns.size)};
    part_.blocks = product(tiles) * plan_.split_k;
    code_.comment(fmt::format("GEMM of {} rows and {} columns, in tiles of {} x {}{}.", to_string(rows.points(nest_)),
                              to_string(columns.points(nest_)), rows.size, columns.size,
                              plan_.split_k > 1 ? fmt::format(", with split-K over {} blocks", plan_.split_k) : ""));
    code_.line("using Warps = WarpGrid<{}, {}, {}, {}>;", plan_.warp_rows, plan_.warp_columns, plan_.down,
               plan_.across);
    code_.line("const i32 rank = block % {};", plan_.split_k);
    code_.line("const TilePlace place = place_tile(block / {}, {}, {});", plan_.split_k,
               scope_.index(tiles[1], DType::Int32), scope_.index(tiles[2], DType::Int32));
    scope_.bind(ids_in(nest_.batch), scope_.adopt_index(Batch, tiles[0], {"place.batch"}));
    rows.declare_first(scope_, "place.row");
    columns.declare_first(scope_, "place.column");
  }

  void write_product(const TiledProduct& product) {
    const Side depth{product.depth, plan_.step_bytes / product.element_bytes(), "first_depth"};
    const DType step_type = index_type(depth.points(nest_));
    const TermId id = product.term;
    code_.line("");
    declare_sums(scope_, product, sides_, depth);
    declare_reads(scope_, product, sides_, depth);
    const std::string steps = scope_.index(ceil_div(depth.points(nest_), depth.size), step_type);
    code_.line(
        "multiply<Left{0}, Right{0}, {1}>(sums{0}, ({2}) * rank / {3}, ({2}) * (rank + 1) / {3}, read_left{0}, "
        "read_right{0});",
        id, plan_.slots, steps, plan_.split_k);
  }

  /// The stores of `work` share their axes. Its inputs are the products, by the names of their tiles.
  void write_epilogue(Work work) {
    const Side& along = sides_[along_rows_ ? 0 : 1];
    const Side& across = sides_[along_rows_ ? 1 : 0];
    const Walk walk = plan_walk(nest_, along.axes, work);
    const int line_vectors = along.size / walk.width;

    Scope scope = scope_;
    code_.line("#pragma unroll 4");
    code_.open("for (i32 n = rank * {0} + thread; n < (rank + 1) * {0}; n += {1})",
               line_vectors * across.size / plan_.split_k, kBlockThreads);
    code_.line("const i32 line = u32(n) / {};", line_vectors);
    code_.line("const i32 vector = u32(n) % {};", line_vectors);
    const Side::Entry line = across.enter(scope, along_rows_ ? Column : Row, "line", 1, Side::Beyond::Flag);
    const Side::Entry step = along.enter(scope, along_rows_ ? Row : Column, "vector", walk.width, Side::Beyond::Flag);
    for (const Side::Entry* entry : {&line, &step}) {
      if (!entry->is_beyond.empty()) code_.line("if ({}) continue;", entry->is_beyond);
    }
    scope.bind(across.axes, line.index);

    const std::string first = fmt::format("vector * {}", walk.width);
    for (auto& [id, lanes] : work.inputs) {
      const std::string tile = std::exchange(lanes.name, code_.fresh(fmt::format("v{}", id)));
      code_.line("const auto {} = total<{}, Warps::kLayers, {}>({}, {});", lanes.name, walk.width, plan_.split_k, tile,
                 along_rows_ ? first + ", line" : "line, " + first);
    }
    const IndexSet further_axes =
        nest_.stores[work.stores.front()].axes & ~nest_.terms[work.inputs.begin()->first].free;
    scope.loop(further_axes, [&](Scope& inside) { write_step(inside, walk, step.index, work); });
    code_.close();
  }

  const Nest& nest_;
  const ContractPlan& plan_;
  std::array<Side, 2> sides_;
  bool along_rows_;
  Part& part_;
  Code& code_;
  Scope scope_;
};

}  // namespace

TiledProduct plan_tiled_product(const Task& task, TermId id, const std::array<Side, 2>& sides, std::vector<int> depth) {
  const Term& term = task.nest.terms[id];
  TiledProduct product{.term = id,
                       .depth = std::move(depth),
                       .uses_tensor_cores = term.tf32 || is_half(term.operand_dtype) || multiplies_bytes(term)};
  for (int side = 0; side < 2; ++side) {
    product.operands[side] = plan_staged_operand(task, term, side, sides[side].axes, product.depth);
  }
  return product;
}

void declare_sums(const Scope& scope, const TiledProduct& product, const std::array<Side, 2>& sides,
                  const Side& depth) {
  for (int side = 0; side < 2; ++side) {
    const Operand& operand = product.operands[side];
    scope.code().line("using {}{} = Operand<{}, {}, {}, {}, {}, {}>;", side == 0 ? "Left" : "Right", product.term,
                      dialect().type(operand.dtype), sides[side].size, depth.size, operand.along_depth,
                      operand.walk.width, operand.transfer == Transfer::CpAsync);
  }
  scope.code().line("{1}<Warps, Left{0}::Staged, Right{0}::Staged> sums{0};", product.term,
                    product.uses_tensor_cores ? "MmaSums" : "FmaSums");
}

void declare_reads(const Scope& scope, const TiledProduct& product, const std::array<Side, 2>& sides,
                   const Side& depth) {
  for (int side = 0; side < 2; ++side) {
    scope.code().open("const auto read_{}{} = [&](i32 line, i32 vector, {})", side == 0 ? "left" : "right",
                      product.term, dialect().variable(index_type(depth.points(scope.nest())), "step"));
    Scope inside = scope;
    depth.declare_first(inside, "step");
    write_read(inside, product.operands[side], sides[side], depth);
    scope.code().close(";");
  }
}

Part schedule_contract(const Task& task, const Stage& stage, std::span<const int> stores) {
  const Nest& nest = task.nest;
  Work epilogue{.stores = {stores.begin(), stores.end()}};
  for (const TermId id : stage.results) epilogue.inputs[id] = {"", nest.terms[id].dtype};
  const int innermost = contiguous_axis(task, nest.rows | stage.axes, epilogue);
  const bool along_rows = innermost >= 0 && contains(nest.rows, index_bit(innermost));
  const std::array sides{Side{.axes = order_axes(nest.rows, innermost), .first = "first_row"},
                         Side{.axes = order_axes(stage.axes, innermost), .first = "first_column"}};
  std::vector<TiledProduct> products;
  products.reserve(stage.results.size());
  for (const TermId id : stage.results) {
    products.push_back(plan_tiled_product(task, id, sides, depth_order(task, nest.terms[id])));
  }

  const std::vector<ContractPlan> plans = rank_contract_plans(task, stage.axes, products, along_rows);
  const int schedules = std::min(kMostSchedules, static_cast<int>(plans.size()));
  const ContractPlan& plan = plans[task.kernel.schedule % schedules];
  Part part{.kind = PartKind::Contract,
            .shared_bytes = plan.shared_bytes,
            .cluster = plan.split_k,
            .resident_blocks = plan.resident_blocks,
            .schedules = schedules,
            .headers = {"fma.cuh", "mma.cuh"}};
  ContractWriter(task, plan, sides, along_rows, part).write(products, stores);
  return part;
}

}  // namespace fusile::cuda
