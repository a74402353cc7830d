// Model::state, and the buffers that a State keeps between runs.
#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "execute/model_impl.h"
#include "execute/run_model.h"
#include "execute/stateful_source.h"
#include "execute/undo_log.h"
#include "runtime/faulted_run.h"
#include "support/fork.h"
#include "support/text.h"

namespace fusile {

/// An axis of an input that the caller feeds.
struct FedAxis {  // NOLINT(misc-use-internal-linkage): a member of StateSlot
  std::string input;
  std::size_t axis = 0;
};

/// A kept tensor, and for each of its axes the fed size that it has, if it is neither fixed nor grows.
struct StateSlot {  // NOLINT(misc-use-internal-linkage): a member of a class that a header names
  Feedback feedback;
  std::vector<std::optional<FedAxis>> sizes;
  std::optional<Array> buffer;
  /// Where a run that cannot work in place leaves the tensor. If the run succeeds, the two change places.
  std::optional<Array> spare;
  i64 length = 0;
};

namespace {

/// What a run has made of a slot.
struct Change {
  bool is_in_spare = false;
  i64 length = 0;
};

const TensorInfo& find_port(const std::vector<TensorInfo>& ports, const std::string& name, std::string_view role) {
  const auto found = std::ranges::find(ports, name, &TensorInfo::name);
  if (found == ports.end()) fail("state: the model has no {} \"{}\"; it has {}", role, name, quoted_names(ports));
  if (Interface::is_list(*found) || is_packed(found->dtype)) {
    fail("state: the {} \"{}\" cannot be kept, since it is a sequence, optional or of a packed type", role, name);
  }
  return *found;
}

std::optional<FedAxis> place_named(const std::vector<TensorInfo>& fed, const std::string& name) {
  for (const TensorInfo& input : fed) {
    if (!input.shape || name.empty()) continue;
    const auto dim = std::ranges::find(*input.shape, name, &Dim::name);
    if (dim != input.shape->end()) return FedAxis{input.name, static_cast<std::size_t>(dim - input.shape->begin())};
  }
  return std::nullopt;
}

/// An open size is that of a fed dimension with its name. Of two that remain, a first axis is the batch. One may grow.
StateSlot slot_for(const std::string& output, const TensorInfo& input, const std::vector<TensorInfo>& fed) {
  if (!input.shape) fail("state: the model does not declare the rank of \"{}\"; give its shape", input.name);
  StateSlot slot{{output, input}};
  std::vector<std::size_t> open;
  for (const Dim& dim : *input.shape) {
    slot.sizes.push_back(dim.size ? std::nullopt : place_named(fed, dim.name));
    if (!dim.size && !slot.sizes.back()) open.push_back(slot.sizes.size() - 1);
  }
  if (open.size() == 2 && open.front() == 0 && !fed.empty()) {
    slot.sizes.front() = {fed.front().name, 0};
    open.erase(open.begin());
  }
  if (open.size() > 1) {
    fail("state: any of the axes {} of \"{}\" might be the one that grows; pin the others in `shapes`", join(open),
         input.name);
  }
  if (!open.empty()) slot.feedback.axis = open.front();
  return slot;
}

}  // namespace

class [[gnu::visibility("hidden")]] State::Impl {
 public:
  Impl(std::shared_ptr<Model::Impl> model, std::vector<StateSlot> slots, i64 capacity)
      : model_(std::move(model)), slots_(std::move(slots)), capacity_(capacity) {}

