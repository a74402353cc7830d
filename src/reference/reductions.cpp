#include "reference/reductions.h"

#include <type_traits>

#include "reference/arithmetic.h"
#include "reference/views.h"

namespace fusile::reference {
namespace {

/// Positions in a source, and for each the element that it reads.
struct Domain {
  Extents shape;
  Addressing source;
};

/// For each position of `domain`, combines the source's element into the one of the result that `to` addresses.
Tensor accumulate(Reducer reducer, const Tensor& source, const Domain& domain, const Addressing& to,
                  const Extents& shape) {
  Tensor result(source.dtype, shape);
  const Op combiner = combiner_of(reducer);
  std::visit(
      [&]<typename T>(std::vector<T>& totals) {
        const std::vector<T>& values = source.as<T>();
        std::ranges::fill(totals, std::get<T>(identity_of(reducer, source.dtype)));
        walk(domain.shape, to, domain.source,
             [&](i64 t, i64 s) { totals[t] = apply(combiner, source.dtype, totals[t], values[s]); });
      },
      result.elements);
  return result;
}

Tensor find_extreme(Reducer reducer, const Tensor& source, int axis, const Extents& shape) {
  Tensor result(DType::Int64, shape);
  std::vector<i64>& positions = result.as<i64>();
  const Addressing rows = row_major(source.shape);
  const i64 stride = rows.strides[axis];
  std::visit(
      [&]<typename T>(const std::vector<T>& values) {
        const auto holds = [&](Op op, T a, T b) { return apply(op, source.dtype, a, b) != 0; };
        const auto is_nan = [&](T value) { return holds(Op::NotEqual, value, value); };
        const auto beats = [&](T value, T best) {
          if (is_nan(value) || is_nan(best)) return !is_nan(best);
          return reducer == Reducer::ArgMax ? holds(Op::Less, best, value) : holds(Op::Less, value, best);
        };
        walk(shape, row_major(shape), rows, [&](i64 element, i64 row) {
          i64& best = positions[element];
          for (i64 i = 1; i < source.shape[axis]; ++i) {
            if (beats(values[row + (i * stride)], values[row + (best * stride)])) best = i;
          }
        });
      },
      source.elements);
  return result;
}

/// Every window over the last `sizes.size()` axes of `source`: the position within a window, and then the window's.
Domain windows_of(const Tensor& source, const Extents& sizes, const Extents& strides, const Extents& dilations,
                  std::span<const i64> counts) {
  const Extents dense = row_major(source.shape).strides;
  const std::size_t skipped = dense.size() - sizes.size();
  Domain domain;
  const auto add_axes = [&](std::span<const i64> extents, const Extents& steps) {
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      domain.shape.push_back(extents[axis]);
      domain.source.strides.push_back(extents[axis] > 1 ? steps[axis] * dense[skipped + axis] : 0);
    }
  };
  add_axes(sizes, dilations);
  add_axes(counts, strides);
  return domain;
}

struct MatrixSizes {
  i64 rows;
  i64 depth;
  i64 columns;
};

/// Which matrix of each tensor takes part, where a tensor is a row-major stack of matrices.
struct MatrixNumbers {
  i64 result;
  i64 left;
  i64 right;
};

void multiply_matrices(Tensor& result, const Tensor& left, const Tensor& right, MatrixSizes sizes,
                       MatrixNumbers numbers) {
  std::visit(
      [&]<typename T>(std::vector<T>& sums) {
        // Unsigned arithmetic wraps.
        using Number = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;
        const T* a = left.as<T>().data() + (numbers.left * sizes.rows * sizes.depth);
        const T* b = right.as<T>().data() + (numbers.right * sizes.depth * sizes.columns);
        T* c = sums.data() + (numbers.result * sizes.rows * sizes.columns);
        for (i64 row = 0; row < sizes.rows; ++row, c += sizes.columns) {
          for (i64 k = 0; k < sizes.depth; ++k) {
            const auto factor = static_cast<Number>(a[(row * sizes.depth) + k]);
            const T* b_row = b + (k * sizes.columns);
            for (i64 j = 0; j < sizes.columns; ++j) {
              c[j] = static_cast<T>(static_cast<Number>(c[j]) + (factor * static_cast<Number>(b_row[j])));
            }
          }
        }
      },
      result.elements);
}

std::vector<int> free_axes(const Tensor& factor, std::span<const int> batch, std::span<const int> contracted) {
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(factor.shape); ++axis) {
    if (std::ranges::count(batch, axis) + std::ranges::count(contracted, axis) == 0) axes.push_back(axis);
  }
  return axes;
}

i64 count_along(const Tensor& tensor, std::span<const int> axes) {
  i64 count = 1;
  for (const int axis : axes) count *= tensor.shape[axis];
  return count;
}

