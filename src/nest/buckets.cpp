#include "nest/buckets.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <map>
#include <ranges>

#include "nest/expressions.h"

namespace fusile {
namespace {

// Rounded up to three leading bits, a size grows by under a quarter, which seldom adds a wave of tiles.
constexpr int kFinestBits = 3;
// Buckets multiply. So a kernel with more open sizes has powers of two, and one with still more has none.
constexpr std::size_t kMostFineSizes = 2;
constexpr std::size_t kMostOpenSizes = 3;
// The most elements in a vector, and the most keys in a tile of attention.
constexpr i64 kVectorMultiple = 8;
constexpr i64 kTileMultiple = 128;
constexpr std::array kMultiples{kTileMultiple, kVectorMultiple};
// With less work a kernel takes the time of its launch, whatever its schedule.
constexpr double kFewestPoints = 1U << 16U;
// A subgroup holds a row of this length anyway.
constexpr i64 kLeastRowBound = 32;
// Other bounds only let indices have 32 bits, and TMA reach them. They are coarse, since each changes the code.
constexpr i64 kLeastBound = 1024;
constexpr i64 kBoundFactor = 32;

i64 round_to_bits(i64 size, int bits) {
  const auto width = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(size)));
  return round_up(size, i64{1} << std::max(width - bits, 0));
}

i64 multiple_of(i64 size, i64 largest) {
  for (const i64 multiple : kMultiples) {
    if (multiple <= largest && size > 0 && size % multiple == 0) return multiple;
  }
  return 1;
}

i64 bound_of(i64 size, bool is_row_length) {
  i64 bound = is_row_length ? kLeastRowBound : kLeastBound;
  while (bound < size) bound *= is_row_length ? 2 : kBoundFactor;
  return bound;
}

/// Tighter bounds may make another nest of it. An axis of one point vanishes from the offsets, and a short side makes
/// another kind of product, such as a GEMV, for which the nest was neither staged nor packed.
bool changes_kind(const Nest& before, const Nest& after) {
  const auto is_point = [](const IndexVariable& variable) { return variable.extent.bounds().max <= 1; };
  if (!std::ranges::equal(before.variables, after.variables, {}, is_point, is_point)) return true;
  const auto shortens = [&](IndexSet side) {
    const i64 bound = after.extent(side).bounds().max;
    return bound < kLeastBound && bound < before.extent(side).bounds().max;
  };
  return std::ranges::any_of(before.terms, [&](const Term& term) {
    return term.kind == TermKind::Contract &&
           (shortens(before.rows) || shortens(term.bound) || shortens(term.free & ~before.outer()));
  });
}

Expr as_multiple(const Expr& size, i64 multiple) { return floor_div(size, multiple) * multiple; }

void note_sizes(const Expr& expr, std::set<int>& ids) {
  for_each_atom(expr, [&](const Atom& atom) {
    if (atom.kind == AtomKind::Size) ids.insert(atom.id);
  });
}

std::set<int> sizes_of_axes(const Nest& nest, IndexSet axes) {
  std::set<int> ids;
  for (const int axis : ids_in(axes)) note_sizes(nest.variables[axis].extent, ids);
  return ids;
}

/// The sets of axes over which something is computed or stored.
std::set<IndexSet> iteration_spaces(const Nest& nest) {
  std::set<IndexSet> spaces;
  for (const Term& term : nest.terms) {
    if (term.is_loop()) spaces.insert(term.free | term.bound);
  }
  for (const Store& store : nest.stores) spaces.insert(store.axes | nest.outer());
  return spaces;
}

/// What must be a multiple of a vector's width, for `offset` to be accessed in vectors.
std::vector<Expr> sizes_to_align(const Nest& nest, const Expr& offset) {
  const IndexSet lane_axes = ~nest.outer() | (nest.lane_axis >= 0 ? index_bit(nest.lane_axis) : 0);
  std::vector<Expr> sizes;
  bool is_contiguous = false;
  for (const int axis : ids_in(offset.indices())) {
    const std::optional<Expr> stride = nest.stride(offset, axis);
    if (!stride) continue;
    const bool has_lanes =
        *stride == 1 && (contains(lane_axes, index_bit(axis)) || offset.indices() != index_bit(axis));
    is_contiguous = is_contiguous || has_lanes;
    sizes.push_back(has_lanes ? nest.variables[axis].extent : *stride);
  }
  return is_contiguous ? sizes : std::vector<Expr>();
}

/// The columns of one product that another sums over. Where their tiles are whole, no score needs a mask.
IndexSet key_axes(const Nest& nest) {
  IndexSet columns = 0;
  IndexSet depth = 0;
  for (const Term& term : nest.terms) {
    if (term.kind != TermKind::Contract) continue;
    columns |= term.free & ~nest.outer();
    depth |= term.bound;
  }
  return columns & depth;
}

}  // namespace

Bucket finest_bucket_of(i64 size) { return {round_to_bits(size, kFinestBits), multiple_of(size, kTileMultiple)}; }

KernelBuckets::KernelBuckets(Kernel kernel, const std::set<int>& allowed) : kernel_(std::move(kernel)) {
  // A fold's rows are dealt out when it is planned.
  if (kernel_.fold) return;
  std::set<int> extents;
  for (const Nest& nest : kernel_.nests) {
    for (const IndexSet axes : iteration_spaces(nest)) extents.merge(sizes_of_axes(nest, axes));
  }
  for (const auto& [id, bounds] : sizes_in(kernel_.nests)) {
    if (allowed.contains(id) && extents.contains(id) && bounds.min >= 0) open_.push_back({id, bounds});
  }
  if (open_.size() > kMostOpenSizes) open_.clear();
  for (const Nest& nest : kernel_.nests) note_needs(nest);
}

