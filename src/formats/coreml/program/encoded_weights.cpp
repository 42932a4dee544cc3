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

/// Integers of other widths than 4 and 8 are looked up as bytes.
MilDType type_of_integers(const Quantized& weight) {
  return integer_type(weight.bits == 4 ? 4 : 8, weight.data.dtype() == DType::i8);
}

/// Adds an op that computes parameters of `user`, which `store` fills in, and binds its results.
void bind_computed(Operation& user, Operations& before, const std::vector<Variable>& parameters,
                   FunctionRef<void(Operation&)> store) {
  Operation op;
  for (const auto& [parameter, type] : parameters) {
    op.outputs.push_back({fmt::format("{}_{}", user.outputs.at(0).name, parameter), type});
    user.inputs[parameter] = {op.outputs.back().name};
  }
  store(op);
  before.push_back(std::move(op));
}

void bind_map(const Quantized& weight, Binder op) {
  op.bind("scale", weight.scale);
  if (std::ranges::any_of(bytes_of(weight.zero_point), [](char byte) { return byte != 0; }))
    op.bind("offset", weight.zero_point, type_of_integers(weight));
}

Tensor as_vectors(const Tensor& tables) {
  Ints shape = tables.shape();
  shape.push_back(1);
  return tables.reshaped(shape);
}

void store_lookup(int bits, const Tensor& indices, const Tensor& vectors, Operation& op, Operations& before) {
  op.type = "constexpr_lut_to_dense";
  Binder binder(op, before);
  binder.bind("indices", indices, integer_type(bits, false));
  binder.bind("lut", vectors,
              is_float(vectors.dtype()) ? storage_of(vectors.dtype()) : integer_type(8, vectors.dtype() == DType::i8));
}

/// Makes `op` multiply what `store` gives by the scales, if there are any.
void store_scaled(const std::optional<Tensor>& scales, Operation& op, Operations& before,
                  FunctionRef<void(Operation&)> store) {
  if (!scales) return store(op);
  op.type = "constexpr_blockwise_shift_scale";
  bind_computed(op, before, {{"data", op.outputs.at(0).type}}, store);
  Binder(op, before).bind("scale", *scales);
}

void store(const Quantized& weight, int version, Operation& op, Operations& before) {
  Binder binder(op, before);
  if (version >= kIos18) {
    op.type = "constexpr_blockwise_shift_scale";
    bind_map(weight, binder);
    if (weight.bits == 4 || weight.bits == 8) return binder.bind("data", weight.data, type_of_integers(weight));
    const Palettized narrow = as_table_of_integers(weight);
    return bind_computed(op, before, {{"data", {type_of_integers(weight), weight.data.shape()}}},
                         [&](Operation& lookup) {
                           store_lookup(narrow.bits, narrow.indices, as_vectors(narrow.tables), lookup, before);
                         });
  }
  op.type = "constexpr_affine_dequantize";
  const MilDType dtype = integer_type(8, weight.data.dtype() == DType::i8);
  const Ints shape = weight.scale.size() == 1 ? Ints() : Ints{weight.scale.size()};
  binder.bind("quantized_data", weight.data, dtype);
  binder.bind("scale", weight.scale.reshaped(shape));
  binder.bind("zero_point", weight.zero_point.reshaped(shape), dtype);
  binder.bind("axis",
              integer_tensor(DType::i32, {}, {channel_axis(weight.data.shape(), weight.scale.shape()).value_or(0)}));
}

void store(const Palettized& weight, int version, Operation& op, Operations& before) {
  if (version >= kIos18) {
    return store_scaled(weight.scales, op, before, [&](Operation& lookup) {
      store_lookup(weight.bits, weight.indices, as_vectors(weight.tables), lookup, before);
    });
  }
  op.type = "constexpr_lut_to_dense";
  const int bits = weight.bits == 3 ? 4 : weight.bits;
  std::vector<double> table = to_doubles(weight.tables);
  table.resize(size_t{1} << bits);
  Binder binder(op, before);
  binder.bind_packed("indices", weight.indices, bits);
  binder.bind("lut", tensor_of(weight.tables.dtype(), {std::ssize(table)}, table));
}

