#include "execute/reference_run.h"

#include <algorithm>

#include "passes/split_complex.h"
#include "reference/interpreter.h"
#include "support/complex.h"

namespace fusile {

std::vector<Array> reference_outputs(const Graph& graph, std::span<const Array> inputs, std::span<const i64> sizes) {
  const Graph reals = passes::split_complex_privately(graph);
  std::vector<NodeId> nodes;
  for (const NamedNode& output : reals.outputs()) nodes.push_back(output.node);
  return reference_values(reals, nodes, inputs, sizes);
}

std::vector<Array> reference_values(const Graph& graph, std::span<const NodeId> nodes, std::span<const Array> inputs,
                                    std::span<const i64> sizes) {
  std::vector<Array> reals(inputs.begin(), inputs.end());
  std::ranges::transform(reals, reals.begin(), as_pairs);
  return reference::evaluate(graph, nodes, reals, sizes, reference::Rounding::WhereSeen);
}

}  // namespace fusile
