// The index simplifier, against direct evaluation of the expressions as they were written.
#include "symbolic/expr.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <random>

namespace fusile {

// NOLINTNEXTLINE(misc-use-anonymous-namespace): GoogleTest looks for it in the namespace of Expr.
static void PrintTo(const Expr& expr, std::ostream* stream) { *stream << to_string(expr); }

namespace {

constexpr int kSizes = 3;
constexpr int kIndices = 4;
constexpr int kPoints = 48;

int seed_count() {
  const char* text = std::getenv("FUSILE_TEST_SEEDS");
  return text != nullptr ? std::stoi(text) : 1000;
}

/// An expression, with what plain integer arithmetic gives for it at each point.
struct Term {
  Term(i64 constant = 0) : expr(constant), text(std::to_string(constant)) { values.fill(constant); }

  Expr expr;
  std::string text;
  std::array<i64, kPoints> values{};
};

Term combine(const Term& a, const Term& b, const std::string& name, Expr expr, i64 (*apply)(i64, i64)) {
  Term result;
  result.expr = std::move(expr);
  result.text = "(" + a.text + " " + name + " " + b.text + ")";
  std::ranges::transform(a.values, b.values, result.values.begin(), apply);
  return result;
}

Term operator+(const Term& a, const Term& b) { return combine(a, b, "+", a.expr + b.expr, checked_add); }
Term operator*(const Term& a, const Term& b) { return combine(a, b, "*", a.expr * b.expr, checked_multiply); }
Term operator/(const Term& a, const Term& b) { return combine(a, b, "/", floor_div(a.expr, b.expr), floor_divide); }
Term operator%(const Term& a, const Term& b) { return combine(a, b, "%", mod(a.expr, b.expr), floor_remainder); }
Term operator-(const Term& a, const Term& b) {
  return combine(a, b, "-", a.expr - b.expr, [](i64 x, i64 y) { return x - y; });
}
Term lesser(const Term& a, const Term& b) {
  return combine(a, b, "min", min(a.expr, b.expr), [](i64 x, i64 y) { return std::min(x, y); });
}
Term greater(const Term& a, const Term& b) {
  return combine(a, b, "max", max(a.expr, b.expr), [](i64 x, i64 y) { return std::max(x, y); });
}

/// Random variables, their values at some points, and random terms over them.
class Sampler {
 public:
  explicit Sampler(int seed) : random_(seed) {
    for (int id = 0; id < kSizes; ++id) {
      // The last size may be zero, as those of a built graph may.
      const Interval bounds{id + 1 < kSizes ? 1 : 0, pick(0, 3) == 0 ? 9 : i64{1} << 40};
      sizes.push_back(variable(Expr::size(id, bounds), [&](int) { return pick(bounds.min, 9); }));
    }
    for (int id = 0; id < kIndices; ++id) {
      const Term& last = extents.emplace_back(extent());
      // Faults hide at the ends of a range.
      const auto position = [&](int point) {
        return std::clamp<i64>(pick(-2, last.values[point] + 1), 0, last.values[point] - 1);
      };
      indices.push_back(variable(Expr::index(id, last.expr), position));
    }
  }

  i64 pick(i64 least, i64 most) { return least + static_cast<i64>(random_() % (most - least + 1)); }

  /// Positive, and free of indices.
  Term extent() {
    const Term& size = sizes[pick(0, kSizes - 2)];
    switch (pick(0, 9)) {
      case 0: return size * pick(2, 4);
      case 1: return size * sizes[0];
      case 2: return sizes.back() + pick(1, 2);
      case 3: return (size + 1) / 2;
      case 4:
      case 5: return size;
      case 6: return i64{1} << pick(1, 5);
      default: return pick(1, 12);
    }
  }

  Term tree(int depth) {
    if (depth == 0) {
      const i64 kind = pick(0, 5);
      return kind == 0 ? Term(pick(-9, 9)) : kind == 1 ? sizes[pick(0, kSizes - 1)] : indices[pick(0, kIndices - 1)];
    }
    const Term a = tree(depth - 1);
    const Term b = tree(static_cast<int>(pick(0, depth - 1)));
    const Term divisor = pick(0, 7) == 0 ? greater(b, 1) : extent();
    switch (pick(0, 10)) {
      case 0: return a + b;
      case 1: return a - b;
      case 2: return a * tree(0);
      case 3: return (a * divisor) + b;
      case 4: return lesser(a, b);
      case 5: return greater(a, b);
      case 6: return ((a / divisor) * divisor) + ((pick(0, 1) == 0 ? a : b) % divisor);
      case 7:
      case 8: return a / divisor;
      default: return a % divisor;
    }
  }

