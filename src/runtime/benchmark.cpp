#include "runtime/benchmark.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>
#include <limits>
#include <mutex>
#include <random>

#include "runtime/arena.h"
#include "runtime/context.h"
#include "support/difference.h"
#include "support/fork.h"
#include "support/scalar.h"

namespace fusile {
namespace {

// A prime, so that no two rows of a matrix are equal. Zeros would hide wrong results, and run faster than real data.
constexpr i64 kPatternElements = 16381;
// Sums of thousands of products of such values stay near one.
constexpr double kLargestValue = 0.25;
// At each end of a result, where the first tiles and the ragged ones lie.
constexpr i64 kComparedElements = 1 << 16;
// Several roundings to bfloat16.
constexpr double kTolerance = 2e-2;

// A round is long enough to hide the host's part in it. The rounds alternate the candidates, since clocks drift.
constexpr double kRoundUs = 2000;
constexpr int kRounds = 3;
// The launches of a block, each of which waits for the one before, as in a model.
constexpr int kShortestChain = 3;
constexpr int kLongestChain = 64;
// In units of `Target::cached_tensor_bytes`: reading this much leaves nothing of what came before in the cache.
constexpr i64 kFlushingReads = 8;
// In the same units: with more weights than this, few stay in the cache from run to run.
constexpr i64 kMostCachedWeights = 2;

/// Integers and bools are one: an index that most tables have, and a mask that hides nothing.
Array make_pattern(DType dtype, std::size_t seed) {
  const Array pattern(dtype, {kPatternElements});
  std::mt19937 random(seed);
  std::uniform_real_distribution values(-kLargestValue, kLargestValue);
  for (i64 i = 0; i < kPatternElements; ++i) {
    write_element(pattern, i, scalar_of(dtype, is_float(dtype) ? values(random) : 1));
  }
  return pattern;
}

/// The memory that the candidates share, and the stream on which they run.
class Harness {
 public:
  Harness(const Benchmark& benchmark, std::span<const Candidate> candidates, const Backend& backend)
      : benchmark_(benchmark), candidates_(candidates), backend_(backend), stream_(backend.make_stream()) {
    for (std::size_t slot = 0; slot < benchmark.launch.tensors.size(); ++slot) {
      const StoredTensor& tensor = tensor_of(slot);
      patterns_.push_back(make_pattern(tensor.dtype, slot));
      copies_.push_back(
          {backend.make_array(tensor.dtype, {std::max<i64>(evaluate(tensor.elements, benchmark.sizes), 0)})});
      fill(slot);
    }
    for (const Candidate& candidate : candidates) {
      for (std::size_t n = 0; n < candidate.scratch_elements.size(); ++n) {
        const std::size_t bytes =
            bytes_of(candidate.kernel.buffers[copies_.size() + n].dtype, candidate.scratch_elements[n]);
        if (n == scratch_.size()) scratch_.emplace_back();
        scratch_[n].at_least(bytes, backend);
      }
    }
  }

  /// Runs a candidate once, and returns parts of all that it writes.
  std::vector<Array> results_of(std::size_t candidate) {
    std::vector<std::size_t> written;
    for (std::size_t slot = 0; slot < copies_.size(); ++slot) {
      if (benchmark_.launch.kernel.buffers[slot].written && tensor_of(slot).role != TensorRole::Fault) {
        written.push_back(slot);
        fill(slot);
      }
    }
    stream_->launch(*candidates_[candidate].executable, buffers_of(candidate, 0), benchmark_.sizes);
    std::vector<Array> results;
    for (const std::size_t slot : written) {
      const Array& whole = copies_[slot].front();
      const i64 count = std::min(whole.size(), kComparedElements);
      for (const i64 first : {i64{0}, whole.size() - count}) {
        stream_->copy(results.emplace_back(whole.dtype(), std::vector{count}), part_of(whole, first, count));
      }
    }
    stream_->synchronize();
    return results;
  }

  std::vector<double> times_us() {
    const double rough_us = lap_us(form_chain(0, kShortestChain), 1);
    const auto launches = static_cast<int>(std::ceil(kRoundUs / std::max(rough_us, 1.0)));
    const int length = std::clamp(launches, kShortestChain, kLongestChain);
    if (benchmark_.has_cold_weights) multiply_weights(length);
    std::vector<const Chain*> chains;
    chains.reserve(candidates_.size());
    for (std::size_t candidate = 0; candidate < candidates_.size(); ++candidate) {
      chains.push_back(&form_chain(candidate, length));
    }
    std::vector<double> least(chains.size(), std::numeric_limits<double>::max());
    for (int round = 0; round < kRounds; ++round) {
      for (std::size_t n = 0; n < chains.size(); ++n) {
        least[n] = std::min(least[n], lap_us(*chains[n], static_cast<int>(ceil_divide(launches, length))));
      }
    }
    return least;
  }

 private:
  struct Chain {
    LaunchBlock block;
    std::vector<void*> buffers;
  };

  [[nodiscard]] const StoredTensor& tensor_of(std::size_t slot) const {
    return benchmark_.tensors[benchmark_.launch.tensors[slot]];
  }

