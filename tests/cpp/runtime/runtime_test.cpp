// The planned runtime against the plain kernels, on every instruction set that this machine has.
#include <algorithm>
#include <cmath>
#include <thread>

#include "ir/builder.h"
#include "ir/ops/training.h"
#include "ir/parse.h"
#include "random_graph.h"
#include "runtime/executor.h"
#include "runtime/plain_results.h"
#include "tensor/cast.h"
#include "tensor/half.h"
#include "testing.h"

namespace transom::testing {
namespace {

/// Builds a graph of fixed sizes, whose operands are inputs or constants that lie in memory in any order.
class Sketch {
 public:
  explicit Sketch(uint64_t seed) : random(seed) {}

  Value operand(const Ints& shape, bool is_constant = false) {
    Ints perm = axis_range(0, std::ssize(shape));
    for (size_t i = 1; i < perm.size(); ++i) {
      if (random.chance(3)) std::swap(perm[i], perm[random.between(0, static_cast<int64_t>(i))]);
    }
    Ints stored(shape.size());
    for (size_t i = 0; i < shape.size(); ++i) stored[perm[i]] = shape[i];
    const Value value = is_constant ? b.constant(random.tensor(dtype, stored)) : b.input({dtype, Shape::of(stored)});
    return b.transpose(value, perm);
  }
  Value weight(const Ints& shape) { return operand(shape, !random.chance(3)); }

  Ints numbers(int64_t count, int64_t lowest, int64_t highest) {
    Ints list(count);
    for (int64_t& number : list) number = random.between(lowest, highest);
    return list;
  }

  /// Adds some of what an epilogue can take over, and checks the graph.
  void check_with_epilogue(Value y, int64_t channel_axis, double tolerance = 2e-5) {
    Values outputs;
    for (int64_t steps = random.between(0, 4); steps > 0; --steps) {
      if (random.chance(5)) outputs.push_back(y);
      const auto by_channel = [&] {
        return b.along_axis(weight({y.dim(channel_axis).value()}), channel_axis, y.rank());
      };
      switch (random.between(0, 7)) {
        case 0: y = b.mul(y, by_channel()); break;
        case 1: y = b.sub(y, by_channel()); break;
        case 2: y = b.add(y, operand(y.shape().values())); break;
        case 3: y = b.relu(y); break;
        case 4: y = b.min(y, 6); break;
        case 5: y = b.unary(UnaryFn::gelu, y); break;
        case 6: y = b.mul(y, b.build(Activation{ActivationFn::hard_sigmoid, 0.25, 0.5}, {y})); break;
        default: y = b.add(by_channel(), y); break;
      }
    }
    outputs.push_back(y);
    check(outputs, tolerance);
  }

  void check(const Values& outputs, double tolerance = 2e-5) {
    graph = std::move(b).finish(outputs);
    expect_plain_results(graph, inputs_for(graph, 1), tolerance);
  }

