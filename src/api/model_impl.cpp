#include "api/model_impl.h"

#include <algorithm>
#include <cstring>

#include "api/devices.h"
#include "passes/split_complex.h"
#include "reference/interpreter.h"
#include "support/complex.h"
#include "support/text.h"

namespace fusile {
namespace {

bool is_on_device(const Array& array) { return !array.device().is_host(); }

void interpret(const Binding& binding, std::span<const Array> inputs, std::span<const Array> outputs) {
  const std::vector<Array> values = reference_outputs(binding.variant.traced(), inputs, binding.sizes);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i].size() != 0) std::memcpy(outputs[i].data(), values[i].data(), values[i].bytes());
  }
}

/// What a graph into which a call was captured uses, apart from the caller's own arrays.
struct CapturedCall {
  std::shared_ptr<const Compiled> compiled;
  Memory arena;
  Memory staging;
  std::vector<Array> new_outputs;
};

std::shared_ptr<const CapturedCall> captured_call(const Variant& variant, const Context& context,
                                                  std::span<const Array> outputs, const NamedArrays& given) {
  CapturedCall call{variant.compiled, context.arena.memory(), context.staging.memory()};
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!given.contains(variant.traced().outputs()[i].name)) call.new_outputs.push_back(outputs[i]);
  }
  return std::make_shared<const CapturedCall>(std::move(call));
}

}  // namespace

std::vector<Array> reference_outputs(const Graph& graph, std::span<const Array> inputs, std::span<const i64> sizes) {
  const Graph reals = passes::split_complex_privately(graph);
  std::vector<NodeId> nodes;
  for (const NamedNode& output : reals.outputs()) nodes.push_back(output.node);
  return reference_values(reals, nodes, inputs, sizes);
}

std::vector<Array> reference_values(const Graph& graph, std::span<const NodeId> nodes, std::span<const Array> inputs,
                                    std::span<const i64> sizes) {
  std::vector<Array> reals(inputs.begin(), inputs.end());
  std::ranges::transform(reals, reals.begin(), as_pairs);
  return reference::evaluate(graph, nodes, reals, sizes, reference::Rounding::AtCasts);
}

Model::Impl::Impl(std::shared_ptr<const Source> source, const Options& options)
    : source_(std::move(source)),
      signature_(source_->inputs(), options),
      ports_(source_->interface(), signature_.inputs(), source_->outputs()),
      backend_(open_device(options)),
      options_(options) {
  if (const flow::Script* script = source_->script()) {
    sectioned_ = std::make_unique<sections::SectionedModel>(sections::Setup{*script, backend_, options_}, signature_);
  }
}

std::shared_ptr<Model::Impl> Model::Impl::derived(const std::string& key, const Derivation& derive) {
  const std::scoped_lock lock(variants_mutex_);
  if (const auto known = derived_.find(key); known != derived_.end()) return known->second;
  Options options = options_;
  options.shapes.clear();  // The new source has the pinned sizes already.
  return derived_[key] = std::make_shared<Impl>(derive(source_), options);
}

std::optional<Binding> Model::Impl::find(const InputShapes& shapes) const {
  const std::scoped_lock lock(variants_mutex_);
  for (const std::unique_ptr<const Variant>& variant : variants_) {
    auto sizes = variant->bind(shapes);
    if (sizes && (!variant->compiled || variant->compiled->fits(*sizes, options_)))
      return Binding{*variant, std::move(*sizes)};
  }
  return std::nullopt;
}

Binding Model::Impl::bind(const InputShapes& shapes) {
  source_->require_intact();
  if (auto binding = find(shapes)) return std::move(*binding);
  const std::scoped_lock compiling(compiling_);
  if (auto binding = find(shapes)) return std::move(*binding);  // Another call may have compiled it meanwhile.

  auto variant = std::make_unique<Variant>(*source_, signature_, shapes);
  const auto bound_sizes = [&] {
    auto sizes = variant->bind(shapes);
    if (!sizes) FUSILE_UNREACHABLE();
    return std::move(*sizes);
  };
  if (backend_ && !variant->has_sections())
    variant->compiled = compile(variant->traced(), bound_sizes(), backend_, options_);
  std::vector<i64> sizes = bound_sizes();
  const std::scoped_lock lock(variants_mutex_);
  return {*variants_.emplace_back(std::move(variant)), std::move(sizes)};
}

const Backend& Model::Impl::backend() const {
  if (!backend_) fail("the reference device interprets the graph: it has no kernels to explain or check");
  return *backend_;
}

