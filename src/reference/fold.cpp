#include "reference/fold.h"

#include <algorithm>

#include "support/progress.h"

namespace fusile::reference {
namespace {

/// Where the slice of `shape` for step number `step` lies, in a tensor that has `steps` of them.
Addressing slice_at(Extents shape, const StepAxis& along, i64 steps, i64 step) {
  shape.insert(shape.begin() + along.axis, steps);
  Addressing place = row_major(shape);
  place.offset = place.strides[along.axis] * (along.is_reversed ? steps - 1 - step : step);
  place.strides.erase(place.strides.begin() + along.axis);
  return place;
}

std::vector<Array> outputs_of(const Graph& graph, std::span<const Array> inputs, std::span<const i64> sizes,
                              Rounding rounding) {
  std::vector<NodeId> wanted(graph.outputs().size());
  std::ranges::transform(graph.outputs(), wanted.begin(), &NamedNode::node);
  return evaluate(graph, wanted, inputs, sizes, rounding);
}

}  // namespace

std::vector<Tensor> run_fold(const FoldSteps& fold, Operands operands, std::span<const i64> sizes, Rounding rounding) {
  const Graph& body = *fold.step;
  const i64 steps = fusile::evaluate(fold.count, sizes);
  const auto input = [&](std::size_t position, i64 step) {
    Extents shape;
    for (const Expr& size : body[body.inputs()[position].node].type.shape)
      shape.push_back(fusile::evaluate(size, sizes));
    const std::optional<StepAxis>& along = fold.scanned[position];
    return read_strided(*operands[position], along ? slice_at(shape, *along, steps, step) : row_major(shape), shape)
        .to_array();
  };
  std::vector<Array> inputs;
  inputs.reserve(body.inputs().size());
  for (std::size_t i = 0; i < operands.size(); ++i) inputs.push_back(input(i, 0));
  const std::vector<Array> first = outputs_of(*fold.start, inputs, sizes, rounding);
  inputs.insert(inputs.end(), first.begin(), first.end());
  inputs.emplace_back(DType::Int64, Extents());

  const std::span states = std::span(inputs).subspan(operands.size(), first.size());
  std::vector<Tensor> stacks;
  for (i64 step = 0; step < steps; ++step) {
    allow_interrupt();
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (fold.scanned[i]) inputs[i] = input(i, step);
    }
    write_element(inputs.back(), 0, step);
    const std::vector<Array> results = outputs_of(body, inputs, sizes, rounding);
    std::copy_n(results.begin(), states.size(), states.begin());
    for (std::size_t i = 0; states.size() + i < results.size(); ++i) {
      const Tensor slice(results[states.size() + i]);
      Extents shape = slice.shape;
      shape.insert(shape.begin(), steps);
      if (step == 0) stacks.emplace_back(slice.dtype, shape);
      write_strided(stacks[i], slice_at(slice.shape, {}, steps, step), slice);
    }
  }
  std::vector<Tensor> results(states.begin(), states.end());
  std::ranges::move(stacks, std::back_inserter(results));
  return results;
}

Tensor restack(const Tensor& stack, const StepAxis& along) {
  if (along == StepAxis{}) return stack;
  const i64 steps = stack.shape.front();
  const Extents slice(stack.shape.begin() + 1, stack.shape.end());
  Addressing places = slice_at(slice, along, steps, 0);
  places.strides.insert(places.strides.begin(), slice_at(slice, along, steps, 1).offset - places.offset);
  Tensor moved(stack.dtype, stack.shape);
  write_strided(moved, places, stack);
  return moved;
}

}  // namespace fusile::reference
