// Formats and exporters spell a quantized weight in many ways, but each comes down to the same three nodes:
//
//     mul(sub(cast(bytes), zero_point), scale)
//
// Folding them one at a time, without ever computing the floats, finds the weight in all of those spellings. The cast
// gives an affine encoding with a scale of 1 and a zero point of 0, and the other two fill those in.

#include "transforms/fold_encoded.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/ops.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"
#include "tensor/strided.h"
#include "weights/encoded_tensor.h"

namespace transom {
namespace {

using namespace compression;

Tensor broadcast(const Tensor& x, const Ints& shape) {
  return gather_strided(x, shape, Layout::broadcast(x.shape(), shape.size()));
}

bool all_equal(const Tensor& x, double value) { return std::ranges::count(to_doubles(x), value) == x.size(); }

/// Gives the weight a block for each element of `operand`, and returns that with an element for each block. Nothing if
/// the blocks would not line up, or would be so many that they undo the compression.
std::optional<Tensor> align_blocks(Quantized& weight, const Tensor& operand) {
  constexpr int64_t kSmallestBlock = 4;
  Ints counts = weight.scale.shape();
  const Ints wanted = Shape::of(operand.shape()).padded_to(weight.data.rank()).values();
  for (size_t axis = 0; axis < counts.size(); ++axis) {
    if (wanted[axis] != 1 && counts[axis] != 1 && counts[axis] != wanted[axis]) return std::nullopt;
    counts[axis] = std::max(counts[axis], wanted[axis]);
  }
  if (element_count(counts) * kSmallestBlock > weight.data.size()) return std::nullopt;
  weight.scale = broadcast(weight.scale, counts);
  weight.zero_point = broadcast(weight.zero_point, counts);
  return broadcast(operand, counts);
}

std::optional<Encoding> with_zero_point(Quantized weight, const Tensor& subtracted) {
  if (!all_equal(weight.scale, 1) || !all_equal(weight.zero_point, 0)) return std::nullopt;
  const std::optional<Tensor> zero_point = align_blocks(weight, subtracted);
  const IntegerLimits limits = integer_limits(weight.data.dtype());
  const auto fits = [&](double value) {
    return value >= static_cast<double>(limits.lowest) && value <= static_cast<double>(limits.highest) &&
           value == std::floor(value);
  };
  if (!zero_point || !std::ranges::all_of(to_doubles(*zero_point), fits)) return std::nullopt;
  weight.zero_point = cast(*zero_point, weight.data.dtype());
  return weight;
}

std::optional<Encoding> with_scale(Quantized weight, const Tensor& factor) {
  if (!all_equal(weight.scale, 1)) return std::nullopt;
  const std::optional<Tensor> scale = align_blocks(weight, factor);
  if (!scale) return std::nullopt;
  weight.scale = *scale;
  return weight;
}

/// A cut along axes that each have one scale for all indices, or one for each.
std::optional<Encoding> sliced(Quantized weight, const Slice& op) {
  const auto cut = [&](const Tensor& x) {
    Ints shape = x.shape();
    Layout source = Layout::contiguous(shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != weight.data.shape()[axis]) continue;
      shape[axis] = op.size[axis].value();
      source.offset += op.begin[axis].value() * source.strides[axis];
      source.strides[axis] *= op.step[axis];
    }
    return gather_strided(x, shape, source);
  };
  for (int axis = 0; axis < weight.data.rank(); ++axis) {
    const int64_t size = weight.data.shape()[axis];
    const int64_t count = weight.scale.shape()[axis];
    if (op.size[axis] == 0 || (op.size[axis] != size && count != 1 && count != size)) return std::nullopt;
  }
  return Quantized{weight.bits, cut(weight.data), cut(weight.scale), cut(weight.zero_point)};
}

std::optional<Encoding> fold_step(const Node& node, const Encoding& encoding, const Tensors& operands) {
  if (const auto* transpose = node.op.as<Transpose>()) return transposed(encoding, transpose->perm);
  const auto* weight = std::get_if<Quantized>(&encoding);
  if (weight == nullptr) return std::nullopt;
  if (const auto* slice = node.op.as<Slice>()) return sliced(*weight, *slice);
  if (node.types[0] != Type::of(operands[0])) return std::nullopt;
  if (node.op == Binary{BinaryFn::sub}) return with_zero_point(*weight, operands[1]);
  const bool scales = node.op == Binary{BinaryFn::mul} && node.types[0].dtype != DType::f64;
  return scales ? with_scale(*weight, operands[1]) : std::nullopt;
}

}  // namespace

std::optional<Tensor> fold_encoded(const Node& node, const Tensors& operands) {
  const DType dtype = node.types[0].dtype;
  // A matrix is transposed by its recipe, which remembers what it came from.
  if (operands.empty() || !is_float(dtype) || node.op == Transpose{{1, 0}}) return std::nullopt;
  const Tensor& x = operands[0];
  std::optional<Encoding> result;
  if (node.op.as<Cast>() != nullptr) {
    const bool is_weight = x.rank() >= 2 && x.size() * sizeof(float) >= kSmallestDeferredBytes;
    if (!is_weight || (x.dtype() != DType::u8 && x.dtype() != DType::i8)) return std::nullopt;
    const Ints one_block(x.rank(), 1);
    result = Quantized{8, x, tensor_of(DType::f32, one_block, {1}), tensor_of(x.dtype(), one_block, {0})};
  } else if (const std::optional<Encoding> encoding = encoding_of(x)) {
    result = fold_step(node, *encoding, operands);
  }
  return result ? std::optional(deferred_cast(encoded_tensor(std::move(*result)), dtype)) : std::nullopt;
}

}  // namespace transom
