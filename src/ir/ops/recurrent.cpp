#include "ir/ops/recurrent.h"

#include "ir/ops/cells.h"
#include "ir/type_rule.h"

namespace transom {
namespace {

/// Up to here the steps are written out, since a loop keeps a model off accelerators.
constexpr int64_t kMostUnrolledSteps = 8;

Value affine(Builder& b, const RecurrentLayer& layer, Value x, Value weight, Value bias) {
  if (layer.operand) x = layer.operand(b, x);
  return b.build(Linear{}, bias ? Values{x, weight, bias} : Values{x, weight});
}

Value bounded(Builder& b, Value x, std::optional<double> limit) {
  return limit ? b.build(Activation{ActivationFn::clamp, -*limit, *limit}, {x}) : x;
}

/// One step of a layer, given the product of its input with the input weight.
class Step {
 public:
  Step(Builder& b, const RecurrentLayer& layer)
      : b_(b), layer_(layer), width_(floor_div(layer.hidden_weight.dim(0), gate_count(layer.cell))) {}

  Values operator()(Value from_input, const Values& state) const {
    if (layer_.cell == Cell::gru) return {gru(from_input, state[0])};
    const Value sums = b_.add(from_input, affine(b_, layer_, state[0], layer_.hidden_weight, layer_.hidden_bias));
    return layer_.cell == Cell::lstm ? lstm(sums, state.at(1)) : Values{candidate(sums)};
  }

 private:
  Value part(Value x, int64_t axis, int first, int count = 1) const {
    return x ? b_.slice(x, axis, width_ * first, width_ * count) : x;
  }
  Value apply(const RecurrentLayer::Function& given, UnaryFn usual, Value x) const {
    return given ? given(b_, x) : b_.unary(usual, x);
  }
  Value gate(Value sum) const { return apply(layer_.gate, UnaryFn::sigmoid, bounded(b_, sum, layer_.clip)); }
  Value candidate(Value sum) const {
    const UnaryFn usual = layer_.cell == Cell::relu ? UnaryFn::relu : UnaryFn::tanh;
    return apply(layer_.candidate, usual, bounded(b_, sum, layer_.clip));
  }

  Value gru(Value from_input, Value hidden) const {
    const auto from_hidden = [&](Value x, int first, int count) {
      return affine(b_, layer_, x, part(layer_.hidden_weight, 0, first, count),
                    part(layer_.hidden_bias, 0, first, count));
    };
    const Value products = from_hidden(hidden, 0, layer_.resets_first ? 2 : 3);
    const Value gates = gate(b_.add(part(from_input, 1, 0, 2), part(products, 1, 0, 2)));
    const Value reset = part(gates, 1, 1);
    const Value recalled =
        layer_.resets_first ? from_hidden(b_.mul(reset, hidden), 2, 1) : b_.mul(reset, part(products, 1, 2));
    const Value fresh = candidate(b_.add(part(from_input, 1, 2), recalled));
    return b_.add(fresh, b_.mul(part(gates, 1, 0), b_.sub(hidden, fresh)));
  }

  Values lstm(Value sums, Value memory) const {
    const auto peeping_gate = [&](int index) {
      const Value sum = part(sums, 1, index);
      return gate(layer_.peepholes ? b_.add(sum, b_.mul(memory, part(layer_.peepholes, 0, index))) : sum);
    };
    const Value enter = peeping_gate(0);
    const Value keep = layer_.couples_gates ? b_.sub(1, enter) : peeping_gate(2);
    memory = bounded(b_, b_.add(b_.mul(keep, memory), b_.mul(enter, candidate(part(sums, 1, 3)))), layer_.state_clip);
    const Value hidden = b_.mul(peeping_gate(1), apply(layer_.output, UnaryFn::tanh, memory));
    return {layer_.projection ? affine(b_, layer_, hidden, layer_.projection, {}) : hidden, memory};
  }

