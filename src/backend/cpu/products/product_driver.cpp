// The GEMM's cache blocking: the loops around the microkernel, for a nest's products.
//
//   for each piece of the depth           the block of rows, one piece deep, stays in L2
//     for each group of panels            stays in L2; the next group is fetched meanwhile
//       for each register tile of rows    stays in L1
//         the microkernel, for each panel of the group
//         the epilogue, after the last piece, while the sums are still in L1
#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/driver.h"
#include "backend/cpu/products/byte_products.h"
#include "backend/cpu/products/masked_work.h"
#include "backend/cpu/products/operand_packing.h"
#include "support/memory.h"

namespace fusile::cpu {
namespace {

// With fewer register tiles, looking at the bytes takes longer than it can save.
constexpr i64 kFewestTilesForSmallBytes = 3;
// Fewer would fetch only some lines of the next panels, which disturbs the processor's own fetching.
constexpr i64 kFewestTilesThatFetch = 3;
constexpr i64 kMostPanelsOfThinProduct = 4;
constexpr i64 kDeepestThinProduct = 256;

/// One group of panels at one piece of the depth.
struct Round {
  i64 piece = 0;
  Range panels;
};

class ProductTask : ProductBlock {
 public:
  ProductTask(const Task& task, const RowBlock& block)
      : ProductBlock(task, block), prefetch_step_(ceil_divide(panel_bytes_, tiles_.size())) {}

  void run() {
    const i64 columns = (batch_ * blocking_.chunks) + chunk_;
    if (std::exchange(workspace_.packed_columns, columns) != columns) prepare_columns();
    if (std::exchange(workspace_.prepared_rows, block_) != block_) prepare_rows();
    if (schedule_.epilogue == kNone) return;
    if (chunk_ == 0) call(schedule_.row_stores, rows_);
    multiply(schedule_.steps.back().products);
  }

 private:
  void prepare_columns() {
    if (schedule_.fill_columns != kNone) {
      for (const Action& action : schedule_.routines[schedule_.fill_columns].actions) aim(action.fills, 0, 0);
      call(schedule_.fill_columns, {0, 1});
    }
    if (schedule_.skipped_keys) {
      workspace_.packed_keys.assign(schedule_.products.size(), {});
      return;
    }
    for (std::size_t number = 0; number < schedule_.products.size(); ++number) {
      if (!packs_each_piece(number)) pack_right(*this, number, {0, blocking_.products[number].depth()});
    }
  }

  [[nodiscard]] bool packs_each_piece(std::size_t number) const {
    return blocking_.packs_pieces &&
           (blocking_.products[number].pieces() > 1 || task_.compiled.nest.has_ragged_depth());
  }

  void prepare_piece(std::size_t number, i64 position) const {
    const ProductBlocking& blocked = blocking_.products[number];
    if (!blocking_.packs_pieces || position >= pieces(number)) return;
    const Piece piece = this->piece(number, position);
    if (piece.steps().begin == piece.steps().end) return;
    if (packs_each_piece(number)) pack_right(*this, number, piece.steps());
    if (blocked.dense_rows) pack_left(*this, number, piece);
  }

  /// Everything for this block of rows but the streamed products.
  void prepare_rows() {
    for (TileId tile = 0; tile < std::ssize(schedule_.tiles); ++tile) {
      const Tile& held = schedule_.tiles[tile];
      if (held.use == TileUse::Rows) aim(tile, bits_of(held.dtype) / 8, rows_.begin);
      if (held.use == TileUse::Runs) aim(tile, sizeof(void*), rows_.begin);
      if (held.use == TileUse::LivePanels) aim(tile, 1, rows_.begin);
    }
    for (const Step& step : schedule_.steps) {
      if (schedule_.skipped_keys && &step == &schedule_.steps[1]) {
        weigh_visible_keys(*this, schedule_, step.pass, workspace_.visible_panels);
      } else if (schedule_.window && &step == &schedule_.steps.front()) {
        run_first_pass(task_, batch_, rows_, {});
      } else {
        call(step.pass, rows_);
      }
      for (const int number : step.products) {
        const Product& product = schedule_.products[number];
        call(product.locate, rows_);
        const bool finds_keys = schedule_.skipped_keys && number == 0;
        const Range reach = finds_keys ? panels_in_reach(*this, *schedule_.skipped_keys) : panels_of(number);
        call(product.find_live, rows_, columns_of(number, reach));
        if (product.live != kNone) join_live_panels(*this, product, reach);
        if (finds_keys) find_visible_panels(*this, product, reach, workspace_.visible_panels);
        if (schedule_.skipped_keys)
          pack_keys(*this, number, hull_of(workspace_.visible_panels), workspace_.packed_keys[number]);
        if (product.left == kNone) continue;
        auto* runs = reinterpret_cast<const void**>(start_of(product.runs));
        const i64 step_bytes = element_bytes(product) / product.steps_per_element;
        for (i64 row = rows_.begin; row < rows_.end; ++row) *runs++ = row_of(product.left, step_bytes, row);
      }
      if (!step.products.empty() && !is_streamed(step.products.front())) multiply(step.products);
    }
  }

