#include <functional>

#include "shape/bindings.h"
#include "shape/syntax.h"
#include "support/checked.h"
#include "testing.h"

namespace transom::testing {
namespace {

/// A size together with plain integer arithmetic that computes the same.
struct Expression {
  Dim dim;
  std::function<int64_t(const Ints&)> value;
};

class SizeAlgebra : public ::testing::Test {
 protected:
  Expression expression(int depth) {
    if (depth == 0 || random_.chance(6)) {
      const int64_t leaf = random_.between(-4, 9);
      if (random_.chance(3)) return {leaf, [leaf](const Ints&) { return leaf; }};
      const int64_t which = random_.between(0, 2);
      return {symbols_[which], [which](const Ints& at) { return at[which]; }};
    }
    const Expression a = expression(depth - 1);
    const int64_t op = random_.between(0, 6);
    const Expression b = op >= 5 ? divisor(depth - 1) : expression(depth - 1);
    return {combine(op, a.dim, b.dim), [=](const Ints& at) { return combine(op, a.value(at), b.value(at)); }};
  }

  Expression divisor(int depth) {
    const int64_t number = random_.between(1, 8) * (random_.chance(5) ? -1 : 1);
    if (!random_.chance(3)) return {number, [number](const Ints&) { return number; }};
    const Expression inner = expression(depth);
    return {max(inner.dim, 1), [inner](const Ints& at) { return std::max<int64_t>(inner.value(at), 1); }};
  }

  template <class Number>
  static Number combine(int64_t op, const Number& a, const Number& b) {
    using std::max;
    using std::min;
    switch (op) {
      case 0: return a + b;
      case 1: return a - b;
      case 2: return a * b;
      case 3: return min(a, b);
      case 4: return max(a, b);
      case 5: return floor_div(a, b);
      default: return floor_mod(a, b);
    }
  }

  template <class Visitor>
  void for_each_point(const Visitor& visit) {
    for (int64_t a = 1; a <= 9; ++a) {
      for (int64_t b = -3; b <= 4; ++b) {
        for (const int64_t c : {2, 3, 16, 101}) {
          const Ints at{a, b, c};
          Bindings bindings;
          for (size_t i = 0; i < at.size(); ++i) bindings.bind(symbols_[i], at[i]);
          visit(at, bindings);
        }
      }
    }
  }

  Dim named(std::string_view name) const { return symbols_[name[0] - 'a']; }
  Dim dim(std::string_view text) const {
    Scanner in(text);
    return parse_dim(in, [&](std::string_view name, Scanner&) { return named(name); });
  }
  Condition condition(std::string_view text) const {
    Scanner in(text);
    return parse_condition(in, [&](std::string_view name, Scanner&) { return named(name); });
  }

