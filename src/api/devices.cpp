#include "api/devices.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "backend/cpu/backend.h"
#include "backend/cuda/backend.h"
#include "support/weak_cache.h"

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

Array to_host(const Array& array) {
  if (array.device().is_host()) return array;
  const std::shared_ptr<const Backend> backend = cuda::make_backend(array.device().ordinal);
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
  return all;
}

}  // namespace fusile
