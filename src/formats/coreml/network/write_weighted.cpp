#include "formats/coreml/network/write_weighted.h"

#include <algorithm>
#include <limits>

#include "formats/coreml/common/forms.h"
#include "ir/builder.h"
#include "tensor/cast.h"

namespace transom::coreml::nn {
namespace {

using Name = Emitter::Name;

const Tensor& parameter(const Node& node, size_t index) { return *constant_of(node.inputs[index]); }

Record& with_weights(Record& layer, const Node& node) {
  layer.weights("weights", parameter(node, 1));
  return node.inputs.size() == 3 ? layer.flag("hasBias", true).weights("bias", parameter(node, 2)) : layer;
}

/// These layers take [batch, channels, height, width], so missing axes are added after the
/// channels, and dropped again.
void finish_on_images(Emitter& out, const Node& node, const Record& layer, const Emitter::Names& more_inputs = {}) {
  const Ints added = axis_range(2, 6 - node.inputs[0].rank());
  Emitter::Names inputs = more_inputs;
  inputs.insert(inputs.begin(), out.blob(node.inputs[0]));
  if (added.empty()) return out.finish(node, layer, inputs);
  for (Name& input : inputs) input = out.step(Record("expandDims").integers("axes", added), {input});
  out.finish(node, Record("squeeze").integers("axes", added), {out.step(layer, inputs)});
}

/// The entries of a window of one or two axes, for the height and the width.
Ints in_2d(const Ints& entries, int64_t neutral) { return entries.size() == 1 ? Ints{neutral, entries[0]} : entries; }

void set_3d(Record& layer, const std::string& prefix, const Ints& entries) {
  layer.integer(prefix + "Depth", entries[0])
      .integer(prefix + "Height", entries[1])
      .integer(prefix + "Width", entries[2]);
}

template <class Windowed>
void set_window(Record& layer, const Windowed& op, const Ints& kernel) {
  if (kernel.size() < 3) {
    layer.integers("kernelSize", in_2d(kernel, 1)).integers("stride", in_2d(op.strides, 1));
    layer.message(Record("valid").message(borders(in_2d(op.pad_before, 0), in_2d(op.pad_after, 0))));
    return;
  }
  set_3d(layer, "kernel", kernel);
  set_3d(layer, "stride", op.strides);
  layer.integer("customPaddingFront", op.pad_before[0]).integer("customPaddingBack", op.pad_after[0]);
  layer.integer("customPaddingTop", op.pad_before[1]).integer("customPaddingBottom", op.pad_after[1]);
  layer.integer("customPaddingLeft", op.pad_before[2]).integer("customPaddingRight", op.pad_after[2]);
}

template <class Convolution>
Record convolution_layer(const Node& node, const Convolution& op, bool transposed) {
  const Ints weight = node.inputs[1].shape().values();
  const bool is_3d = weight.size() == 5;
  Record layer(is_3d ? "convolution3d" : "convolution");
  layer.integer("outputChannels", transposed ? weight[1] * op.groups : weight[0]).integer("nGroups", op.groups);
  layer.flag("isDeconvolution", transposed);
  set_window(layer, op, {weight.begin() + 2, weight.end()});
  if (is_3d) {
    set_3d(layer.integer("inputChannels", transposed ? weight[0] : weight[1] * op.groups), "dilation", op.dilations);
  } else {
    layer.integer("kernelChannels", weight[transposed ? 0 : 1]).integers("dilationFactor", in_2d(op.dilations, 1));
  }
  return layer;
}

Support window_support(const Node& node, int version) {
  return node.inputs[0].rank() == 5 ? since_ios14(version) : Support::yes();
}

/// An epsilon of 0 would be read as the default.
Support norm_support(const Node& node, double epsilon) {
  return Support::only_if(
      node.inputs[0].rank() <= 4 && has_constant_parameters(node) && static_cast<float>(epsilon) != 0,
      "it takes up to rank 4, constant parameters and an epsilon");
}

Record norm_layer(const Node& node, double epsilon) {
  const size_t scale = node.inputs.size() - 2;
  Record layer("batchnorm");
  layer.integer("channels", parameter(node, scale).size()).real("epsilon", epsilon);
  return layer.weights("gamma", parameter(node, scale)).weights("beta", parameter(node, scale + 1));
}

/// One of the gates whose rows a recurrent layer's weight or bias stacks.
Tensor gate_of(const Tensor& stacked, int64_t gate) {
  const std::vector<double> values = to_doubles(stacked);
  const int64_t size = stacked.size() / gate_count(Cell::lstm);
  return tensor_of(DType::f32, {size}, {values.begin() + gate * size, values.begin() + (gate + 1) * size});
}

Record lstm_layer(const Node& node) {
  std::vector<double> bias = to_doubles(parameter(node, 3));
  std::ranges::transform(bias, to_doubles(parameter(node, 4)), bias.begin(), std::plus());
  Record weights("weightParams");
  int64_t gate = 0;
  for (const std::string name : {"inputGate", "outputGate", "forgetGate", "blockInput"}) {
    weights.weights(name + "WeightMatrix", gate_of(parameter(node, 1), gate));
    weights.weights(name + "RecursionMatrix", gate_of(parameter(node, 2), gate));
    weights.weights(name + "BiasVector", gate_of(tensor_of(DType::f64, {std::ssize(bias)}, bias), gate++));
  }
  Record layer("uniDirectionalLSTM");
  layer.integer("inputVectorSize", parameter(node, 1).shape()[1])
      .integer("outputVectorSize", parameter(node, 2).shape()[1]);
  for (const std::string_view function : {"sigmoid", "tanh", "tanh"})
    layer.message(Record("activations").message(Record(function)));
  // Without a threshold of its own, the cell state is clipped to 50.
  Record options("params");
  options.flag("sequenceOutput", true)
      .flag("hasBiasVectors", true)
      .real("cellClipThreshold", std::numeric_limits<float>::max());
  return layer.message(options).message(weights);
}

struct Rules {
  static void emit(Emitter& out, const Node& node, const MatMul& op) {
    out.finish(node, Record("batchedMatmul").flag("transposeA", op.transpose_a).flag("transposeB", op.transpose_b));
  }

