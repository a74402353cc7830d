#include "passes/fuse_into_folds.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/rewriter.h"
#include "graph/views.h"
#include "ops/views.h"
#include "passes/step_slices.h"

namespace fusile::passes {
namespace {

// A longer chain of nodes stays outside.
constexpr int kDeepestChain = 32;
// The elements of a sum are one row of the fold, which a few threads must take through all steps.
constexpr i64 kLongestMovedSum = 128;
constexpr NodeId kNoFold = -1;

/// What is known of the nodes of the graph as it was given.
struct SequenceFacts {
  explicit SequenceFacts(const Graph& graph) : uses(count_uses(graph)), latest_fold(graph.size(), kNoFold) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      for (const NodeId operand : node.operands) latest_fold[id] = std::max(latest_fold[id], latest_fold[operand]);
      if (node.op == Op::Fold) latest_fold[id] = id;
      const bool repeats =
          node.op == Op::Broadcast && product(node.type.shape) != product(graph[node.operands[0]].type.shape);
      const bool keeps_size = class_of(node.op) == OpClass::Elementwise || is_view_of_one(node);
      expands.push_back(repeats || (keeps_size && std::ranges::all_of(node.operands, [&](NodeId operand) {
                                      return expands[operand];
                                    })));
    }
  }

  std::vector<int> uses;
  /// The last fold that the node depends on.
  std::vector<NodeId> latest_fold;
  /// Whether it is computed element by element from smaller tensors alone.
  std::vector<bool> expands;
};

/// Adds a larger fold to the graph, in the place of one.
class Enlarger {
 public:
  Enlarger(Graph& graph, const SequenceFacts& facts, NodeId fold)
      : graph_(graph),
        facts_(facts),
        id_(fold),
        node_(graph[fold]),
        fold_(node_.get<FoldSteps>()),
        step_(graph.shared_sizes()) {}

  void run(std::map<NodeId, NodeId>& replacements) && {
    const Graph& old = *fold_.step;
    for (const NamedNode& input : std::span(old.inputs()).subspan(node_.operands.size())) {
      step_.add_input(input.name, old[input.node].type);
    }
    const std::size_t own_inputs = step_.inputs().size();
    std::vector<ops::Value> arguments;
    for (std::size_t i = 0; i < node_.operands.size(); ++i) {
      const std::optional<StepAxis>& along = fold_.scanned[i];
      arguments.push_back(
          {&step_, along ? slice_of(node_.operands[i], *along, 0) : operand_for(node_.operands[i], {})});
    }
    const std::vector<ops::Value> operands = arguments;
    for (const NamedNode& input : std::span(step_.inputs()).first(own_inputs))
      arguments.push_back({&step_, input.node});
    results_ = ops::inline_call(step_, old, arguments);

    std::vector<Output> outputs = choose_outputs();
    const NodeId fold = add_fold(operands, own_inputs);
    for (const auto& [replaced, position, along] : outputs) {
      Node result{
          .op = Op::FoldResult, .operands = {fold}, .attributes = FoldOutput{position}, .type = graph_[replaced].type};
      graph_.set_origin(graph_[replaced].origin);
      if (!along) {
        replacements[replaced] = graph_.add(std::move(result));
        continue;
      }
      Shape& shape = result.type.shape;
      std::rotate(shape.begin(), shape.begin() + along->axis, shape.begin() + along->axis + 1);
      const ops::Value stack{&graph_, graph_.add(std::move(result))};
      replacements[replaced] = ops::move_axis(along->is_reversed ? ops::flip(stack, 0) : stack, 0, along->axis).id;
    }
  }

 private:
  /// A node that an output of the new step takes the place of. One that moves into the step has an axis.
  struct Output {
    NodeId replaced;
    int position;
    std::optional<StepAxis> along;
  };

  [[nodiscard]] std::size_t states() const { return fold_.start->outputs().size(); }

