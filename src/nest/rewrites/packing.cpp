#include "nest/rewrites/packing.h"

#include "nest/nest_builder.h"
#include "nest/operands.h"

namespace fusile {
namespace {

// Each column starts at a multiple of this, as vector loads and TMA need.
constexpr i64 kColumnAlignment = 16;

PackedOperand pack_panels(const Nest& nest, const Term& product, int panel_width, int tensor) {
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
          .load = {.kind = TermKind::Load,
                   .dtype = product.dtype,
                   .index = offset_of(floor_div(flat_column, panel_width), mod(flat_column, panel_width)),
                   .tensor = tensor}};
}

std::optional<PackedOperand> pack_columns(const Nest& nest, const Term& product, int tensor) {
  const DType dtype = multiplied_type(nest, product, 1);
  const IndexSet columns = product.free & ~nest.outer();
  const i64 unit = kColumnAlignment / static_cast<i64>(bytes_of(dtype));
  const Expr pitch = ceil_div(nest.extent(product.bound), unit) * unit;
  const Expr column = (nest.flat_index(nest.batch) * nest.extent(columns)) + nest.flat_index(columns);
  const Expr offset = (column * pitch) + nest.flat_index(product.bound);

  const Term& source = nest.terms[operand_of(nest, product, 1)];
  if (source.kind == TermKind::Load && source.dtype == dtype && source.operands.empty() && source.index == offset) {
    return std::nullopt;
  }
  const IndexSet axes = nest.batch | columns | product.bound;
  Nest packer = nest;
  packer.batch = 0;
  packer.rows = axes;
  packer.terms.push_back({.kind = TermKind::Apply, .dtype = dtype, .operands = {product.operands[1]}, .op = Op::Cast});
  packer.stores = {{.tensor = tensor, .offset = offset, .value = static_cast<TermId>(nest.terms.size()), .axes = axes}};
  return PackedOperand{.packer = remap(packer, VariableMap::identity(packer)),
                       .elements = nest.extent(nest.batch | columns) * pitch,
                       .load = {.kind = TermKind::Load, .dtype = dtype, .index = offset, .tensor = tensor}};
}

}  // namespace

std::optional<PackedOperand> pack_right_operand(const Nest& nest, const Term& product, const Target& target,
                                                int tensor) {
  if (target.packing == Packing::Columns) return pack_columns(nest, product, tensor);
  return pack_panels(nest, product, target.panel_width(product.dtype), tensor);
}

}  // namespace fusile
