// Formats spell a quantized model as integers that flow between its layers. The graph has floats there, which are
// rounded by a `FakeQuantize`, and weights that are encoded constants. `quantize` builds plain arithmetic, which is
// right wherever the integers go. `dequantize` knows that arithmetic when it meets it, and skips the integers.

#include "compose/quantization.h"

#include <algorithm>
#include <cmath>

#include "tensor/cast.h"
#include "tensor/strided.h"
#include "weights/encoded_tensor.h"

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

Value operand(Value x, size_t index = 0) { return x.node().inputs[index]; }
bool is_binary(Value x, BinaryFn fn) { return x.node().op == Binary{fn}; }

Value through_casts(Value x) {
  while (x.produced_by<Cast>() != nullptr) x = operand(x);
  return x;
}

/// A constant, also behind the casts and reshapes that a reader has not folded.
std::optional<Tensor> known_tensor(Value x) {
  if (const Tensor* tensor = constant_of(x)) return *tensor;
  if (x.produced_by<Cast>() == nullptr && x.produced_by<Reshape>() == nullptr) return std::nullopt;
  const std::optional<Tensor> source = known_tensor(operand(x));
  return source ? std::optional(cast(*source, x.dtype()).reshaped(x.shape().values())) : std::nullopt;
}

bool lies_within(double number, IntegerLimits limits) {
  return number >= static_cast<double>(limits.lowest) && number <= static_cast<double>(limits.highest) &&
         number == std::floor(number);
}

/// Absent unless the map is two known numbers, and the limits lie within a byte's.
Value rounded_to_bytes(Builder& b, Value x, const Quantization& map, double lowest, double highest) {
  const std::optional<double> scale = known_number(map.scale);
  const std::optional<double> zero = known_number(map.zero_point);
  const bool is_signed = lowest < 0;
  const IntegerLimits bytes = integer_limits(is_signed ? DType::i8 : DType::u8);
  if (!scale || !zero || !(*scale > 0) || std::isinf(*scale) || !lies_within(*zero, bytes) ||
      !lies_within(lowest, bytes) || !lies_within(highest, bytes))
    return {};
  if (highest - lowest < 255)
    x = b.build(Activation{ActivationFn::clamp, (lowest - *zero) * *scale, (highest - *zero) * *scale}, {x});
  return b.build(FakeQuantize{*scale, static_cast<int64_t>(*zero), is_signed}, {x});
}

/// The parts of what `quantize` builds.
struct QuantizedValue {
  Value x;
  Quantization map;
  Activation limits;
};

std::optional<QuantizedValue> as_quantized(Value integers) {
  const Value level = through_casts(integers);
  const auto* limits = level.produced_by<Activation>();
  if (level == integers || limits == nullptr || limits->fn != ActivationFn::clamp) return std::nullopt;
  for (Value step = integers; step != level; step = operand(step)) {
    const bool keeps = !is_integer(step.dtype()) || (lies_within(limits->alpha, integer_limits(step.dtype())) &&
                                                     lies_within(limits->beta, integer_limits(step.dtype())));
    if (!keeps || step.dtype() == DType::boolean) return std::nullopt;
  }
  const bool is_shifted = is_binary(operand(level), BinaryFn::add);
  const Value whole = is_shifted ? operand(operand(level)) : operand(level);
  if (whole.node().op != Unary{UnaryFn::round} || !is_binary(operand(whole), BinaryFn::div)) return std::nullopt;
  const Value steps = operand(whole);
  if (operand(steps).shape() != level.shape()) return std::nullopt;
  return QuantizedValue{
      operand(steps), {operand(steps, 1), is_shifted ? operand(operand(level), 1) : Value()}, *limits};
}

