#include "formats/coreml/write_layers.h"

#include <algorithm>

#include "base/cast.h"
#include "base/half.h"
#include "formats/coreml/names.h"
#include "ops/builder.h"

namespace transom::coreml {
namespace {

using Call = Emitter::Call;

/// Rule 20.
bool has_constant_parameters(const Node& node) {
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                     [](Value input) { return constant_of(input) != nullptr; });
}

bool all_ones(const Ints& values) { return std::ranges::count(values, 1) == std::ssize(values); }

/// Rule 66.
double epsilon_for(const Node& node, double epsilon) {
  return data_dtype(node) == DType::f16 && epsilon > 0 ? std::max(epsilon, Half::kSmallest) : epsilon;
}

/// Rules 17, 18 and 34: every parameter is written, and padding is explicit.
template <class Windowed>
Call& with_window(Call& call, const Windowed& op) {
  return call.integers("strides", op.strides)
      .text("pad_type", "custom")
      .integers("pad", in_pairs(op.pad_before, op.pad_after));
}

struct Rules {
  /// Rules 20, 25 and 26.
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

  /// Rule 21.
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

  /// Rules 21, 36 and 37.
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

  /// Rule 35.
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

  /// Rules 26 to 28.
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
  static const auto rows = EmitTable<Emitter>::of<Rules, Linear, Conv, ConvTranspose, Pool, Upsample, BatchNorm,
                                                  LayerNorm, InstanceNorm, Softmax>();
  return rows;
}

Ints in_pairs(const Ints& before, const Ints& after) {
  Ints pairs;
  for (size_t i = 0; i < before.size(); ++i) pairs.insert(pairs.end(), {before[i], after[i]});
  return pairs;
}

}  // namespace transom::coreml
