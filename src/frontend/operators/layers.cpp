// The layers and losses of neural networks, random numbers and quantization.
#include "frontend/operators/definitions.h"
#include "ops/attention.h"
#include "ops/losses.h"
#include "ops/quantization.h"
#include "ops/random.h"
#include "ops/standardizing.h"

namespace fusile::ops {
namespace {

Value require_key(Value key) {
  if (!is_integer(key.dtype()) || key.rank() != 0)
    fail("a key is one integer, got {}{}", name_of(key.dtype()), key.sizes().describe(key.shape()));
  return key;
}

/// The scores stay on chip only if the heads are known to be narrow, and to share keys in a fixed way.
void pin_heads(Value x) {
  if (!x.sizes().has_hints()) return;
  if (x.rank() > 0) x.sizes().pin(x.size(-1));
  if (x.rank() > 3) x.sizes().pin(x.size(-3));
}

}  // namespace

Value define_relu(Value x) { return relu(x); }
Value define_sigmoid(Value x) { return sigmoid(x); }
Value define_silu(Value x) { return silu(x); }
Value define_softplus(Value x) { return softplus(x); }
Value define_gelu(Value x, bool approximate) { return approximate ? gelu_tanh(x) : gelu(x); }
Value define_softmax(Value x, const std::optional<Axes>& axis) { return softmax(x, axes_or_all(axis, x)); }
Value define_log_softmax(Value x, const std::optional<Axes>& axis) { return log_softmax(x, axes_or_all(axis, x)); }

Value define_layer_norm(Value x, const std::optional<Axes>& axis, const Operand& epsilon) {
  return cast(standardize(x, axes_or_all(axis, x), epsilon), x.dtype());
}

Value define_rms_norm(Value x, const std::optional<Axes>& axis, const Operand& epsilon) {
  return cast(divide_by_rms(x, axes_or_all(axis, x), epsilon), x.dtype());
}

Value define_group_norm(Value x, i64 groups, const Operand& epsilon) {
  return cast(standardize_groups(x, groups, epsilon), x.dtype());
}

Value define_batch_norm(Value x, const Operand& epsilon, std::optional<Value> mean, std::optional<Value> variance) {
  if (mean && variance) return cast(standardize_by(require_floats(x), *mean, *variance, epsilon), x.dtype());
  if (mean || variance) fail("a running mean and a running variance are given together");
  if (x.rank() < 2) fail("expected [batch, channels, ...], got {}", x.sizes().describe(x.shape()));
  Axes axes = axis_range(1, x.rank());
  axes.front() = 0;
  return define_layer_norm(x, axes, epsilon);
}

AttentionParts attention_in_parts(Value queries, Value keys, Value values, std::optional<Value> mask, bool causal,
                                  const std::optional<Operand>& scale, const std::optional<Odds>& dropout,
                                  std::optional<Value> key) {
  if (dropout && !key) fail("dropout needs a key");
  for (const Value x : {queries, keys, values}) pin_heads(x);
  AttentionOptions how{.mask = mask, .is_causal = causal, .scale = scale};
  if (dropout) how.dropout = {dropout->rate, dropout->factor, key_from(require_key(*key))};
  return attention(queries, keys, values, how);
}

Value define_attention(Value queries, Value keys, Value values, std::optional<Value> mask, bool causal,
                       const std::optional<Operand>& scale, const std::optional<Odds>& dropout,
                       std::optional<Value> key) {
  return attention_in_parts(queries, keys, values, mask, causal, scale, dropout, key).output;
}

Value define_cross_entropy(Value logits, Value labels) { return cross_entropy(logits, labels); }
Value define_binary_cross_entropy(Value logits, Value labels) { return binary_cross_entropy(logits, labels); }
Value define_squared_error(Value predictions, Value targets) { return square(widen(predictions) - widen(targets)); }

Value define_huber_loss(Value predictions, Value targets, const Operand& delta) {
  const DType dtype = arithmetic_type(require_floats(predictions).dtype());
  return huber_loss(predictions, targets,
                    delta.value.graph != nullptr ? delta.value : scalar(*targets.graph, dtype, delta.number));
}

Value define_uniform(Value key, const Shape& shape, DType dtype) {
  return uniform(key_from(require_key(key)), shape, dtype);
}

Value define_normal(Value key, const Shape& shape, DType dtype) {
  return normal(key_from(require_key(key)), shape, dtype);
}

Value define_dropout(Value x, const std::optional<Odds>& rate, Value key) {
  require_key(key);
  return rate ? dropout(require_floats(x), {rate->rate, rate->factor, key_from(key)}) : x;
}

Value define_derive_key(Value key, Value number) {
  if (!is_integer(key.dtype()) || !is_integer(number.dtype()))
    fail("expected integers, got {} and {}", name_of(key.dtype()), name_of(number.dtype()));
  return derive_key(key_from(key), number);
}

Value define_quantize(Value x, Value scale, Value zero_point, i64 axis, i64 block_size) {
  return quantize(x, scale, zero_point, zero_point.dtype(), {axis, block_size});
}

Value define_dequantize(Value x, Value scale, std::optional<Value> zero_point, i64 axis, i64 block_size) {
  return dequantize(x, scale, zero_point, {axis, block_size});
}

Value define_unpack(Value bytes, DType stored) { return unpack(bytes, stored); }

}  // namespace fusile::ops
