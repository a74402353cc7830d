// The parts of fusile._core. python/fusile/_core.pyi declares the same names to type checkers.
#pragma once

#include "text.h"

namespace fusile::python {

void bind_reports(nb::module_& module);
void bind_device_array(nb::module_& module);
void bind_model(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_control_flow(nb::module_& module);
void bind_sparse(nb::module_& module);

/// Lets other Python threads run during `work`, which must touch no Python object.
template <typename Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

}  // namespace fusile::python
