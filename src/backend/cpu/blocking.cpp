#include "backend/cpu/blocking.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "backend/cpu/host.h"
#include "backend/cpu/sort.h"
#include "nest/ragged.h"
#include "nest/segments.h"
#include "support/memory.h"

namespace fusile::cpu {
namespace {

// More tasks than threads let a thread that falls behind be helped.
constexpr i64 kTasksPerThread = 8;
// Sparse rows differ in length, and are balanced by taking tasks from other threads.
constexpr i64 kSparseTasksPerThread = 256;
// In elements, or in vectors of multiply-adds. Less than this takes no longer than handing it to another thread.
constexpr i64 kLeastTaskWork = 8192;

// A group of up to so many times the mean number of rows is blocked as one, and so reads its weights once.
constexpr i64 kSpreadOfGroups = 2;

// They wait in L1 for the pass that reads them.
constexpr i64 kMostWindowSums = 4096;
// A register tile's rows, this deep, stay in L1 while the panels of a group pass them.
constexpr i64 kDeepestPiece = 768;
constexpr i64 kDeepestPieceOfWideStrip = 128;
constexpr i64 kMostPanelsPerGroup = 16;
// For a task whose few rows take several panels at a time.
constexpr i64 kFewestStreamedPanels = 8;
// Rows of an operand that is read in place stream well from a page on.
constexpr i64 kPanelsReadInPlace = 64;
// The part of L2 for one group of panels. The next group, which is being fetched, takes as much, and the rows half.
constexpr i64 kGroupsPerCache = 5;
// In register tiles. A block of rows must be tall enough to hide fetching the panels that it is multiplied with.
constexpr i64 kShortestBlock = 22;
constexpr i64 kTallestBlock = 44;
// A chain holds whole rows of its products, so its blocks are shorter.
constexpr i64 kShortestChainBlock = 4;
constexpr i64 kTallestChainBlock = 32;
// Each block of Winograd squares reads all the weights, from beyond L2 if they are many.
constexpr i64 kFewestTilesOfSquares = 5;
constexpr i64 kMostTilesOfSquares = 8;

// A large product of two operands that are both given at run time has blocks for the last-level cache: each element
// that a task packs must serve some hundreds of rows or columns.
constexpr i64 kFewestLargeRows = 96;
constexpr i64 kFewestLargePanels = 4;
constexpr i64 kLargestBlockSide = 1024;
constexpr i64 kSmallestBlockSide = 192;
// A task takes as long as if it had so many more rows and columns, and the slowest thread lags by this part of one.
constexpr double kRowsOfPacking = 16;
constexpr double kColumnsOfReading = 8;
constexpr double kColumnsOfPreparing = 32;
constexpr double kLagOfLastTask = 0.1;
constexpr i64 kLargestPackedBytes = 2 << 20;

class Blocker {
 public:
  Blocker(const CompiledNest& compiled, std::span<const i64> sizes, int threads)
      : nest_(compiled.nest), schedule_(compiled.schedule), sizes_(sizes), threads_(threads) {}

  Blocking run() && {
    blocking_.tiles.resize(schedule_.tiles.size());
    if (schedule_.products.empty()) {
      block_rows();
      place_tiles();
    } else if (schedule_.products.front().winograd.side != 0) {
      block_squares(schedule_.products.front());
    } else {
      block_products();
      place_tiles();
    }
    place_origins(blocking_, schedule_, sizes_);
    return std::move(blocking_);
  }

 private:
  [[nodiscard]] i64 points(IndexSet axes) const { return evaluate(nest_.extent(axes), sizes_); }

  [[nodiscard]] i64 tasks_for(double work) const {
    const i64 each = nest_.count(TermKind::Segment) > 0 ? kSparseTasksPerThread : kTasksPerThread;
    const double most = threads_ > 1 ? static_cast<double>(each * threads_) : 1;
    return static_cast<i64>(std::clamp(work / kLeastTaskWork, 1.0, most));
  }

