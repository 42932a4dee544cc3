#pragma once

#include <limits>

#include "formats/torch/aten/call.h"

// The ways of reading a call's arguments that several families share.
namespace transom::torch {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

inline Value operand_at(Call& c, size_t position) { return c.at(position).tensor().read(c.b); }
inline Value inexact_self(Call& c) { return c.at(0).to_value(c.b, inexact(c.at(0).dtype())); }
/// Sums and products of integers are int64 unless `dtype` says otherwise.
Value accumulated_self(Call& c);
/// The first two arguments in their common type.
std::pair<Value, Value> promoted(Call& c, bool to_inexact = false);

/// The tensor of an op that works along `dim`, as a vector if it is a scalar or if there is no `dim`.
std::pair<Value, int64_t> lines_of(Call& c, Value x);

/// The `dim` and `keepdim` of a call. No axes mean all of them.
class Reduction {
 public:
  explicit Reduction(Call& c);

  const Ints& axes() const { return axes_; }
  const Dim& count() const { return count_; }
  /// Keeps the axes.
  Value apply(ReduceFn fn, Value x) const { return b_.reduce(fn, x, axes_); }
  /// Gives the reduced elements, which may come in any shape, the shape of the call's result.
  Value finish(Value reduced) const { return b_.reshape(reduced, result_); }
  const Shape& result_shape() const { return result_; }

 private:
  Builder& b_;
  Ints axes_;
  Dim count_ = 1;
  Shape result_;
};

/// The shape that `atleast_1d`, `atleast_2d` or `atleast_3d` gives.
inline Shape with_least_rank(const Shape& shape, int rank) {
  return rank == 3 && shape.rank() < 3 ? shape.padded_to(2).followed_by({1}) : shape.padded_to(rank);
}
/// The number of true elements along the axes, which are kept, as int64.
inline Value count_true(Builder& b, Value flags, Ints axes) {
  return b.reduce(ReduceFn::sum, b.cast(flags, DType::i64), std::move(axes));
}
/// Sums, products and extremes of bools are those of 0 and 1.
Value arithmetic(Builder& b, BinaryFn fn, Value x, Value y);
Value squared_magnitude(Builder& b, Value x);
/// x / |x|, or zero for zero and for a real NaN.
Value sign_of(Builder& b, Value x);
/// `linspace` between two scalars of an inexact type. Both ends are exact.
Value evenly_spaced(Builder& b, Value start, Value end, const Dim& steps);

}  // namespace transom::torch