  Random random;
  DType dtype = DType::f32;
  Builder b;
  Graph graph;
};

Ints joined(Ints first, const Ints& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

TEST(Runtime, MultipliesMatrices) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Sketch s(seed);
    Ints sizes = s.numbers(3, 1, 14);
    sizes[seed % 3] = s.random.between(1, seed % 4 == 0 ? 600 : 80);
    const auto [m, n, k] = std::tuple(sizes[0], sizes[1], sizes[2]);
    const Ints batch = s.numbers(s.random.between(0, 2), 1, 3);
    const Value left = s.operand(joined(s.random.chance(4) ? Ints() : batch, {m, k}), s.random.chance(4));
    const Value product = s.b.matmul(left, s.weight(joined(s.random.chance(2) ? Ints() : batch, {k, n})));
    s.check_with_epilogue(product, product.rank() - 1);
  }
}

TEST(Runtime, MultipliesLargeTransposedMatrices) {
  const Graph graph =
      parse_graph("(a: f32[530, 280], b: f32[530, 20]) { y = matmul(a, b, transpose_a=true); return y }");
  expect_plain_results(graph, inputs_for(graph, 1));
}

TEST(Runtime, Convolves) {
  for (uint64_t seed = 0; seed < 120; ++seed) {
    Sketch s(seed);
    const int64_t axes = seed % 8 == 0 ? 3 : seed % 8 == 1 ? 1 : 2;
    const bool is_depthwise = s.random.chance(5);
    const int64_t groups = is_depthwise ? s.random.between(2, 37) : s.random.chance(4) ? 2 : 1;
    const Ints channels = is_depthwise ? Ints{1, 1} : s.numbers(2, 1, s.random.chance(2) || axes == 3 ? 4 : 20);
    const Ints kernel = s.numbers(axes, 1, axes == 3 ? 2 : 4);
    const Conv conv{s.numbers(axes, 1, s.random.between(1, 3)), s.numbers(axes, 1, s.random.between(1, 2)),
                    s.numbers(axes, 0, 2), s.numbers(axes, 0, 2), groups};
    Value x = s.operand(joined({s.random.between(1, 2), groups * channels[0]}, s.numbers(axes, 7, axes == 3 ? 7 : 10)));
    if (s.random.chance(3)) {
      const auto margins = [&] { return Shape::of(joined({0, 0}, s.numbers(axes, 0, 2))); };
      const Shape before = margins();
      x = s.b.pad(x, static_cast<PadMode>(seed % 4), before, margins(), seed % 3 == 0 ? 1 : 0);
    }
    if (axes == 2 && s.random.chance(6)) x = s.b.build(Upsample{{2, 1}}, {x});
    Value y;
    if (seed % 3 == 0) {
      const ConvTranspose op{conv.strides, conv.dilations, conv.pad_before, s.numbers(axes, -1, 2), groups};
      y = s.b.build(op, {x, s.weight(joined({groups * channels[0], channels[1]}, kernel))});
    } else {
      y = s.b.build(conv, {x, s.weight(joined({groups * channels[1], channels[0]}, kernel))});
    }
    if (seed % 6 == 1) {
      const ConvWeightGradient op{kernel, conv.strides, conv.dilations, conv.pad_before, conv.pad_after, groups};
      y = s.b.build(op, {x, s.operand(y.shape().values())});
    }
    s.check_with_epilogue(y, 1);
  }
}

TEST(Runtime, ConvolvesInGroups) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Sketch s(seed);
    const int64_t groups = s.random.between(2, 9);
    const Ints channels = seed % 2 == 0 ? s.numbers(2, 2, 8) : s.numbers(2, 17, 26);
    const Conv conv{{1, 1}, {1, 1}, {1, 1}, {1, 1}, groups};
    const Value x = s.operand({1, groups * channels[0], 15, 18});
    s.check_with_epilogue(s.b.build(conv, {x, s.operand({groups * channels[1], channels[0], 3, 3}, true)}), 1, 1e-4);
    EXPECT_TRUE(seed % 2 == 0 || uses_kernel(s.graph, "Winograd convolution"));
  }
}

TEST(Runtime, SlidesDepthwiseFilters) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Sketch s(seed);
    const int64_t channels = s.random.between(2, 40);
    const int64_t taps = 3 + 2 * static_cast<int64_t>(seed % 3);
    const Conv conv{Ints(2, seed % 2 == 0 ? 1 : 2), {1, 1}, {1, taps / 2}, {0, taps / 2}, channels};
    const Value x = s.operand({2, channels, 4, s.random.between(13, 19)});
    s.check_with_epilogue(s.b.build(conv, {x, s.weight({channels, 1, 3, taps})}), 1);
  }
}

