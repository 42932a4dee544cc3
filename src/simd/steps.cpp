#include "simd/steps.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/steps.cpp"
#include <hwy/foreach_target.h>
#include "simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace transom::kernels::simd::HWY_NAMESPACE {

HWY_INLINE Vector truth(hn::Mask<Tag> mask) { return hn::IfThenElseZero(mask, splat(1)); }

/// The registers of one step.
struct Sweep {
  float* result;
  Register a;
  Register b;
  Register c;
  int64_t count;

  template <class Compute>
  HWY_INLINE bool operator()(Compute compute) const {
    // Copies, because a store could change any member for all that the compiler knows.
    const auto [to, x, y, z, end] = *this;
    for (int64_t i = 0; i < end; i += kMostLanes) {
      HWY_UNROLL(4) for (int64_t j = 0; j < kMostLanes; j += kLanes) {
        const auto read = [&](const Register& from) HWY_ATTR { return load(from.data + (i & from.mask) + j); };
        if constexpr (std::is_invocable_v<Compute, Vector>) {
          store(compute(read(x)), to + i + j);
        } else if constexpr (std::is_invocable_v<Compute, Vector, Vector>) {
          store(compute(read(x), read(y)), to + i + j);
        } else {
          store(compute(read(x), read(y), read(z)), to + i + j);
        }
      }
    }
    return true;
  }
};

// Both return false for a function that they do not have.
#define TRANSOM_CASE(name, expression) \
  case UnaryFn::name: return sweep([](Vector x) HWY_ATTR { return expression; })
HWY_INLINE bool run_unary(UnaryFn fn, const Sweep& sweep) {
  switch (fn) {
    TRANSOM_CASE(neg, hn::Neg(x));
    TRANSOM_CASE(abs, hn::Abs(x));
    TRANSOM_CASE(sign, truth(x > zeros()) - truth(x < zeros()));
    TRANSOM_CASE(floor, hn::Floor(x));
    TRANSOM_CASE(ceil, hn::Ceil(x));
    TRANSOM_CASE(round, hn::Round(x));
    TRANSOM_CASE(sqrt, hn::Sqrt(x));
    TRANSOM_CASE(rsqrt, splat(1) / hn::Sqrt(x));
    TRANSOM_CASE(exp, exp(x));
    TRANSOM_CASE(log, log(x));
    TRANSOM_CASE(log1p, log1p(x));
    TRANSOM_CASE(tanh, tanh(x));
    TRANSOM_CASE(erf, erf(x));
    TRANSOM_CASE(relu, hn::IfThenZeroElse(x < zeros(), x));
    TRANSOM_CASE(sigmoid, sigmoid(x));
    TRANSOM_CASE(gelu, gelu(x));
    TRANSOM_CASE(gelu_tanh, gelu_tanh(x));
    TRANSOM_CASE(silu, x / one_plus_exp(hn::Neg(x)));
    TRANSOM_CASE(softplus, hn::Max(x, zeros()) + log1p(exp(hn::Neg(hn::Abs(x)))));
    TRANSOM_CASE(logical_not, truth(x == zeros()));
    TRANSOM_CASE(is_nan, truth(hn::IsNaN(x)));
    default: return false;
  }
}
#undef TRANSOM_CASE

#define TRANSOM_CASE(name, expression) \
  case BinaryFn::name: return sweep([](Vector x, Vector y) HWY_ATTR { return expression; })
HWY_INLINE bool run_binary(BinaryFn fn, const Sweep& sweep) {
  switch (fn) {
    TRANSOM_CASE(add, x + y);
    TRANSOM_CASE(sub, x - y);
    TRANSOM_CASE(mul, x * y);
    TRANSOM_CASE(div, x / y);
    TRANSOM_CASE(min, hn::IfThenElse(hn::Or(y < x, hn::IsNaN(y)), y, x));
    TRANSOM_CASE(max, greater_of(x, y));
    TRANSOM_CASE(equal, truth(x == y));
    TRANSOM_CASE(less, truth(x < y));
    TRANSOM_CASE(less_equal, truth(x <= y));
    TRANSOM_CASE(bit_and, hn::And(x, y));
    TRANSOM_CASE(bit_or, hn::Or(x, y));
    TRANSOM_CASE(bit_xor, hn::Xor(x, y));
    TRANSOM_CASE(not_equal, hn::IfThenZeroElse(x == y, splat(1)));
    default: return false;
  }
}
#undef TRANSOM_CASE

