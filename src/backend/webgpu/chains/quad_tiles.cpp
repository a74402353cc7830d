#include "backend/webgpu/chains/quad_tiles.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "backend/gpu/collectives.h"
#include "backend/gpu/loops.h"
#include "backend/webgpu/products/product.h"
#include "nest/axis_roles.h"
#include "nest/visible_keys.h"

namespace fusile::webgpu {
namespace {

// The threads along a line and across the lines, and the keys of a step.
constexpr Team kTeamOfLine{.size = 16};
constexpr int kAcross = kThreads / kTeamOfLine.size;
constexpr int kKeys = kTeamOfLine.size * kQuad;
// Of a thread, in vectors. With one line there is no choice but to have more.
constexpr int kMostSums = 16;
// Of a multiprocessor, for one instruction each.
constexpr double kElementsPerCycle = 128;
// With fewer tiles, looking for masked ones takes longer than they do.
constexpr double kFewestTilesToSkip = 3;

int quads_of(const Chain& chain, IndexSet axes) {
  if (chain.is_streamed(axes)) return 1;
  return static_cast<int>(std::bit_ceil<std::uint64_t>(ceil_divide(chain.held_points(axes), kKeys)));
}

std::string where_it_matters(const Mask& mask, const std::string& values) {
  switch (mask.matters) {
    case Mask::Matters::WhereTrue: return values;
    case Mask::Matters::WhereFalse: return "!" + values;
    case Mask::Matters::WhereAboveAbsorbing: return fmt::format("!({} <= vec4({}f))", values, kAbsorbingAddend);
  }
  FUSILE_UNREACHABLE();
}

class QuadTiles final : public RegisterTiles {
 public:
  QuadTiles(const Task& task, const Chain& chain, int lines, i64 room, Part& part)
      : task_(task), chain_(chain), nest_(chain.nest), lines_(lines), room_(room), part_(part), code_(part.code) {}

  [[nodiscard]] int lines() const override { return lines_; }
  [[nodiscard]] Team team() const override { return kTeamOfLine; }

  void enter_line(Scope& scope, int line) const override {
    scope.bind(rows_.axes, min(rows_.position + tile_of(0).line_of(line), nest_.extent(nest_.rows) - 1));
  }

  void for_each_tile_of_rows(Scope& scope, const ChainPlace& place, const Body& body) override {
    rows_ = {chain_.rows, place.rows * (kAcross * lines_)};
    column_tile_ = place.column_tile;
    body(scope);
  }

  void stream(Scope& scope, const ChainPass& pass, std::span<const std::string> maxima, const Body& body) override {
    const Expr count = ceil_div(nest_.extent(pass.fold.axes), kKeys);
    Scope inside = scope;
    step_ = open_loop(inside, Column, "keys", 0, count);
    const bool skips = !pass.masks.empty() && task_.typical(count) >= kFewestTilesToSkip;
    if (skips)
      code_.open("if ({}{})", vote(inside, pass, maxima),
                 pass.needs_a_tile ? fmt::format(" || {} == 0", inside.index(step_)) : "");
    body(inside);
    if (skips) code_.close();
    code_.close();
  }

  Registers declare_sums(TermId product) override {
    return webgpu::declare_sums(code_, tile_of(chain_.columns_of(product)), fmt::format("sums{}", product),
                                DType::Float32);
  }

  void multiply(Scope& scope, TermId product, const Registers* left, const Registers& sums) override {
    Product whole = whole_product(task_, product);
    if (left != nullptr) {
      const IndexSet depth = nest_.terms[product].bound;
      const Tile tile = tile_of(depth);
      keep_as_operand(part_, scope, tile, *left, DType::Float32);
      whole = {product, 0, tile.columns, std::min<i64>(nest_.extent(depth).bounds().max, tile.grid.width()),
               tile.grid.width()};
    }
    write_product(task_, part_, scope, tile_of(chain_.columns_of(product)), whole, sums, room_);
  }

  std::map<TermId, Registers> evaluate(Scope& scope, IndexSet axes, const KnownTerms& known,
                                       std::span<const TermId> terms) override {
    const Tile tile = tile_of(axes);
    Results values;
    for (const TermId id : terms)
      values[id] = webgpu::declare_sums(code_, tile, fmt::format("values{}", id), nest_.terms[id].dtype);
    const Results given = vectors_of(known, tile);
    for (int vector = 0; vector < tile.vectors(); ++vector) {
      tile.write_vector(scope, vector, {.inputs = lanes_of(given, vector), .outputs = lanes_of(values, vector)});
    }
    return values;
  }

