// A product with blocks of integers could be written as DequantizeLinear and MatMul. But ONNX Runtime then either
// expands the weight in every run, or fuses the two into a kernel that also rounds the activations. Its own MatMulNBits
// does neither, so that is written. It fuses a scale for each channel in the same way, unless the activations are
// rounded already. So such a scale is repeated for blocks, and where that does not fit, the weight is decoded by
// arithmetic.
//
// On an x86 without VNNI, ONNX Runtime adds the products of unsigned activations and signed weights in 16 bits, which
// saturate. So where the activations are bytes, both are written unsigned.

#include "formats/onnx/write/write_quantized.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>

#include "export/stored_weights.h"
#include "formats/onnx/schema.h"
#include "ir/type_rule.h"
#include "tensor/bits.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"
#include "tensor/strided.h"
#include "transforms/rewrite.h"
#include "weights/encoded_tensor.h"

namespace transom::onnx {
namespace {

using namespace compression;
using Name = Emitter::Name;
using Names = Emitter::Names;

constexpr int64_t kSmallestBlock = 16;
constexpr int64_t kLargestBlock = 256;
constexpr int kSignedBias = 128;

/// (x, packed rows, scales[, packed zero points]): a `Linear` without a bias, or with indices for x a `Gather`.
struct BlockedLayer {
  int64_t bits = 0;
  int64_t block = 0;
  TRANSOM_OP("blocked_layer", bits, block);
};

Types BlockedLayer::types(TypeRule& rule) const {
  const Type& x = rule.input(0);
  const Type& scales = rule.input(2);
  if (is_integer(x.dtype)) return {{scales.dtype, x.shape.followed_by({scales.shape[1] * block})}};
  return {{x.dtype, x.shape.with(x.rank() - 1, scales.shape[0])}};
}

/// (x, integers as [in, out], scales, zero points): a `MatMul` on `FakeQuantizeDynamic` of x.
struct DynamicLayer {
  int64_t levels = 0;
  TRANSOM_OP("dynamic_layer", levels);
};

Types DynamicLayer::types(TypeRule& rule) const {  // NOLINT(readability-convert-member-functions-to-static)
  const Type& x = rule.input(0);
  return {{x.dtype, x.shape.with(x.rank() - 1, rule.input(1).shape[1])}};
}

std::optional<Quantized> integers_of(const Tensor& constant) {
  std::optional<Encoding> encoding = stored_encoding(constant);
  auto* weight = encoding ? std::get_if<Quantized>(&*encoding) : nullptr;
  return weight != nullptr ? std::optional(std::move(*weight)) : std::nullopt;
}

/// The same numbers, if the constant has signed bytes.
std::optional<Tensor> as_unsigned_bytes(const Tensor& constant) {
  std::optional<Quantized> weight = integers_of(constant);
  if (!weight || weight->bits != 8 || weight->data.dtype() != DType::i8 || weight->scale.dtype() != constant.dtype())
    return std::nullopt;
  for (Tensor* part : {&weight->data, &weight->zero_point}) {
    Tensor moved(DType::u8, part->shape());
    const auto lifted = [](char byte) { return static_cast<uint8_t>(byte + kSignedBias); };
    std::ranges::transform(bytes_of(*part), moved.mutable_data<uint8_t>(), lifted);
    *part = std::move(moved);
  }
  return encoded_tensor(std::move(*weight));
}

/// Two products of bytes fit into 16 bits if the activations have only seven.
bool gives_whole_bytes(const Node& node) {
  const auto* dynamic = node.op.as<FakeQuantizeDynamic>();
  return dynamic != nullptr ? dynamic->levels >= kSignedBias : node.op.as<FakeQuantize>() != nullptr;
}

/// The constant that a product or a lookup reads, and whether a row of it is an output or an entry.
struct WeightUse {
  Value weight;
  bool is_upright;
};

std::optional<WeightUse> weight_of(const Node& node) {
  const bool is_upright = node.op.as<Linear>() != nullptr || node.op == Gather{0};
  if ((!is_upright && node.op != MatMul{}) || node.inputs[node.op == Gather{0} ? 0 : 1].rank() != 2)
    return std::nullopt;
  WeightUse use{node.inputs[node.op == Gather{0} ? 0 : 1], is_upright};
  if (use.weight.produced_by<Transpose>() != nullptr) use = {use.weight.node().inputs[0], !is_upright};
  const Tensor* constant = constant_of(use.weight);
  return constant != nullptr && is_encoded(*constant) ? std::optional(use) : std::nullopt;
}

std::optional<Quantized> upright_integers(const WeightUse& use) {
  const std::optional<Quantized> weight = integers_of(*constant_of(use.weight));
  return !weight || use.is_upright ? weight : std::get<Quantized>(transposed(*weight, {1, 0}));
}

/// The operands of a `BlockedLayer` after its first.
struct PackedRows {
  BlockedLayer op;
  Tensors operands;
};

/// Unsigned, and with each row filled up to whole bytes.
Tensor packed_rows(const Tensor& integers, int bits) {
  const int shift = integers.dtype() == DType::i8 ? 1 << (bits - 1) : 0;
  const int64_t rows = integers.shape()[0];
  const int64_t length = integers.shape()[1];
  const int64_t bytes = (length * bits + 7) / 8;
  Tensor padded(DType::u8, {rows, bytes * 8 / bits});
  for (int64_t row = 0; row < rows; ++row) {
    auto* to = padded.mutable_data<uint8_t>() + row * padded.shape()[1];
    const auto shifted = [&](char byte) { return static_cast<uint8_t>(byte + shift); };
    std::fill(std::ranges::transform(bytes_of(integers).substr(row * length, length), to, shifted).out,
              to + padded.shape()[1], 0);
  }
  return pack_bits(padded, bits).reshaped({rows, bytes});
}

/// Whether the node is a product of a weight and of activations that the model does not round.
bool multiplies_floats(const Node& node) {
  if (node.op.as<Linear>() == nullptr && node.op.as<MatMul>() == nullptr) return false;
  Value x = node.inputs[0];
  while (only_moves_data(x.node().op)) x = x.node().inputs[0];
  return !is_quantizer(x.node().op);
}

/// Short blocks would make the file larger.
Quantized with_scales_for_blocks(Quantized weight) {
  constexpr int64_t kShortest = 64;
  const int64_t length = weight.data.shape()[1];
  const int64_t block = std::gcd(length, kLargestBlock);
  if (weight.scale.shape()[1] != 1 || block < kShortest) return weight;
  const Layout repeated{0, {weight.scale.size() == 1 ? 0 : 1, 0}};
  if (weight.scale.size() != 1 && weight.scale.size() != weight.data.shape()[0]) return weight;
  for (Tensor* part : {&weight.scale, &weight.zero_point})
    *part = gather_strided(*part, {weight.data.shape()[0], length / block}, repeated);
  return weight;
}

std::optional<PackedRows> as_packed_rows(const WeightUse& use, bool is_looked_up, bool meets_floats) {
  std::optional<Quantized> weight = upright_integers(use);
  if (weight && meets_floats) weight = with_scales_for_blocks(std::move(*weight));
  if (!weight || weight->scale.shape()[0] != weight->data.shape()[0]) return std::nullopt;
  const int bits = weight->bits;
  const int64_t block = weight->data.shape()[1] / weight->scale.shape()[1];
  const bool has_blocks =
      (bits < 8 || meets_floats || weight->scale.shape()[1] > 1) && std::has_single_bit(static_cast<uint64_t>(block));
  if (!has_blocks || block < kSmallestBlock || block > kLargestBlock) return std::nullopt;
  if (bits != 4 && bits != 8 && (bits != 2 || is_looked_up)) return std::nullopt;
  PackedRows packed{{bits, block}, {packed_rows(weight->data, bits), weight->scale}};
  const int64_t middle = weight->data.dtype() == DType::i8 ? 0 : 1 << (bits - 1);
  if (std::ranges::count(to_ints(weight->zero_point), middle) < weight->zero_point.size())
    packed.operands.push_back(packed_rows(weight->zero_point, bits));
  return packed;
}

/// By the ids of the constants. A weight is only packed if all its readers can take it so, or it would be stored twice.
std::map<size_t, PackedRows> find_packed_weights(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::map<size_t, std::vector<std::pair<const Node*, WeightUse>>> readers;
  for_each_node(graph.body(), [&](const Node& node) {
    if (const std::optional<WeightUse> use = weight_of(node)) readers[use->weight.id()].emplace_back(&node, *use);
  });
  std::map<size_t, PackedRows> packed;
  for (const auto& [id, layers] : readers) {
    const WeightUse& first = layers[0].second;
    const auto agrees = [&](const auto& layer) { return layer.second.is_upright == first.is_upright; };
    const auto looks_up = [](const auto& layer) { return layer.first->op == Gather{0}; };
    if (std::ssize(layers) < uses[id] || !std::ranges::all_of(layers, agrees)) continue;
    const auto meets_floats = [](const auto& layer) { return multiplies_floats(*layer.first); };
    if (auto rows =
            as_packed_rows(first, std::ranges::any_of(layers, looks_up), std::ranges::any_of(layers, meets_floats)))
      packed.emplace(id, std::move(*rows));
  }
  return packed;
}

Value dynamic_layer(Builder& b, Value x, const WeightUse& use) {
  const auto* quantizer = x.produced_by<FakeQuantizeDynamic>();
  if (quantizer == nullptr || x.dtype() != DType::f32) return {};
  const std::optional<Quantized> weight = upright_integers({use.weight, !use.is_upright});
  if (!weight || weight->scale.shape()[0] != 1 ||
      (weight->scale.size() != 1 && weight->scale.size() != weight->data.shape()[1]))
    return {};
  const Ints shape = weight->scale.size() == 1 ? Ints() : Ints{weight->scale.size()};
  return b.build(DynamicLayer{quantizer->levels},
                 {x.node().inputs[0], b.constant(weight->data), b.constant(weight->scale.reshaped(shape)),
                  b.constant(weight->zero_point.reshaped(shape))});
}

/// The integers, the scale and the zero point.
Names quantize_dynamically(Emitter& out, const Name& x, int64_t levels) {
  Names results{out.names().temporary("integers"), out.names().temporary("scale"), out.names().temporary("zero_point")};
  if (levels == integer_limits(DType::u8).highest) {
    out.emit_node("DynamicQuantizeLinear", {x}, results);
    return results;
  }
  const Name zero = out.scalar(DType::f32, 0);
  const Attributes to_scalar = Attributes().integer("keepdims", 0);
  const Name lowest = out.step("Min", {out.step("ReduceMin", {x}, to_scalar), zero});
  const Name span = out.step("Sub", {out.step("Max", {out.step("ReduceMax", {x}, to_scalar), zero}), lowest});
  const Name step = out.step("Div", {span, out.scalar(DType::f32, static_cast<double>(levels))});
  out.emit_node("Max", {step, out.scalar(DType::f32, std::numeric_limits<float>::min())}, {results[1]});
  out.emit_node("QuantizeLinear", {out.step("Neg", {lowest}), results[1]}, {results[2]});
  const Name integers = out.step("QuantizeLinear", {x, results[1], results[2]});
  out.emit_node("Min", {integers, out.scalar(DType::u8, static_cast<double>(levels))}, {results[0]});
  return results;
}

struct Rules {
  static Support in_single_precision(const Node& node) {
    return data_dtype(node) == DType::f32 ? Support::yes() : Support::via(DType::f32);
  }

