// Arithmetic, logic, casts and activations.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "compose/activations.h"
#include "compose/integers.h"
#include "compose/quantization.h"
#include "compose/training.h"
#include "formats/onnx/read/table.h"
#include "transforms/patterns.h"

namespace transom::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Results unary(OnnxNode& n) {
  return n.b.unary(std::ranges::find(unary_names(), n.type(), &UnaryName::name)->fn, n.input(0));
}

Value combined(OnnxNode& n, BinaryFn fn) {
  Value result = n.input(0);
  for (size_t i = 1; i < n.input_count(); ++i) result = n.b.binary(fn, result, n.input(i));
  return result;
}

/// The second operand. Opset 6 can say at which axis of the first it starts.
Value second(OnnxNode& n) {
  const Value y = n.input(1);
  if (n.opset() >= 7) return y;
  const bool is_placed = n.flag("broadcast") && n.has("axis") && y.shape().product() != 1;
  n.ignore("axis");  // It only acts in a broadcast.
  if (!is_placed) return y;
  const int64_t rank = n.input(0).rank() - n.axis(0, n.input(0).rank());
  check(y.rank() <= rank, "{} does not fit the last {} axes of {}", y.type(), rank, n.input(0).type());
  return n.b.reshape(y, y.shape().followed_by(Shape::filled(rank - y.rank(), 1)));
}

template <BinaryFn kFn>
Results binary(OnnxNode& n) {
  return n.b.binary(kFn, n.input(0), second(n));
}

/// PopART lets one float32 number meet a float16 tensor.
bool is_wide_number(Value number, Value tensor) {
  return tensor.dtype() == DType::f16 && number.dtype() == DType::f32 && number.shape().product() == 1;
}

Results multiply(OnnxNode& n) {
  const Value y = second(n);
  if (is_wide_number(y, n.input(0)) || is_wide_number(n.input(0), y))
    return n.b.cast(n.b.mul(precise(n.b, n.input(0)), precise(n.b, y)), DType::f16);
  const Value layer = compose::as_dynamic_layer(n.b, n.input(0), y);
  return layer ? layer : n.b.mul(n.input(0), y);
}

template <BinaryFn kFn>
Results variadic(OnnxNode& n) {
  return combined(n, kFn);
}

/// The bits of a uint64 as an int64, in which they can be worked on whatever the value.
Value signed_bits(Builder& b, Value x) { return x.dtype() == DType::u64 ? b.cast(x, DType::i64) : x; }

template <BinaryFn kFn>
Results bitwise(OnnxNode& n) {
  return n.b.cast(n.b.binary(kFn, signed_bits(n.b, n.input(0)), signed_bits(n.b, second(n))), n.input(0).dtype());
}

Results bitwise_not(OnnxNode& n) {
  const Value x = signed_bits(n.b, n.input(0));
  check(is_integer(x.dtype()), "needs integers, got {}", x.type());
  const int64_t all_ones = is_unsigned(x.dtype()) ? integer_limits(x.dtype()).highest : -1;
  return n.b.cast(n.b.sub(all_ones, x), n.input(0).dtype());
}

Results bit_shift(OnnxNode& n) {
  check(n.has("direction"), "the attribute direction is missing");
  const auto shift = n.choice("direction", {"LEFT", "RIGHT"}) == 0 ? compose::shift_left : compose::shift_right;
  return shift(n.b, n.input(0), n.input(1));
}

Results bit_cast(OnnxNode& n) {
  const Value x = n.input(0);
  const DType to = dtype_of(n.integer("to"));
  check(byte_width(to) == byte_width(x.dtype()), "{} and {} differ in width", x.dtype(), to);
  if (const Tensor* tensor = constant_of(x))
    return n.b.constant(tensor_from_bytes(to, tensor->shape(), bytes_of(*tensor), std::make_shared<Tensor>(*tensor)));
  check(to == x.dtype() || (!is_inexact(to) && !is_inexact(x.dtype())),
        "the bits of a computed float are not available, and none can be made from bits");
  return n.b.cast(x, to);
}

