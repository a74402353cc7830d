#include "backend/gpu/costs/products.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "backend/gpu/costs/rows.h"
#include "backend/gpu/products/gemm.h"
#include "nest/constant_operands.h"
#include "nest/operands.h"
#include "nest/quantized_weights.h"
#include "nest/tile_reductions.h"
#include "support/error.h"

namespace fusile {
namespace {

// A computed operand is evaluated again for each tile of about this side.
constexpr double kSideOfTile = 128;
// The threads that share a row of the sums, and the most lanes that each has of it.
constexpr int kThreadsOfSumRow = 4;
constexpr int kLanesOfSums = 8;
// The operand of a tile's reductions is written to shared memory, and read in each of two passes.
constexpr double kInstructionsToStage = 3;
// The ranking knows how long a computed operand takes to move, but not its arithmetic, which few threads share.
constexpr double kSlowdownOfPrologue = 5;
// A store with more axes than the products is a serial loop, of one warpgroup, in steps of about four lanes.
constexpr double kCyclesOfFurtherElement = 1;
// A reduction along a tile's columns is a serial loop for each row, and takes room from the main loop. For each
// element.
constexpr double kCyclesToReduceAlongRow = 0.25;
// The tensor cores wait while an epilogue fetches a further tensor. Fitted to the gradients of norms, on an H200.
constexpr double kCyclesOfSummedByte = 0.15;
// Work that is a part of something larger takes so many steps for each start.
constexpr double kStepsOfEvaluation = 16;
// The threads of a GEMV prepare the left operand anew for about so many columns.
constexpr double kColumnsOfTeam = 8;
// A GEMV's threads keep their loads in flight only while they issue little else.
constexpr double kSlowdownOfMatvec = 1.5;
constexpr double kRegistersOfMatvec = 96;

/// They store the products of `stage` as they are.
std::vector<Store> plain_stores(const Nest& nest, const Stage& stage) {
  const Expr offset = (nest.flat_index(nest.outer()) * nest.extent(stage.axes)) + nest.flat_index(stage.axes);
  std::vector<Store> stores;
  stores.reserve(stage.results.size());
  for (const TermId id : stage.results) {
    stores.push_back({nest.stores.front().tensor, offset, id, nest.outer() | stage.axes});
  }
  return stores;
}

/// Evaluating `chores` once at each point of `axes`, with whole warps.
Demand demand_of_evaluating(const SizedNest& sized, const Machine& machine, IndexSet axes, int innermost,
                            const Chores& chores) {
  Dealing dealing{widest_course(sized, machine, sized.in_memory_order(axes, innermost), chores)};
  const double steps = sized.points(axes) / dealing.rows.lanes / sized.setting().target.lanes;
  dealing.turns = static_cast<int>(std::clamp(steps, 1.0, kStepsOfEvaluation));
  PassCounter counter(sized, machine, std::move(dealing));
  counter.add_pass({}, chores);
  return counter.demand();
}

/// The instructions to compute each element of an operand once.
double instructions_of_operand(const SizedNest& sized, const Machine& machine, const Term& product, int side,
                               const std::vector<bool>& given) {
  const Nest& nest = sized.nest();
  const Chores chores{.roots = {product.operands[side]}, .given = given};
  const IndexSet axes = nest.terms[product.operands[side]].free;
  if (side == 1 && find_quantized_weights(nest, product)) {
    return kInstructionsToDequantize * sized.points(axes) / sized.setting().target.lanes;
  }
  int innermost = -1;
  for (const TermId id : loads_of(sized, chores)) {
    for (const int axis : ids_in(nest.terms[id].free == axes ? axes : 0)) {
      if (sized.load(id).strides[axis] == 1) innermost = axis;
    }
  }
  return demand_of_evaluating(sized, machine, axes, innermost, chores).instructions;
}

double instructions_of_prologues(const SizedNest& sized, const Machine& machine, const Stage& stage) {
  const Nest& nest = sized.nest();
  double instructions = 0;
  for (const TermId id : stage.results) {
    const Term& product = nest.terms[id];
    for (const int side : {0, 1}) {
      if (is_copied(nest, product, side) || (side == 1 && is_packable(nest, product, sized.tensors()))) continue;
      const double tiles = std::ceil(sized.points(side == 0 ? stage.axes : nest.rows) / kSideOfTile);
      instructions += kSlowdownOfPrologue * tiles * instructions_of_operand(sized, machine, product, side, {});
    }
  }
  return instructions;
}

/// Those that the stores have beyond one for each of the products' results.
double further_elements(const SizedNest& sized, const Stage& stage, const std::vector<int>& stores) {
  const Nest& nest = sized.nest();
  double most = 0;
  for (const int store : stores) most = std::max(most, sized.points(nest.stores[store].axes));
  return std::max(most - sized.points(nest.outer() | stage.axes), 0.0);
}

/// The stores that follow the products of `stage`, and the other loops that those need, as the threads that hold the
/// sums do them.
Demand demand_of_epilogue(const SizedNest& sized, const Machine& machine, const Stage& stage,
                          const std::vector<int>& stores) {
  const Nest& nest = sized.nest();
  PassCounter counter(sized, machine, {.rows = {sized.in_memory_order(nest.outer())}, .team = {kThreadsOfSumRow}});
  std::vector<bool> given(nest.terms.size());
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) given[id] = nest.terms[id].is_loop();
  const auto add = [&](IndexSet axes, const Chores& chores) {
    Course columns = widest_course(sized, machine, sized.in_memory_order(axes & ~nest.outer()), chores);
    columns.lanes = std::min(columns.lanes, kLanesOfSums);
    counter.add_pass(columns, chores);
  };
  std::map<IndexSet, Chores> by_axes;
  const std::optional<TileReductions> reductions = find_tile_reductions(nest, sized.setting().target);
  for (const int store : stores) {
    // There is only one for each chunk.
    if (reductions && std::ranges::count(reductions->stores, store) > 0) continue;
    by_axes.try_emplace(nest.stores[store].axes, Chores{.given = given}).first->second.stores.push_back(store);
  }
  const bool presums = reductions && sized.setting().target.has_tma_and_wgmma && !reductions->column_sums.empty();
  for (const TermId id : presums ? reductions->column_sums : std::vector<TermId>()) {
    const Term& sum = nest.terms[id];
    by_axes.try_emplace(sum.free | sum.bound, Chores{.given = given}).first->second.roots.push_back(sum.operands[0]);
  }
  for (const auto& [axes, chores] : by_axes) add(axes, chores);
  const std::vector<bool> needed = needed_terms(nest, Work{.stores = stores}.roots(nest));
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    const Term& term = nest.terms[id];
    if (term.kind == TermKind::Reduce ? !presums
                                      : (term.is_loop() && needed[id] && std::ranges::count(stage.results, id) == 0)) {
      add(term.free | term.bound, {.roots = term.operands, .given = given});
    }
  }
  Demand demand = counter.demand();
  if (reductions) {
    const double warps = sized.points(nest.terms[reductions->operand].free) / sized.setting().target.lanes;
    const auto sums = static_cast<double>(reductions->column_sums.size());
    demand.instructions += (presums ? kInstructionsToPresum * sums : kInstructionsToStage) * warps;
  }
  return demand;
}

