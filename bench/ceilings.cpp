// Prints the float32 operations and the bytes of memory traffic that N threads reach in a second, at best.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

namespace {

#ifdef __AVX512F__
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

struct Vector {
  float lanes __attribute__((vector_size(kLanes * sizeof(float))));
};

constexpr int kChains = 12;  // Enough independent multiply-adds to hide their latency, and few enough for 16 registers.
constexpr int kSteps = 10'000'000;
constexpr int kStreams = 4;                                 // One stream a thread leaves the prefetchers partly idle.
constexpr std::size_t kBufferBytes = std::size_t{1} << 30;  // Well beyond any cache.
constexpr int kTrials = 7;

/// Makes the compiler compute `value`.
template <typename T>
void keep(T value) {
  asm volatile("" : : "r"(&value) : "memory");
}

void multiply_add() {
  const volatile float unknown = 0.5F;
  const auto factor = Vector{}.lanes + unknown;
  std::array<Vector, kChains> chains{};
  for (int i = 0; i < kChains; ++i) chains[i].lanes += static_cast<float>(i);
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll kChains
    for (Vector& chain : chains) chain.lanes = (chain.lanes * factor) + factor;
  }
  keep(chains);
}

void read_all(const std::vector<Vector>& buffer) {
  const std::size_t length = buffer.size() / kStreams;
  std::array<Vector, kStreams> sums{};
  for (std::size_t i = 0; i < length; ++i) {
#pragma GCC unroll kStreams
    for (int stream = 0; stream < kStreams; ++stream) sums[stream].lanes += buffer[(stream * length) + i].lanes;
  }
  keep(sums);
}

void copy_half(std::vector<Vector>& buffer) {
  const std::size_t half = buffer.size() / 2;
  std::memcpy(buffer.data() + half, buffer.data(), half * sizeof(Vector));
  keep(buffer.data());
}

template <typename Work>
double best_seconds(int threads, const Work& work) {
  double best = 1e30;
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> team(threads);
    for (int thread = 0; thread < threads; ++thread) team[thread] = std::thread(work, thread);
    for (std::thread& member : team) member.join();
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc == 2 ? std::max(std::stoi(argv[1]), 1) : 1;
  const double flops = 2.0 * kLanes * kChains * kSteps * threads;
  const double compute_seconds = best_seconds(threads, [](int) { multiply_add(); });

  std::vector<std::vector<Vector>> buffers(threads);
  for (std::vector<Vector>& buffer : buffers) buffer.resize(kBufferBytes / sizeof(Vector) / threads);
  const double memory_seconds = std::min(best_seconds(threads, [&](int thread) { read_all(buffers[thread]); }),
                                         best_seconds(threads, [&](int thread) { copy_half(buffers[thread]); }));
  std::printf("%g %g\n", flops / compute_seconds, kBufferBytes / memory_seconds);
}
