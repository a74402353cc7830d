#include "execute/run_model.h"

#include <algorithm>

#include "execute/call_checks.h"
#include "execute/feeding.h"
#include "execute/model_impl.h"

namespace fusile {
namespace {

/// Puts the memory of each donor among `inputs`, and returns `out` with the same for its output.
NamedArrays donate(const Graph& graph, const DonatedMemory& donated, std::span<Array> inputs, NamedArrays out) {
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    const std::optional<int> donor = graph.donor(i);
    if (!donor) continue;
    inputs[*donor] = donated(graph.outputs()[i].name, graph.inputs()[*donor].name);
    out.emplace(graph.outputs()[i].name, inputs[*donor]);
  }
  return out;
}

NamedArrays run_graph(Model::Impl& model, const NamedArrays& inputs, const NamedArrays& given,
                      std::optional<void*> stream, const DonatedMemory& donated) {
  std::vector<Array> arrays = model.signature().arrange(inputs);
  const Binding binding = model.bind(shapes_of(arrays));
  refuse_overlaps(binding.variant.traced(), inputs, given);
  const NamedArrays with_donors = donated ? donate(binding.variant.traced(), donated, arrays, given) : NamedArrays();
  const NamedArrays& out = donated ? with_donors : given;
  if (binding.variant.has_sections()) return model.sectioned().run(arrays, out, stream);
  std::vector<Array> results = model.run(binding, arrays, out, stream);
  NamedArrays named;
  const std::vector<NamedNode>& outputs = binding.variant.traced().outputs();
  for (std::size_t i = 0; i < results.size(); ++i) named.emplace(outputs[i].name, std::move(results[i]));
  return named;
}

}  // namespace

NamedArrays run_model(Model::Impl& model, const NamedArrays& inputs, const NamedArrays& out,
                      std::optional<void*> stream, const DonatedMemory& donated) {
  if (const auto other = model_for(model, inputs)) return run_model(*other, inputs, out, stream, donated);
  refuse_misplaced(inputs, out, model.device(), stream.has_value());
  const Ports& ports = model.ports();
  if (ports.are_plain()) return run_graph(model, inputs, out, stream, donated);
  const auto has_list = [](const std::vector<TensorInfo>& all) { return std::ranges::any_of(all, Interface::is_list); };
  if (stream && (has_list(ports.inputs()) || has_list(ports.outputs()))) {
    fail("sequences and optionals pass through the host, so this model cannot run on a stream");
  }
  return ports.outputs_for_caller(
      run_graph(model, ports.inputs_for_graph(inputs), ports.out_for_graph(out), stream, donated));
}

void run_model(Model::Impl& model, const NamedArrays& inputs, Allocator& allocator, std::optional<void*> stream) {
  refuse_misplaced(inputs, {}, model.device(), stream.has_value());
  if (!stream && !model.device().is_host()) fail("on a GPU, a run with an allocator needs a stream");
  if (!model.ports().are_plain()) fail("a model with sequences or packed types cannot run with an allocator");
  std::vector<Array> arrays = model.signature().arrange(inputs);
  const Binding binding = model.bind(shapes_of(arrays));
  if (binding.variant.has_sections()) fail("a model whose control flow runs on the host cannot run with an allocator");
  const auto in_place = [&](const std::string& /*output*/, const std::string& donor) {
    const Array& array = inputs.at(donor);
    if (!model.backend().can_address(array)) fail(R"(the donor "{}" must be dense and aligned)", donor);
    return array;
  };
  const NamedArrays out = donate(binding.variant.traced(), in_place, arrays, {});
  refuse_overlaps(binding.variant.traced(), inputs, out);
  model.run(binding, arrays, out, stream, {.allocator = &allocator});
}

}  // namespace fusile
