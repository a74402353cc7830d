#include "backend/gpu/products/gemm.h"

#include <algorithm>
#include <bit>

#include "nest/operands.h"

#include "backend/gpu/machine.h"

namespace fusile {

namespace {

/// The axis along which the left operand is contiguous, if that is one of several rows.
std::optional<int> row_of_vectors(const Task& task, const Term& product) {
  const Nest& nest = task.nest;
  if (std::popcount(nest.rows) < 2) return std::nullopt;
  const Work read = reading(operand_of(nest, product, 0), multiplied_type(nest, product, 0));
  const int axis = contiguous_axis(task, nest.rows | product.bound, read);
  return axis >= 0 && contains(nest.rows, index_bit(axis)) ? std::optional(axis) : std::nullopt;
}

}  // namespace

bool Gemm::admits(int rows, int columns, int split_k) const {
  return rows % chunk[0] == 0 && columns % chunk[1] == 0 && (split_k == 1 || !reductions);
}

Gemm Gemm::presumming(const Nest& nest) const {
  Gemm gemm = *this;
  if (!reductions || reductions->column_sums.empty()) return gemm;
  gemm.presums = true;
  gemm.epilogue.outputs.clear();
  for (const TermId id : reductions->column_sums) {
    gemm.epilogue.outputs[nest.terms[id].operands[0]] = {fmt::format("summand{}", id), DType::Float32};
  }
  return gemm;
}

int Gemm::staged_bytes(int rows, int columns) const {
  if (presums) return static_cast<int>(epilogue.outputs.size() * sizeof(float)) * rows / kPresummedRows * columns;
  return reduced_element_bytes * ((rows * columns) + (kWidestReducedPiece * std::max(rows, columns)));
}

Gemm plan_gemm(const Task& task, std::span<const TermId> products, std::span<const int> stores) {
  const Nest& nest = task.nest;
  Gemm gemm{.products = {products.begin(), products.end()},
            .epilogue = {.stores = {stores.begin(), stores.end()}},
            .reductions = find_tile_reductions(nest, task.target)};
  for (const TermId id : products) {
    gemm.depths.push_back(depth_order(task, nest.terms[id]));
    gemm.epilogue.inputs[id] = {"", nest.terms[id].dtype};
  }
  const IndexSet reduced = gemm.reductions ? gemm.reductions->axes : 0;
  if (gemm.reductions) {
    const DType dtype = nest.terms[gemm.reductions->operand].dtype;
    for (const int store : gemm.reductions->stores) std::erase(gemm.epilogue.stores, store);
    gemm.epilogue.outputs[gemm.reductions->operand] = {"to_reduce", dtype};
    gemm.reduced_element_bytes = static_cast<int>(bytes_of(task.machine.dialect().shared_type(dtype)));
  }

  const std::array sides{nest.rows, nest.terms[products.front()].free & ~nest.outer()};
  const int innermost = contiguous_axis(task, sides[0] | sides[1], gemm.epilogue);
  // The left operand is read far more often than the result is written, so it has the say on the order of the rows.
  const std::array last{row_of_vectors(task, nest.terms[products.front()]).value_or(innermost), innermost};
  // The rows of a ragged batch begin anywhere, so no vector lies along them.
  gemm.along_rows =
      !nest.has_ragged_rows() && innermost >= 0 && last[0] == innermost && contains(nest.rows, index_bit(innermost));
  for (const int side : {0, 1}) {
    gemm.axes[side] = order_axes(sides[side], last[side]);
    std::ranges::stable_partition(gemm.axes[side], [&](int axis) { return !contains(reduced, index_bit(axis)); });
    gemm.chunk[side] = static_cast<int>(task.points(sides[side] & reduced));
  }
  return gemm;
}

}  // namespace fusile
