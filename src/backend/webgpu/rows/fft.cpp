// Each transform has an array of its own in the workgroup's memory. Its points go there in bit-reversed order, and the
// butterflies then work in place.
#include <algorithm>
#include <bit>

#include "backend/webgpu/dialect.h"
#include "backend/webgpu/rows/row_writer.h"
#include "nest/transforms.h"
#include "support/dtype.h"

namespace fusile::webgpu {
namespace {

// Of a member, in each level.
constexpr i64 kButterflies = 2;

/// The two parts of each bin, and those of the first again.
i64 numbers_of(const Nest& nest, const Term& transform) { return 2 * (length_of(nest, transform) + 1); }

Team choose_fft_team(const Task& task) {
  i64 longest = 1;
  i64 row_bytes = 0;
  for (const Term& term : task.nest.terms) {
    if (term.kind != TermKind::Transform) continue;
    longest = std::max(longest, length_of(task.nest, term));
    row_bytes += round_up(static_cast<i64>(bytes_of(term.dtype, numbers_of(task.nest, term))), kVectorBytes);
  }
  Team team{.size = static_cast<int>(std::clamp<i64>(longest / (2 * kButterflies), 1, kThreads))};
  while (team.size < kThreads && kThreads / team.size * row_bytes > task.target.local_bytes) team.size *= 2;
  return team;
}

void write_butterflies(Code& code, const std::string& bins, const Term& transform, i64 length,
                       const std::string& member, Team team) {
  code.open("for (var half = 1; half < {}; half *= 2)", length);
  code.line("workgroupBarrier();");
  code.open("for (var n = {}; n < {}; n += {})", member, length / 2, team.size);
  code.line("let k = n & (half - 1);");
  code.line("let even = 2 * (2 * n - k);");
  code.line("let odd = even + 2 * half;");
  code.line("let root = unit_root_{}({}k, half);", dialect().type(transform.dtype), transform.inverse ? "" : "-");
  code.line("let kept = vec2({0}[even], {0}[even + 1]);", bins);
  code.line("let turned = {0}[odd] * root + {0}[odd + 1] * vec2(-root.y, root.x);", bins);
  for (const int part : {0, 1}) {
    code.line("{0}[even + {1}] = kept[{1}] + turned[{1}];", bins, part);
    code.line("{0}[odd + {1}] = kept[{1}] - turned[{1}];", bins, part);
  }
  code.close();
  code.close();
}

void write_transform(Part& part, RowWriter& writer, Team team, TermId id) {
  Scope& scope = writer.scope();
  Code& code = part.code;
  const Term& term = scope.nest().terms[id];
  const i64 length = length_of(scope.nest(), term);
  const i64 numbers = numbers_of(scope.nest(), term);
  const std::string_view type = dialect().type(term.dtype);
  const std::string array =
      part.memory.reserve(fmt::format("bins{}_{}x{}", id, type, numbers),
                          {fmt::format("array<{}, {}>", type, numbers), static_cast<i64>(bytes_of(term.dtype, numbers)),
                           kThreads / team.size});
  code.line("");
  const std::string bins = fmt::format("{}[{}]", array, scope.index(writer.team_number()));
  const std::string member = scope.index(writer.member());
  scope.hoist(term.operands, term.bound);

  Scope inside = scope;
  const Expr position = open_loop(inside, Column, "position", writer.member(), length, team.size);
  inside.bind(axes_in_row_order(term), position);
  code.line("let place = 2 * ((reverseBits(u32({})) >> 1) >> {});", inside.index(position),
            31 - std::countr_zero(static_cast<std::uint64_t>(length)));
  for (const int part_number : {0, 1}) {
    code.line("{}[place + {}] = {};", bins, part_number, inside.value(term.operands[part_number]));
  }
  code.close();

  write_butterflies(code, bins, term, length, member, team);
  code.line("workgroupBarrier();");
  code.open("if ({} == 0)", member);
  for (const int part_number : {0, 1}) code.line("{0}[{1}] = {0}[{2}];", bins, (2 * length) + part_number, part_number);
  code.close();
  code.line("workgroupBarrier();");
  scope.give(id, bins);
}

}  // namespace

Part schedule_transforms(const Task& task) {
  const Nest& nest = task.nest;
  const Team team = choose_fft_team(task);
  Part part{.kind = PartKind::Fft,
            .description = fmt::format("Fourier transforms of {} rows, each by a team of {}.",
                                       to_string(nest.extent(nest.rows)), team.size)};
  RowWriter writer(task, part, team, ids_in(nest.rows));
  const std::vector<bool> all(nest.terms.size(), true);
  for (const Stage& stage : nest.stages) {
    if (stage.kind == StageKind::Transform) {
      for (const TermId id : stage.results) write_transform(part, writer, team, id);
    } else if (stage.kind == StageKind::Reduce) {
      for (const Pass& pass : plan_passes(task, stage, all)) writer.write_pass(pass);
    }
  }
  writer.write_stores(all_stores(nest).stores);
  return part;
}

}  // namespace fusile::webgpu
