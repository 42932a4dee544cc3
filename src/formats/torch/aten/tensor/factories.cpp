// Ops that make a tensor from sizes and numbers, or copy one.

#include <cmath>
#include <numbers>

#include "compose/linalg.h"
#include "compose/special.h"
#include "formats/torch/aten/tensor/families.h"
#include "formats/torch/aten/tensor/operands.h"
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
  Builder& b = c.b;
  // A range of integers drops the fractions of its start and its step. For int64, that also decides its length.
  const DType dtype = c.dtype_or(natural);
  const auto number = [&](const Argument& x, bool is_cut) {
    if (x.as<double>() != nullptr) return b.scalar(DType::f64, is_cut ? std::trunc(x.number()) : x.number());
    return b.cast(x.to_value(b, is_cut ? DType::i64 : DType::f64), DType::f64);
  };
  const Value first = number(start, dtype == DType::i64);
  const Value stride = number(step, dtype == DType::i64);
  const Value last = number(end, dtype == DType::i64);
  Dim count;
  if (scalar_of(first) && scalar_of(stride) && scalar_of(last)) {
    const double fixed = std::ceil((*scalar_of(last) - *scalar_of(first)) / *scalar_of(stride));
    check(fixed >= 0 && fixed < 0x1p53, "the range has {} elements", fixed);
    count = static_cast<int64_t>(fixed);
  } else {
    count = b.to_sizes(b.cast(b.unary(UnaryFn::ceil, b.div(b.sub(last, first), stride)), DType::i64), {.lowest = 0})[0];
  }
  const Value steps = b.mul(b.cast(b.iota(count), DType::f64), number(step, is_integer(dtype)));
  return b.cast(b.add(steps, number(start, is_integer(dtype))), dtype);
}

/// `linspace`, or `logspace` if there is a base.
Argument spaced(Call& c) {
  Builder& b = c.b;
  const bool is_real = !is_complex(result_type({c["start"], c["end"]}));
  const DType dtype = c.dtype_or(is_real ? DType::f32 : DType::c64);
  const DType precise = is_inexact(dtype) ? promote_types(dtype, DType::f32) : DType::f64;
  const Value points = evenly_spaced(b, c.operand("start", precise), c.operand("end", precise), c.size("steps"));
  return b.cast(c.has("base") ? b.pow(c.operand("base", precise), points) : points, dtype);
}

Argument eye(Call& c) {
  return compose::identity(c.b, c.dtype_or(DType::f32), c.size("n"), c.size(c.has("m") ? "m" : "n"));
}

/// A window whose `profile` is given on [-1, 1].
Argument window(Call& c, FunctionRef<Value(Value)> profile) {
  Builder& b = c.b;
  const Dim length = c.size("window_length");
  const DType dtype = c.dtype_or(DType::f32);
  const Dim period = max(c.flag("periodic") ? length : length - 1, 1);
  const Value at = b.div(b.cast(b.sub(b.mul(b.iota(length), 2), period), promote_types(dtype, DType::f32)), period);
  return b.cast(b.select(b.scalar(DType::boolean, indicator(equal(length, 1))), 1, profile(at)), dtype);
}

Argument cosine_window(Call& c, const std::vector<double>& weights) {
  return window(c, [&](Value at) {
    Value sum = c.b.scalar(at.dtype(), weights[0]);
    for (size_t k = 1; k < weights.size(); ++k)
      sum = c.b.add(sum, c.b.mul(c.b.cos(c.b.mul(at, static_cast<double>(k) * std::numbers::pi)), weights[k]));
    return sum;
  });
}

Argument kaiser_window(Call& c) {
  Builder& b = c.b;
  return window(c, [&](Value at) {
    const Value peak = b.abs(c.operand("beta", at.dtype()));
    const Value x = b.mul(peak, b.sqrt(b.abs(b.sub(1, b.mul(at, at)))));
    return b.mul(b.div(compose::scaled_bessel_i(b, x, 0), compose::scaled_bessel_i(b, peak, 0)), b.exp(b.sub(x, peak)));
  });
}

