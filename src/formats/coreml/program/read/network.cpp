// Products, convolutions, pooling, norms, attention and recurrent layers.

#include <algorithm>

#include "compose/attention.h"
#include "compose/recurrent.h"
#include "formats/coreml/common/recurrence.h"
#include "formats/coreml/common/windows.h"
#include "formats/coreml/program/read/families.h"

namespace transom::coreml::mil {
namespace {

Value matmul(MilCall& c) {
  const DType dtype = dtype_of(c.declared().dtype);
  const Value x = c.b.cast(c.x(), dtype);
  const Value y = c.b.cast(c.value("y"), dtype);
  const MatMul op{c.flag("transpose_x") && x.rank() > 1, c.flag("transpose_y") && y.rank() > 1};
  if (x.rank() > 1 && y.rank() > 1) return c.b.build(op, {x, y});
  return c.b.matmul(op.transpose_a ? c.b.swap_axes(x, -2, -1) : x, op.transpose_b ? c.b.swap_axes(y, -2, -1) : y);
}

/// The one equation that there is, in any letters: [..., c, h, w] with [..., w, h, u].
Value einsum(MilCall& c) {
  const Values operands = c.values("values");
  const std::string equation = replace_all(c.text("equation", ""), " ", "");
  const size_t rank = operands[0].rank();
  check(operands.size() == 2 && rank >= 3 && equation.size() > rank, "the equation \"{}\" is not supported", equation);
  const std::string batch = equation.substr(0, rank - 3);
  const std::string_view own = std::string_view(equation).substr(rank - 3);
  check(equation == fmt::format("{0}{1}{2}{3},{0}{3}{2}{4}->{0}{1}{2}{4}", batch, own[0], own[1], own[2], own.back()),
        "the equation \"{}\" is not supported", equation);
  const auto turned = [&](Value x) { return c.b.swap_axes(x, -3, -2); };
  return turned(c.b.matmul(turned(operands[0]), turned(operands[1])));
}

Values with_weights(MilCall& c, Value x) {
  return c.has("bias") ? Values{x, c.like_x("weight"), c.like_x("bias")} : Values{x, c.like_x("weight")};
}

Value linear(MilCall& c) {
  const Value result = c.b.build(Linear{}, with_weights(c, c.b.reshape(c.x(), c.x().shape().padded_to(2))));
  return c.x().rank() == 1 ? c.b.squeeze(result, {0}) : result;
}

Window window_of(MilCall& c) {
  const int64_t spatial = std::max(c.x().rank() - 2, 0);
  const Ints none(2 * spatial, 0);
  const Ints pads = c.integers("pad", none);
  const size_t type = c.choice("pad_type", {"valid", "custom", "same", "same_lower"});
  const bool rounds_up = c.flag("ceil_mode");
  const Padding padding = type == 2   ? Padding::same
                          : type == 3 ? Padding::same_lower
                          : rounds_up ? Padding::ceil
                                      : Padding::given;
  return {padding, type == 1 ? pads : none, c.integers("strides", Ints(spatial, 1)),
          c.integers("dilations", Ints(spatial, 1))};
}

Value conv_transpose(MilCall& c) {
  const Ints shape = c.integers("output_shape", {0, 0});
  check(shape.size() >= 2, "output_shape has no batch and channels");
  return deconvolved(c.b, with_weights(c, c.x()), window_of(c), c.integer("groups", 1),
                     {shape.begin() + 2, shape.end()});
}

Value pool(MilCall& c) {
  const PoolFn fn = c.type() == "max_pool"                   ? PoolFn::max
                    : c.flag("exclude_padding_from_average") ? PoolFn::average_inside
                                                             : PoolFn::average;
  return pooled(c.b, fn, c.x(), c.integers("kernel_sizes"), window_of(c));
}

/// Adds gamma and beta to a norm's operands, and builds it.
Value normalize(MilCall& c, const Op& op, Values operands, const Shape& shape) {
  const DType dtype = c.x().dtype();
  operands.push_back(c.has("gamma") ? c.b.reshape(c.like_x("gamma"), shape) : c.b.filled_constant(dtype, shape, 1));
  operands.push_back(c.has("beta") ? c.b.reshape(c.like_x("beta"), shape) : c.b.filled_constant(dtype, shape, 0));
  return c.b.build(op, operands);
}

Shape channels_of(Value x) { return {x.dim(wrap_axis(1, x.rank()))}; }

Value batch_norm(MilCall& c) {
  return normalize(c, BatchNorm{c.number("epsilon", 1e-5)}, {c.x(), c.like_x("mean"), c.like_x("variance")},
                   channels_of(c.x()));
}

/// The axes are moved to the end, and back.
Value layer_norm(MilCall& c) {
  const Ints axes = c.axes();
  Ints order = axis_range(0, c.x().rank());
  std::ranges::stable_partition(order, [&](int64_t axis) { return std::ranges::count(axes, axis) == 0; });
  Ints back(order.size());
  for (size_t i = 0; i < order.size(); ++i) back[order[i]] = static_cast<int64_t>(i);
  const Value x = c.b.transpose(c.x(), order);
  const LayerNorm op{x.rank() - std::ssize(axes), c.number("epsilon", 1e-5)};
  const bool is_affine = c.has("gamma") || c.has("beta");
  return c.b.transpose(is_affine ? normalize(c, op, {x}, x.shape().from(op.axis)) : c.b.build(op, {x}), back);
}

Value attention(MilCall& c) {
  const Value query = c.wide("query");
  const bool has_flags = c.has("attn_mask") && c.value("attn_mask").dtype() == DType::boolean;
  const Value mask = has_flags ? c.value("attn_mask") : c.wide("attn_mask");
  return compose::attend(c.b, query, c.wide("key"), c.wide("value"), {.mask = mask}).result;
}

RecurrentLayer::Function function_of(MilCall& c, std::string_view parameter, CellFunction usual) {
  using enum CellFunction;
  constexpr CellFunction kFunctions[] = {sigmoid, tanh, tanh, relu, hard_sigmoid, hard_sigmoid, linear};
  const size_t chosen =
      c.choice(parameter, {"sigmoid", "tanh", "scaled_tanh", "relu", "hard_sigmoid", "sigmoid_hard", "linear"},
               usual == sigmoid ? 0 : 1);
  return cell_function(kFunctions[chosen], usual);
}

/// `order` has, for each gate of `Cell`, its place in MIL's weights. `suffix` names the direction.
RecurrentLayer weighted_layer(MilCall& c, Cell cell, const Ints& order, const std::string& suffix = "") {
  const auto weights = [&](const std::string& name) {
    return compose::reorder_gates(c.b, c.wide(name + suffix), order);
  };
  check(c.has("weight_ih" + suffix) && c.has("weight_hh" + suffix), "a weight is missing");
  return {cell, weights("weight_ih"), weights("weight_hh"), weights("bias")};
}

Values run_one_direction(MilCall& c, const RecurrentLayer& layer, const Values& state) {
  return recurred(c.b, layer, c.wide(), state, c.choice("direction", {"forward", "reverse"}) == 1,
                  c.flag("output_sequence"));
}

Values rnn(MilCall& c) {
  RecurrentLayer layer = weighted_layer(c, Cell::tanh, {0});
  layer.candidate = function_of(c, "activation", CellFunction::tanh);
  return run_one_direction(c, layer, {c.wide("initial_h")});
}

Values gru(MilCall& c) {
  const Ints order{2, 0, 1};
  RecurrentLayer layer = weighted_layer(c, Cell::gru, order);
  layer.hidden_bias = layer.input_bias;
  layer.input_bias = compose::reorder_gates(c.b, c.wide("input_bias"), order);
  layer.resets_first = !c.flag("reset_after");
  layer.gate = function_of(c, "recurrent_activation", CellFunction::sigmoid);
  layer.candidate = function_of(c, "activation", CellFunction::tanh);
  return run_one_direction(c, layer, {c.wide("initial_h")});
}

RecurrentLayer lstm_layer(MilCall& c, const std::string& suffix) {
  RecurrentLayer layer = weighted_layer(c, Cell::lstm, {0, 2, 1, 3}, suffix);
  layer.peepholes = compose::reorder_gates(c.b, c.wide("peephole" + suffix), {0, 2, 1});
  layer.gate = function_of(c, "recurrent_activation", CellFunction::sigmoid);
  layer.candidate = function_of(c, "cell_activation", CellFunction::tanh);
  layer.output = function_of(c, "activation", CellFunction::tanh);
  if (c.has("clip")) layer.state_clip = c.number("clip");
  return layer;
}

Values lstm(MilCall& c) {
  const Values state{c.b.cast(c.value("initial_h"), DType::f32), c.b.cast(c.value("initial_c"), DType::f32)};
  if (c.text("direction", "") != "bidirectional") return run_one_direction(c, lstm_layer(c, ""), state);
  const auto run = [&](int64_t direction) {
    Values half;
    for (const Value both : state) {
      const Dim width = floor_div(both.dim(1), 2);
      half.push_back(c.b.slice(both, 1, width * direction, width));
    }
    return recurred(c.b, lstm_layer(c, direction == 0 ? "" : "_back"), c.wide(), half, direction == 1,
                    c.flag("output_sequence"));
  };
  const Values forward = run(0);
  const Values backward = run(1);
  return {both_directions(c.b, forward[0], backward[0]), c.b.concat({forward[1], backward[1]}, 1),
          c.b.concat({forward[2], backward[2]}, 1)};
}

constexpr OpReader kReaders[] = {
    {"matmul", matmul},
    {"einsum", einsum},
    {"linear", linear},
    {"conv", [](MilCall& c) { return convolved(c.b, with_weights(c, c.x()), window_of(c), c.integer("groups", 1)); }},
    {"conv_transpose", conv_transpose},
    {"max_pool avg_pool", pool},
    {"l2_pool", [](MilCall& c) { return l2_pooled(c.b, c.wide(), c.integers("kernel_sizes"), window_of(c)); }},
    {"batch_norm", batch_norm},
    {"instance_norm",
     [](MilCall& c) { return normalize(c, InstanceNorm{c.number("epsilon", 1e-5)}, {c.x()}, channels_of(c.x())); }},
    {"layer_norm", layer_norm},
    {"l2_norm", [](MilCall& c) { return l2_normalized(c.b, c.wide(), c.number("epsilon", 1e-6)); }},
    {"local_response_norm",
     [](MilCall& c) {
       return response_normalized(c.b, c.wide(), c.integer("size"), c.number("alpha", 1e-4), c.number("beta", 0.75),
                                  c.number("k", 1));
     }},
    {"softmax", [](MilCall& c) { return c.b.build(Softmax{c.axis(-1, c.x().rank())}, {c.x()}); }},
    {"scaled_dot_product_attention", attention},
    {"rnn", rnn},
    {"gru", gru},
    {"lstm", lstm},
};

}  // namespace

OpFamily network_ops() { return kReaders; }

}  // namespace transom::coreml::mil
