// 16-bit and TF32 GEMMs on Hopper. The main loop is in device/pipeline.cuh. What varies is written here: which tiles a
// block takes, the functions that fill a slot, the wgmma instructions, and the epilogue.
#include <algorithm>
#include <array>

#include "backend/cuda/dialect.h"
#include "backend/cuda/products/epilogue.h"
#include "backend/cuda/products/intrinsics.h"
#include "backend/cuda/products/pipeline_plan.h"
#include "backend/cuda/products/wgmma.h"
#include "nest/operands.h"
#include "support/text.h"

namespace fusile::cuda {
namespace {

using Schedule = PipelinePlan::Schedule;
using Multicast = PipelinePlan::Multicast;

constexpr std::string_view kProducerThread = "thread % kWarpgroupThreads";
// As in device/fragments.cuh.
constexpr int kSpreadColumns = 32;

std::vector<Run> find_runs(const Task& task, const Gemm& gemm) {
  const Nest& nest = task.nest;
  std::vector<Run> runs;
  for (std::size_t n = 0; n < gemm.products.size(); ++n) {
    const TermId id = gemm.products[n];
    const Term& product = nest.terms[id];
    const std::vector<int>& depth = gemm.depths[n];
    Operand left = plan_operand(task, product, 0, gemm.axes[0], depth, Transfer::Tma, /*steps_by_panels=*/true);
    Operand right = plan_operand(task, product, 1, gemm.axes[1], depth, Transfer::Tma, /*steps_by_panels=*/true);
    auto run = std::ranges::find_if(runs, [&](const Run& other) {
      return other.left.term == left.term && other.left.dtype == left.dtype && other.depth == depth &&
             other.rights.front().along_depth == right.along_depth;
    });
    if (run == runs.end()) {
      const Expr steps = ceil_div(nest.depth_per_batch(product), panel_elements(left.dtype));
      run = runs.insert(run, {.depth = depth, .steps = steps, .left = std::move(left)});
    }
    run->products.push_back(id);
    run->rights.push_back(std::move(right));
  }
  return runs;
}

std::vector<TermId> products_of(std::span<const Run> runs) {
  std::vector<TermId> products;
  for (const Run& run : runs) products.insert(products.end(), run.products.begin(), run.products.end());
  return products;
}

class PipelineWriter {
 public:
  PipelineWriter(GemmTile& tile, std::span<const Run> runs, const PipelinePlan& plan)
      : tile_(tile),
        runs_(runs),
        plan_(plan),
        epilogue_(tile.task().nest, tile.gemm(), products_of(runs)),
        code_(tile.part().code),
        rows_(tile.sides()[0]),
        columns_(tile.sides()[1]),
        width_(epilogue_.choose_width(plan.columns)),
        reorders_(reorders_columns(runs, plan, width_)) {}

  void write(Scope& scope) {
    code_.line("using Ring = Pipeline<{}, {}, {}, {}, {}, {}>;", plan_.consumers(),
               plan_.schedule == Schedule::PingPong, plan_.slots, plan_.slot_bytes, needs_threads(runs_),
               plan_.multicast != Multicast::Nothing);
    const bool spreads =
        width_ <= 2 && !tile_.gemm().along_rows && !tile_.gemm().presums && plan_.columns % kSpreadColumns == 0;
    code_.line("using Sums = Fragments<{}, {}, {}, {}, Pieces::{}>;", plan_.consumer_rows() / kWgmmaRows,
               products_of(runs_).size(), plan_.columns, width_,
               reorders_ ? "InPlace"
               : spreads ? "Spread"
                         : "Traded");
    if (plan_.schedule != Schedule::Single) {
      code_.line("const i32 tiles = {};", tile_.count(scope));
      code_.line("const i32 blocks = {};", scope.index(tile_.part().blocks, DType::Int32));
    }
    if (plan_.split_k > 1) {
      code_.line("Ring ring(inbox_bytes<Sums, {}>(rank));", plan_.split_k);
      code_.line("Inbox::open();");
    } else {
      code_.line("Ring ring;");
    }
    const bool moves_registers = plan_.producer_registers < plan_.consumer_registers;

    code_.open("if (ring.is_producer())");
    if (moves_registers) code_.line("Ring::give_up_registers<{}>();", plan_.producer_registers);
    if (!needs_threads(runs_)) code_.line("if (thread % kWarpgroupThreads != 0) return;");
    write_producer(scope);
    code_.line("ring.end_production();");
    code_.line("return;");
    code_.close();

    if (moves_registers) code_.line("Ring::take_up_registers<{}>();", plan_.consumer_registers);
    // The descriptors reach their cache while the producer waits for the inputs.
    for (const std::string& map : left_maps_) code_.line("if (thread == 0) prefetch_map({});", map);
    code_.line("await_inputs();");
    write_consumer(scope);
  }

