#include "ir/ops/detection.h"

#include "ir/builder.h"
#include "ir/type_rule.h"

namespace transom {
namespace {

/// Of boxes given as their four coordinates, which broadcast.
Value intersection_over_union(Builder& b, const Values& one, const Values& other) {
  const auto area = [&](const Values& box) { return b.mul(b.sub(box[2], box[0]), b.sub(box[3], box[1])); };
  const auto shared = [&](int side) {
    return b.max(b.sub(b.min(one[side + 2], other[side + 2]), b.max(one[side], other[side])), 0);
  };
  const Value intersection = b.mul(shared(0), shared(1));
  return b.div(intersection, b.sub(b.add(area(one), area(other)), intersection));
}

}  // namespace

Types NonMaxSuppression::types(TypeRule& rule) const {
  rule.expect_inputs(2, 2);
  const Type& boxes = rule.input(0);
  const Type& eligible = rule.input(1);
  TypeRule::expect_kind(boxes.dtype, DKind::floating, DKind::floating);
  check(eligible.dtype == DType::boolean && eligible.rank() == 2, "{} does not mark boxes", eligible);
  rule.unify(boxes.shape, eligible.shape.followed_by({4}));
  return {eligible};
}

std::optional<Values> NonMaxSuppression::decompose(Builder& b, const Values& in) const {
  const bool is_limited = !b.proves(less_equal(in[1].dim(1), most_kept));
  const SuppressionLoop loop{.boxes = in[0],
                             .eligible = in[1],
                             .most_overlap = b.scalar(in[0].dtype(), most_overlap),
                             .most_kept = is_limited ? b.scalar(DType::i64, most_kept) : Value()};
  return Values{loop.build(b)};
}

// Each iteration keeps the best box that is still open, so there are only as many as there are survivors.
Value SuppressionLoop::build(Builder& b) const {
  const Shape& shape = eligible.shape();
  const auto take = [&](Value x, Value positions) { return b.build(GatherAlong{1}, {x, positions}); };
  Values sides;
  for (int side = 0; side < 4; ++side) sides.push_back(b.pick(boxes, 2, side));
  const Value position = b.iota(shape[1]);

  const auto any_open = [&](const Values& carried) {
    const Value open = b.less(0, b.reduce(ReduceFn::sum, b.cast(carried[0], DType::i32), {0, 1}));
    return most_kept ? b.logical_and(open, b.less(carried[2], b.cast(most_kept, DType::i64))) : open;
  };
  const auto keep_best = [&](const Values& carried) {
    const Value open = carried[0];
    const Value first = b.reduce(ReduceFn::min, b.select(open, position, shape[1] - 1), {1});
    const Value chosen = b.logical_and(open, b.equal(position, first));
    Values best;
    for (const Value side : sides) best.push_back(take(side, first));
    const Value overlap = intersection_over_union(b, best, sides);
    Value beaten = b.greater(overlap, b.cast(most_overlap, overlap.dtype()));
    if (classes) beaten = b.logical_and(beaten, b.equal(classes, take(classes, first)));
    return Values{b.logical_and(open, b.logical_not(b.logical_or(chosen, beaten))), b.logical_or(carried[1], chosen),
                  b.add(carried[2], 1)};
  };
  return b.while_loop({eligible, b.full(DType::boolean, shape, 0), b.sizes({0})}, any_open, keep_best)[1];
}

}  // namespace transom
