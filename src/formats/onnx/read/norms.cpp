// Normalizations and the softmax family.

#include <algorithm>

#include "compose/losses.h"
#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

double epsilon(OnnxNode& n) { return n.real("epsilon", 1e-5F); }

/// The operands may be of different precisions, as with half-precision data and single-precision statistics.
DType widest_dtype(const Values& operands) {
  const DType first = operands[0].dtype();
  if (std::ranges::count(operands, first, &Value::dtype) == std::ssize(operands)) return first;
  return std::ranges::count(operands, DType::f64, &Value::dtype) > 0 ? DType::f64 : DType::f32;
}

/// The data as [batch, channels, ...], where a channel is whatever has statistics of its own.
Value by_channel(OnnxNode& n) {
  const Value x = n.input(0);
  check(x.rank() > 0, "cannot normalize a scalar");
  const bool spatial = n.flag("spatial", true);
  if (x.rank() == 1) return n.b.unsqueeze(x, 1);
  // MXNet wrote spatial = 0 beside ordinary statistics.
  if (spatial || n.input(1).shape() == Shape{x.dim(1)}) return x;
  for (size_t i = 1; i < 5; ++i) {
    check(n.input(i).rank() == x.rank() - 1, "with spatial = 0, input {} must have the shape {}", i, x.shape().from(1));
    n.b.broadcast(n.input(i).shape(), x.shape().from(1));
  }
  return n.b.reshape(x, {x.dim(0), x.shape().from(1).product()});
}

Results batch_norm(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = by_channel(n);
  const bool has_statistics = n.wants(1) || n.wants(2) || n.wants(3) || n.wants(4);
  const bool training = n.opset() >= 14 ? n.flag("training_mode") : has_statistics;
  const double momentum = n.real("momentum", 0.9F);
  const DType dtype = training ? widest_dtype({precise(b, x), n.input(3)}) : widest_dtype(n.inputs());
  const auto parameter = [&](size_t index) { return b.flatten(b.cast(n.input(index), dtype)); };
  const auto normalized = [&](Value mean, Value variance) {
    const Value y = b.build(BatchNorm{epsilon(n)}, {b.cast(x, dtype), mean, variance, parameter(1), parameter(2)});
    return b.reshape(b.cast(y, x.dtype()), n.input(0).shape());
  };
  if (!training) return normalized(parameter(3), parameter(4));

  Ints axes = axis_range(0, x.rank());
  axes.erase(axes.begin() + 1);
  const Moments batch = moments(b, b.cast(x, dtype), axes);
  const Value mean = b.flatten(batch.mean);
  const Value variance = b.flatten(batch.variance);
  const auto like = [&](size_t index, Value statistic) {
    return b.reshape(b.cast(statistic, n.input(index).dtype()), n.input(index).shape());
  };
  const auto running = [&](size_t index, Value statistic) {
    // An empty batch has no statistics, and leaves the running ones as they are.
    if (x.shape().product() == 0) return n.input(index);
    return like(index, b.add(b.mul(parameter(index), momentum), b.mul(statistic, 1 - momentum)));
  };
  return Values{normalized(mean, variance), running(3, mean), running(4, variance), like(3, mean), like(4, variance)};
}

/// The data in the precision that `stash_type` asks for the statistics. The graph's own norms use at least float32.
Value stashed(OnnxNode& n) {
  return n.dtype("stash_type", DType::f32) == DType::f64 ? n.b.cast(n.input(0), DType::f64) : n.input(0);
}

Value scaled_and_shifted(Builder& b, Value x, Value scale, Value shift) {
  return shift ? b.add(b.mul(x, scale), shift) : b.mul(x, scale);
}

Results layer_norm(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = stashed(n);
  const LayerNorm op{n.axis(-1, x.rank()), epsilon(n)};
  const Shape normalized = x.shape().from(op.axis);
  const Value scale = n.input(1);
  const Value shift = n.optional_input(2);
  Values results;
  if (x.dtype() == scale.dtype() && scale.shape() == normalized && (!shift || shift.shape() == normalized)) {
    results = {b.build(op, {x, scale, shift ? shift : b.filled_constant(x.dtype(), normalized, 0)})};
  } else {
    results = {scaled_and_shifted(b, b.cast(b.build(op, {x}), scale.dtype()), scale, shift)};
  }
  if (!n.wants(1) && !n.wants(2)) return results;

  const auto [mean, variance] = moments(b, precise(b, x), axis_range(op.axis, x.rank()));
  for (const Value statistic : {mean, b.unary(UnaryFn::rsqrt, b.add(variance, op.epsilon))})
    results.push_back(b.cast(statistic, n.dtype("stash_type", DType::f32)));
  return results;
}