  /// The input of the new step for an operand.
  NodeId operand_for(NodeId id, std::optional<StepAxis> along) {
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (operands_[i] == id && scanned_[i] == along)
        return step_.inputs()[step_.inputs().size() - operands_.size() + i].node;
    }
    Type type = graph_[id].type;
    if (along) type.shape.erase(type.shape.begin() + along->axis);
    operands_.push_back(id);
    scanned_.push_back(along);
    return step_.add_input(fmt::format("operand_{}", operands_.size()), std::move(type));
  }

  NodeId whole(NodeId id, int depth) {
    Node node = graph_[id];
    if (depth > kDeepestChain || (!is_view_of_one(node) && node.op != Op::Constant)) return operand_for(id, {});
    for (NodeId& operand : node.operands) operand = whole(operand, depth + 1);
    return step_.add(std::move(node));
  }

  NodeId stored_slice(NodeId id, StepAxis along) {
    const Shape shape = graph_[id].type.shape;
    const auto count = [&](std::size_t begin, std::size_t end) {
      return product(std::span(shape).subspan(begin, end - begin));
    };
    if (count(0, along.axis) == 1 || count(along.axis + 1, shape.size()) != 1) return operand_for(id, along);
    // Where it lies, each element of a slice would have a cache line of its own.
    graph_.set_origin(node_.origin);
    return operand_for(ops::move_axis({&graph_, id}, along.axis, 0).id, StepAxis{0, along.is_reversed});
  }

  NodeId slice_of(NodeId id, StepAxis along, int depth) {
    const auto key = std::tuple(id, along.axis, along.is_reversed);
    if (const auto known = slices_.find(key); known != slices_.end()) return known->second;
    const Node node = graph_[id];
    const bool follows_fold = facts_.latest_fold[id] == id_;
    if (follows_fold && node.op == Op::FoldResult) return results_[node.get<FoldOutput>().position].id;
    if (node.op == Op::Iota && node.type.rank() == 1 && !along.is_reversed) return step_.inputs()[states()].node;

    const bool moves = follows_fold || (depth <= kDeepestChain && (facts_.expands[id] || is_view_of_one(node)));
    const auto steps = moves ? steps_of_operands(graph_, node, along) : std::nullopt;
    if (!steps) return slices_[key] = stored_slice(id, along);
    std::vector<NodeId> operands;
    for (const std::optional<StepAxis>& own : *steps) {
      const NodeId operand = node.operands[operands.size()];
      operands.push_back(own ? slice_of(operand, *own, depth + 1) : whole(operand, 0));
    }
    step_.set_origin(node.origin);
    return slices_[key] = add_slice(step_, node, along.axis, *steps, std::move(operands));
  }

  /// Whether it adds up, or otherwise combines, a few elements along the last axis of a slice.
  [[nodiscard]] bool is_short_sum(const Node& node, const OperandSteps& steps) const {
    const std::size_t side = facts_.latest_fold[node.operands.front()] == id_ ? 0 : 1;
    const Shape& shape = graph_[node.operands[side]].type.shape;
    const auto* dot = std::get_if<DotAxes>(&node.attributes);
    const std::vector<int>& summed = dot == nullptr ? node.get<Reduction>().axes
                                     : side == 0    ? dot->left_contracted
                                                    : dot->right_contracted;
    if (summed.size() != 1 || shape[summed.front()].bounds().max > kLongestMovedSum) return false;
    for (int axis = summed.front() + 1; axis < std::ssize(shape); ++axis) {
      if (shape[axis] != 1 && axis != steps[side].value().axis) return false;
    }
    return product(node.type.shape) * shape[summed.front()] == product(shape);
  }

  /// Whether a step could compute its slice of the node from its own slices of stacks that nothing else reads, and so
  /// store less. The nodes on the way are added to `chain`.
  bool follows_step(NodeId id, StepAxis along, int depth, std::set<NodeId>& chain) const {
    const Node& node = graph_[id];
    if (facts_.latest_fold[id] != id_) return facts_.latest_fold[id] < id_;
    if (depth > kDeepestChain || (depth > 0 && facts_.uses[id] != 1)) return false;
    chain.insert(id);
    if (node.op == Op::FoldResult) {
      return std::cmp_greater_equal(node.get<FoldOutput>().position, states()) && along == StepAxis{};
    }
    const auto steps = steps_of_operands(graph_, node, along);
    const bool sums = node.op == Op::Reduce || node.op == Op::Dot;
    if (!steps || (sums && (depth > 0 || !is_short_sum(node, *steps)))) return false;
    const bool narrows = node.op == Op::Cast && bits_of(node.type.dtype) < bits_of(graph_[node.operands[0]].type.dtype);
    if (depth == 0 && !sums && !narrows) return false;
    if (node.op == Op::Transpose) {
      std::vector<int> axes = node.get<Permutation>().axes;
      axes.erase(axes.begin() + along.axis);
      if (!std::ranges::is_sorted(axes)) return false;
    }
    for (std::size_t i = 0; i < steps->size(); ++i) {
      if (!(*steps)[i] || !follows_step(node.operands[i], *(*steps)[i], depth + 1, chain)) return false;
    }
    return true;
  }

  std::optional<StepAxis> steps_of_smaller(NodeId id, std::set<NodeId>& spared) const {
    for (int axis = 0; axis < graph_[id].type.rank(); ++axis) {
      for (const bool is_reversed : {false, true}) {
        std::set<NodeId> chain;
        if (!follows_step(id, {axis, is_reversed}, 0, chain)) continue;
        spared.merge(chain);
        return StepAxis{axis, is_reversed};
      }
    }
    return std::nullopt;
  }

  std::vector<Output> choose_outputs() {
    std::vector<Output> outputs;
    const auto add = [&](NodeId value, const std::string& name) {
      step_.add_output(fmt::format("{}#{}", name, step_.outputs().size()), value);
      return static_cast<int>(step_.outputs().size()) - 1;
    };
    for (const ops::Value state : std::span(results_).first(states())) add(state.id, display_name(step_[state.id]));
    std::set<NodeId> spared;
    for (auto id = static_cast<NodeId>(facts_.uses.size()); id-- > id_;) {
      if (facts_.uses[id] == 0 || facts_.latest_fold[id] != id_ || spared.contains(id)) continue;
      const std::string name = display_name(graph_[id]);
      if (graph_[id].op == Op::FoldResult) {
        const int position = graph_[id].get<FoldOutput>().position;
        outputs.push_back({id, std::cmp_less(position, states()) ? position : add(results_[position].id, name)});
      } else if (const std::optional<StepAxis> along = steps_of_smaller(id, spared)) {
        outputs.push_back({id, add(slice_of(id, *along, 0), name), along});
      }
    }
    return outputs;
  }

  /// The new step has its own inputs first so far. `old_operands` are the values in it of the operands before.
  NodeId add_fold(std::span<const ops::Value> old_operands, std::size_t own_inputs) {
    const std::span<const NamedNode> inputs = step_.inputs();
    const auto add_inputs = [&](Graph& body, std::span<const NamedNode> some) {
      std::vector<ops::Value> values;
      for (const auto& [name, id] : some) values.push_back({&body, body.add_input(name, step_[id].type)});
      return values;
    };
    const auto finish = [](Graph& body, const Graph& callee, const std::vector<ops::Value>& arguments) {
      for (const ops::Value result : ops::inline_call(body, callee, arguments))
        body.add_output(callee.outputs()[body.outputs().size()].name, result.id);
      return std::make_shared<const Graph>(std::move(body));
    };
    Graph step(graph_.shared_sizes());
    const std::vector<ops::Value> of_operands = add_inputs(step, inputs.subspan(own_inputs));
    std::vector<ops::Value> arguments = add_inputs(step, inputs.first(own_inputs));
    arguments.insert(arguments.end(), of_operands.begin(), of_operands.end());

    // The start reads no slice, so anything of the right type may stand for one.
    Graph start(graph_.shared_sizes());
    const std::vector<ops::Value> given = add_inputs(start, inputs.subspan(own_inputs));
    std::vector<ops::Value> taken;
    for (const ops::Value operand : old_operands) {
      const Node& node = step_[operand.id];
      taken.push_back(fold_.scanned[taken.size()]
                          ? ops::Value{&start, start.add({.op = Op::Parameter, .type = node.type})}
                          : given[node.get<InputPosition>().position - own_inputs]);
    }
    const FoldSteps fold{fold_.count, fold_.counter, scanned_, finish(start, *fold_.start, taken),
                         finish(step, step_, arguments)};
    return graph_.add({.op = Op::Fold, .operands = operands_, .attributes = fold, .origin = node_.origin});
  }

  Graph& graph_;
  const SequenceFacts& facts_;
  NodeId id_;
  Node node_;
  const FoldSteps& fold_;

  Graph step_;
  std::vector<NodeId> operands_;
  std::vector<std::optional<StepAxis>> scanned_;
  std::map<std::tuple<NodeId, int, bool>, NodeId> slices_;
  /// What the old step gives, in the new one.
  std::vector<ops::Value> results_;
};

