#include "compose/loops.h"

#include <algorithm>

#include "compose/indexing.h"
#include "compose/iterate.h"

namespace transom::compose {

bool CarriedTypes::widen(Builder& b, const Values& next) {
  bool has_changed = false;
  for (size_t i = 0; i < std::min(types_.size(), next.size()); ++i) {
    for (int axis = 0; axis < std::min(types_[i].rank(), next[i].rank()); ++axis) {
      Dim& size = types_[i].shape[axis];
      const Dim& following = next[i].dim(axis);
      if (size == following || b.proves(equal(size, following))) continue;
      const Range held{std::max<int64_t>(size.range().lowest, 0), size.range().highest};
      const bool stays_above = b.proves(less_equal(held.lowest, following));
      const bool stays_below = !held.is_bounded() || b.proves(less_equal(following, held.highest));
      const Range range{stays_above ? held.lowest : 0, stays_below ? held.highest : Range::kUnbounded};
      if (std::ranges::count(varying_, size) > 0 && range == held) continue;
      std::erase(varying_, size);
      size = b.new_symbol(range);
      varying_.push_back(size);
      has_changed = true;
    }
  }
  return has_changed;
}

Values varying_loop(Builder& b, const Values& initial, FunctionRef<Value(const Values&)> test,
                    FunctionRef<Values(const Values&)> step) {
  CarriedTypes carried(initial);
  const Region* body = nullptr;
  for (bool has_changed = true; has_changed;) {
    body = b.region(Types(carried.types()), [&](const Values& now) {
      Values next = step(now);
      has_changed = carried.widen(b, next);
      return next;
    });
  }
  const Region* condition =
      b.region(carried.types(), [&](const Values& now) { return Values{b.reshape(test(now), {})}; });
  return b.build_node(carried.op(), initial, {condition, body});
}

Values scan_rows(Builder& b, const Values& initial, const Values& sequences, FunctionRef<Values(const Values&)> step) {
  check(!sequences.empty() && std::ranges::all_of(sequences, &Value::rank), "needs tensors to go along");
  const Dim count = sequences[0].dim(0);
  Types operands = types_of(initial);
  for (const Value rows : sequences) {
    b.unify(count, rows.dim(0));
    operands.push_back({rows.dtype(), rows.shape().from(1)});
  }
  // A step in a region that nothing uses shows the types of its rows.
  Values state = initial;
  const Values probed = b.region(operands, step)->results;
  check(probed.size() >= initial.size(), "the step gives {} values, and the state has {}", probed.size(),
        initial.size());
  for (const Value row : std::span(probed).subspan(initial.size()))
    state.push_back(b.full(row.dtype(), row.shape().spliced(0, 0, {count}), 0));

  return iterate(b, count, state, [&](Value index, const Values& now) {
    Values arguments(now.begin(), now.begin() + std::ssize(initial));
    for (const Value rows : sequences) arguments.push_back(b.gather(rows, index, 0));
    Values next = step(arguments);
    for (size_t i = initial.size(); i < next.size(); ++i)
      next[i] = scatter_slices(b, now[i], b.reshape(index, {1}), 0, b.unsqueeze(next[i], 0), ScatterMode::update);
    return next;
  });
}

}  // namespace transom::compose
