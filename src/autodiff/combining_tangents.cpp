#include "autodiff/combining_tangents.h"

#include <functional>

#include "autodiff/values.h"
#include "autodiff/window_derivatives.h"
#include "ops/ops.h"

namespace fusile::autodiff {
namespace {

using ops::Axes;

/// How elements fall into the groups that are combined. They lie in one tensor or, for a scatter, in two.
struct Grouping {
  std::function<Value(const Values& members, Reducer)> combine;
  /// For each element of member tensor `i`, the value of its group.
  std::function<Value(Value per_group, std::size_t i)> spread;

  Value combine_each(std::size_t count, Reducer reducer, const std::function<Value(std::size_t)>& member) const {
    Values members;
    for (std::size_t i = 0; i < count; ++i) members.push_back(member(i));
    return combine(members, reducer);
  }
};

/// Equal extremes share the derivative.
Value extreme_tangent(const Grouping& groups, const Values& x, Value y, const Values& t) {
  const DType wide = arithmetic_type(y.dtype());
  Values wins;
  for (std::size_t i = 0; i < x.size(); ++i) wins.push_back(is_extreme(x[i], groups.spread(y, i)));
  const Value count = groups.combine_each(x.size(), Reducer::Sum, [&](std::size_t i) { return cast(wins[i], wide); });
  const Value total =
      groups.combine_each(x.size(), Reducer::Sum, [&](std::size_t i) { return where(wins[i], t[i], 0); });
  return total * cast(1 / maximum(count, 1), y.dtype());
}

/// Each element's slope is the product of the others. Zeros are kept out of the division; a single one among the
/// others stays a factor, which the second derivative needs.
Value product_tangent(const Grouping& groups, const Values& x, const Values& t) {
  const auto total = [&](const auto& term) { return groups.combine_each(x.size(), Reducer::Sum, term); };
  const auto at_zeros = [&](std::size_t i, Value term) { return where(equal(x[i], 0), term, 0); };
  const auto nonzero = [&](std::size_t i) { return widen(where(equal(x[i], 0), 1, x[i])); };
  const Value zeros = total([&](std::size_t i) { return cast(equal(x[i], 0), DType::Int32); });
  const Value zero = total([&](std::size_t i) { return at_zeros(i, widen(x[i])); });
  const Value of_zeros = total([&](std::size_t i) { return at_zeros(i, widen(t[i])); });
  const Value of_own = total([&](std::size_t i) { return at_zeros(i, widen(t[i]) * widen(x[i])); });
  const Value rest = groups.combine_each(x.size(), Reducer::Product, nonzero);
  // A tiny element is best divided out of the product, but windows overlap, and have no one product for it.
  const Value of_rest = total([&](std::size_t i) {
    const Value slope = (groups.spread ? groups.spread(rest, i) : scalar_like(rest, 1)) / nonzero(i);
    return where(equal(x[i], 0), 0, widen(t[i]) * slope);
  });
  const Value with_none = groups.spread ? of_rest : rest * of_rest;
  const Value with_two = where(equal(zeros, 2), rest * ((zero * of_zeros) - of_own), 0);
  const Value with_any = where(equal(zeros, 1), (rest * of_zeros) + (zero * with_none), with_two);
  return cast(where(equal(zeros, 0), with_none, with_any), x.front().dtype());
}

Value grouped_tangent(Reducer reducer, const Grouping& groups, const Values& x, Value y, const Values& t) {
  return reducer == Reducer::Product ? product_tangent(groups, x, t) : extreme_tangent(groups, x, y, t);
}

Grouping over_axes(const Axes& axes) {
  return {[axes](const Values& members, Reducer reducer) { return reduce(members.front(), reducer, axes); },
          [](Value per_group, std::size_t) { return per_group; }};
}

/// The node of `y` with other leading operands and another reducer.
Value combined_as(Value y, const Values& members, Reducer reducer) {
  Node node = (*y.graph)[y.id];
  if (auto* axes = std::get_if<GatherAxes>(&node.attributes)) axes->reducer = reducer;
  if (auto* reduction = std::get_if<Reduction>(&node.attributes)) reduction->reducer = reducer;
  if (auto* window = std::get_if<Window>(&node.attributes)) window->reducer = reducer;
  Values operands = operands_of(y);
  std::ranges::copy(members, operands.begin());
  return with_operands(std::move(node), operands);
}

/// That of a scan in rounds, each of which doubles the run that every element has taken in.
Value scan_tangent(Value x, Value t, Reducer reducer, int axis) {
  const Value start = alias(x);
  const Value identity = ops::scalar(*x.graph, x.dtype(), identity_of(reducer, x.dtype()));
  Value running = start;
  for (i64 reach = 1; !x.sizes().is_at_most(x.size(axis), reach); reach *= 2) {
    std::vector<ops::Padding> shift(x.rank());
    shift[axis] = {reach, -reach};
    running = binary(combiner_of(reducer), pad(running, shift, identity), running);
  }
  return push_forward({running}, {start}, {t}).front();
}

}  // namespace

Value combining_tangent(Value y, const Values& tangents) {
  const Node node = (*y.graph)[y.id];
  const Reducer reducer = reducer_of(node).value();
  const Values x = operands_of(y);
  const Value t = tangents.front();
  switch (node.op) {
    case Op::WindowReduce:
      if (reducer != Reducer::Product) return window_extreme_tangent(y, t);
      return product_tangent({std::bind_front(combined_as, y)}, {x[0]}, {t});
    case Op::Scan: return scan_tangent(x[0], t, reducer, node.get<Reduction>().axes.front());
    case Op::Segment: {
      const auto spread = [y](Value per_group, std::size_t) { return spread_over_segments(y, per_group); };
      return grouped_tangent(reducer, {std::bind_front(combined_as, y), spread}, {x[0]}, y, {t});
    }
    case Op::ScatterReduce: {
      const auto spread = [y](Value per_group, std::size_t i) {
        return i == 0 ? per_group : read_indexed(y, per_group);
      };
      return grouped_tangent(reducer, {std::bind_front(combined_as, y), spread}, {x[0], x[1]}, y, {t, tangents[1]});
    }
    default: {
      const std::vector<int>& axes = node.get<Reduction>().axes;
      return grouped_tangent(reducer, over_axes({axes.begin(), axes.end()}), {x[0]}, y, {t});
    }
  }
}

Value is_extreme(Value x, Value extreme) { return equal(x, extreme) | is_nan(x); }

Value spread_over_segments(Value segments, Value per_segment) {
  Graph& graph = *segments.graph;
  const int axis = graph[segments.id].get<Reduction>().axes.front();
  const Values in = operands_of(segments);
  // 0 before the first segment, and one more than their number after the last.
  const Value number = searchsorted(cast(in[1], DType::Int64), ops::iota(graph, {in[0].size(axis)}), /*right=*/true);
  std::vector<ops::Padding> margins(per_segment.rank());
  margins[axis] = {1, 1};
  return take(pad(per_segment, margins, scalar_like(per_segment, 0)), number, axis);
}

Value read_indexed(Value indexed, Value data) {
  const Node node = (*indexed.graph)[indexed.id];
  Values operands{data};
  for (const NodeId id : index_operands(node)) operands.push_back({indexed.graph, id});
  return with_operands({.op = Op::Gather, .attributes = GatherAxes{node.get<GatherAxes>().result_axes}}, operands);
}

}  // namespace fusile::autodiff
