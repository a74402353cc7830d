#include "backend/cpu/schedule.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/host.h"
#include "backend/cpu/loop_order.h"
#include "backend/cpu/products/right_operand.h"
#include "nest/key_masks.h"
#include "nest/nest_builder.h"
#include "nest/operands.h"
#include "nest/softmax.h"
#include "nest/stages.h"
#include "nest/term_tests.h"

namespace fusile::cpu {
namespace {

// With more rows, weights are dequantized once, into panels, and not again for each few rows.
constexpr i64 kMostQuantizedRows = 16;
// With a higher one, masked keys would often keep some weight.
constexpr double kHighestHiddenLogit = -1000;

class NestScheduler {
 public:
  NestScheduler(const Nest& nest, const Setting& setting)
      : nest_(nest),
        setting_(setting),
        streamed_(streamed_stage(nest)),
        has_products_(nest.count(TermKind::Contract) > 0) {}

  NestSchedule run() && {
    if (nest_.ragged) {
      schedule_.bounds = add_tile(TileUse::Bounds, nest_.ragged->end, nest_.batch);
      schedule_.find_bounds = add_routine({.kind = RoutineKind::FindBounds});
    }
    add_column_terms();
    std::optional<int> epilogue;
    for (int position = 0; position < std::ssize(nest_.stages); ++position) {
      const Stage& stage = nest_.stages[position];
      if (stage.kind == StageKind::Contract) {
        add_products(stage, position);
      } else if (stage.kind == StageKind::Transform) {
        add_transforms(stage, position);
      } else if (stage.kind == StageKind::Reduce) {
        add_reductions(stage, position);
      } else if (streamed_ && consumes(nest_, stage, nest_.stages[*streamed_])) {
        epilogue = position;
      } else {
        pending_.push_back(action_for(nest_, position, setting_));
      }
    }
    if (streamed_) {
      schedule_.row_stores = finish_pass();
      find_epilogue_matrices(nest_.stages[epilogue.value()]);
      schedule_.epilogue = add_routine(plan_epilogue(nest_, epilogue.value(), setting_));
    } else {
      schedule_.steps.push_back({.pass = finish_pass()});
    }
    schedule_.skipped_keys = find_skipped_keys();
    if (schedule_.skipped_keys) schedule_.routines[schedule_.steps[1].pass].ranged_axis = schedule_.skipped_keys->keys;
    if (nest_.lane_axis >= 0) {
      RoutinePlan& pass = schedule_.routines[schedule_.steps.front().pass];
      order_pass_across_rows(pass, nest_, setting_);
      if (!pass.transposition) schedule_.wide_lanes = wide_lanes_of(nest_, setting_);
    }
    add_sliding_window();
    return std::move(schedule_);
  }

 private:
  TileId add_tile(TileUse use, TermId term, IndexSet axes) {
    schedule_.tiles.push_back({use, term, axes, nest_.terms[term].dtype});
    return static_cast<TileId>(schedule_.tiles.size()) - 1;
  }

  RoutineId add_routine(RoutinePlan routine) {
    routine.readable = readable_;
    schedule_.routines.push_back(std::move(routine));
    return static_cast<RoutineId>(schedule_.routines.size()) - 1;
  }

  RoutineId finish_pass() {
    if (pending_.empty()) return kNone;
    const RoutineKind kind = nest_.lane_axis >= 0 ? RoutineKind::AcrossRows : RoutineKind::RowPass;
    const RoutineId pass = add_routine({.kind = kind, .actions = std::exchange(pending_, {})});
    readable_.insert(readable_.end(), written_.begin(), written_.end());
    written_.clear();
    return pass;
  }

  void find_epilogue_matrices(const Stage& stores) {
    if (nest_.rows == 0) return;
    const auto consider = [&](int buffer, DType dtype, const Expr& offset) {
      const auto row_stride = nest_.stride(offset, innermost(nest_.rows));
      if (!row_stride || *row_stride == 0 || bits_of(dtype) != bits_of(schedule_.products.back().dtype)) return;
      const Expr batch_stride = nest_.batch != 0 ? nest_.stride(offset, innermost(nest_.batch)).value_or(0) : 0;
      const Expr origin = offset - (nest_.flat_index(nest_.batch) * batch_stride) -
                          (nest_.flat_index(nest_.rows) * *row_stride) - nest_.flat_index(stores.axes);
      if (origin.indices() == 0) schedule_.epilogue_matrices.push_back({buffer, origin, *row_stride, batch_stride});
    };
    std::vector<TermId> values;
    for (const int position : stores.stores) {
      const Store& store = nest_.stores[position];
      consider(store.tensor, nest_.terms[store.value].dtype, store.offset);
      values.push_back(store.value);
    }
    const Product& last = schedule_.products.back();
    schedule_.epilogue_copies = last.bias_clamp && values == std::vector{last.bias_clamp->result} &&
                                schedule_.epilogue_matrices.size() == 1 && stores.axes == last.columns &&
                                mod(nest_.extent(last.columns), host().panel_width(last.dtype)) == 0;
    const std::vector<bool> needed = needed_terms(nest_, values, on_chip_before(nest_, *streamed_ + 1));
    for (TermId id = 0; id < std::ssize(nest_.terms); ++id) {
      const Term& term = nest_.terms[id];
      if (needed[id] && term.kind == TermKind::Load) consider(term.tensor, term.dtype, term.index);
    }
  }

