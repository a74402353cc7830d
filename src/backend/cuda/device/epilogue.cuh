// Takes a warpgroup's sums through the epilogue, after adding up those of the blocks that share its tile.
#pragma once

#include "fragments.cuh"
#include "hopper.cuh"

namespace fusile {

/// What one block sends of one piece.
template <typename Sums>
constexpr int kLetterBytes = Sums::kProducts * kWarpgroupThreads * sizeof(typename Sums::Piece);

template <typename Sums, int Split>
__device__ int inbox_bytes(int rank) {
  return (Sums::kPieces - rank + Split - 1) / Split * Split * kLetterBytes<Sums>;
}

/// Runs the epilogue on a warp's pieces. `fetch(row, vector)` loads what `finish(row, vector, products, fetched)` needs
/// from memory. It runs `Window` pieces ahead, and so at first before the main loop.
///
/// With `Split` > 1, that many blocks have each summed a part of the depth, and each finishes a share of the pieces.
template <typename Sums, typename Fetched, int Window, int Split>
class Epilogue {
 public:
  template <typename Fetch>
  __device__ Epilogue(i32 consumer_row, int rank, const Fetch& fetch)
      : first_row_(consumer_row + threadIdx.x % kWarpgroupThreads / kWarpThreads * 16), rank_(rank) {
#pragma unroll
    for (int n = 0; n < kWindow; ++n) look_ahead(n, fetch);
  }

  template <typename Fetch, typename Finish>
  __device__ void run(const Sums& sums, Inbox inbox, const Fetch& fetch, const Finish& finish) {
    if constexpr (Split > 1) exchange(sums, inbox);
#pragma unroll
    for (int n = 0; n < kShare; ++n) {
      if (!is_own(n)) break;
      Piece products[Sums::kProducts];
#pragma unroll
      for (int product = 0; product < Sums::kProducts; ++product) {
        products[product] = Split > 1 ? total(inbox, n, product) : sums.take(product, n);
      }
      finish(first_row_ + Sums::row(piece(n)), Sums::vector(piece(n)), products, fetched_[n % kWindow]);
      if (n + kWindow < kShare) look_ahead(n + kWindow, fetch);
    }
  }

 private:
  using Piece = typename Sums::Piece;
  static constexpr int kWidth = sizeof(Piece) / sizeof(f32);
  static constexpr int kShare = (Sums::kPieces + Split - 1) / Split;
  static constexpr int kWindow = Window < kShare ? Window : kShare;

  __device__ int piece(int n) const { return Split > 1 ? n * Split + rank_ : n; }
  __device__ bool is_own(int n) const { return Sums::kPieces % Split == 0 || piece(n) < Sums::kPieces; }

  template <typename Fetch>
  __device__ void look_ahead(int n, const Fetch& fetch) {
    if (is_own(n)) fetched_[n % kWindow] = fetch(first_row_ + Sums::row(piece(n)), Sums::vector(piece(n)));
  }

  static __device__ u32 place_in_inbox(int n, int sender, int product) {
    return (n * Split + sender) * kLetterBytes<Sums> + (product * kWarpgroupThreads + threadIdx.x) * sizeof(Piece);
  }

  __device__ void exchange(const Sums& sums, Inbox inbox) const {
    Inbox::await_others();
#pragma unroll
    for (int piece = 0; piece < Sums::kPieces; ++piece) {
#pragma unroll
      for (int product = 0; product < Sums::kProducts; ++product) {
        inbox.send(piece % Split, place_in_inbox(piece / Split, rank_, product), sums.take(product, piece));
      }
    }
    if (is_own(0)) inbox.await_delivery();
  }

  /// Always in the same order, so that each run gives the same bits.
  static __device__ Piece total(Inbox inbox, int n, int product) {
    Piece sum{};
#pragma unroll
    for (int sender = 0; sender < Split; ++sender) {
      const Piece part = load<kWidth>(tile_pointer<f32>(inbox.address + place_in_inbox(n, sender, product)));
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) sum[lane] += part[lane];
    }
    return sum;
  }

  i32 first_row_;
  int rank_;
  Fetched fetched_[kWindow];
};

}  // namespace fusile
