#include "compose/scan.h"

#include "compose/iterate.h"
#include "compose/special.h"

namespace transom::compose {

Values scan(Builder& b, Values items, int64_t axis, FunctionRef<Values(const Values&, const Values&)> combine) {
  const int rank = items.at(0).rank();
  const Dim length = items[0].dim(axis);
  const Value positions = b.iota(length);
  items.push_back(b.scalar(DType::i64, 1));
  items = iterate(b, halvings(length - 1), items, [&](Value /*round*/, const Values& state) {
    const Value distance = state.back();
    const Values later(state.begin(), state.end() - 1);
    Values earlier = later;
    for (Value& item : earlier) item = b.gather(item, b.max(b.sub(positions, distance), 0), axis);
    const Value has_partner = b.along_axis(b.less_equal(distance, positions), axis, rank);
    Values next = combine(earlier, later);
    for (size_t i = 0; i < later.size(); ++i) next[i] = b.select(has_partner, next[i], later[i]);
    next.push_back(b.min(b.mul(distance, 2), length));
    return next;
  });
  items.pop_back();
  return items;
}

Value cumulative_product(Builder& b, Value x, int64_t axis) {
  return scan(b, {x}, axis, [&](const Values& p, const Values& q) { return Values{b.mul(p[0], q[0])}; })[0];
}

Value cumulative_log_sum_exp(Builder& b, Value x, int64_t axis) {
  return scan(b, {x}, axis, [&](const Values& p, const Values& q) { return Values{log_add_exp(b, p[0], q[0])}; })[0];
}

Values cumulative_extreme(Builder& b, Value x, int64_t axis, bool largest) {
  const Value positions = b.expand(b.along_axis(b.iota(x.dim(axis)), axis, x.rank()), x.shape());
  return scan(b, {x, positions}, axis, [&](const Values& earlier, const Values& later) -> Values {
    const Value reaches = largest ? b.less_equal(earlier[0], later[0]) : b.less_equal(later[0], earlier[0]);
    const Value wins = b.logical_or(reaches, is_nan(b, later[0]));
    return {b.select(wins, later[0], earlier[0]), b.select(wins, later[1], earlier[1])};
  });
}

}  // namespace transom::compose
