#include "verify/calibrate.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/cast.h"
#include "base/error.h"
#include "base/half.h"
#include "eval/evaluate.h"
#include "ops/sources.h"
#include "passes/precision.h"
#include "runtime/executor.h"
#include "verify/measure.h"

namespace transom {
namespace {

/// Half of the 1% that users are promised, which leaves room for inputs other than these.
constexpr double kGoodError = 5e-3;
/// Other inputs give larger values. An op with weights gets no such margin, since keeping it costs memory.
constexpr float kHeadroom = 4;
/// Below this, float16 has fewer digits.
constexpr float kSmallestNormal = 0x1p-14F;
constexpr int64_t kFewestWeights = 1024;
/// A larger set of exemptions has to cut the error to this share.
constexpr double kWorthwhile = 0.7;

struct Stage {
  double least_loss;
  /// How many ops back from a lossy one are exempt too. Its operands' rounding is usually what it amplifies.
  int depth;
};
constexpr Stage kStages[] = {{0.05, 1}, {0.005, 1}, {0.005, 3}, {0.001, 6}, {0, 0}};

struct Behaviour {
  /// The largest magnitude among the operands and results, masks aside.
  float peak = 0;
  /// The least of their peaks that is not zero.
  float faintest = Half::kMax;
  /// The relative error of a result when only this op is in float16.
  double loss = 0;
  bool has_weights = false;
  std::set<const Location*> producers;
};
using Behaviours = std::map<const Location*, Behaviour>;

float peak_of(const Tensor& tensor) {
  if (tensor.dtype() != DType::f32) return 0;
  return largest_magnitude(tensor.data<float>(), tensor.size(), kMaskMagnitude);
}

Tensor rounded(const Tensor& x) { return x.dtype() == DType::f32 ? cast(cast(x, DType::f16), DType::f32) : x; }

double distance(const Tensor& expected, const Tensor& actual) {
  if (expected.shape() != actual.shape()) return std::numeric_limits<double>::infinity();
  return Measure::for_half().error(numbers_of(expected), numbers_of(actual), !is_inexact(expected.dtype()));
}

double distance(const Tensors& expected, const Tensors& actual) {
  double worst = 0;
  for (size_t i = 0; i < expected.size(); ++i) worst = std::max(worst, distance(expected[i], actual[i]));
  return worst;
}

/// Without the floor that `distance` has, under which a faint value would seem to lose nothing.
double relative_loss(const Tensor& expected, const Tensor& actual) {
  if (expected.dtype() != DType::f32) return distance(expected, actual);
  double signal = 0;
  double noise = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double wanted = expected.data<float>()[i];
    if (!(std::abs(wanted) < kMaskMagnitude)) continue;
    signal += wanted * wanted;
    noise += std::pow(wanted - actual.data<float>()[i], 2);
  }
  return noise == 0 ? 0 : noise < signal ? std::sqrt(noise / signal) : 1;
}

Tensors measure_ranges(const Executor& executor, const Tensors& inputs, Behaviours& found) {
  std::vector<float> peaks(executor.graph().value_count());
  for (size_t i = 0; i < inputs.size(); ++i) peaks[executor.graph().inputs()[i].id()] = peak_of(inputs[i]);
  return executor.run(inputs, [&](Value value, const Tensor& tensor) {
    if (constant_of(value) != nullptr) return;
    peaks[value.id()] = peak_of(tensor);
    Behaviour& op = found[value.node().location.get()];
    Values touched = value.node().inputs;
    touched.push_back(value);
    for (const Value other : touched) {
      op.peak = std::max(op.peak, peaks[other.id()]);
      if (peaks[other.id()] > 0) op.faintest = std::min(op.faintest, peaks[other.id()]);
      const Tensor* constant = constant_of(other);
      if (constant == nullptr) op.producers.insert(other.node().location.get());
      op.has_weights |= constant != nullptr && constant->rank() > 1 && constant->size() >= kFewestWeights;
    }
  });
}

void measure_losses(const Executor& executor, const Tensors& inputs, Behaviours& found) {
  const Graph& graph = executor.graph();
  std::vector<int> uses = count_uses(graph);
  Tensors live(graph.value_count());
  Bindings sizes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    live[graph.inputs()[i].id()] = inputs[i];
    match_input({}, graph.inputs()[i].type(), inputs[i], sizes);
  }
  const std::set<const Node*> top_level(graph.body().nodes.begin(), graph.body().nodes.end());
  executor.run(inputs, [&](Value value, const Tensor& tensor) {
    const Node& node = value.node();
    if (!top_level.contains(&node)) return;
    live[value.id()] = tensor;
    if (node.inputs.empty() || value != node.result()) return;
    Tensors operands;
    for (const Value input : node.inputs) {
      const Tensor& operand = live[input.id()];
      operands.push_back(constant_of(input) != nullptr && operand.size() == 1 ? operand : rounded(operand));
    }
    for (const Value input : node.inputs) {
      if (--uses[input.id()] == 0) live[input.id()] = {};
    }
    if (!node.regions.empty() || node.op.definition().defines_sizes) return;
    try {
      double& loss = found[node.location.get()].loss;
      loss = std::max(loss, relative_loss(tensor, rounded(evaluate(node, operands, sizes)[0])));
    } catch (const Error&) {
      return;  // Its sizes depend on the data, so it only moves elements.
    }
  });
}