  void add_column_terms() {
    RoutinePlan routine{.kind = RoutineKind::FillColumns};
    for (const TermId id : column_terms(nest_)) {
      const IndexSet axes = nest_.terms[id].free & ~nest_.batch;
      routine.actions.push_back({.fills = add_tile(TileUse::Columns, id, axes), .lane_axis = innermost(axes)});
    }
    if (routine.actions.empty()) return;
    schedule_.fill_columns = add_routine(routine);
    for (const Action& action : routine.actions) readable_.push_back(action.fills);
  }

  [[nodiscard]] bool is_needed_after_pass(TermId kept, int position) const {
    const auto products =
        std::ranges::find(nest_.stages.begin() + position, nest_.stages.end(), StageKind::Contract, &Stage::kind);
    std::vector<TermId> roots;
    for (const Stage& stage : std::span(products, nest_.stages.end())) {
      std::ranges::copy(stage.results, std::back_inserter(roots));
      for (const int store : stage.stores)
        std::ranges::copy(terms_of(nest_, nest_.stores[store]), std::back_inserter(roots));
    }
    std::vector<bool> given = on_chip_before(nest_, products - nest_.stages.begin());
    given[kept] = false;
    return needed_terms(nest_, roots, given)[kept];
  }

  std::optional<SkippedKeys> find_skipped_keys() {
    const std::optional<AttentionTerms> attention = find_attention(nest_);
    if (!attention || nest_.terms[attention->weights.x].dtype != DType::Float32) return std::nullopt;
    const std::optional<Mask>& mask = schedule_.products.front().mask;
    const Product& pv = schedule_.products.back();
    if (!mask || mask->masked != attention->weights.x || !std::has_single_bit(pv.depth) || pv.gemv != kNone) {
      return std::nullopt;
    }
    const std::vector<TermId>& choices = nest_.terms[mask->masked].operands;
    const std::optional<double> hidden =
        mask->matters == Mask::Matters::WhereAboveAbsorbing
            ? kAbsorbingAddend
            : number_in(nest_.terms[choices[mask->matters == Mask::Matters::WhereTrue ? 2 : 1]]);
    if (!hidden || *hidden > kHighestHiddenLogit) return std::nullopt;
    const auto row_maxima = std::ranges::find(schedule_.tiles, attention->weights.max, &Tile::term);
    SkippedKeys skipped{pv.depth, static_cast<TileId>(row_maxima - schedule_.tiles.begin()), *hidden};
    if (nest_.extent(pv.depth).bounds().max < kFewestKeysToBisect) return skipped;
    for (const Mask& condition : monotonic_conditions(nest_, pv.depth, *mask)) {
      skipped.bounds.push_back(static_cast<RoutineId>(schedule_.routines.size()));
      schedule_.routines.push_back({.kind = RoutineKind::FindLivePanels, .product = 0, .mask = condition});
    }
    return skipped;
  }

  /// Has the sums of a sliding window made ahead of the first pass.
  void add_sliding_window() {
    const std::optional<SlidingWindow> window = find_sliding_window(nest_);
    const RoutineId first = schedule_.steps.front().pass;
    if (!window || first == kNone) return;
    // The tile takes the rows in their order.
    const std::optional<Transposition>& transposition = schedule_.routines[first].transposition;
    if (transposition && !transposition->keeps_order) return;
    schedule_.window = window;
    schedule_.windows = add_tile(TileUse::Windows, window->sum, index_bit(window->lane_axis));
    schedule_.wide_lanes = 0;
    RoutinePlan& pass = schedule_.routines[first];
    pass.readable.push_back(schedule_.windows);
    if (nest_.stages.front().results == std::vector{window->sum}) pass.actions.erase(pass.actions.begin());
    schedule_.sum_windows = static_cast<RoutineId>(schedule_.routines.size());
    schedule_.routines.push_back({.kind = RoutineKind::SumWindows});
  }

