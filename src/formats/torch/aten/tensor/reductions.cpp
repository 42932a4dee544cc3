#include <cmath>
#include <limits>

#include "formats/torch/aten/tensor/families.h"

namespace transom::torch {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The `dim` and `keepdim` of a call. No axes mean all of them.
class Reduction {
 public:
  explicit Reduction(Call& c) : b_(c.b), keep_(c.has("keepdim") && c.flag("keepdim")) {
    const Shape& shape = c.self_ref().type().shape;
    if (c.has("dim")) axes_ = wrap_axes(c.integers("dim"), std::max(shape.rank(), 1));
    if (axes_.empty() || shape.empty()) axes_ = axis_range(0, shape.rank());
    for (const int64_t axis : axes_) count_ = count_ * shape[axis];
  }

  const Dim& count() const { return count_; }
  /// Keeps the axes.
  Value apply(ReduceFn fn, Value x) const { return b_.reduce(fn, x, axes_); }
  Value finish(Value reduced) const { return keep_ ? reduced : b_.squeeze(reduced, axes_); }

 private:
  Builder& b_;
  bool keep_;
  Ints axes_;
  Dim count_ = 1;
};

/// Sums and products of integers are int64 unless told otherwise.
Value accumulated_self(Call& c) {
  return c.operand("self", c.dtype_or(is_inexact(c.self().dtype()) ? c.self().dtype() : DType::i64));
}

template <ReduceFn kFn>
Argument reduce(Call& c) {
  const Reduction reduction(c);
  return reduction.finish(
      reduction.apply(kFn, kFn == ReduceFn::max || kFn == ReduceFn::min ? c.self() : accumulated_self(c)));
}

template <bool kAll>
Argument truth(Call& c) {
  const Reduction reduction(c);
  const DType dtype = c.self().dtype() == DType::u8 ? DType::u8 : DType::boolean;
  const Value flags = c.operand("self", DType::boolean);
  if (c.has("dim") && c.sizes("dim").empty()) return c.b.cast(flags, dtype);
  // Counting also gives the right answer for an empty axis.
  const Value found = reduction.apply(ReduceFn::sum, c.b.cast(kAll ? c.b.logical_not(flags) : flags, DType::i32));
  return c.b.cast(reduction.finish(kAll ? c.b.equal(found, 0) : c.b.greater(found, 0)), dtype);
}

/// The tensor of an op that works along `dim`, as a vector if it is a scalar or if there is no `dim`.
std::pair<Value, int64_t> lines_of(Call& c, Value x) {
  const int64_t axis = c.has("dim") ? c.axis("dim", x.rank()) : 0;
  return {c.has("dim") && x.rank() > 0 ? x : c.b.flatten(x), axis};
}

template <bool kLargest, bool kWithValues>
Argument extreme(Call& c) {
  const Reduction reduction(c);
  const auto [x, axis] = lines_of(c, c.self());
  const Value values = reduction.apply(kLargest ? ReduceFn::max : ReduceFn::min, c.self());
  const Value places = reduction.finish(c.b.reshape(c.b.build(ArgExtreme{axis, kLargest}, {x}), values.shape()));
  return kWithValues ? Argument(Values{reduction.finish(values), places}) : Argument(places);
}

Argument cumsum(Call& c) {
  const auto [x, axis] = lines_of(c, accumulated_self(c));
  return c.b.reshape(c.b.build(CumSum{axis}, {x}), c.self().shape());
}

Values sorted(Call& c, bool descending, const std::optional<Dim>& count) {
  const auto [x, axis] = lines_of(c, c.self());
  const Value places = c.b.build(ArgSort{axis, descending, count.value_or(x.dim(axis))}, {x});
  const Shape shape = c.self().rank() == 0 ? Shape() : places.shape();
  return {c.b.reshape(c.b.build(GatherAlong{axis}, {x, places}), shape), c.b.reshape(places, shape)};
}

Value squared_magnitude(Builder& b, Value x) {
  return is_complex(x.dtype()) ? b.add(b.mul(b.real(x), b.real(x)), b.mul(b.imag(x), b.imag(x))) : b.mul(x, x);
}

template <bool kRoot, bool kWithMean>
Argument variance(Call& c) {
  Builder& b = c.b;
  const Reduction reduction(c);
  const double correction = c.has("correction") ? c.number("correction") : c.flag("unbiased") ? 1 : 0;
  const Value mean = reduction.apply(ReduceFn::mean, c.self());
  Value spread = reduction.apply(ReduceFn::mean, squared_magnitude(b, b.sub(c.self(), mean)));
  if (correction != 0) {
    const Value count = b.scalar(promote_types(spread.dtype(), DType::f32), reduction.count());
    spread = b.mul(spread, b.cast(b.div(count, b.max(b.sub(count, correction), 0)), spread.dtype()));
  }
  spread = reduction.finish(kRoot ? b.sqrt(spread) : spread);
  return kWithMean ? Argument(Values{spread, reduction.finish(mean)}) : Argument(spread);
}

Argument logsumexp(Call& c) {
  Builder& b = c.b;
  const Reduction reduction(c);
  const Value x = c.operand("self", inexact(c.self().dtype()));
  const Value peak = reduction.apply(ReduceFn::max, x);
  const Value shift = b.select(b.equal(b.abs(peak), kInfinity), 0, peak);
  return reduction.finish(b.add(b.log(reduction.apply(ReduceFn::sum, b.exp(b.sub(x, shift)))), shift));
}

Argument vector_norm(Call& c) {
  Builder& b = c.b;
  const Reduction reduction(c);
  const double order = c.at(1).is_none() ? 2 : c.at(1).number();
  const Value x = c.operand("self", c.dtype_or(c.self().dtype()));
  const auto sum = [&](Value terms) { return reduction.apply(ReduceFn::sum, terms); };
  if (order == 2) return reduction.finish(b.sqrt(sum(squared_magnitude(b, x))));
  const Value size = b.abs(x);
  if (std::isinf(order)) return reduction.finish(reduction.apply(order > 0 ? ReduceFn::max : ReduceFn::min, size));
  if (order == 0) return reduction.finish(sum(b.cast(b.not_equal(size, 0), size.dtype())));
  return reduction.finish(b.pow(sum(b.pow(size, order)), 1 / order));
}

constexpr AtenOp kOps[] = {
    {"sum(self, dim=None, keepdim=False, dtype=None)", reduce<ReduceFn::sum>},
    {"mean(self, dim=None, keepdim=False, dtype=None)", reduce<ReduceFn::mean>},
    {"prod(self, dim=None, keepdim=False, dtype=None)", reduce<ReduceFn::prod>},
    {"amax(self, dim=None, keepdim=False)", reduce<ReduceFn::max>},
    {"amin(self, dim=None, keepdim=False)", reduce<ReduceFn::min>},
    {"max(self)", reduce<ReduceFn::max>},
    {"min(self)", reduce<ReduceFn::min>},
    {"max(self, dim, keepdim=False)", extreme<true, true>},
    {"min(self, dim, keepdim=False)", extreme<false, true>},
    {"argmax(self, dim=None, keepdim=False)", extreme<true, false>},
    {"argmin(self, dim=None, keepdim=False)", extreme<false, false>},
    {"all(self, dim=None, keepdim=False)", truth<true>},
    {"any(self, dim=None, keepdim=False)", truth<false>},
    {"var(self, dim=None, unbiased=True, keepdim=False, correction=None)", variance<false, false>},
    {"std(self, dim=None, unbiased=True, keepdim=False, correction=None)", variance<true, false>},
    {"var_mean(self, dim=None, unbiased=True, keepdim=False, correction=None)", variance<false, true>},
    {"std_mean(self, dim=None, unbiased=True, keepdim=False, correction=None)", variance<true, true>},
    {"logsumexp|special_logsumexp(self, dim, keepdim=False)", logsumexp},
    {"linalg_vector_norm(self, ord=2, dim=None, keepdim=False, dtype=None)", vector_norm},
    {"norm(self, p=2, dim=None, keepdim=False, dtype=None)", vector_norm},
    {"cumsum(self, dim, dtype=None)", cumsum},
    // A stable, sorted result is also a valid unstable or unsorted one.
    {"sort(self, dim=-1, descending=False, ~stable=False)",
     [](Call& c) -> Argument { return sorted(c, c.flag("descending"), std::nullopt); }},
    {"argsort(self, dim=-1, descending=False, ~stable=False)",
     [](Call& c) -> Argument { return sorted(c, c.flag("descending"), std::nullopt)[1]; }},
    {"topk(self, k, dim=-1, largest=True, ~sorted=True)",
     [](Call& c) -> Argument { return sorted(c, c.flag("largest"), c.size("k")); }},
};

}  // namespace

Family reduction_ops() { return {"Reductions", kOps}; }

}  // namespace transom::torch
