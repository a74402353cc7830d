#include "backend/cpu/products/masked_work.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <ranges>

#include "backend/cpu/products/operand_packing.h"

namespace fusile::cpu {
namespace {

// A float32 exponential is zero from -104 down.
constexpr double kWidestGapWithWeight = 128;
constexpr i64 kWordBytes = sizeof(std::uint64_t);

bool outweighs_hidden_keys(const ProductBlock& block, const SkippedKeys& skipped, Range rows) {
  for (i64 row = rows.begin; row < rows.end; ++row) {
    const float row_max = *reinterpret_cast<const float*>(block.row_of(skipped.row_maxima, sizeof(float), row));
    if (!(row_max - skipped.hidden_logit > kWidestGapWithWeight)) return false;
  }
  return true;
}

}  // namespace

void join_live_panels(const ProductBlock& block, const Product& product, Range panels) {
  for (i64 tile = block.tiles().begin; tile < block.tiles().end; ++tile) {
    const Range rows = block.rows_of(tile);
    std::byte* joined = block.row_of(product.live, 1, rows.begin);
    for (i64 row = rows.begin + 1; row < rows.end; ++row) {
      const std::byte* own = block.row_of(product.live, 1, row);
      i64 panel = panels.begin;
      for (std::array<std::uint64_t, 2> words{}; panel + kWordBytes <= panels.end; panel += kWordBytes) {
        std::memcpy(&words.front(), joined + panel, kWordBytes);
        std::memcpy(&words.back(), own + panel, kWordBytes);
        words.front() |= words.back();
        std::memcpy(joined + panel, &words.front(), kWordBytes);
      }
      for (; panel < panels.end; ++panel) joined[panel] |= own[panel];
    }
  }
}

Range panels_in_reach(const ProductBlock& block, const SkippedKeys& skipped) {
  const Product& scores = block.product(0);
  Range reach = block.panels_of(0);
  for (const RoutineId condition : skipped.bounds) {
    if (block.columns_of(0, reach).end - block.columns_of(0, reach).begin < kFewestKeysToBisect) break;
    const auto is_live = [&](i64 panel) {
      block.call(condition, block.rows(), block.columns_of(0, {panel, panel + 1}));
      return std::ranges::any_of(std::views::iota(block.rows().begin, block.rows().end),
                                 [&](i64 row) { return live_panels(block, scores, {row, row + 1})[panel]; });
    };
    const bool starts_live = is_live(reach.begin);
    if (starts_live == is_live(reach.end - 1)) {
      if (starts_live) continue;
      return {};
    }
    const auto is_before_change = [&](i64 panel) { return is_live(panel) == starts_live; };
    (starts_live ? reach.end : reach.begin) =
        *std::ranges::partition_point(std::views::iota(reach.begin, reach.end), is_before_change);
  }
  return reach;
}

void find_visible_panels(const ProductBlock& block, const Product& scores, Range reach, std::vector<Range>& visible) {
  visible.clear();
  for (i64 tile = block.tiles().begin; tile < block.tiles().end; ++tile) {
    const bool* is_live = live_panels(block, scores, block.rows_of(tile));
    auto& [first, end] = visible.emplace_back(reach);
    while (end > first && !is_live[end - 1]) --end;
    while (first < end && !is_live[first]) ++first;
  }
}

Range hull_of(std::span<const Range> visible) {
  Range hull;
  for (const Range& panels : visible) {
    if (panels.begin == panels.end) continue;
    hull = hull.begin == hull.end ? panels : Range{std::min(hull.begin, panels.begin), std::max(hull.end, panels.end)};
  }
  return hull;
}

void pack_keys(const ProductBlock& block, std::size_t number, Range panels, Range& packed) {
  const Product& product = block.product(number);
  if (product.pack == kNone) return;
  block.aim(product.panels, element_bytes(product), 0);
  if (panels.begin > packed.end || panels.end < packed.begin) packed = {panels.begin, panels.begin};
  for (const Range missing : {Range{panels.begin, packed.begin}, Range{packed.end, panels.end}}) {
    if (missing.begin >= missing.end) continue;
    if (product.columns == block.product(0).columns) {
      pack_part_of_right(block, number, {0, block.blocking().products[number].depth()}, missing);
    } else {
      pack_part_of_right(block, number, block.columns_of(0, missing), block.panels_of(number));
    }
  }
  packed = {std::min(packed.begin, panels.begin), std::max(packed.end, panels.end)};
}

void weigh_visible_keys(const ProductBlock& block, const NestSchedule& schedule, RoutineId pass,
                        std::span<Range> visible) {
  if (!schedule.skipped_keys) return;
  const i64 panel_bytes = host().panel_bytes();
  const Range all = block.panels_of(0);
  for (i64 tile = block.tiles().begin; Range & panels : visible) {
    const Range rows = block.rows_of(tile++);
    block.call(pass, rows, block.columns_of(0, panels));
    if (outweighs_hidden_keys(block, *schedule.skipped_keys, rows)) continue;
    for (i64 row = rows.begin; row < rows.end; ++row) {
      std::byte* scores = block.row_of(schedule.products.front().result, sizeof(float), row);
      std::memset(scores, 0, panels.begin * panel_bytes);
      std::memset(scores + (panels.end * panel_bytes), 0, (all.end - panels.end) * panel_bytes);
    }
    panels = all;
    block.call(pass, rows, block.columns_of(0, panels));
  }
}

void keep_keys(Range keys, TileJob& job) {
  const i64 first = job.run_offset / i64{sizeof(float)};
  const i64 skipped = std::clamp<i64>(keys.begin - first, 0, job.depth);
  job.depth = std::clamp(keys.end - first, skipped, job.depth) - skipped;
  job.run_offset += skipped * job.run_step;
  job.panel += skipped * host().panel_bytes();
}

void trim_zeros(const ProductBlock& block, const Product& product, Range rows, TileJob& job) {
  constexpr i64 kLineBytes = 64;
  static constexpr std::array<std::byte, kLineBytes> kZeros{};
  const i64 element = element_bytes(product);
  const i64 line = kLineBytes / element;
  const auto is_zero = [&](i64 step) {
    for (i64 row = rows.end; row-- > rows.begin;) {
      const std::byte* first = block.row_of(product.left, element, row) + job.run_offset + (step * element);
      if (std::memcmp(first, kZeros.data(), kLineBytes) != 0) return false;
    }
    return true;
  };
  while (job.depth >= line && is_zero(job.depth - line)) job.depth -= line;
  for (; job.depth >= line && is_zero(0); job.depth -= line) {
    job.run_offset += kLineBytes;
    job.panel += line * host().panel_bytes();
  }
}

}  // namespace fusile::cpu
