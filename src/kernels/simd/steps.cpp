#include "kernels/simd/steps.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/steps.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/math-inl.h"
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
    for (int64_t i = 0; i < end; i += kLanes) {
      if constexpr (std::is_invocable_v<Compute, Vector>) {
        store(compute(load(x.data + (i & x.mask))), to + i);
      } else if constexpr (std::is_invocable_v<Compute, Vector, Vector>) {
        store(compute(load(x.data + (i & x.mask)), load(y.data + (i & y.mask))), to + i);
      } else {
        store(compute(load(x.data + (i & x.mask)), load(y.data + (i & y.mask)), load(z.data + (i & z.mask))), to + i);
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
    TRANSOM_CASE(silu, x / (splat(1) + exp(hn::Neg(x))));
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

  const Vector last_weights = exp(last - peak);
  double total = hn::GetLane(hn::SumOfLanes(Tag(), last_weights));
  for (int64_t begin = 0; begin < whole; begin += kShortSum) {
    Vector sum = zeros();
    for (int64_t i = begin; i < std::min(begin + kShortSum, whole); i += kLanes) {
      const Vector weights = exp(load(x + i) - peak);
      store(weights, result + i);
      sum = sum + weights;
    }
    total += hn::GetLane(hn::SumOfLanes(Tag(), sum));
  }
  const Vector scale = splat(static_cast<float>(1 / total));
  for (int64_t i = 0; i < whole; i += kLanes) store(load(result + i) * scale, result + i);
  store_first(last_weights * scale, result + whole, count - whole);
}

void advance_lstm(int64_t width, const float* from_input, const float* from_hidden, float* hidden, float* memory) {
  for (int64_t i = 0; i < width; i += kLanes) {
    const int64_t count = width - i;
    const auto sum = [&](int64_t gate) HWY_ATTR {
      return load_first(from_input + gate * width + i, count) + load_first(from_hidden + gate * width + i, count);
    };
    const Vector kept = hn::MulAdd(sigmoid(sum(2)), load_first(memory + i, count), sigmoid(sum(0)) * tanh(sum(3)));
    store_first(kept, memory + i, count);
    store_first(sigmoid(sum(1)) * tanh(kept), hidden + i, count);
  }
}

void advance_gru(int64_t width, const float* from_input, const float* from_hidden, float* hidden) {
  for (int64_t i = 0; i < width; i += kLanes) {
    const auto part = [&](const float* sums, int64_t gate) HWY_ATTR {
      return load_first(sums + gate * width + i, width - i);
    };
    const Vector update = sigmoid(part(from_input, 0) + part(from_hidden, 0));
    const Vector reset = sigmoid(part(from_input, 1) + part(from_hidden, 1));
    const Vector fresh = tanh(hn::MulAdd(reset, part(from_hidden, 2), part(from_input, 2)));
    store_first(hn::MulAdd(update, part(hidden, 0) - fresh, fresh), hidden + i, width - i);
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
void advance_lstm(int64_t width, const float* from_input, const float* from_hidden, float* hidden, float* memory) {
  HWY_DYNAMIC_DISPATCH(advance_lstm)(width, from_input, from_hidden, hidden, memory);
}

HWY_EXPORT(advance_gru);
void advance_gru(int64_t width, const float* from_input, const float* from_hidden, float* hidden) {
  HWY_DYNAMIC_DISPATCH(advance_gru)(width, from_input, from_hidden, hidden);
}

}  // namespace transom::kernels::simd
#endif
