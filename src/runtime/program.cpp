#include "runtime/program.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "runtime/dependencies.h"
#include "runtime/faulted_run.h"
#include "runtime/kernel_cache.h"
#include "runtime/loans.h"
#include "runtime/profiler.h"
#include "runtime/weights.h"
#include "support/memory.h"
#include "support/progress.h"

namespace fusile {

Program::Program(LaunchList list, std::shared_ptr<const Backend> backend,
                 std::span<const std::shared_ptr<const Executable>> chosen, const SavedConstants* saved,
                 std::unique_ptr<Alternatives> alternatives)
    : list_(std::move(list)), backend_(std::move(backend)), arena_(list_), alternatives_(std::move(alternatives)) {
  WeightRequest weights(list_, *backend_, saved);
  std::vector<const Kernel*> kernels;
  kernels.reserve(list_.at_run.size() + weights.launches().size());
  for (const Launch& launch : list_.at_run) kernels.push_back(&launch.kernel);
  for (const Launch* launch : weights.launches()) kernels.push_back(&launch->kernel);
  Executables executables = executables_for(kernels, *backend_, [&] { weights.copy_literals(); });
  kernels_compiled_ = executables.compiled;
  constants_ = std::move(weights).fulfil(std::span(executables.each).subspan(list_.at_run.size()));
  for (std::size_t step = 0; step < chosen.size(); ++step) {
    if (chosen[step]) executables.each[step] = chosen[step];
  }
  form_blocks(executables.each);
  if (alternatives_) alternatives_->start(list_.at_run, blocks_);

  std::set<int> ports;
  for (const Launch& launch : list_.at_run) {
    for (const int tensor : launch.tensors) {
      const TensorRole role = list_.tensors[tensor].role;
      if (role == TensorRole::Input || role == TensorRole::Output) ports.insert(tensor);
      if (role == TensorRole::Fault) faults_.push_back(tensor);
    }
  }
  for (int tensor = 0; tensor < std::ssize(list_.tensors); ++tensor) {
    if (list_.tensors[tensor].donor) ports.insert(tensor);
  }
  ports_.assign(ports.begin(), ports.end());
  late_faults_ = FaultWords(faults_.size(), *backend_);
  for (std::size_t id = 0; id < constants_.size(); ++id) {
    if (constants_[id]) weight_bytes_ += static_cast<i64>(bytes_of(list_.tensors[id], {}));
  }
}

void Program::form_blocks(std::span<const std::shared_ptr<const Executable>> executables) {
  // Each tensor has a place of its own, but for those that take turns in a slot of the arena.
  std::vector<int> places(list_.tensors.size());
  std::iota(places.begin(), places.end(), 0);
  for (const std::vector<int>& slot : arena_.slots()) {
    for (const int tensor : slot) places[tensor] = slot.front();
  }
  std::size_t first_buffer = 0;
  std::size_t next = 0;
  const auto add_block = [&](std::size_t end, std::size_t stage, const std::optional<LaunchLoop>& loop) {
    const std::span launches = std::span(list_.at_run).subspan(next, end - next);
    stretches_.push_back({next, stage, loop});
    LaunchBlock& block = blocks_.emplace_back();
    for (std::vector<int>& predecessors : find_predecessors(launches, places)) {
      const std::size_t buffer_count = list_.at_run[next].tensors.size();
      block.push_back({executables[next++], first_buffer, buffer_count, std::move(predecessors)});
      first_buffer += buffer_count;
    }
  };
  const auto add_stretch = [&](std::size_t end, const std::optional<LaunchLoop>& loop) {
    const std::vector<MemoryStage>& stages = arena_.stages();
    while (next < end) {
      const auto later = std::ranges::upper_bound(stages, next, {}, &MemoryStage::begin);
      add_block(later == stages.end() ? end : std::min(end, later->begin), later - stages.begin() - 1, loop);
    }
  };
  for (const LaunchLoop& loop : list_.loops) {
    add_stretch(loop.begin, std::nullopt);
    add_stretch(loop.end, loop);
  }
  add_stretch(list_.at_run.size(), std::nullopt);
}

void Program::lay_out(Context& context, std::span<const i64> sizes) const {
  context.program = nullptr;
  context.addresses.resize(list_.tensors.size());
  std::ranges::transform(constants_, context.addresses.begin(), &Memory::get);
  context.sizes.assign(sizes.begin(), sizes.end());
  if (context.allocator != nullptr) return;
  const std::vector<std::byte*> slots = context.arena.place(arena_.layout(list_.tensors, sizes), *backend_);
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    for (const int tensor : arena_.slots()[slot]) context.addresses[tensor] = slots[slot];
  }
  context.program = this;
}

