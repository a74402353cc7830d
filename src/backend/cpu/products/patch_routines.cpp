#include "backend/cpu/products/patch_routines.h"

#include <algorithm>

#include "backend/cpu/codegen/routine_library.h"
#include "backend/cpu/codegen/vector_math.h"
#include "backend/cpu/host.h"
#include "support/fork.h"

namespace fusile::cpu {
namespace {

/// The sum of each value times its weight, for the positions from `first` in steps of `step`. Null if it is empty.
Value weighted_sum(const Ir& ir, const std::vector<double>& weights, const std::vector<Value>& values,
                   std::size_t first, std::size_t step) {
  std::vector<std::size_t> order;
  for (std::size_t i = first; i < values.size(); i += step) {
    if (weights[i] != 0) order.push_back(i);
  }
  // Starting from a weight of one saves a multiplication.
  std::ranges::stable_partition(order, [&](std::size_t i) { return weights[i] == 1; });
  Value sum = nullptr;
  for (const std::size_t i : order) {
    Value weight = real_like(values[i], weights[i]);
    sum = sum != nullptr ? multiply_add(ir, values[i], weight, sum) : LLVMBuildFMul(ir, values[i], weight, "");
  }
  return sum;
}

// Positions 1 and 2, and 3 and 4, stand for points that differ only in their sign. Both transforms use that.

std::vector<Value> transform_inputs(const Ir& ir, const Winograd::Matrix& matrix, const std::vector<Value>& values) {
  std::vector<Value> results{weighted_sum(ir, matrix.front(), values, 0, 1)};
  for (std::size_t row = 1; row + 1 < matrix.size(); row += 2) {
    Value even = weighted_sum(ir, matrix[row], values, 0, 2);
    Value odd = weighted_sum(ir, matrix[row], values, 1, 2);
    results.push_back(LLVMBuildFAdd(ir, even, odd, ""));
    results.push_back(LLVMBuildFSub(ir, even, odd, ""));
  }
  results.push_back(weighted_sum(ir, matrix.back(), values, 0, 1));
  return results;
}

std::vector<Value> transform_outputs(const Ir& ir, const Winograd::Matrix& matrix, const std::vector<Value>& values) {
  std::vector<Value> results;
  for (std::size_t power = 0; power < matrix.size(); ++power) {
    std::vector<double> weights = matrix[power];
    std::vector<Value> folded = values;
    for (std::size_t i = 1; i + 1 < values.size(); i += 2) {
      folded[i] = LLVMBuildBinOp(ir, power % 2 == 0 ? LLVMFAdd : LLVMFSub, values[i], values[i + 1], "");
      weights[i + 1] = 0;
    }
    results.push_back(weighted_sum(ir, weights, folded, 0, 1));
  }
  return results;
}

std::vector<Value> begin_patch_routine(Ir& ir, const std::string& name) {
  return ir.begin_function(name, {ir.pointer_type(), ir.pointer_type(), ir.integer_type(64), ir.integer_type(64)});
}

Value join_lanes(const Ir& ir, LLVMOpcode op, Value vector) {
  for (int half = lanes_of(vector) / 2; half > 0; half /= 2) {
    vector = LLVMBuildBinOp(ir, op, ir.shuffle(vector, 0, half), ir.shuffle(vector, half, half), "");
  }
  return vector;
}

/// A line of pixels at a time, which hides the latency of each one's sum.
void emit_measure(Ir& ir, const std::string& name, int side) {
  const std::vector<Value> arguments = begin_patch_routine(ir, name);
  const int lanes = host().vector_lanes(DType::Float32);
  IrType element = ir.type_of(DType::Float32);
  ir.loop(ir.int64(0), ir.int64(side * side), side, [&](Value first) {
    std::vector<Value> pixels;
    std::vector<Ir::Local> energies;
    std::vector<Ir::Local> bits;
    for (int x = 0; x < side; ++x) {
      pixels.push_back(
          ir.field(ir.pointer_type(), ir.address(ir.pointer_type(), arguments[0], first), x * sizeof(void*)));
      energies.push_back(ir.local(ir.splat(ir.literal(DType::Float32, 0.0), lanes)));
      bits.push_back(ir.local(ir.splat(ir.literal(DType::Int32, i64{0}), lanes)));
    }
    ir.loop(ir.int64(0), arguments[3], lanes, [&](Value channel) {
      for (int x = 0; x < side; ++x) {
        Value values = ir.load(with_lanes(element, lanes), ir.address(element, pixels[x], channel));
        ir.set(energies[x], multiply_add(ir, values, values, ir.get(energies[x])));
        ir.set(bits[x], LLVMBuildOr(ir, ir.get(bits[x]), LLVMBuildBitCast(ir, values, bits[x].type, ""), ""));
      }
    });
    Value result = ir.address(ir.integer_type(8), arguments[1], LLVMBuildMul(ir, first, arguments[2], ""));
    for (int x = 0; x < side; ++x) {
      ir.store(join_lanes(ir, LLVMFAdd, ir.get(energies[x])), result);
      ir.store(join_lanes(ir, LLVMOr, ir.get(bits[x])),
               ir.address(ir.integer_type(8), result, ir.int64(offsetof(PixelMeasure, bits))));
      result = ir.address(ir.integer_type(8), result, arguments[2]);
    }
  });
  ir.end_function();
}

void emit_transform(Ir& ir, const std::string& name, const Winograd::Matrix& matrix,
                    decltype(transform_inputs)& transform) {
  IrType element = ir.type_of(DType::Float32);
  const std::vector<Value> arguments = begin_patch_routine(ir, name);
  const int lanes = host().vector_lanes(DType::Float32);
  const std::size_t side = matrix.front().size();
  ir.loop(ir.int64(0), arguments[3], lanes, [&](Value channel) {
    std::vector<std::vector<Value>> lines(matrix.size());
    for (std::size_t x = 0; x < side; ++x) {
      std::vector<Value> column(side);
      for (std::size_t y = 0; y < side; ++y) {
        Value pixel = ir.field(ir.pointer_type(), arguments[0], ((y * side) + x) * sizeof(void*));
        column[y] = ir.load(with_lanes(element, lanes), ir.address(element, pixel, channel));
      }
      column = transform(ir, matrix, column);
      for (std::size_t y = 0; y < lines.size(); ++y) lines[y].push_back(column[y]);
    }
    Value result = ir.address(element, arguments[1], channel);
    for (const std::vector<Value>& line : lines) {
      for (Value value : transform(ir, matrix, line)) {
        ir.store(value, result);
        result = ir.address(ir.integer_type(8), result, arguments[2]);
      }
    }
  });
  ir.end_function();
}

PatchRoutines load_patch_routines(const Winograd& algorithm) {
  const std::vector<std::string> names{"input", "output", "measure"};
  const auto routines =
      load_routines<PatchRoutine>(fmt::format("winograd {}", algorithm.side), names, [&](Ir& ir, std::size_t number) {
        if (number == 0) {
          emit_transform(ir, names[number], algorithm.input_matrix(), transform_inputs);
        } else if (number == 1) {
          emit_transform(ir, names[number], algorithm.output_matrix(), transform_outputs);
        } else {
          emit_measure(ir, names[number], algorithm.patch_side());
        }
      });
  return {.input = routines[0], .output = routines[1], .measure = routines[2]};
}

template <int kSide>
PatchRoutines routines_for_side() {
  const ForkDelay delay;  // A child would wait for this initialisation for ever.
  static const PatchRoutines kRoutines = load_patch_routines(Winograd{kSide});
  return kRoutines;
}

}  // namespace

PatchRoutines patch_routines(Winograd algorithm) {
  return algorithm.side == 2 ? routines_for_side<2>() : routines_for_side<4>();
}

}  // namespace fusile::cpu
