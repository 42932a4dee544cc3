#include "verify/calibrate.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "ir/ops/sources.h"
#include "reference/evaluate.h"
#include "runtime/executor.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "tensor/half.h"
#include "verify/measure.h"

namespace transom {
namespace {

using half::Reason;

/// A larger set of exemptions has to cut the error to this share.
constexpr double kWorthwhile = 0.7;

enum class Price : uint8_t { free, cut, weights };

struct Tier {
  Price price;
  double least_loss;
  /// How many ops back from a lossy one are exempt too. Its operands' rounding is usually what it amplifies.
  int depth;
};
constexpr Tier kTiers[] = {
    {Price::free, 0.005, 1},    {Price::free, 0, 0},        {Price::cut, 0.05, 1},  {Price::cut, 0.005, 1},
    {Price::cut, 0.005, 3},     {Price::cut, 0.001, 6},     {Price::cut, 0, 0},     {Price::weights, 0.05, 1},
    {Price::weights, 0.005, 1}, {Price::weights, 0.001, 2}, {Price::weights, 0, 0},
};

/// Of one source op.
struct Behaviour {
  Price price = Price::free;
  /// The relative error of a result when only this op is in float16.
  double loss = 0;
  bool is_faint = false;
  std::set<const Location*> producers;
};
using Behaviours = std::map<const Location*, Behaviour>;

Behaviours find_prices(const half::Roles& roles) {
  Behaviours ops;
  for (const Node* node : roles.nodes()) {
    if (node->op.as<Constant>() != nullptr) continue;
    Behaviour& op = ops[node->location.get()];
    const bool cuts = roles.zone(*node) == half::Zone::middle;
    op.price = std::max(op.price, roles.weights(*node) > 0 ? Price::weights : cuts ? Price::cut : Price::free);
    for (const Value input : node->inputs) {
      if (constant_of(input) == nullptr) op.producers.insert(input.node().location.get());
    }
  }
  return ops;
}

/// What would overflow is held scaled or stays in float32, so it loses no more than other values.
Tensor rounded(const Tensor& x) {
  return x.dtype() == DType::f32 && peak_of(x) <= Half::kMax ? cast(cast(x, DType::f16), DType::f32) : x;
}

/// So many elements, evenly spread, tell a result's loss well enough to rank it.
Tensor sample_of(const Tensor& x) {
  constexpr int64_t kSampleSize = 4096;
  if (x.dtype() != DType::f32 || x.size() < 4 * kSampleSize) return x;
  // An odd step does not keep to one column.
  const int64_t step = (x.size() / kSampleSize - 1) | 1;
  Tensor sample(DType::f32, {x.size() / step});
  for (int64_t i = 0; i < sample.size(); ++i) sample.mutable_data<float>()[i] = x.data<float>()[i * step];
  return sample;
}

void measure_losses(const Graph& original, const Tensors& inputs, Behaviours& ops) {
  const Executor executor(original);
  const Graph& graph = executor.graph();
  std::vector<int> uses = count_uses(graph);
  Tensors live(graph.value_count());
  Bindings sizes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    live[graph.inputs()[i].id()] = rounded(inputs[i]);
    match_input({}, graph.inputs()[i].type(), inputs[i], sizes);
  }
  const std::set<const Node*> top_level(graph.body().nodes.begin(), graph.body().nodes.end());
  executor.run(inputs, [&](Value value, const Tensor& tensor) {
    const Node& node = value.node();
    if (!top_level.contains(&node)) return;
    // A copy of a large table would cost more memory than its rounding tells.
    constexpr int64_t kLargestRounded = 1 << 23;
    const Tensor* weight = constant_of(value);
    live[value.id()] = weight != nullptr && weight->size() > kLargestRounded ? *weight : rounded(tensor);
    if (node.inputs.empty() || value != node.result()) return;
    Tensors operands;
    for (const Value input : node.inputs) operands.push_back(live[input.id()]);
    for (const Value input : node.inputs) {
      if (--uses[input.id()] == 0) live[input.id()] = {};
    }
    if (!node.regions.empty() || node.op.definition().defines_sizes) return;
    Behaviour& op = ops[node.location.get()];
    const float peak = tensor.dtype() == DType::f32 ? peak_of(tensor) : 0;
    op.is_faint |= peak > 0 && peak < Half::kSmallestNormal;
    try {
      const Tensor narrow = rounded(sample_of(evaluate(node, operands, sizes)[0]));
      op.loss = std::max(op.loss, measure(sample_of(tensor), narrow, {.is_half = true}).overall);
    } catch (const Error&) {
      return;  // Its sizes depend on the data, so it only moves elements.
    }
  });
}

void exempt_with_producers(const Behaviours& ops, const Location* op, const Tier& tier, Exemptions& exempt) {
  const Reason reason = ops.at(op).is_faint ? Reason::underflow : Reason::drift;
  std::set<const Location*> layer{op};
  for (int step = 0; step <= tier.depth; ++step) {
    std::set<const Location*> next;
    for (const Location* location : layer) {
      const auto found = ops.find(location);
      if (found == ops.end() || found->second.price > tier.price) continue;
      exempt.emplace(location, reason);
      next.insert(found->second.producers.begin(), found->second.producers.end());
    }
    layer = std::move(next);
  }
}

}  // namespace

void calibrate(const Graph& graph, const half::Roles& roles, const Tensors& inputs, const CalibrationGoals& goals,
               double error, FunctionRef<double(const Exemptions&)> error_with, Exemptions& exempt) {
  Behaviours ops = find_prices(roles);
  measure_losses(graph, inputs, ops);
  Exemptions trial = exempt;
  for (const Tier& tier : kTiers) {
    const double goal = tier.price == Price::free  ? goals.free_ops
                        : tier.price == Price::cut ? goals.inner_ops
                                                   : goals.weights;
    if (error <= goal) return;
    const size_t size_before = trial.size();
    for (const auto& [location, op] : ops) {
      if (op.loss >= tier.least_loss) exempt_with_producers(ops, location, tier, trial);
    }
    if (trial.size() == size_before) continue;
    if (const double found = error_with(trial); found < error * kWorthwhile || (found <= goal && found < error * 0.9))
      std::tie(exempt, error) = std::pair(trial, found);
  }
}

}  // namespace transom
