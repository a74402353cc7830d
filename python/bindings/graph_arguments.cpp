#include "graph_arguments.h"

namespace fusile::python {

Value to_value(nb::handle value, std::string_view what) {
  if (!nb::isinstance<Value>(value) || !nb::inst_ready(value)) refuse_type(what, "a fusile.Value", value);
  return nb::cast<Value>(value);
}

bool is_size(nb::handle value) {
  // An array has `__index__` too, whatever it holds.
  return nb::isinstance<Size>(value) || (PyIndex_Check(value.ptr()) != 0 && PySequence_Check(value.ptr()) == 0);
}

Size to_size(nb::handle value, std::string_view what) {
  if (!is_size(value)) refuse_type(what, "an int or a fusile.Size", value);
  return nb::isinstance<Size>(value) ? nb::cast<Size>(value) : Size(to_integer(value, what));
}

double to_real(nb::handle value, std::string_view what) {
  if (PySequence_Check(value.ptr()) == 0) {
    const double number = PyFloat_AsDouble(value.ptr());
    if (PyErr_Occurred() == nullptr) return number;
    PyErr_Clear();
  }
  refuse_type(what, "a number", value);
}

Operand to_operand(nb::handle value, std::string_view what) {
  if (nb::isinstance<Value>(value)) return to_value(value, what);
  if (PyBool_Check(value.ptr())) return value.ptr() == Py_True;
  if (is_size(value)) return to_size(value, what);
  // NumPy's complex scalars have `__float__` too, which would drop the imaginary part.
  const bool is_complex =
      PyComplex_Check(value.ptr()) != 0 || nb::isinstance(value, nb::module_::import_("numpy").attr("complexfloating"));
  if (is_complex) return {to_real(value.attr("real"), what), to_real(value.attr("imag"), what)};
  if (!nb::hasattr(value, "__float__") || PySequence_Check(value.ptr()) != 0) {
    refuse_type(what, "a fusile.Value, a fusile.Size or a number", value);
  }
  return to_real(value, what);
}

AxisPairs to_axis_pairs(nb::handle value, std::string_view what) {
  if (value.is_none()) return {};
  const auto sides =
      to_list(value, what, [](nb::handle axes, std::string_view side) { return to_list(axes, side, to_integer); });
  if (sides.size() != 2) throw Error(std::string(what) + " must hold two lists: the axes of a, and those of b");
  return {sides[0], sides[1]};
}

std::vector<Padding> to_padding(nb::handle value) {
  return to_list(value, "padding", [](nb::handle item, std::string_view what) -> Padding {
    if (is_size(item)) return {to_size(item, what), to_size(item, what)};
    const std::vector<Size> amounts = to_list(item, what, to_size);
    if (amounts.size() == 2) return {amounts[0], amounts[1]};
    if (amounts.size() == 3) return {amounts[0], amounts[1], to_integer(item[2], "interior padding")};
    throw Error(std::string(what) + " must be an amount, (low, high) or (low, high, interior)");
  });
}

Combining to_combining(nb::handle value) {
  using enum Combining;
  return value.is_none()
             ? Replace
             : to_choice<Combining>(value, "reduction", {{"sum", Sum}, {"prod", Prod}, {"max", Max}, {"min", Min}});
}

Aggregation to_aggregation(nb::handle value) {
  using enum Aggregation;
  return to_choice<Aggregation>(value, "reduction", {{"sum", Sum}, {"mean", Mean}, {"max", Max}, {"min", Min}});
}

Pooling to_pooling(nb::handle value) {
  using enum Pooling;
  return to_choice<Pooling>(value, "pooling",
                            {{"sum", Sum},
                             {"prod", Prod},
                             {"max", Max},
                             {"min", Min},
                             {"mean", Mean},
                             {"mean_with_padding", MeanWithPadding}});
}

}  // namespace fusile::python