  void block_rows() {
    const IndexSet lane = nest_.lane_axis >= 0 ? index_bit(nest_.lane_axis) : 0;
    blocking_.rows = points(nest_.rows & ~lane);
    blocking_.columns = points(lane);
    blocking_.panel_width = std::max(host().panel_width(DType::Float32), schedule_.wide_lanes);
    blocking_.panels = ceil_divide(blocking_.columns, blocking_.panel_width);
    double work = 0;
    for (const Store& store : nest_.stores) work += static_cast<double>(points(store.axes));
    for (const Term& term : nest_.terms) {
      if (term.is_loop()) work += static_cast<double>(points(term.free)) * mean_trips(nest_, term, sizes_);
    }
    if (nest_.sorts) {
      blocking_.sorted_keys = points(nest_.stores.front().axes & ~nest_.rows);
      blocking_.scratch_bytes = sort_scratch_bytes(blocking_.sorted_keys);
      work *= kStepsOfSortedKey;
    }
    const i64 tasks = tasks_for(work);
    blocking_.row_blocks = std::min(ceil_divide(blocking_.rows, schedule_.rows_together()), tasks);
    blocking_.chunks = std::min(blocking_.panels, ceil_divide(tasks, blocking_.row_blocks));
  }

  /// With few rows, packing takes much of the time. A right operand whose columns lie side by side is then packed in
  /// shallow, wide pieces, which read long runs of memory.
  [[nodiscard]] bool packs_wide_strips() const {
    const auto has_wide_rows = [&](const Product& product) {
      return product.pack != kNone && product.transposed == kNone && product.steps_per_element == 1 &&
             !schedule_.has_rows_inside(product.pack) && schedule_.tiles[product.result].use == TileUse::Streamed &&
             points(product.columns) >= kFewestLargePanels * host().panel_width(product.dtype);
    };
    return blocking_.rows < kFewestLargeRows && nest_.count(TermKind::Segment) == 0 &&
           std::ranges::all_of(schedule_.products, has_wide_rows);
  }

  ProductBlocking block_product(const Product& product) {
    const auto element = static_cast<i64>(bytes_of(product.dtype));
    ProductBlocking blocked{.columns = points(product.columns),
                            .taps = points(product.taps),
                            .run_length = ceil_divide(points(product.depth & ~product.taps), product.steps_per_element),
                            .run_step = evaluate(product.run_stride, sizes_) * element};
    blocked.panels = ceil_divide(blocked.columns, host().panel_width(product.dtype));
    blocked.packed_depth = blocked.depth();
    if (product.gemv != kNone) return blocked;
    const i64 deepest = packs_wide_strips() ? kDeepestPieceOfWideStrip : kDeepestPiece;
    if (blocked.run_length > deepest) {
      blocked.tap_pieces = blocked.taps;
      blocked.run_pieces = ceil_divide(blocked.run_length, deepest);
    } else {
      blocked.tap_pieces = ceil_divide(blocked.taps, deepest / blocked.run_length);
    }
    if (product.is_padded) {
      blocking_.zero_bytes = std::max(blocking_.zero_bytes, (blocked.run_length * blocked.run_step) + element);
    }
    return blocked;
  }

