#include "backend/gpu/chains/chain.h"

#include <algorithm>
#include <set>

#include "nest/axis_roles.h"
#include "nest/nest_builder.h"
#include "nest/rewrites/streamed_sums.h"

namespace fusile {
namespace {

// In instructions for each element. Beside 16-bit products, functions run on the special function unit.
constexpr int kCostOfFastFunction = 4;
constexpr int kCostOfLoad = 2;
constexpr int kCostOfPosition = 8;
constexpr int kCostOfStore = 8;

std::vector<TermId> loops_in_reach(const Nest& nest, std::span<const TermId> roots) {
  std::vector<TermId> loops;
  const std::vector<bool> reached = terms_in_reach(nest, roots, {});
  for (TermId id = 0; id < std::ssize(reached); ++id) {
    if (reached[id] && nest.terms[id].is_loop()) loops.push_back(id);
  }
  return loops;
}

std::vector<TermId> products_in_reach(const Nest& nest, std::span<const TermId> roots) {
  std::vector<TermId> products = loops_in_reach(nest, roots);
  std::erase_if(products, [&](TermId id) { return nest.terms[id].kind != TermKind::Contract; });
  return products;
}

int instructions_in(const Nest& nest, const ChainPass& pass) {
  const auto is_half_product = [](const Term& term) { return is_half(term.operand_dtype); };
  const bool has_shortcuts = std::ranges::any_of(nest.terms, is_half_product);
  int instructions = kCostOfStore * static_cast<int>(pass.stores.size());
  for (const TermId id : pass.fold.results) instructions += nest.terms[id].kind == TermKind::Reduce ? 1 : 0;
  const std::vector<bool> needed = terms_of(nest, pass.work(nest));
  for (TermId id = 0; id < std::ssize(needed); ++id) {
    const Term& term = nest.terms[id];
    if (!needed[id] || (term.free & pass.fold.axes) == 0) continue;
    if (term.kind == TermKind::Load) instructions += kCostOfLoad;
    if (term.kind == TermKind::Position) instructions += kCostOfPosition;
    if (term.kind != TermKind::Apply) continue;
    const bool is_fast = has_shortcuts || std::ranges::count(pass.fold.running, id, &RunningMax::weights) > 0;
    instructions += is_fast ? std::min(primitive(term.op).cost, kCostOfFastFunction) : primitive(term.op).cost;
  }
  return instructions;
}

class ChainFinder {
 public:
  explicit ChainFinder(const Task& task) : task_(task), base_{.nest = stream_sums(task.nest)}, nest_(base_.nest) {}

  std::vector<Chain> find() {
    const auto fits_a_pass = [&](const Term& term) {
      if (term.kind == TermKind::Contract) return term.dtype == DType::Float32;
      if (!term.is_loop()) return true;
      // The tiles' weights and sums have the precision of the products.
      return term.kind == TermKind::Reduce && term.dtype != DType::Float64 && contains(nest_.outer(), term.free);
    };
    if (!std::ranges::all_of(nest_.terms, fits_a_pass)) return {};
    for (Fold& fold : find_folds(nest_)) base_.passes.push_back({.fold = std::move(fold)});
    if (!group_stores()) return {};
    order_axes();

    std::vector<Chain> chains;
    const std::set<IndexSet> keys = narrow_keys();
    if (std::optional<Chain> chain = keys.empty() ? std::nullopt : with_streamed(keys)) chains.push_back(*chain);
    if (std::optional<Chain> chain = with_streamed({})) chains.push_back(*std::move(chain));
    return chains;
  }

 private:
  [[nodiscard]] bool is_wide(IndexSet set) const { return nest_.extent(set).bounds().max > kWidestHeld; }

  [[nodiscard]] bool is_result(TermId product) const { return holds_loop(nest_, nest_.terms[product].operands[0]); }

  [[nodiscard]] std::vector<TermId> products_along(IndexSet set) const {
    std::vector<TermId> products;
    for (TermId id = 0; id < std::ssize(nest_.terms); ++id) {
      if (nest_.terms[id].kind == TermKind::Contract && base_.columns_of(id) == set) products.push_back(id);
    }
    return products;
  }

  bool group_stores() {
    for (int position = 0; position < std::ssize(nest_.stores); ++position) {
      const Store& store = nest_.stores[position];
      const std::vector<TermId> products = products_in_reach(nest_, terms_of(nest_, store));
      const IndexSet set = products.empty() ? store.axes & ~nest_.outer() : base_.columns_of(products.front());
      if (!contains(store.axes, set | nest_.outer())) return false;
      (set == 0 ? row_stores_ : stores_[set]).push_back(position);
    }
    return true;
  }

  void order_axes() {
    const Task task{nest_, task_.kernel, task_.target, task_.typical_sizes, task_.machine};
    // Packed weights follow the order of the ids.
    for (const ChainPass& pass : base_.passes) base_.axes[pass.fold.axes].order = ids_in(pass.fold.axes);
    base_.axes[0] = {};
    base_.rows = ids_in(nest_.rows);
    for (const auto& [set, stores] : stores_) {
      const int contiguous = contiguous_axis(task, nest_.rows | set, {.stores = stores});
      base_.axes.try_emplace(set, ChainAxes{fusile::order_axes(set, contiguous)});
      base_.rows = fusile::order_axes(nest_.rows, contiguous);
    }
  }

