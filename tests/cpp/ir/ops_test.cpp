#include <set>

#include "ir/parse.h"
#include "ir/print.h"
#include "op_samples.h"
#include "runtime/executor.h"
#include "tensor/cast.h"
#include "testing.h"
#include "transforms/rewrite.h"

namespace transom::testing {
namespace {

TEST(OpSamples, CoverEveryOp) {
  std::set<std::string> seen;
  for (const OpSample& sample : op_samples()) {
    for_each_node(parse_graph(sample.text).body(), [&](const Node& node) { seen.insert(node.op.name()); });
  }
  for (const Op& op : all_named_ops()) EXPECT_TRUE(seen.contains(op.name())) << op.name();
}

TEST(OpSamples, PrintAsTheyParse) {
  for (const OpSample& sample : op_samples()) {
    const std::string printed = print(parse_graph(sample.text));
    EXPECT_EQ(print(parse_graph(printed)), printed);
  }
}

/// An op without a kernel runs as its decomposition on both sides. composite_ops_test.cpp has the values for those.
TEST(OpSamples, DecomposeToTheResultsOfTheirKernels) {
  for (const OpSample& sample : op_samples()) {
    const Graph graph = parse_graph(sample.text);
    expect_same_results(graph, rebuild(graph, {}, [](Builder& b, const Node& node, const Values& inputs) {
                          return node.op.decompose(b, inputs);
                        }));
  }
}

TEST(TypeRules, NameTheOpAndItsOperands) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"(x: f32[2], z: f32[3]) { y = add(x, z); return y }",
       "add(f32[2], f32[3]): it must hold that the sizes 2 and 3 are equal"},
      {"(x: f32[2], z: i64[2]) { y = add(x, z); return y }", "must share a type"},
      {"(x: i64[2]) { y = exp(x); return y }", "is not defined for int64"},
      {"(x: f32[n, 10]) { y = softmax(x, axis=4); return y }", "axis 4 is outside f32[n, 10]"},
      {"(x: f32[2, 3]) { y = transpose(x, perm=[0, 0]); return y }", "does not permute"},
      {"(x: f32[2, 3]) { y = reshape(x, shape=[7]); return y }", "keeps the number of elements"},
      {"(x: f32[3]) { y = pad(x, mode=reflect, before=[3], after=[0]); return y }", "narrower than its axis"},
      {"(x: f32[3]) { y = slice(x, begin=[2], size=[2], step=[1]); return y }", "ends inside its axis"},
  };
  for (const auto& entry : cases) EXPECT_TRUE(fails_with(entry.second, [&] { parse_graph(entry.first); }));
}

TEST(Guards, AreRecordedOnceAndCheckedWhenInputsArrive) {
  const Graph graph = parse_graph(
      "(x: f32[n], z: f32[m]) { a = add(x, z); b = mul(z, x); c = reshape(a, shape=[n//2, 2]); return b, c }");
  EXPECT_EQ(join(graph.body().guards), "n == m, n % 2 == 0");
  const Executor executor(graph);
  const auto run = [&](int64_t n, int64_t m) {
    executor.run({Random(0).tensor(DType::f32, {n}), Random(1).tensor(DType::f32, {m})});
  };
  EXPECT_EQ(error_of([&] { run(4, 4); }), "");
  EXPECT_EQ(error_of([&] { run(4, 1); }), "n must equal m, but n = 4, m = 1");
  EXPECT_EQ(error_of([&] { run(3, 3); }), "n must be even, but n = 3");
}

TEST(Guards, InsideABranchOnlyBindThatBranch) {
  const Executor executor(parse_graph(R"((c: bool[], x: f32[n]) {
    y = if(c, sizes=[n]) () { a = reshape(x, shape=[n//2, 2]); b = neg(a); d = reshape(b, shape=[n]); return d } () { return x };
    return y })"));
  const auto run = [&](double flag) {
    executor.run({tensor_of(DType::boolean, {}, {flag}), Random(0).tensor(DType::f32, {3})});
  };
  EXPECT_EQ(error_of([&] { run(0); }), "");
  EXPECT_TRUE(fails_with("n must be even", [&] { run(1); }));
}

TEST(Builder, CollapsesShapeArithmetic) {
  Builder b;
  const Dim n = Dim::symbol("n", {1, 64});
  const Value shape = b.sizes(b.input({DType::f32, {n, 6}}).shape());
  const Value rows = b.mul(b.slice(shape, 0, 0, 1), 2);
  const Value columns = b.floor_div(b.gather(shape, b.sizes({1}), 0), 2);
  EXPECT_EQ(b.to_sizes(b.concat({rows, columns}, 0)).str(), "[2*n, 3]");
}

TEST(Builder, MergesViewsAndSharesEqualNodes) {
  const Graph graph = parse_graph(R"((x: f32[n, 3, 4]) {
    a = transpose(x, perm=[1, 0, 2]); b = transpose(a, perm=[0, 2, 1]); c = exp(b); d = exp(b); unused = sin(x); y = add(c, d); return y })");
  EXPECT_EQ(print(graph),
            print(parse_graph(
                "(x: f32[n, 3, 4]) { b = transpose(x, perm=[1, 2, 0]); c = exp(b); y = add(c, c); return y }")));
}

TEST(Builder, SlicesAsPythonDoes) {
  for (const int64_t step : {-2, -1, 1, 3}) {
    for (int64_t start = -7; start <= 7; ++start) {
      for (int64_t stop = -7; stop <= 7; ++stop) {
        Builder b;
        const Value positions = b.iota(b.input({DType::f32, {Dim::symbol("n", {1, 9})}}).dim(0));
        const Value part = b.python_slice(positions, 0, start, stop, step);
        const Executor executor(std::move(b).finish({part}));
        for (const int64_t n : {1, 5}) {
          const auto clamped = [&](int64_t i) {
            return std::clamp<int64_t>(i < 0 ? i + n : i, step < 0 ? -1 : 0, step < 0 ? n - 1 : n);
          };
          Ints expected;
          for (int64_t i = clamped(start); step > 0 ? i < clamped(stop) : i > clamped(stop); i += step)
            expected.push_back(i);
          ASSERT_EQ(to_ints(executor.run({Tensor(DType::f32, {n})})[0]), expected)
              << start << ":" << stop << ":" << step << " of " << n;
        }
      }
    }
  }
}

TEST(Executor, NamesAnIndexOutOfRange) {
  const Executor executor(parse_graph("(x: f32[2], i: i64[1]) { y = gather(x, i); return y }"));
  EXPECT_TRUE(fails_with("the index 2 is outside an axis of 2", [&] {
    executor.run({Tensor(DType::f32, {2}), integer_tensor(DType::i64, {1}, {2})});
  }));
}

}  // namespace
}  // namespace transom::testing