  [[nodiscard]] std::uintptr_t panel_address(std::size_t number, i64 panel, i64 step) const {
    const Product& product = schedule_.products[number];
    const ProductBlocking& blocked = blocking_.products[number];
    if (product.packed_buffer == kNone) {
      return workspace_.tiles[product.panels].origin + (((panel * blocked.packed_depth) + step) * panel_bytes_);
    }
    const i64 row = (((batch_ * blocked.panels) + panel) * blocked.depth()) + step;
    return reinterpret_cast<std::uintptr_t>(task_.frame.buffers[product.packed_buffer]) + (row * panel_bytes_);
  }

  /// The products have the same columns.
  void multiply(const std::vector<int>& products) {
    const bool skips_panels = schedule_.skipped_keys && products.front() == 0;
    const Range panels = skips_panels ? hull_of(workspace_.visible_panels) : panels_of(products.front());
    const bool streams = is_streamed(products.front());
    i64 pieces = 1;
    for (const int number : products) pieces = std::max(pieces, this->pieces(number));
    const i64 groups = ceil_divide(panels.end - panels.begin, blocking_.panels_per_group);
    const auto round_at = [&](i64 number) -> Round {
      if (number < pieces * groups) {
        const Share group = share_of_panels(panels.end - panels.begin, groups, number % groups);
        return {number / groups, {panels.begin + group.begin, panels.begin + group.end}};
      }
      // This thread's next task most likely has the next columns, or the first ones again.
      const i64 next = panels.end < blocking_.products[products.front()].panels ? panels.end : 0;
      return {0, {next, next + blocking_.panels_per_group}};
    };

    const std::span jobs(workspace_.jobs);
    Round next = round_at(0);
    for (i64 number = 0; number < pieces * groups; ++number) {
      const Round round = std::exchange(next, round_at(number + 1));
      // Sums that are finished in one piece all pass through the same few lines of their tile.
      const bool reuses_lines = streams && pieces == 1;
      std::size_t count = 0;
      for (const int product : products) {
        const Product& multiplied = schedule_.products[product];
        if (streams) {
          aim(multiplied.result, element_bytes(multiplied), rows_.begin,
              (reuses_lines ? round.panels : panels).begin * panel_bytes_);
        }
        if (number % groups == 0) prepare_piece(product, round.piece);
        if (round.piece < this->pieces(product)) fill_job(jobs[count++], product, round, next);
      }
      multiply_round(jobs.first(count), round, streams && round.piece == pieces - 1, reuses_lines,
                     columns_of(products.front(), round.panels));
    }
  }

  void multiply_round(std::span<RoundJob> jobs, const Round& round, bool finishes, bool reuses_lines, Range columns) {
    jobs.front().job.epilogue_operands = epilogue_operands_.data();
    jobs.front().job.epilogue_operand_count = finishes ? std::ssize(blocking_.epilogue_matrices) : 0;
    const bool stores_directly = reuses_lines && schedule_.epilogue_copies && jobs.size() == 1;
    if (stores_directly) aim_at_output(jobs.front());
    for (const RoundJob& job : jobs) call(job.product->gemv, rows_, columns);
    // An epilogue that goes down the columns takes enough rows to fill some lines of memory.
    const i64 tiles_together =
        finishes && schedule_.has_rows_inside(schedule_.epilogue) ? kTransposedPoints / host().tile_rows : 1;
    for (i64 first = tiles_.begin; first < tiles_.end; first += tiles_together) {
      const i64 end = std::min(first + tiles_together, tiles_.end);
      const Range together{first_row_of(first), first_row_of(end)};
      for (i64 tile = first; tile < end; ++tile) {
        const Range rows = rows_of(tile);
        if (finishes) aim_epilogue_operands(rows.begin, round.panels.begin);
        for (const RoundJob& job : jobs) {
          const Product& product = *job.product;
          if (product.gemv != kNone) continue;
          if (reuses_lines && !stores_directly)
            aim(product.result, element_bytes(product), together.begin, round.panels.begin * panel_bytes_);
          multiply_tile(job, tile, rows, round.panels);
        }
      }
      if (finishes && !stores_directly) call(schedule_.epilogue, together, columns);
    }
  }

