#include "backend/gpu/rows/strides.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

namespace fusile {
namespace {

constexpr i64 kProbedSteps = 15;
// For each multiprocessor. So many take longer than it waits to divide its cache and shared memory anew.
constexpr double kManyScatteredElements = 8192;

}  // namespace

double mean_stride(const Task& task, const Expr& offset, std::span<const int> axes) {
  const Nest& nest = task.nest;
  for (const int id : ids_in(offset.indices())) {
    const TermId position = nest.variables[id].position;
    if (position != kNoTerm && !axes.empty() && contains(nest.terms[position].free, index_bit(axes.back()))) {
      return std::numeric_limits<double>::infinity();
    }
  }
  const std::vector<i64> origin(kMaxIndices);
  std::vector<i64> further = origin;
  i64 rest = kProbedSteps;
  for (const int axis : axes | std::views::reverse) {
    const auto extent = std::max<i64>(evaluate(nest.variables[axis].extent, task.typical_sizes), 1);
    further[axis] = rest % extent;
    rest /= extent;
  }
  const i64 span = evaluate(offset, task.typical_sizes, further) - evaluate(offset, task.typical_sizes, origin);
  return static_cast<double>(span) / kProbedSteps;
}

bool reads_scattered(const Task& task, std::span<const int> axes) {
  return std::ranges::any_of(task.nest.terms, [&](const Term& load) {
    return load.kind == TermKind::Load && task.points(load.free) >= kManyScatteredElements * task.target.workers &&
           std::abs(mean_stride(task, load.index, axes)) >= 2;
  });
}

}  // namespace fusile
