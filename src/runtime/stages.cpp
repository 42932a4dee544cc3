#include "runtime/stages.h"

#include <algorithm>
#include <unordered_set>

#include "ir/ops/ops.h"

namespace transom {
namespace {

using Ids = std::unordered_set<size_t>;

bool stands_alone(const Node& node) { return node.op.definition().defines_sizes || node.op.as<Random>() != nullptr; }

void collect_reads(const Node& node, Values& reads) {
  reads.insert(reads.end(), node.inputs.begin(), node.inputs.end());
  for (const Region* region : node.regions) {
    for (const Node* inner : region->nodes) collect_reads(*inner, reads);
    reads.insert(reads.end(), region->results.begin(), region->results.end());
  }
}

Values reads_of(const Node& node) {
  Values reads;
  collect_reads(node, reads);
  return reads;
}

Shape sizes_in(const Node& node) {
  Shape sizes = node.op.sizes();
  for (const Type& type : node.types) sizes.insert(sizes.end(), type.shape.begin(), type.shape.end());
  return sizes;
}

/// Whether a plan does the node with strides alone.
bool is_free(const Node& node) {
  const Op& op = node.op;
  const bool widens = op == Cast{DType::f32} && node.inputs[0].dtype() == DType::f16;
  return widens || op.as<Constant>() || op.as<Transpose>() || op.as<Reshape>() || op.as<Expand>() || op.as<Slice>();
}

/// Fills in a stage's inputs, outputs and symbols. `needed` holds what later stages read.
void connect(Stage& stage, const Ids& needed, const Constants& constants) {
  Ids known;
  for (const Node* node : stage.partition.nodes) {
    const bool is_constant = constants.find(node->result()) != nullptr;
    for (const Value input : is_constant ? Values() : node->inputs) {
      if (constants.find(input) == nullptr && known.insert(input.id()).second) stage.partition.inputs.push_back(input);
    }
    for (const Value result : node->results()) {
      known.insert(result.id());
      if (!is_constant && needed.contains(result.id())) stage.partition.outputs.push_back(result);
    }
    for (const Dim& size : sizes_in(*node)) {
      for (const Dim& symbol : size.symbols()) {
        if (std::ranges::count(stage.symbols, symbol) == 0) stage.symbols.push_back(symbol);
      }
    }
  }
}

bool has_varying_size(const Node& node, const CacheNodes& caches) {
  const auto varies = [&](const Shape& sizes) {
    return std::ranges::any_of(sizes, [&](const Dim& size) { return caches.varies(size); });
  };
  return varies(sizes_in(node)) || std::ranges::any_of(node.inputs, varies, &Value::shape);
}

std::vector<Stage> stages_of(const Region& region, const Constants& constants, const CacheNodes& caches,
                             bool is_top_level, bool leases_weights) {
  constexpr uint64_t kMostLeasedBytes = 32 << 20;
  uint64_t leased_bytes = 0;
  bool stage_varies = false;
  // Backward, since a stage's outputs are what later ones read.
  std::vector<Stage> stages;
  Ids needed;
  Ids needed_after_stage;
  for (const Value result : region.results) needed.insert(result.id());
  const auto close_stage = [&] {
    if (stages.empty()) return;
    Stage& stage = stages.back();
    std::ranges::reverse(stage.partition.nodes);
    connect(stage, needed_after_stage, constants);
    for (const Value read : stage.node != nullptr ? reads_of(*stage.node) : stage.partition.inputs) {
      // A value that a nested region reads may be read again by the next step of a loop.
      if (needed_after_stage.insert(read.id()).second && is_top_level) stage.spent.push_back(read);
    }
  };
  needed_after_stage = needed;
  for (auto at = region.nodes.rbegin(); at != region.nodes.rend(); ++at) {
    const Node& node = **at;
    const auto is_needed = [&](Value result) { return needed.contains(result.id()); };
    if (!stands_alone(node) && std::ranges::none_of(node.results(), is_needed)) continue;
    for (const Value read : constants.find(node.result()) == nullptr ? reads_of(node) : Values())
      needed.insert(read.id());
    // A view of a weight stays with its user, since it would have to be copied in order to leave a stage.
    const bool is_full = leases_weights && leased_bytes >= kMostLeasedBytes && !is_free(node);
    const bool is_alone = stands_alone(node) || caches.has(node);
    const bool varies =
        !is_alone && constants.find(node.result()) != nullptr ? stage_varies : has_varying_size(node, caches);
    if (std::exchange(stage_varies, varies) != varies || stages.empty() || is_alone || stages.back().node != nullptr ||
        is_full) {
      close_stage();
      stages.push_back({.leases_weights = leases_weights});
      leased_bytes = 0;
    }
    for (const Value input : node.inputs) {
      if (const Tensor* weight = constants.find(input)) leased_bytes += weight->byte_size();
    }
    if (is_alone) {
      stages.back().node = &node;
    } else {
      stages.back().partition.nodes.push_back(&node);
    }
  }
  close_stage();
  std::ranges::reverse(stages);
  return stages;
}

}  // namespace

void Constants::precompute(const Graph& graph) {
  Partition fixed;
  std::vector<bool> is_fixed(graph.value_count());
  Values wanted = graph.outputs();
  for (const Node* node : graph.body().nodes) {
    const bool follows = std::ranges::all_of(node->inputs, [&](Value input) { return is_fixed[input.id()]; });
    if (follows && !stands_alone(*node) && node->types.size() == 1 && sizes_in(*node).is_constant()) {
      fixed.nodes.push_back(node);
      is_fixed[node->result().id()] = true;
    } else {
      collect_reads(*node, wanted);
    }
  }
  for (Value value : wanted) {
    if (!is_fixed[value.id()]) continue;
    while (is_free(value.node()) && !value.node().inputs.empty()) value = value.node().inputs[0];
    if (is_free(value.node()) || computed_.contains(value.id())) continue;
    computed_[value.id()];
    fixed.outputs.push_back(value);
  }
  Workspace workspace;
  const Tensors results = make_plan(fixed, {}, {}, {[](Value value) { return constant_of(value); }, nullptr, nullptr})
                              .run({}, workspace, nullptr);
  for (size_t i = 0; i < results.size(); ++i) computed_[fixed.outputs[i].id()] = results[i];
}

const Tensor* Constants::find(Value value) const {
  const auto found = computed_.find(value.id());
  return found != computed_.end() ? &found->second : constant_of(value);
}

std::unordered_map<const Region*, std::vector<Stage>> divide_into_stages(const Graph& graph, const Constants& constants,
                                                                         const CacheNodes& caches,
                                                                         bool leases_weights) {
  std::unordered_map<const Region*, std::vector<Stage>> stages;
  stages[&graph.body()] = stages_of(graph.body(), constants, caches, true, leases_weights);
  for_each_node(graph.body(), [&](const Node& node) {
    for (const Region* region : node.regions) stages[region] = stages_of(*region, constants, caches, false, false);
  });
  return stages;
}

}  // namespace transom
