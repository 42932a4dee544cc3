#include "compose/activations.h"

#include <limits>

#include "compose/losses.h"
#include "compose/training.h"
#include "formats/torch/aten/nn/families.h"
#include "formats/torch/aten/nn/layers.h"

namespace transom::torch {
namespace {

Value activation(Call& c, ActivationFn fn, double alpha, double beta = 0) {
  return c.b.build(Activation{fn, alpha, beta}, {c.self()});
}

Value clamped(Call& c, double lowest, double highest) {
  if (is_float(c.self().dtype())) return activation(c, ActivationFn::clamp, lowest, highest);
  return c.b.min(c.b.max(c.self(), lowest), highest);
}

Value hard_sigmoid(Call& c) { return activation(c, ActivationFn::hard_sigmoid, 1. / 6, 0.5); }

Value elu(Builder& b, Value x, double alpha, double scale, double input_scale) {
  if (input_scale == 1) return b.mul(b.build(Activation{ActivationFn::elu, alpha}, {x}), scale);
  return b.mul(b.select(b.less(x, 0), b.mul(b.unary(UnaryFn::expm1, b.mul(x, input_scale)), alpha), x), scale);
}

Argument gelu(Call& c) {
  const std::string& approximate = c.text("approximate");
  check(approximate == "none" || approximate == "tanh", "there is no approximation \"{}\"", approximate);
  return c.b.unary(approximate == "tanh" ? UnaryFn::gelu_tanh : UnaryFn::gelu, c.self());
}

Argument softplus(Call& c) {
  const Value scaled = c.b.mul(c.self(), c.number("beta"));
  const Value smooth = c.b.div(c.b.unary(UnaryFn::softplus, scaled), c.number("beta"));
  return c.b.select(c.b.greater(scaled, c.number("threshold")), c.self(), smooth);
}

Argument prelu(Call& c) {
  const Value x = c.self();
  const Value weight = c.tensor("weight");
  return compose::prelu(c.b, x, x.rank() < 2 ? c.b.reshape(weight, Shape()) : c.b.along_axis(weight, 1, x.rank()));
}

Argument glu(Call& c) {
  const Value x = c.self();
  const int64_t axis = c.axis("dim", x.rank());
  const Dim half = floor_div(x.dim(axis), 2);
  return c.b.mul(c.b.slice(x, axis, 0, half),
                 c.b.unary(UnaryFn::sigmoid, c.b.slice(x, axis, half, x.dim(axis) - half)));
}

enum class Flavour : uint8_t { plain, log, zero_if_masked };

template <Flavour kFlavour>
Argument softmax(Call& c) {
  Builder& b = c.b;
  const DType dtype = c.has("half_to_float") && c.flag("half_to_float") ? DType::f32 : c.dtype_or(c.self().dtype());
  const Shape shape = c.self().shape();
  const Value x = b.reshape(c.operand("self", dtype), shape.padded_to(1));
  const int64_t axis = c.axis("dim", x.rank());
  if (kFlavour == Flavour::plain) return b.reshape(b.build(Softmax{axis}, {x}), shape);

  if (kFlavour == Flavour::log) return b.reshape(compose::log_softmax(b, x, axis), shape);
  const Value masked = b.equal(b.reduce(ReduceFn::max, x, {axis}), -std::numeric_limits<double>::infinity());
  return b.reshape(b.select(masked, 0, b.build(Softmax{axis}, {x})), shape);
}

/// In inference the random slope is replaced by its mean.
Value randomized_relu(Call& c) {
  check(!c.flag("training") || compose::is_evaluating(c.b),
        "the slope is random while its training flag is set; unset that, or draw the slope with torch.rand");
  return activation(c, ActivationFn::leaky_relu, (c.number("lower") + c.number("upper")) / 2);
}

Value log_sigmoid(Call& c) { return c.b.neg(c.b.unary(UnaryFn::softplus, c.b.neg(c.self()))); }

Argument hard_shrink(Call& c) { return c.b.select(c.b.less_equal(c.b.abs(c.self()), c.number("lambd")), 0, c.self()); }

Argument soft_shrink(Call& c) { return c.b.sub(c.self(), clamped(c, -c.number("lambd"), c.number("lambd"))); }

constexpr AtenOp kOps[] = {
    {"relu(self)",
     [](Call& c) -> Argument { return is_float(c.self().dtype()) ? c.b.relu(c.self()) : c.b.max(c.self(), 0); }},
    {"relu6(self)", [](Call& c) -> Argument { return clamped(c, 0, 6); }},
    {"hardtanh(self, min_val=-1, max_val=1)",
     [](Call& c) -> Argument { return clamped(c, c.number("min_val"), c.number("max_val")); }},
    {"leaky_relu(self, negative_slope=0.01)",
     [](Call& c) -> Argument { return activation(c, ActivationFn::leaky_relu, c.number("negative_slope")); }},
    {"prelu(self, weight)", prelu},
    {"_prelu_kernel(self, weight)",
     [](Call& c) -> Argument { return compose::prelu(c.b, c.self(), c.tensor("weight")); }},
    {"rrelu(self, lower=0.125, upper=0.3333333333333333, training=False, ~generator=None)",
     [](Call& c) -> Argument { return randomized_relu(c); }},
    {"rrelu_with_noise(self, ~noise, lower=0.125, upper=0.3333333333333333, training=False, ~generator=None)",
     [](Call& c) -> Argument { return randomized_relu(c); }},
    {"rrelu_with_noise_functional(self, noise, lower=0.125, upper=0.3333333333333333, training=False, ~generator=None)",
     [](Call& c) -> Argument {
       return Values{randomized_relu(c), c.tensor("noise")};
     }},
    {"hardshrink(self, lambd=0.5)", hard_shrink},
    {"softshrink(self, lambd=0.5)", soft_shrink},
    {"elu(self, alpha=1, scale=1, input_scale=1)",
     [](Call& c) -> Argument {
       return elu(c.b, c.self(), c.number("alpha"), c.number("scale"), c.number("input_scale"));
     }},
    {"celu(self, alpha=1)",
     [](Call& c) -> Argument { return elu(c.b, c.self(), c.number("alpha"), 1, 1 / c.number("alpha")); }},
    {"selu(self)", [](Call& c) -> Argument { return elu(c.b, c.self(), 1.6732632423543772, 1.0507009873554805, 1); }},
    {"hardsigmoid(self)", [](Call& c) -> Argument { return hard_sigmoid(c); }},
    {"hardswish(self)", [](Call& c) -> Argument { return c.b.mul(c.self(), hard_sigmoid(c)); }},
    {"silu(self)", [](Call& c) -> Argument { return c.b.unary(UnaryFn::silu, c.self()); }},
    {"gelu(self, approximate='none')", gelu},
    {"softplus(self, beta=1, threshold=20)", softplus},
    {"mish(self)", [](Call& c) -> Argument { return compose::mish(c.b, c.self()); }},
    {"log_sigmoid(self)", [](Call& c) -> Argument { return log_sigmoid(c); }},
    {"log_sigmoid_forward(self)",
     [](Call& c) -> Argument {
       return Values{log_sigmoid(c), saved_for_backward(c.b, c.self().dtype())};
     }},
    {"threshold(self, threshold, value)",
     [](Call& c) -> Argument {
       return c.b.select(c.b.less_equal(c.self(), c.number("threshold")), c.number("value"), c.self());
     }},
    {"glu(self, dim=-1)", glu},
    {"softmax|special_softmax(self, dim, dtype=None)", softmax<Flavour::plain>},
    {"_softmax(self, dim, half_to_float)", softmax<Flavour::plain>},
    {"_safe_softmax(self, dim, dtype=None)", softmax<Flavour::zero_if_masked>},
    {"log_softmax|special_log_softmax(self, dim, dtype=None)", softmax<Flavour::log>},
    {"_log_softmax(self, dim, half_to_float)", softmax<Flavour::log>},
};

}  // namespace

Family activation_ops() { return {"Activations", kOps}; }

}  // namespace transom::torch
