#include "fusion/objective.h"

#include <algorithm>

#include "nest/segments.h"

namespace fusile {
namespace {

// The prices of a byte are multiples of the time that it takes to come from memory.
// A stored one enlarges the arena, and pushes others out of the cache.
constexpr double kPriceOfStoredByte = 0.125;
// A backward pass begins at the peak of a training step's memory.
constexpr double kPriceOfByteHeldAtPeak = 0.25;
constexpr double kLeanPriceOfByte = 1000;
// Products that would hold so much more together gain nothing by it, and may be the chunks of `passes::chunk_logits`.
constexpr double kBytesOfChunk = 128 << 20;

// These prices are in launches, so they decide only for kernels that are over in microseconds.
// Any tensor takes a slot of the arena, and a dependency.
constexpr double kPriceOfTensor = 0.25;
// Scores, a batched product of two sets of short vectors, grow with the square of a length. A plan that stores them
// sets the peak of memory once that is long.
constexpr double kPriceOfScores = 48;
constexpr double kLongestScoredVector = 576;
// With more rows, a narrow product spends nearly all its time storing its result.
constexpr double kPriceOfNarrowResult = 3.5;
constexpr double kWidestNarrowProduct = 128;

// As from doubling the sides of an image. Beyond that, a map recomputes so much that the estimate is not in doubt.
constexpr double kMostDoubtedGrowth = 4;
// Nor is it for the reader of a concatenation, which computes every part for each element.
constexpr std::size_t kMostDoubtedParts = 8;

bool passes_elements_on(const Node& node) {
  return class_of(node.op) == OpClass::Elementwise || (class_of(node.op) == OpClass::View && node.op != Op::Broadcast);
}

/// Whether a reduction or a product takes in the node's elements, or what is made of them one by one.
std::vector<bool> find_summed(const Graph& graph) {
  std::vector<bool> is_summed(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (node.op != Op::Reduce && node.op != Op::Dot && !(is_summed[id] && passes_elements_on(node))) continue;
    for (const NodeId operand : node.operands) is_summed[operand] = true;
  }
  return is_summed;
}

double price_of_product(const PlanningContext& context, const Node& dot, bool is_summed,
                        std::span<const double> prices) {
  const auto& axes = dot.get<DotAxes>();
  const Shape& right = context.graph[dot.operands[1]].type.shape;
  const auto points = [&](const std::vector<int>& some) {
    double product = 1;
    for (const int axis : some) product *= context.setting.count(right[axis]);
    return product;
  };
  // A product that sums over scores brings them back to the size of the vectors.
  if (prices[dot.operands[0]] == kPriceOfScores || prices[dot.operands[1]] == kPriceOfScores) return kPriceOfTensor;
  const double depth = points(axes.right_contracted);
  const TensorFacts& facts = context.tensors[dot.operands[1]];
  if (!axes.right_batch.empty() && !facts.is_constant && depth <= kLongestScoredVector) {
    return is_summed ? kPriceOfScores : kPriceOfTensor;
  }
  const double columns = context.setting.count(facts.elements) / depth / points(axes.right_batch);
  return std::max(depth, columns) <= kWidestNarrowProduct ? kPriceOfNarrowResult : kPriceOfTensor;
}

/// What is made of a product's result, element by element, is as dear to store.
std::vector<double> prices_of_tensors(const PlanningContext& context) {
  const std::vector<bool> is_summed = find_summed(context.graph);
  std::vector<double> prices(context.graph.size(), kPriceOfTensor);
  for (NodeId id = 0; id < context.graph.size(); ++id) {
    const Node& node = context.graph[id];
    if (node.op == Op::Dot) prices[id] = price_of_product(context, node, is_summed[id], prices);
    if (!passes_elements_on(node)) continue;
    for (const NodeId operand : node.operands) prices[id] = std::max(prices[id], prices[operand]);
    // A residual is stored whatever is added to it.
    const auto is_residual = [&](NodeId operand) {
      return prices[operand] == kPriceOfTensor && !context.placements[operand].inlined;
    };
    if (prices[id] == kPriceOfNarrowResult && std::ranges::any_of(node.operands, is_residual)) {
      prices[id] = kPriceOfTensor;
    }
  }
  return prices;
}

}  // namespace

double temporary_bytes(const PlanningContext& context, NodeId id) {
  const Node& node = context.graph[id];
  const Placement& placement = context.placements[id];
  if (node.operands.empty() || placement.is_output || placement.constant || class_of(node.op) == OpClass::Update) {
    return 0;
  }
  return context.tensors[id].bytes(context.setting);
}

Objective::Objective(const PlanningContext& context, bool lean)
    : context_(context), is_lean_(lean), prices_(prices_of_tensors(context)) {}

double Objective::temporary_bytes(const std::vector<NodeId>& nodes) const {
  double bytes = 0;
  for (const NodeId node : nodes) bytes += fusile::temporary_bytes(context_, node);
  return bytes;
}

double Objective::cost_of_storing(const Group& group) const {
  const Target& target = context_.setting.target;
  double launches = 0;
  for (const NodeId node : group.outputs) launches += prices_[node];
  const double price = is_lean_ ? kLeanPriceOfByte : kPriceOfStoredByte;
  return (launches * target.launch_us) + (price * temporary_bytes(group.outputs) / target.memory_bytes_per_us);
}

double Objective::cost_of_relays(std::span<const Group* const> parts, const Group& merged) const {
  const auto elements_of = [&](const Group& group) {
    double elements = 0;
    for (const NodeId node : group.outputs) elements += context_.setting.count(context_.tensors[node].elements);
    return elements;
  };
  const double written = elements_of(merged);
  double relayed = -written;
  for (const Group* part : parts) relayed += elements_of(*part);
  const Target& target = context_.setting.target;
  const double each = context_.scheduler.price_of_relayed_element(target);
  const KernelKind kind = kind_of(merged);
  // A residual is stored either way, but apart it is also read back.
  const bool reads_map_back = kind == KernelKind::Reduce && kind_of(*parts.front()) == KernelKind::Map &&
                              std::ranges::count(parts.back()->inputs, parts.front()->outputs.back()) > 0;
  if (relayed <= 0 && !reads_map_back) return 0;
  if (kind == KernelKind::Map) {
    return parts.front()->nests.size() > kMostDoubtedParts ? 0 : each * std::min(written, kMostDoubtedGrowth * relayed);
  }
  if (kind != KernelKind::Reduce && kind != KernelKind::Fft && kind != KernelKind::Segment) return 0;

  // Sparse rows work on an entry again for each vector that they gather.
  const auto takes_entries = [&](const Nest& nest) { return streams_entries(nest, parts.front()->outputs.back()); };
  const double vectors = merged.estimate.bytes / sizeof(float) / target.lanes;
  return context_.scheduler.price_of_relayed_rows(target) +
         (std::ranges::any_of(parts.back()->nests, takes_entries) ? each * std::max(relayed, vectors) : 0);
}

double Objective::cost_of_waiting(std::span<const Group* const> parts, const Group& merged, bool is_backward) const {
  const auto held_by = [&](const Group& group) {
    return temporary_bytes(group.inputs) + temporary_bytes(group.outputs);
  };
  double most = 0;
  for (const Group* part : parts) most = std::max(most, held_by(*part));
  const double more = std::max(held_by(merged) - most, 0.0);
  const bool is_lean = is_lean_ || (more >= kBytesOfChunk && kind_of(merged) == KernelKind::Contract);
  const double price = is_lean ? kLeanPriceOfByte : is_backward ? kPriceOfByteHeldAtPeak : 0;
  return price * more / context_.setting.target.memory_bytes_per_us;
}

}  // namespace fusile
