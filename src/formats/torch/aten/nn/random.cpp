// Dropout, and the draws that models make in training, such as those of stochastic depth.

#include <cmath>
#include <numbers>

#include "compose/training.h"
#include "formats/torch/aten/nn/families.h"
#include "formats/torch/aten/nn/layers.h"

namespace transom::torch {
namespace {

enum class Drops : uint8_t { elements, channels };

template <Drops kDrops>
Value keep_mask(Call& c, double share) {
  Shape shape = c.self().shape();
  if (kDrops == Drops::channels && shape.rank() > 2) std::fill(shape.begin() + 2, shape.end(), 1);
  return compose::dropout_mask(c.b, shape, c.b.scalar(DType::f64, share));
}

double share_of(Call& c) { return dropped_share(c.b, c.number("p"), !c.has("train") || c.flag("train")); }

template <Drops kDrops>
Values dropout_and_mask(Call& c) {
  const double share = share_of(c);
  if (share == 0) return {c.self(), c.b.full(DType::boolean, c.self().shape(), 1)};
  const Value mask = keep_mask<kDrops>(c, share);
  return {compose::apply_dropout(c.b, c.self(), mask, c.b.scalar(DType::f64, share)), mask};
}

template <Drops kDrops>
Argument dropout(Call& c) {
  return share_of(c) == 0 ? Argument(c.self_ref()) : Argument(dropout_and_mask<kDrops>(c)[0]);
}

/// Drops to the lower limit of SELU, and then restores the mean and the variance.
template <Drops kDrops>
Argument alpha_dropout(Call& c) {
  constexpr double kLimit = -1.7580993408473766;
  const double share = share_of(c);
  if (share == 0) return c.self_ref();
  const double gain = share == 1 ? 0 : 1 / std::sqrt((kLimit * kLimit * share + 1) * (1 - share));
  return c.b.mul(c.b.sub(c.b.select(keep_mask<kDrops>(c, share), c.self(), kLimit), kLimit * share), gain);
}

/// Serves the ops that take sizes, and those that take a tensor to be like.
Type drawn_type(Call& c) {
  check(compose::is_training(c.b), "its result is random, which only a training step allows; call model.eval() first");
  const Type type = c.has("self") ? c.self_ref().type() : Type{DType::f32, c.sizes("size")};
  check(!is_complex(c.dtype_or(type.dtype)), "complex numbers cannot be drawn");
  return {c.dtype_or(type.dtype), type.shape};
}

Argument uniform(Call& c) {
  const auto [dtype, shape] = drawn_type(c);
  const Value unit = c.b.training()->uniform(shape);
  if (!c.has("to")) return c.b.cast(unit, dtype);
  return c.b.cast(c.b.add(c.b.mul(unit, c.number("to") - c.number("from")), c.number("from")), dtype);
}

/// By the Box-Muller transform.
Argument normal(Call& c) {
  Builder& b = c.b;
  const auto [dtype, shape] = drawn_type(c);
  const Value radius = b.sqrt(b.mul(b.log(b.sub(1, b.training()->uniform(shape))), -2));
  const Value standard = b.mul(radius, b.cos(b.mul(b.training()->uniform(shape), 2 * std::numbers::pi)));
  return b.cast(c.has("std") ? b.add(b.mul(standard, c.number("std")), c.number("mean")) : standard, dtype);
}

Argument bernoulli(Call& c) {
  const auto [dtype, shape] = drawn_type(c);
  const Value chance = c.operand(c.has("p") ? "p" : "self", DType::f32);
  return c.b.cast(c.b.less(c.b.training()->uniform(shape), chance), dtype);
}

constexpr AtenOp kOps[] = {
    {"dropout(input, p, train)", dropout<Drops::elements>},
    {"feature_dropout(input, p, train)", dropout<Drops::channels>},
    {"alpha_dropout(input, p, train)", alpha_dropout<Drops::elements>},
    {"feature_alpha_dropout(input, p, train)", alpha_dropout<Drops::channels>},
    {"native_dropout(input, p, train)", [](Call& c) -> Argument { return dropout_and_mask<Drops::elements>(c); }},
    {"bernoulli(self, p=None, generator=None)", bernoulli},
    {"bernoulli_(self, p=0.5, generator=None)",
     [](Call& c) -> Argument {
       c.self_ref().write(c.b, bernoulli(c).tensor().read(c.b));
       return c.self_ref();
     }},
    {"rand(size, dtype=None)", uniform},
    {"rand_like(self, dtype=None)", uniform},
    {"uniform(self, from=0, to=1, generator=None)", uniform},
    {"randn(size, dtype=None)", normal},
    {"randn_like(self, dtype=None)", normal},
    {"normal_functional(self, mean=0, std=1, generator=None)", normal},
};

}  // namespace

Family random_ops() { return {"Dropout and random draws (random only in a training step)", kOps}; }

}  // namespace transom::torch