TEST(Runtime, DifferentiatesDepthwiseFilters) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    Sketch s(seed);
    const int64_t channels = s.random.between(2, 40);
    const Ints kernel = s.numbers(2, 2, 5);
    const Conv conv{s.numbers(2, 1, 2), {1, 1}, s.numbers(2, 0, 2), {1, 1}, channels};
    const Value x = s.operand({2, channels, s.random.between(6, 22), 17});
    const Value filters = s.weight(joined({channels, 1}, kernel));
    const Value amounts = s.operand(s.b.build(conv, {x, filters}).shape().values());
    s.check(
        {s.b.build(ConvWeightGradient{kernel, conv.strides, conv.dilations, conv.pad_before, conv.pad_after, channels},
                   {x, amounts}),
         s.b.build(ConvTranspose{conv.strides, conv.dilations, conv.pad_before, conv.pad_after, channels},
                   {amounts, filters})});
    EXPECT_TRUE(uses_kernel(s.graph, "depthwise filter gradient") && !uses_kernel(s.graph, "transposed convolution"));
  }
}

TEST(Runtime, SkipsTapsThatMeetOnlyPadding) {
  for (const int64_t dilation : {3, 7, 8, 9, 20}) {
    Sketch s(dilation);
    const Conv conv{{1, 1}, {dilation, dilation}, {dilation, dilation}, {dilation, dilation}};
    s.check_with_epilogue(s.b.build(conv, {s.operand({1, 10, 8, 9}), s.weight({20, 10, 3, 3})}), 1);
  }
}

TEST(Runtime, FusesAttentionThatClearsMaskedRows) {
  const Graph graph = parse_graph(R"((q: f32[2, 3, 4], k: f32[2, 4, 5], v: f32[2, 5, 4]) {
    mask = constant(value=f32[3, 1]{0, -inf, 1}); zero = constant(value=f32[]{0});
    a = matmul(q, k); b = add(a, mask); p = softmax(b, axis=2); bad = is_nan(p); w = select(bad, zero, p);
    y = matmul(w, v); return y })");
  expect_plain_results(graph, inputs_for(graph, 1));
  EXPECT_TRUE(uses_kernel(graph, "attention") && !uses_kernel(graph, "softmax"));
}

TEST(Runtime, KeepsTheSmallestProbabilities) {
  const Graph graph = parse_graph("(x: f32[4]) { p = softmax(x, axis=0); y = log(p); return y }");
  expect_plain_results(graph, {tensor_of(DType::f32, {4}, {0, -80, -90, -200})});
}

TEST(Runtime, FusesAttention) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    Sketch s(seed);
    const int64_t queries = s.random.between(2, seed == 0 ? 600 : 30);
    const int64_t keys = s.random.between(2, 70);
    const auto input = [&](const Shape& shape) { return s.b.input({DType::f32, shape}); };
    Value scores = s.b.matmul(s.operand({2, 2, queries, 5}), s.operand({2, 1, 5, keys}));
    if (seed % 2 == 0) scores = s.b.add(s.b.mul(scores, 0.3), input({2, seed % 4 == 0 ? 2 : 1, queries, keys}));
    if (seed % 3 == 0) scores = s.b.select(s.b.less(input({keys}), 1.5), s.b.unary(UnaryFn::tanh, scores), -1e30);
    s.check_with_epilogue(s.b.matmul(s.b.build(Softmax{3}, {scores}), s.operand({1, 2, keys, 7})), 3);
    EXPECT_TRUE(uses_kernel(s.graph, "attention") && !uses_kernel(s.graph, "softmax")) << seed;
  }
}

TEST(Runtime, ConvolvesByWinogradsMethod) {
  for (uint64_t seed = 0; seed < 4; ++seed) {
    Sketch s(seed);
    const Ints channels = s.numbers(2, 60, 72);
    const Value x = s.operand({2, channels[0], s.random.between(13, 15), 15});
    const Value padded = s.b.pad(x, PadMode::reflect, {0, 0, 1, 0}, {0, 0, 1, 0});
    const Value filters = s.operand({channels[1], channels[0], 3, 3}, seed != 0);
    s.check_with_epilogue(s.b.build(Conv{{1, 1}, {1, 1}, {0, 1}, {0, 1}}, {padded, filters}), 1, 1e-4);
    EXPECT_TRUE(uses_kernel(s.graph, "Winograd convolution"));
  }
}

