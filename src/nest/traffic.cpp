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
    for (const Term& term : nest.terms) {
      if (term.kind != TermKind::Load) continue;
      touched[term.tensor] += bytes(term.free, term.dtype);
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

}  // namespace fusile
