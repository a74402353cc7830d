#include "ops/patches.h"

#include "ops/ops.h"
#include "ops/sampling.h"

namespace fusile::ops {
namespace {

Expr window_count(const WindowAxis& axis, const Expr& size) {
  return floor_div(axis.padding.low + size + axis.padding.high - axis.span(), axis.stride) + 1;
}

Value times(Value x, const Expr& factor) { return x * from_size(*x.graph, factor); }

/// The position of each window's first element, which may lie in the padding.
Value window_starts(Value numbers, const WindowAxis& axis) {
  return times(numbers, axis.stride) - from_size(*numbers.graph, axis.padding.low);
}

Shape sizes_of(const std::vector<WindowAxis>& window) {
  Shape sizes;
  for (const WindowAxis& axis : window) sizes.push_back(axis.size);
  return sizes;
}

/// For the flat `numbers` of elements of a box, their coordinates along one axis.
Value coordinate_of(Value numbers, const Shape& box, std::size_t axis) {
  Graph& graph = *numbers.graph;
  return binary(Op::Rem, numbers / from_size(graph, product(std::span(box).subspan(axis + 1))),
                from_size(graph, box[axis]));
}

Expr divided(Value x, const Expr& size, const Expr& parts, std::string_view what) {
  if (!x.sizes().is_at_most(1, parts) || !x.sizes().is_equal(mod(size, parts), 0)) {
    fail("{} does not divide into {} {}", x.sizes().describe(x.shape()), x.sizes().describe(parts), what);
  }
  return floor_div(size, parts);
}

}  // namespace

Value max_pool_positions(Value x, const std::vector<WindowAxis>& window, bool column_major) {
  Graph& graph = *x.graph;
  const Shape shape = x.shape();
  const Shape box = sizes_of(window);
  const Shape pooled = pool(x, Reducer::Max, window).shape();
  // An element in the padding stands for the nearest of its window that is not.
  const auto position_of = [&](Value elements, std::size_t axis) {
    const WindowAxis& along = window[axis];
    const Value start =
        window_starts(align_at(iota(graph, {pooled[axis + 2]}), static_cast<int>(axis) + 2, x.rank() + 1), along);
    const Value dilation = from_size(graph, along.dilation);
    const Value last = from_size(graph, shape[axis + 2] - 1);
    const Value step = clip(coordinate_of(elements, box, axis), (maximum(-start, 0) + dilation - 1) / dilation,
                            (last - start) / dilation);
    return clip(start + (step * dilation), 0, last);
  };
  const auto flat = [&](Value elements, bool is_reversed) {
    Value position = reshape(iota(graph, {shape[0] * shape[1]}), {shape[0], shape[1]});
    position = align_at(position, 0, x.rank() + 1);
    for (std::size_t i = 0; i < window.size(); ++i) {
      const std::size_t axis = is_reversed ? window.size() - 1 - i : i;
      position = times(position, shape[axis + 2]) + position_of(elements, axis);
    }
    return position;
  };
  const Value candidates = take(reshape(x, {product(shape)}), flat(iota(graph, {product(box)}), false), 0);
  return squeeze(flat(reduce(candidates, Reducer::ArgMax, {-1}), column_major), {-1});
}

Value fold_patches(Value patches, const Shape& sizes, const std::vector<WindowAxis>& window) {
  Graph& graph = *patches.graph;
  if (patches.rank() != 3)
    fail("expected [N, C × window elements, windows], got {}", graph.sizes().describe(patches.shape()));
  const Shape box = sizes_of(window);
  const Expr channels = divided(patches, patches.size(1), product(box), "window elements");
  Shape shape{patches.size(0) * channels};
  shape.insert(shape.end(), box.begin(), box.end());
  for (std::size_t axis = 0; axis < window.size(); ++axis) shape.push_back(window_count(window[axis], sizes[axis]));
  Value x = reshape(patches, shape);
  // One axis at a time, each position gathers from the windows that cover it.
  for (i64 axis = 0; axis < std::ssize(window); ++axis) {
    const WindowAxis& along = window[axis];
    const i64 windows_axis = axis - std::ssize(window);
    const Value distance = align_at(arange(graph, along.padding.low, along.padding.low + sizes[axis]),
                                    x.rank() + static_cast<int>(windows_axis), x.rank()) -
                           times(align_at(iota(graph, {along.size}), 1, x.rank()), along.dilation);
    const Value number = clip(distance / from_size(graph, along.stride), 0, from_size(graph, x.size(windows_axis) - 1));
    shape = x.shape();
    shape[x.rank() + windows_axis] = sizes[axis];
    const Value parts = take_along_axis(x, broadcast_to(number, shape), windows_axis);
    x = squeeze(sum(where(equal(times(number, along.stride), distance), parts, 0), {1}), {1});
  }
  shape = {patches.size(0), channels};
  shape.insert(shape.end(), sizes.begin(), sizes.end());
  return reshape(x, shape);
}

Value deformable_convolution(Value x, Value weights, const std::vector<WindowAxis>& window, i64 groups,
                             const Deformation& deformation) {
  Graph& graph = *x.graph;
  const Shape box = sizes_of(window);
  const Expr batch = x.size(0);
  Shape result;
  for (i64 axis = 0; axis < std::ssize(window); ++axis) result.push_back(window_count(window[axis], x.size(axis + 2)));
  const Expr elements = product(box);
  const Expr places = product(result);
  // Each group of channels that moves as one is an image of its own.
  Shape images = x.shape();
  images[1] = divided(x, images[1], deformation.groups, "groups of offsets");
  images[0] = batch * deformation.groups;
  const auto per_element = [&](Value given, const Expr& count, std::string_view what) {
    Shape expected{batch, elements * count * deformation.groups};
    expected.insert(expected.end(), result.begin(), result.end());
    if (!graph.sizes().is_equal(given.shape(), expected)) {
      fail("the {} must have the shape {}, got {}", what, graph.sizes().describe(expected),
           graph.sizes().describe(given.shape()));
    }
    return reshape(widen(given), {images[0], elements, count, places});
  };
  const Value offsets = per_element(deformation.offsets, std::ssize(window), "offsets");
  std::vector<std::vector<Tap>> taps;
  for (i64 axis = 0; axis < std::ssize(window); ++axis) {
    const Value regular = window_starts(coordinate_of(iota(graph, {places}), result, axis), window[axis]) +
                          times(coordinate_of(iota(graph, {elements, 1, 1}), box, axis), window[axis].dilation);
    const Value position = cast(regular, offsets.dtype()) + narrow(offsets, 2, axis, 1);
    taps.push_back(taps_around(position, x.size(axis + 2), Interpolation::Linear));
  }
  Value patches = sample(reshape(x, images), iota(graph, {images[0], 1, 1, 1}), taps);
  if (deformation.mask) patches = patches * expand_dims(per_element(*deformation.mask, 1, "mask"), {-1});

  // The patches are the channels of a convolution over single positions.
  Shape columns{batch, x.size(1) * elements};
  columns.insert(columns.end(), result.begin(), result.end());
  Shape filters(weights.rank(), 1);
  filters[0] = weights.size(0);
  filters[1] = weights.size(1) * elements;
  return convolution(reshape(cast(move_axis(patches, -1, 1), x.dtype()), columns), reshape(weights, filters),
                     std::vector<WindowAxis>(window.size()), groups);
}

}  // namespace fusile::ops
