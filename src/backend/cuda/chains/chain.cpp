// Back-to-back narrow GEMMs. A warp takes 16 rows through all of them, and nothing between two products leaves its
// registers.
#include "backend/cuda/chains/chain.h"

#include <algorithm>
#include <cmath>

#include "backend/cuda/chains/register_sums.h"
#include "backend/cuda/chains/row_product.h"
#include "backend/cuda/dialect.h"
#include "nest/axis_roles.h"
#include "nest/shapes/narrow_chain.h"

namespace fusile::cuda {
namespace {

constexpr int kThreads = kWarpsInGroup * kWarpThreads;
static_assert(kChainRows == kWarpsInGroup * kWarpRows);
constexpr int kMostStages = 4;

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

class ChainWriter {
 public:
  ChainWriter(const Task& task, Part& part)
      : task_(task),
        nest_(task.nest),
        part_(part),
        code_(part.code),
        outlets_(task),
        rows_{outlets_.rows(), kChainRows, "first_row"} {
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
    code_.comment(fmt::format("A chain of {} GEMMs on {} rows, in tiles of {}.", links_.size(),
                              to_string(rows_.points(nest_)), kChainRows));
    code_.line("const i32 ranks = {};", scope.index(ranks, DType::Int32));
    code_.line("const i32 batch_index = block / ranks;");
    scope.bind(ids_in(nest_.batch), scope.adopt_index(Batch, batch, {"batch_index"}));
    code_.line("const i32 warp_row = thread / kWarpThreads * {};", kWarpRows);

    declare_tiles();
    for (const bool read_only : {true, false}) {
      if (!read_only) code_.line("await_inputs();");
      for (const Link& link : links_) {
        if (link.right.read_only != read_only) continue;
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
  Link plan_link(TermId id) {
    const Term& product = nest_.terms[id];
    Link link{
        .id = id, .depth = outlets_.side_of(product.bound), .columns = outlets_.side_of(product.free & ~nest_.outer())};
    if (!holds_loop(nest_, product.operands[0])) {
      link.depth.axes = depth_order(task_, product);
      link.left = plan_operand(task_, product, 0, rows_.axes, link.depth.axes, Transfer::CpAsync);
    }
    link.right = plan_operand(task_, product, 1, link.columns.axes, link.depth.axes, Transfer::CpAsync);
    link.width = outlets_.choose_width(id);
    return link;
  }

  void share_memory() {
    int registers = 0;
    for (const Link& link : links_) {
      right_bytes_ += link.right.tile_bytes(link.columns.size, link.depth.size);
      stage_bytes_ += link.left ? link.left->tile_bytes(kChainRows, link.depth.size) : 0;
      registers = std::max(registers, (link.depth.size + link.columns.size) / 2);
    }
    const Occupancy occupancy =
        occupancy_of(task_.target, {kThreads, registers, right_bytes_, stage_bytes_}, kMostStages);
    FUSILE_ASSERT(occupancy.blocks > 0);
    part_.resident_blocks = occupancy.blocks;
    stages_ = occupancy.stages;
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
        write_left_fragments(scope, std::span(&link.id, 1), rows_, link.depth);
        code_.line("product{0}.add_fragments(sums{0}.sums[0], left{0}, right{0}, 0);", link.id);
      }
    }
    outlets_.write(scope, rows_);
    code_.close(";");
  }

  const Task& task_;
  const Nest& nest_;
  Part& part_;
  Code& code_;
  Outlets outlets_;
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