  static Support supports(const Node& node, const Linear& /*op*/, int /*version*/) {
    return Support::only_if(has_constant_parameters(node), "it takes constant weights");
  }
  static void emit(Emitter& out, const Node& node, const Linear& /*op*/) {
    // From rank 4 on, an inner product would merge the last three axes.
    const bool is_inner = node.inputs[0].rank() <= 3;
    const Ints& shape = parameter(node, 1).shape();
    Record layer(is_inner ? "innerProduct" : "batchedMatmul");
    layer.integer(is_inner ? "inputChannels" : "weightMatrixFirstDimension", shape[1]);
    layer.integer(is_inner ? "outputChannels" : "weightMatrixSecondDimension", shape[0]);
    out.finish(node, with_weights(layer, node), {out.blob(node.inputs[0])});
  }

  /// A computed weight only works in two dimensions, and without groups.
  static Support supports(const Node& node, const Conv& op, int version) {
    if (has_constant_parameters(node)) return window_support(node, version);
    const bool has_computed_bias = node.inputs.size() == 3 && constant_of(node.inputs[2]) == nullptr;
    return Support::only_if(!has_computed_bias && node.inputs[1].shape().is_constant() && op.groups == 1 &&
                                op.strides.size() < 3 && all_ones(op.dilations),
                            "a computed weight cannot be grouped, 3-D or of a varying shape");
  }
  static void emit(Emitter& out, const Node& node, const Conv& op) {
    Record layer = convolution_layer(node, op, false);
    if (has_constant_parameters(node)) return finish_on_images(out, node, with_weights(layer, node));
    if (node.inputs.size() == 2) return finish_on_images(out, node, layer, {out.blob(node.inputs[1])});
    // A layer with a computed weight has no bias of its own.
    const Name biased = out.names().define(node.result());
    out.names().alias(node.result(), out.names().temporary("convolution"));
    finish_on_images(out, node, layer, {out.blob(node.inputs[1])});
    Ints shape(node.types[0].rank() - 1, 1);
    shape[0] = parameter(node, 2).size();
    out.add_layer(Record("addBroadcastable"),
                  {out.blob(node.result()), out.literal(parameter(node, 2).reshaped(shape))}, {biased});
    out.names().alias(node.result(), biased);
  }

  /// Backends differ on unequal padding.
  static Support supports(const Node& node, const ConvTranspose& op, int version) {
    if (op.pad_before != op.pad_after) return Support::no("the padding must be equal on both sides");

    return has_constant_parameters(node) ? window_support(node, version) : Support::no("it takes constant weights");
  }
  static void emit(Emitter& out, const Node& node, const ConvTranspose& op) {
    Record layer = convolution_layer(node, op, true);
    const Shape sizes = node.types[0].shape.from(2);
    if (sizes.is_constant()) layer.integers("outputShape", in_2d(sizes.values(), 1));
    finish_on_images(out, node, with_weights(layer, node));
  }

