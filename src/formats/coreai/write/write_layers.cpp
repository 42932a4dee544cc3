#include "formats/coreai/write/write_layers.h"

#include <algorithm>

#include "ir/builder.h"
#include "tensor/cast.h"

namespace transom::coreai {
namespace {

ValueId with_last_axes_swapped(Emitter& out, ValueId x) {
  Ints permutation = axis_range(0, out.type(x).rank());
  std::swap(permutation.back(), permutation[permutation.size() - 2]);
  return out.transpose(x, permutation);
}

Support unless_outer_product(const Dim& inner) {
  return Support::only_if(inner != 1, "the Neural Engine gets a product with an inner size of 1 wrong");
}

Support has_two_or_three_axes(const Ints& strides) {
  return Support::only_if(strides.size() > 1, "a window has two or three axes");
}

/// Only a transposed convolution pads by itself.
template <class Windowed>
ValueId padded(Emitter& out, Value x, const Windowed& op, double value) {
  const auto all_axes = [](const Ints& spatial) { return Shape{0, 0}.followed_by(Shape::of(spatial)); };
  return emit_pad(out, x, {PadMode::constant, all_axes(op.pad_before), all_axes(op.pad_after), value});
}

void finish_with_bias(Emitter& out, const Node& node, ValueId result) {
  if (node.inputs.size() < 3) return out.finish(node, result);
  Ints per_channel(node.types[0].rank(), 1);
  per_channel[1] = out.type(result).shape[1];
  const Tensor* constant = constant_of(node.inputs[2]);
  const ValueId bias = constant != nullptr ? out.constant(constant->reshaped(per_channel), out.element(result))
                                           : out.reshape(out[node.inputs[2]], per_channel);
  out.finish(node, out.binary("add", result, bias));
}

ValueId counts(Emitter& out, const Ints& values) { return out.integers(values, Element::u32); }

/// Output pixel i lies at `(i + 0.5 - offset) / scale - 0.5`, on every axis.
void interpolate(Emitter& out, const Node& node, bool align_corners, std::string_view mode) {
  const Shape& from = node.inputs[0].shape();
  const Shape& to = node.types[0].shape;
  const int64_t inset = align_corners ? 1 : 0;
  Shape new_spans = Shape::filled(from.rank(), 1);
  Shape old_spans = new_spans;
  for (int64_t axis = 2; axis < from.rank(); ++axis) {
    const std::optional<Dim> factor = exact_quotient(to[axis] - inset, from[axis] - inset);
    new_spans[axis] = factor.value_or(to[axis] - inset);
    old_spans[axis] = factor ? 1 : from[axis] - inset;
  }
  ValueId scales = 0;
  ValueId offsets = out.filled({Element::f32, {from.rank()}}, 0);
  if (new_spans.is_constant() && old_spans.is_constant()) {
    std::vector<double> ratios;
    std::vector<double> shifts;
    for (int64_t axis = 0; axis < from.rank(); ++axis) {
      ratios.push_back(static_cast<double>(new_spans[axis].value()) / static_cast<double>(old_spans[axis].value()));
      shifts.push_back((1 - ratios.back()) / 2);
    }
    scales = out.constant(tensor_of(DType::f32, {from.rank()}, ratios), Element::f32);
    if (align_corners) offsets = out.constant(tensor_of(DType::f32, {from.rank()}, shifts), Element::f32);
  } else {
    const ValueId numerators = out.cast(out.vector(new_spans), Element::f32);
    scales = out.binary("divide", numerators, out.cast(out.vector(old_spans), Element::f32));
    if (align_corners) offsets = out.with_number("mul", out.with_number("sub", scales, 1), -0.5);
  }
  out.finish(node, "interpolate", {out[node.inputs[0]], out.vector(to), scales, offsets}, mode);
}

/// A single pixel has no span between its corners.
Support unless_corners_meet(const Node& node, bool align_corners) {
  const auto is_span = [](const Dim& size) { return proves(less(1, size)); };
  return Support::only_if(!align_corners || (std::ranges::all_of(node.inputs[0].shape().from(2), is_span) &&
                                             std::ranges::all_of(node.types[0].shape.from(2), is_span)),
                          "corners cannot be aligned on a single pixel");
}

struct Rules {
  static Support supports(const Node& node, const MatMul& op, int /*version*/) {
    return unless_outer_product(node.inputs[0].dim(op.transpose_a ? -2 : -1));
  }
  static void emit(Emitter& out, const Node& node, const MatMul& op) {
    ValueIds operands = out.operands(node);
    if (op.transpose_a) operands[0] = with_last_axes_swapped(out, operands[0]);
    if (op.transpose_b) operands[1] = with_last_axes_swapped(out, operands[1]);
    out.finish(node, "broadcasting_batch_matmul", operands);
  }

