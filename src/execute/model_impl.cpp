#include "execute/model_impl.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "execute/reference_run.h"
#include "support/text.h"

namespace fusile {
namespace {

// Beyond so many kinds of state, those that nobody uses are dropped.
constexpr std::size_t kMostDerived = 8;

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

Model::Impl::Impl(std::shared_ptr<const Source> source, Toolchain toolchain,
                  std::shared_ptr<const saved::Origin> origin)
    : source_(std::move(source)),
      signature_(source_->inputs(), toolchain.options),
      ports_(source_->interface(), signature_.inputs(), source_->outputs()),
      origin_(std::move(origin)),
      toolchain_(std::move(toolchain)) {
  if (const flow::Script* script = source_->script()) {
    sectioned_ = std::make_unique<sections::SectionedModel>(sections::Setup{toolchain_, *script}, signature_);
  }
}

std::shared_ptr<Model::Impl> Model::Impl::derived(const std::string& key, const Derivation& derive) {
  if (const std::scoped_lock lock(derived_mutex_); derived_.contains(key)) return derived_.at(key);
  Toolchain toolchain = toolchain_;
  toolchain.options.shapes.clear();  // The new source has the pinned sizes already.
  const auto made = std::make_shared<Impl>(derive(source_), std::move(toolchain), origin_);
  std::vector<std::shared_ptr<Impl>> dropped;
  std::unique_lock lock(derived_mutex_);
  std::shared_ptr<Impl> model = derived_.try_emplace(key, made).first->second;
  for (auto other = derived_.begin(); other != derived_.end() && derived_.size() > kMostDerived;) {
    if (other->second.use_count() > 1) {
      ++other;
      continue;
    }
    dropped_stats_ += dropped.emplace_back(std::move(other->second))->stats();
    other = derived_.erase(other);
  }
  lock.unlock();
  for (const auto& gone : dropped) {
    for (const auto& compiled : gone->programs()) compiled->program.await_late_faults();
  }
  return model;
}

std::vector<std::shared_ptr<Model::Impl>> Model::Impl::derived_models() const {
  const std::scoped_lock lock(derived_mutex_);
  const auto models = std::views::values(derived_);
  return {models.begin(), models.end()};
}

Binding Model::Impl::bind(const InputShapes& shapes) {
  source_->require_intact();
  return variants_.bind(
      shapes, toolchain_.options, [&] { return std::make_shared<Variant>(*source_, signature_, shapes); },
      [&](Variant& variant, std::span<const i64> sizes) {
        if (toolchain_.backend && !variant.has_sections())
          variant.compiled = compile(variant.traced(), sizes, toolchain_);
      });
}

std::vector<std::shared_ptr<const Compiled>> Model::Impl::programs() const {
  std::vector<std::shared_ptr<const Compiled>> programs;
  if (sectioned_) programs = sectioned_->programs();
  for (const auto& variant : variants_.all()) {
    if (variant->compiled) programs.push_back(variant->compiled);
  }
  for (const auto& model : derived_models()) std::ranges::move(model->programs(), std::back_inserter(programs));
  return programs;
}

const Backend& Model::Impl::backend() const {
  if (!toolchain_.backend) fail("the reference device interprets the graph: it has no kernels to explain or check");
  return *toolchain_.backend;
}

const Compiled& Model::Impl::compiled(const Binding& binding) const {
  static_cast<void>(backend());
  FUSILE_ASSERT(!binding.variant.has_sections());
  return *binding.variant.compiled;
}

std::vector<Array> Model::Impl::output_arrays(const Binding& binding, const NamedArrays& given,
                                              const std::optional<Queue>& queue, bool has_allocator) {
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
    if (found == given.end() && has_allocator) {
      arrays.push_back(Array::borrow(device(), nullptr, type.dtype, {0}));
      continue;
    }
    if (found == given.end()) {
      arrays.push_back(
          queue ? output_cache_.make_array(arrays.size(), type.dtype, std::move(shape), *queue, *toolchain_.backend)
                : output_cache_.make_host_array(arrays.size(), type.dtype, std::move(shape), toolchain_.backend.get()));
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
                                    std::optional<void*> stream, const RunHooks& hooks) {
  const bool on_device = stream || std::ranges::any_of(inputs, is_on_device);
  // Without a stream, the caller's device arrays are taken to be ready on the default one.
  std::optional<Queue> queue;
  if (on_device || std::ranges::any_of(out, is_on_device, &NamedArrays::value_type::second)) {
    queue = backend().queue_of(stream.value_or(nullptr));
  }
  std::vector<Array> outputs =
      output_arrays(binding, out, on_device ? queue : std::nullopt, hooks.allocator != nullptr);
  if (!toolchain_.backend) {
    if (hooks.allocator != nullptr) fail("the reference device cannot run with an allocator");
    interpret(binding, inputs, outputs);
    return outputs;
  }
  const bool is_captured = queue && queue->is_captured;
  if (!is_captured && !device().is_host()) {
    for (const auto& variant : variants_.all()) {
      if (variant->compiled) variant->compiled->program.raise_late_faults();
    }
  }
  contexts_->with_context(*toolchain_.backend, queue, [&](Context& context) {
    context.pending = stream ? queue : std::nullopt;
    context.profiler = hooks.profiler;
    context.allocator = hooks.allocator;
    context.hold(binding.variant.compiled, binding.owner);
    compiled(binding).program.run(context, inputs, outputs, binding.sizes, hooks.observer);
    if (is_captured) context.stream->tie_to_capture(captured_call(binding.variant, context, outputs, out));
  });
  return outputs;
}

void Model::Impl::share_contexts(const std::shared_ptr<ContextPool>& contexts) {
  contexts_ = contexts;
  if (sectioned_) sectioned_->share_contexts(contexts);
}

void Model::Impl::synchronize() const {
  if (!toolchain_.backend) return;
  toolchain_.backend->synchronize();
  for (const auto& compiled : programs()) compiled->program.raise_late_faults();
}

Stats Model::Impl::stats() const {
  Stats stats = variants_.stats();
  stats.arena_bytes = static_cast<i64>(contexts_->most_working_bytes());
  if (sectioned_) stats += sectioned_->stats();
  for (const auto& model : derived_models()) stats += model->stats();
  const std::scoped_lock lock(derived_mutex_);
  stats += dropped_stats_;
  return stats;
}

}  // namespace fusile
