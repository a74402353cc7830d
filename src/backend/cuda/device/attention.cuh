// The main loop of FlashAttention: a block keeps its queries in shared memory, and streams tiles of keys and values
// past them. No score leaves the registers.
//
// The warps form a grid. Each has 16 rows and a share of each tile's keys. The blocks of a cluster share the tiles.
#pragma once

#include "key_range.cuh"
#include "online_softmax.cuh"
#include "row_products.cuh"

namespace fusile {

/// A tile whose lines are keys, in the order that gives each thread runs of `Width` neighbours among its scores. So it
/// reads a mask or a bias in wide accesses. The order within a sum is free, as long as keys and values agree on it.
template <typename Tile, int Width>
struct KeyLines : Tile {
  template <int Threads, typename Locate>
  __device__ void copy(u32 thread, const Locate& locate) const {
    Tile::template copy<Threads>(thread, [&](i32 line, i32 unit) { return locate(key_in(line), unit); });
  }
  template <int Threads, int ReadWidth, typename Read>
  __device__ void compute(u32 thread, const Read& read) const {
    Tile::template compute<Threads, ReadWidth>(thread, [&](i32 line, i32 n) { return read(key_in(line), n); });
  }

 private:
  static __device__ i32 key_in(u32 line) {
    if constexpr (Width <= 2) return line;
    return line / (4 * Width) * (4 * Width) + line % 8 / 2 * Width + line % (4 * Width) / 8 * 2 + line % 2;
  }
};

/// `Width` is that of the runs of keys, and `Sums` the fragments of the result.
template <int RowWarps, int KeyWarps, int Stages, int Width, typename Queries, typename Keys, typename Values,
          typename Sums>
class Attention {
 public:
  static constexpr int kTileKeys = Keys::kOuter;

  static __device__ Queries queries() { return {tile_memory_address()}; }
  static __device__ Keys keys(u32 stage) { return {queries().address + Queries::kBytes + stage * kStageBytes}; }
  static __device__ Values values(u32 stage) { return {keys(stage).address + Keys::kBytes}; }
  /// The last stage is the last to be filled.
  static __device__ TileRange* scratch() { return tile_pointer<TileRange>(keys(Stages - 1).address); }

  /// `fill(stage, tile)` starts to fill a stage; the queries' copies have been started. The other functions take a
  /// tile, a row and the number of a run of keys in the tile. `fetch` loads what `score` needs to turn a run of scores
  /// into logits, and `scale` may change their weights.
  template <bool ForWgmma, typename First, typename Second, typename Fill, typename Fetch, typename Score,
            typename Scale>
  __device__ void run(TileRange range, i32 key_count, const First& first, const Second& second, const Fill& fill,
                      const Fetch& fetch, const Score& score, const Scale& scale) {
    struct Fetched {
      decltype(fetch(0, 0, 0)) of_run[kRuns];
    };
    const auto look_ahead = [&](i32 tile) {
      Fetched fetched;
#pragma unroll
      for (int n = 0; n < kRuns; ++n) fetched.of_run[n] = fetch(tile, row_of(n), run_of(n));
      return fetched;
    };
    stream_tiles<Stages, ForWgmma>(range, fill, look_ahead, [&](u32 stage, i32 tile, const Fetched& fetched) {
      f32 scores[kScores]{};
      first.add_tile(scores, queries(), first_row(), keys(stage), first_key());
      update(scores, [&](int n, Run run) { return score(tile, row_of(n), run_of(n), run, fetched.of_run[n]); });
      if (const i32 left = key_count - tile * kTileKeys; left < kTileKeys) hide_beyond(scores, left);
      softmax_.weigh(scores);
      update(scores, [&](int n, Run run) { return scale(tile, row_of(n), run_of(n), run); });
      second.add_fragments(softmax_.pv.sums[0], scores, values(stage), first_key());
    });
    softmax_.join_row_sums();
  }

  /// Calls `finish(row, vector, sums, row_max, row_sum)` for the results of the first `Rows` rows, after joining what
  /// the warps of a row, and the `Split` blocks of the cluster, have found.
  template <int Rows, int Split, typename Finish>
  __device__ void finish(i32 rank, const Finish& finish) const {
    const auto complete = [&](i32 row, i32 vector, const Result& found) {
      Result whole = found.completed();
      finish(row, vector, &whole.sums, whole.row_max, whole.row_sum);
    };
    if constexpr (KeyWarps == 1 && Split == 1) {
      for_each_piece(complete);
    } else {
      const Shelf<Rows> of_warps{tile_memory_address()};
      __syncthreads();
      for_each_piece([&](i32 row, i32 vector, const Result& found) {
        if (row < Rows) of_warps.at(warp() / RowWarps).put(row, vector, found);
      });
      __syncthreads();
      const auto from_warps = [&](int n, i32 row, i32 vector) { return of_warps.at(n).get(row, vector); };
      if constexpr (Split == 1) {
        join<Rows, KeyWarps>(0, 1, from_warps, complete);
      } else {
        const Shelf<Rows> of_block = of_warps.at(KeyWarps);
        join<Rows, KeyWarps>(0, 1, from_warps,
                             [&](i32 row, i32 vector, const Result& found) { of_block.put(row, vector, found); });
        sync_cluster();
        const auto from_blocks = [&](int n, i32 row, i32 vector) { return of_block.get(row, vector, n); };
        join<Rows, Split>(rank, Split, from_blocks, complete);
        // A block's shared memory goes when the block ends.
        sync_cluster();
      }
    }
  }

