#include "compose/quantization.h"

namespace transom::compose {
namespace {

/// A scale or a zero point, shaped to broadcast against `x`.
Value spread(Builder& b, Value parameter, const Quantization& map, Value x) {
  if (parameter.shape().product() == 1) return b.reshape(parameter, {});
  const int64_t axis = wrap_axis(map.axis, x.rank());
  if (map.block <= 0) return parameter.rank() == 1 ? b.along_axis(parameter, axis, x.rank()) : parameter;

  check(parameter.rank() == x.rank(), "{} cannot describe the blocks of {}", parameter.type(), x.type());
  b.require(equal(parameter.dim(axis), ceil_div(x.dim(axis), map.block)), "each block has one scale");
  return b.gather(parameter, b.floor_div(b.iota(x.dim(axis)), map.block), axis);
}

bool has_whole_blocks(Value x, const Quantization& map) {
  if (map.block <= 0 || map.scale.rank() != x.rank() || map.scale.shape().product() == 1) return false;
  const int64_t axis = wrap_axis(map.axis, x.rank());
  return x.dim(axis) == map.scale.dim(axis) * map.block;
}

DType at_least_single(DType dtype) { return dtype == DType::f64 ? dtype : DType::f32; }

}  // namespace

Value centered(Builder& b, Value integers, const Quantization& map, DType dtype) {
  const Value x = b.cast(integers, dtype);
  if (!map.zero_point || scalar_of(map.zero_point) == 0) return x;
  return b.sub(x, spread(b, b.cast(map.zero_point, dtype), map, x));
}

Value dequantize(Builder& b, Value integers, const Quantization& map) {
  if (has_whole_blocks(integers, map)) {
    // Each block gets an axis of its own, so that its scale broadcasts and is not repeated.
    const int64_t axis = wrap_axis(map.axis, integers.rank());
    const auto per_block = [&](Value x) { return x && x.shape().product() != 1 ? b.unsqueeze(x, axis + 1) : x; };
    const Value blocks = b.reshape(integers, integers.shape().spliced(axis, 1, {map.scale.dim(axis), map.block}));
    return b.reshape(dequantize(b, blocks, {per_block(map.scale), per_block(map.zero_point)}), integers.shape());
  }
  const DType dtype = at_least_single(map.scale.dtype());
  const Value scale = spread(b, b.cast(map.scale, dtype), map, integers);
  return b.cast(b.mul(centered(b, integers, map, dtype), scale), map.scale.dtype());
}

Value quantize(Builder& b, Value x, const Quantization& map, DType dtype, IntegerLimits limits) {
  const Value steps = b.div(b.cast(x, map.scale.dtype()), spread(b, map.scale, map, x));
  Value level = b.unary(UnaryFn::round, b.cast(steps, at_least_single(steps.dtype())));
  if (map.zero_point) level = b.add(level, spread(b, b.cast(map.zero_point, level.dtype()), map, x));
  const Activation saturate{ActivationFn::clamp, static_cast<double>(limits.lowest),
                            static_cast<double>(limits.highest)};
  return b.cast(b.build(saturate, {level}), dtype);
}

Quantization fit_to_bytes(Builder& b, Value x) {
  const IntegerLimits limits = integer_limits(DType::u8);
  const auto extreme = [&](ReduceFn fn) { return b.reshape(b.reduce(fn, x, axis_range(0, x.rank())), {}); };
  const Value lowest = b.min(extreme(ReduceFn::min), 0);
  const Value span = b.sub(b.max(extreme(ReduceFn::max), 0), lowest);
  const Value scale = b.select(b.equal(span, 0), 1, b.div(span, limits.highest));
  return {scale, quantize(b, b.neg(lowest), {scale}, DType::u8, limits)};
}

}  // namespace transom::compose
