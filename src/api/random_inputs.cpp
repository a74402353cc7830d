// Model::random_inputs: seeded values that the model accepts.
#include <algorithm>
#include <random>

#include "execute/feeding.h"
#include "execute/model_impl.h"
#include "support/complex.h"

namespace fusile {
namespace {

// For a dimension that nothing decides. The first axis is nearly always the batch.
constexpr i64 kDefaultBatch = 1;
constexpr i64 kDefaultSize = 32;

InputShapes choose_shapes(const Signature& signature, const NamedArrays& given) {
  const std::vector<TensorInfo>& inputs = signature.inputs();
  std::map<std::string, i64> named;
  for (const TensorInfo& input : inputs) {
    const auto array = given.find(input.name);
    if (array == given.end() || !input.shape) continue;
    for (std::size_t axis = 0; axis < std::min(input.shape->size(), array->second.shape().size()); ++axis) {
      named.emplace((*input.shape)[axis].name, array->second.shape()[axis]);
    }
  }
  InputShapes shapes(inputs.size());
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    if (const auto array = given.find(inputs[input].name); array != given.end()) {
      shapes[input] = array->second.shape();
      continue;
    }
    for (const Dim& dim : signature.shape_of(input)) {
      const std::size_t axis = shapes[input].size();
      i64 size = axis == 0 ? kDefaultBatch : kDefaultSize;
      if (const auto range = signature.range_of(input, axis)) size = std::clamp(size, range->min, range->max);
      shapes[input].push_back(dim.size || dim.name.empty() ? size : named.try_emplace(dim.name, size).first->second);
    }
  }
  return shapes;
}

/// For each node whose elements address a table, through views and casts: the size of the smallest such table.
std::vector<std::optional<i64>> index_limits(const Graph& graph, std::span<const i64> sizes) {
  std::vector<std::optional<i64>> limits(graph.size());
  const auto narrow = [&](NodeId node, i64 limit) { limits[node] = std::min(limits[node].value_or(limit), limit); };
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (const auto limit = limits[id]; limit && (class_of(node.op) == OpClass::View || node.op == Op::Cast)) {
      for (const NodeId operand : node.operands) narrow(operand, *limit);
    }
    if (!std::holds_alternative<GatherAxes>(node.attributes)) continue;
    const std::vector<int>& axes = node.get<GatherAxes>().result_axes;
    auto next = index_operands(node).begin();
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis] != GatherAxes::kIndexed) continue;
      narrow(*next++, evaluate(graph[node.operands.front()].type.shape[axis], sizes));
    }
  }
  return limits;
}

/// Other integers are 0 or 1, which suits masks and flags and is a valid start for most sums.
void fill(const Array& array, std::optional<i64> index_limit, std::mt19937_64& random) {
  i64 most = std::max<i64>(index_limit.value_or(2), 1) - 1;
  if (!is_float(array.dtype()) && bits_of(array.dtype()) < 64)
    most = std::min(most, std::get<i64>(highest_of(array.dtype())));
  std::normal_distribution<double> normal;
  std::uniform_int_distribution<i64> uniform(0, most);
  for (i64 i = 0; i < array.size(); ++i) {
    const bool is_real = is_float(array.dtype()) && !index_limit;
    write_element(array, i, is_real ? normal(random) : scalar_of(array.dtype(), static_cast<double>(uniform(random))));
  }
}

/// If `input` holds the offsets of sparse rows, deals the entries out evenly to those.
void make_ascending(const Array& array, NodeId input, const Graph& graph, std::span<const i64> sizes) {
  for (NodeId id = input; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op != Op::Segment || node.operands.back() != input) continue;
    const i64 entries = evaluate(graph[node.operands.front()].type.shape[node.get<Reduction>().axes.front()], sizes);
    for (i64 i = 0; i < array.size(); ++i) write_element(array, i, entries * i / std::max<i64>(array.size() - 1, 1));
  }
}

}  // namespace

NamedArrays Model::random_inputs(std::uint64_t seed, const NamedArrays& given) const {
  if (auto other = model_for(*impl_, given)) return Model(std::move(other)).random_inputs(seed, given);
  const NamedArrays kept = impl_->ports().inputs_for_graph(given, /*is_partial=*/true);
  const Signature& signature = impl_->signature();
  const InputShapes shapes = choose_shapes(signature, kept);
  const std::vector<TensorInfo>& inputs = signature.inputs();
  NamedArrays arrays = kept;
  for (std::size_t i = 0; i < shapes.size(); ++i) arrays.try_emplace(inputs[i].name, inputs[i].dtype, shapes[i]);
  const std::vector<Array> ordered = signature.arrange(arrays);

  const Variant variant(impl_->source(), signature, shapes);
  const std::vector<i64> sizes = variant.bind(shapes).value_or(std::vector<i64>());
  const auto limits = index_limits(variant.traced(), sizes);
  std::mt19937_64 random(seed);
  for (std::size_t i = 0; i < ordered.size(); ++i) {
    if (kept.contains(inputs[i].name)) continue;
    const NodeId input = variant.traced().inputs()[i].node;
    fill(as_pairs(ordered[i]), limits[input], random);
    make_ascending(ordered[i], input, variant.traced(), sizes);
  }
  return impl_->ports().inputs_for_caller(std::move(arrays));
}

}  // namespace fusile