/// Of a 3x3 convolution without padding, in float32 and in float64.
std::pair<std::vector<double>, std::vector<double>> convolved(const Tensor& image, const Tensor& filters, Use use) {
  const auto in = [&](DType dtype) {
    Builder b;
    const Value x = b.input({dtype, Shape::of(image.shape())});
    const Value y = b.build(Conv{{1, 1}, {1, 1}, {0, 0}, {0, 0}}, {x, b.constant(cast(filters, dtype))});
    return to_doubles(Executor(std::move(b).finish({y}), {}, use).run({cast(image, dtype)})[0]);
  };
  return {in(DType::f32), in(DType::f64)};
}

TEST(Runtime, KeepsEachResultOfWinogradsMethodToItsOwnWindow) {
  constexpr int64_t kSide = 29;
  Random random(1);
  const Tensor filters = random.tensor(DType::f32, {32, 32, 3, 3});
  std::vector<double> pixels = to_doubles(random.tensor(DType::f32, {1, 32, kSide, kSide}));
  for (int64_t i = 0; i < std::ssize(pixels); ++i) {
    const int64_t y = i / kSide % kSide;
    const int64_t x = i % kSide;
    if (y >= 3 && y < 14 && x >= 5 && x < 16) pixels[i] = 0;
    if (y == 20 && x == 9) pixels[i] *= 1e9;
    if (y == 22 && x == 21) pixels[i] = NAN;
  }
  for (const Use use : {Use::once, Use::repeatedly}) {
    const auto [actual, expected] = convolved(tensor_of(DType::f32, {1, 32, kSide, kSide}, pixels), filters, use);
    for (int64_t i = 0; i < std::ssize(actual); ++i) {
      const bool sees_spike = std::abs(i / (kSide - 2) % (kSide - 2) - 19) < 2 && std::abs(i % (kSide - 2) - 8) < 2;
      ASSERT_EQ(std::isnan(actual[i]), std::isnan(expected[i])) << i;
      if (std::isnan(expected[i])) continue;
      ASSERT_NEAR(actual[i], expected[i], expected[i] == 0 ? 0 : sees_spike ? 1e6 : 1e-3) << i;
    }
  }
}

TEST(Runtime, CountsExactlyWithFiltersOfWholeNumbers) {
  Random random(1);
  const auto whole = [&](const Ints& shape) {
    std::vector<double> numbers(element_count(shape));
    for (double& number : numbers) number = static_cast<double>(random.between(0, 100));
    return tensor_of(DType::f32, shape, std::move(numbers));
  };
  for (const Use use : {Use::once, Use::repeatedly}) {
    const auto [actual, expected] = convolved(whole({1, 24, 26, 26}), whole({32, 24, 3, 3}), use);
    EXPECT_EQ(actual, expected);
  }
}

TEST(Runtime, Pools) {
  for (uint64_t seed = 0; seed < 24; ++seed) {
    Sketch s(seed);
    const int64_t axes = s.random.between(1, 3);
    const Pool pool{static_cast<PoolFn>(seed % 3), s.numbers(axes, 2, 3), s.numbers(axes, 1, 2), Ints(axes, 1),
                    s.numbers(axes, 0, 1),         s.numbers(axes, 0, 1)};
    const Value x = s.operand(joined({2, s.random.between(1, 35)}, s.numbers(axes, 3, 6)));
    Value y = s.b.build(pool, {x});
    if (seed % 2 == 0) {
      const PoolGradient op{pool.fn, pool.kernel, pool.strides, pool.dilations, pool.pad_before, pool.pad_after};
      y = s.b.build(op, {x, s.operand(y.shape().values())});
    }
    s.check_with_epilogue(y, 1);
  }
}

