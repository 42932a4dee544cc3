// Searching, sets and histograms.

#include "compose/indexing.h"
#include "compose/search.h"
#include "formats/torch/aten/tensor/families.h"
#include "formats/torch/aten/tensor/operands.h"

namespace transom::torch {
namespace {

using compose::Grouping;

Value insertion_places(Call& c, Value sorted, Value values) {
  if (c.has("sorter")) sorted = c.b.build(GatherAlong{sorted.rank() - 1}, {sorted, c.operand("sorter", DType::i64)});
  const bool by_side = c.has("side") && c.text("side") == "right";
  const Value places = compose::search_sorted(c.b, sorted, values, c.flag("right") || by_side);
  return c.b.cast(places, c.flag("out_int32") ? DType::i32 : DType::i64);
}

Argument search_sorted(Call& c) {
  const auto [sorted, values] = promoted(c);
  return insertion_places(c, sorted, values);
}

Argument bucketize(Call& c) {
  const auto [values, boundaries] = promoted(c);
  return insertion_places(c, boundaries, values);
}

Value is_member(Builder& b, Value x, Value set) {
  constexpr int64_t kMostCompared = 64;
  const Dim size = set.dim(0);
  if (size.range().lowest <= kMostCompared) {
    return b.reshape(b.greater(count_true(b, b.equal(b.unsqueeze(x, x.rank()), set), {x.rank()}), 0), x.shape());
  }
  const Value sorted = b.gather(set, compose::sorting_order(b, set, 0), 0);
  const Value keys = compose::comparable(b, sorted);
  return b.equal(x, b.gather(sorted, b.min(compose::search_sorted(b, keys, x, false), size - 1), 0));
}

Argument is_in(Call& c) {
  const auto [x, set] = promoted(c);
  const Value found = is_member(c.b, x, c.b.flatten(set));
  return c.flag("invert") ? c.b.logical_not(found) : found;
}

/// The values, the inverse and the counts. Without a `dim`, those that were not asked for are empty.
template <Grouping kGrouping>
Values unique(Call& c) {
  Builder& b = c.b;
  const auto [x, axis] = lines_of(c, c.self());
  const compose::Groups groups = compose::unique(b, x, axis, kGrouping);
  const auto wanted = [&](std::string_view name) { return (c.has(name) && c.flag(name)) || c.has("dim"); };
  const Value nothing = b.full(DType::i64, {0}, 0);
  const Value inverse = c.has("dim") ? groups.inverse : b.reshape(groups.inverse, c.self().shape());
  return {groups.values, wanted("return_inverse") ? inverse : nothing,
          wanted("return_counts") ? groups.counts : nothing};
}

Argument unique_without_counts(Call& c) {
  Values results = unique<Grouping::sorted>(c);
  results.pop_back();
  return results;
}

/// One more than the greatest index, and at least `least`.
Dim index_bound(Builder& b, Value indices, const Dim& least) {
  const Value bounds = b.concat({b.add(b.flatten(indices), 1), b.sizes({least})}, 0);
  return b.to_sizes(b.reduce(ReduceFn::max, bounds, {0}), {std::max<int64_t>(least.range().lowest, 0)})[0];
}

Argument bincount(Call& c) {
  const Value bins = c.operand("self", DType::i64);
  const Value weights = !c.has("weights")
                            ? c.b.scalar(DType::i64, 1)
                            : c.operand("weights", c["weights"].dtype() == DType::f32 ? DType::f32 : DType::f64);
  return compose::sum_into_bins(c.b, bins, weights, index_bound(c.b, bins, c.size("minlength")));
}

Argument one_hot(Call& c) {
  const Value indices = c.operand("self", DType::i64);
  const Dim classes = c.size("num_classes") == -1 ? index_bound(c.b, indices, 1) : c.size("num_classes");
  return c.b.cast(compose::one_hot(c.b, indices, classes, indices.rank()), DType::i64);
}

/// The outer edges of a histogram, as scalars.
struct Extent {
  Value low;
  Value high;

