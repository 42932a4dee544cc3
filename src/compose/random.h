#pragma once

#include "ir/builder.h"

namespace transom::compose {

/// Random numbers, each made from one uniform or normal number of the graph. Floats are float32, and integers int64.
/// `python/transom/_torch/draws.py` has the same formulas, so that PyTorch can be verified with the same draws.
/// In a training step the numbers follow from the session's seed.
class Draws {
 public:
  /// A negative seed is none.
  explicit Draws(Builder& b, int64_t seed = Random::kNoSeed);

  Value uniform(const Shape& shape) const;
  Value uniform(const Shape& shape, const Operand& low, const Operand& high) const;
  Value normal(const Shape& shape) const;
  Value normal(const Shape& shape, const Operand& mean, const Operand& deviation) const;
  /// Bools that are true with this chance.
  Value bernoulli(const Shape& shape, const Operand& chance) const;
  /// With a rate of one, and never zero or infinite.
  Value exponential(const Shape& shape) const;
  /// Of the gamma distribution with these shape parameters, and a rate of one.
  Value gamma(Value concentration) const;
  /// From `low` up to `high`, without that.
  Value integers(const Shape& shape, const Dim& low, const Dim& high) const;
  Value permutation(const Dim& count) const;
  /// For each row of weights, which are the last axis, `count` positions that are drawn in proportion to them.
  Value classes(Value weights, const Dim& count) const;
  /// The same, with no position twice.
  Value distinct_classes(Value weights, const Dim& count) const;

 private:
  Builder& b_;
  int64_t seed_;
};

}  // namespace transom::compose
