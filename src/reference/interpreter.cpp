#include "reference/interpreter.h"

#include <map>
#include <new>
#include <stdexcept>

#include "graph/rounding.h"
#include "reference/elementwise.h"
#include "reference/fold.h"
#include "reference/fourier.h"
#include "reference/reductions.h"
#include "reference/sorting.h"
#include "reference/views.h"
#include "support/dtype.h"
#include "support/progress.h"
#include "support/text.h"

namespace fusile::reference {
namespace {

/// For each node that `wanted` depends on, how often its value is read. Folding asks for a few nodes of a large graph
/// again and again, so nothing here takes time in proportion to the whole graph.
std::map<NodeId, int> count_reads(const Graph& graph, std::span<const NodeId> wanted) {
  std::map<NodeId, int> reads;
  std::vector<NodeId> pending(wanted.begin(), wanted.end());
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (reads[id]++ == 0) pending.insert(pending.end(), graph[id].operands.begin(), graph[id].operands.end());
  }
  return reads;
}

class Interpreter {
 public:
  Interpreter(const Graph& graph, std::span<const Array> inputs, std::span<const i64> sizes, Rounding rounding)
      : graph_(graph), inputs_(inputs), sizes_(sizes), rounding_(rounding) {
    if (rounding == Rounding::WhereSeen) roundings_ = find_roundings(graph);
  }

  std::vector<Array> run(std::span<const NodeId> wanted) {
    std::map<NodeId, int> reads = count_reads(graph_, wanted);
    for (const auto& entry : reads) {
      allow_interrupt();
      const Node& node = graph_[entry.first];
      if (node.operands.empty()) continue;
      value_of(entry.first);
      for (const NodeId operand : node.operands) {
        if (--reads.at(operand) == 0) values_.erase(operand);
      }
    }
    std::vector<Array> results;
    results.reserve(wanted.size());
    for (const NodeId id : wanted) results.push_back(value_of(id).to_array());
    return results;
  }

 private:
  /// Leaves are widened when they are first read, so that the weights are never all in memory at once. Every other
  /// operand is already known, which keeps the recursion one level deep.
  const Tensor& value_of(NodeId id) {
    if (const auto known = values_.find(id); known != values_.end()) return known->second;
    const Node& node = graph_[id];
    std::vector<const Tensor*> operands;
    operands.reserve(node.operands.size());
    for (const NodeId operand : node.operands) operands.push_back(&value_of(operand));
    Tensor result = node.op == Op::Fold ? start_fold(id, operands) : compute(node, operands);
    result.dtype = node.type.dtype;  // A product may be wider than its operands.
    const bool is_exact = class_of(node.op) == OpClass::Leaf || class_of(node.op) == OpClass::View;
    const bool rounds =
        rounding_ == Rounding::AtEveryNode || roundings_[id] == Rounds::Always || !is_float(result.dtype);
    if (!is_exact && rounds) result.round_to_type();
    return values_.emplace(id, std::move(result)).first->second;
  }

  Tensor start_fold(NodeId id, Operands operands) {
    folds_[id] = run_fold(graph_[id].get<FoldSteps>(), operands, sizes_, rounding_);
    return {DType::Bool, {}};
  }

  [[nodiscard]] Extents values_of(std::span<const Expr> exprs) const {
    Extents values;
    for (const Expr& expr : exprs) values.push_back(fusile::evaluate(expr, sizes_));
    return values;
  }

  [[nodiscard]] Tensor input(const Node& node, const Extents& shape) const {
    const std::size_t position = node.get<InputPosition>().position;
    FUSILE_ASSERT(position < inputs_.size());
    const Array& array = inputs_[position];
    if (array.dtype() != node.type.dtype || array.shape() != shape) {
      fail("input \"{}\": expected {} {}, got {} {}", graph_.inputs().at(position).name, name_of(node.type.dtype),
           shape_text(shape), name_of(array.dtype()), shape_text(array.shape()));
    }
    return Tensor(array);
  }

  [[nodiscard]] Tensor compute(const Node& node, Operands in) const {
    const Extents shape = values_of(node.type.shape);
    switch (node.op) {
      case Op::Input: return input(node, shape);
      case Op::Constant: return Tensor(node.get<Literal>().array);
      case Op::Sizes: {
        Tensor result(DType::Int64, shape);
        result.elements = values_of(node.get<SizeList>().values);
        return result;
      }
      case Op::Uninitialized: return {node.type.dtype, shape};
      case Op::Iota: return iota(shape, node.get<Axis>().axis);
      case Op::Reshape: {
        Tensor result = *in[0];
        result.shape = shape;
        return result;
      }
      case Op::Transpose: return transpose(*in[0], node.get<Permutation>().axes);
      case Op::Broadcast: return broadcast(*in[0], shape);
      case Op::Slice: return slice(*in[0], values_of(node.get<Strided>().starts), node.get<Strided>().steps, shape);
      case Op::Pad: return pad(*in[0], *in[1], values_of(node.get<Strided>().starts), node.get<Strided>().steps, shape);
      case Op::Concat: return concat(in, node.get<Axis>().axis, shape);
      case Op::SetSlice:
        return set_slice(*in[0], *in[1], values_of(node.get<Strided>().starts), node.get<Strided>().steps);
      case Op::Scatter:
      case Op::ScatterReduce: return scatter(node, *in[0], *in[1], in.subspan(2));
      case Op::Sort: return sort(*in[0]);
      case Op::Search: return search(*in[0], *in[1]);
      case Op::Segment: return segment(node, *in[0], *in[1], shape);
      case Op::Gather: return gather(node, *in[0], in.subspan(1));
      case Op::Fft: return fourier_transform(node.get<FftKind>(), in, shape);
      case Op::Reduce: return reduce(*in[0], node.get<Reduction>(), shape);
      case Op::Scan: return scan(*in[0], node.get<Reduction>());
      case Op::WindowReduce:
        return window_reduce(*in[0], node.get<Window>(), values_of(node.get<Window>().sizes), shape);
      case Op::FoldResult: {
        const auto& [position, stacked] = node.get<FoldOutput>();
        Tensor result = restack(folds_.at(node.operands.front())[position], stacked);
        result.shape = shape;
        return result;
      }
      case Op::Dot: return dot(*in[0], *in[1], node.get<DotAxes>(), shape);
      case Op::GroupedDot: return grouped_dot(node, *in[0], *in[1], *in[2], shape);
      case Op::Convolution: return convolution(*in[0], *in[1], node.get<ConvolutionSteps>(), shape);
      default: return elementwise(node.op, in, node.type.dtype);
    }
  }

  const Graph& graph_;
  std::span<const Array> inputs_;
  std::span<const i64> sizes_;
  Rounding rounding_;
  std::vector<Rounds> roundings_;
  std::map<NodeId, Tensor> values_;
  std::map<NodeId, std::vector<Tensor>> folds_;
};

}  // namespace

std::vector<Array> evaluate(const Graph& graph, std::span<const NodeId> wanted, std::span<const Array> inputs,
                            std::span<const i64> sizes, Rounding rounding) {
  constexpr const char* kOutOfMemory = "the reference interpreter ran out of memory";
  try {
    return Interpreter(graph, inputs, sizes, rounding).run(wanted);
  } catch (const std::bad_alloc&) {
    throw Error(kOutOfMemory);
  } catch (const std::length_error&) {
    throw Error(kOutOfMemory);
  }
}

}  // namespace fusile::reference
