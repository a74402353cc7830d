// Plain arguments. They are checked here, not by nanobind, so that every refusal is a fusile.Error that names its
// cause.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "fusile/model.h"
#include "text.h"

namespace fusile::python {

inline bool is_sequence(nb::handle value) {
  return nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value);
}

template <typename Convert = std::identity>
nb::list from_list(const auto& items, const Convert& convert = {}) {
  nb::list list;
  for (const auto& item : items) list.append(nb::cast(convert(item), nb::rv_policy::copy));
  return list;
}

/// Anything with `__index__`, except a bool.
std::int64_t to_integer(nb::handle value, std::string_view what);

bool to_bool(nb::handle value, std::string_view what);

/// None, or the integer value of a cudaStream_t.
std::optional<void*> to_stream(nb::handle value);

/// A dict of its own with the items of any mapping, which no other thread can change while it is read.
nb::dict to_dict(nb::handle value, std::string_view what, std::string_view expected);

/// From the keywords that are named as the fields.
Options to_options(const nb::kwargs& keywords);

}  // namespace fusile::python
