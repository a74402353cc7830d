#include "backend/cuda/products/operand.h"

#include <algorithm>
#include <array>

#include "backend/cuda/dialect.h"
#include "nest/operands.h"
#include "support/text.h"

namespace fusile::cuda {
namespace {

// Coordinates have 32 bits and a sign, and a tile may reach beyond the end.
constexpr i64 kLongestMappedAxis = i64{1} << 30U;
constexpr int kPanelLineBytes = 128;
constexpr std::size_t kMostMappedBatchAxes = 3;

/// The terms behind a load: its guard and its positions, with all that they need.
std::vector<TermId> terms_behind(const Nest& nest, TermId id) {
  const std::vector<bool> needed = needed_terms(nest, std::array{id});
  std::vector<TermId> ids;
  for (TermId other = 0; other < id; ++other) {
    if (needed[other]) ids.push_back(other);
  }
  return ids;
}

/// The axis of a tensor map that `axes` form together, if their steps in `offset` allow that. It takes them out of
/// `offset`.
std::optional<TensorMap::Axis> map_axis(const Nest& nest, Expr& offset, std::span<const int> axes) {
  const std::optional<Expr> stride = axes.empty() ? std::nullopt : nest.stride(offset, axes.back());
  if (!stride || *stride == 0 || stride->bounds().min < 0) return std::nullopt;
  Expr extent = 1;
  for (std::size_t n = axes.size(); n-- > 0;) {
    offset = offset - (nest.variable(axes[n]) * *stride * extent);
    extent = extent * nest.variables[axes[n]].extent;
  }
  if (extent.bounds().max > kLongestMappedAxis) return std::nullopt;
  return TensorMap::Axis{.extent = extent, .stride = *stride};
}

bool plan_map(const Nest& nest, Operand& operand, std::span<const int> along, std::span<const int> across) {
  const Term& load = nest.terms[operand.term];
  if (!nest.dependencies(load).empty()) return false;
  TensorMap map{.buffer = load.tensor, .offset = load.index, .swizzle_bytes = kPanelLineBytes};
  const std::vector<int> batch = ids_in(nest.batch & load.free);
  std::vector<std::span<const int>> groups{along, across};
  for (const int& axis : batch) groups.emplace_back(&axis, 1);
  for (const std::span<const int> axes : groups) {
    const auto axis = map_axis(nest, map.offset, axes);
    if (!axis || !(map.axes.empty() ? axis->stride == 1 : exact_div(axis->stride, kUnitElements).has_value())) {
      return false;
    }
    map.axes.push_back(*axis);
  }
  if (batch.size() > kMostMappedBatchAxes || map.offset.indices() != 0 || map.offset.bounds().min < 0 ||
      !exact_div(map.offset, kUnitElements)) {
    return false;
  }
  // The device code knows maps of two axes and of five.
  if (!batch.empty()) map.axes.resize(2 + kMostMappedBatchAxes, {.extent = 1, .stride = kUnitElements});
  operand.map = std::move(map);
  operand.mapped_batch = batch;
  return true;
}

}  // namespace

std::string Operand::tile_type(int outer, int depth) const {
  return fmt::format("SwizzledTile<{}, {}, {}, {}>", dialect().type(dtype), outer, depth, along_depth);
}

int Operand::tile_bytes(int outer, int depth) const {
  const auto line_bytes = static_cast<int>(bytes_of(dtype, along_depth ? depth : outer));
  const int panels = (line_bytes + kPanelLineBytes - 1) / kPanelLineBytes;
  return panels * (along_depth ? outer : depth) * kPanelLineBytes;
}

Operand plan_operand(const Task& task, const Term& product, int side, const std::vector<int>& outer,
                     const std::vector<int>& depth, Transfer cheapest) {
  const Nest& nest = task.nest;
  Operand operand{.term = operand_of(nest, product, side), .dtype = multiplied_type(nest, product, side)};
  const Work read = reading(operand.term, operand.dtype);
  const int unit = kVectorBytes / static_cast<int>(bytes_of(operand.dtype));
  // The padding of such lines keeps no more bytes aligned.
  const Walk along_outer = plan_walk(nest, outer, read, std::min(unit, kUnitElements));
  const Walk along_depth = plan_walk(nest, depth, read, unit);
  const int contiguous = contiguous_axis(task, set_of(outer) | product.bound, read);
  operand.along_depth = (side == 1 ? product.quantized : nest.ragged.has_value()) || contiguous < 0 ||
                        contains(product.bound, index_bit(contiguous));
  operand.walk = operand.along_depth ? along_depth : along_outer;

  const std::vector<TermId> terms = terms_behind(nest, operand.term);
  // Otherwise the wide access that the walk has found may be another than the operand's own.
  const bool is_only_access = std::ranges::none_of(terms, [&](TermId id) {
    return nest.terms[id].kind == TermKind::Load && (nest.terms[id].free & set_of(operand.walk.axes)) != 0;
  });
  operand.read_only = is_read_only(task, operand.term);

  if (!is_copied(nest, product, side)) return operand;
  if (cheapest == Transfer::Tma && plan_map(nest, operand, operand.walk.axes, operand.along_depth ? outer : depth)) {
    operand.transfer = Transfer::Tma;
  } else if (operand.walk.width == unit && is_only_access) {
    operand.transfer = Transfer::CpAsync;
  }
  return operand;
}

void write_read(Scope scope, const Operand& operand, const Side& outer, const Side& depth) {
  Code& code = scope.code();
  const Term& term = scope.nest().terms[operand.term];
  const int width = operand.walk.width;
  // Past the last row or column any value will do, since its results are dropped.
  const Side::Entry at_outer = outer.enter(scope, Row, operand.along_depth ? "line" : "vector",
                                           operand.along_depth ? 1 : width, Side::Beyond::Clamp);
  const Side::Entry at_depth = depth.enter(scope, Depth, operand.along_depth ? "vector" : "line",
                                           operand.along_depth ? width : 1, Side::Beyond::Flag);
  const Expr& step = (operand.along_depth ? at_depth : at_outer).index;
  scope.bind((operand.along_depth ? outer : depth).axes, (operand.along_depth ? at_outer : at_depth).index);
  if (operand.transfer == Transfer::CpAsync) {
    const std::string buffer = buffer_name(term.tensor);
    if (!at_depth.is_beyond.empty()) code.line("if ({}) return UnitSource{{{}, false}};", at_depth.is_beyond, buffer);
    scope.bind(operand.walk.axes, step * width);
    code.line("return UnitSource{{&{}[{}], {}}};", buffer, scope.index(term.index),
              term.operands.empty() ? "true" : scope.value(term.operands.front()));
  } else {
    code.line("{} lanes{{}};", vector_type(dialect().type(operand.dtype), width));
    if (!at_depth.is_beyond.empty()) code.line("if ({}) return lanes;", at_depth.is_beyond);
    write_step(scope, operand.walk, step, reading(operand.term, operand.dtype));
    code.line("return lanes;");
  }
}

void write_fill(const Scope& scope, const Operand& operand, const Side& outer, const Side& depth, std::string_view tile,
                int threads, std::string_view thread) {
  Code& code = scope.code();
  code.open("{}.{}({}, [&](i32 line, i32 vector)", tile,
            operand.transfer == Transfer::CpAsync ? fmt::format("copy<{}>", threads)
                                                  : fmt::format("compute<{}, {}>", threads, operand.walk.width),
            thread);
  write_read(scope, operand, outer, depth);
  code.close(");");
}

std::string write_tma_fill(const Task& task, Scope scope, const Operand& operand, const Side& outer, const Side& depth,
                           std::string_view tile, bool with_partner) {
  const Side& along = operand.along_depth ? depth : outer;
  const Side& across = operand.along_depth ? outer : depth;
  std::string name = tensor_map_name(machine_of(task).tensor_maps().size());
  TensorMap& map = machine_of(task).tensor_maps().emplace_back(operand.map);
  map.axes[0].box = kPanelElements;
  map.axes[1].box = with_partner ? across.size / 2 : across.size;

  std::vector<std::string> coordinates{along.first, across.first};
  for (const int axis : operand.mapped_batch)
    coordinates.push_back(scope.index(task.nest.variable(axis), DType::Int32));
  coordinates.resize(map.axes.size(), "0");
  scope.code().line("slot.{}({}, {}, {});", with_partner ? "load_with_partner" : "load", tile, name, join(coordinates));
  return name;
}

}  // namespace fusile::cuda