  void block_products() {
    blocking_.batches = points(nest_.batch);
    blocking_.rows = points(nest_.rows);
    if (nest_.ragged) blocking_.groups = blocking_.batches;
    if (nest_.has_ragged_rows()) {
      blocking_.batches = std::min(blocking_.groups, blocking_.rows);
      blocking_.rows = std::min(blocking_.rows, kSpreadOfGroups * evaluate(nest_.rows_per_batch(), sizes_));
    }
    double work = 0;
    i64 piece_depths = 0;  // Of the streamed products together.
    i64 deepest_piece = 1;
    i64 unpacked_depths = 0;
    // Sparse rows are combined only once, and in short blocks, which are easier to balance.
    bool is_chain = nest_.count(TermKind::Segment) > 0;
    for (const Product& product : schedule_.products) {
      const ProductBlocking& blocked = blocking_.products.emplace_back(block_product(product));
      // With few rows, reading a panel takes as long as multiplying a whole register tile with it.
      const i64 rows = std::max<i64>(blocking_.rows, host().tile_rows);
      work += static_cast<double>(blocking_.batches * rows) * static_cast<double>(blocked.depth() * blocked.panels);
      if (schedule_.tiles[product.result].use != TileUse::Streamed) {
        is_chain = true;
        continue;
      }
      blocking_.columns = blocked.columns;
      blocking_.panels = blocked.panels;
      piece_depths += ceil_divide(blocked.depth(), blocked.pieces());
      deepest_piece = std::max(deepest_piece, ceil_divide(blocked.depth(), blocked.pieces()));
      if (product.panels != kNone) unpacked_depths += blocked.depth();
    }
    const i64 group = host().l2_bytes / kGroupsPerCache / (std::max<i64>(piece_depths, 1) * host().panel_bytes());
    blocking_.panels_per_group =
        std::clamp<i64>(group - (group % host().tile_panels), host().tile_panels, kMostPanelsPerGroup);
    if (host().streams_panels(blocking_.rows)) blocking_.panels_per_group = kMostPanelsPerGroup;
    if (reads_in_place()) blocking_.panels_per_group = kPanelsReadInPlace;
    blocking_.epilogue_matrices.resize(std::min<std::size_t>(schedule_.epilogue_matrices.size(), kMaxEpilogueOperands));
    if (is_chain) {
      block_chain(tasks_for(work));
    } else if (is_large(unpacked_depths)) {
      block_large();
    } else {
      // Not even one register tile's panels would stay in L2.
      const bool is_deep = unpacked_depths * host().tile_panels * host().panel_bytes() > host().l2_bytes;
      if ((is_deep || packs_wide_strips() || nest_.has_ragged_depth()) && can_pack_in_pieces())
        unpacked_depths = pack_in_pieces();
      block_stream(tasks_for(work), deepest_piece, unpacked_depths);
      blocking_.has_batch_inside = interleaves_batch();
    }
    if (!nest_.has_ragged_rows()) return;
    blocking_.ragged_height = block_height();
    blocking_.ragged_blocks = evaluate(most_ragged_tiles(nest_, block_height()), sizes_);
  }

  /// As the groups of a channels-last convolution do, whose rows share their lines and pages of memory.
  [[nodiscard]] bool interleaves_batch() const {
    const Product& product = schedule_.products.front();
    if (nest_.ragged || nest_.batch == 0 || product.locate == kNone || product.taps == 0 || nest_.rows == 0)
      return false;
    const auto stride = [&](IndexSet axes) {
      return evaluate(nest_.stride(nest_.terms[product.left_term].index, innermost(axes)).value_or(0), sizes_);
    };
    return stride(nest_.batch) < stride(nest_.rows);
  }

  [[nodiscard]] bool can_pack_in_pieces() const {
    return std::ranges::all_of(schedule_.products, &Product::packs_ranges);
  }

  /// Whether a right operand is read where it lies.
  [[nodiscard]] bool reads_in_place() const {
    const Product& last = schedule_.products.back();
    return last.gemv != kNone && !nest_.terms[last.term].quantized;
  }

  /// Returns the steps that are then packed at a time, for all products together.
  i64 pack_in_pieces() {
    blocking_.packs_pieces = true;
    i64 steps = 0;
    for (std::size_t number = 0; number < schedule_.products.size(); ++number) {
      const Product& product = schedule_.products[number];
      ProductBlocking& blocked = blocking_.products[number];
      if (product.pack == kNone) continue;
      steps += blocked.packed_depth = blocked.deepest_piece();
      // Elements that lie far apart share a few sets of the caches.
      if (product.locate != kNone && std::cmp_greater_equal(blocked.run_step, kAlignment)) blocked.dense_rows.emplace();
    }
    return steps;
  }

