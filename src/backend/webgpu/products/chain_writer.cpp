#include "backend/webgpu/products/chain_writer.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/webgpu/dialect.h"
#include "nest/axis_roles.h"

namespace fusile::webgpu {
namespace {

constexpr int kAcross = kThreads / ChainWriter::kAlong;
// For joining the rows' maxima, and for the vote on a tile.
constexpr int kOtherBytes = (kThreads * sizeof(float)) + kVectorBytes;
// Of a thread, in vectors.
constexpr int kMostSums = 16;
// With fewer tiles, looking for masked ones takes longer than they do.
constexpr double kFewestTilesToSkip = 3;

int quads_of(const Nest& nest, IndexSet columns, IndexSet keys) {
  if (columns == keys) return 1;
  return static_cast<int>(
      std::bit_ceil<std::uint64_t>(ceil_divide(nest.extent(columns).bounds().max, ChainWriter::kKeys)));
}

/// The lines of a thread that fit, from the most that leave no multiprocessor idle.
std::vector<int> rank_lines(const Task& task, IndexSet keys, i64 room) {
  const Nest& nest = task.nest;
  int sums = 0;
  int widest = 1;
  int widest_kept = 1;
  for (const Term& product : nest.terms) {
    if (product.kind != TermKind::Contract) continue;
    const int quads = quads_of(nest, product.free & ~nest.outer(), keys);
    sums += quads;
    widest = std::max(widest, quads);
    if (holds_loop(nest, product.operands[0])) widest_kept = std::max(widest_kept, quads_of(nest, product.bound, keys));
  }
  std::vector<int> ranked;
  for (const int lines : {4, 2}) {
    const i64 vectors = vectors_of_tile(kAcross * lines, widest_kept * ChainWriter::kKeys) +
                        vectors_of_tile(widest * ChainWriter::kKeys, 2 * kQuad);
    if (vectors <= room && lines * sums <= kMostSums) ranked.push_back(lines);
  }
  ranked.push_back(1);
  const auto fills_device = [&](int lines) {
    const double tiles = task.points(nest.rows) / (kAcross * lines);
    return lines == 1 || (tiles > 0.5 && task.points(nest.batch) * std::ceil(tiles) >= task.target.workers);
  };
  std::ranges::stable_partition(ranked, fills_device);
  return ranked;
}

int choose_lines(const Task& task, Part& part, IndexSet keys, i64 room) {
  const std::vector<int> ranked = rank_lines(task, keys, room);
  const int lines = ranked[task.kernel.schedule % ranked.size()];
  part.kind = PartKind::Chain;
  part.schedules = static_cast<int>(ranked.size());
  part.blocks = task.nest.extent(task.nest.batch) * ceil_div(task.nest.extent(task.nest.rows), kAcross * lines);
  return lines;
}

std::string where_it_matters(const Mask& mask, const std::string& values) {
  switch (mask.matters) {
    case Mask::Matters::WhereTrue: return values;
    case Mask::Matters::WhereFalse: return "!" + values;
    case Mask::Matters::WhereAboveAbsorbing: return fmt::format("!({} <= vec4({}f))", values, kAbsorbingAddend);
  }
  FUSILE_UNREACHABLE();
}

}  // namespace

ChainWriter::ChainWriter(const Task& task, Part& part, IndexSet keys, std::string_view title)
    : task_(task),
      part_(part),
      keys_(keys),
      room_((abilities_of(task).workgroup_bytes - kOtherBytes) / kVectorBytes),
      lines_(choose_lines(task, part, keys, room_)),
      top_(task, part) {
  const Nest& nest = task.nest;
  const Expr tiles = ceil_div(nest.extent(nest.rows), kAcross * lines_);
  part.description =
      fmt::format("{} for {} rows, in tiles of {}.", title, to_string(nest.extent(nest.rows)), kAcross * lines_);
  scope().bind(ids_in(nest.batch),
               scope().declare_index(Batch, nest.extent(nest.batch), "batch", floor_div(top_.block, tiles)));
  // Under a causal mask the last rows take longest, so they start first.
  const Expr tile = scope().declare_index(Row, tiles, "down", tiles - 1 - mod(top_.block, tiles));
  rows_ = {ids_in(nest.rows), tile * (kAcross * lines_)};
}

std::vector<int> ChainWriter::order_of(IndexSet columns) const {
  // Packed weights follow the order of the ids.
  const bool is_summed = std::ranges::count(task_.nest.terms, columns, &Term::bound) > 0;
  return order_axes(columns, is_summed ? -1 : contiguous_axis(task_, columns, all_stores(task_.nest)));
}

Tile ChainWriter::tile_of(TermId product) const {
  const IndexSet columns = task_.nest.terms[product].free & ~task_.nest.outer();
  return {{kAcross, kAlong, lines_, quads_of(task_.nest, columns, keys_)}, top_.thread, rows_, {order_of(columns), 0}};
}

Sums ChainWriter::declare(TermId product) const {
  return declare_sums(part_.code, tile_of(product), fmt::format("sums{}", product), DType::Float32);
}

Sums ChainWriter::multiply(const Scope& scope, const Tile& tile, TermId product) const {
  Sums sums = declare(product);
  write_product(task_, part_, scope, tile, whole_product(task_, product), sums, room_);
  return sums;
}

void ChainWriter::multiply_values(const Scope& scope, const Tile& tile, const Sums& values, TermId product,
                                  const Sums& sums) const {
  keep_as_operand(part_, scope, tile, values, DType::Float32);
  const Expr length = std::min<i64>(task_.nest.extent(set_of(tile.columns.axes)).bounds().max, tile.grid.width());
  write_product(task_, part_, scope, tile_of(product), {product, 0, tile.columns, length, tile.grid.width()}, sums,
                room_);
}

void ChainWriter::vote(Scope& scope, const Tile& tile, std::span<const KeyMask> masks,
                       std::span<const std::string> row_maxima, const std::string& mark) const {
  Code& code = part_.code;
  std::vector<std::string> matters(lines_, "vec4(true)");
  for (const KeyMask& found : masks) {
    const Mask& mask = found.mask;
    const bool is_added = mask.matters == Mask::Matters::WhereAboveAbsorbing;
    const std::string hidden =
        is_added ? fmt::format("{}f", kAbsorbingAddend) : (mask.matters == Mask::Matters::WhereTrue ? "false" : "true");
    const Sums values = evaluate_in_tile(scope, tile, mask.term, is_added ? DType::Float32 : DType::Bool, {}, hidden);
    for (int line = 0; line < lines_; ++line) {
      const std::string needs_all =
          found.is_finite ? fmt::format("!({} > {}f)", row_maxima[line], kAbsorbingAddend / 2) : "false";
      matters[line] += fmt::format(" & ({} | vec4({}))", where_it_matters(mask, values[line]), needs_all);
    }
  }
  for (int line = 0; line < lines_; ++line) {
    write_within(scope, {{rows_.position + tile.line_of(line), task_.nest.extent(task_.nest.rows)}},
                 [&](Scope&) { code.line("if (any({})) {{ atomicStore(&votes[0], {}); }}", matters[line], mark); });
  }
}

void ChainWriter::for_each_tile_of_keys(std::span<const KeyMask> masks, std::span<const std::string> row_maxima,
                                        const std::function<void(Scope&, const Tile&)>& body) {
  Code& code = part_.code;
  const Expr count = ceil_div(task_.nest.extent(keys_), kKeys);
  Scope inside = scope();
  code.line("");
  const Expr number = open_loop(inside, Column, "keys", 0, count);
  const Tile tile{{kAcross, kAlong, lines_, 1}, top_.thread, rows_, {ids_in(keys_), number * kKeys}};
  const bool skips = !masks.empty() && task_.typical(count) >= kFewestTilesToSkip;
  if (skips) {
    part_.memory.reserve("votes", {"atomic<i32>", sizeof(std::int32_t), 1});
    const std::string mark = inside.index(number + 1, DType::Int32);
    vote(inside, tile, masks, row_maxima, mark);
    code.line("workgroupBarrier();");
    code.line("let is_needed = atomicLoad(&votes[0]) == {};", mark);
    code.line("workgroupBarrier();");
    code.open("if (is_needed)");
  }
  body(inside, tile);
  if (skips) code.close();
  code.close();
}

void ChainWriter::write_stores(const Results& results) {
  const Nest& nest = task_.nest;
  std::map<IndexSet, std::vector<int>> by_columns;
  for (int store = 0; store < std::ssize(nest.stores); ++store) {
    if (nest.stores[store].axes == nest.outer()) continue;
    const std::vector<bool> needed = terms_of(nest, {.stores = {store}});
    const auto is_product = [&](const auto& result) { return nest.terms[result.first].kind == TermKind::Contract; };
    auto product =
        std::ranges::find_if(results, [&](const auto& result) { return needed[result.first] && is_product(result); });
    if (product == results.end()) product = std::ranges::find_if(results, is_product);
    FUSILE_ASSERT(product != results.end());
    by_columns[nest.terms[product->first].free].push_back(store);
  }
  for (const auto& [axes, stores] : by_columns) {
    Results alike;
    TermId product = kNoTerm;
    for (const auto& [id, sums] : results) {
      if (nest.terms[id].free == axes) product = id;
      if (nest.terms[id].free == axes || nest.terms[id].kind != TermKind::Contract) alike[id] = sums;
    }
    write_epilogue(part_, scope(), tile_of(product), alike, stores);
  }
}

}  // namespace fusile::webgpu
