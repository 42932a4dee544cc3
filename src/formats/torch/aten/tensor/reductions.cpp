

#include "compose/special.h"
#include "formats/torch/aten/tensor/families.h"
#include "formats/torch/aten/tensor/operands.h"

namespace transom::torch {
namespace {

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

Argument least_and_greatest(Call& c) {
  const Reduction reduction(c);
  return Values{reduction.finish(reduction.apply(ReduceFn::min, c.self())),
                reduction.finish(reduction.apply(ReduceFn::max, c.self()))};
}

Argument count_nonzero(Call& c) {
  const Reduction reduction(c);
  return reduction.finish(count_true(c.b, c.operand("self", DType::boolean), reduction.axes()));
}

template <bool kMean>
Argument sum_of_numbers(Call& c) {
  Builder& b = c.b;
  const Reduction reduction(c);
  const Value missing = compose::is_nan(b, c.self());
  const Value sum = reduction.apply(ReduceFn::sum, b.select(missing, 0, accumulated_self(c)));
  if (!kMean) return reduction.finish(sum);
  return reduction.finish(b.div(sum, b.cast(count_true(b, b.logical_not(missing), reduction.axes()), sum.dtype())));
}

Argument sum_to_size(Call& c) {
  const Shape wanted = c.sizes("size");
  const Shape padded = wanted.padded_to(c.self().rank());
  Ints axes = axis_range(0, c.self().rank());
  std::erase_if(axes, [&](int64_t axis) { return padded[axis] != 1; });
  if (!wanted.empty() && wanted == c.self().shape()) return c.self_ref();
  return c.b.reshape(c.b.reduce(ReduceFn::sum, accumulated_self(c), axes), wanted);
}

template <bool kLargest, bool kWithValues>
Argument extreme(Call& c) {
  const Reduction reduction(c);
  const auto [x, axis] = lines_of(c, c.self());
  const Value values = reduction.apply(kLargest ? ReduceFn::max : ReduceFn::min, c.self());
  const Value places = reduction.finish(c.b.build(ArgExtreme{axis, kLargest}, {x}));
  return kWithValues ? Argument(Values{reduction.finish(values), places}) : Argument(places);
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
    {"all|_is_all_true(self, dim=None, keepdim=False)", truth<true>},
    {"any|_is_any_true(self, dim=None, keepdim=False)", truth<false>},
    {"aminmax|_aminmax(self, dim=None, keepdim=False)", least_and_greatest},
    {"count_nonzero(self, dim=None)", count_nonzero},
    {"nansum(self, dim=None, keepdim=False, dtype=None)", sum_of_numbers<false>},
    {"nanmean(self, dim=None, keepdim=False, dtype=None)", sum_of_numbers<true>},
    {"sum_to_size(self, size)", sum_to_size},
    {"var(self, dim:ints=None, unbiased=True, keepdim=False, correction=None)", variance<false, false>},
    {"var(self, unbiased)", variance<false, false>},
    {"std(self, dim:ints=None, unbiased=True, keepdim=False, correction=None)", variance<true, false>},
    {"std(self, unbiased)", variance<true, false>},
    {"var_mean(self, dim:ints=None, unbiased=True, keepdim=False, correction=None)", variance<false, true>},
    {"var_mean(self, unbiased)", variance<false, true>},
    {"std_mean(self, dim:ints=None, unbiased=True, keepdim=False, correction=None)", variance<true, true>},
    {"std_mean(self, unbiased)", variance<true, true>},
    {"logsumexp|special_logsumexp(self, dim, keepdim=False)", logsumexp},
};

}  // namespace

Family reduction_ops() { return {"Reductions", kOps}; }

}  // namespace transom::torch
