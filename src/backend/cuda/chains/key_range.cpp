#include "backend/cuda/chains/key_range.h"

#include <algorithm>

#include "backend/cuda/dialect.h"

namespace fusile::cuda {
namespace {

// With fewer tiles, looking for masked ones takes longer than they do.
constexpr double kFewestTilesToSkip = 3;

void write_mask_scan(Scope scope, const KeyMask& found, const KeyTiles& tiles) {
  const Nest& nest = scope.nest();
  Code& code = scope.code();
  const Term& term = nest.terms[found.mask.term];
  const DType dtype = term.dtype == DType::Bool ? DType::UInt8 : DType::Float32;
  const Work work{.outputs = {{found.mask.term, {"lanes", dtype}}}};
  const Walk walk = plan_walk(nest, tiles.keys.axes, work, found.is_monotonic ? 1 : kVectorBytes);
  code.open("range = MaskScan<{}, {}, {}, {}, {}>::narrow(range, {}, [&](i32 line, i32 vector)", tiles.threads,
            (term.free & nest.rows) != 0 ? tiles.rows.size : 1, tiles.keys.size, found.is_monotonic ? 0 : walk.width,
            found.is_finite, tiles.scratch);
  const Expr step = enter_clamped(scope, tiles.rows, {tiles.keys.axes, tiles.keys.size, "0"}, walk.width);
  code.line("{} lanes;", vector_type(dialect().type(dtype), walk.width));
  write_step(scope, walk, step, work);
  code.line("bool matters = false;");
  const std::string test = found.mask.matters == Mask::Matters::WhereTrue ? "value != 0"
                           : found.mask.matters == Mask::Matters::WhereFalse
                               ? "value == 0"
                               : fmt::format("!(value <= {}f)", kAbsorbingAddend);
  code.line("for (const auto value : lanes.lanes) matters |= {};", test);
  code.line("return matters;");
  code.close(");");
}

}  // namespace

void write_key_range(const Task& task, Scope& scope, const ChainPass& pass, const KeyTiles& tiles) {
  const Expr count = ceil_div(tiles.keys.points(task.nest), tiles.keys.size);
  scope.code().line("TileRange range{{0, {}}};", scope.index(count, DType::Int32));
  if (task.typical(count) < kFewestTilesToSkip * tiles.split) return;
  // Those that are quick to search leave less for the others.
  std::vector<KeyMask> masks = pass.masks;
  std::ranges::stable_partition(masks, &KeyMask::is_monotonic);
  for (const KeyMask& mask : masks) write_mask_scan(scope, mask, tiles);
  if (pass.needs_a_tile && !masks.empty()) scope.code().line("if (range.is_empty()) range = {{0, 1}};");
}

}  // namespace fusile::cuda
