#include "symbolic/size_env.h"

#include <gtest/gtest.h>

namespace fusile {
namespace {

TEST(SizeEnv, ProvableAnswersRecordNoGuard) {
  SizeEnv sizes;
  const Expr n = sizes.add_size("n", 5);
  EXPECT_TRUE(sizes.is_equal(n + n, n * 2));
  EXPECT_TRUE(sizes.is_at_most(n, n * n));
  EXPECT_FALSE(sizes.is_equal(n, 0));
  EXPECT_TRUE(sizes.bind({1}));
  EXPECT_TRUE(sizes.bind({1'000'000}));
  EXPECT_FALSE(sizes.bind({0}));
}

TEST(SizeEnv, OtherAnswersHoldWhereTheirGuardsDo) {
  SizeEnv sizes;
  const Expr n = sizes.add_size("n", 5);
  EXPECT_TRUE(sizes.is_at_most(n, 8));
  EXPECT_FALSE(sizes.is_at_most(n, 2));
  EXPECT_FALSE(sizes.is_equal(n, 7));
  for (i64 value = 1; value < 12; ++value) {
    EXPECT_EQ(sizes.bind({value}).has_value(), value > 2 && value <= 8 && value != 7) << value;
  }
}

TEST(SizeEnv, LearnsEqualities) {
  SizeEnv sizes;
  const Expr past = sizes.add_size("past", 4);
  const Expr fresh = sizes.add_size("fresh", 1);
  const Expr total = sizes.add_size("total", 5);
  EXPECT_TRUE(sizes.is_equal(past + fresh, total));
  EXPECT_EQ(sizes.pin(fresh), 1);
  EXPECT_TRUE(sizes.simplify(total) == past + 1);
  EXPECT_TRUE(sizes.bind({9, 1, 10}));
  EXPECT_FALSE(sizes.bind({9, 1, 11}));
  EXPECT_FALSE(sizes.bind({9, 2, 11}));
}

TEST(SizeEnv, DerivesOnlyOnceEarlierGuardsHold) {
  SizeEnv sizes;
  const Expr n = sizes.add_size("n", 6);
  ASSERT_FALSE(sizes.is_equal(n, 2));
  const Expr derived = sizes.derive([](std::span<const i64> values) {
    EXPECT_NE(values[0], 2);
    return values[0] - 3;
  });
  EXPECT_EQ(sizes.describe(derived), "3");
  EXPECT_EQ(sizes.bind({10}), (std::vector<i64>{10, 7}));
  EXPECT_FALSE(sizes.bind({2}));
  EXPECT_FALSE(sizes.bind({3})) << "the sign of a derived size is part of the variant";
}

TEST(SizeEnv, TypicalValuesDependOnlyOnTheClassOfTheHint) {
  const auto typical = [](i64 hint) {
    SizeEnv sizes;
    sizes.add_size("n", hint);
    sizes.classify();
    return sizes.typical_values();
  };
  EXPECT_EQ(typical(100), typical(1000));
  EXPECT_NE(typical(1), typical(1000));
}

TEST(SizeEnv, WithoutHintsNamesStayApart) {
  SizeEnv sizes;
  const Expr a = sizes.add_size("a", std::nullopt);
  const Expr b = sizes.add_size("b", std::nullopt);
  EXPECT_FALSE(sizes.is_equal(a, b));
  EXPECT_TRUE(sizes.is_at_most(a, a + b));
  EXPECT_THROW(sizes.is_at_most(a, b), Error);
  EXPECT_EQ(sizes.describe(Shape{a * 2, 3}), "[2*a, 3]");
}

}  // namespace
}  // namespace fusile