void Program::place_ports(Context& context, const Ports& arrays) const {
  ArenaLayout staged;
  for (const int port : ports_) {
    const Array& array = arrays[list_.tensors[port]];
    context.addresses[port] = array.data();
    if (backend_->can_address(array)) continue;
    staged.offsets.push_back(staged.bytes);
    staged.bytes = checked_add(static_cast<i64>(staged.bytes), round_up(static_cast<i64>(array.bytes()), kAlignment));
  }
  if (staged.offsets.empty()) return;
  const auto is_on_host = [&](int port) { return arrays[list_.tensors[port]].device().is_host(); };
  if (staged.bytes > 0 && context.pending && context.pending->is_captured && std::ranges::any_of(ports_, is_on_host)) {
    fail("the host gives this run its random numbers, so it cannot be captured into a CUDA graph");
  }
  const std::vector<std::byte*> places = context.staging.place(staged, *backend_);
  auto next = places.begin();
  for (const int port : ports_) {
    if (!backend_->can_address(arrays[list_.tensors[port]])) context.addresses[port] = *next++;
  }
}

void Program::place_faults(Context& context, FaultWords& faults) const {
  if (!context.pending && faults.size() < faults_.size()) faults = {faults_.size(), *backend_};
  const FaultWords& words = context.pending ? late_faults_ : faults;
  for (std::size_t i = 0; i < faults_.size(); ++i) context.addresses[faults_[i]] = words.address(i);
}

void Program::copy_staged(Context& context, const Ports& arrays, TensorRole role) const {
  for (const int port : ports_) {
    const Array& array = arrays[list_.tensors[port]];
    if (list_.tensors[port].role != role || array.size() == 0 || context.addresses[port] == array.data()) continue;
    const Array staged = backend_->array_at(context.addresses[port], array);
    if (role == TensorRole::Input) {
      context.stream->copy(staged, array);
    } else {
      context.stream->copy(array, staged);
    }
  }
}

void Program::copy_donors(Context& context, const Ports& arrays) const {
  for (const int port : ports_) {
    const std::optional<int> donor = list_.tensors[port].donor;
    if (!donor) continue;
    const Array& old = arrays.inputs[*donor];
    if (old.data() != context.addresses[port])
      context.stream->copy(backend_->array_at(context.addresses[port], old), old);
  }
}

void Program::launch(std::span<const LaunchBlock> blocks, std::size_t stage, Context& context,
                     const Observer& observer) const {
  for (std::size_t n = 0; n < blocks.size(); ++n) {
    const Stretch& stretch = stretches_[n];
    if (stretch.stage != stage) continue;
    context.buffers.resize(blocks[n].front().first_buffer);
    for (const Launch& launch : std::span(list_.at_run).subspan(stretch.first, blocks[n].size())) {
      for (std::size_t slot = 0; slot < launch.tensors.size(); ++slot) {
        context.buffers.push_back(launch.buffer(slot, context.addresses[launch.tensors[slot]]));
      }
    }
    if (!stretch.loop) {
      launch(blocks[n], stretch.first, context, observer);
      continue;
    }
    i64& step = context.sizes[stretch.loop->counter];
    for (const i64 steps = evaluate(stretch.loop->steps, context.sizes); step < steps; ++step) {
      allow_interrupt();
      launch(blocks[n], stretch.first, context, observer);
    }
    step = 0;
  }
}

