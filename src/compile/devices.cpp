#include "compile/devices.h"

#include <algorithm>
#include <charconv>

#include "backend/cpu/backend.h"
#include "backend/cuda/backend.h"
#include "backend/webgpu/backend.h"

namespace fusile {
namespace {

/// Of "kind" or "kind:N".
std::optional<int> ordinal_in(std::string_view device, std::string_view kind) {
  if (device == kind) return 0;
  if (!device.starts_with(kind) || device[kind.size()] != ':') return std::nullopt;
  int ordinal = 0;
  const auto [end, error] = std::from_chars(device.data() + kind.size() + 1, device.data() + device.size(), ordinal);
  return error == std::errc() && end == device.data() + device.size() && ordinal >= 0 ? std::optional(ordinal)
                                                                                      : std::nullopt;
}

/// An adapter that is software is slower than the CPU's own back end.
std::string best_device() {
  const std::vector<DeviceInfo> cards = cuda::devices();
  if (const auto card = std::ranges::find_if(cards, &DeviceInfo::available); card != cards.end()) return card->name;
  return name_of(webgpu::best_hardware().value_or(Device{}));
}

}  // namespace

std::shared_ptr<const Backend> open_device(const Options& options) {
  if (options.threads < 0) fail("threads must be 0 (all) or more, but is {}", options.threads);
  const std::string device = options.device == "auto" ? best_device() : options.device;
  if (device == "reference") return nullptr;
  if (device == "cpu") return cpu::make_backend(options.threads);
  if (const auto ordinal = ordinal_in(device, "cuda")) return cuda::make_backend(*ordinal);
  if (const auto ordinal = ordinal_in(device, "webgpu")) return webgpu::make_backend(*ordinal);
  fail(R"(there is no device "{}"; the devices are "cpu", "cuda[:N]", "webgpu[:N]", "auto" and "reference")", device);
}

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> all = cuda::devices();
  all.insert(all.begin(), cpu::device());
  std::ranges::move(webgpu::devices(), std::back_inserter(all));
  return all;
}

}  // namespace fusile
