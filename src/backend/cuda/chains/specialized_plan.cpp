#include "backend/cuda/chains/specialized_plan.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cuda/chains/key_range.h"
#include "backend/cuda/products/prefetch.h"
#include "backend/cuda/products/wgmma.h"
#include "backend/gpu/costs/demand.h"
#include "nest/term_tests.h"
#include "nest/visible_keys.h"

namespace fusile::cuda {

namespace {

// Two consumers have a choice: a producer with only 24 registers may spill, so it is kept for those that need the rest.
constexpr auto kCrews =
    std::to_array<Crew>({{2, 1, 40, 232, 200}, {2, 1, 24, 240, 240}, {3, 1, 32, 160, 150}, {1, 2, 40, 216, 200}});
constexpr std::array kKeysOfStep{64, 96, 128};
// For the barriers and the ranges.
constexpr int kControlBytes = 512;
// What a consumer needs besides its tiles.
constexpr int kConsumerWorkingRegisters = 30;

// The estimate is in cycles of one multiprocessor. It is fitted to some hundred tilings of attention, of its backward
// pass and of MLPs, on an H200, whose clock falls while the tensor cores are busy.
constexpr double kProductsOfCycle = 1350;
constexpr double kStagedBytesPerCycle = 49;
// For an instruction of a warp among others and on its own, and the same for the waits and votes of a step.
constexpr double kCyclesOfSharedIssue = 1.5;
constexpr double kCyclesOfLoneIssue = 3.5;
constexpr double kCyclesOfStep = 220;
// Of its own products, what a consumer waits for.
constexpr double kAwaitedShare = 0.35;
constexpr double kAwaitedShareWithOverlap = 0.15;
// For each score of a tile that a mask cuts through.
constexpr double kInstructionsOfMask = 3;
// For each tile of rows: its first scores and last sums overlap nothing, nor does any load that a consumer makes.
constexpr double kCyclesOfRowTile = 1900;
constexpr double kCyclesOfOwnLoad = 1500;
// A whole tile that it loads in fragments, as for Σ O ⊙ dO, comes a sector at a time.
constexpr double kOwnLoadsOfTile = 1;
constexpr double kCyclesOfOuterInstruction = 0.32;
constexpr double kCyclesToFillRings = 6000;
// The producer waits for the values of each tile's keys, mostly from the L2 cache.
constexpr double kCyclesOfKeyLoad = 600;

/// The terms along the keys alone that hold a load, and that work for each row reads. Nothing if some load differs
/// both from row to row and from key to key.
std::optional<std::vector<TermId>> find_key_values(const Nest& nest, const ChainPass& pass) {
  const Work work = pass.work(nest);
  const std::vector<bool> needed = terms_of(nest, work);
  const auto is_along = [&](TermId id, IndexSet axes) { return (nest.terms[id].free & axes) != 0; };
  std::vector<bool> holds_load(nest.terms.size());
  std::vector<bool> is_read(nest.terms.size());
  for (const auto& [id, lanes] : work.outputs) is_read[id] = true;
  for (TermId id = 0; id < std::ssize(needed); ++id) {
    if (!needed[id] || work.inputs.contains(id) || !is_along(id, pass.fold.axes)) continue;
    const Term& term = nest.terms[id];
    const bool is_of_row = is_along(id, nest.rows);
    if (term.kind == TermKind::Load && is_of_row) return std::nullopt;
    holds_load[id] = term.kind == TermKind::Load;
    for (const TermId operand : nest.dependencies(term)) {
      if (holds_load[operand]) (is_of_row ? is_read[operand] : holds_load[id]) = true;
    }
  }
  std::vector<TermId> values;
  for (TermId id = 0; id < std::ssize(needed); ++id) {
    if (holds_load[id] && is_read[id]) values.push_back(id);
  }
  return values;
}

/// A consumer's instructions for each score, in a tile that `has_masks` or needs none.
double instructions_for_score(const Nest& nest, const ChainPass& pass, bool has_masks) {
  // The table of primitives has what they cost a CPU. A function's instructions here are about in proportion.
  constexpr double kShareOfFunction = 0.15;
  // Two values are rounded at a time.
  constexpr double kCostOfRounding = 0.5;
  double instructions = 0;
  for (const TermId id : pass.fold.results)
    instructions += nest.terms[id].kind == TermKind::Reduce ? 1 : kCostOfRounding;
  const std::vector<bool> needed = terms_of(nest, pass.work(nest));
  for (TermId id = 0; id < std::ssize(needed); ++id) {
    const Term& term = nest.terms[id];
    if (!needed[id] || (term.free & pass.fold.axes) == 0 || (term.free & nest.rows) == 0 || term.is_loop()) continue;
    if (!has_masks && (term.dtype == DType::Bool || applies(term, Op::Select))) continue;
    const double cost = term.kind == TermKind::Apply ? kShareOfFunction * primitive(term.op).cost : 0;
    instructions += applies(term, Op::Cast) ? kCostOfRounding : std::max(cost, 1.0);
  }
  return instructions;
}

class SpecializedRanker {
 public:
  SpecializedRanker(const Task& task, const Chain& chain, const SpecializedChain& special)
      : task_(task), nest_(chain.nest), special_(special), operands_(*special.operands), pass_(*special.pass) {
    Work of_key;
    for (const TermId id : special.key_values) of_key.outputs[id] = {};
    for_key_ = instructions_of(nest_, of_key);
    for (const ChainPass& pass : chain.passes) {
      if (&pass == &pass_) continue;
      outer_instructions_ += pass.instructions * operands_.side_of(pass.fold.axes, 0) / 2.0;
      const std::vector<TermId> loads = plain_loads(nest_, pass.work(nest_), nest_.outer() | pass.fold.axes);
      const auto fills_tile = [&](TermId id) { return contains(nest_.terms[id].free, nest_.rows | pass.fold.axes); };
      own_loads_ +=
          loads.empty() ? 0 : 1 + (kOwnLoadsOfTile * static_cast<double>(std::ranges::count_if(loads, fills_tile)));
    }
    for (const auto& [id, link] : operands_.links()) {
      if (!link.left || link.left->transfer == Transfer::Tma) continue;
      // What is computed takes a trip to memory for each 32 steps of the depth or so.
      const bool is_computed = link.left->transfer == Transfer::Compute;
      own_loads_ += is_computed ? std::ceil(operands_.depth_of(link, 0) / 32.0) : 1;
    }
  }

