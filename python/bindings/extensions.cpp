#include "extensions.h"

#include <memory>

#include "arrays.h"
#include "graph_arguments.h"

namespace fusile::python {
namespace {

/// It is copied, called and dropped where the GIL is not held.
std::shared_ptr<nb::object> to_function(nb::handle value, std::string_view what) {
  if (PyCallable_Check(value.ptr()) == 0) refuse_type(what, "a function", value);
  return {new nb::object(nb::borrow(value)), [](nb::object* function) {
            const nb::gil_scoped_acquire gil;
            delete function;
          }};
}

/// A refusal comes back as an Error, so that the importer can add the node's name.
template <typename... Arguments>
nb::object call(const nb::object& function, Arguments&&... arguments) {
  try {
    return function(std::forward<Arguments>(arguments)...);
  } catch (const nb::python_error& error) {
    if (!error.matches(nb::module_::import_("fusile").attr("Error"))) throw;
    throw Error(nb::str(error.value()).c_str());
  }
}

nb::object to_python(const Attribute& attribute) {
  const auto convert = []<typename T>(const T& value) -> nb::object {
    if constexpr (std::is_same_v<T, Array>) {
      // The array itself may lie in the model's file.
      return to_numpy(value).attr("copy")();
    } else if constexpr (std::is_same_v<T, std::string>) {
      return to_str(value);
    } else if constexpr (std::is_arithmetic_v<T>) {
      return nb::cast(value);
    } else {
      return from_list(value);
    }
  };
  return std::visit(convert, attribute);
}

Composite to_composite(nb::handle value, std::string_view what) {
  return [function = to_function(value, what)](GraphBuilder& builder, const std::vector<std::optional<Value>>& inputs,
                                               const NamedAttributes& attributes) {
    const nb::gil_scoped_acquire gil;
    nb::list arguments;
    for (const std::optional<Value>& input : inputs) arguments.append(input ? nb::cast(*input) : nb::none());
    nb::dict keywords;
    for (const auto& [name, attribute] : attributes) keywords[to_str(name)] = to_python(attribute);
    const nb::object results = call(*function, GraphBuilder(builder), *arguments, **keywords);
    return nb::isinstance<Value>(results)
               ? std::vector{nb::cast<Value>(results)}
               : to_list(results, "what a composite returns, if it is not a Value,", to_value);
  };
}

Pass to_pass(nb::handle value, std::string_view what) {
  return [function = to_function(value, what)](GraphBuilder& builder, const Value& result) -> std::optional<Value> {
    const nb::gil_scoped_acquire gil;
    const nb::object replacement = call(*function, GraphBuilder(builder), Value(result));
    if (replacement.is_none()) return std::nullopt;
    return to_value(replacement, "what a pass returns, if it is not None,");
  };
}

}  // namespace

decltype(Extensions::composites) to_composites(nb::handle value) {
  decltype(Extensions::composites) composites;
  if (value.is_none()) return composites;
  for (const auto [key, function] : to_dict(value, "composites", "a dict of functions by operator")) {
    const std::string name = to_text(key, "a key of composites");
    composites[name] = to_composite(function, quoted("the composite", name));
  }
  return composites;
}

std::vector<Pass> to_passes(nb::handle value) {
  return value.is_none() ? std::vector<Pass>() : to_list(value, "passes", to_pass);
}

}  // namespace fusile::python
