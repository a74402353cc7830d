#include "passes/chunk_logits.h"

#include <algorithm>
#include <map>

#include "graph/rewriter.h"
#include "ops/elementwise.h"
#include "ops/updates.h"
#include "ops/views.h"
#include "passes/eliminate_common_subexpressions.h"
#include "passes/eliminate_dead_code.h"
#include "passes/legalize/product_shapes.h"
#include "support/dtype.h"

namespace fusile::passes {
namespace {

using ops::Value;

constexpr i64 kChunks = 8;
// As in torch_backend/logits.py. Smaller logits set no peak, and each chunk reads and writes the weights' gradient, so
// they must be twice as large as that.
constexpr i64 kLeastBytes = i64{1} << 30U;
constexpr i64 kLeastColumnsOfDepth = 8;
constexpr i64 kLeastRowBytesOfDepth = 8;

/// The neighbouring axes that number the rows.
struct Run {
  int first = 0;
  int count = 0;

  [[nodiscard]] bool holds(int axis) const { return axis >= first && axis < first + count; }
  bool operator==(const Run&) const = default;
};

/// Axes that ascend one by one.
std::optional<Run> as_run(const std::vector<int>& axes) {
  const bool has_gap = std::ranges::adjacent_find(axes, [](int a, int b) { return b != a + 1; }) != axes.end();
  return axes.empty() || has_gap ? std::nullopt : std::optional(Run{axes.front(), static_cast<int>(axes.size())});
}

template <typename Map>
std::optional<Run> mapped(Run run, const Map& map) {
  std::vector<int> axes;
  for (int axis = run.first; run.holds(axis); ++axis) axes.push_back(static_cast<int>(map(axis)));
  return std::ranges::min(axes) < 0 ? std::nullopt : as_run(axes);
}

/// Where the rows lie after a reshape.
std::optional<Run> reshaped(Run run, std::span<const Expr> from, std::span<const Expr> to) {
  for (std::size_t first = 0; first < to.size(); ++first) {
    if (product(to.first(first)) != product(from.first(run.first))) continue;
    for (std::size_t count = 1; first + count <= to.size(); ++count) {
      if (product(to.subspan(first, count)) == product(from.subspan(run.first, run.count)))
        return Run{static_cast<int>(first), static_cast<int>(count)};
    }
  }
  return std::nullopt;
}

/// How a node that follows the product is computed in chunks.
struct Step {
  /// Of each operand. One without a run is the same for all chunks.
  std::vector<std::optional<Run>> operands;
  /// Without one, the node sums over the rows.
  std::optional<Run> result;
};

std::optional<Step> step_of_dot(const Graph& graph, const Node& dot, std::size_t side, Run run) {
  const auto& axes = dot.get<DotAxes>();
  const std::array contracted{&axes.left_contracted, &axes.right_contracted};
  Step step{.operands = {std::nullopt, std::nullopt}};
  step.operands[side] = run;
  if (!axes.left_batch.empty()) return std::nullopt;
  if (as_run(*contracted[side]) == run) {
    step.operands[1 - side] = as_run(*contracted[1 - side]);
    return step.operands[1 - side] ? std::optional(step) : std::nullopt;
  }
  const i64 before = side == 0 ? 0 : graph[dot.operands[0]].type.rank() - std::ssize(axes.left_contracted);
  step.result = mapped(run, [&](int axis) {
    if (std::ranges::count(*contracted[side], axis) > 0) return i64{-1};
    return before + axis - std::ranges::count_if(*contracted[side], [&](int other) { return other < axis; });
  });
  return step.result ? std::optional(step) : std::nullopt;
}

/// Given the rows of the operand at `position`.
std::optional<Step> step_of(const Graph& graph, const Node& node, std::size_t position, Run run) {
  const Shape& from = graph[node.operands[position]].type.shape;
  std::optional<Run> result;
  if (class_of(node.op) == OpClass::Elementwise) return Step{{node.operands.size(), run}, run};
  if (node.op == Op::Dot) return step_of_dot(graph, node, position, run);
  if (node.op == Op::Reshape) result = reshaped(run, from, node.type.shape);
  if (node.op == Op::Broadcast) result = Run{run.first + node.type.rank() - static_cast<int>(from.size()), run.count};
  if (node.op == Op::Transpose) {
    const std::vector<int>& order = node.get<Permutation>().axes;
    result = mapped(run, [&](int axis) { return std::ranges::find(order, axis) - order.begin(); });
  }
  if (node.op == Op::Gather && position == 0)
    result = mapped(run, [&](int axis) { return node.get<GatherAxes>().result_axes[axis]; });
  if (node.op == Op::Reduce) {
    const auto& [reducer, axes] = node.get<Reduction>();
    const auto reduced = std::ranges::count_if(axes, [&](int axis) { return run.holds(axis); });
    if (reduced == run.count && reducer == Reducer::Sum) return Step{{run}, std::nullopt};
    if (reduced == 0) result = run;
  }
  if (!result || product(std::span(node.type.shape).subspan(result->first, result->count)) !=
                     product(std::span(from).subspan(run.first, run.count))) {
    return std::nullopt;
  }
  Step step{{node.operands.size(), result}, result};
  step.operands.front() = run;
  return step;
}

class Chunker {
 public:
  Chunker(const Graph& source, NodeId logits, Run rows, i64 row_count)
      : source_(source), logits_(logits), height_(row_count / kChunks), images_(source.size(), -1) {
    steps_[logits] = {{rows, std::nullopt}, rows};
    // Such a node cannot be known before all chunks are done.
    std::vector<bool> comes_after(source.size());
    for (NodeId id = logits + 1; id < source.size(); ++id) {
      const std::vector<NodeId>& operands = source[id].operands;
      const auto is_in_rows = [&](NodeId operand) { return steps_.contains(operand) && steps_.at(operand).result; };
      const auto first = std::ranges::find_if(operands, is_in_rows);
      const bool waits = std::ranges::any_of(operands, [&](NodeId operand) { return comes_after[operand]; });
      std::optional<Step> step;
      if (first != operands.end() && !waits)
        step = step_of(source, source[id], first - operands.begin(), steps_.at(*first).result.value());
      for (std::size_t n = 0; step && n < operands.size(); ++n) {
        if (is_in_rows(operands[n]) && steps_.at(operands[n]).result != step->operands[n]) step.reset();
      }
      if (step) steps_[id] = *step;
      comes_after[id] = step ? !step->result : waits || first != operands.end();
      for (const NodeId operand : step ? std::vector<NodeId>() : operands) leave(operand);
      if (step && !step->result) leave(id);
    }
    for (const NamedNode& output : source.outputs()) leave(output.node);
  }

