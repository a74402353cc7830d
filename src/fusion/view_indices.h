// Which element of its operand each element of a view is.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace fusile {

using Index = std::vector<Expr>;

/// The element of shape `to` that has the same row-major position as `index` has in `from`.
Index reshape_index(const Index& index, const Shape& from, const Shape& to);

struct ViewedElement {
  Index index;
  /// For a pad: the element exists where none of these is negative.
  std::vector<Expr> conditions;
};

/// For a Reshape, Transpose, Broadcast, Slice or Pad of an operand with the shape `operand`. For a SetSlice, `index`
/// is into the updates.
ViewedElement viewed_element(const Node& view, const Shape& operand, const Index& index);

}  // namespace fusile
