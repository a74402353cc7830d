// What an operator's import function sees of its node.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/onnx/proto.h"
#include "ops/value.h"

namespace fusile::onnx {

using ops::Value;
using Values = std::vector<Value>;

/// Reading an attribute marks it as understood. One that is left unread is refused, so that none is ever ignored.
class Call {
 public:
  /// `inputs` may go on after the node's own, with extras.
  Call(Graph& graph, const NodeProto& node, i64 opset, std::vector<std::optional<Value>> inputs);

  [[nodiscard]] Graph& graph() const { return *graph_; }
  [[nodiscard]] const NodeProto& node() const { return *node_; }
  [[nodiscard]] i64 opset() const { return opset_; }

  [[nodiscard]] Value input(std::size_t position) const;
  [[nodiscard]] std::optional<Value> optional_input(std::size_t position) const;
  [[nodiscard]] Values inputs() const;
  /// An input of one element, with rank 0.
  [[nodiscard]] Value scalar_input(std::size_t position) const;
  [[nodiscard]] Expr size_input(std::size_t position) const;
  /// A further value that the node's expansion has passed.
  [[nodiscard]] Value extra(std::size_t position) const { return extras_.at(position); }
  /// Refuses the inputs from `position` on, if any is given.
  void refuse_inputs_from(std::size_t position) const;

  [[nodiscard]] std::size_t output_count() const { return node_->outputs.size(); }
  [[nodiscard]] bool is_output_used(std::size_t position) const;

  [[nodiscard]] bool has(std::string_view name) const { return node_->attributes.contains(name); }
  /// Without a fallback, the attribute is required.
  i64 integer(std::string_view name, std::optional<i64> fallback = {});
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback ? 1 : 0) != 0; }
  double real(std::string_view name, std::optional<float> fallback = {});
  std::string text(std::string_view name, std::optional<std::string> fallback = {});
  std::vector<i64> integers(std::string_view name, std::optional<std::vector<i64>> fallback = {});
  std::vector<float> reals(std::string_view name);
  Value tensor(std::string_view name);
  DType dtype(std::string_view name);
  DType dtype(std::string_view name, DType fallback) { return has(name) ? dtype(name) : fallback; }
  std::vector<std::string> texts(std::string_view name);
  const GraphProto& subgraph(std::string_view name);

  /// The meaning of a string attribute, whose default is the first of `options`.
  template <typename T>
  T choice(std::string_view name, std::initializer_list<std::pair<std::string_view, T>> options) {
    std::vector<std::string_view> names;
    for (const auto& option : options) names.push_back(option.first);
    return options.begin()[choose(name, names)].second;
  }

  /// A list that older opsets give as an attribute and newer ones as an input.
  std::optional<std::vector<Expr>> size_list(std::string_view name, std::size_t position);
  std::optional<std::vector<i64>> integer_list(std::string_view name, std::size_t position);

  /// Refuses any other value of an integer attribute than its default.
  void require_default(std::string_view name, i64 value);
  /// Marks an attribute that has no effect on the result.
  void disregard(std::string_view name) { understood_.push_back(name); }
  void refuse_unread_attributes() const;

 private:
  template <typename T>
  T attribute(std::string_view name, const char* kind, std::optional<T> fallback = {});
  std::size_t choose(std::string_view name, const std::vector<std::string_view>& options);

  Graph* graph_;
  const NodeProto* node_;
  i64 opset_;
  std::vector<std::optional<Value>> inputs_;
  Values extras_;
  std::vector<std::string_view> understood_;
};

}  // namespace fusile::onnx