  /// Whole rows stay on chip, so only the rows can be divided.
  void block_chain(i64 tasks) {
    i64 row_bytes = 1;
    for (const Tile& tile : schedule_.tiles) {
      if (tile.use == TileUse::Rows && !tile.is_fleeting)
        row_bytes += static_cast<i64>(bytes_of(tile.dtype, points(tile.axes)));
    }
    const i64 tiles = ceil_divide(blocking_.rows, host().tile_rows);
    const i64 fitting = host().l2_bytes / 2 / (row_bytes * host().tile_rows);
    const i64 for_cache = ceil_divide(tiles, std::clamp(fitting, kShortestChainBlock, kTallestChainBlock));
    const i64 for_threads = ceil_divide(std::min<i64>(tasks, threads_), blocking_.batches);
    const i64 for_balance = std::min(ceil_divide(tasks, blocking_.batches), tiles / (2 * kShortestChainBlock));
    blocking_.row_blocks = std::min(ceil_divide(std::max(for_cache, for_balance), for_threads) * for_threads, tiles);

    // Each block then packs anew, which only a few can afford.
    const auto is_deep = [](const ProductBlocking& blocked) { return blocked.depth() > kDeepestWholeOperand; };
    if (blocking_.rows < kFewestLargeRows && !schedule_.skipped_keys &&
        std::ranges::any_of(blocking_.products, is_deep) && can_pack_in_pieces()) {
      pack_in_pieces();
    }
  }

  /// As in a backward pass. A task that kept its panels in L2 would have too few of them.
  [[nodiscard]] bool is_large(i64 unpacked_depths) const {
    const auto packs_floats = [](const Product& product) {
      return product.pack != kNone && product.steps_per_element == 1;
    };
    return std::ranges::all_of(schedule_.products, packs_floats) && can_pack_in_pieces() &&
           blocking_.rows >= kFewestLargeRows && blocking_.panels >= kFewestLargePanels &&
           unpacked_depths * blocking_.panels * host().panel_bytes() > host().l2_bytes / 2;
  }

  void block_large() {
    pack_in_pieces();
    i64 column_bytes = 0;
    i64 row_bytes = 1;  // Of the left operands that are computed.
    for (std::size_t number = 0; number < schedule_.products.size(); ++number) {
      const Product& product = schedule_.products[number];
      const ProductBlocking& blocked = blocking_.products[number];
      column_bytes += static_cast<i64>(bytes_of(product.dtype, blocked.packed_depth));
      if (product.left != kNone) row_bytes += static_cast<i64>(bytes_of(product.dtype, blocked.depth()));
    }
    const i64 tallest = std::clamp<i64>(kLargestPackedBytes / row_bytes, host().tile_rows, kLargestBlockSide);
    const i64 widest = std::clamp(kLargestPackedBytes / column_bytes, kSmallestBlockSide, kLargestBlockSide);
    const i64 tiles = ceil_divide(blocking_.rows, host().tile_rows);
    blocking_.row_blocks = std::min(ceil_divide(blocking_.rows, tallest), tiles);
    blocking_.chunks = ceil_divide(blocking_.columns, widest);
    divide_among_threads(tiles);
  }

  /// Smaller tasks leave fewer threads idle at the end, but pack and read the operands more often.
  void divide_among_threads(i64 tiles) {
    const bool prepares_rows = schedule_.steps.back().pass != kNone || blocking_.products.front().dense_rows;
    const double more_columns = prepares_rows ? kColumnsOfPreparing : kColumnsOfReading;
    double least = std::numeric_limits<double>::infinity();
    for (i64 row_blocks = blocking_.row_blocks, chunks = blocking_.chunks;;) {
      const double height = static_cast<double>(blocking_.rows) / static_cast<double>(row_blocks);
      const double width = static_cast<double>(blocking_.columns) / static_cast<double>(chunks);
      const i64 tasks = blocking_.batches * row_blocks * chunks;
      const double rounds = static_cast<double>(ceil_divide(tasks, threads_)) + (threads_ > 1 ? kLagOfLastTask : 0);
      if (const double time = rounds * (height + kRowsOfPacking) * (width + more_columns); time < least) {
        least = time;
        blocking_.row_blocks = row_blocks;
        blocking_.chunks = chunks;
      }
      const bool splits_columns =
          chunks < blocking_.panels && (width * kRowsOfPacking >= height * more_columns || row_blocks == tiles);
      if (tasks >= kTasksPerThread * threads_ || (!splits_columns && row_blocks == tiles)) return;
      ++(splits_columns ? chunks : row_blocks);
    }
  }

