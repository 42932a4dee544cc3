#include <map>

#include "export/interface.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "random_graph.h"
#include "runtime/executor.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "testing.h"
#include "transforms/fold.h"
#include "transforms/fuse.h"
#include "transforms/half/prepare.h"
#include "transforms/legalize.h"
#include "transforms/precision.h"
#include "transforms/rewrite.h"
#include "transforms/simplify.h"

namespace transom::testing {
namespace {

using Pass = std::function<Graph(const Graph&)>;

constexpr uint64_t kSeeds = share_of(150);

Support anything(const Node& /*node*/) { return Support::yes(); }

Graph narrow_all(const Graph& graph) {
  return half::narrow_unmeasured(half::prepare(graph, {.supports = anything, .has_complex = true}));
}

void expect_results_kept(const GraphRecipe& recipe, const Pass& pass, double tolerance = 1e-4) {
  for (uint64_t seed = 0; seed < kSeeds && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = random_graph(seed, recipe);
    expect_same_results(graph, pass(graph), tolerance);
  }
}

void expect_legalized(const GraphRecipe& recipe, const Target& target) {
  expect_results_kept(recipe, [&](const Graph& graph) {
    Graph legal = legalize(graph, target);
    EXPECT_EQ(find_blockers(legal, target), std::vector<std::string>());
    return legal;
  });
}

void expect_rewrite(const Pass& pass, std::string_view before, std::string_view after) {
  const Graph graph = parse_graph(before);
  EXPECT_EQ(print(pass(graph)), print(parse_graph(after)));
  expect_same_results(graph, pass(graph));
}

std::map<std::string, int> op_counts(const Graph& graph) {
  std::map<std::string, int> counts;
  for_each_node(graph.body(), [&](const Node& node) { ++counts[node.op.name()]; });
  return counts;
}

TEST(RandomGraphs, SurviveTheTextForm) {
  expect_results_kept(
      {6, true}, [](const Graph& graph) { return parse_graph(print(graph, 1 << 20)); }, 0);
}

TEST(RandomGraphs, SurviveConstantFolding) {
  expect_results_kept(
      {4, true}, [](const Graph& graph) { return rebuild(graph, fold_constants); }, 0);
}

TEST(RandomGraphs, SurviveSimplification) { expect_results_kept({5, true}, simplify); }

TEST(RandomGraphs, SurviveFusion) { expect_results_kept({}, fuse); }

TEST(RandomGraphs, SurviveRankReduction) {
  expect_legalized({8, false}, {.supports = anything, .most_rank = 5, .has_complex = true});
}

TEST(RandomGraphs, SurviveComplexAndFftLowering) { expect_legalized({4, true}, {.supports = anything}); }

TEST(RandomGraphs, SurviveDecomposition) {
  const auto only_primitives = [](const Node& node) {
    const Op& op = node.op;
    return Support::only_if(!op.as<Pad>() && !op.as<SliceUpdate>() && !op.as<BatchNorm>() && !op.as<LayerNorm>() &&
                                op != Unary{UnaryFn::neg},
                            "");
  };
  expect_legalized({7, true}, {.supports = only_primitives, .most_rank = 5});
}

TEST(RandomGraphs, SurviveHalfPrecisionAndTheWayBack) {
  expect_results_kept({}, narrow_all, 2e-2);
  expect_results_kept(
      {}, [](const Graph& graph) { return to_single_precision(narrow_all(graph)); }, 2e-2);
}

TEST(RandomGraphs, SurviveAnInterfaceChangeAndItsInverse) {
  const auto as = [](DType dtype) { return [dtype](const Type& type) { return Type{dtype, type.shape}; }; };
  expect_results_kept(
      {}, [&](const Graph& graph) { return adapt_interface(adapt_interface(graph, as(DType::f64)), as(DType::f32)); },
      0);
}

TEST(Simplify, SlicesOfAStackAreItsParts) {
  expect_rewrite(simplify,
                 "(a: f32[n], b: f32[3]) { c = concat(a, b); d = slice(c, begin=[n], size=[3], step=[1]); return d }",
                 "(a: f32[n], b: f32[3]) { return b }");
}

TEST(Simplify, ExpandsSinkBelowArithmetic) {
  expect_rewrite(simplify, "(a: f32[1], b: f32[n]) { c = expand(a, shape=[n]); d = exp(c); e = add(d, b); return e }",
                 "(a: f32[1], b: f32[n]) { d = exp(a); e = add(d, b); return e }");
}

TEST(Fold, LeavesWhatWouldBloatTheModel) {
  const Graph graph =
      parse_graph("() { a = constant(value=f32[1]{2}); b = expand(a, shape=[100000]); c = cumsum(b); return c }");
  EXPECT_LT(weight_bytes(simplify(graph)), 100U);
}

TEST(Fuse, BatchNormFoldsIntoTheConvolution) {
  const Graph graph = parse_graph(R"((x: f32[n, 1, 5]) {
    w = constant(value=f32[2, 1, 2]{1, 2, 3, 4}); p = constant(value=f32[2]{0.5, 2}); q = constant(value=f32[2]{-1, 3});
    c = conv(x, w, strides=[1], dilations=[1], pad_before=[0], pad_after=[0]);
    y = batch_norm(c, q, p, q, p, epsilon=0.1);
    return y })");
  EXPECT_EQ(op_counts(fuse(graph)), (std::map<std::string, int>{{"constant", 2}, {"conv", 1}}));
  expect_same_results(graph, fuse(graph));
}

TEST(Fuse, ChannelScalesFoldThroughASumAndWhenWrittenOut) {
  const Graph graph = parse_graph(R"((x: f32[n, 1, 5]) {
    w = constant(value=f32[2, 1, 2]{1, 2, 3, 4}); v = constant(value=f32[2, 1, 2]{-2, 1, 0.5, 3});
    p = constant(value=f32[2]{0.5, 2}); q = constant(value=f32[2]{-1, 3}); g = constant(value=f32[2, 1]{3, -2});
    c = conv(x, w, strides=[1], dilations=[1], pad_before=[0], pad_after=[0]);
    scaled = mul(c, g); shifted = add(scaled, g);
    d = conv(x, v, q, strides=[1], dilations=[1], pad_before=[0], pad_after=[0]);
    s = add(shifted, d); y = batch_norm(s, q, p, q, p, epsilon=0.1);
    return y })");
  EXPECT_EQ(op_counts(fuse(graph)), (std::map<std::string, int>{{"add", 1}, {"constant", 4}, {"conv", 2}}));
  expect_same_results(graph, fuse(graph));
}