void KernelBuckets::note_needs(const Nest& nest) {
  const auto want_vectors = [&](const Expr& offset) {
    for (const Expr& size : sizes_to_align(nest, offset)) want_multiple(size, kVectorMultiple);
  };
  for (const Term& term : nest.terms) {
    if (term.kind == TermKind::Load) want_vectors(term.index);
  }
  for (const Store& store : nest.stores) want_vectors(store.offset);
  for (const int axis : ids_in(key_axes(nest))) want_multiple(nest.variables[axis].extent, kTileMultiple);

  const auto has_product = [](const Nest& any) { return any.count(TermKind::Contract) > 0; };
  if (std::ranges::any_of(kernel_.nests, has_product)) return;
  for (const IndexSet axes : iteration_spaces(nest)) {
    const std::set<int> lengths = sizes_of_axes(nest, axes & ~nest.outer());
    for (OpenSize& open : open_) open.is_row_length = open.is_row_length || lengths.contains(open.id);
  }
}

/// One factor is enough. The last symbol is usually that of the innermost axis.
void KernelBuckets::want_multiple(const Expr& size, i64 multiple) {
  if (exact_div(size, multiple)) return;
  for (OpenSize& open : std::views::reverse(open_)) {
    if (open.bounds.max < multiple || !exact_div(size, Expr::size(open.id, open.bounds))) continue;
    open.largest_multiple = std::max(open.largest_multiple, multiple);
    return;
  }
}

std::vector<int> KernelBuckets::sizes() const {
  std::vector<int> ids(open_.size());
  std::ranges::transform(open_, ids.begin(), &OpenSize::id);
  return ids;
}

Bucket KernelBuckets::bucket_of(const OpenSize& open, i64 size) const {
  return {round_to_bits(size, open_.size() <= kMostFineSizes ? kFinestBits : 1),
          multiple_of(size, open.largest_multiple)};
}

std::vector<i64> KernelBuckets::typical_sizes_of(const Choice& choice) const {
  std::vector<i64> typical = kernel_.typical_sizes;
  for (std::size_t n = 0; n < choice.size(); ++n) typical[open_[n].id] = std::min(choice[n].most, open_[n].bounds.max);
  return typical;
}

KernelBuckets::Choice KernelBuckets::unless_small(Choice choice) const {
  const std::vector<i64> typical = typical_sizes_of(choice);
  double total = 0;
  for (const Nest& nest : kernel_.nests) {
    for (const IndexSet axes : iteration_spaces(nest)) {
      double points = 1;
      for (const int axis : ids_in(axes)) points *= static_cast<double>(evaluate(nest.variables[axis].extent, typical));
      total += points;
    }
  }
  if (total < kFewestPoints) choice.clear();
  return choice;
}

KernelBuckets::Choice KernelBuckets::choose(std::span<const i64> sizes) const {
  Choice choice;
  for (const OpenSize& open : open_) choice.push_back(bucket_of(open, sizes[open.id]));
  return unless_small(std::move(choice));
}

std::set<KernelBuckets::Choice> KernelBuckets::choices_within(std::span<const Interval> ranges) const {
  std::vector<Choice> partial(1);
  for (const OpenSize& open : open_) {
    const Interval range = ranges[open.id];
    std::set<Bucket> buckets;
    for (i64 first = range.min; first <= range.max; first = bucket_of(open, first).most + 1) {
      // Of two neighbouring multiples of a number, one is no multiple of the next larger.
      for (const i64 multiple : {i64{1}, kVectorMultiple, kTileMultiple}) {
        for (const i64 size : {round_up(first, multiple), round_up(first, multiple) + multiple}) {
          if (size <= range.max) buckets.insert(bucket_of(open, size));
        }
      }
    }
    std::vector<Choice> longer;
    for (const Choice& start : partial) {
      for (const Bucket& bucket : buckets) longer.emplace_back(start).push_back(bucket);
    }
    partial = std::move(longer);
  }
  std::set<Choice> choices;
  for (Choice& choice : partial) choices.insert(unless_small(std::move(choice)));
  return choices;
}

Kernel KernelBuckets::fit(const Choice& choice) const {
  Kernel narrowed = respelled(choice, true);
  const bool keeps_kinds = std::ranges::equal(kernel_.nests, narrowed.nests, std::not_fn(changes_kind));
  return keeps_kinds ? std::move(narrowed) : respelled(choice, false);
}

Kernel KernelBuckets::respelled(const Choice& choice, bool narrows) const {
  Kernel kernel = kernel_;
  kernel.typical_sizes = typical_sizes_of(choice);
  std::map<int, Expr> spellings;
  for (std::size_t n = 0; n < choice.size(); ++n) {
    const auto [most, multiple] = choice[n];
    Interval bounds = open_[n].bounds;
    if (multiple > 1) bounds.min = std::max(bounds.min, multiple);
    if (narrows) bounds.max = std::min(bounds.max, bound_of(most, open_[n].is_row_length));
    if (multiple > 1 || bounds != open_[n].bounds) {
      spellings[open_[n].id] = as_multiple(Expr::size(open_[n].id, bounds), multiple);
    }
  }
  if (spellings.empty()) return kernel;

  const auto respell = [&](const Atom& variable) -> std::optional<Expr> {
    if (variable.kind != AtomKind::Size || !spellings.contains(variable.id)) return std::nullopt;
    return spellings.at(variable.id);
  };
  for (Nest& nest : kernel.nests) {
    for_each_expression(nest, [&](Expr& expr) { expr = substitute(expr, respell); });
  }
  kernel.sizes.clear();
  for (const auto& [id, bounds] : sizes_in(kernel.nests)) kernel.sizes.push_back(id);
  return kernel;
}

}  // namespace fusile
