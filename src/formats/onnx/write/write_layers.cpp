#include "formats/onnx/write/write_layers.h"

#include <algorithm>

#include "tensor/cast.h"

namespace transom::onnx {
namespace {

using Name = Emitter::Name;
using Names = Emitter::Names;

// The opsets in which these came.
constexpr int kOptionalRegionSince = 13;
constexpr int kGridSampleSince = 16;
constexpr int kVolumeSampleSince = 20;
constexpr int kAttentionSince = 23;

Support unless_double(const Node& node) {
  return Support::only_if(data_dtype(node) != DType::f64, "it has no float64 form");
}

Name omitted_floats(Emitter& out) {
  return out.opset() >= kOptionalRegionSince ? "" : out.literal(Tensor(DType::f32, {0}));
}

Attributes linear_resizing(bool align_corners) {
  return Attributes()
      .text("mode", "linear")
      .text("coordinate_transformation_mode", align_corners ? "align_corners" : "half_pixel");
}

struct Rules {
  static Support supports(const Node& node, const Attention& op, int opset) {
    const Shape heads = node.types[0].shape.between(0, std::min(node.types[0].rank(), 2));
    const auto is_plain = [&](Value x) {
      return x.rank() == 4 && x.shape().between(0, 2) == heads && proves(less(0, x.shape().product()));
    };
    // ONNX Runtime takes a scale of 0 for none, and the specification takes its root.
    return Support::only_if(opset >= kAttentionSince && data_dtype(node) == DType::f32 && op.scale > 0 &&
                                std::ranges::all_of(std::span(node.inputs).first(3), is_plain),
                            "it needs opset 23, and float32 heads that are not empty");
  }
  static void emit(Emitter& out, const Node& node, const Attention& op) {
    Names in = out.operands(node);
    // A mask is not broadcast over positions.
    const Shape positions{node.inputs[0].dim(2), node.inputs[1].dim(2)};
    if (in.size() == 4 && node.inputs[3].shape().padded_to(4).from(2) != positions)
      in[3] = out.step("Expand", {in[3], out.vector(positions)});
    out.finish(node, "Attention", in, Attributes().real("scale", op.scale));
  }

  static Support supports(const Node& node, const Upsample& /*op*/, int /*opset*/) { return unless_double(node); }
  static void emit(Emitter& out, const Node& node, const Upsample& op) {
    const Name scales = out.literal(integer_tensor(DType::f32, {4}, {1, 1, op.factors[0], op.factors[1]}));
    Attributes repeating = Attributes().text("mode", "nearest").text("coordinate_transformation_mode", "asymmetric");
    out.finish(node, "Resize", {out.operands(node)[0], omitted_floats(out), scales},
               op.linear ? linear_resizing(op.align_corners) : repeating.text("nearest_mode", "floor"));
  }

  static Support supports(const Node& node, const ResizeLinear& /*op*/, int /*opset*/) { return unless_double(node); }
  static void emit(Emitter& out, const Node& node, const ResizeLinear& op) {
    const Name none = omitted_floats(out);
    out.finish(node, "Resize", {out.operands(node)[0], none, none, out.vector(node.types[0].shape)},
               linear_resizing(op.align_corners));
  }

  static Support supports(const Node& node, const GridSample& op, int opset) {
    const int rank = node.types[0].rank();
    const bool fits = rank == 4 ? opset >= kGridSampleSince : rank == 5 && opset >= kVolumeSampleSince;
    // ONNX reflects in whatever -1 and 1 stand for, and runtimes differ on a cubic kernel at the border.
    const bool agrees = op.outside != (op.align_corners ? Outside::symmetric : Outside::reflect) &&
                        (op.filter != Filter::cubic || (rank == 4 && op.outside == Outside::zeros));
    return fits && agrees ? unless_double(node) : Support::no("there is no such mode");
  }
  static void emit(Emitter& out, const Node& node, const GridSample& op) {
    constexpr std::string_view kPaddings[] = {"zeros", "border", "reflection", "reflection"};
    const bool prefixed = op.filter != Filter::nearest && out.opset() < kVolumeSampleSince;
    const std::string_view filter = enum_names<Filter>()[static_cast<size_t>(op.filter)];
    out.finish(node, "GridSample", out.operands(node),
               Attributes()
                   .text("mode", fmt::format("{}{}", prefixed ? "bi" : "", filter))
                   .text("padding_mode", kPaddings[static_cast<size_t>(op.outside)])
                   .integer("align_corners", op.align_corners ? 1 : 0));
  }

  static Support supports(const Node& node, const Recurrent& /*op*/, int /*opset*/) {
    return node.types[0].shape[2].is_constant() ? unless_double(node) : Support::no("the width must be fixed");
  }
  /// ONNX has an axis for the direction in all but the input.
  static void emit(Emitter& out, const Node& node, const Recurrent& op) {
    const Names in = out.operands(node);
    const auto directed = [&](const Name& x) {
      Name result = out.names().temporary("Unsqueeze");
      out.emit_with_axes("Unsqueeze", x, {0}, result);
      return result;
    };
    const Name biases = out.step("Concat", {in[3], in[4]}, Attributes().integer("axis", 0));
    Names inputs{in[0], directed(in[1]), directed(in[2]), directed(biases), ""};
    for (size_t state = 5; state < in.size(); ++state) inputs.push_back(directed(in[state]));

    Attributes attributes = Attributes().integer("hidden_size", node.types[0].shape[2].value());
    if (op.cell == Cell::relu) attributes.texts("activations", {"Relu"});
    if (op.cell == Cell::gru) attributes.integer("linear_before_reset", 1);
    const std::string_view type = op.cell == Cell::lstm ? "LSTM" : op.cell == Cell::gru ? "GRU" : "RNN";
    Names outputs(node.types.size());
    for (Name& output : outputs) output = out.names().temporary(type);
    out.emit_node(type, inputs, outputs, attributes);
    for (int i = 0; i < std::ssize(outputs); ++i)
      out.emit_with_axes("Squeeze", outputs[i], {i == 0 ? 1 : 0}, out.names().define(node.result(i)));
  }
};

}  // namespace

const EmitTable<Emitter>& layer_rules() {
  static const auto rows = EmitTable<Emitter>::of<Rules, Attention, Upsample, ResizeLinear, GridSample, Recurrent>();
  return rows;
}

}  // namespace transom::onnx
