// Hopper's asynchronous machinery: mbarriers, TMA, wgmma's fences, and thread block clusters.
#pragma once

#include "swizzled_tile.cuh"

namespace fusile {

constexpr int kWarpgroupThreads = 128;

/// The same place in the shared memory of block `rank` of the cluster.
__device__ inline u32 in_block(u32 own_address, u32 rank) {
  u32 mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(own_address), "r"(rank));
  return mapped;
}

/// Passes from one phase to the next when all arrivals have been made, and all expected bytes have come.
struct Barrier {
  u32 address;

  __device__ void create(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  __device__ void expect(int bytes) const {
    asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  /// The phase also waits for the `cp.async` copies that this thread has started.
  __device__ void expect_copies() const {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }
  __device__ void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }
  __device__ void arrive_in_block(u32 rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address, rank)) : "memory");
  }
  /// Returns once the last phase of this parity is over. On a new barrier, that of parity 1 is.
  __device__ void wait(u32 parity) const {
    asm volatile(
        "{\n.reg .pred done;\nagain:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again;\n}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// Makes new barriers known to TMA, and to the other blocks of the cluster.
__device__ inline void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

/// Orders ordinary accesses to shared memory with those of TMA and of wgmma.
__device__ inline void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

struct alignas(64) TensorMap {
  u64 opaque[16];
};

__device__ inline void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

/// Has TMA move a box to `address`. The coordinates start with the innermost.
__device__ inline void load_box(u32 address, Barrier barrier, const TensorMap& map, i32 x, i32 y) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, {%3, %4}], [%1];"
               :
               : "r"(address), "r"(barrier.address), "l"(&map), "r"(x), "r"(y)
               : "memory");
}
__device__ inline void load_box(u32 address, Barrier barrier, const TensorMap& map, i32 x, i32 y, i32 a, i32 b, i32 c) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%2, {%3, %4, %5, %6, %7}], [%1];"
      :
      : "r"(address), "r"(barrier.address), "l"(&map), "r"(x), "r"(y), "r"(a), "r"(b), "r"(c)
      : "memory");
}

/// The same, to that address and barrier in both blocks of a cluster of two.
__device__ inline void load_box_for_pair(u32 address, Barrier barrier, const TensorMap& map, i32 x, i32 y) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%2, {%3, %4}], [%1], %5;"
      :
      : "r"(address), "r"(barrier.address), "l"(&map), "r"(x), "r"(y), "h"(u16(3))
      : "memory");
}
__device__ inline void load_box_for_pair(u32 address, Barrier barrier, const TensorMap& map, i32 x, i32 y, i32 a, i32 b,
                                         i32 c) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%2, {%3, %4, %5, %6, %7}], [%1], %8;"
      :
      : "r"(address), "r"(barrier.address), "l"(&map), "r"(x), "r"(y), "r"(a), "r"(b), "r"(c), "h"(u16(3))
      : "memory");
}

/// In the im2col mode: one tap of the windows from the one with this corner on, through lines and images.
__device__ inline void load_patches_box(u32 address, Barrier barrier, const TensorMap& map, i32 c, i32 w, i32 image,
                                        u16 tap_w) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%2, {%3, %4, %5}], [%1], {%6};"
      :
      : "r"(address), "r"(barrier.address), "l"(&map), "r"(c), "r"(w), "r"(image), "h"(tap_w)
      : "memory");
}

__device__ inline void load_patches_box(u32 address, Barrier barrier, const TensorMap& map, i32 c, i32 w, i32 h,
                                        i32 image, u16 tap_w, u16 tap_h) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%2, {%3, %4, %5, %6}], [%1], {%7, %8};"
      :
      : "r"(address), "r"(barrier.address), "l"(&map), "r"(c), "r"(w), "r"(h), "r"(image), "h"(tap_w), "h"(tap_h)
      : "memory");
}

__device__ inline void load_patches_box(u32 address, Barrier barrier, const TensorMap& map, i32 c, i32 w, i32 h, i32 d,
                                        i32 image, u16 tap_w, u16 tap_h, u16 tap_d) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%2, {%3, %4, %5, %6, %7}], [%1], {%8, %9, %10};"
      :
      : "r"(address), "r"(barrier.address), "l"(&map), "r"(c), "r"(w), "r"(h), "r"(d), "r"(image), "h"(tap_w),
        "h"(tap_h), "h"(tap_d)
      : "memory");
}

/// Brings a box into the L2 cache.
__device__ inline void prefetch_box(const TensorMap& map, i32 x, i32 y) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(x), "r"(y));
}
__device__ inline void prefetch_box(const TensorMap& map, i32 x, i32 y, i32 a, i32 b, i32 c) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(&map), "r"(x), "r"(y),
               "r"(a), "r"(b), "r"(c));
}

// wgmma runs beside the warpgroup that issues it, in groups.
__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int StillRunning>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(StillRunning) : "memory");
}

/// Keeps the compiler from moving the uses of these registers across the point where wgmma takes or returns them.
template <int Count>
__device__ void pin(f32 (&sums)[Count]) {
#pragma unroll
  for (int n = 0; n < Count; ++n) asm volatile("" : "+f"(sums[n])::"memory");
}

/// A barrier for all threads of a cluster.
__device__ inline void sync_cluster() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

/// The same place in the shared memory of block `rank` of the cluster.
template <typename T>
__device__ const T* in_cluster(const T* own, u32 rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(rank));
  return own;
}

/// A part of shared memory that the blocks of a cluster write to for each other, once.
struct Inbox {
  Barrier barrier;
  u32 address;

  /// For one thread, before `open`.
  __device__ void expect(int bytes) const {
    barrier.expect(bytes);
    barrier.arrive();
  }
  /// For all threads of the block, after a barrier.
  static __device__ void open() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
  /// Once, for each thread of a block that sends.
  static __device__ void await_others() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

  /// Has TMA move a stretch of this block's shared memory to another block.
  __device__ void send(u32 rank, u32 offset, u32 from, u32 bytes) const {
    asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :
                 : "r"(in_block(address + offset, rank)), "r"(from), "r"(bytes), "r"(in_block(barrier.address, rank))
                 : "memory");
  }

  __device__ void await_delivery() const { barrier.wait(0); }
  /// Tells the others that all has arrived here.
  static __device__ void confirm() { open(); }
  /// A block must not end before what it has sent has been read.
  static __device__ void close() { await_others(); }
};

}  // namespace fusile
