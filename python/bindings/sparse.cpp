// fusile.SparseMatrix, and the functions of fusile.ops that sort.
#include "fusile/sparse.h"

#include "arguments.h"
#include "graph_arguments.h"
#include "module.h"

namespace fusile::python {
namespace {

using nb::handle;

void bind_matrix(nb::module_& module) {
  nb::class_<SparseMatrix> type(module, "SparseMatrix", "A sparse matrix in a graph that is being built.");
  const auto define_format = [&](const char* name, const char* first, decltype(SparseMatrix::csr)* make) {
    const auto call = [first, make](handle rows, handle columns, handle values, handle shape) {
      const std::vector<Size> sizes = to_list(shape, "shape", to_size);
      if (sizes.size() != 2) throw Error("shape must hold two sizes: the rows, and the columns");
      return make(to_value(rows, first), to_value(columns, "columns"), to_value(values, "values"), sizes[0], sizes[1]);
    };
    type.def_static(name, call, any(first), any("columns"), any("values"), any("shape"));
  };
  define_format("csr", "offsets", SparseMatrix::csr);
  define_format("coo", "rows", SparseMatrix::coo);
  const auto aggregate = [](const SparseMatrix& matrix, handle dense, handle reduce) {
    return matrix.matmul(to_value(dense, "dense"), to_aggregation(reduce));
  };
  const auto multiply = [](const SparseMatrix& matrix, handle other) {
    return matrix.matmul(to_value(other, "the operand"));
  };
  type.def("matmul", aggregate, any("dense"), nb::kw_only(), any("reduce") = "sum")
      .def("__matmul__", multiply, any("other"));
}

void bind_sorting(nb::module_ ops) {
  for (const auto& [name, apply] : {std::pair{"sort", &sort}, std::pair{"argsort", &argsort}}) {
    const auto call = [apply](handle x, handle axis, handle descending) {
      return apply(to_value(x, "x"), to_integer(axis, "axis"), to_bool(descending, "descending"));
    };
    ops.def(name, call, any("x"), any("axis") = -1, nb::kw_only(), any("descending") = false);
  }
  const auto search = [](handle sorted, handle values, handle right) {
    return searchsorted(to_value(sorted, "sorted"), to_value(values, "values"), to_bool(right, "right"));
  };
  ops.def("searchsorted", search, any("sorted"), any("values"), nb::kw_only(), any("right") = false);
}

}  // namespace

void bind_sparse(nb::module_& module) {
  bind_matrix(module);
  bind_sorting(nb::borrow<nb::module_>(module.attr("ops")));
}

}  // namespace fusile::python