  void fill_beyond(Scope& scope, IndexSet axes, const Registers& values, DType dtype, Scalar value) override {
    const Tile tile = tile_of(axes);
    const Expr points = nest_.extent(axes);
    if (exact_div(points, tile.grid.width())) return;
    const std::string filling = scope.declare(dtype, "filling", dialect().literal(dtype, value));
    for (int vector = 0; vector < tile.vectors(); ++vector) {
      const Expr left = min(points - tile.columns.position - (tile.quad_of(vector) * kQuad), kQuad);
      code_.line("{0} = select(vec4({1}), {0}, vec4(0, 1, 2, 3) < vec4({2}));", values[vector], filling,
                 scope.index(left, DType::Int32));
    }
  }

  void for_each_element(IndexSet axes, int line, std::span<const Registers> tiles,
                        const std::function<void(std::span<const std::string>)>& body) override {
    const int quads = quads_of(chain_, axes);
    for (int element = 0; element < quads * kQuad; ++element) {
      std::vector<std::string> names;
      for (const Registers& tile : tiles) {
        names.push_back(fmt::format("{}[{}]", tile[(line * quads) + (element / kQuad)], element % kQuad));
      }
      body(names);
    }
  }

  [[nodiscard]] std::string weight(const std::string& x, const std::string& shift) const override {
    return fmt::format("weight_of({}, {})", x, shift);
  }

  void store(Scope& scope, const ChainPass& pass, const KnownTerms& known) override {
    const Tile tile = tile_of(pass.fold.axes);
    for (int line = 0; line < lines_ && !pass.row_stores.empty(); ++line) {
      const Expr row = rows_.position + tile.line_of(line * tile.grid.quads);
      write_within(scope, {{row, nest_.extent(nest_.rows)}, {tile.along(), 1}, {column_tile_, 1}}, [&](Scope& first) {
        first.bind(rows_.axes, row);
        for (const auto& [id, values] : known.of_rows) first.give(id, values[line]);
        for (const int store : pass.row_stores) first.store(nest_.stores[store]);
      });
    }
    if (!pass.stores.empty()) write_epilogue(part_, scope, tile, vectors_of(known, tile), pass.stores);
  }

 private:
  [[nodiscard]] Tile tile_of(IndexSet axes) const {
    const auto& [order, coverage] = chain_.axes.at(axes);
    const Expr first = coverage == Coverage::Streamed  ? step_ * kKeys
                       : coverage == Coverage::Divided ? column_tile_ * kWidestHeld
                                                       : 0;
    return {{kAcross, kTeamOfLine.size, lines_, quads_of(chain_, axes)},
            Expr::index(Thread, kThreads),
            rows_,
            {order, first}};
  }

  [[nodiscard]] static Results vectors_of(const KnownTerms& known, const Tile& tile) {
    Results vectors = known.tiles;
    for (const auto& [id, lines] : known.of_rows) {
      for (const std::string& value : lines)
        vectors[id].insert(vectors[id].end(), tile.grid.quads, fmt::format("vec4({})", value));
    }
    return vectors;
  }

  [[nodiscard]] std::map<TermId, Work::Lanes> lanes_of(const Results& tiles, int vector) const {
    std::map<TermId, Work::Lanes> lanes;
    for (const auto& [id, vectors] : tiles) lanes[id] = {vectors[vector], nest_.terms[id].dtype};
    return lanes;
  }

  /// Whether any row needs the step's keys. A finite mask counts only for the lines that have met another key.
  std::string vote(Scope& scope, const ChainPass& pass, std::span<const std::string> maxima) const {
    const Tile tile = tile_of(pass.fold.axes);
    std::vector<std::string> matters(lines_, "vec4(true)");
    for (const auto& [mask, is_finite, is_monotonic] : pass.masks) {
      const bool is_added = mask.matters == Mask::Matters::WhereAboveAbsorbing;
      const std::string hidden =
          is_added ? fmt::format("{}f", kAbsorbingAddend) : fmt::format("{}", mask.matters != Mask::Matters::WhereTrue);
      const Sums values = evaluate_in_tile(scope, tile, mask.term, is_added ? DType::Float32 : DType::Bool, {}, hidden);
      for (int line = 0; line < lines_; ++line) {
        const std::string needs_all =
            is_finite ? fmt::format("!({} > {}f)", maxima[line], kAbsorbingAddend / 2) : "false";
        matters[line] += fmt::format(" & ({} | vec4({}))", where_it_matters(mask, values[line]), needs_all);
      }
    }
    part_.memory.reserve("votes", {"atomic<i32>", sizeof(std::int32_t), 1});
    code_.line("if (thread == 0) {{ atomicStore(&votes[0], 0); }}");
    write_barrier(scope);
    for (int line = 0; line < lines_; ++line) {
      write_within(scope, {{rows_.position + tile.line_of(line), nest_.extent(nest_.rows)}},
                   [&](Scope&) { code_.line("if (any({})) {{ atomicStore(&votes[0], 1); }}", matters[line]); });
    }
    write_barrier(scope);
    std::string is_needed = scope.declare(DType::Bool, "is_needed", "atomicLoad(&votes[0]) != 0");
    write_barrier(scope);
    return is_needed;
  }

