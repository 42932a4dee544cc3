#include "formats/torch/aten/tensor/operands.h"

#include <algorithm>

namespace transom::torch {

Value accumulated_self(Call& c) {
  return c.at(0).to_value(c.b, c.dtype_or(is_inexact(c.self().dtype()) ? c.self().dtype() : DType::i64));
}

std::pair<Value, Value> promoted(Call& c, bool to_inexact) {
  const DType common = result_type({c.at(0), c.at(1)});
  const DType dtype = to_inexact ? inexact(common) : common;
  return {c.at(0).to_value(c.b, dtype), c.at(1).to_value(c.b, dtype)};
}

std::pair<Value, int64_t> lines_of(Call& c, Value x) {
  const int64_t axis = c.has("dim") ? c.axis("dim", x.rank()) : 0;
  return {c.has("dim") && x.rank() > 0 ? x : c.b.flatten(x), axis};
}

Reduction::Reduction(Call& c) : b_(c.b) {
  const Shape& shape = c.self_ref().type().shape;
  const bool keeps = c.has("keepdim") && c.flag("keepdim");
  if (c.has("dim")) axes_ = wrap_axes(c.integers("dim"), std::max(shape.rank(), 1));
  if (axes_.empty() || shape.empty()) axes_ = axis_range(0, shape.rank());
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    const bool is_reduced = std::ranges::count(axes_, axis) > 0;
    if (is_reduced) count_ = count_ * shape[axis];
    if (keeps || !is_reduced) result_.push_back(is_reduced ? 1 : shape[axis]);
  }
}

Value arithmetic(Builder& b, BinaryFn fn, Value x, Value y) {
  if (x.dtype() != DType::boolean) return b.binary(fn, x, y);
  return fn == BinaryFn::mul || fn == BinaryFn::min ? b.logical_and(x, y) : b.logical_or(x, y);
}

Value squared_magnitude(Builder& b, Value x) {
  return is_complex(x.dtype()) ? b.add(b.mul(b.real(x), b.real(x)), b.mul(b.imag(x), b.imag(x))) : b.mul(x, x);
}

Value sign_of(Builder& b, Value x) {
  if (x.dtype() == DType::boolean) return x;
  if (is_integer(x.dtype())) return b.unary(UnaryFn::sign, x);
  if (is_float(x.dtype())) return b.select(b.equal(x, x), b.unary(UnaryFn::sign, x), 0);
  const Value size = b.abs(x);
  return b.div(x, b.cast(b.select(b.equal(size, 0), 1, size), x.dtype()));
}

Value evenly_spaced(Builder& b, Value start, Value end, const Dim& steps) {
  const Value step = b.div(b.sub(end, start), max(steps - 1, 1));
  // Each half counts from its own end.
  const Value at = b.iota(steps);
  const Value rising = b.add(start, b.mul(step, b.cast(at, start.dtype())));
  const Value falling = b.sub(end, b.mul(step, b.cast(b.sub(steps - 1, at), start.dtype())));
  return b.select(b.less(at, max(floor_div(steps, 2), 1)), rising, falling);
}

}  // namespace transom::torch