  [[nodiscard]] bool sums_windows_first() const {
    const auto is_nested = [&](const Term& term) {
      return term.kind == TermKind::Reduce && !contains(nest_.outer(), term.free);
    };
    return schedule_.steps.size() == 1 && schedule_.steps.front().pass != kNone &&
           std::ranges::any_of(nest_.terms, is_nested);
  }

  void block_stream(i64 tasks, i64 deepest_piece, i64 unpacked_depths) {
    const i64 tiles = ceil_divide(blocking_.rows, host().tile_rows);
    const i64 fitting = host().l2_bytes / 2 / (deepest_piece * 4 * host().tile_rows);
    blocking_.row_blocks = ceil_divide(tiles, std::clamp(fitting, kShortestBlock, kTallestBlock));

    // Columns are divided first, since that reads no weight twice. Rows come first if they take work to prepare,
    // or if the result is larger than the weights: the thread that wrote a row is then the one that reads it next.
    const auto short_of = [&](i64 wanted) { return ceil_divide(wanted, blocking_.batches); };
    if (schedule_.steps.back().pass != kNone || blocking_.rows >= blocking_.products.front().depth()) {
      const i64 blocks = std::min(short_of(std::min<i64>(tasks, threads_)), tiles / kShortestChainBlock);
      blocking_.row_blocks = std::max(blocking_.row_blocks, blocks);
    }
    const i64 groups = ceil_divide(blocking_.panels, blocking_.panels_per_group);
    blocking_.chunks = std::min(groups, ceil_divide(short_of(tasks), blocking_.row_blocks));
    const i64 more_blocks = std::min(ceil_divide(short_of(tasks), blocking_.chunks), tiles / (2 * kShortestChainBlock));
    blocking_.row_blocks = std::max(blocking_.row_blocks, more_blocks);
    const i64 tile_columns = ceil_divide(blocking_.panels, host().tile_panels);
    const i64 for_threads = ceil_divide(short_of(threads_), blocking_.row_blocks);
    const i64 most_chunks = std::clamp(for_threads, tile_columns, blocking_.panels);
    blocking_.chunks = std::min(most_chunks, ceil_divide(short_of(tasks), blocking_.row_blocks));
    // A thread that took over a chunk would first have to sum all the windows of its rows again.
    if (sums_windows_first()) blocking_.chunks = std::min(blocking_.chunks, for_threads);
    if (host().streams_panels(blocking_.rows) || reads_in_place()) {
      const i64 fewest = reads_in_place() ? kPanelsReadInPlace : kFewestStreamedPanels;
      const i64 each = std::max<i64>(blocking_.panels / (fewest * for_threads), 1);
      blocking_.chunks = std::min(blocking_.chunks, each * for_threads);
    }

    // What a task holds for all its columns must stay in the L2 cache: panels that it packs, and unfinished sums.
    const bool has_pieces =
        std::ranges::any_of(blocking_.products, [](const ProductBlocking& p) { return p.pieces() > 1; });
    const i64 held_rows = unpacked_depths + (has_pieces ? 2 * block_height() * std::ssize(blocking_.products) : 0);
    const i64 held_bytes = std::max<i64>(held_rows, 1) * host().panel_bytes() * host().tile_panels;
    const i64 most_held = std::max<i64>(host().l2_bytes / 2 / held_bytes, 1);
    blocking_.chunks = std::max(blocking_.chunks, ceil_divide(tile_columns, most_held));
  }