  static Support supports(const Node& node, const Linear& /*op*/, int /*version*/) {
    return unless_outer_product(node.inputs[0].dim(-1));
  }
  static void emit(Emitter& out, const Node& node, const Linear& /*op*/) {
    const ValueIds in = out.operands(node);
    const ValueId product =
        out.op("broadcasting_batch_matmul", {in[0], with_last_axes_swapped(out, in[1])}, stored_type(node.types[0]));
    out.finish(node, in.size() == 3 ? out.binary("add", product, in[2]) : product);
  }

  static void emit(Emitter& out, const Node& node, const Softmax& op) {
    out.finish(node, "softmax", {out[node.inputs[0]], out.integer(op.axis)});
  }

  static Support supports(const Node& /*node*/, const Conv& op, int /*version*/) {
    return has_two_or_three_axes(op.strides);
  }
  static void emit(Emitter& out, const Node& node, const Conv& op) {
    const ValueIds operands{padded(out, node.inputs[0], op, 0), out[node.inputs[1]], counts(out, op.strides),
                            counts(out, op.dilations), out.scalar(Element::u32, static_cast<double>(op.groups))};
    finish_with_bias(out, node,
                     out.op(fmt::format("conv{}d", op.strides.size()), operands, stored_type(node.types[0])));
  }

  static Ints output_padding(const ConvTranspose& op) {
    Ints extra = op.pad_before;
    std::ranges::transform(extra, op.pad_after, extra.begin(), std::minus());
    return extra;
  }
  static Support supports(const Node& /*node*/, const ConvTranspose& op, int /*version*/) {
    const auto is_below = [](int64_t extra, int64_t stride) { return 0 <= extra && extra < stride; };
    return std::ranges::equal(output_padding(op), op.strides, is_below) ? has_two_or_three_axes(op.strides)
                                                                        : Support::no("its padding is too uneven");
  }
  static void emit(Emitter& out, const Node& node, const ConvTranspose& op) {
    const ValueIds operands{out[node.inputs[0]],
                            out[node.inputs[1]],
                            counts(out, op.strides),
                            counts(out, op.pad_before),
                            counts(out, op.dilations),
                            counts(out, output_padding(op)),
                            out.scalar(Element::u32, static_cast<double>(op.groups))};
    finish_with_bias(out, node,
                     out.op(fmt::format("conv_transpose{}d", op.strides.size()), operands, stored_type(node.types[0])));
  }

  static Support supports(const Node& node, const Pool& op, int /*version*/) {
    if (op.fn == PoolFn::average_inside) return Support::no("padding always counts in an average");
    if (op.fn == PoolFn::average && data_dtype(node) == DType::f16) return Support::via(DType::f32);
    return has_two_or_three_axes(op.strides);
  }
  static void emit(Emitter& out, const Node& node, const Pool& op) {
    const bool is_max = op.fn == PoolFn::max;
    ValueIds operands{padded(out, node.inputs[0], op, is_max ? -std::numeric_limits<double>::infinity() : 0),
                      counts(out, op.kernel), counts(out, op.strides), counts(out, op.dilations)};
    if (is_max) operands.push_back(out.scalar(Element::boolean, 0));  // The size is rounded down.
    const ValueId pooled = out.op(fmt::format("{}_pool_{}d", is_max ? "max" : "sum", op.kernel.size()), operands,
                                  stored_type(node.types[0]));
    out.finish(node,
               is_max ? pooled : out.with_number("divide", pooled, static_cast<double>(element_count(op.kernel))));
  }

  /// With a whole factor no position is a tie, so rounding it gives PyTorch's nearest pixel.
  static Support supports(const Node& node, const Upsample& op, int /*version*/) {
    return unless_corners_meet(node, op.align_corners);
  }
  static void emit(Emitter& out, const Node& node, const Upsample& op) {
    interpolate(out, node, op.align_corners, op.linear ? "linear" : "nearest_neighbor");
  }

  static Support supports(const Node& node, const ResizeLinear& op, int /*version*/) {
    return unless_corners_meet(node, op.align_corners);
  }
  static void emit(Emitter& out, const Node& node, const ResizeLinear& op) {
    interpolate(out, node, op.align_corners, "linear");
  }
};

}  // namespace

const EmitTable<Emitter>& layer_rules() {
  static const auto rows =
      EmitTable<Emitter>::of<Rules, MatMul, Linear, Softmax, Conv, ConvTranspose, Pool, Upsample, ResizeLinear>();
  return rows;
}

ValueId emit_pad(Emitter& out, Value x, const Pad& pad) {
  Shape amounts;
  Type result = x.type();
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    amounts.insert(amounts.end(), {pad.before[axis], pad.after[axis]});
    result.shape[axis] = result.shape[axis] + pad.before[axis] + pad.after[axis];
  }
  if (result == x.type()) return out[x];
  return out.op("pad", {out[x], out.unsigned_vector(amounts), out.scalar(out.element(out[x]), pad.value)},
                stored_type(result), enum_names<PadMode>()[static_cast<size_t>(pad.mode)]);
}

}  // namespace transom::coreai
