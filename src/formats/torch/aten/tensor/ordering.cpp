// Sorting, and the statistics that follow from it.

#include "compose/scan.h"
#include "compose/search.h"
#include "compose/special.h"
#include "formats/torch/aten/tensor/families.h"
#include "formats/torch/aten/tensor/operands.h"

namespace transom::torch {
namespace {

Values sorted(Call& c, bool descending, const std::optional<Dim>& count) {
  Builder& b = c.b;
  const Value self = c.self();
  const Value x = b.reshape(self, self.shape().padded_to(1));
  const int64_t axis = c.has("dim") ? c.axis("dim", x.rank()) : 0;
  // `topk` keeps the targets' own op, at the price of a tie between NaN and infinity.
  const Value places = count ? b.build(ArgSort{axis, descending, *count}, {compose::comparable(b, x)})
                             : compose::sorting_order(b, x, axis, descending);
  const Shape shape = self.rank() == 0 ? Shape() : places.shape();
  return {b.reshape(b.build(GatherAlong{axis}, {x, places}), shape), b.reshape(places, shape)};
}

/// The lines of a call's tensor in ascending order, with NaN last.
struct Ranking {
  explicit Ranking(Call& c) : b(c.b), reduction(c) {
    const auto [x, along] = lines_of(c, c.self());
    axis = along;
    length = x.dim(axis);
    places = compose::sorting_order(b, x, axis);
    values = b.build(GatherAlong{axis}, {x, places});
    numbers = count_true(b, b.logical_not(compose::is_nan(b, x)), {axis});
  }

  /// The value and the place of the element that has this rank in each line.
  Values at(Value rank) const {
    const Value ranks = b.expand(rank, numbers.shape());
    return {reduction.finish(b.build(GatherAlong{axis}, {values, ranks})),
            reduction.finish(b.build(GatherAlong{axis}, {places, ranks}))};
  }

  Builder& b;
  Reduction reduction;
  int64_t axis;
  Dim length;
  Value places;
  Value values;
  Value numbers;  ///< how many in each line are not NaN
};

Argument kth_value(Call& c) {
  const Ranking ranking(c);
  c.b.require(both(less(0, c.size("k")), less_equal(c.size("k"), ranking.length)), "k lies within the axis");
  return ranking.at(c.b.scalar(DType::i64, c.size("k") - 1));
}

template <bool kSkipsNan>
Argument median(Call& c) {
  Builder& b = c.b;
  const Ranking ranking(c);
  const Value middle = b.floor_div(b.max(b.sub(ranking.numbers, 1), 0), 2);
  const Values found =
      ranking.at(kSkipsNan ? middle : b.select(b.less(ranking.numbers, ranking.length), ranking.numbers, middle));
  return c.has("dim") ? Argument(found) : Argument(found[0]);
}

/// The least of the most frequent values, and its last place.
Argument mode(Call& c) {
  Builder& b = c.b;
  const Ranking ranking(c);
  const int64_t axis = ranking.axis;
  const Value previous = b.gather(ranking.values, b.max(b.sub(b.iota(ranking.length), 1), 0), axis);
  const Value ranks = b.along_axis(b.iota(ranking.length), axis, previous.rank());
  const Value run_starts =
      compose::cumulative_extreme(b, b.select(b.equal(ranking.values, previous), 0, ranks), axis, true)[0];
  return ranking.at(b.build(ArgExtreme{axis, true}, {b.sub(ranks, run_starts)}));
}

template <bool kSkipsNan>
Argument quantile(Call& c) {
  Builder& b = c.b;
  const Ranking ranking(c);
  const int64_t axis = ranking.axis;
  const DType dtype = ranking.values.dtype();
  check(is_float(dtype), "needs floats, got {}", dtype);
  const Value q = c.operand("q", dtype);
  const Value last = b.cast(b.max(b.sub(ranking.numbers, 1), 0), dtype);
  Value rank = b.mul(b.along_axis(q, axis, last.rank()), last);
  if (!kSkipsNan) rank = b.select(b.less(ranking.numbers, ranking.length), ranking.length - 1, rank);

  const auto at = [&](UnaryFn rounding) {
    return b.build(GatherAlong{axis}, {ranking.values, b.cast(b.unary(rounding, rank), DType::i64)});
  };
  const auto between = [&](Value weight) {
    // From the nearer end, which matters if the other one is infinite.
    const Value gap = b.sub(at(UnaryFn::ceil), at(UnaryFn::floor));
    return b.select(b.less(weight, 0.5), b.add(at(UnaryFn::floor), b.mul(gap, weight)),
                    b.sub(at(UnaryFn::ceil), b.mul(gap, b.sub(1, weight))));
  };
  const std::string& method = c.text("interpolation");
  const Value found = method == "linear"     ? between(b.sub(rank, b.floor(rank)))
                      : method == "midpoint" ? between(b.scalar(dtype, 0.5))
                      : method == "lower"    ? at(UnaryFn::floor)
                      : method == "higher"   ? at(UnaryFn::ceil)
                      : method == "nearest"  ? at(UnaryFn::round)
                                             : Value();
  check(static_cast<bool>(found), "there is no interpolation \"{}\"", method);
  return b.reshape(b.move_axis(found, axis, 0), q.shape().followed_by(ranking.reduction.result_shape()));
}

constexpr AtenOp kOps[] = {
    // A stable, sorted result is also a valid unstable or unsorted one.
    {"sort(self, dim=-1, descending=False, ~stable=False)",
     [](Call& c) -> Argument { return sorted(c, c.flag("descending"), std::nullopt); }},
    {"argsort(self, dim=-1, descending=False, ~stable=False)",
     [](Call& c) -> Argument { return sorted(c, c.flag("descending"), std::nullopt)[1]; }},
    {"topk(self, k, dim=-1, largest=True, ~sorted=True)",
     [](Call& c) -> Argument { return sorted(c, c.flag("largest"), c.size("k")); }},
    {"msort(self)", [](Call& c) -> Argument { return sorted(c, false, std::nullopt)[0]; }},
    {"kthvalue(self, k, dim=-1, keepdim=False)", kth_value},
    {"median(self, dim=None, keepdim=False)", median<false>},
    {"nanmedian(self, dim=None, keepdim=False)", median<true>},
    {"mode(self, dim=-1, keepdim=False)", mode},
    {"quantile(self, q, dim=None, keepdim=False, interpolation='linear')", quantile<false>},
    {"nanquantile(self, q, dim=None, keepdim=False, interpolation='linear')", quantile<true>},
};

}  // namespace

Family ordering_ops() { return {"Sorting and order statistics", kOps}; }

}  // namespace transom::torch
