#include "execute/ports.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "compile/signature.h"
#include "support/dtype.h"

namespace fusile {
namespace {

std::vector<TensorInfo> as_declared(const std::vector<TensorInfo>& of_graph, const std::vector<TensorInfo>& special) {
  std::vector<TensorInfo> ports;
  for (const TensorInfo& port : of_graph) {
    const auto is_shapes = [&](const TensorInfo& list) { return Interface::shapes_name(list.name) == port.name; };
    if (port.name == Interface::kEntropy || std::ranges::any_of(special, is_shapes)) continue;
    const auto declared = std::ranges::find(special, port.name, &TensorInfo::name);
    ports.push_back(declared != special.end() ? *declared : port);
  }
  return ports;
}

Array relabelled(const Array& array, DType dtype) {
  return Array::borrow(array.device(), array.data(), dtype, array.shape(), array.strides(),
                       std::make_shared<const Array>(array));
}

Array vector_of(const std::vector<i64>& numbers) {
  Array array(DType::Int64, {std::ssize(numbers)});
  std::ranges::copy(numbers, static_cast<i64*>(array.data()));
  return array;
}

/// Drawn for each run: one that the model kept would be inherited by forked children, which would all draw alike.
i64 nonce() {
  i64 number = 0;
  if (getentropy(&number, sizeof number) != 0) fail("the system gives no random numbers");
  return number;
}

std::string item_name(const TensorInfo& list, std::size_t position) {
  return list.is_sequence ? fmt::format("{}[{}]", list.name, position) : list.name;
}

void encode_list(const TensorInfo& list, NamedArrays& arrays) {
  std::vector<Array> items;
  std::vector<i64> shapes;
  i64 count = 0;
  while (const auto given = arrays.extract(item_name(list, items.size()))) {
    const Array& item = items.emplace_back(given.mapped());
    // What is declared of an item's shape is not held against it: the items of a sequence often differ.
    check_input({given.key(), list.dtype}, item.dtype(), item.shape());
    if (!item.device().is_host()) fail("input \"{}\" is a sequence or optional, so it must be on the host", list.name);
    if (item.shape().size() > kMaxRank) fail("input \"{}\" has a rank above the limit of {}", given.key(), kMaxRank);
    shapes.push_back(std::ssize(item.shape()));
    shapes.insert(shapes.end(), item.shape().begin(), item.shape().end());
    count += item.size();
  }
  if (arrays.contains(list.name)) fail("input \"{}\" must be a sequence, but is one array", list.name);
  const Array elements(list.dtype, {count});
  auto* next = static_cast<std::byte*>(elements.data());
  for (const Array& item : items) next = std::copy_n(static_cast<const std::byte*>(item.data()), item.bytes(), next);
  arrays.emplace(list.name, elements);
  arrays.insert_or_assign(Interface::shapes_name(list.name), vector_of(shapes));
}

void decode_list(const TensorInfo& list, NamedArrays& arrays) {
  const auto elements = std::make_shared<const Array>(to_host(arrays.extract(list.name).mapped()));
  const Array shapes = to_host(arrays.extract(Interface::shapes_name(list.name)).mapped());
  const auto* next = static_cast<const std::byte*>(elements->data());
  std::size_t position = 0;
  for (std::span rest(static_cast<const i64*>(shapes.data()), shapes.size()); !rest.empty();) {
    const auto shape = rest.subspan(1, rest.front());
    const Array item = Array::borrow(next, list.dtype, {shape.begin(), shape.end()}, elements);
    arrays.insert_or_assign(item_name(list, position++), item);
    next += item.bytes();
    rest = rest.subspan(1 + shape.size());
  }
}

NamedArrays for_caller(const std::vector<TensorInfo>& special, NamedArrays arrays) {
  for (const TensorInfo& port : special) {
    if (Interface::is_list(port)) {
      decode_list(port, arrays);
    } else {
      arrays.at(port.name) = relabelled(arrays.at(port.name), port.dtype);
    }
  }
  return arrays;
}

}  // namespace

Ports::Ports(Interface interface, const std::vector<TensorInfo>& inputs, const std::vector<TensorInfo>& outputs)
    : interface_(std::move(interface)),
      inputs_(as_declared(inputs, interface_.inputs)),
      outputs_(as_declared(outputs, interface_.outputs)) {}

NamedArrays Ports::inputs_for_graph(NamedArrays given, bool is_partial) const {
  for (const TensorInfo& port : interface_.inputs) {
    if (Interface::is_list(port)) {
      encode_list(port, given);
    } else if (const auto array = given.find(port.name); array != given.end()) {
      check_input(port, array->second.dtype(), array->second.shape());
      array->second = relabelled(array->second, DType::UInt8);
    } else if (is_partial) {
      fail("input \"{}\" is of the type {}, for which no values can be made up; give it", port.name,
           name_of(port.dtype));
    }
  }
  if (interface_.is_random) given.insert_or_assign(Interface::kEntropy, vector_of({is_partial ? 0 : runs_++, nonce()}));
  return given;
}

NamedArrays Ports::out_for_graph(NamedArrays out) const {
  for (const TensorInfo& port : interface_.outputs) {
    const auto array = out.find(port.name);
    if (array == out.end()) continue;
    if (Interface::is_list(port)) fail("out: output \"{}\" is a sequence or optional, which takes no array", port.name);
    if (array->second.dtype() != port.dtype) {
      fail("out: output \"{}\" is {}, but the array for it is {}", port.name, name_of(port.dtype),
           name_of(array->second.dtype()));
    }
    array->second = relabelled(array->second, DType::UInt8);
  }
  return out;
}

NamedArrays Ports::inputs_for_caller(NamedArrays arrays) const {
  arrays.erase(Interface::kEntropy);
  return for_caller(interface_.inputs, std::move(arrays));
}

NamedArrays Ports::outputs_for_caller(NamedArrays arrays) const {
  return for_caller(interface_.outputs, std::move(arrays));
}

}  // namespace fusile
