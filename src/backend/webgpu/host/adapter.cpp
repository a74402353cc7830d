#include "backend/webgpu/host/adapter.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "support/error.h"

namespace fusile::webgpu {
namespace {

constexpr std::uint64_t kDefaultBindingBytes = 128 << 20;
constexpr std::uint64_t kDefaultBufferBytes = 256 << 20;
// Kernels count a buffer's bytes in an int32.
constexpr std::uint64_t kMostBindingBytes = (std::uint64_t{1} << 31U) - 256;
constexpr std::uint32_t kMostBindings = 64;

bool wants_default_limits() {
  const char* value = std::getenv("FUSILE_WEBGPU_LIMITS");  // NOLINT(concurrency-mt-unsafe)
  const std::string_view wanted = value == nullptr ? "" : value;
  if (!wanted.empty() && wanted != "default")
    fail(R"(FUSILE_WEBGPU_LIMITS is "{}", but can only be "default")", wanted);
  return !wanted.empty();
}

std::string_view name_of(GraphicsApi api) {
  return api == GraphicsApi::Vulkan ? "Vulkan" : api == GraphicsApi::Metal ? "Metal" : "Direct3D 12";
}

void choose_limits(Adapter& adapter, bool defaults_only) {
  Limits& limits = adapter.limits;
  api().adapter_limits(adapter.handle, &limits);
  limits.immediate_bytes = 0;
  limits.storage_buffers = std::min(limits.storage_buffers, kMostBindings);
  limits.storage_binding_bytes = std::min({limits.storage_binding_bytes, limits.buffer_bytes, kMostBindingBytes});
  if (defaults_only) {
    limits.storage_buffers = Abilities().bindings;
    limits.workgroup_bytes = Abilities().workgroup_bytes;
    limits.workgroup_threads = kThreads;
    limits.storage_binding_bytes = kDefaultBindingBytes;
    limits.buffer_bytes = kDefaultBufferBytes;
  }
  adapter.abilities.bindings = static_cast<int>(limits.storage_buffers);
  adapter.abilities.workgroup_bytes = static_cast<int>(limits.workgroup_bytes);
}

Adapter describe(AdapterObject* handle, bool defaults_only) {
  Adapter adapter{.handle = handle};
  choose_limits(adapter, defaults_only);
  const auto enable = [&](Feature feature) {
    const bool is_there = api().has_feature(handle, feature) != 0;
    if (is_there) adapter.features.push_back(feature);
    return is_there;
  };
  AdapterInfo info;
  api().adapter_info(handle, &info);
  Abilities& abilities = adapter.abilities;
  abilities.is_integrated = info.type == AdapterType::Integrated;
  abilities.is_software = info.type == AdapterType::Software;
  if (!defaults_only) {
    abilities.has_float16 = enable(Feature::Float16);
    abilities.has_float64 = enable(Feature::Float64);
    if (enable(Feature::Subgroups)) abilities.subgroup = std::max(static_cast<int>(info.smallest_subgroup), 1);
  }
  adapter.description =
      fmt::format("{}, {}, {}{}{}{}", info.device.view(), name_of(info.api), info.driver.view(),
                  abilities.is_software ? ", software" : "", abilities.has_float64 ? "" : ", no float64",
                  defaults_only ? ", default limits" : "");
  api().free_adapter_info(info);

  if (!enable(Feature::Int64)) adapter.obstacle = "its shaders have no 64-bit integers";
  if (abilities.bindings < Abilities().bindings || abilities.workgroup_bytes < Abilities().workgroup_bytes ||
      adapter.limits.workgroup_threads < kThreads) {
    adapter.obstacle = "it falls short of WebGPU's default limits";
  }
  return adapter;
}

std::vector<Adapter> find_adapters() {
  const bool defaults_only = wants_default_limits();
  const InstanceExtras extras{.apis = kModernApis};
  const InstanceDescriptor descriptor{.extension = &extras.header};
  // Like the adapters, it lives as long as the process.
  static Instance* const instance = api().create_instance(&descriptor);
  std::vector<AdapterObject*> handles(api().list_adapters(instance, nullptr, nullptr));
  if (handles.empty()) fail("WebGPU has no adapter: install a Vulkan driver and its loader, libvulkan.so.1");
  api().list_adapters(instance, nullptr, handles.data());

  std::vector<Adapter> found;
  found.reserve(handles.size());
  for (AdapterObject* handle : handles) found.push_back(describe(handle, defaults_only));
  std::ranges::stable_sort(found, {}, [](const Adapter& adapter) {
    return std::tuple(!adapter.obstacle.empty(), adapter.abilities.is_software, adapter.abilities.is_integrated);
  });
  for (int ordinal = 0; Adapter & adapter : found) {
    adapter.ordinal = ordinal++;
    adapter.name = fmt::format("webgpu:{}", adapter.ordinal);
  }
  return found;
}

}  // namespace

const std::vector<Adapter>& adapters() {
  static const auto* const found = new std::vector(find_adapters());
  return *found;
}

}  // namespace fusile::webgpu
