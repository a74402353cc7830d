// Chooses how a GEMM is cut into tiles for device/pipeline.cuh.
#pragma once

#include <vector>

#include "backend/cuda/products/epilogue.h"

namespace fusile::cuda {

// As in device/pipeline.cuh.
inline constexpr int kBarrierBytes = 256;

/// Products with the same left operand. One instruction computes them all, with their right operands side by side.
struct Run {
  std::vector<int> depth;
  /// With a ragged depth, on average.
  Expr steps;
  Operand left;
  std::vector<TermId> products;
  std::vector<Operand> rights;

  [[nodiscard]] int step_depth() const { return panel_elements(left.dtype); }
  [[nodiscard]] int slot_bytes(int rows, int columns) const;
};

struct PipelinePlan {
  enum class Schedule : std::uint8_t {
    Single,       ///< One consumer and one tile. It is small, so that the next launch finds room beside it.
    Cooperative,  ///< Two consumers share each tile, and the block stays to take further ones.
    PingPong,     ///< The same, but each tile has one of them.
  };

  /// The operand that TMA multicasts to a pair of blocks.
  enum class Multicast : std::uint8_t { Nothing, Left, Right };

  Schedule schedule = Schedule::Single;
  Multicast multicast = Multicast::Nothing;
  /// Of a tile of each product.
  int rows = 0;
  int columns = 0;
  /// The blocks of a cluster that share a tile's depth.
  int split_k = 1;
  int slots = 0;
  int slot_bytes = 0;
  int inbox_bytes = 0;
  /// For the operand of the reductions, after all else.
  int staged_bytes = 0;
  /// Of a thread.
  int producer_registers = 0;
  int consumer_registers = 0;
  /// For each of a consumer's threads, after the sums.
  int spare_registers = 0;
  double cycles = 0;

  [[nodiscard]] int consumers() const { return schedule == Schedule::Single ? 1 : 2; }
  [[nodiscard]] int consumer_rows() const { return schedule == Schedule::Cooperative ? rows / 2 : rows; }
  /// Those whose epilogues may run at one time.
  [[nodiscard]] int tiles_in_work() const { return schedule == Schedule::PingPong ? 2 : 1; }
  [[nodiscard]] int shared_bytes() const { return (slots * slot_bytes) + kBarrierBytes + inbox_bytes + staged_bytes; }
};

/// Whether the producer's threads move any operand themselves.
bool needs_threads(std::span<const Run> runs);

/// Whether TMA can bring the right operands in the order that spares an epilogue of this `width` its shuffles.
bool reorders_columns(std::span<const Run> runs, const PipelinePlan& plan, int width);

/// The plans that fit, the fastest by estimate first. There may be none.
std::vector<PipelinePlan> rank_plans(const Task& task, const Gemm& gemm, std::span<const Run> runs,
                                     EpilogueCost epilogue);

}  // namespace fusile::cuda
