#include <cmath>

#include "export/integer_range.h"
#include "ir/parse.h"
#include "random_graph.h"
#include "runtime/executor.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "testing.h"
#include "transforms/fuse.h"
#include "transforms/half/prepare.h"
#include "transforms/rewrite.h"
#include "verify/survey.h"

namespace transom::testing {
namespace {

/// Keeps no composite whole, so that each step is rounded as on a device.
const Target kPlainOps{.supports = [](const Node& node) {
  const std::string name = node.op.name();
  return Support::only_if(name != "rms_norm" && name != "vector_norm" && name != "attention", "");
}};

struct Outcome {
  Graph graph;
  std::vector<std::string> kept;
};

/// Narrowed on the evidence of one run on small numbers, at the smallest sizes.
Outcome narrowed(const Graph& graph) {
  const Graph located = rebuild(graph, {}, [](Builder& b, const Node& /*old*/, const Values& /*inputs*/) {
    b.set_location(std::make_shared<const Location>());
    return std::nullopt;
  });
  const half::Prepared prepared = half::prepare(located, kPlainOps);
  const Signature signature;
  Survey survey(prepared.graph, signature);
  survey.add(survey.run(inputs_for(prepared.graph, 1)));
  const half::Narrowed result =
      half::Narrower(prepared, survey.evidence()).narrow([](const Node&) { return half::Reason::none; });
  Outcome outcome{legalize(result.graph, kPlainOps)};
  for (const auto& [node, reason] : result.kept)
    outcome.kept.push_back(fmt::format("{} {}", node->op.name(), name_of(reason)));
  return outcome;
}

void expect_same_on(const Graph& before, const Graph& after, int64_t size, double gain, double offset = 0) {
  Tensors inputs = inputs_for(before, size, 1);
  std::vector<double> numbers = to_doubles(inputs[0]);
  for (double& number : numbers) number = gain * number + offset;
  inputs[0] = tensor_of(DType::f32, inputs[0].shape(), numbers);
  EXPECT_TRUE(are_close(Executor(after).run(inputs)[0], Executor(before).run(inputs)[0], 4e-3)) << gain;
}

using Texts = std::vector<std::string>;

TEST(Bounds, HoldEveryValueOfRandomGraphs) {
  for (uint64_t seed = 0; seed < share_of(200); ++seed) {
    const Executor executor(random_graph(seed, {}));
    const Graph& graph = executor.graph();
    ConstantRanges constants;
    const Bounds bounds(graph, {std::vector(graph.inputs().size(), Interval::within(2))}, constants);
    executor.run(inputs_for(graph, 5, seed), [&](Value value, const Tensor& tensor) {
      const Interval& bound = bounds[value];
      const double slack = 1e-5 * (1 + bound.magnitude());
      for (const double number : is_complex(tensor.dtype()) ? std::vector<double>() : to_doubles(tensor)) {
        ASSERT_FALSE(number < bound.lowest - slack || number > bound.highest + slack)
            << value.node().op.name() << " gives " << number << " with seed " << seed;
      }
    });
  }
}

TEST(HalfPrecision, NormsWrittenByHandNeedNoFloat32) {
  for (const std::string_view ending : {
           "m = reduce_mean(s, axes=[1]); p = add(m, e); r = rsqrt(p); y = mul(x, r)",
           "m = reduce_mean(s, axes=[0]); p = add(m, e); r = sqrt(p); y = div(x, r)",
           "m = reduce_sum(s, axes=[1]); r = sqrt(m); c = max(r, e); y = div(x, c)",
           "m = reduce_sum(s, axes=[1]); y = sqrt(m)",
       }) {
    SCOPED_TRACE(ending);
    const Graph graph = parse_graph(
        fmt::format("(x: f32[8, 64]) {{ e = constant(value=f32[]{{1e-6}}); s = mul(x, x); {}; return y }}", ending));
    const Outcome outcome = narrowed(graph);
    EXPECT_EQ(outcome.kept, Texts());
    for (const double gain : {1e-3, 1.0, 500.0}) expect_same_on(graph, outcome.graph, 1, gain);
  }
}

TEST(HalfPrecision, ALongSumIsHeldScaled) {
  const Graph graph = parse_graph("sizes n: 1..4096 (x: f32[n, 4]) { y = reduce_sum(x, axes=[0]); return y }");
  const Outcome outcome = narrowed(graph);
  EXPECT_EQ(outcome.kept, Texts());
  expect_same_on(graph, outcome.graph, 4096, 1, 900);
  expect_same_on(graph, outcome.graph, 1, 1);
}

TEST(HalfPrecision, AFourierTransformHasItsScaleInItsTables) {
  const Graph graph = parse_graph(R"((x: f32[4, 256]) {
    z = fft_from_real(x, axis=1, length=256); y = fft_to_real(z, axis=1, length=256, inverse=true, divisor=length);
    return y })");
  const Outcome outcome = narrowed(graph);
  EXPECT_EQ(outcome.kept, Texts());
  expect_same_on(graph, outcome.graph, 1, 100, 700);
}

TEST(HalfPrecision, WhatCannotBeScaledStaysInSingle) {
  const Graph graph = parse_graph(R"(sizes n: 70000..70001 (x: f32[n]) {
    big = constant(value=f32[]{1e6}); small = constant(value=f32[]{1e-3});
    count = sizes(values=[n], scalar=true); total = cast(count, dtype=f32);
    a = mul(x, small); b = mul(a, big); c = div(b, total);
    return c })");
  expect_same_results(graph, narrowed(graph).graph, 2e-3);
  EXPECT_EQ(narrowed(parse_graph("(x: f32[9]) { y = exp(x); return y }")).kept, Texts{"exp overflow"});
}

