// Prefix beam search. Each beam is a labelling, with the probabilities of the paths that spell it and end in a blank,
// and of those that end in its last label. In a step a beam stays or is extended by one class. An extension that spells
// another beam is added to that one, and of all the rest the likeliest are kept.

#include "compose/beam_search.h"

#include "compose/iterate.h"

namespace transom::compose {
namespace {

/// The logarithm of no chance. It is finite, so that differences are too.
constexpr double kNever = -1e30;
constexpr int64_t kNoLabel = -1;

Value log_add(Builder& b, Value x, Value y) {
  return b.add(b.max(x, y), b.unary(UnaryFn::log1p, b.exp(b.neg(b.abs(b.sub(x, y))))));
}

/// Each is [batch, beams], and the labels have a further axis for the steps.
struct Beams {
  Value in_blank;
  Value in_label;
  Value lengths;
  Value last;
  Value labels;

  static Beams of(const Values& state) { return {state[0], state[1], state[2], state[3], state[4]}; }
  Values list() const { return {in_blank, in_label, lengths, last, labels}; }
};

Value along(Builder& b, Value x, Value indices, int64_t axis) { return b.build(GatherAlong{axis}, {x, indices}); }

/// [batch, w, v]: whether beam v is beam w and one more label.
Value find_parents(Builder& b, const Beams& beams, Value totals) {
  const Value is_last = b.equal(b.add(b.iota(beams.labels.dim(2)), 1), b.unsqueeze(beams.lengths, 2));
  const Value shortened = b.select(is_last, kNoLabel, beams.labels);
  const Value differs = b.cast(b.not_equal(b.unsqueeze(beams.labels, 2), b.unsqueeze(shortened, 1)), DType::i32);
  const Value is_prefix = b.equal(b.squeeze(b.reduce(ReduceFn::max, differs, {3}), {3}), 0);
  const Value is_alive = b.greater(totals, kNever / 2);
  const Value is_child = b.logical_and(is_alive, b.greater(beams.lengths, 0));
  return b.logical_and(is_prefix, b.logical_and(b.unsqueeze(is_alive, 2), b.unsqueeze(is_child, 1)));
}

/// `logs` is [batch, classes].
Beams advanced(Builder& b, const Beams& beams, Value logs, int64_t blank) {
  const Shape shape = beams.last.shape();
  const Dim width = shape[1];
  const Dim class_count = logs.dim(1);
  const Value classes = b.iota(class_count);
  const Value totals = log_add(b, beams.in_blank, beams.in_label);
  const Value last = b.max(beams.last, 0);

  // The same label again only extends a path that ended in a blank.
  const Value repeats = b.equal(b.unsqueeze(beams.last, 2), classes);
  Value extended =
      b.add(b.select(repeats, b.unsqueeze(beams.in_blank, 2), b.unsqueeze(totals, 2)), b.unsqueeze(logs, 1));
  const Value parents = find_parents(b, beams, totals);
  const Value offered = along(b, extended, b.expand(b.unsqueeze(last, 1), parents.shape()), 2);
  const Value inherited = b.squeeze(b.reduce(ReduceFn::max, b.select(parents, offered, kNever), {1}), {1});
  const Value is_merged = b.greater(b.matmul(b.cast(parents, DType::f32), b.cast(repeats, DType::f32)), 0);
  extended = b.select(b.logical_or(is_merged, b.equal(classes, blank)), kNever, extended);

  const Value stays_blank = b.add(totals, b.slice(logs, 1, blank, 1));
  const Value stays_label = log_add(b, b.add(beams.in_label, along(b, logs, last, 1)), inherited);
  const Value flat = b.reshape(extended, {shape[0], width * class_count});
  const Value best = b.build(ArgSort{1, true, width}, {b.concat({log_add(b, stays_blank, stays_label), flat}, 1)});

  const Value stays = b.less(best, width);
  const Value extension = b.max(b.sub(best, width), 0);
  const Value origin = b.select(stays, best, b.floor_div(extension, class_count));
  const Value added = b.mod(extension, class_count);
  const Value lengths = along(b, beams.lengths, origin, 1);
  const Value labels = along(b, beams.labels, b.expand(b.unsqueeze(origin, 2), beams.labels.shape()), 1);
  const Value is_new = b.equal(b.iota(labels.dim(2)), b.unsqueeze(b.select(stays, kNoLabel, lengths), 2));
  return {b.max(b.select(stays, along(b, stays_blank, origin, 1), kNever), kNever),
          b.max(b.select(stays, along(b, stays_label, origin, 1), along(b, flat, extension, 1)), kNever),
          b.select(stays, lengths, b.add(lengths, 1)), b.select(stays, along(b, beams.last, origin, 1), added),
          b.select(is_new, b.unsqueeze(added, 2), labels)};
}

}  // namespace

Labellings best_labellings(Builder& b, Value log_probabilities, Value step_counts, const BeamSearch& search) {
  const Value logs = log_probabilities;
  check(logs.rank() == 3, "the log-probabilities are {}, not [steps, batch, classes]", logs.type());
  check(search.count > 0 && search.count <= search.width, "cannot give {} of {} beams", search.count, search.width);
  const Shape shape{logs.dim(1), search.width};
  const Value none = b.full(logs.dtype(), shape, kNever);
  const Beams start{b.select(b.equal(b.iota(search.width), 0), 0, none), none, b.full(DType::i64, shape, 0),
                    b.full(DType::i64, shape, kNoLabel),
                    b.full(DType::i64, shape.followed_by({logs.dim(0)}), kNoLabel)};
  const Beams end = Beams::of(iterate(b, logs.dim(0), start.list(), [&](Value step, const Values& state) {
    Values next = advanced(b, Beams::of(state), b.max(b.gather(logs, step, 0), kNever), search.blank).list();
    for (size_t i = 0; i < next.size(); ++i)
      next[i] = b.select(b.along_axis(b.less(step, step_counts), 0, next[i].rank()), next[i], state[i]);
    return next;
  }));
  const auto best = [&](Value x) { return b.slice(x, 1, 0, search.count); };
  return {best(log_add(b, end.in_blank, end.in_label)), best(end.lengths), best(b.max(end.labels, 0))};
}

}  // namespace transom::compose
