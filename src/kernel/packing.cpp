#include "kernel/packing.h"

#include "fusion/nest_builder.h"

namespace fusile {

PackedOperand pack_right_operand(const Nest& nest, const Term& product, int panel_width, int tensor) {
  const IndexSet columns = product.free & ~nest.outer();
  const Expr panels = ceil_div(nest.extent(columns), panel_width);
  const auto offset_of = [&](const Expr& panel, const Expr& lane) {
    const Expr stream = (nest.flat_index(nest.batch) * panels) + panel;
    return (((stream * nest.extent(product.bound)) + nest.flat_index(product.bound)) * panel_width) + lane;
  };

  VariableMap map = VariableMap::identity(nest);
  const auto panel_axis = static_cast<int>(map.variables.size());
  const int lane_axis = panel_axis + 1;
  map.variables.push_back({.extent = panels});
  map.variables.push_back({.extent = panel_width});
  const Expr panel = Expr::index(panel_axis, panels);
  const Expr lane = Expr::index(lane_axis, panel_width);

  const std::vector<int> column_axes = ids_in(columns);
  std::vector<Expr> extents;
  extents.reserve(column_axes.size());
  for (const int axis : column_axes) extents.push_back(nest.variables[axis].extent);
  const std::vector<Expr> column = unflatten(min((panel * panel_width) + lane, nest.extent(columns) - 1), extents);
  for (std::size_t i = 0; i < column_axes.size(); ++i) map.values[column_axes[i]] = column[i];

  Nest operand = nest;
  operand.stores = {{.tensor = tensor, .value = product.operands[1]}};
  Nest packer = remap(operand, map);
  packer.batch = 0;
  packer.rows = nest.batch | product.bound | panel.indices() | lane.indices();
  packer.stores.front().offset = offset_of(panel, lane);
  packer.stores.front().axes = packer.rows;

  const Expr flat_column = nest.flat_index(columns);
  return {.packer = std::move(packer),
          .elements = nest.extent(nest.batch | product.bound) * panels * panel_width,
          .offset = offset_of(floor_div(flat_column, panel_width), mod(flat_column, panel_width))};
}

}  // namespace fusile
