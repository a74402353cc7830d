// The network is in device/sort.wgsl. What varies is written here: how a key is read, and where its position goes.
#include <algorithm>
#include <bit>

#include "backend/webgpu/schedule.h"

namespace fusile::webgpu {

Part schedule_sort(const Task& task) {
  const Nest& nest = task.nest;
  const auto [store, along, rows, length] = whole_rows(nest);
  // A guard of `split_long_sorts` holds a symbolic length to the limit.
  const auto padded =
      static_cast<i64>(std::bit_ceil<std::uint64_t>(std::min(length.bounds().max, task.target.longest_sort)));
  // Short rows share a workgroup, so that each thread has a pair to compare.
  const i64 count = std::max(padded, i64{2} * kThreads);

  Part part{.kind = PartKind::Reduce,
            .blocks = ceil_div(rows, count / padded),
            .description = fmt::format("Sorts rows of {}, {} to a workgroup.", to_string(length), count / padded)};
  part.memory.reserve("sorted_keys", {"i64", sizeof(i64), count});
  part.memory.reserve("sorted_positions", {"i32", sizeof(std::int32_t), count});
  const PartScope top(task, part);
  Code& code = part.code;
  const auto for_each_key = [&](bool is_reading) {
    Scope scope = top.scope;
    const Expr slot = open_loop(scope, InTile, "slot", top.thread, count, kThreads);
    const std::string at = scope.index(slot);
    const Expr row = (top.block * (count / padded)) + floor_div(slot, padded);
    const Expr position = mod(slot, padded);
    if (is_reading) {
      code.line("sorted_keys[{}] = {};", at, dialect().literal(DType::Int64, highest_of(DType::Int64)));
      code.line("sorted_positions[{}] = {};", at, scope.index(position));
    }
    write_within(scope, {{row, rows}, {position, length}}, [&](Scope& inside) {
      inside.bind(ids_in(nest.rows), row);
      inside.bind(ids_in(along), position);
      code.append(is_reading ? fmt::format("sorted_keys[{}] = {};", at, inside.value(store.value))
                             : dialect().store(store.tensor, inside.offset(store.offset),
                                               fmt::format("i64(sorted_positions[{}])", at)));
    });
    code.close();
  };
  for_each_key(true);
  code.line("sort_rows(thread, {}, {});", count, padded);
  for_each_key(false);
  return part;
}

}  // namespace fusile::webgpu
