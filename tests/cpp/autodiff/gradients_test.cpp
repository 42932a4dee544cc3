#include <cmath>
#include <numeric>

#include "autodiff/differentiate.h"
#include "compose/losses.h"
#include "ir/parse.h"
#include "op_samples.h"
#include "runtime/executor.h"
#include "tensor/cast.h"
#include "testing.h"
#include "transforms/rewrite.h"

namespace transom::testing {
namespace {

/// A loss in which each finite element of the graph's output has another weight, and then its inputs' gradients.
Graph with_gradients(const Graph& graph) {
  Builder b;
  Values inputs;
  for (const Value input : graph.inputs()) inputs.push_back(b.input(input.type()));
  const Value output = b.flatten(inline_graph(b, to_differentiable(graph), inputs)[0]);
  const Value y = b.cast(b.concat({b.real(output), b.imag(output)}, 0), DType::f64);
  const Value weights = b.sin(b.add(b.cast(b.iota(y.dim(0)), DType::f64), 1));
  Values outputs{compose::total(b, b.select(b.less(b.abs(y), 1e4), b.mul(y, weights), 0))};
  const Values found = gradients(b, outputs[0], inputs);
  for (size_t i = 0; i < inputs.size(); ++i)
    outputs.push_back(found[i] ? found[i] : b.full(inputs[i].dtype(), inputs[i].shape(), 0));
  return std::move(b).finish(outputs);
}

Tensor moved(const Tensor& x, const Tensor& direction, double distance) {
  if (is_complex(x.dtype())) return from_real_pairs(moved(as_real_pairs(x), as_real_pairs(direction), distance));
  std::vector<double> values = to_doubles(x);
  const std::vector<double> steps = to_doubles(direction);
  for (size_t i = 0; i < values.size(); ++i) values[i] += distance * steps[i];
  return tensor_of(x.dtype(), x.shape(), values);
}

/// Compares each input's gradient with central differences along a random direction.
void expect_finite_differences(const std::string& text) {
  SCOPED_TRACE(text);
  constexpr double kStep = 1e-7;
  const Executor executor(with_gradients(parse_graph(text)));
  for (const int64_t size : {1, 2, 3, 4}) {
    const Tensors inputs = inputs_for(executor.graph(), size, size);
    const Tensors results = executor.run(inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!is_inexact(inputs[i].dtype())) continue;
      ASSERT_EQ(Type::of(results[i + 1]), Type::of(inputs[i]));
      const Tensor direction = Random(100 + i).tensor(inputs[i].dtype(), inputs[i].shape());
      const auto loss_at = [&](double distance) {
        Tensors changed = inputs;
        changed[i] = moved(inputs[i], direction, distance);
        return to_double(executor.run(changed)[0]);
      };
      const std::vector<double> gradient = doubles_of(results[i + 1]);
      const double slope = std::inner_product(gradient.begin(), gradient.end(), doubles_of(direction).begin(), 0.0);
      const double measured = (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep);
      EXPECT_NEAR(slope, measured, 1e-5 * std::max(1.0, std::abs(measured))) << "input " << i << " at size " << size;
    }
  }
}

std::string in_doubles(const std::string& text) { return replace_all(replace_all(text, "f32", "f64"), "c64", "c128"); }

std::string graph_text(std::string_view parameters, std::string_view body) {
  return fmt::format("sizes n: 1..9, m: 1..9, u: 0..81 ({}) {{ {}; return y }}", parameters, body);
}

bool mentions(const OpSample& sample, std::string_view op) { return sample.text.find(op) != std::string::npos; }

TEST(Gradients, OfEveryOpMatchFiniteDifferences) {
  for (const OpSample& sample : op_samples()) {
    if (!mentions(sample, "detach") && !mentions(sample, "stream=") && !mentions(sample, "pool_gradient"))
      expect_finite_differences(in_doubles(sample.text));
  }
}

TEST(Gradients, OfEveryOpOnComplexNumbersMatchFiniteDifferences) {
  int count = 0;
  for (const OpSample& sample : op_samples()) {
    const std::string text = replace_all(sample.text, "f32", "c128");
    if (text == sample.text || mentions(sample, "detach") || !error_of([&] { parse_graph(text); }).empty()) continue;
    expect_finite_differences(text);
    ++count;
  }
  EXPECT_GE(count, 40);
}

TEST(Gradients, OfOperandsAndModesThatTheSamplesLackMatchFiniteDifferences) {
  constexpr std::string_view kScattered = "x: f64[3, n], i: i64[4, n], z: f64[4, n]";
  constexpr std::string_view kLayer =
      "x: f64[n, m, 3], h: f64[m, 2], c: f64[m, 2], w: f64[8, 3], r: f64[8, 2], p: f64[8]";
  const std::pair<std::string_view, std::string_view> cases[] = {
      {kScattered, "y = scatter_along(x, i, z, mode=update)"},
      {kScattered, "y = scatter_along(x, i, z, mode=max)"},
      {kScattered, "y = scatter_along(x, i, z, mode=min)"},
      {kScattered, "a = relu(z); y = scatter_along(x, i, a, mode=mul)"},
      {"x: f64[n, 3], z: f64[3]",
       "a = relu(x); b = add(x, z); c = sub(b, z); d = concat(a, c, axis=1); y = reduce_prod(d, axes=[1])"},
      {"x: c128[n, m, 3], z: c128[3, 4]", "y = matmul(x, z)"},
      {"x: f64[n, 3, m], z: f64[3, 4]", "y = matmul(x, z, transpose_a=true)"},
      {"x: f64[m, 3], z: f64[n, 4, 3]", "y = matmul(x, z, transpose_b=true)"},
      {"x: c128[n, m, 3], w: c128[2, 3], b: c128[2]", "y = linear(x, w, b)"},
      {"x: f64[n, 2, m + 3, 8], w: f64[4, 1, 2, 3]",
       "y = conv(x, w, strides=[3, 2], dilations=[2, 1], pad_before=[0, 3], pad_after=[2, 1], groups=2)"},
      {"x: f64[n, 2, 3, 4, 5], w: f64[3, 2, 2, 1, 3]",
       "y = conv(x, w, strides=[1, 2, 1], dilations=[1, 1, 1], pad_before=[1, 0, 1], pad_after=[0, 0, 1])"},
      {"x: f64[n, 2, m + 1, 3], w: f64[2, 3, 3, 2]",
       "y = conv_transpose(x, w, strides=[2, 1], dilations=[1, 2], pad_before=[1, 0], pad_after=[1, 1])"},
      {"x: f64[n, 2, 4, 3, 5]",
       "y = pool_max(x, kernel=[2, 2, 3], strides=[2, 1, 2], dilations=[1, 1, 1], pad_before=[0, 1, 1], pad_after=[0, "
       "0, 1])"},
      {"x: f64[n, 2, 3], g: f64[2], b: f64[2]", "p, q = batch_moments(x); y = batch_norm(x, p, q, g, b, epsilon=0.01)"},
      {"x: f64[n, 2, 3], g: f64[2], b: f64[2]", "y = instance_norm(x, g, b, epsilon=0.01)"},
      {"x: f64[n, 2, 3]", "y = layer_norm(x, axis=1, epsilon=0.01)"},
      {"x: f64[n, m]", "y = fft_from_real(x, axis=1, length=3, inverse=true, divisor=root_of_length)"},
      {"x: c128[n, m]", "y = fft_to_real(x, axis=1, length=n + 3, inverse=true, divisor=length)"},
      {"x: c128[n]", "a = real(x); b = imag(x); y = atan2(b, a)"},
      {kLayer, "y, d, e = recurrent_lstm(x, w, r, p, p, h, c)"},
      {kLayer, "a, d, y = recurrent_lstm(x, w, r, p, p, h, h)"},
      {"x: f64[n, 3]",
       "z = constant(value=f64[]{0}); k = less(x, z); i = nonzero(k, count=u); j = slice(i, begin=[0, 0], size=[u, 1], "
       "step=[1, 1]); y = gather(x, j)"},
      {"x: f64[3], k: bool[3], c: bool[]",
       "y = if(c, sizes=[1, 1]) () { i = nonzero(k, count=u); p = gather(x, i); s = reduce_sum(p, axes=[0]); return s }"
       "                        () { s = constant(value=f64[1, 1]{0}); return s }"},
      {"x: f64[4], k: i64[1]",
       "one = constant(value=i64[1]{1}); four = constant(value=i64[]{4});"
       "y, t = while(x, k) (a: f64[4], j: i64[1]) { r = reshape(j, shape=[]); more = less(r, four); return more }"
       "  (a: f64[4], j: i64[1]) { i = item(j, size=u); p = slice(a, begin=[u], size=[1], step=[1]); q = sin(p);"
       "    s = mul(a, q); l = add(j, one); return s, l }"},
      // The loop's length depends on data, it holds a branch, and it shares a node with what comes after it.
      {"x: f64[n], w: f64[], c: bool[]",
       "one = constant(value=f64[]{1}); three = constant(value=f64[]{3});"
       "r, t = while(x, w) (a: f64[n], j: f64[]) { more = less(j, three); return more } (a: f64[n], j: f64[]) {"
       "  s = sin(w); p = if(c, sizes=[n]) () { q = mul(a, s); return q } () { q = mul(x, j); v = add(q, a); return v "
       "};"
       "  l = add(j, one); return p, l };"
       "e = sin(w); f = mul(r, e); y = mul(f, t)"},
  };
  for (const auto& [parameters, body] : cases) expect_finite_differences(graph_text(parameters, body));
}

TEST(Gradients, StopAtDetachOrGoToItsCarrier) {
  const Tensor x = tensor_of(DType::f64, {1}, {3});
  const auto slopes = [&](std::string_view body) {
    const Tensors results = Executor(with_gradients(parse_graph(graph_text("x: f64[1], z: f64[1]", body)))).run({x, x});
    return std::vector{to_double(results[1]) / std::sin(1), to_double(results[2]) / std::sin(1)};
  };
  EXPECT_TRUE(are_close(tensor_from(DType::f64, {2}, slopes("a = detach(x); y = mul(a, x)")),
                        tensor_of(DType::f64, {2}, {3, 0})));
  EXPECT_TRUE(are_close(tensor_from(DType::f64, {2}, slopes("a = detach(x, z); y = mul(a, a)")),
                        tensor_of(DType::f64, {2}, {0, 6})));
}

TEST(Gradients, ThatDoNotExistAreErrors) {
  const std::string text =
      graph_text("x: f64[1, 1, 2]",
                 "y = pool_gradient(x, x, kernel=[1], strides=[1], dilations=[1], pad_before=[0], pad_after=[0])");
  EXPECT_TRUE(fails_with("pool_gradient has no gradient", [&] { with_gradients(parse_graph(text)); }));
}

}  // namespace
}  // namespace transom::testing
