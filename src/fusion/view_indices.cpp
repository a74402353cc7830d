#include "fusion/view_indices.h"

#include "nest/nest.h"

namespace fusile {

Index reshape_index(const Index& index, const Shape& from, const Shape& to) {
  // Runs of axes with equal products are converted on their own, so that an untouched axis never meets a division.
  Index result;
  std::size_t from_end = 0;
  std::size_t to_end = 0;
  while (to_end < to.size()) {
    const std::size_t from_begin = from_end;
    const std::size_t to_begin = to_end;
    Expr from_size = 1;
    Expr to_size = to[to_end++];
    while (from_size != to_size && (from_end < from.size() || to_end < to.size())) {
      const bool from_lags = to_end == to.size() || (from_end < from.size() && exact_div(to_size, from_size));
      if (from_lags) {
        from_size = from_size * from[from_end++];
      } else {
        to_size = to_size * to[to_end++];
      }
    }
    const std::size_t taken = from_end - from_begin;
    const Expr position =
        flatten(std::span(index).subspan(from_begin, taken), std::span(from).subspan(from_begin, taken));
    const Index run = unflatten(position, std::span(to).subspan(to_begin, to_end - to_begin));
    result.insert(result.end(), run.begin(), run.end());
  }
  return result;
}

ViewedElement viewed_element(const Node& view, const Shape& operand, const Index& index) {
  if (view.op == Op::Reshape) return {.index = reshape_index(index, view.type.shape, operand)};
  ViewedElement element{.index = Index(operand.size())};
  for (std::size_t axis = 0; axis < operand.size(); ++axis) {
    if (view.op == Op::Transpose) {
      element.index[view.get<Permutation>().axes[axis]] = index[axis];
    } else if (view.op == Op::Broadcast) {
      element.index[axis] = operand[axis] == 1 ? 0 : index[index.size() - operand.size() + axis];
    } else if (view.op == Op::Slice || view.op == Op::SetSlice) {
      element.index[axis] = view.get<Strided>().starts[axis] + (index[axis] * view.get<Strided>().steps[axis]);
    } else {
      const auto& [starts, steps] = view.get<Strided>();
      const Expr shifted = index[axis] - starts[axis];
      element.index[axis] = floor_div(shifted, steps[axis]);
      if (view.type.shape[axis] == operand[axis] && starts[axis] == 0 && steps[axis] == 1) continue;
      element.conditions.push_back(shifted);
      element.conditions.push_back(((operand[axis] - 1) * steps[axis]) - shifted);
      element.conditions.push_back(-mod(shifted, steps[axis]));
    }
  }
  return element;
}

}  // namespace fusile
