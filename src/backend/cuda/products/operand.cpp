#include "backend/cuda/products/operand.h"

#include <algorithm>
#include <array>

#include "backend/cuda/dialect.h"
#include "backend/gpu/costs/access.h"
#include "nest/operands.h"
#include "support/text.h"

namespace fusile::cuda {
namespace {

/// The terms behind a load: its guard and its positions, with all that they need.
std::vector<TermId> terms_behind(const Nest& nest, TermId id) {
  const std::vector<bool> needed = needed_terms(nest, std::array{id});
  std::vector<TermId> ids;
  for (TermId other = 0; other < id; ++other) {
    if (needed[other]) ids.push_back(other);
  }
  return ids;
}

double skipped_sectors_of(const Task& task, const Term& load, int axis) {
  // A whole line of the cache comes with an element, but no more.
  constexpr double kMostSkipped = kLineBytes / kSectorBytes;
  std::vector<i64> point(kMaxIndices);
  const i64 origin = evaluate(load.index, task.typical_sizes, point);
  point[axis] = 1;
  const i64 step = std::abs(evaluate(load.index, task.typical_sizes, point) - origin);
  return step <= 1 ? 0 : std::min(static_cast<double>(bytes_of(load.dtype, step)) / kSectorBytes, kMostSkipped);
}

/// Moves to the start of a side's `panel`, where each has `width` points.
void enter_side(Scope& scope, const Side& side, ScheduleIndex id, int panel = 0, int width = 1) {
  // Past the last row or column any value will do.
  const Side::Beyond beyond = panel > 0 ? Side::Beyond::Clamp : Side::Beyond::Flag;
  scope.bind(side.axes, side.enter(scope, id, std::to_string(panel), width, beyond).index * width);
}

void write_patches_fill(const Scope& scope, const Operand& operand, const Side& outer, const Side& depth,
                        std::string_view tile, std::string_view map) {
  const Side& along = operand.along_depth ? depth : outer;
  Scope pixel = scope;
  enter_side(pixel, operand.along_depth ? outer : depth, operand.along_depth ? Row : Depth);
  const int width = panel_elements(operand.dtype);
  for (int panel = 0; panel * width < along.size; ++panel) {
    Scope inside = pixel;
    enter_side(inside, along, operand.along_depth ? Depth : Row, panel, width);
    std::vector<std::string> places;
    places.reserve(operand.view.coordinates.size() + operand.view.taps.size());
    for (const auto& coordinate : operand.view.coordinates)
      places.push_back(inside.index(coordinate.value_or(0), DType::Int32));
    for (const Expr& tap : operand.view.taps) places.push_back(inside.index(tap, DType::Int32));
    scope.code().line("slot.load_patches({}, {}, {}, {});", tile, panel, map, join(places));
  }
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
                     const std::vector<int>& depth, Transfer cheapest, bool steps_by_panels) {
  const Nest& nest = task.nest;
  Operand operand{.term = operand_of(nest, product, side), .dtype = multiplied_type(nest, product, side)};
  const Work read = reading(operand.term, operand.dtype);
  const int unit = kVectorBytes / static_cast<int>(bytes_of(operand.dtype));
  // The padding of such lines keeps no more bytes aligned.
  const Walk along_outer = plan_walk(nest, outer, read, std::min(unit, kUnitElements));
  const Walk along_depth = plan_walk(nest, depth, read, unit);
  const int contiguous = contiguous_axis(task, set_of(outer) | product.bound, read);
  // wgmma transposes only 16-bit elements.
  operand.rounds = steps_by_panels && product.tf32;
  operand.along_depth = operand.rounds || (side == 1 ? product.quantized : nest.has_ragged_rows()) || contiguous < 0 ||
                        contains(product.bound, index_bit(contiguous));
  // A ragged depth begins anywhere, so no vector lies along it.
  if (nest.has_ragged_depth()) operand.along_depth = false;
  operand.walk = operand.along_depth ? along_depth : along_outer;

  const std::vector<TermId> terms = terms_behind(nest, operand.term);
  // Otherwise the wide access that the walk has found may be another than the operand's own.
  const bool is_only_access = std::ranges::none_of(terms, [&](TermId id) {
    return nest.terms[id].kind == TermKind::Load && (nest.terms[id].free & set_of(operand.walk.axes)) != 0;
  });
  operand.read_only = is_read_only(task, operand.term);

  for (TermId id = 0; id <= operand.term && !operand.walk.axes.empty(); ++id) {
    if (nest.terms[id].kind == TermKind::Load && (id == operand.term || std::ranges::binary_search(terms, id))) {
      operand.skipped_sectors += skipped_sectors_of(task, nest.terms[id], operand.walk.axes.back());
      operand.is_guarded |= !nest.terms[id].operands.empty();
    }
  }
  if (!is_copied(nest, product, side)) return operand;
  const Term& load = nest.terms[operand.term];
  const TileAxes tile{outer, depth, operand.along_depth, steps_by_panels};
  auto view = cheapest == Transfer::Tma ? view_for_tma(nest, load, tile) : std::nullopt;
  if (view && (view->is_matrix() || !nest.has_ragged_depth())) {
    operand.transfer = Transfer::Tma;
    operand.view = *std::move(view);
  } else if (operand.walk.width >= (steps_by_panels ? 2 : unit) && is_only_access && !operand.rounds) {
    operand.transfer = Transfer::CpAsync;
    std::ranges::copy_if(nest.dependencies(load), std::back_inserter(operand.line_positions), [&](TermId id) {
      return operand.along_depth && nest.terms[id].kind == TermKind::Position &&
             (nest.terms[id].free & product.bound) == 0;
    });
  }
  return operand;
}

void write_read(Scope scope, const Operand& operand, const Side& outer, const Side& depth,
                const std::map<TermId, std::string>& given) {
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
    // Behind a branch, the compiler would work out where a patch lies anew in every step.
    const auto is_load = [&](TermId id) { return scope.nest().terms[id].kind == TermKind::Load; };
    const bool is_patch = !term.operands.empty() || outer.axes.size() > 1;
    const bool joins_guard = is_patch && std::ranges::none_of(terms_behind(scope.nest(), operand.term), is_load);
    const std::string& is_beyond = at_depth.is_beyond;
    if (!is_beyond.empty() && !joins_guard) code.line("if ({}) return UnitSource{{{}, false}};", is_beyond, buffer);
    scope.bind(operand.walk.axes, step * width);
    for (const auto& [id, value] : given) scope.give(id, value);
    const std::string place = scope.index(term.index);
    std::vector<std::string> conditions;
    if (!term.operands.empty()) conditions.push_back(scope.value(term.operands.front()));
    if (!is_beyond.empty() && joins_guard) conditions.push_back(fmt::format("!({})", is_beyond));
    code.line("return UnitSource{{&{}[{}], {}}};", buffer, place,
              conditions.empty() ? "true" : join(conditions, " && "));
  } else {
    code.line("{} lanes{{}};", vector_type(dialect().type(operand.dtype), width));
    if (!at_depth.is_beyond.empty()) code.line("if ({}) return lanes;", at_depth.is_beyond);
    write_step(scope, operand.walk, step, reading(operand.term, operand.dtype));
    code.line("return {};", operand.rounds ? "in_tf32(lanes)" : "lanes");
  }
}

void write_fill(const Scope& scope, const Operand& operand, const Side& outer, const Side& depth, std::string_view tile,
                int threads, std::string_view thread, const std::map<TermId, std::string>& given) {
  Code& code = scope.code();
  const bool is_copy = operand.transfer == Transfer::CpAsync;
  const bool copies_units = is_copy && bytes_of(operand.dtype, operand.walk.width) == kVectorBytes;
  code.open("{}.{}<{}{}>({}, [&](i32 line, i32 vector)", tile, is_copy ? "copy" : "compute", threads,
            copies_units ? "" : fmt::format(", {}", operand.walk.width), thread);
  write_read(scope, operand, outer, depth, given);
  code.close(");");
}

std::map<TermId, std::string> write_line_positions(Scope scope, const Operand& operand, const Side& outer, int threads,
                                                   std::string_view thread) {
  if (operand.line_positions.empty()) return {};
  // As `SwizzledTile::copy` deals out the lines of one panel.
  constexpr int kUnitsOfLine = kPanelLineBytes / kVectorBytes;
  const int lines_at_once = threads / kUnitsOfLine;
  const int turns = outer.size / lines_at_once;
  Code& code = scope.code();
  std::map<TermId, std::string> arrays;
  for (const TermId id : operand.line_positions) {
    arrays[id] = scope.declare_variable({index_type(scope.nest().terms[id].index)}, "positions", {turns});
  }
  code.line("await_inputs();");
  code.line("#pragma unroll");
  code.open("for (i32 turn = 0; turn < {}; ++turn)", turns);
  const std::string line = fmt::format("{} / {} + turn * {}", thread, kUnitsOfLine, lines_at_once);
  scope.bind(outer.axes, outer.enter(scope, Row, line, 1, Side::Beyond::Clamp).index);
  for (auto& [id, array] : arrays) {
    code.line("{}[turn] = {};", array, scope.value(id));
    array = fmt::format("i64({}[u32(line) / {}])", array, lines_at_once);
  }
  code.close();
  return arrays;
}

std::string write_tma_fill(const Task& task, Scope scope, const Operand& operand, const Side& outer, const Side& depth,
                           std::string_view tile, bool with_partner, int run) {
  const Side& along = operand.along_depth ? depth : outer;
  const Side& across = operand.along_depth ? outer : depth;
  const TensorView view = run > 0               ? with_runs_of_columns(operand.view, run).value()
                          : depth.begin.empty() ? operand.view
                                                : with_movable_start(operand.view);
  const int group = std::max(kLanesInRow * run, 1);
  const int box = (with_partner ? across.size / 2 : across.size) / group;
  const std::size_t of_lines = run > 0 ? view.map.axes.size() - 1 : 1;
  std::string name = tensor_map_name(machine_of(task).tensor_maps().size());
  TensorMap& map = machine_of(task).tensor_maps().emplace_back(view.map);
  map.axes[0].box = panel_elements(operand.dtype);
  map.axes[of_lines].box = box;

  if (map.is_im2col) {
    write_patches_fill(scope, operand, outer, depth, tile, name);
    return name;
  }
  const auto& places = view.coordinates;
  if (places[operand.along_depth ? 0 : 1]) enter_side(scope, depth, Depth, 0, panel_elements(operand.dtype));
  std::vector<std::string> coordinates{along.first, across.first};
  coordinates.resize(places.size());
  for (std::size_t axis = 0; axis < places.size(); ++axis) {
    if (const std::optional<Expr>& place = places[axis]) coordinates[axis] = scope.index(*place, DType::Int32);
  }
  if (!depth.begin.empty()) {
    coordinates[1] += " - " + depth.begin;
    coordinates[2] = depth.begin;
  }
  if (run > 0) coordinates[of_lines] += fmt::format(" + {} / {}", across.first, group);
  if (with_partner) coordinates[of_lines] += fmt::format(" + i32(blockIdx.x % 2) * {}", box);
  scope.code().line("slot.{}({}, {}, {});", with_partner ? "load_with_partner" : "load", tile, name, join(coordinates));
  return name;
}

}  // namespace fusile::cuda
