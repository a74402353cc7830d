#include "api/model.h"

#include <algorithm>

#include "api/call_checks.h"
#include "api/feeding.h"
#include "api/model_impl.h"
#include "api/run_model.h"
#include "api/saved/saved_model.h"
#include "support/headroom.h"

namespace fusile {
namespace {

std::optional<InputShapes> fixed_shapes(const Signature& signature) {
  InputShapes shapes;
  for (const TensorInfo& input : signature.inputs()) {
    if (!input.shape) return std::nullopt;
    shapes.emplace_back();
    for (const Dim& dim : *input.shape) {
      if (!dim.size) return std::nullopt;
      shapes.back().push_back(*dim.size);
    }
  }
  return shapes;
}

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

Model::Model(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

const std::vector<TensorInfo>& Model::inputs() const { return impl_->ports().inputs(); }
const std::vector<TensorInfo>& Model::outputs() const { return impl_->ports().outputs(); }
const std::map<std::string, std::string>& Model::metadata() const { return impl_->ports().interface().metadata; }
Stats Model::stats() const { return impl_->stats(); }
void Model::synchronize() const { impl_->synchronize(); }

std::vector<ModelFile> Model::files() const {
  const std::vector<ModelFile> files = impl_->source().files();
  return impl_->origin() != nullptr ? std::vector<ModelFile>{{"", impl_->origin()->file.bytes}} : files;
}

NamedArrays Model::run(const NamedArrays& inputs, const NamedArrays& out, std::optional<void*> stream) const {
  return run_model(*impl_, inputs, out, stream);
}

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

Model make_model(std::shared_ptr<const Source> source, const Options& options,
                 std::shared_ptr<const saved::Origin> origin) {
  auto impl = std::make_shared<Model::Impl>(std::move(source), options, std::move(origin));
  // Where all sizes are known, a model that cannot run is refused now and not at its first call.
  if (const auto shapes = fixed_shapes(impl->signature()))
    run_compiler([&] { const Variant trial(impl->source(), impl->signature(), *shapes); });
  return Model(std::move(impl));
}

}  // namespace fusile
