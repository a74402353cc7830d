// The functions of fusile/control_flow.h.
#include <algorithm>
#include <utility>

#include "flow/numbers.h"
#include "frontend/builder/graph_builder.h"
#include "fusile/control_flow.h"
#include "ops/compaction.h"
#include "ops/elementwise.h"
#include "ops/views.h"

namespace fusile {
namespace {

using flow::kAbsent;
using Nodes = std::vector<NodeId>;
using Types = std::vector<Type>;

/// One branch or loop in the making.
class Control {
 public:
  Control(std::string_view name, const Value& any_operand)
      : name_(name),
        builder_(BuilderCall::builder_of(any_operand)),
        origin_(BuilderCall::origin_for(name, *builder_)) {}

  [[nodiscard]] Graph& graph() const { return builder_->graph; }
  [[nodiscard]] BuilderCall call() const {
    graph().set_origin(origin_);
    return BuilderCall(*builder_);
  }

  template <typename... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) const {
    fail("{}: {}", name_, fmt::format(message, std::forward<Args>(args)...));
  }

  [[nodiscard]] std::string text(const Type& type) const {
    return fmt::format("{}{}", name_of(type.dtype), graph().sizes().describe(type.shape));
  }

  [[nodiscard]] Nodes nodes_of(const Values& values) const {
    Nodes nodes;
    nodes.reserve(values.size());
    for (const Value& value : values) nodes.push_back(call()(value).id);
    return nodes;
  }

  [[nodiscard]] Types types_of(std::span<const NodeId> nodes) const {
    Types types;
    types.reserve(nodes.size());
    for (const NodeId id : nodes) types.push_back(graph()[id].type);
    return types;
  }

  [[nodiscard]] NodeId condition(const Value& value) const {
    const ops::Value x = call()(value);
    if (x.dtype() != DType::Bool || product(x.shape()) != 1) {
      refuse("a condition must be one bool, got {}", text(graph()[x.id].type));
    }
    return ops::reshape(x, {}).id;
  }

  [[nodiscard]] ops::Value integer(ops::Value x) const {
    if (!is_integer(x.dtype()) || product(x.shape()) != 1)
      refuse("expected one integer, got {}", text(graph()[x.id].type));
    return ops::cast(ops::reshape(x, {}), DType::Int64);
  }

  /// A size that is known only in the run.
  Expr new_size() { return graph().sizes().add_size(fmt::format("{}.{}", origin_->name, sizes_++), std::nullopt); }

  [[nodiscard]] Values parameters(const Types& types) const {
    Values values;
    values.reserve(types.size());
    for (const Type& type : types) {
      values.push_back(
          BuilderCall::wrap(builder_, graph().add({.op = Op::Parameter, .type = type, .origin = origin_})));
    }
    return values;
  }

  /// `build` takes the parameters, and returns the results.
  flow::Block block(const Types& parameter_types, const std::function<Nodes(const Values&)>& build) const {
    builder_->flow.open(graph());
    Nodes parameter_nodes;
    Nodes results;
    try {
      const Values arguments = parameters(parameter_types);
      parameter_nodes = nodes_of(arguments);
      results = build(arguments);
    } catch (...) {
      builder_->flow.close(graph());
      throw;
    }
    flow::Block built = builder_->flow.close(graph());
    built.parameters = std::move(parameter_nodes);
    built.results = std::move(results);
    return built;
  }

  Values finish(Nodes operands, flow::Action action, const Types& result_types) const {
    Values results = parameters(result_types);
    builder_->flow.add(graph(), {origin_, std::move(operands), nodes_of(results), std::move(action)});
    return results;
  }

 private:
  std::string_view name_;
  std::shared_ptr<GraphBuilder::Impl> builder_;
  std::shared_ptr<const Origin> origin_;
  int sizes_ = 0;
};

/// Gives one new size for each pair of sizes, so that what is equal either way stays equal.
class SizeJoins {
 public:
  explicit SizeJoins(Control& control) : control_(control) {}

  Expr operator()(const Expr& a, const Expr& b) {
    const auto known = std::ranges::find(joins_, std::pair(a, b), &Join::first);
    return known != joins_.end() ? known->second : joins_.emplace_back(std::pair(a, b), control_.new_size()).second;
  }

