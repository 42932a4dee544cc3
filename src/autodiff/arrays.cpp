// The gradients of ops that rearrange, pick or combine the elements along axes.

#include "autodiff/rules.h"

namespace transom::backward {
namespace {

Value reshape(const Reshape& /*op*/, const GradientContext& context) {
  return context.b.reshape(context.cotangent(), context.operand().shape());
}

Value transpose(const Transpose& op, const GradientContext& context) {
  Ints inverse(op.perm.size());
  for (int64_t axis = 0; axis < std::ssize(inverse); ++axis) inverse[op.perm[axis]] = axis;
  return context.b.transpose(context.cotangent(), inverse);
}

Value expand(const Expand& /*op*/, const GradientContext& context) { return context.cotangent(); }

Value flip(const Flip& op, const GradientContext& context) { return context.b.flip(context.cotangent(), op.axes); }

Value slice(const Slice& op, const GradientContext& context) {
  const Shape& whole = context.operand().shape();
  Value g = context.cotangent();
  for (int64_t axis = 0; axis < whole.rank(); ++axis) {
    if (op.keeps(whole, axis)) continue;
    const Value zeros = context.b.full(g.dtype(), g.shape().with(axis, whole[axis]), 0);
    g = op.step[axis] == 1 ? context.b.pad_axis(g, axis, op.begin[axis], whole[axis] - op.end(axis))
                           : context.b.build(SliceUpdate{axis, op.begin[axis], op.step[axis]}, {zeros, g});
  }
  return g;
}

Value slice_update(const SliceUpdate& op, const GradientContext& context) {
  const Value part = context.input(1);
  if (context.position == 1) return context.b.slice(context.cotangent(), op.axis, op.begin, part.dim(op.axis), op.step);
  return context.b.build(op, {context.cotangent(), zeros_like(context.b, part)});
}

Value concat(const Concat& op, const GradientContext& context) {
  Dim begin = 0;
  for (size_t i = 0; i < context.position; ++i) begin = begin + context.input(i).dim(op.axis);
  return context.b.slice(context.cotangent(), op.axis, begin, context.operand().dim(op.axis));
}

/// Adds each slice of `g` along an axis to the one that a vector of indices names, in zeros of that `size`.
Value add_slices(Builder& b, Value g, Value indices, int64_t axis, const Dim& size) {
  const Value zeros = b.full(g.dtype(), g.shape().with(axis, size), 0);
  const Value places = b.expand(b.along_axis(indices, axis, g.rank()), g.shape());
  return b.build(ScatterAlong{axis, ScatterMode::add}, {zeros, places, g});
}

Value pad(const Pad& op, const GradientContext& context) {
  Builder& b = context.b;
  const Shape& inner = context.operand().shape();
  Value g = context.cotangent();
  if (op.mode == PadMode::constant) return b.build(Slice{op.before, inner, Ints(inner.size(), 1)}, {g});
  for (int64_t axis = 0; axis < inner.rank(); ++axis) {
    if (!op.pads(axis)) continue;
    const Value origins = b.build(Pad{op.mode, {op.before[axis]}, {op.after[axis]}}, {b.iota(inner[axis])});
    g = add_slices(b, g, origins, axis, inner[axis]);
  }
  return g;
}

Value gather(const Gather& op, const GradientContext& context) {
  const Shape& whole = context.operand().shape();
  const Value indices = context.b.flatten(context.input(1));
  return add_slices(context.b, context.b.reshape(context.cotangent(), whole.with(op.axis, indices.dim(0))), indices,
                    op.axis, whole[op.axis]);
}

Value gather_along(const GatherAlong& op, const GradientContext& context) {
  return context.b.build(ScatterAlong{op.axis, ScatterMode::add},
                         {zeros_like(context.b, context.operand()), context.input(1), context.cotangent()});
}

Value is_zero(Builder& b, Value x) { return b.cast(b.equal(x, 0), DType::i64); }
Value one_for_zero(Builder& b, Value x) { return b.select(b.equal(x, 0), 1, x); }

/// The product of the factors beside x, given that of all nonzero factors and the number of zeros.
Value product_of_others(Builder& b, Value x, Value nonzero_product, Value zero_count) {
  return b.conj(b.select(b.equal(zero_count, is_zero(b, x)), b.div(nonzero_product, one_for_zero(b, x)), 0));
}

Value scatter_along(const ScatterAlong& op, const GradientContext& context) {
  Builder& b = context.b;
  const Value x = context.input(0);
  const Value indices = context.input(1);
  const Value updates = context.input(2);
  const auto scatter = [&](ScatterMode mode, Value base, Value values) {
    return b.build(ScatterAlong{op.axis, mode}, {base, indices, values});
  };
  const auto at_updates = [&](Value per_place) { return b.build(GatherAlong{op.axis}, {per_place, indices}); };
  const auto at_operand = [&](Value per_place) { return context.position == 0 ? per_place : at_updates(per_place); };
  const Value g = at_operand(context.cotangent());
  if (op.mode == ScatterMode::add) return g;
  if (op.mode == ScatterMode::update) {
    if (context.position == 0) return scatter(op.mode, g, zeros_like(b, updates));
    // Of the updates to one place, only the last has an effect.
    const Value turns = b.expand(b.along_axis(b.iota(indices.dim(op.axis)), op.axis, x.rank()), indices.shape());
    return b.select(b.equal(at_updates(scatter(op.mode, b.full(DType::i64, x.shape(), 0), turns)), turns), g, 0);
  }
  if (op.mode == ScatterMode::mul) {
    const Value product = scatter(op.mode, one_for_zero(b, x), one_for_zero(b, updates));
    const Value zeros = scatter(ScatterMode::add, is_zero(b, x), is_zero(b, updates));
    return b.mul(g, product_of_others(b, context.operand(), at_operand(product), at_operand(zeros)));
  }
  const Value kept = b.cast(b.equal(x, context.result()), x.dtype());
  const Value taken = b.cast(b.equal(updates, at_updates(context.result())), x.dtype());
  return b.div(b.mul(g, context.position == 0 ? kept : taken), at_operand(scatter(ScatterMode::add, kept, taken)));
}

Value reduce(const Reduce& op, const GradientContext& context) {
  Builder& b = context.b;
  const Value g = context.cotangent();
  const Value x = context.operand();
  if (op.fn == ReduceFn::sum) return b.expand(g, x.shape());
  if (op.fn == ReduceFn::mean) {
    Dim count = 1;
    for (const int64_t axis : op.axes) count = count * x.dim(axis);
    // The count may be beyond the range of half precision.
    return b.expand(b.mul(g, b.cast(b.div(1, b.scalar(DType::f64, count)), g.dtype())), x.shape());
  }
  if (op.fn == ReduceFn::prod) {
    const Value zeros = b.reduce(ReduceFn::sum, is_zero(b, x), op.axes);
    return b.mul(g, product_of_others(b, x, b.reduce(op.fn, one_for_zero(b, x), op.axes), zeros));
  }
  const Value wins = b.cast(b.equal(x, context.result()), x.dtype());
  return b.mul(wins, b.div(g, b.reduce(ReduceFn::sum, wins, op.axes)));
}

Value cumulative_sum(const CumSum& op, const GradientContext& context) {
  return context.b.flip(context.b.build(op, {context.b.flip(context.cotangent(), {op.axis})}), {op.axis});
}

Value fft(const Fft& op, const GradientContext& context) {
  Builder& b = context.b;
  Fft adjoint = op;
  adjoint.inverse = !op.inverse;
  adjoint.kind = op.kind == FftKind::to_real ? FftKind::from_real : FftKind::complex;
  Value g = b.build(adjoint, {context.cotangent()});
  if (op.kind == FftKind::from_real) g = b.real(g);
  if (op.kind == FftKind::to_real) {
    // All points but the first and the middle one also stand for their mirror images.
    const Value twice = b.mul(b.iota(op.points_read()), 2);
    const Value is_mirrored = b.logical_and(b.less(0, twice), b.less(twice, op.length));
    g = b.select(b.along_axis(is_mirrored, op.axis, g.rank()), b.add(g, g), g);
  }
  return b.pad_axis(g, op.axis, 0, context.operand().dim(op.axis) - op.points_read());
}

}  // namespace

Rules array_rules() {
  return {rule<Reshape, reshape>(),
          rule<Transpose, transpose>(),
          rule<Expand, expand>(),
          rule<Flip, flip>(),
          rule<Slice, slice>(),
          rule<SliceUpdate, slice_update>(),
          rule<Concat, concat>(),
          rule<Pad, pad>(),
          rule<Gather, gather>(),
          rule<GatherAlong, gather_along>(),
          rule<ScatterAlong, scatter_along>(),
          rule<Reduce, reduce>(),
          rule<CumSum, cumulative_sum>(),
          rule<Fft, fft>()};
}

}  // namespace transom::backward
