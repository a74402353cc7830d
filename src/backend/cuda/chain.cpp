// Narrow products that feed each other. A warp takes 16 rows through all of them, and nothing between two products
// leaves its registers.
#include "backend/cuda/chain.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "backend/cuda/dialect.h"
#include "backend/cuda/epilogue.h"
#include "backend/cuda/row_product.h"
#include "fusion/axis_roles.h"
#include "fusion/narrow_chain.h"
#include "support/text.h"

namespace fusile::cuda {
namespace {

constexpr int kThreads = kWarpsInGroup * kWarpThreads;
static_assert(kChainRows == kWarpsInGroup * kWarpRows);
constexpr int kMostStages = 4;
constexpr int kMostResidentBlocks = 4;
constexpr int kWorkingRegisters = 56;

struct Link {
  TermId id = kNoTerm;
  Side depth;
  Side columns;
  /// Absent if it is computed from earlier links.
  std::optional<Operand> left;
  Operand right;
  /// Of the runs that its sums are stored in.
  int width = 2;
};

/// The stores that have the same columns.
struct Outlet {
  std::vector<TermId> products;
  Epilogue epilogue;
};

std::vector<TermId> products_in_reach(const Nest& nest, std::span<const TermId> roots) {
  std::vector<TermId> products;
  const std::vector<bool> reached = terms_in_reach(nest, roots, {});
  for (TermId id = 0; id < std::ssize(reached); ++id) {
    if (reached[id] && nest.terms[id].kind == TermKind::Contract) products.push_back(id);
  }
  return products;
}

std::string sums_name(TermId id) { return fmt::format("sums{}", id); }

class ChainWriter {
 public:
  ChainWriter(const Task& task, Part& part) : task_(task), nest_(task.nest), part_(part), code_(part.code) {
    find_outlets();
    rows_ = {outlets_.begin()->second.epilogue.rows(), kChainRows, "first_row"};
    for (TermId id = 0; id < std::ssize(nest_.terms); ++id) {
      if (nest_.terms[id].kind == TermKind::Contract) links_.push_back(plan_link(id));
    }
    share_memory();
  }

  void write() {
    const Expr batch = nest_.extent(nest_.batch);
    const Expr tiles = ceil_div(rows_.points(nest_), kChainRows);
    const double wanted = std::floor(task_.target.workers * part_.resident_blocks / task_.typical(batch));
    const Expr ranks = min(tiles, static_cast<i64>(std::max(wanted, 1.0)));
    part_.blocks = batch * ranks;
    Scope scope(nest_, dialect(), code_);
    code_.comment(fmt::format("A chain of {} products on {} rows, in tiles of {}.", links_.size(),
                              to_string(rows_.points(nest_)), kChainRows));
    code_.line("const i32 ranks = {};", scope.index(ranks, DType::Int32));
    code_.line("const i32 batch_index = block / ranks;");
    scope.bind(ids_in(nest_.batch), scope.adopt_index(Batch, batch, {"batch_index"}));
    code_.line("const i32 warp_row = thread / kWarpThreads * {};", kWarpRows);

    declare_tiles();
    for (const bool settled : {true, false}) {
      if (!settled) code_.line("await_inputs();");
      for (const Link& link : links_) {
        if (link.right.settled != settled) continue;
        write_fill(scope, link.right, link.columns, link.depth, fmt::format("right{}", link.id), kThreads, "thread");
      }
    }
    write_fill_stage(scope);
    write_use(scope);
    const bool uses_wgmma =
        std::ranges::any_of(links_, [&](const Link& link) { return product_of(link).uses_wgmma(task_.target); });
    code_.line("stream_tiles<{}, {}>(TileRange{{0, {}}}.share(block % ranks, ranks), fill, use);", stages_, uses_wgmma,
               scope.index(tiles, DType::Int32));
  }

 private:
  [[nodiscard]] IndexSet columns_of(TermId product) const { return nest_.terms[product].free & ~nest_.outer(); }

  void find_outlets() {
    std::map<IndexSet, Work> by_columns;
    for (int store = 0; store < std::ssize(nest_.stores); ++store) {
      const std::vector<TermId> products = products_in_reach(nest_, Work{.stores = {store}}.roots(nest_));
      by_columns[columns_of(products.front())].stores.push_back(store);
    }
    for (const auto& [columns, work] : by_columns) {
      const std::vector<TermId> products = products_in_reach(nest_, work.roots(nest_));
      outlets_.emplace(columns, Outlet{products, Epilogue(task_, products, work.stores)});
    }
  }

  /// Sums that meet in registers must agree on the order of their axes.
  [[nodiscard]] Side side_of(IndexSet axes) const {
    const auto outlet = outlets_.find(axes);
    return {outlet != outlets_.end() ? outlet->second.epilogue.columns() : ids_in(axes),
            padded_side(nest_.extent(axes)), "0"};
  }

  Link plan_link(TermId id) {
    const Term& product = nest_.terms[id];
    Link link{.id = id, .depth = side_of(product.bound), .columns = side_of(columns_of(id))};
    if (!holds_loop(nest_, product.operands[0])) {
      link.depth.axes = depth_order(task_, product);
      link.left = plan_operand(task_, product, 0, rows_.axes, link.depth.axes, Transfer::Copy);
    }
    link.right = plan_operand(task_, product, 1, link.columns.axes, link.depth.axes, Transfer::Copy);
    if (const auto outlet = outlets_.find(columns_of(id)); outlet != outlets_.end()) {
      link.width = outlet->second.epilogue.choose_width(link.columns.size);
    }
    return link;
  }

