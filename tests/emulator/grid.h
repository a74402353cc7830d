// Runs a launch. The threads of a cluster are fibers, and each runs until it must wait for another.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <vector>

#include "kernel.h"

namespace emulator {

inline constexpr int kLanes = 32;
inline constexpr u32 kWholeWarp = ~0U;
/// Where a shared address has the rank of its block.
inline constexpr int kRankShift = 24;

struct Operands;
struct Thread;
struct Block;

/// The operands of each lane that takes part, and null for the others.
using Lanes = std::array<Operands*, kLanes>;

/// Work that is asynchronous on a card. It is done at the last moment, so that a missing wait gives a wrong result.
template <typename Work>
class CommitGroups {
 public:
  void start(Work work) { pending_.push_back(std::move(work)); }
  void commit() { ends_.push_back(started()); }
  [[nodiscard]] std::size_t started() const { return done_ + pending_.size(); }
  [[nodiscard]] Work& at(std::size_t number) { return pending_[number - done_]; }

  /// Does the first `count` that were started.
  void finish(std::size_t count) {
    if (count <= done_) return;
    const auto end = pending_.begin() + static_cast<std::ptrdiff_t>(count - done_);
    for (auto work = pending_.begin(); work != end; ++work) (*work)();
    pending_.erase(pending_.begin(), end);
    done_ = count;
  }

  void wait(std::size_t groups_left) {
    for (; ends_.size() > groups_left; ends_.erase(ends_.begin())) finish(ends_.front());
  }

 private:
  std::vector<Work> pending_;
  std::vector<std::size_t> ends_;
  std::size_t done_ = 0;
};

/// Of `cp.async`. The bytes that are not read are zero.
struct Copy {
  u8* to;
  const u8* from;
  u32 bytes;
  u32 read_bytes;

  void operator()() const;
};

/// A warp's part of a wgmma.
struct Product {
  std::array<float*, kLanes> sums;
  std::array<std::array<u32, 4>, kLanes> left;
  std::function<void(const Product&)> multiply;

  void operator()() const { multiply(*this); }
};

struct Warp {
  Thread* first = nullptr;
  u32 alive = 0;
  /// The lanes that wait in `meet_warp`.
  u32 arrived = 0;
  /// Of the lanes that wait for the block.
  const void* barrier = nullptr;
  CommitGroups<Product> products;
};

struct NamedBarrier {
  u32 arrived = 0;
  /// Zero for all threads that have not ended.
  u32 expected = 0;
  u32 votes = 0;
  std::vector<Thread*> waiting;
};

struct Cluster {
  std::vector<Block*> blocks;
  u32 alive = 0;
  u32 arrived = 0;
  u32 phase = 0;
  std::vector<Thread*> waiting;
};

struct Block {
  Index index{};
  u32 rank = 0;
  u32 alive = 0;
  Cluster* cluster = nullptr;
  u8* shared_memory = nullptr;
  u32 shared_bytes = 0;
  std::array<NamedBarrier, 16> barriers;
};

struct Thread {
  Index index{};
  int lane = 0;
  Warp* warp = nullptr;
  Block* block = nullptr;
  struct Fiber* fiber = nullptr;
  bool has_ended = false;
  /// Of the instruction that it is in.
  Operands* operands = nullptr;

  u32 meeting_mask = 0;
  const std::function<void(const Lanes&)>* meeting = nullptr;
  u32 barrier_votes = 0;
  u32 barrier_voters = 0;
  /// The phases of the cluster's barrier that it has arrived at.
  u32 cluster_arrivals = 0;
  std::size_t products = 0;
  CommitGroups<Copy> copies;
  CommitGroups<std::function<void()>> bulk_stores;
};

struct Launch {
  Kernel* kernel = nullptr;
  Index grid{};
  Index block{};
  u32 shared_bytes = 0;
  u32 cluster = 1;
  /// All blocks are then resident at once.
  bool is_cooperative = false;
};

/// One at a time. Throws with what a thread did wrong.
void run(const Launch& launch, void* const* arguments);

// For instructions.

const Launch& this_launch();
Thread& this_thread();

/// Ends the launch, and names the running thread and its place in the source.
[[noreturn]] void fault(const std::string& what);

/// Until another thread wakes this one.
void suspend();
/// Empties the list.
void wake(std::vector<Thread*>& threads);
/// Ahead of the other warps, so that each warp gets as far from the rest as the barriers let it.
void wake_lanes(const Warp& warp, u32 lanes);
/// For a thread that may be polling.
void let_others_run();

/// Faults unless all the bytes lie in a running block.
u8* shared_pointer(u32 address, u32 bytes, u32 alignment);
u32 shared_address(const Block& block, u32 offset);
/// The block of this cluster whose memory holds `pointer`, or null.
const Block* block_holding(const void* pointer);

}  // namespace emulator
