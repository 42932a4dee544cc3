// An op without a plain kernel means what its decomposition computes. So that is held to values from elsewhere, most of
// them PyTorch's in float64.

#include <set>

#include "ir/parse.h"
#include "op_samples.h"
#include "reference/evaluate.h"
#include "runtime/executor.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "testing.h"
#include "transforms/rewrite.h"

namespace transom::testing {
namespace {

struct Case {
  std::string_view parameters;
  std::string_view body;
  Ints shape;
  std::vector<double> values;

  Graph graph() const { return parse_graph(fmt::format("({}) {{ {}; return y }}", parameters, body)); }
};

std::vector<Case> all_cases() {
  return {
      {"x: f32[6]", "y = clamp(x, alpha=-0.5, beta=1)", {6}, {-0.5, 0.5, -0.5, 1, 0.25, -0.5}},
      {"x: f32[6]", "y = leaky_relu(x, alpha=0.25)", {6}, {-0.3125, 0.5, -0.125, 1.25, 0.25, -0.1875}},
      {"x: f32[6]", "y = elu(x, alpha=1.5)", {6}, {-1.070243, 0.5, -0.590204, 1.25, 0.25, -0.7914502}},
      {"x: f32[6]", "y = hard_sigmoid(x, alpha=0.75, beta=0.5)", {6}, {0, 0.875, 0.125, 1, 0.6875, 0}},
      {"x: f32[6]", "y = fake_quantize(x, scale=0.4, zero_point=2)", {6}, {-0.8, 0.4, -0.4, 1.2, 0.4, -0.8}},
      {"x: f32[6]", "y = fake_quantize_dynamic(x, levels=4)", {6}, {-1.25, 0.625, -0.625, 1.25, 0, -0.625}},
      {"x: f32[1, 4, 1, 2]",
       "y = pixel_shuffle(x, factor=2)",
       {1, 1, 2, 4},
       {-1.25, -0.5, 0.5, 1.25, 0.25, 1, -0.75, 0}},
      {"x: f32[1, 1, 2, 4]",
       "y = pixel_unshuffle(x, factor=2)",
       {1, 4, 1, 2},
       {-1.25, -0.5, 0.5, 1.25, 0.25, 1, -0.75, 0}},
      {"x: f32[1, 1, 2, 2]",
       "y = upsample(x, factors=[1, 2])",
       {1, 1, 2, 4},
       {-1.25, -1.25, 0.5, 0.5, -0.5, -0.5, 1.25, 1.25}},
      {"x: f32[1, 1, 2, 2]",
       "y = upsample(x, factors=[2, 2], linear=true)",
       {1, 1, 4, 4},
       {-1.25, -0.8125, 0.0625, 0.5, -1.0625, -0.625, 0.25, 0.6875, -0.6875, -0.25, 0.625, 1.0625, -0.5, -0.0625,
        0.8125, 1.25}},
      {"x: f32[1, 1, 2, 3]",
       "y = resize_linear(x, sizes=[3, 2])",
       {1, 1, 3, 2},
       {-0.8125, -0.25, 0.09375, -0.375, 1, -0.5}},
      {"x: f32[1, 1, 2, 3]",
       "y = resize_linear(x, sizes=[2, 4], align_corners=true)",
       {1, 1, 2, 4},
       {-1.25, -0.08333333, 0.1666667, -0.5, 1.25, 0.5833333, -0.08333333, -0.75}},
      {"x: f32[1, 1, 3, 3], g: f32[1, 2, 3, 2]",
       "y = grid_sample(x, g, filter=linear, outside=zeros)",
       {1, 1, 2, 3},
       {0.1328125, 0.09375, 0.109375, -0.375, 0.4375, -0.01953125}},
      {"x: f32[1, 1, 3, 3], g: f32[1, 2, 3, 2]",
       "y = grid_sample(x, g, filter=cubic, outside=symmetric)",
       {1, 1, 2, 3},
       {1.234493, 0.7880859, 0.3772006, -0.9375, 1.166992, -0.08153439}},
      {"x: f32[1, 2, 3]",
       "p = constant(value=f32[2]{0.5, 2}); q = constant(value=f32[2]{-1, 3}); y = batch_norm(x, q, p, p, q, "
       "epsilon=0.25)",
       {1, 2, 3},
       {-1.144338, -0.1339746, -0.7113249, 0.6666667, -0.6666667, -2}},
      {"x: f32[1, 2, 3]",
       "p = constant(value=f32[2]{0.5, 2}); q = constant(value=f32[2]{-1, 3}); y = instance_norm(x, p, q, "
       "epsilon=0.25)",
       {1, 2, 3},
       {-1.476731, -0.4755956, -1.047673, 5.088932, 3, 0.9110681}},
      {"x: f32[2, 3]",
       "y = rms_norm(x, axes=[1], epsilon=0.25)",
       {2, 3},
       {-1.290994, 0.5163978, -0.5163978, 1.263228, 0.2526456, -0.7579367}},
      {"x: f32[2, 3]", "y = vector_norm(x, axes=[1])", {2, 1}, {1.436141, 1.47902}},
      {"x: f32[2, 3]",
       "y = vector_norm(x, axes=[0], averages=true, epsilon=0.25)",
       {1, 3},
       {1.346291, 0.6373774, 0.8100926}},
      {"q: f32[1, 2, 3], k: f32[1, 4, 3], v: f32[1, 4, 2], b: f32[2, 4]",
       "y = attention(q, k, v, b, scale=0.5)",
       {1, 2, 2},
       {0.2842835, 0.260434, 0.2222623, -0.282779}},
      {"x: f32[2, 2, 3]", "a, b = batch_moments(x); y = concat(a, b)", {4}, {-0.2083333, 0, 0.6336806, 0.7291667}},
      {"x: f32[2, 2, 5], g: f32[2, 2, 2]",
       "y = conv_weight_gradient(x, g, kernel=[2], strides=[2], dilations=[1], pad_before=[0], pad_after=[0], "
       "groups=1)",
       {2, 2, 2},
       {0.875, 0.0625, 0.25, -1.9375, -0.25, 0.0625, 0.625, -2.5}},
      {"x: f32[2]", "a = detach(x); y = watch(a, number=1)", {2}, {-1.25, 0.5}},
      // The second box covers most of the first, and the third lies apart.
      {"",
       "boxes = constant(value=f32[1, 3, 4]{0, 0, 2, 2, 0, 0, 2, 3, 5, 5, 6, 6}); all = constant(value=bool[1, 3]{1, "
       "1, 1}); y = non_max_suppression(boxes, all, most_overlap=0.5, most_kept=3)",
       {1, 3},
       {1, 0, 1}},
  };
}

/// Element i is (7i mod 11 - 5) / 4.
Tensor input_of(const Type& type) {
  std::vector<double> values(type.shape.product().value());
  for (size_t i = 0; i < values.size(); ++i) values[i] = (static_cast<double>(7 * i % 11) - 5) / 4;
  return tensor_of(type.dtype, type.shape.values(), values);
}

TEST(CompositeOps, DecomposeToKnownValues) {
  for (const Case& known : all_cases()) {
    const Graph parts = rebuild(known.graph(), {}, [](Builder& b, const Node& node, const Values& inputs) {
      return node.op.decompose(b, inputs);
    });
    Tensors inputs;
    for (const Value input : parts.inputs()) inputs.push_back(input_of(input.type()));
    EXPECT_TRUE(are_close(Executor(parts).run(inputs)[0], tensor_of(DType::f64, known.shape, known.values)))
        << known.body;
  }
}

TEST(CompositeOps, AllHaveKnownValues) {
  std::set<std::string> covered{"random_uniform", "random_normal"};  // The executor draws these itself.
  for (const Case& known : all_cases())
    for_each_node(known.graph().body(), [&](const Node& node) { covered.insert(node.op.name()); });
  for (const OpSample& sample : op_samples()) {
    for_each_node(parse_graph(sample.text).body(), [&](const Node& node) {
      EXPECT_TRUE(has_kernel(node) || !node.regions.empty() || covered.contains(node.op.name())) << node.op.name();
    });
  }
}

}  // namespace
}  // namespace transom::testing
