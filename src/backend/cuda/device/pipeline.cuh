// The warp-specialized main loop of a 16-bit or TF32 GEMM on Hopper, with TMA and wgmma.
//
// One warpgroup, the producer, fills a ring of slots in shared memory, each with 128 bytes of the depth of both
// operands. One or two consumers multiply what is in the slots, and run the epilogue from their registers. Two either
// share each tile (cooperative), or alternate (ping-pong): then one's epilogue overlaps the other's wgmma.
//
// Two blocks whose tiles have an operand in common may form a pair. Each multicasts half of it to both, and so fills a
// slot only when the consumers of both are done with it.
#pragma once

#include "epilogue.cuh"
#include "slot_ring.cuh"

namespace fusile {

/// Stands in for a slot, and only brings the tile into the L2 cache.
struct CacheSlot {
  static constexpr u32 address = 0;

  template <typename Tile, typename... Place>
  __device__ void load(Tile, const TensorMap& map, i32 along, Place... place) const {
    if (threadIdx.x % kWarpgroupThreads != 0) return;
#pragma unroll
    for (int panel = 0; panel < Tile::kPanels; ++panel)
      prefetch_box(map, along + panel * Tile::kPanelElements, place...);
  }
};

/// What the producer may do with a right operand before the launches that this one depends on have ended.
enum class Early { Nothing, FillRing, FillRingAndCache };

/// `ByThreads`: whether any operand is moved by the producer's threads, and not by TMA.
template <int Consumers, bool PingPong, int Slots, int SlotBytes, bool ByThreads, bool Paired>
class Pipeline {
 public:
  static constexpr int kConsumerThreads = Consumers * kWarpgroupThreads;

  /// All threads make one. The inbox is for split-K over a cluster.
  explicit __device__ Pipeline(int inbox_bytes = 0) : warpgroup_(__shfl_sync(~0u, threadIdx.x / kWarpgroupThreads, 0)) {
    if (threadIdx.x < Slots) {
      Ring::full(threadIdx.x).create(ByThreads ? kWarpgroupThreads : 1);
      Ring::empty(threadIdx.x).create((PingPong ? kWarpgroupThreads : kConsumerThreads) / kWarpThreads * kBlocks);
      if (threadIdx.x == 0 && inbox_bytes > 0) inbox().barrier.create(1);
      publish_barriers();
    }
    Paired ? sync_cluster() : __syncthreads();
    if (threadIdx.x == 0 && inbox_bytes > 0) inbox().expect(inbox_bytes);
  }

  __device__ bool is_producer() const { return warpgroup_ == Consumers; }
  __device__ int consumer() const { return Consumers == 1 ? 0 : warpgroup_; }
  static __device__ Inbox inbox() {
    return {{tile_memory_address() + Ring::kEndOfBarriers}, Ring::full(0).address + kBarrierBytes};
  }

