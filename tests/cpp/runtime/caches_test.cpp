#include "ir/parse.h"
#include "runtime/executor.h"
#include "runtime/plain_results.h"
#include "tensor/cast.h"
#include "testing.h"

namespace transom::testing {
namespace {

/// Two groups of three heads, on caches that grow.
Graph growing_attention(std::string_view dtype) {
  return parse_graph(fmt::format(R"(sizes n: 1..99, m: 0..999
    (q: {0}[2, 3, n, 20], k: {0}[2, 1, n, 20], v: {0}[2, 1, n, 70], ks: {0}[2, 1, m, 20], vs: {0}[2, 1, m, 70],
     bias: {0}[n, m + n]) {{
      keys = concat(ks, k, axis=2); values = concat(vs, v, axis=2);
      y = attention(q, keys, values, bias, scale=0.25); return y, keys, values }})",
                                 dtype));
}

TEST(Caches, AreAttendedToAtAnyLength) {
  Random random(0);
  for (const DType dtype : {DType::f32, DType::f16}) {
    const Graph graph = growing_attention(dtype == DType::f32 ? "f32" : "f16");
    EXPECT_TRUE(uses_kernel(graph, "attention on a cache"));
    for (const auto& [n, m] : {std::pair(1, 0), {1, 150}, {2, 63}, {9, 0}, {13, 70}}) {
      Tensors inputs;
      for (const Ints& shape :
           {Ints{2, 3, n, 20}, {2, 1, n, 20}, {2, 1, n, 70}, {2, 1, m, 20}, {2, 1, m, 70}, {n, m + n}})
        inputs.push_back(random.tensor(dtype, shape));
      expect_plain_results(graph, inputs, dtype == DType::f32 ? 2e-5 : 4e-3);
    }
  }
}

TEST(Caches, AreUpdatedInPlaceOnlyByARunThatSucceeds) {
  const Graph graph = parse_graph(R"(sizes m: 1..8
    (q: f32[2, 1, 4], ks: f32[2, 8, 4], vs: f32[2, 8, 4], bias: f32[1, m], i: i64[1]) {
      keys = slice_update(ks, q, axis=1, begin=m - 1); values = slice_update(vs, q, axis=1, begin=m - 1);
      k = slice(keys, begin=[0, 0, 0], size=[2, m, 4], step=[1, 1, 1]);
      v = slice(values, begin=[0, 0, 0], size=[2, m, 4], step=[1, 1, 1]);
      a = attention(q, k, v, bias, scale=0.5); y = gather(a, i, axis=0); return y, keys, values })");
  const Executor executor(graph, {}, Use::repeatedly);
  Tensors inputs = inputs_for(graph, 5);
  const std::array given_up{inputs[1].data(), inputs[2].data()};
  const std::vector<double> before = to_doubles(inputs[1]);

  inputs[4] = tensor_of(DType::i64, {1}, {7});
  EXPECT_NE(error_of([&] { executor.run_in_place(inputs, given_up); }), "");
  inputs[4] = tensor_of(DType::i64, {1}, {1});
  const Tensors expected = interpret(graph, inputs);
  executor.run(inputs);
  EXPECT_EQ(to_doubles(inputs[1]), before);

  const Tensors actual = executor.run_in_place(inputs, given_up);
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(are_close(actual[i], expected[i])) << i;
  EXPECT_EQ(actual[1].data(), given_up[0]);
}

}  // namespace
}  // namespace transom::testing
