#include "formats/coreai/write/weights.h"

#include <algorithm>

#include "export/stored_weights.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"
#include "tensor/strided.h"

namespace transom::coreai {
namespace {

using namespace compression;

Element integer_element(int bits, DType dtype) {
  return std::ranges::find_if(all_elements(),
                              [&](const ElementTraits& traits) { return traits.bits == bits && traits.dtype == dtype; })
      ->element;
}

/// One element stands for all, if they are equal.
ValueId compact_constant(FunctionBuilder& out, const Tensor& values, Element element) {
  const std::vector<double> numbers = to_doubles(values);
  const bool is_uniform = std::ranges::count(numbers, numbers[0]) == std::ssize(numbers);
  return is_uniform ? out.filled({element, values.shape()}, numbers[0]) : out.constant(values, element);
}

/// The GPU has computed wrongly with one scale for each channel of int8, and rightly with one for each block of 32. So
/// a channel's scale is repeated along the first other axis that can be cut into such blocks.
Quantized in_blocks(Quantized weight) {
  constexpr int64_t kBlock = 32;
  const Ints& shape = weight.data.shape();
  Ints counts = weight.scale.shape();
  const std::optional<int64_t> channels = channel_axis(shape, counts);
  if (weight.bits != 8 || weight.scale.size() == 1 || !channels) return weight;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (axis == *channels || shape[axis] % kBlock != 0) continue;
    Ints strides(shape.size(), 0);
    strides[*channels] = 1;
    counts[axis] = shape[axis] / kBlock;
    weight.scale = gather_strided(weight.scale, counts, {0, strides});
    weight.zero_point = gather_strided(weight.zero_point, counts, {0, strides});
    break;
  }
  return weight;
}

ValueId emit_lookup(FunctionBuilder& out, const Palettized& weight, const ValueType& result) {
  Ints shape = weight.tables.shape();
  shape.push_back(1);  // An entry is a vector.
  const ValueIds operands{out.constant(weight.indices, integer_element(weight.bits, DType::u8)),
                          out.constant(weight.tables.reshaped(shape), result.element), out.scalar(Element::s16, 0)};
  return out.op("lut_to_dense", operands, result);
}

ValueId emit_encoded(FunctionBuilder& out, const Quantized& given, const ValueType& result) {
  const Quantized weight = out.unit() == Unit::neural_engine ? given : in_blocks(given);
  // Integers of other widths than 4 and 8 are looked up as bytes.
  const Element integers = integer_element(weight.bits == 4 ? 4 : 8, weight.data.dtype());
  const ValueId data = weight.bits == traits_of(integers).bits
                           ? out.constant(weight.data, integers)
                           : emit_lookup(out, as_table_of_integers(weight), result.with(integers));
  const ValueIds operands{data, out.constant(weight.scale, result.element),
                          compact_constant(out, weight.zero_point, integers),
                          out.filled({result.element, weight.scale.shape()}, 0)};
  return out.op("blockwise_shift_scale", operands, result);
}

ValueId emit_encoded(FunctionBuilder& out, const Palettized& weight, const ValueType& result) {
  const ValueId entries = emit_lookup(out, weight, result);
  if (!weight.scales) return entries;
  const ValueId zeros = out.filled({result.element, weight.scales->shape()}, 0);
  return out.op("blockwise_shift_scale", {entries, out.constant(*weight.scales, result.element), zeros, zeros}, result);
}

ValueId emit_encoded(FunctionBuilder& out, const Pruned& weight, const ValueType& result) {
  ValueType sparse = result;
  sparse.nonzero_count = weight.values.size();
  const ValueIds operands{out.constant(weight.values, result.element), out.constant(weight.mask, Element::u1)};
  return out.op("sparse_with_bitmask_to_dense", {out.op("build_sparse_with_bitmask", operands, sparse)}, result);
}

}  // namespace

ValueId emit_weight(FunctionBuilder& out, const Tensor& value) {
  const Element element = storage_of(value.dtype());
  if (const std::optional<Encoding> encoding = stored_encoding(value))
    return std::visit([&](const auto& form) { return emit_encoded(out, form, {element, value.shape()}); }, *encoding);
  const DType dtype = traits_of(element).dtype;
  const bool is_worth_deferring =
      is_float(dtype) && dtype != value.dtype() && value.byte_size() >= kSmallestDeferredBytes;
  return out.constant(is_worth_deferring ? deferred_cast(value, dtype) : value, element);
}

}  // namespace transom::coreai
