#include "graph/operation_hash.h"

#include "graph/rewriter.h"
#include "support/hash.h"

namespace fusile {

std::uint64_t hash_of_operation(const Node& node) {
  std::uint64_t hash = mix(static_cast<std::uint64_t>(node.op), static_cast<std::uint64_t>(node.type.dtype));
  map_sizes(node, [&](const Expr& size) {
    hash = mix(hash, size.hash());
    return size;
  });
  const auto* literal = std::get_if<Literal>(&node.attributes);
  if (literal == nullptr) return hash;
  const Array& array = literal->array;
  return mix(hash, literal->is_small() ? digest_of(array.data(), array.bytes()).low : std::hash<void*>()(array.data()));
}

}  // namespace fusile
