#include "base/cast.h"
#include "ops/parse.h"
#include "support.h"
#include "verify/compare.h"
#include "verify/samples.h"
#include "verify/sizes.h"

namespace transom::testing {
namespace {

Report compared(std::string_view source, std::string_view converted) {
  Report report;
  compare_programs(program_of(parse_graph(source)), program_of(parse_graph(converted)), {}, report);
  return report;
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

TEST(Samples, TokenIdsAreInRangeAndSpreadOverIt) {
  const Program program = program_of(
      parse_graph("(ids: i32[500], table: f32[90, 2]) { i = cast(ids, dtype=i64); y = gather(table, i); return y }"));
  const Ints ids = to_ints(Sampler(program, {std::nullopt, std::nullopt}).make({}, Sampler::Style::varied)[0]);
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
  ASSERT_EQ(report.checks.size(), 3U);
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
