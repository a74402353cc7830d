// Needs no GPU: NVRTC compiles what the generator writes for a sample of every kind of kernel.
#include <gtest/gtest.h>

#include <functional>
#include <optional>

#include "backend/cuda/generator.h"
#include "backend/cuda/gpu.h"
#include "backend/cuda/nvrtc.h"
#include "kernel/lowering.h"
#include "ops/ops.h"
#include "passes/assign_layouts.h"
#include "passes/eliminate_dead_code.h"

namespace fusile::cuda {
namespace {

using ops::Value;

Gpu large_gpu(int capability) {
  return {.name = "a GPU",
          .capability = capability,
          .multiprocessors = 132,
          .l2_bytes = 50 << 20,
          .shared_bytes_per_block = 227 << 10,
          .cycles_per_us = 1980,
          .memory_bytes_per_us = 3.35e6};
}

class Builder {
 public:
  Value input(DType dtype, Shape shape) {
    return {&graph_, graph_.add_input(std::to_string(graph_.size()), {dtype, std::move(shape)})};
  }
  Expr size() { return graph_.sizes().add_size("size", 100); }
  void output(Value value) { graph_.add_output(std::to_string(value.id), value.id); }

  /// The kernels of a run.
  [[nodiscard]] std::vector<Kernel> kernels() const {
    const Target target = target_of(large_gpu(90), "");
    const Graph graph = passes::assign_layouts(passes::eliminate_dead_code(graph_));
    std::vector<Kernel> kernels;
    for (const Launch& launch : lower(plan_fusion(graph, target, true), graph, target).at_run) {
      kernels.push_back(launch.kernel);
    }
    return kernels;
  }

