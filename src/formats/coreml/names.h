#pragma once

#include <span>
#include <string_view>

#include "ir/ops/elementwise.h"

// MIL's names for the ops and modes that map one to one.
namespace transom::coreml {

struct UnaryName {
  UnaryFn fn;
  std::string_view name;
};

/// Not `round`, whose ties depend on the backend, or `softplus`, which fails on the Neural Engine.
constexpr UnaryName kUnaryNames[] = {
    {UnaryFn::abs, "abs"},
    {UnaryFn::sign, "sign"},
    {UnaryFn::floor, "floor"},
    {UnaryFn::ceil, "ceil"},
    {UnaryFn::sqrt, "sqrt"},
    {UnaryFn::rsqrt, "rsqrt"},
    {UnaryFn::exp, "exp"},
    {UnaryFn::log, "log"},
    {UnaryFn::sin, "sin"},
    {UnaryFn::cos, "cos"},
    {UnaryFn::tan, "tan"},
    {UnaryFn::asin, "asin"},
    {UnaryFn::acos, "acos"},
    {UnaryFn::atan, "atan"},
    {UnaryFn::sinh, "sinh"},
    {UnaryFn::cosh, "cosh"},
    {UnaryFn::tanh, "tanh"},
    {UnaryFn::atanh, "atanh"},
    {UnaryFn::erf, "erf"},
    {UnaryFn::relu, "relu"},
    {UnaryFn::silu, "silu"},
    {UnaryFn::gelu, "gelu"},
    {UnaryFn::gelu_tanh, "gelu"},
    {UnaryFn::sigmoid, "sigmoid"},
    {UnaryFn::logical_not, "logical_not"},
};

struct BinaryName {
  BinaryFn fn;
  std::string_view name;
};

/// Not `mod`, whose sign depends on the backend.
constexpr BinaryName kBinaryNames[] = {
    {BinaryFn::add, "add"},
    {BinaryFn::sub, "sub"},
    {BinaryFn::mul, "mul"},
    {BinaryFn::div, "real_div"},
    {BinaryFn::floor_div, "floor_div"},
    {BinaryFn::pow, "pow"},
    {BinaryFn::min, "minimum"},
    {BinaryFn::max, "maximum"},
    {BinaryFn::equal, "equal"},
    {BinaryFn::not_equal, "not_equal"},
    {BinaryFn::less, "less"},
    {BinaryFn::less_equal, "less_equal"},
    {BinaryFn::bit_and, "logical_and"},
    {BinaryFn::bit_or, "logical_or"},
    {BinaryFn::bit_xor, "logical_xor"},
};

/// In the order of `ActivationFn`. The other modes are spelled as in our own text form.
constexpr std::string_view kActivationNames[] = {"clip", "leaky_relu", "elu", "sigmoid_hard"};

constexpr std::pair<std::string_view, DType> kCastNames[] = {
    {"fp32", DType::f32}, {"fp16", DType::f16}, {"int32", DType::i32}, {"bool", DType::boolean}};

}  // namespace transom::coreml