Results divide(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = n.input(0);
  const Value y = second(n);
  if (!is_integer(x.dtype())) return b.div(x, y);
  if (is_unsigned(x.dtype())) return b.floor_div(x, y);
  const std::optional<Shape> sizes = sizes_of(x);
  if (!sizes || scalar_of(y).value_or(0) <= 0) return b.trunc_div(x, y);
  if (std::ranges::all_of(*sizes, [&](const Dim& size) { return b.proves(less_equal(0, size)); }))
    return b.floor_div(x, y);
  // In this form, a range that is given later settles the sign.
  return b.sub(b.floor_div(b.max(x, 0), y), b.floor_div(b.max(b.neg(x), 0), y));
}

Results power(OnnxNode& n) {
  const Value base = n.input(0);
  const Value exponent = second(n);
  DType dtype = base.dtype();
  if (is_integer(dtype) && is_float(exponent.dtype())) dtype = DType::f64;
  if (byte_width(dtype) == 2 && is_float(dtype) && exponent.dtype() != dtype) dtype = DType::f32;
  return n.b.cast(n.b.pow(n.b.cast(base, dtype), n.b.cast(exponent, dtype)), base.dtype());
}

Results is_infinite(OnnxNode& n) {
  const Value x = n.input(0);
  const bool above = n.flag("detect_positive", true);
  const bool below = n.flag("detect_negative", true);
  if (!above && !below) return n.b.full(DType::boolean, x.shape(), 0);
  return n.b.equal(above && below ? n.b.abs(x) : x, above ? kInfinity : -kInfinity);
}

Value cast_to(OnnxNode& n, DType dtype) {
  n.ignore("saturate");  // These two only concern float8.
  n.ignore("round_mode");
  const auto* narrow = std::get_if<NarrowTensor>(&n.datum(0));
  return n.b.cast(narrow != nullptr ? narrow->values : n.input(0), dtype);
}

Results clip(OnnxNode& n) {
  Value x = n.input(0);
  const auto bound = [&](std::string_view name, size_t index) {
    if (n.has(name)) return n.b.scalar(x.dtype(), n.real(name, 0));
    if (!n.optional_input(index)) return Value();
    const Value given = n.b.reshape(n.input(index), {});
    return is_wide_number(given, x) ? n.b.cast(given, x.dtype()) : given;
  };
  const Value lowest = bound("min", 1);
  const Value highest = bound("max", 2);
  if (is_float(x.dtype()) && lowest && highest && scalar_of(lowest) && scalar_of(highest))
    return n.b.build(Activation{ActivationFn::clamp, *scalar_of(lowest), *scalar_of(highest)}, {x});
  if (lowest) x = n.b.max(x, lowest);
  return highest ? n.b.min(x, highest) : x;
}

Value activation(OnnxNode& n, ActivationFn fn, double alpha, double beta = 0) {
  return n.b.build(Activation{fn, alpha, beta}, {n.input(0)});
}

Results prelu(OnnxNode& n) {
  const Value x = n.input(0);
  // In opset 6, a vector has a slope for each channel.
  const bool per_channel = n.opset() < 7 && n.input(1).rank() == 1 && x.rank() > 1 && n.input(1).dim(0) == x.dim(1);
  const Value slope = per_channel ? n.b.along_axis(n.input(1), 1, x.rank()) : n.input(1);
  if (is_float(x.dtype()) && scalar_of(slope)) return activation(n, ActivationFn::leaky_relu, *scalar_of(slope));
  return compose::prelu(n.b, x, slope);
}

Results celu(OnnxNode& n) {
  const Value x = n.input(0);
  const double alpha = n.real("alpha", 1);
  if (alpha == 1) return activation(n, ActivationFn::elu, 1);
  return n.b.select(n.b.less(x, 0), n.b.mul(n.b.unary(UnaryFn::expm1, n.b.div(x, alpha)), alpha), x);
}

Results shrink(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = is_float(n.input(0).dtype()) ? n.input(0) : b.cast(n.input(0), DType::f64);
  const double bias = n.real("bias", 0);
  const double limit = n.real("lambd", 0.5);
  const Value upper = b.select(b.greater(x, limit), b.sub(x, bias), 0);
  return b.cast(b.select(b.less(x, -limit), b.add(x, bias), upper), n.input(0).dtype());
}

