#include "api/devices.h"

#include <algorithm>
#include <charconv>

#include "backend/cpu/backend.h"
#include "backend/cuda/backend.h"

namespace fusile {
namespace {

std::optional<int> cuda_ordinal(std::string_view device) {
  constexpr std::string_view kPrefix = "cuda:";
  if (device == "cuda") return 0;
  if (!device.starts_with(kPrefix)) return std::nullopt;
  int ordinal = 0;
  const auto [end, error] = std::from_chars(device.data() + kPrefix.size(), device.data() + device.size(), ordinal);
  return error == std::errc() && end == device.data() + device.size() && ordinal >= 0 ? std::optional(ordinal)
                                                                                      : std::nullopt;
}

std::string best_device() {
  const std::vector<DeviceInfo> cards = cuda::devices();
  const auto card = std::ranges::find_if(cards, &DeviceInfo::available);
  return card != cards.end() ? card->name : "cpu";
}

}  // namespace

std::shared_ptr<const Backend> open_device(const Options& options) {
  if (options.threads < 0) fail("threads must be 0 (all) or more, but is {}", options.threads);
  const std::string device = options.device == "auto" ? best_device() : options.device;
  if (device == "reference") return nullptr;
  if (device == "cpu") return cpu::make_backend(options.threads);
  if (const auto ordinal = cuda_ordinal(device)) return cuda::make_backend(*ordinal);
  fail(R"(there is no device "{}"; the devices are "cpu", "cuda", "cuda:N", "auto" and "reference")", device);
}

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all = cuda::devices();
  all.insert(all.begin(), cpu::device());
  return all;
}

}  // namespace fusile