  /// The position that the indices address after some reshapes, transposes and flips.
  Term through_views() {
    std::vector<Term> shape = extents;
    std::vector<Term> position = indices;
    for (i64 views = pick(1, 3);; --views) {
      Term flat = 0;
      for (int axis = 0; axis < kIndices; ++axis) flat = (flat * shape[axis]) + position[axis];
      if (views == 0) return flat;
      std::swap(shape[pick(0, kIndices - 1)], shape[pick(0, kIndices - 1)]);
      for (int axis = kIndices - 1; axis >= 0; --axis) {
        position[axis] = flat % shape[axis];
        flat = flat / shape[axis];
      }
      const i64 a = pick(0, kIndices - 1);
      const i64 b = pick(0, kIndices - 1);
      std::swap(shape[a], shape[b]);
      std::swap(position[a], position[b]);
      if (a == b) position[a] = shape[a] - 1 - position[a];
    }
  }

  static std::vector<i64> at(int point, const std::vector<Term>& variables) {
    std::vector<i64> values;
    values.reserve(variables.size());
    for (const Term& variable : variables) values.push_back(variable.values[point]);
    return values;
  }

  i64 value_at(int point, const Expr& expr) const { return evaluate(expr, at(point, sizes), at(point, indices)); }

  std::vector<Term> sizes;
  std::vector<Term> extents;
  std::vector<Term> indices;

 private:
  static Term variable(const Expr& expr, const std::function<i64(int)>& value_at) {
    Term term;
    term.expr = expr;
    term.text = to_string(expr);
    for (int point = 0; point < kPoints; ++point) term.values[point] = value_at(point);
    return term;
  }

