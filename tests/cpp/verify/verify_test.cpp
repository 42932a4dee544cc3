#include <algorithm>

#include "ir/parse.h"
#include "tensor/cast.h"
#include "testing.h"
#include "verify/samples.h"
#include "verify/size_plan.h"
#include "verify/sizes.h"
#include "verify/verifier.h"

namespace transom::testing {
namespace {

Report compared(std::string_view source, std::string_view converted) {
  const Program program = program_of(parse_graph(source));
  return {.checks = Verifier(program, {}).check(program_of(parse_graph(converted))).checks};
}

std::string chosen(std::string_view text, SizeChoice choice) {
  Program program = program_of(parse_graph(text));
  const Shape symbols = input_symbols(program.graph);
  for (const Dim& symbol : symbols) program.signature.default_sizes.bind(symbol, 64);
  return choose_sizes(program, choice).value_or(Bindings()).describe(symbols);
}

TEST(Sizes, AreOddAndDistinctWhereTheGuardsAllow) {
  constexpr std::string_view kFree = "sizes h: 4..512, w: 4..512 (x: f32[h, w]) { return x }";
  EXPECT_EQ(chosen(kFree, SizeChoice::usual), "h = 64, w = 64");
  EXPECT_EQ(chosen(kFree, SizeChoice::smallest), "h = 4, w = 4");
  EXPECT_EQ(chosen(kFree, SizeChoice::awkward), "h = 63, w = 65");

  constexpr std::string_view kGuarded =
      "sizes h: 4..512, w: 4..512 (x: f32[h, w]) { require h % 8 == 0; require w > h; return x }";
  EXPECT_EQ(chosen(kGuarded, SizeChoice::smallest), "h = 8, w = 9");
  EXPECT_EQ(chosen(kGuarded, SizeChoice::awkward), "h = 56, w = 63");
}

std::vector<std::string> planned(std::string_view text, std::string_view kind) {
  const Program program = program_of(parse_graph(text));
  std::vector<std::string> found;
  for (const PlannedSizes& sizes : plan_sizes(program, {})) {
    if (sizes.kind == kind) found.push_back(sizes.choices.at(0).describe(input_symbols(program.graph)));
  }
  return found;
}

using Texts = std::vector<std::string>;

TEST(Sizes, ReachTheTopOfEachRangeThatTheGuardsAllow) {
  EXPECT_EQ(planned("sizes h: 4..500, w: 4..300 (x: f32[h, w]) { require h % 8 == 0; return x }", "largest"),
            (Texts{"h = 496, w = 300", "h = 496, w = 4", "h = 8, w = 300"}));
}

TEST(Sizes, StayWithinTheBudget) {
  const Program program = program_of(parse_graph("sizes n: 1..1000000 (x: f32[n, n]) { y = matmul(x, x); return y }"));
  const std::vector<PlannedSizes> plan = plan_sizes(program, {});
  const auto largest = std::ranges::find(plan, "largest", &PlannedSizes::kind);
  const int64_t size = largest->choices.at(0).evaluate(program.graph.inputs()[0].dim(0));
  EXPECT_GT(size, 2000);
  EXPECT_LT(size, 5000);
}

TEST(Sizes, LieOnBothSidesOfAComparison) {
  EXPECT_EQ(planned(R"(sizes n: 1..900 (x: f32[n]) {
    size = sizes(values=[n], scalar=true); limit = constant(value=i64[]{300}); is_long = less(limit, size);
    other = neg(x); y = select(is_long, other, x); return y })",
                    "boundary"),
            (Texts{"n = 300", "n = 301"}));
}

TEST(Samples, TokenIdsAreInRangeAndSpreadOverIt) {
  const Program program = program_of(
      parse_graph("(ids: i32[500], table: f32[90, 2]) { i = cast(ids, dtype=i64); y = gather(table, i); return y }"));
  const Ints ids = to_ints(Sampler(program).make({})[0]);
  EXPECT_EQ(*std::min_element(ids.begin(), ids.end()), 0);
  EXPECT_EQ(*std::max_element(ids.begin(), ids.end()), 89);
}

TEST(Compare, NamesTheFirstOpThatDiverges) {
  const Report report = compared("(x: f32[9]) { a = exp(x); b = sin(a); c = neg(b); return c }",
                                 "(x: f32[9]) { a = exp(x); b = cos(a); c = neg(b); return c }");
  ASSERT_FALSE(report.verified());
  EXPECT_NE(report.checks[0].detail.find("the first op that diverges is sin"), std::string::npos) << report.str();
}