  [[nodiscard]] std::uintptr_t origin_of(const MatrixPlace& matrix) const {
    return reinterpret_cast<std::uintptr_t>(task_.frame.buffers[matrix.buffer]) + matrix.origin +
           (batch_ * matrix.batch_stride);
  }

  void aim_at_output(RoundJob& round) {
    const MatrixPlace& output = blocking_.epilogue_matrices.front();
    workspace_.tiles[round.product->result] = {origin_of(output), output.row_stride / element_bytes(*round.product)};
    round.job.result_stride = output.row_stride;
  }

  void aim_epilogue_operands(i64 row, i64 panel) {
    auto* operand = epilogue_operands_.data();
    for (const MatrixPlace& matrix : blocking_.epilogue_matrices) {
      *operand++ = {origin_of(matrix) + (row * matrix.row_stride) + (panel * panel_bytes_), matrix.row_stride};
    }
  }

  [[nodiscard]] std::span<const Microkernel> routines_for(std::size_t number, Range panels, const Piece& piece) const {
    const Microkernels& routines = task_.compiled.microkernels[number];
    if (routines.for_small_bytes.empty() || tiles_.size() < kFewestTilesForSmallBytes) return routines.general;
    const auto count = static_cast<std::size_t>(piece.taps.size() * piece.run.size() * panel_bytes_);
    for (i64 panel = panels.begin; panel < panels.end; ++panel) {
      const auto* bytes = reinterpret_cast<const std::int8_t*>(panel_address(number, panel, piece.first_step));
      if (!are_small({bytes, count})) return routines.general;
    }
    return routines.for_small_bytes;
  }

  void fill_job(RoundJob& filled, std::size_t number, const Round& round, const Round& next) const {
    const Product& product = schedule_.products[number];
    const ProductBlocking& blocked = blocking_.products[number];
    filled.product = &product;
    if (product.gemv != kNone) return;

    const Piece piece = this->piece(number, round.piece);
    const bool lies_beyond_cache =
        product.packed_buffer != kNone || (blocking_.packs_pieces && next.piece == round.piece);
    const bool prefetches = tiles_.size() >= kFewestTilesThatFetch && lies_beyond_cache && next.piece < pieces(number);
    filled.routines = routines_for(number, round.panels, piece);
    filled.half_panel_routines = round.panels.end == blocked.panels ? task_.compiled.microkernels[number].for_half_panel
                                                                    : std::span<const Microkernel>();
    filled.next_panels =
        prefetches ? panel_address(number, next.panels.begin, this->piece(number, next.piece).first_step) : 0;
    filled.fetches_rows = product.locate != kNone && blocked.taps == 1 && blocked.panels <= kMostPanelsOfThinProduct &&
                          blocked.run_step == element_bytes(product) && blocked.depth() <= kDeepestThinProduct;

    TileJob& job = filled.job;
    aim_at_left(job, number, piece);
    job.panel = panel_address(number, round.panels.begin, piece.first_step);
    job.panel_stride = blocked.packed_depth * panel_bytes_;
    job.panels = round.panels.end - round.panels.begin;
    job.result_stride = blocking_.tiles[product.result].stride * element_bytes(product);
    job.accumulates = round.piece > 0 ? 1 : 0;
    job.epilogue_operand_count = 0;
    job.bias = nullptr;
    if (!product.bias_clamp || round.piece < pieces(number) - 1) return;
    const auto& [result, bias, origin, low, high] = *product.bias_clamp;
    job.bias = bias ? static_cast<const std::byte*>(task_.frame.buffers[*bias]) + blocked.bias_origin +
                          (round.panels.begin * panel_bytes_)
                    : static_cast<const std::byte*>(task_.frame.zeros);
    job.low = low;
    job.high = high;
  }