/// Whether dropout acts. Before opset 12 the file does not say, and it does whenever the model is being trained.
bool drops(OnnxNode& n) {
  if (n.opset() < 12) return !n.flag("is_test") && compose::is_training(n.b);
  const Value mode = n.optional_input(2);
  return mode && scalar_of(mode) != 0 && !compose::is_evaluating(n.b);
}

Results dropout(OnnxNode& n) {
  Builder& b = n.b;
  const int64_t seed = n.seed();
  const Value x = n.input(0);
  const DType mask_dtype = n.opset() < 10 ? x.dtype() : DType::boolean;
  Value ratio = n.optional_input(1) ? b.reshape(n.input(1), {}) : b.scalar(DType::f64, n.real("ratio", 0.5));
  if (!drops(n) || scalar_of(ratio) == 0) return Values{x, b.full(mask_dtype, x.shape(), 1)};
  if (n.optional_input(2)) ratio = b.select(b.reshape(n.input(2), {}), ratio, 0);
  const Value mask = compose::dropout_mask(b, x.shape(), ratio, seed);
  return Values{compose::apply_dropout(b, x, mask, ratio), b.cast(mask, mask_dtype)};
}

/// torch.onnx writes atan2(y, x) as `x < 0 ? (y > 0 ? a + pi : a - pi) : a`, with `a = atan(y / x)`. As arithmetic
/// that is NaN at the origin, where the model meant 0. Absent if these are not the operands of the outer choice.
Value as_angle(Builder& b, Value is_left, Value turned, Value angle) {
  using namespace patterns;
  if (!is_unary(angle, UnaryFn::atan) || !is_binary(operand(angle), BinaryFn::div) ||
      !is_binary(is_left, BinaryFn::less) || turned.produced_by<Select>() == nullptr)
    return {};
  const Value y = operand(operand(angle), 0);
  const Value x = operand(operand(angle), 1);
  const Value is_above = operand(turned);
  const auto turns = [&](Value result, BinaryFn fn) {
    return is_binary(result, fn) && operand(result) == angle &&
           std::abs(scalar_of(operand(result, 1)).value_or(0) - std::numbers::pi) < 1e-3;
  };
  const bool matches = operand(is_left) == x && scalar_of(operand(is_left, 1)) == 0 &&
                       is_binary(is_above, BinaryFn::less) && scalar_of(operand(is_above)) == 0 &&
                       operand(is_above, 1) == y && turns(operand(turned, 1), BinaryFn::add) &&
                       turns(operand(turned, 2), BinaryFn::sub);
  if (!matches) return {};
  // Everywhere else the file's own arithmetic stands, with its -pi on the negative axis.
  const Value is_origin = b.logical_and(b.equal(x, 0), b.equal(y, 0));
  return b.select(is_origin, 0, b.select(is_left, turned, angle));
}

Results where(OnnxNode& n) {
  const Value angle = as_angle(n.b, n.input(0), n.input(1), n.input(2));
  return angle ? angle : n.b.select(n.input(0), n.input(1), n.input(2));
}

UnaryFn gelu_kind(OnnxNode& n) {
  return n.choice("approximate", {"none", "tanh"}) == 0 ? UnaryFn::gelu : UnaryFn::gelu_tanh;
}

