#include "frontend/tensor/node.h"

#include <cstring>

#include "compile/devices.h"
#include "frontend/tensor/queue.h"
#include "frontend/tensor/tracing.h"
#include "support/element_count.h"

namespace fusile {

using lazy::Kind;

std::uint64_t Tensor::Impl::next_serial() {
  static std::atomic<std::uint64_t> count = 0;
  return count.fetch_add(1, std::memory_order_relaxed);
}

Tensor::Impl::~Impl() {
  // A chain may be longer than the stack is deep, so the outermost destructor releases all of it.
  static thread_local Tensors* orphans = nullptr;
  if (orphans != nullptr) {
    std::ranges::move(operands, std::back_inserter(*orphans));
    return;
  }
  orphans = &operands;
  while (!operands.empty()) {
    const Tensor last = std::move(operands.back());
    operands.pop_back();
  }
  orphans = nullptr;
}

namespace lazy {

Tensor data(Array array, std::optional<Device> device) {
  auto node = std::make_shared<Node>(Kind::Data, TensorType{array.dtype(), array.shape()}, device);
  node->array = std::move(array);
  return Tensor(std::move(node));
}

Tensor number(DType dtype, Scalar value) {
  auto node = std::make_shared<Node>(Kind::Number, TensorType{dtype, {}});
  node->number = value;
  return Tensor(std::move(node));
}

std::optional<Device> device_named(const Placing& name) {
  if (!name) return std::nullopt;
  if (*name == "cpu") return Device{};
  const std::shared_ptr<const Backend> backend = open_device({.device = *name});
  if (!backend) fail("tensors cannot lie on the reference device");
  return backend->device();
}

Array copy_to(const Array& array, Device device) {
  if (array.device() != device && !array.device().is_host()) {
    return device.is_host() ? to_host(array) : copy_to(to_host(array), device);
  }
  if (device.is_host()) {
    Array copy(array.dtype(), array.shape());
    if (copy.size() != 0) std::memcpy(copy.data(), array.data(), array.bytes());
    return copy;
  }
  const std::shared_ptr<const Backend> backend = open_device({.device = name_of(device)});
  const Array copy = backend->make_array(array.dtype(), array.shape());
  const std::unique_ptr<Stream> stream = backend->make_stream();
  stream->attach(backend->queue_of(nullptr));
  if (copy.size() != 0) stream->copy(copy, array);
  stream->synchronize();
  return copy;
}

}  // namespace lazy

Tensor::Tensor(double number) : Tensor(lazy::number(DType::Float64, number)) { impl_->is_weak = true; }
Tensor::Tensor(i64 number) : Tensor(lazy::number(DType::Int64, number)) { impl_->is_weak = true; }
Tensor Tensor::truth(bool value) { return lazy::number(DType::Bool, i64{value ? 1 : 0}); }

DType Tensor::dtype() const { return impl_->type.dtype; }
const Extents& Tensor::shape() const { return impl_->type.shape; }
i64 Tensor::size() const { return element_count(shape()); }
Device Tensor::device() const { return impl_->device.value_or(Device{}); }

Array Tensor::array() const {
  if (impl_->kind == Kind::Number) {
    const Array scalar(dtype(), {});
    write_element(scalar, 0, impl_->number);
    return scalar;
  }
  if (lazy::has_derivative(*this)) {
    fail(
        "reading a tensor within grad or jvp would lose its derivative: compute with Fusile's functions, or read "
        "stop_gradient of it");
  }
  const Array held = lazy::read(*this);
  if (held.device() != device()) return lazy::copy_to(held, device());
  // The view holds the tensor, which is therefore not dead, and is not written over.
  return Array::borrow(held.device(), held.data(), held.dtype(), held.shape(), {}, impl_);
}

double Tensor::item() const {
  if (size() != 1 || is_complex(dtype())) fail("item: expected one real element, got {}", impl_->type.text());
  const Scalar value = read_element(to_host(array()), 0);
  if (dtype() == DType::UInt64) return static_cast<double>(std::bit_cast<std::uint64_t>(std::get<i64>(value)));
  return std::visit([](auto element) { return static_cast<double>(element); }, value);
}

Tensor tensor(const Array& array, const Placing& device) {
  if (is_packed(array.dtype())) fail("a tensor cannot hold {}", name_of(array.dtype()));
  std::optional<Device> place = lazy::device_named(device);
  if (!place && !array.device().is_host()) place = array.device();
  return lazy::data(lazy::copy_to(array, place.value_or(Device{})), place);
}

Tensor to_device(const Tensor& x, const std::string& device) {
  const std::optional<Device> place = lazy::device_named(device);
  if (x.impl()->device == place) return x;
  if (x.impl()->is_traced() && !x.impl()->device) {
    return lazy::create(
        {.name = "to_device", .role = lazy::Role::Elementwise}, {x}, [](const lazy::RuleCall& in) { return in[0]; },
        place);
  }
  if (x.impl()->is_traced()) fail("to_device: a tensor cannot move inside jit, grad, jvp or vmap");
  return lazy::data(lazy::copy_to(x.array(), *place), place);
}

}  // namespace fusile