 private:
  static constexpr int kThreads = RowWarps * KeyWarps * kWarpThreads;
  static constexpr int kStageBytes = Keys::kBytes + Values::kBytes;
  static constexpr int kWarpKeys = kTileKeys / KeyWarps;
  static constexpr int kScores = kWarpKeys / 2;
  static constexpr int kRuns = kScores / Width;
  static constexpr int kResultWidth = sizeof(typename Sums::Piece) / sizeof(f32);
  using Run = Vector<f32, Width>;
  using Result = AttentionState<kResultWidth>;

  /// States in shared memory. A row's max and sum follow its P·V, and spread the rows over the banks.
  template <int Rows>
  struct Shelf {
    static constexpr int kPitch = Values::kOuter + 4;
    u32 address;

    __device__ Shelf at(int n) const { return {address + n * Rows * kPitch * u32(sizeof(f32))}; }
    __device__ void put(i32 row, i32 vector, const Result& found) const {
      f32* const line = tile_pointer<f32>(address) + row * kPitch;
      store(line + vector * kResultWidth, found.sums);
      if (vector == 0) store(line + Values::kOuter, Vector<f32, 2>{found.row_max, found.row_sum});
    }
    __device__ Result get(i32 row, i32 vector) const { return read(tile_pointer<f32>(address), row, vector); }
    __device__ Result get(i32 row, i32 vector, int rank) const {
      return read(in_cluster(tile_pointer<f32>(address), rank), row, vector);
    }
    static __device__ Result read(const f32* first, i32 row, i32 vector) {
      const Vector<f32, 2> end = load<2>(first + row * kPitch + Values::kOuter);
      return {end[0], end[1], load<kResultWidth>(first + row * kPitch + vector * kResultWidth)};
    }
  };

  static __device__ i32 warp() { return threadIdx.x / kWarpThreads; }
  static __device__ i32 first_row() { return RowWarps == 1 ? 0 : warp() % RowWarps * 16; }
  static __device__ i32 first_key() { return KeyWarps == 1 ? 0 : warp() / RowWarps * kWarpKeys; }

  static __device__ i32 row_of(int run) { return first_row() + Runs<Width>::row(run); }
  static __device__ i32 run_of(int run) { return first_key() / Width + Runs<Width>::vector(run); }

  /// Replaces each run of the scores by `change(its number, it)`.
  template <typename Change>
  static __device__ void update(f32 (&scores)[kScores], const Change& change) {
#pragma unroll
    for (int n = 0; n < kRuns; ++n) Runs<Width>::put(scores, n, change(n, Runs<Width>::get(scores, n)));
  }

  static __device__ void hide_beyond(f32 (&scores)[kScores], i32 keys_in_tile) {
    update(scores, [&](int n, Run run) {
#pragma unroll
      for (int lane = 0; lane < Width; ++lane) {
        if (run_of(n) * Width >= keys_in_tile) run[lane] = minus_infinity();
      }
      return run;
    });
  }

  template <typename Use>
  __device__ void for_each_piece(const Use& use) const {
#pragma unroll
    for (int piece = 0; piece < Sums::kPieces; ++piece) {
      const int half = piece % 2;
      use(first_row() + Sums::row(piece), Sums::vector(piece),
          Result{softmax_.row_maxima[half], softmax_.row_sums[half], softmax_.pv.take(0, piece)});
    }
  }

  /// Joins `Count` parts, for this block's share of the results.
  template <int Rows, int Count, typename Read, typename Use>
  static __device__ void join(i32 rank, i32 ranks, const Read& read, const Use& use) {
    constexpr int kVectors = Values::kOuter / kResultWidth;
    const i32 share = (Rows * kVectors + ranks - 1) / ranks;
#pragma unroll 1
    for (u32 n = rank * share + threadIdx.x; n < min((rank + 1) * share, Rows * kVectors); n += kThreads) {
      Result parts[Count];
#pragma unroll
      for (int part = 0; part < Count; ++part) parts[part] = read(part, n / kVectors, n % kVectors);
      use(n / kVectors, n % kVectors, Result::join(parts));
    }
  }

  OnlineSoftmax<Sums> softmax_;
};

}  // namespace fusile