void exempt_with_producers(const Behaviours& ops, const Location* op, int depth, std::string_view reason,
                           Exemptions& exempt) {
  std::set<const Location*> layer{op};
  for (int step = 0; step <= depth; ++step) {
    std::set<const Location*> next;
    for (const Location* location : layer) {
      const auto found = ops.find(location);
      if (found == ops.end() || found->second.has_weights) continue;
      exempt.emplace(location, reason);
      next.insert(found->second.producers.begin(), found->second.producers.end());
    }
    layer = std::move(next);
  }
}

std::string_view reason_for(const Behaviour& op) { return op.faintest < kSmallestNormal ? "underflow" : "drift"; }

}  // namespace

Exemptions calibrate(const Graph& graph, const Tensors& inputs, FunctionRef<Graph(const Exemptions&)> narrow) {
  const Executor executor(graph);
  Behaviours ops;
  const Tensors expected = measure_ranges(executor, inputs, ops);
  const auto error_with = [&](const Exemptions& exempt) {
    try {
      return distance(expected, Executor(narrow(exempt)).run(inputs));
    } catch (const Error&) {
      return std::numeric_limits<double>::infinity();
    }
  };

  Exemptions best;
  for (const auto& [location, op] : ops) {
    if (op.peak * (op.has_weights ? 1 : kHeadroom) > Half::kMax) best.emplace(location, "overflow");
  }
  double best_error = error_with(best);
  if (best_error <= kGoodError) return best;

  measure_losses(executor, inputs, ops);
  Exemptions trial = best;
  const auto try_out = [&](size_t size_before) {
    if (trial.size() == size_before) return;
    if (const double error = error_with(trial); error < best_error * kWorthwhile)
      std::tie(best, best_error) = std::pair(trial, error);
  };
  for (const auto& [least_loss, depth] : kStages) {
    const size_t size_before = trial.size();
    for (const auto& [location, op] : ops) {
      if (op.loss >= least_loss) exempt_with_producers(ops, location, depth, reason_for(op), trial);
    }
    try_out(size_before);
    if (best_error <= kGoodError) return best;
  }
  for (const double least_loss : {0.05, 0.005, 0.0}) {
    if (best_error <= Measure::for_half().tolerance() * kWorthwhile) break;
    const size_t size_before = trial.size();
    for (const auto& [location, op] : ops) {
      if (op.loss >= least_loss) trial.emplace(location, reason_for(op));
    }
    try_out(size_before);
  }
  return best;
}

}  // namespace transom
