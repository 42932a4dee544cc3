#include "passes/fuse.h"

#include <algorithm>

#include "passes/recognize.h"
#include "passes/rewrite.h"
#include "passes/simplify.h"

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

Value fold_batch_norm(Builder& b, const BatchNorm& norm, const Values& in) {
  const Node& layer = in[0].node();
  const bool foldable =
      layer.op.as<Conv>() || layer.op.as<ConvTranspose>() || (layer.op.as<Linear>() && in[0].rank() == 2);
  if (!foldable || !all_constant_after_first(in) || !all_constant_after_first(layer.inputs)) return {};

  const DType dtype = in[0].dtype();
  const auto precise = [&](Value x) { return b.cast(x, dtype == DType::f64 ? DType::f64 : DType::f32); };
  const Value gain = b.div(precise(in[3]), b.sqrt(b.add(precise(in[2]), norm.epsilon)));
  const Value offset =
      layer.inputs.size() == 3 ? b.sub(precise(layer.inputs[2]), precise(in[1])) : b.neg(precise(in[1]));
  const Value bias = b.add(b.mul(offset, gain), precise(in[4]));
  return b.build(layer.op, {layer.inputs[0], b.cast(scale_channels(b, layer, gain), dtype), b.cast(bias, dtype)});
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
  return rebuild(graph, simplify_node, [&](Builder& b, const Node& old, const Values& in) -> std::optional<Values> {
    // A layer with other users would have to run twice.
    const bool sole_user = !in.empty() && uses[old.inputs[0].id()] == 1;
    Value fused;
    if (const auto* norm = old.op.as<BatchNorm>(); norm != nullptr && sole_user) fused = fold_batch_norm(b, *norm, in);
    if (old.op == Binary{BinaryFn::add} && sole_user) fused = absorb_bias(b, in);
    if (const auto* conv = old.op.as<Conv>()) fused = absorb_padding(b, *conv, in);
    if (const auto* product = old.op.as<MatMul>()) fused = absorb_transposes(b, *product, in);
    if (!fused) fused = recognize_composite(b, old.op, in);
    return fused ? std::optional(Values{fused}) : std::nullopt;
  });
}

}  // namespace transom
