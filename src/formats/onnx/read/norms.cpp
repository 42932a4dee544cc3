// Normalizations and the softmax family.

#include <algorithm>

#include "compose/batch_norm.h"
#include "compose/channels.h"
#include "compose/losses.h"
#include "compose/training.h"
#include "formats/onnx/read/table.h"
#include "support/text.h"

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
  constexpr std::string_view kParameters[] = {"scale", "B", "mean", "var"};
  const Value given = n.input(0);
  check(given.rank() > 0, "cannot normalize a scalar");
  const Value x = given.rank() == 1 ? n.b.unsqueeze(given, 1) : given;
  // MXNet wrote spatial = 0 beside ordinary statistics.
  const bool spatial = n.flag("spatial", true) || x.rank() == 2 || n.input(1).shape() == Shape{x.dim(1)};
  const Shape channels = spatial ? Shape{x.dim(1)} : x.shape().from(1);
  for (size_t i = 1; i <= std::size(kParameters); ++i)
    expect_parameter_shape(n.b, spatial ? n.b.flatten(n.input(i)) : n.input(i), kParameters[i - 1], channels);
  return spatial ? x : n.b.reshape(x, {x.dim(0), channels.product()});
}

Results batch_norm_in_inference(OnnxNode& n) {
  Builder& b = n.b;
  n.ignore("momentum");
  const Value x = by_channel(n);
  const DType dtype = widest_dtype(n.inputs());
  const auto parameter = [&](size_t index) { return b.flatten(b.cast(n.input(index), dtype)); };
  const auto held = [&](size_t index) { return compose::detach(b, parameter(index)); };
  const Value y = b.build(BatchNorm{epsilon(n)}, {b.cast(x, dtype), held(3), held(4), parameter(1), parameter(2)});
  return b.reshape(b.cast(y, x.dtype()), n.input(0).shape());
}

Results batch_norm_in_training(OnnxNode& n, bool is_unbiased) {
  Builder& b = n.b;
  const compose::BatchNormLayer layer{.scale = n.input(1),
                                      .shift = n.input(2),
                                      .running_mean = compose::latest(b, n.input(3)),
                                      .running_variance = compose::latest(b, n.input(4)),
                                      .epsilon = epsilon(n),
                                      .momentum = b.scalar(DType::f64, n.real("momentum", 0.9F)),
                                      .is_unbiased = is_unbiased};
  const compose::BatchNormResults results = compose::batch_norm_in_training(b, by_channel(n), layer);
  compose::update(b, layer.running_mean, results.running_mean);
  compose::update(b, layer.running_variance, results.running_variance);
  const auto like = [&](size_t index, Value statistic) {
    return b.reshape(b.cast(statistic, n.input(index).dtype()), n.input(index).shape());
  };
  return Values{b.reshape(results.y, n.input(0).shape()), results.running_mean, results.running_variance,
                like(3, results.mean), like(4, results.variance)};
}

bool wants_statistics(const OnnxNode& n) { return n.wants(1) || n.wants(2) || n.wants(3) || n.wants(4); }

Results batch_norm(OnnxNode& n) {
  const bool is_test = n.opset() < 7 && n.flag("is_test");
  const bool training = n.opset() >= 14 ? n.flag("training_mode") : wants_statistics(n) && !is_test;
  return training ? batch_norm_in_training(n, false) : batch_norm_in_inference(n);
}

