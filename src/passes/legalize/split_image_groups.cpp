#include "passes/legalize/split_image_groups.h"

#include <algorithm>

#include "graph/rewriter.h"
#include "passes/assign_layouts.h"
#include "passes/legalize/chunked_reductions.h"

namespace fusile::passes {
namespace {

std::optional<Cut> cut_into_lines(const Node& image, const std::vector<int>& axes) {
  std::vector<int> order = image.layout;
  std::erase_if(order, [&](int axis) { return image.type.shape[axis] == 1; });
  const auto is_reduced = [&](int axis) { return std::ranges::count(axes, axis) > 0; };
  if (order.size() < 3 || !is_reduced(order.back()) || is_reduced(order[order.size() - 2])) return std::nullopt;
  const int pixels = order[order.size() - 3];
  return is_reduced(pixels) ? std::optional(Cut{.whole = {pixels}}) : std::nullopt;
}

}  // namespace

Graph split_image_groups(const Graph& graph) {
  const Graph laid_out = assign_layouts(graph);
  return rewrite(graph, [&](Graph& target, Node node, NodeId original) {
    if (node.op != Op::Reduce) return target.add(std::move(node));
    const Node& sum = graph[original];
    const std::optional<Cut> cut = cut_into_lines(laid_out[sum.operands.front()], sum.get<Reduction>().axes);
    return cut ? add_in_chunks(target, node, *cut, as_variance(graph, sum).has_value()) : target.add(std::move(node));
  });
}

}  // namespace fusile::passes
