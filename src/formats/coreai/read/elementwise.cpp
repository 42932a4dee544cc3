#include <algorithm>

#include "compose/quantization.h"
#include "formats/coreai/read/call.h"
#include "import/computed_sizes.h"
#include "ir/canonicalize.h"

namespace transom::coreai {
namespace {

template <UnaryFn kFn>
Value unary(Call& c) {
  return c.b.unary(kFn, c.value());
}

/// For the functions that have the same name in the graph.
Value unary_by_name(Call& c) {
  const auto names = enum_names<UnaryFn>();
  return c.b.unary(static_cast<UnaryFn>(std::ranges::find(names, c.op.name) - names.begin()), c.value());
}

/// An integer has nothing to round.
Value round(Call& c) { return is_float(c.value().dtype()) ? c.b.unary(UnaryFn::round, c.value()) : c.value(); }

/// Sizes stay as they are, under a guard that they are not negative.
bool holds_sizes(Builder& b, Value x) {
  const std::optional<Shape> sizes = known_sizes(x);
  const auto may_be_size = [&](const Dim& size) { return b.prove(less_equal(0, size)) != Truth::no; };
  if (!sizes || !std::ranges::all_of(*sizes, may_be_size)) return false;
  for (const Dim& size : *sizes) b.require(less_equal(0, size), "a size is not negative");
  return true;
}

/// uint32 is held in int64, so it has to be made to wrap around.
template <BinaryFn kFn>
Value binary(Call& c) {
  const Value result = c.b.binary(kFn, c.value(0), c.value(1));
  return c.result_type().element != Element::u32 || holds_sizes(c.b, result) ? result : c.b.cast(result, DType::u32);
}

/// Of bools, they are `and` and `or`.
template <BinaryFn kOfNumbers, BinaryFn kOfBools>
Value extreme(Call& c) {
  return c.b.binary(c.value(0).dtype() == DType::boolean ? kOfBools : kOfNumbers, c.value(0), c.value(1));
}

Value divide(Call& c) {
  const Value x = c.value(0);
  const Value y = c.value(1);
  return is_integer(x.dtype()) ? c.b.trunc_div(x, y) : c.b.div(x, y);
}

Value floor_divide(Call& c) {
  const Value x = c.value(0);
  const Value y = c.value(1);
  return is_integer(x.dtype()) ? c.b.floor_div(x, y) : c.b.floor(c.b.div(x, y));
}

Value gelu(Call& c) {
  constexpr double kSigmoidSlope = 1.702;
  const Value x = c.value();
  if (c.mode() == "sigmoid") return c.b.mul(x, c.b.unary(UnaryFn::sigmoid, c.b.mul(x, kSigmoidSlope)));
  return c.b.unary(c.mode() == "tanh" ? UnaryFn::gelu_tanh : UnaryFn::gelu, x);
}

IntegerLimits limits_of(const ElementTraits& traits) {
  if (traits.bits >= 8) return integer_limits(traits.dtype);
  const int64_t count = int64_t{1} << traits.bits;
  return traits.dtype == DType::i8 ? IntegerLimits{-count / 2, count / 2 - 1} : IntegerLimits{0, count - 1};
}

Value saturated(Builder& b, Value x, const ElementTraits& to) {
  const IntegerLimits limits = limits_of(to);
  const Value wide = is_float(x.dtype()) ? x : b.cast(x, DType::i64);
  return b.min(b.max(wide, limits.lowest), limits.highest);
}

void expect_computable(const ElementTraits& traits) {
  check(!is_float(traits.dtype) || traits.bits >= 16, "{} is only supported for weights", traits.name);
}

/// An integer that does not fit saturates, as it does in Apple's interpreter.
Value cast(Call& c) {
  const ElementTraits& to = traits_of(c.result_type().element);
  expect_computable(to);
  const Value x = c.moved();
  if (!is_integer(to.dtype) || !is_integer(x.dtype())) return c.b.cast(x, Call::dtype_for(to.element));
  const bool is_from_size = c.operand_type(0).element == Element::u32 && to.element == Element::s32;
  const bool fits =
      is_from_size || (to.bits >= 8 && casts_losslessly(x.dtype(), to.dtype)) || (to.bits >= 32 && holds_sizes(c.b, x));
  return fits ? x : saturated(c.b, x, to);
}

/// A scale or an offset: one number, or one for each index of the axis.
Value parameter(Call& c, size_t index, DType dtype) {
  const Value numbers = c.b.cast(c.value(index), dtype);
  const Ints axes = c.integers(4);
  if (numbers.shape().product() == 1) return c.b.reshape(numbers, {});
  check(axes.size() == 1 && numbers.rank() == 1, "only a scale for the whole tensor or for one axis is supported");
  return c.b.along_axis(numbers, wrap_axis(axes[0], c.value().rank()), c.value().rank());
}

compose::Quantization map_of(Call& c) { return {parameter(c, 1, DType::f32), parameter(c, 2, DType::f32)}; }

bool has_offset(Call& c) { return scalar_of(c.value(3)) != 0; }

Value quantize(Call& c) {
  const ElementTraits& to = traits_of(c.result_type().element);
  check(is_integer(to.dtype), "quantizing to {} is not supported", to.name);
  const Value x = c.b.cast(c.value(), DType::f32);
  const int64_t count = int64_t{1} << std::min(to.bits, 32);
  const IntegerLimits limits =
      is_unsigned(to.dtype) ? IntegerLimits{0, count - 1} : IntegerLimits{-count / 2, count / 2 - 1};
  return compose::quantize(c.b, has_offset(c) ? c.b.sub(x, parameter(c, 3, DType::f32)) : x, map_of(c), to.dtype,
                           limits);
}

Value dequantize(Call& c) {
  const Value x = compose::dequantize(c.b, c.value(), map_of(c));
  return has_offset(c) ? c.b.add(x, parameter(c, 3, DType::f32)) : x;
}

Value create_complex(Call& c) {
  const DType dtype = real_dtype(traits_of(c.result_type().element).dtype);
  return c.b.complex(c.b.cast(c.value(0), dtype), c.b.cast(c.value(1), dtype));
}

using enum BinaryFn;

constexpr OpReader kReaders[] = {
    {"abs acos acosh asin asinh atan atanh cos cosh erf exp log rsqrt sigmoid silu sin sinh sqrt tan tanh",
     unary_by_name},
    {"not", unary<UnaryFn::logical_not>},
    {"real_part", unary<UnaryFn::real>},
    {"imaginary_part", unary<UnaryFn::imag>},
    {"relu", [](Call& c) { return is_float(c.value().dtype()) ? c.b.relu(c.value()) : c.b.max(c.value(), 0); }},
    {"round", round},
    {"gelu", gelu},
    {"cast", cast},
    {"add broadcasting_add", binary<add>},
    {"sub broadcasting_sub", binary<sub>},
    {"mul broadcasting_mul", binary<mul>},
    {"pow broadcasting_pow", binary<BinaryFn::pow>},
    {"modulo broadcasting_modulo", binary<BinaryFn::fmod>},
    {"divide broadcasting_divide", divide},
    {"floor_divide broadcasting_floor_divide", floor_divide},
    {"minimum broadcasting_minimum", extreme<BinaryFn::min, bit_and>},
    {"maximum broadcasting_maximum", extreme<BinaryFn::max, bit_or>},
    {"equal broadcasting_equal", binary<BinaryFn::equal>},
    {"not_equal broadcasting_not_equal", binary<BinaryFn::not_equal>},
    {"greater broadcasting_greater", [](Call& c) { return c.b.greater(c.value(0), c.value(1)); }},
    {"logical_and broadcasting_logical_and bitwise_and broadcasting_bitwise_and", binary<bit_and>},
    {"logical_or broadcasting_logical_or bitwise_or broadcasting_bitwise_or", binary<bit_or>},
    {"logical_xor broadcasting_logical_xor bitwise_xor broadcasting_bitwise_xor", binary<bit_xor>},
    {"where broadcasting_where", [](Call& c) { return c.b.select(c.value(0), c.value(1), c.value(2)); }},
    {"create_complex", create_complex},
    {"quantize", quantize},
    {"dequantize", dequantize},
};

}  // namespace

OpFamily elementwise_ops() { return kReaders; }

}  // namespace transom::coreai