  /// The sets that fit in registers, but might be better streamed, as a few keys of attention.
  [[nodiscard]] std::set<IndexSet> narrow_keys() const {
    std::set<IndexSet> keys;
    for (const ChainPass& pass : base_.passes) {
      const std::vector<TermId> products = products_along(pass.fold.axes);
      const bool are_scores = std::ranges::none_of(products, [&](TermId id) { return is_result(id); });
      if (!products.empty() && are_scores && !is_wide(pass.fold.axes)) keys.insert(pass.fold.axes);
    }
    return keys;
  }

  [[nodiscard]] std::optional<Chain> with_streamed(const std::set<IndexSet>& narrow) const {
    Chain chain = base_;
    const auto streams = [&](IndexSet set) { return is_wide(set) || narrow.contains(set); };
    for (auto& [set, axes] : chain.axes) {
      if (!streams(set)) continue;
      const auto sums_tiles = [&](TermId id) { return is_result(id) && streams(nest_.terms[id].bound); };
      axes.coverage = std::ranges::any_of(products_along(set), sums_tiles) ? Coverage::Divided : Coverage::Streamed;
      if (axes.coverage == Coverage::Streamed) continue;
      const auto is_folded = [own = set](const ChainPass& pass) { return pass.fold.axes == own; };
      if (stores_.size() > 1 || std::ranges::any_of(chain.passes, is_folded)) return std::nullopt;
    }
    place_stores(chain);

    for (ChainPass& pass : chain.passes) {
      pass.sources = products_in_reach(nest_, pass.work(nest_).roots(nest_));
      const auto is_at_hand = [&](TermId id) { return chain.columns_of(id) == pass.fold.axes; };
      if (!std::ranges::all_of(pass.sources, is_at_hand)) return std::nullopt;
      pass.instructions = instructions_in(nest_, pass);
      if (!chain.is_streamed(pass.fold.axes) || !pass.stores.empty() || pass.sources.empty()) continue;
      pass.masks = find_key_masks(nest_, pass.fold);
      pass.needs_a_tile = &pass != &chain.passes.front();
    }
    return chain;
  }

  /// A streamed store joins the last fold over its axes, if all that it needs is known by then.
  void place_stores(Chain& chain) const {
    const std::size_t folds = chain.passes.size();
    for (const bool streamed : {true, false}) {
      for (const auto& [set, stores] : stores_) {
        if (chain.is_streamed(set) != streamed) continue;
        std::size_t last = folds;
        for (std::size_t n = 0; n < folds && streamed; ++n) last = chain.passes[n].fold.axes == set ? n : last;
        const std::vector<bool> needed = needed_terms(nest_, Work{.stores = stores}.roots(nest_));
        const auto is_awaited = [&](const ChainPass& pass) {
          return std::ranges::any_of(pass.fold.results, [&](TermId id) { return needed[id]; });
        };
        const bool joins = last < folds && std::ranges::none_of(std::span(chain.passes).subspan(last), is_awaited);
        (joins ? chain.passes[last] : chain.passes.emplace_back(ChainPass{{set}})).stores = stores;
      }
    }
    if (row_stores_.empty()) return;
    if (chain.passes.size() == folds || chain.is_streamed(chain.passes.back().fold.axes)) chain.passes.emplace_back();
    chain.passes.back().row_stores = row_stores_;
  }

  const Task& task_;
  Chain base_;
  const Nest& nest_;
  std::map<IndexSet, std::vector<int>> stores_;
  std::vector<int> row_stores_;
};

}  // namespace

Work ChainPass::work(const Nest& nest) const {
  Work work{.stores = stores};
  for (const TermId id : sources) work.inputs[id] = {"", DType::Float32};
  for (const TermId id : fold.results) {
    const Term& result = nest.terms[id];
    for (const TermId operand :
         std::span(result.operands).first(result.kind == TermKind::Contract ? 1 : result.operands.size())) {
      work.outputs[operand] = {"", nest.terms[operand].dtype};
    }
  }
  return work;
}

int Chain::held_points(IndexSet set) const {
  return static_cast<int>(std::min<i64>(nest.extent(set).bounds().max, kWidestHeld));
}

Expr Chain::column_tiles() const {
  for (const auto& [set, covered] : axes) {
    if (covered.coverage == Coverage::Divided) return ceil_div(nest.extent(set), kWidestHeld);
  }
  return 1;
}

bool Chain::can_split() const {
  if (passes.size() != 2) return false;
  const ChainPass& keys = passes.front();
  const ChainPass& epilogue = passes.back();
  const auto is_float32 = [&](TermId id) { return nest.terms[id].dtype == DType::Float32; };
  const auto is_result = [&](TermId id) { return std::ranges::count(keys.fold.results, id) > 0; };
  return is_streamed(keys.fold.axes) && keys.stores.empty() && std::ranges::all_of(keys.fold.results, is_float32) &&
         !epilogue.sources.empty() && std::ranges::all_of(epilogue.sources, is_result);
}

bool is_chained(const Nest& nest) {
  if (nest.count(TermKind::Contract) == 0) return false;
  return std::ranges::any_of(nest.terms, [&](const Term& term) {
    return term.kind == TermKind::Contract ? holds_loop(nest, term.operands[0]) : term.is_loop();
  });
}

std::vector<Chain> find_chains(const Task& task) { return ChainFinder(task).find(); }

}  // namespace fusile
