// Writes an ONNX graph as a script. Most nodes become one operation; an expansion writes the statements of the others.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "flow/script.h"
#include "frontend/onnx/call.h"

namespace fusile::onnx {

using flow::Variable;
using Variables = std::vector<Variable>;

/// Adds the main graph, which must have been checked and sorted, to the script, and returns its outputs. The script
/// then refers to `model`. If it draws random numbers, it gets a further parameter for them.
Variables write_graph(const ModelProto& model, const Variables& inputs, flow::Script& script);

class Scope;

/// What an operator that is more than one operation sees of its node, before anything is traced.
class Expansion {
 public:
  using Trace = std::function<Value(Graph&, const flow::Operands&)>;
  using Import = std::function<Values(Call&)>;

  Expansion(Scope& scope, const NodeProto& node, i64 opset, Variables inputs);

  /// For the attributes only.
  Call& call() { return call_; }
  [[nodiscard]] const Variables& inputs() const { return inputs_; }
  [[nodiscard]] Variable optional_input(std::size_t position) const;
  [[nodiscard]] Variable input(std::size_t position) const;

  /// Where the node stands.
  [[nodiscard]] flow::Block& block() const;

  Variable add_variable();
  /// Adds an operation where the node stands, or to `block`.
  Variable add(Variables operands, Trace trace);
  Variable add(flow::Block& block, Variables operands, Trace trace);
  /// The same for any statement. They return its results.
  Variables add(Variables operands, flow::Action action, std::size_t results);
  Variables add(flow::Block& block, Variables operands, flow::Action action, std::size_t results);

  /// Adds the node as the one operation that it would be without an expansion, with the role of `like`.
  Variables add_node(Import import, const Variables& extras = {}, flow::Operation like = {});
  Variable add_on_list(flow::Block& block, flow::ListOperation operation, Variables operands);
  /// `count`, an integer scalar, in a form that `as_sizes` can take without a wait of its own.
  Variable read_size(Variable count);
  /// A key for the node's random numbers, which differs from run to run and from trip to trip.
  Variable random_key(std::optional<i64> seed);

  /// Adds a loop that makes `count` trips, and returns what it carries and then its `stacks`. `step` gets the trip,
  /// what is carried, a row of each that is scanned, and what is `shared`; it gives the next to carry, and a row for
  /// each stack.
  struct Repetition {
    Variable count = flow::kAbsent;
    Variables carried;
    Variables scanned;
    Variables shared;
    std::size_t stacks = 0;
    bool prefers_fold = false;
  };
  Variables repeat(const Repetition& repetition, std::function<Values(Graph&, const flow::Operands&)> step);
  Variables repeat(flow::Block& block, const Repetition& repetition,
                   std::function<Values(Graph&, const flow::Operands&)> step);

  /// Adds the nodes of a subgraph to `block`, and returns its outputs.
  Variables add_subgraph(flow::Block& block, const GraphProto& graph, const Variables& arguments);

 private:
  Scope& scope_;
  Variables inputs_;
  std::shared_ptr<const Origin> origin_;
  Graph no_graph_{nullptr};
  Call call_;
};

}  // namespace fusile::onnx