  static Support supports(const Node& node, const FakeQuantize& /*op*/, int /*opset*/) {
    return in_single_precision(node);
  }
  static void emit(Emitter& out, const Node& node, const FakeQuantize& op) {
    const Name scale = out.scalar(DType::f32, op.scale);
    const Name zero_point =
        out.scalar(DType::u8, static_cast<double>(op.zero_point + (op.is_signed ? kSignedBias : 0)));
    const Name integers = out.step("QuantizeLinear", {out.operands(node)[0], scale, zero_point});
    out.finish(node, "DequantizeLinear", {integers, scale, zero_point});
  }

  static Support supports(const Node& node, const FakeQuantizeDynamic& /*op*/, int /*opset*/) {
    return in_single_precision(node);
  }
  static void emit(Emitter& out, const Node& node, const FakeQuantizeDynamic& op) {
    out.finish(node, "DequantizeLinear", quantize_dynamically(out, out.operands(node)[0], op.levels));
  }

  static void emit(Emitter& out, const Node& node, const DynamicLayer& op) {
    const Names in = out.operands(node);
    const Names x = quantize_dynamically(out, in[0], op.levels);
    const Name sums = out.step("MatMulInteger", {x[0], in[1], x[2], in[3]});
    const Name real_sums = out.step("Cast", {sums}, Attributes().integer("to", dtype_code(DType::f32)));
    out.finish(node, "Mul", {real_sums, out.step("Mul", {x[1], in[2]})});
  }

