// RNN, GRU and LSTM, their cells, and packed sequences.

#include "compose/recurrent.h"

#include "compose/training.h"
#include "formats/torch/aten/nn/families.h"
#include "formats/torch/aten/nn/layers.h"

namespace transom::torch {
namespace {

/// From the input weight, the hidden weight and their biases, whose gates PyTorch stacks in an order of its own.
RecurrentLayer layer_of(Builder& b, Cell cell, Values parameters) {
  const Ints order = cell == Cell::lstm ? Ints{0, 3, 1, 2} : cell == Cell::gru ? Ints{1, 0, 2} : Ints{0};
  parameters.resize(4);
  for (Value& parameter : parameters) parameter = compose::reorder_gates(b, parameter, order);
  return {cell, parameters[0], parameters[1], parameters[2], parameters[3]};
}

/// From two packed linear layers, each a weight and a bias. Without `reduces_range` its operands stay floats.
RecurrentLayer quantized_layer(Builder& b, Cell cell, const Argument::List& packed, std::optional<bool> reduces_range) {
  Values parameters;
  for (size_t part = 0; part < 2; ++part) {
    for (const Argument& linear : packed) {
      check(packed.size() == 2 && linear.list().size() == 2, "the packed weights are damaged");
      parameters.push_back(linear.list()[part].is_none() ? Value() : linear.list()[part].tensor().read(b));
    }
  }
  RecurrentLayer layer = layer_of(b, cell, parameters);
  if (reduces_range)
    layer.operand = [reduces = *reduces_range](Builder& inner, Value x) {
      return dynamically_quantized(inner, x, reduces);
    };
  return layer;
}

/// From its kind, its biases, floats, integers and packed layers, as PyTorch saves them.
RecurrentLayer saved_layer(Builder& b, Cell cell, const Argument::List& saved) {
  const auto* kind = saved.size() == 5 ? saved[0].as<std::string>() : nullptr;
  check(kind != nullptr && (*kind == "quantized_dynamic" || *kind == "quantized_fp16"),
        "only dynamically quantized layers are supported");
  const bool reduces_range = !saved[3].list().empty() && saved[3].list()[0].size() != 0;
  return quantized_layer(b, cell, saved[4].list(),
                         *kind == "quantized_fp16" ? std::nullopt : std::optional(reduces_range));
}

std::vector<RecurrentLayer> layers_of(Call& c, Cell cell, int64_t count) {
  std::vector<RecurrentLayer> layers;
  const size_t usual = c.flag("has_biases") ? 4 : 2;
  const Argument::List& given = c["params"].list();
  if (std::ssize(given) == count && count > 0 && given[0].is_list()) {
    for (const Argument& saved : given) layers.push_back(saved_layer(c.b, cell, saved.list()));
    return layers;
  }
  const Values parameters = c.tensors("params");
  const size_t each = count > 0 ? parameters.size() / count : 0;
  const bool projects = cell == Cell::lstm && each == usual + 1;
  check((each == usual || projects) && each * count == parameters.size(), "{} parameters do not make {} layers",
        parameters.size(), c.integer("num_layers"));
  for (std::span rest(parameters); !rest.empty(); rest = rest.subspan(each)) {
    layers.push_back(layer_of(c.b, cell, {rest.begin(), rest.first(usual).end()}));
    if (projects) layers.back().projection = rest[usual];
  }
  return layers;
}

Values states_of(Call& c, Cell cell) {
  if (cell != Cell::lstm) return {c.tensor("hx")};
  Values states = c.tensors("hx");
  check(states.size() == 2, "an LSTM has two states, not {}", states.size());
  return states;
}

template <Cell kCell>
Argument single_step(Call& c) {
  const RecurrentLayer layer =
      c["w_ih"].is_list()
          ? quantized_layer(c.b, kCell, {c["w_ih"], c["w_hh"]}, true)
          : layer_of(c.b, kCell,
                     {c.tensor("w_ih"), c.tensor("w_hh"), c.optional_tensor("b_ih"), c.optional_tensor("b_hh")});
  const Values next = step_cell(c.b, layer, c.self(), states_of(c, kCell));
  return kCell == Cell::lstm ? Argument(next) : Argument(next[0]);
}

/// The outputs of the last layer, and then the last states of all layers and directions.
Values run_layers(Call& c, Cell cell, Value x, Value lengths) {
  Builder& b = c.b;
  const int64_t layers = c.integer("num_layers");
  const double dropped = dropped_share(b, c.number("dropout"), c.flag("train") && layers > 1);
  const int64_t directions = c.flag("bidirectional") ? 2 : 1;
  const std::vector<RecurrentLayer> all_layers = layers_of(c, cell, (Dim(layers) * directions).value());

  const Values initial = states_of(c, cell);
  std::vector<Values> last(initial.size());
  for (int64_t first = 0; first < layers * directions; first += directions) {
    if (first > 0) x = compose::dropout(b, x, dropped);
    Values outputs;
    for (int64_t index = first; index < first + directions; ++index) {
      Values state;
      for (const Value all : initial) state.push_back(b.pick(all, 0, index));
      const Values results = compose::recur(b, all_layers[index], x, state, index > first, lengths);
      outputs.push_back(results[0]);
      for (size_t i = 0; i < last.size(); ++i) last[i].push_back(results[i + 1]);
    }
    x = b.concat(outputs, 2);
  }
  Values results{x};
  for (const Values& states : last) results.push_back(b.stack(states, 0));
  return results;
}

Value time_first(Call& c, Value x) { return c.flag("batch_first") ? c.b.swap_axes(x, 0, 1) : x; }

template <Cell kCell>
Argument over_padded(Call& c) {
  Values results = run_layers(c, kCell, time_first(c, c.self()), {});
  results[0] = time_first(c, results[0]);
  return results;
}

/// A packed batch lists the first step of every sequence, then every second step, and so on. The sequences are sorted
/// from long to short, and `batch_sizes` says how many reach each step.
class Packing {
 public:
  Packing(Builder& b, Value batch_sizes, const Dim& batch)
      : b_(b), sizes_(b.unsqueeze(batch_sizes, 1)), reaches_(b.less(b.iota(batch), sizes_)) {}

