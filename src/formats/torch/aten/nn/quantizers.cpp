// Ops that go between floats and plain integers: those of quantization-aware training, of PT2E and of torchao.

#include <algorithm>
#include <cmath>

#include "compose/quantization.h"
#include "compose/training.h"
#include "formats/torch/aten/nn/families.h"

namespace transom::torch {
namespace {

using compose::Quantization;

IntegerLimits limits_of(Call& c, DType dtype = DType::i32) {
  const IntegerLimits whole = integer_limits(dtype);
  return {c.has("quant_min") ? c.integer("quant_min") : whole.lowest,
          c.has("quant_max") ? c.integer("quant_max") : whole.highest};
}

/// From the second and third arguments, whatever their names.
Quantization map_of(Call& c, int64_t axis = 0, int64_t block = 0) {
  const Argument& zero_point = c.at(2);
  return {c.at(1).to_value(c.b, DType::f32), zero_point.is_none() ? Value() : zero_point.to_value(c.b, DType::f32),
          axis, block, true};
}

Quantization along_axis(Call& c) { return map_of(c, c.has("axis") ? c.axis("axis", c.self().rank()) : 0); }

Quantization in_groups(Call& c) {
  const int64_t size = c.integer("group_size");
  check(c.self().rank() == 2 && size > 0, "cannot cut {} into groups of {}", c.self().type(), size);
  Quantization map = map_of(c, 1, size);
  for (Value* part : {&map.scale, &map.zero_point})
    *part = *part ? c.b.reshape_inferring(*part, {c.self().dim(0), -1}) : *part;
  map.block = map.scale.dim(1) == 1 ? 0 : size;
  return map;
}

Value fake_quantized(Call& c, const Quantization& map) {
  Builder& b = c.b;
  const Value x = c.operand("self", promote_types(c.self().dtype(), DType::f32));
  if (!compose::is_training(b)) return b.cast(compose::fake_quantize(b, x, map, limits_of(c)), c.self().dtype());
  const auto spread = [&](Value numbers) {
    numbers = b.cast(numbers, x.dtype());
    return numbers.shape().product() == 1 ? b.reshape(numbers, {}) : b.along_axis(numbers, map.axis, x.rank());
  };
  const Value scale = spread(map.scale);
  const Value zero = spread(map.zero_point);
  const Value level = b.add(b.unary(UnaryFn::round, b.mul(x, b.div(1, scale))), zero);
  const Value held = b.min(b.max(level, c.size("quant_min")), c.size("quant_max"));
  // The gradient passes straight through, where nothing was clipped.
  const Value passed = b.select(b.equal(held, level), x, 0);
  return b.cast(compose::detach(b, b.mul(b.sub(held, zero), scale), passed), c.self().dtype());
}

Argument fake_quantize(Call& c) { return fake_quantized(c, along_axis(c)); }

/// The mask is only for the backward pass.
Argument with_mask(Call& c, Value result) { return Values{result, c.b.full(DType::boolean, result.shape(), 1)}; }

Argument fake_quantize_learned(Call& c) {
  check(!compose::is_training(c.b), "a scale cannot be trained");
  Quantization map = along_axis(c);
  const auto [lowest, highest] = limits_of(c);
  map.zero_point = c.b.min(c.b.max(c.b.unary(UnaryFn::round, map.zero_point), lowest), highest);
  return fake_quantized(c, map);
}

Value observed_fake_quantize(Call& c) {
  const std::optional<double> quantizes = compose::known_number(c.tensor("fake_quant_on"));
  check(compose::known_number(c.tensor("observer_on")) == 0 && quantizes,
        "its observer is on, so each call changes the scale; freeze it with "
        "model.apply(torch.ao.quantization.disable_observer)");
  const int64_t axis = c.axis("ch_axis", c.self().rank());
  const Value result =
      fake_quantized(c, {c.operand("scale", DType::f32), c.operand("zero_point", DType::f32), axis, 0, true});
  return quantizes == 0 ? c.self() : result;
}

Argument observed_functionally(Call& c) {
  Argument::List results = with_mask(c, observed_fake_quantize(c)).list();
  for (const char* name : {"running_min", "running_max", "scale", "zero_point"}) results.emplace_back(c.tensor(name));
  return results;
}

Value quantized(Call& c, Value x, const Quantization& map, std::string_view dtype_name) {
  const DType dtype = c[dtype_name].named_dtype();
  check(is_integer(dtype), "cannot quantize to {}", dtype);
  return compose::quantize(c.b, x, map, dtype, limits_of(c, dtype));
}

template <Quantization (*kMap)(Call&)>
Argument quantize(Call& c) {
  return quantized(c, c.self(), kMap(c), "dtype");
}

template <Quantization (*kMap)(Call&)>
Argument dequantize(Call& c) {
  const std::string_view name = c.has("out_dtype") ? "out_dtype" : "output_dtype";
  return c.b.cast(compose::dequantize(c.b, c.self(), kMap(c)), c.has(name) ? c[name].named_dtype() : DType::f32);
}

/// torchao's blocks: a tensor with each axis as two, that of the blocks and that inside one.
struct Blocks {
  explicit Blocks(Call& c) : shape(c.self().shape()) {
    const Shape sizes = c.sizes("block_size");
    check(sizes.size() == shape.size(), "blocks of {} do not fit {}", sizes, shape);
    for (int64_t axis = 0; axis < shape.rank(); ++axis) {
      c.b.require(divides(sizes[axis], shape[axis]), "the blocks divide the tensor");
      counts.push_back(sizes[axis] == shape[axis] ? Dim(1) : floor_div(shape[axis], sizes[axis]));
      const bool is_cut = counts.back() != 1 && sizes[axis] != 1;
      if (is_cut) {
        split.push_back(counts.back());
        per_block.push_back(counts.back());
      }
      if (sizes[axis] != 1) inner_axes.push_back(split.rank());
      split.push_back(is_cut ? sizes[axis] : shape[axis]);
      per_block.push_back(is_cut ? Dim(1) : counts.back());
    }
  }

