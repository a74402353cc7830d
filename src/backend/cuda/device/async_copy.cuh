// Copies from global to shared memory that pass by the registers, on sm_80 and later.
#pragma once

#include "block.cuh"

namespace fusile {

/// Where a unit comes from. If it is not `inside` the operand, it is zero.
struct UnitSource {
  const void* address;
  bool inside;
};

/// `Bytes` is 4, 8 or 16. Only the widest copy can leave the L1 cache alone.
template <int Bytes>
__device__ void start_copy(u32 shared_address, UnitSource source) {
  const int read = source.inside ? Bytes : 0;
  if constexpr (Bytes == kVectorBytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address), "l"(source.address), "r"(read));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address), "l"(source.address), "n"(Bytes),
                 "r"(read));
  }
}

/// Makes a group of the copies that the thread has started since the last one.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int GroupsLeft>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(GroupsLeft) : "memory");
}

}  // namespace fusile
