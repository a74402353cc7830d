// Writes an ONNX graph as a script. Most nodes become one operation; an expansion writes the statements of the others.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "flow/script.h"
#include "onnx/call.h"

namespace fusile::onnx {

using flow::Variable;
using Variables = std::vector<Variable>;

/// The script refers to `model`, which must have been checked and sorted.
void write_script(const ModelProto& model, flow::Script& script);

class Scope;

/// What an operator that is a branch or a loop sees of its node, before anything is traced.
class Expansion {
 public:
  using Trace = std::function<Value(Graph&, const flow::Operands&)>;

  Expansion(Scope& scope, const NodeProto& node, i64 opset, Variables inputs);

  /// For the attributes only.
  Call& call() { return call_; }
  [[nodiscard]] const Variables& inputs() const { return inputs_; }
  [[nodiscard]] Variable optional_input(std::size_t position) const;
  [[nodiscard]] Variable input(std::size_t position) const;

  Variable add_variable();
  /// Adds an operation where the node stands, or to `block`.
  Variable add(Variables operands, Trace trace);
  Variable add(flow::Block& block, Variables operands, Trace trace);
  /// The same for any statement. They return its results.
  Variables add(Variables operands, flow::Action action, std::size_t results);
  Variables add(flow::Block& block, Variables operands, flow::Action action, std::size_t results);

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