  static Extent of(Builder& b, Value vector) {
    return {b.reshape(b.reduce(ReduceFn::min, vector, {0}), {}), b.reshape(b.reduce(ReduceFn::max, vector, {0}), {})};
  }
  Extent widened_if_empty(Builder& b, double margin) const {
    const Value extra = b.mul(b.cast(b.equal(low, high), low.dtype()), margin);
    return {b.sub(low, extra), b.add(high, extra)};
  }
  Value contains(Builder& b, Value x) const { return b.logical_and(b.less_equal(low, x), b.less_equal(x, high)); }
};

/// What lies outside is not counted, and the last bin includes its upper edge.
Value tally(Builder& b, Value bins, Value inside, Value weights, const Dim& count) {
  const Value kept = b.cast(b.select(inside, b.min(bins, count - 1), 0), DType::i64);
  return compose::sum_into_bins(b, kept, b.select(inside, weights, 0), count);
}

Argument histc(Call& c) {
  Builder& b = c.b;
  const Value x = b.flatten(inexact_self(c));
  const Dim count = c.size("bins");
  const Extent extent = c.number("min") == c.number("max")
                            ? Extent::of(b, x).widened_if_empty(b, 1)
                            : Extent{c.operand("min", x.dtype()), c.operand("max", x.dtype())};
  const Value bins = b.div(b.mul(b.sub(x, extent.low), count), b.sub(extent.high, extent.low));
  return tally(b, bins, extent.contains(b, x), b.scalar(c.self().dtype(), 1), count);
}

Value bin_edges(Call& c, Value x) {
  if (c["bins"].is_tensor()) return c.operand("bins", x.dtype());
  Extent extent = Extent::of(c.b, x);
  if (c.has("range")) {
    const Argument::List& range = c["range"].list();
    check(range.size() == 2, "a range has two ends, not {}", range.size());
    extent = {range[0].to_value(c.b, x.dtype()), range[1].to_value(c.b, x.dtype())};
  }
  extent = extent.widened_if_empty(c.b, 0.5);
  return evenly_spaced(c.b, extent.low, extent.high, c.size("bins") + 1);
}

Argument histogram(Call& c) {
  Builder& b = c.b;
  const Value x = b.flatten(inexact_self(c));
  const Value edges = b.flatten(bin_edges(c, x));
  const Dim count = edges.dim(0) - 1;
  const Value inside = Extent{b.pick(edges, 0, 0), b.pick(edges, 0, count)}.contains(b, x);
  const Value weights = c.has("weight") ? b.flatten(c.operand("weight", x.dtype())) : b.scalar(x.dtype(), 1);
  const Value sums = tally(b, b.sub(compose::search_sorted(b, edges, x, true), 1), inside, weights, count);
  if (!c.flag("density")) return Values{sums, edges};
  const Value widths = b.sub(b.slice(edges, 0, 1, count), b.slice(edges, 0, 0, count));
  return Values{b.div(b.div(sums, b.reduce(ReduceFn::sum, sums, {0})), widths), edges};
}

constexpr AtenOp kOps[] = {
    {"searchsorted(sorted_sequence, self, out_int32=False, right=False, side=None, sorter=None)", search_sorted},
    {"bucketize(self, boundaries, out_int32=False, right=False)", bucketize},
    {"isin(elements, test_elements, ~assume_unique=False, invert=False)", is_in},
    {"isin(elements, test_element, ~assume_unique=False, invert=False)", is_in},
    {"isin(element, test_elements, ~assume_unique=False, invert=False)", is_in},
    // PyTorch sorts the values whether or not it is asked to.
    {"_unique(self, ~sorted=True, return_inverse=False)", unique_without_counts},
    {"_unique2(self, ~sorted=True, return_inverse=False, return_counts=False)",
     [](Call& c) -> Argument { return unique<Grouping::sorted>(c); }},
    {"unique_dim(self, dim, ~sorted=True, return_inverse=False, return_counts=False)",
     [](Call& c) -> Argument { return unique<Grouping::sorted>(c); }},
    {"unique_consecutive(self, return_inverse=False, return_counts=False, dim=None)",
     [](Call& c) -> Argument { return unique<Grouping::consecutive>(c); }},
    {"unique_dim_consecutive(self, dim, return_inverse=False, return_counts=False)",
     [](Call& c) -> Argument { return unique<Grouping::consecutive>(c); }},
    {"one_hot(self, num_classes=-1)", one_hot},
    {"bincount(self, weights=None, minlength=0)", bincount},
    {"histc(self, bins=100, min=0, max=0)", histc},
    {"histogram(self, bins=100, range=None, weight=None, density=False)", histogram},
};

}  // namespace

Family counting_ops() { return {"Searching and counting", kOps}; }

}  // namespace transom::torch
