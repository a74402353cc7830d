#include "barriers.h"

namespace emulator {
namespace {

/// Returns the lanes that may go on.
u32 complete_meeting(const Thread& member) {
  Warp& warp = *member.warp;
  const u32 members = member.meeting_mask & warp.alive;
  if ((warp.arrived & members) != members) return 0;
  Lanes lanes{};
  for (int lane = 0; lane < kLanes; ++lane) {
    if ((members >> lane & 1) == 0) continue;
    const Thread& other = warp.first[lane];
    if (other.meeting_mask != member.meeting_mask) return 0;
    const Instruction& own = *member.operands->instruction;
    const Instruction& theirs = *other.operands->instruction;
    if (&own != &theirs && own.text != theirs.text)
      fault(format("lane %d has diverged to `%s`", lane, theirs.text.c_str()));
    lanes.at(lane) = other.operands;
  }
  (*member.meeting)(lanes);
  warp.arrived &= ~members;
  return members;
}

void release_if_complete(const Block& block, NamedBarrier& barrier) {
  if (barrier.arrived == 0 || barrier.arrived < (barrier.expected != 0 ? barrier.expected : block.alive)) return;
  for (Thread* thread : barrier.waiting) {
    thread->barrier_votes = barrier.votes;
    thread->barrier_voters = barrier.arrived;
    thread->warp->barrier = nullptr;
  }
  barrier.arrived = barrier.votes = 0;
  wake(barrier.waiting);
}

Action block_barrier(const Instruction& instruction) {
  enum Kind : u8 { Sync, Arrive, Reduce };
  const auto kind = static_cast<Kind>(instruction.choice({"sync", "arrive", "red"}));
  const int reduction = kind == Reduce ? instruction.choice({"popc", "and", "or"}) : 0;
  const int first = kind == Reduce ? 1 : 0;
  const int last = static_cast<int>(instruction.arguments.size()) - 1;
  const bool has_count = last > 2 * first;
  const bool is_aligned = instruction.has("bar") || instruction.has("aligned");
  return [=](Operands& operands) {
    // Or one lane could arrive twice.
    if (kind == Arrive) meet_warp(kWholeWarp, [](const Lanes&) {});
    Thread& thread = this_thread();
    if (operands.word(first) >= thread.block->barriers.size()) fault("a block has only 16 barriers");
    NamedBarrier& barrier = thread.block->barriers.at(operands.word(first));
    const u32 expected = has_count ? operands.word(first + 1) : 0;
    if (expected % kLanes != 0 || (barrier.arrived > 0 && barrier.expected != expected)) {
      fault(format("a barrier for %u threads is also taken as one for %u", barrier.expected, expected));
    }
    barrier.expected = expected;
    ++barrier.arrived;
    if (kind == Reduce && operands.word(last) != 0) ++barrier.votes;
    if (kind != Arrive) {
      const void* const other = std::exchange(thread.warp->barrier, operands.instruction);
      if (is_aligned && other != nullptr && other != operands.instruction) fault("a warp has diverged to two barriers");
      barrier.waiting.push_back(&thread);
    }
    release_if_complete(*thread.block, barrier);
    if (kind != Arrive) suspend();
    if (kind != Reduce) return;
    const u32 votes = thread.barrier_votes;
    operands.set(reduction == 0 ? votes
                                : static_cast<u32>(reduction == 1 ? votes == thread.barrier_voters : votes > 0));
  };
}

void release_if_complete(Cluster& cluster) {
  if (cluster.arrived == 0 || cluster.arrived < cluster.alive) return;
  cluster.arrived = 0;
  ++cluster.phase;
  wake(cluster.waiting);
}

Action arrive_in_cluster(const Instruction& /*instruction*/) {
  return [](Operands&) {
    Thread& thread = this_thread();
    Cluster& cluster = *thread.block->cluster;
    if (thread.cluster_arrivals++ != cluster.phase) fault("a thread arrives twice in one phase");
    ++cluster.arrived;
    release_if_complete(cluster);
  };
}

Action wait_for_cluster(const Instruction& /*instruction*/) {
  return [](Operands&) {
    Thread& thread = this_thread();
    Cluster& cluster = *thread.block->cluster;
    if (cluster.phase >= thread.cluster_arrivals) return;
    cluster.waiting.push_back(&thread);
    suspend();
  };
}

/// As it lies in shared memory, so that a stray store spoils it.
struct Mbarrier {
  static constexpr u64 kMark = 0x5a5;