/// Where a node is a view of a stack of states, with the steps along `along`: that view of the last state.
std::optional<NodeId> view_of_last_state(Graph& graph, NodeId id, StepAxis along, int depth) {
  Node node = graph[id];
  if (node.op == Op::FoldResult) {
    const FoldSteps fold = graph[node.operands.front()].get<FoldSteps>();
    const std::span states = std::span(fold.step->outputs()).first(fold.start->outputs().size());
    int& position = std::get<FoldOutput>(node.attributes).position;
    const auto state = std::ranges::find(states, fold.step->outputs()[position].node, &NamedNode::node);
    if (position < std::ssize(states) || state == states.end() || along != StepAxis{}) return std::nullopt;
    position = static_cast<int>(state - states.begin());
    node.type.shape.erase(node.type.shape.begin());
    return graph.add(std::move(node));
  }
  const auto steps =
      is_view_of_one(node) && depth < kDeepestChain ? steps_of_operands(graph, node, along) : std::nullopt;
  if (!steps || !steps->front()) return std::nullopt;
  const std::optional<NodeId> inner = view_of_last_state(graph, node.operands.front(), *steps->front(), depth + 1);
  return inner ? std::optional(add_slice(graph, std::move(node), along.axis, *steps, {*inner})) : std::nullopt;
}

