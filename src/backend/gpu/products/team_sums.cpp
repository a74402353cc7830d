#include "backend/gpu/products/team_sums.h"

#include <algorithm>

#include "backend/gpu/loops.h"
#include "backend/gpu/machine.h"
#include "support/dtype.h"

namespace fusile {
namespace {

Team shuffling_group(const Task& task, Team team, DType dtype) {
  const int reach = task.machine.dialect().can_shuffle(dtype) ? task.machine.limits().subgroup : 1;
  return {.size = std::clamp(reach / team.stride, 1, team.size), .stride = team.stride};
}

}  // namespace

TeamSums::TeamSums(const Task& task, const Scope& scope, Part& part, Team team, DType dtype, int count)
    : team_(team),
      group_(shuffling_group(task, team, dtype)),
      dtype_(dtype),
      count_(count),
      own_(scope.declare_variable({dtype}, "sums", {count})),
      partials_(scope, part, "partial_sums", {dtype}, i64{kBlockThreads} / group_.size * count) {
  const std::string zero = scope.dialect().literal(dtype, scalar_of(dtype, 0));
  write_unrolled(scope, "n", count, [&] { scope.code().line("{} = {};", own("n"), zero); });
}

int TeamSums::shared_bytes(const Task& task, Team team, DType dtype, int count) {
  return Shared::bytes(task.machine.dialect(), {dtype},
                       i64{kBlockThreads} / shuffling_group(task, team, dtype).size * count);
}

std::string TeamSums::own(std::string_view position) const { return fmt::format("{}[{}]", own_, position); }

/// Of two lanes, each takes over half of the sums that are left. So there is about one shuffle for each sum in all,
/// and not one for each sum and distance.
void TeamSums::join(Scope scope, const Expr& thread) const {
  const Dialect& dialect = scope.dialect();
  Code& code = scope.code();
  int left = count_;
  Expr first =
      ((team_.number(thread) * (team_.size / group_.size)) + floor_div(team_.member(thread), group_.size)) * count_;
  // Lanes that differ only in these bits end with the same sums.
  int repeating = 0;
  for (int distance = group_.span() / 2; distance >= group_.stride; distance /= 2) {
    const bool halves = left % 2 == 0;
    std::string is_upper;
    if (halves) {
      is_upper = scope.declare(DType::Bool, "is_upper", fmt::format("(thread & {}) != 0", distance));
      left /= 2;
      first = first + (mod(floor_div(thread, distance), 2) * left);
    } else {
      repeating |= distance;
    }
    write_unrolled(scope, "n", left, [&] {
      const std::string lower = scope.declare(dtype_, "lower", own("n"));
      const std::string upper = halves ? scope.declare(dtype_, "upper", own(fmt::format("n + {}", left))) : lower;
      const std::string kept = halves ? scope.declare(dtype_, "kept", dialect.select(is_upper, upper, lower)) : lower;
      const std::string sent = halves ? dialect.select(is_upper, lower, upper) : lower;
      const std::string received = scope.declare(dtype_, "received", dialect.shuffle(sent, std::to_string(distance)));
      code.line("{} = {};", own("n"), scope.apply(Op::Add, dtype_, {kept, received}));
    });
  }
  const std::string place = scope.index(first);
  code.open("if ((thread & {}) == 0)", repeating);
  write_unrolled(scope, "n", left, [&] { code.append(partials_.write(place + " + n", own("n"))); });
  code.close();
  write_barrier(scope);
}

std::string TeamSums::total(Scope scope, const Expr& team, const Expr& position) const {
  const int groups = team_.size / group_.size;
  const Expr first = (team * groups * count_) + position;
  std::string sum = scope.declare_variable({dtype_}, "product");
  scope.code().line("{} = {};", sum, partials_.read(scope.index(first)));
  if (groups == 1) return sum;
  const Expr group = open_loop(scope, Lane, "group", 1, groups, 1, kUnrollWholly);
  const std::string more = partials_.read(scope.index(first + (group * count_)));
  scope.code().line("{} = {};", sum, scope.apply(Op::Add, dtype_, {sum, more}));
  scope.code().close();
  return sum;
}

}  // namespace fusile
