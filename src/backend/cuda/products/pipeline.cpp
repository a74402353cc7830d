// Half-precision GEMMs on Hopper. The main loop is in device/pipeline.cuh. What varies is written here: which tiles a
// block takes, the functions that fill a slot, the wgmma instructions, and the epilogue.
#include <algorithm>
#include <array>

#include "backend/cuda/dialect.h"
#include "backend/cuda/products/epilogue.h"
#include "backend/cuda/products/pipeline_plan.h"
#include "backend/cuda/products/wgmma.h"
#include "nest/operands.h"
#include "support/text.h"

namespace fusile::cuda {
namespace {

using Schedule = PipelinePlan::Schedule;
using Multicast = PipelinePlan::Multicast;

// Those that tuning tries.
constexpr int kMostPipelines = 12;

std::vector<Run> find_runs(const Task& task, const Stage& stage, const Epilogue& epilogue) {
  const Nest& nest = task.nest;
  std::vector<Run> runs;
  for (const TermId id : stage.results) {
    const Term& product = nest.terms[id];
    const std::vector<int> depth = depth_order(task, product);
    Operand left = plan_operand(task, product, 0, epilogue.rows(), depth, Transfer::Tma);
    Operand right = plan_operand(task, product, 1, epilogue.columns(), depth, Transfer::Tma);
    auto run = std::ranges::find_if(runs, [&](const Run& other) {
      return other.left.term == left.term && other.left.dtype == left.dtype && other.depth == depth &&
             other.rights.front().along_depth == right.along_depth;
    });
    if (run == runs.end()) {
      const Expr steps = ceil_div(nest.extent(product.bound), kStepDepth);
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
  PipelineWriter(const Task& task, std::span<const Run> runs, const PipelinePlan& plan, Epilogue& epilogue, Part& part)
      : task_(task),
        nest_(task.nest),
        runs_(runs),
        plan_(plan),
        epilogue_(epilogue),
        part_(part),
        code_(part.code),
        rows_{epilogue.rows(), plan.rows, "first_row"},
        columns_{epilogue.columns(), plan.columns, "first_column"},
        tiles_{nest_.extent(nest_.batch), ceil_div(rows_.points(nest_), plan.rows),
               ceil_div(columns_.points(nest_), plan.columns)},
        width_(epilogue.choose_width(plan.columns)) {}

  void write() {
    const Expr tiles = product(tiles_);
    part_.blocks = plan_.schedule == Schedule::Single ? tiles * plan_.split_k : min(tiles, task_.target.workers);
    Scope scope(nest_, dialect(), code_);
    code_.comment(fmt::format("GEMM of {} rows and {} columns, in tiles of {} x {}, with wgmma{}{}.",
                              to_string(rows_.points(nest_)), to_string(columns_.points(nest_)), plan_.rows,
                              plan_.columns, schedule_text(),
                              plan_.multicast != Multicast::Nothing ? ", TMA multicast" : ""));
    code_.line("using Ring = Pipeline<{}, {}, {}, {}, {}, {}>;", plan_.consumers(),
               plan_.schedule == Schedule::PingPong, plan_.slots, plan_.slot_bytes, needs_threads(runs_),
               plan_.multicast != Multicast::Nothing);
    code_.line("using Sums = Fragments<{}, {}, {}, {}>;", plan_.consumer_rows() / kWgmmaRows, products_of(runs_).size(),
               plan_.columns, width_);
    code_.line("const i32 rank = block % {};", plan_.split_k);
    if (plan_.schedule != Schedule::Single) {
      code_.line("const i32 tiles = {};", scope.index(tiles, DType::Int32));
      code_.line("const i32 blocks = {};", scope.index(part_.blocks, DType::Int32));
    }
    if (plan_.split_k > 1) {
      code_.line("Ring ring(inbox_bytes<Sums, {}>(rank));", plan_.split_k);
      code_.line("Inbox::open();");
    } else {
      code_.line("Ring ring;");
    }
    const bool moves_registers = plan_.schedule != Schedule::Single && !needs_threads(runs_);

    code_.open("if (ring.is_producer())");
    if (moves_registers) code_.line("Ring::give_up_registers();");
    if (!needs_threads(runs_)) code_.line("if (thread % kWarpgroupThreads != 0) return;");
    write_producer(scope);
    code_.line("ring.end_production();");
    code_.line("return;");
    code_.close();

    if (moves_registers) code_.line("Ring::take_up_registers();");
    // The descriptors reach their cache while the producer waits for the inputs.
    for (const std::string& map : left_maps_) code_.line("if (thread == 0) prefetch_map({});", map);
    code_.line("await_inputs();");
    write_consumer(scope);
  }

 private:
  [[nodiscard]] std::string schedule_text() const {
    if (plan_.schedule == Schedule::Single)
      return plan_.split_k > 1 ? fmt::format(", split-K over {} blocks", plan_.split_k) : "";
    return plan_.schedule == Schedule::Cooperative ? ", cooperative" : ", ping-pong";
  }

  /// Opens the code for each tile that a warpgroup works on: every `stride`th of the block's, from number `first` on.
  void open_tiles(Scope& scope, std::string_view first, int stride) const {
    if (plan_.schedule == Schedule::Single) {
      code_.open("/* the block's tile */");
      code_.line("const i32 tile = block / {};", plan_.split_k);
    } else {
      code_.line("#pragma unroll 1");
      code_.open("for (i32 tile = block + {} * blocks; tile < tiles; tile += {} * blocks)", first, stride);
    }
    code_.line("const TilePlace place = {}(tile, {}, {});",
               plan_.multicast == Multicast::Left ? "place_tile_beside_partner" : "place_tile",
               scope.index(tiles_[1], DType::Int32), scope.index(tiles_[2], DType::Int32));
    scope.bind(ids_in(nest_.batch), scope.adopt_index(Batch, tiles_[0], {"place.batch"}));
    rows_.declare_first(scope, "place.row");
    columns_.declare_first(scope, "place.column");
  }

  /// The first step of this block's share of a run, and the one past its last.
  [[nodiscard]] std::array<std::string, 2> share_of(Scope& scope, const Run& run) const {
    const std::string steps = scope.index(run.steps, DType::Int32);
    if (plan_.split_k == 1) return {"0", steps};
    return {fmt::format("({}) * rank / {}", steps, plan_.split_k),
            fmt::format("({}) * (rank + 1) / {}", steps, plan_.split_k)};
  }

  void write_producer(Scope scope) {
    open_tiles(scope, "0", 1);
    for (const Run& run : runs_) {
      const Side depth{run.depth, kStepDepth, "first_depth"};
      const bool is_cacheable =
          plan_.schedule == Schedule::Single && std::ranges::all_of(run.rights, [](const Operand& right) {
            return right.transfer == Transfer::Tma && right.mapped_batch.empty();
          });
      const bool is_read_only = std::ranges::all_of(run.rights, &Operand::read_only);
      const auto [first, last] = share_of(scope, run);
      const std::string fill_left = code_.fresh("fill_left");
      const std::string fill_right = code_.fresh("fill_right");

      code_.open("const auto {} = [&](Slot slot, i32 step)", fill_left);
      depth.declare_first(scope, "step");
      if (const std::string map = write_operand(scope, run.left, rows_, depth, 0, Multicast::Left); !map.empty()) {
        left_maps_.push_back(map);
      }
      code_.close(";");

      code_.open("const auto {} = [&]({} slot, i32 step)", fill_right, is_cacheable ? "auto" : "Slot");
      depth.declare_first(scope, "step");
      int offset = run.left.tile_bytes(plan_.rows, kStepDepth);
      for (const Operand& right : run.rights) {
        write_operand(scope, right, columns_, depth, offset, Multicast::Right);
        offset += right.tile_bytes(plan_.columns, kStepDepth);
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
                            int offset, Multicast side) const {
    const std::string tile = fmt::format("{}{{slot.address + {}}}", operand.tile_type(outer.size, depth.size), offset);
    if (operand.transfer == Transfer::Tma)
      return write_tma_fill(task_, scope, operand, outer, depth, tile, plan_.multicast == side);
    write_fill(scope, operand, outer, depth, tile, kWarpgroupThreads, "thread % kWarpgroupThreads");
    return "";
  }

  void write_consumer(Scope scope) {
    const bool is_ping_pong = plan_.schedule == Schedule::PingPong;
    code_.line("const i32 consumer_row = {};", plan_.schedule == Schedule::Cooperative
                                                   ? fmt::format("ring.consumer() * {}", plan_.consumer_rows())
                                                   : "0");
    open_tiles(scope, is_ping_pong ? "ring.consumer()" : "0", is_ping_pong ? 2 : 1);
    const int pieces = plan_.consumer_rows() * plan_.columns / kWarpgroupThreads / width_;
    const Epilogue::Prefetch ahead = epilogue_.write_fetch(
        scope, rows_, columns_, (pieces + plan_.split_k - 1) / plan_.split_k, plan_.spare_registers);
    epilogue_.write_finish(scope, rows_, columns_, "const Fetched& fetched");
    code_.line("Epilogue<Sums, Fetched, {}, {}, {}> epilogue(consumer_row, rank, fetch, warm);", ahead.window,
               ahead.growth, plan_.split_k);
    code_.line("Sums sums{{}};");
    if (is_ping_pong) {
      Expr steps = 0;
      for (const Run& run : runs_) steps = steps + run.steps;
      code_.line("if (tile != block) ring.take_turn({});", scope.index(steps, DType::Int32));
    }
    int first_sum = 0;
    for (const Run& run : runs_) {
      write_products(scope, run, first_sum);
      first_sum += static_cast<int>(run.products.size()) * plan_.columns / 2;
    }
    if (is_ping_pong) code_.line("if (tile + blocks < tiles) ring.pass_turn();");
    code_.line("ring.end_tile(sums.sums);");
    code_.line("epilogue.run(sums, Ring::inbox(), fetch, finish);");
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
               run.left.tile_type(plan_.rows, kStepDepth), run.rights.front().tile_type(columns, kStepDepth), first_sum,
               last, first, multiply);
  }

  const Task& task_;
  const Nest& nest_;
  std::span<const Run> runs_;
  const PipelinePlan& plan_;
  Epilogue& epilogue_;
  Part& part_;
  Code& code_;
  Side rows_;
  Side columns_;
  /// Along the batch, the rows and the columns.
  std::array<Expr, 3> tiles_;
  int width_;
  std::vector<std::string> left_maps_;
};

}  // namespace

std::optional<Part> schedule_pipeline(const Task& task, const Stage& stage, std::span<const int> stores) {
  const auto is_half_product = [&](TermId id) { return is_half(task.nest.terms[id].operand_dtype); };
  if (!task.target.has_tma_and_wgmma || !std::ranges::all_of(stage.results, is_half_product)) return std::nullopt;
  const std::vector<Run> runs = find_runs(task, stage, Epilogue(task, stage.results, stores));
  Epilogue epilogue(task, products_of(runs), stores);
  const std::vector<PipelinePlan> plans = rank_plans(task, stage.axes, runs, epilogue.cost());
  if (plans.empty()) return std::nullopt;

  const int schedules = std::min(kMostPipelines, static_cast<int>(plans.size()));
  const PipelinePlan& plan = plans[task.kernel.schedule % schedules];
  Part part{.kind = PartKind::Contract,
            .shared_bytes = plan.shared_bytes(),
            .awaits_inputs = true,
            .threads = (plan.consumers() + 1) * kWarpgroupThreads,
            .cluster = plan.multicast != Multicast::Nothing ? 2 : plan.split_k,
            .resident_blocks = plan.schedule == Schedule::Single ? 2 : 1,
            .schedules = schedules,
            .headers = {"pipeline.cuh"}};
  PipelineWriter(task, runs, plan, epilogue, part).write();
  return part;
}

}  // namespace fusile::cuda
