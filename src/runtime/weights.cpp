#include "runtime/weights.h"

#include <algorithm>

#include "runtime/arena.h"
#include "runtime/faults.h"
#include "support/text.h"

namespace fusile {
namespace {

bool is_constant(const Tensor& tensor) {
  return tensor.role == TensorRole::Literal || tensor.role == TensorRole::Folded;
}

Memory device_copy(const Array& literal, const Backend& backend, Stream& stream) {
  if (backend.addresses_host_memory()) return {std::make_shared<Array>(literal), literal.data()};
  Memory memory = backend.allocate(literal.bytes());
  stream.upload(memory.get(), literal.data(), literal.bytes());
  return memory;
}

void run_at_load(const LaunchList& list, const Launch& launch, const Executable& executable,
                 std::vector<Memory>& memory, const Backend& backend, Stream& stream) {
  constexpr i64 kNoFault = 0;
  std::vector<void*> buffers;
  std::vector<int> faults;
  for (std::size_t slot = 0; slot < launch.tensors.size(); ++slot) {
    const int id = launch.tensors[slot];
    const Tensor& tensor = list.tensors[id];
    if (launch.kernel.buffers[slot].written) {
      memory[id] = backend.allocate(bytes_of(tensor, {}));
    } else if (!memory[id] && tensor.literal) {
      memory[id] = device_copy(*tensor.literal, backend, stream);
    }
    if (tensor.role == TensorRole::Fault) {
      stream.upload(memory[id].get(), &kNoFault, sizeof kNoFault);
      faults.push_back(id);
    }
    buffers.push_back(launch.buffer(slot, memory[id].get()));
  }
  stream.launch(executable, buffers, list.typical_sizes);
  std::vector<i64> values(faults.size());
  for (std::size_t i = 0; i < faults.size(); ++i) stream.download(&values[i], memory[faults[i]].get(), sizeof(i64));
  stream.synchronize();
  raise_faults(list.tensors, faults, values);
}

}  // namespace

Digest WeightStore::key_of(const Array& literal) {
  if (Literal{literal}.is_small()) return digest_of(literal.data(), literal.bytes());
  const Digest key = digest_of(fmt::format("{} bytes at {}", literal.bytes(), literal.data()));
  large_literals_.try_emplace(key, literal);
  return key;
}

WeightStore::Request WeightStore::request(const LaunchList& list) {
  const std::size_t count = list.tensors.size();
  Request request{std::vector<Digest>(count), std::vector<Memory>(count), std::vector<bool>(count), {}};
  for (std::size_t id = 0; id < count; ++id) {
    if (const auto& literal = list.tensors[id].literal) request.keys[id] = key_of(*literal);
  }
  for (const Launch& launch : list.at_load) {
    std::string recipe = to_string(launch.kernel) + join(launch.byte_offsets) + "\n";
    for (const int tensor : launch.tensors) recipe += request.keys[tensor].hex();
    for (std::size_t slot = 0; slot < launch.tensors.size(); ++slot) {
      if (launch.kernel.buffers[slot].written)
        request.keys[launch.tensors[slot]] = digest_of(recipe + std::to_string(slot));
    }
  }

  for (const Launch& launch : list.at_run) {
    for (const int tensor : launch.tensors) request.read_at_run[tensor] = is_constant(list.tensors[tensor]);
  }
  std::vector<bool> needed = request.read_at_run;
  for (std::size_t id = 0; id < count; ++id) {
    const auto known = is_constant(list.tensors[id]) ? held_.find(request.keys[id]) : held_.end();
    if (known != held_.end()) request.constants[id] = known->second.lock();
  }
  for (std::size_t step = list.at_load.size(); step-- > 0;) {
    const Launch& launch = list.at_load[step];
    bool runs = false;
    for (std::size_t slot = 0; slot < launch.tensors.size(); ++slot) {
      const int tensor = launch.tensors[slot];
      runs = runs || (launch.kernel.buffers[slot].written && needed[tensor] && !request.constants[tensor]);
    }
    if (!runs) continue;
    for (const int tensor : launch.tensors) needed[tensor] = true;
    request.launches.push_back(&launch);
  }
  std::ranges::reverse(request.launches);
  return request;
}

std::vector<Memory> WeightStore::fulfil(const LaunchList& list, Request request,
                                        std::span<const std::shared_ptr<const Executable>> executables,
                                        const Backend& backend) {
  std::vector<Memory>& memory = request.constants;
  std::vector<const Launch*> last_use(list.tensors.size());
  for (const Launch* launch : request.launches) {
    for (const int tensor : launch->tensors) last_use[tensor] = launch;
  }
  const std::unique_ptr<Stream> stream = backend.make_stream();
  for (std::size_t step = 0; step < request.launches.size(); ++step) {
    const Launch& launch = *request.launches[step];
    run_at_load(list, launch, *executables[step], memory, backend, *stream);
    for (const int tensor : launch.tensors) {
      if (last_use[tensor] == &launch && !request.read_at_run[tensor]) memory[tensor].reset();
    }
  }
  for (std::size_t id = 0; id < memory.size(); ++id) {
    const auto& literal = list.tensors[id].literal;
    if (!request.read_at_run[id]) memory[id].reset();
    if (request.read_at_run[id] && !memory[id] && literal) memory[id] = device_copy(*literal, backend, *stream);
    if (memory[id]) held_[request.keys[id]] = memory[id];
  }
  stream->synchronize();
  return std::move(memory);
}

}  // namespace fusile
