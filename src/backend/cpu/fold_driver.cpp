#include "backend/cpu/fold_driver.h"

#include <algorithm>

#include "backend/cpu/host.h"
#include "backend/cpu/thread_pool.h"
#include "nest/loop_work.h"
#include "nest/nest_builder.h"
#include "nest/stages.h"
#include "support/arithmetic.h"
#include "support/progress.h"

namespace fusile::cpu {
namespace {

// Threads that meet after a nest wait so long for each other, and for what the others wrote.
constexpr double kMeetingUs = 1;
// The driver's own work for one nest.
constexpr double kCallUs = 0.05;
// One core reads weights at this rate from its own L2 cache.
constexpr double kOwnCacheBytesPerUs = 100'000;
constexpr double kRoundUs = 20'000;
// A band without products is so narrow that its states take this part of L2 at most.
constexpr i64 kBandsPerCache = 8;

/// The ids of the sizes that give a band: its first row, and then the number of its rows.
int first_band_size(const Kernel& kernel) {
  return std::max(kernel.fold->counter, kernel.sizes.empty() ? 0 : kernel.sizes.back()) + 1;
}

/// Which of the fold's row extents is cut into bands. The panels of a packed batch are counted from its first point.
std::optional<std::size_t> banded_extent(const Kernel& kernel) {
  const SerialFold& fold = *kernel.fold;
  std::optional<std::size_t> best;
  const auto typical = [&](std::size_t digit) { return evaluate(fold.rows[digit], kernel.typical_sizes); };
  for (std::size_t digit = 0; digit < fold.rows.size(); ++digit) {
    bool is_packed = false;
    for (std::size_t n = 0; n < kernel.nests.size(); ++n) {
      const Nest& nest = kernel.nests[n];
      const auto has_panels = [](const Term& term) { return term.packed || term.quantized; };
      is_packed |=
          contains(nest.batch, index_bit(fold.row_axes[n][digit])) && std::ranges::any_of(nest.terms, has_panels);
    }
    if (!is_packed && (!best || typical(digit) > typical(*best))) best = digit;
  }
  return best;
}

/// Of one step for all rows, on one core.
struct StepWork {
  double us = 0;
  double weight_bytes = 0;

