// The views, updates, reductions and contractions of the public graph builder.
#include "frontend/builder/graph_builder.h"
#include "frontend/kinds.h"
#include "ops/ops.h"

namespace fusile {
namespace {

using In = const BuilderCall&;

ops::Padding to_internal(In in, const Padding& padding) {
  if (padding.interior < 0) fail("interior padding cannot be negative, got {}", padding.interior);
  return {in(padding.low), in(padding.high), padding.interior};
}

/// A negative constant counts from the end.
Expr start_on(In in, const Value& x, i64 axis, const Size& start) {
  return in(start) + (start.as_constant().value_or(0) < 0 ? in(x).size(axis) : 0);
}

Value reduction(Reducer reducer, const Value& x, const Axes& axes, bool keepdims) {
  return BuilderCall::run(name_of(reducer), x, [&](In in) {
    const ops::Value reduced = ops::reduce(in(x), reducer, axes);
    return keepdims ? reduced : ops::squeeze(reduced, axes);
  });
}

}  // namespace

Value reshape(const Value& x, const std::vector<Size>& shape) {
  return BuilderCall::run("reshape", x, [&](In in) { return ops::reshape(in(x), in(shape)); });
}

Value transpose(const Value& x, const Axes& axes) {
  return BuilderCall::run("transpose", x, [&](In in) { return ops::transpose(in(x), axes); });
}

Value broadcast_to(const Value& x, const std::vector<Size>& shape) {
  return BuilderCall::run("broadcast_to", x, [&](In in) { return ops::broadcast_to(in(x), in(shape)); });
}

Value slice(const Value& x, i64 axis, const std::optional<Size>& start, const std::optional<Size>& stop, i64 step) {
  // Bounds beyond any size clamp to the ends.
  const i64 far_end = step > 0 ? kMaxSize + 1 : -kMaxSize - 1;
  return BuilderCall::run("slice", x, [&](In in) {
    return ops::slice(in(x), axis, in(start.value_or(-far_end)), in(stop.value_or(far_end)), step);
  });
}

Value narrow(const Value& x, i64 axis, const Size& start, const Size& length) {
  return BuilderCall::run("narrow", x,
                          [&](In in) { return ops::narrow(in(x), axis, start_on(in, x, axis, start), in(length)); });
}

Value pad(const Value& x, const std::vector<Padding>& padding, const Operand& fill) {
  return BuilderCall::run("pad", x, [&](In in) {
    std::vector<ops::Padding> amounts;
    amounts.reserve(padding.size());
    for (const Padding& amount : padding) amounts.push_back(to_internal(in, amount));
    return ops::pad(in(x), amounts, in(fill, x.dtype()));
  });
}

Value concat(const std::vector<Value>& parts, i64 axis) {
  if (parts.empty()) fail("concat: there is nothing to concatenate");
  return BuilderCall::run("concat", parts.front(), [&](In in) {
    std::vector<ops::Value> operands;
    operands.reserve(parts.size());
    for (const Value& part : parts) operands.push_back(in(part));
    return ops::concat(operands, axis);
  });
}

Value take(const Value& x, const Value& indices, i64 axis) {
  return BuilderCall::run("take", x, [&](In in) { return ops::take(in(x), in(indices), axis); });
}

Value take_along_axis(const Value& x, const Value& indices, i64 axis) {
  return BuilderCall::run("take_along_axis", x, [&](In in) { return ops::take_along_axis(in(x), in(indices), axis); });
}

Value gather_nd(const Value& x, const Value& indices) {
  return BuilderCall::run("gather_nd", x, [&](In in) { return ops::gather_nd(in(x), in(indices)); });
}

Value put(const Value& x, const Value& indices, const Operand& updates, i64 axis, Combining combining) {
  return BuilderCall::run("put", x, [&](In in) {
    return ops::put(in(x), in(indices), in(updates, x.dtype()), axis, reducer_of(combining));
  });
}

Value put_along_axis(const Value& x, const Value& indices, const Operand& updates, i64 axis, Combining combining) {
  return BuilderCall::run("put_along_axis", x, [&](In in) {
    return ops::put_along_axis(in(x), in(indices), in(updates, x.dtype()), axis, reducer_of(combining));
  });
}

Value scatter_nd(const Value& x, const Value& indices, const Operand& updates, const Axes& axes, Combining combining) {
  return BuilderCall::run("scatter_nd", x, [&](In in) {
    return ops::scatter_nd(in(x), in(indices), in(updates, x.dtype()), axes, reducer_of(combining));
  });
}

Value put_slice(const Value& x, const Value& updates, i64 axis, const Size& start, i64 step) {
  return BuilderCall::run("put_slice", x, [&](In in) {
    return ops::put_slice(in(x), in(updates), axis, start_on(in, x, axis, start), step);
  });
}

Value sum(const Value& x, const Axes& axes, bool keepdims) { return reduction(Reducer::Sum, x, axes, keepdims); }
Value prod(const Value& x, const Axes& axes, bool keepdims) { return reduction(Reducer::Product, x, axes, keepdims); }
Value max(const Value& x, const Axes& axes, bool keepdims) { return reduction(Reducer::Max, x, axes, keepdims); }
Value min(const Value& x, const Axes& axes, bool keepdims) { return reduction(Reducer::Min, x, axes, keepdims); }
Value argmax(const Value& x, i64 axis, bool keepdims) { return reduction(Reducer::ArgMax, x, {axis}, keepdims); }
Value argmin(const Value& x, i64 axis, bool keepdims) { return reduction(Reducer::ArgMin, x, {axis}, keepdims); }

Value mean(const Value& x, const Axes& axes, bool keepdims) {
  return BuilderCall::run("mean", x, [&](In in) {
    const ops::Value reduced = ops::mean(in(x), axes);
    return keepdims ? reduced : ops::squeeze(reduced, axes);
  });
}

Value cumsum(const Value& x, i64 axis) {
  return BuilderCall::run("cumsum", x, [&](In in) { return ops::cumulative(in(x), Reducer::Sum, axis); });
}

Value softmax(const Value& x, const Axes& axes) {
  return BuilderCall::run("softmax", x, [&](In in) { return ops::softmax(in(x), axes); });
}

Value log_softmax(const Value& x, const Axes& axes) {
  return BuilderCall::run("log_softmax", x, [&](In in) { return ops::log_softmax(in(x), axes); });
}

Value layer_norm(const Value& x, const Axes& axes, double epsilon) {
  return BuilderCall::run("layer_norm", x, [&](In in) { return ops::layer_norm(in(x), axes, {}, epsilon); });
}

Value rms_norm(const Value& x, const Axes& axes, double epsilon) {
  return BuilderCall::run("rms_norm", x, [&](In in) { return ops::rms_norm(in(x), axes, {}, epsilon); });
}

Value group_norm(const Value& x, i64 groups, double epsilon) {
  return BuilderCall::run("group_norm", x, [&](In in) { return ops::group_norm(in(x), groups, {}, epsilon); });
}

Value matmul(const Value& a, const Value& b) {
  return BuilderCall::run("matmul", a, [&](In in) { return ops::matmul(in(a), in(b)); });
}

Value dot_general(const Value& a, const Value& b, const AxisPairs& contracted, const AxisPairs& batch) {
  return BuilderCall::run("dot_general", a, [&](In in) {
    const ops::Value left = in(a);
    const ops::Value right = in(b);
    return ops::dot_general(left, right,
                            {.left_batch = ops::normalize_axes(batch.first, left.rank()),
                             .right_batch = ops::normalize_axes(batch.second, right.rank()),
                             .left_contracted = ops::normalize_axes(contracted.first, left.rank()),
                             .right_contracted = ops::normalize_axes(contracted.second, right.rank())});
  });
}

Value conv(const Value& x, const Value& weights, const Sliding& sliding, i64 groups) {
  return BuilderCall::run("conv", x, [&](In in) {
    return ops::convolution(in(x), in(weights), window_axes(sliding, in(x).rank() - 2, in), groups);
  });
}

Value conv_transpose(const Value& x, const Value& weights, const Sliding& sliding, i64 groups) {
  return BuilderCall::run("conv_transpose", x, [&](In in) {
    return ops::transposed_convolution(in(x), in(weights), window_axes(sliding, in(x).rank() - 2, in), groups);
  });
}

Value pool(const Value& x, Pooling kind, const std::vector<Size>& window, const Sliding& sliding, bool ceil_mode) {
  return BuilderCall::run("pool", x, [&](In in) {
    std::vector<ops::WindowAxis> axes = window_axes(sliding, std::ssize(window), in);
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      axes[axis].size = in(window[axis]);
      axes[axis].ceil_mode = ceil_mode;
    }
    return pool_as(kind, in(x), axes);
  });
}

}  // namespace fusile
