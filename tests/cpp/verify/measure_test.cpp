#include "verify/measure.h"

#include <cmath>

#include "tensor/cast.h"
#include "testing.h"

namespace transom::testing {
namespace {

constexpr int64_t kRows = 50;
constexpr int64_t kColumns = 6;

/// Numbers between 0.5 and 1.5 in size, changed by `edit(number, row, column)`.
template <class Edit>
Tensor table(const Edit& edit) {
  std::vector<double> numbers;
  for (int64_t i = 0; i < kRows * kColumns; ++i) {
    const double number = (1 + std::sin(static_cast<double>(i)) / 2) * (i % 7 < 3 ? -1 : 1);
    numbers.push_back(edit(number, i / kColumns, i % kColumns));
  }
  return tensor_of(DType::f32, {kRows, kColumns}, numbers);
}

bool passes_in_half(const Tensor& expected, const Tensor& actual) {
  const Standard standard = Standard::half_precision();
  return standard.error(measure(expected, actual, {.is_half = true})) <= standard.tolerance;
}

TEST(Measure, IsTheRelativeRootMeanSquareOfOrdinaryResults) {
  const Distance distance = measure(table([](double x, int64_t, int64_t) { return x; }),
                                    table([](double x, int64_t, int64_t) { return 1.02 * x; }));
  EXPECT_NEAR(distance.overall, 0.02, 1e-6);
  EXPECT_NEAR(distance.worst, 0.02, 1e-6);
}

TEST(Measure, NoMaskOrOutlierHidesTheRest) {
  for (const double large : {-1e4, -1e9, -3.4e38, 1e5, -std::numeric_limits<double>::infinity()}) {
    for (const int64_t masked_rows : {int64_t{1}, large < 0 ? kRows - 2 : kRows / 3}) {
      const auto scaled = [&](double factor) {
        return table([&](double x, int64_t row, int64_t) { return row < masked_rows ? large : factor * x; });
      };
      EXPECT_TRUE(passes_in_half(scaled(1), scaled(1.001))) << large;
      EXPECT_FALSE(passes_in_half(scaled(1), scaled(1.1))) << large;
    }
  }
}

TEST(Measure, OneWrongElementFails) {
  EXPECT_FALSE(
      passes_in_half(table([](double x, int64_t, int64_t) { return x; }),
                     table([](double x, int64_t row, int64_t column) { return row + column == 0 ? x / 2 : x; })));
}

TEST(Measure, ASmallColumnIsJudgedByItself) {
  const auto with_score = [](double factor) {
    return table([&](double x, int64_t, int64_t column) { return column == 4 ? factor * x : 600 * x; });
  };
  EXPECT_TRUE(passes_in_half(with_score(1), with_score(1.001)));
  EXPECT_FALSE(passes_in_half(with_score(1), with_score(1.3)));
}

TEST(Measure, AnElementThatIsSmallByChanceIsNot) {
  const auto with_first = [](double first) {
    return table([&](double x, int64_t row, int64_t column) { return row + column == 0 ? first : x; });
  };
  EXPECT_TRUE(passes_in_half(with_first(1e-6), with_first(1e-3)));
}

TEST(Measure, HasNoFloor) {
  const auto scaled = [](double factor) { return table([&](double x, int64_t, int64_t) { return factor * x; }); };
  EXPECT_FALSE(passes_in_half(scaled(1e-20), scaled(0)));
}

TEST(Measure, HalfPrecisionMayCutOffOnlyTheLowestFloat) {
  const auto masked = [](double mask) {
    return table([&](double x, int64_t, int64_t column) { return column == 0 ? mask : x; });
  };
  EXPECT_TRUE(passes_in_half(masked(-3.4e38), masked(-65504)));
  EXPECT_FALSE(passes_in_half(masked(-1e9), masked(-65504)));
  EXPECT_FALSE(passes_in_half(masked(1), masked(std::nan(""))));
}

}  // namespace
}  // namespace transom::testing
