#include "api/devices.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "backend/cpu/backend.h"
#include "backend/cuda/backend.h"
#include "backend/webgpu/backend.h"
#include "support/weak_cache.h"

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

Array to_host(const Array& array) {
  if (array.device().is_host()) return array;
  const std::shared_ptr<const Backend> backend = open_device({.device = name_of(array.device())});
  const std::unique_ptr<Stream> stream = backend->make_stream();
  stream->attach(backend->queue_of(nullptr));
  Array dense = array;
  if (!array.strides().empty()) {
    dense = backend->make_array(array.dtype(), array.shape());
    stream->copy(dense, array);
  }
  const Array copy(array.dtype(), array.shape());
  stream->copy(copy, dense);
  stream->synchronize();
  return copy;
}

Array shared_copy(const Array& array) {
  static WeakCache<const Array> copies;
  Array elements = to_host(array);
  const Digest content = digest_of(elements.data(), elements.bytes());
  std::shared_ptr<const Array> copy = copies.find(content);
  if (!copy) {
    if (array.device().is_host()) {
      elements = Array(array.dtype(), array.shape());
      if (array.size() != 0) std::memcpy(elements.data(), array.data(), array.bytes());
    }
    copy = copies.share(content, std::make_shared<const Array>(std::move(elements)));
  }
  return Array::borrow(copy->data(), array.dtype(), array.shape(), copy);
}

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all = cuda::devices();
  all.insert(all.begin(), cpu::device());
  std::ranges::move(webgpu::devices(), std::back_inserter(all));
  return all;
}

}  // namespace fusile
