#include <algorithm>
#include <limits>

#include "compose/batch_norm.h"
#include "compose/training.h"
#include "formats/torch/aten/nn/families.h"
#include "formats/torch/aten/nn/layers.h"

namespace transom::torch {
namespace {

/// The weight or the bias, or the number that does nothing in its place.
Value parameter(Call& c, std::string_view name, DType dtype, const Shape& shape) {
  return c.has(name) ? c.operand(name, dtype) : c.b.filled_constant(dtype, shape, name == "weight" ? 1 : 0);
}

Value per_channel_affine(Call& c, Value x) {
  if (c.has("weight")) x = c.b.mul(x, c.b.along_axis(c.operand("weight", x.dtype()), 1, x.rank()));
  return c.has("bias") ? c.b.add(x, c.b.along_axis(c.operand("bias", x.dtype()), 1, x.rank())) : x;
}

Value with_running_statistics(Call& c, Value x) {
  const Shape channels{x.dim(1)};
  return c.b.build(BatchNorm{c.number("eps")},
                   {x, c.operand("running_mean", x.dtype()), c.operand("running_var", x.dtype()),
                    parameter(c, "weight", x.dtype(), channels), parameter(c, "bias", x.dtype(), channels)});
}

compose::BatchNormResults with_batch_statistics(Call& c, Value x) {
  if (compose::is_training(c.b))
    c.b.require(not_equal(x.shape().without(1).product(), 1), "a batch norm in training has several values a channel");
  const Shape channels{x.dim(1)};
  return compose::batch_norm_in_training(c.b, x,
                                         {.scale = parameter(c, "weight", x.dtype(), channels),
                                          .shift = parameter(c, "bias", x.dtype(), channels),
                                          .running_mean = c.optional_tensor("running_mean"),
                                          .running_variance = c.optional_tensor("running_var"),
                                          .epsilon = c.number("eps"),
                                          .momentum = c.operand("momentum", DType::f64),
                                          .momentum_of = compose::MomentumOf::batch,
                                          .is_unbiased = true});
}

/// What the running mean and variance of an instance norm become after seeing statistics of `count` values each.
Values updated_statistics(Call& c, const Moments& seen, const Dim& count) {
  Builder& b = c.b;
  const auto blend = [&](std::string_view name, Value current) {
    const Value old = c.tensor(name);
    const Value averaged = b.reshape(b.reduce(ReduceFn::mean, current, {0}), old.shape());
    const Value momentum = c.operand("momentum", old.dtype());
    return compose::detach(b, b.add(b.mul(old, b.sub(1, momentum)), b.mul(b.cast(averaged, old.dtype()), momentum)));
  };
  return {blend("running_mean", seen.mean), blend("running_var", b.div(b.mul(seen.variance, count), count - 1))};
}

void store_statistics(Call& c, const Values& updated) {
  c["running_mean"].tensor().write(c.b, updated[0]);
  c["running_var"].tensor().write(c.b, updated[1]);
}

enum class Returns : uint8_t { result, saved_statistics, statistics_and_workspace, updated_statistics };

template <Returns kReturns>
Argument batch_norm(Call& c) {
  Builder& b = c.b;
  const DType dtype = c.self().dtype();
  const Value x = widened(b, c.self());
  check(x.rank() >= 2, "needs a batch and channels, got {}", x.type());
  Values results;
  if (c.has("training") && c.flag("training")) {
    const compose::BatchNormResults batch = with_batch_statistics(c, x);
    const Value gain = b.unary(UnaryFn::rsqrt, b.add(batch.variance, c.number("eps")));
    const DType saved = c.has("weight") ? c["weight"].dtype() : dtype;
    results = {batch.y, b.cast(batch.mean, saved), b.cast(gain, saved)};
    const Values updated = batch.running_mean ? Values{batch.running_mean, batch.running_variance} : Values();
    if (kReturns == Returns::updated_statistics) {
      results.insert(results.end(), updated.begin(), updated.end());
    } else if (!updated.empty()) {
      store_statistics(c, updated);
    }
  } else {
    const Value none = saved_for_backward(b, dtype);
    results = {with_running_statistics(c, c.tensor("running_mean").dtype() == dtype ? c.self() : x), none, none};
    if (kReturns == Returns::updated_statistics)
      results.insert(results.end(), {c.tensor("running_mean"), c.tensor("running_var")});
  }
  results[0] = b.cast(results[0], dtype);
  if (kReturns == Returns::statistics_and_workspace) results.push_back(saved_for_backward(b, DType::u8));
  return kReturns == Returns::result ? Argument(results[0]) : Argument(results);
}

Argument instance_norm(Call& c) {
  const Value x = c.self();
  check(x.rank() >= 3, "needs a batch, channels and a spatial axis, got {}", x.type());
  if (!c.flag("use_input_stats") || (compose::is_evaluating(c.b) && c.has("running_mean")))
    return with_running_statistics(c, x);
  if (c.has("running_mean")) {
    store_statistics(c, updated_statistics(c, moments(c.b, x, axis_range(2, x.rank())), x.shape().from(2).product()));
  }
  return c.b.build(InstanceNorm{c.number("eps")},
                   {x, parameter(c, "weight", x.dtype(), {x.dim(1)}), parameter(c, "bias", x.dtype(), {x.dim(1)})});
}

/// The result, with the mean and the reciprocal deviation that the `native_` ops also return.
Values with_statistics(Call& c, Value result, Value x, int64_t axis) {
  const auto [mean, variance] = moments(c.b, x, axis_range(axis, x.rank()));
  return {result, mean, c.b.unary(UnaryFn::rsqrt, c.b.add(variance, c.number("eps")))};
}

int64_t first_normalized_axis(Call& c) {
  const int64_t axis = c.self().rank() - c.sizes("normalized_shape").rank();
  check(axis >= 0, "normalized_shape does not fit {}", c.self().type());
  return axis;
}

template <bool kNative>
Argument layer_norm(Call& c) {
  const Value x = c.self();
  const int64_t axis = first_normalized_axis(c);
  Values operands{x};
  if (c.has("weight") || c.has("bias")) {
    for (const std::string_view name : {"weight", "bias"})
      operands.push_back(parameter(c, name, x.dtype(), x.shape().from(axis)));
  }
  const Value result = c.b.build(LayerNorm{axis, c.number("eps")}, operands);
  return kNative ? Argument(with_statistics(c, result, x, axis)) : Argument(result);
}

template <bool kNative>
Argument group_norm(Call& c) {
  const Value x = c.self();
  check(x.rank() >= 2, "needs a batch and channels, got {}", x.type());
  const Dim groups = c.size(kNative ? "group" : "num_groups");
  // An image's axes stay apart, since one long axis would not fit the Neural Engine.
  const int64_t first_apart = std::max(x.rank() - 2, 2);
  const Shape group{x.dim(0) * groups, floor_div(x.dim(1), groups) * x.shape().between(2, first_apart).product()};
  c.b.require(divides(groups, x.dim(1)), "the groups divide the channels");
  const Value grouped = c.b.reshape(x, group.followed_by(x.shape().from(first_apart)));
  const Value result =
      per_channel_affine(c, c.b.reshape(c.b.build(LayerNorm{1, c.number("eps")}, {grouped}), x.shape()));
  if (!kNative) return result;
  const Values all = with_statistics(c, result, grouped, 1);
  return Values{result, c.b.reshape(all[1], {x.dim(0), groups}), c.b.reshape(all[2], {x.dim(0), groups})};
}

/// The result, and the reciprocal of the root mean square.
Values rms_norm(Call& c) {
  Builder& b = c.b;
  const Value x = widened(b, c.self());
  const double usual =
      x.dtype() == DType::f64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  const RmsNorm norm{axis_range(first_normalized_axis(c), x.rank()), c.has("eps") ? c.number("eps") : usual};
  const Value gain = b.unary(UnaryFn::rsqrt, b.add(b.reduce(ReduceFn::mean, b.mul(x, x), norm.axes), norm.epsilon));
  const Value unit = b.build(norm, {x});
  return {b.cast(c.has("weight") ? b.mul(unit, c.operand("weight", x.dtype())) : unit, c.self().dtype()), gain};
}

/// The norm of each slice along `dim`, or for -1 that of the whole tensor.
Value norm_except_axis(Call& c, double p) {
  const Value v = c.self();
  Ints axes = axis_range(0, v.rank());
  if (c.integer("dim") == -1) return c.b.reshape(p_norm(c.b, v, p, axes), {});
  std::erase(axes, c.axis("dim", v.rank()));
  return p_norm(c.b, v, p, axes);
}

Value weight_norm(Call& c) { return c.b.mul(c.self(), c.b.div(c.tensor("g"), norm_except_axis(c, 2))); }

// The momentum is marked as having no effect because it only reaches the running statistics, and only in training.
constexpr AtenOp kOps[] = {
    {"batch_norm(input, weight, bias, running_mean, running_var, training, ~momentum, eps, ~cudnn_enabled)",
     batch_norm<Returns::result>},
    {"native_batch_norm|_native_batch_norm_legit(input, weight, bias, running_mean, running_var, training, ~momentum, "
     "eps)",
     batch_norm<Returns::saved_statistics>},
    {"_native_batch_norm_legit(input, weight, bias, training, ~momentum, eps)", batch_norm<Returns::saved_statistics>},
    {"_batch_norm_no_update(input, weight, bias, running_mean, running_var, ~momentum, eps)",
     batch_norm<Returns::statistics_and_workspace>},
    {"_native_batch_norm_legit_no_training(input, weight, bias, running_mean, running_var, ~momentum, eps)",
     batch_norm<Returns::saved_statistics>},
    {"_native_batch_norm_legit_functional(input, weight, bias, running_mean, running_var, training, ~momentum, eps)",
     batch_norm<Returns::updated_statistics>},
    {"instance_norm(input, weight, bias, running_mean, running_var, use_input_stats, ~momentum, eps, ~cudnn_enabled)",
     instance_norm},
    {"layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-5, ~cudnn_enable=True)", layer_norm<false>},
    {"native_layer_norm(input, normalized_shape, weight, bias, eps)", layer_norm<true>},
    {"group_norm(input, num_groups, weight=None, bias=None, eps=1e-5, ~cudnn_enabled=True)", group_norm<false>},
    {"native_group_norm(input, weight, bias, ~N, ~C, ~HxW, group, eps)", group_norm<true>},
    {"rms_norm(input, normalized_shape, weight=None, eps=None)", [](Call& c) -> Argument { return rms_norm(c)[0]; }},
    {"_fused_rms_norm(input, normalized_shape, weight, eps)", [](Call& c) -> Argument { return rms_norm(c); }},
    {"_weight_norm(v, g, dim=0)", [](Call& c) -> Argument { return weight_norm(c); }},
    {"_weight_norm_interface(v, g, dim=0)",
     [](Call& c) -> Argument {
       return Values{weight_norm(c), widened(c.b, norm_except_axis(c, 2))};
     }},
    {"norm_except_dim(v, pow=2, dim=0)", [](Call& c) -> Argument { return norm_except_axis(c, c.number("pow")); }},
};

}  // namespace

Family norm_ops() { return {"Normalization", kOps}; }

}  // namespace transom::torch
