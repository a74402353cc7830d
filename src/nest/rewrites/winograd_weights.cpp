#include "nest/rewrites/winograd_weights.h"

#include "nest/nest_builder.h"

namespace fusile {
namespace {

constexpr int kTaps = kWinogradWindow * kWinogradWindow;
// A filter's largest weight may be this share of its sum. Trained ones lie far below, and an identity above.
constexpr double kLargestShare = 0.25;
// Beyond this, transformed sums could overflow where the direct ones do not.
constexpr double kLargestSum = 1e15;

/// A nest that stores the grain of each filter, as [panel][column in panel]. The guard on the input weighs all
/// channels alike, so a filter is unfit if it is blind to some, as one made by hand often is, or if one weight rules.
Nest measure_filters(Term weight, const Expr& panels, const Expr& depth, int width) {
  constexpr DType kReal = DType::Float32;
  constexpr DType kBits = DType::Int32;
  NestBuilder terms;
  const Expr panel = terms.nest().variable(terms.add_variable(panels));
  const Expr column = terms.nest().variable(terms.add_variable(width));
  const Expr step = terms.nest().variable(terms.add_variable(depth));
  weight.index = (((panel * depth) + step) * width) + column;
  const TermId magnitude = terms.apply(Op::Abs, kReal, {terms.add(std::move(weight))});

  const auto reduce = [&](Reducer reducer, TermId x) {
    return terms.add({.kind = TermKind::Reduce,
                      .dtype = terms[x].dtype,
                      .operands = {x},
                      .reducer = reducer,
                      .bound = step.indices()});
  };
  const auto real = [&](double number) { return terms.literal(kReal, number); };
  const auto test = [&](Op op, TermId a, TermId b) { return terms.apply(op, DType::Bool, {a, b}); };
  const TermId sum = reduce(Reducer::Sum, magnitude);
  const TermId peak = reduce(Reducer::Max, magnitude);
  const TermId zeros = reduce(Reducer::Sum, terms.cast(test(Op::Equal, magnitude, real(0)), kReal));
  const TermId bits =
      terms.apply(Op::Or, kBits, {terms.apply(Op::Bitcast, kBits, {magnitude}), terms.literal(kBits, kCoarsestGrain)});
  const TermId lowest_bit = terms.apply(Op::And, kBits, {bits, terms.apply(Op::Neg, kBits, {bits})});

  TermId is_fit = test(Op::Less, peak, terms.apply(Op::Mul, kReal, {sum, real(kLargestShare)}));
  is_fit = terms.both(is_fit, test(Op::Less, sum, real(kLargestSum)));
  is_fit = terms.both(is_fit, test(Op::Less, zeros, real(kTaps)));
  // A filter of zeros gives zeros either way.
  const TermId unfit = terms.select(test(Op::Equal, sum, real(0)), real(1), real(kCoarsestGrain));
  const TermId grain = terms.select(is_fit, terms.cast(reduce(Reducer::Min, lowest_bit), kReal), unfit);

  Nest nest = std::move(terms.nest());
  nest.rows = panel.indices() | column.indices();
  nest.stores = {{.offset = (panel * width) + column, .value = grain, .axes = nest.rows}};
  return nest;
}

}  // namespace

Term winograd_weights(Term panels, const Expr& elements, const Expr& channels, Winograd algorithm, const Target& target,
                      const AddPacker& add_packer) {
  constexpr DType kWide = DType::Float64;  // So that each weight is rounded once.
  const int width = target.panel_width(panels.dtype);
  const Expr plane = channels * width;
  const Expr count = floor_div(elements, plane * kTaps);
  NestBuilder terms;
  const Expr panel = terms.nest().variable(terms.add_variable(count));
  const Expr channel = terms.nest().variable(terms.add_variable(channels));
  const Expr column = terms.nest().variable(terms.add_variable(width));
  const auto offset = [&](int planes, int number) {
    return (((panel * planes) + number) * plane) + (channel * width) + column;
  };
  const auto tap = [&](int number) {
    Term load = panels;
    load.index = offset(kTaps, number);
    return terms.add(std::move(load));
  };
  std::vector<Store> stores;
  const auto add_plane = [&](TermId value) {
    stores.push_back({.offset = offset(algorithm.planes(), static_cast<int>(stores.size())),
                      .value = terms.cast(value, panels.dtype),
                      .axes = panel.indices() | channel.indices() | column.indices()});
  };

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
  for (int element = 0; element < algorithm.patch_size(); ++element) {
    add_plane(weighted_sum(matrix[element % algorithm.patch_side()], [&](int x) {
      return weighted_sum(matrix[element / algorithm.patch_side()],
                          [&](int y) { return terms.cast(tap((y * kWinogradWindow) + x), kWide); });
    }));
  }
  for (int number = 0; number < kTaps; ++number) add_plane(tap(number));
  const int grains = add_packer(measure_filters(panels, count, channels * kTaps, width), count * width);
  add_plane(
      terms.add({.kind = TermKind::Load, .dtype = panels.dtype, .index = (panel * width) + column, .tensor = grains}));

  Nest packer = std::move(terms.nest());
  packer.rows = stores.front().axes;
  packer.stores = std::move(stores);
  panels.tensor = add_packer(std::move(packer), count * plane * algorithm.planes());
  return panels;
}

}  // namespace fusile
