#include "nest/folds.h"

#include <algorithm>
#include <limits>
#include <map>

#include "nest/factors.h"
#include "nest/term_tests.h"

namespace fusile {
namespace {

/// The max that a sum could follow, as `stream_sums` spells it.
std::optional<RunningMax> running_max_in(const Nest& nest, const Addend& addend) {
  if (!addend.exponentials || !addend.of_row.empty()) return std::nullopt;
  const auto [x, shift, max] = *addend.exponentials;
  const auto bounds = [&](const Term& term, Op op, double sign) {
    return applies(term, op) && number_in(nest.terms[term.operands[1]]) == sign * largest_shift(term.dtype);
  };
  const Term& clamp = nest.terms[shift];
  const bool is_own_shift = bounds(clamp, Op::Min, 1) && bounds(nest.terms[clamp.operands[0]], Op::Max, -1) &&
                            nest.terms[clamp.operands[0]].operands[0] == max;
  return is_own_shift ? std::optional(RunningMax{max, shift, addend.weights}) : std::nullopt;
}

void add_running_sum(Fold& fold, const RunningMax& running, TermId sum) {
  auto known = std::ranges::find(fold.running, running.max, &RunningMax::max);
  if (known == fold.running.end()) known = fold.running.insert(known, running);
  known->sums.push_back(sum);
}

}  // namespace

double largest_shift(DType dtype) {
  return dtype == DType::Float64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
}

std::vector<Fold> find_folds(const Nest& nest) {
  const Factoring factoring(nest);
  std::map<std::pair<int, IndexSet>, Fold> folds;
  // By term: the folds that must have run one after the other, and whether it needs any loop.
  std::vector<int> levels(nest.terms.size());
  std::vector<bool> loops(nest.terms.size());
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    const Term& term = nest.terms[id];
    loops[id] = term.is_loop();
    for (const TermId dependency : nest.dependencies(term)) {
      levels[id] = std::max(levels[id], levels[dependency]);
      loops[id] = loops[id] || loops[dependency];
    }
    const bool is_result = term.kind == TermKind::Contract
                               ? loops[term.operands[0]]
                               : term.kind == TermKind::Reduce && contains(nest.outer(), term.free);
    if (!is_result) continue;

    const std::optional<Addend> addend = factoring.addend_of(term);
    const std::optional<RunningMax> running = addend ? running_max_in(nest, *addend) : std::nullopt;
    const bool runs_along = running && contains(nest.outer(), nest.terms[running->max].free) &&
                            std::ranges::all_of(addend->of_element, [&](const LinearStep& scaling) {
                              return levels[factor_of(nest, scaling)] < levels[running->max];
                            });
    levels[id] = runs_along ? levels[running->max] : levels[id] + 1;
    Fold& fold = folds.try_emplace({levels[id], term.bound}, Fold{.axes = term.bound}).first->second;
    fold.results.push_back(id);
    if (runs_along) add_running_sum(fold, *running, id);
  }

  std::vector<Fold> ordered;
  ordered.reserve(folds.size());
  for (auto& [key, fold] : folds) ordered.push_back(std::move(fold));
  return ordered;
}

}  // namespace fusile
