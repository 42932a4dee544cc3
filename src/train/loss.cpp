#include "train/loss.h"

#include "compose/losses.h"
#include "ir/ops/training.h"
#include "reference/kernels/dispatch.h"

namespace transom::train {
namespace {

using compose::Losses;

int64_t class_axis(const Loss& loss, const Type& output) {
  return output.rank() == 1 ? 0 : wrap_axis(loss.axis, output.rank());
}

Losses of_errors(Builder& b, const Loss& loss, Value errors) {
  if (loss.kind == Loss::Kind::l1) return {b.abs(errors)};
  return {b.real(b.mul(errors, b.conj(errors)))};
}

Losses of_classes(Builder& b, const Loss& loss, Value scores, Value target) {
  const int64_t axis = class_axis(loss, scores.type());
  // The scores become log-probabilities when `excess` is taken from them. That is put off until the classes are picked.
  Value excess = b.scalar(scores.dtype(), 0);
  if (loss.kind == Loss::Kind::cross_entropy) {
    scores = b.sub(scores, b.build(Detach{}, {b.reduce(ReduceFn::max, scores, {axis})}));
    excess = b.log(b.reduce(ReduceFn::sum, b.exp(scores), {axis}));
  }
  if (is_float(target.dtype())) {
    check(!loss.ignore_index, "ignore_index needs the numbers of classes as targets, and not probabilities");
    return {b.reduce(ReduceFn::sum, b.mul(target, b.sub(excess, scores)), {axis})};
  }
  const Value classes = b.unsqueeze(target, axis);
  const auto losses_at = [&](Value at) { return b.sub(excess, b.build(GatherAlong{axis}, {scores, at})); };
  constexpr int64_t kIgnoredByPyTorch = -100;
  const Value counts = b.not_equal(classes, loss.ignore_index.value_or(kIgnoredByPyTorch));
  return {b.select(counts, losses_at(b.select(counts, classes, 0)), 0), b.cast(counts, scores.dtype())};
}

bool classifies(const Loss& loss) { return loss.kind == Loss::Kind::nll || loss.kind == Loss::Kind::cross_entropy; }

}  // namespace

std::optional<Type> target_type(const Loss& loss, const Type& output, bool has_probabilities) {
  const bool compares = loss.kind == Loss::Kind::l1 || loss.kind == Loss::Kind::mse;
  check(compares ? is_inexact(output.dtype) : is_float(output.dtype), "this loss cannot be taken of {}", output);
  check(classifies(loss) || (!loss.ignore_index && loss.axis == 1), "only a loss of classes has axis and ignore_index");
  if (loss.kind == Loss::Kind::identity) return std::nullopt;
  if (compares || has_probabilities) return Type{kernels::compute_dtype(output.dtype), output.shape};
  return Type{DType::i64, output.shape.without(class_axis(loss, output))};
}

BuiltLoss build_loss(Builder& b, const Loss& loss, Value output, Value target) {
  const Value wide = b.cast(output, kernels::compute_dtype(output.dtype()));
  const Losses losses = !target            ? Losses{wide}
                        : classifies(loss) ? of_classes(b, loss, wide, target)
                                           : of_errors(b, loss, b.sub(wide, target));
  if (loss.sums) return {losses.reduced(b, compose::Reduction::sum), b.scalar(DType::f64, 1)};
  const Value terms = losses.weights ? b.cast(compose::total(b, losses.weights), DType::f64)
                                     : b.scalar(DType::f64, losses.values.shape().product());
  return {losses.reduced(b, compose::Reduction::mean), terms};
}

}  // namespace transom::train
