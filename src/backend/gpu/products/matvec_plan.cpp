#include "backend/gpu/products/matvec_plan.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "backend/gpu/machine.h"
#include "backend/gpu/products/intrinsics.h"
#include "nest/operands.h"
#include "nest/quantized_weights.h"

namespace fusile {
namespace {

struct MatvecVariant {
  /// The vectors of weights that a thread has in flight, where it may have `kMostVectorsInFlight`.
  int vectors;
  /// A team takes at least so many columns, since it reads and prepares the left operand once for all of them.
  int fewest_columns;
};
constexpr std::array<MatvecVariant, 4> kVariants{{{16, 4}, {8, 2}, {8, 4}, {16, 8}}};

// The quantized weights in one step, for one row and for more. The left operand takes a register for each.
constexpr int kWeightsOfOneRow = 32;
constexpr int kWeightsOfRows = 16;

// More rows take further blocks, which find the weights in the cache.
constexpr int kMostRows = 4;
constexpr int kMostSums = 32;
constexpr int kSmallestTeam = 4;
// Of a team along the depth: the threads that use a whole cache line, and the share of its turns that must find work.
constexpr int kCoalescedTeam = 8;
constexpr double kLeastFullness = 0.75;
// The threads that use a whole sector of memory, with a vector each.
constexpr int kSectorThreads = 2;
// From this depth on, reading only a sector of each line costs more than a product in tiles takes to start.
constexpr double kLongStrip = 8192;

constexpr int kRegistersPerVector = 4;
// For addresses, and for what is not counted.
constexpr int kOtherRegisters = 24;
constexpr int kMostResidentBlocks = 4;

int power_of_two_from(double value) { return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::ceil(value)))); }
int power_of_two_up_to(int value) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max(value, 1))));
}

class MatvecPlanner {
 public:
  MatvecPlanner(const Task& task, std::span<const TermId> products)
      : task_(task),
        nest_(task.nest),
        columns_(nest_.terms[products.front()].free & ~nest_.outer()),
        variant_(kVariants.at(task.kernel.schedule % kVariants.size())),
        products_(static_cast<int>(products.size())),
        is_quantized_(std::ranges::any_of(products, [&](TermId id) { return nest_.terms[id].quantized; })),
        plan_{.products = {products.begin(), products.end()}} {
    variant_.vectors = variant_.vectors * task.machine.product_intrinsics().vectors_in_flight() / kMostVectorsInFlight;
    // Where no shuffle joins them, the sums of all threads go through shared memory.
    const auto sum_bytes = static_cast<i64>(bytes_of(nest_.terms[products.front()].dtype, kBlockThreads));
    most_sums_ = std::min(kMostSums, power_of_two_up_to(static_cast<int>(task.target.local_bytes / sum_bytes)));
  }

  MatvecPlan run() && {
    const double rows = task_.points(nest_.rows);
    // In a ragged batch, the next row may have other weights.
    const double row_tiles = nest_.ragged ? rows : std::ceil(rows / std::clamp(most_sums_ / products_, 1, kMostRows));
    plan_.rows = static_cast<int>(std::ceil(rows / row_tiles));
    // The sums and the left operands of more rows need the registers.
    if (plan_.rows > kMostRows / 2 || is_quantized_) variant_.vectors /= 2;
    plan_.schedules = kVariants.size();
    tiles_ = nest_.ragged ? rows : task_.points(nest_.batch) * row_tiles;

    const bool along_columns = plan_walks();
    along_columns ? share_columns() : share_depth();
    int registers = kOtherRegisters + plan_.sums();
    for (MatvecPlan::Run& run : plan_.runs) {
      const double turns = std::ceil(task_.typical(run.depth.steps) / plan_.team.size);
      const double rounds = std::ceil(turns / std::max(variant_.vectors / products_ / plan_.team_steps, 1));
      run.turns = std::max(static_cast<int>(std::ceil(turns / std::max(rounds, 1.0))), 1);
      registers += (static_cast<int>(run.products.size()) * run.turns * plan_.team_steps * kRegistersPerVector) +
                   ((plan_.rows - (is_quantized_ ? 0 : 1)) * 2 * run.depth.width);
    }
    const bool is_double = nest_.terms[plan_.products.front()].dtype == DType::Float64;
    plan_.resident_blocks =
        is_double ? 1 : std::clamp(kRegistersOfWorker / kBlockThreads / registers, 2, kMostResidentBlocks);
    return std::move(plan_);
  }

