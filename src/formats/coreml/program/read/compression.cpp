// Compressed weights and quantized activations. A weight keeps its encoding, or the last of them if it has several.

#include "transom/compression.h"

#include <algorithm>
#include <bit>

#include "compose/quantization.h"
#include "formats/coreml/program/read/families.h"
#include "tensor/bits.h"
#include "tensor/cast.h"
#include "tensor/strided.h"
#include "weights/encoded_tensor.h"

namespace transom::coreml::mil {
namespace {

using namespace compression;

/// scale * (data - offset), where the two hold a value for each block.
Tensor shifted_and_scaled(const Tensor& data, const Tensor& scale, const std::optional<Tensor>& offset) {
  check(is_float(scale.dtype()), "the scale is {}", Type::of(scale));
  if (const std::optional<Tensor> palette = offset ? std::nullopt : with_block_scales(data, scale)) return *palette;
  const Tensor zeros = tensor_of(data.dtype(), scale.shape(), std::vector<double>(scale.size()));
  return encoded_tensor(Quantized{8, data, scale, offset.value_or(zeros)});
}

Tensor scattered(const Tensor& nonzero, const Tensor& mask) {
  return encoded_tensor(Pruned{cast(cast(mask, DType::boolean), DType::u8), nonzero.reshaped({nonzero.size()})});
}

/// The mask and the elements that it marks.
Values as_sparse(MilCall& c, const Tensor& dense, const Tensor& mask) {
  const Tensor source = cast(dense, DType::f32);
  const Tensor present = cast(mask, DType::boolean);
  std::vector<float> kept;
  for (int64_t i = 0; i < mask.size(); ++i) {
    if (present.data<bool>()[i]) kept.push_back(source.data<float>()[i]);
  }
  const Ints shape{std::ssize(kept)};
  return {c.b.constant(mask), c.b.constant(cast(tensor_from(DType::f32, shape, std::move(kept)), dense.dtype()))};
}

std::optional<Tensor> offset_of(MilCall& c) {
  return c.has("offset") ? std::optional(c.constant("offset")) : std::nullopt;
}

/// Before iOS 18, fields of a few bits are packed into a vector of bytes, and the shape is a parameter.
Tensor unpacked(MilCall& c, std::string_view parameter, int bits) {
  return unpack_bits(bytes_of(c.constant(parameter)), {bits, BitOrder::lowest_first}, DType::u8, c.integers("shape"));
}

Value affine_dequantize(MilCall& c) {
  const Tensor& data = c.constant("quantized_data");
  Ints counts(data.rank(), 1);
  const int64_t axis = c.axis(0, data.rank());
  counts[axis] = std::max(c.constant("scale").size(), c.constant("zero_point").size());
  const auto per_channel = [&](const Tensor& values) {
    return values.size() == 1 ? gather_strided(values, counts, {0, Ints(data.rank(), 0)}) : values.reshaped(counts);
  };
  return c.b.constant(
      shifted_and_scaled(data, per_channel(c.constant("scale")), per_channel(c.constant("zero_point"))));
}

Value lut_to_dense(MilCall& c) {
  const Tensor& table = c.constant("lut");
  if (!c.has("shape")) {
    const Tensor& indices = c.constant("indices");
    return c.b.constant(looked_up(indices, table, wrap_axis(c.integer("vector_axis", 0), indices.rank())));
  }
  const auto entries = static_cast<uint64_t>(table.size());
  check(std::has_single_bit(entries) && entries >= 2 && entries <= 256, "a table cannot have {} entries", entries);
  const Tensor indices = unpacked(c, "indices", std::countr_zero(entries));
  return c.b.constant(
      looked_up(indices.reshaped({indices.size()}), table.reshaped({1, table.size(), 1}), 0).reshaped(indices.shape()));
}

Values lut_to_sparse(MilCall& c) {
  const Tensor& mask = c.constant("indices_mask");
  const Tensor& table = c.constant("lut");
  const int64_t axis = wrap_axis(c.integer("vector_axis", 0), mask.rank());
  const Tensor dense = looked_up(scattered(c.constant("indices_nonzero_data"), mask), table, axis);
  // Each mark stands for a whole vector: looking it up in a table of zeros and ones repeats it.
  const int64_t length = table.shape().back();
  Ints marks(2 * length, 1);
  std::fill_n(marks.begin(), length, 0);
  Ints shape(mask.rank(), 1);
  shape.insert(shape.end(), {2, length});
  return as_sparse(c, dense, looked_up(mask, integer_tensor(DType::u8, shape, marks), axis));
}

Values sparse_shift_scale(MilCall& c) {
  const Tensor& mask = c.constant("data_mask");
  return as_sparse(
      c, shifted_and_scaled(scattered(c.constant("nonzero_data"), mask), c.constant("scale"), offset_of(c)), mask);
}

compose::Quantization map_of(MilCall& c) { return {c.wide("scale"), c.wide("zero_point"), c.integer("axis", 0)}; }

Value quantize(MilCall& c) {
  const DType dtype = c.choice("output_dtype", {"int8", "uint8"}) == 0 ? DType::i8 : DType::u8;
  return compose::quantize(c.b, c.wide("input"), map_of(c), dtype, integer_limits(dtype));
}

Value dequantize(MilCall& c) { return compose::dequantize(c.b, c.value("input"), map_of(c)); }

constexpr OpReader kReaders[] = {
    {"constexpr_affine_dequantize", affine_dequantize},
    {"constexpr_blockwise_shift_scale",
     [](MilCall& c) {
       return c.b.constant(shifted_and_scaled(c.constant("data"), c.constant("scale"), offset_of(c)));
     }},
    {"constexpr_cast",
     [](MilCall& c) {
       c.choice("output_dtype", {"fp32"});
       return c.b.constant(cast(c.constant("source_val"), DType::f32));
     }},
    {"constexpr_lut_to_dense", lut_to_dense},
    {"constexpr_lut_to_sparse", lut_to_sparse},
    {"constexpr_sparse_blockwise_shift_scale", sparse_shift_scale},
    {"constexpr_sparse_to_dense",
     [](MilCall& c) {
       return c.b.constant(
           scattered(c.constant("nonzero_data"), c.has("shape") ? unpacked(c, "mask", 1) : c.constant("mask")));
     }},
    {"quantize", quantize},
    {"dequantize", dequantize},
};

}  // namespace

OpFamily compression_ops() { return kReaders; }

}  // namespace transom::coreml::mil