  void share_memory() {
    int registers = 0;
    for (const Link& link : links_) {
      right_bytes_ += link.right.tile_bytes(link.columns.size, link.depth.size);
      stage_bytes_ += link.left ? link.left->tile_bytes(kChainRows, link.depth.size) : 0;
      registers = std::max(registers, kWorkingRegisters + ((link.depth.size + link.columns.size) / 2));
    }
    const auto blocks_with = [&](int stages) {
      return resident_blocks(task_.target, kThreads, registers, right_bytes_ + (stages * stage_bytes_));
    };
    part_.resident_blocks = std::min(blocks_with(2), kMostResidentBlocks);
    FUSILE_ASSERT(part_.resident_blocks > 0);
    while (stages_ < kMostStages && blocks_with(stages_ + 1) >= part_.resident_blocks) ++stages_;
    part_.shared_bytes = right_bytes_ + (stages_ * stage_bytes_);
  }

  static RowProduct product_of(const Link& link) {
    return {link.left ? &*link.left : nullptr, &link.right, link.columns.size, true};
  }

  void declare_tiles() const {
    int right_offset = 0;
    int left_offset = right_bytes_;
    for (const Link& link : links_) {
      product_of(link).declare(code_, fmt::format("product{}", link.id), task_.target);
      code_.line("const {} right{}{{tile_memory_address() + {}}};",
                 link.right.tile_type(link.columns.size, link.depth.size), link.id, right_offset);
      right_offset += link.right.tile_bytes(link.columns.size, link.depth.size);
      if (!link.left) continue;
      code_.line("const auto left{} = [](u32 stage) {{ return {}{{tile_memory_address() + {} + stage * {}}}; }};",
                 link.id, link.left->tile_type(kChainRows, link.depth.size), left_offset, stage_bytes_);
      left_offset += link.left->tile_bytes(kChainRows, link.depth.size);
    }
  }

  void write_fill_stage(Scope scope) const {
    code_.open("const auto fill = [&](u32 stage, i32 tile)");
    rows_.declare_first(scope, "tile");
    for (const Link& link : links_) {
      if (!link.left) continue;
      write_fill(scope, *link.left, rows_, link.depth, fmt::format("left{}(stage)", link.id), kThreads, "thread");
    }
    code_.close(";");
  }

  void write_use(Scope scope) const {
    code_.open("const auto use = [&](u32 stage, i32 tile)");
    rows_.declare_first(scope, "tile");
    for (const Link& link : links_) {
      code_.line("Fragments<1, 1, {}, {}> {}{{}};", link.columns.size, link.width, sums_name(link.id));
      if (link.left) {
        code_.line("product{0}.add_tile(sums{0}.sums[0], left{0}(stage), warp_row, right{0}, 0);", link.id);
      } else {
        write_left_fragments(scope, link);
        code_.line("product{0}.add_fragments(sums{0}.sums[0], left{0}, right{0}, 0);", link.id);
      }
    }
    for (const auto& [columns, outlet] : outlets_) write_stores(scope, outlet, side_of(columns));
    code_.close(";");
  }

  void write_left_fragments(Scope scope, const Link& link) const {
    const TermId operand = nest_.terms[link.id].operands[0];
    Work work{.outputs = {{operand, {"lanes", DType::Float32}}}};
    for (const TermId id : products_in_reach(nest_, std::span(&operand, 1))) {
      work.inputs[id] = {fmt::format("run{}", id), DType::Float32};
    }
    const Walk walk = plan_walk(nest_, link.depth.axes, work, 2);
    const std::string runs = fmt::format("Runs<{}>", walk.width);
    code_.line("f32 left{}[{}];", link.id, link.depth.size / 2);
    code_.line("#pragma unroll");
    code_.open("for (i32 n = 0; n < {}; n++)", link.depth.size / 2 / walk.width);
    code_.line("const i32 line = warp_row + {0}::row(n), vector = {0}::vector(n);", runs);
    for (const auto& [id, run] : work.inputs) {
      code_.line("const auto {} = {}::get({}.sums[0], n);", run.name, runs, sums_name(id));
    }
    code_.line("{} lanes;", vector_type("f32", walk.width));
    const Expr step = enter_clamped(scope, rows_, link.depth, walk.width);
    write_step(scope, walk, step, work);
    if (link.depth.points(nest_) != link.depth.size) {
      code_.line("if (vector >= {}) lanes = {{}};", scope.index(walk.steps));
    }
    code_.line("{}::put(left{}, n, lanes);", runs, link.id);
    code_.close();
  }

  void write_stores(const Scope& scope, const Outlet& outlet, const Side& columns) const {
    code_.open("/* stores */");
    code_.line("using Sums = decltype({});", sums_name(outlet.products.front()));
    outlet.epilogue.write_finish(scope, rows_, columns, "");
    code_.line("#pragma unroll");
    code_.open("for (i32 piece = 0; piece < Sums::kPieces; piece++)");
    code_.line("Sums::Piece products[]{{{}}};",
               join(outlet.products, ", ", [](TermId id) { return sums_name(id) + ".take(0, piece)"; }));
    code_.line("finish(warp_row + Sums::row(piece), Sums::vector(piece), products);");
    code_.close();
    code_.close();
  }

  const Task& task_;
  const Nest& nest_;
  Part& part_;
  Code& code_;
  std::map<IndexSet, Outlet> outlets_;
  Side rows_;
  std::vector<Link> links_;
  int right_bytes_ = 0;
  int stage_bytes_ = 0;
  int stages_ = 2;
};

}  // namespace

Part schedule_chain(const Task& task) {
  Part part{.kind = PartKind::Chain,
            .awaits_inputs = true,
            .threads = kThreads,
            .headers = {"fragments.cuh", "row_products.cuh", "tile_stream.cuh"}};
  ChainWriter(task, part).write();
  return part;
}

}  // namespace fusile::cuda
