// The functions on tensors that the table of operators lacks, or that take more in NumPy than their rows do.
// A position means what it does in NumPy: from the first parameter that differs on, they go by keyword only.
#include <cmath>

#include "fusile/transforms.h"
#include "tensor_arguments.h"

namespace fusile::python {
namespace {

using nb::handle;
using Type = std::optional<DType>;
using Integer = std::int64_t;

template <typename Function>
using Table = std::initializer_list<std::pair<const char*, Function*>>;

Tensor make_tensor(handle data, Type dtype, const Placing& device) {
  Tensor x = nb::isinstance<Tensor>(data) ? to_tensor(data, "data") : copied_tensor(data, "data", device);
  if (device) x = without_gil([&] { return to_device(x, *device); });
  x = astype(x, dtype.value_or(x.dtype()));
  // So that a conversion is no part of the first program that uses it.
  if (!nb::isinstance<Tensor>(data) && !is_traced(x)) without_gil([&] { evaluate({x}); });
  return x;
}

Tensor make_range(handle first, handle second, handle step, Type dtype, const Placing& device) {
  const nb::object start = second.is_none() ? nb::int_(0) : nb::borrow(first);
  const handle stop = second.is_none() ? first : second;
  if (is_size(start) && is_size(stop) && is_size(step)) {
    const std::array bounds{to_integer(start, "start"), to_integer(stop, "stop"), to_integer(step, "step")};
    return without_gil([&] { return arange(bounds[0], bounds[1], bounds[2], dtype.value_or(DType::Int64), device); });
  }
  const double origin = to_real(start, "start");
  const double spacing = to_real(step, "step");
  const double count = std::ceil((to_real(stop, "stop") - origin) / spacing);
  if (!(count < 0x1p62)) throw Error("arange: the range does not end");
  return astype((arange(0, static_cast<Integer>(std::max(count, 0.0)), 1, DType::Float64, device) * spacing) + origin,
                dtype.value_or(DType::Float64));
}

void bind_creation(nb::module_& module) {
  constexpr Effort kRuns = Effort::Runs;
  define(module, "tensor", make_tensor, any("data"), optional("dtype"), optional("device"));
  define(module, "arange", make_range, any("start"), optional("stop"), any("step") = 1, optional("dtype"),
         nb::kw_only(), optional("device"));
  define<kRuns>(module, "linspace", linspace, any("start"), any("stop"), any("num") = 50, any("endpoint") = true,
                nb::kw_only(), any("dtype") = "float64", optional("device"));
  for (const auto& [name, make] : Table<decltype(zeros)>{{"zeros", zeros}, {"ones", ones}}) {
    define<kRuns>(module, name, make, any("shape"), any("dtype") = "float64", nb::kw_only(), optional("device"));
  }
  define<kRuns>(module, "full", full, any("shape"), any("fill_value"), optional("dtype"), nb::kw_only(),
                optional("device"));
  define<kRuns>(module, "full_like", full_like, any("x"), any("fill_value"), optional("dtype"));
  define<kRuns>(
      module, "zeros_like", +[](const Tensor& x, Type dtype) { return full_like(x, 0, dtype); }, any("x"),
      optional("dtype"));
  define<kRuns>(
      module, "ones_like", +[](const Tensor& x, Type dtype) { return full_like(x, 1, dtype); }, any("x"),
      optional("dtype"));
  const auto identity = +[](Integer rows, std::optional<Integer> columns, Integer k, DType dtype,
                            const Placing& device) { return eye(rows, columns.value_or(rows), k, dtype, device); };
  define<kRuns>(module, "eye", identity, any("rows"), optional("columns"), any("k") = 0, any("dtype") = "float64",
                nb::kw_only(), optional("device"));
  using Draw = Tensor (*)(const Tensor&, const Extents&, double, double, DType, const Placing&);
  define<kRuns>(module, "uniform", Draw{uniform}, any("key"), any("shape"), any("low") = 0, any("high") = 1,
                any("dtype") = "float32", optional("device"));
  define<kRuns>(module, "normal", Draw{normal}, any("key"), any("shape"), any("mean") = 0, any("deviation") = 1,
                any("dtype") = "float32", optional("device"));
}

Tensor truth(const Tensor& x) { return astype(x, DType::Bool); }

void bind_tensor_arithmetic(nb::module_& module) {
  const Table<Tensor(const Tensor&)> unary = {{"abs", abs},
                                              {"relu", relu},
                                              {"square", square},
                                              {"isnan", isnan},
                                              {"isfinite", isfinite},
                                              {"real", real},
                                              {"angle", angle},
                                              {"negative", [](const Tensor& x) { return -x; }},
                                              {"logical_not", [](const Tensor& x) { return ~truth(x); }}};
  for (const auto& [name, apply] : unary) define(module, name, apply, any("x"));
  define<Effort::Runs>(module, "imag", static_cast<Tensor (*)(const Tensor&)>(imag), any("x"));
  const Table<Tensor(const Tensor&, const Tensor&)> of_two = {
      {"add", binary<std::plus<>>},
      {"subtract", binary<std::minus<>>},
      {"multiply", binary<std::multiplies<>>},
      {"divide", binary<std::divides<>>},
      {"remainder", binary<std::modulus<>>},
      {"floor_divide", floor_divide},
      {"power", pow},
      {"minimum", minimum},
      {"maximum", maximum},
      {"outer", outer},
      {"logical_and", [](const Tensor& a, const Tensor& b) { return truth(a) & truth(b); }},
      {"logical_or", [](const Tensor& a, const Tensor& b) { return truth(a) | truth(b); }}};
  for (const auto& [name, apply] : of_two) define(module, name, apply, any("a"), any("b"));
  define_on_x(module, "conj", conj);
  define_on_x(module, "round", round, any("decimals") = 0);
  define_on_x(module, "astype", astype, any("dtype"));
  define_on_x(module, "clip", clip, optional("min"), optional("max"));
  define(module, "where", static_cast<Tensor (*)(const Tensor&, const Tensor&, const Tensor&)>(where), any("condition"),
         any("a"), any("b"));
}

/// An amount for both ends of all axes, one pair for all, or a pair for each.
Tensor pad_axes(const Tensor& x, handle widths, handle mode, const std::optional<Tensor>& fill) {
  const bool is_nested = !is_size(widths) && nb::len(widths) > 0 && !is_size(widths[0]);
  std::vector<Extents> pairs =
      is_nested ? to_list(widths, "pad_width", to_extents) : std::vector<Extents>{to_extents(widths, "pad_width")};
  if (pairs.size() == 1) pairs.assign(x.ndim(), Extents(pairs.front()));
  PadWidths amounts;
  for (const Extents& pair : pairs) {
    if (pair.empty() || pair.size() > 2 || std::ssize(pairs) != x.ndim())
      throw Error("pad: expected (before, after) for each axis");
    amounts.emplace_back(pair.front(), pair.back());
  }
  const auto border = to_choice<std::optional<PadMode>>(
      mode, "mode",
      {{"constant", std::nullopt}, {"edge", PadMode::Edge}, {"reflect", PadMode::Reflect}, {"wrap", PadMode::Wrap}});
  if (border && fill) throw Error(R"(pad: only the mode "constant" takes constant_values)");
  return border ? pad(x, amounts, *border) : pad(x, amounts, fill.value_or(0));
}

/// Into equal parts, or at the given positions.
Tensors split_axis(const Tensor& x, handle sections, Integer axis) {
  if (is_size(sections)) return split(x, to_integer(sections, "sections"), axis);
  const Tensor rows = moveaxis(x, axis, 0);
  Tensors parts;
  Range range{.stop = 0};
  const auto add_part = [&](std::optional<Integer> stop) {
    range = {range.stop, stop};
    parts.push_back(moveaxis(select(rows, {range}), 0, axis));
  };
  for (const Integer stop : to_extents(sections, "sections")) add_part(stop);
  add_part(std::nullopt);
  return parts;
}

Tensor roll_axes(const Tensor& x, const Extents& shifts, const std::optional<Extents>& listed) {
  if (!listed) return reshape(roll_axes(ravel(x), shifts, Extents{0}), x.shape());
  const std::size_t count = shifts.size() == 1 ? listed->size() : shifts.size();
  if (listed->size() != 1 && listed->size() != count) throw Error("roll: expected one shift, or one for each axis");
  Tensor rolled = x;
  for (std::size_t i = 0; i < count; ++i)
    rolled = roll(rolled, shifts[i % shifts.size()], (*listed)[i % listed->size()]);
  return rolled;
}

void bind_shapes(nb::module_& module) {
  define_on_x(module, "reshape", reshape, any("shape"));
  define_on_x(module, "ravel", ravel);
  define_on_x(module, "squeeze", squeeze, optional("axis"));
  define_on_x(module, "split", split_axis, any("sections"), any("axis") = 0);
  define_on_x(module, "roll", roll_axes, any("shift"), optional("axis"));
  define_on_x(module, "pad", pad_axes, any("pad_width"), any("mode") = "constant", nb::kw_only(),
              optional("constant_values"));
  define_on_x(module, "diagonal", diagonal, any("offset") = 0, any("axis1") = 0, any("axis2") = 1);
  define_on_x(module, "take_along_axis", take_along_axis, any("indices"), any("axis") = -1);
  const auto update = +[](const Tensor& x, handle index, const Tensor& values, handle reduce) {
    const std::vector<Subscript> subscripts = to_subscripts(index);
    const Combining combining = to_combining(reduce);
    return without_gil([&] { return scatter(x, subscripts, values, combining); });
  };
  define_on_x(module, "scatter", update, any("index"), any("values"), optional("reduce"));
}

using Reduce = Tensor(const Tensor&, const AxisSet&, bool);
using Accumulate = Tensor(const Tensor&, std::optional<Integer>);

Tensor in_type(const Tensor& x, Type dtype) { return dtype ? astype(x, *dtype) : x; }

template <Reduce* kApply>
Tensor reduce_in_type(const Tensor& x, const AxisSet& axes, Type dtype, bool keepdims) {
  return in_type(kApply(in_type(x, dtype), axes, keepdims), dtype);
}

template <Accumulate* kApply>
Tensor accumulate_in_type(const Tensor& x, std::optional<Integer> axis, Type dtype) {
  return in_type(kApply(in_type(x, dtype), axis), dtype);
}

void bind_tensor_reductions(nb::module_& module) {
  const auto axis = optional("axis");
  const auto keepdims = any("keepdims") = false;
  const Table<Tensor(const Tensor&, const AxisSet&, Type, bool)> typed = {
      {"sum", reduce_in_type<sum>}, {"prod", reduce_in_type<prod>}, {"mean", reduce_in_type<mean>}};
  for (const auto& [name, apply] : typed)
    define_on_x(module, name, apply, axis, optional("dtype"), nb::kw_only(), keepdims);
  const auto deviation =
      +[](const Tensor& x, const AxisSet& axes, bool keeps, double ddof) { return sqrt(var(x, axes, keeps, ddof)); };
  define_on_x(module, "std", deviation, axis, nb::kw_only(), keepdims, any("ddof") = 0);
  define_on_x(module, "cumsum", accumulate_in_type<cumsum>, axis, optional("dtype"));
  define_on_x(module, "cumprod", accumulate_in_type<cumprod>, axis, optional("dtype"));
  const auto search = +[](const Tensor& sorted, const Tensor& values, const std::string& side) {
    if (side != "left" && side != "right") throw Error(quoted(R"(side must be "left" or "right", not)", side));
    return searchsorted(sorted, values, side == "right");
  };
  define_on_x(module, "searchsorted", search, any("values"), any("side") = "left");
}

}  // namespace

void bind_tensor_functions(nb::module_& module) {
  bind_creation(module);
  bind_tensor_arithmetic(module);
  bind_shapes(module);
  bind_tensor_reductions(module);
  define_on_x(module, "dot", dot, any("b"));
}

void bind_tensor_synonyms(nb::module_& module) {
  for (const std::string name : {"sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2"}) {
    module.attr(("arc" + name).c_str()) = module.attr(("a" + name).c_str());
  }
  for (const char* name :
       {"all", "any",  "argmax", "argmin", "astype", "clip",  "conj",    "cumprod", "cumsum", "diagonal", "dot",
        "max", "mean", "min",    "prod",   "ravel",  "round", "squeeze", "std",     "sum",    "swapaxes", "var"}) {
    nb::type<Tensor>().attr(name) = nb::steal(PyInstanceMethod_New(module.attr(name).ptr()));
  }
}

}  // namespace fusile::python