  Builder& b_;
  const RecurrentLayer& layer_;
  Dim width_;
};

/// The states of a sequence stop changing where it ends.
Values unless_ended(Builder& b, Values after, const Values& before, Value time, Value lengths) {
  for (size_t i = 0; lengths && i < after.size(); ++i)
    after[i] = b.select(b.less(time, b.unsqueeze(lengths, 1)), after[i], before[i]);
  return after;
}

Values preceded_by(Values first, const Values& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

}  // namespace

template <>
std::span<const std::string_view> enum_names<Cell>() {
  static constexpr std::string_view kNames[] = {"tanh", "relu", "gru", "lstm"};
  return kNames;
}

bool RecurrentLayer::is_plain() const {
  return !peepholes && !projection && !gate && !candidate && !output && !operand && !clip && !state_clip &&
         !couples_gates && !resets_first;
}

Values step_cell(Builder& b, const RecurrentLayer& layer, Value x, const Values& state) {
  return Step(b, layer)(affine(b, layer, x, layer.input_weight, layer.input_bias), state);
}

Values unroll_cell(Builder& b, const RecurrentLayer& layer, Value x, const Values& state, Value lengths) {
  const Value from_inputs = affine(b, layer, x, layer.input_weight, layer.input_bias);
  Values current = state;
  Values outputs;
  for (int64_t time = 0; time < x.dim(0).value(); ++time) {
    const Values next = Step(b, layer)(b.pick(from_inputs, 0, time), current);
    current = unless_ended(b, next, current, b.sizes({time}), lengths);
    outputs.push_back(current[0]);
  }
  return preceded_by({b.stack(outputs, 0)}, current);
}

Values loop_cell(Builder& b, const RecurrentLayer& layer, Value x, const Values& state, Value lengths) {
  const Dim steps = x.dim(0);
  if (steps.is_constant() && steps != 0 && steps.value() <= kMostUnrolledSteps)
    return unroll_cell(b, layer, x, state, lengths);
  const Value from_inputs = affine(b, layer, x, layer.input_weight, layer.input_bias);
  const auto advance = [&](Value time, const Values& before) {
    return unless_ended(b, Step(b, layer)(b.squeeze(b.gather(from_inputs, time, 0), {0}), before), before, time,
                        lengths);
  };
  const Shape one_step = state[0].shape().padded_to(3);
  const Values results = b.while_loop(
      preceded_by({b.sizes({0}), b.full(x.dtype(), one_step.with(0, steps), 0)}, state),
      [&](const Values& carried) { return b.less(carried[0], steps); },
      [&](const Values& carried) {
        const Value time = carried[0];
        const Values next = advance(time, {carried.begin() + 2, carried.end()});
        const Value outputs =
            b.build(ScatterAlong{}, {carried[1], b.expand(time, one_step), b.reshape(next[0], one_step)});
        return preceded_by({b.add(time, 1), outputs}, next);
      });
  return {results.begin() + 1, results.end()};
}

Types Recurrent::types(TypeRule& rule) const {
  const size_t count = cell == Cell::lstm ? 7 : 6;
  rule.expect_inputs(count, count);
  TypeRule::expect_kind(rule.common_dtype(), DKind::floating, DKind::floating);
  const Type& x = rule.input(0);
  check(x.rank() == 3 && rule.input(2).rank() == 2, "needs [steps, batch, features], and matrices as weights");
  const Dim width = rule.input(2).shape[1];
  const Dim rows = width * gate_count(cell);
  rule.unify(rule.input(1).shape, {rows, x.shape[2]});
  rule.unify(rule.input(2).shape, {rows, width});
  for (const size_t bias : {3, 4}) rule.unify(rule.input(bias).shape, {rows});
  Types types{{x.dtype, x.shape.with(2, width)}};
  for (size_t state = 5; state < count; ++state) {
    rule.unify(rule.input(state).shape, {x.shape[1], width});
    types.push_back({x.dtype, {x.shape[1], width}});
  }
  return types;
}

std::optional<Values> Recurrent::decompose(Builder& b, const Values& in) const {
  return loop_cell(b, {cell, in[1], in[2], in[3], in[4]}, in[0], {in.begin() + 5, in.end()});
}

}  // namespace transom
