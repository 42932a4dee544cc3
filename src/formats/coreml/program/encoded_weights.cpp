#include "formats/coreml/program/encoded_weights.h"

#include <algorithm>

#include "formats/coreml/schema.h"

namespace transom::coreml {
namespace {

using namespace compression;

MilDType integer_type(int bits, bool is_signed) {
  using enum MilDType;
  if (is_signed) return bits == 4 ? int4 : int8;
  constexpr MilDType kUnsigned[] = {uint1, uint2, uint3, uint4, uint6, uint8};
  return *std::ranges::find(kUnsigned, bits, bit_width);
}

// Each of these binds the parameters of the op that decompresses a weight, and returns its type.

std::string_view store(const Quantized& weight, int version, Binder op) {
  const MilDType dtype = integer_type(version >= kIos18 ? weight.bits : 8, weight.data.dtype() == DType::i8);
  if (version >= kIos18) {
    op.bind("data", weight.data, dtype);
    op.bind("scale", weight.scale);
    if (std::ranges::any_of(bytes_of(weight.zero_point), [](char byte) { return byte != 0; }))
      op.bind("offset", weight.zero_point, dtype);
    return "constexpr_blockwise_shift_scale";
  }
  const Ints shape = weight.scale.size() == 1 ? Ints() : Ints{weight.scale.size()};
  op.bind("quantized_data", weight.data, dtype);
  op.bind("scale", weight.scale.reshaped(shape));
  op.bind("zero_point", weight.zero_point.reshaped(shape), dtype);
  op.bind("axis",
          integer_tensor(DType::i32, {}, {channel_axis(weight.data.shape(), weight.scale.shape()).value_or(0)}));
  return "constexpr_affine_dequantize";
}

std::string_view store(const Palettized& weight, int version, Binder op) {
  if (version >= kIos18) {
    Ints shape = weight.tables.shape();
    shape.push_back(1);  // An entry is a vector.
    op.bind("indices", weight.indices, integer_type(weight.bits, false));
    op.bind("lut", weight.tables.reshaped(shape));
  } else {
    const int bits = weight.bits == 3 ? 4 : weight.bits;
    std::vector<double> table = to_doubles(weight.tables);
    table.resize(size_t{1} << bits);
    op.bind_packed("indices", weight.indices, bits);
    op.bind("lut", tensor_of(weight.tables.dtype(), {std::ssize(table)}, table));
  }
  return "constexpr_lut_to_dense";
}

std::string_view store(const Pruned& weight, int version, Binder op) {
  op.bind("nonzero_data", weight.values);
  version >= kIos18 ? op.bind("mask", weight.mask, MilDType::uint1) : op.bind_packed("mask", weight.mask, 1);
  return "constexpr_sparse_to_dense";
}

}  // namespace

int version_for(const Encoding& weight) {
  const auto* quantized = std::get_if<Quantized>(&weight);
  const auto* palettized = std::get_if<Palettized>(&weight);
  const bool would_widen =
      (quantized != nullptr && quantized->bits < 8) || (palettized != nullptr && palettized->bits == 3);
  return can_store(weight, kIos16) && !would_widen ? kIos16 : kIos18;
}

bool can_store(const Encoding& weight, int version) {
  if (version >= kIos18 || version < kIos16) return version >= kIos18;
  const Ints counts = block_counts(weight);
  return element_count(counts) == 1 ||
         (std::holds_alternative<Quantized>(weight) && channel_axis(codes_of(weight).shape(), counts));
}

void store_encoded(const Encoding& weight, int version, Operation& op, Operations& before) {
  op.type = std::visit([&](const auto& form) { return store(form, version, Binder(op, before)); }, weight);
  op.value = {};
}

}  // namespace transom::coreml
