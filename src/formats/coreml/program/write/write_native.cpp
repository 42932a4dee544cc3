#include "formats/coreml/program/write/write_native.h"

#include "formats/coreml/common/forms.h"
#include "formats/coreml/program/write/native_ops.h"
#include "tensor/cast.h"

namespace transom::coreml {
namespace {

using Call = Emitter::Call;

Support floats_since(int first, const Node& node, int version) {
  return Support::only_if(version >= first && is_float(data_dtype(node)), "there is no such op");
}

void emit_update(Emitter& out, const Node& node, const Slice& window) {
  const auto [begin, end, from_start, to_end] = MaskedBounds(window, node.inputs[0].shape());
  Call call = out.call("slice_update");
  call.operands(node, {"x", "update"}).bind("begin", out.vector(begin));
  call.bind("end", out.vector(end)).integers("stride", window.step);
  call.flags("begin_mask", from_start).flags("end_mask", to_end).flags("squeeze_mask", Ints(window.step.size(), 0));
  call.finish(node);
}

struct Rules {
  static Support supports(const Node& /*node*/, const SliceUpdate& /*op*/, int version) {
    return Support::only_if(version >= kIos18, "it needs iOS 18");
  }
  static void emit(Emitter& out, const Node& node, const SliceUpdate& op) {
    const Shape& size = node.inputs[1].shape();
    Slice window{Shape::filled(size.rank(), 0).with(op.axis, op.begin), size, Ints(size.size(), 1)};
    window.step[op.axis] = op.step;
    emit_update(out, node, window);
  }

  static void emit(Emitter& out, const Node& node, const WindowUpdate& op) {
    emit_update(out, node, {op.begin, node.inputs[1].shape(), op.step});
  }

  static void emit(Emitter& out, const Node& node, const Split& op) {
    out.call("split").operands(node, {"x"}).integers("split_sizes", op.sizes).integer("axis", op.axis).finish(node);
  }

  static Support supports(const Node& node, const PixelShuffle& /*op*/, int version) {
    return floats_since(kIos15, node, version);
  }
  static void emit(Emitter& out, const Node& node, const PixelShuffle& op) {
    out.call("pixel_shuffle").operands(node, {"x"}).integer("upscale_factor", op.factor).finish(node);
  }

  static Support supports(const Node& node, const PixelUnshuffle& /*op*/, int version) {
    return floats_since(kIos16, node, version);
  }
  static void emit(Emitter& out, const Node& node, const PixelUnshuffle& op) {
    const Emitter::Name factor = out.names().temporary("factor");
    out.add_constant(factor, {MilDType::uint32, {}}, integer_tensor(DType::u32, {}, {op.factor}));
    out.call("pixel_unshuffle").operands(node, {"x"}).bind("downscale_factor", factor).finish(node);
  }

  static Support supports(const Node& node, const FakeQuantize& /*op*/, int version) {
    return Support::only_if(version >= kIos17 && node.types[0].rank() > 0, "quantize needs iOS 17");
  }
  static void emit(Emitter& out, const Node& node, const FakeQuantize& op) {
    const MilDType integers = op.is_signed ? MilDType::int8 : MilDType::uint8;
    const Emitter::Name zero_point = out.names().temporary("zero_point");
    out.add_constant(zero_point, {integers, {}}, integer_tensor(op.integers(), {}, {op.zero_point}));
    const auto mapping = [&](std::string_view type) {
      Call call = out.call(type);
      call.number("scale", data_dtype(node), op.scale).bind("zero_point", zero_point);
      return call;
    };
    Call quantize = mapping("quantize");
    quantize.operands(node, {"input"}).text("output_dtype", op.is_signed ? "int8" : "uint8");
    mapping("dequantize").bind("input", quantize.step({integers, mil_type(node.types[0]).shape})).finish(node);
  }

  static void emit(Emitter& out, const Node& node, const ScaledAttention& /*op*/) {
    out.call("scaled_dot_product_attention").operands(node, {"query", "key", "value", "attn_mask"}).finish(node);
  }

  static void emit(Emitter& out, const Node& node, const ChannelProduct& /*op*/) {
    Call call = out.call("einsum");
    call.bind_all("values", {out.names()[node.inputs[0]], out.names()[node.inputs[1]]});
    call.text("equation", "nchw,nwhu->nchu").finish(node);
  }

  static void emit(Emitter& out, const Node& node, const ChannelNorm& op) {
    Call call = out.call("layer_norm");
    call.operands(node, {"x", "gamma", "beta"}).integers("axes", {1});
    call.number("epsilon", data_dtype(node), op.epsilon).finish(node);
  }

  /// From iOS 17 the boxes lie along the last axis, and the op has neither a least score nor a count among its results.
  static void emit(Emitter& out, const Node& node, const SelectBoxes& op) {
    const bool boxes_last = out.version() >= kIos17;
    const auto arranged = [&](MilType type) {
      if (boxes_last) std::swap(type.shape[1], type.shape[2]);
      return type;
    };
    Call call = out.call("non_maximum_suppression");
    std::vector<Variable> results;
    for (const auto& [parameter, operand] : {std::pair("boxes", node.inputs[0]), std::pair("scores", node.inputs[1])}) {
      MilType type = mil_type(operand.type());
      Emitter::Name name = out.names()[operand];
      if (boxes_last) name = out.call("transpose").bind("x", name).integers("perm", {0, 2, 1}).step(arranged(type));
      call.bind(parameter, name);
      type.shape[1] = op.most_kept;
      results.push_back({out.names().temporary(parameter), arranged(type)});
    }
    const MilType positions = mil_type(node.types[0]);
    results.push_back({out.names().define(node.result()), positions});
    if (!boxes_last) {
      call.number("score_threshold", DType::f32, 0);
      results.push_back({out.names().temporary("count"), {MilDType::int32, {positions.shape[0]}}});
    }
    call.number("iou_threshold", DType::f32, op.most_overlap).integer("max_boxes", op.most_kept);
    call.flag("per_class_suppression", false).giving(std::move(results));
  }
};

}  // namespace

const EmitTable<Emitter>& native_rules() {
  static const auto rows =
      EmitTable<Emitter>::of<Rules, SliceUpdate, WindowUpdate, Split, PixelShuffle, PixelUnshuffle, FakeQuantize,
                             ScaledAttention, ChannelProduct, ChannelNorm, SelectBoxes>();
  return rows;
}

}  // namespace transom::coreml
