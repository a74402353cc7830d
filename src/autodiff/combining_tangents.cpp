#include "autodiff/combining_tangents.h"

#include <functional>

#include "autodiff/values.h"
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

/// A kernel may hold a 16-bit float wider than another has stored it, and the two would not compare equal.
Value as_stored(Value x) { return is_half(x.dtype()) ? bitcast(bitcast(x, DType::Int16), x.dtype()) : x; }

/// Equal extremes share the derivative.
Value extreme_tangent(const Grouping& groups, const Values& x, Value y, const Values& t) {
  const DType wide = arithmetic_type(y.dtype());
  Values wins;
  for (std::size_t i = 0; i < x.size(); ++i) {
    wins.push_back(equal(as_stored(x[i]), groups.spread(as_stored(y), i)) | is_nan(x[i]));
  }
  const Value count = groups.combine_each(x.size(), Reducer::Sum, [&](std::size_t i) { return cast(wins[i], wide); });
  const Value total =
      groups.combine_each(x.size(), Reducer::Sum, [&](std::size_t i) { return where(wins[i], t[i], 0); });
  return total * cast(1 / maximum(count, 1), y.dtype());
}

/// Each element's slope is the product of the others. Zeros are kept out of the division; a single one among the
/// others stays a factor, which the second derivative needs.
Value product_tangent(const Grouping& groups, const Values& x, const Values& t) {
  const auto is_zero = [&](std::size_t i) { return cast(equal(x[i], 0), DType::Int32); };
  const auto if_zero = [&](std::size_t i) { return where(equal(x[i], 0), x[i], 0); };
  const auto nonzero = [&](std::size_t i) { return where(equal(x[i], 0), 1, x[i]); };
  const Value zeros = groups.combine_each(x.size(), Reducer::Sum, is_zero);
  const Value zero = groups.combine_each(x.size(), Reducer::Sum, if_zero);
  const Value rest = groups.combine_each(x.size(), Reducer::Product, nonzero);
  return groups.combine_each(x.size(), Reducer::Sum, [&](std::size_t i) {
    const Value other_zeros = groups.spread(zeros, i) - is_zero(i);
    const Value vanishing = where(equal(other_zeros, 1), groups.spread(zero, i) - if_zero(i), 0);
    return t[i] * (groups.spread(rest, i) / nonzero(i) * where(equal(other_zeros, 0), 1, vanishing));
  });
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
  Values operands = operands_of(y);
  std::ranges::copy(members, operands.begin());
  return with_operands(std::move(node), operands);
}

/// Each axis that has windows becomes two: the windows, and the places within one.
Value as_patches(Value x, const Window& window, const Shape& counts) {
  for (int axis = x.rank(); axis-- > 0;) {
    const Expr& size = window.sizes[axis];
    if (size == 1) {
      x = narrow(x, axis, 0, counts[axis], window.strides[axis]);
    } else if (window.dilations[axis] == 1 && (size == window.strides[axis] || counts[axis] == 1)) {
      Shape shape = x.shape();
      shape[axis] = size;
      shape.insert(shape.begin() + axis, counts[axis]);
      x = reshape(narrow(x, axis, 0, counts[axis] * size), shape);
    } else {
      Values places;
      for (i64 place = 0; place < x.sizes().pin(size); ++place) {
        const Value run = narrow(x, axis, place * window.dilations[axis], counts[axis], window.strides[axis]);
        places.push_back(expand_dims(run, {axis + 1}));
      }
      x = concat(places, axis + 1);
    }
  }
  return x;
}

Value window_tangent(Value y, Value x, Value t) {
  const Window window = (*y.graph)[y.id].get<Window>();
  const Shape counts = y.shape();
  Axes places;
  for (i64 axis = 0; axis < y.rank(); ++axis) {
    if (window.sizes[axis] != 1) places.push_back(axis + std::ssize(places) + 1);
  }
  const Value tangent = grouped_tangent(window.reducer, over_axes(places), {as_patches(x, window, counts)},
                                        expand_dims(y, places), {as_patches(t, window, counts)});
  return reshape(tangent, counts);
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
    case Op::WindowReduce: return window_tangent(y, x[0], t);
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
