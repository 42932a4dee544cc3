// Ops that draw random numbers.

#include "compose/random.h"

#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

compose::Draws draws_of(OnnxNode& n) { return compose::Draws(n.b, n.seed()); }

Type drawn_type(OnnxNode& n) {
  if (n.type().ends_with("Like")) return {n.dtype("dtype", n.input(0).dtype()), n.input(0).shape()};
  return {n.dtype("dtype", DType::f32), Shape::of(n.integers("shape"))};
}

Results normal(OnnxNode& n) {
  const auto [dtype, shape] = drawn_type(n);
  return n.b.cast(draws_of(n).normal(shape, n.real("mean", 0), n.real("scale", 1)), dtype);
}

Results uniform(OnnxNode& n) {
  const auto [dtype, shape] = drawn_type(n);
  return n.b.cast(draws_of(n).uniform(shape, n.real("low", 0), n.real("high", 1)), dtype);
}

Results bernoulli(OnnxNode& n) {
  const Value chances = n.input(0);
  return n.b.cast(draws_of(n).bernoulli(chances.shape(), n.b.cast(chances, DType::f32)),
                  n.dtype("dtype", chances.dtype()));
}

Results multinomial(OnnxNode& n) {
  check(n.input(0).rank() == 2, "the logits are {}, not [batch, classes]", n.input(0).type());
  const Value chances = n.b.build(Softmax{1}, {n.b.cast(n.input(0), DType::f32)});
  return n.b.cast(draws_of(n).classes(chances, n.integer("sample_size", 1)), n.dtype("dtype", DType::i32));
}

constexpr OnnxOp kOps[] = {
    {"RandomNormal|RandomNormalLike", normal},
    {"RandomUniform|RandomUniformLike", uniform},
    {"Bernoulli", bernoulli},
    {"Multinomial", multinomial},
};

}  // namespace

Family random_ops() { return kOps; }

}  // namespace transom::onnx