  /// Columns are divided only where the blocks are too few, since each thread transforms its patches itself.
  void block_squares(const Product& product) {
    const Term& term = nest_.terms[product.term];
    const ProductBlocking& blocked = blocking_.products.emplace_back(block_product(product));
    const ImageSizes image{evaluate(term.image[0], sizes_), evaluate(term.image[1], sizes_),
                           evaluate(channels_of(nest_, term), sizes_)};
    const i64 side = product.winograd.side;
    const i64 patch = product.winograd.patch_size();
    const i64 width = i64{host().panel_width(product.dtype)} * host().tile_panels;
    blocking_.image = image;
    blocking_.rows = points(nest_.rows) / (image.height * image.width) * ceil_divide(image.height, side) *
                     ceil_divide(image.width, side);
    blocking_.columns = blocked.columns;
    blocking_.panels = blocked.panels;
    blocking_.zero_bytes = static_cast<i64>(bytes_of(product.dtype, blocked.run_length));

    const auto square_bytes = static_cast<i64>(bytes_of(product.dtype, patch * (image.channels + width)));
    const i64 fitting = host().l2_bytes / 2 / (square_bytes * host().tile_rows);
    const i64 tiles = ceil_divide(blocking_.rows, host().tile_rows);
    blocking_.row_blocks = ceil_divide(tiles, std::clamp(fitting, kFewestTilesOfSquares, kMostTilesOfSquares));
    if (blocking_.row_blocks > threads_)
      blocking_.row_blocks = std::min(round_up(blocking_.row_blocks, threads_), tiles);
    const i64 tasks = threads_ > 1 ? kTasksPerThread / 2 * threads_ : 1;
    const i64 tile_columns = ceil_divide(blocked.panels, host().tile_panels);
    blocking_.chunks = std::min(tile_columns, ceil_divide(tasks, blocking_.row_blocks));

    const i64 squares = ceil_divide(blocking_.rows, blocking_.row_blocks);
    const i64 line = kAlignment / i64{sizeof(float)};  // Keeps rows out of each other's cache sets.
    place(product.runs, squares, 1, DType::Int64);
    place(product.patches, patch, (squares * image.channels) + line, product.dtype);
    place(product.sums, squares, (patch * width) + line, product.dtype);
    place(product.result, side * side, width, product.dtype);
  }

  [[nodiscard]] i64 block_height() const {
    return ceil_divide(ceil_divide(blocking_.rows, host().tile_rows), blocking_.row_blocks) * host().tile_rows;
  }

  /// Whole vectors of any width, and an odd number of them, so that the rows fall into different cache sets.
  static i64 padded(i64 columns) {
    const i64 width = host().panel_width(DType::Float32);
    return (ceil_divide(columns, width) | 1) * width;
  }

  void place(TileId tile, i64 rows, i64 stride, DType dtype) {
    if (tile != kNone) blocking_.tiles[tile] = reserve(rows, stride, dtype);
  }

  TilePlace reserve(i64 rows, i64 stride, DType dtype) {
    const TilePlace reserved{.offset = blocking_.scratch_bytes, .stride = stride};
    const i64 elements = checked_add(checked_multiply(rows, stride), host().panel_width(DType::Float32));
    blocking_.scratch_bytes += round_up(static_cast<i64>(bytes_of(dtype, elements)), kAlignment);
    return reserved;
  }

  void place_windows(const SlidingWindow& window) {
    WindowBlocking& blocked = blocking_.window;
    blocked.columns = points(index_bit(window.lane_axis));
    if (schedule_.has_rows_inside(schedule_.steps.front().pass)) {
      blocked.rows = kTransposedPoints;
    } else {
      blocked.line = points(index_bit(window.pixel_axis));
      const i64 most = std::clamp(kMostWindowSums / blocked.columns, 2 * kMostPixelsTogether, kTransposedPoints);
      const i64 unit = blocked.line <= most ? blocked.line : window.pixels;
      blocked.rows = most / unit * unit;
    }
    place(schedule_.windows, blocked.rows + (2 * kMostPixelsTogether), padded(blocked.columns), DType::Float32);
  }

