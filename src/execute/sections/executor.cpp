#include "execute/sections/executor.h"

#include <array>
#include <cstring>
#include <utility>

#include "execute/reference_run.h"
#include "support/memory.h"

namespace fusile::sections {
namespace {

void refuse_capture() { fail("the host must see a value to go on, so this run cannot be captured into a CUDA graph"); }

Array array_of_numbers(const Datum& datum) {
  Array array(datum.dtype, datum.shape);
  for (i64 i = 0; i < array.size(); ++i) write_element(array, i, datum.numbers.value()[i]);
  return array;
}

}  // namespace

Memory Executor::allocate(std::size_t bytes) {
  if (backend_ == nullptr) return allocate_host(bytes);
  return context_->values.lend(bytes, *backend_);
}

void Executor::place(Datum& datum, Memory memory, std::size_t offset) const {
  const Device device = backend_ != nullptr ? backend_->device() : Device{};
  datum.array = Array::borrow(device, static_cast<std::byte*>(memory.get()) + offset, datum.dtype, datum.shape);
  datum.memory = std::move(memory);
}

DatumPtr Executor::addressable(const DatumPtr& datum) {
  const bool is_in_reach = datum->array && (backend_ == nullptr || backend_->can_address(*datum->array));
  return is_in_reach ? datum : duplicate(*datum);
}

DatumPtr Executor::duplicate(const Datum& datum) {
  auto copy = std::make_shared<Datum>(datum);
  const Array source = datum.array ? *datum.array : array_of_numbers(datum);
  place(*copy, allocate(source.bytes()));
  transfer(copy->array.value(), source);
  if (!datum.array) wait();
  return copy;
}

void Executor::copy(const Array& to, const DatumPtr& from) {
  // Only within the device may either have strides.
  const bool is_direct =
      from->array && ((from->array->strides().empty() && to.strides().empty()) || from->array->device() == to.device());
  const DatumPtr source = is_direct ? from : addressable(from);
  transfer(to, source->array.value());
}

void Executor::copy_columns(const Array& to, i64 column, const DatumPtr& part) {
  if (element_count(*part) == 0) return;
  const DatumPtr source = addressable(part);
  const i64 rows = to.shape().front();
  const i64 width = element_count(*part) / rows;
  const auto at = [&](const Array& array, i64 first, std::vector<i64> shape, std::span<const i64> strides = {}) {
    return Array::borrow(array.device(), static_cast<std::byte*>(array.data()) + bytes_of(to.dtype(), first),
                         to.dtype(), std::move(shape), strides);
  };
  if (!to.device().is_host()) {
    transfer(at(to, column, {rows, width}, std::array{to.shape().back(), i64{1}}),
             at(*source->array, 0, {rows, width}));
    return;
  }
  for (i64 row = 0; row < rows; ++row) {
    transfer(at(to, (row * to.shape().back()) + column, {width}), at(*source->array, row * width, {width}));
  }
}

void Executor::transfer(const Array& to, const Array& from) {
  if (from.size() == 0) return;
  if (to.device().is_host() && from.device().is_host()) {
    std::memcpy(to.data(), from.data(), from.bytes());
    return;
  }
  if (is_captured() && (to.device().is_host() || from.device().is_host())) refuse_capture();
  context_->stream->copy(to, from);
}

std::vector<i64> Executor::read(const DatumPtr& datum) {
  if (datum->numbers) return *datum->numbers;
  Array array = datum->array.value();
  if (!array.device().is_host()) {
    array = Array(datum->dtype, datum->shape);
    copy(array, datum);
  }
  if (!datum->array->device().is_host() || !unchecked_.empty()) wait();
  std::vector<i64> numbers(array.size());
  for (i64 i = 0; i < array.size(); ++i) numbers[i] = std::get<i64>(read_element(array, i));
  return numbers;
}

void Executor::launch(const SectionBinding& binding, std::span<const Array> inputs, std::span<const Array> outputs) {
  const Graph& graph = binding.variant.traced;
  if (backend_ == nullptr) {
    const std::vector<Array> values = reference_outputs(graph, inputs, binding.sizes);
    for (std::size_t i = 0; i < values.size(); ++i) transfer(outputs[i], values[i]);
    return;
  }
  const Program& program = binding.variant.compiled->program;
  context_->hold(binding.variant.compiled, binding.owner);
  const Program::Observer observer = inspector_ ? inspect(binding, inputs) : nullptr;
  if (program.may_fault()) unchecked_.insert(&program);
  program.enqueue(*context_, context_->section_faults[&program], inputs, outputs, binding.sizes, observer);
  if (is_captured()) held_.insert({binding.variant.compiled, context_->arena.memory(), context_->staging.memory()});
}

Program::Observer Executor::inspect(const SectionBinding& binding, std::span<const Array> inputs) {
  std::vector<Array> copies;
  copies.reserve(inputs.size());
  for (const Array& input : inputs) transfer(copies.emplace_back(input.dtype(), input.shape()), input);
  wait();
  return inspector_(binding, copies);
}

void Executor::wait() {
  if (backend_ == nullptr) return;
  if (is_captured()) refuse_capture();
  context_->stream->synchronize();
  for (const Program* program : std::exchange(unchecked_, {})) {
    if (context_->pending) {
      program->raise_late_faults();
    } else {
      program->raise_faults(context_->section_faults.at(program));
    }
  }
}

void Executor::finish(std::span<const Array> results) {
  if (backend_ == nullptr) return;
  if (!context_->pending) {
    wait();
    return;
  }
  context_->stream->submit();
  if (!is_captured()) return;
  // A copy of the pool refers to each of its blocks, so none is lent again.
  held_.insert(std::make_shared<const ValuePool>(context_->values));
  held_.insert(std::make_shared<const std::vector<Array>>(results.begin(), results.end()));
  context_->stream->tie_to_capture(std::make_shared<const std::set<std::shared_ptr<const void>>>(std::move(held_)));
}

}  // namespace fusile::sections