  static Support supports(const Node& node, const Pool& op, int version) {
    return all_ones(op.dilations) ? window_support(node, version) : Support::no("pooling has no dilation");
  }
  static void emit(Emitter& out, const Node& node, const Pool& op) {
    const bool is_3d = op.kernel.size() == 3;
    Record layer(is_3d ? "pooling3d" : "pooling");
    set_window(layer.integer("type", op.fn == PoolFn::max ? 0 : 1), op, op.kernel);
    finish_on_images(
        out, node,
        layer.flag(is_3d ? "countExcludePadding" : "avgPoolExcludePadding", op.fn == PoolFn::average_inside));
  }

  /// The layer needs two factors, and a mode that matches them.
  static Support supports(const Node& /*node*/, const Upsample& op, int version) {
    return op.linear ? since_ios14(version) : Support::yes();
  }
  static void emit(Emitter& out, const Node& node, const Upsample& op) {
    Record layer("upsample");
    if (op.linear) {
      layer.integer("mode", 1).integer("linearUpsampleMode", op.align_corners ? 1 : 2);
      out.need_ios14();
    }
    out.finish(node, layer.integers("scalingFactor", op.factors));
  }

  static Support supports(const Node& node, const BatchNorm& op, int /*version*/) {
    return norm_support(node, op.epsilon);
  }
  static void emit(Emitter& out, const Node& node, const BatchNorm& op) {
    finish_on_images(
        out, node,
        norm_layer(node, op.epsilon).weights("mean", parameter(node, 1)).weights("variance", parameter(node, 2)));
  }

  static Support supports(const Node& node, const InstanceNorm& op, int /*version*/) {
    return norm_support(node, op.epsilon);
  }
  static void emit(Emitter& out, const Node& node, const InstanceNorm& op) {
    finish_on_images(out, node,
                     norm_layer(node, op.epsilon).flag("computeMeanVar", true).flag("instanceNormalization", true));
  }

  static Support supports(const Node& /*node*/, const ResizeLinear& op, int /*version*/) {
    return Support::only_if(op.align_corners && op.sizes.is_constant(), "it needs fixed sizes, and aligned corners");
  }
  static void emit(Emitter& out, const Node& node, const ResizeLinear& op) {
    out.finish(node, Record("resizeBilinear").integers("targetSize", op.sizes.values()).message(Record("mode")));
  }

  /// The layer takes [steps, batch, features, 1, 1].
  static Support supports(const Node& node, const Recurrent& op, int /*version*/) {
    return Support::only_if(op.cell == Cell::lstm && are_constants(std::span(node.inputs).subspan(1, 4)),
                            "only an LSTM with constant weights has a layer that computes the same");
  }
  static void emit(Emitter& out, const Node& node, const Recurrent& /*op*/) {
    const auto added_axes = [](size_t index) { return index == 0 ? Ints{3, 4} : Ints{0, 3, 4}; };
    Emitter::Names inputs;
    Emitter::Names outputs;
    for (const size_t operand : {0, 5, 6}) {
      inputs.push_back(
          out.step(Record("expandDims").integers("axes", added_axes(operand)), {out.blob(node.inputs[operand])}));
      outputs.push_back(out.names().temporary("lstm"));
    }
    out.add_layer(lstm_layer(node), inputs, outputs);
    for (int i = 0; i < std::ssize(outputs); ++i)
      out.add_layer(Record("squeeze").integers("axes", added_axes(i)), {outputs[i]},
                    {out.names().define(node.result(i))});
  }

  static void emit(Emitter& out, const Node& node, const Softmax& op) {
    out.finish(node, Record("softmaxND").integer("axis", op.axis));
  }
};

}  // namespace

const EmitTable<Emitter>& weighted_table() {
  static const auto rows = EmitTable<Emitter>::of<Rules, MatMul, Linear, Conv, ConvTranspose, Pool, Upsample,
                                                  ResizeLinear, Recurrent, BatchNorm, InstanceNorm, Softmax>();
  return rows;
}

Record borders(const Ints& before, const Ints& after) {
  Record amounts("paddingAmounts");
  for (size_t i = 0; i < before.size(); ++i)
    amounts.message(Record("borderAmounts").integer("startEdgeSize", before[i]).integer("endEdgeSize", after[i]));
  return amounts;
}

}  // namespace transom::coreml::nn
