// A ring of slots in shared memory, which producers fill and consumers read, with two mbarriers for each slot.
#pragma once

#include "hopper.cuh"

namespace fusile {

/// A slot, as the functions that fill it see it.
struct Slot {
  u32 address;
  Barrier full;
  /// Of the threads that fill it together, only one does.
  bool drives_tma = true;

  /// Has TMA fill a tile. `along` is the coordinate along its lines, and `across` that of its first line.
  template <typename Tile, typename... Batch>
  __device__ void load(Tile tile, const TensorMap& map, i32 along, i32 across, Batch... batch) const {
    if (!drives_tma) return;
    full.expect(Tile::kBytes);
#pragma unroll
    for (int panel = 0; panel < Tile::kPanels; ++panel) {
      load_box(tile.address + panel * Tile::kPanelBytes, full, map, along + panel * Tile::kPanelElements, across,
               batch...);
    }
  }

  /// Fills one panel with a tap of a convolution's patches.
  template <typename Tile, typename... Place>
  __device__ void load_patches(Tile tile, int panel, const TensorMap& map, Place... place) const {
    if (!drives_tma) return;
    full.expect(Tile::kPanelBytes);
    load_patches_box(tile.address + panel * Tile::kPanelBytes, full, map, place...);
  }

  /// As `load`, in a pair. Each block gives the place of its half of the lines.
  template <typename Tile, typename... Place>
  __device__ void load_with_partner(Tile tile, const TensorMap& map, i32 along, Place... place) const {
    full.expect(Tile::kBytes);
    const u32 half = tile.address + blockIdx.x % 2 * (Tile::kPanelBytes / 2);
#pragma unroll
    for (int panel = 0; panel < Tile::kPanels; ++panel) {
      load_box_for_pair(half + panel * Tile::kPanelBytes, full, map, along + panel * Tile::kPanelElements, place...);
    }
  }
};

/// How far a thread has come in a ring.
template <int Slots>
struct RingPlace {
  u32 slot = 0;
  u32 phase = 0;

  __device__ void advance() {
    if (++slot < Slots) return;
    slot = 0;
    phase ^= 1;
  }
};

/// The slots lie from the offset `Start` on, and their barriers from `Barriers` on. A ring of empty slots does nothing.
template <int Start, int SlotBytes, int Slots, int Barriers>
struct SlotRing {
  using Place = RingPlace<Slots>;
  static constexpr bool kExists = SlotBytes > 0;
  static constexpr int kEnd = Start + Slots * SlotBytes;
  static constexpr int kEndOfBarriers = Barriers + 2 * Slots * sizeof(u64);

  static __device__ u32 address(u32 slot) { return tile_memory_address() + Start + slot * SlotBytes; }
  static __device__ Barrier full(u32 slot) { return {tile_memory_address() + Barriers + slot * 8}; }
  static __device__ Barrier empty(u32 slot) { return full(Slots + slot); }

  /// For all threads of the block, before a barrier.
  static __device__ void create(int writers, int readers) {
    if (!kExists || threadIdx.x >= Slots) return;
    full(threadIdx.x).create(writers);
    empty(threadIdx.x).create(readers);
  }

  /// Calls `write(slot)` once the slot is free.
  template <typename Write>
  static __device__ void fill(Place place, const Write& write) {
    if constexpr (kExists) {
      empty(place.slot).wait(place.phase ^ 1);
      write(Slot{address(place.slot), full(place.slot)});
      full(place.slot).arrive();
    }
  }

  static __device__ void await(Place place) {
    if constexpr (kExists) full(place.slot).wait(place.phase);
  }

  /// For a whole warp, which counts as one reader.
  static __device__ void release(u32 slot) {
    if (kExists && threadIdx.x % kWarpThreads == 0) empty(slot).arrive();
  }
};

}  // namespace fusile
