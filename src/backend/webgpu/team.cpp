#include "backend/webgpu/team.h"

#include <algorithm>

#include "backend/webgpu/dialect.h"
#include "support/dtype.h"

namespace fusile::webgpu {
namespace {

// More partial results are worth a further pair of barriers.
constexpr int kMostRead = 16;

}  // namespace

std::string reserve_partials(Part& part, DType dtype, std::size_t number) {
  const std::string type(dialect().type(dtype));
  return part.memory.reserve(fmt::format("partials{}_{}", number, type),
                             {type, std::max(bits_of(dtype) / 8, 4), kThreads});
}

void write_join(const Task& task, Part& part, Team team, const Partial& partial,
                const std::function<void(std::span<const std::string>)>& merge) {
  Code& code = part.code;
  const DType first = partial.front().second;
  // Shuffles of other types are a feature that WebGPU does not offer.
  const bool can_shuffle = partial.size() == 1 && first != DType::Bool && bits_of(first) <= 32;
  int distance = team.stride;
  for (; can_shuffle && distance < std::min(team.span(), task.abilities.subgroup); distance *= 2) {
    const std::string other = code.fresh("other");
    code.line("let {} = subgroupShuffleXor({}, {}u);", other, partial.front().first, distance);
    merge(std::span(&other, 1));
  }

  std::vector<std::string> arrays;
  while (distance < team.span()) {
    const int count = std::min(team.span() / distance, kMostRead);
    const std::string leader = code.fresh("leader");
    std::vector<std::string> others;
    code.line("workgroupBarrier();");
    for (const auto& [name, dtype] : partial) {
      arrays.push_back(reserve_partials(part, dtype, others.size()));
      code.line("{}[thread] = {};", arrays.back(), name);
      others.push_back(fmt::format("{}[{} + n * {}]", arrays.back(), leader, distance));
    }
    code.line("workgroupBarrier();");
    code.line("let {} = thread & ~{};", leader, (count - 1) * distance);
    for (std::size_t n = 0; n < partial.size(); ++n) code.line("{} = {}[{}];", partial[n].first, arrays[n], leader);
    code.open("for (var n = 1; n < {}; n++)", count);
    merge(others);
    code.close();
    distance *= count;
  }
}

}  // namespace fusile::webgpu