  /// Starting copies takes few registers, and the sums need many.
  template <int Registers>
  static __device__ void give_up_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
  }
  template <int Registers>
  static __device__ void take_up_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
  }

  /// Fills a slot for each step in [first, last). The functions take a slot and a step.
  template <Early Ahead, typename FillLeft, typename FillRight>
  __device__ void produce(i32 first, i32 last, const FillLeft& fill_left, const FillRight& fill_right) {
    i32 filled = first;
    if (!has_awaited_) {
      if constexpr (Ahead != Early::Nothing) {
#pragma unroll 1
        for (; filled < min(last, first + Slots); ++filled) fill_right(slot(filled - first), filled);
      }
      if constexpr (Ahead == Early::FillRingAndCache) {
#pragma unroll 1
        for (i32 step = filled; step < min(last, filled + kMostCachedSteps); ++step) fill_right(CacheSlot{}, step);
      }
      await_inputs();
      has_awaited_ = true;
    }
#pragma unroll 1
    for (i32 step = first; step < last; ++step) {
      Ring::empty(place_.slot).wait(place_.phase ^ 1);
      if (step >= filled) fill_right(slot(place_.slot), step);
      fill_left(slot(place_.slot), step);
      if constexpr (ByThreads) Ring::full(place_.slot).expect_copies();
      Ring::full(place_.slot).arrive();
      place_.advance();
    }
  }

  /// A block must not end while its copies are under way, or while its partner may still arrive at its barriers.
  __device__ void end_production() {
    if constexpr (ByThreads) asm volatile("cp.async.wait_all;" ::: "memory");
    for (int n = 0; Paired && n < Slots; ++n, place_.advance()) Ring::empty(place_.slot).wait(place_.phase ^ 1);
  }

  /// Adds the products of `steps` slots, from `first_row` of the left operand on, to the sums from `FirstSum` on. The
  /// last of them may still be running on return.
  template <typename Left, typename Right, int FirstSum, int Blocks, int Count, typename Multiply>
  __device__ void consume(i32 steps, i32 first_row, f32 (&sums)[Blocks][Count], const Multiply& multiply) {
    // Otherwise the zeros are written where the loop is skipped, and the assembler then waits after every wgmma.
    if constexpr (FirstSum == 0) {
#pragma unroll
      for (int block = 0; block < Blocks; ++block) pin(sums[block]);
    }
#pragma unroll 1
    for (i32 step = 0; step < steps; ++step) {
      Ring::full(place_.slot).wait(place_.phase);
      if constexpr (ByThreads) fence_async_proxy();
      begin_products();
      const Left left{slot(place_.slot).address};
      const Right right{left.address + Left::kBytes};
#pragma unroll
      for (int depth = 0; depth < Left::kDepth; depth += 2 * Left::kUnitElements) {
#pragma unroll
        for (int block = 0; block < Blocks; ++block) {
          multiply(sums[block] + FirstSum, left.descriptor(first_row + block * 64, depth), right.descriptor(0, depth));
        }
      }
      commit_products();
      await_products<1>();
      release_held_slot();
      held_slot_ = place_.slot;
      place_.advance();
    }
  }

  template <int Blocks, int Count>
  __device__ void end_tile(f32 (&sums)[Blocks][Count]) {
    await_products<0>();
    release_held_slot();
    held_slot_ = -1;
#pragma unroll
    for (int block = 0; block < Blocks; ++block) pin(sums[block]);
  }

  /// Waits until the other consumer has issued the tile before this one, and passes over its `steps` slots.
  __device__ void take_turn(u32 steps) {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + consumer()), "n"(kConsumerThreads) : "memory");
    place_.phase ^= (place_.slot + steps) / Slots % 2;
    place_.slot = (place_.slot + steps) % Slots;
  }
  __device__ void pass_turn() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(2 - consumer()), "n"(kConsumerThreads) : "memory");
  }

  /// A barrier for the threads of one consumer.
  __device__ void sync_consumer() const {
    asm volatile("bar.sync %0, %1;" ::"r"(3 + consumer()), "n"(kWarpgroupThreads) : "memory");
  }

 private:
  // As in pipeline_plan.h.
  static constexpr int kBarrierBytes = 256;
  static_assert((2 * Slots + 1) * sizeof(u64) <= kBarrierBytes && Slots > 1);
  static constexpr int kBlocks = Paired ? 2 : 1;
  static constexpr int kMostCachedSteps = 32;

  using Ring = SlotRing<0, SlotBytes, Slots, Slots * SlotBytes>;

  static __device__ Slot slot(u32 n) { return {Ring::address(n), Ring::full(n), threadIdx.x % kWarpgroupThreads == 0}; }

  __device__ void release_held_slot() const {
    const u32 lane = threadIdx.x % kWarpThreads;
    if (held_slot_ < 0 || lane >= kBlocks) return;
    Paired ? Ring::empty(held_slot_).arrive_in_block(lane) : Ring::empty(held_slot_).arrive();
  }

  int warpgroup_;
  RingPlace<Slots> place_;
  int held_slot_ = -1;
  bool has_awaited_ = false;
};

}  // namespace fusile
