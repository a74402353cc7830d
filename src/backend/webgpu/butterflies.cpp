// Each transform has an array of its own in the workgroup's memory. Its points go there in bit-reversed order, and the
// butterflies then work in place.
#include "backend/webgpu/butterflies.h"

#include <algorithm>
#include <bit>

#include "backend/gpu/loops.h"
#include "backend/webgpu/dialect.h"
#include "nest/transforms.h"

namespace fusile::webgpu {
namespace {

// Of a member: two butterflies in each level.
constexpr i64 kPointsOfMember = 4;

void write_butterflies(Code& code, const std::string& bins, const Term& transform, i64 length,
                       const std::string& member, int team) {
  code.open("for (var half = 1; half < {}; half *= 2)", length);
  code.line("workgroupBarrier();");
  code.open("for (var n = {}; n < {}; n += {})", member, length / 2, team);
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

class RadixTwo final : public Butterflies {
 public:
  [[nodiscard]] int points_per_thread(i64 length, DType /*dtype*/) const override {
    return static_cast<int>(std::min(length, kPointsOfMember));
  }
  /// The bins, and the first again.
  [[nodiscard]] i64 room_for(i64 length, int /*points*/) const override { return length + 1; }
  [[nodiscard]] bool reads_before_writing() const override { return false; }
  void prepare(const Task& /*task*/, Part& /*part*/) const override {}

  std::string write(const Scope& scope, Part& part, const Site& site) const override {
    Code& code = part.code;
    const Term& term = scope.nest().terms[site.transform];
    const i64 length = length_of(scope.nest(), term);
    const i64 numbers = 2 * room_for(length, site.points);
    const std::string_view type = dialect().type(term.dtype);
    const std::string array =
        part.memory.reserve(fmt::format("bins{}_{}x{}", site.transform, type, numbers),
                            {fmt::format("array<{}, {}>", type, numbers),
                             static_cast<i64>(bytes_of(term.dtype, numbers)), part.threads / site.team});
    Scope inside = scope;
    std::string bins = fmt::format("{}[{}]", array, inside.index(site.number));
    const std::string member = inside.index(site.member);

    const Expr position = open_loop(inside, Column, "position", site.member, length, site.team);
    inside.bind(axes_in_row_order(term), position);
    code.line("let place = 2 * ((reverseBits(u32({})) >> 1) >> {});", inside.index(position),
              31 - std::countr_zero(static_cast<std::uint64_t>(length)));
    for (const int half : {0, 1}) code.line("{}[place + {}] = {};", bins, half, inside.value(term.operands[half]));
    code.close();

    write_butterflies(code, bins, term, length, member, site.team);
    write_barrier(scope);
    code.open("if ({} == 0)", member);
    for (const int half : {0, 1}) code.line("{0}[{1}] = {0}[{2}];", bins, (2 * length) + half, half);
    code.close();
    write_barrier(scope);
    return bins;
  }
};

}  // namespace

const Butterflies& butterflies() {
  static const RadixTwo kRadixTwo;
  return kRadixTwo;
}

}  // namespace fusile::webgpu
