#include "transforms/patterns.h"

#include <algorithm>
#include <cmath>

namespace transom::patterns {
namespace {

std::optional<WithNumber> with_number_at(Value x, size_t index) {
  const Value value = operand(x, 1 - index);
  const std::optional<double> number = scalar_of(operand(x, index));
  if (!number || value.rank() != x.rank()) return std::nullopt;
  return WithNumber{value, *number};
}

Value through_reshape(Value x) { return x.produced_by<Reshape>() != nullptr ? operand(x) : x; }

}  // namespace

std::optional<WithNumber> with_number(Value x, BinaryFn fn) {
  if (!is_binary(x, fn)) return std::nullopt;
  const std::optional<WithNumber> second = with_number_at(x, 1);
  return second ? second : with_number_at(x, 0);
}

WithNumber as_multiple(Value x) {
  WithNumber multiple{x, 1};
  while (true) {
    std::optional<WithNumber> step = with_number(multiple.value, BinaryFn::mul);
    if (is_binary(multiple.value, BinaryFn::div)) {
      step = with_number_at(multiple.value, 1);
      if (step) step->number = 1 / step->number;
    }
    if (!step) return multiple;
    multiple = {step->value, multiple.number * step->number};
  }
}

std::optional<SumOfSquares> as_sum_of_squares(Value value) {
  if (!is_float(value.dtype())) return std::nullopt;
  const WithNumber padded = with_number(value, BinaryFn::add).value_or(WithNumber{value, 0});
  const WithNumber scaled = as_multiple(through_reshape(padded.value));
  const Value total = through_reshape(scaled.value);
  const auto* reduce = total.produced_by<Reduce>();
  if (reduce == nullptr || (reduce->fn != ReduceFn::sum && reduce->fn != ReduceFn::mean)) return std::nullopt;
  const Value squares = operand(total);
  if (!is_binary(squares, BinaryFn::mul) || operand(squares, 0) != operand(squares, 1)) return std::nullopt;
  if (!(scaled.number > 0 && std::isfinite(scaled.number) && padded.number >= 0)) return std::nullopt;
  return SumOfSquares{operand(squares), *reduce, scaled.number, padded.number};
}

Value before_clearing(Value x) {
  const bool clears = x.produced_by<Select>() != nullptr && is_unary(operand(x), UnaryFn::is_nan) &&
                      operand(operand(x)) == operand(x, 2) && scalar_of(operand(x, 1)) == 0 &&
                      operand(x, 2).type() == x.type();
  return clears ? operand(x, 2) : Value();
}

Value softplus_operand(const Op& op, Value last_operand) {
  if (op == Unary{UnaryFn::softplus}) return last_operand;
  Value power = op == Unary{UnaryFn::log1p} ? last_operand : Value();
  if (op == Unary{UnaryFn::log}) {
    const std::optional<WithNumber> sum = with_number(last_operand, BinaryFn::add);
    if (sum && sum->number == 1) power = sum->value;
  }
  return is_unary(power, UnaryFn::exp) ? operand(power) : Value();
}

std::optional<AttentionParts> as_attention(const Node& last, const std::vector<int>& uses) {
  if (last.op != MatMul{}) return std::nullopt;
  const Value weights = last.inputs[0];
  if (weights.node().op != Softmax{weights.rank() - 1}) return std::nullopt;
  AttentionParts parts{.value = last.inputs[1], .steps = {&weights.node()}};
  Value scores = operand(weights);
  const auto strip = [&](Value& second_operand) {
    parts.steps.push_back(&scores.node());
    second_operand = operand(scores, 1);
    scores = operand(scores);
  };
  if (is_binary(scores, BinaryFn::add)) strip(parts.bias);
  if (is_binary(scores, BinaryFn::mul) && operand(scores, 1).shape().padded_to(1).back() == 1) strip(parts.row_factor);
  if (scores.node().op != MatMul{.transpose_b = true} || scores.shape() != weights.shape()) return std::nullopt;
  strip(parts.key);
  parts.query = scores;

  const auto leading = [](Value x) { return x.shape().first(x.rank() - 2); };
  const auto is_private = [&](const Node* step) { return uses[step->first_value_id] == 1; };
  if (!std::ranges::all_of(parts.steps, is_private) || weights.rank() < 3 || !parts.query.dim(-1).is_constant() ||
      leading(parts.key) != leading(parts.query) || leading(parts.value) != leading(parts.query))
    return std::nullopt;
  std::ranges::reverse(parts.steps);
  parts.steps.push_back(&last);
  return parts;
}

std::optional<AttentionParts> AttentionFinder::ending_in(const Node& old, const Values& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) copies_[old.inputs[i].id()] = inputs[i];
  std::optional<AttentionParts> parts = as_attention(old, uses_);
  if (!parts) return std::nullopt;
  for (Value* part : {&parts->query, &parts->key, &parts->value, &parts->row_factor, &parts->bias}) {
    if (*part) *part = copies_[part->id()];
  }
  return parts;
}

}  // namespace transom::patterns