  void add_reductions(const Stage& stage, int position) {
    pending_.push_back(action_for(nest_, position, setting_));
    for (const TermId kept : stage.kept) {
      written_.push_back(add_tile(TileUse::Rows, kept, stage.axes));
      schedule_.tiles.back().is_fleeting = !is_needed_after_pass(kept, position);
    }
    if (!has_products_) return;  // There is one pass, and the results stay in registers.
    for (const TermId result : stage.results) written_.push_back(add_tile(TileUse::Rows, result, 0));
  }

  void add_transforms(const Stage& stage, int position) {
    pending_.push_back({.stage = position, .lane_axis = stage.lane_axis});
    const auto bytes = [&](const Tile& tile) { return bytes_of(tile.dtype, nest_.extent(tile.axes).constant_part()); };
    for (const TermId id : stage.results) {
      const Tile bins{TileUse::Bins, id, stage.axes, complex_type(nest_.terms[id].dtype)};
      const Tile spare{TileUse::Spare, id, bins.axes, bins.dtype};
      const auto known = std::ranges::find(schedule_.tiles, TileUse::Spare, &Tile::use);
      if (known == schedule_.tiles.end()) {
        schedule_.tiles.push_back(spare);
      } else if (bytes(*known) < bytes(spare)) {
        *known = spare;
      }
      schedule_.tiles.push_back(bins);
    }
  }

  int best_lane_axis(TermId term, IndexSet outer, IndexSet axes, int position) const {
    Sweep sweep{.outer = outer, .inner = axes, .roots = {term}};
    choose_lane_axis(nest_, sweep, axes, on_chip_before(nest_, position), setting_);
    return sweep.lane_axis;
  }

  /// A load can be used where it lies if its innermost depth axis has a steady, forward step, and is never padded.
  bool locate_left(Product& product, const Term& left) const {
    if (left.kind != TermKind::Load) return false;
    const int run_axis = innermost(product.depth);
    const auto stride = nest_.stride(left.index, run_axis);
    product.is_padded = !left.operands.empty();
    if (!stride || stride->bounds().min < 0) return false;
    if (product.is_padded && contains(nest_.terms[left.operands.front()].free, index_bit(run_axis))) return false;
    const bool has_whole_words = *stride == 1 && exact_div(nest_.variables[run_axis].extent, product.steps_per_element);
    if (product.steps_per_element > 1 && !has_whole_words) return false;
    product.taps = product.depth & ~index_bit(run_axis);
    product.run_stride = *stride;
    // The run goes on where the next axis does, as from a pixel's colours to the next pixel's.
    const IndexSet padded = product.is_padded ? nest_.terms[left.operands.front()].free : 0;
    while (product.taps != 0 && product.steps_per_element == 1 && nest_.terms[product.term].winograd_side == 0) {
      const int next = innermost(product.taps);
      const Expr length = nest_.extent(product.depth & ~product.taps);
      if (contains(padded, index_bit(next)) || nest_.stride(left.index, next) != *stride * length) break;
      product.taps &= ~index_bit(next);
    }
    return true;
  }

  TileId left_tile(TermId left, IndexSet depth, int position) {
    const auto holds_left = [&](const Tile& tile) {
      return tile.use == TileUse::Rows && tile.term == left && tile.axes == depth;
    };
    if (const auto known = std::ranges::find_if(schedule_.tiles, holds_left); known != schedule_.tiles.end()) {
      return static_cast<TileId>(known - schedule_.tiles.begin());
    }
    const TileId tile = add_tile(TileUse::Rows, left, depth);
    pending_.push_back({.fills = tile, .lane_axis = best_lane_axis(left, nest_.outer(), depth, position)});
    return tile;
  }

  void plan_right(Product& product, int number, int position) {
    const Term& term = nest_.terms[product.term];
    const TermId right = term.operands[1];
    if (term.packed) {
      product.packed_buffer = nest_.terms[right].tensor;
      return;
    }
    product.panels = add_tile(TileUse::Panels, right, product.columns);
    // Only along the columns can a piece of several axes be packed.
    const bool needs_pieces =
        !std::has_single_bit(product.depth) && setting_.count(nest_.extent(product.depth)) > kDeepestWholeOperand;
    if (auto transposition =
            transposition_to_pack(nest_, term, on_chip_before(nest_, position), setting_, needs_pieces)) {
      product.packs_ranges = transposition->keeps_order;
      product.pack = add_routine({.kind = RoutineKind::PackAlongColumns,
                                  .product = number,
                                  .rows_inside = kTransposedPoints,
                                  .transposition = std::move(transposition)});
      return;
    }
    product.right_lane_axis = term.quantized || multiplies_bytes(term) || (needs_pieces && product.columns != 0)
                                  ? innermost(product.columns)
                                  : best_lane_axis(right, nest_.batch, product.depth | product.columns, position);
    const bool along_depth = contains(product.depth, index_bit(product.right_lane_axis));
    product.packs_ranges = !along_depth || std::has_single_bit(product.depth);
    if (along_depth) product.transposed = add_tile(TileUse::Transposed, right, product.depth);
    product.pack = add_routine({.kind = along_depth ? RoutineKind::PackAlongDepth : RoutineKind::PackAlongColumns,
                                .product = number,
                                .ranged_axis = along_depth && std::has_single_bit(product.depth) ? product.depth : 0});
  }

