// GraphBuilder, Value and Size. They keep the GIL, which is what makes a builder safe to share between threads.
#include <algorithm>

#include "fusile/extensions.h"
#include "tensor_arguments.h"

namespace fusile::python {
namespace {

using nb::literals::operator""_a;

nb::object size_in_python(const Size& size) {
  const auto constant = size.as_constant();
  return constant ? nb::int_(*constant) : nb::cast(size);
}

nb::tuple shape_of(const Value& x) { return nb::tuple(from_list(x.shape(), size_in_python)); }

nb::object number_or_none(const Value& x) {
  const std::optional<double> number = number_of(x);
  return number ? nb::object(nb::float_(*number)) : nb::none();
}

nb::object not_implemented() { return nb::borrow(Py_NotImplemented); }

/// Defines `__name__` and `__rname__`.
void define_arithmetic(nb::class_<Size>& type, const std::string& name, Size (*apply)(const Size&, const Size&)) {
  for (const bool reflected : {false, true}) {
    const auto method = [=](const Size& self, nb::handle other) {
      if (!is_size(other)) return not_implemented();
      const Size operand = to_size(other, "the operand");
      return size_in_python(reflected ? apply(operand, self) : apply(self, operand));
    };
    type.def(((reflected ? "__r" : "__") + name + "__").c_str(), method, any("other"));
  }
}

void bind_size(nb::module_& module) {
  nb::class_<Size> type(module, "Size", "A size that may change from run to run. A fixed one is an int.");
  define_arithmetic(type, "add", [](const Size& a, const Size& b) { return a + b; });
  define_arithmetic(type, "sub", [](const Size& a, const Size& b) { return a - b; });
  define_arithmetic(type, "mul", [](const Size& a, const Size& b) { return a * b; });
  define_arithmetic(type, "floordiv", [](const Size& a, const Size& b) { return a / b; });
  define_arithmetic(type, "mod", [](const Size& a, const Size& b) { return a % b; });
  const auto equals = [](const Size& self, nb::handle other) {
    return nb::isinstance<Size>(other) ? nb::bool_(self == nb::cast<Size>(other)) : not_implemented();
  };
  type.def("__eq__", equals, any("other"))
      .def("__hash__", [](const Size& self) { return nb::hash(to_str(to_string(self))); })
      .def("__repr__", [](const Size& self) { return to_str(to_string(self)); });
}

/// NumPy's basic indexing: slices, ints, None and one Ellipsis.
Value index(Value x, nb::handle key) {
  const nb::tuple items = nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  const auto count = [&](PyObject* marker) {
    return std::count_if(items.begin(), items.end(), [&](nb::handle item) { return item.ptr() == marker; });
  };
  const std::int64_t rank = std::ssize(x.shape());
  const std::int64_t unnamed = rank - (std::ssize(items) - count(Py_None) - count(Py_Ellipsis));
  if (unnamed < 0) throw Error("too many indices for a value of rank " + std::to_string(rank));
  if (count(Py_Ellipsis) > 1) throw Error("an index can have only one ellipsis");

  std::vector<Size> shape;
  std::int64_t axis = 0;
  const auto keep_until = [&](std::int64_t end) {
    for (; axis < end; ++axis) shape.push_back(x.shape()[axis]);
  };
  for (const nb::handle item : items) {
    if (item.is_none()) {
      shape.emplace_back(1);
    } else if (item.ptr() == Py_Ellipsis) {
      keep_until(axis + unnamed);
    } else if (nb::isinstance<nb::slice>(item)) {
      const std::int64_t step = item.attr("step").is_none() ? 1 : to_integer(item.attr("step"), "a slice's step");
      const auto bound = [&](const char* name) {
        return from_python<std::optional<Size>>(item.attr(name), "a slice's bound");
      };
      x = slice(x, axis, bound("start"), bound("stop"), step);
      keep_until(axis + 1);
    } else {
      if (!is_size(item)) refuse_type("an index", "a slice, an int, None or an ellipsis", item);
      x = narrow(x, axis++, to_size(item, "an index"), 1);
    }
  }
  keep_until(rank);
  return reshape(x, shape);
}

using Binary = Value (*)(const Operand&, const Operand&);

void define_operator(nb::class_<Value>& type, const std::string& name, Binary apply, bool reflected = false) {
  const auto method = [=](const Value& self, nb::handle other) {
    const Operand operand = to_operand(other, "the operand");
    return reflected ? apply(operand, self) : apply(self, operand);
  };
  type.def(("__" + name + "__").c_str(), method, any("other"));
}

void bind_value(nb::module_& module) {
  nb::class_<Value> type(module, "Value", "A tensor in a graph that is being built.");
  using Operators = std::initializer_list<std::pair<std::string, Binary>>;
  const Operators arithmetic = {
      {"add", operator+ },
       {"sub", operator- },
        {"mul", operator* },
         {"truediv", operator/ }, {"pow", pow}, {"floordiv", floor_divide}, {"mod", remainder},
          {"and", operator& },
           {"or", operator| }, {"xor", operator^ }, {"lshift", operator<< }, {"rshift", operator>> } };
  for (const auto& [name, apply] : arithmetic) {
    define_operator(type, name, apply);
    define_operator(type, "r" + name, apply, true);
  }
  const Operators comparisons = {
      {"eq", operator== },
       {"ne", operator!= }, {"lt", operator<}, {"le", operator<= }, {"gt", operator> }, {"ge", operator>= } };
  for (const auto& [name, apply] : comparisons) define_operator(type, name, apply);

  const auto describe = [](const Value& x) {
    return nb::str("<fusile.Value {} {}>").format(to_str(name_of(x.dtype())), nb::list(shape_of(x)));
  };
  const auto product = [](const Value& x, nb::handle other) { return matmul(x, to_value(other, "the operand")); };
  type.def_prop_ro("dtype", [](const Value& x) { return to_numpy(x.dtype()); })
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("primitive", [](const Value& x) { return to_str(primitive_of(x)); })
      .def_prop_ro("operands", [](const Value& x) { return nb::tuple(from_list(operands_of(x))); })
      .def_prop_ro("origin", [](const Value& x) { return to_str(origin_of(x)); })
      .def_prop_ro("number", number_or_none)
      .def("__neg__", [](const Value& x) { return -x; })
      .def("__invert__", [](const Value& x) { return ~x; })
      .def("__abs__", [](const Value& x) { return abs(x); })
      .def("__matmul__", product, any("other"))
      .def("__getitem__", index, any("key"))
      .def("__bool__",
           [](const Value&) -> bool { throw Error("a value has no truth before it is run; use ops.where"); })
      .def("__repr__", describe);
  // Iterating by `__getitem__` would never end on a symbolic axis, and NumPy's scalars must leave operators to us.
  type.attr("__iter__") = nb::none();
  type.attr("__array_ufunc__") = nb::none();
}

std::vector<Size> to_shape(GraphBuilder& builder, nb::handle shape) {
  return to_list(shape, "shape", [&](nb::handle size, std::string_view what) {
    return nb::isinstance<nb::str>(size) ? builder.size(to_text(size, what)) : to_size(size, what);
  });
}

Value add_input(GraphBuilder& builder, nb::handle name, nb::handle dtype, nb::handle shape) {
  return builder.input(to_text(name, "name"), to_dtype(dtype, "dtype"), to_shape(builder, shape));
}

Value add_constant(GraphBuilder& builder, nb::handle value) {
  if (nb::isinstance<Size>(value) || PyLong_CheckExact(value.ptr())) return builder.constant(to_size(value, "value"));
  return builder.constant(to_array(value, "a constant"));
}

Value add_iota(GraphBuilder& builder, nb::handle shape, nb::handle axis) {
  return builder.iota(to_shape(builder, shape), to_integer(axis, "axis"));
}

void add_output(GraphBuilder& builder, nb::handle name, nb::handle value, nb::handle donor) {
  if (donor.is_none()) {
    builder.output(to_text(name, "name"), to_value(value, "an output"));
  } else {
    builder.output(to_text(name, "name"), to_value(value, "an output"), to_value(donor, "donor"));
  }
}

std::vector<Value> differentiate(const std::vector<Value>& outputs, const std::vector<Value>& cotangents,
                                 const std::vector<Value>& inputs, nb::handle saved) {
  const auto to_pair = [](nb::handle item, std::string_view what) {
    const std::vector<Value> pair = to_list(item, what, to_value);
    if (pair.size() != 2) throw Error(std::string(what) + " must hold a value and its saved copy");
    return std::pair(pair[0], pair[1]);
  };
  return gradients(outputs, cotangents, inputs, to_list(saved, "saved", to_pair));
}

}  // namespace

void bind_graph(nb::module_& module, nb::module_& ops) {
  define(ops, "gradients", differentiate, any("outputs"), any("cotangents"), any("inputs"), nb::kw_only(),
         any("saved") = nb::tuple());
  bind_size(module);
  bind_value(module);
  const auto size = [](GraphBuilder& builder, nb::handle name) { return builder.size(to_text(name, "name")); };
  const auto name_nodes = [](GraphBuilder& builder, nb::handle name) { builder.name_nodes(to_text(name, "name")); };
  const auto compile = [](const GraphBuilder& builder, const nb::kwargs& keywords) {
    return builder.compile(to_options(keywords));
  };
  nb::class_<GraphBuilder>(module, "GraphBuilder", "Collects inputs, operations and outputs.")
      .def(nb::init<>())
      .def("size", size, any("name"), "The size of this name, which each run takes from the inputs that have it.")
      .def("name_nodes", name_nodes, any("name"), "Name the nodes that are added from now on, for reports and errors.")
      .def("input", add_input, any("name"), any("dtype"), any("shape"), "Add an input. A str in `shape` names a size.")
      .def("constant", add_constant, any("value"), "A copy of an array, or a size as an int64 scalar.")
      .def("iota", add_iota, any("shape"), any("axis") = 0, "int64: each element's position along `axis`.")
      .def("output", add_output, any("name"), any("value"), nb::kw_only(), any("donor") = nb::none(),
           "Add an output. A run may write it over the input `donor`: give that input's array in `out`.")
      .def("compile", compile, "options"_a,
           nb::sig(
               "def compile(self, *, device='cpu', threads=None, shapes=None, fuse=True, tune=False, "
               "limits=None, memory_limit=None, passes=None, libraries=True, precision=None, quantize=None) -> Model"),
           "Return a model of the graph as it stands now.")
      .def("__str__", [](const GraphBuilder& builder) { return to_str(to_string(builder)); });
}

}  // namespace fusile::python