Results rms_norm(OnnxNode& n) {
  const Value x = stashed(n);
  const Value unit = n.b.cast(with_unit_power(n.b, x, n.axis(-1, x.rank()), epsilon(n)), n.input(0).dtype());
  return n.b.mul(n.b.cast(unit, n.input(1).dtype()), n.input(1));
}

Results group_norm(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = stashed(n);
  const int64_t groups = n.integer("num_groups");
  check(x.rank() >= 2 && groups > 0, "cannot make {} groups of {}", groups, x.type());
  b.require(divides(groups, x.dim(1)), "the groups divide the channels");
  const Value grouped = b.reshape(x, {x.dim(0), groups, floor_div(x.dim(1), groups) * x.shape().from(2).product()});
  Value y = b.cast(b.build(LayerNorm{2, epsilon(n)}, {grouped}), n.input(0).dtype());
  // Until opset 21, the scale and the shift have one entry for each group and not for each channel.
  if (n.input(1).shape().product() != groups) y = b.reshape(y, x.shape());
  y = scaled_and_shifted(b, y, b.along_axis(n.input(1), 1, y.rank()), b.along_axis(n.input(2), 1, y.rank()));
  return b.reshape(y, x.shape());
}

Results local_response_norm(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = precise(b, n.input(0));
  const int64_t size = n.integer("size");
  check(x.rank() >= 2 && size > 0 && size <= kMostWindowPadding, "cannot take {} channels of {}", size, x.type());
  const Value squares = b.reshape(b.mul(x, x), {x.dim(0), 1, x.dim(1), x.shape().from(2).product()});
  const Pool window{PoolFn::average, {size, 1}, {1, 1}, {1, 1}, {(size - 1) / 2, 0}, {size / 2, 0}};
  const Value power = b.reshape(b.build(window, {squares}), x.shape());
  const Value divisor = b.pow(b.add(b.mul(power, n.real("alpha", 1e-4F)), n.real("bias", 1)), n.real("beta", 0.75));
  return b.cast(b.div(x, divisor), n.input(0).dtype());
}

Results lp_normalization(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = precise(b, n.input(0));
  const int64_t p = n.integer("p", 2);
  check(p == 1 || p == 2, "p is 1 or 2, not {}", p);
  const Value total = b.reduce(ReduceFn::sum, p == 1 ? b.abs(x) : b.mul(x, x), {n.axis(-1, x.rank())});
  const Value norm = p == 1 ? total : b.sqrt(total);
  return b.cast(b.div(x, b.select(b.equal(norm, 0), 1, norm)), n.input(0).dtype());
}

Results mean_variance_norm(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = precise(b, n.input(0));
  const auto [mean, variance] = moments(b, x, wrap_axes(n.integers("axes", {0, 2, 3}), x.rank()));
  return b.cast(b.div(b.sub(x, mean), b.add(b.sqrt(variance), 1e-9)), n.input(0).dtype());
}

Value softmax(Builder& b, Value x, int64_t axis) { return b.build(Softmax{axis}, {x}); }

Value hardmax(Builder& b, Value x, int64_t axis) {
  const Value places = b.along_axis(b.iota(x.dim(axis)), axis, x.rank());
  return b.cast(b.equal(places, b.build(ArgExtreme{axis, true}, {x})), x.dtype());
}

template <Value (*kFunction)(Builder&, Value, int64_t)>
Results along_classes(OnnxNode& n) {
  const Value x = n.input(0);
  if (n.opset() >= 13) return kFunction(n.b, x, n.axis(-1, x.rank()));
  // Before opset 13, all axes from `axis` on count as one.
  const int64_t axis = n.axis(1, x.rank());
  const Value merged = n.b.reshape(x, x.shape().first(axis).followed_by({x.shape().from(axis).product()}));
  return n.b.reshape(kFunction(n.b, merged, axis), x.shape());
}

constexpr OnnxOp kOps[] = {
    {"BatchNormalization", batch_norm},
    {"InstanceNormalization", [](OnnxNode& n) -> Results { return n.b.build(InstanceNorm{epsilon(n)}, n.inputs()); }},
    {"LayerNormalization", layer_norm},
    {"RMSNormalization|SimplifiedLayerNormalization", rms_norm},
    {"GroupNormalization", group_norm},
    {"LRN", local_response_norm},
    {"LpNormalization", lp_normalization},
    {"MeanVarianceNormalization", mean_variance_norm},
    {"Softmax", along_classes<softmax>},
    {"LogSoftmax", along_classes<compose::log_softmax>},
    {"Hardmax", along_classes<hardmax>},
};

}  // namespace

Value with_unit_power(Builder& b, Value x, int64_t axis, double epsilon) {
  const Value wide = precise(b, x);
  const Value power = b.reduce(ReduceFn::mean, b.mul(wide, wide), axis_range(axis, x.rank()));
  return b.cast(b.div(wide, b.sqrt(b.add(power, epsilon))), x.dtype());
}

Family norm_ops() { return kOps; }

}  // namespace transom::onnx