  NamedArrays run(NamedArrays inputs, const NamedArrays& out, std::optional<void*> stream) {
    const std::scoped_lock lock(mutex_);
    const auto is_on_host = [](const NamedArrays::value_type& named) { return named.second.device().is_host(); };
    const bool is_for_host = !stream && std::ranges::all_of(inputs, is_on_host);
    for (StateSlot& slot : slots_) {
      const Feedback& feedback = slot.feedback;
      if (inputs.contains(feedback.input.name))
        fail("input \"{}\" is kept by the state, and cannot be given", feedback.input.name);
      if (out.contains(feedback.output)) fail("out: output \"{}\" is kept by the state", feedback.output);
      prepare(slot, inputs, stream);
      inputs.emplace(feedback.input.name, *slot.buffer);
      inputs.emplace(feedback.spare, *slot.buffer);  // For its shape alone.
      if (!feedback.axis) continue;
      inputs.emplace(feedback.length_before, Array::borrow(model_->device(), nullptr, DType::UInt8, {slot.length, 0}));
    }
    const auto memory_for = [&](const std::string& output, const std::string& donor) {
      StateSlot& slot = *std::ranges::lower_bound(
          slots_, output, {}, [](const StateSlot& one) -> const std::string& { return one.feedback.output; });
      const bool is_empty = slot.feedback.axis && slot.length == 0;
      if (donor == slot.feedback.input.name || is_empty) return *slot.buffer;
      if (!slot.spare) slot.spare = allocate(slot.buffer->dtype(), slot.buffer->shape());
      return *slot.spare;
    };
    NamedArrays results;
    try {
      results = run_model(*model_, inputs, out, stream, memory_for);
    } catch (const FaultedRun& run) {
      for (const StateSlot& slot : slots_) take_back(slot, run);
      throw;
    }
    std::vector<Change> changes;
    changes.reserve(slots_.size());
    for (const StateSlot& slot : slots_) {
      const Feedback& feedback = slot.feedback;
      changes.push_back({.is_in_spare = results.extract(feedback.output).mapped().data() != slot.buffer->data()});
      if (feedback.axis) {
        changes.back().length = results.extract(feedback.length_after).mapped().shape().front();
      } else {
        results.erase(feedback.written_offsets);
        results.erase(feedback.old_elements);
      }
    }
    for (auto& [name, array] : results) {
      if (is_for_host && !out.contains(name)) array = to_host(array);
    }
    commit(changes, stream);
    return results;
  }

  void reset() {
    const std::scoped_lock lock(mutex_);
    is_fresh_ = true;
    for (StateSlot& slot : slots_) slot.length = 0;
  }

  i64 length() {
    const std::scoped_lock lock(mutex_);
    return std::ranges::max_element(slots_, {}, &StateSlot::length)->length;
  }

 private:
  [[nodiscard]] std::vector<i64> buffer_shape(const StateSlot& slot, const NamedArrays& inputs) const {
    std::vector<i64> shape;
    for (const Dim& dim : slot.feedback.input.shape.value()) {
      const std::optional<FedAxis>& place = slot.sizes[shape.size()];
      shape.push_back(dim.size.value_or(capacity_));
      if (!place) continue;
      const auto fed = inputs.find(place->input);
      if (fed == inputs.end()) fail("missing input \"{}\"", place->input);
      if (place->axis >= fed->second.shape().size()) fail("input \"{}\" has no axis {}", place->input, place->axis);
      shape.back() = fed->second.shape()[place->axis];
    }
    return shape;
  }

  void prepare(StateSlot& slot, const NamedArrays& inputs, std::optional<void*> stream) {
    const TensorInfo& input = slot.feedback.input;
    const std::vector<i64> shape = buffer_shape(slot, inputs);
    const bool fits = slot.buffer && slot.buffer->shape() == shape;
    if (!is_fresh_ && !fits) {
      fail("these inputs need room for {} in \"{}\", which has {}; reset the state first", shape_text(shape),
           input.name, shape_text(slot.buffer->shape()));
    }
    if (!fits) {
      slot.spare.reset();
      slot.buffer = allocate(input.dtype, shape);
    }
    if (!is_fresh_ || slot.feedback.axis || slot.buffer->size() == 0) return;
    const bool is_on_host = model_->device().is_host();
    const Array zeros = is_on_host ? *slot.buffer : Array(input.dtype, shape);
    std::memset(zeros.data(), 0, zeros.bytes());
    if (!is_on_host) upload(*slot.buffer, zeros, stream);
  }