  Value lengths() const { return b_.squeeze(b_.reduce(ReduceFn::sum, b_.cast(reaches_, DType::i64), {0}), {0}); }

  Value pack(Value padded) const {
    const Value rows = b_.reshape(padded, padded.shape().spliced(0, 2, {reaches_.shape().product()}));
    return b_.gather(rows, b_.squeeze(b_.nonzero(b_.flatten(reaches_)), {1}), 0);
  }

  Value unpack(Value packed, Value filler) const {
    const Value firsts = b_.sub(b_.build(CumSum{0}, {sizes_}), sizes_);
    const Value padded = b_.gather(packed, b_.select(reaches_, b_.add(firsts, b_.iota(reaches_.dim(1))), 0), 0);
    const Shape aligned = reaches_.shape().followed_by(Shape::filled(packed.rank() - 1, 1));
    return b_.select(b_.reshape(reaches_, aligned), padded, filler);
  }

 private:
  Builder& b_;
  Value sizes_;
  Value reaches_;  ///< [steps, batch]
};

template <Cell kCell>
Argument over_packed(Call& c) {
  const Value data = c.self();
  const Packing packing(c.b, c.tensor("batch_sizes"), states_of(c, kCell)[0].dim(1));
  Values results = run_layers(c, kCell, packing.unpack(data, c.b.scalar(data.dtype(), 0)), packing.lengths());
  results[0] = packing.pack(results[0]);
  return results;
}

Argument pack(Call& c) {
  Builder& b = c.b;
  const Value x = time_first(c, c.self());
  check(x.rank() >= 2, "cannot pack {}", x.type());
  const Value lengths = b.reshape(c.operand("lengths", DType::i64), {x.dim(1)});
  const Dim steps = b.to_sizes(b.slice(lengths, 0, 0, 1), {1, x.dim(0).range().highest})[0];
  const Value reaches = b.cast(b.less(b.iota(steps), b.unsqueeze(lengths, 1)), DType::i64);
  const Value batch_sizes = b.squeeze(b.reduce(ReduceFn::sum, reaches, {0}), {0});
  return Values{Packing(b, batch_sizes, x.dim(1)).pack(b.slice(x, 0, 0, steps)), batch_sizes};
}

/// The first of the batch sizes. If they were counted by `pack`, it is known without running the model.
Dim batch_of(Builder& b, Value batch_sizes) {
  Value source = batch_sizes;
  if (source.produced_by<Reshape>() != nullptr) source = source.node().inputs[0];
  if (source.node().op == Reduce{ReduceFn::sum, {0}} && source.rank() == 2) {
    const Value counted = source.node().inputs[0];
    if (counted.produced_by<Cast>() != nullptr) return counted.dim(0);
  }
  return b.to_sizes(b.slice(batch_sizes, 0, 0, 1), {1, Range::kUnbounded})[0];
}

Argument unpack(Call& c) {
  Builder& b = c.b;
  const Value data = c.self();
  const Value batch_sizes = c.tensor("batch_sizes");
  check(data.rank() > 0 && batch_sizes.rank() == 1, "{} is not a packed batch", data.type());
  const Dim steps = batch_sizes.dim(0);
  const Dim asked = c.size("total_length");
  // Steps that no sequence reaches are given a batch size of zero. Without a total length, there are none.
  const Dim total = b.proves(less(0, asked)) ? asked : b.proves(less_equal(asked, steps)) ? steps : max(asked, steps);
  const Value at = b.iota(total);
  const Value all_sizes =
      total == steps ? batch_sizes : b.select(b.less(at, steps), b.gather(batch_sizes, b.min(at, steps - 1), 0), 0);
  const Packing packing(b, all_sizes, batch_of(b, batch_sizes));
  return Values{time_first(c, packing.unpack(data, c.operand("padding_value", data.dtype()))), packing.lengths()};
}

#define PACKED "(data, batch_sizes, hx, params:list, has_biases, num_layers, dropout, train, bidirectional)"
#define PADDED "(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)"
#define ONE_STEP "(input, hx, w_ih, w_hh, b_ih=None, b_hh=None)"
// The packed weights hold the biases too.
#define PACKED_STEP "(input, hx, w_ih:list, w_hh:list, ~b_ih, ~b_hh)"

constexpr AtenOp kOps[] = {
    {"rnn_tanh" PACKED, over_packed<Cell::tanh>},
    {"rnn_tanh" PADDED, over_padded<Cell::tanh>},
    {"rnn_tanh_cell" ONE_STEP, single_step<Cell::tanh>},
    {"rnn_relu" PACKED, over_packed<Cell::relu>},
    {"rnn_relu" PADDED, over_padded<Cell::relu>},
    {"rnn_relu_cell" ONE_STEP, single_step<Cell::relu>},
    {"gru" PACKED, over_packed<Cell::gru>},
    {"gru" PADDED, over_padded<Cell::gru>},
    {"gru_cell" ONE_STEP, single_step<Cell::gru>},
    {"lstm" PACKED, over_packed<Cell::lstm>},
    {"lstm" PADDED, over_padded<Cell::lstm>},
    {"lstm_cell" ONE_STEP, single_step<Cell::lstm>},
    {"quantized_lstm|quantized_gru(input, hx, params:list, has_biases:bool, num_layers, dropout, train, bidirectional, "
     "batch_first, ~dtype=None, ~use_dynamic=False)",
     [](Call& c) { return c["hx"].is_list() ? over_padded<Cell::lstm>(c) : over_padded<Cell::gru>(c); }},
    {"quantized.quantized_rnn_tanh_cell_dynamic" PACKED_STEP, single_step<Cell::tanh>},
    {"quantized.quantized_rnn_relu_cell_dynamic" PACKED_STEP, single_step<Cell::relu>},
    {"quantized.quantized_gru_cell_dynamic" PACKED_STEP, single_step<Cell::gru>},
    {"quantized.quantized_lstm_cell_dynamic" PACKED_STEP, single_step<Cell::lstm>},
    {"_pack_padded_sequence(input, lengths, batch_first)", pack},
    {"_pad_packed_sequence(data, batch_sizes, batch_first, padding_value, total_length)", unpack},
};

}  // namespace

Family recurrent_ops() { return {"Recurrent layers", kOps}; }

}  // namespace transom::torch
