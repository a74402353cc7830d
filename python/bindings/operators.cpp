// The table of operators, as the functions of fusile.ops and of fusile. A function that was bound by hand, because
// Python's form of it takes other arguments, takes the place of its row.
#include <nanobind/stl/vector.h>

#include "tensor_arguments.h"

namespace fusile::python {
namespace {

using nb::handle;

auto in_python(auto number) { return number; }
nb::object in_python(std::nullopt_t /*absent*/) { return nb::none(); }
nb::object in_python(const AxisPairs& /*empty*/) { return nb::none(); }
nb::object in_python(const Sliding& /*empty*/) { return nb::none(); }
nb::object in_python(Combining /*replace*/) { return nb::none(); }
nb::object in_python(DType dtype) { return to_str(name_of(dtype)); }
nb::object in_python(Resampling method) { return to_str(std::data(kResamplings)[static_cast<int>(method)].first); }

template <typename Result, typename... Parameters>
void define_row(nb::module_& module, const char* name, Result (*function)(Parameters...), const auto&... names) {
  // Python spreads a `Sliding` over three arguments.
  if constexpr (!(std::is_same_v<Parameters, const Sliding&> || ...)) {
    if (!nb::hasattr(module, name)) define(module, name, function, names...);
  }
}

/// One int serves all spatial axes.
nb::object for_each_axis(handle value, std::int64_t count) {
  return is_size(value) ? nb::make_tuple(value) * nb::int_(count) : nb::borrow(value);
}

Sliding to_sliding(std::int64_t count, handle strides, handle padding, handle dilations) {
  Sliding sliding;
  if (!strides.is_none()) sliding.strides = to_list(for_each_axis(strides, count), "strides", to_integer);
  if (!padding.is_none()) sliding.padding = to_padding(for_each_axis(padding, count));
  if (!dilations.is_none()) sliding.dilations = to_list(for_each_axis(dilations, count), "dilations", to_integer);
  return sliding;
}

template <typename X, X (*kApply)(const X&, const X&, const Sliding&, std::int64_t)>
X convolve(const X& x, const X& weights, handle strides, handle padding, handle dilations, std::int64_t groups) {
  return kApply(x, weights, to_sliding(std::ssize(x.shape()) - 2, strides, padding, dilations), groups);
}

template <typename X>
X pool_windows(const X& x, Pooling kind, handle window, handle strides, handle padding, handle dilations,
               bool ceil_mode) {
  const nb::object listed = for_each_axis(window, std::max<std::int64_t>(std::ssize(x.shape()) - 2, 1));
  const auto sizes = from_python<ShapeOf<X>>(listed, "window");
  return pool(x, kind, sizes, to_sliding(std::ssize(sizes), strides, padding, dilations), ceil_mode);
}

/// The rows whose arguments Python spreads out, for values or for tensors.
template <typename X>
void bind_spread(nb::module_& module) {
  const auto strides = optional("strides");
  const auto padding = optional("padding");
  const auto dilations = optional("dilations");
  for (const auto& [name, apply] :
       {std::pair{"conv", &convolve<X, conv>}, std::pair{"conv_transpose", &convolve<X, conv_transpose>}}) {
    define(module, name, apply, any("x"), any("weights"), strides, padding, dilations, any("groups") = 1);
  }
  define(module, "pool", pool_windows<X>, any("x"), any("kind"), any("window"), strides, padding, dilations,
         any("ceil_mode") = false);
  module.def("einsum", [](handle equation, const nb::args& operands) {
    return einsum(to_text(equation, "the equation"), from_python<std::vector<X>>(operands, "the operands"));
  });
}

}  // namespace

#define FUSILE_VALUE_TYPE(kind, ...) kinds::kind::OnValues
#define FUSILE_TENSOR_TYPE(kind, ...) kinds::kind::OnTensors
#define FUSILE_KEYWORD(value, ...) __VA_OPT__(nb::kw_only(), )
#define FUSILE_NAMED(kind, name, ...) \
  __VA_OPT__(FUSILE_KEYWORD(__VA_ARGS__)) any(#name) __VA_OPT__(= in_python(FUSILE_FIRST(__VA_ARGS__)))
#define FUSILE_BIND(module, Result, TYPE, name, ...)                                               \
  define_row(module, #name, static_cast<Result (*)(FUSILE_EACH(TYPE, __VA_ARGS__))>(fusile::name), \
             FUSILE_EACH(FUSILE_NAMED, __VA_ARGS__));

void bind_table(nb::module_& ops, nb::module_& tensors) {
  bind_spread<Value>(ops);
  bind_spread<Tensor>(tensors);
  define(ops, "attention_parts", attention_parts, any("queries"), any("keys"), any("values"), optional("mask"),
         any("causal") = false, optional("scale"), any("dropout") = 0, optional("key"));
#define FUSILE_GRAPH_OPERATOR(...) FUSILE_BIND(ops, Value, FUSILE_VALUE_TYPE, __VA_ARGS__)
#define FUSILE_OPERATOR(name, promotion, role, ...) \
  FUSILE_GRAPH_OPERATOR(name, __VA_ARGS__) FUSILE_BIND(tensors, Tensor, FUSILE_TENSOR_TYPE, name, __VA_ARGS__)
#include "fusile/operators.def"
}

}  // namespace fusile::python