  /// For the tensor in the shape `split`.
  Quantization map(Call& c) const {
    const auto part = [&](std::string_view name) {
      return c.has(name) ? c.b.reshape(c.operand(name, DType::f32), per_block) : Value();
    };
    return {part("scale"), part("zero_point"), 0, 0, true};
  }

  Shape shape;
  Shape counts;
  Shape split;
  Shape per_block;
  Ints inner_axes;
};

Argument quantize_affine(Call& c) {
  const Blocks blocks(c);
  return c.b.reshape(quantized(c, c.b.reshape(c.self(), blocks.split), blocks.map(c), "output_dtype"), blocks.shape);
}

Argument dequantize_affine(Call& c) {
  const Blocks blocks(c);
  const Value real = compose::dequantize(c.b, c.b.reshape(c.self(), blocks.split), blocks.map(c));
  return c.b.cast(c.b.reshape(real, blocks.shape),
                  c.has("output_dtype") ? c["output_dtype"].named_dtype() : DType::f32);
}

enum class Mapping : uint8_t { asymmetric, symmetric, unclipped };

/// The scale and the zero point that spread the range over `axes`, and zero, over the limits.
Values fitted(Builder& b, Value x, const Ints& axes, Mapping mapping, IntegerLimits limits, double least_scale) {
  const Value lowest = b.min(b.reduce(ReduceFn::min, x, axes), 0);
  const Value highest = b.max(b.reduce(ReduceFn::max, x, axes), 0);
  const auto steps = static_cast<double>(limits.highest - limits.lowest);
  if (mapping == Mapping::asymmetric) {
    const Value scale = b.max(b.div(b.sub(highest, lowest), steps), least_scale);
    return {scale, b.min(b.sub(limits.lowest, b.unary(UnaryFn::round, b.div(lowest, scale))), limits.highest)};
  }
  const Value scale = mapping == Mapping::symmetric
                          ? b.div(b.max(b.neg(lowest), highest), steps / 2)
                          : b.max(b.div(lowest, limits.lowest), b.div(highest, limits.highest));
  return {b.max(scale, least_scale), b.full(x.dtype(), scale.shape(), (limits.lowest + limits.highest + 1) / 2)};
}

double epsilon_of(DType dtype) { return dtype == DType::bf16 ? 0x1p-7 : dtype == DType::f16 ? 0x1p-10 : 0x1p-23; }

Argument choose_affine(Call& c) {
  Builder& b = c.b;
  const Blocks blocks(c);
  constexpr std::string_view kMappings[] = {"ASYMMETRIC", "SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR"};
  const auto* named = std::ranges::find(kMappings, c.text("mapping_type"));
  check(named != std::end(kMappings), "there is no mapping {}", c.text("mapping_type"));
  const DType dtype = c.self().dtype();
  const Values map =
      fitted(b, b.reshape(c.self(), blocks.split), blocks.inner_axes, static_cast<Mapping>(named - kMappings),
             limits_of(c, c["target_dtype"].named_dtype()), c.has("eps") ? c.number("eps") : epsilon_of(dtype));
  const auto result = [&](Value x, std::string_view name, DType usual) {
    return b.cast(c.flag("keepdim") ? b.reshape(x, blocks.counts) : b.squeeze(x, blocks.inner_axes),
                  c.has(name) ? c[name].named_dtype() : usual);
  };
  return Values{result(map[0], "scale_dtype", dtype),
                result(map[1], "zero_point_dtype", named == kMappings ? DType::i32 : dtype)};
}

Argument in_widest_types(Builder& b, const Values& map, const Shape& shape) {
  return Values{b.reshape(b.cast(map[0], DType::f64), shape), b.reshape(b.cast(map[1], DType::i64), shape)};
}

Argument choose_per_tensor(Call& c) {
  const Value x = c.operand("input", DType::f32);
  return in_widest_types(
      c.b, fitted(c.b, x, axis_range(0, x.rank()), Mapping::asymmetric, limits_of(c), c.number("eps")), {1});
}

Argument choose_per_token(Call& c) {
  const Value x = c.operand("input", DType::f32);
  const Values map =
      fitted(c.b, x, {wrap_axis(-1, x.rank())}, Mapping::asymmetric, integer_limits(DType::i8), epsilon_of(DType::f32));
  return in_widest_types(c.b, map, map[0].shape());
}

/// A scale for each token broadcasts as it is.
Quantization per_token(Call& c) { return map_of(c); }

Argument int8_product(Call& c) {
  const Value weight = compose::dequantize(c.b, c.tensor("mat2"), {c.operand("scales", DType::f32)});
  return c.b.build(Linear{}, {c.self(), c.b.cast(weight, c.self().dtype())});
}

#define OBSERVED                                                                                                    \
  "(self, observer_on, fake_quant_on, ~running_min, ~running_max, scale, zero_point, ~averaging_const, quant_min, " \
  "quant_max, ch_axis, ~per_row_fake_quant=False, ~symmetric_quant=False)"

// The limits of integers that are dequantized only say what they are known to lie within.
constexpr AtenOp kOps[] = {
    {"fake_quantize_per_tensor_affine(self, scale, zero_point, quant_min, quant_max)", fake_quantize},
    {"fake_quantize_per_channel_affine(self, scale, zero_point, axis, quant_min, quant_max)", fake_quantize},
    {"fake_quantize_per_tensor_affine_cachemask(self, scale, zero_point, quant_min, quant_max)",
     [](Call& c) { return with_mask(c, fake_quantized(c, along_axis(c))); }},
    {"fake_quantize_per_channel_affine_cachemask(self, scale, zero_point, axis, quant_min, quant_max)",
     [](Call& c) { return with_mask(c, fake_quantized(c, along_axis(c))); }},
    {"_fake_quantize_learnable_per_tensor_affine(self, scale, zero_point, quant_min, quant_max, ~grad_factor=1)",
     fake_quantize_learned},
    {"_fake_quantize_learnable_per_channel_affine(self, scale, zero_point, axis, quant_min, quant_max, ~grad_factor=1)",
     fake_quantize_learned},
    {"fused_moving_avg_obs_fake_quant" OBSERVED, [](Call& c) -> Argument { return observed_fake_quantize(c); }},
    {"_fused_moving_avg_obs_fq_helper" OBSERVED, [](Call& c) { return with_mask(c, observed_fake_quantize(c)); }},
    {"_fused_moving_avg_obs_fq_helper_functional" OBSERVED, observed_functionally},
    {"_weight_int8pack_mm(self, mat2, scales)", int8_product},

    {"quantized_decomposed.quantize_per_tensor(input, scale, zero_point, quant_min, quant_max, dtype)",
     quantize<along_axis>},
    {"quantized_decomposed.quantize_per_channel(input, scales, zero_points, axis, quant_min, quant_max, dtype)",
     quantize<along_axis>},
    {"quantized_decomposed.quantize_per_token(input, scales, zero_points, quant_min, quant_max, dtype)",
     quantize<per_token>},
    {"quantized_decomposed.quantize_per_channel_group(input, scales, zero_points, quant_min, quant_max, dtype, "
     "group_size)",
     quantize<in_groups>},
    {"quantized_decomposed.dequantize_per_tensor(input, scale, zero_point, ~quant_min, ~quant_max, ~dtype, "
     "out_dtype=None)",
     dequantize<along_axis>},
    {"quantized_decomposed.dequantize_per_channel(input, scales, zero_points, axis, ~quant_min, ~quant_max, ~dtype, "
     "out_dtype=None)",
     dequantize<along_axis>},
    {"quantized_decomposed.dequantize_per_token(input, scales, zero_points, ~quant_min, ~quant_max, ~dtype, "
     "output_dtype=None)",
     dequantize<per_token>},
    {"quantized_decomposed.dequantize_per_channel_group(input, scales, zero_points, ~quant_min, ~quant_max, ~dtype, "
     "group_size, output_dtype=None)",
     dequantize<in_groups>},
    {"quantized_decomposed.fake_quant_per_channel(self, scales, zero_points, axis, quant_min, quant_max)",
     fake_quantize},
    {"quantized_decomposed.choose_qparams(input, quant_min, quant_max, eps, ~dtype)", choose_per_tensor},
    {"quantized_decomposed.choose_qparams_per_token_asymmetric(input, ~dtype)", choose_per_token},

    {"torchao.quantize_affine(input, block_size, scale, zero_point, output_dtype, quant_min=None, quant_max=None)",
     quantize_affine},
    {"torchao.dequantize_affine(input, block_size, scale, zero_point, ~input_dtype, ~quant_min=None, ~quant_max=None, "
     "output_dtype=None)",
     dequantize_affine},
    {"torchao.choose_qparams_affine(input, mapping_type, block_size, target_dtype, quant_min=None, quant_max=None, "
     "eps=None, scale_dtype=None, zero_point_dtype=None, keepdim=False)",
     choose_affine},
};

}  // namespace

Family quantizer_ops() { return {"Quantizers", kOps}; }

}  // namespace transom::torch
