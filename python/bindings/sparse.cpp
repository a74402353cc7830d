// fusile.SparseMatrix and fusile.SparseTensor.
#include <nanobind/stl/vector.h>

#include "tensor_arguments.h"

namespace fusile::python {
namespace {

using nb::handle;

/// `X` is the type of its parts.
template <typename Matrix, typename X>
void bind_matrix(nb::class_<Matrix>& type) {
  const auto define_format = [&](const char* name, const char* first, decltype(Matrix::csr)* make) {
    const auto call = [first, make](handle rows, handle columns, handle values, handle shape) {
      const auto sizes = from_python<ShapeOf<X>>(shape, "shape");
      if (sizes.size() != 2) throw Error("shape must hold two sizes: the rows, and the columns");
      return make(from_python<X>(rows, first), from_python<X>(columns, "columns"), from_python<X>(values, "values"),
                  sizes[0], sizes[1]);
    };
    type.def_static(name, call, any(first), any("columns"), any("values"), any("shape"));
  };
  define_format("csr", "offsets", Matrix::csr);
  define_format("coo", "rows", Matrix::coo);
  const auto aggregate = [](const Matrix& matrix, handle dense, handle reduce) {
    return matrix.matmul(from_python<X>(dense, "dense"), to_aggregation(reduce));
  };
  const auto multiply = [](const Matrix& matrix, handle other) {
    return matrix.matmul(from_python<X>(other, "the operand"));
  };
  type.def("matmul", aggregate, any("dense"), nb::kw_only(), any("reduce") = "sum")
      .def("__matmul__", multiply, any("other"));
}

}  // namespace

void bind_sparse(nb::module_& module, nb::module_& tensors) {
  nb::class_<SparseMatrix> built(module, "SparseMatrix", "A sparse matrix in a graph that is being built.");
  bind_matrix<SparseMatrix, Value>(built);
  nb::class_<SparseTensor> lazy(tensors, "SparseTensor", "A sparse matrix whose parts are tensors.");
  bind_matrix<SparseTensor, Tensor>(lazy);
  lazy.def_prop_ro("shape", [](const SparseTensor& matrix) { return nb::tuple(nb::cast(matrix.shape())); });
}

}  // namespace fusile::python
