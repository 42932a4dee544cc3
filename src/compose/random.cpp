#include "compose/random.h"

#include <limits>
#include <numbers>

#include "compose/training.h"

namespace transom::compose {
namespace {

/// A uniform number has 24 bits, and a runtime may round one up to 1. This factor keeps its products below the other.
constexpr double kBelowOne = 1 - 0x1p-22;
/// With more, the 24 bits would favour some integers by over 6%.
constexpr int64_t kMostIntegers = 1 << 20;
/// Each fails with a chance below 5%, and so all with less than one in ten million.
constexpr int64_t kGammaCandidates = 6;

}  // namespace

Draws::Draws(Builder& b, int64_t seed)
    : b_(b), seed_(seed < 0 ? Random::kNoSeed : seed % std::numeric_limits<int32_t>::max()) {}

Value Draws::uniform(const Shape& shape) const {
  if (is_training(b_)) return b_.training()->uniform(shape);
  return b_.build(Random{Distribution::uniform, shape, b_.new_stream(), seed_}, {});
}

Value Draws::uniform(const Shape& shape, const Operand& low, const Operand& high) const {
  const Value start = b_.scalar(DType::f32, low);
  const Value span = b_.sub(b_.scalar(DType::f32, high), start);
  return b_.add(b_.mul(uniform(shape), span), start);
}

Value Draws::normal(const Shape& shape) const {
  if (!is_training(b_)) return b_.build(Random{Distribution::normal, shape, b_.new_stream(), seed_}, {});
  // The Box-Muller transform.
  const Value radius = b_.sqrt(b_.mul(b_.log(b_.sub(1, uniform(shape))), -2));
  return b_.mul(radius, b_.cos(b_.mul(uniform(shape), 2 * std::numbers::pi)));
}

Value Draws::normal(const Shape& shape, const Operand& mean, const Operand& deviation) const {
  return b_.add(b_.mul(normal(shape), deviation), mean);
}

Value Draws::bernoulli(const Shape& shape, const Operand& chance) const {
  return b_.less(b_.mul(uniform(shape), kBelowOne), chance);
}

Value Draws::exponential(const Shape& shape) const {
  return b_.neg(b_.log(b_.max(b_.mul(uniform(shape), kBelowOne), 0x1p-25)));
}

// Marsaglia and Tsang's method, for a concentration that is larger by one. Of several candidates the first is taken
// that passes their test.
Value Draws::gamma(Value concentration) const {
  const Value alpha = b_.cast(detach(b_, concentration), DType::f32);
  const Shape shape = alpha.shape().spliced(0, 0, {kGammaCandidates});
  const Value d = b_.add(alpha, 2.0 / 3);
  const Value x = normal(shape);
  const Value root = b_.max(b_.add(b_.div(x, b_.sqrt(b_.mul(d, 9))), 1), 0x1p-20);
  const Value cube = b_.mul(root, b_.mul(root, root));
  const Value bound = b_.add(b_.mul(b_.mul(x, x), 0.5), b_.mul(d, b_.add(b_.sub(1, cube), b_.log(cube))));
  const Value passes = b_.less(b_.neg(exponential(shape)), bound);
  const Value chosen = b_.build(GatherAlong{0}, {cube, b_.build(ArgExtreme{0, true}, {passes})});
  const Value shrinkage = b_.exp(b_.neg(b_.div(exponential(alpha.shape()), alpha)));
  return b_.max(b_.mul(b_.mul(b_.squeeze(chosen, {0}), d), shrinkage), std::numeric_limits<float>::min());
}

Value Draws::integers(const Shape& shape, const Dim& low, const Dim& high) const {
  const Dim span = high - low;
  b_.require(less(0, span), "there is an integer to draw");
  check(span.range().lowest <= kMostIntegers,
        "a random integer can have at most {} values, not {}; draw two, and combine them", kMostIntegers, span);
  b_.require(less_equal(span, kMostIntegers), "a random integer has few enough values");
  return b_.add(b_.cast(b_.floor(b_.mul(b_.mul(uniform(shape), kBelowOne), span)), DType::i64), low);
}

Value Draws::permutation(const Dim& count) const { return b_.build(ArgSort{0, false, count}, {uniform({count})}); }

Value Draws::classes(Value weights, const Dim& count) const {
  check(weights.rank() > 0, "the weights of the classes need an axis");
  const int64_t last = weights.rank() - 1;
  const Value sums = b_.build(CumSum{last}, {b_.cast(detach(b_, weights), DType::f32)});
  const Value total = b_.slice(sums, last, sums.dim(last) - 1, 1);
  const Value marks = b_.mul(b_.mul(uniform(weights.shape().with(last, count)), kBelowOne), total);
  // The class is the first whose sum is above the mark.
  const Value is_above = b_.less(b_.unsqueeze(marks, last + 1), b_.unsqueeze(sums, last));
  return b_.squeeze(b_.build(ArgExtreme{last + 1, true}, {is_above}), {last + 1});
}

Value Draws::distinct_classes(Value weights, const Dim& count) const {
  check(weights.rank() > 0, "the weights of the classes need an axis");
  b_.require(less_equal(count, weights.dim(-1)), "there are as many classes as are drawn");
  // Each class arrives after an exponential time, at the rate of its weight.
  const Value speeds = b_.div(b_.cast(detach(b_, weights), DType::f32), exponential(weights.shape()));
  return b_.build(ArgSort{weights.rank() - 1, true, count}, {speeds});
}

}  // namespace transom::compose
