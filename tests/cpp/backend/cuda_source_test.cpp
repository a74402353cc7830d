// Needs no GPU: NVRTC compiles what the generator writes for a sample of every kind of kernel.
#include <gtest/gtest.h>

#include <functional>
#include <optional>

#include "backend/cuda/generator.h"
#include "backend/cuda/gpu.h"
#include "backend/cuda/host/nvrtc.h"
#include "backend/cuda/machine.h"
#include "backend/gpu/cost_model.h"
#include "compile/lowering.h"
#include "ops/ops.h"
#include "ops/quantization.h"
#include "ops/sparse.h"
#include "passes/assign_layouts.h"
#include "passes/claim_memory.h"
#include "passes/eliminate_dead_code.h"
#include "passes/lower_precision.h"

namespace fusile::cuda {
namespace {

using ops::Value;

constexpr int kAmpere = 80;
constexpr int kHopper = 90;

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
  void output_over_first_input(Value value) { graph_.add_output(std::to_string(value.id), value.id, 0); }
  void allow_tf32() { allows_tf32_ = true; }

  /// The kernels of a run.
  [[nodiscard]] std::vector<Kernel> kernels(int capability) const {
    const Target target = target_of(large_gpu(capability), "");
    Graph graph = passes::eliminate_dead_code(graph_);
    if (allows_tf32_) graph = passes::allow_tf32(graph);
    graph = passes::assign_layouts(passes::claim_memory(graph));
    std::vector<Kernel> kernels;
    GpuCostModel costs(std::make_unique<CudaMachine>());
    for (const Launch& launch : lower(plan_fusion(graph, target, costs), graph, target).at_run) {
      kernels.push_back(launch.kernel);
    }
    return kernels;
  }

