// What stands behind a Tensor.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "frontend/tensor/operation.h"
#include "support/scalar.h"

namespace fusile {

class [[gnu::visibility("hidden")]] Tensor::Impl {
 public:
  enum class Kind : std::uint8_t {
    Data,
    /// A scalar that reaches kernels as an input, so that a plan serves all its values.
    Number,
    /// The result of `operation` or, if that has several, all of them.
    Result,
    /// Result number `position` of its operand.
    Part,
    /// An argument of a function that is being traced. It has its operand's value, if it has an operand.
    Parameter,
  };

  Impl(Kind kind, lazy::TensorType type, std::optional<Device> device = {})
      : kind(kind), type(std::move(type)), device(device) {}
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl();

  [[nodiscard]] bool is_traced() const { return trace && *trace; }
  [[nodiscard]] bool is_waiting() const { return kind != Kind::Number && !array; }

  /// Later nodes have greater ones.
  static std::uint64_t next_serial();

  const Kind kind;
  const lazy::TensorType type;
  std::optional<Device> device;
  const std::uint64_t serial = next_serial();
  /// Whether it stands for a number of the host language, whose type yields to that of a tensor.
  bool is_weak = false;
  Scalar number;
  int position = 0;
  /// True while the outermost function in which it was made is being traced. So long, it keeps its operands.
  std::shared_ptr<const std::atomic<bool>> trace;
  /// Whether it is the argument of a derivative whose function is being traced.
  std::atomic<bool> is_varied = false;

  // Only the queue changes these, under its lock.
  std::shared_ptr<const lazy::Operation> operation;
  Tensors operands;
  std::optional<Array> array;
  /// Why the value is lost, if it is.
  std::shared_ptr<const std::string> failure;
};

namespace lazy {

using Node = Tensor::Impl;
using Kind = Node::Kind;

Tensor data(Array array, std::optional<Device> device);
/// `value` is one that `dtype` holds.
Tensor number(DType dtype, Scalar value);

std::optional<Device> device_named(const Placing& name);
/// A dense copy on that device.
Array copy_to(const Array& array, Device device);

}  // namespace lazy
}  // namespace fusile