  static void emit(Emitter& out, const Node& node, const BlockedLayer& op) {
    Names in = out.operands(node);
    Attributes attributes =
        Attributes().integer("bits", op.bits).integer("block_size", op.block).domain(kContributedDomain);
    if (is_integer(node.inputs[0].dtype())) {
      std::swap(in[0], in[1]);
      return out.finish(node, "GatherBlockQuantized", in,
                        attributes.integer("gather_axis", 0).integer("quantize_axis", 1));
    }
    const Ints blocks = node.inputs[2].shape().values();
    if (node.inputs[1].rank() == 2) in[1] = out.step("Reshape", {in[1], out.emit_constant({blocks[0], blocks[1], -1})});
    out.finish(node, "MatMulNBits", in, attributes.integer("N", blocks[0]).integer("K", blocks[1] * op.block));
  }
};

}  // namespace

std::optional<DequantizeForm> dequantize_form(const Quantized& weight) {
  constexpr int kChannelsSince = 13, kHalfSince = 19;
  const Ints& shape = weight.data.shape();
  const Ints& counts = weight.scale.shape();
  if (weight.bits != 4 && weight.bits != 8) return std::nullopt;
  const int since = weight.bits == 4 ? kBlocksSince : weight.scale.dtype() == DType::f16 ? kHalfSince : kChannelsSince;
  if (weight.scale.size() == 1) return DequantizeForm{since};
  if (const std::optional<int64_t> axis = channel_axis(shape, counts))
    return DequantizeForm{since, {shape[*axis]}, axis};
  // Its blocks go along one axis.
  const int64_t axis = std::ranges::mismatch(shape, counts).in1 - shape.begin();
  if (axis == std::ssize(shape) || !std::equal(shape.begin() + axis + 1, shape.end(), counts.begin() + axis + 1))
    return std::nullopt;
  return DequantizeForm{kBlocksSince, counts, axis, shape[axis] / counts[axis]};
}

bool is_native_weight(const Tensor& constant, int opset) {
  const std::optional<Quantized> weight = integers_of(constant);
  const std::optional<DequantizeForm> form = weight ? dequantize_form(*weight) : std::nullopt;
  return form && form->since <= opset && weight->scale.dtype() == constant.dtype();
}

std::optional<Graph> decode_other_weights(const Graph& graph, int opset) {
  std::set<const void*> endangered;
  for_each_node(graph.body(), [&](const Node& node) {
    if (!multiplies_floats(node)) return;
    Value weight = node.inputs[1];
    while (only_moves_data(weight.node().op)) weight = weight.node().inputs[0];
    if (const Tensor* constant = constant_of(weight)) endangered.insert(identity_of(*constant));
  });
  return decode_weights(graph, [&](const Tensor& weight) {
    return is_native_weight(weight, opset) && !endangered.contains(identity_of(weight));
  });
}

void emit_weight(Emitter& out, const Name& name, const Tensor& constant) {
  const Quantized weight = integers_of(constant).value();
  const DequantizeForm form = dequantize_form(weight).value();
  const auto integers = [&](const Tensor& values) {
    Name stored = out.names().temporary("integers");
    out.add_initializer(stored, values, weight.bits);
    return stored;
  };
  Attributes attributes;
  if (form.axis) attributes.integer("axis", *form.axis);
  if (form.block > 0) attributes.integer("block_size", form.block);
  Names operands{integers(weight.data), out.literal(weight.scale.reshaped(form.shape))};
  // ONNX Runtime only takes a layer for an integer one if its zero points are given.
  if (form.block == 0 || to_ints(weight.zero_point) != Ints(weight.zero_point.size(), 0))
    operands.push_back(integers(weight.zero_point.reshaped(form.shape)));
  out.emit_node("DequantizeLinear", operands, {name}, attributes);
}

std::optional<Graph> to_unsigned_weights(const Graph& graph) {
  if (!any_node(graph, [](const Node& node) { return gives_whole_bytes(node); })) return std::nullopt;
  return rebuild(graph, {}, [](Builder& b, const Node& old, const Values& /*in*/) -> std::optional<Values> {
    const auto* constant = old.op.as<Constant>();
    const std::optional<Tensor> weight = constant != nullptr ? as_unsigned_bytes(constant->value) : std::nullopt;
    return weight ? std::optional(Values{b.constant(*weight)}) : std::nullopt;
  });
}

std::optional<Graph> to_integer_layers(const Graph& graph) {
  if (!has_encoded_weights(graph)) return std::nullopt;
  const std::map<size_t, PackedRows> packed = find_packed_weights(graph);
  const std::vector<int> uses = count_uses(graph);
  return rebuild(graph, {}, [&](Builder& b, const Node& old, const Values& in) -> std::optional<Values> {
    const std::optional<WeightUse> use = weight_of(old);
    if (!use) return std::nullopt;
    const bool looks_up = old.op == Gather{0};
    Value result;
    if (const auto found = packed.find(use->weight.id()); found != packed.end()) {
      Values operands{in[looks_up ? 1 : 0]};
      for (const Tensor& part : found->second.operands) operands.push_back(b.constant(part));
      if (!looks_up && uses[use->weight.id()] == 1)
        operands[1] = b.reshape_inferring(operands[1], operands[2].shape().followed_by({-1}));
      result = b.build(found->second.op, operands);
    } else if (!looks_up && uses[use->weight.id()] == 1) {
      result = dynamic_layer(b, in[0], *use);
    }
    if (!result) return std::nullopt;
    return Values{in.size() == 3 ? b.add(result, in[2]) : result};
  });
}

bool has_contributed_ops(const Graph& graph) {
  return any_node(graph, [](const Node& node) { return node.op.as<BlockedLayer>() != nullptr; });
}

const EmitTable<Emitter>& quantized_rules() {
  static const auto rows =
      EmitTable<Emitter>::of<Rules, FakeQuantize, FakeQuantizeDynamic, DynamicLayer, BlockedLayer>();
  return rows;
}

}  // namespace transom::onnx
