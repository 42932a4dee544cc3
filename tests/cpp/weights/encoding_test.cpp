#include "weights/encoding.h"

#include <algorithm>

#include "export/stored_weights.h"
#include "ir/builder.h"
#include "runtime/executor.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"
#include "testing.h"
#include "transforms/simplify.h"
#include "weights/encoded_tensor.h"

namespace transom::testing {
namespace {

using namespace compression;

Tensor random_codes(Random& random, DType dtype, const Ints& shape, int bits) {
  const int64_t lowest = dtype == DType::i8 ? -(1 << (bits - 1)) : 0;
  Ints codes(element_count(shape));
  for (int64_t& code : codes) code = random.between(lowest, lowest + (1 << bits) - 1);
  return integer_tensor(dtype, shape, codes);
}

Encoding random_encoding(Random& random) {
  Ints shape;
  Ints counts;
  for (int64_t rank = random.between(2, 3); rank > 0; --rank) {
    counts.push_back(random.between(1, 3));
    shape.push_back(counts.back() * random.pick(Ints{1, 2, 5, 16}));
  }
  if (random.chance(3)) {
    const Tensor mask = random_codes(random, DType::u8, shape, 1);
    return Pruned{mask, random.tensor(DType::f32, {std::ranges::count(to_ints(mask), 1)})};
  }
  if (random.chance(2)) {
    const int bits = random.pick(std::vector{1, 2, 3, 4, 6, 8});
    counts.push_back(1 << bits);
    return Palettized{bits, random_codes(random, DType::u8, shape, bits), random.tensor(DType::f32, counts)};
  }
  const int bits = random.pick(std::vector{4, 8});
  const DType dtype = random.pick(std::vector{DType::i8, DType::u8});
  return Quantized{bits, random_codes(random, dtype, shape, bits), random.tensor(DType::f32, counts),
                   random_codes(random, dtype, counts, bits)};
}

/// By the definition, one element at a time.
Tensor plainly_decoded(const Encoding& encoding) {
  const Ints& shape = codes_of(encoding).shape();
  const Ints counts = block_counts(encoding);
  const Ints codes = to_ints(codes_of(encoding));
  const Ints strides = contiguous_strides(shape);
  const std::vector<double> floats = to_doubles(floats_of(encoding));
  std::vector<double> values;
  size_t marks = 0;
  for (int64_t i = 0; i < std::ssize(codes); ++i) {
    int64_t block = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      block = block * counts[axis] + i / strides[axis] % shape[axis] / (shape[axis] / counts[axis]);
    if (const auto* quantized = std::get_if<Quantized>(&encoding)) {
      values.push_back(floats[block] * static_cast<double>(codes[i] - to_ints(quantized->zero_point)[block]));
    } else if (const auto* palettized = std::get_if<Palettized>(&encoding)) {
      values.push_back(floats[(block << palettized->bits) + codes[i]]);
    } else {
      values.push_back(codes[i] != 0 ? floats[marks++] : 0);
    }
  }
  return tensor_of(DType::f32, shape, values);
}

Graph graph_of(FunctionRef<Value(Builder&)> build) {
  Builder b;
  const Value result = build(b);
  return std::move(b).finish({result});
}

Tensor result_of(const Graph& graph) { return Executor(graph).run({})[0]; }

TEST(Encodings, DecodeAsDefinedWholeInPiecesAndAsArithmetic) {
  for (int seed = 0; seed < share_of(120); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Encoding encoding = random_encoding(random);
    const Tensor expected = plainly_decoded(encoding);
    const Tensor weight = encoded_tensor(encoding);
    const int64_t begin = random.between(0, weight.size() - 1);
    const int64_t count = random.between(1, weight.size() - begin);
    EXPECT_TRUE(are_close(elements_of(weight, begin, count), elements_of(expected, begin, count)));
    EXPECT_TRUE(are_close(lease(weight), expected));
    const std::optional<Graph> arithmetic =
        decode_weights(graph_of([&](Builder& b) { return b.constant(weight); }), [](const Tensor&) { return false; });
    EXPECT_TRUE(arithmetic && are_close(result_of(*arithmetic), expected));
  }
}

TEST(Encodings, KeepTheirValuesWhereTheySurviveFolding) {
  int survivors = 0;
  for (int seed = 0; seed < share_of(200); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Tensor weight = encoded_tensor(random_encoding(random));
    const Graph graph = graph_of([&](Builder& b) {
      Value x = b.constant(weight);
      for (int step = 0; step < 3; ++step) {
        const int64_t last = x.dim(-1).value();
        const int64_t choice = random.between(0, 3);
        if (choice == 0) x = b.swap_axes(x, 0, x.rank() - 1);
        if (choice == 1) x = b.reshape(x, {x.shape().first(x.rank() - 1).product(), last});
        if (choice == 2) x = b.mul(x, 0.25);
        if (choice == 3) x = b.slice(x, x.rank() - 1, last / 2, last - last / 2);
      }
      return x;
    });
    const Graph folded = simplify(graph);
    EXPECT_TRUE(are_close(result_of(folded), result_of(graph)));
    const Tensor* constant = constant_of(folded.outputs()[0]);
    const std::optional<Encoding> kept = constant != nullptr ? encoding_of(*constant) : std::nullopt;
    if (!kept) continue;
    ++survivors;
    EXPECT_TRUE(are_close(plainly_decoded(*kept), result_of(graph)));
  }
  EXPECT_GT(survivors, share_of(200) / 10);
}

TEST(Encodings, AreLostWhereFloat16WouldLoseTheScales) {
  Random random(0);
  const auto narrowed = [&](double scale) {
    const Quantized weight{8, random_codes(random, DType::i8, {4, 4}, 8), tensor_of(DType::f32, {1, 1}, {scale}),
                           tensor_of(DType::i8, {1, 1}, {0})};
    return encoding_of(deferred_cast(encoded_tensor(weight), DType::f16));
  };
  EXPECT_TRUE(narrowed(1e-4));
  EXPECT_FALSE(narrowed(1e-7));
}

}  // namespace
}  // namespace transom::testing
