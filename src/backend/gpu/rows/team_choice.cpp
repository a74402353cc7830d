#include "backend/gpu/rows/team_choice.h"

#include <algorithm>
#include <array>
#include <bit>

namespace fusile {
namespace {

// By `RowShape::schedule`: the loads that a thread has in flight. More hide the latency, but leave room for fewer
// threads.
constexpr std::array<int, kTeamChoices> kLoadsPerThread{4, 8, 2};
// Of narrower loads, as along rows of an odd length, it needs more.
constexpr int kLeastBytesOfLoad = 8;
// A row stays in registers with up to so many steps for each member.
constexpr int kTurnsOnChip = 8;
// Where other threads have the neighbouring rows, so few steps take less time than joining partial results.
constexpr int kStepsOfLoneThread = 16;
// The threads that a multiprocessor needs to be busy.
constexpr int kThreadsPerWorker = 1024;
// With few rows, more blocks and larger ones pay beyond so many rounds of loads. Neighbouring threads must still read
// what memory delivers at once. So many threads take all the bandwidth of a multiprocessor.
constexpr int kRoundsOfFewRows = 4;
constexpr int kShortestRunBytes = 64;
constexpr int kThreadsToFillWorker = 512;
// A load takes a whole line of the L1 cache while it is under way, however little of it it reads.
constexpr int kLineOfCacheBytes = 128;
// A warp for each scheduler of a multiprocessor.
constexpr int kSmallestBlock = 128;

class TeamChooser {
 public:
  TeamChooser(const RowShape& shape, const Target& target, const MachineLimits& limits)
      : shape_(shape),
        target_(target),
        limits_(limits),
        turns_(std::max(kLoadsPerThread.at(shape.schedule % kTeamChoices) / std::max(shape.loads, 1), 1) *
               (shape.interleaved ? 1 : std::max(kLeastBytesOfLoad / shape.load_bytes, 1))) {}

  [[nodiscard]] Team along_row() const {
    Team team;
    while (team.size < kBlockThreads && team.size < shape_.steps &&
           (leaves_gaps(team) || has_many_turns(team) || leaves_gpu_idle(team))) {
      team.size *= 2;
    }
    while (shape_.is_alone && team.size < limits_.largest_block && should_grow(team)) team.size *= 2;
    return team;
  }

  [[nodiscard]] Team across_rows() const {
    Team team;
    const int along_line = std::clamp(kLineOfCacheBytes / shape_.load_bytes, kCoalescedThreads,
                                      std::max(target_.lanes, kCoalescedThreads));
    while (team.stride < along_line && team.stride < shape_.rows) team.stride *= 2;
    while (team.span() < kBlockThreads && work_of_row() > kStepsOfLoneThread && should_grow(team)) team.size *= 2;
    while (is_slow_for_few_rows(team) && team.stride * shape_.load_bytes >= 2 * kShortestRunBytes) {
      team = {.size = 2 * team.size, .stride = team.stride / 2};
    }
    const int largest = shape_.is_alone ? std::min(limits_.largest_block, kThreadsToFillWorker) : kBlockThreads;
    while (is_slow_for_few_rows(team) && team.span() < largest) team.size *= 2;
    while (team.span() < kBlockThreads && team.stride < target_.lanes && team.stride < shape_.rows) team.stride *= 2;
    return team;
  }

 private:
  /// Rows of a few bytes follow each other so closely that a warp's teams read and write whole sectors between them.
  [[nodiscard]] bool leaves_gaps(Team team) const {
    return team.size < kCoalescedThreads && shape_.steps * shape_.load_bytes > team.size * kLeastBytesOfLoad;
  }
  [[nodiscard]] bool leaves_gpu_idle(Team team) const {
    return shape_.rows * team.size < target_.workers * kThreadsPerWorker;
  }
  [[nodiscard]] double work_of_row() const { return shape_.steps * shape_.serial_trips; }
  [[nodiscard]] bool has_many_turns(Team team, int rounds = 1) const {
    return team.size < shape_.steps && team.size * turns_ * rounds < work_of_row();
  }
  /// Whether it leaves multiprocessors without a block, while the others wait for memory round after round.
  [[nodiscard]] bool is_slow_for_few_rows(Team team) const {
    return shape_.rows / team.stride < target_.workers && has_many_turns(team, kRoundsOfFewRows);
  }

  /// A row that is gone through again stays in registers or, with fewer rows under way, in the cache.
  [[nodiscard]] bool should_grow(Team team) const {
    return (has_many_turns(team) && leaves_gpu_idle(team)) ||
           (shape_.revisits && team.size * kTurnsOnChip < shape_.steps);
  }

  const RowShape& shape_;
  const Target& target_;
  const MachineLimits& limits_;
  int turns_;
};

}  // namespace

int most_rows_of_team(const Nest& nest, int axis, std::span<const i64> sizes) {
  i64 most = 0;
  for (const Term& load : nest.terms) {
    if (load.kind != TermKind::Load || !contains(load.free, index_bit(axis)) || contains(nest.outer(), load.free))
      continue;
    const i64 stride = std::abs(evaluate(nest.stride(load.index, axis).value_or(1), sizes));
    most = std::max(most, stride <= 1 ? kVectorBytes : std::max<i64>(kVectorBytes / bytes_of(load.dtype, stride), 1));
  }
  return most == 0 ? kVectorBytes : static_cast<int>(std::bit_floor(static_cast<unsigned>(most)));
}

Team choose_team(const RowShape& shape, const Target& target, const MachineLimits& limits) {
  const TeamChooser chooser(shape, target, limits);
  return shape.interleaved ? chooser.across_rows() : chooser.along_row();
}

int threads_for(Team team, const RowShape& shape, const Target& target, const MachineLimits& limits) {
  const bool has_few_blocks = shape.rows * team.size < target.workers * kBlockThreads;
  return std::max({team.span(), has_few_blocks ? kSmallestBlock : kBlockThreads, limits.smallest_block});
}

}  // namespace fusile
