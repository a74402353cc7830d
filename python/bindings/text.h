// Strings across the boundary, and the wording of refusals.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

namespace fusile::python {

namespace nb = nanobind;

/// A model's names need not be valid UTF-8. Bytes that are not survive the round trip, as they do in `os.fsdecode`.
nb::str to_str(std::string_view text);

/// `what` names the value in the refusal of anything but a `str`.
std::string to_text(nb::handle value, std::string_view what);

/// Throws "<what> must be <expected>, not <the value's type>".
[[noreturn]] void refuse_type(std::string_view what, std::string_view expected, nb::handle value);

/// Such as `input "x"`.
std::string quoted(std::string_view role, std::string_view name);

}  // namespace fusile::python
