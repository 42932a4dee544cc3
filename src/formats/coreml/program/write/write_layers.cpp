#include "formats/coreml/program/write/write_layers.h"

#include <algorithm>

#include "formats/coreml/common/forms.h"
#include "formats/coreml/names.h"
#include "ir/builder.h"
#include "tensor/cast.h"
#include "tensor/half.h"

namespace transom::coreml {
namespace {

using Call = Emitter::Call;

Support half_since(int first, const Node& node, int version) {
  return data_dtype(node) == DType::f16 && version < first ? Support::via(DType::f32) : Support::yes();
}

/// An epsilon must not round to 0 in float16.
double epsilon_for(const Node& node, double epsilon) {
  return data_dtype(node) == DType::f16 && epsilon > 0 ? std::max(epsilon, Half::kSmallest) : epsilon;
}

/// A device supplies no defaults, so every parameter is written, and padding is explicit.
template <class Windowed>
Call& with_window(Call& call, const Windowed& op) {
  return call.integers("strides", op.strides)
      .text("pad_type", "custom")
      .integers("pad", in_pairs(op.pad_before, op.pad_after));
}

/// A recurrent layer's weight or bias with its gates in Apple's order, which for an LSTM is input, forget, output,
/// candidate.
Emitter::Name gates_of(Emitter& out, Cell cell, const Tensor& stacked, DType dtype) {
  std::vector<double> values = to_doubles(stacked);
  const auto gate = [&](int64_t index) { return values.begin() + index * (stacked.size() / gate_count(cell)); };
  if (cell == Cell::lstm) std::swap_ranges(gate(1), gate(2), gate(2));
  Emitter::Name name = out.names().temporary("gates");
  out.add_constant(name, tensor_of(dtype, stacked.shape(), std::move(values)));
  return name;
}

Tensor sum_of(const Tensor& first, const Tensor& second) {
  std::vector<double> sums = to_doubles(first);
  std::ranges::transform(sums, to_doubles(second), sums.begin(), std::plus());
  return tensor_of(DType::f64, first.shape(), std::move(sums));
}

struct Rules {
  static Support supports(const Node& node, const Linear& /*op*/, int /*version*/) {
    return Support::only_if(has_constant_parameters(node) && is_float(data_dtype(node)) && node.inputs[0].rank() <= 3,
                            "linear takes constant float weights, up to rank 3");
  }
  static void emit(Emitter& out, const Node& node, const Linear& /*op*/) {
    Call call = out.call("linear");
    const int64_t width = node.inputs[1].dim(0).value();
    if (node.inputs.size() == 2)
      call.bind("bias", out.literal(integer_tensor(data_dtype(node), {width}, Ints(width, 0))));
    call.operands(node, {"x", "weight", "bias"}).finish(node);
  }

  static bool has_computed_bias(const Node& node) {
    return node.inputs.size() == 3 && constant_of(node.inputs[2]) == nullptr;
  }

  /// A device cannot dilate a computed weight.
  static Support supports(const Node& node, const Conv& op, int /*version*/) {
    if (!node.inputs[1].shape().is_constant()) return Support::no("the weight must have a fixed shape");
    return Support::only_if(
        !has_computed_bias(node) && (constant_of(node.inputs[1]) != nullptr || all_ones(op.dilations)),
        "a computed weight cannot be dilated");
  }
  static void emit(Emitter& out, const Node& node, const Conv& op) {
    with_window(out.call("conv").operands(node, {"x", "weight", "bias"}), op)
        .integers("dilations", op.dilations)
        .integer("groups", op.groups)
        .finish(node);
  }

  /// The op has no output padding, backends differ on unequal padding, and a computed weight needs iOS 17.
  static Support supports(const Node& node, const ConvTranspose& op, int version) {
    if (op.pad_before != op.pad_after || has_computed_bias(node))
      return Support::no("the padding must be equal on both sides");
    if (!node.inputs[1].shape().is_constant()) return Support::no("the weight must have a fixed shape");
    return Support::only_if(version >= kIos17 || constant_of(node.inputs[1]) != nullptr,
                            "a computed weight needs iOS 17");
  }
  static void emit(Emitter& out, const Node& node, const ConvTranspose& op) {
    Call call = out.call("conv_transpose");
    if (node.types[0].shape.is_constant()) call.integers("output_shape", node.types[0].shape.values());
    with_window(call.operands(node, {"x", "weight", "bias"}), op)
        .integers("dilations", op.dilations)
        .integer("groups", op.groups)
        .finish(node);
  }

  /// The op has no dilation, and its `ceil_mode` only works with even padding.
  static Support supports(const Node& /*node*/, const Pool& op, int /*version*/) {
    return Support::only_if(all_ones(op.dilations), "pooling has no dilation");
  }
  static void emit(Emitter& out, const Node& node, const Pool& op) {
    Call call = out.call(op.fn == PoolFn::max ? "max_pool" : "avg_pool");
    if (op.fn != PoolFn::max) call.flag("exclude_padding_from_average", op.fn == PoolFn::average_inside);
    with_window(call.operands(node, {"x"}), op)
        .integers("kernel_sizes", op.kernel)
        .flag("ceil_mode", false)
        .finish(node);
  }

  static void emit(Emitter& out, const Node& node, const Upsample& op) {
    Call call = out.call(op.linear ? "upsample_bilinear" : "upsample_nearest_neighbor");
    if (op.linear) call.flag("align_corners", op.align_corners);
    if (op.linear && out.version() >= kIos16) call.flag("half_pixel_centers", !op.align_corners);
    call.operands(node, {"x"})
        .integer("scale_factor_height", op.factors[0])
        .integer("scale_factor_width", op.factors[1])
        .finish(node);
  }

