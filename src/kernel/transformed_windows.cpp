#include "kernel/transformed_windows.h"

#include "fusion/nest_builder.h"

namespace fusile {

Term transform_windows(Term panels, const Expr& elements, const Expr& channels, Winograd algorithm,
                       const Target& target, const AddPacker& add_packer) {
  constexpr int kTaps = kWinogradWindow * kWinogradWindow;
  constexpr DType kWide = DType::Float64;  // So that each weight is rounded once.
  const Expr plane = channels * target.panel_width(panels.dtype);
  const Expr count = floor_div(elements, plane * kTaps);
  NestBuilder terms;
  const Expr panel = terms.nest().variable(terms.add_variable(count));
  const Expr within = terms.nest().variable(terms.add_variable(plane));
  const auto offset = [&](int planes, int number) { return (((panel * planes) + number) * plane) + within; };

  const auto weighted_sum = [&](const std::vector<double>& weights, const auto& value) {
    TermId sum = kNoTerm;
    for (int i = 0; i < kWinogradWindow; ++i) {
      if (weights[i] == 0) continue;
      const TermId part = terms.apply(Op::Mul, kWide, {terms.literal(kWide, weights[i]), value(i)});
      sum = sum == kNoTerm ? part : terms.apply(Op::Add, kWide, {sum, part});
    }
    return sum;
  };
  const Winograd::Matrix matrix = algorithm.window_matrix();
  std::vector<Store> stores;
  for (int element = 0; element < algorithm.patch_size(); ++element) {
    const TermId value = weighted_sum(matrix[element % algorithm.patch_side()], [&](int x) {
      return weighted_sum(matrix[element / algorithm.patch_side()], [&](int y) {
        Term load = panels;
        load.index = offset(kTaps, (y * kWinogradWindow) + x);
        return terms.cast(terms.add(std::move(load)), kWide);
      });
    });
    stores.push_back({.offset = offset(algorithm.patch_size(), element),
                      .value = terms.cast(value, panels.dtype),
                      .axes = panel.indices() | within.indices()});
  }
  Nest packer = std::move(terms.nest());
  packer.rows = stores.front().axes;
  packer.stores = std::move(stores);
  panels.tensor = add_packer(std::move(packer), count * plane * algorithm.patch_size());
  return panels;
}

}  // namespace fusile
