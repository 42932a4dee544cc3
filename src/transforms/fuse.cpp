#include "transforms/fuse.h"

#include <algorithm>
#include <cmath>

#include "tensor/cast.h"
#include "transforms/recognize.h"
#include "transforms/rewrite.h"
#include "transforms/simplify.h"
#include "transforms/transposes.h"
#include "transforms/trim.h"
#include "weights/encoded_tensor.h"

namespace transom {
namespace {

bool all_constant_after_first(const Values& values) {
  return std::all_of(values.begin() + 1, values.end(), [](Value value) { return constant_of(value) != nullptr; });
}

/// The weight of a convolution or linear layer, with each output channel multiplied by its gain.
Value scale_channels(Builder& b, const Node& layer, Value gain) {
  const Value weight = b.cast(layer.inputs[1], gain.dtype());
  const auto* transposed = layer.op.as<ConvTranspose>();
  if (transposed == nullptr) return b.mul(weight, b.along_axis(gain, 0, weight.rank()));
  const Value grouped = b.reshape(weight, {transposed->groups, floor_div(weight.dim(0), transposed->groups),
                                           weight.dim(1), weight.shape().from(2).product()});
  return b.reshape(b.mul(grouped, b.reshape(gain, {transposed->groups, 1, weight.dim(1), 1})), weight.shape());
}

/// Whether the layer's weight is integers, whose scales can take a gain for each output channel.
bool has_scaled_rows(const Node& layer) {
  const Tensor* weight = layer.op.as<Conv>() || layer.op.as<Linear>() ? constant_of(layer.inputs[1]) : nullptr;
  const auto encoding = weight != nullptr ? compression::encoding_of(*weight) : std::nullopt;
  const auto* integers = encoding ? std::get_if<compression::Quantized>(&*encoding) : nullptr;
  return integers != nullptr && (integers->scale.size() == 1 || integers->scale.shape()[0] == weight->shape()[0]);
}

/// Whether `x` comes from a layer whose constant weights have a row or a filter for each index of its axis 1.
/// Weights that would lose their compression if their channels were scaled do not count.
bool has_channel_weights(Value x) {
  const Node& layer = x.node();
  const bool fits = layer.op.as<Conv>() || layer.op.as<ConvTranspose>() || (layer.op.as<Linear>() && x.rank() == 2);
  return fits && all_constant_after_first(layer.inputs) &&
         (!compression::is_encoded(*constant_of(layer.inputs[1])) || has_scaled_rows(layer));
}

/// (x - center) * gain + shift, with a number for each channel. Any of the three may be absent.
struct ChannelMap {
  Value center;
  Value gain;
  Value shift;
};

Value fold_into_layer(Builder& b, Value x, const ChannelMap& map) {
  const Node& layer = x.node();
  const DType precise = (map.gain ? map.gain : map.shift).dtype();
  Value bias = layer.inputs.size() == 3 ? b.cast(layer.inputs[2], precise) : Value();
  if (map.center) bias = bias ? b.sub(bias, map.center) : b.neg(map.center);
  if (map.gain && bias) bias = b.mul(bias, map.gain);
  if (map.shift) bias = bias ? b.add(bias, map.shift) : map.shift;
  Values inputs{layer.inputs[0], map.gain ? b.cast(scale_channels(b, layer, map.gain), x.dtype()) : layer.inputs[1]};
  if (bias) inputs.push_back(b.cast(bias, x.dtype()));
  return b.build(layer.op, inputs);
}

/// Into the layer before it, or if `through_sum`, into the two whose sum it takes.
Value fold_batch_norm(Builder& b, const BatchNorm& norm, const Values& in, bool through_sum) {
  const Values layers = through_sum && in[0].node().op == Binary{BinaryFn::add} ? in[0].node().inputs : Values{in[0]};
  const auto fits = [&](Value x) { return has_channel_weights(x) && x.shape() == in[0].shape(); };
  if (!std::ranges::all_of(layers, fits) || !all_constant_after_first(in)) return {};

  const auto precise = [&](Value x) { return b.cast(x, in[0].dtype() == DType::f64 ? DType::f64 : DType::f32); };
  const Value gain = b.div(precise(in[3]), b.sqrt(b.add(precise(in[2]), norm.epsilon)));
  const Value first = fold_into_layer(b, layers[0], {precise(in[1]), gain, precise(in[4])});
  return layers.size() == 1 ? first : b.add(first, fold_into_layer(b, layers[1], {.gain = gain}));
}

/// A batch norm that was written out, as a product or a sum with a number for each channel.
Value fold_channel_constants(Builder& b, BinaryFn fn, const Values& in) {
  const Value x = in[0];
  const Tensor* numbers = constant_of(in[1]);
  const bool is_only_bias = fn == BinaryFn::add && x.node().inputs.size() == 2;
  if (numbers == nullptr || (x.dtype() != DType::f32 && !is_only_bias) || x.rank() < 3 || !has_channel_weights(x))
    return {};
  if (in[1].shape().padded_to(x.rank()) != Shape::filled(x.rank(), 1).with(1, x.dim(1))) return {};
  if (!std::ranges::all_of(to_doubles(*numbers), [](double number) { return std::isfinite(number); })) return {};
  const Value vector = b.flatten(in[1]);
  return fold_into_layer(b, x, fn == BinaryFn::mul ? ChannelMap{.gain = vector} : ChannelMap{.shift = vector});
}

/// Some quantized layers multiply by their integers, and scale the result. Such sums overflow float16.
Value absorb_scales(Builder& b, const Values& in) {
  const Node& layer = in[0].node();
  if (layer.op.as<Linear>() == nullptr || constant_of(in[1]) == nullptr || !has_scaled_rows(layer)) return {};
  const Dim count = in[1].shape().product();
  const bool is_per_channel =
      in[1].rank() <= in[0].rank() && (count == 1 || (count == in[0].dim(-1) && count == in[1].dim(-1)));
  return is_per_channel && in[0].dtype() == DType::f32 ? fold_into_layer(b, in[0], {.gain = b.flatten(in[1])})
                                                       : Value();
}

Value absorb_padding(Builder& b, Conv conv, Values in) {
  const auto* pad = in[0].produced_by<Pad>();
  if (pad == nullptr || pad->mode != PadMode::constant || pad->value != 0 || pad->pads(0) || pad->pads(1)) return {};
  if (!pad->before.is_constant() || !pad->after.is_constant()) return {};
  for (size_t i = 0; i < conv.strides.size(); ++i) {
    conv.pad_before[i] += pad->before[i + 2].value();
    conv.pad_after[i] += pad->after[i + 2].value();
  }
  in[0] = in[0].node().inputs[0];
  return b.build(conv, in);
}

/// Takes a swap of the last two axes off `x`, and says whether there was one.
bool strip_transpose(Value& x) {
  Ints swapped = axis_range(0, x.rank());
  std::swap(swapped[x.rank() - 1], swapped[x.rank() - 2]);
  if (x.node().op != Transpose{swapped}) return false;
  x = x.node().inputs[0];
  return true;
}

Value absorb_transposes(Builder& b, MatMul product, Values in) {
  product.transpose_a ^= strip_transpose(in[0]);
  product.transpose_b ^= strip_transpose(in[1]);
  if (product.transpose_a || in[1].rank() != 2 || constant_of(in[1]) == nullptr || !is_float(in[1].dtype())) {
    return b.build(product, in);
  }
  return b.build(Linear{}, {in[0], product.transpose_b ? in[1] : b.transpose(in[1], {1, 0})});
}

Value absorb_bias(Builder& b, const Values& in) {
  const Node& layer = in[0].node();
  const bool is_bias = constant_of(in[1]) != nullptr && in[0].rank() > 0 && in[1].shape() == Shape{in[0].dim(-1)};
  if (layer.op.as<Linear>() == nullptr || layer.inputs.size() != 2 || !is_bias) return {};
  return b.build(Linear{}, {layer.inputs[0], layer.inputs[1], in[1]});
}

}  // namespace

Graph fuse(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  // A layer with other users would have to run twice.
  const auto is_used_once = [&](Value old) { return uses[old.id()] == 1; };
  const NodeRewrite merge = [&](Builder& b, const Node& old, const Values& in) -> std::optional<Values> {
    const bool sole_user = !in.empty() && is_used_once(old.inputs[0]);
    Value fused;
    if (const auto* norm = old.op.as<BatchNorm>(); norm != nullptr && sole_user)
      fused = fold_batch_norm(b, *norm, in, std::ranges::all_of(old.inputs[0].node().inputs, is_used_once));
    if (const auto* binary = old.op.as<Binary>(); binary != nullptr && sole_user) {
      if (binary->fn == BinaryFn::add) fused = absorb_bias(b, in);
      if (binary->fn == BinaryFn::mul) fused = absorb_scales(b, in);
      if (!fused && (binary->fn == BinaryFn::add || binary->fn == BinaryFn::mul))
        fused = fold_channel_constants(b, binary->fn, in);
    }
    if (const auto* conv = old.op.as<Conv>()) fused = absorb_padding(b, *conv, in);
    if (const auto* product = old.op.as<MatMul>()) {
      const bool is_plain = !product->transpose_a && !product->transpose_b;
      if (is_plain && sole_user && std::ranges::all_of(old.inputs[0].node().inputs, is_used_once))
        fused = recognize_attention(b, in[0], in[1]);
      if (!fused) fused = absorb_transposes(b, *product, in);
    }
    if (!fused) fused = skip_transpose(b, old.op, in);
    if (!fused) fused = recognize_composite(b, old.op, in);
    return fused ? std::optional(Values{fused}) : std::nullopt;
  };
  return trim_unread_rows(rebuild(graph, simplify_node, merge));
}

}  // namespace transom
