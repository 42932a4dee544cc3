// The kernels that read weights as they are stored, against the plain kernels on the decoded weights.
#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "ir/ops/quantize.h"
#include "runtime/executor.h"
#include "runtime/plain_results.h"
#include "simd/integer_tiles.h"
#include "tensor/cast.h"
#include "testing.h"
#include "weights/encoded_tensor.h"

namespace transom::testing {
namespace {

/// Many rows are rounded to 16 bits, which moves a sum by about 1e-5 of the largest one.
constexpr double kDigitTolerance = 1e-4;

/// Whole multiples of `unit`.
Tensor multiples(Random& random, DType dtype, const Ints& shape, int64_t lowest, int64_t highest, double unit = 1) {
  std::vector<double> values(element_count(shape));
  for (double& value : values) value = unit * static_cast<double>(random.between(lowest, highest));
  return tensor_of(dtype, shape, values);
}

/// Its scales are powers of two, so that small sums are exact in any order.
Tensor quantized(Random& random, int bits, const Ints& shape, const Ints& blocks) {
  const DType dtype = random.chance(2) ? DType::i8 : DType::u8;
  const int64_t half = 1 << (bits - 1);
  const int64_t middle = dtype == DType::i8 ? 0 : half;
  const int64_t skew = random.chance(2) ? 0 : 3;
  return compression::encoded_tensor(
      compression::Quantized{bits, multiples(random, dtype, shape, middle - half, middle + half - 1),
                             multiples(random, DType::f32, blocks, 1, 2, 0.25 / static_cast<double>(half)),
                             multiples(random, dtype, blocks, middle - skew, middle + skew)});
}

Graph product_with(const Tensor& weight, int64_t rows, bool are_rows_strided = false) {
  Builder b;
  const int64_t depth = weight.shape()[1];
  const Value x = b.input({weight.dtype(), are_rows_strided ? Shape{depth, rows} : Shape{rows, depth}});
  const Value y = b.build(Linear{}, {are_rows_strided ? b.transpose(x, {1, 0}) : x, b.constant(weight)});
  return std::move(b).finish({y});
}

TEST(CompactProducts, ReadIntegersInBlocks) {
  for (uint64_t seed = 0; seed < share_of(48); ++seed) {
    Random random(seed);
    const int64_t blocks = random.between(1, 3);
    const int64_t block = blocks == 1 ? random.between(1, 70) : random.pick(std::array{8, 32, 64});
    const int64_t columns = random.between(2, 140);
    const Tensor weight = quantized(random, seed % 2 == 0 ? 4 : 8, {columns, blocks * block}, {columns, blocks});
    const int64_t rows = random.between(1, seed % 3 == 0 ? 4 : 20);
    const Graph graph = product_with(weight, rows, random.chance(4));
    expect_plain_results(graph, inputs_for(graph, 1), rows <= 4 ? 2e-5 : kDigitTolerance);
    EXPECT_TRUE(uses_kernel(graph, "compact product")) << seed;
  }
}

TEST(CompactProducts, DoNotRoundActivationsForVerification) {
  Random random(0);
  const Graph graph = product_with(quantized(random, 4, {70, 64}, {70, 2}), 12);
  const Tensors inputs = inputs_for(graph, 1);
  EXPECT_TRUE(are_close(Executor(graph).run(inputs)[0], interpret(graph, inputs)[0], 1e-6));
}

TEST(CompactProducts, ReadPalettesAndHalves) {
  Random random(0);
  for (const int64_t rows : {1, 3, 11}) {
    const Tensor palettes = compression::encoded_tensor(compression::Palettized{
        4, multiples(random, DType::u8, {96, 37}, 0, 15), random.tensor(DType::f32, {rows == 3 ? 1 : 3, 1, 16})});
    for (const Tensor& weight : {palettes, random.tensor(DType::f16, {75, 37})}) {
      const Graph graph = product_with(weight, rows);
      expect_plain_results(graph, inputs_for(graph, 1), weight.dtype() == DType::f16 ? 1e-3 : 2e-5);
      EXPECT_TRUE(uses_kernel(graph, "compact product"));
    }
  }
}

TEST(CompactProducts, KeepEachRowToItself) {
  Random random(0);
  const Graph graph = product_with(quantized(random, 4, {20, 64}, {20, 2}), 6);
  Tensor x = random.tensor(DType::f32, {6, 64});
  const std::array sizes{1.0F, 1e30F, 1e-20F, 0.0F, 1.0F, 1.0F};
  for (int64_t i = 0; i < x.size(); ++i) x.mutable_data<float>()[i] *= sizes[i / 64];
  x.mutable_data<float>()[4 * 64 + 40] = NAN;
  const Tensor expected = interpret(graph, {x})[0];
  const auto row_of = [](const Tensor& y, int64_t row) {
    return tensor_from(DType::f32, {20}, std::vector(y.data<float>() + row * 20, y.data<float>() + row * 20 + 20));
  };
  for_each_instruction_set([&] {
    const Tensor actual = Executor(graph, {}, Use::repeatedly).run({x})[0];
    for (int64_t row = 0; row < 6; ++row)
      EXPECT_TRUE(are_close(row_of(actual, row), row_of(expected, row), kDigitTolerance)) << row;
  });
}

TEST(IntegerProducts, ConvolveAndRequantizeExactly) {
  for (uint64_t seed = 0; seed < share_of(40); ++seed) {
    Random random(seed);
    Builder b;
    const auto rounded = [&](Value x, double scale) {
      const bool is_signed = random.chance(2);
      return b.build(FakeQuantize{scale, random.between(60, 190) - (is_signed ? 128 : 0), is_signed}, {x});
    };
    const int64_t channels = random.between(1, 14);
    const int64_t columns = seed % 2 == 0 ? 16 * random.between(1, 5) : random.between(2, 70);
    const Ints shape{columns, channels, random.between(1, 3), random.between(1, 3)};
    const Value x = rounded(b.input({DType::f32, {2, channels, 5, 6}}), 1.0 / 32);
    const Conv conv{{1, random.between(1, 2)}, {1, 1}, {1, 0}, {0, 1}};
    const auto convolved = [&] {
      const Tensor weight = quantized(random, 8, shape, {random.chance(2) ? columns : 1, 1, 1, 1});
      return b.build(conv, {x, b.constant(weight), b.constant(multiples(random, DType::f32, {columns}, -9, 9, 0.125))});
    };
    Value y = convolved();
    if (seed % 5 > 0) y = rounded(random.chance(2) ? b.relu(y) : y, 1.0 / 16);
    if (seed % 5 > 2) {
      y = b.add(rounded(convolved(), 1.0 / 32), y);
      y = rounded(random.chance(2) ? b.relu(y) : y, 1.0 / 8);
    }
    const Graph graph = std::move(b).finish({y});
    expect_plain_results(graph, inputs_for(graph, 1), 0);
    EXPECT_EQ(uses_kernel(graph, "integer convolution"), kernels::simd::dot_depth() > 0) << seed;
  }
}

TEST(IntegerProducts, FollowADynamicQuantizer) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    Random random(seed);
    Builder b;
    const int64_t depth = random.between(2, 90);
    const Value x = b.build(FakeQuantizeDynamic{seed % 2 == 0 ? 255 : 127}, {b.input({DType::f32, {2, 7, depth}})});
    const Value y = b.matmul(x, b.constant(quantized(random, 8, {depth, 70}, {1, seed % 4 < 2 ? 70 : 1})));
    const Graph graph = std::move(b).finish({y});
    expect_plain_results(graph, inputs_for(graph, 1));
    EXPECT_EQ(uses_kernel(graph, "integer product"), kernels::simd::dot_depth() > 0);
  }
}

}  // namespace
}  // namespace transom::testing
