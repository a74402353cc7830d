#include "ops/integer_range.h"

#include <algorithm>

#include "graph/views.h"
#include "support/dtype.h"

namespace fusile::ops {
namespace {

// The nodes that one question may look at.
constexpr int kMostNodesForRange = 64;

class RangeFinder {
 public:
  explicit RangeFinder(const Graph& graph) : graph_(graph) {}

  Interval of(NodeId id) {
    const DType dtype = graph_[id].type.dtype;
    if (dtype == DType::Bool) return {0, 1};
    if (!is_integer(dtype) || dtype == DType::UInt64) return {};
    const Interval whole{std::get<i64>(lowest_of(dtype)), std::get<i64>(highest_of(dtype))};
    const Interval found = ++visits_ <= kMostNodesForRange ? unwrapped(graph_[id]) : whole;
    return found.min >= whole.min && found.max <= whole.max ? found : whole;
  }

 private:
  static Interval below(const Expr& extent) { return {0, extent.bounds().max - 1}; }

  Interval unwrapped(const Node& node) {
    if (const auto* literal = std::get_if<Literal>(&node.attributes);
        literal != nullptr && literal->array.size() == 1) {
      const i64 value = std::get<i64>(read_element(literal->array, 0));
      return {value, value};
    }
    if (node.op == Op::Sizes && node.get<SizeList>().values.size() == 1) return node.get<SizeList>().values[0].bounds();
    if (node.op == Op::Iota) return below(node.type.shape[node.get<Axis>().axis]);
    if (node.op == Op::Sort) return below(node.type.shape.back());
    if (node.op == Op::Reduce && finds_position(node.get<Reduction>().reducer)) {
      return below(graph_[node.operands[0]].type.shape[node.get<Reduction>().axes.front()]);
    }
    if (node.op == Op::Cast || node.op == Op::Gather || (is_view_of_one(node) && node.op != Op::Pad)) {
      return of(node.operands[0]);
    }
    if (node.op == Op::Div) {
      const Interval a = of(node.operands[0]);
      const Interval b = of(node.operands[1]);
      return a.min >= 0 && b.min > 0 ? Interval{0, a.max / b.min} : Interval{};
    }
    if (node.op != Op::Min && node.op != Op::Max && node.op != Op::And && node.op != Op::Select) return {};
    const Interval b = of(node.operands.back());
    const Interval a = of(node.operands[node.op == Op::Select ? 1 : 0]);
    if (node.op == Op::And) return b.min >= 0 ? Interval{0, b.max} : Interval{};
    return {node.op == Op::Max ? std::max(a.min, b.min) : std::min(a.min, b.min),
            node.op == Op::Min ? std::min(a.max, b.max) : std::max(a.max, b.max)};
  }

  const Graph& graph_;
  int visits_ = 0;
};

}  // namespace

Interval range_of(Value x) { return RangeFinder(*x.graph).of(x.id); }

}  // namespace fusile::ops
