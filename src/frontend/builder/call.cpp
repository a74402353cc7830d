// The handles of the public graph builder, and their way into a graph.
#include <cmath>

#include "frontend/builder/graph_builder.h"
#include "ops/complex.h"

namespace fusile {
namespace {

using Owner = std::shared_ptr<GraphBuilder::Impl>;

Owner common_owner(const Owner& a, const Owner& b) {
  if (a && b && a != b) fail("the sizes belong to different graphs");
  return a ? a : b;
}

Expr as_divisor(const Expr& expr) {
  if (expr.bounds().max < 1) fail("a size can be divided only by a positive number");
  return expr;
}

Scalar to_element(i64 number, DType dtype) {
  if (is_float(part_type(dtype))) return static_cast<double>(number);
  if (round_to(dtype, number) != Scalar(number) || (number < 0 && !is_signed(dtype))) {
    fail("{} does not fit {}", number, name_of(dtype));
  }
  return number;
}

Scalar to_element(double number, DType dtype) {
  if (is_float(part_type(dtype))) return number;
  if (number != std::trunc(number) || std::fabs(number) >= 0x1p63) fail("{} does not fit {}", number, name_of(dtype));
  return to_element(static_cast<i64>(number), dtype);
}

}  // namespace

Size::Size(i64 value) : Size(Impl{.expr = value}) {}

Size::Size(Impl impl) {
  if (impl.expr.is_constant()) impl.owner = nullptr;
  impl_ = std::make_shared<const Impl>(std::move(impl));
}

std::optional<i64> Size::as_constant() const { return impl_->expr.as_constant(); }

Size operator+(const Size& a, const Size& b) {
  return Size({a.impl_->expr + b.impl_->expr, common_owner(a.impl_->owner, b.impl_->owner)});
}

Size operator-(const Size& a, const Size& b) { return a + (b * -1); }

Size operator*(const Size& a, const Size& b) {
  return Size({a.impl_->expr * b.impl_->expr, common_owner(a.impl_->owner, b.impl_->owner)});
}

Size operator/(const Size& a, const Size& b) {
  return Size({floor_div(a.impl_->expr, as_divisor(b.impl_->expr)), common_owner(a.impl_->owner, b.impl_->owner)});
}

Size operator%(const Size& a, const Size& b) {
  return Size({mod(a.impl_->expr, as_divisor(b.impl_->expr)), common_owner(a.impl_->owner, b.impl_->owner)});
}

bool operator==(const Size& a, const Size& b) {
  return a.impl_->owner == b.impl_->owner && a.impl_->expr == b.impl_->expr;
}

std::string to_string(const Size& size) {
  const auto& [expr, owner] = *size.impl_;
  return owner && !owner->is_over ? owner->graph.sizes().describe(expr) : to_string(expr);
}

DType Value::dtype() const {
  graph_->require_alive();
  return graph_->graph[node_].type.dtype;
}

std::vector<Size> Value::shape() const {
  graph_->require_alive();
  std::vector<Size> shape;
  for (const Expr& size : graph_->graph[node_].type.shape) shape.push_back(Size({size, graph_}));
  return shape;
}

std::shared_ptr<const Origin> BuilderCall::origin_for(std::string_view name, GraphBuilder::Impl& builder) {
  if (builder.origin) return builder.origin;
  const std::string op_type(name);
  const std::string numbered = fmt::format("{}_{}", name, builder.calls[op_type]++);
  return std::make_shared<const Origin>(builder.node_name.empty() ? numbered : builder.node_name, op_type);
}

Value BuilderCall::run(std::string_view name, const std::shared_ptr<GraphBuilder::Impl>& builder, const Body& body) {
  builder->graph.set_origin(origin_for(name, *builder));
  try {
    return {builder, body(BuilderCall(*builder)).id};
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(std::string(name) + ":")) throw;
    fail("{}: {}", name, error.what());
  }
}

Value BuilderCall::run(std::string_view name, const Value& operand, const Body& body) {
  return run(name, operand.graph_, body);
}

const Value& BuilderCall::require_value(const Value* value) {
  if (value == nullptr) fail("two numbers have no element type: one of the operands must be a value");
  return *value;
}

ops::Value BuilderCall::operator()(const Value& value) const {
  if (value.graph_.get() != &builder_) fail("a value belongs to another graph");
  if (!builder_.flow.is_visible(graph(), value.node_)) fail("a value can leave a branch or a loop only as its result");
  return {&graph(), value.node_};
}

Expr BuilderCall::operator()(const Size& size) const {
  if (size.impl_->owner && size.impl_->owner.get() != &builder_) {
    fail("the size {} belongs to another graph", to_string(size));
  }
  return size.impl_->expr;
}

ops::Value BuilderCall::operator()(const Operand& operand, DType dtype) const {
  if (const auto* value = std::get_if<Value>(&operand.held_)) return (*this)(*value);
  if (const auto* real = std::get_if<double>(&operand.held_)) {
    return ops::scalar(graph(), dtype, to_element(*real, dtype));
  }
  if (const auto* parts = std::get_if<std::pair<double, double>>(&operand.held_)) {
    if (!is_complex(dtype)) fail("a complex number does not fit {}", name_of(dtype));
    const auto part = [&](double number) { return ops::scalar(graph(), part_type(dtype), number); };
    return ops::join_parts({part(parts->first), part(parts->second)});
  }
  const Expr size = (*this)(std::get<Size>(operand.held_));
  if (!size.is_constant()) return ops::from_size(graph(), size, dtype);
  return ops::scalar(graph(), dtype, to_element(size.constant_part(), dtype));
}

}  // namespace fusile
