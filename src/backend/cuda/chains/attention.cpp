// FlashAttention, and flash decoding. The main loop is in device/attention.cuh. What varies is written here: the
// functions that read the operands, the masks, the score function, and the epilogue.
#include "backend/cuda/chains/attention.h"

#include <algorithm>

#include "backend/cuda/chains/attention_plan.h"
#include "backend/cuda/chains/key_range.h"
#include "backend/cuda/dialect.h"
#include "backend/cuda/products/epilogue.h"
#include "backend/cuda/products/prefetch.h"

namespace fusile::cuda {
namespace {

// Those that tuning tries.
constexpr int kMostSchedules = 10;

Work scoring(const SoftmaxChain& chain) {
  return {.inputs = {{chain.scores, {"scores", DType::Float32}}},
          .outputs = {{chain.logits, {"lanes", DType::Float32}}}};
}

/// `weight` after a scaling by `by`.
std::string scaled(Scaling::Kind kind, const std::string& weight, const std::string& by) {
  switch (kind) {
    case Scaling::Kind::Times: return fmt::format("{} * {}", weight, by);
    case Scaling::Kind::Over: return fmt::format("fast_divide({}, {})", weight, by);
    case Scaling::Kind::ZeroUnless: return fmt::format("{} ? {} : 0.0f", by, weight);
    case Scaling::Kind::ZeroIf: return fmt::format("{} ? 0.0f : {}", by, weight);
    case Scaling::Kind::ZeroIfNaN: return fmt::format("{0} != {0} ? 0.0f : {1}", by, weight);
  }
  FUSILE_UNREACHABLE();
}

/// The operand with the lines of its tile along `axes`, however it lies in memory.
Operand with_lines_along(const Nest& nest, Operand operand, bool along_depth, const std::vector<int>& axes) {
  if (operand.along_depth == along_depth) return operand;
  operand.along_depth = along_depth;
  operand.transfer = Transfer::Compute;
  operand.walk = plan_walk(nest, axes, {}, 1);
  return operand;
}

class AttentionWriter {
 public:
  AttentionWriter(const Task& task, const SoftmaxChain& chain, const AttentionShape& shape, const AttentionPlan& plan,
                  Epilogue& epilogue, Part& part)
      : task_(task),
        nest_(task.nest),
        chain_(chain),
        shape_(shape),
        plan_(plan),
        epilogue_(epilogue),
        part_(part),
        code_(part.code),
        rows_{epilogue.rows(), plan.rows(), "first_row"},
        keys_{ids_in(nest_.terms[chain.pv].bound), plan.keys(), "first_key"},
        depth_{depth_order(task, nest_.terms[chain.scores]), shape.depth, "0"},
        columns_{epilogue.columns(), shape.columns, "0"},
        width_(epilogue.choose_width(shape.columns)) {
    // Runs of more than two keys come from reordering the lines of the tiles.
    const bool lines_are_keys = shape.keys.along_depth && !shape.values.along_depth;
    key_walk_ = plan_walk(nest_, keys_.axes, scoring(chain), lines_are_keys ? std::min(8, plan.warp_keys / 4) : 2);
  }

