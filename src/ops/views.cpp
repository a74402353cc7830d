#include "ops/views.h"

#include <algorithm>
#include <utility>

#include "symbolic/long_sizes.h"

namespace fusile::ops {
namespace {

Value view(Op op, Value x, Shape shape, Attributes attributes = {}) {
  return emit(
      *x.graph,
      {.op = op, .operands = {x.id}, .attributes = std::move(attributes), .type = {x.dtype(), std::move(shape)}});
}

Value reshape_exactly(Value x, Shape shape) { return shape == x.shape() ? x : view(Op::Reshape, x, std::move(shape)); }

/// Guards keep shapes simple, so that later sizes can be seen to be equal; without hints, only an expression will do.
Expr lesser(SizeEnv& sizes, const Expr& a, const Expr& b) {
  if (!sizes.has_hints()) return min(a, b);
  return provably_at_most(b, a) || !sizes.is_at_most(a, b) ? b : a;
}

Expr greater(SizeEnv& sizes, const Expr& a, const Expr& b) {
  if (!sizes.has_hints()) return max(a, b);
  return provably_at_most(a, b) || !sizes.is_at_most(b, a) ? b : a;
}

/// A slice's bound as a position: the upper one at most `lowest + size`, and the lower one at least `lowest`. Clamping
/// the other side as well would change no length, but would hide that x[1:] and x[:-1] are equally long.
Expr resolve_bound(SizeEnv& sizes, const Expr& bound, const Expr& size, i64 lowest, bool is_upper) {
  // Exporters write the extremes of int64 for "no bound", and arithmetic on those would overflow.
  if (bound.bounds().min >= kMaxSize) return size + lowest;
  if (bound.bounds().max < -kMaxSize) return lowest;
  if (sizes.is_at_most(0, bound)) return is_upper ? lesser(sizes, bound, size + lowest) : bound;
  return is_upper ? bound + size : greater(sizes, bound + size, lowest);
}

/// Splits `axis` in two, of which the one at `new_axis` repeats the other, and joins them again.
Value repeat_along(Value x, int axis, int new_axis, const Expr& repeats) {
  if (repeats == 1) return x;
  if (!x.sizes().may_be_at_most(0, repeats)) fail("cannot repeat {} times", x.sizes().describe(repeats));
  Shape joined = x.shape();
  Shape apart = joined;
  apart.insert(apart.begin() + new_axis, repeats);
  joined[axis] = joined[axis] * repeats;
  return reshape_exactly(broadcast_to(expand_dims(x, {new_axis}), apart), joined);
}

}  // namespace

Value reshape(Value x, Shape shape) {
  SizeEnv& sizes = x.sizes();
  const Shape given = shape;
  const auto refuse = [&] { fail("cannot reshape {} to {}", sizes.describe(x.shape()), sizes.describe(given)); };
  Expr* inferred = nullptr;
  for (Expr& size : shape) {
    size = sizes.simplify(size);
    if (sizes.may_be_at_most(0, size)) continue;
    if (inferred != nullptr || !sizes.is_equal(size, -1)) refuse();
    inferred = &size;
    size = 1;
  }
  const Expr count = product(x.shape());
  if (inferred != nullptr) {
    const Expr others = product(shape);
    if (sizes.is_equal(others, 0)) refuse();
    *inferred = exact_div(count, others).value_or(floor_div(count, others));
  }
  if (!sizes.is_equal(product(shape), count)) refuse();
  return reshape_exactly(x, std::move(shape));
}

Value squeeze(Value x, const Axes& axes) {
  const std::vector<int> dropped = normalize_axes(axes, x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(dropped, axis) == 0) {
      shape.push_back(x.size(axis));
    } else if (!x.sizes().is_equal(x.size(axis), 1)) {
      fail("cannot squeeze axis {} of {}: its size is not 1", axis, x.sizes().describe(x.shape()));
    }
  }
  return reshape_exactly(x, std::move(shape));
}

