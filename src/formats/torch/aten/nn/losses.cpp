#include "compose/losses.h"

#include <algorithm>
#include <numbers>

#include "formats/torch/aten/nn/families.h"
#include "formats/torch/aten/nn/layers.h"

namespace transom::torch {
namespace {

using compose::Losses;
using compose::Reduction;

Reduction reduction_of(Call& c) { return numbered(c, "reduction", Reduction::sum); }

Value reduced(Call& c, Value losses) { return Losses{losses}.reduced(c.b, reduction_of(c)); }

Value weighted(Call& c, Value x) { return c.has("weight") ? c.b.mul(x, c.operand("weight", x.dtype())) : x; }

Value sum_over(Builder& b, Value x, int64_t axis) { return b.squeeze(b.reduce(ReduceFn::sum, x, {axis}), {axis}); }

Value softplus(Builder& b, Value x) { return b.unary(UnaryFn::softplus, x); }

/// A loss that compares each element of the first argument with that of the second.
template <Value (*kCompare)(Call&, Value x, Value target)>
Argument elementwise(Call& c) {
  const DType dtype = inexact(result_type({c.at(0), c.at(1)}));
  return reduced(c, kCompare(c, c.at(0).to_value(c.b, dtype), c.at(1).to_value(c.b, dtype)));
}

Value absolute_error(Call& c, Value x, Value target) { return c.b.abs(c.b.sub(x, target)); }

Value squared_error(Call& c, Value x, Value target) { return c.b.mul(c.b.sub(x, target), c.b.sub(x, target)); }

Value smooth_error(Call& c, Value x, Value target) {
  Builder& b = c.b;
  const double knee = c.number(c.has("beta") ? "beta" : "delta");
  const Value error = absolute_error(c, x, target);
  if (knee == 0) return error;
  return b.select(b.less(error, knee), b.mul(b.mul(error, error), 0.5 / knee), b.sub(error, 0.5 * knee));
}

Value huber(Call& c, Value x, Value target) { return c.b.mul(smooth_error(c, x, target), c.number("delta")); }

Value soft_margin(Call& c, Value x, Value target) { return softplus(c.b, c.b.neg(c.b.mul(x, target))); }

Value binary_cross_entropy(Call& c, Value x, Value target) {
  constexpr double kLeastLog = -100;
  Builder& b = c.b;
  const Value of_true = b.max(b.log(x), kLeastLog);
  const Value of_false = b.max(b.unary(UnaryFn::log1p, b.neg(x)), kLeastLog);
  return weighted(c, b.sub(b.mul(b.sub(target, 1), of_false), b.mul(target, of_true)));
}

Value binary_cross_entropy_of_logits(Call& c, Value x, Value target) {
  Builder& b = c.b;
  Value surprise = softplus(b, b.neg(x));
  if (c.has("pos_weight"))
    surprise = b.mul(surprise, b.add(b.mul(b.sub(c.operand("pos_weight", x.dtype()), 1), target), 1));
  return weighted(c, b.add(b.mul(b.sub(1, target), x), surprise));
}

Value divergence(Call& c, Value x, Value target) {
  Builder& b = c.b;
  if (c.flag("log_target")) return b.mul(b.exp(target), b.sub(target, x));
  return b.sub(b.select(b.equal(target, 0), 0, b.mul(target, b.log(target))), b.mul(target, x));
}

Value poisson(Call& c, Value x, Value target) {
  Builder& b = c.b;
  const Value shifted = b.add(x, c.number("eps"));
  const Value loss = c.flag("log_input") ? b.sub(b.exp(x), b.mul(target, x)) : b.sub(x, b.mul(target, b.log(shifted)));
  if (!c.flag("full")) return loss;
  const Value stirling =
      b.add(b.sub(b.mul(target, b.log(target)), target), b.mul(b.log(b.mul(target, 2 * std::numbers::pi)), 0.5));
  return b.add(loss, b.select(b.less_equal(target, 1), 0, stirling));
}

Value hinge_embedding(Call& c, Value x, Value target) {
  Builder& b = c.b;
  return b.add(b.select(b.equal(target, 1), 0, b.relu(b.sub(c.number("margin"), x))),
               b.select(b.equal(target, -1), 0, x));
}

Value margin_ranking(Call& c, Value x, Value y) {
  return c.b.relu(c.b.sub(c.number("margin"), c.b.mul(c.operand("target", x.dtype()), c.b.sub(x, y))));
}

Value cosine_embedding(Call& c, Value x, Value y) {
  constexpr double kEpsilon = 1e-12;
  Builder& b = c.b;
  const Value target = c.operand("target", x.dtype());
  const auto dot = [&](Value u, Value v) { return sum_over(b, b.mul(u, v), target.rank()); };
  const Value cosine = b.div(dot(x, y), b.sqrt(b.mul(b.add(dot(x, x), kEpsilon), b.add(dot(y, y), kEpsilon))));
  return b.add(b.select(b.equal(target, 1), b.sub(1, cosine), 0),
               b.select(b.equal(target, -1), b.relu(b.sub(cosine, c.number("margin"))), 0));
}

Value triplet_margin(Call& c, Value anchor, Value positive) {
  Builder& b = c.b;
  const auto distance = [&](Value x, Value y) { return pairwise_distance(b, x, y, c.number("p"), c.number("eps")); };
  const Value negative = c.operand("negative", anchor.dtype());
  Value far = distance(anchor, negative);
  if (c.flag("swap")) far = b.min(far, distance(positive, negative));
  return b.relu(b.sub(b.add(distance(anchor, positive), c.number("margin")), far));
}

Losses likelihood(Call& c, Value log_probabilities) {
  return compose::negative_log_likelihood(c.b, log_probabilities, c.tensor("target"), c.optional_tensor("weight"),
                                          c.integer("ignore_index"));
}

Argument likelihood_and_weight(Call& c) {
  const Losses losses = likelihood(c, c.self());
  const Reduction reduction = reduction_of(c);
  const bool sums_weights = reduction != Reduction::none || c.self().rank() == 1;
  return Values{losses.reduced(c.b, reduction),
                sums_weights ? compose::total(c.b, losses.weights) : c.b.scalar(c.self().dtype(), 0)};
}

Argument cross_entropy(Call& c) {
  Builder& b = c.b;
  const Value x = c.self();
  const int64_t axis = x.rank() > 1 ? 1 : 0;
  const Value logs = compose::log_softmax(b, x, axis);
  const Value weighted_logs =
      c.has("weight") ? b.mul(logs, b.along_axis(c.operand("weight", x.dtype()), axis, x.rank())) : logs;
  const double smoothing = c.number("label_smoothing");
  // Smoothing takes this much from the target, and gives each class an equal share.
  const auto smoothed = [&](Value exact, const Operand& shared) {
    if (smoothing == 0) return exact;
    return b.add(b.mul(exact, 1 - smoothing), b.mul(shared, b.div(smoothing, b.scalar(x.dtype(), x.dim(axis)))));
  };
  if (is_float(c["target"].dtype())) {
    check(c.integer("ignore_index") < 0, "no class can be ignored when the target holds probabilities");
    return reduced(c, b.neg(sum_over(b, b.mul(weighted_logs, smoothed(c.operand("target", x.dtype()), 1)), axis)));
  }
  Losses losses = likelihood(c, logs);
  const Value ignored =
      b.equal(b.reshape(c.operand("target", DType::i64), losses.values.shape()), c.size("ignore_index"));
  losses.values = smoothed(losses.values, b.select(ignored, 0, b.neg(sum_over(b, weighted_logs, axis))));
  return losses.reduced(b, reduction_of(c));
}

/// The margin losses take one sample without a batch axis too.
Value as_rows(Builder& b, Value x) {
  check(x.rank() <= 2, "needs a vector or a matrix, got {}", x.type());
  return b.reshape(x, x.shape().padded_to(2));
}

Argument multi_margin(Call& c) {
  Builder& b = c.b;
  const Value x = as_rows(b, c.self());
  const Value target = b.reshape(c.tensor("target"), {x.dim(0), 1});
  const Value shortfall = b.relu(b.add(b.sub(c.number("margin"), b.build(GatherAlong{1}, {x, target})), x));
  Value terms = b.select(b.equal(b.iota(x.dim(1)), target), 0, b.pow(shortfall, c.number("p")));
  if (c.has("weight")) terms = b.mul(terms, b.gather(c.operand("weight", x.dtype()), target, 0));
  const Value losses = b.div(sum_over(b, terms, 1), x.dim(1));
  return reduced(c, c.tensor("target").rank() > 0 ? losses : b.reshape(losses, {}));
}

/// The loss, and which classes are targets. A sample's list of targets ends at its first negative entry.
Values multilabel_margin(Call& c) {
  Builder& b = c.b;
  const Value x = as_rows(b, c.self());
  const Value target = b.reshape(c.tensor("target"), x.shape());
  const Value listed = b.equal(b.build(CumSum{1}, {b.cast(b.less(target, 0), DType::i32)}), 0);
  const Value classes = b.select(listed, target, 0);
  const Value is_target =
      b.build(ScatterAlong{1, ScatterMode::max}, {b.full(x.dtype(), x.shape(), 0), classes, b.cast(listed, x.dtype())});
  const Value own = b.unsqueeze(b.build(GatherAlong{1}, {x, classes}), 2);
  const Value counts = b.logical_and(b.unsqueeze(listed, 2), b.unsqueeze(b.equal(is_target, 0), 1));
  const Value terms = b.select(counts, b.relu(b.add(b.sub(1, own), b.unsqueeze(x, 1))), 0);
  const Value losses = b.div(b.reduce(ReduceFn::sum, terms, {1, 2}), x.dim(1));
  return {reduced(c, b.reshape(losses, c.self().rank() == 2 ? Shape{x.dim(0)} : Shape())),
          b.reshape(is_target, c.tensor("target").shape())};
}

/// Lengths come as a tensor or as a list.
Value lengths_of(Call& c, std::string_view name, const Dim& batch) {
  return c.b.reshape(c[name].is_tensor() ? c.operand(name, DType::i64) : c.b.sizes(c.sizes(name)), {batch});
}

/// Of each sample, as a vector.
Value connectionist_losses(Call& c) {
  Builder& b = c.b;
  const Value logs = c.self().rank() == 2 ? b.unsqueeze(c.self(), 1) : c.self();
  check(logs.rank() == 3, "needs [steps, batch, classes], got {}", logs.type());
  const Dim batch = logs.dim(1);
  const Value counts = lengths_of(c, "target_lengths", batch);
  Value labels = c.operand("targets", DType::i64);
  if (labels.rank() == 1) {
    // The targets of all samples are joined. Each row starts at its own, and what follows those is not read.
    const Value firsts = b.unsqueeze(b.sub(b.build(CumSum{0}, {counts}), counts), 1);
    labels = b.gather(labels, b.min(b.add(firsts, b.iota(labels.dim(0))), labels.dim(0) - 1), 0);
  }
  const Value losses =
      compose::connectionist_loss(b, logs, lengths_of(c, "input_lengths", batch), labels, counts, c.integer("blank"));
  const bool zeroes = c.flag("zero_infinity") && c.has("reduction");
  return zeroes ? b.select(b.equal(losses, std::numeric_limits<double>::infinity()), 0, losses) : losses;
}

Argument connectionist(Call& c) {
  Value losses = connectionist_losses(c);
  if (reduction_of(c) == Reduction::mean)
    losses = c.b.div(losses, c.b.cast(c.b.max(lengths_of(c, "target_lengths", losses.dim(0)), 1), losses.dtype()));
  return reduced(c, c.self().rank() == 2 ? c.b.reshape(losses, {}) : losses);
}

constexpr AtenOp kOps[] = {
    {"l1_loss(self, target, reduction=1)", elementwise<absolute_error>},
    {"mse_loss(self, target, reduction=1)", elementwise<squared_error>},
    {"smooth_l1_loss(self, target, reduction=1, beta=1)", elementwise<smooth_error>},
    {"huber_loss(self, target, reduction=1, delta=1)", elementwise<huber>},
    {"soft_margin_loss(self, target, reduction=1)", elementwise<soft_margin>},
    {"binary_cross_entropy(self, target, weight=None, reduction=1)", elementwise<binary_cross_entropy>},
    {"binary_cross_entropy_with_logits(self, target, weight=None, pos_weight=None, reduction=1)",
     elementwise<binary_cross_entropy_of_logits>},
    {"kl_div(self, target, reduction=1, log_target=False)", elementwise<divergence>},
    {"poisson_nll_loss(input, target, log_input, full, eps, reduction)", elementwise<poisson>},
    {"hinge_embedding_loss(self, target, margin=1, reduction=1)", elementwise<hinge_embedding>},
    {"margin_ranking_loss(input1, input2, target, margin=0, reduction=1)", elementwise<margin_ranking>},
    {"cosine_embedding_loss(input1, input2, target, margin=0, reduction=1)", elementwise<cosine_embedding>},
    {"triplet_margin_loss(anchor, positive, negative, margin=1, p=2, eps=1e-6, swap=False, reduction=1)",
     elementwise<triplet_margin>},
    {"nll_loss|nll_loss2d|nll_loss_nd(self, target, weight=None, reduction=1, ignore_index=-100)",
     [](Call& c) -> Argument { return likelihood(c, c.self()).reduced(c.b, reduction_of(c)); }},
    {"nll_loss_forward|nll_loss2d_forward(self, target, weight, reduction, ignore_index)", likelihood_and_weight},
    {"cross_entropy_loss(self, target, weight=None, reduction=1, ignore_index=-100, label_smoothing=0)", cross_entropy},
    {"multi_margin_loss(self, target, p=1, margin=1, weight=None, reduction=1)", multi_margin},
    {"multilabel_margin_loss(self, target, reduction=1)", [](Call& c) -> Argument { return multilabel_margin(c)[0]; }},
    {"multilabel_margin_loss_forward(self, target, reduction)",
     [](Call& c) -> Argument { return multilabel_margin(c); }},
    {"ctc_loss(log_probs, targets, input_lengths, target_lengths, blank=0, reduction=1, zero_infinity=False)",
     connectionist},
    {"_ctc_loss(log_probs, targets, input_lengths, target_lengths, blank=0, zero_infinity=False)",
     [](Call& c) -> Argument {
       return Values{connectionist_losses(c), saved_for_backward(c.b, c.self().dtype())};
     }},
};

}  // namespace

Family loss_ops() { return {"Losses", kOps}; }

}  // namespace transom::torch