/// PopART's own keeps the running variance as PyTorch does.
Results unbiased_batch_norm(OnnxNode& n) {
  return wants_statistics(n) ? batch_norm_in_training(n, true) : batch_norm_in_inference(n);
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

/// The data as [batch, groups, rows, columns]. One long axis would not fit the Neural Engine.
Value by_group(OnnxNode& n) {
  const Value x = stashed(n);
  const int64_t groups = n.integer("num_groups");
  check(x.rank() >= 2 && groups > 0, "cannot make {} groups of {}", groups, x.type());
  n.b.require(divides(groups, x.dim(1)), "the groups divide the channels");
  const Shape group = x.shape().from(1).with(0, floor_div(x.dim(1), groups));
  return n.b.reshape(x, {x.dim(0), groups, group.first(group.rank() - 1).product(), group.back()});
}

Value group_norm(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = n.input(0);
  Value y = b.cast(b.build(LayerNorm{2, epsilon(n)}, {by_group(n)}), x.dtype());
  // Until opset 21, the scale and the shift have one entry for each group and not for each channel.
  if (n.input(1).shape().product() != y.dim(1)) y = b.reshape(y, x.shape());
  y = scaled_and_shifted(b, y, b.along_axis(n.input(1), 1, y.rank()), b.along_axis(n.input(2), 1, y.rank()));
  return b.reshape(y, x.shape());
}

/// PopART's own also gives the mean and the inverse deviation of each group.
Results group_norm_with_statistics(OnnxNode& n) {
  Builder& b = n.b;
  const auto [mean, variance] = moments(b, precise(b, by_group(n)), {2, 3});
  const auto listed = [&](Value statistic) { return b.flatten(b.cast(statistic, n.input(0).dtype())); };
  return Values{group_norm(n), listed(mean), listed(b.unary(UnaryFn::rsqrt, b.add(variance, epsilon(n))))};
}

Results local_response_norm(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = precise(b, n.input(0));
  const int64_t size = n.integer("size");
  check(x.rank() >= 2 && size > 0 && size <= kMostWindowPadding, "cannot take {} channels of {}", size, x.type());
  const Value y = compose::response_normalized(b, x, (size - 1) / 2, size / 2, n.real("alpha", 1e-4F),
                                               n.real("beta", 0.75), n.real("bias", 1));
  return b.cast(y, n.input(0).dtype());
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
  const Ints axes = n.integers("axes", {0, 2, 3});
  const auto [mean, variance] = moments(b, x, axes.empty() ? axis_range(0, x.rank()) : wrap_axes(axes, x.rank()));
  return b.cast(b.div(b.sub(x, mean), b.add(b.sqrt(variance), n.real("epsilon", 1e-9))), n.input(0).dtype());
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
    {"ai.graphcore.BatchNormalization", unbiased_batch_norm},
    {"InstanceNormalization", [](OnnxNode& n) -> Results { return n.b.build(InstanceNorm{epsilon(n)}, n.inputs()); }},
    {"LayerNormalization", layer_norm},
    {"RMSNormalization|SimplifiedLayerNormalization", rms_norm},
    {"GroupNormalization", [](OnnxNode& n) -> Results { return group_norm(n); }},
    {"ai.graphcore.GroupNormalization", group_norm_with_statistics},
    {"LRN", local_response_norm},
    {"LpNormalization", lp_normalization},
    {"MeanVarianceNormalization", mean_variance_norm},
    {"Softmax", along_classes<softmax>},
    {"LogSoftmax", along_classes<compose::log_softmax>},
    {"Hardmax", along_classes<hardmax>},
};

}  // namespace

void expect_parameter_shape(Builder& b, Value parameter, std::string_view name, const Shape& shape) {
  const auto may_match = [&](const Dim& given, const Dim& size) { return b.prove(equal(given, size)) != Truth::no; };
  check(std::ranges::equal(parameter.shape(), shape, may_match), "expected shape [{}] of {} to be [{}]",
        join(parameter.shape(), " "), name, join(shape, " "));
  for (int axis = 0; axis < shape.rank(); ++axis) b.unify(parameter.dim(axis), shape[axis]);
}

Value with_unit_power(Builder& b, Value x, int64_t axis, double epsilon) {
  return b.cast(b.build(RmsNorm{axis_range(axis, x.rank()), epsilon}, {precise(b, x)}), x.dtype());
}

Family norm_ops() { return kOps; }

}  // namespace transom::onnx
