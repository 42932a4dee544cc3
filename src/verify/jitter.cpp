// Monte Carlo arithmetic. Two right programs round differently, and how far that moves a result depends on the model:
// hardly at all for most, all the way for a difference of equal numbers, and by a jump where a decision is nearly tied.
// Running the source with random errors of the size of its rounding shows which is the case, element by element.

#include "verify/jitter.h"

#include <algorithm>
#include <limits>

#include "ir/ops/training.h"
#include "transforms/rewrite.h"
#include "verify/dependence.h"
#include "verify/measure.h"

namespace transom {
namespace {

/// Every float from here on is whole, without being exact.
constexpr double kLargestExactWhole = 0x1p20;

bool is_exact(const Op& op) {
  const auto* reduce = op.as<Reduce>();
  const auto* pool = op.as<Pool>();
  return only_moves_data(op) || op == Unary{UnaryFn::neg} || op == Unary{UnaryFn::relu} || op == Unary{UnaryFn::real} ||
         op == Unary{UnaryFn::imag} || op == Unary{UnaryFn::conj} || op == Binary{BinaryFn::min} ||
         op == Binary{BinaryFn::max} || op == Binary{BinaryFn::complex} || op.as<Cast>() != nullptr ||
         (reduce != nullptr && (reduce->fn == ReduceFn::min || reduce->fn == ReduceFn::max)) ||
         (pool != nullptr && pool->fn == PoolFn::max);
}

/// Whether a result's error is of the size of the terms that went into it, however small it is itself.
bool accumulates(const Op& op) { return !is_elementwise(op) && op.as<Softmax>() == nullptr; }

double last_place_of(DType dtype) { return dtype == DType::bf16 ? 0x1p-7 : dtype == DType::f16 ? 0x1p-10 : 0; }

class Disturber {
 public:
  Disturber(Builder& b, const Jitter& jitter, Value key) : b_(b), jitter_(jitter), key_(key) {}

  Value rounded(Value x, bool accumulated) {
    if (!is_inexact(x.dtype())) return x;
    const Value wide = widened(x);
    Value size = b_.abs(wide);
    if (accumulated) size = b_.add(size, mean(unmasked(size)));
    const Value amount = b_.mul(size, std::max(jitter_.rounding, last_place_of(x.dtype())));
    if (is_complex(x.dtype())) return b_.add(x, b_.complex(draw(amount), draw(amount)));
    // Whole numbers are masks, counts and positions, which every program gets exactly.
    return b_.cast(b_.select(is_whole(wide), wide, moved(wide, amount)), x.dtype());
  }

  /// With the rounding of `x` in single precision, even where `result` is whole or tiny.
  Value rounded_like(Value result, Value x) {
    if (x.dtype() != DType::f32) return result;
    return moved(result, b_.mul(unmasked(b_.abs(x)), std::numeric_limits<float>::epsilon()));
  }

  /// For what is rounded to a grid. Each element is near a tie by chance, so only rounding itself may tip it.
  Value nearly_tied(Value x) {
    const Value wide = widened(x);
    const Value size = b_.abs(wide);
    const double rounding = std::max(jitter_.decisions > 0 ? 0x1p-10 : jitter_.rounding, last_place_of(x.dtype()));
    return b_.cast(moved(wide, b_.mul(b_.add(size, mean(unmasked(size))), rounding)), x.dtype());
  }

  /// Breaks the exact ties of a sort too, whose order is left open.
  Value undecided(Value x, bool is_sorted) {
    if (is_sorted && !is_float(x.dtype())) {
      const Value wide = b_.cast(x, DType::f64);
      return b_.add(wide, draw(b_.full(DType::f64, x.shape(), 0.25)));
    }
    if (!is_float(x.dtype()) || constant_of(x) != nullptr || (jitter_.decisions == 0 && !is_sorted)) return x;
    const Value wide = widened(x);
    const Value plain = unmasked(wide);
    const Value distance = b_.abs(b_.sub(plain, mean(plain)));
    const Value spread =
        b_.select(b_.equal(mean(distance), 0), b_.div(b_.abs(plain), 16), b_.add(distance, mean(distance)));
    Value amount = b_.mul(spread, jitter_.decisions);
    if (is_sorted) {
      amount = b_.add(amount, b_.add(b_.mul(b_.abs(wide), 0x1p-20), 1e-30));
      return moved(wide, amount);
    }
    const Value stays = b_.logical_and(is_whole(wide), b_.not_equal(wide, 0));
    return b_.cast(b_.select(stays, wide, moved(wide, amount)), x.dtype());
  }

 private:
  Value widened(Value x) { return last_place_of(x.dtype()) > 0 ? b_.cast(x, DType::f32) : x; }
  Value unmasked(Value x) { return b_.select(b_.less(b_.abs(x), kLeastMask), x, 0); }
  Value mean(Value x) { return b_.reduce(ReduceFn::mean, x, axis_range(0, x.rank())); }
  Value is_whole(Value x) { return b_.logical_and(b_.equal(x, b_.floor(x)), b_.less(b_.abs(x), kLargestExactWhole)); }

