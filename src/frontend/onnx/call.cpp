#include "frontend/onnx/call.h"

#include <algorithm>

#include "frontend/onnx/packed_types.h"
#include "ops/host_values.h"
#include "ops/views.h"
#include "support/text.h"

namespace fusile::onnx {

Call::Call(Graph& graph, const NodeProto& node, i64 opset, std::vector<std::optional<Value>> inputs)
    : graph_(&graph), node_(&node), opset_(opset), inputs_(std::move(inputs)) {
  for (std::size_t position = node.inputs.size(); position < inputs_.size(); ++position)
    extras_.push_back(inputs_[position].value());
  inputs_.resize(inputs_.size() - extras_.size());
}

void Call::refuse_inputs_from(std::size_t position) const {
  for (; position < inputs_.size(); ++position) {
    if (inputs_[position]) fail("its input {}, \"{}\", is not supported", position, node_->inputs[position]);
  }
}

std::optional<Value> Call::optional_input(std::size_t position) const {
  return position < inputs_.size() ? inputs_[position] : std::nullopt;
}

Value Call::input(std::size_t position) const {
  const auto value = optional_input(position);
  if (!value) fail("input {} is required", position);
  return *value;
}

Values Call::inputs() const {
  Values values;
  for (std::size_t position = 0; position < inputs_.size(); ++position) values.push_back(input(position));
  return values;
}

Value Call::scalar_input(std::size_t position) const {
  const Value value = input(position);
  if (!value.sizes().is_equal(product(value.shape()), 1)) {
    fail("input {} must have one element, got the shape {}", position, value.sizes().describe(value.shape()));
  }
  return ops::reshape(value, {});
}

Expr Call::size_input(std::size_t position) const { return ops::as_sizes(scalar_input(position)).front(); }

bool Call::is_output_used(std::size_t position) const {
  return position < output_count() && !node_->outputs[position].empty();
}

template <typename T>
T Call::attribute(std::string_view name, const char* kind, std::optional<T> fallback) {
  const auto found = node_->attributes.find(name);
  if (found == node_->attributes.end()) {
    if (!fallback) fail("the attribute \"{}\" is required", name);
    return std::move(*fallback);
  }
  const T* value = std::get_if<T>(&found->second);
  if (value == nullptr) fail("the attribute \"{}\" must be {}", name, kind);
  understood_.emplace_back(found->first);
  return *value;
}

i64 Call::integer(std::string_view name, std::optional<i64> fallback) {
  return attribute(name, "an integer", fallback);
}

double Call::real(std::string_view name, std::optional<float> fallback) { return attribute(name, "a float", fallback); }

std::string Call::text(std::string_view name, std::optional<std::string> fallback) {
  return attribute(name, "a string", std::move(fallback));
}

std::vector<i64> Call::integers(std::string_view name, std::optional<std::vector<i64>> fallback) {
  return attribute(name, "a list of integers", std::move(fallback));
}

std::vector<float> Call::reals(std::string_view name) {
  return attribute<std::vector<float>>(name, "a list of floats");
}

Value Call::tensor(std::string_view name) {
  return constant_of(*graph_, attribute<TensorProto>(name, "a tensor"), fmt::format("the attribute \"{}\"", name));
}

DType Call::dtype(std::string_view name) {
  return computable_type(integer(name), fmt::format("the attribute \"{}\"", name));
}

std::vector<std::string> Call::texts(std::string_view name) {
  return attribute<std::vector<std::string>>(name, "a list of strings");
}

const GraphProto& Call::subgraph(std::string_view name) {
  return *attribute<std::shared_ptr<GraphProto>>(name, "a graph");
}

std::size_t Call::choose(std::string_view name, const std::vector<std::string_view>& options) {
  const std::string given = text(name, std::string(options.front()));
  const auto found = std::ranges::find(options, given);
  if (found == options.end()) fail("{} = \"{}\" is not supported; it may be {}", name, given, join(options));
  return found - options.begin();
}

std::optional<std::vector<Expr>> Call::size_list(std::string_view name, std::size_t position) {
  if (const auto value = optional_input(position)) return ops::as_sizes(*value);
  if (!has(name)) return std::nullopt;
  const std::vector<i64> values = integers(name);
  return std::vector<Expr>(values.begin(), values.end());
}

std::optional<std::vector<i64>> Call::integer_list(std::string_view name, std::size_t position) {
  if (const auto value = optional_input(position)) return ops::as_integers(*value);
  return has(name) ? std::optional(integers(name)) : std::nullopt;
}

void Call::require_default(std::string_view name, i64 value) {
  if (const i64 given = integer(name, value); given != value) fail("{} = {} is not supported", name, given);
}

void Call::refuse_unread_attributes() const {
  for (const auto& [name, value] : node_->attributes) {
    if (std::ranges::count(understood_, name) == 0) fail("the attribute \"{}\" is not supported", name);
  }
}

}  // namespace fusile::onnx