  void add_products(const Stage& stage, int position) {
    const bool is_streamed = streamed_ == static_cast<std::size_t>(position);
    const bool follows_mask =
        std::ranges::any_of(schedule_.products, [](const Product& p) { return p.mask.has_value(); });
    Step step;
    for (const TermId id : stage.results) {
      const Term& term = nest_.terms[id];
      const auto number = static_cast<int>(schedule_.products.size());
      Product product{.term = id, .dtype = term.dtype, .columns = stage.axes, .depth = term.bound};
      product.result = add_tile(is_streamed ? TileUse::Streamed : TileUse::Rows, id, stage.axes);
      product.steps_per_element = multiplies_bytes(term) ? 4 : 1;
      product.left_term = multiplies_bytes(term) ? operand_of(nest_, term, 0) : term.operands[0];
      // Skipping what a mask hides saves more.
      const bool is_masked = follows_mask || (!is_streamed && find_mask(nest_, id) && reduces_between_products(nest_));
      bool is_gemv = term.quantized && nest_.rows_per_batch().bounds().max <= kMostQuantizedRows;
      if (!term.quantized && !term.packed && !is_masked) {
        product.right_lane_axis = best_lane_axis(term.operands[1], nest_.batch, term.bound | stage.axes, position);
        is_gemv = !nest_.has_ragged_depth() && reads_in_place(nest_, term, product.right_lane_axis, setting_);
      }
      if (!is_gemv && locate_left(product, nest_.terms[product.left_term])) {
        product.locate = add_routine({.kind = RoutineKind::LocateRuns, .product = number});
      } else {
        product.is_padded = false;
        product.left = left_tile(product.left_term, term.bound, position);
        product.trims_zeros = follows_mask && is_float(term.dtype);
      }
      product.runs = add_tile(TileUse::Runs, term.operands[0], product.taps);
      if (is_gemv) {
        product.gemv = add_routine({.kind = RoutineKind::Gemv, .product = number});
      } else {
        plan_right(product, number, position);
      }
      if (term.winograd_side != 0) {
        FUSILE_ASSERT(is_streamed && product.locate != kNone);
        product.winograd = {term.winograd_side};
        product.patches = add_tile(TileUse::Patches, product.left_term, term.bound);
        product.sums = add_tile(TileUse::PatchSums, id, stage.axes);
      }
      if (!is_streamed && !is_gemv) product.mask = find_mask(nest_, id);
      // An addend is a bias, unless the product's results are weighed against each other for a further one.
      if (product.mask && product.mask->matters == Mask::Matters::WhereAboveAbsorbing &&
          !reduces_between_products(nest_)) {
        product.mask.reset();
      }
      if (product.mask) {
        product.live = add_tile(TileUse::LivePanels, product.mask->term, stage.axes);
        product.find_live =
            add_routine({.kind = RoutineKind::FindLivePanels, .product = number, .mask = *product.mask});
      }
      const bool has_register_tile = !is_gemv && term.winograd_side == 0;
      if (has_register_tile && !product.mask) product.bias_clamp = find_bias_clamp(nest_, id, stage.axes);
      if (product.bias_clamp) schedule_.tiles[product.result].term = product.bias_clamp->result;
      schedule_.products.push_back(product);
      step.products.push_back(number);
    }
    step.pass = finish_pass();
    for (const int number : step.products) readable_.push_back(schedule_.products[number].result);
    schedule_.steps.push_back(std::move(step));
  }

  const Nest& nest_;
  const Setting& setting_;
  std::optional<std::size_t> streamed_;
  bool has_products_;
  NestSchedule schedule_;
  /// The pass being gathered, and the tiles that it will leave readable.
  std::vector<Action> pending_;
  std::vector<TileId> written_;
  std::vector<TileId> readable_;
};

}  // namespace

NestSchedule schedule_nest(const Nest& nest, const Setting& setting) { return NestScheduler(nest, setting).run(); }

}  // namespace fusile::cpu
