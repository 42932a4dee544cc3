// What ONNX Runtime's optimizer writes for convolutional networks. Its ops for transformers are in transformers.cpp.

#include "compose/activations.h"
#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

/// The op that the attribute `activation` names. `given` are its parameters, as far as the node has them.
Value activated(OnnxNode& n, Value x, std::span<const std::optional<double>> given) {
  Builder& b = n.b;
  const std::string_view name = n.text("activation", "");
  const auto parameter = [&](size_t index, double usual) {
    return index < given.size() ? given[index].value_or(usual) : usual;
  };
  const auto apply = [&](ActivationFn fn, double alpha, double beta = 0) {
    return b.build(Activation{fn, alpha, beta}, {x});
  };
  if (name.empty()) return x;
  if (name == "Relu") return b.relu(x);
  if (name == "Tanh") return b.unary(UnaryFn::tanh, x);
  if (name == "Sigmoid") return b.unary(UnaryFn::sigmoid, x);
  if (name == "Softplus") return b.unary(UnaryFn::softplus, x);
  if (name == "Softsign") return compose::softsign(b, x);
  if (name == "LeakyRelu") return apply(ActivationFn::leaky_relu, parameter(0, 0.01F));
  if (name == "Elu") return apply(ActivationFn::elu, parameter(0, 1));
  if (name == "HardSigmoid") return apply(ActivationFn::hard_sigmoid, parameter(0, 0.2F), parameter(1, 0.5));
  if (name == "ThresholdedRelu") return b.select(b.greater(x, parameter(0, 1)), x, 0);
  if (name == "Selu") return b.mul(apply(ActivationFn::elu, parameter(0, 1.67326319)), parameter(2, 1.05070102));
  check(name == "Clip" && given.size() == 2, "the activation \"{}\" is not supported with {} parameters", name,
        given.size());
  return apply(ActivationFn::clamp, parameter(0, 0), parameter(1, 0));
}

Results fused_conv(OnnxNode& n) {
  Value y = convolve(n, n.input(0), n.input(1), n.optional_input(2));
  if (n.optional_input(3)) y = n.b.add(y, n.input(3));
  const std::vector<double> numbers = n.reals("activation_params");
  return activated(n, y, std::vector<std::optional<double>>(numbers.begin(), numbers.end()));
}

Results fused_gemm(OnnxNode& n) {
  std::vector<std::optional<double>> given;
  for (const std::string_view name : {"activation_alpha", "activation_beta", "activation_gamma"})
    given.push_back(n.has(name) ? std::optional(n.real(name, 0)) : std::nullopt);
  return activated(n, tensor_in(find_reader("Gemm")(n).data[0]), given);
}

Value channels_first(Builder& b, Value x) { return b.move_axis(x, -1, 1); }

Results channels_last_conv(OnnxNode& n) {
  const Value x = channels_first(n.b, n.input(0));
  return n.b.move_axis(convolve(n, x, channels_first(n.b, n.input(1)), n.optional_input(2)), 1, -1);
}

Results group_norm(OnnxNode& n) {
  Builder& b = n.b;
  const bool is_channels_last = n.flag("channels_last", true);
  const Value x = precise(b, is_channels_last ? channels_first(b, n.input(0)) : n.input(0));
  check(x.rank() > 2, "needs images, got {}", x.type());
  const Value groups = b.reshape_inferring(x, {x.dim(0), n.integer("groups"), -1});
  const auto per_channel = [&](size_t index) { return b.along_axis(b.cast(n.input(index), x.dtype()), 1, x.rank()); };
  Value y = b.reshape(b.build(LayerNorm{2, n.real("epsilon", 1e-5F)}, {groups}), x.shape());
  y = b.mul(y, per_channel(1));
  y = b.add(y, per_channel(2));
  if (n.flag("activation")) y = b.unary(UnaryFn::silu, y);
  return b.cast(is_channels_last ? b.move_axis(y, 1, -1) : y, n.input(0).dtype());
}

Results bias_split_gelu(OnnxNode& n) {
  const Value x = n.b.add(n.input(0), n.input(1));
  const Values halves = split_into(n.b, x, wrap_axis(-1, x.rank()), Shape::filled(2, floor_div(x.dim(-1), 2)));
  return n.b.mul(halves[0], n.b.unary(UnaryFn::gelu, halves[1]));
}

constexpr OnnxOp kOps[] = {
    {"com.microsoft.FusedConv", fused_conv},
    {"com.microsoft.FusedGemm", fused_gemm},
    {"com.microsoft.NhwcConv", channels_last_conv},
    {"com.microsoft.GroupNorm", group_norm},
    {"com.microsoft.BiasSplitGelu", bias_split_gelu},
    {"com.microsoft.BiasAdd",
     [](OnnxNode& n) -> Results { return n.b.add(n.b.add(n.input(0), n.input(1)), n.input(2)); }},
    {"com.microsoft.GridSample|com.microsoft.Trilu", [](OnnxNode& n) { return find_reader(n.type())(n); }},
};

}  // namespace

Family fused_ops() { return kOps; }

}  // namespace transom::onnx
