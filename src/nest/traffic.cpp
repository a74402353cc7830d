#include "nest/traffic.h"

#include <algorithm>

namespace fusile {

std::map<int, double> bytes_moved(std::span<const Nest> nests, TensorTable tensors, const Setting& setting) {
  std::map<int, double> touched;
  std::map<int, double> gathered;
  for (const Nest& nest : nests) {
    IndexSet entries = 0;
    for (const Term& term : nest.terms) entries |= term.kind == TermKind::Segment ? term.bound : 0;
    const auto bytes = [&](IndexSet axes, DType dtype) {
      return setting.points(nest, axes) * static_cast<double>(bytes_of(dtype));
    };
    const double groups_in_use = std::min(setting.points(nest, nest.rows) / setting.points(nest, nest.batch), 1.0);
    for (const Term& term : nest.terms) {
      if (term.kind != TermKind::Load) continue;
      const bool is_of_group = nest.has_ragged_rows() && (term.free & nest.outer()) == nest.batch;
      touched[term.tensor] += bytes(term.free, term.dtype) * (is_of_group ? groups_in_use : 1);
      // Each entry of a sparse row fetches anew, since its neighbours point elsewhere.
      if ((term.free & entries) != 0) gathered[term.tensor] += bytes(term.free, term.dtype);
    }
    for (const Store& store : nest.stores) touched[store.tensor] += bytes(store.axes, nest.terms[store.value].dtype);
  }
  for (auto& [tensor, bytes] : touched) bytes = std::min(bytes, tensors[tensor].bytes(setting));
  for (const auto& [tensor, bytes] : gathered) touched[tensor] = std::max(touched[tensor], bytes);
  return touched;
}

bool stays_in_cache(const TensorFacts& tensor, const Setting& setting) {
  // Weights are evicted by all the other weights between one run and the next.
  return !tensor.is_constant && tensor.bytes(setting) <= static_cast<double>(setting.target.cached_tensor_bytes);
}

double flops_per_us_of(const Term& product, const Target& target) {
  const double bytes_rate = bits_of(product.operand_dtype) == 8 ? target.byte_flops_per_us : 0;
  const double half_rate = is_half(product.operand_dtype) ? target.half_flops_per_us : 0;
  return std::max({target.flops_per_us, bytes_rate, half_rate, product.tf32 ? target.tf32_flops_per_us : 0});
}

}  // namespace fusile