 private:
  /// Opens the code for each tile that a warpgroup works on: every `stride`th of the block's, from number `first` on.
  void open_tiles(Scope& scope, std::string_view first, int stride) const {
    if (plan_.schedule == Schedule::Single) {
      code_.open("/* the block's tile */");
      code_.line("const i32 tile = block / {};", plan_.split_k);
    } else {
      code_.line("#pragma unroll 1");
      code_.open("for (i32 tile = block + {} * blocks; tile < tiles; tile += {} * blocks)", first, stride);
    }
    tile_.place(scope, "tile");
  }

  [[nodiscard]] std::string steps_of(Scope& scope, const Run& run) const {
    return tile_.steps(scope, tile_.depth(run.depth, run.step_depth()), DType::Int32);
  }
  [[nodiscard]] std::array<std::string, 2> share_of(Scope& scope, const Run& run) const {
    return tile_.share_of(steps_of(scope, run));
  }

  /// `block` is the scope around all tiles.
  void write_turn(Scope block) const {
    code_.open("if (tile != block)");
    if (tile_.task().nest.has_ragged_depth()) tile_.place(block, "tile - blocks");
    std::vector<std::string> steps;
    for (const Run& run : runs_) steps.push_back(steps_of(block, run));
    code_.line("ring.take_turn({});", join(steps, " + "));
    code_.close();
  }

  void write_producer(Scope scope) {
    open_tiles(scope, "0", 1);
    for (const Run& run : runs_) {
      const Side depth = tile_.depth(run.depth, run.step_depth());
      const bool is_cacheable =
          plan_.schedule == Schedule::Single && std::ranges::all_of(run.rights, [](const Operand& right) {
            return right.transfer == Transfer::Tma && right.view.is_matrix();
          });
      const bool is_read_only = std::ranges::all_of(run.rights, &Operand::read_only);
      const auto [first, last] = share_of(scope, run);
      const std::string fill_left = code_.fresh("fill_left");
      const std::string fill_right = code_.fresh("fill_right");

      const auto positions = write_line_positions(scope, run.left, rows_, kWarpgroupThreads, kProducerThread);
      code_.open("const auto {} = [&](Slot slot, i32 step)", fill_left);
      depth.declare_first(scope, "step");
      if (const std::string map = write_operand(scope, run.left, rows_, depth, 0, Multicast::Left, positions);
          !map.empty()) {
        left_maps_.push_back(map);
      }
      code_.close(";");

      code_.open("const auto {} = [&]({} slot, i32 step)", fill_right, is_cacheable ? "auto" : "Slot");
      depth.declare_first(scope, "step");
      int offset = run.left.tile_bytes(plan_.rows, run.step_depth());
      for (const Operand& right : run.rights) {
        write_operand(scope, right, columns_, depth, offset, Multicast::Right);
        offset += right.tile_bytes(plan_.columns, run.step_depth());
      }
      code_.close(";");
      const std::string_view early = is_cacheable ? "FillRingAndCache" : "FillRing";
      code_.line("ring.produce<Early::{}>({}, {}, {}, {});", is_read_only ? early : "Nothing", first, last, fill_left,
                 fill_right);
    }
    code_.close();
  }

  /// Returns the name of the tensor map, if it takes one.
  std::string write_operand(const Scope& scope, const Operand& operand, const Side& outer, const Side& depth,
                            int offset, Multicast side, const std::map<TermId, std::string>& positions = {}) const {
    const std::string tile = fmt::format("{}{{slot.address + {}}}", operand.tile_type(outer.size, depth.size), offset);
    if (operand.transfer == Transfer::Tma)
      return write_tma_fill(tile_.task(), scope, operand, outer, depth, tile, plan_.multicast == side,
                            side == Multicast::Right && reorders_ ? width_ : 0);
    write_fill(scope, operand, outer, depth, tile, kWarpgroupThreads, kProducerThread, positions);
    return "";
  }