template <DType kDType>
Argument cast_to(Call& c) {
  return c.self().dtype() == kDType ? Argument(c.self_ref()) : Argument(c.b.cast(c.self(), kDType));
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
    {"zeros|empty|_efficientzerotensor(size, dtype=None)", filled_with<0>},
    {"new_zeros|new_empty(self, size, dtype=None)", filled_with<0>},
    {"zeros_like|empty_like|zero(self, dtype=None)", filled_with<0>},
    {"empty_strided(size, ~stride, dtype=None)", filled_with<0>},
    {"new_empty_strided(self, size, ~stride, dtype=None)", filled_with<0>},
    {"empty_permuted(size, ~physical_layout, dtype=None)", filled_with<0>},
    {"ones(size, dtype=None)", filled_with<1>},
    {"new_ones(self, size, dtype=None)", filled_with<1>},
    {"ones_like(self, dtype=None)", filled_with<1>},
    {"full(size, fill_value, dtype=None)", full},
    {"new_full(self, size, fill_value, dtype=None)", full},
    {"full_like(self, fill_value, dtype=None)", full},
    {"scalar_tensor(s, dtype=None)", [](Call& c) -> Argument { return c.operand("s", c.dtype_or(DType::f32)); }},
    {"arange(start, end, step=1, dtype=None)", arange},
    {"arange(end, dtype=None)", arange},
    {"_dim_arange(like, dim)",
     [](Call& c) -> Argument { return c.b.iota(c.self().dim(wrap_axis(c.integer("dim"), c.self().rank()))); }},
    {"linspace(start, end, steps, dtype=None)", spaced},
    {"logspace(start, end, steps, base=10, dtype=None)", spaced},
    {"eye(n, m=None, dtype=None)", eye},
    {"hann_window(window_length, periodic=True, dtype=None)",
     [](Call& c) {
       return cosine_window(c, {0.5, 0.5});
     }},
    {"hamming_window(window_length, periodic=True, alpha=0.54, beta=0.46, dtype=None)",
     [](Call& c) {
       return cosine_window(c, {c.number("alpha"), c.number("beta")});
     }},
    {"blackman_window(window_length, periodic=True, dtype=None)",
     [](Call& c) {
       return cosine_window(c, {0.42, 0.5, 0.08});
     }},
    {"bartlett_window(window_length, periodic=True, dtype=None)",
     [](Call& c) { return window(c, [&](Value at) { return c.b.sub(1, c.b.abs(at)); }); }},
    {"kaiser_window(window_length, periodic=True, beta=12, dtype=None)", kaiser_window},

    {"to|type_as(self, other:tensor, ~non_blocking:bool=False, copy=False, ~memory_format=None)", to},
    {"to(self, ~non_blocking:bool, copy:bool=False)", to},
    {"to(self, ~device:text, dtype=None, ~non_blocking=False, copy=False, ~memory_format=None)", to},
    {"to|cpu|cuda(self, dtype=None, ~non_blocking=False, copy=False, ~memory_format=None)", to},
    {"_cast_Byte(self, ~non_blocking=False)", cast_to<DType::u8>},
    {"_cast_Char(self, ~non_blocking=False)", cast_to<DType::i8>},
    {"_cast_Short(self, ~non_blocking=False)", cast_to<DType::i16>},
    {"_cast_Int(self, ~non_blocking=False)", cast_to<DType::i32>},
    {"_cast_Long(self, ~non_blocking=False)", cast_to<DType::i64>},
    {"_cast_Half(self, ~non_blocking=False)", cast_to<DType::f16>},
    {"_cast_Float(self, ~non_blocking=False)", cast_to<DType::f32>},
    {"_cast_Double(self, ~non_blocking=False)", cast_to<DType::f64>},
    {"_to_copy|clone|_lazy_clone(self, dtype=None)",
     [](Call& c) -> Argument { return c.b.cast(c.self(), c.dtype_or(c.self().dtype())); }},
    {"copy(self, src, ~non_blocking=False)", overwritten},
    {"fill(self, value)", overwritten},
};

}  // namespace

Family factory_ops() { return {"Factories and copies", kOps}; }

}  // namespace transom::torch
