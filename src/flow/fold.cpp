#include "flow/fold.h"

#include <algorithm>
#include <map>

#include "autodiff/batching.h"
#include "graph/views.h"
#include "ops/folding.h"
#include "ops/indexing.h"

namespace fusile::flow {
namespace {

// What is computed for all steps at once may be so many times as large as the sequences that the loop reads and writes.
constexpr i64 kMostHoistedGrowth = 8;

// As an LSTM of 128 units has.
constexpr i64 kMostWeightsOnChip = 1 << 16;

bool suits_step(const Node& node) {
  if (is_complex(node.type.dtype)) return false;
  const OpClass kind = class_of(node.op);
  return kind == OpClass::Leaf || kind == OpClass::View || kind == OpClass::Elementwise || node.op == Op::Gather ||
         node.op == Op::Reduce || node.op == Op::WindowReduce || node.op == Op::Dot;
}

std::vector<NodeId> ids_of(const Values& values) {
  std::vector<NodeId> ids(values.size());
  std::ranges::transform(values, ids.begin(), &Value::id);
  return ids;
}

/// Those that are read after the loop, or that a stack or another such state needs.
std::vector<bool> live_states(const TracedLoop& loop) {
  std::vector<bool> is_live = loop.is_read;
  for (std::vector<bool> before; before != is_live;) {
    before = is_live;
    std::vector<NodeId> roots;
    for (std::size_t i = 0; i < loop.results.size(); ++i) {
      if (i >= is_live.size() || is_live[i]) roots.push_back(loop.results[i].id);
    }
    const std::vector<NodeId> needed = ops::ancestors(*loop.trip.graph, roots);
    for (std::size_t i = 0; i < is_live.size(); ++i)
      is_live[i] = is_live[i] || std::ranges::binary_search(needed, loop.states[i].id);
  }
  return is_live;
}

class Folder {
 public:
  explicit Folder(TracedLoop loop) : loop_(std::move(loop)), graph_(*loop_.trip.graph), varies_(graph_.size()) {
    varies_[loop_.trip.id] = Varies::ByStep;
    for (const Value slice : loop_.slices) varies_[slice.id] = Varies::ByStep;
    for (const Value state : loop_.states) varies_[state.id] = Varies::ByState;
    for (const NodeId id : ops::ancestors(graph_, ids_of(loop_.results))) {
      for (const NodeId operand : graph_[id].operands) varies_[id] = std::max(varies_[id], varies_[operand]);
      if (varies_[id] != Varies::Never) body_.push_back(id);
    }
  }

  std::optional<Values> run() && {
    if (!std::ranges::all_of(body_, [&](NodeId id) { return suits_step(graph_[id]); })) return std::nullopt;
    if (std::ranges::any_of(loop_.results, is_complex, &Value::dtype)) return std::nullopt;
    if (loop_.could_unroll && !multiplies_by_few_weights()) return std::nullopt;
    hoist_products();
    find_copied_invariants();
    std::vector<NodeId> start_nodes = gather_operands(loop_.initial);
    std::vector<NodeId> step_nodes = gather_operands(loop_.results);
    const auto is_complex_operand = [&](NodeId id) { return is_complex(graph_[id].type.dtype); };
    if (std::ranges::any_of(operands_, is_complex_operand)) return std::nullopt;

    const FoldSteps steps{.count = loop_.steps,
                          .counter = loop_.counter,
                          .scanned = scanned_,
                          .start = extract(start_nodes, loop_.initial, false),
                          .step = extract(step_nodes, loop_.results, true)};
    const NodeId fold = graph_.add({.op = Op::Fold, .operands = operands_, .attributes = steps});
    Values results;
    for (const Value result : loop_.results) {
      Type type{result.dtype(), result.shape()};
      if (results.size() >= loop_.states.size()) type.shape.insert(type.shape.begin(), loop_.steps);
      const FoldOutput output{.position = static_cast<int>(results.size())};
      results.push_back(
          {&graph_, graph_.add({.op = Op::FoldResult, .operands = {fold}, .attributes = output, .type = type})});
    }
    return results;
  }

 private:
  enum class Varies : std::uint8_t { Never, ByStep, ByState };

  [[nodiscard]] Expr elements_of(NodeId id) const { return graph_.sizes().simplify(product(graph_[id].type.shape)); }

  [[nodiscard]] bool multiplies_by_few_weights() const {
    Expr weights = 0;
    for (const NodeId id : body_) {
      if (graph_[id].op != Op::Dot || varies_[id] != Varies::ByState) continue;
      for (const NodeId operand : graph_[id].operands) {
        if (varies_[operand] == Varies::Never) weights = weights + elements_of(operand);
      }
    }
    return weights != 0 && provably_at_most(weights, kMostWeightsOnChip);
  }

  /// What each step reads of a sequence, or adds to one.
  [[nodiscard]] Expr streamed_elements() const {
    Expr elements = 0;
    for (const Value slice : loop_.slices) elements = elements + elements_of(slice.id);
    for (const Value slice : std::span(loop_.results).subspan(loop_.states.size()))
      elements = elements + elements_of(slice.id);
    for (const NodeId id : body_) {
      const bool picks_slice = graph_[id].op == Op::Gather && varies_[id] == Varies::ByStep &&
                               provably_at_most(elements_of(id) * loop_.steps, elements_of(graph_[id].operands[0]));
      if (picks_slice) elements = elements + elements_of(id);
    }
    return elements;
  }