  [[nodiscard]] double us_of_share(double share_of_work, double share_of_weights, const Target& core) const {
    const double bytes = weight_bytes * share_of_weights;
    const bool fits = bytes <= static_cast<double>(host().l2_bytes);
    return std::max(us * share_of_work, bytes / (fits ? kOwnCacheBytesPerUs : core.cache_bytes_per_us));
  }
};

StepWork work_of_step(const Kernel& kernel, const Setting& setting) {
  StepWork work;
  for (std::size_t n = kernel.fold->step_begin; n < kernel.fold->step_end; ++n) {
    const Nest& nest = kernel.nests[n];
    double points = 0;
    for (const Store& store : nest.stores) points = std::max(points, setting.count(nest.extent(store.axes)));
    double instructions = 0;
    for (const Term& term : nest.terms) {
      instructions += term.kind == TermKind::Apply ? primitive(term.op).cost : 1;
      if (!term.is_loop()) continue;
      const double visited = setting.count(nest.extent(term.free)) * setting.count(nest.extent(term.bound));
      if (term.kind != TermKind::Contract) {
        points = std::max(points, visited);
        continue;
      }
      work.us += 2 * visited / setting.target.flops_per_us;
      work.weight_bytes += visited / setting.count(nest.extent(nest.rows)) * static_cast<double>(bytes_of(term.dtype));
    }
    work.us += points * instructions / setting.target.lanes / setting.target.instructions_per_us;
  }
  return work;
}

}  // namespace

std::vector<NestCall> calls_of_fold(const Kernel& kernel) {
  const std::optional<std::size_t> digit = banded_extent(kernel);
  const int first = first_band_size(kernel);
  std::vector<i64> typical = kernel.typical_sizes;
  typical.resize(first + 2);
  const Expr extent = digit ? kernel.fold->rows[*digit] : 1;
  typical[first + 1] = evaluate(extent, typical);

  std::vector<NestCall> calls;
  for (const Nest& nest : kernel.nests) {
    NestCall& call = calls.emplace_back(nest, typical, std::nullopt, calls.size());
    if (!digit) continue;
    const int axis = kernel.fold->row_axes[call.first][*digit];
    const Expr rows = Expr::size(first + 1, {1, extent.bounds().max});
    VariableMap map = VariableMap::identity(nest);
    map.variables[axis].extent = rows;
    map.values[axis] = Expr::size(first, {0, extent.bounds().max - 1}) + Expr::index(axis, rows);
    call.nest = remap(nest, map);
    static const Target kCore = host_target(1);
    form_stages(call.nest, {kCore, typical});
  }
  return calls;
}

/// Takes one band through some steps.
class FoldDriver::Runner {
 public:
  Runner(const FoldDriver& driver, i64 band, const Frame& frame, std::span<Workspace* const> workspaces)
      : nests_(driver.nests_),
        fold_(*driver.kernel_->fold),
        steps_(driver.steps_),
        band_(band + 1 < driver.division_.bands ? driver.full_ : driver.last_),
        buffers_(frame.buffers, frame.buffers + driver.kernel_->buffers.size()),
        frame_{.buffers = buffers_.data(), .sizes = band_.sizes.data(), .zeros = frame.zeros},
        workspaces_(workspaces) {
    band_.sizes[first_band_size(*driver.kernel_)] = band * driver.division_.band_rows;
  }

  void run(Range steps) {
    if (steps.begin == 0) run_nests(0, fold_.step_begin);
    if (steps.begin % 2 != 0) swap_states();
    for (i64 step = steps.begin; step < steps.end; ++step) {
      band_.sizes[fold_.counter] = step;
      run_nests(fold_.step_begin, fold_.step_end);
      swap_states();
    }
    if (steps.end == steps_) run_nests(fold_.step_end, nests_.size());
  }

 private:
  void swap_states() {
    for (const auto& [current, next] : fold_.states) std::swap(buffers_[current], buffers_[next]);
  }

  void run_nests(std::size_t begin, std::size_t end) {
    for (nest_ = begin; nest_ < end; ++nest_) {
      Blocking& blocking = band_.blockings[nest_];
      place_origins(blocking, nests_[nest_].schedule, band_.sizes);
      const auto run = [](void* self, int worker, i64 task) { static_cast<Runner*>(self)->run_task(worker, task); };
      run_in_parallel({.count = blocking.tasks(), .run = run, .context = this}, static_cast<int>(workspaces_.size()));
    }
  }

  void run_task(int worker, i64 number) const {
    Workspace& workspace = *workspaces_[worker];
    workspace.nest = nullptr;  // What it has prepared may be of the step before.
    cpu::run_task(nests_[nest_], band_.blockings[nest_], frame_, workspace, number);
  }

