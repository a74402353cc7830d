// The network is in device/sort.cuh. What varies is written here: how a key is read, and where its position goes.
#include <algorithm>
#include <bit>

#include "backend/cuda/schedule.h"
#include "nest/term_tests.h"

namespace fusile::cuda {
namespace {

// Short rows share a block, so that each thread has a pair to compare.
constexpr i64 kLeastKeys = i64{2} * kBlockThreads;

}  // namespace

Part schedule_sort(const Task& task) {
  const Nest& nest = task.nest;
  const auto [store, along, rows, length] = whole_rows(nest);
  const Term& stored = nest.terms[store.value];
  const bool is_narrow = applies(stored, Op::Cast) && nest.terms[stored.operands.front()].dtype == DType::Int32;
  const TermId key = is_narrow ? stored.operands.front() : store.value;
  const DType dtype = nest.terms[key].dtype;
  // A guard of `split_long_sorts` holds a symbolic length to the limit.
  const auto longest = static_cast<std::uint64_t>(std::min(length.bounds().max, task.target.longest_sort));
  const auto filled = static_cast<i64>(std::bit_ceil(longest));
  const i64 together = std::max<i64>(kLeastKeys / filled, 1);

  Part part{.kind = PartKind::Reduce,
            .blocks = ceil_div(rows, together),
            .shared_bytes = static_cast<int>(bytes_of(dtype, 2 * together * filled)),
            .headers = {"sort.cuh"}};
  PartScope top(task, part);
  Code& code = part.code;
  code.comment(fmt::format("Sorts rows of {}, {} to a block.", to_string(length), together));
  const auto at = [&](const std::string& position) {
    Scope scope = top.scope;
    const Expr row = (top.block * together) + scope.adopt_index(InTile, together, {"line"});
    scope.bind(ids_in(nest.rows), scope.declare_index(Row, rows, "row", row));
    scope.bind(ids_in(along), scope.adopt_index(Column, length, {position}));
    return scope;
  };
  code.open("const auto read = [&](i32 line, i32 position)");
  code.line("return {};", at("position").value(key));
  code.close(";");
  code.open("const auto write = [&](i32 line, i32 place, i32 position)");
  code.line("{}[{}] = position;", buffer_name(store.tensor), at("place").index(store.offset));
  code.close(";");
  const std::string count = top.scope.index(min(rows - (top.block * together), together));
  code.line("sort_rows<{}>({}, {}, read, write);", dialect().type(dtype), count, top.scope.index(length));
  return part;
}

}  // namespace fusile::cuda