  /// Uniform within `amount` on either side of zero.
  Value draw(Value amount) {
    const Value unit = b_.cast(b_.build(Uniform{amount.shape(), streams_++}, {key_}), amount.dtype());
    // The draws meet `amount` at once, so that the runtime keeps its layout and not theirs.
    const Value share = b_.mul(amount, unit);
    return b_.add(share, b_.sub(share, amount));
  }
  /// Masks and infinities stay.
  Value moved(Value x, Value amount) { return b_.select(b_.less(x, -kLeastMask), x, b_.add(x, draw(finite(amount)))); }
  Value finite(Value x) { return b_.select(b_.less(x, 1e37), x, 0); }

  Builder& b_;
  Jitter jitter_;
  Value key_;
  int64_t streams_ = 0;
};

/// Whether a result of the op can jump when a float operand moves a little.
bool is_decision(const Node& node) {
  const Op& op = node.op;
  if (op.as<ArgSort>() || op.as<NonMaxSuppression>() || is_quantizer(op)) return true;
  if (std::ranges::none_of(node.inputs, is_float, &Value::dtype)) return false;
  const auto* binary = op.as<Binary>();
  return (binary != nullptr && (is_comparison(binary->fn) || binary->fn == BinaryFn::mod ||
                                binary->fn == BinaryFn::fmod || binary->fn == BinaryFn::atan2)) ||
         op == Unary{UnaryFn::sign} || op == Unary{UnaryFn::floor} || op == Unary{UnaryFn::ceil} ||
         op == Unary{UnaryFn::round} || op.as<ArgExtreme>() != nullptr ||
         (op.as<Cast>() != nullptr && !is_inexact(node.types[0].dtype));
}

bool may_be_tied(const Node& node, const std::vector<Dependence>& dependences) {
  return is_decision(node) && (node.op.as<ArgSort>() != nullptr || dependences[node.first_value_id].is_data());
}

}  // namespace

bool has_decisions(const Graph& graph) {
  const std::vector<Dependence> dependences = find_dependences(graph);
  return any_node(graph, [&](const Node& node) { return may_be_tied(node, dependences); });
}

Graph jittered(const Graph& graph, const Jitter& jitter) {
  const std::vector<Dependence> dependences = find_dependences(graph);
  Builder b;
  Values inputs = copy_inputs(b, graph);
  Disturber disturb(b, jitter, b.input({DType::i64, {}}));

  // A decision on positions, such as the pixel that a resize takes, has one right outcome. So it gets operands without
  // jitter, from a plain copy of what does not depend on the data.
  Values plain(graph.value_count());
  for (size_t i = 0; i < inputs.size(); ++i) plain[graph.inputs()[i].id()] = inputs[i];
  const auto plain_operands = [&](const Node& node) {
    Values operands;
    for (const Value input : node.inputs) operands.push_back(plain[input.id()]);
    return std::ranges::count(operands, Value()) == 0 ? std::optional(operands) : std::nullopt;
  };
  // An input reaches both programs as it is, unless one of them narrows it.
  for (Value& input : inputs) input = jitter.rounding >= 0x1p-11 ? disturb.rounded(input, false) : input;
  const NodeRewrite rewrite = [&](Builder& /*b*/, const Node& old, Values operands) -> std::optional<Values> {
    const bool is_positional = !dependences[old.first_value_id].is_data() && old.types.size() == 1 &&
                               old.regions.empty() && !old.op.definition().defines_sizes && b.is_at_top_level();
    if (const std::optional<Values> exact = is_positional ? plain_operands(old) : std::nullopt) {
      plain[old.first_value_id] = b.build(old.op, *exact);
      if (is_decision(old) && !may_be_tied(old, dependences)) return Values{plain[old.first_value_id]};
    }
    if (old.inputs.empty() || !old.regions.empty() || (is_exact(old.op) && !is_decision(old))) return std::nullopt;
    if (is_quantizer(old.op)) return b.build_node(old.op, {disturb.nearly_tied(operands[0])});
    if (is_decision(old)) {
      for (Value& operand : operands) operand = disturb.undecided(operand, old.op.as<ArgSort>() != nullptr);
      return b.build_node(old.op, operands);
    }
    // The errors of a sum are those of its terms, and a scalar result does not show their size.
    if (old.op.as<Reduce>() || old.op.as<CumSum>() || old.op.as<MatMul>() || old.op.as<Linear>())
      operands[0] = disturb.rounded(operands[0], false);
    Values results = b.build_node(old.op, operands);
    for (Value& result : results) result = disturb.rounded(result, accumulates(old.op));
    // A GELU is x (1 + erf) / 2, which cancels in its tail.
    if (old.op == Unary{UnaryFn::gelu} || old.op == Unary{UnaryFn::gelu_tanh})
      results[0] = disturb.rounded_like(results[0], operands[0]);
    // These saturate at a whole number, which not every program reaches at the same place.
    if (old.op == Unary{UnaryFn::erf} || old.op == Unary{UnaryFn::tanh} || old.op == Unary{UnaryFn::sigmoid})
      results[0] = disturb.rounded_like(results[0], results[0]);
    // A GRU weighs its candidate by 1 - gate, which cancels where the gate saturates.
    if (const auto* layer = old.op.as<Recurrent>(); layer != nullptr && layer->cell == Cell::gru) {
      for (Value& result : results) result = disturb.rounded_like(result, b.full(result.dtype(), result.shape(), 1));
    }
    return results;
  };
  Values outputs = inline_graph(b, graph, inputs, rewrite);
  return std::move(b).finish(std::move(outputs));
}

}  // namespace transom