constexpr OnnxOp kOps[] = {
    {"Neg|Abs|Sign|Floor|Ceil|Round|Sqrt|Exp|Log|Sin|Cos|Tan|Asin|Acos|Atan|Sinh|Cosh|Tanh|Asinh|Acosh|Atanh|Erf|"
     "Sigmoid|Softplus|Not|IsNaN",
     unary},
    {"Reciprocal", [](OnnxNode& n) -> Results { return n.b.div(1, n.input(0)); }},
    {"Expm1", [](OnnxNode& n) -> Results { return n.b.unary(UnaryFn::expm1, n.input(0)); }},
    {"Log1p", [](OnnxNode& n) -> Results { return n.b.unary(UnaryFn::log1p, n.input(0)); }},
    {"IsInf", is_infinite},

    {"Add", binary<BinaryFn::add>},
    {"Sub", binary<BinaryFn::sub>},
    {"Mul", multiply},
    {"Div", divide},
    {"Mod", [](OnnxNode& n) { return n.flag("fmod") ? binary<BinaryFn::fmod>(n) : binary<BinaryFn::mod>(n); }},
    {"Pow", power},
    {"Sum", variadic<BinaryFn::add>},
    {"Min", variadic<BinaryFn::min>},
    {"Max", variadic<BinaryFn::max>},
    {"Mean",
     [](OnnxNode& n) -> Results { return n.b.div(combined(n, BinaryFn::add), static_cast<double>(n.input_count())); }},

    {"Equal", binary<BinaryFn::equal>},
    {"Less", binary<BinaryFn::less>},
    {"LessOrEqual", binary<BinaryFn::less_equal>},
    {"Greater", [](OnnxNode& n) -> Results { return n.b.less(second(n), n.input(0)); }},
    {"GreaterOrEqual", [](OnnxNode& n) -> Results { return n.b.less_equal(n.input(1), n.input(0)); }},
    {"And|BitwiseAnd", bitwise<BinaryFn::bit_and>},
    {"Or|BitwiseOr", bitwise<BinaryFn::bit_or>},
    {"Xor|BitwiseXor", bitwise<BinaryFn::bit_xor>},
    {"BitwiseNot", bitwise_not},
    {"BitShift", bit_shift},
    {"Where", where},

    {"Cast", [](OnnxNode& n) -> Results { return cast_to(n, dtype_of(n.integer("to"))); }},
    {"CastLike", [](OnnxNode& n) -> Results { return cast_to(n, n.input(1).dtype()); }},
    {"BitCast", bit_cast},

    {"Relu",
     [](OnnxNode& n) -> Results {
       return is_float(n.input(0).dtype()) ? n.b.relu(n.input(0)) : n.b.max(n.input(0), 0);
     }},
    {"Clip", clip},
    {"LeakyRelu",
     [](OnnxNode& n) -> Results { return activation(n, ActivationFn::leaky_relu, n.real("alpha", 0.01F)); }},
    {"PRelu", prelu},
    {"ThresholdedRelu",
     [](OnnxNode& n) -> Results { return n.b.select(n.b.greater(n.input(0), n.real("alpha", 1)), n.input(0), 0); }},
    {"Elu", [](OnnxNode& n) -> Results { return activation(n, ActivationFn::elu, n.real("alpha", 1)); }},
    {"Selu",
     [](OnnxNode& n) -> Results {
       return n.b.mul(activation(n, ActivationFn::elu, n.real("alpha", 1.67326324F)), n.real("gamma", 1.05070099F));
     }},
    {"Celu", celu},
    {"Gelu", [](OnnxNode& n) -> Results { return n.b.unary(gelu_kind(n), n.input(0)); }},
    {"GeGLU", [](OnnxNode& n) -> Results { return n.b.mul(n.b.unary(gelu_kind(n), n.input(0)), n.input(1)); }},
    {"SwiGLU",
     [](OnnxNode& n) -> Results { return n.b.mul(compose::swish(n.b, n.input(0), n.real("alpha", 1)), n.input(1)); }},
    {"HardSigmoid",
     [](OnnxNode& n) -> Results {
       return activation(n, ActivationFn::hard_sigmoid, n.real("alpha", 0.2F), n.real("beta", 0.5));
     }},
    {"HardSwish",
     [](OnnxNode& n) -> Results {
       return n.b.mul(n.input(0), activation(n, ActivationFn::hard_sigmoid, 1. / 6, 0.5));
     }},
    {"Swish", [](OnnxNode& n) -> Results { return compose::swish(n.b, n.input(0), n.real("alpha", 1)); }},
    {"Mish", [](OnnxNode& n) -> Results { return compose::mish(n.b, n.input(0)); }},
    {"Softsign", [](OnnxNode& n) -> Results { return compose::softsign(n.b, n.input(0)); }},
    {"Shrink", shrink},
    {"Dropout", dropout},
};

}  // namespace

Family elementwise_ops() { return kOps; }

}  // namespace transom::onnx
