#include "runtime/program.h"

#include <algorithm>
#include <set>

#include "runtime/faults.h"
#include "runtime/kernel_cache.h"

namespace fusile {

Program::Program(LaunchList list, std::shared_ptr<const Backend> backend, WeightStore& weights)
    : list_(std::move(list)), backend_(std::move(backend)), arena_(list_, !backend_->addresses_host_memory()) {
  WeightStore::Request request = weights.request(list_);
  std::vector<const Kernel*> kernels;
  kernels.reserve(list_.at_run.size() + request.launches.size());
  for (const Launch& launch : list_.at_run) kernels.push_back(&launch.kernel);
  for (const Launch* launch : request.launches) kernels.push_back(&launch->kernel);
  Executables executables = executables_for(kernels, *backend_);
  kernels_compiled_ = executables.compiled;
  constants_ =
      weights.fulfil(list_, std::move(request), std::span(executables.each).subspan(list_.at_run.size()), *backend_);
  executables_ = std::move(executables.each);
  list_.at_load.clear();

  std::set<int> ports;
  for (const Launch& launch : list_.at_run) {
    for (const int tensor : launch.tensors) {
      const TensorRole role = list_.tensors[tensor].role;
      if (role == TensorRole::Input || role == TensorRole::Output) ports.insert(tensor);
    }
  }
  ports_.assign(ports.begin(), ports.end());
  for (std::size_t id = 0; id < constants_.size(); ++id) {
    if (constants_[id]) weight_bytes_ += static_cast<i64>(bytes_of(list_.tensors[id], {}));
  }
}

void Program::lay_out(Context& context, std::span<const i64> sizes) const {
  context.program = nullptr;
  const ArenaLayout layout = arena_.layout(list_.tensors, sizes);
  if (!context.stream) context.stream = backend_->make_stream();
  if (!context.arena || context.arena_bytes < layout.bytes) {
    context.arena.reset();
    context.arena_bytes = 0;
    context.arena = backend_->allocate(layout.bytes);
    context.arena_bytes = layout.bytes;
  }
  context.addresses.resize(list_.tensors.size());
  std::ranges::transform(constants_, context.addresses.begin(), &Memory::get);
  for (const int tensor : arena_.tensors()) {
    context.addresses[tensor] = static_cast<std::byte*>(context.arena.get()) + layout.offsets[tensor];
  }
  context.sizes.assign(sizes.begin(), sizes.end());
  context.program = this;
}

void Program::show(Context& context, int launch, const Observer& observer) const {
  const Launch& shown = list_.at_run[launch];
  for (std::size_t slot = 0; slot < shown.tensors.size(); ++slot) {
    const Tensor& tensor = list_.tensors[shown.tensors[slot]];
    if (!shown.kernel.buffers[slot].written || tensor.role == TensorRole::Fault) continue;
    const Array copy(tensor.dtype, {evaluate(tensor.elements, context.sizes)});
    context.stream->download(copy.data(), context.addresses[shown.tensors[slot]], copy.bytes());
    context.stream->synchronize();
    observer(launch, tensor.node, copy);
  }
}

void Program::run(Context& context, std::span<const Array> inputs, std::span<const Array> outputs,
                  std::span<const i64> sizes, const Observer& observer) const {
  if (context.program != this || !std::ranges::equal(context.sizes, sizes)) lay_out(context, sizes);
  Stream& stream = *context.stream;
  const bool in_place = backend_->addresses_host_memory();
  for (const int port : ports_) {
    const Tensor& tensor = list_.tensors[port];
    const Array& array = (tensor.role == TensorRole::Input ? inputs : outputs)[tensor.position];
    if (in_place) {
      context.addresses[port] = array.data();
    } else if (tensor.role == TensorRole::Input) {
      stream.upload(context.addresses[port], array.data(), array.bytes());
    }
  }
  context.faults.assign(arena_.faults().size(), 0);
  const std::size_t fault_bytes = context.faults.size() * sizeof(i64);
  if (fault_bytes != 0) stream.upload(context.arena.get(), context.faults.data(), fault_bytes);

  for (int launch = 0; launch < std::ssize(list_.at_run); ++launch) {
    context.arguments.clear();
    const Launch& next = list_.at_run[launch];
    for (std::size_t slot = 0; slot < next.tensors.size(); ++slot) {
      context.arguments.push_back(next.buffer(slot, context.addresses[next.tensors[slot]]));
    }
    stream.launch(*executables_[launch], context.arguments, sizes);
    if (observer) show(context, launch, observer);
  }

  for (const int port : ports_) {
    const Tensor& tensor = list_.tensors[port];
    if (in_place || tensor.role != TensorRole::Output) continue;
    stream.download(outputs[tensor.position].data(), context.addresses[port], outputs[tensor.position].bytes());
  }
  if (fault_bytes != 0) stream.download(context.faults.data(), context.arena.get(), fault_bytes);
  stream.synchronize();
  raise_faults(list_.tensors, arena_.faults(), context.faults);
}

}  // namespace fusile
