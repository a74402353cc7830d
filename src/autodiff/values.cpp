#include "autodiff/values.h"

namespace fusile::autodiff {

void check_seeds(const Values& values, const Values& seeds, std::string_view what) {
  if (seeds.size() != values.size()) fail("expected {} {}s, got {}", values.size(), what, seeds.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    SizeEnv& sizes = values[i].sizes();
    if (seeds[i].dtype() == values[i].dtype() && sizes.is_equal(seeds[i].shape(), values[i].shape())) continue;
    fail("{} {} is {}{}, but its value is {}{}", what, i, name_of(seeds[i].dtype()), sizes.describe(seeds[i].shape()),
         name_of(values[i].dtype()), sizes.describe(values[i].shape()));
  }
}

Value with_operands(Node node, const Values& operands) {
  node.operands.clear();
  for (const Value operand : operands) node.operands.push_back(operand.id);
  node.origin = nullptr;
  return ops::emit(*operands.front().graph, std::move(node));
}

Values operands_of(Value x) {
  Values operands;
  for (const NodeId id : (*x.graph)[x.id].operands) operands.push_back({x.graph, id});
  return operands;
}

// Neither is folded, so a constant can be an input too.
Value alias(Value x) {
  return {x.graph, x.graph->add({.op = Op::Reshape, .operands = {x.id}, .type = (*x.graph)[x.id].type})};
}

Value stop_gradient(Value x) { return {x.graph, x.graph->add({.op = Op::Copy, .operands = {x.id}})}; }

}  // namespace fusile::autodiff
