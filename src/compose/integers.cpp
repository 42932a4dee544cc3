#include "compose/integers.h"

#include <algorithm>
#include <bit>

#include "tensor/cast.h"

namespace transom::compose {
namespace {

/// Multiplies or divides by 2^count, in factors that fit both the dtype and a target with 32-bit integers.
Value scaled_by_power_of_two(Builder& b, BinaryFn fn, Value x, Value count) {
  check(is_integer(x.dtype()), "only integers can be shifted, not {}", x.dtype());
  const auto width = static_cast<int64_t>(8 * byte_width(x.dtype()));
  const int64_t most = std::min<int64_t>(width, 32) - 2;
  Ints powers;
  for (int64_t bit = 0; bit <= most; ++bit) powers.push_back(int64_t{1} << bit);
  const Value table = b.constant(integer_tensor(x.dtype(), {most + 1}, powers));

  count = b.cast(count, DType::i64);
  count = b.select(b.less(count, 0), width, b.min(count, width));
  for (int64_t done = 0; done < width; done += most)
    x = b.binary(fn, x, b.gather(table, b.min(b.max(b.sub(count, done), 0), most), 0));
  return x;
}

}  // namespace

Value shift_left(Builder& b, Value x, Value count) { return scaled_by_power_of_two(b, BinaryFn::mul, x, count); }

Value shift_right(Builder& b, Value x, Value count) { return scaled_by_power_of_two(b, BinaryFn::floor_div, x, count); }

Value multiply_modulo(Builder& b, Value x, Value y, const Dim& modulus, int64_t largest) {
  const int64_t most = modulus.range().highest;
  if (largest == Range::kUnbounded || most <= largest / most) return b.mod(b.mul(x, y), modulus);
  // Horner's rule over the digits of y.
  const auto base = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(largest / 2 / most)));
  if (base < 2) return {};
  int64_t place = 1;
  while (place * base < most) place *= base;
  Value rest = b.scalar(x.dtype(), 0);
  for (; place > 0; place /= base)
    rest = b.mod(b.add(b.mul(rest, base), b.mul(x, b.mod(b.floor_div(y, place), base))), modulus);
  return rest;
}

Value gcd(Builder& b, Value x, Value y) {
  check(is_integer(x.dtype()), "needs integers, got {}", x.dtype());
  const Shape shape = b.broadcast(x.shape(), y.shape());
  const auto magnitudes = [&](Value v) { return b.flatten(b.expand(b.abs(v), shape)); };
  const auto any_left = [&](const Values& pair) {
    return b.greater(b.reduce(ReduceFn::sum, b.cast(b.not_equal(pair[1], 0), DType::i32), {0}), 0);
  };
  const auto euclid = [&](const Values& pair) -> Values {
    return {b.select(b.equal(pair[1], 0), pair[0], pair[1]), b.mod(pair[0], b.max(pair[1], 1))};
  };
  return b.reshape(b.while_loop({magnitudes(x), magnitudes(y)}, any_left, euclid)[0], shape);
}

}  // namespace transom::compose
