// What stands behind the public GraphBuilder, Value and Size.
#pragma once

#include <functional>
#include <map>

#include "frontend/builder/built_flow.h"
#include "fusile/graph.h"
#include "ops/value.h"

namespace fusile {

/// The sizes have no hints, so an operation is accepted only where it is right for all of their values.
class [[gnu::visibility("hidden")]] GraphBuilder::Impl {
 public:
  Graph graph{std::make_shared<SizeEnv>()};
  std::map<std::string, Expr, std::less<>> sizes_by_name;
  /// How often each operation has been called, to name its nodes.
  std::map<std::string, int, std::less<>> calls;
  std::string node_name;
  /// Of all nodes, if they stand for one operator of a model.
  std::shared_ptr<const Origin> origin;
  /// Set when the composite or pass that it was lent to has returned. The graph is gone then.
  bool is_over = false;

  void require_alive() const {
    if (is_over) fail("the builder and the values of a composite or a pass last only until it has done its work");
  }
  BuiltFlow flow;
};

struct [[gnu::visibility("hidden")]] Size::Impl {
  Expr expr;
  /// Null for a constant.
  std::shared_ptr<GraphBuilder::Impl> owner;
};

/// One call of a public operation. It turns the arguments into their internal form, and refuses those of another graph.
class BuilderCall {
 public:
  using Body = std::function<ops::Value(const BuilderCall&)>;

  /// The nodes that `body` adds, and the errors that it throws, carry the operation's name.
  static Value run(std::string_view name, const std::shared_ptr<GraphBuilder::Impl>& builder, const Body& body);
  static Value run(std::string_view name, const Value& operand, const Body& body);

  /// The steps of `run`, for an operation that is more than one call.
  static const std::shared_ptr<GraphBuilder::Impl>& builder_of(const Value& value) { return value.graph_; }
  static std::shared_ptr<const Origin> origin_for(std::string_view name, GraphBuilder::Impl& builder);
  static Value wrap(const std::shared_ptr<GraphBuilder::Impl>& builder, NodeId node) { return {builder, node}; }

  explicit BuilderCall(GraphBuilder::Impl& builder) : builder_(builder) { builder.require_alive(); }

  [[nodiscard]] Graph& graph() const { return builder_.graph; }

  ops::Value operator()(const Value& value) const;
  Expr operator()(const Size& size) const;
  template <typename T>
  auto operator()(const std::vector<T>& list) const {
    std::vector<decltype((*this)(list.front()))> items;
    items.reserve(list.size());
    for (const T& item : list) items.push_back((*this)(item));
    return items;
  }
  template <typename T>
  auto operator()(const std::optional<T>& x) const {
    return x ? std::optional((*this)(*x)) : std::nullopt;
  }
  /// A number or a size becomes a scalar of type `dtype`.
  ops::Value operator()(const Operand& operand, DType dtype) const;

  /// Null for a number.
  static const Value* value_in(const Operand& operand) { return std::get_if<Value>(&operand.held_); }
  /// The operand that gives the others their type.
  static const Value& require_value(const Value* value);

 private:
  GraphBuilder::Impl& builder_;
};

}  // namespace fusile