/// What an epilogue loads for its column sums alone.
double bytes_only_summed(const SizedNest& sized, const TileReductions& reductions, std::vector<int> stores) {
  const Nest& nest = sized.nest();
  std::erase_if(stores, [&](int store) { return std::ranges::count(reductions.stores, store) > 0; });
  const std::vector<bool> is_stored = needed_terms(nest, Work{.stores = stores}.roots(nest));
  const std::vector<bool> is_summed = needed_terms(nest, reductions.column_sums);
  double bytes = 0;
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    if (nest.terms[id].kind != TermKind::Load || !is_summed[id] || is_stored[id] || stores.empty()) continue;
    bytes += sized.points(nest.terms[id].free) * sized.load(id).element_bytes;
  }
  return bytes;
}

void add_work(Demand& demand, const Demand& work, double share) {
  demand.instructions += share * work.instructions;
  demand.l1_lines += share * work.l1_lines;
  demand.l2_bytes += share * work.l2_bytes;
}

}  // namespace

std::vector<Demand> demands_of_gemm(const SizedNest& sized, const Machine& machine, ScheduleCache& schedules,
                                    const Stage& stage, const std::vector<int>& stores) {
  const Demands& answer =
      schedules.ask(sized.nest(), plain_stores(sized.nest(), stage), sized.tensors(), sized.setting());
  FUSILE_ASSERT(std::holds_alternative<std::vector<Demand>>(answer));
  std::vector<Demand> parts = std::get<std::vector<Demand>>(answer);
  Demand further = demand_of_epilogue(sized, machine, stage, stores);
  further.instructions += instructions_of_prologues(sized, machine, stage);
  const double share = 1 / static_cast<double>(parts.size());
  double serial = kCyclesOfFurtherElement * further_elements(sized, stage, stores);
  const std::optional<TileReductions> reductions = find_tile_reductions(sized.nest(), sized.setting().target);
  if (reductions && (reductions->axes & sized.nest().rows) == 0) {
    serial += kCyclesToReduceAlongRow * sized.points(sized.nest().outer() | stage.axes);
  }
  if (reductions) serial += kCyclesOfSummedByte * bytes_only_summed(sized, *reductions, stores);
  for (Demand& part : parts) {
    add_work(part, further, share);
    part.ranked_cycles += share * serial / std::min<double>(part.blocks, sized.setting().target.workers);
  }
  return parts;
}

