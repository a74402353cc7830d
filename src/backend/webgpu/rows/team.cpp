#include "backend/webgpu/rows/team.h"

#include <algorithm>

#include "backend/webgpu/dialect.h"
#include "support/dtype.h"

namespace fusile::webgpu {
namespace {

// More partial results are worth a further pair of barriers.
constexpr int kMostRead = 16;

}  // namespace

Partials::Partials(Part& part, DType dtype, std::size_t number) : dtype_(dtype) {
  const std::string type(dialect().type(shared_type(dtype)));
  name_ = part.memory.reserve(fmt::format("partials{}_{}", number, type),
                              {type, std::max(bits_of(dtype) / 8, 4), kThreads});
}

std::string Partials::publish(const std::string& value) const {
  return fmt::format("{}[thread] = {};", name_, cast(value, dtype_, shared_type(dtype_)));
}

std::string Partials::of(std::string_view thread) const {
  return cast(fmt::format("{}[{}]", name_, thread), shared_type(dtype_), dtype_);
}

void write_join(const Task& task, Part& part, Team team, const Partial& partial,
                const std::function<void(std::span<const std::string>)>& merge) {
  Code& code = part.code;
  const DType first = partial.front().second;
  // Shuffles of other types are a feature that WebGPU does not offer.
  const bool can_shuffle = partial.size() == 1 && first != DType::Bool && bits_of(first) <= 32;
  int distance = team.stride;
  for (; can_shuffle && distance < std::min(team.span(), abilities_of(task).subgroup); distance *= 2) {
    const std::string other = code.fresh("other");
    code.line("let {} = subgroupShuffleXor({}, {}u);", other, partial.front().first, distance);
    merge(std::span(&other, 1));
  }

  std::vector<Partials> arrays;
  while (distance < team.span()) {
    const int count = std::min(team.span() / distance, kMostRead);
    const std::string leader = code.fresh("leader");
    std::vector<std::string> others;
    code.line("workgroupBarrier();");
    for (const auto& [name, dtype] : partial) {
      const Partials& array = arrays.emplace_back(part, dtype, others.size());
      code.append(array.publish(name));
      others.push_back(array.of(fmt::format("{} + n * {}", leader, distance)));
    }
    code.line("workgroupBarrier();");
    code.line("let {} = thread & ~{};", leader, (count - 1) * distance);
    for (std::size_t n = 0; n < partial.size(); ++n) code.line("{} = {};", partial[n].first, arrays[n].of(leader));
    code.open("for (var n = 1; n < {}; n++)", count);
    merge(others);
    code.close();
    distance *= count;
  }
}

}  // namespace fusile::webgpu
