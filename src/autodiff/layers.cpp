// The gradients of products, windows and norms.

#include "autodiff/rules.h"
#include "ir/ops/training.h"
#include "reference/kernels/dispatch.h"

namespace transom::backward {
namespace {

/// All axes but the last as one, so that a sum over a batch of products is a single product.
Value as_rows(Builder& b, Value x) { return b.reshape(x, {x.shape().first(x.rank() - 1).product(), x.dim(-1)}); }

Value channel_sums(Builder& b, Value x) {
  return b.flatten(b.reduce(ReduceFn::sum, x, axes_beside_channels(x.rank())));
}

Value matmul(const MatMul& op, const GradientContext& context) {
  Builder& b = context.b;
  Value g = context.cotangent();
  Value other = b.conj(context.input(1 - context.position));
  if (context.position == 0) {
    return op.transpose_a ? b.build(MatMul{op.transpose_b, true}, {other, g})
                          : b.build(MatMul{false, !op.transpose_b}, {g, other});
  }
  if (context.operand().rank() == 2 && !op.transpose_a) {
    g = as_rows(b, g);
    other = as_rows(b, other);
  }
  return op.transpose_b ? b.build(MatMul{true, op.transpose_a}, {g, other})
                        : b.build(MatMul{!op.transpose_a, false}, {other, g});
}

Value linear(const Linear& /*op*/, const GradientContext& context) {
  return context.position == 2 ? as_rows(context.b, context.cotangent()) : matmul({.transpose_b = true}, context);
}

Value weight_gradient(const GradientContext& context, const Conv& conv, Value image, Value positions) {
  const Ints kernel = context.input(1).shape().from(2).values();
  return context.b.build(
      ConvWeightGradient{kernel, conv.strides, conv.dilations, conv.pad_before, conv.pad_after, conv.groups},
      {image, positions});
}

Value conv(const Conv& op, const GradientContext& context) {
  Builder& b = context.b;
  const Value g = context.cotangent();
  const Value x = context.input(0);
  if (context.position == 2) return channel_sums(b, g);
  if (context.position == 1) return weight_gradient(context, op, b.conj(x), g);

  // A stride can leave the end of an axis unread. Where its length is not known, the most is added and then cut.
  ConvTranspose back{op.strides, op.dilations, op.pad_before, op.pad_after, op.groups};
  for (int64_t i = 0; i < std::ssize(op.strides); ++i) {
    const Dim reach = (g.dim(i + 2) - 1) * op.strides[i] + (context.input(1).dim(i + 2) - 1) * op.dilations[i] + 1;
    const Dim unread = op.pad_before[i] + x.dim(i + 2) + op.pad_after[i] - reach;
    back.pad_after[i] -= unread.constant().value_or(op.strides[i] - 1);
  }
  const Value spread = b.build(back, {g, b.conj(context.input(1))});
  return b.build(Slice{Shape::filled(x.rank(), 0), x.shape(), Ints(x.rank(), 1)}, {spread});
}

Value conv_transpose(const ConvTranspose& op, const GradientContext& context) {
  Builder& b = context.b;
  Value g = context.cotangent();
  if (context.position == 2) return channel_sums(b, g);
  Conv back{op.strides, op.dilations, op.pad_before, op.pad_after, op.groups};
  for (int64_t i = 0; i < std::ssize(op.strides); ++i) {
    // Only the bias reaches what the result is extended by.
    g = b.pad_axis(g, i + 2, 0, std::min<int64_t>(op.pad_after[i], 0));
    back.pad_after[i] = std::max<int64_t>(op.pad_after[i], 0);
  }
  return context.position == 0 ? b.build(back, {g, b.conj(context.input(1))})
                               : weight_gradient(context, back, g, b.conj(context.input(0)));
}

Value pool(const Pool& op, const GradientContext& context) {
  return context.b.build(PoolGradient{op.fn, op.kernel, op.strides, op.dilations, op.pad_before, op.pad_after},
                         {context.operand(), context.cotangent()});
}

/// Only by repetition: see `has_rule`.
Value upsample(const Upsample& op, const GradientContext& context) {
  const Pool blocks{PoolFn::average, op.factors, op.factors, {1, 1}, {0, 0}, {0, 0}};
  return context.b.mul(context.b.build(blocks, {context.cotangent()}), element_count(op.factors));
}

/// Together with that of `BatchMoments`, this takes two sums and one elementwise pass.
Value batch_norm(const BatchNorm& op, const GradientContext& context) {
  Builder& b = context.b;
  const Value g = context.cotangent();
  const auto per_channel = [&](Value vector) { return b.along_axis(vector, 1, g.rank()); };
  const Value variance = b.add(context.input(2), op.epsilon);
  const Value gain = b.div(context.input(3), b.sqrt(variance));
  if (context.position == 0) return b.mul(g, per_channel(gain));
  if (context.position == 1) return b.neg(b.mul(channel_sums(b, g), gain));
  if (context.position == 4) return channel_sums(b, g);
  const Value products = channel_sums(b, b.mul(g, b.sub(context.input(0), per_channel(context.input(1)))));
  return context.position == 3 ? b.div(products, b.sqrt(variance))
                               : b.mul(products, b.div(b.mul(gain, -0.5), variance));
}

Value batch_moments(const BatchMoments& /*op*/, const GradientContext& context) {
  Builder& b = context.b;
  const Value x = context.operand();
  const auto per_element = [&](int index, double factor) {
    const Value g = context.cotangents[index] ? context.cotangents[index] : zeros_like(b, context.result());
    return b.along_axis(b.div(b.mul(g, factor), x.shape().without(1).product()), 1, x.rank());
  };
  return b.add(b.mul(b.sub(x, b.along_axis(context.result(), 1, x.rank())), per_element(1, 2)), per_element(0, 1));
}

Value layer_norm(const LayerNorm& op, const GradientContext& context) {
  Builder& b = context.b;
  if (context.position == 2) return context.cotangent();
  const DType dtype = context.operand().dtype();
  const auto wide = [&](Value x) { return b.cast(x, kernels::compute_dtype(dtype)); };
  const Value x = wide(context.input(0));
  const Ints axes = axis_range(op.axis, x.rank());
  const auto [mean, variance] = moments(b, x, axes);
  const Value gain = b.unary(UnaryFn::rsqrt, b.add(variance, op.epsilon));
  const Value standard = b.mul(b.sub(x, mean), gain);
  Value g = wide(context.cotangent());
  if (context.position == 1) return b.cast(b.mul(g, standard), dtype);
  if (context.node.inputs.size() == 3) g = b.mul(g, wide(context.input(1)));
  const Value along = b.mul(standard, b.reduce(ReduceFn::mean, b.mul(g, standard), axes));
  return b.cast(b.mul(b.sub(b.sub(g, b.reduce(ReduceFn::mean, g, axes)), along), gain), dtype);
}

Value softmax(const Softmax& op, const GradientContext& context) {
  Builder& b = context.b;
  const Value expected = b.reduce(ReduceFn::sum, b.mul(context.cotangent(), context.result()), {op.axis});
  return b.mul(context.result(), b.sub(context.cotangent(), expected));
}

}  // namespace

Rules layer_rules() {
  return {rule<MatMul, matmul>(),
          rule<Linear, linear>(),
          rule<Conv, conv>(),
          rule<ConvTranspose, conv_transpose>(),
          rule<Pool, pool>(),
          rule<Upsample, upsample>(),
          rule<BatchNorm, batch_norm>(),
          rule<BatchMoments, batch_moments>(),
          rule<LayerNorm, layer_norm>(),
          rule<Softmax, softmax>()};
}

}  // namespace transom::backward