Value expand_dims(Value x, const Axes& axes) {
  std::vector<int> added = normalize_axes(axes, x.rank() + static_cast<int>(axes.size()));
  std::ranges::sort(added);
  Shape shape = x.shape();
  for (const int axis : added) shape.insert(shape.begin() + axis, 1);
  return reshape_exactly(x, std::move(shape));
}

Value align_at(Value x, int first_axis, int rank) {
  if (first_axis + x.rank() > rank) {
    fail("{} does not fit at axis {} of a tensor of rank {}", x.sizes().describe(x.shape()), first_axis, rank);
  }
  Shape shape(rank, 1);
  std::ranges::copy(x.shape(), shape.begin() + first_axis);
  return reshape_exactly(x, std::move(shape));
}

Value transpose(Value x, const Axes& permutation) {
  if (std::ssize(permutation) != x.rank()) {
    fail("a permutation of {} axes does not fit {}", permutation.size(), x.sizes().describe(x.shape()));
  }
  std::vector<int> axes = normalize_axes(permutation, x.rank());
  return std::ranges::is_sorted(axes) ? x : view(Op::Transpose, x, {}, Permutation{std::move(axes)});
}

Value move_axis(Value x, i64 from, i64 to) {
  const int moved = normalize_axis(from, x.rank());
  Axes permutation = axis_range(0, x.rank());
  permutation.erase(permutation.begin() + moved);
  permutation.insert(permutation.begin() + normalize_axis(to, x.rank()), moved);
  return transpose(x, permutation);
}

Shape broadcast_shapes(SizeEnv& sizes, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (std::size_t i = 0; i < shorter.size(); ++i) {
    Expr& size = result[result.size() - shorter.size() + i];
    size = sizes.simplify(size);
    const Expr other = sizes.simplify(shorter[i]);
    // Equality comes before "is it 1?", so that a batch of one shares its variant with larger batches.
    if (other == 1 || (size != 1 && sizes.is_equal(size, other))) continue;
    if (sizes.is_equal(size, 1)) {
      size = other;
    } else if (!sizes.is_equal(other, 1)) {
      fail("the shapes {} and {} do not broadcast", sizes.describe(a), sizes.describe(b));
    }
  }
  for (Expr& size : result) size = sizes.simplify(size);
  return result;
}

Value broadcast_to(Value x, const Shape& shape) {
  SizeEnv& sizes = x.sizes();
  Shape source = x.shape();
  const auto refuse = [&] { fail("cannot broadcast {} to {}", sizes.describe(x.shape()), sizes.describe(shape)); };
  if (source.size() > shape.size()) refuse();
  bool repeats = source.size() < shape.size();
  for (std::size_t i = 0; i < source.size(); ++i) {
    const Expr target = sizes.simplify(shape[shape.size() - source.size() + i]);
    if (source[i] == target || (source[i] != 1 && sizes.is_equal(source[i], target))) continue;
    if (!sizes.is_equal(source[i], 1)) refuse();
    source[i] = 1;
    repeats = true;
  }
  if (!repeats) return x;
  // The primitive repeats only an axis whose size is the constant 1, not one that a guard says is 1.
  const Shape& written = (*x.graph)[x.id].type.shape;
  const bool spelled_out = std::ranges::count(written, 1) == std::ranges::count(source, 1);
  return view(Op::Broadcast, spelled_out ? x : view(Op::Reshape, x, source), shape);
}

Value tile(Value x, const Shape& repeats) {
  if (std::ssize(repeats) != x.rank()) fail("expected {} repeat counts, got {}", x.rank(), repeats.size());
  for (int axis = 0; axis < x.rank(); ++axis) x = repeat_along(x, axis, axis, repeats[axis]);
  return x;
}

Value repeat(Value x, i64 axis, const Expr& repeats) {
  const int along = normalize_axis(axis, x.rank());
  return repeat_along(x, along, along + 1, repeats);
}