  std::mt19937_64 random_;
};

void for_each_seed(const std::function<void(Sampler&, const Term&)>& check) {
  for (int seed = 0; seed < seed_count() && !::testing::Test::HasFailure(); ++seed) {
    Sampler sampler(seed);
    const Term term = seed % 8 == 0 ? sampler.through_views() : sampler.tree(1 + (seed % 4));
    std::string trace = fmt::format("seed {}: {} became {}", seed, term.text.substr(0, 400), to_string(term.expr));
    for (int id = 0; id < kIndices; ++id) trace += fmt::format(", i{} < {}", id, sampler.extents[id].text);
    SCOPED_TRACE(trace);
    check(sampler, term);
  }
}

TEST(RandomExpr, KeepsItsValueAndStaysWithinItsBounds) {
  for_each_seed([](Sampler& sampler, const Term& term) {
    for (int point = 0; point < kPoints; ++point) {
      ASSERT_EQ(sampler.value_at(point, term.expr), term.values[point]);
      ASSERT_GE(term.values[point], term.expr.bounds().min);
      ASSERT_LE(term.values[point], term.expr.bounds().max);
    }
  });
}

TEST(RandomExpr, ProofsAreSound) {
  int proved = 0;
  for_each_seed([&](Sampler& sampler, const Term& term) {
    const auto check = [&](const Term& a, const Term& b) {
      if (!provably_at_most(a.expr, b.expr)) return;
      ++proved;
      for (int point = 0; point < kPoints; ++point)
        ASSERT_LE(a.values[point], b.values[point]) << a.text << " ≤ " << b.text;
    };
    for (const Term& other : {sampler.tree(1), sampler.extent() - 1, sampler.extent() * sampler.extent(), Term(0)}) {
      check(term, other);
      check(other, term);
    }
  });
  EXPECT_GT(proved, seed_count() / 2);
}

TEST(RandomExpr, StridesAreTheDifferenceBetweenNeighbours) {
  for_each_seed([](Sampler& sampler, const Term& term) {
    for (int id = 0; id < kIndices; ++id) {
      const auto stride = stride_along(term.expr, id);
      for (int point = 0; stride && point < kPoints; ++point) {
        std::vector<i64> next = Sampler::at(point, sampler.indices);
        if (++next[id] == sampler.extents[id].values[point]) continue;
        ASSERT_EQ(evaluate(term.expr, Sampler::at(point, sampler.sizes), next) - term.values[point],
                  evaluate(*stride, Sampler::at(point, sampler.sizes)));
      }
    }
  });
}

TEST(RandomExpr, SubstitutionComposes) {
  for_each_seed([](Sampler& sampler, const Term& term) {
    const Term position = sampler.tree(1) % sampler.extents[0];
    const Expr composed = substitute(term.expr, [&](const Atom& variable) {
      return variable.kind == AtomKind::Index && variable.id == 0 ? std::optional(position.expr) : std::nullopt;
    });
    for (int point = 0; point < kPoints; ++point) {
      std::vector<i64> moved = Sampler::at(point, sampler.indices);
      moved[0] = position.values[point];
      ASSERT_EQ(sampler.value_at(point, composed), evaluate(term.expr, Sampler::at(point, sampler.sizes), moved));
    }
    const Expr pinned = substitute(term.expr, [&](const Atom& variable) {
      return variable.kind == AtomKind::Size ? std::optional<Expr>(sampler.sizes[variable.id].values[0]) : std::nullopt;
    });
    ASSERT_EQ(sampler.value_at(0, pinned), term.values[0]);
  });
}

TEST(RandomExpr, ExactQuotientsMultiplyBack) {
  for_each_seed([](Sampler& sampler, const Term& term) {
    const Term divisor = sampler.extent();
    for (const Term& dividend : {term, term * divisor}) {
      const auto quotient = exact_div(dividend.expr, divisor.expr);
      for (int point = 0; quotient && point < kPoints; ++point) {
        ASSERT_EQ(sampler.value_at(point, *quotient) * divisor.values[point], dividend.values[point]);
      }
    }
  });
}

class Simplifier : public ::testing::Test {
 protected:
  const Expr batch = Expr::size(0, {1, i64{1} << 40});
  const Expr length = Expr::size(1, {1, i64{1} << 40});
  const Expr b = Expr::index(0, batch);
  const Expr s = Expr::index(1, length);
  const Expr head = Expr::index(2, 12);
  const Expr d = Expr::index(3, 32);
};

TEST_F(Simplifier, TakesAFlatIndexApart) {
  EXPECT_EQ(floor_div((b * length) + s, length), b);
  EXPECT_EQ(mod((b * length) + s, length), s);
  const Expr flat = (((((b * length) + s) * 12) + head) * 32) + d;
  EXPECT_EQ(mod(flat, 384), (head * 32) + d);
  EXPECT_EQ(mod(floor_div(flat, 32), 12), head);
  EXPECT_EQ(mod(floor_div(flat, 384), length), s);
  EXPECT_EQ(floor_div(flat, length * 384), b);
  EXPECT_EQ(floor_div((b * length) + (length - 1 - s), length), b);
}

TEST_F(Simplifier, PutsAFlatIndexBackTogether) {
  const Expr flat = Expr::index(0, batch * length * 32);
  const Expr rows = floor_div(flat, 32);
  EXPECT_EQ((((floor_div(rows, length) * length) + mod(rows, length)) * 32) + mod(flat, 32), flat);
  EXPECT_EQ(mod(floor_div(rows, length), batch), floor_div(rows, length));
}

TEST_F(Simplifier, SeesThatAVectorIsContiguous) {
  const Expr lane = Expr::index(4, 16);
  EXPECT_EQ(stride_along(mod((s * 16) + lane, 32), 4), Expr(1));
  EXPECT_EQ(stride_along(floor_div((s * 16) + lane, 32), 4), Expr(0));
  EXPECT_EQ(stride_along((lane * length) + s, 4), length);
  EXPECT_EQ(stride_along(mod((s * 16) + lane, 24), 4), std::nullopt);
  EXPECT_EQ(stride_along(lane * s, 4), std::nullopt);
}

TEST_F(Simplifier, ProvesWhatIntervalsCannot) {
  EXPECT_TRUE(provably_within((b * length) + s, batch * length));
  EXPECT_FALSE(provably_within((b * length) + s + 1, batch * length));
  EXPECT_EQ(min(s, length), s);
  EXPECT_EQ(max(length - 1 - s, 0), length - 1 - s);
  EXPECT_EQ(exact_div((length * length) - 1, length + 1), length - 1);
  EXPECT_EQ(exact_div(length * 6, 4), std::nullopt);
}

}  // namespace
}  // namespace fusile
