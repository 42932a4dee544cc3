#include "compose/recurrent.h"

namespace transom::compose {
namespace {

/// Element (t, n) of the result is step `steps[t, n]` of sequence n.
Value pick_steps(Builder& b, Value x, Value steps) {
  const Value rows = b.reshape(x, x.shape().spliced(0, 2, {x.dim(0) * x.dim(1)}));
  return b.gather(rows, b.add(b.mul(steps, x.dim(1)), b.iota(x.dim(1))), 0);
}

Values recur_forward(Builder& b, const RecurrentLayer& layer, Value x, const Values& state, Value lengths) {
  if (!layer.is_plain()) return loop_cell(b, layer, x, state, lengths);
  Values operands{x, layer.input_weight, layer.hidden_weight};
  for (const Value bias : {layer.input_bias, layer.hidden_bias})
    operands.push_back(bias ? bias : b.filled_constant(x.dtype(), {layer.hidden_weight.dim(0)}, 0));
  operands.insert(operands.end(), state.begin(), state.end());
  Values results = b.build_node(Recurrent{layer.cell}, operands);
  if (!lengths) return results;

  const Value last = b.min(b.max(b.sub(lengths, 1), 0), x.dim(0) - 1);
  results[1] = b.select(b.unsqueeze(b.less(0, lengths), 1), pick_steps(b, results[0], last), state[0]);
  // Earlier cell states are not among the outputs. Few models read this one, and then the loop is dropped.
  if (layer.cell == Cell::lstm) results[2] = loop_cell(b, layer, x, state, lengths)[2];
  return results;
}

}  // namespace

Value reorder_gates(Builder& b, Value stacked, const Ints& order) {
  if (!stacked) return stacked;
  b.require(divides(int64_t{std::ssize(order)}, stacked.dim(0)), "all gates have the same width");
  const Dim width = floor_div(stacked.dim(0), int64_t{std::ssize(order)});
  Values gates;
  for (const int64_t gate : order) gates.push_back(b.slice(stacked, 0, width * gate, width));
  return b.concat(gates, 0);
}

Value reverse_sequences(Builder& b, Value x, Value lengths) {
  const Value time = b.unsqueeze(b.iota(x.dim(0)), 1);
  const Value count = b.min(b.cast(lengths, DType::i64), x.dim(0));
  return pick_steps(b, x, b.select(b.less(time, count), b.sub(b.sub(count, 1), time), time));
}

Values recur(Builder& b, const RecurrentLayer& layer, Value x, Values state, bool reverse, Value lengths) {
  if (x.rank() != 3 || layer.input_weight.rank() != 2 || layer.hidden_weight.rank() != 2)
    throw TypeError(
        fmt::format("a recurrent layer needs [steps, batch, features] and matrices as weights, got {}", x.type()));
  state.resize(layer.cell == Cell::lstm ? 2 : 1);
  const Shape widths{layer.hidden_weight.dim(1), floor_div(layer.hidden_weight.dim(0), gate_count(layer.cell))};
  for (size_t i = 0; i < state.size(); ++i) {
    const Shape shape{x.dim(1), widths[i]};
    state[i] = state[i] ? b.reshape(state[i], shape) : b.full(x.dtype(), shape, 0);
  }
  if (lengths) lengths = b.reshape(b.cast(lengths, DType::i64), {x.dim(1)});
  const auto turned = [&](Value sequences) {
    return !reverse ? sequences : lengths ? reverse_sequences(b, sequences, lengths) : b.flip(sequences, {0});
  };
  Values results = recur_forward(b, layer, turned(x), state, lengths);
  results[0] = turned(results[0]);
  if (lengths)
    results[0] = b.select(b.less(b.along_axis(b.iota(x.dim(0)), 0, 3), b.unsqueeze(lengths, 1)), results[0], 0);
  return results;
}

}  // namespace transom::compose
