// Sorts rows in shared memory with a bitonic network. Equal keys compare by their positions, which makes it stable.
#pragma once

#include "block.cuh"

namespace fusile {

template <typename Key>
struct alignas(2 * sizeof(Key)) Ranked {
  Key key;
  i32 position;

  __device__ bool precedes(Ranked other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

/// The block sorts `rows` rows of `read(row, position)`, and calls `write(row, place, position)` for each key. It needs
/// a `Ranked` for each, with the rows filled up to a power of two.
template <typename Key, typename Read, typename Write>
__device__ void sort_rows(i32 rows, i32 length, const Read& read, const Write& write) {
  constexpr Key kHighest = Key(~u64(0) >> (65 - 8 * sizeof(Key)));
  Ranked<Key>* const keys = reinterpret_cast<Ranked<Key>*>(shared_memory);
  const i32 bits = 32 - __clz(length - 1);
  const i32 last = (1 << bits) - 1;
  const i32 count = rows << bits;
  for (i32 n = threadIdx.x; n < count; n += kBlockThreads) {
    keys[n] = {(n & last) < length ? read(n >> bits, n & last) : kHighest, n & last};
  }
  __syncthreads();
  for (i32 run = 2; run <= last + 1; run *= 2) {
    for (i32 distance = run / 2; distance > 0; distance /= 2) {
      for (i32 pair = threadIdx.x; pair < count / 2; pair += kBlockThreads) {
        const i32 low = 2 * pair - (pair & (distance - 1));
        const Ranked<Key> a = keys[low];
        const Ranked<Key> b = keys[low + distance];
        if (b.precedes(a) == ((low & last & run) == 0)) {
          keys[low] = b;
          keys[low + distance] = a;
        }
      }
      __syncthreads();
    }
  }
  for (i32 n = threadIdx.x; n < count; n += kBlockThreads) {
    if ((n & last) < length) write(n >> bits, n & last, keys[n].position);
  }
}

}  // namespace fusile
