#include "nest/row_occupancy.h"

#include <algorithm>

namespace fusile {
namespace {

// A worker takes the rows that share a line of memory together.
constexpr double kElementsPerLine = 64;
// A worker on its own gets so many times its share of the memory's rate.
constexpr double kLoneWorkerSpeedup = 2;

double rows_taken_together(const Nest& nest, const Setting& setting) {
  if (nest.lane_axis >= 0) return kElementsPerLine;
  double together = 1;
  for (const Stage& stage : nest.stages) {
    if (stage.lane_axis < 0 || std::has_single_bit(stage.axes)) continue;
    together = std::max(together, kElementsPerLine / setting.count(nest.variables[stage.lane_axis].extent));
  }
  return together;
}

/// Those that a thread reads in a reduction nested in another, one element at a time.
double serial_bytes(const Nest& nest, const Setting& setting) {
  IndexSet serial = 0;
  for (const Term& term : nest.terms) {
    if (term.kind == TermKind::Reduce && !contains(nest.outer(), term.free)) serial |= term.bound;
  }
  double bytes = 0;
  for (const Term& term : nest.terms) {
    if (term.kind != TermKind::Load || (term.free & serial) == 0) continue;
    bytes += setting.count(nest.extent(term.free)) * static_cast<double>(bytes_of(term.dtype));
  }
  return bytes;
}

/// Whether the nest is one row, and stores more than it reduces. The stores then have nothing to gain from the worker
/// that reduces, and could be shared among all.
bool outgrows_its_only_row(const Nest& nest, const Setting& setting) {
  const auto points_of = [&](StageKind kind) {
    double most = 0;
    for (const Stage& stage : nest.stages) {
      if (stage.kind == kind) most = std::max(most, setting.count(nest.extent(stage.axes)));
    }
    return most;
  };
  return nest.outer() == 0 && points_of(StageKind::Store) > points_of(StageKind::Reduce);
}

}  // namespace

double idle_workers_us(const Nest& nest, const Setting& setting) {
  const Target& target = setting.target;
  if ((target.longest_row == 0 && !outgrows_its_only_row(nest, setting)) ||
      nest.count(TermKind::Contract) + nest.count(TermKind::Segment) > 0 ||
      std::ranges::count(nest.stages, StageKind::Reduce, &Stage::kind) == 0) {
    return 0;
  }
  const auto points = [&](IndexSet axes) { return setting.count(nest.extent(axes)); };
  const double busy = std::max(points(nest.outer()) / rows_taken_together(nest, setting), 1.0);
  const double serial_us = serial_bytes(nest, setting) / target.memory_bytes_per_us;
  const auto is_long = [&](const Stage& stage) {
    return points(nest.outer() | stage.axes) / busy > static_cast<double>(target.longest_row);
  };
  if (busy >= target.workers || std::ranges::none_of(nest.stages, is_long)) return serial_us;

  double instructions = 0;
  for (std::size_t position = 0; position < nest.stages.size(); ++position) {
    const LoopWork work = work_of(nest, sweep_of(nest, nest.stages[position]), on_chip_before(nest, position), setting);
    instructions += work.instructions - work.nested_instructions;
  }
  double bytes = 0;
  for (const Term& term : nest.terms) {
    if (term.kind == TermKind::Load) bytes += points(term.free) * static_cast<double>(bytes_of(term.dtype));
  }
  for (const Store& store : nest.stores) {
    bytes += points(store.axes) * static_cast<double>(bytes_of(nest.terms[store.value].dtype));
  }
  const double slowdown = target.workers / busy;
  return serial_us + ((slowdown - 1) * instructions / target.workers / target.instructions_per_us) +
         (std::max((slowdown / kLoneWorkerSpeedup) - 1, 0.0) * bytes / target.memory_bytes_per_us);
}

}  // namespace fusile