  void write() {
    const Expr batch = nest_.extent(nest_.batch);
    const Expr row_tiles = ceil_div(rows_.points(nest_), plan_.rows());
    part_.blocks = batch * row_tiles * plan_.split_kv;
    Scope scope(nest_, dialect(), code_);
    code_.comment(fmt::format("FlashAttention of {} rows to {} keys, in tiles of {} x {} for {} x {} warps{}.",
                              to_string(rows_.points(nest_)), to_string(keys_.points(nest_)), plan_.rows(),
                              plan_.keys(), plan_.row_warps, plan_.key_warps,
                              plan_.split_kv > 1 ? fmt::format(", with split-KV over {} blocks", plan_.split_kv) : ""));
    write_types();
    code_.line("const i32 rank = block % {};", plan_.split_kv);
    code_.line("const u32 row_tiles = {};", scope.index(row_tiles, DType::Int32));
    code_.line("const i32 batch_index = block / {} / row_tiles;", plan_.split_kv);
    scope.bind(ids_in(nest_.batch), scope.adopt_index(Batch, batch, {"batch_index"}));
    // Under a causal mask the last rows take longest, so they start first.
    rows_.declare_first(scope, fmt::format("row_tiles - 1 - block / {} % row_tiles", plan_.split_kv));

    write_fill(scope, shape_.queries, rows_, depth_, "Loop::queries()", plan_.threads(), "thread");
    write_key_range(task_, scope, find_key_masks(nest_, chain_),
                    {rows_, keys_, plan_.threads(), plan_.split_kv, "Loop::scratch()"});
    write_fill_stage(scope);
    write_score(scope);
    write_scale(scope);
    const auto [first, second] = products_of(shape_, plan_);
    first.declare(code_, "first", task_.target);
    second.declare(code_, "second", task_.target);
    code_.line("Loop loop;");
    code_.line("loop.run<{}>(range.share(rank, {}), {}, first, second, fill, fetch, score, scale);",
               first.uses_wgmma(task_.target) || second.uses_wgmma(task_.target), plan_.split_kv,
               scope.index(keys_.points(nest_), DType::Int32));
    epilogue_.write_finish(scope, rows_, columns_, "f32 row_max, f32 row_sum",
                           [&](Scope& row) { write_row_scalings(row); });
    code_.line("loop.finish<{}, {}>(rank, finish);", plan_.live_rows, plan_.split_kv);
  }

 private:
  void write_types() const {
    code_.line("using Queries = {};", shape_.queries.tile_type(rows_.size, depth_.size));
    code_.line("using Keys = KeyLines<{}, {}>;", shape_.keys.tile_type(keys_.size, depth_.size), key_walk_.width);
    code_.line("using Values = KeyLines<{}, {}>;", shape_.values.tile_type(columns_.size, keys_.size), key_walk_.width);
    code_.line("using Loop = Attention<{}, {}, {}, {}, Queries, Keys, Values, Fragments<1, 1, {}, {}>>;",
               plan_.row_warps, plan_.key_warps, plan_.stages, key_walk_.width, columns_.size, width_);
  }

  void write_fill_stage(Scope scope) const {
    code_.open("const auto fill = [&](u32 stage, i32 tile)");
    keys_.declare_first(scope, "tile");
    write_fill(scope, shape_.keys, keys_, depth_, "Loop::keys(stage)", plan_.threads(), "thread");
    write_fill(scope, shape_.values, columns_, keys_, "Loop::values(stage)", plan_.threads(), "thread");
    code_.close(";");
  }

  void write_score(const Scope& scope) const {
    Work work = scoring(chain_);
    std::vector<TermId> loads = plain_loads(nest_, work, nest_.terms[chain_.scores].free);
    const int runs = plan_.warp_keys / 2 / key_walk_.width;
    while (!loads.empty() && runs * registers_of(nest_, loads, key_walk_.width) > plan_.spare_registers) {
      loads.pop_back();
    }
    work.inputs.merge(write_prefetch(scope, key_walk_, loads, rows_, keys_, true));
    code_.open("const auto score = [&](i32 tile, i32 line, i32 vector, {} scores, const Fetched& fetched)", run_type());
    code_.line("{} lanes;", run_type());
    write_run(scope, work);
    code_.line("return lanes;");
    code_.close(";");
  }

  void write_scale(const Scope& scope) const {
    code_.open("const auto scale = [&](i32 tile, i32 line, i32 vector, {} weights)", run_type());
    for (const Scaling& scaling : chain_.of_element) {
      code_.open("/* each weight's own factor */");
      code_.line("{} lanes;", run_type());
      write_run(scope, {.outputs = {{scaling.term, {"lanes", DType::Float32}}}});
      code_.line("for (i32 n = 0; n < {}; n++) weights[n] = {};", key_walk_.width,
                 scaled(scaling.kind, "weights[n]", "lanes[n]"));
      code_.close();
    }
    code_.line("return weights;");
    code_.close(";");
  }

