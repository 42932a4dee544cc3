#include <algorithm>

#include "formats/coreml/common/activations.h"
#include "formats/coreml/network/layer.h"

namespace transom::coreml::nn {
namespace {

/// One value for all channels, or one for each. They are axis -3.
Value per_channel(const Layer& l, const Message& parameters, std::string_view field) {
  const Message stored = parameters.weights_message(field);
  const bool is_shared = stored.reals("floatValue").size() == 1 || stored.text("float16Value").size() == 2;
  return l.weight(field, parameters.weights(field, is_shared ? Ints{1} : Ints{l.x().dim(-3).value(), 1, 1}));
}

Value activation(const Layer& l) {
  Builder& b = l.b;
  const Value x = l.x();
  const std::string_view kind = l.variant();
  const Message given = l.message(kind);
  if (kind == "ReLU") return b.relu(x);
  if (kind == "tanh") return b.unary(UnaryFn::tanh, x);
  if (kind == "sigmoid") return b.unary(UnaryFn::sigmoid, x);
  if (kind == "softplus") return b.unary(UnaryFn::softplus, x);
  if (kind == "softsign") return compose::softsign(b, x);
  if (kind == "PReLU") return compose::prelu(b, x, per_channel(l, given, "alpha"));
  if (kind == "parametricSoftplus")
    return parametric_softplus(b, x, per_channel(l, given, "alpha"), per_channel(l, given, "beta"));
  const double alpha = given.real("alpha");
  if (kind == "leakyReLU") return b.build(Activation{ActivationFn::leaky_relu, alpha}, {x});
  if (kind == "ELU") return b.build(Activation{ActivationFn::elu, alpha}, {x});
  if (kind == "thresholdedReLU") return thresholded_relu(b, x, alpha);
  const double beta = given.real("beta");
  if (kind == "scaledTanh") return compose::scaled_tanh(b, x, alpha, beta);
  if (kind == "sigmoidHard") return b.build(Activation{ActivationFn::hard_sigmoid, alpha, beta}, {x});
  return affine(b, x, alpha, beta);
}

/// An epsilon of 0 stands for the default.
Value unary(const Layer& l) {
  enum Function : uint8_t { kSqrt, kRsqrt, kInverse, kPower, kExp, kLog, kAbs, kThreshold, kCount };
  Builder& b = l.b;
  const Value x = affine(b, l.x(), l.real("scale", 1), l.real("shift"));
  const auto guarded = [&] { return b.add(x, l.real("epsilon", 1e-6)); };
  switch (l.choice("type", kCount)) {
    case kSqrt: return b.sqrt(x);
    case kRsqrt: return b.unary(UnaryFn::rsqrt, guarded());
    case kInverse: return b.div(1, guarded());
    case kPower: return b.pow(x, l.real("alpha"));
    case kExp: return b.exp(x);
    case kLog: return b.log(guarded());
    case kAbs: return b.abs(x);
    default: return b.max(x, l.real("alpha"));
  }
}

/// For the layers that are named as the graph's functions are.
Value named_function(const Layer& l) {
  const auto names = enum_names<UnaryFn>();
  return l.b.unary(static_cast<UnaryFn>(std::ranges::find(names, l.name()) - names.begin()), l.x());
}

Value folded(const Layer& l, BinaryFn fn) {
  Value result = l.x();
  for (size_t i = 1; i < l.inputs.size(); ++i) result = l.b.binary(fn, result, l.inputs[i]);
  return result;
}

Value of_two(const Layer& l, BinaryFn fn) { return l.b.binary(fn, l.x(), l.input(1)); }

Value with_input_or_alpha(const Layer& l, BinaryFn fn) {
  return l.has_input(1) ? folded(l, fn) : l.b.binary(fn, l.x(), l.real("alpha"));
}

Value truth(const Layer& l, size_t index) { return l.b.cast(l.input(index), DType::boolean); }

Value logical(const Layer& l, BinaryFn fn) { return l.b.binary(fn, truth(l, 0), truth(l, 1)); }

/// A vector holds a value for each channel.
Value coefficients(const Layer& l, std::string_view field, std::string_view shape_field) {
  const Ints shape = l.integers(shape_field);
  const Value values = l.constant(field, shape);
  return shape.size() == 1 ? l.b.along_axis(values, 0, 3) : values;
}

Value scale(const Layer& l) {
  const Value scaled = l.b.mul(l.x(), coefficients(l, "scale", "shapeScale"));
  return l.flag("hasBias") ? l.b.add(scaled, coefficients(l, "bias", "shapeBias")) : scaled;
}

constexpr LayerReader kReaders[] = {
    {"activation", activation},
    {"unary", unary},
    {"ceil floor sign round sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf", named_function},
    {"exp2", [](const Layer& l) { return l.b.pow(2, l.x()); }},
    {"gelu", [](const Layer& l) { return gelu(l.b, l.x(), static_cast<GeluMode>(l.choice("mode", 3))); }},
    {"clip",
     [](const Layer& l) {
       return l.b.build(Activation{ActivationFn::clamp, l.real("minVal"), l.real("maxVal")}, {l.x()});
     }},
    {"clampedReLU", [](const Layer& l) { return clamped_relu(l.b, l.x(), l.real("alpha"), l.real("beta")); }},
    {"scale", scale},
    {"bias", [](const Layer& l) { return l.b.add(l.x(), coefficients(l, "bias", "shape")); }},

    {"add", [](const Layer& l) { return with_input_or_alpha(l, BinaryFn::add); }},
    {"multiply", [](const Layer& l) { return with_input_or_alpha(l, BinaryFn::mul); }},
    {"average", [](const Layer& l) { return l.b.div(folded(l, BinaryFn::add), int64_t{std::ssize(l.inputs)}); }},
    {"max maxBroadcastable", [](const Layer& l) { return folded(l, BinaryFn::max); }},
    {"min minBroadcastable", [](const Layer& l) { return folded(l, BinaryFn::min); }},
    {"addBroadcastable", [](const Layer& l) { return of_two(l, BinaryFn::add); }},
    {"subtractBroadcastable", [](const Layer& l) { return of_two(l, BinaryFn::sub); }},
    {"multiplyBroadcastable", [](const Layer& l) { return of_two(l, BinaryFn::mul); }},
    {"divideBroadcastable", [](const Layer& l) { return of_two(l, BinaryFn::div); }},
    {"powBroadcastable", [](const Layer& l) { return of_two(l, BinaryFn::pow); }},
    {"modBroadcastable", [](const Layer& l) { return of_two(l, BinaryFn::fmod); }},
    {"floorDivBroadcastable", [](const Layer& l) { return floor_quotient(l.b, l.x(), l.input(1)); }},

    {"equal", [](const Layer& l) { return l.b.equal(l.x(), l.input_or(1, "alpha")); }},
    {"notEqual", [](const Layer& l) { return l.b.not_equal(l.x(), l.input_or(1, "alpha")); }},
    {"lessThan", [](const Layer& l) { return l.b.less(l.x(), l.input_or(1, "alpha")); }},
    {"lessEqual", [](const Layer& l) { return l.b.less_equal(l.x(), l.input_or(1, "alpha")); }},
    {"greaterThan", [](const Layer& l) { return l.b.less(l.input_or(1, "alpha"), l.x()); }},
    {"greaterEqual", [](const Layer& l) { return l.b.less_equal(l.input_or(1, "alpha"), l.x()); }},
    {"logicalNot", [](const Layer& l) { return l.b.logical_not(truth(l, 0)); }},
    {"logicalAnd", [](const Layer& l) { return logical(l, BinaryFn::bit_and); }},
    {"logicalOr", [](const Layer& l) { return logical(l, BinaryFn::bit_or); }},
    {"logicalXor", [](const Layer& l) { return logical(l, BinaryFn::bit_xor); }},
    {"whereBroadcastable", [](const Layer& l) { return l.b.select(truth(l, 0), l.input(1), l.input(2)); }},
};

}  // namespace

LayerFamily elementwise_layers() { return kReaders; }

}  // namespace transom::coreml::nn
