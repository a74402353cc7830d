// An operand in shared memory, in the one layout that TMA writes, that wgmma reads, and that ldmatrix reads without
// bank conflicts.
//
// An operand is seen as [outer][depth]: the outer side is the rows of a left one and the columns of a right one. Its
// lines run whichever way its elements are neighbours in global memory. They are cut into panels 128 bytes wide, and
// within a panel the 16-byte units of each line are shuffled by the line's number.
#pragma once

#include "async_copy.cuh"
#include "warp_matrix.cuh"

namespace fusile {

constexpr int kPanelLineBytes = 128;

// The shuffle goes by the bits of the address, and repeats after eight lines.
extern __shared__ __align__(8 * kPanelLineBytes) u8 tile_memory[];

__device__ inline u32 tile_memory_address() { return u32(__cvta_generic_to_shared(tile_memory)); }

template <typename T>
__device__ T* tile_pointer(u32 address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

template <typename T, int Outer, int Depth, bool AlongDepth>
struct SwizzledTile {
  using Element = T;
  static constexpr int kOuter = Outer;
  static constexpr int kDepth = Depth;
  static constexpr bool kAlongDepth = AlongDepth;
  static constexpr int kUnitElements = kVectorBytes / sizeof(T);
  static constexpr int kPanelElements = kPanelLineBytes / sizeof(T);
  static constexpr int kLines = AlongDepth ? Outer : Depth;
  static constexpr int kLineUnits = (AlongDepth ? Depth : Outer) / kUnitElements;
  static constexpr int kPanels = (kLineUnits + 7) / 8;
  static constexpr int kPanelBytes = kLines * kPanelLineBytes;
  static constexpr int kBytes = kPanels * kPanelBytes;

  u32 address;

  __device__ u32 unit_address(u32 line, u32 unit) const {
    return address + unit / 8 * kPanelBytes + line * kPanelLineBytes + (unit ^ line) % 8 * kVectorBytes;
  }

  __device__ const T* at(u32 outer, u32 depth) const {
    const u32 element = AlongDepth ? depth : outer;
    return tile_pointer<T>(unit_address(AlongDepth ? outer : depth, element / kUnitElements)) + element % kUnitElements;
  }

  /// Starts asynchronous copies of `Width` elements each. `locate(line, vector)` gives a `UnitSource`.
  template <int Threads, int Width = kUnitElements, typename Locate>
  __device__ void copy(u32 thread, const Locate& locate) const {
#pragma unroll
    for (int n = 0; n < kShare<Threads>; ++n) {
      const Place place = place_of<Threads>(thread, n);
      if (!place.exists) continue;
#pragma unroll
      for (int piece = 0; piece < kUnitElements / Width; ++piece) {
        start_copy<Width * sizeof(T)>(unit_address(place.line, place.unit) + piece * Width * u32(sizeof(T)),
                                      locate(place.line, place.unit * (kUnitElements / Width) + piece));
      }
    }
  }

  /// Fills the tile through registers. `read(line, vector)` gives `Width` elements.
  template <int Threads, int Width, typename Read>
  __device__ void compute(u32 thread, const Read& read) const {
    // A batch's loads are all under way before its first store. Narrow ones take a register for each element.
    constexpr int kMost = Width == 1 ? 4 : 8;
    constexpr int kBatch = kShare<Threads> < kMost ? kShare<Threads> : kMost;
#pragma unroll 1
    for (int first = 0; first < kShare<Threads>; first += kBatch) {
      Vector<T, kUnitElements> units[kBatch];
#pragma unroll
      for (int n = 0; n < kBatch; ++n) {
        const Place place = place_of<Threads, kBatch>(thread, first + n);
        if (!place.exists) continue;
        Vector<T, Width> pieces[kUnitElements / Width];
#pragma unroll
        for (int piece = 0; piece < kUnitElements / Width; ++piece) {
          pieces[piece] = read(place.line, place.unit * (kUnitElements / Width) + piece);
        }
        memcpy(&units[n], pieces, kVectorBytes);
      }
#pragma unroll
      for (int n = 0; n < kBatch; ++n) {
        const Place place = place_of<Threads, kBatch>(thread, first + n);
        if (place.exists) store(tile_pointer<T>(unit_address(place.line, place.unit)), units[n]);
      }
    }
  }

  /// Loads four blocks of 8 × 8 elements. Each quarter of the warp names the corner of one. Of each block, a lane gets
  /// the two elements at outer = lane / 4 and depth = 2 * (lane % 4), whichever way the tile lies.
  __device__ void load_blocks(u32 (&blocks)[4], u32 outer, u32 depth) const {
    const u32 line = threadIdx.x % 8;
    load_matrices<!AlongDepth>(blocks, AlongDepth ? unit_address(outer + line, depth / kUnitElements)
                                                  : unit_address(depth + line, outer / kUnitElements));
  }

  /// Tells wgmma of the 32 bytes of the depth from `depth` on, starting at `outer`.
  __device__ u64 descriptor(u32 outer, u32 depth) const {
    constexpr u64 kSwizzleBy128Bytes = u64(1) << 62;
    constexpr u64 kStrides = u64(kPanelBytes >> 4) << 16 | u64(8 * kPanelLineBytes >> 4) << 32;
    const u32 line = AlongDepth ? outer : depth;
    const u32 element = AlongDepth ? depth : outer;
    const u32 offset =
        element / kPanelElements * kPanelBytes + line * kPanelLineBytes + element % kPanelElements * sizeof(T);
    // Within a cluster, the high bits of an address name the block.
    return kSwizzleBy128Bytes | kStrides | u64((address % (1 << 18) >> 4) + (offset >> 4));
  }

 private:
  struct Place {
    i32 line;
    i32 unit;
    bool exists;
  };

  template <int Threads>
  static constexpr int kShare = (kLines * kLineUnits + Threads - 1) / Threads;

  /// Neighbouring threads take neighbouring units. Where it can, a thread keeps to one place within the lines.
  template <int Threads, int Batch = 1>
  static __device__ Place place_of(u32 thread, int n) {
    constexpr bool kKeepsUnit = Threads % kLineUnits == 0;
    const u32 line =
        kKeepsUnit ? thread / kLineUnits + n * (Threads / kLineUnits) : (n * Threads + thread) / kLineUnits;
    const u32 unit = (kKeepsUnit ? thread : n * Threads + thread) % kLineUnits;
    return {i32(line), i32(unit), kLines * kLineUnits % (Threads * Batch) == 0 || line < kLines};
  }
};

}  // namespace fusile
