#include "support/scalar.h"

#include <gtest/gtest.h>

#include <cmath>

namespace fusile {
namespace {

double rounded(DType dtype, double value) { return std::get<double>(round_to(dtype, value)); }

TEST(Scalar, HalfFloatsRoundToNearestEven) {
  EXPECT_EQ(rounded(DType::Float16, 2049), 2048);
  EXPECT_EQ(rounded(DType::Float16, 2051), 2052);
  EXPECT_EQ(rounded(DType::Float16, 65519), 65504);
  EXPECT_EQ(rounded(DType::Float16, 65520), INFINITY);
  EXPECT_EQ(rounded(DType::Float16, -4e-8), -0x1p-24);
  EXPECT_EQ(rounded(DType::BFloat16, 257), 256);
  EXPECT_TRUE(std::isnan(rounded(DType::BFloat16, NAN)));
}

TEST(Scalar, IntegersWrap) {
  EXPECT_EQ(round_to(DType::Int8, std::int64_t{200}), Scalar(std::int64_t{-56}));
  EXPECT_EQ(highest_of(DType::UInt16), Scalar(std::int64_t{65535}));
  EXPECT_EQ(lowest_of(DType::Int32), Scalar(std::int64_t{INT32_MIN}));
}

}  // namespace
}  // namespace fusile
