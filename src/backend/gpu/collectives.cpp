#include "backend/gpu/collectives.h"

#include <algorithm>
#include <array>
#include <bit>

#include "backend/gpu/loops.h"
#include "backend/gpu/machine.h"

namespace fusile {
namespace {

using Variable = Collectives::Variable;

// A thread reads as many partial results in turn as a subgroup has threads, or this many. More are worth a barrier.
constexpr int kFewestRead = 8;

/// Threads closer than this can shuffle all of these.
int reach_of_shuffles(const Task& task, std::span<const ValueType> types) {
  const Dialect& dialect = task.machine.dialect();
  const bool can = std::ranges::all_of(types, [&](ValueType type) { return dialect.can_shuffle(type.dtype); });
  return can ? task.machine.limits().subgroup : 1;
}

/// The members of a team that shuffles can join.
Team within_subgroup(const Task& task, Team team, std::span<const ValueType> types) {
  return {.size = std::clamp(reach_of_shuffles(task, types) / team.stride, 1, team.size), .stride = team.stride};
}

std::vector<ValueType> types_of(std::span<const Variable> state) {
  std::vector<ValueType> types(state.size());
  std::ranges::transform(state, types.begin(), &Variable::type);
  return types;
}

std::string declare_other(const Scope& scope, ValueType type, const std::string& value) {
  std::string name = scope.code().fresh("other");
  scope.code().line("{} = {};", scope.dialect().constant_of(type, name), value);
  return name;
}

/// `other_of` gives the other member's value of each variable, by its position.
void write_merge(const Scope& scope, std::span<const Variable> state, const Collectives::Merge& merge,
                 const std::function<std::string(std::size_t)>& other_of) {
  const int width = state.front().type.width;
  const std::string_view lane = width == ValueType::kScalar ? "" : "[own_lane]";
  std::vector<std::string> own;
  std::vector<std::string> other;
  for (const Variable& variable : state) {
    other.push_back(declare_other(scope, variable.type, other_of(own.size())).append(lane));
    own.push_back(std::string(variable.name).append(lane));
  }
  if (lane.empty()) {
    merge(own, other);
  } else {
    write_unrolled(scope, "own_lane", width, [&] { merge(own, other); });
  }
}

}  // namespace

Expr declare_row(Scope& scope, const Expr& wanted, const Expr& rows, int teams) {
  return scope.declare_index(Row, rows, "row", exact_div(rows, teams) ? wanted : min(wanted, rows - 1));
}

Collectives::Collectives(const Task& task, Part& part, Scratch::Use use)
    : task_(task), part_(&part), scratch_(part, use) {}

int Collectives::bytes_to_reduce(const Task& task, int threads, Team team, std::span<const ValueType> state) {
  const Team group = within_subgroup(task, team, state);
  if (group.size == team.size) return 0;
  int bytes = 0;
  for (const ValueType type : state) bytes += Shared::bytes(task.machine.dialect(), type, threads / group.size);
  return bytes;
}

void Collectives::reduce(const Scope& scope, Team team, std::span<const Variable> state, const Merge& merge) {
  Team group = within_subgroup(task_, team, types_of(state));
  if (group.size > 1) {
    const std::string distance = fmt::format("{} << u32(level)", team.stride);
    write_unrolled(scope, "level", std::countr_zero(static_cast<unsigned>(group.size)), [&] {
      write_merge(scope, state, merge, [&](std::size_t n) { return scope.dialect().shuffle(state[n].name, distance); });
    });
  }
  while (group.size < team.size) {
    const int count = std::min(team.size / group.size, std::max(task_.machine.limits().subgroup, kFewestRead));
    reduce_in_memory(scope, group, count, state, merge);
    group.size *= count;
  }
}

/// The members of each group agree already. This joins `count` neighbouring groups.
void Collectives::reduce_in_memory(const Scope& scope, Team group, int count, std::span<const Variable> state,
                                   const Merge& merge) {
  Code& code = scope.code();
  const std::vector<Shared> arrays = scratch_.take(scope, types_of(state), part_->threads / group.size);
  const auto slot = [&](int groups) {
    const std::string first = fmt::format("thread / {} * {}", groups * group.span(), groups * group.stride);
    return group.stride == 1 ? first : fmt::format("{} + thread % {}", first, group.stride);
  };
  code.open("if (thread % {} < {})", group.span(), group.stride);
  for (std::size_t n = 0; n < state.size(); ++n) code.append(arrays[n].write(slot(1), state[n].name));
  code.close();
  write_barrier(scope);
  const std::string first = scope.declare(DType::Int32, "first_partial", slot(count));
  for (std::size_t n = 0; n < state.size(); ++n) code.line("{} = {};", state[n].name, arrays[n].read(first));
  Scope inside = scope;
  const Expr number = open_loop(inside, Lane, "partial", 1, count, 1, kUnrollWholly);
  const std::string place = fmt::format("{} + {}", first, inside.index(number * group.stride));
  write_merge(inside, state, merge, [&](std::size_t n) { return arrays[n].read(place); });
  code.close();
}

void Collectives::reduce(const Scope& scope, Team team, const Variable& variable, Op combiner) {
  reduce(scope, team, std::span(&variable, 1), [&](Scalars own, Scalars other) {
    scope.code().line("{} = {};", own[0], scope.apply(combiner, variable.type.dtype, {own[0], other[0]}));
  });
}

std::string Collectives::exchange(const Scope& scope, const Variable& variable, int distance) {
  const std::array types{variable.type};
  if (distance < reach_of_shuffles(task_, types)) {
    return declare_other(scope, variable.type, scope.dialect().shuffle(variable.name, std::to_string(distance)));
  }
  const Shared array = scratch_.take(scope, types, part_->threads).front();
  scope.code().append(array.write("thread", variable.name));
  write_barrier(scope);
  return declare_other(scope, variable.type, array.read(fmt::format("thread ^ {}", distance)));
}

int Collectives::bytes_to_scan(const Task& task, int threads, int size, DType dtype) {
  const int warp = std::min(size, task.target.lanes);
  const bool shuffles = warp <= reach_of_shuffles(task, std::array{ValueType{dtype}});
  if (shuffles && size == warp) return 0;
  return Shared::bytes(task.machine.dialect(), {dtype}, shuffles ? threads / warp : threads);
}

void Collectives::scan(const Scope& scope, int size, const Variable& variable, const std::string& carry, Op combiner) {
  Code& code = scope.code();
  const DType dtype = variable.type.dtype;
  const auto combine_into = [&](const std::string& result, const std::string& earlier, const std::string& later) {
    return fmt::format("{} = {};", result, scope.apply(combiner, dtype, {earlier, later}));
  };
  // Within a warp, ever larger groups trade their totals, and the upper half of each adds that of the lower.
  const int warp = std::min(size, task_.target.lanes);
  const std::string total = scope.declare_variable({dtype}, "total");
  code.line("{} = {};", total, variable.name);
  for (int distance = 1; distance < warp; distance *= 2) {
    const std::string other = exchange(scope, {total, {dtype}}, distance);
    code.line("if ((thread & {}) != 0) {{ {} }}", distance, combine_into(variable.name, other, variable.name));
    code.append(combine_into(total, total, other));
  }
  if (size == warp) {
    code.append(combine_into(variable.name, carry, variable.name));
    code.append(combine_into(carry, carry, total));
    return;
  }
  const Shared totals = scratch_.take(scope, std::span(&variable.type, 1), part_->threads / warp).front();
  code.line("if (thread % {} == 0) {{ {} }}", warp, totals.write(fmt::format("thread / {}", warp), total));
  write_barrier(scope);
  const std::string before = scope.declare_variable({dtype}, "before");
  code.line("{} = {};", before, carry);
  write_unrolled(scope, "warp", size / warp, [&] {
    code.line("if (warp == thread % {} / {}) {{ {} = {}; }}", size, warp, before, carry);
    const std::string place = fmt::format("thread / {} * {} + warp", size, size / warp);
    code.append(combine_into(carry, carry, declare_other(scope, {dtype}, totals.read(place))));
  });
  code.append(combine_into(variable.name, before, variable.name));
}

}  // namespace fusile
