// RNN, GRU and LSTM.

#include "compose/recurrent.h"

#include <algorithm>
#include <cctype>

#include "compose/activations.h"
#include "compose/quantization.h"
#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

using Function = RecurrentLayer::Function;

struct NamedActivation {
  std::string_view name;
  /// The defaults of the parameters that it has.
  std::optional<double> alpha;
  std::optional<double> beta;
  Value (*apply)(Builder&, Value x, double alpha, double beta);
};

template <UnaryFn kFn>
Value plain(Builder& b, Value x, double /*alpha*/, double /*beta*/) {
  return b.unary(kFn, x);
}

template <ActivationFn kFn>
Value parametric(Builder& b, Value x, double alpha, double beta) {
  return b.build(Activation{kFn, alpha, beta}, {x});
}

constexpr NamedActivation kActivations[] = {
    {"relu", {}, {}, plain<UnaryFn::relu>},
    {"tanh", {}, {}, plain<UnaryFn::tanh>},
    {"sigmoid", {}, {}, plain<UnaryFn::sigmoid>},
    {"softplus", {}, {}, plain<UnaryFn::softplus>},
    {"softsign", {}, {}, [](Builder& b, Value x, double, double) { return compose::softsign(b, x); }},
    {"leakyrelu", 0.01, {}, parametric<ActivationFn::leaky_relu>},
    {"elu", 1, {}, parametric<ActivationFn::elu>},
    {"hardsigmoid", 0.2, 0.5, parametric<ActivationFn::hard_sigmoid>},
    {"thresholdedrelu",
     1,
     {},
     [](Builder& b, Value x, double alpha, double) { return b.select(b.greater(x, alpha), x, 0); }},
    {"affine", 1, 0, [](Builder& b, Value x, double alpha, double beta) { return b.add(b.mul(x, alpha), beta); }},
    {"scaledtanh", 1, 1, compose::scaled_tanh},
};

/// Hands out the activations of one direction after another. Each takes the next parameters, if it has any.
class Activations {
 public:
  explicit Activations(OnnxNode& n)
      : names_(n.texts("activations")), alphas_(n.reals("activation_alpha")), betas_(n.reals("activation_beta")) {}

  bool next_is(std::string_view name) const {
    const auto same = [](unsigned char given, char lower) { return std::tolower(given) == lower; };
    return used_ < names_.size() && std::ranges::equal(names_[used_], name, same);
  }

  /// Empty if it is the usual one.
  Function next(std::string_view usual) {
    if (names_.empty()) return {};
    check(used_ < names_.size(), "there are too few activations");
    const auto* found = std::ranges::find_if(kActivations, [&](const auto& entry) { return next_is(entry.name); });
    check(found != std::end(kActivations), "the activation {} is not supported", names_[used_]);
    ++used_;
    if (found->name == usual) return {};
    return [found, alpha = take(alphas_, found->alpha), beta = take(betas_, found->beta)](Builder& b, Value x) {
      return found->apply(b, x, alpha, beta);
    };
  }

 private:
  static double take(std::vector<double>& given, std::optional<double> fallback) {
    if (!fallback || given.empty()) return fallback.value_or(0);
    const double first = given.front();
    given.erase(given.begin());
    return first;
  }

  std::vector<std::string_view> names_;
  std::vector<double> alphas_;
  std::vector<double> betas_;
  size_t used_ = 0;
};

/// ONNX Runtime's quantized layer has its weights transposed, and their scales and zero points as further inputs.
enum class Weights : uint8_t { floats, integers };

RecurrentLayer layer_of(OnnxNode& n, Cell cell, Weights weights, int64_t direction, Activations& activations) {
  Builder& b = n.b;
  const auto own = [&](size_t index) {
    return n.optional_input(index) ? b.pick(n.input(index), 0, direction) : Value();
  };
  check(n.input(1).rank() == 3 && n.input(2).rank() == 3, "the weights have three axes");
  RecurrentLayer layer{.cell = cell, .input_weight = own(1), .hidden_weight = own(2)};
  if (weights == Weights::integers) {
    layer.input_weight = b.swap_axes(compose::dequantize(b, own(1), {own(8), own(9), 1}), 0, 1);
    layer.hidden_weight = b.swap_axes(compose::dequantize(b, own(2), {own(10), own(11), 1}), 0, 1);
    layer.operand = [](Builder& inner, Value x) { return inner.build(FakeQuantizeDynamic{}, {x}); };
  }
  if (n.has("hidden_size")) b.unify(layer.hidden_weight.dim(1), n.integer("hidden_size"));
  if (const Value biases = own(3)) {
    const Dim rows = layer.hidden_weight.dim(0);
    const Values halves = split_into(b, b.flatten(biases), 0, {rows, rows});
    layer.input_bias = halves[0];
    layer.hidden_bias = halves[1];
  }
  if (n.has("clip")) layer.clip = n.real("clip", 0);
  if (cell == Cell::tanh && activations.next_is("relu")) layer.cell = Cell::relu;
  if (gate_count(cell) > 1) layer.gate = activations.next("sigmoid");
  layer.candidate = activations.next(layer.cell == Cell::relu ? "relu" : "tanh");
  if (cell == Cell::gru) layer.resets_first = !n.flag("linear_before_reset");
  if (cell == Cell::lstm) {
    layer.output = activations.next("tanh");
    layer.peepholes = own(7);
    layer.couples_gates = n.flag("input_forget");
  }
  return layer;
}

template <Cell kCell, Weights kWeights = Weights::floats>
Results recurrent(OnnxNode& n) {
  Builder& b = n.b;
  const bool batch_first = n.flag("layout");
  if (n.opset() < 7) n.ignore("output_sequence");  // It only says whether the first output may be left out.
  const auto turned = [&](Value x) { return batch_first ? b.swap_axes(x, 0, 1) : x; };
  const size_t way = n.choice("direction", {"forward", "reverse", "bidirectional"});
  const size_t state_count = kCell == Cell::lstm ? 2 : 1;
  Activations activations(n);
  std::vector<Values> by_direction(1 + state_count);
  for (int64_t direction = 0; direction < (way == 2 ? 2 : 1); ++direction) {
    Values state;
    for (size_t i = 5; i < 5 + state_count; ++i)
      state.push_back(n.optional_input(i) ? b.pick(turned(n.input(i)), 0, direction) : Value());
    const Values results = compose::recur(b, layer_of(n, kCell, kWeights, direction, activations), turned(n.input(0)),
                                          state, way == 1 || direction == 1, n.optional_input(4));
    for (size_t i = 0; i < by_direction.size(); ++i) by_direction[i].push_back(results[i]);
  }
  const Value all = b.stack(by_direction[0], 1);
  Values outputs{batch_first ? b.move_axis(all, 2, 0) : all};
  for (size_t i = 1; i < by_direction.size(); ++i) outputs.push_back(turned(b.stack(by_direction[i], 0)));
  return outputs;
}

constexpr OnnxOp kOps[] = {
    {"RNN", recurrent<Cell::tanh>},
    {"GRU", recurrent<Cell::gru>},
    {"LSTM", recurrent<Cell::lstm>},
    {"com.microsoft.DynamicQuantizeLSTM", recurrent<Cell::lstm, Weights::integers>},
};

}  // namespace

Family recurrent_ops() { return kOps; }

}  // namespace transom::onnx
