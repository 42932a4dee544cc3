#include <complex>
#include <numbers>

#include <hwy/targets.h>

#include "reference/kernels/fft.h"
#include "reference/kernels/gemm.h"
#include "reference/kernels/reduce.h"
#include "reference/kernels/window.h"
#include "tensor/cast.h"
#include "testing.h"

namespace transom::testing {
namespace {

Tensor naive_product(const Tensor& a, const Tensor& b, bool transpose_a, bool transpose_b,
                     const kernels::Products& sizes) {
  const std::vector<double> x = to_doubles(a);
  const std::vector<double> y = to_doubles(b);
  const auto [count, m, n, k] = sizes;
  std::vector<double> sums(count * m * n);
  for (int64_t at = 0; at < std::ssize(sums); ++at) {
    const int64_t batch = at / (m * n);
    const int64_t i = at / n % m;
    const int64_t j = at % n;
    for (int64_t l = 0; l < k; ++l)
      sums[at] += x[batch * m * k + (transpose_a ? l * m + i : i * k + l)] * y[transpose_b ? j * k + l : l * n + j];
  }
  return tensor_of(DType::f64, {count, m, n}, sums);
}

TEST(MatMul, MatchesTheDefinitionOnEveryInstructionSet) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    Random random(0);
    for (int round = 0; round < 16; ++round) {
      const kernels::Products sizes{random.between(1, 2), random.between(1, 20),
                                    random.between(1, round % 4 == 0 ? 420 : 40),
                                    random.between(0, round % 4 == 1 ? 600 : 20)};
      const bool transpose_a = random.chance(2);
      const bool transpose_b = random.chance(2);
      const DType dtype = round % 5 == 4 ? DType::f64 : DType::f32;
      const Tensor a =
          random.tensor(dtype, transpose_a ? Ints{sizes.count, sizes.k, sizes.m} : Ints{sizes.count, sizes.m, sizes.k});
      const Tensor b = random.tensor(dtype, transpose_b ? Ints{sizes.n, sizes.k} : Ints{sizes.k, sizes.n});
      Tensor out(dtype, {sizes.count, sizes.m, sizes.n});
      kernels::matmul(a, b, transpose_a, transpose_b, out);
      EXPECT_TRUE(are_close(out, naive_product(a, b, transpose_a, transpose_b, sizes))) << hwy::TargetName(target);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

double dot(const Tensor& a, const Tensor& b) {
  const std::vector<double> x = to_doubles(a);
  return std::inner_product(x.begin(), x.end(), to_doubles(b).begin(), 0.0);
}

TEST(Conv, MatchesTheDefinitionAndIsTheAdjointOfItsTranspose) {
  Random random(0);
  for (int round = 0; round < 40; ++round) {
    const int64_t groups = random.between(1, 2);
    const int64_t channels = random.between(1, 40);
    const auto pair = [&](int64_t lowest, int64_t highest) {
      return Ints{random.between(lowest, highest), random.between(lowest, highest)};
    };
    const kernels::Window window{pair(1, 3), pair(1, 3), pair(1, 2), pair(0, 3)};
    const Tensor x = random.tensor(DType::f32, {1, groups * channels, 6, 23});
    const Tensor weight = random.tensor(DType::f32, {groups * 2, channels, window.kernel[0], window.kernel[1]});
    Tensor out(DType::f32, {1, groups * 2, 4, 19});
    kernels::conv(x, weight, window, groups, out);

    const int64_t taps = element_count(window.kernel);
    std::vector<double> expected(out.size());
    for (int64_t at = 0; at < out.size(); ++at) {
      const int64_t filter = at / 76;
      for (int64_t k = 0; k < channels * taps; ++k) {
        const int64_t row =
            at / 19 % 4 * window.strides[0] + k % taps / window.kernel[1] * window.dilations[0] - window.pad_before[0];
        const int64_t column =
            at % 19 * window.strides[1] + k % window.kernel[1] * window.dilations[1] - window.pad_before[1];
        if (row < 0 || row >= 6 || column < 0 || column >= 23) continue;
        expected[at] += weight.data<float>()[filter * channels * taps + k] *
                        x.data<float>()[((filter / 2 * channels + k / taps) * 6 + row) * 23 + column];
      }
    }
    EXPECT_TRUE(are_close(out, tensor_of(DType::f64, out.shape(), expected)));

    const Tensor probe = random.tensor(DType::f32, out.shape());
    Tensor back(DType::f32, x.shape());
    kernels::conv_transpose(probe, weight, window, groups, back);
    EXPECT_NEAR(dot(back, x), dot(out, probe), 1e-2);
  }
}

TEST(Fft, MatchesTheDefinitionAtAnyLength) {
  using Complex = std::complex<double>;
  for (const int64_t n : {1, 2, 3, 8, 12, 31, 37, 74, 97, 210, 256}) {
    for (const bool inverse : {false, true}) {
      const Tensor x = Random(n).tensor(DType::c128, {n, 3});
      std::vector<Complex> expected(n * 3);
      for (int64_t at = 0; at < n * 3; ++at) {
        for (int64_t j = 0; j < n; ++j) {
          const int64_t step = j * (at / 3) % n;
          expected[at] += x.data<Complex>()[j * 3 + at % 3] *
                          std::polar(0.5, (inverse ? 2 : -2) * std::numbers::pi * static_cast<double>(step) /
                                              static_cast<double>(n));
        }
      }
      Tensor out(DType::c128, {n, 3});
      kernels::fft(x, 0, n, inverse, 0.5, out);
      EXPECT_TRUE(are_close(out, tensor_from(DType::c128, {n, 3}, expected), 1e-12)) << n;
    }
  }
}

TEST(Fft, InvertsALargePrimeLength) {
  constexpr int64_t kPrime = 200'003;
  const Tensor x = Random(0).tensor(DType::f32, {kPrime});
  Tensor spectrum(DType::c64, {kPrime / 2 + 1});
  Tensor back(DType::f32, {kPrime});
  kernels::fft(x, 0, kPrime, false, 1, spectrum);
  kernels::fft(spectrum, 0, kPrime, true, 1.0 / kPrime, back);
  EXPECT_TRUE(are_close(back, x, 1e-6));
}

TEST(Reduce, TreatsNaNAsPyTorchDoes) {
  const Tensor x = tensor_of(DType::f32, {4}, {1, NAN, -INFINITY, 3});
  Tensor value(DType::f32, {1});
  Tensor place(DType::i64, {1});
  Tensor order(DType::i64, {4});
  for (const bool largest : {true, false}) {
    kernels::reduce(largest ? ReduceFn::max : ReduceFn::min, x, {0}, value);
    kernels::arg_extreme(x, 0, largest, place);
    EXPECT_TRUE(std::isnan(to_double(value)));
    EXPECT_EQ(to_ints(place), Ints{1});
  }
  kernels::arg_sort(x, 0, false, order);
  EXPECT_EQ(to_ints(order), (Ints{2, 0, 3, 1}));
}

}  // namespace
}  // namespace transom::testing
