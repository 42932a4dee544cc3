// Ops that make a tensor from sizes and numbers, or copy one.

#include <cmath>
#include <numbers>

#include "formats/torch/aten/tensor/families.h"
#include "formats/torch/aten/view_kinds.h"

namespace transom::torch {
namespace {

/// Serves `full`, `new_full` and `full_like`, and the same three forms of the ops with a fixed value.
Value filled(Call& c, const Argument& value, DType usual) {
  const Type* like = c.has("self") ? &c.self_ref().type() : nullptr;
  const DType dtype = c.dtype_or(like != nullptr ? like->dtype : usual);
  return c.b.expand(value.to_value(c.b, dtype), c.has("size") || like == nullptr ? c.sizes("size") : like->shape);
}

template <int kValue>
Argument filled_with(Call& c) {
  return filled(c, Argument::of(Dim(kValue)), DType::f32);
}

Argument full(Call& c) { return filled(c, c["fill_value"], result_type({c["fill_value"]})); }

Argument arange(Call& c) {
  const Argument start = c.has("start") ? c["start"] : Argument::of(Dim(0));
  const Argument step = c.has("step") ? c["step"] : Argument::of(Dim(1));
  const Argument& end = c["end"];
  const DType natural = result_type({start, end, step});
  const auto is_whole = [](const Argument& x) {
    return x.as<Dim>() != nullptr ||
           (x.as<double>() != nullptr && std::abs(x.number()) < 0x1p53 && x.number() == std::floor(x.number()));
  };
  const auto whole = [](const Argument& x) {
    return x.as<double>() != nullptr ? Dim(static_cast<int64_t>(x.number())) : x.size();
  };
  if (is_whole(start) && is_whole(end) && is_whole(step)) {
    return c.b.cast(c.b.arange(whole(start), whole(end), whole(step)), c.dtype_or(natural));
  }
  const double count = std::ceil((end.number() - start.number()) / step.number());
  check(count >= 0 && count < 0x1p53, "the range has {} elements", count);
  const Value steps = c.b.cast(c.b.iota(static_cast<int64_t>(count)), DType::f64);
  return c.b.cast(c.b.add(c.b.mul(steps, step.number()), start.number()), c.dtype_or(natural));
}

Argument linspace(Call& c) {
  Builder& b = c.b;
  const Dim steps = c.size("steps");
  const DType dtype = c.dtype_or(inexact(result_type({c["start"], c["end"]})));
  const DType precise = is_inexact(dtype) ? promote_types(dtype, DType::f32) : DType::f64;
  const Value start = c.operand("start", precise);
  const Value end = c.operand("end", precise);
  const Value step = b.div(b.sub(end, start), max(steps - 1, 1));
  // Each half counts from its own end, so that both ends are exact.
  const Value at = b.iota(steps);
  const Value rising = b.add(start, b.mul(step, b.cast(at, precise)));
  const Value falling = b.sub(end, b.mul(step, b.cast(b.sub(steps - 1, at), precise)));
  return b.cast(b.select(b.less(at, max(floor_div(steps, 2), 1)), rising, falling), dtype);
}

Argument eye(Call& c) {
  const Value rows = c.b.unsqueeze(c.b.iota(c.size("n")), 1);
  return c.b.cast(c.b.equal(rows, c.b.iota(c.size(c.has("m") ? "m" : "n"))), c.dtype_or(DType::f32));
}

/// alpha - beta cos(2 pi i / period)
Value cosine_window(Call& c, double alpha, double beta) {
  const Dim length = c.size("window_length");
  const DType dtype = c.dtype_or(DType::f32);
  const Dim period = max(c.flag("periodic") ? length : length - 1, 1);
  const Value angle = c.b.div(c.b.mul(c.b.cast(c.b.iota(length), dtype), 2 * std::numbers::pi), period);
  return c.b.select(c.b.scalar(DType::boolean, indicator(equal(length, 1))), 1,
                    c.b.sub(alpha, c.b.mul(c.b.cos(angle), beta)));
}

Argument to(Call& c) {
  const DType dtype = c.has("other") ? c["other"].dtype() : c.dtype_or(c.self().dtype());
  const bool copies = c.has("copy") && c.flag("copy");
  if (copies || dtype != c.self().dtype()) return c.b.cast(c.self(), dtype);
  return view_or_copy(c, reshape_view(c.self().shape()));
}

Argument overwritten(Call& c) {
  const Type& type = c.self_ref().type();
  const Value source = c.at(1).to_value(c.b, type.dtype);
  return c.b.expand(c.b.reshape(source, source.shape().from(std::max(source.rank() - type.rank(), 0))), type.shape);
}

constexpr AtenOp kOps[] = {
    // What `empty` holds is unspecified, so zeros are as right as anything.
    {"zeros|empty(size, dtype=None)", filled_with<0>},
    {"new_zeros|new_empty(self, size, dtype=None)", filled_with<0>},
    {"zeros_like|empty_like|zero(self, dtype=None)", filled_with<0>},
    {"empty_strided(size, ~stride, dtype=None)", filled_with<0>},
    {"empty_permuted(size, ~physical_layout, dtype=None)", filled_with<0>},
    {"ones(size, dtype=None)", filled_with<1>},
    {"new_ones(self, size, dtype=None)", filled_with<1>},
    {"ones_like(self, dtype=None)", filled_with<1>},
    {"full(size, fill_value, dtype=None)", full},
    {"new_full(self, size, fill_value, dtype=None)", full},
    {"full_like(self, fill_value, dtype=None)", full},
    {"scalar_tensor(s, dtype=None)", [](Call& c) -> Argument { return c.operand("s", c.dtype_or(DType::f32)); }},
    {"arange(end, dtype=None)", arange},
    {"arange(start, end, step=1, dtype=None)", arange},
    {"linspace(start, end, steps, dtype=None)", linspace},
    {"eye(n, m=None, dtype=None)", eye},
    {"hann_window(window_length, periodic=True, dtype=None)",
     [](Call& c) -> Argument { return cosine_window(c, 0.5, 0.5); }},
    {"hamming_window(window_length, periodic=True, alpha=0.54, beta=0.46, dtype=None)",
     [](Call& c) -> Argument { return cosine_window(c, c.number("alpha"), c.number("beta")); }},

    {"to|type_as(self, other:tensor, ~non_blocking=False, copy=False, ~memory_format=None)", to},
    {"to(self, ~device:text, dtype=None, ~non_blocking=False, copy=False, ~memory_format=None)", to},
    {"to|cpu|cuda(self, dtype=None, ~non_blocking=False, copy=False, ~memory_format=None)", to},
    {"_to_copy|clone(self, dtype=None)",
     [](Call& c) -> Argument { return c.b.cast(c.self(), c.dtype_or(c.self().dtype())); }},
    {"copy(self, src, ~non_blocking=False)", overwritten},
    {"fill(self, value)", overwritten},
};

}  // namespace

Family factory_ops() { return {"Factories and copies", kOps}; }

}  // namespace transom::torch
