#include "ir/ops/elementwise.h"

#include <array>
#include <cmath>
#include <numbers>

#include "ir/builder.h"
#include "ir/type_rule.h"

namespace transom {
namespace {

using enum DKind;
using std::numbers::pi;

enum class Gives : uint8_t { same, real, truth, complex };

template <class Decomposition>
struct Row {
  std::string_view name;
  DKind least;
  DKind most;
  Decomposition* decomposition = nullptr;
  Gives gives = Gives::same;

  DType result(DType operand) const {
    TypeRule::expect_kind(operand, least, most);
    if (gives == Gives::truth) return DType::boolean;
    if (gives == Gives::complex) return complex_dtype(operand);
    return gives == Gives::real ? real_dtype(operand) : operand;
  }
};

template <size_t kCount, class Decomposition>
constexpr std::array<std::string_view, kCount> names_of(const Row<Decomposition> (&rows)[kCount]) {
  std::array<std::string_view, kCount> names;
  for (size_t i = 0; i < kCount; ++i) names[i] = rows[i].name;
  return names;
}

/// x (c0 + c1 x + ...) near zero, where `elsewhere` would lose x to cancellation.
Value series_near_zero(Builder& b, Value x, const std::vector<double>& coefficients, Value elsewhere) {
  // Where the series is not used, its powers must still not overflow.
  const Value near = b.build(Activation{ActivationFn::clamp, -1, 1}, {x});
  Value sum = b.mul(near, coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = b.mul(near, b.add(sum, coefficients[i]));
  return b.select(b.less(b.abs(x), x.dtype() == DType::f64 ? 1e-3 : 0.05), sum, elsewhere);
}

Value neg(Builder& b, Value x) { return b.mul(x, -1); }
Value rsqrt(Builder& b, Value x) { return b.div(1, b.sqrt(x)); }
Value silu(Builder& b, Value x) { return b.mul(x, b.unary(UnaryFn::sigmoid, x)); }
Value is_nan(Builder& b, Value x) { return b.logical_not(b.equal(x, x)); }
Value softplus(Builder& b, Value x) { return b.add(b.relu(x), b.unary(UnaryFn::log1p, b.exp(b.neg(b.abs(x))))); }
Value acosh(Builder& b, Value x) { return b.log(b.add(x, b.mul(b.sqrt(b.sub(x, 1)), b.sqrt(b.add(x, 1))))); }

Value expm1(Builder& b, Value x) {
  return series_near_zero(b, x, {1, 1. / 2, 1. / 6, 1. / 24, 1. / 120}, b.sub(b.exp(x), 1));
}

Value log1p(Builder& b, Value x) {
  return series_near_zero(b, x, {1, -1. / 2, 1. / 3, -1. / 4, 1. / 5}, b.log(b.add(x, 1)));
}

Value round(Builder& b, Value x) {
  const Value below = b.floor(x);
  const Value fraction = b.sub(x, below);
  const Value odd = b.not_equal(below, b.mul(b.floor(b.mul(below, 0.5)), 2));
  const Value up = b.logical_or(b.greater(fraction, 0.5), b.logical_and(b.equal(fraction, 0.5), odd));
  return b.add(below, b.cast(up, x.dtype()));
}

Value asinh(Builder& b, Value x) {
  // Written so that no square overflows and no small x is lost.
  const Value size = b.abs(x);
  const Value inverse = b.div(1, size);
  const Value excess = b.div(size, b.add(inverse, b.sqrt(b.add(b.mul(inverse, inverse), 1))));
  return b.mul(b.unary(UnaryFn::sign, x), b.unary(UnaryFn::log1p, b.add(size, excess)));
}

Value gelu(Builder& b, Value x) {
  // In the arrangement that ONNX Runtime fuses.
  return b.mul(b.mul(x, b.add(b.unary(UnaryFn::erf, b.div(x, std::numbers::sqrt2)), 1)), 0.5);
}

Value gelu_tanh(Builder& b, Value x) {
  // The gate is 0 or 1 long before the cube would overflow float16.
  const Value t = x.dtype() == DType::f16 ? b.build(Activation{ActivationFn::clamp, -8, 8}, {x}) : x;
  const Value inner = b.mul(t, b.add(b.mul(b.mul(t, t), 0.044715), 1));
  return b.mul(b.mul(x, 0.5), b.add(b.unary(UnaryFn::tanh, b.mul(inner, std::sqrt(2 / pi))), 1));
}

// In the order of UnaryFn.
constexpr Row<Value(Builder&, Value)> kUnaryRows[] = {
    {"neg", integer, complex, neg},
    {"abs", integer, complex, nullptr, Gives::real},
    {"sign", integer, floating},
    {"floor", floating, floating},
    {"ceil", floating, floating},
    {"round", floating, floating, round},
    {"sqrt", floating, complex},
    {"rsqrt", floating, complex, rsqrt},
    {"exp", floating, complex},
    {"expm1", floating, floating, expm1},
    {"log", floating, complex},
    {"log1p", floating, floating, log1p},
    {"sin", floating, complex},
    {"cos", floating, complex},
    {"tan", floating, complex},
    {"asin", floating, floating},
    {"acos", floating, floating},
    {"atan", floating, floating},
    {"sinh", floating, complex},
    {"cosh", floating, complex},
    {"tanh", floating, complex},
    {"asinh", floating, floating, asinh},
    {"acosh", floating, floating, acosh},
    {"atanh", floating, floating},
    {"erf", floating, floating},
    {"relu", floating, floating},
    {"sigmoid", floating, complex},
    {"gelu", floating, floating, gelu},
    {"gelu_tanh", floating, floating, gelu_tanh},
    {"silu", floating, floating, silu},
    {"softplus", floating, floating, softplus},
    {"logical_not", boolean, boolean},
    {"is_nan", floating, floating, is_nan, Gives::truth},
    {"real", complex, complex, nullptr, Gives::real},
    {"imag", complex, complex, nullptr, Gives::real},
    {"conj", complex, complex},
};
static_assert(std::size(kUnaryRows) == static_cast<size_t>(UnaryFn::conj) + 1);

Value mod(Builder& b, Value x, Value y) {
  if (is_integer(x.dtype())) return b.sub(x, b.mul(b.floor_div(x, y), y));
  const Value rest = b.binary(BinaryFn::fmod, x, y);
  const Value opposed = b.less(b.mul(b.unary(UnaryFn::sign, rest), y), 0);
  return b.select(opposed, b.add(rest, y), rest);
}

/// Two terms with half of float32's digits each, by Veltkamp's method. The scaling keeps the product finite.
std::array<Value, 2> split_digits(Builder& b, Value x) {
  const Value small = b.mul(x, 0x1p-13);
  const Value spread = b.mul(small, 0x1p12 + 1);
  const Value high = b.mul(b.sub(spread, b.sub(spread, small)), 0x1p13);
  return {high, b.sub(x, high)};
}

/// `size - count * step`, for a whole `count`. The rounding of that product could be most of the result, so it is
/// subtracted in parts that are exact, as in Dekker's multiplication.
Value rest_after(Builder& b, Value size, Value count, Value step, bool is_whole_step) {
  if (is_whole_step || size.dtype() != DType::f32) return b.sub(size, b.mul(count, step));
  const std::array<Value, 2> steps = split_digits(b, step);
  const Value many = b.mul(b.floor(b.mul(count, 0x1p-12)), 0x1p12);
  for (const Value times : {many, b.sub(count, many)}) {
    for (const Value part : steps) size = b.sub(size, b.mul(times, part));
  }
  return size;
}

Value fmod(Builder& b, Value x, Value y) {
  const Value size = b.abs(x);
  const Value step = b.abs(y);
  if (is_integer(x.dtype())) return b.mul(b.unary(UnaryFn::sign, x), b.mod(size, step));
  const std::optional<double> known = scalar_of(y);
  const Value rest = rest_after(b, size, b.floor(b.div(size, step)), step, known && *known == std::floor(*known));
  // A quotient that rounded up to a whole number leaves a negative rest.
  const Value reduced = b.select(b.less(rest, 0), b.add(rest, step), rest);
  return b.select(b.less(size, step), x, b.mul(b.unary(UnaryFn::sign, x), reduced));
}

Value pow(Builder& b, Value x, Value y) {
  const std::optional<double> base = scalar_of(x);
  if (!base || *base <= 0) return {};
  const Value power = b.exp(b.mul(b.cast(y, is_float(y.dtype()) ? y.dtype() : DType::f32), std::log(*base)));
  return is_float(y.dtype()) ? b.expand(power, b.broadcast(x.shape(), y.shape())) : Value();
}

Value atan2(Builder& b, Value y, Value x) {
  // The reciprocal shows the sign of a zero, which decides the side of the branch cut.
  const auto negative = [&](Value v) { return b.logical_or(b.less(v, 0), b.less(b.div(1, v), 0)); };
  const Value rise = b.abs(y);
  const Value run = b.abs(x);
  const Value slope = b.select(b.equal(rise, run), b.unary(UnaryFn::sign, rise), b.div(rise, run));
  const Value acute = b.unary(UnaryFn::atan, slope);
  const Value upper = b.select(negative(x), b.sub(pi, acute), acute);
  return b.mul(upper, b.sub(1, b.mul(b.cast(negative(y), y.dtype()), 2)));
}

Value not_equal(Builder& b, Value x, Value y) { return b.logical_not(b.equal(x, y)); }

// In the order of BinaryFn.
constexpr Row<Value(Builder&, Value, Value)> kBinaryRows[] = {
    {"add", integer, complex},
    {"sub", integer, complex},
    {"mul", integer, complex},
    {"div", floating, complex},
    {"floor_div", integer, integer},
    {"mod", integer, floating, mod},
    {"fmod", integer, floating, fmod},
    {"pow", integer, complex, pow},
    {"min", integer, floating},
    {"max", integer, floating},
    {"atan2", floating, floating, atan2},
    {"equal", boolean, complex, nullptr, Gives::truth},
    {"not_equal", boolean, complex, not_equal, Gives::truth},
    {"less", boolean, floating, nullptr, Gives::truth},
    {"less_equal", boolean, floating, nullptr, Gives::truth},
    {"bit_and", boolean, integer},
    {"bit_or", boolean, integer},
    {"bit_xor", boolean, integer},
    {"complex", floating, floating, nullptr, Gives::complex},
};
static_assert(std::size(kBinaryRows) == static_cast<size_t>(BinaryFn::complex) + 1);

std::optional<Values> if_present(Value value) { return value ? std::optional(Values{value}) : std::nullopt; }

}  // namespace

template <>
std::span<const std::string_view> enum_names<UnaryFn>() {
  static constexpr auto kNames = names_of(kUnaryRows);
  return kNames;
}

template <>
std::span<const std::string_view> enum_names<BinaryFn>() {
  static constexpr auto kNames = names_of(kBinaryRows);
  return kNames;
}

template <>
std::span<const std::string_view> enum_names<ActivationFn>() {
  static constexpr std::string_view kNames[] = {"clamp", "leaky_relu", "elu", "hard_sigmoid"};
  return kNames;
}

Types Unary::types(TypeRule& rule) const {
  const Type& x = rule.only_input();
  return {{kUnaryRows[static_cast<size_t>(fn)].result(x.dtype), x.shape}};
}

std::optional<Values> Unary::decompose(Builder& b, const Values& in) const {
  auto* decomposition = kUnaryRows[static_cast<size_t>(fn)].decomposition;
  return if_present(decomposition != nullptr ? decomposition(b, in[0]) : Value());
}

Types Binary::types(TypeRule& rule) const {
  rule.expect_inputs(2, 2);
  const DType operand = rule.common_dtype();
  check(fn != BinaryFn::complex || byte_width(operand) >= 4, "there is no complex type of {}", operand);
  return {
      {kBinaryRows[static_cast<size_t>(fn)].result(operand), rule.broadcast(rule.input(0).shape, rule.input(1).shape)}};
}

std::optional<Values> Binary::decompose(Builder& b, const Values& in) const {
  auto* decomposition = kBinaryRows[static_cast<size_t>(fn)].decomposition;
  return if_present(decomposition != nullptr ? decomposition(b, in[0], in[1]) : Value());
}

Types Select::types(TypeRule& rule) const {
  rule.expect_inputs(3, 3);
  check(rule.input(0).dtype == DType::boolean, "the condition is {}, not bool", rule.input(0).dtype);
  const Shape choices = rule.broadcast(rule.input(1).shape, rule.input(2).shape);
  return {{rule.common_dtype(1), rule.broadcast(choices, rule.input(0).shape)}};
}

Types Cast::types(TypeRule& rule) const { return {{dtype, rule.only_input().shape}}; }

Types Activation::types(TypeRule& rule) const {
  TypeRule::expect_kind(rule.only_input().dtype, floating, floating);
  return {rule.input(0)};
}

std::optional<Values> Activation::decompose(Builder& b, const Values& in) const {
  const Value x = in[0];
  switch (fn) {
    case ActivationFn::clamp: return Values{b.min(b.max(x, alpha), beta)};
    case ActivationFn::leaky_relu: return Values{b.select(b.less(x, 0), b.mul(x, alpha), x)};
    case ActivationFn::elu: return Values{b.select(b.less(x, 0), b.mul(b.unary(UnaryFn::expm1, x), alpha), x)};
    case ActivationFn::hard_sigmoid: break;
  }
  return Values{b.min(b.relu(b.add(b.mul(x, alpha), beta)), 1)};
}

}  // namespace transom