 private:
  /// Returns whether the weights are contiguous along the columns.
  bool plan_walks() {
    std::map<IndexSet, std::vector<TermId>> by_depth;
    IndexSet axes = columns_;
    for (const TermId id : plan_.products) {
      by_depth[nest_.terms[id].bound].push_back(id);
      axes |= nest_.terms[id].bound;
    }
    const Work weights = read_operands(nest_, plan_.products, 1);
    const int innermost = is_quantized_ ? -1 : contiguous_axis(task_, axes, weights);
    const bool along_columns = innermost >= 0 && contains(columns_, index_bit(innermost));
    const int most_columns = std::min(power_of_two_up_to(most_sums_ / products_ / plan_.rows), kVectorBytes);
    plan_.columns = plan_walk(task_, order_axes(columns_, innermost), weights, along_columns ? most_columns : 1);
    for (const auto& [depth, products] : by_depth) {
      const Work own = read_operands(nest_, products, 1);
      const std::vector<int> order = order_axes(depth, is_quantized_ ? -1 : contiguous_axis(task_, depth, own));
      plan_.runs.push_back({products, along_columns ? plan_walk(task_, order, own, 1) : walk_depth(order, own)});
      steps_ = std::max(steps_, task_.typical(plan_.runs.back().depth.steps));
    }
    return along_columns;
  }

  /// A step through quantized weights stays within the innermost axis, and so within a block that has one scale. They
  /// are so narrow that it may have more lanes than a vector access.
  [[nodiscard]] Walk walk_depth(const std::vector<int>& order, const Work& weights) const {
    if (!is_quantized_) return plan_walk(task_, order, weights);
    const int most =
        std::min(plan_.rows == 1 ? kWeightsOfOneRow : kWeightsOfRows, 2 * task_.machine.limits().most_lanes);
    return plan_walk(nest_, order, weights, std::gcd(most, static_cast<int>(task_.points(index_bit(order.back())))));
  }

  [[nodiscard]] double blocks() const { return tiles_ * std::ceil(task_.points(columns_) / plan_.block_columns()); }
  [[nodiscard]] bool leaves_workers_idle() const { return blocks() < kLeastFullness * task_.target.workers; }

  /// Neighbouring threads take neighbouring steps of the depth.
  void share_depth() {
    Team& team = plan_.team;
    team.size = std::max(power_of_two_from(std::min<double>(steps_, kBlockThreads)), kSmallestTeam);
    const auto turns = [&] { return std::ceil(steps_ / team.size); };
    while (team.size > kCoalescedTeam && steps_ < kLeastFullness * turns() * team.size) team.size /= 2;

    const int vectors = std::max(variant_.vectors / products_, 1);
    const int wanted = std::max(static_cast<int>(vectors / turns()), variant_.fewest_columns * plan_.rows);
    plan_.team_steps = power_of_two_up_to(std::min({wanted, vectors, most_sums_ / products_ / plan_.rows}));
    while (plan_.team_steps > 1 && leaves_workers_idle()) plan_.team_steps /= 2;
    while (team.size < kBlockThreads && team.size < steps_ && leaves_workers_idle()) team.size *= 2;
  }

  /// Neighbouring threads take neighbouring steps through the columns.
  void share_columns() {
    Team& team = plan_.team;
    team.stride = task_.target.lanes;
    team.size = std::max(power_of_two_from(std::min<double>(steps_, kBlockThreads / static_cast<double>(team.stride))),
                         kSmallestTeam);
    const auto narrow_while = [&](int least_stride, double least_blocks) {
      while (team.stride > least_stride && team.size < steps_ && blocks() < least_blocks) {
        team.stride /= 2;
        team.size *= 2;
      }
    };
    narrow_while(kCoalescedTeam, 4.0 * task_.target.workers);
    narrow_while(kSectorThreads, kLeastFullness * task_.target.workers);
  }

  const Task& task_;
  const Nest& nest_;
  IndexSet columns_;
  MatvecVariant variant_;
  int products_;
  bool is_quantized_;
  int most_sums_ = kMostSums;
  /// Of the batch and the rows.
  double tiles_ = 1;
  /// Of the deepest run.
  double steps_ = 1;
  MatvecPlan plan_;
};

}  // namespace

MatvecPlan plan_matvec(const Task& task, std::span<const TermId> products) {
  return MatvecPlanner(task, products).run();
}

bool is_faster_in_tiles(const Task& task, const MatvecPlan& plan) {
  const Nest& nest = task.nest;
  const auto suits_tiles = [&](TermId id) {
    const Term& product = nest.terms[id];
    return is_half(product.operand_dtype) && is_copied(nest, product, 0) && is_copied(nest, product, 1) &&
           task.points(product.bound) >= kLongStrip;
  };
  if (nest.count(TermKind::Reduce) > 0 || !std::ranges::all_of(plan.products, suits_tiles)) return false;
  return plan.team.stride > 1 && plan.team.stride < kCoalescedTeam;
}

TermId multiplicand(const Nest& nest, const Term& product, int side) {
  if (multiplies_bytes(product)) return operand_of(nest, product, side);
  return side == 0 ? product.operands[0] : factors_of(nest, product).unscaled;
}

Work read_operands(const Nest& nest, std::span<const TermId> products, int side, std::string_view stem,
                   std::string_view suffix) {
  Work work;
  for (const TermId id : products) {
    const TermId operand = multiplicand(nest, nest.terms[id], side);
    work.outputs[operand] = {fmt::format("{}{}{}", stem, operand, suffix), nest.terms[operand].dtype};
  }
  return work;
}

}  // namespace fusile