  static Array part_of(const Array& flat, i64 first, i64 count) {
    return Array::borrow(flat.device(), static_cast<std::byte*>(flat.data()) + bytes_of(flat.dtype(), first),
                         flat.dtype(), {count});
  }

  void fill(std::size_t slot) {
    const Array& array = copies_[slot].front();
    if (!benchmark_.addresses.empty() && tensor_of(slot).role != TensorRole::Fault) {
      stream_->copy(array, backend_.array_at(benchmark_.addresses[benchmark_.launch.tensors[slot]], array));
      return;
    }
    i64 filled = std::min(array.size(), kPatternElements);
    stream_->copy(part_of(array, 0, filled), part_of(patterns_[slot], 0, filled));
    for (; filled < array.size(); filled *= 2) {
      const i64 count = std::min(filled, array.size() - filled);
      stream_->copy(part_of(array, filled, count), part_of(array, 0, count));
    }
  }

  /// The launches of a chain take turns with the copies.
  void multiply_weights(int most) {
    i64 bytes = 1;
    for (std::size_t slot = 0; slot < copies_.size(); ++slot) {
      if (is_given(tensor_of(slot))) bytes += static_cast<i64>(copies_[slot].front().bytes());
    }
    const i64 count = std::min<i64>(ceil_divide(kFlushingReads * backend_.target().cached_tensor_bytes, bytes), most);
    for (std::size_t slot = 0; slot < copies_.size(); ++slot) {
      const Array original = copies_[slot].front();
      while (is_given(tensor_of(slot)) && std::ssize(copies_[slot]) < count) {
        stream_->copy(copies_[slot].emplace_back(backend_.make_array(original.dtype(), original.shape())), original);
      }
    }
  }

  [[nodiscard]] std::vector<void*> buffers_of(std::size_t candidate, int turn) const {
    std::vector<void*> buffers;
    buffers.reserve(candidates_[candidate].kernel.buffers.size());
    for (std::size_t slot = 0; slot < copies_.size(); ++slot) {
      buffers.push_back(benchmark_.launch.buffer(slot, copies_[slot][turn % copies_[slot].size()].data()));
    }
    for (std::size_t n = 0; n < candidates_[candidate].scratch_elements.size(); ++n) {
      buffers.push_back(scratch_[n].memory().get());
    }
    return buffers;
  }

  /// It has run twice, so the stream has prepared all that it will.
  const Chain& form_chain(std::size_t candidate, int length) {
    Chain& chain = chains_.emplace_back();
    for (int turn = 0; turn < length; ++turn) {
      const std::vector<void*> buffers = buffers_of(candidate, turn);
      chain.block.push_back({candidates_[candidate].executable, chain.buffers.size(), buffers.size(),
                             turn == 0 ? std::vector<int>() : std::vector{turn - 1}});
      chain.buffers.insert(chain.buffers.end(), buffers.begin(), buffers.end());
    }
    lap_us(chain, 2);
    return chain;
  }

  /// For one launch.
  double lap_us(const Chain& chain, int repeats) {
    const auto start = std::chrono::steady_clock::now();
    for (int repeat = 0; repeat < repeats; ++repeat)
      stream_->launch_block(chain.block, chain.buffers, benchmark_.sizes);
    stream_->synchronize();
    const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
    return taken.count() / static_cast<double>(repeats * chain.block.size());
  }

  const Benchmark& benchmark_;
  std::span<const Candidate> candidates_;
  const Backend& backend_;
  // By the launch's buffers.
  std::vector<Array> patterns_;
  std::vector<std::vector<Array>> copies_;

  std::vector<Workspace> scratch_;
  std::deque<Chain> chains_;
  /// Last, so that it goes before the blocks that it has launched.
  std::unique_ptr<Stream> stream_;
};

}  // namespace

bool is_given(const StoredTensor& tensor) {
  return tensor.role == TensorRole::Input || tensor.role == TensorRole::Literal || tensor.role == TensorRole::Folded;
}

bool outgrow_cache(std::span<const StoredTensor> tensors, const std::set<int>& read, std::span<const i64> sizes,
                   const Target& target) {
  i64 bytes = 0;
  for (const int tensor : read) {
    if (is_given(tensors[tensor])) bytes += static_cast<i64>(bytes_of(tensors[tensor], sizes));
  }
  return bytes > kMostCachedWeights * target.cached_tensor_bytes;
}

std::vector<Measurement> run_benchmark(const Benchmark& benchmark, std::span<const Candidate> candidates,
                                       const Backend& backend) {
  // Two benchmarks at once would time each other.
  static TurnMutex turn;
  const std::scoped_lock lock(turn);

  Harness harness(benchmark, candidates, backend);
  std::vector<Measurement> timings(candidates.size());
  const std::vector<Array> expected = harness.results_of(0);
  for (std::size_t n = 1; n < timings.size(); ++n) {
    timings[n].agrees = std::ranges::equal(
        harness.results_of(n), expected,
        [](const Array& found, const Array& wanted) { return relative_error(found, wanted) <= kTolerance; });
  }
  const std::vector<double> times = harness.times_us();
  for (std::size_t n = 0; n < timings.size(); ++n) timings[n].us = times[n];
  return timings;
}

}  // namespace fusile
