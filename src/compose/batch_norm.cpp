#include "compose/batch_norm.h"

#include "compose/training.h"
#include "ir/ops/training.h"

namespace transom::compose {
namespace {

DType statistics_dtype(Value x, const BatchNormLayer& layer) {
  const bool is_double = x.dtype() == DType::f64 || (layer.running_mean && layer.running_mean.dtype() == DType::f64);
  return is_double ? DType::f64 : DType::f32;
}

/// `usual`, unless the batch has no elements.
Value unless_empty(Builder& b, const Dim& count, Value usual, const Operand& otherwise) {
  if (b.proves(less(0, count))) return usual;
  return b.select(b.equal(b.scalar(DType::i64, count), 0), otherwise, usual);
}

Value blended(Builder& b, const BatchNormLayer& layer, Value running, Value seen, const Dim& count) {
  const Value given = b.cast(layer.momentum, seen.dtype());
  const Value rest = b.cast(b.sub(1, layer.momentum), seen.dtype());
  const bool keeps = layer.momentum_of == MomentumOf::running;
  const Value blend = b.add(b.mul(b.cast(running, seen.dtype()), keeps ? given : rest),
                            b.mul(b.reshape(seen, running.shape()), keeps ? rest : given));
  return detach(b, unless_empty(b, count, b.cast(blend, running.dtype()), running));
}

}  // namespace

BatchNormResults batch_norm_in_training(Builder& b, Value x, const BatchNormLayer& layer) {
  check(x.rank() >= 2, "needs a batch and channels, got {}", x.type());
  const DType dtype = statistics_dtype(x, layer);
  const Value wide = b.cast(x, dtype);
  const auto vector = [&](Value per_channel) { return b.flatten(b.cast(per_channel, dtype)); };
  const auto normalized = [&](Value mean, Value variance) -> BatchNormResults {
    const Value y = b.build(BatchNorm{layer.epsilon}, {wide, mean, variance, vector(layer.scale), vector(layer.shift)});
    return {b.cast(y, x.dtype()), layer.running_mean, layer.running_variance, mean, variance};
  };
  if (layer.running_mean && is_evaluating(b))
    return normalized(vector(layer.running_mean), vector(layer.running_variance));

  const Dim count = x.shape().without(1).product();
  const Values seen = b.build_node(BatchMoments{}, {wide});
  BatchNormResults results = normalized(unless_empty(b, count, seen[0], 0), unless_empty(b, count, seen[1], 0));
  if (!layer.running_mean) return results;
  const Value variance = layer.is_unbiased ? b.div(b.mul(seen[1], count), max(count - 1, 1)) : seen[1];
  results.running_mean = blended(b, layer, layer.running_mean, seen[0], count);
  results.running_variance = blended(b, layer, layer.running_variance, variance, count);
  return results;
}

}  // namespace transom::compose