  const Task& task_;
  const Chain& chain_;
  const Nest& nest_;
  int lines_;
  i64 room_;
  Part& part_;
  Code& code_;
  Along rows_;
  Expr column_tile_;
  /// Of the streamed pass at hand.
  Expr step_;
};

/// The vectors of the workgroup's memory that joining the rows' reductions, and the vote on a tile, leave.
i64 room_for_operands(const Task& task) {
  // Arrays of one type are one, but for the positions that go beside values.
  std::set<DType> types;
  bool has_positions = false;
  for (const Term& term : task.nest.terms) {
    if (term.kind != TermKind::Reduce) continue;
    types.insert(task.nest.terms[term.operands[0]].dtype);
    has_positions = has_positions || finds_position(term.reducer);
  }
  std::size_t bytes = has_positions ? sizeof(i64) : 0;
  for (const DType dtype : types) bytes += std::max(bytes_of(dtype), sizeof(float));
  return (abilities_of(task).workgroup_bytes - static_cast<i64>(bytes * kThreads) - kVectorBytes) / kVectorBytes;
}

/// It fills in nothing but the cycles.
ChainTiling estimate(const Task& task, const Chain& chain, int lines, i64 room) {
  const Nest& nest = chain.nest;
  const auto grid_along = [&](IndexSet axes) { return Grid{kAcross, kTeamOfLine.size, lines, quads_of(chain, axes)}; };
  const double blocks = task.points(nest.batch) * task.typical(chain.column_tiles()) *
                        std::ceil(task.points(nest.rows) / (kAcross * lines));
  ChainTiling tiling;
  for (const ChainPass& pass : chain.passes) {
    const IndexSet axes = pass.fold.axes;
    const bool streams = chain.is_streamed(axes);
    const double elements = lines * quads_of(chain, axes) * kQuad * kThreads;
    double cycles = std::ceil(blocks / task.target.workers) * elements * pass.instructions / kElementsPerCycle;
    const auto add = [&](TermId id, double depth) {
      const ProductShape tile{.batch = blocks, .depths = {depth}, .room = room};
      cycles += estimate_cycles(grid_along(chain.columns_of(id)), tile, task.target).value();
    };
    for (const TermId id : pass.sources) {
      if (streams || !holds_loop(nest, nest.terms[id].operands[0])) add(id, task.points(nest.terms[id].bound));
    }
    for (const TermId id : pass.fold.results) {
      const bool is_multiplied = nest.terms[id].kind == TermKind::Contract && !chain.is_streamed(chain.columns_of(id));
      if (is_multiplied) add(id, streams ? kKeys : task.points(axes));
    }
    cycles *= streams ? std::ceil(task.points(axes) / kKeys) : 1;
    tiling.cycles += cycles;
    tiling.masked_cycles += cycles * visible_share(nest, axes, pass.masks, {task.target, task.typical_sizes});
  }
  return tiling;
}

}  // namespace

std::vector<ChainTiling> chain_tilings(const Task& task, const Chain& chain) {
  const Nest& nest = chain.nest;
  const i64 room = room_for_operands(task);
  std::vector<ChainTiling> tilings;
  for (const int lines : {4, 2, 1}) {
    int sums = 0;
    i64 vectors = 0;
    for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
      const Term& product = nest.terms[id];
      if (product.kind != TermKind::Contract) continue;
      const int quads = quads_of(chain, chain.columns_of(id));
      const int left = holds_loop(nest, product.operands[0]) ? quads_of(chain, product.bound) * kKeys : kQuad;
      sums += lines * quads;
      vectors = std::max<i64>(vectors, vectors_of_tile(kAcross * lines, left) +
                                           vectors_of_tile(quads * kKeys, lines > 1 ? 2 * kQuad : kQuad));
    }
    if (vectors > room || (lines > 1 && sums > kMostSums)) continue;
    ChainTiling& tiling = tilings.emplace_back(estimate(task, chain, lines, room));
    tiling.rows = kAcross * lines;
    tiling.part.description = fmt::format("in tiles of {}", tiling.rows);
    tiling.make_tiles = [lines, room](const Task& own, const Chain& passes, Part& part) {
      return std::make_unique<QuadTiles>(own, passes, lines, room, part);
    };
  }
  return tilings;
}

}  // namespace fusile::webgpu