TEST(Runtime, ReducesAndNormalizes) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Sketch s(seed);
    Ints shape = s.numbers(3, 1, 5);
    shape[seed % 3] = s.random.between(1, seed % 10 == 0 ? 9000 : 70);
    const Value x = s.operand(shape);
    Ints axes = axis_range(0, 3);
    std::erase_if(axes, [&](int64_t) { return s.random.chance(2); });
    const int64_t axis = s.random.between(0, 2);
    Values outputs = s.b.build_node(BatchMoments{}, {x});
    outputs.push_back(
        s.b.reduce(s.random.pick(std::array{ReduceFn::sum, ReduceFn::mean, ReduceFn::max, ReduceFn::min}), x, axes));
    outputs.push_back(s.b.build(LayerNorm{axis, 1e-2}, {x}));
    const Ints normalized(shape.begin() + axis, shape.end());
    outputs.push_back(s.b.build(LayerNorm{axis, 1e-2}, {x, s.weight(normalized), s.weight(normalized)}));
    outputs.push_back(s.b.build(Softmax{axis}, {x}));
    s.check(outputs);
  }
}

TEST(Runtime, RunsActivationsThatAreSpelledOutAsOneOp) {
  const Graph graph = parse_graph(R"((x: f32[3, 50]) {
    one = constant(value=f32[]{1}); half = constant(value=f32[]{0.5}); root = constant(value=f32[]{1.4142135});
    a = div(x, root); b = erf(a); c = add(b, one); d = mul(x, c); gelu = mul(d, half);
    e = sigmoid(x); silu = mul(e, x); f = sigmoid(a); gated = mul(f, x); return gelu, silu, gated })");
  expect_plain_results(graph, inputs_for(graph, 1));
  const Executor executor(graph, {}, Use::repeatedly);
  const Values& outputs = executor.graph().outputs();
  EXPECT_TRUE(outputs[0].node().op == Unary{UnaryFn::gelu} && outputs[1].node().op == Unary{UnaryFn::silu});
  EXPECT_TRUE(outputs[2].node().op == Binary{BinaryFn::mul});
}

TEST(Runtime, TransformsAtAnyLength) {
  for (uint64_t seed = 0; const int64_t length : {1, 2, 3, 8, 12, 32, 45, 61, 131, 200}) {
    Sketch s(++seed);
    const Value x = s.operand({s.random.between(1, 40), length + s.random.between(0, 2), 2});
    const Value spectrum = s.b.build(Fft{FftKind::from_real, 1, length}, {x});
    const Value both =
        s.b.build(Fft{FftKind::complex, 0, length, seed % 2 == 0, FftDivisor::root_of_length}, {spectrum});
    s.check({s.b.abs(spectrum), both,
             s.b.build(Fft{FftKind::to_real, 1, length, true, FftDivisor::length}, {s.b.mul(both, both)})});
  }
}

TEST(Runtime, RunsRecurrentCells) {
  for (const Cell cell : {Cell::gru, Cell::lstm}) {
    Sketch s(0);
    const int64_t width = 70;
    const int64_t sums = width * gate_count(cell);
    Values in{s.operand({5, 3, 4}), s.weight({sums, 4}), s.b.mul(s.weight({sums, width}), 0.1), s.weight({sums}),
              s.weight({sums})};
    while (in.size() < (cell == Cell::lstm ? 7 : 6)) in.push_back(s.operand({3, width}));
    s.check(s.b.build_node(Recurrent{cell}, in));
  }
}

TEST(Runtime, RunsRandomGraphs) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    const Graph graph = random_graph(seed, {.with_complex = seed % 2 == 0});
    expect_plain_results(graph, inputs_for(graph, static_cast<int64_t>(seed % 7) + 1), 1e-4);
  }
}

TEST(Runtime, RoundsAfterEachOpInHalfPrecision) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    Sketch s(seed);
    s.dtype = DType::f16;
    const Value y = s.b.build(Conv{{1, 1}, {1, 1}, {1, 1}, {1, 1}}, {s.operand({1, 9, 5, 5}), s.weight({20, 9, 3, 3})});
    s.check_with_epilogue(s.b.matmul(y, s.weight({5, 19})), 3, 2e-3);
  }
}