  u64 mark : 11;
  u64 parity : 1;
  u64 expected : 15;
  i64 pending : 15;
  i64 bytes : 22;
};

struct Traffic {
  std::vector<Thread*> waiting;
  std::vector<std::function<void()>> transfers;
};

std::map<const Mbarrier*, Traffic>& traffic = *new std::map<const Mbarrier*, Traffic>;

Mbarrier& place_for_mbarrier(u64 address) {
  return *reinterpret_cast<Mbarrier*>(shared_pointer(static_cast<u32>(address), sizeof(Mbarrier), sizeof(Mbarrier)));
}

Mbarrier& mbarrier_at(u64 address) {
  Mbarrier& barrier = place_for_mbarrier(address);
  if (barrier.mark != Mbarrier::kMark) fault("an mbarrier has not been initialized, or has been overwritten");
  return barrier;
}

void update(Mbarrier& barrier, int arrivals, i64 bytes) {
  barrier.pending -= arrivals;
  barrier.bytes += bytes;
  if (barrier.pending < 0) fault("an mbarrier gets more arrivals than it expects");
  if (barrier.pending != 0 || barrier.bytes != 0) return;
  barrier.parity ^= 1;
  barrier.pending = barrier.expected;
  wake(traffic[&barrier].waiting);
}

Action initialize_mbarrier(const Instruction& /*instruction*/) {
  return [](Operands& operands) {
    const u32 count = operands.word(1);
    place_for_mbarrier(operands.address(0)) = {Mbarrier::kMark, 0, count, count, 0};
  };
}

Action expect_bytes(const Instruction& /*instruction*/) {
  return [](Operands& operands) { update(mbarrier_at(operands.address(0)), 0, operands.word(1)); };
}

Action arrive_at_mbarrier(const Instruction& instruction) {
  const bool expects = instruction.has("expect_tx");
  const bool counts = !expects && instruction.arguments.size() > 2;
  return [=](Operands& operands) {
    Mbarrier& barrier = mbarrier_at(operands.address(1));
    operands.set(barrier.parity);
    update(barrier, counts ? static_cast<int>(operands.word(2)) : 1, expects ? operands.word(2) : 0);
  };
}

/// The state that an arrival returns is the parity.
Action wait_at_mbarrier(const Instruction& /*instruction*/) {
  return [](Operands& operands) {
    const Mbarrier& barrier = mbarrier_at(operands.address(1));
    if (barrier.parity == (operands.word(2) & 1)) {
      traffic[&barrier].waiting.push_back(&this_thread());
      suspend();
    }
    operands.set(1);
  };
}

Action arrive_after_copies(const Instruction& instruction) {
  const bool is_expected = instruction.has("noinc");
  return [=](Operands& operands) {
    Mbarrier& barrier = mbarrier_at(operands.address(0));
    if (!is_expected) ++barrier.pending;
    CommitGroups<Copy>& copies = this_thread().copies;
    traffic[&barrier].transfers.emplace_back([&barrier, &copies, count = copies.started()] {
      copies.finish(count);
      update(barrier, 1, 0);
    });
  };
}

}  // namespace

void meet_warp(u32 mask, const Meeting& meeting) {
  Thread& thread = this_thread();
  const u32 own = 1U << thread.lane;
  if ((mask & own) == 0) fault(format("the mask %#x lacks the thread's own lane", mask));
  thread.meeting_mask = mask;
  thread.meeting = &meeting;
  thread.warp->arrived |= own;
  if (const u32 lanes = complete_meeting(thread); lanes != 0) wake_lanes(*thread.warp, lanes);
  suspend();
}

Action with_whole_warp(Meeting meeting) {
  return [meeting = std::move(meeting)](Operands&) {
    if (this_thread().warp->alive != kWholeWarp) fault("some lanes of the warp have ended");
    meet_warp(kWholeWarp, meeting);
  };
}

void leave_barriers(Thread& thread) {
  Warp& warp = *thread.warp;
  warp.alive &= ~(1U << thread.lane);
  for (int lane = 0; warp.arrived != 0 && lane < kLanes; ++lane) {
    if ((warp.arrived >> lane & 1) != 0) wake_lanes(warp, complete_meeting(warp.first[lane]));
  }
  Block& block = *thread.block;
  --block.alive;
  for (NamedBarrier& barrier : block.barriers) release_if_complete(block, barrier);
  Cluster& cluster = *block.cluster;
  --cluster.alive;
  if (thread.cluster_arrivals > cluster.phase) --cluster.arrived;
  release_if_complete(cluster);
}

void start_transfer(u32 mbarrier, u32 bytes, std::function<void()> land) {
  Mbarrier& barrier = mbarrier_at(mbarrier);
  traffic[&barrier].transfers.emplace_back([&barrier, bytes, land = std::move(land)] {
    land();
    update(barrier, 0, -i64{bytes});
  });
}

void land_awaited_copies() {
  for (auto& [barrier, at_barrier] : traffic) {
    auto next = at_barrier.transfers.begin();
    // If the phase ends before all have come, its count of bytes was too low.
    while (next != at_barrier.transfers.end() && !at_barrier.waiting.empty()) (*next++)();
    at_barrier.transfers.erase(at_barrier.transfers.begin(), next);
  }
}

bool forget_mbarriers() {
  return std::ranges::any_of(std::exchange(traffic, {}), [](const auto& one) { return !one.second.transfers.empty(); });
}

std::vector<Decoder> barrier_instructions() {
  const auto poll = [](const Instruction&) -> Action { return [](Operands&) { let_others_run(); }; };
  const auto trap = [](const Instruction&) -> Action {
    return [](Operands&) { fault("a trap or a false assumption"); };
  };
  return {{"bar", block_barrier},
          {"barrier", block_barrier},
          {"barrier.cluster.arrive", arrive_in_cluster, kHopper},
          {"barrier.cluster.wait", wait_for_cluster, kHopper},
          {"mbarrier.init", initialize_mbarrier},
          {"mbarrier.expect_tx", expect_bytes, kHopper},
          {"mbarrier.arrive", arrive_at_mbarrier},
          {"mbarrier.try_wait", wait_at_mbarrier, kHopper},
          {"cp.async.mbarrier.arrive", arrive_after_copies},
          {"nanosleep", poll},
          {"trap", trap},
          {"fence", do_nothing},
          {"membar", do_nothing},
          {"griddepcontrol", do_nothing, kHopper},
          {"setmaxnreg", do_nothing, kHopper}};
}

}  // namespace emulator
