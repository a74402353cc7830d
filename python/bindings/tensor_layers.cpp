// The layers, losses and sparse matrices on tensors.
#include <nanobind/stl/vector.h>

#include "tensor_arguments.h"

namespace fusile::python {
namespace {

using nb::handle;
using Integer = std::int64_t;
using MaybeTensor = std::optional<Tensor>;

constexpr double kEpsilon = 1e-5;

/// One int serves all spatial axes.
nb::object for_each_axis(handle value, Integer count) {
  return is_size(value) ? nb::make_tuple(value) * nb::int_(count) : nb::borrow(value);
}

Sliding sliding_of(Integer count, handle strides, handle padding, handle dilations) {
  return to_sliding(for_each_axis(strides, count), for_each_axis(padding, count), for_each_axis(dilations, count));
}

template <Tensor (*kApply)(const Tensor&, const Tensor&, const Sliding&, Integer)>
Tensor convolve(const Tensor& x, const Tensor& weights, handle strides, handle padding, handle dilations,
                Integer groups) {
  return kApply(x, weights, sliding_of(x.ndim() - 2, strides, padding, dilations), groups);
}

Tensor pool_windows(const Tensor& x, handle kind, handle window, handle strides, handle padding, handle dilations,
                    bool ceil_mode) {
  const Extents sizes = to_extents(for_each_axis(window, std::max<Integer>(x.ndim() - 2, 1)), "window");
  return pool(x, to_pooling(kind), sizes, sliding_of(std::ssize(sizes), strides, padding, dilations), ceil_mode);
}

Tensor resample(const Tensor& x, const Extents& sizes, handle method, bool align_corners) {
  const auto how = to_choice<Resampling>(
      method, "method",
      {{"nearest", Resampling::Nearest}, {"linear", Resampling::Linear}, {"cubic", Resampling::Cubic}});
  return resize(x, sizes, how, align_corners);
}

Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values, const MaybeTensor& mask, bool causal,
              std::optional<double> scale, double dropout, const MaybeTensor& key) {
  return attention(queries, keys, values, {mask, causal, scale, dropout, key});
}

void bind_sparse_tensor(nb::module_& module) {
  nb::class_<SparseTensor> type(module, "SparseTensor", "A sparse matrix whose parts are tensors.");
  const auto define_format = [&](const char* name, const char* first, decltype(SparseTensor::csr)* make) {
    const auto call = [first, make](handle rows, handle columns, handle values, handle shape) {
      const Extents sizes = to_extents(shape, "shape");
      if (sizes.size() != 2) throw Error("shape must hold two sizes: the rows, and the columns");
      return make(to_tensor(rows, first), to_tensor(columns, "columns"), to_tensor(values, "values"), sizes[0],
                  sizes[1]);
    };
    type.def_static(name, call, any(first), any("columns"), any("values"), any("shape"));
  };
  define_format("csr", "offsets", SparseTensor::csr);
  define_format("coo", "rows", SparseTensor::coo);
  const auto aggregate = [](const SparseTensor& matrix, handle dense, handle reduce) {
    return matrix.matmul(to_tensor(dense, "dense"), to_aggregation(reduce));
  };
  type.def_prop_ro("shape", [](const SparseTensor& matrix) { return nb::tuple(nb::cast(matrix.shape())); })
      .def("matmul", aggregate, any("dense"), nb::kw_only(), any("reduce") = "sum")
      .def(
          "__matmul__",
          [](const SparseTensor& matrix, handle other) { return matrix.matmul(to_tensor(other, "the operand")); },
          any("other"));
}

}  // namespace

void bind_tensor_layers(nb::module_& module) {
  const auto optional = [](const char* name) { return any(name) = nb::none(); };
  define_on_x(module, "relu", relu);
  define_on_x(module, "sigmoid", sigmoid);
  define_on_x(module, "silu", silu);
  define_on_x(module, "softplus", softplus);
  define_on_x(module, "gelu", gelu, any("approximate") = false);
  define_on_x(module, "dropout", dropout, any("rate"), any("key"));
  define_on_x(module, "softmax", softmax, any("axis") = -1);
  define_on_x(module, "log_softmax", log_softmax, any("axis") = -1);
  define_on_x(module, "layer_norm", layer_norm, any("axis") = -1, any("epsilon") = kEpsilon);
  define_on_x(module, "rms_norm", rms_norm, any("axis") = -1, any("epsilon") = kEpsilon);
  define_on_x(module, "group_norm", group_norm, any("groups"), any("epsilon") = kEpsilon);
  define_on_x(module, "batch_norm", batch_norm, any("epsilon") = kEpsilon);
  define(module, "attention", attend, any("queries"), any("keys"), any("values"), optional("mask"),
         any("causal") = false, optional("scale"), any("dropout") = 0, optional("key"));
  for (const auto& [name, apply] :
       {std::pair{"conv", &convolve<conv>}, std::pair{"conv_transpose", &convolve<conv_transpose>}}) {
    define_on_x(module, name, apply, any("weights"), optional("strides"), optional("padding"), optional("dilations"),
                any("groups") = 1);
  }
  define_on_x(module, "pool", pool_windows, any("kind"), any("window"), optional("strides"), optional("padding"),
              optional("dilations"), any("ceil_mode") = false);
  define_on_x(module, "resize", resample, any("sizes"), any("method") = "linear", any("align_corners") = false);
  define_on_x(module, "quantize", quantize, any("scale"), any("zero_point"), any("axis") = -1, any("block_size") = 0);
  define_on_x(module, "dequantize", dequantize, any("scale"), optional("zero_point"), any("axis") = -1,
              any("block_size") = 0);
  define(module, "cross_entropy", cross_entropy, any("logits"), any("labels"));
  define(module, "binary_cross_entropy", binary_cross_entropy, any("logits"), any("labels"));
  define(module, "squared_error", squared_error, any("predictions"), any("targets"));
  define(module, "huber_loss", huber_loss, any("predictions"), any("targets"), any("delta") = 1);
  bind_sparse_tensor(module);
}

}  // namespace fusile::python