Tensor as_matrices(const Tensor& factor, std::vector<int> batch, std::span<const int> rows,
                   std::span<const int> columns) {
  batch.insert(batch.end(), rows.begin(), rows.end());
  batch.insert(batch.end(), columns.begin(), columns.end());
  return transpose(factor, batch);
}

}  // namespace

Tensor reduce(const Tensor& source, const Reduction& reduction, const Extents& shape) {
  if (finds_position(reduction.reducer)) return find_extreme(reduction.reducer, source, reduction.axes.front(), shape);
  Addressing to = row_major(shape);
  for (const int axis : reduction.axes) to.strides[axis] = 0;
  return accumulate(reduction.reducer, source, {source.shape, row_major(source.shape)}, to, shape);
}

Tensor scan(Tensor source, const Reduction& reduction) {
  const int axis = reduction.axes.front();
  const i64 stride = row_major(source.shape).strides[axis];
  std::visit(
      [&]<typename T>(std::vector<T>& values) {
        for (i64 i = 0; i < std::ssize(values); ++i) {
          if (i / stride % source.shape[axis] == 0) continue;
          values[i] = apply(combiner_of(reduction.reducer), source.dtype, values[i - stride], values[i]);
        }
      },
      source.elements);
  return source;
}

Tensor window_reduce(const Tensor& source, const Window& window, const Extents& sizes, const Extents& shape) {
  Addressing to = row_major(shape);
  to.strides.insert(to.strides.begin(), sizes.size(), 0);
  return accumulate(window.reducer, source, windows_of(source, sizes, window.strides, window.dilations, shape), to,
                    shape);
}

Tensor dot(const Tensor& left, const Tensor& right, const DotAxes& axes, const Extents& shape) {
  const std::vector<int> rows = free_axes(left, axes.left_batch, axes.left_contracted);
  const std::vector<int> columns = free_axes(right, axes.right_batch, axes.right_contracted);
  const Tensor a = as_matrices(left, axes.left_batch, rows, axes.left_contracted);
  const Tensor b = as_matrices(right, axes.right_batch, axes.right_contracted, columns);
  const MatrixSizes sizes{.rows = count_along(left, rows),
                          .depth = count_along(left, axes.left_contracted),
                          .columns = count_along(right, columns)};
  Tensor result(left.dtype, shape);
  const i64 batches = count_along(left, axes.left_batch);
  for (i64 n = 0; n < batches; ++n) multiply_matrices(result, a, b, sizes, {.result = n, .left = n, .right = n});
  return result;
}

Tensor grouped_dot(const Node& node, const Tensor& left, const Tensor& right, const Tensor& ends,
                   const Extents& shape) {
  const std::vector<i64>& bounds = ends.as<i64>();
  Tensor result(left.dtype, shape);
  if (count_of(shape) == 0 || count_of(left.shape) == 0) return result;
  if (!std::ranges::is_sorted(bounds) || bounds.front() < 0 || bounds.back() > left.shape[0]) {
    fail("\"{}\": {}", display_name(node), kBadEndsOfGroups);
  }
  if (sums_rows_of_groups(node)) {
    const MatrixSizes outer{.rows = shape[1], .depth = 1, .columns = shape[2]};
    for (i64 row = 0; row < bounds.back(); ++row) {
      const i64 group = std::ranges::upper_bound(bounds, row) - bounds.begin();
      multiply_matrices(result, left, right, outer, {.result = group, .left = row, .right = row});
    }
    return result;
  }
  const MatrixSizes sizes{.rows = 1, .depth = left.shape[1], .columns = shape[1]};
  for (i64 row = 0; row < shape[0]; ++row) {
    const i64 group = std::upper_bound(bounds.begin(), bounds.end() - 1, row) - bounds.begin();
    multiply_matrices(result, left, right, sizes, {.result = row, .left = row, .right = group});
  }
  return result;
}

// For one image and one group, the result is the weights, [outputs, channels × window], times the matrix of all
// windows, [channels × window, places].
Tensor convolution(const Tensor& image, const Tensor& weights, const ConvolutionSteps& steps, const Extents& shape) {
  const Extents window(weights.shape.begin() + 2, weights.shape.end());
  const std::span<const i64> places = std::span(shape).subspan(2);
  const i64 channels = weights.shape[1];
  const i64 plane = row_major(image.shape).strides[1];
  Domain patches = windows_of(image, window, steps.strides, steps.dilations, places);
  patches.shape.insert(patches.shape.begin(), channels);
  patches.source.strides.insert(patches.source.strides.begin(), plane);

  const MatrixSizes sizes{
      .rows = shape[1] / steps.groups, .depth = channels * count_of(window), .columns = count_of(places)};
  Tensor result(image.dtype, shape);
  for (i64 part = 0; part < shape[0] * steps.groups; ++part) {
    patches.source.offset = part * channels * plane;
    multiply_matrices(result, weights, read_strided(image, patches.source, patches.shape), sizes,
                      {.result = part, .left = part % steps.groups, .right = 0});
  }
  return result;
}

}  // namespace fusile::reference
