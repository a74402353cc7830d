// Attention on lazy tensors, with its options by name. The other layers and the losses are in fusile/operators.def.
#pragma once

#include <optional>

#include "fusile/tensor.h"

namespace fusile {

struct AttentionOptions {
  std::optional<Tensor> mask;
  bool causal = false;
  std::optional<double> scale;
  double dropout = 0;
  std::optional<Tensor> key;
};

/// As a template it yields to the table's form where both fit, as for `{}`.
template <typename = void>
Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values, const AttentionOptions& options) {
  return attention(queries, keys, values, options.mask, options.causal, options.scale, options.dropout, options.key);
}

}  // namespace fusile