TEST(Fuse, TransposesMergeAcrossAxesOfSizeOne) {
  expect_rewrite(
      fuse, R"((x: f32[n, 2, 3]) {
    a = transpose(x, perm=[1, 0, 2]); b = reshape(a, shape=[1, 2, n, 3]); c = transpose(b, perm=[0, 1, 3, 2]); return c })",
      "(x: f32[n, 2, 3]) { a = reshape(x, shape=[1, n, 2, 3]); b = transpose(a, perm=[0, 2, 3, 1]); return b }");
  expect_rewrite(fuse, R"((x: f32[n, 3, 4]) {
    a = transpose(x, perm=[1, 0, 2]); b = slice(a, begin=[2, 0, 1], size=[1, n, 2], step=[1, 1, 2]); return b })",
                 R"((x: f32[n, 3, 4]) {
    a = slice(x, begin=[0, 2, 1], size=[n, 1, 2], step=[1, 1, 2]); b = reshape(a, shape=[1, n, 2]); return b })");
}

TEST(Fuse, RowsThatNothingReadsAreNotComputed) {
  const auto rows_computed = [](std::string_view results) {
    const Graph graph = parse_graph(fmt::format(R"(sizes n: 2..9
      (x: f32[n, 3], w: f32[3, 3], r: f32[1, n, 1]) {{
        a = linear(x, w); b = reshape(a, shape=[1, n, 3]); c = add(b, r); d = layer_norm(c, axis=2, epsilon=0.1);
        e = linear(d, w); f = mul(e, c);
        last = slice(f, begin=[0, n - 1, 0], size=[1, 1, 3], step=[1, 1, 1]);
        first = slice(c, begin=[0, 0, 0], size=[1, 1, 3], step=[1, 1, 1]);
        column = slice(f, begin=[0, 0, 1], size=[1, n, 1], step=[1, 1, 1]);
        return {} }})",
                                                results));
    const Graph fused = fuse(graph);
    expect_same_results(graph, fused);
    std::vector<Dim> rows;
    for (const Node* node : fused.body().nodes) {
      if (node->op.name() == "linear") rows.push_back(node->result().dim(-2));
    }
    return join(rows);
  };
  EXPECT_EQ(rows_computed("last"), "1, 1");
  EXPECT_EQ(rows_computed("last, first"), "n, 1");
  EXPECT_EQ(rows_computed("last, f"), "n, n");
  EXPECT_EQ(rows_computed("column"), "n, n");
}

TEST(LowerFft, LongTransformsStaySmallAndWithinInt32) {
  const Target target{.supports = anything, .largest_integer = integer_limits(DType::i32).highest};
  for (const auto* size : {"n", "2500", "2503"}) {
    const Graph graph =
        parse_graph(fmt::format("sizes n: 1..100000 (x: f32[{0}]) {{ z = fft_from_real(x, length={0}); y = "
                                "fft_to_real(z, length={0}, inverse=true, divisor=length); return y }}",
                                size));
    const Executor lowered(legalize(graph, target));
    for (const int64_t length : {1, 2, 50'021}) {
      const Tensors inputs = inputs_for(graph, length);
      const Tensors outputs = lowered.run(inputs, [&](Value, const Tensor& tensor) {
        EXPECT_LE(tensor.size(), std::max<int64_t>(64 * inputs[0].size(), 128));
        if (tensor.dtype() == DType::i64) {
          EXPECT_EQ(to_ints(cast(tensor, DType::i32)), to_ints(tensor));
        }
      });
      EXPECT_TRUE(are_close(outputs[0], inputs[0], 1e-5));
    }
  }
}

TEST(Legalize, ListsEveryBlockerOnce) {
  const Graph graph = parse_graph("(x: f32[2]) { a = sin(x); b = sin(a); c = erf(b); d = neg(c); return d }");
  const Target target{.name = "Tiny", .supports = [](const Node& node) {
                        return Support::only_if(!node.op.as<Unary>(), "no functions");
                      }};
  const std::vector<std::string> blockers = find_blockers(legalize(graph, target), target);
  ASSERT_EQ(blockers.size(), 2U);
  EXPECT_NE(blockers[0].find("2 times"), std::string::npos);
}

TEST(Passes, HandleVeryDeepGraphs) {
  Builder b;
  Value x = b.input({DType::f32, {2}});
  for (int i = 0; i < 50'000; ++i) x = b.sin(x);
  const Graph graph = std::move(b).finish({x});
  EXPECT_EQ(fuse(graph).body().nodes.size(), 50'000U);
}

}  // namespace
}  // namespace transom::testing