bool run_function(const Function& function, const Sweep& sweep) {
  switch (function.kind) {
    case Function::Kind::unary: return run_unary(function.unary, sweep);
    case Function::Kind::binary: return run_binary(function.binary, sweep);
    case Function::Kind::round_to_half: return sweep([](Vector x) HWY_ATTR { return round_to_half(x); });
    case Function::Kind::hypotenuse: return sweep([](Vector x, Vector y) HWY_ATTR { return hypotenuse(x, y); });
    case Function::Kind::quantize:
      return sweep([](Vector x, Vector scale, Vector zero)
                       HWY_ATTR { return clamp(hn::Round(x / scale) + zero, zeros(), splat(255)); });
    case Function::Kind::dequantize:
      return sweep([](Vector x, Vector scale, Vector zero) HWY_ATTR { return (x - zero) * scale; });
    case Function::Kind::select: break;
  }
  return sweep([](Vector which, Vector x, Vector y) HWY_ATTR { return hn::IfThenElse(which == zeros(), y, x); });
}

bool is_vectorized(const Function& function) { return run_function(function, {}); }

void run_steps(std::span<const Step> steps, const Register* registers, int64_t count) {
  for (const auto& [function, result, in] : steps)
    run_function(function, {registers[result].data, registers[in[0]], registers[in[1]], registers[in[2]], count});
}

void softmax(const float* x, int64_t count, float* result) {
  constexpr int64_t kShortSum = 512;  // terms that are added in single precision
  const int64_t whole = count / kLanes * kLanes;
  const Vector last =
      hn::IfThenElse(hn::FirstN(Tag(), count - whole), load_first(x + whole, count - whole), splat(-kInfinity));
  // Whatever `Max` makes of NaN, it reaches the sum.
  Vector peak = last;
  for (int64_t i = 0; i < whole; i += kLanes) peak = hn::Max(peak, load(x + i));
  peak = hn::MaxOfLanes(Tag(), peak);

  const Vector last_weights = lifted_exp(last - peak);
  double total = hn::GetLane(hn::SumOfLanes(Tag(), last_weights));
  for (int64_t begin = 0; begin < whole; begin += kShortSum) {
    Vector sum = zeros();
    for (int64_t i = begin; i < std::min(begin + kShortSum, whole); i += kLanes) {
      const Vector weights = lifted_exp(load(x + i) - peak);
      store(weights, result + i);
      sum = sum + weights;
    }
    total += hn::GetLane(hn::SumOfLanes(Tag(), sum));
  }
  const Vector scale = splat(static_cast<float>(1 / total));
  for (int64_t i = 0; i < whole; i += kLanes) store(load(result + i) * scale, result + i);
  store_first(last_weights * scale, result + whole, count - whole);
}

HWY_INLINE Vector sum_at(const Gates& gates, int64_t gate, int64_t unit) {
  const int64_t at = gate * gates.pitch + unit;
  return load_first(gates.from_input + at, gates.count - unit) + load_first(gates.from_hidden + at, gates.count - unit);
}

void advance_lstm(const Gates& gates, float* cells, float* next_hidden) {
  for (int64_t i = 0; i < gates.count; i += kLanes) {
    const int64_t count = gates.count - i;
    const Vector fresh = sigmoid(sum_at(gates, 0, i)) * tanh(sum_at(gates, 3, i));
    const Vector kept = hn::MulAdd(sigmoid(sum_at(gates, 2, i)), load_first(cells + i, count), fresh);
    store_first(kept, cells + i, count);
    store_first(sigmoid(sum_at(gates, 1, i)) * tanh(kept), next_hidden + i, count);
  }
}

void advance_gru(const Gates& gates, const float* hidden, float* next_hidden) {
  for (int64_t i = 0; i < gates.count; i += kLanes) {
    const int64_t count = gates.count - i;
    const int64_t candidate = 2 * gates.pitch + i;
    const Vector fresh = tanh(hn::MulAdd(sigmoid(sum_at(gates, 1, i)), load_first(gates.from_hidden + candidate, count),
                                         load_first(gates.from_input + candidate, count)));
    store_first(hn::MulAdd(sigmoid(sum_at(gates, 0, i)), load_first(hidden + i, count) - fresh, fresh), next_hidden + i,
                count);
  }
}

}  // namespace transom::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::kernels::simd {

HWY_EXPORT(is_vectorized);
bool is_vectorized(const Function& function) { return HWY_DYNAMIC_DISPATCH(is_vectorized)(function); }

HWY_EXPORT(run_steps);
void run_steps(std::span<const Step> steps, const Register* registers, int64_t count) {
  HWY_DYNAMIC_DISPATCH(run_steps)(steps, registers, count);
}

HWY_EXPORT(softmax);
void softmax(const float* x, int64_t count, float* result) { HWY_DYNAMIC_DISPATCH(softmax)(x, count, result); }

HWY_EXPORT(advance_lstm);
void advance_lstm(const Gates& gates, float* cells, float* next_hidden) {
  HWY_DYNAMIC_DISPATCH(advance_lstm)(gates, cells, next_hidden);
}

HWY_EXPORT(advance_gru);
void advance_gru(const Gates& gates, const float* hidden, float* next_hidden) {
  HWY_DYNAMIC_DISPATCH(advance_gru)(gates, hidden, next_hidden);
}

}  // namespace transom::kernels::simd
#endif