 private:
  using Join = std::pair<std::pair<Expr, Expr>, Expr>;

  Control& control_;
  std::vector<Join> joins_;
};

class LoopBuilder {
 public:
  LoopBuilder(Control& control, const Values& initial)
      : control_(control), initial_(control.nodes_of(initial)), carried_(control.types_of(initial_)) {}

  /// `body` takes the trip's number, the carried values and the rows. `length` is that of the stacks, if it is known.
  Values build(NodeId limit, NodeId condition, const Nodes& scanned, const std::optional<Expr>& length,
               const LoopBody& body, const std::function<Value(const Values&)>& goes_on = nullptr) {
    const int first_own_symbol = control_.new_size().as_atom()->id;
    const auto build_body = [&](const Values& arguments) {
      const Values results = body(arguments);
      Nodes nodes = control_.nodes_of(results);
      check_carried(control_.types_of(nodes));
      nodes.insert(
          nodes.begin(),
          goes_on ? control_.condition(goes_on({results.begin(), results.begin() + std::ssize(carried_)})) : kAbsent);
      return nodes;
    };
    flow::Loop loop{.carried = carried_.size()};
    Types results;
    do {
      Types parameters = carried_;
      parameters.insert(parameters.begin(), {DType::Int64, {}});
      for (const Type& type : control_.types_of(scanned)) {
        parameters.push_back({type.dtype, {type.shape.begin() + 1, type.shape.end()}});
      }
      loop.body = control_.block(parameters, build_body);
      results = control_.types_of(std::span(loop.body.results).subspan(1));
    } while (generalize(results));

    // Outside, a size of the body's own has the value of the last trip.
    SizeJoins outside(control_);
    const Expr rows = length ? *length : control_.new_size();
    std::ranges::copy(carried_, results.begin());
    for (std::size_t i = 0; i < results.size(); ++i) {
      TensorInfo row{.dtype = results[i].dtype, .shape = std::vector<Dim>()};
      for (Expr& size : results[i].shape) {
        row.shape->push_back({.size = size.as_constant()});
        bool is_own = false;
        for_each_atom(size, [&](const Atom& atom) { is_own |= atom.is_variable() && atom.id >= first_own_symbol; });
        if (is_own) size = outside(size, i < carried_.size() ? 0 : 1);
      }
      if (i < carried_.size()) continue;
      results[i].shape.insert(results[i].shape.begin(), rows);
      loop.rows.emplace_back(std::move(row));
    }
    Nodes operands{limit, condition};
    operands.insert(operands.end(), initial_.begin(), initial_.end());
    operands.insert(operands.end(), scanned.begin(), scanned.end());
    return control_.finish(std::move(operands), std::move(loop), results);
  }

 private:
  void check_carried(const Types& results) const {
    if (results.size() < carried_.size()) {
      control_.refuse("the loop carries {} values, but its body gives {}", carried_.size(), results.size());
    }
    for (std::size_t i = 0; i < carried_.size(); ++i) {
      if (results[i].dtype == carried_[i].dtype && results[i].rank() == carried_[i].rank()) continue;
      control_.refuse("carried value {} enters the body as {}, and leaves it as {}", i, control_.text(carried_[i]),
                      control_.text(results[i]));
    }
  }

  /// Gives a symbol to each carried size that a trip changes. Sizes share one for as long as they change alike.
  /// Returns whether any type has changed. That ends, since sizes only ever part.
  bool generalize(const Types& results) {
    SizeJoins joins(control_);
    std::vector<std::pair<Expr, Expr>> successors;  // Of each symbol, at the first place that has it.
    bool has_changed = false;
    for (std::size_t i = 0; i < carried_.size(); ++i) {
      for (std::size_t axis = 0; axis < carried_[i].shape.size(); ++axis) {
        Expr& size = carried_[i].shape[axis];
        Expr next = results[i].shape[axis];
        if (size != control_.graph()[initial_[i]].type.shape[axis]) {
          auto first = std::ranges::find(successors, size, &std::pair<Expr, Expr>::first);
          if (first == successors.end()) first = successors.insert(first, {size, next});
          if (first->second == next) continue;
        } else if (size == next) {
          continue;
        }
        size = joins(size, next);
        has_changed = true;
      }
    }
    return has_changed;
  }

