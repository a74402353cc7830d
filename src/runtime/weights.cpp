#include "runtime/weights.h"

#include <algorithm>

#include "runtime/arena.h"
#include "runtime/faults.h"
#include "runtime/signing.h"
#include "support/mapped_file.h"
#include "support/progress.h"
#include "support/text.h"
#include "support/weak_cache.h"

namespace fusile {
namespace {

// Each is freed once it is packed, so what is copied ahead adds at most this much to the peak.
constexpr std::size_t kMostBytesAhead = std::size_t{1} << 30U;
constexpr std::size_t kFewestReleasedBytes = std::size_t{1} << 20U;

WeakCache<void>& held_constants() {
  static WeakCache<void> constants;
  return constants;
}

bool is_constant(const StoredTensor& tensor) {
  return tensor.role == TensorRole::Literal || tensor.role == TensorRole::Folded;
}

std::string content_identity_of(const Array& literal) {
  return secure_digest_of(std::span(static_cast<const std::byte*>(literal.data()), literal.bytes())).hex();
}

std::string address_identity_of(const Array& literal) {
  if (Literal{literal}.is_small()) return content_identity_of(literal);
  return fmt::format("{} bytes at {}", literal.bytes(), literal.data());
}

std::string portable_identity_of(const Array& literal, std::span<const ModelFile> files) {
  for (std::size_t number = 0; number < files.size() && !Literal{literal}.is_small(); ++number) {
    const std::span<const std::byte> file = files[number].bytes;
    const auto offset =
        reinterpret_cast<std::uintptr_t>(literal.data()) - reinterpret_cast<std::uintptr_t>(file.data());
    if (offset < file.size()) return fmt::format("{} bytes at {} of file {}", literal.bytes(), offset, number);
  }
  return content_identity_of(literal);
}

std::vector<Digest> keys_of(const LaunchList& list, const Target& target,
                            const std::function<std::string(const Array&)>& identify) {
  std::vector<Digest> keys(list.tensors.size());
  for (std::size_t id = 0; id < keys.size(); ++id) {
    if (const auto& literal = list.tensors[id].literal) keys[id] = secure_digest_of(target.id + identify(*literal));
  }
  for (const Launch& launch : list.at_load) {
    std::string recipe = target.id + to_string(launch.kernel) + join(launch.byte_offsets) + "\n";
    for (const int tensor : launch.tensors) recipe += keys[tensor].hex();
    for (std::size_t slot = 0; slot < launch.tensors.size(); ++slot) {
      if (launch.kernel.buffers[slot].written)
        keys[launch.tensors[slot]] = secure_digest_of(recipe + std::to_string(slot));
    }
  }
  return keys;
}

}  // namespace

std::vector<Digest> portable_keys(const LaunchList& list, const Target& target, std::span<const ModelFile> files) {
  return keys_of(list, target, [&](const Array& literal) { return portable_identity_of(literal, files); });
}

WeightRequest::WeightRequest(const LaunchList& list, const Backend& backend, const SavedConstants* saved)
    : list_(list),
      backend_(backend),
      keys_(keys_of(list, backend.target(), address_identity_of)),
      memory_(keys_.size()),
      on_host_(keys_.size()),
      read_at_run_(keys_.size()) {
  for (const Launch& launch : list.at_run) {
    for (const int tensor : launch.tensors) read_at_run_[tensor] = is_constant(list.tensors[tensor]);
  }
  for (std::size_t id = 0; id < keys_.size(); ++id) {
    if (is_constant(list.tensors[id])) memory_[id] = held_constants().find(keys_[id]);
    if (const std::optional<Array>& literal = list.tensors[id].literal) on_host_[id] = &*literal;
  }
  if (saved != nullptr) {
    const std::vector<Digest> names = portable_keys(list, backend.target(), saved->files);
    for (std::size_t id = 0; id < keys_.size(); ++id) {
      const auto found = saved->arrays.find(names[id]);
      if (found != saved->arrays.end() && read_at_run_[id]) on_host_[id] = &found->second;
    }
  }
  find_launches();
}

void WeightRequest::find_launches() {
  std::vector<bool> needed = read_at_run_;
  for (std::size_t step = list_.at_load.size(); step-- > 0;) {
    const Launch& launch = list_.at_load[step];
    bool runs = false;
    for (std::size_t slot = 0; slot < launch.tensors.size(); ++slot) {
      const int tensor = launch.tensors[slot];
      runs = runs ||
             (launch.kernel.buffers[slot].written && needed[tensor] && !memory_[tensor] && on_host_[tensor] == nullptr);
    }
    if (!runs) continue;
    for (const int tensor : launch.tensors) needed[tensor] = true;
    launches_.push_back(&launch);
  }
  std::ranges::reverse(launches_);
}

void WeightRequest::copy_literal(int tensor, Stream& stream) {
  const Array* literal = on_host_[tensor];
  if (literal == nullptr || memory_[tensor]) return;
  if (backend_.can_address(*literal)) {
    memory_[tensor] = {std::make_shared<Array>(*literal), literal->data()};
    return;
  }
  memory_[tensor] = backend_.allocate(literal->bytes());
  stream.copy(backend_.array_at(memory_[tensor].get(), *literal), *literal);
}

void WeightRequest::copy_literals() {
  const std::unique_ptr<Stream> stream = backend_.make_stream();
  for (int tensor = 0; tensor < std::ssize(memory_); ++tensor) {
    if (read_at_run_[tensor]) copy_literal(tensor, *stream);
  }
  std::size_t ahead = 0;
  for (const Launch* launch : launches_) {
    for (const int tensor : launch->tensors) {
      const std::optional<Array>& literal = list_.tensors[tensor].literal;
      if (!literal || memory_[tensor]) continue;
      ahead += literal->bytes();
      if (ahead <= kMostBytesAhead) copy_literal(tensor, *stream);
    }
  }
  stream->synchronize();
}

void WeightRequest::run(const Launch& launch, const Executable& executable, Stream& stream) {
  const auto is_fault = [&](int tensor) { return list_.tensors[tensor].role == TensorRole::Fault; };
  const FaultWords words(std::ranges::count_if(launch.tensors, is_fault), backend_);
  std::vector<int> faults;
  std::vector<void*> buffers;
  for (std::size_t slot = 0; slot < launch.tensors.size(); ++slot) {
    const int tensor = launch.tensors[slot];
    if (is_fault(tensor)) {
      buffers.push_back(words.address(faults.size()));
      faults.push_back(tensor);
      continue;
    }
    if (launch.kernel.buffers[slot].written) memory_[tensor] = backend_.allocate(bytes_of(list_.tensors[tensor], {}));
    copy_literal(tensor, stream);
    buffers.push_back(launch.buffer(slot, memory_[tensor].get()));
  }
  stream.launch(executable, buffers, list_.typical_sizes);
  stream.synchronize();
  words.raise(list_.tensors, faults);
}

std::vector<Memory> WeightRequest::fulfil(std::span<const std::shared_ptr<const Executable>> executables) && {
  std::vector<const Launch*> last_use(list_.tensors.size());
  for (const Launch* launch : launches_) {
    for (const int tensor : launch->tensors) last_use[tensor] = launch;
  }
  const std::unique_ptr<Stream> stream = backend_.make_stream();
  Progress progress("packing weights", std::ssize(launches_));
  for (std::size_t step = 0; step < launches_.size(); ++step) {
    run(*launches_[step], *executables[step], *stream);
    progress.advance();
    for (const int tensor : launches_[step]->tensors) {
      if (last_use[tensor] != launches_[step] || read_at_run_[tensor]) continue;
      memory_[tensor].reset();
      const std::optional<Array>& literal = list_.tensors[tensor].literal;
      if (literal && literal->bytes() >= kFewestReleasedBytes) release_file_pages(literal->data());
    }
  }
  for (std::size_t id = 0; id < memory_.size(); ++id) {
    memory_[id] = read_at_run_[id] ? held_constants().share(keys_[id], memory_[id]) : nullptr;
  }
  return std::move(memory_);
}

}  // namespace fusile
