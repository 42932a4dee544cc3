#include "transforms/half/roles.h"

#include <algorithm>

#include "ir/ops/ops.h"

namespace transom::half {
namespace {

constexpr int64_t kFewestLayerWeights = 1 << 10;
/// For an embedding, or any other constant that is not a layer's.
constexpr int64_t kFewestTableWeights = 1 << 16;

}  // namespace

bool is_product(const Op& op) {
  return op.as<MatMul>() || op.as<Linear>() || op.as<Conv>() || op.as<ConvTranspose>() || op.as<Recurrent>();
}

Values reads_of(const Node& node) {
  Values reads = node.inputs;
  for (const Region* region : node.regions) reads.insert(reads.end(), region->results.begin(), region->results.end());
  return reads;
}

Roles::Roles(const Graph& graph, const Marks& marks, ConstantRanges& constants) : roles_(graph.value_count()) {
  for (const Value input : graph.inputs()) of(input.node()).is_signal = is_inexact(input.dtype());
  for_each_node(graph.body(), [&](const Node& node) {
    nodes_.push_back(&node);
    inherit(node);
    find_weights(node, marks, constants);
    for (const Region* region : node.op.as<While>() != nullptr ? node.regions : std::vector<const Region*>())
      for_each_node(*region, [&](const Node& inner) { of(inner).is_in_loop = true; });
  });
  find_zones();
}

void Roles::find_zones() {
  // A model with only a handful of weights gains nothing from the Neural Engine, and is all front.
  if (std::ranges::none_of(nodes_, [&](const Node* node) { return of(*node).is_layer && of(*node).weights > 0; }))
    return;
  for (const Node* node : nodes_) of(*node).follows_layer = of(*node).follows_product;
  for (auto next = nodes_.rbegin(); next != nodes_.rend(); ++next) {
    const Role& role = of(**next);
    for (const Value read : reads_of(**next)) of(read.node()).precedes_layer |= role.is_layer || role.precedes_layer;
  }
}

void Roles::inherit(const Node& node) {
  Role& role = of(node);
  const auto* constant = node.op.as<Constant>();
  const bool draws = node.op.as<Random>() != nullptr;
  role.is_fixed = !draws && node.regions.empty() && node.op.sizes().is_constant();
  role.is_signal = draws || node.op.as<While>() != nullptr ||
                   (constant != nullptr && is_inexact(constant->value.dtype()) && constant->value.rank() > 1 &&
                    constant->value.size() > 1);
  for (const Value read : reads_of(node)) {
    const Role& from = of(read.node());
    role.is_fixed &= from.is_fixed;
    role.is_signal |= is_signal(read);
    role.follows_product |= from.follows_product;
  }
}

void Roles::find_weights(const Node& node, const Marks& marks, ConstantRanges& constants) {
  Role& role = of(node);
  if (marks.fourier_transforms.contains(node.location)) return;
  const bool multiplies = is_product(node.op);
  for (const Value input : node.inputs) {
    if (!of(input.node()).is_fixed || !is_float(input.dtype()) || input.rank() < 2) continue;
    const int64_t count = input.shape().product().value();
    if (!multiplies) {
      const bool is_repeated = input.produced_by<Expand>() != nullptr;
      if (count >= kFewestTableWeights && !is_repeated) role.weights += count;
      continue;
    }
    // Weights that are never negative are a bank of filters, or the frequencies of a position embedding.
    const Tensor* tensor = constant_of(input);
    const bool is_learned = tensor == nullptr || constants(*tensor).lowest < 0;
    role.is_signal = true;
    role.is_layer |= is_learned && !role.is_fixed;
    if (is_learned && count >= kFewestLayerWeights) role.weights += count;
  }
  role.follows_product |= role.is_layer;
}

Zone Roles::zone(const Node& node) const {
  const Role& role = of(node);
  if (!role.follows_layer) return Zone::front;
  return role.is_layer || role.precedes_layer ? Zone::middle : Zone::tail;
}

}  // namespace transom::half
