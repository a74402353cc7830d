#include "execute/sections/sectioned_model.h"

#include <algorithm>

#include "support/text.h"

namespace fusile::sections {
namespace {

bool is_on_device(const Array& array) { return !array.device().is_host(); }

}  // namespace

std::shared_ptr<Datum> SectionedModel::input_datum(std::size_t position, const std::vector<i64>& shape) const {
  const TensorInfo& info = signature_.inputs()[position];
  if (shape.size() > kMaxRank) fail("input \"{}\" has a rank above the limit of {}", info.name, kMaxRank);
  auto datum = std::make_shared<Datum>(info.dtype, shape);
  for (std::size_t axis = 0; info.shape && axis < shape.size(); ++axis) {
    datum->steady.sizes[axis] = (*info.shape)[axis].size.has_value();
  }
  return datum;
}

Array SectionedModel::output_array(std::size_t position, const Datum& result, const NamedArrays& out,
                                   const std::optional<Queue>& queue) {
  const std::string& name = table_.setup().script.outputs[position].name;
  const auto given = out.find(name);
  if (given == out.end()) {
    if (!queue) return {result.dtype, result.shape};
    return device_outputs_.make_array(position, result.dtype, result.shape, *queue, *table_.setup().backend);
  }
  const Array& array = given->second;
  if (array.dtype() != result.dtype || array.shape() != result.shape) {
    fail("out: output \"{}\" is {}{}, but the array for it is {}{}", name, name_of(result.dtype),
         shape_text(result.shape), name_of(array.dtype()), shape_text(array.shape()));
  }
  return array;
}

std::vector<Array> SectionedModel::run_on(Executor& executor, std::span<const Array> inputs, const NamedArrays& out,
                                          const std::optional<Queue>& queue_of_results, const Walk::Visitor& visitor) {
  const std::vector<flow::Script::Output>& outputs = table_.setup().script.outputs;
  std::vector<std::shared_ptr<Datum>> given;
  given.reserve(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    given.emplace_back(input_datum(i, inputs[i].shape()))->array = inputs[i];

  // An input that the caller also gives for an output is the run's to update, and stands in the way of other results.
  std::vector<Memory> donated(outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto array = out.find(outputs[i].name);
    const std::optional<int> donor = outputs[i].donor;
    if (!donor || array == out.end() || array->second.data() != inputs[*donor].data()) continue;
    donated[i] = Memory(inputs[*donor].data(), [](void*) {});
    given[*donor]->memory = donated[i];
  }

  std::vector<std::optional<Array>> arrays(outputs.size());
  const auto destination = [&](std::size_t position, Datum& result) {
    if (!donated[position]) result.array = arrays[position] = output_array(position, result, out, queue_of_results);
  };
  std::vector<DatumPtr> arguments(given.begin(), given.end());
  given.clear();
  std::vector<DatumPtr> results = Walk(table_, &executor, visitor).run(std::move(arguments), destination);

  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!arrays[i]) arrays[i] = output_array(i, *results[i], out, queue_of_results);
    const bool is_in_place = results[i]->array && results[i]->array->data() == arrays[i]->data();
    const bool is_in_the_way = results[i]->memory && std::ranges::count(donated, results[i]->memory) != 0;
    if (is_in_place) {
      results[i] = nullptr;
    } else if (is_in_the_way) {
      results[i] = executor.duplicate(*results[i]);
    }
  }
  std::vector<Array> delivered;
  std::vector<Array> new_arrays;
  for (std::size_t i = 0; i < results.size(); ++i) {
    delivered.push_back(arrays[i].value());
    if (results[i]) executor.copy(delivered.back(), results[i]);
    if (!out.contains(outputs[i].name)) new_arrays.push_back(delivered.back());
  }
  executor.finish(new_arrays);
  return delivered;
}

