#include "backend/gpu/rows/streamed_rows.h"

#include <algorithm>

#include "nest/rewrites/streamed_sums.h"
#include "nest/term_tests.h"
#include "support/dtype.h"

namespace fusile {
namespace {

/// Whether the term sums (x - max < 0 ? exp(x - max) : 0), as a log-softmax does to keep small weights.
bool sums_below(const Nest& nest, const Term& sum, const OnlineMax& online) {
  if (!reduces(sum, Reducer::Sum) || sum.bound != nest.terms[online.max].bound) return false;
  const Term& choice = nest.terms[sum.operands[0]];
  if (!applies(choice, Op::Select) || number_in(nest.terms[choice.operands[2]]) != 0) return false;
  const Term& test = nest.terms[choice.operands[0]];
  const Term& weight = nest.terms[choice.operands[1]];
  if (!applies(test, Op::Less) || number_in(nest.terms[test.operands[1]]) != 0) return false;
  const Term& gap = nest.terms[test.operands[0]];
  return applies(weight, Op::Exp) && weight.operands[0] == test.operands[0] && applies(gap, Op::Sub) &&
         gap.operands == std::vector{online.x, online.max};
}

OnlineMax online_max(const Nest& nest, const RunningMax& running) {
  OnlineMax online{running, nest.terms[running.max].operands.front()};
  for (const TermId sum : running.sums) {
    if (nest.terms[sum].operands.front() == running.weights) online.row_sum = sum;
  }
  for (TermId id = 0; online.row_sum != kNoTerm && id < std::ssize(nest.terms); ++id) {
    if (sums_below(nest, nest.terms[id], online)) online.sum_below = id;
  }
  return online;
}

}  // namespace

std::optional<StreamedRows> stream_rows(const Nest& nest) {
  const auto is_max = [](const Term& term) { return reduces(term, Reducer::Max) && is_float(term.dtype); };
  if (nest.count(TermKind::Contract) > 0 || std::ranges::none_of(nest.terms, is_max)) return std::nullopt;
  StreamedRows streamed{.nest = stream_sums(nest)};
  streamed.nest.lane_axis = nest.lane_axis;
  for (const Fold& fold : find_folds(streamed.nest)) {
    Stage stage{.kind = StageKind::Reduce, .axes = fold.axes, .results = fold.results};
    const auto alike = std::ranges::find(nest.stages, fold.axes, &Stage::axes);
    if (alike != nest.stages.end()) stage.lane_axis = alike->lane_axis;
    for (const OnlineMax& earlier : streamed.maxima) std::erase(stage.results, earlier.sum_below);
    for (const RunningMax& running : fold.running) {
      const TermId sum_below = streamed.maxima.emplace_back(online_max(streamed.nest, running)).sum_below;
      if (sum_below != kNoTerm) stage.results.push_back(sum_below);
    }
    if (!stage.results.empty()) streamed.nest.stages.push_back(std::move(stage));
  }
  if (streamed.maxima.empty()) return std::nullopt;
  std::ranges::copy_if(nest.stages, std::back_inserter(streamed.nest.stages),
                       [](const Stage& stage) { return stage.kind == StageKind::Store; });
  return streamed;
}

}  // namespace fusile