/// The extremes of float32, then numbers of every magnitude, and many ordinary ones.
Tensor awkward_floats() {
  std::vector<double> values{0,       NAN,       INFINITY, 1e-45, 1e-39, 3e38, 65504, 65519.99, 65520,
                             0x1p-25, 0x1.8p-24, 88.7,     88.8,  103,   0.5,  1,     2.5};
  for (double x = 1e-38; x < 1e38; x *= 1.7) values.push_back(x);
  for (int i = 1; i < 1500; ++i) values.push_back(i / 173.0);
  for (size_t i = 0, count = values.size(); i < count; ++i) values.push_back(-values[i]);
  return tensor_of(DType::f32, {std::ssize(values)}, values);
}

TEST(Runtime, ComputesFunctionsToTheLastBits) {
  const Tensor x = awkward_floats();
  for (const std::string_view name : {"sign", "floor", "ceil", "round", "sqrt", "rsqrt", "exp", "log", "log1p", "tanh",
                                      "erf", "relu", "sigmoid", "gelu", "gelu_tanh", "silu", "softplus"}) {
    const auto graph_in = [&](std::string_view dtype) {
      return parse_graph(fmt::format("(x: {}[n]) {{ y = {}(x); return y }}", dtype, name));
    };
    const std::vector<double> exact =
        to_doubles(cast(interpret(graph_in("f64"), {cast(x, DType::f64)})[0], DType::f32));
    for_each_instruction_set([&] {
      const std::vector<double> actual = to_doubles(Executor(graph_in("f32")).run({x})[0]);
      for (size_t i = 0; i < exact.size(); ++i) {
        const double at = x.data<float>()[i];
        // A GELU is x times a number in [0, 1] that is rounded as if it were near 1.
        const double scale = name.starts_with("gelu") ? std::abs(at) : std::abs(exact[i]);
        const bool agrees = actual[i] == exact[i] || (std::isnan(actual[i]) && std::isnan(exact[i])) ||
                            std::abs(actual[i] - exact[i]) <= 4e-7 * scale + 1e-36;
        ASSERT_TRUE(agrees) << name << "(" << at << ") is " << actual[i] << ", not " << exact[i];
      }
    });
  }
}

TEST(Runtime, KeepsInfinitiesAndNaN) {
  const Graph graph = parse_graph(R"((x: f32[n]) {
    z = flip(x, axes=[0]); h = cast(x, dtype=f16); w = cast(h, dtype=f32); lo = min(x, z); hi = max(x, z);
    a = less(x, z); b = not_equal(x, x); c = bit_xor(a, b); s = select(c, x, z); t = cast(x, dtype=bool);
    r = reduce_max(x, axes=[0]); m = softmax(x, axis=0);
    return h, w, lo, hi, c, s, t, r, m })");
  const Tensor x = awkward_floats();
  expect_plain_results(graph, {x}, 0);
}

TEST(Runtime, FusesALayerWithWhatFollowsIt) {
  Sketch s(0);
  const Value x = s.b.input({DType::f32, {6, 40}});
  const Value hidden = s.b.build(Linear{}, {x, s.operand({40, 40}, true), s.operand({40}, true)});
  s.check({s.b.unary(UnaryFn::gelu, s.b.add(s.b.mul(hidden, s.operand({40}, true)), x))});
  EXPECT_EQ(Executor(s.graph, {}, Use::repeatedly).profile(inputs_for(s.graph, 1)).size(), 1);
}

TEST(Runtime, LeavesEarlierResultsAloneAcrossSizesAndThreads) {
  const Graph graph = parse_graph("(x: f32[n, 3000]) { s = softmax(x, axis=1); y = mul(s, x); return y }");
  const Executor executor(graph, {}, Use::repeatedly);
  const auto work = [&](uint64_t seed) {
    std::vector<std::pair<Tensors, Tensors>> runs;
    for (int64_t run = 0; run < 24; ++run) {
      const Tensors inputs = inputs_for(graph, run < 12 ? run + 1 : 4, seed + run);
      runs.emplace_back(inputs, executor.run(inputs));
    }
    for (const auto& [inputs, outputs] : runs) EXPECT_TRUE(are_close(outputs[0], interpret(graph, inputs)[0]));
  };
  std::thread other(work, 100);
  work(0);
  other.join();
}

}  // namespace
}  // namespace transom::testing
