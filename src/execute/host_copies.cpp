#include "execute/host_copies.h"

#include <cstring>

#include "compile/devices.h"
#include "support/weak_cache.h"

namespace fusile {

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

}  // namespace fusile