void Program::launch(const LaunchBlock& block, std::size_t first, Context& context, const Observer& observer) const {
  if (context.profiler != nullptr) {
    context.profiler->launch(list_, first, block, context);
    return;
  }
  if (!observer) {
    context.stream->launch_block(block, context.buffers, context.sizes);
    return;
  }
  for (auto position = static_cast<int>(first); const Step& step : block) {
    context.stream->launch(*step.executable, step.part_of(context.buffers), context.sizes);
    show(context, position++, observer);
  }
}

void Program::show(Context& context, int launch, const Observer& observer) const {
  const Launch& shown = list_.at_run[launch];
  for (const auto& [slot, node] : shown.results) {
    const StoredTensor& tensor = list_.tensors[shown.tensors[slot]];
    const Array copy(tensor.dtype, {evaluate(tensor.elements, context.sizes)});
    context.stream->copy(copy, backend_->array_at(context.addresses[shown.tensors[slot]], copy));
    context.stream->synchronize();
    observer(launch, node, copy);
  }
}

void Program::enqueue(Context& context, FaultWords& faults, std::span<const Array> inputs,
                      std::span<const Array> outputs, std::span<const i64> sizes, const Observer& observer) const {
  // First, since it may compile, and so fail or be interrupted.
  const std::vector<LaunchBlock>& blocks = alternatives_ ? alternatives_->blocks_for(sizes) : blocks_;
  const Ports arrays{inputs, outputs};
  if (context.allocator != nullptr || context.program != this || !std::ranges::equal(context.sizes, sizes))
    lay_out(context, sizes);
  place_ports(context, arrays);
  place_faults(context, faults);
  copy_staged(context, arrays, TensorRole::Input);
  copy_donors(context, arrays);
  std::optional<Loans> loans;
  if (context.allocator != nullptr) loans.emplace(*context.allocator, list_, arena_, sizes);
  for (std::size_t stage = 0; stage < arena_.stages().size(); ++stage) {
    if (loans) loans->take_for(stage, context.addresses);
    launch(blocks, stage, context, observer);
    if (loans) loans->return_after(stage);
  }
  copy_staged(context, arrays, TensorRole::Output);
}

void Program::run(Context& context, std::span<const Array> inputs, std::span<const Array> outputs,
                  std::span<const i64> sizes, const Observer& observer) const {
  enqueue(context, context.faults, inputs, outputs, sizes, observer);
  if (context.pending) {
    context.stream->submit();
    return;
  }
  context.stream->synchronize();
  try {
    raise_faults(context.faults);
  } catch (const Error& fault) {
    throw FaultedRun(fault, outputs);
  }
}

void Program::prepare(std::span<const Interval> ranges) const {
  if (alternatives_) alternatives_->prepare(ranges);
}

const Kernel* Program::alternative_to(std::size_t launch, std::span<const i64> sizes) const {
  return alternatives_ ? alternatives_->kernel_for(launch, sizes) : nullptr;
}

std::vector<const Kernel*> Program::kernels() const {
  std::vector<const Kernel*> kernels = alternatives_ ? alternatives_->kernels() : std::vector<const Kernel*>();
  for (const Launch& launch : list_.at_run) kernels.push_back(&launch.kernel);
  return kernels;
}

int Program::kernels_compiled() const {
  return kernels_compiled_ + (alternatives_ ? alternatives_->kernels_compiled() : 0);
}

void Program::await_late_faults() const {
  if (may_fault()) backend_->synchronize();
  raise_late_faults();
}

void Program::raise_late_faults() const {
  if (!late_faults_.any()) return;
  // Other threads of the same kernel must not set the word again once it is cleared.
  backend_->synchronize();
  late_faults_.raise(list_.tensors, faults_);
}

}  // namespace fusile