  /// One GEMM for the whole sequence reads the weights once. Each product then stands for a slice of that.
  void hoist_products() {
    const Expr most = streamed_elements() * kMostHoistedGrowth;
    std::vector<bool> stays(graph_.size());
    Values products;
    for (const NodeId id : body_) {
      const Node& node = graph_[id];
      stays[id] = varies_[id] == Varies::ByState || node.type.rank() == kMaxRank ||
                  (!is_view_of_one(node) && !provably_at_most(elements_of(id), most)) ||
                  std::ranges::any_of(node.operands, [&](NodeId operand) { return stays[operand]; });
      if (!stays[id] && node.op == Op::Dot && !node.get<DotAxes>().left_contracted.empty())
        products.push_back({&graph_, id});
    }
    Values parameters = loop_.slices;
    Values sequences = loop_.scanned;
    parameters.push_back(loop_.trip);
    sequences.push_back(ops::iota(graph_, {loop_.steps}));
    const Values hoisted = autodiff::vectorize(products, parameters, sequences, loop_.steps);
    for (std::size_t i = 0; i < products.size(); ++i) sequences_[products[i].id] = hoisted[i].id;
    for (std::size_t i = 0; i < loop_.slices.size(); ++i) sequences_[loop_.slices[i].id] = loop_.scanned[i].id;
  }

  /// Views cost a step nothing, and weights must be constants of its own graph to be packed at load.
  void find_copied_invariants() {
    std::vector<bool> is_weight = ops::find_fixed(graph_);
    is_copied_.resize(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      is_weight[id] = is_weight[id] && suits_step(node) &&
                      std::ranges::all_of(node.operands, [&](NodeId operand) { return is_weight[operand]; });
      is_copied_[id] = is_weight[id] || node.op == Op::Sizes || node.op == Op::Iota ||
                       (suits_step(node) && (is_view_of_one(node) || is_widening_cast(graph_, node)));
    }
  }

  /// Adds the operands that `roots` need. Returns the other nodes that they need, ascending.
  std::vector<NodeId> gather_operands(const Values& roots) {
    std::vector<bool> is_needed(varies_.size());
    for (const Value root : roots) is_needed[root.id] = true;
    std::vector<NodeId> copied;
    for (auto id = static_cast<NodeId>(varies_.size()); id-- > 0;) {
      if (!is_needed[id] || std::ranges::count(replaced_, id) != 0) continue;
      const auto sequence = sequences_.find(id);
      if (sequence != sequences_.end() || (varies_[id] == Varies::Never && !is_copied_[id])) {
        const bool is_scanned = sequence != sequences_.end();
        replaced_.push_back(id);
        operands_.push_back(is_scanned ? sequence->second : id);
        scanned_.push_back(is_scanned ? std::optional(StepAxis{}) : std::nullopt);
      } else if (graph_[id].op != Op::Parameter) {
        copied.push_back(id);
        for (const NodeId operand : graph_[id].operands) is_needed[operand] = true;
      }
    }
    std::ranges::reverse(copied);
    return copied;
  }

  [[nodiscard]] std::shared_ptr<const Graph> extract(std::span<const NodeId> nodes, const Values& results,
                                                     bool is_step) const {
    Graph body(graph_.shared_sizes());
    std::map<NodeId, NodeId> images;
    const auto add_input = [&](NodeId id, Type type) {
      images[id] = body.add_input(fmt::format("value_{}", body.inputs().size()), std::move(type));
    };
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      Type type = graph_[operands_[i]].type;
      if (scanned_[i]) type.shape.erase(type.shape.begin());
      add_input(replaced_[i], std::move(type));
    }
    if (is_step) {
      for (const Value state : loop_.states) add_input(state.id, graph_[state.id].type);
      add_input(loop_.trip.id, graph_[loop_.trip.id].type);
    }
    for (const NodeId id : nodes) {
      Node node = graph_[id];
      for (NodeId& operand : node.operands) operand = images.at(operand);
      images[id] = body.add(std::move(node));
    }
    for (const Value result : results) {
      body.add_output(fmt::format("{}#{}", display_name(graph_[result.id]), body.outputs().size()),
                      images.at(result.id));
    }
    return std::make_shared<const Graph>(std::move(body));
  }

  TracedLoop loop_;
  Graph& graph_;
  /// By node, as the graph was given.
  std::vector<Varies> varies_;
  std::vector<bool> is_copied_;
  /// The nodes that vary, ascending.
  std::vector<NodeId> body_;
  /// By the node that is a slice of each.
  std::map<NodeId, NodeId> sequences_;

  // For each operand of the fold: itself, its axis, and the node of the body whose place it takes.
  std::vector<NodeId> operands_;
  std::vector<std::optional<StepAxis>> scanned_;
  std::vector<NodeId> replaced_;
};

}  // namespace

std::optional<Values> fold(TracedLoop loop) {
  const std::vector<bool> is_live = live_states(loop);
  const Values initial = loop.initial;
  for (auto state = std::ssize(is_live); state-- > 0;) {
    if (is_live[state]) continue;
    for (Values* list : {&loop.states, &loop.initial, &loop.results}) list->erase(list->begin() + state);
  }
  std::optional<Values> results = loop.results.empty() ? Values() : Folder(std::move(loop)).run();
  for (std::ptrdiff_t state = 0; results && state < std::ssize(is_live); ++state) {
    if (!is_live[state]) results->insert(results->begin() + state, initial[state]);
  }
  return results;
}

}  // namespace fusile::flow