/// The last slice of a stack of states is no reason to store the stack.
NodeId take_last_state(Graph& graph, Node node, NodeId /*original*/) {
  for (int axis = 0; node.op == Op::Slice && axis < node.type.rank(); ++axis) {
    Expr& start = std::get<Strided>(node.attributes).starts[axis];
    const Expr length = graph[node.operands.front()].type.shape[axis];
    if (node.type.shape[axis] != 1 || (start != 0 && start != length - 1)) continue;
    const std::optional<NodeId> last = view_of_last_state(graph, node.operands.front(), {axis, start == 0}, 0);
    if (!last) continue;
    start = 0;
    node.operands = {ops::expand_dims({&graph, *last}, {axis}).id};
    break;
  }
  return graph.add(std::move(node));
}

/// A replacement comes later in `graph` than its readers. It moves ahead of them, with what it needs.
Graph with_replacements(const Graph& graph, const std::map<NodeId, NodeId>& replacements) {
  const auto current = [&](NodeId id) { return replacements.contains(id) ? replacements.at(id) : id; };
  std::vector<bool> is_live(graph.size());
  std::vector<NodeId> pending;
  for (const NamedNode& output : graph.outputs()) pending.push_back(output.node);
  while (!pending.empty()) {
    const NodeId id = current(pending.back());
    pending.pop_back();
    if (!is_live[id]) std::ranges::copy(graph[id].operands, std::back_inserter(pending));
    is_live[id] = true;
  }

  Graph result = with_inputs_of(graph);
  std::vector<NodeId> images(graph.size(), -1);
  for (std::size_t i = 0; i < graph.inputs().size(); ++i) images[graph.inputs()[i].node] = result.inputs()[i].node;
  for (NodeId root = 0; root < graph.size(); ++root) {
    if (is_live[current(root)]) pending.push_back(current(root));
    while (!pending.empty()) {
      const NodeId id = pending.back();
      Node node = graph[id];
      for (NodeId& operand : node.operands) {
        if (images[current(operand)] < 0) pending.push_back(current(operand));
        operand = images[current(operand)];
      }
      if (pending.back() != id) continue;
      if (images[id] < 0) images[id] = result.add(std::move(node));
      pending.pop_back();
    }
    images[root] = images[current(root)];
  }
  add_outputs_of(graph, result, images);
  return result;
}

}  // namespace

Graph fuse_into_folds(Graph graph) {
  if (!has_primitive(graph, Op::Fold)) return graph;
  graph = rewrite(graph, take_last_state);
  const SequenceFacts facts(graph);
  std::map<NodeId, NodeId> replacements;
  for (NodeId id = 0; id < std::ssize(facts.uses); ++id) {
    if (graph[id].op == Op::Fold && facts.uses[id] != 0) Enlarger(graph, facts, id).run(replacements);
  }
  return with_replacements(graph, replacements);
}

}  // namespace fusile::passes