  [[nodiscard]] std::string run_type() const { return vector_type("f32", key_walk_.width); }

  void write_run(Scope scope, const Work& work) const {
    keys_.declare_first(scope, "tile");
    const Expr step = enter_clamped(scope, rows_, keys_, key_walk_.width);
    write_step(scope, key_walk_, step, work);
  }

  void write_row_scalings(Scope& scope) const {
    scope.give(chain_.row_max, "row_max");
    if (chain_.row_sum != kNoTerm) scope.give(chain_.row_sum, "row_sum");
    if (chain_.any_visible != kNoTerm) scope.give(chain_.any_visible, "(row_max != minus_infinity())");
    for (const Store& statistic : nest_.stores) {
      if (statistic.axes != nest_.outer()) continue;
      code_.open("if (vector == 0)");
      Scope(scope).store(statistic);
      code_.close();
    }
    for (const Scaling& scaling : chain_.of_row) {
      const std::string by = scope.value(scaling.term);
      code_.line("for (f32& sum : products[0].lanes) sum = {};", scaled(scaling.kind, "sum", by));
    }
  }

  const Task& task_;
  const Nest& nest_;
  const SoftmaxChain& chain_;
  const AttentionShape& shape_;
  const AttentionPlan& plan_;
  Epilogue& epilogue_;
  Part& part_;
  Code& code_;
  Side rows_;
  Side keys_;
  Side depth_;
  Side columns_;
  int width_;
  Walk key_walk_;
};

}  // namespace

Part schedule_attention(const Task& task, const SoftmaxChain& chain) {
  const Nest& nest = task.nest;
  std::vector<int> stores;
  for (int store = 0; store < std::ssize(nest.stores); ++store) {
    if (nest.stores[store].axes != nest.outer()) stores.push_back(store);
  }
  Epilogue epilogue(task, std::span(&chain.pv, 1), stores);

  const Term& scores = nest.terms[chain.scores];
  const Term& pv = nest.terms[chain.pv];
  const std::vector<int> keys = ids_in(pv.bound);
  const std::vector<int> depth = depth_order(task, scores);
  AttentionShape shape{.queries = plan_operand(task, scores, 0, epilogue.rows(), depth, Transfer::CpAsync),
                       .keys = plan_operand(task, scores, 1, keys, depth, Transfer::CpAsync),
                       .values = plan_operand(task, pv, 1, epilogue.columns(), keys, Transfer::CpAsync),
                       .depth = padded_side(nest.extent(scores.bound)),
                       .columns = padded_side(nest.extent(pv.free & ~nest.outer())),
                       .key_count = task.points(pv.bound),
                       .instructions = instructions_of(nest, scoring(chain))};
  std::vector<AttentionPlan> plans = rank_plans(task, shape);
  if (plans.empty()) {
    // Lines along a few keys are mostly padding. With lines along the head, the widest fits every GPU.
    shape.keys = with_lines_along(nest, shape.keys, true, depth);
    shape.values = with_lines_along(nest, shape.values, false, epilogue.columns());
    plans = rank_plans(task, shape);
  }
  FUSILE_ASSERT(!plans.empty());
  const int schedules = std::min(kMostSchedules, static_cast<int>(plans.size()));
  const AttentionPlan& plan = plans[task.kernel.schedule % schedules];
  Part part{.kind = PartKind::Chain,
            .shared_bytes = plan.shared_bytes,
            .threads = plan.threads(),
            .cluster = plan.split_kv,
            .resident_blocks = plan.resident_blocks,
            .schedules = schedules,
            .headers = {"attention.cuh"}};
  AttentionWriter(task, chain, shape, plan, epilogue, part).write();
  return part;
}

}  // namespace fusile::cuda