  void upload(const Array& to, const Array& from, std::optional<void*> stream) {
    Stream& copier = copier_on(stream);
    copier.copy(to, from);
    copier.synchronize();
  }

  [[nodiscard]] Array allocate(DType dtype, const std::vector<i64>& shape) const {
    return model_->device().is_host() ? Array(dtype, shape) : model_->backend().make_array(dtype, shape);
  }

  Stream& copier_on(std::optional<void*> stream) {
    if (!copier_) copier_ = model_->backend().make_stream();
    copier_->attach(model_->backend().queue_of(stream.value_or(nullptr)));
    return *copier_;
  }

  void take_back(const StateSlot& slot, const FaultedRun& run) {
    if (slot.feedback.axis) return;
    const std::vector<TensorInfo>& ports = model_->source().outputs();
    const auto output = [&](const std::string& name) {
      return to_host(run.outputs()[std::ranges::find(ports, name, &TensorInfo::name) - ports.begin()]);
    };
    const Array offsets = output(slot.feedback.written_offsets);
    if (offsets.size() == 0) return;
    const Array restored = to_host(*slot.buffer);
    undo(restored, offsets, output(slot.feedback.old_elements));
    if (!model_->device().is_host()) upload(*slot.buffer, restored, std::nullopt);
  }

  /// Only now does a run change what the next one sees.
  void commit(std::span<const Change> changes, std::optional<void*> stream) {
    is_in_a_graph_ = is_in_a_graph_ || (stream && model_->backend().queue_of(*stream).is_captured);
    is_fresh_ = false;
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      StateSlot& slot = slots_[i];
      slot.length = changes[i].length;
      if (!changes[i].is_in_spare) continue;
      if (is_in_a_graph_) {
        copier_on(stream).copy(*slot.buffer, slot.spare.value());
        if (!stream) copier_->synchronize();
      } else {
        std::swap(slot.buffer, slot.spare);
      }
    }
  }

  std::shared_ptr<Model::Impl> model_;
  TurnMutex mutex_;
  /// In the order of their outputs' names.
  std::vector<StateSlot> slots_;
  i64 capacity_;
  bool is_fresh_ = true;
  /// A CUDA graph into which a run was captured reads the same addresses in each replay.
  bool is_in_a_graph_ = false;
  std::unique_ptr<Stream> copier_;
};

State::State(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

NamedArrays State::run(const NamedArrays& inputs, const NamedArrays& out, std::optional<void*> stream) const {
  return impl_->run(inputs, out, stream);
}

void State::reset() const { impl_->reset(); }
std::int64_t State::length() const { return impl_->length(); }

State Model::state(const std::map<std::string, std::string>& feedback, std::int64_t capacity) const {
  if (feedback.empty()) fail("state: no output is fed back");
  if (capacity < 1 || capacity > kMaxSize) fail("state: the capacity cannot be {}", capacity);
  std::set<std::string> kept;
  for (const auto& [output, input] : feedback) {
    if (!kept.insert(input).second) fail("state: two outputs are fed back into \"{}\"", input);
  }
  std::vector<TensorInfo> fed = inputs();
  std::erase_if(fed, [&](const TensorInfo& input) { return kept.contains(input.name) || Interface::is_list(input); });

  std::vector<StateSlot> slots;
  std::vector<Feedback> pairs;
  std::string key = std::to_string(capacity);
  for (const auto& [output, input] : feedback) {
    slots.push_back(slot_for(find_port(outputs(), output, "output").name, find_port(inputs(), input, "input"), fed));
    pairs.push_back(slots.back().feedback);
    key += fmt::format(" {} {} {} {}", output.size(), input.size(), output, input);
  }
  auto model = impl_->derived(key, [&](std::shared_ptr<const Source> source) {
    return with_buffers(std::move(source), impl_->signature().inputs(), pairs, capacity);
  });
  return State(std::make_shared<State::Impl>(std::move(model), std::move(slots), capacity));
}

}  // namespace fusile
