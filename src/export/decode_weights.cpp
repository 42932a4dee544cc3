#include <algorithm>
#include <numeric>

#include "export/stored_weights.h"
#include "support/checked.h"
#include "tensor/bits.h"
#include "tensor/cast.h"
#include "transforms/rewrite.h"
#include "weights/encoded_tensor.h"

namespace transom {
namespace {

using namespace compression;

/// The unsigned `codes` as bytes, from a constant that has `bits` bits for each.
Value unpacked(Builder& b, const Tensor& codes, int bits) {
  if (bits == 8) return b.constant(codes);
  // A word is the fewest whole bytes that hold whole codes: one byte, or three.
  const int word_bits = std::lcm(bits, 8);
  const int64_t word_count = ceil_div(codes.size() * bits, word_bits);
  const Tensor packed = pack_bits(codes, bits);
  Tensor bytes(DType::u8, {word_count, word_bits / 8});
  std::fill(std::copy_n(packed.data(), packed.size(), bytes.mutable_data()), bytes.mutable_data() + bytes.size(),
            std::byte{0});
  const auto place_values = [&](int digit_bits) {
    Ints values;
    for (int shift = 0; shift < word_bits; shift += digit_bits) values.push_back(int64_t{1} << shift);
    return b.constant(integer_tensor(DType::i32, {std::ssize(values)}, values));
  };
  Value words = b.cast(b.constant(bytes), DType::i32);
  if (word_bits > 8) words = b.reduce(ReduceFn::sum, b.mul(words, place_values(8)), {1});
  const Value all = b.binary(BinaryFn::mod, b.floor_div(words, place_values(bits)), 1 << bits);
  return b.cast(b.slice(b.flatten(all), 0, 0, codes.size()), DType::u8);
}

/// Shapes in which each axis is cut into blocks and the elements of a block, so that what blocks have broadcasts.
struct BlockShapes {
  explicit BlockShapes(const Encoding& weight) : BlockShapes(weight, block_counts(weight)) {}
  BlockShapes(const Encoding& weight, const Ints& counts) {
    for (size_t axis = 0; axis < counts.size(); ++axis) {
      add(counts[axis], counts[axis]);
      add(codes_of(weight).shape()[axis] / counts[axis], 1);
    }
  }

  void add(int64_t size, int64_t count) {
    if (size == 1) return;
    elements.push_back(size);
    blocks.push_back(count);
  }

  Ints elements;
  Ints blocks;
};

Value decode(Builder& b, const Quantized& weight) {
  const BlockShapes shapes(weight);
  const auto widened = [&](const Tensor& x, const Ints& shape) {
    return b.cast(b.constant(x.reshaped(shape)), DType::f32);
  };
  // Signed integers are packed with half their range added.
  const int shift = weight.bits < 8 && weight.data.dtype() == DType::i8 ? 1 << (weight.bits - 1) : 0;
  Value value;
  if (weight.bits == 8) {
    value = widened(weight.data, shapes.elements);
  } else {
    Tensor codes(DType::u8, weight.data.shape());
    std::ranges::transform(bytes_of(weight.data), codes.mutable_data<uint8_t>(),
                           [&](char byte) { return static_cast<uint8_t>(byte + shift); });
    value = b.cast(b.reshape(unpacked(b, codes, weight.bits), Shape::of(shapes.elements)), DType::f32);
  }
  Ints zero_points = to_ints(weight.zero_point);
  for (int64_t& zero_point : zero_points) zero_point += shift;
  if (std::ranges::count(zero_points, zero_points[0]) < std::ssize(zero_points)) {
    value = b.sub(value, widened(integer_tensor(weight.data.dtype(), shapes.blocks, zero_points), shapes.blocks));
  } else if (zero_points[0] != 0) {
    value = b.sub(value, zero_points[0]);
  }
  const bool is_unscaled = weight.scale.size() == 1 && to_double(weight.scale) == 1;
  return is_unscaled ? value : b.mul(value, widened(weight.scale, shapes.blocks));
}

Value decode(Builder& b, const Palettized& weight) {
  const BlockShapes shapes(weight);
  Value places = b.reshape(unpacked(b, weight.indices, weight.bits), Shape::of(shapes.elements));
  if (element_count(shapes.blocks) > 1) places = b.cast(places, DType::i32);
  Ints table_starts(element_count(shapes.blocks));
  for (size_t i = 0; i < table_starts.size(); ++i) table_starts[i] = static_cast<int64_t>(i) << weight.bits;
  if (table_starts.size() > 1)
    places = b.add(places, b.constant(integer_tensor(DType::i32, shapes.blocks, table_starts)));
  const Value entries =
      b.gather(b.constant(weight.tables.reshaped({weight.tables.size()})), b.cast(places, DType::i64), 0);
  if (!weight.scales) return entries;
  const BlockShapes scaled(weight, weight.scales->shape());
  return b.mul(b.reshape(entries, Shape::of(scaled.elements)), b.constant(weight.scales->reshaped(scaled.blocks)));
}

/// A marked element takes the value that has its number among the marks, and any other the zero before them.
Value decode(Builder& b, const Pruned& weight) {
  std::vector<double> values = to_doubles(weight.values);
  values.insert(values.begin(), 0);
  const Value table = b.constant(tensor_of(weight.values.dtype(), {weight.values.size() + 1}, std::move(values)));
  const Value marks = b.cast(unpacked(b, weight.mask, 1), DType::i32);
  return b.gather(table, b.cast(b.mul(b.build(CumSum{0}, {marks}), marks), DType::i64), 0);
}

}  // namespace

std::optional<Encoding> stored_encoding(const Tensor& constant) {
  std::optional<Encoding> encoding = constant.rank() >= 2 ? encoding_of(constant) : std::nullopt;
  if (auto* quantized = encoding ? std::get_if<Quantized>(&*encoding) : nullptr)
    quantized->bits = fewest_bits(*quantized);
  return encoding;
}

std::optional<Graph> decode_weights(const Graph& graph, FunctionRef<bool(const Tensor&)> is_native) {
  if (!has_encoded_weights(graph)) return std::nullopt;
  return rebuild(graph, {}, [&](Builder& b, const Node& old, const Values& /*inputs*/) -> std::optional<Values> {
    const Tensor* constant = constant_of(old.result());
    const std::optional<Encoding> encoding = constant != nullptr ? stored_encoding(*constant) : std::nullopt;
    if (!encoding || is_native(*constant)) return std::nullopt;
    const Value decoded = std::visit([&](const auto& form) { return decode(b, form); }, *encoding);
    return Values{b.reshape(b.cast(decoded, old.types[0].dtype), old.types[0].shape)};
  });
}

bool has_encoded_weights(const Graph& graph) {
  return any_node(graph, [](const Node& node) {
    return node.op.as<Constant>() != nullptr && is_encoded(node.op.as<Constant>()->value);
  });
}

}  // namespace transom