NamedArrays SectionedModel::run(std::span<const Array> inputs, const NamedArrays& out, std::optional<void*> stream,
                                const Walk::Visitor& visitor, Profiler* profiler,
                                const Executor::Inspector& inspector) {
  const std::vector<flow::Script::Output>& outputs = table_.setup().script.outputs;
  for (const auto& [name, array] : out) {
    if (std::ranges::find(outputs, name, &flow::Script::Output::name) != outputs.end()) continue;
    std::vector<TensorInfo> known(outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) known[i].name = outputs[i].name;
    fail("out: the model has no output \"{}\"; it gives {}", name, quoted_names(known));
  }
  std::vector<Array> arrays;
  if (const Backend* backend = table_.setup().backend.get()) {
    const bool on_device = stream || std::ranges::any_of(inputs, is_on_device);
    std::optional<Queue> queue;
    if (on_device || std::ranges::any_of(out, is_on_device, &NamedArrays::value_type::second)) {
      queue = backend->queue_of(stream.value_or(nullptr));
    }
    if (!backend->device().is_host() && !(queue && queue->is_captured)) {
      for (const auto& compiled : programs()) compiled->program.raise_late_faults();
    }
    contexts_->with_context(*backend, queue, [&](Context& context) {
      context.pending = stream ? queue : std::nullopt;
      context.profiler = profiler;
      Executor executor(backend, &context, inspector);
      arrays = run_on(executor, inputs, out, on_device ? queue : std::nullopt, visitor);
    });
  } else {
    Executor interpreter(nullptr, nullptr);
    arrays = run_on(interpreter, inputs, out, std::nullopt, visitor);
  }
  NamedArrays named;
  for (std::size_t i = 0; i < arrays.size(); ++i) named.emplace(outputs[i].name, std::move(arrays[i]));
  return named;
}

bool SectionedModel::run_shapes_only(const InputShapes& shapes, const Walk::Visitor& visitor) {
  std::vector<DatumPtr> inputs;
  inputs.reserve(shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) inputs.push_back(input_datum(i, shapes[i]));
  try {
    Walk(table_, nullptr, visitor).run(std::move(inputs));
    return true;
  } catch (const NeedsData&) {
    return false;
  }
}

std::vector<Station> SectionedModel::tour(std::span<const Array> inputs) {
  std::vector<Station> stations;
  std::map<std::pair<Place, std::optional<int>>, std::size_t> numbers;
  const auto note = [&](const Visit& visit) {
    const SectionVariant& variant = visit.binding.variant;
    const std::vector<flow::Statement>& statements = visit.place.block->statements;
    // One that only fetches an answer shares its place with the section that uses it.
    const auto key = std::pair(visit.place, variant.asks_at_start ? variant.question : std::nullopt);
    const auto [entry, is_new] = numbers.try_emplace(key, stations.size());
    if (is_new) stations.emplace_back();
    stations[entry->second] = {visit.binding.owner, visit.binding.sizes, visit.scope,
                               variant.stop < statements.size() ? &statements[variant.stop] : nullptr};
  };
  try {
    if (run_shapes_only(shapes_of(inputs), note)) return stations;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the run raises it, if it goes that way.
  }
  stations.clear();
  numbers.clear();
  run(inputs, {}, {}, note);
  return stations;
}

std::vector<std::shared_ptr<const Compiled>> SectionedModel::programs() const {
  std::vector<std::shared_ptr<const Compiled>> programs;
  for (const Section* section : table_.sections()) {
    for (const auto& variant : section->variants().all()) {
      if (variant->compiled) programs.push_back(variant->compiled);
    }
  }
  return programs;
}

Stats SectionedModel::stats() const {
  Stats stats{.arena_bytes = static_cast<i64>(contexts_->most_working_bytes())};
  i64 weight_bytes = 0;
  for (const Section* section : table_.sections()) {
    const Stats own = section->variants().stats();
    stats += own;
    weight_bytes += own.weight_bytes;
  }
  stats.weight_bytes = weight_bytes;
  return stats;
}

}  // namespace fusile::sections
