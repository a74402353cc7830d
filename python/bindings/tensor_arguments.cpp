#include "tensor_arguments.h"

#include <algorithm>
#include <span>

#include "fusile/transforms.h"

namespace fusile::python {
namespace {

bool is_array(nb::handle value) { return nb::hasattr(value, "__array__") || nb::hasattr(value, "__dlpack__"); }

// NumPy's limit on the rank. It ends the search in a list that holds itself.
constexpr int kDeepestNesting = 64;

/// Whether nested lists hold a tensor of a function that is being traced.
bool holds_traced(nb::handle value, int depth = 0) {
  if (!is_sequence(value))
    return nb::isinstance<Tensor>(value) && nb::inst_ready(value) && is_traced(*nb::inst_ptr<Tensor>(value));
  if (depth == kDeepestNesting) throw Error("lists are nested too deeply to be an array");
  const std::span items(PySequence_Fast_ITEMS(value.ptr()), PySequence_Fast_GET_SIZE(value.ptr()));
  return std::ranges::any_of(items, [&](PyObject* item) {
    return !PyFloat_CheckExact(item) && !PyLong_CheckExact(item) && holds_traced(item, depth + 1);
  });
}

/// As in NumPy, a number in a list has its own type.
Tensor stacked(nb::handle rows, std::string_view what) {
  Tensors parts = to_list(rows, what, to_tensor);
  for (Tensor& part : parts) part = astype(part, part.dtype());
  return stack(parts);
}

Subscript to_subscript(nb::handle item) {
  if (item.is_none()) return NewAxis{};
  if (item.ptr() == Py_Ellipsis) return Ellipsis{};
  if (nb::isinstance<nb::slice>(item)) {
    const auto* slice = reinterpret_cast<PySliceObject*>(item.ptr());
    const auto bound = [](PyObject* value) {
      return from_python<std::optional<std::int64_t>>(value, "a slice's bound");
    };
    return Range{bound(slice->start), bound(slice->stop), bound(slice->step).value_or(1)};
  }
  if (!nb::isinstance<Tensor>(item) && is_size(item)) return to_integer(item, "an index");
  if (!is_sequence(item) && !is_array(item))
    refuse_type("an index", "an int, a slice, None, an ellipsis or a tensor", item);
  // NumPy makes floats of an empty list.
  if (is_sequence(item) && nb::len(item) == 0) return without_gil([] { return zeros({0}, DType::Int64); });
  return to_tensor(item, "an index");
}

}  // namespace

std::optional<Tensor> try_tensor(nb::handle value, std::string_view what) {
  PyObject* object = value.ptr();
  if (nb::isinstance<Tensor>(value) && nb::inst_ready(value)) return *nb::inst_ptr<Tensor>(value);
  // NumPy's scalars derive from these, but keep their types.
  if (PyFloat_CheckExact(object)) return PyFloat_AS_DOUBLE(object);
  if (PyLong_CheckExact(object)) return to_integer(value, what);
  if (PyBool_Check(object)) return object == Py_True;
  if (PyComplex_CheckExact(object))
    return complex(Tensor(PyComplex_RealAsDouble(object)), PyComplex_ImagAsDouble(object));
  return is_sequence(value) || is_array(value) ? std::optional(copied_tensor(value, what)) : std::nullopt;
}

Tensor to_tensor(nb::handle value, std::string_view what) {
  std::optional<Tensor> tensor = try_tensor(value, what);
  if (!tensor) refuse_type(what, "a tensor, an array or a number", value);
  return std::move(*tensor);
}

Tensor copied_tensor(nb::handle value, std::string_view what, const Placing& device) {
  // NumPy would read such tensors, which may have no value yet, or a derivative to lose.
  if (is_sequence(value) && holds_traced(value)) return stacked(value, what);
  nb::object array = nb::borrow(value);
  if (!nb::hasattr(value, "__dlpack__")) {
    try {
      array = nb::module_::import_("numpy").attr("asarray")(value);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_ValueError)) throw;
      throw Error(std::string(what) + " is no array: " + nb::str(error.value()).c_str());
    }
  }
  const Array elements = to_array(array, what);
  return without_gil([&] { return tensor(elements, device); });
}

std::vector<Subscript> to_subscripts(nb::handle key) {
  if (!nb::isinstance<nb::tuple>(key)) return {to_subscript(key)};
  std::vector<Subscript> subscripts;
  subscripts.reserve(nb::len(key));
  for (const nb::handle item : nb::borrow<nb::tuple>(key)) subscripts.push_back(to_subscript(item));
  return subscripts;
}

Extents to_extents(nb::handle value, std::string_view what) {
  if (!is_sequence(value)) return {to_integer(value, what)};
  Extents extents;
  extents.reserve(nb::len(value));
  for (const nb::handle item : nb::tuple(value)) extents.push_back(to_integer(item, what));
  return extents;
}

}  // namespace fusile::python
