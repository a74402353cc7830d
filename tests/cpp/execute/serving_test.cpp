// Many threads on one model, through the public interface. `make sanitize` runs these under TSan too.
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "compile/variant_cache.h"
#include "fusile/control_flow.h"
#include "fusile/graph.h"
#include "fusile/tensor.h"
#include "graph_fixture.h"

namespace fusile::test {
namespace {

constexpr int kThreads = 4;
constexpr int kInputs = 7;

void on_threads(const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int number = 0; number < kThreads; ++number) threads.emplace_back(work, number);
}

/// Each choice of empty inputs is a variant of its own.
Model sum_of_all() {
  GraphBuilder g;
  std::vector<Value> parts;
  parts.reserve(kInputs);
  for (int n = 0; n < kInputs; ++n) {
    parts.push_back(g.input(std::to_string(n), DType::Float32, {g.size("n" + std::to_string(n))}));
  }
  g.output("y", sum(concat(parts, 0), {0}));
  return g.compile();
}

double run_with_bits(const Model& model, unsigned bits) {
  NamedArrays inputs;
  for (unsigned n = 0; n < kInputs; ++n) {
    const bool is_set = ((bits >> n) & 1U) != 0;
    inputs.emplace(std::to_string(n),
                   is_set ? array_of(DType::Float32, {1}, {static_cast<double>(1U << n)}) : Array(DType::Float32, {0}));
  }
  return numbers_in(model.run(inputs).at("y")).front();
}

TEST(Serving, VariantsGoWhileOtherThreadsRunThem) {
  const Model model = sum_of_all();
  constexpr unsigned kVariants = kMostVariants + 8;
  on_threads([&](int number) {
    for (unsigned step = 0; step < 2 * kVariants; ++step) {
      const unsigned bits = (step + (number * kVariants / kThreads)) % kVariants;
      EXPECT_EQ(run_with_bits(model, bits), bits);
    }
  });
  EXPECT_GT(model.stats().variants, kVariants);
}

TEST(Serving, LargeRunsShareTheThreadPool) {
  constexpr i64 kRows = 512;
  GraphBuilder g;
  const Value x = g.input("x", DType::Float32, {kRows, kRows});
  g.output("y", max(matmul(x, x), {0, 1}));
  const Model model = g.compile();
  on_threads([&](int number) {
    const Array filled = array_of(DType::Float32, {kRows, kRows}, Numbers(kRows * kRows, number));
    for (int run = 0; run < 5; ++run) {
      EXPECT_EQ(numbers_in(model.run({{"x", filled}}).at("y")),
                Numbers(1, static_cast<double>(kRows) * number * number));
    }
  });
}

Model count_down() {
  GraphBuilder g;
  const Value x = g.input("x", DType::Float32, {});
  const auto is_positive = [](const Values& carried) { return carried[0] > 0; };
  g.output("y", while_loop(is_positive, [](const Values& carried) { return Values{carried[0] - 1}; }, {x})[0]);
  return g.compile();
}

double run_from(const Model& model, double start) {
  return numbers_in(model.run({{"x", array_of(DType::Float32, {}, {start})}}).at("y")).front();
}

TEST(Serving, ThreadsShareALoopAndTheQueueOfTensors) {
  const Model model = count_down();
  on_threads([&](int number) {
    for (int run = 0; run < 20; ++run) {
      EXPECT_EQ(run_from(model, number + run + 0.5), -0.5);
      EXPECT_EQ((tensor(array_of(DType::Float32, {}, {2})) * static_cast<double>(run)).item(), 2 * run);
    }
  });
}

struct Stop : std::exception {};

TEST(Serving, AnInterruptEndsAnEndlessLoop) {
  const Model model = count_down();
  EXPECT_EQ(run_from(model, 2), 0);
  set_interrupt_check([] { throw Stop(); });
  EXPECT_THROW(run_from(model, 1e30), Stop);
  set_interrupt_check(nullptr);
  EXPECT_EQ(run_from(model, 3), 0);
}

TEST(Serving, ThreadsSaveAndLoadOneFile) {
  const Model model = load(std::filesystem::path(FUSILE_TESTS) / "saved" / "version1.fusile");
  const NamedArrays inputs = model.random_inputs();
  const Numbers expected = numbers_in(model.run(inputs).begin()->second);
  const std::string path = testing::TempDir() + std::to_string(getpid()) + ".fusile";
  on_threads([&](int /*number*/) {
    model.save(path);
    const Model again = load(path);
    EXPECT_EQ(numbers_in(again.run(inputs).begin()->second), expected);
    EXPECT_EQ(again.stats().kernels_compiled, 0);
  });
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace fusile::test
