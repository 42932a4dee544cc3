// Dropout and random draws.

#include "compose/random.h"

#include <cmath>

#include "compose/training.h"
#include "formats/torch/aten/nn/families.h"
#include "formats/torch/aten/nn/layers.h"

namespace transom::torch {
namespace {

using compose::Draws;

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
Type drawn_type(Call& c, DType usual = DType::f32) {
  const Type type = c.has("self") ? c.self_ref().type() : Type{usual, c.sizes("size")};
  return {c.dtype_or(type.dtype), type.shape};
}

/// A complex number is drawn as its two parts, which are then multiplied by `gain`.
Value drawn(Call& c, double gain, FunctionRef<Value(const Shape&)> draw) {
  Builder& b = c.b;
  const auto [dtype, shape] = drawn_type(c);
  if (!is_complex(dtype)) return b.cast(draw(shape), dtype);
  check(!c.has("mean") || c.number("mean") == 0, "complex numbers can only be drawn around zero");
  const Value parts = b.cast(b.mul(draw(shape.followed_by({2})), gain), real_dtype(dtype));
  return b.complex(b.pick(parts, shape.rank(), 0), b.pick(parts, shape.rank(), 1));
}

Argument uniform(Call& c) {
  return drawn(c, 1, [&](const Shape& shape) {
    return c.has("to") ? Draws(c.b).uniform(shape, c.number("from"), c.number("to")) : Draws(c.b).uniform(shape);
  });
}

Value normal_like(Call& c, const Shape& shape) {
  if (!c.has("std")) return Draws(c.b).normal(shape);
  const Value mean = c.operand("mean", DType::f32);
  return Draws(c.b).normal(shape, mean, c.operand("std", DType::f32));
}

Argument normal(Call& c) {
  return drawn(c, std::sqrt(0.5), [&](const Shape& shape) { return normal_like(c, shape); });
}

/// The shape is that of the mean and the deviation, which get no gradient.
Argument normal_around(Call& c) {
  const Shape shape = c.b.broadcast(c.operand("mean", DType::f32).shape(), c.operand("std", DType::f32).shape());
  return compose::detach(c.b, c.b.cast(normal_like(c, shape), c[c["mean"].is_tensor() ? "mean" : "std"].dtype()));
}

Argument log_normal(Call& c) { return c.b.cast(c.b.exp(normal_like(c, c.self().shape())), c.self().dtype()); }

Argument exponential(Call& c) {
  return c.b.cast(c.b.div(Draws(c.b).exponential(c.self().shape()), c.number("lambd")), c.self().dtype());
}

Argument cauchy(Call& c) {
  const Value slope = c.b.unary(UnaryFn::tan, Draws(c.b).uniform(c.self().shape(), -1.5707963, 1.5707963));
  return c.b.cast(c.b.add(c.b.mul(slope, c.number("sigma")), c.number("median")), c.self().dtype());
}

Argument geometric(Call& c) {
  const Value rounds = c.b.div(Draws(c.b).exponential(c.self().shape()), -std::log1p(-c.number("p")));
  return c.b.cast(c.b.unary(UnaryFn::ceil, rounds), c.self().dtype());
}

Value gammas(Call& c) {
  check(!compose::is_training(c.b), "it cannot be trained through; draw the numbers outside the model");
  return Draws(c.b).gamma(c.self());
}

Argument dirichlet(Call& c) {
  const Value parts = gammas(c);
  return c.b.cast(c.b.div(parts, c.b.reduce(ReduceFn::sum, parts, {parts.rank() - 1})), c.self().dtype());
}

Argument bernoulli(Call& c) {
  const auto [dtype, shape] = drawn_type(c);
  return c.b.cast(Draws(c.b).bernoulli(shape, c.operand(c.has("p") ? "p" : "self", DType::f32)), dtype);
}

Argument integers(Call& c) {
  const auto [dtype, shape] = drawn_type(c, DType::i64);
  const Dim low = c.has("low") ? c.size("low") : c.has("from") ? c.size("from") : 0;
  return c.b.cast(Draws(c.b).integers(shape, low, c.size(c.has("high") ? "high" : "to")), dtype);
}

Argument multinomial(Call& c) {
  const Dim count = c.size("num_samples");
  const Draws draws(c.b);
  return c.flag("replacement") || count == 1 ? draws.classes(c.self(), count) : draws.distinct_classes(c.self(), count);
}

/// For the ops whose functional form has another name, or other defaults.
template <Argument (*kDraw)(Call&)>
Argument in_place(Call& c) {
  c.self_ref().write(c.b, kDraw(c).tensor().read(c.b));
  return c.self_ref();
}

constexpr AtenOp kOps[] = {
    {"dropout(input, p, train)", dropout<Drops::elements>},
    {"feature_dropout(input, p, train)", dropout<Drops::channels>},
    {"alpha_dropout(input, p, train)", alpha_dropout<Drops::elements>},
    {"feature_alpha_dropout(input, p, train)", alpha_dropout<Drops::channels>},
    {"native_dropout(input, p, train)", [](Call& c) -> Argument { return dropout_and_mask<Drops::elements>(c); }},
    {"bernoulli(self, p=None, generator=None)", bernoulli},
    {"bernoulli_(self, p=0.5, generator=None)", in_place<bernoulli>},
    {"rand(size, dtype=None)", uniform},
    {"rand_like(self, dtype=None)", uniform},
    {"uniform(self, from=0, to=1, generator=None)", uniform},
    {"randn(size, dtype=None)", normal},
    {"randn_like(self, dtype=None)", normal},
    {"normal(mean:number, std:number, size:ints, dtype=None, generator=None)", normal},
    {"normal(mean, std=1, generator=None)", normal_around},
    {"normal_functional(self, mean=0, std=1, generator=None)", normal},
    {"normal_(self, mean=0, std=1, generator=None)", in_place<normal>},
    {"log_normal(self, mean=1, std=2, generator=None)", log_normal},
    {"exponential(self, lambd=1, generator=None)", exponential},
    {"cauchy(self, median=0, sigma=1, generator=None)", cauchy},
    {"geometric(self, p, generator=None)", geometric},
    {"_standard_gamma(self, generator=None)",
     [](Call& c) -> Argument { return c.b.cast(gammas(c), c.self().dtype()); }},
    {"_sample_dirichlet(self, generator=None)", dirichlet},
    {"randint(high:number, size:list, dtype=None)", integers},
    {"randint(low, high, size, dtype=None)", integers},
    {"randint_like(self, low, high, dtype=None)", integers},
    {"randint_like(self, high, dtype=None)", integers},
    {"random(self, from, to, generator=None)", integers},
    {"random(self, to, generator=None)", integers},
    {"randperm(n, dtype=None)",
     [](Call& c) -> Argument { return c.b.cast(Draws(c.b).permutation(c.size("n")), c.dtype_or(DType::i64)); }},
    {"multinomial(self, num_samples, replacement=False, generator=None)", multinomial},
};

}  // namespace

Family random_ops() { return {"Dropout and random draws", kOps}; }

}  // namespace transom::torch
