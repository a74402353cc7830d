// Softmax and the norms.
#include "frontend/onnx/operators.h"
#include "ops/ops.h"

namespace fusile::onnx {
namespace {

using namespace ops;

double epsilon_of(Call& call) { return call.real("epsilon", 1e-5F); }
DType stash_type_of(Call& call) { return call.dtype("stash_type", DType::Float32); }
Affine affine_of(const Call& call) { return {call.input(1), call.optional_input(2)}; }

Axes axes_from(Call& call, i64 default_axis) {
  const int rank = call.input(0).rank();
  return axis_range(normalize_axis(call.integer("axis", default_axis), rank), rank);
}

/// Exporters write a group norm as this, on an image whose groups are flattened. Unflattened, it can keep its layout.
Value import_instance_norm(Call& call) {
  Value x = call.input(0);
  const Shape shape = x.shape();
  if (const Node& view = (*x.graph)[x.id]; view.op == Op::Reshape && x.rank() == 3) {
    const Value image{x.graph, view.operands.front()};
    Shape grouped = image.shape();
    const bool is_image = image.rank() > 2 && image.rank() < kMaxRank && grouped[0] == shape[0];
    if (const auto channels = is_image && shape[1].bounds().min > 0 ? exact_div(grouped[1], shape[1]) : std::nullopt) {
      grouped[1] = *channels;
      grouped.insert(grouped.begin() + 1, shape[1]);
      x = reshape(image, grouped);
    }
  }
  return reshape(instance_norm(x, affine_of(call), epsilon_of(call)), shape);
}

/// Before opset 13, these operators flatten everything from the axis on into one row.
Axes row_axes(Call& call) { return call.opset() < 13 ? axes_from(call, 1) : Axes{call.integer("axis", -1)}; }

/// The first input in a type at least as wide as the one that the model asks statistics to be taken in.
Value stashed_input(Call& call) {
  return stash_type_of(call) == DType::Float64 ? cast(call.input(0), DType::Float64) : call.input(0);
}

Value import_hardmax(Call& call) {
  const Value x = call.input(0);
  const Axes axes = row_axes(call);
  const int axis = normalize_axis(axes.front(), x.rank());
  Shape shape = x.shape();
  const Expr length = product(std::span(shape).subspan(axis, axes.size()));
  shape.insert(shape.erase(shape.begin() + axis, shape.begin() + axis + std::ssize(axes)), length);
  const Value winners = reduce(reshape(x, shape), Reducer::ArgMax, {axis});
  return reshape(cast(equal(iota(call.graph(), shape, axis), winners), x.dtype()), x.shape());
}

Values import_layer_norm(Call& call) {
  const Value x = stashed_input(call);
  const Axes axes = axes_from(call, -1);
  const double epsilon = epsilon_of(call);
  const Value y = cast(layer_norm(x, axes, affine_of(call), epsilon), call.input(0).dtype());
  if (!call.is_output_used(1) && !call.is_output_used(2)) return {y};
  const DType stash_type = stash_type_of(call);
  const Moments statistics = moments(x, axes);
  return {y, cast(statistics.mean, stash_type), cast(1 / sqrt(statistics.variance + epsilon), stash_type)};
}

Value import_rms_norm(Call& call) {
  const Value y = rms_norm(stashed_input(call), axes_from(call, -1), affine_of(call), epsilon_of(call));
  return cast(y, call.input(1).dtype());
}

Value import_group_norm(Call& call) {
  const Value x = stashed_input(call);
  const i64 groups = call.integer("num_groups");
  // Opset 18 has a scale and a bias for each group, and later ones for each channel.
  const Expr repeats = call.opset() < 21 ? floor_div(x.size(1), groups) : 1;
  const Affine affine{repeat(call.input(1), 0, repeats), repeat(call.input(2), 0, repeats)};
  return cast(group_norm(x, groups, affine, epsilon_of(call)), call.input(0).dtype());
}

Values import_batch_norm(Call& call) {
  const Value given = call.input(0);
  const double momentum = call.real("momentum", 0.9F);
  const bool trains = call.opset() < 14 ? call.output_count() > 1 : call.flag("training_mode");
  // Without `spatial`, each element of an image is a channel. A vector has one channel.
  Value x = given.rank() == 1 ? expand_dims(given, {1}) : given;
  if (!call.flag("spatial", true)) x = reshape(x, {x.size(0), -1});
  const auto vector = [&](std::size_t position) {
    return reshape(call.input(position), {product(call.input(position).shape())});
  };
  const auto normalized = [&](Value mean, Value variance) {
    return reshape(batch_norm(x, mean, variance, {vector(1), vector(2)}, epsilon_of(call)), given.shape());
  };
  if (!trains) return {normalized(vector(3), vector(4))};

  Axes others = axis_range(1, x.rank());
  others.front() = 0;
  const Moments statistics = moments(x, others);
  const auto running = [&](std::size_t position, Value current) {
    const Value old = call.input(position);
    return cast((cast(old, current.dtype()) * momentum) + (reshape(current, old.shape()) * (1 - momentum)),
                old.dtype());
  };
  return {normalized(squeeze(statistics.mean, others), squeeze(statistics.variance, others)),
          running(3, statistics.mean), running(4, statistics.variance)};
}

Value import_lp_norm(Call& call) {
  const Value x = widen(call.input(0));
  const Axes axes{call.integer("axis", -1)};
  const i64 order = call.integer("p", 2);
  if (order != 1 && order != 2) fail("p = {} is not supported; it may be 1, 2", order);
  const Value norm = order == 1 ? sum(abs(x), axes) : sqrt(sum(square(x), axes));
  return cast(x / where(equal(norm, 0), 1, norm), call.input(0).dtype());
}

Value import_mean_variance_norm(Call& call) {
  const Value x = call.input(0);
  const Axes axes = call.integers("axes", Axes{0, 2, 3});
  const Moments statistics = moments(x, axes.empty() ? axis_range(0, x.rank()) : axes);
  return cast(statistics.centred / (sqrt(statistics.variance) + call.real("epsilon", 1e-9F)), x.dtype());
}

Value import_local_response_norm(Call& call) {
  const Value x = widen(call.input(0));
  const i64 size = call.integer("size");
  if (size < 1 || x.rank() < 2) fail("a window of {} channels does not fit {}", size, x.sizes().describe(x.shape()));
  std::vector<WindowAxis> window(x.rank() - 1);
  window.front() = {.size = size, .padding = {(size - 1) / 2, size / 2}};
  const Value energy = pool(square(x), Reducer::Sum, window) * (call.real("alpha", 1e-4F) / static_cast<double>(size));
  return cast(x / binary(Op::Pow, energy + call.real("bias", 1), call.real("beta", 0.75F)), call.input(0).dtype());
}

}  // namespace

const Operators kNormalizationOperators{
    {"BatchNormalization", 7, 5, 5, import_batch_norm},
    {"GroupNormalization", 18, 3, 3, import_group_norm},
    {"Hardmax", 1, 1, 1, import_hardmax},
    {"InstanceNormalization", 6, 3, 3, import_instance_norm},
    {"LRN", 1, 1, 1, import_local_response_norm},
    // Standard since opset 17, but ONNX Runtime's optimiser writes it into older models.
    {"LayerNormalization", 1, 2, 3, import_layer_norm},
    {"LogSoftmax", 1, 1, 1, [](Call& call) { return precise_log_softmax(call.input(0), row_axes(call)); }},
    {"LpNormalization", 1, 1, 1, import_lp_norm},
    {"MeanVarianceNormalization", 9, 1, 1, import_mean_variance_norm},
    {"RMSNormalization", 23, 2, 2, import_rms_norm},
    // ONNX Runtime's own, though it is in the standard domain.
    {"SimplifiedLayerNormalization", 1, 2, 2, import_rms_norm},
    {"Softmax", 1, 1, 1, [](Call& call) { return softmax(call.input(0), row_axes(call)); }},
};

}  // namespace fusile::onnx