/// Absent unless all is constant, and the integers are bytes in whole blocks.
Value encoded_weight(Builder& b, Value integers, const Quantization& map) {
  const std::optional<Tensor> data = integers.rank() >= 2 ? known_tensor(integers) : std::nullopt;
  const std::optional<Tensor> scale = known_tensor(map.scale);
  const std::optional<Tensor> zero = map.zero_point ? known_tensor(map.zero_point) : tensor_of(DType::u8, {}, {0});
  if (!data || !scale || !zero || data->size() == 0 || (data->dtype() != DType::u8 && data->dtype() != DType::i8))
    return {};
  const auto is_byte = [&](double number) { return lies_within(number, integer_limits(data->dtype())); };
  if (scale->dtype() == DType::f64 || !std::ranges::all_of(to_doubles(*zero), is_byte)) return {};
  Ints counts(data->rank(), 1);
  if (scale->size() > 1 && scale->rank() == 1) {
    counts[wrap_axis(map.axis, data->rank())] = scale->size();
  } else if (scale->size() > 1) {
    counts = scale->shape();
  }
  for (int64_t axis = 0; axis < std::min<int64_t>(std::ssize(counts), data->rank()); ++axis) {
    const bool is_blocked = map.block > 0 && scale->size() > 1 && axis == wrap_axis(map.axis, data->rank());
    if (counts[axis] * (is_blocked ? map.block : 1) != data->shape()[axis] && (is_blocked || counts[axis] != 1))
      return {};
  }
  if (std::ssize(counts) != data->rank() || element_count(counts) != scale->size()) return {};
  if (zero->size() != 1 && zero->size() != scale->size()) return {};
  const Tensor zeros =
      zero->size() == 1 ? gather_strided(*zero, counts, {0, Ints(counts.size(), 0)}) : zero->reshaped(counts);
  return b.constant(compression::encoded_tensor(
      compression::Quantized{8, *data, scale->reshaped(counts), cast(zeros, data->dtype())}));
}

/// The floats that the integers stand for, if they can be had without the integers. Otherwise an absent value.
Value without_integers(Builder& b, Value integers, const Quantization& map, int depth_left = 8) {
  if (const Value weight = encoded_weight(b, integers, map)) return weight;
  const std::optional<double> scale = known_number(map.scale);
  const std::optional<double> zero = known_number(map.zero_point);
  if (!scale || !zero || !(*scale > 0) || depth_left == 0) return {};
  if (const std::optional<QuantizedValue> source = as_quantized(integers)) {
    if (known_number(source->map.scale) != scale || known_number(source->map.zero_point) != zero) return {};
    const Value rounded = rounded_to_bytes(b, source->x, map, source->limits.alpha, source->limits.beta);
    return rounded ? b.cast(rounded, map.scale.dtype()) : rounded;
  }
  // What only picks elements does the same to the floats. Pooling works on a cast of the integers.
  const auto* pool = integers.produced_by<Cast>() != nullptr ? operand(integers).produced_by<Pool>() : nullptr;
  const bool pools = pool != nullptr && pool->fn == PoolFn::max &&
                     operand(operand(integers)).produced_by<Cast>() != nullptr &&
                     operand(operand(operand(integers))).dtype() == integers.dtype();
  const Node& node = pools ? operand(integers).node() : integers.node();
  if (!pools && (!only_moves_data(node.op) || node.op.as<Pad>() != nullptr)) return {};
  Values operands = pools ? Values{operand(node.inputs[0])} : node.inputs;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (is_data_operand(node.op, i)) operands[i] = without_integers(b, operands[i], map, depth_left - 1);
    if (!operands[i]) return {};
  }
  return b.build(node.op, operands);
}

}  // namespace

std::optional<double> known_number(Value x) {
  const std::optional<Tensor> tensor = x ? known_tensor(x) : tensor_of(DType::f32, {}, {0});
  return tensor && tensor->size() == 1 ? std::optional(to_double(*tensor)) : std::nullopt;
}