  void aim_at_left(TileJob& job, std::size_t number, const Piece& piece) const {
    const Product& product = schedule_.products[number];
    const ProductBlocking& blocked = blocking_.products[number];
    if (blocked.dense_rows) {
      job.runs = reinterpret_cast<const void* const*>(scratch() + blocked.dense_runs_offset);
      job.runs_per_row = job.taps = 1;
      job.depth = piece.taps.size() * piece.run.size();
      job.run_offset = 0;
      job.run_step = element_bytes(product);
      return;
    }
    job.runs = reinterpret_cast<const void* const*>(start_of(product.runs)) + piece.taps.begin;
    job.runs_per_row = blocked.taps;
    job.taps = piece.taps.size();
    job.depth = piece.run.size();
    job.run_offset = piece.run.begin * blocked.run_step;
    job.run_step = blocked.run_step;
  }

  /// For a thin product: prefetches the left operand of the next register tile.
  void fetch_rows_ahead(const TileJob& job, Range rows) const {
    const i64 count = rows.end - rows.begin;
    for (i64 row = count; row < std::min(2 * count, rows_.end - rows.begin); ++row) {
      const auto* run = static_cast<const std::byte*>(job.runs[row]);
      for (i64 byte = 0; byte < job.depth * job.run_step; byte += kAlignment) __builtin_prefetch(run + byte, 0, 2);
    }
  }

  /// The one after the job's own.
  void multiply_half_panel(TileJob job, Microkernel routine) const {
    const i64 before = std::exchange(job.panels, 1);
    job.panel += before * job.panel_stride;
    job.prefetch += before * job.panel_stride;
    job.result = static_cast<std::byte*>(job.result) + (before * panel_bytes_);
    if (job.bias != nullptr) job.bias += before * panel_bytes_;
    job.epilogue_operand_count = 0;
    routine(&job);
  }

  void multiply_tile(const RoundJob& round, i64 tile, Range rows, Range panels) const {
    const Product& product = *round.product;
    TileJob job = round.job;
    job.runs += (rows.begin - rows_.begin) * job.runs_per_row;
    job.result = row_of(product.result, element_bytes(product), rows.begin) + (panels.begin * panel_bytes_);
    job.prefetch = job.panel;
    // Each register tile of the block fetches its share of the next round's panels.
    if (const i64 fetched = (tile - tiles_.begin) * prefetch_step_; round.next_panels != 0 && fetched < panel_bytes_) {
      job.prefetch = round.next_panels + (fetched * job.taps * job.depth);
      job.prefetch_step = prefetch_step_;
    }
    if (round.fetches_rows) fetch_rows_ahead(job, rows);
    const Range visible = schedule_.skipped_keys ? workspace_.visible_panels[tile - tiles_.begin] : panels;
    if (schedule_.skipped_keys && product.live == kNone) {
      keep_keys(columns_of(0, visible), job);
      if (job.depth == 0 && job.accumulates != 0 && job.bias == nullptr) return;
    } else if (schedule_.skipped_keys) {
      const i64 skipped = std::max<i64>(visible.begin - panels.begin, 0);
      panels = {panels.begin + skipped, std::min(panels.end, visible.end)};
      job.panel += skipped * job.panel_stride;
      job.result = static_cast<std::byte*>(job.result) + (skipped * panel_bytes_);
    } else if (product.trims_zeros) {
      trim_zeros(*this, product, rows, job);
    }

    const Microkernel routine = round.routines[rows.end - rows.begin - 1];
    if (product.live == kNone) {
      job.panels -= round.half_panel_routines.empty() ? 0 : 1;
      routine(&job);
      if (!round.half_panel_routines.empty())
        multiply_half_panel(job, round.half_panel_routines[rows.end - rows.begin - 1]);
      return;
    }
    const bool* is_live = live_panels(*this, product, rows);
    for (i64 first = panels.begin; first < panels.end; first += job.panels) {
      job.panels = std::find(is_live + first, is_live + panels.end, !is_live[first]) - (is_live + first);
      job.taps = is_live[first] ? round.job.taps : 0;  // No taps give zeros.
      routine(&job);
      job.panel += job.panels * job.panel_stride;
      job.result = static_cast<std::byte*>(job.result) + (job.panels * panel_bytes_);
    }
  }

  i64 prefetch_step_;
  std::array<EpilogueOperand, kMaxEpilogueOperands> epilogue_operands_{};
};

}  // namespace

void run_products(const Task& task) {
  if (const std::optional<RowBlock> block = row_block_of(task)) ProductTask(task, *block).run();
}

}  // namespace fusile::cpu