 private:
  Graph graph_{std::make_shared<SizeEnv>()};
  bool allows_tf32_ = false;
};

std::string source_of(const Kernel& kernel, int capability) {
  return generate(kernel, target_of(large_gpu(capability), "")).source;
}

struct Sample {
  std::string name;
  std::function<void(Builder&)> build;
  /// What the source must hold, and what it must not.
  std::vector<std::string> expected;
  std::vector<std::string> unexpected;
  std::vector<std::string> expected_on_ampere;
  std::vector<std::string> expected_on_hopper;
};

void PrintTo(const Sample& sample, std::ostream* out) { *out << sample.name; }

Value with_int4_weights(Value x) {
  const auto constant = [&](DType dtype, i64 columns) {
    return ops::constant(*x.graph, Array(dtype, {4096, columns}));
  };
  const Value quantized = ops::unpack(constant(DType::UInt8, 1024), DType::Int4);
  const Value weights = ops::dequantize(quantized, constant(x.dtype(), 16), {}, {.axis = 1, .block_size = 128});
  return ops::matmul(x, ops::transpose(weights, {1, 0}));
}

std::vector<Sample> samples() {
  using enum DType;
  static const DotAxes kBytes{
      .left_contracted = {1}, .right_contracted = {1}, .multiplication = Multiplication::Widening};
  return {
      {"VectorMap",
       [](Builder& b) { b.output(ops::gelu(b.input(Float16, {512, 768}) + b.input(Float16, {768}))); },
       {"fusile_map", "<8>(&", "store(&"},
       {"i64"}},
      {"MisalignedMap",
       [](Builder& b) { b.output(-ops::narrow(b.input(Float32, {1025}), 0, 1, 1024)); },
       {"store(&"},
       {"load<", "fetch<"}},
      {"MapBeyond32Bits", [](Builder& b) { b.output(-b.input(Int8, {i64{1} << 33})); }, {"[i64(step) * 16]"}},
      {"Gather",
       [](Builder& b) {
         const Expr length = b.size();
         b.output(ops::take(b.input(BFloat16, {1000, 64}), b.input(Int64, {length}), 0));
       },
       {"const i64 s0", "load<8>"}},
      {"SparseRowsIntoProduct",
       [](Builder& b) {
         const Value entries = ops::take(b.input(Float32, {5000, 128}), b.input(Int32, {70000}), 0);
         const Value rows = ops::reduce_segments(entries, b.input(Int32, {5001}), Reducer::Sum, 0);
         b.output(ops::relu(ops::matmul(rows, b.input(Float32, {128, 128}))));
         b.allow_tf32();
       },
       {"fusile_segment", "in tiles of 64 x 128", "MmaSums"},
       {"atomic"}},
      {"Sort",
       [](Builder& b) { b.output(ops::argsort(b.input(Float32, {64, 100}), 1)); },
       {"Sorts rows of 100", "i32* const keys"}},
      {"SoftmaxInRegisters",
       [](Builder& b) { b.output(ops::softmax(b.input(Float32, {4096, 1024}), {1})); },
       {"fusile_reduce", "kept", "Vector<f32, 4>"}},
      {"FourierFilter",
       [](Builder& b) {
         const ops::Parts signal{b.input(Float32, {b.size(), 256}), b.input(Float32, {256})};
         const ops::Parts response{b.input(Float32, {256}), b.input(Float32, {256})};
         b.output(ops::ifft(ops::fft(signal * response, 256, -1) * response, 256, -1).real);
       },
       {"fusile_fft", "Transform<f32, 256, 16, 16>::run<false>", "Transform<f32, 256, 16, 16>::run<true>"},
       {"__syncthreads"}},
      {"LongRowOfAnyLength",
       [](Builder& b) {
         const Expr length = b.size();
         b.output(ops::reduce(b.input(Float64, {3, length}), Reducer::ArgMax, {1}));
       },
       {"wins_argmax(other"}},
      {"Columns",
       [](Builder& b) { b.output(ops::sum(b.input(Int16, {5000, 64}), {0})); },
       {"8 to a team of 128", "exchange(", "load<8>"}},
      {"SoftmaxInOnePass",
       [](Builder& b) { b.output(ops::log_sum_exp(b.input(BFloat16, {512, 65536}), {1})); },
       {"own_max"}},
      {"GroupsOfChannels",
       [](Builder& b) { b.output(ops::moments(b.input(BFloat16, {512, 256, 32, 8}), {1, 3}).variance); },
       {"1 to a team of 32", "held"}},
      {"TransposingMap",
       [](Builder& b) { b.output(-ops::transpose(b.input(Float16, {3, 200, 72}), {0, 2, 1})); },
       {"8 x 8 to a thread", "column"}},
      {"HalfProduct",
       [](Builder& b) {
         b.output(ops::relu(ops::matmul(b.input(Float16, {4096, 512}), b.input(Float16, {512, 4096}))));
       },
       {"fusile_contract"},
       {},
       {"MmaSums", "true, 8, true>", "false, 8, true>"},
       {"wgmma", "slot.load"}},
      {"RaggedProduct",
       [](Builder& b) {
         const Expr depth = b.size();
         b.output(ops::matmul(b.input(BFloat16, {3, 37, depth}), b.input(BFloat16, {3, depth, 51})));
       },
       {"fusile_contract"},
       {},
       {"MmaSums", "true, 1, false>"},
       {"wgmma", ".compute<"}},
      {"Tf32Product",
       [](Builder& b) {
         b.allow_tf32();
         b.output(ops::matmul(b.input(Float32, {512, 512}), b.input(Float32, {512, 512})));
       },
       {"MmaSums", "Operand<f32"}},
      {"DeepProduct",
       [](Builder& b) { b.output(ops::matmul(b.input(Float32, {64, 8192}), b.input(Float32, {8192, 64}))); },
       {"FmaSums"},
       {},
       {"meet<1>"},
       {"meet<8>"}},
      {"Matvec",
       [](Builder& b) {
         b.output(ops::matmul(b.input(BFloat16, {1, 2048}), ops::transpose(b.input(BFloat16, {512, 2048}), {1, 0})));
       },
       {"GEMV", "fetch<8, true>"}},
      {"QuantizedGemv",
       [](Builder& b) { b.output(with_int4_weights(b.input(BFloat16, {1, 2048}))); },
       {"Vector<i32, 4> ahead", "fast_float_from_fields"}},
      {"QuantizedGemm",
       [](Builder& b) { b.output(with_int4_weights(b.input(Float16, {512, 2048}))); },
       {"fusile_contract", "fast_float_from_fields"}},
      {"MatvecOfBytes",
       [](Builder& b) { b.output(ops::dot_general(b.input(UInt8, {2, 2048}), b.input(Int8, {512, 2048}), kBytes)); },
       {"GEMV", "add_byte_products", "Vector<u8, 16>", "Vector<i8, 16>"}},
      {"ProductOfBytes",
       [](Builder& b) { b.output(ops::dot_general(b.input(Int8, {512, 2048}), b.input(Int8, {512, 2048}), kBytes)); },
       {"MmaSums", "Operand<i8", "true, 16, true>"}},
      {"MatvecAlongColumns",
       [](Builder& b) { b.output(ops::matmul(b.input(Float64, {3, 1001}), b.input(Float64, {1001, 520}))); },
       {"GEMV of 3 rows"}},
      {"NormProductAndRotation",
       [](Builder& b) {
         const Value h = ops::rms_norm(b.input(Float32, {2, 512}), {1}, {}, 1e-5);
         const Value q = ops::reshape(ops::matmul(h, b.input(Float32, {512, 512})), {2, 8, 64});
         const Value turned = ops::concat({-ops::narrow(q, 2, 32, 32), ops::narrow(q, 2, 0, 32)}, 2);
         b.output(q + (turned * b.input(Float32, {64})));
       },
       {"exchange(", "2 rows and 256 columns"}},
      {"Attention",
       [](Builder& b) {
         const Value scores = ops::matmul(b.input(Float16, {8, 512, 64}), b.input(Float16, {8, 64, 512}));
         b.output(ops::matmul(ops::softmax(scores, {2}), b.input(Float16, {8, 512, 64})));
       },
       {"fusile_chain"}},
      {"Scan",
       [](Builder& b) { b.output(ops::cumulative(b.input(Float32, {3, 5000}), Reducer::Sum, 1)); },
       {"256 threads to a row", "f64"}},
      {"CacheWrite",
       [](Builder& b) {
         const Value cache = b.input(Float16, {4096, 64});
         b.output_over_first_input(ops::put(cache, b.input(Int64, {2}), b.input(Float16, {2, 64}), 0));
       },
       {"fusile_map", "store(&"}},
      {"DoubleProduct",
       [](Builder& b) { b.output(ops::matmul(b.input(Float64, {64, 96}), b.input(Float64, {96, 64}))); },
       {"MmaSums"}},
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

  void expect_compiles(const std::string& source, int capability) const {
    EXPECT_TRUE(compiler->compile(source, large_gpu(capability).architecture()).starts_with("\177ELF"));
  }

  std::optional<Nvrtc> compiler;
};

// NOLINTNEXTLINE(misc-multiple-inheritance): it is how GoogleTest gives a fixture a parameter.
class CudaSample : public CudaSource, public testing::WithParamInterface<Sample> {};

TEST_P(CudaSample, HasTheIntendedScheduleAndCompiles) {
  const Sample& sample = GetParam();
  Builder builder;
  sample.build(builder);
  for (const int capability : {kAmpere, kHopper}) {
    const std::vector<Kernel> kernels = builder.kernels(capability);
    ASSERT_EQ(kernels.size(), 1) << capability;
    const std::string source = source_of(kernels.front(), capability);
    SCOPED_TRACE(source);
    const auto holds = [&](const std::string& text) { return source.find(text) != std::string::npos; };
    for (const std::string& text : sample.expected) EXPECT_TRUE(holds(text)) << text;
    for (const std::string& text : sample.unexpected) EXPECT_FALSE(holds(text)) << text;
    for (const std::string& text : capability == kAmpere ? sample.expected_on_ampere : sample.expected_on_hopper) {
      EXPECT_TRUE(holds(text)) << text;
    }
    expect_compiles(source, capability);
  }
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
  for (const int capability : {kAmpere, kHopper}) {
    for (const Kernel& kernel : builder.kernels(capability)) expect_compiles(source_of(kernel, capability), capability);
  }
}

TEST_F(CudaSource, NodeNamesStayComments) {
  Builder builder;
  builder.output(-builder.input(DType::Float32, {3}));
  Kernel kernel = builder.kernels(kHopper).front();
  kernel.node_names = {"encoder/layer.0/Neg", "a\n#error", "b\r#error", std::string("c\0d", 3),
                       "joins the next line\\"};
  const std::string source = source_of(kernel, kHopper);
  EXPECT_NE(source.find("// encoder/layer.0/Neg\n"), std::string::npos);
  expect_compiles(source, kHopper);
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
