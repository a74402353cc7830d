// The arguments of the graph builder. As elsewhere, every refusal is a fusile.Error that names the argument.
#pragma once

#include <optional>
#include <vector>

#include "fusile/graph.h"
#include "text.h"

namespace fusile::python {

/// Lets None through, so that it is refused like any other wrong value.
inline auto any(const char* name) { return nb::arg(name).none(); }

/// The items of a tuple or a list.
template <typename Convert>
auto to_list(nb::handle value, std::string_view what, const Convert& convert) {
  if (!nb::isinstance<nb::tuple>(value) && !nb::isinstance<nb::list>(value)) {
    refuse_type(what, "a tuple or a list", value);
  }
  std::vector<decltype(convert(value, what))> items;
  for (const nb::handle item : nb::tuple(value)) items.push_back(convert(item, "an item of " + std::string(what)));
  return items;
}

Value to_value(nb::handle value, std::string_view what);

bool is_size(nb::handle value);
/// An int or a Size.
Size to_size(nb::handle value, std::string_view what);

double to_real(nb::handle value, std::string_view what);

/// A Value, a Size, or a Python or NumPy number.
Operand to_operand(nb::handle value, std::string_view what);

/// One axis, several, or None for all of those of `x`.
Axes to_axes(nb::handle value, const Value& x);

/// For each axis, an amount for both ends, `(low, high)` or `(low, high, interior)`.
std::vector<Padding> to_padding(nb::handle value);

/// Each may be None.
Sliding to_sliding(nb::handle strides, nb::handle padding, nb::handle dilations);

}  // namespace fusile::python
