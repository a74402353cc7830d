// A loaded or built model, as an operation on tensors.
#include "execute/model_impl.h"
#include "flow/tracer.h"
#include "frontend/tensor/queue.h"
#include "fusile/transforms.h"

namespace fusile {
namespace {

lazy::Values trace_model(const lazy::RuleCall& in) {
  const Source& source = *in.operation.model;
  Graph own(in.graph.shared_sizes());
  for (const TensorInfo& input : source.inputs()) {
    const ops::Value operand = in[own.inputs().size()];
    for (int axis = 0; input.shape && axis < operand.rank(); ++axis) {
      if ((*input.shape)[axis].size) own.sizes().pin(operand.size(axis));
    }
    own.add_input(input.name, {operand.dtype(), operand.shape()});
  }
  try {
    source.trace(own);
  } catch (const flow::Suspended&) {
    fail("the model has a branch, a loop or a size that depends on data, so only `run` can take it");
  }
  return ops::inline_call(in.graph, own, in.operands);
}

}  // namespace

Tensors call(const Model& model, const Tensors& inputs) {
  const Model::Impl& impl = *model.impl();
  impl.source().require_intact();
  if (!impl.ports().are_plain())
    fail("call: the model has sequences, packed types or random numbers, so only `run` can take it");
  const std::vector<TensorInfo>& declared = impl.signature().inputs();
  if (inputs.size() != declared.size())
    fail("call: the model takes {}, but got {} tensors", quoted_names(declared), inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    check_input(declared[i], inputs[i].dtype(), inputs[i].shape());
  }
  return lazy::enqueue_list(
      {.name = "call", .role = lazy::Role::Tiled, .model = impl.shared_source(), .model_owner = model.impl()}, inputs,
      trace_model);
}

}  // namespace fusile
