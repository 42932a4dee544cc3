#include <algorithm>

#include "formats/coreml/common/activations.h"
#include "formats/coreml/names.h"
#include "formats/coreml/program/read/families.h"

namespace transom::coreml::mil {
namespace {

Value unary(MilCall& c) {
  const UnaryFn fn = std::ranges::find(kUnaryNames, c.type(), &UnaryName::name)->fn;
  const bool rounds = fn == UnaryFn::floor || fn == UnaryFn::ceil;
  return rounds && is_integer(c.x().dtype()) ? c.x() : c.b.unary(fn, c.x());
}

Value binary(MilCall& c) {
  return c.b.binary(std::ranges::find(kBinaryNames, c.type(), &BinaryName::name)->fn, c.x(), c.value("y"));
}

Value plus_epsilon(MilCall& c, double usual) { return affine(c.b, c.x(), 1, c.number("epsilon", usual)); }

Value activation(MilCall& c, ActivationFn fn, double beta) {
  return c.b.build(Activation{fn, c.number("alpha"), beta}, {c.x()});
}

Value per_channel(MilCall& c, std::string_view parameter) {
  return c.b.along_axis(c.like_x(parameter), wrap_axis(1, c.x().rank()), c.x().rank());
}

/// The 16-bit integers are held in int32, in which sizes stay symbolic. So a cast to them has to wrap by itself.
Value to_16_bits(Builder& b, Value x, int64_t lowest) {
  constexpr int64_t kCount = 1 << 16;
  const auto fits = [&](const Dim& size) {
    return size.range().lowest >= lowest && size.range().highest < lowest + kCount;
  };
  x = b.cast(x, DType::i32);
  const std::optional<Shape> sizes = sizes_of(x);
  return sizes && std::ranges::all_of(*sizes, fits) ? x : b.add(b.mod(b.sub(x, lowest), kCount), lowest);
}

Value cast(MilCall& c) {
  constexpr DType kTypes[] = {DType::f32, DType::f16, DType::i32, DType::boolean, DType::i8, DType::u8};
  const size_t chosen = c.choice("dtype", {"fp32", "fp16", "int32", "bool", "int8", "uint8", "int16", "uint16"});
  if (chosen < std::size(kTypes)) return c.b.cast(c.x(), kTypes[chosen]);
  return to_16_bits(c.b, c.x(), chosen == std::size(kTypes) ? integer_limits(DType::i16).lowest : 0);
}

constexpr OpReader kReaders[] = {
    {"abs sign floor ceil sqrt exp sin cos tan asin acos atan sinh cosh tanh atanh erf relu silu sigmoid logical_not",
     unary},
    {"log", [](MilCall& c) { return c.b.log(plus_epsilon(c, 1e-45)); }},
    {"rsqrt", [](MilCall& c) { return c.b.unary(UnaryFn::rsqrt, plus_epsilon(c, 1e-12)); }},
    {"inverse", [](MilCall& c) { return c.b.div(1, plus_epsilon(c, 1e-4)); }},
    {"round", [](MilCall& c) { return is_float(c.x().dtype()) ? c.b.unary(UnaryFn::round, c.x()) : c.x(); }},
    {"square", [](MilCall& c) { return c.b.mul(c.x(), c.x()); }},
    {"exp2", [](MilCall& c) { return c.b.pow(2, c.x()); }},
    {"threshold", [](MilCall& c) { return c.b.max(c.x(), c.value("alpha")); }},
    {"cast", cast},

    {"add sub mul pow minimum maximum equal not_equal less less_equal logical_and logical_or logical_xor", binary},
    {"greater", [](MilCall& c) { return c.b.less(c.value("y"), c.x()); }},
    {"greater_equal", [](MilCall& c) { return c.b.less_equal(c.value("y"), c.x()); }},
    {"floor_div", [](MilCall& c) { return floor_quotient(c.b, c.x(), c.value("y")); }},
    {"real_div", [](MilCall& c) { return is_float(c.x().dtype()) ? binary(c) : c.b.trunc_div(c.x(), c.value("y")); }},
    // Devices were seen to follow C here, although Apple's constant folding follows Python.
    {"mod", [](MilCall& c) { return c.b.binary(BinaryFn::fmod, c.x(), c.value("y")); }},
    {"select", [](MilCall& c) { return c.b.select(c.value("cond"), c.value("a"), c.value("b")); }},

    {"clip", [](MilCall& c) { return activation(c, ActivationFn::clamp, c.number("beta")); }},
    {"leaky_relu", [](MilCall& c) { return activation(c, ActivationFn::leaky_relu, 0); }},
    {"elu", [](MilCall& c) { return activation(c, ActivationFn::elu, 0); }},
    {"sigmoid_hard", [](MilCall& c) { return activation(c, ActivationFn::hard_sigmoid, c.number("beta")); }},
    {"relu6",
     [](MilCall& c) {
       return c.b.build(Activation{ActivationFn::clamp, 0, 6}, {c.x()});
     }},
    {"gelu",
     [](MilCall& c) {
       const size_t mode = c.choice("mode", {"EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION"});
       return gelu(c.b, c.x(), static_cast<GeluMode>(mode));
     }},
    {"linear_activation", [](MilCall& c) { return affine(c.b, c.x(), c.number("alpha"), c.number("beta", 0)); }},
    {"scaled_tanh", [](MilCall& c) { return compose::scaled_tanh(c.b, c.x(), c.number("alpha"), c.number("beta")); }},
    {"clamped_relu", [](MilCall& c) { return clamped_relu(c.b, c.x(), c.number("alpha"), c.number("beta")); }},
    {"thresholded_relu", [](MilCall& c) { return thresholded_relu(c.b, c.x(), c.number("alpha")); }},
    {"softsign", [](MilCall& c) { return compose::softsign(c.b, c.x()); }},
    {"softplus", [](MilCall& c) { return c.b.unary(UnaryFn::softplus, c.x()); }},
    {"prelu", [](MilCall& c) { return compose::prelu(c.b, c.x(), per_channel(c, "alpha")); }},
    {"softplus_parametric",
     [](MilCall& c) { return parametric_softplus(c.b, c.x(), per_channel(c, "alpha"), per_channel(c, "beta")); }},
};

}  // namespace

OpFamily elementwise_ops() { return kReaders; }

}  // namespace transom::coreml::mil