  /// Those of a consumer's thread.
  [[nodiscard]] int registers_of(int keys, bool overlaps) const {
    int kept = 0;
    int scores = 0;
    int packed = 0;
    for (const auto& [id, link] : operands_.links()) {
      const int sums = operands_.side_of(link.columns, keys) / 2;
      const int left = link.left ? 0 : operands_.depth_of(link, keys) / 4;
      kept += link.sums_keys() ? sums : left;
      scores += link.sums_keys() ? 0 : sums;
      packed += link.sums_keys() ? left : 0;
    }
    return kConsumerWorkingRegisters + kept + (overlaps ? scores + packed : std::max(scores, packed));
  }

  /// Works out the shared memory that a plan takes from its crew and keys. False if it does not fit.
  bool fit(SpecializedPlan& plan) const {
    plan.live_rows = plan.rows();
    plan.skips_tiles = looks_for_masked_tiles(task_, pass_, plan.keys(), 1);
    for (const auto& [id, link] : operands_.links()) {
      if (!link.left) continue;
      (link.left->transfer == Transfer::Tma ? plan.left_bytes : plan.own_left_bytes) +=
          operands_.left_bytes(link, plan.rows());
    }
    for (const auto& [id, twin] : operands_.staged(pass_)) {
      const Link& link = operands_.links().at(id);
      if (!twin) (link.sums_keys() ? plan.sum_bytes : plan.score_bytes) += operands_.right_bytes(link, plan.keys());
    }
    for (const TermId id : special_.key_values) plan.value_bytes += bytes_of_key_values(nest_, id, plan.keys());

    const auto fits = [&] {
      plan.shared_bytes = plan.own_left_bytes + (plan.left_slots * plan.left_bytes) + kControlBytes +
                          (plan.stages * (plan.score_bytes + plan.sum_bytes)) + (plan.value_slots * plan.value_bytes);
      return resident_blocks(task_.target, plan.threads(), 1, plan.shared_bytes) >= plan.resident_blocks;
    };
    // What room there is goes to these, in this order.
    for (int* const slots : {&plan.stages, &plan.value_slots, &plan.left_slots, &plan.stages, &plan.value_slots}) {
      ++*slots;
      if (!fits()) --*slots;
    }
    // Two stages would both be in use, with none on its way.
    return fits() && (plan.stages > 2 || !plan.overlaps || !special_.shares_tiles);
  }

  void estimate(SpecializedPlan& plan) const {
    const double tiles = task_.points(nest_.batch) * std::ceil(task_.points(nest_.rows) / plan.rows());
    const double turns = std::ceil(tiles / task_.target.workers / plan.resident_blocks);
    const double all = std::ceil(task_.points(pass_.fold.axes) / plan.keys());
    const double mean = visible_tiles(task_, pass_, plan.skips_tiles ? share_ : 1, plan.rows(), plan.keys());
    // Long and short tiles of rows come in pairs, but the last may be a long one.
    const double steps = ((turns - 1) * mean) + (std::fmod(turns, 2) == 0 ? mean : std::min(all, 2 * mean));

    const double masks = plan.skips_tiles ? static_cast<double>(pass_.masks.size()) : 0;
    const double each_turn = kCyclesOfRowTile + (kCyclesOfOwnLoad * own_loads_) +
                             (kCyclesOfOuterInstruction * outer_instructions_ * plan.crew.in_multiprocessor()) +
                             (kCyclesOfLoneIssue * kInstructionsOfMask * masks * plan.rows() / 2);
    plan.cycles = kCyclesToFillRings + (turns * each_turn) + (steps * cycles_of_step(plan));
  }

