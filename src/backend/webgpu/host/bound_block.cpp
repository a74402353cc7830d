#include "backend/webgpu/host/bound_block.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>

#include "support/dtype.h"
#include "support/error.h"

namespace fusile::webgpu {
namespace {

// The most that an adapter may ask of a uniform's offset.
constexpr i64 kUniformAlignment = 256;

template <typename Number>
void write_at(std::vector<std::byte>& bytes, std::size_t offset, Number number) {
  std::memcpy(&bytes[offset], &number, sizeof(number));
}

}  // namespace

LoadedKernel::LoadedKernel(const Kernel& kernel, GeneratedKernel generated, const Gpu& gpu)
    : buffers(kernel.buffers), sizes(kernel.sizes), shaders(std::move(generated.shaders)) {
  for (Shader& shader : shaders) {
    std::vector<BindingType> storage;
    storage.reserve(shader.buffers.size() + 1);
    for (const int buffer : shader.buffers) {
      storage.push_back(buffers[buffer].written ? BindingType::Writable : BindingType::ReadOnly);
    }
    if (shader.binds_faults) storage.push_back(BindingType::Writable);
    pipelines.push_back(gpu.make_pipeline(shader.name, std::exchange(shader.source, {}), storage));
  }
}

BoundBlock::BoundBlock(const std::vector<Launch>& launches, const Gpu& gpu) : gpu_(gpu) {
  bool binds_faults = false;
  for (const auto& [kernel, first_buffer] : launches) {
    for (std::size_t n = 0; n < kernel->shaders.size(); ++n) {
      const Shader& shader = kernel->shaders[n];
      const std::size_t used =
          (kernel->sizes.size() * sizeof(i64)) + ((shader.buffers.size() + shader.faults.size() + 1) * kWordBytes);
      const std::size_t bytes = round_up(static_cast<i64>(used), kUniformAlignment);
      entries_.push_back({kernel, &shader, first_buffer, arguments_.size(), bytes, fault_words_.size()});
      shaders_.push_back({.pipeline = &kernel->pipelines[n]});
      arguments_.resize(arguments_.size() + bytes);
      for (const int fault : shader.faults) fault_words_.emplace_back(first_buffer + fault, nullptr);
      binds_faults |= shader.binds_faults;
    }
  }
  if (!arguments_.empty()) uniforms_ = gpu.make_buffer(arguments_.size(), Usage::Uniform);
  if (!binds_faults) return;
  fetched_faults_.resize((kFirstIndexFault + fault_words_.size()) * kFaultWords);
  faults_ = allocate_place(gpu, fetched_faults_.size() * kWordBytes);
}

void BoundBlock::bind(Entry& entry, BoundShader& shader, std::span<void* const> buffers) {
  const std::vector<int>& used = entry.shader->buffers;
  const auto address_of = [&](int buffer) { return buffers[entry.first_buffer + buffer]; };
  if (shader.group && std::ranges::equal(used, entry.bound, {}, address_of)) return;
  shader.group = nullptr;
  entry.bound.clear();

  std::vector<GroupEntry> group{
      {.buffer = uniforms_.get(), .offset = entry.argument_offset, .bytes = entry.argument_bytes}};
  std::size_t next = entry.argument_offset + (entry.kernel->sizes.size() * sizeof(i64));
  const auto add_argument = [&](std::size_t number) {
    has_new_arguments_ |= std::memcmp(&arguments_[next], &number, kWordBytes) != 0;
    write_at(arguments_, std::exchange(next, next + kWordBytes), static_cast<std::int32_t>(number));
  };
  for (const int buffer : used) {
    const Place place = place_of(entry.bound.emplace_back(address_of(buffer)));
    group.push_back({.buffer = place.buffer.get()});
    add_argument(place.offset / bytes_of(entry.kernel->buffers[buffer].dtype));
  }
  for (std::size_t n = 0; n < entry.shader->faults.size(); ++n) add_argument(kFirstIndexFault + entry.first_fault + n);
  if (entry.shader->binds_faults) group.push_back({.buffer = faults_.buffer.get()});
  shader.group = gpu_.make_group(*shader.pipeline, group);
}

void BoundBlock::set_sizes(const Entry& entry, BoundShader& shader, std::span<const i64> sizes) {
  for (std::size_t n = 0; n < entry.kernel->sizes.size(); ++n) {
    write_at(arguments_, entry.argument_offset + (n * sizeof(i64)), sizes[entry.kernel->sizes[n]]);
    has_new_arguments_ = true;
  }
  shader.workgroups = evaluate(entry.shader->workgroups, sizes);
  if (shader.workgroups > std::numeric_limits<std::int32_t>::max() / 2) {
    fail("a kernel needs {} workgroups, which is more than WebGPU runs at once", shader.workgroups);
  }
}

void BoundBlock::record(Commands& commands, std::span<void* const> buffers, std::span<const i64> sizes) {
  if (entries_.empty()) return;
  if (!sizes_ || !std::ranges::equal(*sizes_, sizes)) {
    sizes_.reset();
    for (std::size_t n = 0; n < entries_.size(); ++n) set_sizes(entries_[n], shaders_[n], sizes);
    sizes_.emplace(sizes.begin(), sizes.end());
  }
  for (std::size_t n = 0; n < entries_.size(); ++n) {
    if (shaders_[n].workgroups > 0) bind(entries_[n], shaders_[n], buffers);
  }
  for (auto& [buffer, word] : fault_words_) word = buffers[buffer];
  if (has_new_arguments_) commands.upload({uniforms_}, arguments_.data(), arguments_.size());
  has_new_arguments_ = false;
  commands.dispatch(shaders_);
}

void BoundBlock::release_freed() {
  const auto is_freed = [](const void* address) { return !find_place(address); };
  for (std::size_t n = 0; n < entries_.size(); ++n) {
    if (shaders_[n].group && std::ranges::any_of(entries_[n].bound, is_freed)) shaders_[n].group = nullptr;
  }
}

bool BoundBlock::keeps_faults(std::span<void* const> buffers) const {
  return std::ranges::all_of(fault_words_, [&](const auto& fault) { return buffers[fault.first] == fault.second; });
}

void BoundBlock::fetch_faults(Commands& commands) {
  if (fetched_faults_.empty()) return;
  commands.download(fetched_faults_.data(), faults_, faults_.bytes_left);
  commands.clear(faults_, faults_.bytes_left);
}

void BoundBlock::deliver_faults() const {
  if (fetched_faults_.empty()) return;
  if (fetched_faults_.front() != 0) {
    fail("the driver of {} ended a loop of a kernel early: lavapipe allows a thread 65,535 trips in all",
         gpu_.adapter().name);
  }
  for (std::size_t n = 0; n < fault_words_.size(); ++n) {
    const std::uint32_t* fault = &fetched_faults_[(kFirstIndexFault + n) * kFaultWords];
    // A benchmark of candidates gives memory of the device, and does not look at it.
    if (fault[0] == 0 || find_place(fault_words_[n].second)) continue;
    i64 index = 0;
    std::memcpy(&index, fault + 1, sizeof(index));
    std::atomic_ref(*static_cast<i64*>(fault_words_[n].second)).store(index);
  }
}

}  // namespace fusile::webgpu