  void place_tiles() {
    if (schedule_.window) place_windows(*schedule_.window);
    const i64 height = schedule_.products.empty() ? 1 : block_height();
    for (TileId id = 0; id < std::ssize(schedule_.tiles); ++id) {
      const Tile& tile = schedule_.tiles[id];
      const bool holds_transform = tile.use == TileUse::Bins || tile.use == TileUse::Spare;
      if (tile.use != TileUse::Rows && tile.use != TileUse::Columns && !holds_transform) continue;
      const bool has_one_row = schedule_.products.empty() || tile.use == TileUse::Columns || tile.is_fleeting;
      place(id, has_one_row ? 1 : height, tile.axes == 0 ? 1 : padded(points(tile.axes)), tile.dtype);
      if (has_one_row) blocking_.tiles[id].stride = 0;  // Each row in turn uses the same one.
    }
    for (std::size_t number = 0; number < schedule_.products.size(); ++number) {
      const Product& product = schedule_.products[number];
      ProductBlocking& blocked = blocking_.products[number];
      const i64 width = host().panel_width(product.dtype);
      const bool is_streamed = schedule_.tiles[product.result].use == TileUse::Streamed;
      const i64 panels =
          is_streamed ? round_up(ceil_divide(blocked.panels, blocking_.chunks), host().tile_panels) : blocked.panels;
      if (is_streamed) place(product.result, height, padded(panels * width), product.dtype);
      place(product.runs, height, blocked.taps, DType::Int64);
      place(product.panels, panels, checked_multiply(blocked.packed_depth, width), product.dtype);
      // A piece is filled from a whole vector on.
      const i64 margin = blocking_.packs_pieces ? 2 * host().panel_width(DType::Float32) : 0;
      place(product.transposed, width, padded(blocked.packed_depth + margin), product.dtype);
      if (blocked.dense_rows) {
        blocked.dense_rows = reserve(height, padded(blocked.packed_depth), product.dtype);
        blocked.dense_runs_offset = reserve(height, 1, DType::Int64).offset;
      }
      place(product.live, height, blocked.panels, DType::Bool);
    }
  }

  const Nest& nest_;
  const NestSchedule& schedule_;
  std::span<const i64> sizes_;
  int threads_;
  Blocking blocking_;
};

}  // namespace

Share share_of_panels(i64 panels, i64 parts, i64 part) {
  if (parts == 1) return {panels, parts, part};
  const i64 unit = ceil_divide(panels, host().tile_panels) >= parts ? host().tile_panels : 1;
  Share share(ceil_divide(panels, unit), parts, part);
  share.begin *= unit;
  share.end = std::min(share.end * unit, panels);
  return share;
}

void place_origins(Blocking& blocking, const NestSchedule& schedule, std::span<const i64> sizes) {
  const auto in_bytes = [&](const Expr& elements, const Product& product) {
    return evaluate(elements, sizes) * static_cast<i64>(bytes_of(product.dtype));
  };
  for (std::size_t number = 0; number < blocking.products.size(); ++number) {
    const Product& product = schedule.products[number];
    if (product.bias_clamp && product.bias_clamp->bias)
      blocking.products[number].bias_origin = in_bytes(product.bias_clamp->bias_origin, product);
  }
  for (std::size_t number = 0; number < blocking.epilogue_matrices.size(); ++number) {
    const auto& [buffer, origin, row_stride, batch_stride] = schedule.epilogue_matrices[number];
    const Product& last = schedule.products.back();
    blocking.epilogue_matrices[number] = {buffer, in_bytes(origin, last), in_bytes(row_stride, last),
                                          in_bytes(batch_stride, last)};
  }
}

Blocking block_nest(const CompiledNest& compiled, std::span<const i64> sizes, int threads) {
  return Blocker(compiled, sizes, threads).run();
}

}  // namespace fusile::cpu