void store(const Pruned& weight, int version, Operation& op, Operations& before) {
  op.type = "constexpr_sparse_to_dense";
  Binder binder(op, before);
  binder.bind("nonzero_data", weight.values);
  version >= kIos18 ? binder.bind("mask", weight.mask, MilDType::uint1) : binder.bind_packed("mask", weight.mask, 1);
}

Tensor marked(const Tensor& codes, const Tensor& mask) {
  std::vector<char> kept;
  for (int64_t i = 0; i < mask.size(); ++i) {
    if (mask.data<uint8_t>()[i] != 0) kept.push_back(bytes_of(codes)[i]);
  }
  const Ints shape{std::ssize(kept)};
  return tensor_from(codes.dtype(), shape, std::move(kept));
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
  if (const auto* palettized = std::get_if<Palettized>(&weight); palettized != nullptr && palettized->scales)
    return false;
  const Ints counts = block_counts(weight);
  return element_count(counts) == 1 ||
         (std::holds_alternative<Quantized>(weight) && channel_axis(codes_of(weight).shape(), counts));
}

void store_encoded(const Encoding& weight, int version, Operation& op, Operations& before) {
  op.value = {};
  op.inputs.clear();
  std::visit([&](const auto& form) { store(form, version, op, before); }, weight);
}

void store_vectors(const VectorPalettized& weight, Operation& op, Operations& before) {
  op.value = {};
  store_scaled(weight.scales, op, before, [&](Operation& lookup) {
    store_lookup(weight.bits, weight.indices, weight.tables, lookup, before);
    Binder(lookup, before).bind("vector_axis", integer_tensor(DType::i32, {}, {weight.axis}));
  });
}

void store_sparse(const Encoding& weight, const Tensor& mask, Operation& op, Operations& before) {
  const Tensor codes = marked(codes_of(weight), mask);
  const auto* palettized = std::get_if<Palettized>(&weight);
  const auto decode = [&](Operation& inner) {
    Binder binder(inner, before);
    if (palettized != nullptr) {
      inner.type = "constexpr_lut_to_sparse";
      binder.bind("indices_mask", mask, MilDType::uint1);
      binder.bind("indices_nonzero_data", codes, integer_type(palettized->bits, false));
      return binder.bind("lut", as_vectors(palettized->tables));
    }
    inner.type = "constexpr_sparse_blockwise_shift_scale";
    binder.bind("data_mask", mask, MilDType::uint1);
    binder.bind("nonzero_data", codes, type_of_integers(std::get<Quantized>(weight)));
    bind_map(std::get<Quantized>(weight), binder);
  };
  op.inputs.clear();
  store_scaled(palettized != nullptr ? palettized->scales : std::nullopt, op, before, [&](Operation& dense) {
    dense.type = "constexpr_sparse_to_dense";
    const MilType values{op.outputs.at(0).type.dtype, codes.shape()};
    bind_computed(dense, before, {{"mask", {MilDType::uint1, mask.shape()}}, {"nonzero_data", values}}, decode);
  });
}

void store_with_integer_tables(const Palettized& weight, const Quantized& tables, Operation& op, Operations& before) {
  op.inputs.clear();
  store_scaled(weight.scales, op, before, [&](Operation& lookup) {
    lookup.type = "constexpr_lut_to_dense";
    Binder(lookup, before).bind("indices", weight.indices, integer_type(weight.bits, false));
    const Quantized vectors{tables.bits, as_vectors(tables.data), as_vectors(tables.scale),
                            as_vectors(tables.zero_point)};
    bind_computed(lookup, before, {{"lut", {op.outputs.at(0).type.dtype, vectors.data.shape()}}},
                  [&](Operation& table) { store(vectors, kIos18, table, before); });
  });
}

}  // namespace transom::coreml
