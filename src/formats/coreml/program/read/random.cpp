// Ops that draw random numbers.

#include "compose/random.h"

#include "formats/coreml/program/read/families.h"

namespace transom::coreml::mil {
namespace {

compose::Draws draws_of(MilCall& c) { return compose::Draws(c.b, c.integer("seed", Random::kNoSeed)); }

/// A result has the type of the op's parameters.
Value typed_like(MilCall& c, std::string_view parameter, Value drawn) {
  return c.b.cast(drawn, c.has(parameter) ? c.value(parameter).dtype() : DType::f32);
}

Value normal(MilCall& c) {
  return typed_like(c, "mean",
                    draws_of(c).normal(c.sizes("shape", kAnySize), c.number("mean", 0), c.number("stddev", 1)));
}

Value uniform(MilCall& c) {
  return typed_like(c, "low", draws_of(c).uniform(c.sizes("shape", kAnySize), c.number("low", 0), c.number("high", 1)));
}

Value bernoulli(MilCall& c) {
  return typed_like(c, "prob", draws_of(c).bernoulli(c.sizes("shape", kAnySize), c.number("prob", 0.5)));
}

Value categorical(MilCall& c) {
  Value chances = c.b.cast(c.x(), DType::f32);
  if (c.choice("mode", {"logits", "probs"}) == 0) chances = c.b.build(Softmax{chances.rank() - 1}, {chances});
  return typed_like(c, "x", draws_of(c).classes(chances, c.integer("size", 1)));
}

constexpr OpReader kReaders[] = {
    {"random_normal", normal},
    {"random_uniform", uniform},
    {"random_bernoulli", bernoulli},
    {"random_categorical", categorical},
};

}  // namespace

OpFamily random_ops() { return kReaders; }

}  // namespace transom::coreml::mil