  Control& control_;
  Nodes initial_;
  Types carried_;
};

const Value& first_of(const Values& values, std::string_view name, std::string_view what) {
  if (values.empty()) fail("{}: there must be at least one {} value", name, what);
  return values.front();
}

LoopBody without_trip(const LoopBody& body) {
  return [&body](const Values& arguments) { return body({arguments.begin() + 1, arguments.end()}); };
}

Size count_nonzero(const Value& x) {
  return as_size(BuilderCall::run("count", x, [&](const BuilderCall& in) { return ops::count_nonzero(in(x)); }));
}

}  // namespace

Values cond(const Value& condition, const std::function<Values()>& if_true, const std::function<Values()>& if_false) {
  Control control("cond", condition);
  const NodeId holds = control.condition(condition);
  flow::Branch branch{{control.block({}, [&](const Values&) { return control.nodes_of(if_true()); }),
                       control.block({}, [&](const Values&) { return control.nodes_of(if_false()); })}};
  Types types = control.types_of(branch.arms[0].results);
  const Types others = control.types_of(branch.arms[1].results);
  if (types.size() != others.size()) control.refuse("the branches give {} and {} values", types.size(), others.size());
  SizeJoins joins(control);
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (types[i].dtype != others[i].dtype || types[i].rank() != others[i].rank()) {
      control.refuse("result {} is {} in one branch, and {} in the other", i, control.text(types[i]),
                     control.text(others[i]));
    }
    for (std::size_t axis = 0; axis < types[i].shape.size(); ++axis) {
      Expr& size = types[i].shape[axis];
      if (size != others[i].shape[axis]) size = joins(size, others[i].shape[axis]);
    }
  }
  return control.finish({holds}, std::move(branch), types);
}

Values while_loop(const std::function<Value(const Values&)>& condition, const LoopBody& body, const Values& initial) {
  Control control("while_loop", first_of(initial, "while_loop", "carried"));
  LoopBuilder loop(control, initial);
  // The condition for the next trip ends the body, so that the two fuse.
  return loop.build(kAbsent, control.condition(condition(initial)), {}, std::nullopt, without_trip(body), condition);
}

Values for_loop(const Operand& count, const LoopBody& body, const Values& initial) {
  Control control("for_loop", first_of(initial, "for_loop", "carried"));
  const ops::Value limit = control.integer(control.call()(count, DType::Int64));
  const auto known = flow::numbers_of(limit);
  const std::optional<Expr> length = known ? std::optional(max(known->front(), 0)) : std::nullopt;
  return LoopBuilder(control, initial).build(limit.id, kAbsent, {}, length, body);
}

Values scan(const LoopBody& body, const Values& initial, const Values& scanned) {
  Control control("scan", first_of(scanned, "scan", "scanned"));
  const Nodes nodes = control.nodes_of(scanned);
  const Types types = control.types_of(nodes);
  for (const Type& type : types) {
    if (type.rank() == 0) control.refuse("a scalar has no rows to scan");
    if (type.shape.front() == types.front().shape.front()) continue;
    control.refuse("{} and {} differ in their numbers of rows", control.text(types.front()), control.text(type));
  }
  const Expr length = types.front().shape.front();
  return LoopBuilder(control, initial)
      .build(ops::from_size(control.graph(), length).id, kAbsent, nodes, length, without_trip(body));
}

Size as_size(const Value& x) {
  Control control("as_size", x);
  const NodeId number = control.integer(control.call()(x)).id;
  return control.finish({number}, flow::Operation{}, {{DType::Bool, {control.new_size()}}}).front().shape().front();
}

Value argwhere(const Value& x) {
  const Size count = count_nonzero(x);
  return BuilderCall::run("argwhere", x, [&](const BuilderCall& in) { return ops::argwhere(in(x), in(count)); });
}

Value compress(const Value& x, const Value& mask, std::int64_t axis) {
  const Size count = count_nonzero(mask);
  return BuilderCall::run("compress", x,
                          [&](const BuilderCall& in) { return ops::compress(in(x), in(mask), axis, in(count)); });
}

}  // namespace fusile
