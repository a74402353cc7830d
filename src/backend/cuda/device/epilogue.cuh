// Takes a warpgroup's sums through the epilogue, after adding up those of the blocks that share its tile.
#pragma once

#include "column_sums.cuh"
#include "fragments.cuh"
#include "hopper.cuh"

namespace fusile {

/// What one block sends of one piece.
template <typename Sums>
constexpr int kLetterBytes = Sums::kProducts * kWarpgroupThreads * sizeof(typename Sums::Piece);

/// What all the others send to block `rank`.
template <typename Sums, int Split>
__device__ int inbox_bytes(int rank) {
  return (Sums::kPieces - rank + Split - 1) / Split * (Split - 1) * kLetterBytes<Sums>;
}

/// Runs the epilogue on a warp's pieces. `fetch(row, vector)` loads what `finish(row, vector, products, fetched)` needs
/// from memory. It does so for `Window` pieces before the main loop, and has `warm(row, vector)` bring the data of the
/// others into the cache. Each finished piece frees the registers to fetch for `Growth` more.
///
/// With split-K, `Split` blocks have each summed a part of the depth, and each finishes a share of the pieces.
template <typename Sums, typename Fetched, int Window, int Growth, int Split>
class Epilogue {
 public:
  template <typename Fetch, typename Warm>
  __device__ Epilogue(i32 consumer_row, int rank, const Fetch& fetch, const Warm& warm)
      : first_row_(consumer_row + threadIdx.x % kWarpgroupThreads / kWarpThreads * 16), rank_(rank) {
#pragma unroll
    for (int n = 0; n < kShare; ++n) {
      if (n < Window) look_ahead(n, fetch);
      if (n >= Window && is_own(n)) warm(first_row_ + Sums::row(piece(n)), Sums::vector(piece(n)));
    }
  }

  template <typename Fetch, typename Finish>
  __device__ void run(const Sums& sums, Inbox inbox, const Fetch& fetch, const Finish& finish) {
#pragma unroll
    for (int n = Window; n < kFirstWindow; ++n) look_ahead(n, fetch);
    if constexpr (Split > 1) exchange(sums, inbox);
#pragma unroll
    for (int n = 0; n < kShare; ++n) {
      if (!is_own(n)) break;
      Piece products[Sums::kProducts];
#pragma unroll
      for (int product = 0; product < Sums::kProducts; ++product) {
        products[product] = Split > 1 ? total(inbox, n, product) : sums.take(product, n);
      }
      finish(first_row_ + Sums::row(piece(n)), Sums::vector(piece(n)), products, fetched_[n]);
#pragma unroll
      for (int more = 0; more < Growth; ++more) look_ahead(kFirstWindow + n * Growth + more, fetch);
    }
    if constexpr (Split > 1) Inbox::close();
  }

 private:
  using Piece = typename Sums::Piece;
  static constexpr int kWidth = sizeof(Piece) / sizeof(f32);
  static constexpr int kShare = (Sums::kPieces + Split - 1) / Split;
  // The registers of the main loop are free by then.
  static constexpr int kFirstWindow = Window + 2;
  // A warp's accesses to the inbox are contiguous only in runs of up to 16 bytes for each thread.
  static constexpr int kRun = kWidth < 4 ? kWidth : 4;

  __device__ int piece(int n) const { return Split > 1 ? n * Split + rank_ : n; }
  __device__ bool is_own(int n) const { return Sums::kPieces % Split == 0 || piece(n) < Sums::kPieces; }

  template <typename Fetch>
  __device__ void look_ahead(int n, const Fetch& fetch) {
    if (n < kShare && is_own(n)) fetched_[n] = fetch(first_row_ + Sums::row(piece(n)), Sums::vector(piece(n)));
  }

  /// A box has a parcel for each block of the cluster, with a letter for each piece of a share.
  static constexpr int kParcelBytes = kShare * kLetterBytes<Sums>;
  static __device__ u32 place_in_box(int block, int n, int product, int lane) {
    return block * kParcelBytes + n * kLetterBytes<Sums> +
           ((product * kWidth + lane) * kWarpgroupThreads + threadIdx.x * kRun) * sizeof(f32);
  }

  static __device__ void sync_warpgroup() { asm volatile("bar.sync 1, %0;" ::"n"(kWarpgroupThreads) : "memory"); }

  /// Stores from one block to another are slow, so whole parcels go by TMA, out of the ring's memory.
  __device__ void exchange(const Sums& sums, Inbox inbox) const {
    const u32 outbox = tile_memory_address();
    sync_warpgroup();
#pragma unroll
    for (int piece = 0; piece < Sums::kPieces; ++piece) {
#pragma unroll
      for (int product = 0; product < Sums::kProducts; ++product) {
        const Piece values = sums.take(product, piece);
#pragma unroll
        for (int lane = 0; lane < kWidth; lane += kRun) {
          const u32 box = piece % Split == rank_ ? inbox.address : outbox;
          const u32 place = box + place_in_box(piece % Split, piece / Split, product, lane);
          store(tile_pointer<f32>(place), load<kRun>(values.lanes + lane));
        }
      }
    }
    fence_async_proxy();
    Inbox::await_others();
    sync_warpgroup();
    if (const int to = threadIdx.x; to < Split && to < Sums::kPieces && to != rank_) {
      inbox.send(to, rank_ * kParcelBytes, outbox + to * kParcelBytes, inbox_bytes<Sums, Split>(to) / (Split - 1));
    }
    if (is_own(0)) inbox.await_delivery();
    Inbox::confirm();
  }

  /// Always in the same order, so that each run gives the same bits.
  static __device__ Piece total(Inbox inbox, int n, int product) {
    Piece sum{};
#pragma unroll
    for (int sender = 0; sender < Split; ++sender) {
#pragma unroll
      for (int first = 0; first < kWidth; first += kRun) {
        const auto part = load<kRun>(tile_pointer<f32>(inbox.address + place_in_box(sender, n, product, first)));
#pragma unroll
        for (int lane = 0; lane < kRun; ++lane) sum[first + lane] += part[lane];
      }
    }
    return sum;
  }

  i32 first_row_;
  int rank_;
  Fetched fetched_[kShare];
};

}  // namespace fusile