  [[nodiscard]] bool is_possible() const {
    return std::ranges::none_of(
        parts_, [&](const auto& entry) { return steps_.at(entry.first).result && is_large(entry.first); });
  }

  NodeId add(Graph& graph, Node node, NodeId original) {
    if (!parts_.contains(original)) return images_[original] = graph.add(std::move(node));
    if (parts_.at(original).empty()) add_chunks(graph);
    graph.set_origin(node.origin);
    const std::vector<Value>& parts = parts_.at(original);
    const std::optional<Run> run = steps_.at(original).result;
    const Value whole = run ? reshape(concat(parts, run->first + run->count - 1), node.type.shape) : parts.back();
    return images_[original] = cast(whole, node.type.dtype).id;
  }

 private:
  void leave(NodeId id) {
    if (steps_.contains(id)) parts_[id] = {};
  }

  [[nodiscard]] bool is_large(NodeId id) const {
    const auto elements = [&](NodeId node) { return product(source_[node].type.shape).bounds().max; };
    return elements(id) > elements(logits_) / 2;
  }

  void add_chunks(Graph& graph) {
    for (chunk_ = 0; chunk_ < kChunks; ++chunk_) {
      chunks_.clear();
      for (auto& [id, parts] : parts_) {
        const Step& step = steps_.at(id);
        if (step.result) {
          parts.push_back(chunk_of(graph, id, *step.result));
          continue;
        }
        const Value term = widen(add_step(graph, id, step));
        parts = {parts.empty() ? term : put_slice(parts.back(), parts.back() + term, 0, 0, 1)};
      }
    }
  }

