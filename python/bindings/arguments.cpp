#include "arguments.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <limits>
#include <string>
#include <vector>

#include "extensions.h"

namespace fusile::python {
namespace {

std::int64_t to_count(nb::handle value, const std::string& what) {
  const std::int64_t count = to_integer(value, what);
  if (count < 0) throw Error(what + " must not be negative, but is " + std::to_string(count));
  return count;
}

SizeRange to_size_range(nb::handle value, const std::string& what) {
  SizeRange range(0);
  if (PyRange_Check(value.ptr())) {
    if (to_integer(value.attr("step"), what) != 1) throw Error(what + " must be a range with a step of 1");
    range = {to_count(value.attr("start"), what), to_count(value.attr("stop"), what) - 1};
  } else if (is_sequence(value) && nb::len(value) == 2) {
    range = {to_count(value[0], what), to_count(value[1], what)};
  } else if (PyIndex_Check(value.ptr()) != 0) {
    range = to_count(value, what);
  } else {
    refuse_type(what, "an int, a range or a (min, max) pair", value);
  }
  if (range.min > range.max) throw Error(what + " is an empty range: " + nb::repr(value).c_str());
  return range;
}

decltype(Options::shapes) to_shapes(nb::handle value) {
  decltype(Options::shapes) shapes;
  if (value.is_none()) return shapes;
  for (const auto [key, shape] : to_dict(value, "shapes", "a dict of shapes by input name")) {
    const std::string name = to_text(key, "a key of shapes");
    const std::string what = quoted("the shape of", name);
    if (!is_sequence(shape)) refuse_type(what, "a tuple", shape);
    std::vector<SizeRange>& sizes = shapes[name];
    for (const nb::handle size : shape) {
      sizes.push_back(to_size_range(size, "dimension " + std::to_string(sizes.size()) + " in " + what));
    }
  }
  return shapes;
}

std::vector<std::string> to_names(nb::handle value) {
  std::vector<std::string> names;
  if (value.is_none()) return names;
  if (!is_sequence(value)) refuse_type("outputs", "a list of names", value);
  for (const nb::handle name : value) names.push_back(to_text(name, "a name in outputs"));
  if (names.empty()) throw Error("outputs must name at least one value");
  return names;
}

int to_threads(nb::handle value) {
  if (value.is_none()) return 0;
  const std::int64_t threads = to_count(value, "threads");
  if (threads > std::numeric_limits<int>::max()) throw Error("threads is too large: " + std::to_string(threads));
  return static_cast<int>(threads);
}

Limits to_limits(nb::handle value) {
  Limits limits;
  if (value.is_none()) return limits;
  const std::map<std::string, std::int64_t*> fields{{"operations", &limits.operations},
                                                    {"inputs", &limits.inputs},
                                                    {"bindings", &limits.bindings},
                                                    {"work", &limits.work}};
  for (const auto [key, limit] : to_dict(value, "limits", "a dict of ints by name")) {
    const std::string name = to_text(key, "a key of limits");
    if (!fields.contains(name)) {
      throw Error(quoted("there is no limit", name) + "; the limits are operations, inputs, bindings and work");
    }
    *fields.at(name) = to_count(limit, "the limit on " + name);
  }
  return limits;
}

Precision to_precision(nb::handle value) {
  if (value.is_none()) return Precision::Full;
  const std::string name = to_text(value, "precision");
  if (name == "tf32") return Precision::TFloat32;
  if (name == "bf16") return Precision::BFloat16;
  if (name == "f16") return Precision::Float16;
  throw Error(quoted(R"(precision must be "bf16", "f16", "tf32" or None, not)", name));
}

Quantize to_quantize(nb::handle value) {
  if (value.is_none()) return Quantize::None;
  const std::string name = to_text(value, "quantize");
  if (name == "int8") return Quantize::Int8;
  if (name == "int4") return Quantize::Int4;
  throw Error(quoted(R"(quantize must be "int8", "int4" or None, not)", name));
}

}  // namespace

std::int64_t to_integer(nb::handle value, std::string_view what) {
  const nb::object integer = nb::steal(PyBool_Check(value.ptr()) ? nullptr : PyNumber_Index(value.ptr()));
  if (!integer.is_valid()) {
    PyErr_Clear();
    refuse_type(what, "an int", value);
  }
  int overflow = 0;
  const std::int64_t result = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow != 0) throw Error(std::string(what) + " does not fit in 64 bits");
  return result;
}

bool to_bool(nb::handle value, std::string_view what) {
  if (!PyBool_Check(value.ptr())) refuse_type(what, "True or False", value);
  return value.ptr() == Py_True;
}

std::optional<void*> to_stream(nb::handle value) {
  if (value.is_none()) return std::nullopt;
  return reinterpret_cast<void*>(to_count(value, "stream"));  // NOLINT(performance-no-int-to-ptr)
}

nb::dict to_dict(nb::handle value, std::string_view what, std::string_view expected) {
  if (!nb::isinstance<nb::dict>(value) && !nb::hasattr(value, "keys")) refuse_type(what, expected, value);
  nb::dict result;
  result.update(value);
  return result;
}

Options to_options(const nb::kwargs& keywords) {
  Options options;
  Extensions extensions;
  for (const auto [key, value] : keywords) {
    const std::string name = to_text(key, "an option's name");
    if (name == "device") {
      options.device = to_text(value, name);
    } else if (name == "threads") {
      options.threads = to_threads(value);
    } else if (name == "shapes") {
      options.shapes = to_shapes(value);
    } else if (name == "outputs") {
      options.outputs = to_names(value);
    } else if (name == "fuse") {
      options.fuse = to_bool(value, name);
    } else if (name == "tune") {
      options.tune = to_bool(value, name);
    } else if (name == "libraries") {
      options.libraries = to_bool(value, name);
    } else if (name == "limits") {
      options.limits = to_limits(value);
    } else if (name == "memory_limit") {
      if (!value.is_none()) options.memory_limit = to_count(value, name);
    } else if (name == "_freed_inputs") {
      options.freed_inputs = nb::cast<std::vector<std::string>>(value);
    } else if (name == "composites") {
      extensions.composites = to_composites(value);
    } else if (name == "passes") {
      extensions.passes = to_passes(value);
    } else if (name == "precision") {
      options.precision = to_precision(value);
    } else if (name == "quantize") {
      options.quantize = to_quantize(value);
    } else if (name == "trusted") {
      options.trusted = to_bool(value, name);
    } else if (name == "map_files") {
      options.map_files = to_bool(value, name);
    } else {
      throw Error(
          quoted("there is no option", name) +
          "; the options are device, threads, shapes, outputs, fuse, limits, memory_limit, composites, passes, tune, "
          "libraries, quantize, precision, trusted and map_files");
    }
  }
  if (!extensions.composites.empty() || !extensions.passes.empty()) {
    options.extensions = std::make_shared<const Extensions>(std::move(extensions));
  }
  return options;
}

}  // namespace fusile::python
