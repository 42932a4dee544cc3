// The recurrent layers take [steps, batch, features, 1, 1], and then the first states, which may be left out.

#include <algorithm>

#include "formats/coreml/common/recurrence.h"
#include "formats/coreml/network/layer.h"

namespace transom::coreml::nn {
namespace {

/// What a layer clips its sums to, and by default an LSTM's cell state.
constexpr double kClip = 50;

using Gates = std::initializer_list<std::string_view>;

Value stacked(const Layer& l, const Message& source, Gates gates, std::string_view suffix, const Ints& shape) {
  Values parts;
  for (const std::string_view gate : gates) {
    const std::string field = fmt::format("{}{}", gate, suffix);
    parts.push_back(l.weight(field, source.weights(field, shape)));
  }
  return l.b.concat(parts, 0);
}

RecurrentLayer gated_layer(const Layer& l, Cell cell, const Message& source, Gates gates, bool has_bias) {
  const int64_t width = l.integer("outputVectorSize");
  return {cell, stacked(l, source, gates, "WeightMatrix", {width, l.integer("inputVectorSize")}),
          stacked(l, source, gates, "RecursionMatrix", {width, width}),
          has_bias ? stacked(l, source, gates, "BiasVector", {width}) : Value()};
}

/// Only an unbounded function can tell that its argument was clipped.
RecurrentLayer::Function function_of(const Message& activation, CellFunction usual, RecurrentLayer* clipped) {
  using enum CellFunction;
  constexpr std::pair<std::string_view, CellFunction> kFunctions[] = {
      {"sigmoid", sigmoid},          {"tanh", tanh}, {"scaledTanh", tanh},
      {"sigmoidHard", hard_sigmoid}, {"ReLU", relu}, {"linear", linear}};
  const std::string_view kind = activation.variant();
  const auto* found = std::ranges::find(kFunctions, kind, &std::pair<std::string_view, CellFunction>::first);
  check(found != std::end(kFunctions), "a recurrent layer cannot have the activation {}", kind);
  if (clipped != nullptr && (found->second == relu || found->second == linear)) clipped->clip = kClip;
  return cell_function(found->second, usual);
}

void set_functions(RecurrentLayer& layer, const std::vector<Message>& activations) {
  check(activations.size() == (layer.cell == Cell::lstm ? 3 : 2), "it has {} activations", activations.size());
  layer.gate = function_of(activations[0], CellFunction::sigmoid, &layer);
  layer.candidate = function_of(activations[1], CellFunction::tanh, &layer);
  if (layer.cell == Cell::lstm) layer.output = function_of(activations[2], CellFunction::tanh, nullptr);
}

/// The states are the inputs from `first_state` on.
Values run(const Layer& l, const RecurrentLayer& layer, size_t first_state, bool reverse, bool every_step) {
  Values state;
  for (size_t i = first_state; i < first_state + 2 && l.has_input(i); ++i) state.push_back(l.inputs[i]);
  return recurred(l.b, layer, l.b.reshape(l.x(), l.x().shape().first(3)), state, reverse, every_step);
}

Values as_blobs(const Layer& l, Values results) {
  for (Value& result : results) result = l.b.reshape(result, result.shape().padded_to(3).followed_by({1, 1}));
  return results;
}

Values simple(const Layer& l) {
  const int64_t width = l.integer("outputVectorSize");
  RecurrentLayer layer{Cell::tanh, l.constant("weightMatrix", {width, l.integer("inputVectorSize")}),
                       l.constant("recursionMatrix", {width, width}),
                       l.flag("hasBiasVector") ? l.constant("biasVector", {width}) : Value()};
  layer.candidate = function_of(l.message("activation"), CellFunction::tanh, &layer);
  return as_blobs(l, run(l, layer, 1, l.flag("reverseInput"), l.flag("sequenceOutput")));
}

Values gru(const Layer& l) {
  RecurrentLayer layer =
      gated_layer(l, Cell::gru, l, {"updateGate", "resetGate", "outputGate"}, l.flag("hasBiasVectors"));
  layer.resets_first = true;
  set_functions(layer, l.messages("activations"));
  return as_blobs(l, run(l, layer, 1, l.flag("reverseInput"), l.flag("sequenceOutput")));
}

Values run_lstm(const Layer& l, const Message& weights, std::string_view activations, size_t first_state,
                bool reverse) {
  const Message options = l.message("params");
  const int64_t width = l.integer("outputVectorSize");
  RecurrentLayer layer = gated_layer(l, Cell::lstm, weights, {"inputGate", "outputGate", "forgetGate", "blockInput"},
                                     options.flag("hasBiasVectors"));
  if (options.flag("hasPeepholeVectors"))
    layer.peepholes = stacked(l, weights, {"inputGate", "outputGate", "forgetGate"}, "PeepholeVector", {width});
  if (options.flag("forgetBias"))
    layer.hidden_bias = l.b.pad_axis(l.b.full(DType::f32, {width}, 1), 0, 2 * width, width);
  layer.couples_gates = options.flag("coupledInputAndForgetGate");
  layer.state_clip = options.real("cellClipThreshold", kClip);
  set_functions(layer, l.messages(activations));
  return run(l, layer, first_state, reverse, options.flag("sequenceOutput"));
}

Values lstm(const Layer& l) {
  return as_blobs(l, run_lstm(l, l.message("weightParams"), "activations", 1, l.flag("reverseInput")));
}

Values bidirectional_lstm(const Layer& l) {
  const std::vector<Message> weights = l.messages("weightParams");
  check(weights.size() == 2, "it has weights for {} directions", weights.size());
  const Values forward = run_lstm(l, weights[0], "activationsForwardLSTM", 1, false);
  const Values backward = run_lstm(l, weights[1], "activationsBackwardLSTM", 3, true);
  return as_blobs(l, {both_directions(l.b, forward[0], backward[0]), forward[1], forward[2], backward[1], backward[2]});
}

constexpr LayerReader kReaders[] = {
    {"simpleRecurrent", simple},
    {"gru", gru},
    {"uniDirectionalLSTM", lstm},
    {"biDirectionalLSTM", bidirectional_lstm},
};

}  // namespace

LayerFamily recurrent_layers() { return kReaders; }

}  // namespace transom::coreml::nn