  /// The rewrite has not come to every node that the chunks need.
  NodeId whole(Graph& graph, NodeId id) {
    Node node = source_[id];
    if (node.op == Op::Input) return graph.inputs()[node.get<InputPosition>().position].node;
    if (images_[id] >= 0) return images_[id];
    for (NodeId& operand : node.operands) operand = whole(graph, operand);
    graph.set_origin(node.origin);
    return images_[id] = graph.add(std::move(node));
  }

  static Shape shape_of_chunk(Shape shape, Run run, const Expr& rows) {
    std::fill_n(shape.begin() + run.first, run.count, 1);
    shape[run.first + run.count - 1] = rows;
    return shape;
  }

  Value add_step(Graph& graph, NodeId id, const Step& step) {
    Node node = source_[id];
    for (std::size_t n = 0; n < node.operands.size(); ++n) {
      NodeId& operand = node.operands[n];
      operand = step.operands[n] ? chunk_of(graph, operand, *step.operands[n]).id : whole(graph, operand);
    }
    if (step.result) node.type.shape = shape_of_chunk(node.type.shape, *step.result, height_);
    if (node.op == Op::Dot && !step.result && is_half(graph[node.operands[0]].type.dtype))
      std::get<DotAxes>(node.attributes).multiplication = Multiplication::Widening;
    graph.set_origin(node.origin);
    return {&graph, graph.add(std::move(node))};
  }

  /// It keeps its rank, so that no attribute changes. Large maps from outside, such as one-hot labels, are cut too.
  Value chunk_of(Graph& graph, NodeId id, Run run) {
    const std::array key{id, run.first, run.count};
    if (const auto known = chunks_.find(key); known != chunks_.end()) return known->second;
    const Node& node = source_[id];
    std::optional<Step> step;
    if (steps_.contains(id)) {
      step = steps_.at(id);
    } else if (is_large(id) && class_of(node.op) == OpClass::Elementwise) {
      step = Step{{node.operands.size(), run}, run};
    } else if (is_large(id) && node.op == Op::Reshape) {
      if (const auto before = reshaped(run, node.type.shape, source_[node.operands[0]].type.shape))
        step = Step{{before}, run};
    }
    if (step) return chunks_[key] = add_step(graph, id, *step);
    const Value all = ops::reshape({&graph, whole(graph, id)}, shape_of_chunk(node.type.shape, run, height_ * kChunks));
    return chunks_[key] = narrow(all, run.first + run.count - 1, chunk_ * height_, height_);
  }

  const Graph& source_;
  NodeId logits_;
  i64 height_;
  std::map<NodeId, Step> steps_;
  /// For those of the steps that others read: each chunk, or the sum so far.
  std::map<NodeId, std::vector<Value>> parts_;
  std::vector<NodeId> images_;
  i64 chunk_ = 0;
  std::map<std::array<int, 3>, Value> chunks_;
};

bool are_huge_logits(const Graph& graph, const Node& node) {
  if (node.op != Op::Dot || !node.get<DotAxes>().left_batch.empty()) return false;
  const auto [batch, rows, columns, depth] = shape_of_product(graph, node);
  if (!(rows * columns * depth).is_constant() || as_run(node.get<DotAxes>().left_contracted).value_or(Run{}).first == 0)
    return false;
  const auto column_bytes = static_cast<i64>(bytes_of(node.type.dtype, rows.constant_part()));
  return column_bytes * columns.constant_part() >= kLeastBytes && rows.constant_part() % kChunks == 0 &&
         columns.constant_part() >= kLeastColumnsOfDepth * depth.constant_part() &&
         column_bytes >= kLeastRowBytesOfDepth * depth.constant_part();
}

}  // namespace

Graph chunk_logits(Graph graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!are_huge_logits(graph, node)) continue;
    const std::vector<int>& depth = node.get<DotAxes>().left_contracted;
    if (depth.back() != graph[node.operands[0]].type.rank() - 1) continue;
    Chunker chunker(graph, id, {0, depth.front()}, shape_of_product(graph, node).rows.constant_part());
    if (!chunker.is_possible()) continue;
    const Graph chunked = rewrite(graph, std::bind_front(&Chunker::add, &chunker));
    return eliminate_dead_code(eliminate_common_subexpressions(chunked));
  }
  return graph;
}

}  // namespace fusile::passes