  /// The op takes the new sizes as constants.
  static Support supports(const Node& /*node*/, const ResizeLinear& op, int /*version*/) {
    return Support::only_if(op.sizes.is_constant(), "the new sizes must be fixed");
  }
  static void emit(Emitter& out, const Node& node, const ResizeLinear& op) {
    Call call = out.call("resize_bilinear");
    call.integer("target_size_height", op.sizes[0].value()).integer("target_size_width", op.sizes[1].value());
    call.text("sampling_mode", op.align_corners ? "STRICT_ALIGN_CORNERS" : "UNALIGN_CORNERS");
    call.operands(node, {"x"}).finish(node);
  }

  /// The nearest pixel at a tie is not specified.
  static Support supports(const Node& node, const GridSample& op, int version) {
    if (node.types[0].rank() != 4 || op.filter != Filter::linear) return Support::no("it only samples images linearly");
    if (op.outside == Outside::zeros) return Support::no("what it gives near the edge is disputed");
    return half_since(kIos16, node, version);
  }
  static void emit(Emitter& out, const Node& node, const GridSample& op) {
    constexpr std::string_view kPaddings[] = {"constant", "border", "reflection", "symmetric"};
    Call call = out.call("resample");
    call.text("sampling_mode", "bilinear").text("padding_mode", kPaddings[static_cast<size_t>(op.outside)]);
    call.number("padding_value", data_dtype(node), 0).text("coordinates_mode", "normalized_minus_one_to_one");
    call.flag("align_corners", op.align_corners).operands(node, {"x", "coordinates"}).finish(node);
  }

  /// The op takes floats, with constant weights.
  static Support supports(const Node& node, const Recurrent& op, int version) {
    if (op.cell == Cell::gru) return Support::no("a GRU resets before the product");
    if (!are_constants(std::span(node.inputs).subspan(1, 4))) return Support::no("it takes constant weights");
    return half_since(kIos17, node, version);
  }
  static void emit(Emitter& out, const Node& node, const Recurrent& op) {
    const auto weight = [&](size_t index) { return *constant_of(node.inputs[index]); };
    const auto gates = [&](const Tensor& stacked) { return gates_of(out, op.cell, stacked, data_dtype(node)); };
    Call call = out.call(op.cell == Cell::lstm ? "lstm" : "rnn");
    call.bind("x", out.names()[node.inputs[0]]).bind("initial_h", out.names()[node.inputs[5]]);
    call.bind("weight_ih", gates(weight(1)));
    call.bind("weight_hh", gates(weight(2)));
    call.bind("bias", gates(sum_of(weight(3), weight(4))));
    call.text("direction", "forward").flag("output_sequence", true);
    call.text("activation", op.cell == Cell::relu ? "relu" : "tanh");
    if (op.cell == Cell::lstm) {
      call.bind("initial_c", out.names()[node.inputs[6]]);
      call.text("recurrent_activation", "sigmoid").text("cell_activation", "tanh");
    }
    call.finish(node);
  }

  /// A device runs it only at ranks 3 and 4.
  static Support per_channel_norm(const Node& node) {
    const int rank = node.inputs[0].rank();
    return Support::only_if((rank == 3 || rank == 4) && has_constant_parameters(node),
                            "it takes rank 3 or 4, and constant parameters");
  }
  static void finish_norm(Call& call, const Node& node, double epsilon) {
    call.number("epsilon", data_dtype(node), epsilon_for(node, epsilon)).finish(node);
  }

  static Support supports(const Node& node, const BatchNorm& /*op*/, int /*version*/) { return per_channel_norm(node); }
  static void emit(Emitter& out, const Node& node, const BatchNorm& op) {
    finish_norm(out.call("batch_norm").operands(node, {"x", "mean", "variance", "gamma", "beta"}), node, op.epsilon);
  }

  static Support supports(const Node& node, const InstanceNorm& /*op*/, int /*version*/) {
    return per_channel_norm(node);
  }
  static void emit(Emitter& out, const Node& node, const InstanceNorm& op) {
    finish_norm(out.call("instance_norm").operands(node, {"x", "gamma", "beta"}), node, op.epsilon);
  }

  static Support supports(const Node& node, const LayerNorm& /*op*/, int /*version*/) {
    if (node.inputs[0].rank() == kMostRank) return Support::no("rank 5 aborts on the GPU");
    return Support::only_if(has_constant_parameters(node), "it takes constant parameters");
  }
  static void emit(Emitter& out, const Node& node, const LayerNorm& op) {
    finish_norm(out.call("layer_norm")
                    .operands(node, {"x", "gamma", "beta"})
                    .integers("axes", axis_range(op.axis, node.inputs[0].rank())),
                node, op.epsilon);
  }

  static void emit(Emitter& out, const Node& node, const Softmax& op) {
    out.call("softmax").operands(node, {"x"}).integer("axis", op.axis).finish(node);
  }
};

}  // namespace

const EmitTable<Emitter>& layer_rules() {
  static const auto rows = EmitTable<Emitter>::of<Rules, Linear, Conv, ConvTranspose, Pool, Upsample, ResizeLinear,
                                                  GridSample, Recurrent, BatchNorm, LayerNorm, InstanceNorm, Softmax>();
  return rows;
}

}  // namespace transom::coreml
