#include "text.h"

#include "fusile/error.h"

namespace fusile::python {

nb::str to_str(std::string_view text) {
  PyObject* result = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape");
  if (result == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(result);
}

std::string to_text(nb::handle value, std::string_view what) {
  if (!nb::isinstance<nb::str>(value)) refuse_type(what, "a str", value);
  Py_ssize_t size = 0;
  if (const char* valid = PyUnicode_AsUTF8AndSize(value.ptr(), &size)) return {valid, static_cast<std::size_t>(size)};
  PyErr_Clear();
  const auto bytes = nb::steal<nb::bytes>(PyUnicode_AsEncodedString(value.ptr(), "utf-8", "surrogateescape"));
  if (!bytes.is_valid()) {
    PyErr_Clear();
    throw Error(std::string(what) + " is not valid Unicode: " + nb::repr(value).c_str());
  }
  return {bytes.c_str(), bytes.size()};
}

void refuse_type(std::string_view what, std::string_view expected, nb::handle value) {
  const std::string found = value.is_none() ? "None" : Py_TYPE(value.ptr())->tp_name;
  throw Error(std::string(what) + " must be " + std::string(expected) + ", not " + found);
}

std::string quoted(std::string_view role, std::string_view name) {
  // A run makes one for each of its arrays.
  std::string text;
  text.reserve(role.size() + name.size() + 3);
  text.append(role).append(" \"").append(name).append("\"");
  return text;
}

}  // namespace fusile::python
