// Formats and exporters spell a quantized weight in many ways, but each comes down to the same three nodes:
//
//     mul(sub(cast(bytes), zero_point), scale)
//
// Folding them one at a time, without ever computing the floats, finds the weight in all of those spellings. The cast
// gives an affine encoding with a scale of 1 and a zero point of 0, and the other two fill those in.

#include "transforms/fold_encoded.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/ops/ops.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"
#include "tensor/strided.h"
#include "weights/encoded_tensor.h"

namespace transom {
namespace {

using namespace compression;

constexpr int64_t kSmallestBlock = 4;

Tensor broadcast(const Tensor& x, const Ints& shape) {
  return gather_strided(x, shape, Layout::broadcast(x.shape(), shape.size()));
}

bool all_equal(const Tensor& x, double value) { return std::ranges::count(to_doubles(x), value) == x.size(); }

/// Gives the weight a block for each element of `operand`, and returns that with an element for each block. Nothing if
/// the blocks would not line up, or would be so many that they undo the compression.
std::optional<Tensor> align_blocks(Quantized& weight, const Tensor& operand) {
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
  const std::optional<Tensor> gains = align_blocks(weight, factor);
  if (!gains) return std::nullopt;
  std::vector<double> scales = to_doubles(weight.scale);
  std::ranges::transform(scales, to_doubles(*gains), scales.begin(), std::multiplies());
  weight.scale = tensor_of(weight.scale.dtype(), gains->shape(), std::move(scales));
  return weight;
}

/// Of rows, which then each have their own scales.
std::optional<Encoding> concatenated(const Tensors& parts) {
  Tensors data;
  Tensors scales;
  Tensors zero_points;
  for (const Tensor& part : parts) {
    const std::optional<Encoding> encoding = encoding_of(part);
    const auto* weight = encoding ? std::get_if<Quantized>(&*encoding) : nullptr;
    if (weight == nullptr) return std::nullopt;
    Ints counts = weight->scale.shape();
    const int64_t rows = part.shape()[0];
    if (std::exchange(counts[0], rows) != 1 && weight->scale.shape()[0] != rows) return std::nullopt;
    data.push_back(weight->data);
    scales.push_back(broadcast(weight->scale, counts));
    zero_points.push_back(broadcast(weight->zero_point, counts));
    if (data[0].dtype() != weight->data.dtype() ||
        !std::ranges::equal(std::span(counts).subspan(1), std::span(scales[0].shape()).subspan(1)))
      return std::nullopt;
  }
  const auto joined = [](const Tensors& pieces) {
    Ints shape = pieces[0].shape();
    shape[0] = 0;
    for (const Tensor& piece : pieces) shape[0] += piece.shape()[0];
    Tensor whole(pieces[0].dtype(), shape);
    std::byte* next = whole.mutable_data();
    for (const Tensor& piece : pieces) next = std::copy_n(piece.data(), piece.byte_size(), next);
    return whole;
  };
  return Quantized{8, joined(data), joined(scales), joined(zero_points)};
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
  const auto* palette = std::get_if<Palettized>(&encoding);
  if (palette != nullptr && !palette->scales && node.op == Binary{BinaryFn::mul} &&
      node.types[0] == Type::of(operands[0]) && operands[1].dtype() == palette->tables.dtype() &&
      operands[1].size() > 1 && operands[1].size() * kSmallestBlock <= operands[0].size()) {
    return Palettized{palette->bits, palette->indices, palette->tables,
                      operands[1].reshaped(Shape::of(operands[1].shape()).padded_to(operands[0].rank()).values())};
  }
  const auto* weight = std::get_if<Quantized>(&encoding);
  if (weight == nullptr) return std::nullopt;
  if (const auto* slice = node.op.as<Slice>()) return sliced(*weight, *slice);
  if (node.types[0] != Type::of(operands[0])) return std::nullopt;
  if (node.op == Binary{BinaryFn::sub}) return with_zero_point(*weight, operands[1]);
  // A recipe multiplies by one number, and remembers what it came from.
  const bool scales = node.op == Binary{BinaryFn::mul} && node.types[0].dtype != DType::f64 &&
                      (operands[1].size() > 1 || all_equal(weight->scale, 1));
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
  } else if (node.op == Concat{0}) {
    result = concatenated(operands);
  } else if (const std::optional<Encoding> encoding = encoding_of(x)) {
    result = fold_step(node, *encoding, operands);
  }
  return result ? std::optional(deferred_cast(encoded_tensor(std::move(*result)), dtype)) : std::nullopt;
}

}  // namespace transom
