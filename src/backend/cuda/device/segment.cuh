// Combines the entries of sparse rows into a tile in shared memory.
//
// Rows may be of any length, so work is dealt out by entries and not by rows. Each block takes the rows that hold its
// share of the entries. Within a tile, each team of threads streams an equal run of entries, whatever rows those belong
// to, and a row that spans several teams is joined in their order. Nothing is atomic, so each run gives the same bits.
#pragma once

#include "block.cuh"

namespace fusile {

struct Span {
  i64 begin;
  i64 end;
};

/// Share number `share` of `rows` rows, whose entries are `entries_of(row)`. A row weighs as much as `RowWeight`
/// entries besides its own.
template <int RowWeight, typename EntriesOf>
__device__ Span share_of_rows(i64 share, i64 shares, i64 rows, const EntriesOf& entries_of) {
  // Even lanes look for the first row, and odd ones for the end.
  const i64 edge = share + threadIdx.x % 2;
  const i64 first = entries_of(0).begin;
  const i64 weight = (entries_of(rows - 1).end - first + RowWeight * rows) * edge / shares;
  i64 row = 0;
  for (i64 step = i64(1) << (63 - __clzll(rows)); step > 0; step /= 2) {
    const i64 probe = row + step - 1;
    if (probe < rows && entries_of(probe).begin - first + RowWeight * probe < weight) row += step;
  }
  row = edge == 0 ? 0 : edge == shares ? rows : row;
  return {__shfl_sync(~0u, row, 0), __shfl_sync(~0u, row, 1)};
}

/// `Rows` rows of `Vectors` vectors. A team has a thread for each vector, with `InFlight` entries on their way.
template <typename T, typename Index, int Rows, int Vectors, int Width, int InFlight>
struct alignas(kVectorBytes) SegmentTile {
  using Lanes = Vector<T, Width>;
  static constexpr int kTeams = kBlockThreads / Vectors;

  Lanes totals[Rows][Vectors];
  /// What each team has of a row that an earlier team has begun, and which line that is; -1 for none.
  Lanes carried[kTeams][Vectors];
  Index bounds[Rows + 1];
  i32 carried_line[kTeams];

  /// Takes on the lines in [first, last), whose rows count from `first_row`.
  template <typename EntriesOf>
  __device__ void locate(i64 first_row, i32 first, i32 last, const EntriesOf& entries_of) {
    for (i32 line = first + threadIdx.x; line < last; line += kBlockThreads) {
      const Span entries = entries_of(first_row + line);
      bounds[line] = entries.begin;
      if (line == last - 1) bounds[last] = entries.end;
    }
  }

  /// Sets those lines to the combination of `read(entry, vector)`. It has a barrier at either end.
  template <typename Read, typename Combine>
  __device__ void fill(i32 first, i32 last, T identity, const Read& read, const Combine& combine) {
    const Lanes nothing = repeated<Width>(identity);
    const auto add = [&](Lanes& total, const Lanes& more) {
#pragma unroll
      for (int lane = 0; lane < Width; ++lane) total[lane] = combine(total[lane], more[lane]);
    };
    const i32 team = threadIdx.x / Vectors;
    const i32 vector = threadIdx.x % Vectors;
    const bool is_member = team < kTeams;
    __syncthreads();

    const Index each = (max(bounds[last] - bounds[first], Index(0)) + kTeams - 1) / kTeams;
    const Index begin = bounds[first] + team * each;
    const Index end = min(begin + each, bounds[last]);
    if (is_member) {
      for (i32 line = first + team; line < last; line += kTeams) {
        if (bounds[line + 1] <= bounds[line]) totals[line][vector] = nothing;
      }
      i32 line = line_of(begin, first, last);
      const bool continues = begin < end && bounds[line] < begin;
      if (vector == 0) carried_line[team] = continues ? line : -1;
      Lanes* destination = continues ? &carried[team][vector] : &totals[line][vector];
      Lanes total = nothing;
      Index end_of_row = bounds[line + 1];
      for (Index entry = begin; entry < end; entry += InFlight) {
        Lanes values[InFlight];
#pragma unroll
        for (int n = 0; n < InFlight; ++n) values[n] = read(min(entry + n, end - 1), vector);
#pragma unroll
        for (int n = 0; n < InFlight && entry + n < end; ++n) {
          if (entry + n >= end_of_row) {
            *destination = total;
            total = nothing;
            while (entry + n >= end_of_row) end_of_row = bounds[++line + 1];
            destination = &totals[line][vector];
          }
          add(total, values[n]);
        }
      }
      if (begin < end) *destination = total;
    }
    __syncthreads();

    // The first team always begins a row.
    const i32 line = is_member && team > 0 ? carried_line[team] : -1;
    if (line >= 0 && carried_line[team - 1] != line) {
      Lanes total = totals[line][vector];
      for (i32 next = team; next < kTeams && carried_line[next] == line; ++next) add(total, carried[next][vector]);
      totals[line][vector] = total;
    }
    __syncthreads();
  }

 private:
  /// The last line that does not begin behind `entry`.
  __device__ i32 line_of(Index entry, i32 line, i32 last) const {
#pragma unroll
    for (i32 step = Rows / 2; step > 0; step /= 2) {
      if (line + step < last && bounds[line + step] <= entry) line += step;
    }
    return line;
  }
};

}  // namespace fusile
