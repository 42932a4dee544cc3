#include "shape/condition_words.h"

#include <gtest/gtest.h>

namespace transom {
namespace {

class ConditionWords : public ::testing::Test {
 protected:
  const Dim h_ = Dim::symbol("H", {1, 1024});
  const Dim w_ = Dim::symbol("W", {1, 1024});
};

TEST_F(ConditionWords, Comparisons) {
  EXPECT_EQ(in_words(less_equal(h_, 64)), "H must be at most 64");
  EXPECT_EQ(in_words(less(64, h_)), "H must be at least 65");
  EXPECT_EQ(in_words(less(h_, w_)), "W must be greater than H");
  EXPECT_EQ(in_words(equal(h_, w_)), "H must equal W");
  EXPECT_EQ(in_words(not_equal(h_, 518)), "H must not be 518");
  EXPECT_EQ(in_words(less_equal(h_ * w_, 4096)), "H*W must be at most 4096");
}

TEST_F(ConditionWords, Remainders) {
  EXPECT_EQ(in_words(divides(8, h_)), "H must be a multiple of 8");
  EXPECT_EQ(in_words(negation(divides(8, h_))), "H must not be a multiple of 8");
  EXPECT_EQ(in_words(divides(8, h_ - 3)), "H must be 3 more than a multiple of 8");
  EXPECT_EQ(in_words(negation(divides(2, h_))), "H must be odd");
}

TEST_F(ConditionWords, Junctions) {
  EXPECT_EQ(in_words(both(less_equal(h_, 64), less_equal(8, w_))), "W must be at least 8 and H must be at most 64");
  EXPECT_EQ(in_words(either(divides(8, h_), not_equal(w_, 7))), "H must be a multiple of 8, or W must not be 7");
}

}  // namespace
}  // namespace transom