  std::span<const CompiledNest> nests_;
  const SerialFold& fold_;
  i64 steps_;
  Band band_;
  std::vector<void*> buffers_;
  Frame frame_;
  std::span<Workspace* const> workspaces_;
  std::size_t nest_ = 0;
};

FoldDivision divide_fold(const Kernel& kernel, std::span<const i64> sizes, int threads) {
  const SerialFold& fold = *kernel.fold;
  static const Target kCore = host_target(1);
  const StepWork work = work_of_step(kernel, {kCore, sizes});
  if (work.us_of_share(1, 1, kCore) * static_cast<double>(evaluate(fold.steps, sizes)) < 2 * kCore.launch_us)
    threads = 1;

  const std::optional<std::size_t> digit = banded_extent(kernel);
  const i64 rows = digit ? evaluate(fold.rows[*digit], sizes) : 1;
  i64 state_bytes = 0;
  i64 narrowest = host().panel_width(DType::Float32);
  for (const auto& [buffer, elements] : fold.on_chip) {
    state_bytes +=
        static_cast<i64>(bytes_of(kernel.buffers[buffer].dtype, evaluate(elements * product(fold.rows), sizes)));
    narrowest =
        std::min(narrowest, evaluate(elements * product(std::span(fold.rows).subspan(digit ? *digit + 1 : 0)), sizes));
  }
  const i64 for_cache = work.weight_bytes > 0 ? 1 : ceil_divide(state_bytes, host().l2_bytes / kBandsPerCache);
  // Bands share no cache line, and no vector.
  const i64 unit = ceil_divide(host().panel_width(DType::Float32), std::max<i64>(narrowest, 1));
  const i64 band_rows =
      std::min(round_up(ceil_divide(rows, round_up(std::max<i64>(for_cache, 1), threads)), unit), rows);
  const i64 bands = ceil_divide(rows, band_rows);

  const auto nests = static_cast<double>(fold.step_end - fold.step_begin);
  const i64 rounds = ceil_divide(bands, threads);
  const double apart_us =
      work.us_of_share(static_cast<double>(band_rows * rounds) / static_cast<double>(rows), 1, kCore) +
      (kCallUs * nests * static_cast<double>(rounds));
  const double together_us = work.us_of_share(1.0 / threads, 1.0 / threads, kCore) + (kMeetingUs * nests);
  if (threads > 1 && together_us < apart_us) return {rows, rows, 1, threads, together_us};
  return {rows, band_rows, bands, static_cast<int>(std::min<i64>(threads, bands)), apart_us};
}

FoldDriver::FoldDriver(const Kernel& kernel, std::span<const CompiledNest> nests, std::span<const i64> sizes,
                       int threads)
    : kernel_(&kernel),
      nests_(nests),
      steps_(evaluate(kernel.fold->steps, sizes)),
      division_(divide_fold(kernel, sizes, threads)) {
  const auto& [rows, band_rows, bands, used_threads, us_per_step] = division_;
  if (bands > 1) full_ = band_of(sizes, band_rows, 1);
  last_ = band_of(sizes, rows - ((bands - 1) * band_rows), bands > 1 ? 1 : used_threads);
}

FoldDriver::Band FoldDriver::band_of(std::span<const i64> sizes, i64 rows, int threads) const {
  Band band{.sizes = {sizes.begin(), sizes.end()}};
  band.sizes.resize(first_band_size(*kernel_));
  band.sizes.insert(band.sizes.end(), {0, rows});
  for (const CompiledNest& nest : nests_) band.blockings.push_back(block_nest(nest, band.sizes, threads));
  return band;
}

std::vector<Blocking> FoldDriver::blockings() const {
  std::vector<Blocking> all = full_.blockings;
  all.insert(all.end(), last_.blockings.begin(), last_.blockings.end());
  return all;
}

void FoldDriver::run(const Frame& frame, std::span<Workspace* const> workspaces) const {
  // Between two chances to interrupt the run.
  const i64 steps_per_round = static_cast<i64>(kRoundUs / division_.us_per_step) + 1;
  for (i64 first = 0; first < steps_; first += steps_per_round) {
    if (first > 0) allow_interrupt();
    auto run_band = [&](int worker, i64 band) {
      Runner(*this, band, frame, division_.bands > 1 ? workspaces.subspan(worker, 1) : workspaces)
          .run({first, std::min(first + steps_per_round, steps_)});
    };
    const auto run = [](void* job, int worker, i64 band) { (*static_cast<decltype(run_band)*>(job))(worker, band); };
    run_in_parallel({.count = division_.bands, .run = run, .context = &run_band}, division_.threads);
  }
}

}  // namespace fusile::cpu
