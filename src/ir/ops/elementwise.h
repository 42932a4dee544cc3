#pragma once

#include "ir/graph.h"
#include "ir/ops/functions.h"

// Operands broadcast, and share a dtype: promotion is the reader's job.
namespace transom {

/// `round` goes to the even neighbour on a tie.
struct Unary {
  UnaryFn fn = UnaryFn::neg;
  TRANSOM_OP("*", fn);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// `floor_div` and `mod` are Python's; `fmod` is C's. `min` and `max` propagate NaN.
struct Binary {
  BinaryFn fn = BinaryFn::add;
  TRANSOM_OP("*", fn);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// (condition, if true, if false)
struct Select {
  TRANSOM_OP("select");
};

/// Floats truncate, integers wrap, complex numbers lose their imaginary part.
struct Cast {
  DType dtype = DType::f32;
  TRANSOM_OP("cast", dtype);
};

enum class ActivationFn : uint8_t {
  clamp,         ///< to [alpha, beta]
  leaky_relu,    ///< alpha x below zero
  elu,           ///< alpha (exp(x) - 1) below zero
  hard_sigmoid,  ///< alpha x + beta, clamped to [0, 1]
};

/// A function of floats with fixed parameters.
struct Activation {
  ActivationFn fn = ActivationFn::clamp;
  double alpha = 0;
  double beta = 0;
  TRANSOM_OP("*", fn, alpha, beta);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

template <>
std::span<const std::string_view> enum_names<UnaryFn>();
template <>
std::span<const std::string_view> enum_names<BinaryFn>();
template <>
std::span<const std::string_view> enum_names<ActivationFn>();

}  // namespace transom
