#include "shape/implication.h"

#include <random>

#include <gtest/gtest.h>

#include "shape/bindings.h"

namespace transom {
namespace {

class Implication : public ::testing::Test {
 protected:
  const Dim n_ = Dim::symbol("n", {1, Range::kUnbounded});
  const Dim m_ = Dim::symbol("m", {1, Range::kUnbounded});
};

TEST_F(Implication, FollowsFromBoundsAndRemainders) {
  EXPECT_TRUE(implies({less(64, n_)}, not_equal(n_, 1)));
  EXPECT_TRUE(implies({less_equal(n_, 1)}, equal(n_ * m_, m_)));
  EXPECT_TRUE(implies({divides(8, 3 * n_)}, divides(4, n_)));
  EXPECT_TRUE(implies({equal(m_ * n_, m_ * 8 * floor_div(n_, 8))}, divides(8, n_)));
  EXPECT_TRUE(implies({either(equal(min(n_, 512), n_), equal(n_, 1))}, less_equal(n_, 512)));
  EXPECT_FALSE(implies({divides(8, 2 * n_)}, divides(8, n_)));
  EXPECT_FALSE(implies({less(m_, n_)}, less(2, n_)));
}

TEST_F(Implication, NarrowsARangeAtItsEndsOnly) {
  EXPECT_EQ(range_given(n_, {equal(ceil_div(n_, 16), 2)}), (Range{17, 32}));
  EXPECT_EQ(range_given(n_, {not_equal(n_, 1), not_equal(n_, 5), less(m_, n_)}), (Range{2, Range::kUnbounded}));
  EXPECT_EQ(range_given(n_, {less(n_, 4), less(8, n_)}), std::nullopt);
}

TEST_F(Implication, NeverClaimsWhatAValueRefutes) {
  std::mt19937 random(1);
  const auto below = [&](int end) { return static_cast<int64_t>(random() % end); };
  const auto any_condition = [&] {
    const Dim sizes[] = {n_, m_, n_ - m_, floor_mod(n_, 2 + below(3)), floor_div(m_ + 1, 3), min(n_, 6), n_ * m_};
    const Dim& size = sizes[below(7)];
    return Condition(below(2) == 0 ? size - below(5) : below(9) - size, static_cast<Condition::Relation>(below(3)));
  };
  int proved = 0;
  for (int trial = 0; trial < 300; ++trial) {
    const Conditions facts{any_condition(), any_condition()};
    const Condition claim = any_condition();
    if (!implies(facts, claim)) continue;
    ++proved;
    for (int64_t point = 0; point < 400; ++point) {
      Bindings sizes;
      sizes.bind(n_, 1 + point / 20);
      sizes.bind(m_, 1 + point % 20);
      const auto holds = [&](const Condition& condition) { return sizes.evaluate(condition) == Truth::yes; };
      ASSERT_TRUE(!holds(facts[0]) || !holds(facts[1]) || holds(claim))
          << facts[0].str() << " and " << facts[1].str() << " do not imply " << claim.str();
    }
  }
  EXPECT_GT(proved, 60);
}

}  // namespace
}  // namespace transom
