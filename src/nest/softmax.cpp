#include "nest/softmax.h"

#include <algorithm>
#include <ranges>

#include "nest/nest_builder.h"
#include "nest/rewrites/streamed_sums.h"

namespace fusile {

std::optional<AttentionTerms> find_attention(const Nest& nest) {
  if (nest.count(TermKind::Contract) != 2 || nest.count(TermKind::Reduce) == 0) return std::nullopt;
  const Term& pv = *std::ranges::find(nest.terms | std::views::reverse, TermKind::Contract, &Term::kind);
  const std::optional<Addend> addend = Factoring(nest).addend_of(pv);
  if (!addend || !addend->exponentials) return std::nullopt;

  Nest streamed = stream_sums(nest);
  std::vector<Fold> folds = find_folds(streamed);
  if (folds.size() != 1 || folds.front().running.size() != 1) return std::nullopt;
  Fold& fold = folds.front();
  if (fold.running.front().sums.size() + 1 != fold.results.size()) return std::nullopt;

  std::vector<bool> is_result(streamed.terms.size());
  for (const TermId id : fold.results) is_result[id] = true;
  for (const Store& store : streamed.stores) {
    const std::vector<bool> needed = needed_terms(streamed, terms_of(streamed, store), is_result);
    for (TermId id = 0; id < std::ssize(needed); ++id) {
      if (needed[id] && streamed.terms[id].is_loop()) return std::nullopt;
    }
  }
  return AttentionTerms{*addend->exponentials, std::move(streamed), std::move(fold)};
}

}  // namespace fusile
