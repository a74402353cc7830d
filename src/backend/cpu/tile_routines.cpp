#include "backend/cpu/tile_routines.h"

#include <cstddef>
#include <vector>

#include "backend/cpu/host.h"
#include "backend/cpu/jit.h"
#include "backend/cpu/vector_math.h"
#include "runtime/disk_cache.h"

namespace fusile::cpu {
namespace {

constexpr int kVectorsPerRow = 2;

std::string routine_name(int rows) { return fmt::format("tile_of_{}_rows", rows); }

void emit_tile(Ir& ir, DType dtype, int rows) {
  IrType pointer = ir.pointer_type();
  IrType integer = ir.integer_type(64);
  const int lanes = host().vector_lanes(dtype);
  IrType vector = with_lanes(ir.type_of(dtype), lanes);
  const auto past = [&](Value base, Value bytes) { return ir.address(ir.integer_type(8), base, bytes); };
  const auto times = [&](Value value, i64 factor) { return LLVMBuildMul(ir, value, ir.int64(factor), ""); };

  Value job = ir.begin_function(routine_name(rows), {pointer}).front();
  const auto number = [&](std::size_t offset) { return ir.field(integer, job, offset); };
  const auto result_address = [&](int sum) {
    Value row = past(ir.field(pointer, job, offsetof(TileJob, result)),
                     times(number(offsetof(TileJob, result_stride)), sum / kVectorsPerRow));
    return ir.address(vector, row, ir.int64(sum % kVectorsPerRow));
  };
  std::vector<Ir::Local> sums(rows * kVectorsPerRow);
  for (Ir::Local& sum : sums) sum = ir.local(LLVMConstNull(vector));
  const Ir::Local panel = ir.local(ir.field(pointer, job, offsetof(TileJob, panel)));
  const Ir::Local prefetch = ir.local(ir.field(pointer, job, offsetof(TileJob, prefetch)));

  ir.loop(ir.int64(0), number(offsetof(TileJob, taps)), 1, [&](Value tap) {
    std::vector<Value> runs(rows);
    for (int row = 0; row < rows; ++row) {
      Value entry = LLVMBuildAdd(ir, times(number(offsetof(TileJob, runs_per_row)), row), tap, "");
      runs[row] = ir.load(pointer, ir.address(pointer, ir.field(pointer, job, offsetof(TileJob, runs)), entry));
    }
    const Ir::Local along_run = ir.local(number(offsetof(TileJob, run_offset)));
    Value run_step = number(offsetof(TileJob, run_step));
    Value prefetch_step = number(offsetof(TileJob, prefetch_step));
    ir.loop(ir.int64(0), number(offsetof(TileJob, depth)), 1, [&](Value /*step*/) {
      std::vector<Value> columns(kVectorsPerRow);
      for (int part = 0; part < kVectorsPerRow; ++part)
        columns[part] = ir.load(vector, ir.address(vector, ir.get(panel), ir.int64(part)));
      for (int row = 0; row < rows; ++row) {
        Value left = ir.splat(ir.load(ir.type_of(dtype), past(runs[row], ir.get(along_run))), lanes);
        for (int part = 0; part < kVectorsPerRow; ++part) {
          const Ir::Local& sum = sums[(row * kVectorsPerRow) + part];
          ir.set(sum, multiply_add(ir, left, columns[part], ir.get(sum)));
        }
      }
      const auto flag = [&](i64 value) { return ir.literal(DType::Int32, value); };
      ir.intrinsic("llvm.prefetch", {pointer},
                   {ir.get(prefetch), /*to write*/ flag(0), /*into L2*/ flag(2), /*data*/ flag(1)});
      ir.set(prefetch, past(ir.get(prefetch), prefetch_step));
      ir.set(panel, ir.address(vector, ir.get(panel), ir.int64(kVectorsPerRow)));
      ir.set(along_run, LLVMBuildAdd(ir, ir.get(along_run), run_step, ""));
    });
  });

  // Adding the earlier blocks last, not starting from them, keeps the rounding error of a deep product small.
  ir.when(LLVMBuildICmp(ir, LLVMIntNE, number(offsetof(TileJob, accumulates)), ir.int64(0), ""), [&] {
    for (int sum = 0; sum < std::ssize(sums); ++sum) {
      ir.set(sums[sum], LLVMBuildFAdd(ir, ir.get(sums[sum]), ir.load(vector, result_address(sum)), ""));
    }
  });
  std::vector<Value> addresses(sums.size());
  for (int sum = 0; sum < std::ssize(sums); ++sum) addresses[sum] = result_address(sum);
  for (int sum = 0; sum < std::ssize(sums); ++sum) ir.store(ir.get(sums[sum]), addresses[sum]);
  ir.end_function();
}

struct TileLibrary {
  explicit TileLibrary(DType dtype) {
    const std::string object = cached_on_disk(code_key(host_target(1).id, name_of(dtype)), [&] {
      Ir ir;
      for (int rows = 1; rows <= host().tile_rows; ++rows) emit_tile(ir, dtype, rows);
      return compile_to_object(ir.module());
    });
    std::vector<std::string> names;
    for (int rows = 1; rows <= host().tile_rows; ++rows) names.push_back(routine_name(rows));
    code = load_object(object, names);
    for (void* address : code.addresses) routines.push_back(reinterpret_cast<TileRoutine>(address));
  }

  LoadedObject code;
  std::vector<TileRoutine> routines;
};

}  // namespace

std::span<const TileRoutine> tile_routines(DType dtype) {
  // Never destroyed, like the linker that holds their code.
  if (dtype == DType::Float64) {
    static const auto* const kWide = new TileLibrary(DType::Float64);
    return kWide->routines;
  }
  static const auto* const kNarrow = new TileLibrary(DType::Float32);
  return kNarrow->routines;
}

}  // namespace fusile::cpu