void add_further_stores(const SizedNest& sized, Demand& chain) {
  const Nest& nest = sized.nest();
  IndexSet axes = nest.outer();
  for (const Term& term : nest.terms) axes |= term.kind == TermKind::Contract ? term.free | term.bound : 0;
  for (const Store& store : nest.stores) {
    if (contains(axes, store.axes)) continue;
    chain.ranked_cycles += kCyclesOfFurtherElement * sized.points(store.axes) /
                           std::min<double>(chain.blocks, sized.setting().target.workers);
  }
}

void add_loads_of_scores(const SizedNest& sized, const Machine& machine, Demand& chain) {
  const Nest& nest = sized.nest();
  const IndexSet keys = std::ranges::find(nest.stages, StageKind::Contract, &Stage::kind)->axes;
  Chores chores;
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    const Term& term = nest.terms[id];
    if (term.kind == TermKind::Load && (term.free & keys) != 0 && contains(nest.outer() | keys, term.free)) {
      chores.roots.push_back(id);
    }
  }
  if (chores.roots.empty()) return;
  // A block has one point of the batch, however near its neighbours lie.
  std::vector<int> rows = sized.in_memory_order(nest.outer());
  std::ranges::stable_partition(rows, [&](int axis) { return contains(nest.batch, index_bit(axis)); });
  PassCounter counter(sized, machine, {.rows = {rows}, .team = {kThreadsOfSumRow}});
  Course course = widest_course(sized, machine, sized.in_memory_order(keys), chores);
  course.lanes = std::min(course.lanes, kLanesOfSums);
  counter.add_pass(course, chores);
  const Demand loads = counter.demand();
  chain.l1_lines += loads.l1_lines;
  // Its tiles leave it little of the L1 cache, so each line that it looks up brings a sector.
  chain.l2_bytes += std::max(loads.l2_bytes, loads.l1_lines * kSectorBytes);
}

Demand demand_of_matvec(const SizedNest& sized, const Machine& machine, const Stage& stage,
                        const std::vector<int>& stores) {
  const Nest& nest = sized.nest();
  const Target& target = sized.setting().target;
  const std::vector<bool> given = on_chip_before(nest, &stage - nest.stages.data());
  double preparing = 0;
  for (std::size_t position = 0; position < nest.stages.size(); ++position) {
    const Stage& statistics = nest.stages[position];
    if (statistics.kind != StageKind::Reduce) continue;
    preparing += demand_of_evaluating(sized, machine, nest.outer() | statistics.axes, statistics.lane_axis,
                                      chores_of(nest, position))
                     .instructions;
  }
  Demand demand{.blocks = std::min<double>(sized.points(nest.batch | stage.axes), target.workers),
                .registers = kRegistersOfMatvec};
  std::set<TermId> prepared;
  std::map<int, double> weights;
  for (const TermId id : stage.results) {
    const Term& product = nest.terms[id];
    if (prepared.insert(product.operands[0]).second) {
      preparing += instructions_of_operand(sized, machine, product, 0, given);
    }
    demand.instructions += instructions_of_operand(sized, machine, product, 1, given) +
                           (sized.points(product.free | product.bound) / target.lanes);
    for (const TermId load : loads_of(sized, {.roots = {product.operands[1]}})) {
      const Access& access = sized.load(load);
      weights[access.tensor] += sized.points(access.axes) * access.element_bytes;
    }
  }
  // No cache serves a second product that reads the same weights.
  for (const auto& [tensor, bytes] : weights) {
    demand.repeated_bytes += std::max(bytes - sized.tensor(tensor).bytes(sized.setting()), 0.0);
  }
  demand.instructions += preparing * std::max(sized.points(stage.axes) / kColumnsOfTeam, 1.0);
  add_work(demand,
           demand_of_evaluating(sized, machine, nest.stores[stores.front()].axes, -1,
                                {.stores = stores, .given = on_chip_before(nest, nest.stages.size())}),
           1);
  demand.instructions *= kSlowdownOfMatvec;
  return demand;
}

}  // namespace fusile
