// The class fusile.Tensor: its operators, and its ways out to Python and NumPy.
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "dlpack.h"
#include "fusile/transforms.h"
#include "tensor_arguments.h"

namespace fusile::python {
namespace {

using nb::handle;
using TensorOperator = Tensor (*)(const Tensor&, const Tensor&);

/// A slot of the type, which spares an operator the look-up and the dispatch of a method.
template <auto kApply>
PyObject* binary_slot(PyObject* left, PyObject* right) noexcept {
  return guarded([&]() -> nb::object {
    const std::optional<Tensor> a = try_tensor(left, "the operand");
    const std::optional<Tensor> b = try_tensor(right, "the operand");
    return a && b ? nb::cast(kApply(*a, *b)) : nb::borrow(Py_NotImplemented);
  });
}

PyObject* power_slot(PyObject* base, PyObject* exponent, PyObject* modulus) noexcept {
  return modulus == Py_None ? binary_slot<TensorOperator{pow}>(base, exponent) : Py_NewRef(Py_NotImplemented);
}

template <auto kApply>
PyType_Slot slot(int number) {
  return {number, reinterpret_cast<void*>(binary_slot<kApply>)};
}

nb::tuple divmod(const Tensor& a, const Tensor& b) { return nb::make_tuple(floor_divide(a, b), a % b); }
Tensor shift_left(const Tensor& x, const Tensor& bits) { return x << bits; }
Tensor shift_right(const Tensor& x, const Tensor& bits) { return x >> bits; }

/// It shares the tensor's memory, so it is for this file's own use.
nb::object to_numpy_view(const Tensor& x) {
  return to_numpy(without_gil([&] { return to_host(x.array()); }));
}

/// Elements that nothing else has. Consumers such as PyTorch write even into what is marked as read-only.
Array copy_of(const Array& elements) { return tensor(elements).array(); }

nb::object to_numpy_copy(const Tensor& x) {
  return to_numpy(without_gil([&] { return x.device().is_host() ? copy_of(x.array()) : to_host(x.array()); }));
}

nb::object to_read_only(const Tensor& x) {
  nb::object array = to_numpy_copy(x);
  array.attr("setflags")(false);
  return array;
}

nb::object as_numpy(const Tensor& x, handle dtype, handle copy) {
  return nb::module_::import_("numpy").attr("asarray")(copy.ptr() == Py_True ? to_numpy_copy(x) : to_read_only(x),
                                                       dtype);
}

nb::object tensor_to_dlpack(const Tensor& x, const nb::kwargs& keywords) {
  dlpack_device_of(x.device());  // Refuses WebGPU before anything is copied.
  if (keywords.contains("copy")) {
    if (handle(keywords["copy"]).ptr() == Py_False) throw nb::buffer_error("a tensor is exported only as a copy");
    nb::del(keywords["copy"]);
  }
  return export_tensor(without_gil([&] { return copy_of(x.array()); }), to_dlpack_type(x.dtype()), keywords);
}

nb::object only_element(const Tensor& x) {
  if (x.size() != 1) throw Error("expected one element, got " + std::to_string(x.size()));
  return to_numpy_view(x).attr("item")();
}

/// For a reader through which no derivative could pass anyway: text, a truth value or an integer.
Tensor detached(const Tensor& x) { return is_traced(x) ? stop_gradient(x) : x; }

nb::tuple tensor_shape(const Tensor& x) { return nb::tuple(nb::cast(x.shape())); }

nb::str text_of_tensor(const Tensor& x) {
  const nb::str dtype = to_str(name_of(x.dtype()));
  const nb::str place =
      x.device().is_host() ? nb::str("") : nb::str(", device={!r}").format(to_str(name_of(x.device())));
  try {
    const nb::object elements = nb::module_::import_("numpy").attr("array2string")(
        to_numpy_view(detached(x)), nb::arg("separator") = ", ", nb::arg("prefix") = "Tensor(");
    return nb::str("Tensor({}, dtype={}{})").format(elements, dtype, place);
  } catch (const Error& error) {
    return nb::str("Tensor(shape={}, dtype={}{}, unread={!r})")
        .format(tensor_shape(x), dtype, place, to_str(error.what()));
  }
}

std::int64_t length_of(const Tensor& x) {
  if (x.ndim() == 0) throw nb::type_error("a scalar has no length");
  return x.shape().front();
}

/// As in `x.reshape(2, 3)` and `x.reshape((2, 3))`.
Extents spread_or_listed(const nb::args& given, std::string_view what) {
  return to_extents(given.size() == 1 ? handle(given[0]) : handle(given), what);
}

void bind_conversions(nb::class_<Tensor>& type) {
  const auto to_index = [](const Tensor& x) {
    if (x.ndim() != 0) throw nb::type_error("only a scalar can be an index");
    return nb::module_::import_("operator").attr("index")(only_element(x));
  };
  const auto reduce = [](const Tensor& x) {
    const nb::object device = x.device().is_host() ? nb::none() : nb::object(to_str(name_of(x.device())));
    return nb::make_tuple(nb::module_::import_("fusile._tensor").attr("_restore"),
                          nb::make_tuple(to_numpy_copy(x), device));
  };
  type.def("numpy", to_read_only, "Run what is queued, and return a read-only copy of the elements.")
      .def("item", only_element)
      .def("tolist", [](const Tensor& x) { return to_numpy_view(x).attr("tolist")(); })
      .def("__array__", as_numpy, any("dtype") = nb::none(), any("copy") = nb::none())
      .def("__dlpack__", tensor_to_dlpack)
      .def("__dlpack_device__", [](const Tensor& x) { return dlpack_device_of(x.device()); })
      .def("__bool__", [](const Tensor& x) { return nb::bool_(only_element(detached(x))); })
      .def("__float__", [](const Tensor& x) { return nb::float_(only_element(x)); })
      .def("__int__", [](const Tensor& x) { return nb::int_(only_element(detached(x))); })
      .def("__complex__", [](const Tensor& x) { return nb::builtins()["complex"](only_element(x)); })
      .def("__index__", to_index)
      .def("__format__",
           [](const Tensor& x, handle style) {
             return nb::builtins()["format"](
                 nb::len(style) == 0 && x.ndim() > 0 ? text_of_tensor(x) : only_element(detached(x)), style);
           })
      .def("__reduce__", reduce)
      .def("__copy__", [](const Tensor& x) { return x; })
      .def(
          "__deepcopy__", [](const Tensor& x, handle /*memo*/) { return x; }, any("memo"))
      .def("__repr__", text_of_tensor);
}

void bind_operators(nb::class_<Tensor>& type) {
  const std::initializer_list<std::pair<const char*, TensorOperator>> comparisons = {
      {"__eq__", binary<std::equal_to<>>}, {"__ne__", binary<std::not_equal_to<>>},
      {"__lt__", binary<std::less<>>},     {"__le__", binary<std::less_equal<>>},
      {"__gt__", binary<std::greater<>>},  {"__ge__", binary<std::greater_equal<>>}};
  for (const auto& [name, apply] : comparisons) {
    const auto compare = [apply](const Tensor& x, handle other) -> nb::object {
      const std::optional<Tensor> operand = try_tensor(other, "the operand");
      return operand ? nb::cast(apply(x, *operand)) : nb::borrow(Py_NotImplemented);
    };
    type.def(name, compare, any("other"));
  }
  const auto rows = [](const Tensor& x) {
    Tensors all;
    for (std::int64_t row = 0; row < length_of(x); ++row) all.push_back(select(x, {row}));
    return nb::iter(from_list(all));
  };
  // The object then stands for the new value. Other tensors, slices of it among them, keep theirs.
  const auto assign = [](Tensor& x, handle key, handle value) {
    const Tensor old = x;
    const std::vector<Subscript> subscripts = to_subscripts(key);
    const Tensor updates = to_tensor(value, "the value");
    x = without_gil([&] { return scatter(old, subscripts, updates); });
  };
  // A mask is read, which may wait for another thread's work.
  const auto part = [](const Tensor& x, handle key) {
    const std::vector<Subscript> subscripts = to_subscripts(key);
    const auto is_tensor = [](const Subscript& subscript) { return std::holds_alternative<Tensor>(subscript); };
    const auto call = [&subscripts, x] { return select(x, subscripts); };
    return std::ranges::any_of(subscripts, is_tensor) ? without_gil(call) : call();
  };
  const auto contains = [](const Tensor& x, handle value) {
    return only_element(fusile::any(x == to_tensor(value, "the value")));
  };
  type.def("__neg__", [](const Tensor& x) { return -x; })
      .def("__pos__", [](const Tensor& x) { return x; })
      .def("__invert__", [](const Tensor& x) { return ~x; })
      .def("__abs__", [](const Tensor& x) { return abs(x); })
      .def("__getitem__", part, any("key"))
      .def("__setitem__", assign, any("key"), any("value"))
      .def("__contains__", contains, any("value"))
      .def("__len__", length_of)
      .def("__iter__", rows);
  type.attr("__hash__") = nb::none();
  // NumPy's operators then leave the work to ours.
  type.attr("__array_priority__") = 1;
}

}  // namespace

void bind_tensor(nb::module_& module) {
  static const std::array kSlots{slot<binary<std::plus<>>>(Py_nb_add),
                                 slot<binary<std::minus<>>>(Py_nb_subtract),
                                 slot<binary<std::multiplies<>>>(Py_nb_multiply),
                                 slot<binary<std::divides<>>>(Py_nb_true_divide),
                                 slot<TensorOperator{floor_divide}>(Py_nb_floor_divide),
                                 slot<binary<std::modulus<>>>(Py_nb_remainder),
                                 slot<divmod>(Py_nb_divmod),
                                 slot<binary<std::bit_and<>>>(Py_nb_and),
                                 slot<binary<std::bit_or<>>>(Py_nb_or),
                                 slot<binary<std::bit_xor<>>>(Py_nb_xor),
                                 slot<shift_left>(Py_nb_lshift),
                                 slot<shift_right>(Py_nb_rshift),
                                 slot<TensorOperator{matmul}>(Py_nb_matrix_multiply),
                                 PyType_Slot{Py_nb_power, reinterpret_cast<void*>(power_slot)},
                                 PyType_Slot{}};
  nb::class_<Tensor> type(module, "Tensor", nb::type_slots(kSlots.data()),
                          "A lazy tensor. What is queued runs, fused, when a value is read.");
  const auto permute = [](const Tensor& x, const nb::args& axes) {
    return axes.empty() ? transpose(x) : transpose(x, spread_or_listed(axes, "axes"));
  };
  const auto move = [](const Tensor& x, handle device) {
    const std::string name = to_text(device, "device");
    return without_gil([&] { return to_device(x, name); });
  };
  type.def_prop_ro("dtype", [](const Tensor& x) { return to_numpy(x.dtype()); })
      .def_prop_ro("shape", tensor_shape)
      .def_prop_ro("ndim", &Tensor::ndim)
      .def_prop_ro("size", &Tensor::size)
      .def_prop_ro("device", [](const Tensor& x) { return to_str(name_of(x.device())); })
      .def_prop_ro("_address",
                   [](const Tensor& x) {
                     return reinterpret_cast<std::uintptr_t>(without_gil([&] { return x.array(); }).data());
                   })
      .def_prop_ro("T", [](const Tensor& x) { return transpose(x); })
      .def_prop_ro("mT", [](const Tensor& x) { return swapaxes(x, -2, -1); })
      .def_prop_ro("real", [](const Tensor& x) { return real(x); })
      .def_prop_ro("imag", [](const Tensor& x) { return without_gil([z = x] { return imag(z); }); })
      .def("reshape",
           [](const Tensor& x, const nb::args& shape) { return reshape(x, spread_or_listed(shape, "shape")); })
      .def("transpose", permute)
      .def("flatten", ravel)
      .def("to_device", move, any("device"));
  bind_conversions(type);
  bind_operators(type);
}

}  // namespace fusile::python