Value slice(Value x, i64 axis, const Expr& start, const Expr& stop, i64 step) {
  if (step == 0) fail("a slice's step cannot be 0");
  SizeEnv& sizes = x.sizes();
  step = std::clamp(step, -kMaxSize, kMaxSize);
  const i64 lowest = step > 0 ? 0 : -1;
  const Expr first = resolve_bound(sizes, sizes.simplify(start), x.size(axis), lowest, step < 0);
  const Expr last = resolve_bound(sizes, sizes.simplify(stop), x.size(axis), lowest, step > 0);
  const Expr span = step > 0 ? last - first : first - last;
  // The whole axis is not negative, even where its expression could be.
  const Expr length = ceil_div(span == x.size(axis) ? span : greater(sizes, span, 0), step > 0 ? step : -step);
  if (length == 0) return narrow(x, axis, 0, 0);
  return narrow(x, axis, first, length, length == 1 ? 1 : step);
}

Value narrow(Value x, i64 axis, const Expr& start, const Expr& length, i64 step) {
  const int along = normalize_axis(axis, x.rank());
  Shape shape = x.shape();
  if (start == 0 && step == 1 && length == shape[along]) return x;
  Strided strided{.starts = Shape(shape.size(), 0), .steps = std::vector<i64>(shape.size(), 1)};
  strided.starts[along] = start;
  strided.steps[along] = step;
  shape[along] = shortened(x.sizes(), length);
  return view(Op::Slice, x, std::move(shape), std::move(strided));
}

Value flip(Value x, i64 axis) {
  const Expr size = x.size(axis);
  return size.bounds().max <= 1 ? x : narrow(x, axis, size - 1, size, -1);
}

Value concat(const std::vector<Value>& parts, i64 axis) {
  if (parts.empty()) fail("there is nothing to concatenate");
  Node node{.op = Op::Concat, .attributes = Axis{normalize_axis(axis, parts.front().rank())}};
  for (const Value part : parts) node.operands.push_back(part.id);
  return parts.size() == 1 ? parts.front() : emit(*parts.front().graph, std::move(node));
}

std::vector<Value> split(Value x, i64 axis, const std::vector<Expr>& lengths) {
  SizeEnv& sizes = x.sizes();
  Expr total = 0;
  bool negative = false;
  for (const Expr& length : lengths) {
    negative |= !sizes.may_be_at_most(0, length);
    total = total + length;
  }
  if (negative || !sizes.is_equal(total, x.size(axis))) {
    fail("cannot split axis {} of {} into {}", axis, sizes.describe(x.shape()), sizes.describe(lengths));
  }
  std::vector<Value> parts;
  Expr start = 0;
  for (const Expr& length : lengths) {
    parts.push_back(narrow(x, axis, start, length));
    start = start + length;
  }
  return parts;
}

Value pad(Value x, const std::vector<Padding>& padding, Value fill) {
  if (std::ssize(padding) > x.rank()) fail("cannot pad {} axes of {}", padding.size(), x.sizes().describe(x.shape()));
  SizeEnv& sizes = x.sizes();
  const std::size_t first = x.rank() - padding.size();
  Shape padded = x.shape();
  Shape cropped = padded;
  Shape crop_starts(padded.size(), 0);
  Strided placement{.starts = crop_starts, .steps = std::vector<i64>(padded.size(), 1)};
  for (std::size_t axis = first; axis < padded.size(); ++axis) {
    const auto& [low, high, interior] = padding[axis - first];
    const Expr spread = padded[axis] + (max(padded[axis] - 1, 0) * interior);
    placement.starts[axis] = greater(sizes, low, 0);
    placement.steps[axis] = checked_add(interior, 1);
    padded[axis] = placement.starts[axis] + spread + greater(sizes, high, 0);
    crop_starts[axis] = placement.starts[axis] - low;
    cropped[axis] = low + spread + high;
    if (!sizes.may_be_at_most(0, cropped[axis])) {
      fail("the padding removes more than all of axis {} of {}", axis, sizes.describe(x.shape()));
    }
  }
  if (padded != x.shape()) {
    const NodeId scalar_fill = reshape(fill, {}).id;
    x = emit(*x.graph,
             {.op = Op::Pad, .operands = {x.id, scalar_fill}, .attributes = placement, .type = {x.dtype(), padded}});
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (cropped[axis] != padded[axis]) x = narrow(x, axis, crop_starts[axis], cropped[axis]);
  }
  return x;
}

}  // namespace fusile::ops