Value centered(Builder& b, Value integers, const Quantization& map, DType dtype) {
  const Value x = b.cast(integers, dtype);
  if (!map.zero_point || scalar_of(map.zero_point) == 0) return x;
  return b.sub(x, spread(b, b.cast(map.zero_point, dtype), map, x));
}

Value dequantize(Builder& b, Value integers, const Quantization& map) {
  if (const Value real = without_integers(b, integers, map)) return real;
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
  const Value real = b.cast(x, map.scale.dtype());
  const Value scale = spread(b, map.scale, map, x);
  const bool multiplies = map.by_reciprocal && (known_tensor(x) || !known_number(map.scale));
  const Value steps = multiplies ? b.mul(real, b.div(1, scale)) : b.div(real, scale);
  Value level = b.unary(UnaryFn::round, b.cast(steps, at_least_single(steps.dtype())));
  if (map.zero_point) level = b.add(level, spread(b, b.cast(map.zero_point, level.dtype()), map, x));
  const Activation saturate{ActivationFn::clamp, static_cast<double>(limits.lowest),
                            static_cast<double>(limits.highest)};
  return b.cast(b.build(saturate, {level}), dtype);
}

Value fake_quantize(Builder& b, Value x, const Quantization& map, IntegerLimits limits) {
  const auto lowest = static_cast<double>(limits.lowest);
  const auto highest = static_cast<double>(limits.highest);
  const bool is_weight = known_tensor(x).has_value();
  if (const Value rounded = is_weight ? Value() : rounded_to_bytes(b, x, map, lowest, highest)) return rounded;
  const auto holds = [&](DType dtype) {
    return lies_within(lowest, integer_limits(dtype)) && lies_within(highest, integer_limits(dtype));
  };
  // A weight's integers are folded to bytes, in which it is then stored.
  const DType dtype = holds(DType::i8) ? DType::i8 : holds(DType::u8) ? DType::u8 : DType::i32;
  return b.cast(dequantize(b, quantize(b, x, map, dtype, limits), map), x.dtype());
}

Value as_dynamic_layer(Builder& b, Value sums, Value scales) {
  const Node& layer = through_casts(sums).node();
  const bool is_product = layer.op == MatMul{} || layer.op.as<Conv>() != nullptr;
  if (!is_product || sums.dtype() != DType::f32 || !is_binary(scales, BinaryFn::mul) ||
      !is_binary(layer.inputs[0], BinaryFn::sub))
    return {};
  const std::optional<QuantizedValue> source = as_quantized(operand(layer.inputs[0]));
  if (!source || source->x.dtype() != DType::f32) return {};
  // The builder shares equal nodes, so the same arithmetic gives the same values.
  const Quantization map = fit_to_bytes(b, source->x);
  const Value integers = quantize(b, source->x, map, DType::u8, integer_limits(DType::u8));
  const auto own_scale = std::ranges::find(scales.node().inputs, map.scale);
  if (centered(b, integers, map, layer.types[0].dtype) != layer.inputs[0] || own_scale == scales.node().inputs.end())
    return {};
  const Value weight_scale = operand(scales, own_scale == scales.node().inputs.begin() ? 1 : 0);
  const bool scales_columns = layer.op == MatMul{} && weight_scale.rank() == 1;
  if ((weight_scale.shape().product() != 1 && !scales_columns) || weight_scale.rank() > sums.rank()) return {};
  const Value centered_weight = layer.inputs[1];
  const bool is_shifted = is_binary(centered_weight, BinaryFn::sub);
  const Value stored = through_casts(is_shifted ? operand(centered_weight) : centered_weight);
  const Value zero_point = is_shifted ? b.flatten(operand(centered_weight, 1)) : Value();
  const Value weight = encoded_weight(b, stored, {b.flatten(weight_scale), zero_point, -1});
  const Value real_weight = weight ? weight : b.mul(b.cast(centered_weight, DType::f32), weight_scale);
  return b.build(layer.op, {b.build(FakeQuantizeDynamic{}, {source->x}), real_weight});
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
