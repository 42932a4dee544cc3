#include "formats/torch/aten/nn/families.h"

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
  const Value slope = x.rank() < 2 ? c.b.reshape(weight, {}) : c.b.along_axis(weight, 1, x.rank());
  return c.b.select(c.b.less(x, 0), c.b.mul(x, slope), x);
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

  const Value peak = b.reduce(ReduceFn::max, x, {axis});
  if (kFlavour == Flavour::zero_if_masked) {
    return b.reshape(b.select(b.equal(peak, -std::numeric_limits<double>::infinity()), 0, b.build(Softmax{axis}, {x})),
                     shape);
  }
  // log(softmax(x)) would give -inf for small probabilities.
  const Value shifted = b.sub(x, peak);
  return b.reshape(b.sub(shifted, b.log(b.reduce(ReduceFn::sum, b.exp(shifted), {axis}))), shape);
}

Argument dropout(Call& c) {
  const bool drops = c.number("p") != 0;
  check(!c.flag("train") || !drops, "dropout is random in training mode; call model.eval() before exporting");
  return c.self_ref();
}

constexpr AtenOp kOps[] = {
    {"relu(self)",
     [](Call& c) -> Argument { return is_float(c.self().dtype()) ? c.b.relu(c.self()) : c.b.max(c.self(), 0); }},
    {"relu6(self)", [](Call& c) -> Argument { return clamped(c, 0, 6); }},
    {"hardtanh(self, min_val=-1, max_val=1)",
     [](Call& c) -> Argument { return clamped(c, c.number("min_val"), c.number("max_val")); }},
    {"leaky_relu(self, negative_slope=0.01)",
     [](Call& c) -> Argument { return activation(c, ActivationFn::leaky_relu, c.number("negative_slope")); }},
    {"prelu(self, weight)", prelu},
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
    {"mish(self)",
     [](Call& c) -> Argument {
       return c.b.mul(c.self(), c.b.unary(UnaryFn::tanh, c.b.unary(UnaryFn::softplus, c.self())));
     }},
    {"log_sigmoid(self)", [](Call& c) -> Argument { return c.b.neg(c.b.unary(UnaryFn::softplus, c.b.neg(c.self()))); }},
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
    {"dropout|feature_dropout|alpha_dropout|feature_alpha_dropout(input, p, train)", dropout},
};

}  // namespace

Family activation_ops() { return {"Activations", kOps}; }

}  // namespace transom::torch
