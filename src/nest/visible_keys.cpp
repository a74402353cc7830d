#include "nest/visible_keys.h"

#include <algorithm>

#include "nest/shapes/softmax_chain.h"
#include "nest/term_tests.h"
#include "support/hash.h"

namespace fusile {
namespace {

constexpr int kSamples = 64;
// A tile that the mask cuts through is computed whole.
constexpr double kKeysInTile = 128;
constexpr double kHiddenLogit = -1e30;

/// From points that are spread over the nest, and are the same each time.
double share_that_holds(const Nest& nest, const Expr& condition, const Setting& setting) {
  std::vector<i64> point(nest.variables.size());
  int holding = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    for (const int axis : ids_in(condition.indices())) {
      const i64 extent = std::max<i64>(evaluate(nest.variables[axis].extent, setting.sizes), 1);
      point[axis] = static_cast<i64>(mix(mix(1, sample), axis) % extent);
    }
    holding += evaluate(condition, setting.sizes, point) >= 0 ? 1 : 0;
  }
  return static_cast<double>(holding) / kSamples;
}

}  // namespace

double visible_share(const Nest& nest, const Setting& setting) {
  const std::optional<SoftmaxChain> chain = find_softmax_chain(nest);
  if (!chain) return 1;
  const IndexSet keys = nest.terms[chain->pv].bound;
  const auto hides = [&](TermId id) { return number_in(nest.terms[id]).value_or(0) < kHiddenLogit; };
  double share = 1;
  for (const Term& term : nest.terms) {
    if (!applies(term, Op::Select) || hides(term.operands[1]) == hides(term.operands[2])) continue;
    const Term& condition = nest.terms[term.operands[0]];
    if (condition.kind != TermKind::Condition || condition.free != condition.index.indices()) continue;
    const double holding = share_that_holds(nest, condition.index, setting);
    share = std::min(share, hides(term.operands[2]) ? holding : 1 - holding);
  }
  return std::min(1.0, share + (kKeysInTile / setting.count(nest.extent(keys))));
}

}  // namespace fusile
