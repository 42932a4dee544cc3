#include "compose/iterate.h"

#include <algorithm>
#include <bit>

namespace transom::compose {
namespace {

constexpr int64_t kMostUnrolled = 20;
/// Stands in for the bound of a size that has none.
constexpr int64_t kLongestAxis = int64_t{1} << 40;

}  // namespace

Values iterate(Builder& b, const Dim& count, Values state, FunctionRef<Values(Value round, const Values&)> step) {
  if (count.is_constant() && count.value() <= kMostUnrolled) {
    for (int64_t round = 0; round < count.value(); ++round) state = step(b.scalar(DType::i64, round), state);
    return state;
  }
  const Value limit = b.scalar(DType::i64, count);
  state.push_back(b.scalar(DType::i64, 0));
  state = b.while_loop(
      state, [&](const Values& carried) { return b.less(carried.back(), limit); },
      [&](const Values& carried) {
        Values next = step(carried.back(), {carried.begin(), carried.end() - 1});
        next.push_back(b.add(carried.back(), 1));
        return next;
      });
  state.pop_back();
  return state;
}

int64_t halvings(const Dim& size) {
  return static_cast<int64_t>(
      std::bit_width(static_cast<uint64_t>(std::clamp<int64_t>(size.range().highest, 0, kLongestAxis))));
}

}  // namespace transom::compose