const Compiled& Model::Impl::compiled(const Binding& binding) const {
  static_cast<void>(backend());
  FUSILE_ASSERT(!binding.variant.has_sections());
  return *binding.variant.compiled;
}

std::vector<Array> Model::Impl::output_arrays(const Binding& binding, const NamedArrays& given,
                                              const std::optional<Queue>& queue) {
  const Graph& graph = binding.variant.traced();
  const auto known = std::ranges::count_if(graph.outputs(), [&](const NamedNode& y) { return given.contains(y.name); });
  for (const auto& [name, array] : given) {
    if (known == std::ssize(given)) break;
    if (std::ranges::find(graph.outputs(), name, &NamedNode::name) == graph.outputs().end()) {
      fail("out: the model has no output \"{}\"; it gives {}", name, quoted_names(ports_.outputs()));
    }
  }
  std::vector<Array> arrays;
  arrays.reserve(graph.outputs().size());
  for (const auto& [name, node] : graph.outputs()) {
    const Type& type = graph[node].type;
    std::vector<i64> shape;
    shape.reserve(type.shape.size());
    for (const Expr& size : type.shape) shape.push_back(evaluate(size, binding.sizes));
    const auto found = given.find(name);
    if (found == given.end()) {
      arrays.push_back(
          queue ? output_cache_.make_array(arrays.size(), type.dtype, std::move(shape), *queue, *backend_)
                : output_cache_.make_host_array(arrays.size(), type.dtype, std::move(shape), backend_.get()));
      continue;
    }
    const Array& array = arrays.emplace_back(found->second);
    if (array.dtype() != type.dtype || array.shape() != shape) {
      fail("out: output \"{}\" is {}{}, but the array for it is {}{}", name, name_of(type.dtype), shape_text(shape),
           name_of(array.dtype()), shape_text(array.shape()));
    }
  }
  return arrays;
}

std::vector<Array> Model::Impl::run(const Binding& binding, std::span<const Array> inputs, const NamedArrays& out,
                                    std::optional<void*> stream, const Program::Observer& observer,
                                    Profiler* profiler) {
  const bool on_device = stream || std::ranges::any_of(inputs, is_on_device);
  // Without a stream, the caller's device arrays are taken to be ready on the default one.
  std::optional<Queue> queue;
  if (on_device || std::ranges::any_of(out, is_on_device, &NamedArrays::value_type::second)) {
    queue = backend().queue_of(stream.value_or(nullptr));
  }
  std::vector<Array> outputs = output_arrays(binding, out, on_device ? queue : std::nullopt);
  if (!backend_) {
    interpret(binding, inputs, outputs);
    return outputs;
  }
  const bool is_captured = queue && queue->is_captured;
  if (!is_captured) raise_late_faults();
  contexts_.with_context(*backend_, queue, [&](Context& context) {
    context.pending = stream ? queue : std::nullopt;
    context.profiler = profiler;
    compiled(binding).program.run(context, inputs, outputs, binding.sizes, observer);
    if (is_captured) context.stream->tie_to_capture(captured_call(binding.variant, context, outputs, out));
  });
  return outputs;
}

void Model::Impl::raise_late_faults() const {
  const std::scoped_lock lock(variants_mutex_);
  for (const std::unique_ptr<const Variant>& variant : variants_) {
    if (variant->compiled) variant->compiled->program.raise_late_faults();
  }
}

void Model::Impl::synchronize() const {
  if (!backend_) return;
  backend_->synchronize();
  raise_late_faults();
  if (sectioned_) sectioned_->raise_late_faults();
  const std::scoped_lock lock(variants_mutex_);
  for (const auto& [key, model] : derived_) model->synchronize();
}

void operator+=(Stats& total, const Stats& more) {
  total = {total.variants + more.variants, total.kernels_compiled + more.kernels_compiled,
           std::max(total.arena_bytes, more.arena_bytes), std::max(total.weight_bytes, more.weight_bytes)};
}

Stats Model::Impl::stats() const {
  Stats stats{.arena_bytes = static_cast<i64>(contexts_.most_working_bytes())};
  const std::scoped_lock lock(variants_mutex_);
  for (const std::unique_ptr<const Variant>& variant : variants_) {
    if (!variant->has_sections()) ++stats.variants;
    if (!variant->compiled) continue;
    stats.kernels_compiled +=
        variant->compiled->program.kernels_compiled() + variant->compiled->tuning.kernels_compiled;
    stats.weight_bytes = std::max(stats.weight_bytes, variant->compiled->program.weight_bytes());
  }
  if (sectioned_) sectioned_->add_to(stats);
  for (const auto& [key, model] : derived_) stats += model->stats();
  return stats;
}

}  // namespace fusile
