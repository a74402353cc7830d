// The functions of fusile.ops, which python/fusile/ops.pyi declares to type checkers.
#include "arguments.h"
#include "arrays.h"
#include "graph_arguments.h"
#include "module.h"

namespace fusile::python {
namespace {

using nb::handle;

template <typename Function>
using Table = std::initializer_list<std::pair<const char*, Function*>>;

void bind_elementwise(nb::module_& ops) {
  const Table<Value(const Value&)> unary = {
      {"floor", floor},     {"ceil", ceil},   {"rint", rint},   {"sqrt", sqrt},   {"exp", exp},     {"expm1", expm1},
      {"log", log},         {"log1p", log1p}, {"log2", log2},   {"log10", log10}, {"tanh", tanh},   {"erf", erf},
      {"sin", sin},         {"cos", cos},     {"tan", tan},     {"asin", asin},   {"acos", acos},   {"atan", atan},
      {"sinh", sinh},       {"cosh", cosh},   {"asinh", asinh}, {"acosh", acosh}, {"atanh", atanh}, {"relu", relu},
      {"sigmoid", sigmoid}, {"silu", silu},   {"gelu", gelu}};
  for (const auto& [name, apply] : unary) {
    ops.def(name, [apply](handle x) { return apply(to_value(x, "x")); }, any("x"));
  }
  const Table<Value(const Operand&, const Operand&)> binary = {
      {"fmod", fmod}, {"minimum", minimum}, {"maximum", maximum}};
  for (const auto& [name, apply] : binary) {
    const auto call = [apply](handle a, handle b) { return apply(to_operand(a, "a"), to_operand(b, "b")); };
    ops.def(name, call, any("a"), any("b"));
  }
  for (const auto& [name, apply] : Table<Value(const Value&, DType)>{{"cast", cast}, {"bitcast", bitcast}}) {
    const auto call = [apply](handle x, handle dtype) { return apply(to_value(x, "x"), to_dtype(dtype, "dtype")); };
    ops.def(name, call, any("x"), any("dtype"));
  }
  const auto choose = [](handle condition, handle if_true, handle if_false) {
    return where(to_value(condition, "condition"), to_operand(if_true, "if_true"), to_operand(if_false, "if_false"));
  };
  ops.def("where", choose, any("condition"), any("if_true"), any("if_false"));
}

void bind_views(nb::module_& ops) {
  const Table<Value(const Value&, const std::vector<Size>&)> shaped = {{"reshape", reshape},
                                                                       {"broadcast_to", broadcast_to}};
  for (const auto& [name, apply] : shaped) {
    const auto call = [apply](handle x, handle shape) {
      return apply(to_value(x, "x"), to_list(shape, "shape", to_size));
    };
    ops.def(name, call, any("x"), any("shape"));
  }
  const auto permute = [](handle x, handle axes) {
    return transpose(to_value(x, "x"), to_list(axes, "axes", to_integer));
  };
  ops.def("transpose", permute, any("x"), any("axes"));
  const auto cut = [](handle x, handle axis, handle start, handle length) {
    return narrow(to_value(x, "x"), to_integer(axis, "axis"), to_size(start, "start"), to_size(length, "length"));
  };
  ops.def("narrow", cut, any("x"), any("axis"), any("start"), any("length"));
  const auto extend = [](handle x, handle padding, handle fill) {
    return pad(to_value(x, "x"), to_padding(padding), to_operand(fill, "fill"));
  };
  ops.def("pad", extend, any("x"), any("padding"), any("fill") = 0);
  const auto join = [](handle parts, handle axis) {
    return concat(to_list(parts, "parts", to_value), to_integer(axis, "axis"));
  };
  ops.def("concat", join, any("parts"), any("axis"));
}

void bind_gathers(nb::module_& ops) {
  for (const auto& [name, apply] :
       Table<Value(const Value&, const Value&, std::int64_t)>{{"take", take}, {"take_along_axis", take_along_axis}}) {
    const auto call = [apply](handle x, handle indices, handle axis) {
      return apply(to_value(x, "x"), to_value(indices, "indices"), to_integer(axis, "axis"));
    };
    ops.def(name, call, any("x"), any("indices"), any("axis"));
  }
  const auto gather = [](handle x, handle indices) {
    return gather_nd(to_value(x, "x"), to_value(indices, "indices"));
  };
  ops.def("gather_nd", gather, any("x"), any("indices"));
}

void bind_updates(nb::module_& ops) {
  for (const auto& [name, apply] : Table<Value(const Value&, const Value&, const Operand&, std::int64_t, Combining)>{
           {"put", put}, {"put_along_axis", put_along_axis}}) {
    const auto call = [apply](handle x, handle indices, handle updates, handle axis, handle reduce) {
      return apply(to_value(x, "x"), to_value(indices, "indices"), to_operand(updates, "updates"),
                   to_integer(axis, "axis"), to_combining(reduce));
    };
    ops.def(name, call, any("x"), any("indices"), any("updates"), any("axis"), nb::kw_only(),
            any("reduce") = nb::none());
  }
  const auto scatter = [](handle x, handle indices, handle updates, handle axes, handle reduce) {
    return scatter_nd(to_value(x, "x"), to_value(indices, "indices"), to_operand(updates, "updates"),
                      axes.is_none() ? Axes() : to_list(axes, "axes", to_integer), to_combining(reduce));
  };
  ops.def("scatter_nd", scatter, any("x"), any("indices"), any("updates"), any("axes") = nb::none(), nb::kw_only(),
          any("reduce") = nb::none());
  const auto assign = [](handle x, handle updates, handle axis, handle start, handle step) {
    return put_slice(to_value(x, "x"), to_value(updates, "updates"), to_integer(axis, "axis"), to_size(start, "start"),
                     to_integer(step, "step"));
  };
  ops.def("put_slice", assign, any("x"), any("updates"), any("axis"), any("start"), any("step") = 1);
}

void bind_reductions(nb::module_& ops) {
  const Table<Value(const Value&, const Axes&, bool)> reductions = {
      {"sum", sum}, {"prod", prod}, {"max", max}, {"min", min}, {"mean", mean}};
  for (const auto& [name, apply] : reductions) {
    const auto call = [apply](handle x, handle axis, handle keepdims) {
      const Value value = to_value(x, "x");
      return apply(value, to_axes(axis, value), to_bool(keepdims, "keepdims"));
    };
    ops.def(name, call, any("x"), any("axis") = nb::none(), nb::kw_only(), any("keepdims") = false);
  }
  for (const auto& [name, apply] :
       Table<Value(const Value&, std::int64_t, bool)>{{"argmax", argmax}, {"argmin", argmin}}) {
    const auto call = [apply](handle x, handle axis, handle keepdims) {
      return apply(to_value(x, "x"), to_integer(axis, "axis"), to_bool(keepdims, "keepdims"));
    };
    ops.def(name, call, any("x"), any("axis"), nb::kw_only(), any("keepdims") = false);
  }
  const auto accumulate = [](handle x, handle axis) { return cumsum(to_value(x, "x"), to_integer(axis, "axis")); };
  ops.def("cumsum", accumulate, any("x"), any("axis"));
}

void bind_normalizations(nb::module_& ops) {
  constexpr double kEpsilon = 1e-5;
  for (const auto& [name, apply] :
       Table<Value(const Value&, const Axes&)>{{"softmax", softmax}, {"log_softmax", log_softmax}}) {
    const auto call = [apply](handle x, handle axis) {
      const Value value = to_value(x, "x");
      return apply(value, to_axes(axis, value));
    };
    ops.def(name, call, any("x"), any("axis") = -1);
  }
  for (const auto& [name, apply] :
       Table<Value(const Value&, const Axes&, double)>{{"layer_norm", layer_norm}, {"rms_norm", rms_norm}}) {
    const auto call = [apply](handle x, handle axis, handle epsilon) {
      const Value value = to_value(x, "x");
      return apply(value, to_axes(axis, value), to_real(epsilon, "epsilon"));
    };
    ops.def(name, call, any("x"), any("axis") = -1, nb::kw_only(), any("epsilon") = kEpsilon);
  }
  const auto in_groups = [](handle x, handle groups, handle epsilon) {
    return group_norm(to_value(x, "x"), to_integer(groups, "groups"), to_real(epsilon, "epsilon"));
  };
  ops.def("group_norm", in_groups, any("x"), any("groups"), nb::kw_only(), any("epsilon") = kEpsilon);
}

void bind_complex_numbers(nb::module_& ops) {
  const Table<Value(const Value&)> unary = {{"real", real},   {"imag", imag},       {"conj", conj},
                                            {"angle", angle}, {"as_real", as_real}, {"as_complex", as_complex}};
  for (const auto& [name, apply] : unary) {
    ops.def(name, [apply](handle x) { return apply(to_value(x, "x")); }, any("x"));
  }
  const auto join = [](handle x, handle y) { return complex(to_operand(x, "real"), to_operand(y, "imag")); };
  ops.def("complex", join, any("real"), any("imag"));
  const auto turn = [](handle r, handle phi) { return polar(to_operand(r, "magnitude"), to_operand(phi, "angle")); };
  ops.def("polar", turn, any("magnitude"), any("angle"));
  const Table<Value(const Value&, const std::optional<Size>&, std::int64_t)> transforms = {
      {"fft", fft}, {"ifft", ifft}, {"rfft", rfft}, {"irfft", irfft}};
  for (const auto& [name, apply] : transforms) {
    const auto call = [apply](handle x, handle n, handle axis) {
      return apply(to_value(x, "x"), n.is_none() ? std::nullopt : std::optional(to_size(n, "n")),
                   to_integer(axis, "axis"));
    };
    ops.def(name, call, any("x"), any("n") = nb::none(), any("axis") = -1);
  }
}

AxisPairs to_axis_pairs(handle value, std::string_view what) {
  if (value.is_none()) return {};
  const auto sides =
      to_list(value, what, [](handle axes, std::string_view side) { return to_list(axes, side, to_integer); });
  if (sides.size() != 2) throw Error(std::string(what) + " must hold two lists: the axes of a, and those of b");
  return {sides[0], sides[1]};
}

void bind_quantization(nb::module_& ops) {
  const auto encode = [](handle x, handle scale, handle zero_point, handle axis, handle block_size) {
    return quantize(to_value(x, "x"), to_value(scale, "scale"), to_value(zero_point, "zero_point"),
                    to_integer(axis, "axis"), to_integer(block_size, "block_size"));
  };
  ops.def("quantize", encode, any("x"), any("scale"), any("zero_point"), nb::kw_only(), any("axis") = -1,
          any("block_size") = 0);
  const auto decode = [](handle x, handle scale, handle zero_point, handle axis, handle block_size) {
    return dequantize(to_value(x, "x"), to_value(scale, "scale"),
                      zero_point.is_none() ? std::nullopt : std::optional(to_value(zero_point, "zero_point")),
                      to_integer(axis, "axis"), to_integer(block_size, "block_size"));
  };
  ops.def("dequantize", decode, any("x"), any("scale"), any("zero_point") = nb::none(), nb::kw_only(), any("axis") = -1,
          any("block_size") = 0);
  const auto take_apart = [](handle bytes, handle stored) {
    return unpack(to_value(bytes, "bytes"), dtype_named(to_text(stored, "stored")));
  };
  ops.def("unpack", take_apart, any("bytes"), any("stored"));
}

void bind_windows_and_products(nb::module_& ops) {
  const auto contract = [](handle a, handle b, handle contracted, handle batch) {
    return dot_general(to_value(a, "a"), to_value(b, "b"), to_axis_pairs(contracted, "contracted"),
                       to_axis_pairs(batch, "batch"));
  };
  ops.def("dot_general", contract, any("a"), any("b"), any("contracted"), any("batch") = nb::none());

  for (const auto& [name, apply] : Table<Value(const Value&, const Value&, const Sliding&, std::int64_t)>{
           {"conv", conv}, {"conv_transpose", conv_transpose}}) {
    const auto call = [apply](handle x, handle weights, handle strides, handle padding, handle dilations,
                              handle groups) {
      return apply(to_value(x, "x"), to_value(weights, "weights"), to_sliding(strides, padding, dilations),
                   to_integer(groups, "groups"));
    };
    ops.def(name, call, any("x"), any("weights"), nb::kw_only(), any("strides") = nb::none(),
            any("padding") = nb::none(), any("dilations") = nb::none(), any("groups") = 1);
  }
  const auto slide = [](handle x, handle kind, handle window, handle strides, handle padding, handle dilations,
                        handle ceil_mode) {
    return pool(to_value(x, "x"), to_pooling(kind), to_list(window, "window", to_size),
                to_sliding(strides, padding, dilations), to_bool(ceil_mode, "ceil_mode"));
  };
  ops.def("pool", slide, any("x"), any("kind"), any("window"), nb::kw_only(), any("strides") = nb::none(),
          any("padding") = nb::none(), any("dilations") = nb::none(), any("ceil_mode") = false);
}

void bind_training(nb::module_& ops) {
  const auto differentiate = [](handle outputs, handle cotangents, handle inputs, handle saved) {
    const auto to_pair = [](handle item, std::string_view what) {
      const std::vector<Value> pair = to_list(item, what, to_value);
      if (pair.size() != 2) throw Error(std::string(what) + " must hold a value and its saved copy");
      return std::pair(pair[0], pair[1]);
    };
    nb::list results;
    for (const Value& gradient :
         gradients(to_list(outputs, "outputs", to_value), to_list(cotangents, "cotangents", to_value),
                   to_list(inputs, "inputs", to_value), to_list(saved, "saved", to_pair))) {
      results.append(gradient);
    }
    return results;
  };
  ops.def("gradients", differentiate, any("outputs"), any("cotangents"), any("inputs"), nb::kw_only(),
          any("saved") = nb::tuple());
  ops.def("stop_gradient", [](handle x) { return stop_gradient(to_value(x, "x")); }, any("x"));
  const auto draw = [](handle key, handle shape, handle dtype) {
    return uniform(to_value(key, "key"), to_list(shape, "shape", to_size), to_dtype(dtype, "dtype"));
  };
  ops.def("uniform", draw, any("key"), any("shape"), any("dtype") = "float32");
}

}  // namespace

void bind_ops(nb::module_& module) {
  nb::module_ ops = module.def_submodule("ops");
  bind_elementwise(ops);
  bind_views(ops);
  bind_gathers(ops);
  bind_updates(ops);
  bind_reductions(ops);
  bind_normalizations(ops);
  bind_quantization(ops);
  bind_complex_numbers(ops);
  bind_windows_and_products(ops);
  bind_training(ops);
}

}  // namespace fusile::python
