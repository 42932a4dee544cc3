#include "compose/losses.h"

#include <limits>

#include "compose/iterate.h"
#include "compose/training.h"

namespace transom::compose {
namespace {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

/// The logarithm of the sum of the probabilities whose logarithms these are.
Value log_of_sum(Builder& b, const Values& logs) {
  const Value all = b.stack(logs, 0);
  const Value peak = b.reduce(ReduceFn::max, all, {0});
  const Value shift = b.select(b.equal(peak, kImpossible), 0, peak);
  return b.squeeze(b.add(b.log(b.reduce(ReduceFn::sum, b.exp(b.sub(all, shift)), {0})), shift), {0});
}

}  // namespace

Value log_softmax(Builder& b, Value x, int64_t axis) {
  // The shift cancels, so it has no gradient.
  const Value shifted = b.sub(x, detach(b, b.reduce(ReduceFn::max, x, {axis})));
  return b.sub(shifted, b.log(b.reduce(ReduceFn::sum, b.exp(shifted), {axis})));
}

Value total(Builder& b, Value x) { return b.reshape(b.reduce(ReduceFn::sum, x, axis_range(0, x.rank())), {}); }

Value Losses::reduced(Builder& b, Reduction reduction) const {
  if (reduction == Reduction::none) return values;
  if (reduction == Reduction::sum) return total(b, values);
  if (weights) return b.div(total(b, values), total(b, weights));
  return b.reshape(b.reduce(ReduceFn::mean, values, axis_range(0, values.rank())), {});
}

Losses negative_log_likelihood(Builder& b, Value log_probabilities, Value targets, Value class_weights,
                               std::optional<int64_t> ignored) {
  check(log_probabilities.rank() > 0 && is_integer(targets.dtype()), "cannot pick classes of {} by {}",
        log_probabilities.type(), targets.type());
  const int64_t axis = log_probabilities.rank() > 1 ? 1 : 0;
  const Shape samples = log_probabilities.shape().without(axis);
  Value classes = b.reshape(b.cast(targets, DType::i64), samples);
  const Value counts = ignored ? b.not_equal(classes, *ignored) : Value();
  if (counts) classes = b.select(counts, classes, 0);
  const Value picked = b.build(GatherAlong{axis}, {log_probabilities, b.unsqueeze(classes, axis)});
  Losses losses{b.neg(b.reshape(picked, samples))};
  if (class_weights) {
    losses.weights = b.gather(b.cast(class_weights, picked.dtype()), classes, 0);
    losses.values = b.mul(losses.values, losses.weights);
  }
  if (!counts) return losses;
  return {b.select(counts, losses.values, 0),
          class_weights ? b.select(counts, losses.weights, 0) : b.cast(counts, picked.dtype())};
}

Value connectionist_loss(Builder& b, Value log_probabilities, Value step_counts, Value labels, Value label_counts,
                         int64_t blank) {
  check(log_probabilities.rank() == 3 && labels.rank() == 2, "cannot spell {} with {}", labels.type(),
        log_probabilities.type());
  // A path moves through states: the labels, with a blank before, between and after them.
  const Shape shape{labels.dim(0), 2 * labels.dim(1) + 1};
  const Value state = b.iota(shape[1]);
  const Value last = b.unsqueeze(b.mul(label_counts, 2), 1);
  const Value is_label = b.logical_and(b.equal(b.mod(state, 2), 1), b.less(state, last));
  const Value spelled = b.gather(labels, b.min(b.floor_div(state, 2), labels.dim(1) - 1), 1);
  const Value classes = b.select(is_label, spelled, blank);
  const auto moved = [&](Value x, int count) { return b.gather(x, b.max(b.sub(state, count), 0), 1); };
  const Value may_skip = b.logical_and(b.less(1, state), b.not_equal(classes, moved(classes, 2)));

  const Value start = b.select(b.equal(state, 0), b.full(log_probabilities.dtype(), shape, 0), kImpossible);
  const Value paths = iterate(b, log_probabilities.dim(0), {start}, [&](Value step, const Values& carried) {
    const Value before = carried[0];
    const Value arriving = log_of_sum(b, {before, b.select(b.less(0, state), moved(before, 1), kImpossible),
                                          b.select(may_skip, moved(before, 2), kImpossible)});
    const Value now = b.squeeze(b.gather(log_probabilities, b.flatten(step), 0), {0});
    const Value after = b.add(arriving, b.build(GatherAlong{1}, {now, classes}));
    return Values{b.select(b.less(step, b.unsqueeze(step_counts, 1)), after, before)};
  })[0];
  const auto ending_in = [&](Value end) {
    return b.select(b.less(end, 0), kImpossible, b.build(GatherAlong{1}, {paths, b.max(end, 0)}));
  };
  return b.neg(b.flatten(log_of_sum(b, {ending_in(last), ending_in(b.sub(last, 1))})));
}

}  // namespace transom::compose