TEST(Compare, CatchesAMistakeThatOnlyShowsAtOddSizes) {
  const auto text = [](std::string_view length) {
    return fmt::format("sizes n: 2..32 (x: f32[n]) {{ s = sizes(values=[{}]); f = cast(s); y = mul(x, f); return y }}",
                       length);
  };
  const Report report = compared(text("n"), text("2*(n//2)"));
  ASSERT_GE(report.checks.size(), 3U);
  EXPECT_EQ(report.checks[1].outcome, Check::Outcome::passed);
  EXPECT_EQ(report.checks[2].outcome, Check::Outcome::failed);
}

TEST(Compare, RetriesWithPositiveValuesAndNeverPassesWithoutRunning) {
  EXPECT_TRUE(compared("(x: f32[99]) { y = log(x); return y }", "(x: f32[99]) { a = abs(x); y = log(a); return y }")
                  .verified());
  constexpr std::string_view kAlwaysNaN = "(x: f32[9]) { a = exp(x); b = neg(a); y = sqrt(b); return y }";
  const Report report = compared(kAlwaysNaN, kAlwaysNaN);
  EXPECT_EQ(report.checks[0].outcome, Check::Outcome::not_run);
  EXPECT_FALSE(report.verified());
}

TEST(Compare, CatchesAMistakeThatOnlyShowsOnOtherMagnitudes) {
  constexpr std::string_view kPlain = "(x: f32[99]) { y = neg(x); return y }";
  EXPECT_FALSE(compared(kPlain, "(x: f32[99]) { a = clamp(x, alpha=-50, beta=50); y = neg(a); return y }").verified());
}

TEST(Compare, ConstantOutputsProveNothing) {
  const auto above = [](double limit) {
    return fmt::format("(x: f32[9]) {{ a = tanh(x); c = constant(value=f32[]{{{}}}); y = less(c, a); return y }}",
                       limit);
  };
  const Report report = compared(above(2), above(3));
  EXPECT_FALSE(report.verified());
  EXPECT_NE(report.checks[0].detail.find("nothing was compared"), std::string::npos) << report.str();
}

TEST(Compare, RoundingNoiseIsNoErrorButASmallSignalIs) {
  constexpr std::string_view kNoise = R"((x: f32[50]) {
    s = sin(x); c = cos(x); a = mul(s, s); b = mul(c, c); one = constant(value=f32[]{1});
    t = add(a, b); y = sub(t, one); return y, x })";
  EXPECT_TRUE(compared(kNoise, "(x: f32[50]) { y = sub(x, x); return y, x }").verified());
  const auto times = [](double factor) {
    return fmt::format("(x: f32[50]) {{ c = constant(value=f32[]{{{}}}); y = mul(x, c); return y }}", factor);
  };
  EXPECT_FALSE(compared(times(1e-12), times(1.01e-12)).verified());
}

TEST(Compare, OnlyTiedPositionsMayDiffer) {
  const auto order = [](std::string_view scores) {
    return fmt::format(
        "(x: f32[40, 6]) {{ r = relu(x); {} y = arg_sort(s, axis=1, descending=true, count=6); return y }}", scores);
  };
  const std::string source = order("s = add(r, r);");
  EXPECT_TRUE(
      compared(source, order("t = constant(value=f32[6]{0, 1e-33, 2e-33, 3e-33, 4e-33, 5e-33}); s = add(r, t);"))
          .verified());
  EXPECT_FALSE(compared(source, order("t = constant(value=f32[6]{1.1, 1, 1, 1, 1, 1}); s = mul(r, t);")).verified());
}

TEST(Compare, AShapeOrAnIntegerMustMatchExactly) {
  EXPECT_FALSE(
      compared("(x: f32[2, 3]) { return x }", "(x: f32[2, 3]) { y = reshape(x, shape=[3, 2]); return y }").verified());
  const auto adding = [](int64_t number) {
    return fmt::format("(x: i64[3]) {{ c = constant(value=i64[]{{{}}}); y = add(x, c); return y }}", number);
  };
  EXPECT_FALSE(compared(adding(int64_t{1} << 60), adding((int64_t{1} << 60) + 1)).verified());
}

}  // namespace
}  // namespace transom::testing
