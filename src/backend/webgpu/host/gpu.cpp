#include "backend/webgpu/host/gpu.h"

#include <chrono>
#include <optional>
#include <utility>

#include "support/error.h"
#include "support/headroom.h"

namespace fusile::webgpu {
namespace {

// A short run should not wait for the driver to wake this thread.
constexpr std::chrono::microseconds kSpinning{2000};
// Generated code stays within its arrays by itself, and its loops end.
constexpr std::uint64_t kNoRunTimeChecks = 0;
// wgpu and the driver end the process if an allocation fails while they compile.
constexpr std::size_t kBytesToCompile = 64 << 20;

struct Failure {
  ErrorType type;
  std::string message;
};

/// wgpu-native reports an error to the thread whose call caused it.
std::optional<Failure>& first_failure() {
  thread_local std::optional<Failure> failure;
  return failure;
}

void note_error(DeviceObject* const* /*device*/, ErrorType type, Text message, void* /*context*/, void* /*unused*/) {
  if (!first_failure()) first_failure() = Failure{type, std::string(message.view())};
}

void note_loss(DeviceObject* const* /*device*/, std::uint32_t /*reason*/, Text /*message*/, void* is_lost,
               void* /*unused*/) {
  *static_cast<std::atomic<bool>*>(is_lost) = true;
}

struct Answer {
  DeviceObject* device = nullptr;
  std::string refusal;
};

void note_answer(std::uint32_t /*status*/, DeviceObject* device, Text message, void* answer, void* /*unused*/) {
  *static_cast<Answer*>(answer) = {device, std::string(message.view())};
}

}  // namespace

Gpu::Gpu(const Adapter& adapter) : adapter_(adapter) {
  if (!adapter.obstacle.empty())
    fail("{} ({}) cannot be used: {}", adapter.name, adapter.description, adapter.obstacle);
  const DeviceDescriptor descriptor{.feature_count = adapter.features.size(),
                                    .features = adapter.features.data(),
                                    .limits = &adapter.limits,
                                    .on_loss = {.function = note_loss, .context = &is_lost_},
                                    .on_error = {.function = note_error}};
  Answer answer;
  api().request_device(adapter.handle, &descriptor, {.function = note_answer, .context = &answer});
  if (answer.device == nullptr) fail("{} ({}) cannot be opened: {}", adapter.name, adapter.description, answer.refusal);
  device_ = answer.device;
  queue_ = api().queue_of(device_);
}

void Gpu::refuse_forked_child() const {
  if (fork_count() != fork_count_)
    fail("{} cannot be used in a child that was forked after it was opened", adapter_.name);
}

DeviceObject* Gpu::device() const {
  refuse_forked_child();
  return device_;
}

QueueObject* Gpu::queue() const {
  refuse_forked_child();
  return queue_;
}

void Gpu::check(std::string_view action) const {
  const std::optional<Failure> failure = std::exchange(first_failure(), std::nullopt);
  if (is_lost_ || (failure && failure->message.find("device is lost") != std::string::npos)) {
    fail("{} could not {}: the device is lost, as after a reset of its driver, until the process ends", adapter_.name,
         action);
  }
  if (!failure) return;
  const bool lacks_memory = failure->type == ErrorType::OutOfMemory;
  fail("{} could not {}: {}", adapter_.name, action, lacks_memory ? "it is out of memory" : failure->message);
}

Owned<BufferObject> Gpu::make_buffer(std::size_t bytes, Usage usage) const {
  const BufferDescriptor descriptor{.usage = usage, .bytes = bytes};
  Owned<BufferObject> buffer(api().create_buffer(device(), &descriptor), api().release_buffer);
  check(fmt::format("allocate {} bytes", bytes));
  return buffer;
}

Pipeline Gpu::make_pipeline(std::string_view name, std::string_view source,
                            std::span<const BindingType> storage) const {
  require_headroom(kBytesToCompile, "compile a kernel");
  const WgslSource code{.code = Text::of(source)};
  const Labelled header{&code.header, Text::of(name)};
  const Owned<ShaderModule> module(api().create_module(device(), &header, kNoRunTimeChecks), api().release_module);
  check("compile a kernel");

  std::vector<LayoutEntry> entries{{.type = BindingType::Uniform}};
  for (const BindingType type : storage) {
    entries.push_back({.binding = static_cast<std::uint32_t>(entries.size()), .type = type});
  }
  const GroupLayoutDescriptor group{.entry_count = entries.size(), .entries = entries.data()};
  Pipeline pipeline{.layout = {api().create_group_layout(device_, &group), api().release_group_layout}};
  BindGroupLayout* const group_layout = pipeline.layout.get();
  const PipelineLayoutDescriptor groups{.group_count = 1, .groups = &group_layout};
  const Owned<PipelineLayout> layout(api().create_pipeline_layout(device_, &groups), api().release_pipeline_layout);
  const PipelineDescriptor descriptor{.header = {.label = Text::of(name)},
                                      .layout = layout.get(),
                                      .module = module.get(),
                                      .entry_point = Text::of(name)};
  pipeline.handle = {api().create_pipeline(device_, &descriptor), api().release_pipeline};
  check("compile a kernel");
  return pipeline;
}

Owned<BindGroup> Gpu::make_group(const Pipeline& pipeline, std::span<GroupEntry> entries) const {
  for (std::uint32_t binding = 0; GroupEntry & entry : entries) entry.binding = binding++;
  const GroupDescriptor descriptor{
      .layout = pipeline.layout.get(), .entry_count = entries.size(), .entries = entries.data()};
  Owned<BindGroup> group(api().create_group(device(), &descriptor), api().release_group);
  check("bind a kernel's buffers");
  return group;
}

std::uint64_t Gpu::submit(CommandEncoder* commands) const {
  const Owned<CommandBuffer> finished(api().finish(commands, nullptr), api().release_commands);
  // Submitting commands that have failed would end the process.
  check("record a run");
  CommandBuffer* const buffer = finished.get();
  const std::uint64_t submission = api().submit(queue_, 1, &buffer);
  check("start a run");
  return submission;
}

void Gpu::wait_for(std::uint64_t submission) const {
  // Software needs the processors itself.
  const auto deadline = std::chrono::steady_clock::now() + (adapter_.abilities.is_software ? 0 : 1) * kSpinning;
  bool is_idle = false;
  while (!is_idle && std::chrono::steady_clock::now() < deadline) is_idle = api().poll(device_, 0, nullptr);
  if (!is_idle) api().poll(device_, 1, &submission);
  check("finish a run");
}

}  // namespace fusile::webgpu