  void write_consumer(Scope scope) {
    const bool is_ping_pong = plan_.schedule == Schedule::PingPong;
    code_.line("const i32 consumer_row = {};", plan_.schedule == Schedule::Cooperative
                                                   ? fmt::format("ring.consumer() * {}", plan_.consumer_rows())
                                                   : "0");
    const Scope block = scope;
    open_tiles(scope, is_ping_pong ? "ring.consumer()" : "0", is_ping_pong ? 2 : 1);
    const int pieces = plan_.consumer_rows() * plan_.columns / kWarpgroupThreads / width_;
    const Epilogue::Prefetch ahead = epilogue_.write_fetch(
        scope, rows_, columns_, (pieces + plan_.split_k - 1) / plan_.split_k, plan_.spare_registers);
    epilogue_.write_finish(scope, tile_, "const Fetched& fetched", is_ping_pong ? "ring.consumer()" : "0");
    code_.line("Epilogue<Sums, Fetched, {}, {}, {}> epilogue(consumer_row, rank, fetch, warm);", ahead.window,
               ahead.growth, plan_.split_k);
    code_.line("Sums sums{{}};");
    if (is_ping_pong) write_turn(block);
    int first_sum = 0;
    for (const Run& run : runs_) {
      write_products(scope, run, first_sum);
      first_sum += static_cast<int>(run.products.size()) * plan_.columns / 2;
    }
    if (is_ping_pong) code_.line("if (tile + blocks < tiles) ring.pass_turn();");
    code_.line("ring.end_tile(sums.sums);");
    code_.line("sums.spread();");
    code_.line("epilogue.run(sums, Ring::inbox(), fetch, finish);");
    if (tile_.gemm().reductions) {
      const std::string barrier = "ring.sync_consumer();";
      tile_.write_reductions(
          scope, {"thread % kWarpgroupThreads", kWarpgroupThreads, "consumer_row", plan_.consumer_rows(), barrier});
      // The next tile writes where these reductions read.
      if (plan_.schedule != Schedule::Single) code_.append(barrier);
    }
    code_.close();
  }

  void write_products(Scope& scope, const Run& run, int first_sum) const {
    const int columns = static_cast<int>(run.products.size()) * plan_.columns;
    const std::string multiply = code_.fresh("multiply");
    declare_wgmma(code_, multiply,
                  {.dtype = run.left.dtype,
                   .columns = columns,
                   .left = run.left.along_depth ? Wgmma::Left::AlongDepth : Wgmma::Left::AlongRows,
                   .right_along_depth = run.rights.front().along_depth});
    const auto [first, last] = share_of(scope, run);
    code_.line("ring.consume<{}, {}, {}>({} - {}, consumer_row, sums.sums, {});",
               run.left.tile_type(plan_.rows, run.step_depth()),
               run.rights.front().tile_type(columns, run.step_depth()), first_sum, last, first, multiply);
  }

  GemmTile& tile_;
  std::span<const Run> runs_;
  const PipelinePlan& plan_;
  Epilogue epilogue_;
  Code& code_;
  const Side& rows_;
  const Side& columns_;
  int width_;
  bool reorders_;
  std::vector<std::string> left_maps_;
};

std::string describe_pipeline(const PipelinePlan& plan) {
  std::string text = ", with wgmma";
  if (plan.schedule != Schedule::Single)
    text += plan.schedule == Schedule::Cooperative ? ", cooperative" : ", ping-pong";
  return plan.multicast != Multicast::Nothing ? text + ", TMA multicast" : text;
}

}  // namespace

std::vector<Tiling> pipeline_tilings(const Task& task, const Gemm& staging, int most) {
  const Gemm gemm = staging.presumming(task.nest);
  const auto suits_wgmma = [&](TermId id) {
    return is_half(task.nest.terms[id].operand_dtype) || (task.nest.terms[id].tf32 && !task.nest.has_ragged_depth());
  };
  if (!task.target.has_tma_and_wgmma || !std::ranges::all_of(gemm.products, suits_wgmma)) return {};
  const auto runs = std::make_shared<const std::vector<Run>>(find_runs(task, gemm));
  // The producer's few threads take several times as long to round patches as the ring takes to copy them.
  const auto rounds_patches = [&](const Run& run) {
    return run.left.rounds && run.left.transfer != Transfer::Tma && gemm.axes[0].size() + run.depth.size() > 2;
  };
  if (std::ranges::any_of(*runs, rounds_patches)) return {};
  std::vector<Tiling> tilings;
  for (const PipelinePlan& plan : rank_plans(task, gemm, *runs, Epilogue(task.nest, gemm, gemm.products).cost())) {
    if (std::ssize(tilings) == most) break;
    const auto write = [runs, plan](GemmTile& tile, Scope& scope) { PipelineWriter(tile, *runs, plan).write(scope); };
    tilings.push_back({.shape = {.rows = plan.rows,
                                 .columns = plan.columns,
                                 .split_k = plan.split_k,
                                 .pairs_share_rows = plan.multicast == Multicast::Left,
                                 .staged_tiles = plan.tiles_in_work(),
                                 .staging_offset = plan.shared_bytes() - plan.staged_bytes},
                       .part = {.shared_bytes = plan.shared_bytes(),
                                .awaits_inputs = true,
                                .threads = (plan.consumers() + 1) * kWarpgroupThreads,
                                .cluster = plan.multicast != Multicast::Nothing ? 2 : plan.split_k,
                                .resident_blocks = plan.schedule == Schedule::Single ? 2 : 1,
                                .description = describe_pipeline(plan),
                                .headers = {"pipeline.cuh"}},
                       .persistent_blocks = plan.schedule == Schedule::Single ? 0 : task.target.workers,
                       .cycles = plan.cycles,
                       .loop = Tiling::WriteSpecialized(write),
                       .presums = gemm.presums});
  }
  return tilings;
}

}  // namespace fusile::cuda
