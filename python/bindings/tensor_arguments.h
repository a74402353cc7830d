// The arguments of functions on tensors and on values, and a way to bind such a function in one line.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <tuple>
#include <utility>

#include "arrays.h"
#include "fusile/tensor.h"
#include "graph_arguments.h"
#include "module.h"

namespace fusile::python {

/// A Tensor, a Python number, or what `fusile.tensor` takes. Nothing for any other object.
std::optional<Tensor> try_tensor(nb::handle value, std::string_view what);
Tensor to_tensor(nb::handle value, std::string_view what);
/// A copy of an array, a DLPack tensor, a number or nested lists.
Tensor copied_tensor(nb::handle value, std::string_view what, const Placing& device = {});

std::vector<Subscript> to_subscripts(nb::handle key);

/// One int, or several.
Extents to_extents(nb::handle value, std::string_view what);

/// Of a value or of a tensor.
template <typename X>
using ShapeOf = std::remove_cvref_t<decltype(std::declval<X>().shape())>;

template <typename T>
auto from_python(nb::handle value, std::string_view what) {
  if constexpr (std::is_same_v<T, nb::handle>) {
    return value;
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return to_tensor(value, what);
  } else if constexpr (std::is_same_v<T, Tensors>) {
    return to_list(value, what, to_tensor);
  } else if constexpr (std::is_same_v<T, Value>) {
    return to_value(value, what);
  } else if constexpr (std::is_same_v<T, std::vector<Value>>) {
    return to_list(value, what, to_value);
  } else if constexpr (std::is_same_v<T, Operand>) {
    return to_operand(value, what);
  } else if constexpr (std::is_same_v<T, Size>) {
    return to_size(value, what);
  } else if constexpr (std::is_same_v<T, std::vector<Size>>) {
    return is_size(value) ? T{to_size(value, what)} : to_list(value, what, to_size);
  } else if constexpr (std::is_same_v<T, std::vector<Padding>>) {
    return to_padding(value);
  } else if constexpr (std::is_same_v<T, AxisPairs>) {
    return to_axis_pairs(value, what);
  } else if constexpr (std::is_same_v<T, Combining>) {
    return to_combining(value);
  } else if constexpr (std::is_same_v<T, Pooling>) {
    return to_pooling(value);
  } else if constexpr (std::is_same_v<T, Resampling>) {
    return to_choice(value, what, kResamplings);
  } else if constexpr (std::is_same_v<T, std::int64_t>) {
    return to_integer(value, what);
  } else if constexpr (std::is_same_v<T, double>) {
    return to_real(value, what);
  } else if constexpr (std::is_same_v<T, bool>) {
    return to_bool(value, what);
  } else if constexpr (std::is_same_v<T, DType>) {
    return to_dtype(value, what);
  } else if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view>) {
    return to_text(value, what);
  } else if constexpr (std::is_same_v<T, Extents>) {
    return to_extents(value, what);
  } else if constexpr (std::is_base_of_v<AxisSet, T>) {
    return value.is_none() ? T(std::nullopt) : T(to_extents(value, what));
  } else {
    return value.is_none() ? T() : T(from_python<typename T::value_type>(value, what));
  }
}

/// An operator as a plain function.
template <typename Operator>
Tensor binary(const Tensor& a, const Tensor& b) {
  return Operator()(a, b);
}

/// Whether a function may run kernels, and so lets other threads go on meanwhile.
enum class Effort : std::uint8_t { Queues, Runs };

namespace detail {

template <typename>
using Handle = nb::handle;

inline std::tuple<const char*> name_in(const auto& argument) { return {argument.name_}; }
inline std::tuple<> name_in(nb::kw_only /*marker*/) { return {}; }
inline std::tuple<> name_in(const char* /*doc*/) { return {}; }

auto names_in(const auto&... arguments) {
  return std::apply([](auto... names) { return std::array<const char*, sizeof...(names)>{names...}; },
                    std::tuple_cat(name_in(arguments)...));
}

template <Effort kEffort, typename Result, typename... Parameters, std::size_t... kPositions>
auto checked(Result (*function)(Parameters...), std::array<const char*, sizeof...(Parameters)> names,
             std::index_sequence<kPositions...> /*unused*/) {
  return [function, names](Handle<Parameters>... values) {
    const std::tuple arguments{from_python<std::remove_cvref_t<Parameters>>(values, names[kPositions])...};
    const auto call = [&] { return std::apply(function, arguments); };
    Result result = kEffort == Effort::Runs ? without_gil(call) : call();
    if constexpr (std::is_same_v<Result, Tensors> || std::is_same_v<Result, std::vector<Value>>) {
      return from_list(result);
    } else {
      return result;
    }
  };
}

}  // namespace detail

/// Binds a function with a name for each parameter, and perhaps `nb::kw_only()` among them and a docstring last.
template <Effort kEffort = Effort::Queues, typename Result, typename... Parameters, typename... Names>
void define(nb::module_& module, const char* name, Result (*function)(Parameters...), const Names&... names) {
  module.def(name,
             detail::checked<kEffort>(function, detail::names_in(names...), std::index_sequence_for<Parameters...>()),
             names...);
}

/// The same for the overload that takes a tensor first, as `x`.
template <typename Result, typename... Parameters, typename... Names>
void define_on_x(nb::module_& module, const char* name, Result (*function)(const Tensor&, Parameters...),
                 const Names&... names) {
  define(module, name, function, any("x"), names...);
}

}  // namespace fusile::python