  Random random_{1};
  Shape symbols_{Dim::symbol("a", {1, 9}), Dim::symbol("b", {-3, 4}), Dim::symbol("c", {2, Range::kUnbounded})};
};

TEST_F(SizeAlgebra, AgreesWithIntegersAndStaysInItsRange) {
  for (int round = 0; round < share_of(1500); ++round) {
    const Expression e = expression(3);
    const Dim reread = dim(e.dim.str());
    for_each_point([&](const Ints& at, const Bindings& bindings) {
      const int64_t expected = e.value(at);
      ASSERT_EQ(bindings.evaluate(e.dim), expected) << e.dim.str();
      ASSERT_EQ(bindings.evaluate(reread), expected) << e.dim.str();
      ASSERT_TRUE(e.dim.range().contains(expected)) << e.dim.str();
    });
  }
}

TEST_F(SizeAlgebra, ProvesOnlyWhatIsTrue) {
  int decided = 0;
  for (int round = 0; round < share_of(1500); ++round) {
    const Expression x = expression(2);
    const Expression y = expression(2);
    const int64_t relation = random_.between(0, 2);
    const Condition claim = relation == 0   ? equal(x.dim, y.dim)
                            : relation == 1 ? not_equal(x.dim, y.dim)
                                            : less(x.dim, y.dim);
    const Truth proved = prove_by_search(claim);
    const Condition reread = condition(claim.str());
    const Condition opposite = negation(claim);
    const Dim flag = indicator(claim);
    decided += proved == Truth::unknown ? 0 : 1;
    for_each_point([&](const Ints& at, const Bindings& bindings) {
      const bool holds = relation == 2 ? x.value(at) < y.value(at) : (x.value(at) == y.value(at)) == (relation == 0);
      const Truth truth = holds ? Truth::yes : Truth::no;
      ASSERT_EQ(bindings.evaluate(claim), truth) << claim.str();
      ASSERT_EQ(bindings.evaluate(reread), truth) << claim.str();
      ASSERT_NE(bindings.evaluate(opposite), truth) << claim.str();
      ASSERT_EQ(bindings.evaluate(flag), holds ? 1 : 0) << claim.str();
      ASSERT_TRUE(proved == Truth::unknown || proved == truth) << claim.str();
    });
  }
  EXPECT_GT(decided, share_of(300));
}

TEST_F(SizeAlgebra, SubstitutionAndExactQuotientsAgreeWithIntegers) {
  for (int round = 0; round < 300; ++round) {
    const Expression e = expression(3);
    const Expression factor = expression(1);
    const Dim fixed = substitute(e.dim, [&](const Dim& symbol) { return symbol == named("a") ? Dim(5) : symbol; });
    for_each_point([&](const Ints& at, const Bindings& bindings) {
      ASSERT_EQ(bindings.evaluate(fixed), e.value({5, at[1], at[2]}));
    });
    if (factor.dim == 0) continue;
    EXPECT_EQ(exact_quotient(e.dim * factor.dim, factor.dim), e.dim);
  }
}

TEST_F(SizeAlgebra, EqualSizesLookEqual) {
  const std::pair<std::string_view, std::string_view> pairs[] = {
      {"(c + 2 - 3)//1 + 1", "c"},
      {"(2*c + 1)//2", "c"},
      {"c//2//2", "c//4"},
      {"((c - 1)//2 + 1 - 1)//2 + 1", "(c + 3)//4"},
      {"a*c*6//(2*a)", "3*c"},
      {"8*c % 4", "0"},
      {"min(c//2 + 1, c)", "c//2 + 1"},
      {"max(a*c, c)", "a*c"},
  };
  for (const auto& [left, right] : pairs) {
    EXPECT_EQ(dim(left).str(), dim(right).str());
    EXPECT_EQ(dim(left).hash(), dim(right).hash());
  }
}

TEST_F(SizeAlgebra, ProvesWhatConversionsNeed) {
  for (const auto* text :
       {"c % 8 < 8", "c % a >= 0", "2*(c//2) <= c", "a*((c + a - 1)//a) >= c", "(c + 1)//2 + c//2 == c"}) {
    EXPECT_EQ(prove(condition(text)), Truth::yes) << text;
  }
  EXPECT_EQ(prove(condition("2*c == 2*a + 1")), Truth::no);
  EXPECT_EQ(prove(condition("c % 2 == 0")), Truth::unknown);
}

TEST_F(SizeAlgebra, DivisibilityPrintsAsARemainder) {
  EXPECT_EQ(condition("c == 8 + 8*((c - 1)//8)").str(), "c % 8 == 0");
}

TEST_F(SizeAlgebra, MatchingSolvesForTheSymbol) {
  Bindings bindings;
  EXPECT_TRUE(fails_with("must have the form 2*a + 1", [&] { bindings.match(dim("2*a + 1"), 8); }));
  EXPECT_TRUE(fails_with("outside its range 1..9", [&] { bindings.match(dim("2*a + 1"), 21); }));
  bindings.match(dim("2*a + 1"), 7);
  EXPECT_EQ(bindings.evaluate(named("a")), 3);
}

TEST_F(SizeAlgebra, RefusesWhatWouldOverflowOrExplode) {
  EXPECT_TRUE(fails_with("overflows", [&] { dim("4611686018427387904*4*c"); }));
  EXPECT_TRUE(fails_with("more than", [&] { dim("(a + b + c + 1)**40"); }));
  EXPECT_TRUE(fails_with("nested", [&] { dim(std::string(5000, '(')); }));
}

}  // namespace
}  // namespace transom::testing