TEST(HalfPrecision, AnglesAndLogarithmsDemandTheirOperands) {
  EXPECT_EQ(narrowed(parse_graph("(x: f32[9]) { a = add(x, x); b = sin(a); y = tanh(b); return y }")).kept,
            (Texts{"add angle", "sin angle"}));
  EXPECT_EQ(narrowed(parse_graph("(x: f32[9]) { a = tanh(x); y = sin(a); return y }")).kept, Texts());
  EXPECT_EQ(narrowed(parse_graph("(x: f32[9]) { a = clamp(x, alpha=1e-8, beta=1); y = log(a); return y }")).kept,
            (Texts{"clamp logarithm", "log logarithm"}));
}

TEST(HalfPrecision, MaskedRowsGetTheWeightsOfFloat32) {
  for (const std::string_view masked : {"add(x, mask)", "select(hidden, lowest, x)"}) {
    const Graph graph = parse_graph(fmt::format(R"((x: f32[3, 3]) {{
      mask = constant(value=f32[3, 3]{{0, 0, -1e9, -3e38, -3e38, -3e38, -1e4, -1e4, -1e9}});
      hidden = constant(value=bool[3, 3]{{0, 0, 1, 1, 1, 1, 0, 1, 1}}); lowest = constant(value=f32[]{{-3.4e38}});
      masked = {}; y = softmax(masked, axis=1); return y }})",
                                                masked));
    const Outcome outcome = narrowed(graph);
    EXPECT_EQ(outcome.kept, Texts());
    expect_same_on(graph, outcome.graph, 1, 1);
    expect_same_on(graph, outcome.graph, 1, 200);
  }
}

TEST(Fuse, RecognizesRmsNormAndAttention) {
  const Graph graph = parse_graph(R"((x: f32[2, 5, 4], hidden: bool[5, 5]) {
    e = constant(value=f32[]{1e-3}); s = mul(x, x); m = reduce_mean(s, axes=[2]); p = add(m, e); r = rsqrt(p);
    q = mul(r, x); k = transpose(x, perm=[0, 2, 1]); products = matmul(q, k); two = constant(value=f32[]{2});
    scores = div(products, two); bias = cast(hidden, dtype=f32); biased = add(scores, bias);
    weights = softmax(biased, axis=2); y = matmul(weights, x); return y })");
  const Graph fused = fuse(graph);
  Texts names;
  for (const Node* node : fused.body().nodes) names.push_back(node->op.name());
  EXPECT_EQ(names, (Texts{"rms_norm", "cast", "attention"}));
  expect_same_results(graph, fused);
}

/// Fails if a value of the run does not fit 32 bits.
Tensor run_in_32_bits(const Graph& graph, const Ints& ids) {
  return Executor(graph).run({integer_tensor(DType::i64, {std::ssize(ids)}, ids)},
                             [](Value value, const Tensor& tensor) {
                               for (const int64_t number : value.dtype() == DType::i64 ? to_ints(tensor) : Ints())
                                 check(integer_limits(DType::i32).contains(number), "{} overflows", number);
                             })[0];
}

Graph in_range(std::string_view body) {
  return keep_integers_in_range(parse_graph(fmt::format("(x: i64[3]) {{ {}; return y }}", body)),
                                (int64_t{1} << 31) - 1)
      .value();
}

TEST(IntegerRange, AHashIsComputedInParts) {
  const Ints ids{50256, -7, 2147483647};
  const Graph graph = in_range(R"(k = constant(value=i64[]{2654435761}); m = constant(value=i64[]{1000003});
    a = mul(x, k); b = add(a, x); y = mod(b, m))");
  Ints expected;
  for (const int64_t id : ids) expected.push_back(((id * 2654435762) % 1000003 + 1000003) % 1000003);
  EXPECT_EQ(to_ints(run_in_32_bits(graph, ids)), expected);
}

TEST(IntegerRange, AnyOtherOverflowIsRefusedOrFails) {
  EXPECT_TRUE(fails_with("32 bits", [] { in_range("k = constant(value=i64[]{100000}); y = mul(x, k)"); }));
  const Graph squares = in_range("y = mul(x, x)");
  EXPECT_EQ(to_ints(run_in_32_bits(squares, {46000, -3, 0})), (Ints{2116000000, 9, 0}));
  EXPECT_TRUE(fails_with("overflow in mul", [&] {
    Executor(squares).run({integer_tensor(DType::i64, {3}, {1, 47000, 0})});
  }));
}

}  // namespace
}  // namespace transom::testing
