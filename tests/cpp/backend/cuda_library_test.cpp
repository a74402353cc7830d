// Needs no GPU: which products are offered to cuBLASLt and cuDNN, and as what.
#include <gtest/gtest.h>

#include <functional>

#include "backend/cuda/gpu.h"
#include "backend/cuda/library/division.h"
#include "backend/cuda/machine.h"
#include "backend/gpu/cost_model.h"
#include "compile/lowering.h"
#include "ops/ops.h"
#include "passes/assign_layouts.h"
#include "passes/eliminate_dead_code.h"
#include "support/text.h"

namespace fusile::cuda {
namespace {

using ops::Value;
using ops::WindowAxis;

class CudaLibrary : public testing::Test {
 protected:
  void SetUp() override { graph_ = Graph(std::make_shared<SizeEnv>()); }

  Value input(Shape shape) {
    return {&graph_, graph_.add_input(std::to_string(graph_.size()), {DType::BFloat16, std::move(shape)})};
  }
  Expr size() { return graph_.sizes().add_size("size", 200); }
  Value weights(const std::vector<i64>& shape) { return ops::constant(graph_, Array(DType::BFloat16, shape)); }

  /// Of the kernel that holds the products.
  std::optional<Division> divided(Value result, bool may_round_sums = true) {
    graph_.add_output("y", result.id);
    const Target target = target_of({.capability = 90,
                                     .multiprocessors = 132,
                                     .l2_bytes = 50 << 20,
                                     .shared_bytes_per_block = 227 << 10,
                                     .cycles_per_us = 1980,
                                     .memory_bytes_per_us = 3.35e6},
                                    "");
    const Graph graph = passes::assign_layouts(passes::eliminate_dead_code(graph_));
    GpuCostModel costs(std::make_unique<CudaMachine>());
    const LaunchList list = lower(plan_fusion(graph, target, costs), graph, target);
    SetUp();
    for (const Launch& launch : list.at_run) {
      if (launch.kernel.nests.front().count(TermKind::Contract) > 0) {
        return divide(launch.kernel, target, may_round_sums);
      }
    }
    throw Error("no kernel has a product");
  }

  /// For 32 channels last, as "images x channels", and for each side "input, window, stride, dilation, padding".
  std::string convolution_of(i64 images, const WindowAxis& y, const WindowAxis& x, i64 groups = 1) {
    const Value pixels = ops::transpose(input({images, 18, 20, 32}), {0, 3, 1, 2});
    const Value filters = weights({48, 32 / groups, y.size.constant_part(), x.size.constant_part()});
    const auto division = divided(ops::convolution(pixels, filters, {y, x}, groups));
    if (!division) return "refused";
    const auto& found = std::get<Convolution>(division->products.front().problem);
    return fmt::format("{} x {}; {}", found.images, found.channels, join(found.sides, "; ", [](const auto& side) {
                         return join(std::array{side.input, side.window, side.stride, side.dilation, side.padding});
                       }));
  }

 private:
  Graph graph_{std::make_shared<SizeEnv>()};
};

TEST_F(CudaLibrary, APlainProductNeedsNoEpilogue) {
  const Division division = divided(ops::matmul(input({4, 50, 256}), weights({256, 96}))).value();
  EXPECT_TRUE(division.epilogue.nests.empty());
  EXPECT_TRUE(division.scratch_elements.empty());
  const auto& matmul = std::get<Matmul>(division.products.at(0).problem);
  EXPECT_EQ(std::tuple(matmul.batch, matmul.rows, matmul.columns, matmul.depth), std::tuple(1, 200, 96, 256));
  EXPECT_EQ(std::pair(matmul.left.row_stride, matmul.right.column_stride), (std::pair<i64, i64>(256, 256)));
}

TEST_F(CudaLibrary, SumsAreRoundedOnlyWhereTheGraphRoundsThem) {
  for (const bool may_round_sums : {false, true}) {
    const Value product = ops::matmul(input({200, 256}), weights({256, 96}));
    const Division division = divided(ops::relu(product), may_round_sums).value();
    EXPECT_EQ(division.scratch_elements, std::vector<i64>{i64{200} * 96});
    EXPECT_EQ(division.epilogue.buffers.back().dtype, may_round_sums ? DType::BFloat16 : DType::Float32);
    EXPECT_EQ(division.epilogue.nests.at(0).count(TermKind::Contract), 0);
  }
}

TEST_F(CudaLibrary, SymbolicSizesAreRefused) {
  EXPECT_FALSE(divided(ops::matmul(input({size(), 256}), weights({256, 96}))));
}

TEST_F(CudaLibrary, ConvolutionsAreFoundAgain) {
  const WindowAxis same{.size = 3, .padding = {1, 1}};
  const WindowAxis halving{.size = 3, .stride = 2, .padding = {1, 1}};
  const WindowAxis dilated{.size = 3, .dilation = 2, .padding = {2, 2}};
  const WindowAxis skipping{.size = 1, .stride = 2};
  EXPECT_EQ(convolution_of(2, same, same), "2 x 32; 18, 3, 1, 1, 1; 20, 3, 1, 1, 1");
  EXPECT_EQ(convolution_of(2, halving, halving), "2 x 32; 18, 3, 2, 1, 1; 20, 3, 2, 1, 1");
  EXPECT_EQ(convolution_of(1, halving, same), "1 x 32; 18, 3, 2, 1, 1; 20, 3, 1, 1, 1");
  EXPECT_EQ(convolution_of(1, dilated, {.size = 5}), "1 x 32; 18, 3, 1, 2, 2; 20, 5, 1, 1, 0");
  EXPECT_EQ(convolution_of(2, {.size = 3}, {.size = 2}), "2 x 32; 18, 3, 1, 1, 0; 20, 2, 1, 1, 0");
  EXPECT_EQ(convolution_of(3, skipping, skipping), "3 x 32; 18, 1, 2, 1, 0; 20, 1, 2, 1, 0");
}

TEST_F(CudaLibrary, OtherConvolutionsAreRefused) {
  const WindowAxis same{.size = 3, .padding = {1, 1}};
  EXPECT_EQ(convolution_of(2, {.size = 3, .padding = {0, 2}}, same), "refused");
  EXPECT_EQ(convolution_of(2, same, {.size = 3, .padding = {2, 0}}), "refused");
  EXPECT_EQ(convolution_of(2, same, same, 2), "refused");
}

}  // namespace
}  // namespace fusile::cuda