 private:
  [[nodiscard]] double cycles_of_step(const SpecializedPlan& plan) const {
    double multiplying = 0;
    double instructions = (plan.skips_tiles ? for_plain_score_ : for_masked_score_) * plan.keys() / 2;
    for (const auto& [id, link] : operands_.links()) {
      const double columns = operands_.side_of(link.columns, plan.keys());
      multiplying += kWgmmaRows * columns * operands_.depth_of(link, plan.keys()) / kProductsOfCycle;
      if (link.sums_keys() && !pass_.fold.running.empty()) instructions += columns / 2;
    }
    const int consumers = plan.crew.in_multiprocessor();
    const double producing = special_.key_values.empty()
                                 ? 0
                                 : kCyclesOfKeyLoad + (kCyclesOfLoneIssue * for_key_ * plan.keys() / kWarpThreads);
    const double awaited = plan.overlaps ? kAwaitedShareWithOverlap : kAwaitedShare;
    return overlapped({producing, consumers * multiplying,
                       consumers * (kCyclesOfStep + (kCyclesOfSharedIssue * instructions)),
                       kCyclesOfStep + (kCyclesOfLoneIssue * instructions) + (awaited * multiplying),
                       plan.resident_blocks * (plan.score_bytes + plan.sum_bytes) / kStagedBytesPerCycle});
  }

  const Task& task_;
  const Nest& nest_;
  const SpecializedChain& special_;
  const ChainOperands& operands_;
  const ChainPass& pass_;
  double share_ = share_of_visible_keys(nest_, pass_.fold.axes, pass_.masks, {task_.target, task_.typical_sizes});
  double for_plain_score_ = instructions_for_score(nest_, pass_, false);
  double for_masked_score_ = instructions_for_score(nest_, pass_, true);
  double for_key_ = 0;
  /// Of a consumer's thread for each tile of rows, outside the streamed pass: instructions, and trips to memory.
  double outer_instructions_ = 0;
  double own_loads_ = 0;
};

}  // namespace

std::optional<SpecializedChain> specialize(const Task& task, const Chain& chain) {
  const Nest& nest = chain.nest;
  const auto streams = [&](const ChainPass& pass) { return chain.is_streamed(pass.fold.axes); };
  // With fewer rows, the warps had better share the keys.
  if (!task.target.has_tma_and_wgmma || task.kernel.nests.size() > 1 || 2 * task.points(nest.rows) < kWgmmaRows ||
      std::ranges::count_if(chain.passes, streams) != 1 || chain.column_tiles() != 1) {
    return std::nullopt;
  }
  const ChainPass& pass = *std::ranges::find_if(chain.passes, streams);
  // A single warp searches the masks, which would take too long if it had to look at each score.
  const auto is_quick = [&](const KeyMask& found) { return shape_of(nest, pass.fold.axes, found) != MaskShape::Any; };
  const auto is_suitable = [&](const Term& term) {
    return term.kind != TermKind::Contract ||
           (is_half(term.operand_dtype) && ((term.free | term.bound) & pass.fold.axes) != 0);
  };
  // Stores and loads for each score need the wide runs that only reordered keys give.
  std::optional<std::vector<TermId>> values = find_key_values(nest, pass);
  if (!values || !pass.stores.empty() || pass.sources.empty() || !std::ranges::all_of(pass.masks, is_quick) ||
      !std::ranges::all_of(nest.terms, is_suitable)) {
    return std::nullopt;
  }

  const auto operands = std::make_shared<const ChainOperands>(task, chain, Transfer::Tma);
  for (const auto& [id, link] : operands->links()) {
    if (link.right.transfer != Transfer::Tma || (link.left && !link.left->along_depth)) return std::nullopt;
  }
  const auto has_twin = [](const StagedTile& tile) { return tile.twin.has_value(); };
  return SpecializedChain{operands, &pass, *std::move(values), std::ranges::any_of(operands->staged(pass), has_twin)};
}

int bytes_of_key_values(const Nest& nest, TermId id, int keys) {
  return static_cast<int>(bytes_of(nest.terms[id].dtype, keys));
}

std::vector<SpecializedPlan> specialized_plans(const Task& task, const Chain& chain, const SpecializedChain& special) {
  const SpecializedRanker ranker(task, chain, special);
  std::vector<SpecializedPlan> plans;
  for (const int keys : kKeysOfStep) {
    for (const int consumers : {2, 3, 1}) {
      for (const bool overlaps : {true, false}) {
        const auto* const crew = std::ranges::find_if(kCrews, [&](const Crew& one) {
          return one.consumers == consumers && ranker.registers_of(keys, overlaps) <= one.most_counted_registers;
        });
        if (crew == kCrews.end()) continue;
        const ChainPlan shape{
            .row_warps = consumers * kWarpsInGroup, .warp_keys = keys, .resident_blocks = crew->blocks};
        SpecializedPlan plan{shape, *crew, overlaps};
        if (!ranker.fit(plan)) continue;
        ranker.estimate(plan);
        plans.push_back(plan);
      }
    }
  }
  return plans;
}

}  // namespace fusile::cuda