 private:
  Graph graph_{std::make_shared<SizeEnv>()};
};

std::string source_of(const Kernel& kernel) { return generate(kernel, target_of(large_gpu(90), "")).source; }

struct Sample {
  std::string name;
  std::function<void(Builder&)> build;
  /// What the source must hold, and what it must not.
  std::vector<std::string> expected;
  std::vector<std::string> unexpected;
};

void PrintTo(const Sample& sample, std::ostream* out) { *out << sample.name; }

std::vector<Sample> samples() {
  using enum DType;
  return {
      {"VectorMap",
       [](Builder& b) { b.output(ops::gelu(b.input(Float16, {512, 768}) + b.input(Float16, {768}))); },
       {"fusile_map", "load<8>", "store(&"},
       {"i64"}},
      {"MisalignedMap",
       [](Builder& b) { b.output(-ops::narrow(b.input(Float32, {1025}), 0, 1, 1024)); },
       {"store(&"},
       {"load<"}},
      {"MapBeyond32Bits", [](Builder& b) { b.output(-b.input(Int8, {i64{1} << 33})); }, {"[i64(step) * 16]"}},
      {"Gather",
       [](Builder& b) {
         const Expr length = b.size();
         b.output(ops::take(b.input(BFloat16, {1000, 64}), b.input(Int64, {length}), 0));
       },
       {"const i64 s0", "load<8>"}},
      {"SoftmaxInRegisters",
       [](Builder& b) { b.output(ops::softmax(b.input(Float32, {4096, 1024}), {1})); },
       {"fusile_reduce", "kept", "load<4>"}},
      {"LongRowOfAnyLength",
       [](Builder& b) {
         const Expr length = b.size();
         b.output(ops::reduce(b.input(Float64, {3, length}), Reducer::ArgMax, {1}));
       },
       {"RowTeam::find"}},
      {"Columns", [](Builder& b) { b.output(ops::sum(b.input(Int16, {5000, 64}), {0})); }, {"Team<32, 8>"}},
      {"HalfProduct",
       [](Builder& b) {
         b.output(ops::relu(ops::matmul(b.input(Float16, {4096, 512}), b.input(Float16, {512, 4096}))));
       },
       {"fusile_contract", "MmaSums", "Operand<f16, 128, 32, Along::Columns, 8>",
        "Operand<f16, 128, 32, Along::Rows, 8>"}},
      {"RaggedProduct",
       [](Builder& b) {
         const Expr depth = b.size();
         b.output(ops::matmul(b.input(BFloat16, {3, 37, depth}), b.input(BFloat16, {3, depth, 51})));
       },
       {"MmaSums"}},
      {"DoubleProduct",
       [](Builder& b) { b.output(ops::matmul(b.input(Float64, {64, 96}), b.input(Float64, {96, 64}))); },
       {"FmaSums"}},
      {"Convolution",
       [](Builder& b) {
         const ops::WindowAxis axis{.size = 3, .padding = {1, 1}};
         b.output(ops::convolution(b.input(Float32, {2, 16, 14, 14}), b.input(Float32, {32, 16, 3, 3}), {axis, axis}));
       },
       {"FmaSums"}},
  };
}

class CudaSource : public testing::Test {
 protected:
  void SetUp() override {
    try {
      compiler.emplace();
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  void expect_compiles(const std::string& source) const {
    for (const int capability : {80, 90}) {
      EXPECT_TRUE(compiler->compile(source, large_gpu(capability).architecture()).starts_with("\177ELF"));
    }
  }

  std::optional<Nvrtc> compiler;
};

class CudaSample : public CudaSource, public testing::WithParamInterface<Sample> {};

TEST_P(CudaSample, HasTheIntendedScheduleAndCompiles) {
  Builder builder;
  GetParam().build(builder);
  const std::vector<Kernel> kernels = builder.kernels();
  ASSERT_EQ(kernels.size(), 1);
  const std::string source = source_of(kernels.front());
  SCOPED_TRACE(source);
  for (const std::string& text : GetParam().expected) EXPECT_NE(source.find(text), std::string::npos) << text;
  for (const std::string& text : GetParam().unexpected) EXPECT_EQ(source.find(text), std::string::npos) << text;
  expect_compiles(source);
}

INSTANTIATE_TEST_SUITE_P(, CudaSample, testing::ValuesIn(samples()), testing::PrintToStringParamName());

bool takes(Accepts accepts, DType dtype) {
  switch (accepts) {
    case Accepts::Numbers: return dtype != DType::Bool;
    case Accepts::Floats: return is_float(dtype);
    case Accepts::Integers: return is_integer(dtype);
    case Accepts::Bits: return !is_float(dtype);
    default: return true;
  }
}

TEST_F(CudaSource, EveryElementwisePrimitiveCompiles) {
  using enum DType;
  const std::vector dtypes{Bool, Int8, Int64, UInt16, UInt32, Float16, BFloat16, Float32, Float64};
  Builder builder;
  for (const DType dtype : dtypes) {
    const Value a = builder.input(dtype, {3});
    const Value b = builder.input(dtype, {3});
    for (Op op = Op::Neg; op < Op::Select; op = static_cast<Op>(static_cast<int>(op) + 1)) {
      // The 16-bit floats compute as float32 does.
      if (!takes(primitive(op).accepts, dtype) || is_half(dtype)) continue;
      builder.output(primitive(op).arity == 1 ? ops::unary(op, a) : ops::binary(op, a, b));
    }
    builder.output(ops::where(ops::less(a, b), a, 1));
    for (const DType other : dtypes) {
      if (other != dtype) builder.output(ops::cast(a, other));
    }
  }
  for (const Kernel& kernel : builder.kernels()) expect_compiles(source_of(kernel));
}

TEST_F(CudaSource, NodeNamesStayComments) {
  Builder builder;
  builder.output(-builder.input(DType::Float32, {3}));
  Kernel kernel = builder.kernels().front();
  kernel.node_names = {"encoder/layer.0/Neg", "a\n#error", "b\r#error", std::string("c\0d", 3),
                       "joins the next line\\"};
  const std::string source = source_of(kernel);
  EXPECT_NE(source.find("// encoder/layer.0/Neg\n"), std::string::npos);
  expect_compiles(source);
}

TEST(CudaTarget, RefusesCardsBeforeAmpere) {
  try {
    target_of(large_gpu(75), "");
    FAIL();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "a GPU has compute capability 7.5, but Fusile needs 8.0 (Ampere) or later");
  }
}

}  // namespace
}  // namespace fusile::cuda
