// Classification losses.

#include "compose/losses.h"

#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

Value loss_of(OnnxNode& n, Value log_probabilities) {
  using compose::Reduction;
  constexpr Reduction kReductions[] = {Reduction::mean, Reduction::sum, Reduction::none};
  const std::optional<int64_t> ignored =
      n.has("ignore_index") ? std::optional(n.integer("ignore_index")) : std::nullopt;
  const Value targets = n.b.cast(n.input(1), DType::i64);
  return compose::negative_log_likelihood(n.b, log_probabilities, targets, n.optional_input(2), ignored)
      .reduced(n.b, kReductions[n.choice("reduction", {"mean", "sum", "none"})]);
}

Results cross_entropy(OnnxNode& n) {
  const Value log_probabilities = compose::log_softmax(n.b, n.input(0), wrap_axis(1, n.input(0).rank()));
  return Values{loss_of(n, log_probabilities), log_probabilities};
}

constexpr OnnxOp kOps[] = {
    {"NegativeLogLikelihoodLoss", [](OnnxNode& n) -> Results { return loss_of(n, n.input(0)); }},
    {"SoftmaxCrossEntropyLoss", cross_entropy},
};

}  // namespace

Family loss_ops() { return kOps; }

}  // namespace transom::onnx
