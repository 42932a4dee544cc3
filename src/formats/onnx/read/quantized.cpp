// Quantized ops, among them those that ONNX Runtime's quantizer writes. The results are exact integers, and the
// arithmetic between a dequantization and the next quantization is float32.

#include "compose/quantization.h"
#include "formats/onnx/read/table.h"
#include "tensor/bits.h"

namespace transom::onnx {
namespace {

using compose::Quantization;

/// An input that may have less than a byte for each element.
Value integers(OnnxNode& n, size_t index) {
  const auto* narrow = std::get_if<NarrowTensor>(&n.datum(index));
  return narrow != nullptr ? narrow->values : n.optional_input(index);
}

/// The scale at `index` and the zero point after it. If they are vectors, they go along `axis`.
Quantization map_at(OnnxNode& n, size_t index, int64_t axis) {
  return {precise(n.b, n.input(index)), integers(n, index + 1), axis};
}

Value real_at(OnnxNode& n, size_t index, int64_t axis = 0) {
  return compose::dequantize(n.b, n.input(index), map_at(n, index + 1, axis));
}

/// `y` under the map at `index`. Without a zero point, it has the type of the first input.
Value requantized(OnnxNode& n, Value y, size_t index) {
  const Quantization map = map_at(n, index, 0);
  const DType dtype = (map.zero_point ? map.zero_point : n.input(0)).dtype();
  return compose::quantize(n.b, y, map, dtype, integer_limits(dtype));
}

Quantization linear_map(OnnxNode& n, DType precision) {
  return {n.b.cast(n.input(1), precision), integers(n, 2), n.integer("axis", 1), n.integer("block_size", 0)};
}

Results quantize_linear(OnnxNode& n) {
  n.ignore("saturate");  // It only concerns float8.
  const Quantization map = linear_map(n, n.dtype("precision", n.input(1).dtype()));
  const auto narrow_result = [&](DType dtype, IntegerLimits limits) {
    return Data{NarrowTensor{compose::quantize(n.b, n.input(0), map, dtype, limits), limits}};
  };
  if (const NarrowType* type = narrow_type(n.integer("output_dtype", 0)))
    return narrow_result(type->holder, type->limits());
  if (const auto* zero = std::get_if<NarrowTensor>(&n.datum(2)))
    return narrow_result(zero->values.dtype(), zero->limits);
  const DType dtype = n.dtype("output_dtype", map.zero_point ? map.zero_point.dtype() : DType::u8);
  check(is_integer(dtype), "cannot quantize to {}", dtype);
  return compose::quantize(n.b, n.input(0), map, dtype, integer_limits(dtype));
}

Results dequantize_linear(OnnxNode& n) {
  const Value x = integers(n, 0);
  check(static_cast<bool>(x), "input 0 is missing");
  const Quantization map = linear_map(n, precise(n.b, n.input(1)).dtype());
  return n.b.cast(compose::dequantize(n.b, x, map), n.dtype("output_dtype", n.input(1).dtype()));
}

Values quantize_dynamically(Builder& b, Value x) {
  const Quantization map = compose::fit_to_bytes(b, x);
  return {compose::quantize(b, x, map, DType::u8, integer_limits(DType::u8)), map.scale, map.zero_point};
}

/// Sums of `terms` products of bytes are exact in this type.
DType exact_dtype(const Dim& terms) {
  constexpr int64_t kMostInSingle = (1 << 24) / (255 * 255);
  return terms.range().highest <= kMostInSingle ? DType::f32 : DType::f64;
}

Results matmul_integer(OnnxNode& n) {
  return n.b.cast(integer_product(n.b, n.input(0), n.optional_input(2), n.input(1), n.optional_input(3)), DType::i32);
}

Results conv_integer(OnnxNode& n) {
  const Value weight = n.input(1);
  // In float32, a runtime only knows to sum exactly if it sees that the filters are whole numbers.
  const DType dtype =
      constant_of(weight) != nullptr ? exact_dtype(weight.shape().padded_to(1).from(1).product()) : DType::f64;
  const Value x = compose::centered(n.b, n.input(0), {{}, n.optional_input(2), 1}, dtype);
  return n.b.cast(convolve(n, x, compose::centered(n.b, weight, {{}, n.optional_input(3), 0}, dtype), {}), DType::i32);
}

/// A bias is stored in units of the product of both operands' scales.
Value real_bias(OnnxNode& n, size_t index) {
  if (!n.optional_input(index)) return {};
  const Value unit = n.b.mul(n.b.flatten(precise(n.b, n.input(1))), n.b.flatten(precise(n.b, n.input(4))));
  return n.b.mul(n.b.cast(n.input(index), unit.dtype()), unit);
}

Results qlinear_conv(OnnxNode& n) {
  return requantized(n, convolve(n, real_at(n, 0, 1), real_at(n, 3, 0), real_bias(n, 8)), 6);
}

Results qgemm(OnnxNode& n) {
  Builder& b = n.b;
  const MatMul op{n.flag("transA"), n.flag("transB")};
  Value y = b.build(op, {real_at(n, 0), real_at(n, 3, op.transpose_b ? 0 : 1)});
  if (const Value bias = real_bias(n, 6)) y = b.add(y, bias);
  y = b.mul(y, n.real("alpha", 1));
  return n.optional_input(7) ? requantized(n, y, 7) : y;
}

Results qlinear_concat(OnnxNode& n) {
  Values parts;
  for (size_t index = 2; index < n.input_count(); index += 3) parts.push_back(real_at(n, index));
  check(!parts.empty(), "has no input");
  return requantized(n, n.b.concat(parts, wrap_axis(n.integer("axis"), parts[0].rank())), 0);
}

Results qlinear_global_pool(OnnxNode& n) {
  n.expect_default("channels_last", 0);
  const Value x = real_at(n, 0);
  return requantized(n, n.b.reduce(ReduceFn::mean, x, axis_range(2, x.rank())), 3);
}

Results qlinear_softmax(OnnxNode& n) {
  const Value x = real_at(n, 0);
  const int64_t axis = n.axis(-1, x.rank());
  check(n.integer("opset", 13) >= 13 || axis == x.rank() - 1, "before opset 13, only the last axis is supported");
  return requantized(n, n.b.build(Softmax{axis}, {x}), 3);
}

Results dynamic_quantize_matmul(OnnxNode& n) {
  const Values x = quantize_dynamically(n.b, n.input(0));
  const Value product = integer_product(n.b, x[0], x[2], n.input(1), n.optional_input(3));
  return scaled_product(n.b, product, x[1], n.input(2), n.optional_input(4));
}

Results matmul_integer_to_float(OnnxNode& n) {
  const Value product = integer_product(n.b, n.input(0), n.optional_input(4), n.input(1), n.optional_input(5));
  return scaled_product(n.b, product, n.input(2), n.input(3), n.optional_input(6));
}

/// The first `count` integers of each row, where each byte holds several from its low bits up.
Value unpacked(OnnxNode& n, size_t index, int bits, int64_t rows, int64_t count) {
  const Tensor* bytes = constant_of(n.input(index));
  check(bytes != nullptr && bytes->dtype() == DType::u8, "input {} must be constant bytes", index);
  const Value all =
      n.b.constant(deferred_unpacking(*bytes, {bits, BitOrder::lowest_first}, DType::u8, {bytes->size() * (8 / bits)}));
  return n.b.slice(n.b.reshape_inferring(all, {rows, -1}), 1, 0, count);
}

Results matmul_n_bits(OnnxNode& n) {
  Builder& b = n.b;
  n.ignore("accuracy_level");  // It allows less precision.
  const int64_t depth = n.integer("K");
  const int64_t width = n.integer("N");
  const int64_t block = n.integer("block_size");
  const auto bits = static_cast<int>(n.integer("bits", 4));
  check((bits == 2 || bits == 4 || bits == 8) && block > 0, "cannot read blocks of {} with {} bits", block, bits);
  const int64_t blocks = ceil_div(Dim(depth), block).value();
  Value zero = n.optional_input(3);
  if (!zero) zero = b.scalar(DType::u8, 1 << (bits - 1));
  if (n.optional_input(3))
    zero = zero.dtype() == DType::u8 ? unpacked(n, 3, bits, width, blocks) : b.reshape(zero, {width, blocks});
  const Quantization map{b.reshape(n.input(2), {width, blocks}), zero, 1, block};
  const Value weight = compose::dequantize(b, unpacked(n, 1, bits, width, depth), map);
  const Value x = n.input(0);
  const Value y = x.rank() >= 2 ? b.build(Linear{}, {x, weight}) : b.matmul(weight, x);
  return n.optional_input(5) ? b.add(y, n.input(5)) : y;
}

/// Data of uint8 has its integers packed along the last axis, and a zero point in their middle unless one is given.
Results gather_block_quantized(OnnxNode& n) {
  Builder& b = n.b;
  Value table = integers(n, 0);
  check(table && table.rank() > 0, "input 0 is no table");
  const Value scales = n.input(2);
  Quantization map{scales, integers(n, 3), wrap_axis(n.integer("quantize_axis", 1), table.rank()),
                   n.integer("block_size", 128)};
  const auto bits = static_cast<int>(n.integer("bits", 4));
  check((bits == 2 || bits == 4 || bits == 8) && map.block > 0, "cannot read blocks of {} with {} bits", map.block,
        bits);
  if (!std::holds_alternative<NarrowTensor>(n.datum(0))) {
    const auto unpacked_to = [&](size_t index, const Shape& shape) {
      const int64_t rows = shape.first(shape.rank() - 1).product().value();
      return b.reshape(unpacked(n, index, bits, rows, shape.back().value()), shape);
    };
    map.zero_point = map.zero_point ? unpacked_to(3, scales.shape()) : b.scalar(DType::u8, 1 << (bits - 1));
    table = unpacked_to(0, table.shape().with(table.rank() - 1, table.dim(-1) * (8 / bits)));
  }
  const int64_t axis = wrap_axis(n.integer("gather_axis", 0), table.rank());
  return b.gather(compose::dequantize(b, table, map), b.wrap_indices(n.input(1), table.dim(axis)), axis);
}

Results qlinear_where(OnnxNode& n) { return requantized(n, n.b.select(n.input(0), real_at(n, 1), real_at(n, 4)), 7); }

constexpr OnnxOp kOps[] = {
    {"QuantizeLinear|com.microsoft.QuantizeLinear", quantize_linear},
    {"DequantizeLinear|com.microsoft.DequantizeLinear", dequantize_linear},
    {"DynamicQuantizeLinear", [](OnnxNode& n) -> Results { return quantize_dynamically(n.b, n.input(0)); }},
    {"MatMulInteger", matmul_integer},
    {"ConvInteger", conv_integer},
    {"QLinearMatMul",
     [](OnnxNode& n) -> Results { return requantized(n, n.b.matmul(real_at(n, 0, -2), real_at(n, 3, -1)), 6); }},
    {"QLinearConv", qlinear_conv},

    {"com.microsoft.QGemm", qgemm},
    {"com.microsoft.QLinearAdd",
     [](OnnxNode& n) -> Results { return requantized(n, n.b.add(real_at(n, 0), real_at(n, 3)), 6); }},
    {"com.microsoft.QLinearMul",
     [](OnnxNode& n) -> Results { return requantized(n, n.b.mul(real_at(n, 0), real_at(n, 3)), 6); }},
    {"com.microsoft.QLinearSigmoid",
     [](OnnxNode& n) -> Results { return requantized(n, n.b.unary(UnaryFn::sigmoid, real_at(n, 0)), 3); }},
    {"com.microsoft.QLinearLeakyRelu",
     [](OnnxNode& n) -> Results {
       return requantized(n, n.b.build(Activation{ActivationFn::leaky_relu, n.real("alpha", 0.01F)}, {real_at(n, 0)}),
                          3);
     }},
    {"com.microsoft.QLinearSoftmax", qlinear_softmax},
    {"com.microsoft.QLinearConcat", qlinear_concat},
    {"com.microsoft.QLinearAveragePool",
     [](OnnxNode& n) -> Results {
       n.expect_default("channels_last", 0);
       return requantized(n, average_pool(n, real_at(n, 0)), 3);
     }},
    {"com.microsoft.QLinearGlobalAveragePool", qlinear_global_pool},
    {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
    {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
    {"com.microsoft.MatMulNBits", matmul_n_bits},
    {"com.microsoft.GatherBlockQuantized", gather_block_quantized},
    {"com.microsoft.QLinearWhere", qlinear_where},
};

}  // namespace

Value integer_product(Builder& b, Value x, Value x_zero, Value y, Value y_zero) {
  check(x.rank() > 0, "cannot multiply a scalar as a matrix");
  const DType dtype = exact_dtype(x.dim(-1));
  return b.matmul(compose::centered(b, x, {{}, x_zero, -2}, dtype), compose::centered(b, y, {{}, y_zero, -1}, dtype));
}

Value scaled_product(Builder& b, Value product, Value x_scale, Value y_scale, Value bias) {
  const Value sums = b.cast(product, y_scale.dtype());
  const Value scales = b.mul(x_scale, y_scale);
  Value y = compose::as_dynamic_layer(b, sums, scales);
  if (!y) y = b.mul(sums, scales);
  return bias ? b.add(y, bias) : y;
}

Family quantized_ops() { return kOps; }

}  // namespace transom::onnx
