// The arguments of the graph builder. As elsewhere, every refusal is a fusile.Error that names the argument.
#pragma once

#include <optional>
#include <vector>

#include "arguments.h"
#include "fusile/sparse.h"

namespace fusile::python {

/// Lets None through, so that it is refused like any other wrong value.
inline auto any(const char* name) { return nb::arg(name).none(); }
inline auto optional(const char* name) { return any(name) = nb::none(); }

/// The items of a tuple or a list.
template <typename Convert>
auto to_list(nb::handle value, std::string_view what, const Convert& convert) {
  if (!is_sequence(value)) refuse_type(what, "a tuple or a list", value);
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

/// None is no axes.
AxisPairs to_axis_pairs(nb::handle value, std::string_view what);

/// For each axis, an amount for both ends, `(low, high)` or `(low, high, interior)`.
std::vector<Padding> to_padding(nb::handle value);

/// The choice that a str names. `what` is their kind, as in "there is no pooling".
template <typename Choice>
Choice to_choice(nb::handle value, std::string_view what,
                 std::initializer_list<std::pair<std::string_view, Choice>> choices) {
  const std::string given = to_text(value, "the " + std::string(what));
  std::string names;
  for (const auto& [name, choice] : choices) {
    if (name == given) return choice;
    names += names.empty() ? "" : name == std::prev(choices.end())->first ? " and " : ", ";
    names += name;
  }
  throw Error(quoted("there is no " + std::string(what), given) + "; the kinds are " + names);
}

/// None replaces.
Combining to_combining(nb::handle value);
Aggregation to_aggregation(nb::handle value);
Pooling to_pooling(nb::handle value);

/// In the order of the enumeration.
inline const std::initializer_list<std::pair<std::string_view, Resampling>> kResamplings = {
    {"nearest", Resampling::Nearest}, {"linear", Resampling::Linear}, {"cubic", Resampling::Cubic}};

}  // namespace fusile::python
