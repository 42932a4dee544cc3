#include "runtime/executor.h"

#include <algorithm>

#include "ir/ops/control.h"
#include "ir/ops/quantize.h"
#include "reference/evaluate.h"
#include "reference/kernels/dispatch.h"
#include "runtime/draws.h"
#include "runtime/stages.h"
#include "shape/condition_words.h"
#include "support/process_lock.h"
#include "support/text.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"
#include "transforms/activations.h"
#include "transforms/legalize.h"
#include "transforms/resize.h"

namespace transom {
namespace {

Support runtime_support(const Node& node, Use use) {
  if (is_quantizer(node.op) && use == Use::once) return Support::no("verification computes it as it is defined");
  if (has_kernel(node) || has_only_fast_kernel(node) || !node.regions.empty()) return Support::yes();
  if (node.op.as<Random>() != nullptr || node.op.as<CachedAttention>() != nullptr) return Support::yes();
  // A composite in half precision rounds once, as a single kernel would.
  const DType dtype = node.types[0].dtype;
  return is_float(dtype) && kernels::compute_dtype(dtype) != dtype ? Support::via(DType::f32)
                                                                   : Support::no("it has no kernel");
}

/// Nothing if the graph has no part with one.
std::optional<Graph> with_faster_forms(const Graph& graph) {
  std::optional<Graph> activated = with_whole_activations(graph);
  std::optional<Graph> decoder = with_cached_attention(activated ? *activated : graph);
  return decoder ? std::move(decoder) : std::move(activated);
}

/// Leased weights are read or computed again in each run. A model is spared that while it fits in half a gigabyte.
bool has_many_weights(const Graph& graph) {
  constexpr int64_t kMostResident = int64_t{1} << 27;
  int64_t count = 0;
  for (const Node* node : graph.body().nodes) {
    if (const Tensor* weight = constant_of(node->result())) count += weight->size();
  }
  return count > kMostResident;
}

/// The plans of one partition for the sizes that it met last.
class RecentPlans {
 public:
  std::shared_ptr<const Plan> find(const Ints& sizes) {
    const auto lock = lock_process();
    const auto found = std::ranges::find(plans_, sizes, &Entry::first);
    if (found == plans_.end()) return nullptr;
    std::rotate(plans_.begin(), found, found + 1);
    return plans_[0].second;
  }

  void add(Ints sizes, std::shared_ptr<const Plan> plan) {
    constexpr size_t kMostPlans = 8;
    Entry oldest;  // is freed after the lock is released
    const auto lock = lock_process();
    plans_.emplace(plans_.begin(), std::move(sizes), std::move(plan));
    if (plans_.size() <= kMostPlans) return;
    oldest = std::move(plans_.back());
    plans_.pop_back();
  }

 private:
  using Entry = std::pair<Ints, std::shared_ptr<const Plan>>;
  std::vector<Entry> plans_;
};

using PlansByStage = std::unordered_map<const Stage*, RecentPlans>;

}  // namespace

struct Executor::State {
  Constants constants;
  std::unordered_map<const Region*, std::vector<Stage>> stages;
  std::optional<int64_t> most_iterations;
  // The rest is for `Use::repeatedly`.
  std::unordered_map<const Node*, DrawSeries> draws;
  CacheNodes caches;
  std::optional<WeightCache> weights;
  PlansByStage plans;
  Workspaces workspaces;
};

class Executor::Run {
 public:
  Run(const Executor& executor, const Observer* observer, Profile* profile, bool skims = false)
      : executor_(executor),
        state_(*executor.state_),
        observer_(observer),
        profile_(profile),
        skims_(skims),
        values_(executor.graph_.value_count()) {}

  Tensors run(const Tensors& inputs, std::span<const std::byte* const> given_up = {}) {
    given_up_ = given_up;
    const Values& parameters = executor_.graph_.inputs();
    check(inputs.size() == parameters.size(), "the model takes {} inputs, not {}", parameters.size(), inputs.size());
    const std::vector<std::string>& names = executor_.input_names_;
    Bindings sizes;
    for (size_t i = 0; i < inputs.size(); ++i)
      match_input(i < names.size() ? names[i] : std::to_string(i), parameters[i].type(), inputs[i], sizes);
    workspace_ = state_.workspaces.take();
    Tensors outputs = run(executor_.graph_.body(), inputs, sizes);
    if (state_.weights) state_.workspaces.give_back(std::move(workspace_));
    overwrites_.keep();
    return outputs;
  }

 private:
  Tensors run(const Region& region, const Tensors& arguments, Bindings sizes) {
    check_guards(region, sizes);
    keep(region.parameters, arguments);
    for (const Stage& stage : state_.stages.at(&region)) {
      if (const Node* node = stage.node) {
        keep(node->results(), with_context([&] { return node->describe(); }, [&] { return run(*node, sizes); }));
        if (node->op.definition().defines_sizes) check_guards(region, sizes);
        if (observer_ != nullptr) {
          for (const Value result : node->results()) (*observer_)(result, *values_[result.id()]);
        }
      } else {
        const Tensors inputs = tensors_of(stage.partition.inputs);
        keep(stage.partition.outputs, stage.leases_weights
                                          ? run_with_leases(stage.partition, inputs, sizes)
                                          : plan_for(stage, inputs, sizes)->run(inputs, *workspace_, profile_));
      }
      for (const Value value : stage.spent) values_[value.id()].reset();
    }
    return tensors_of(region.results);
  }

  Tensors run_with_leases(const Partition& partition, const Tensors& inputs, const Bindings& sizes) {
    std::unordered_map<const Tensor*, Tensor> leases;
    const auto leased = [&](Value value) -> const Tensor* {
      const Tensor* weight = state_.constants.find(value);
      if (weight == nullptr) return nullptr;
      const auto [entry, is_new] = leases.try_emplace(weight);
      if (is_new) entry->second = lease(*weight);
      return &entry->second;
    };
    return make_plan(partition, inputs, sizes, {leased, nullptr, observer_, skims_}).run(inputs, *workspace_, profile_);
  }

  std::shared_ptr<const Plan> plan_for(const Stage& stage, const Tensors& inputs, const Bindings& sizes) {
    Ints key = sizes.evaluate(stage.symbols);
    for (const Tensor& input : inputs) key.insert(key.end(), input.shape().begin(), input.shape().end());
    RecentPlans& recent = state_.weights && observer_ == nullptr ? state_.plans.at(&stage) : own_plans_[&stage];
    std::shared_ptr<const Plan> plan = recent.find(key);
    if (plan != nullptr) return plan;
    const auto constant = [&](Value value) { return state_.constants.find(value); };
    plan = std::make_shared<const Plan>(make_plan(
        stage.partition, inputs, sizes, {constant, state_.weights ? &*state_.weights : nullptr, observer_, skims_}));
    recent.add(std::move(key), plan);
    return plan;
  }

  Tensors run(const Node& node, Bindings& sizes) {
    Tensors tensors = tensors_of(node.inputs);
    if (const auto* random = node.op.as<Random>()) return {draw(node, *random, sizes.evaluate(random->shape))};
    if (state_.caches.has(node)) return {run_on_cache(node, tensors, sizes)};
    if (node.regions.empty()) return evaluate(node, tensors, sizes);
    if (node.op.as<If>() != nullptr)
      return matched(node, run(*node.regions[to_ints(tensors[0])[0] != 0 ? 0 : 1], {}, sizes), sizes);
    while (true) {
      Bindings inside = sizes;
      tensors = matched(node, std::move(tensors), inside);
      if (to_ints(run(*node.regions[0], tensors, inside)[0])[0] == 0) return matched(node, std::move(tensors), sizes);
      if (state_.most_iterations && ++iterations_ > *state_.most_iterations)
        fail("it has not ended after {} iterations", *state_.most_iterations);
      tensors = run(*node.regions[1], tensors, std::move(inside));
    }
  }

  Tensor run_on_cache(const Node& node, const Tensors& operands, const Bindings& sizes) {
    const Stopwatch stopwatch(
        profile_, node.op.as<CachedAttention>() != nullptr ? "attention on a cache" : "cache update", &node);
    const bool is_in_place = state_.caches.may_overwrite(node) && std::ranges::count(given_up_, operands[0].data()) > 0;
    return run_cache_node(node, operands, sizes, *workspace_, is_in_place ? &overwrites_ : nullptr);
  }

  Tensor draw(const Node& node, const Random& op, const Ints& shape) {
    constexpr int64_t kMostPinnedDraws = 1 << 14;
    if (state_.weights) return state_.draws.at(&node).next(shape);
    check(++draws_ <= kMostPinnedDraws,
          "a loop waits for other random numbers, and verification gives the same ones each time");
    return pinned_draws(op.distribution, shape);
  }

  /// Checks a region's results against the node's types, which binds any new symbols in those.
  static Tensors matched(const Node& node, Tensors results, Bindings& sizes) {
    for (size_t i = 0; i < results.size(); ++i) {
      for (int axis = 0; axis < results[i].rank(); ++axis)
        sizes.match(node.types[i].shape[axis], results[i].shape()[axis]);
    }
    return results;
  }

  void keep(const Values& values, Tensors tensors) {
    for (size_t i = 0; i < tensors.size(); ++i) values_[values[i].id()] = std::move(tensors[i]);
  }

  Tensors tensors_of(const Values& values) const {
    Tensors tensors;
    tensors.reserve(values.size());
    for (const Value value : values) {
      const Tensor* constant = state_.constants.find(value);
      tensors.push_back(constant != nullptr ? *constant : values_[value.id()].value());
    }
    return tensors;
  }

  const Executor& executor_;
  State& state_;
  const Observer* observer_;
  Profile* profile_;
  bool skims_;
  std::vector<std::optional<Tensor>> values_;
  std::unique_ptr<Workspace> workspace_;
  PlansByStage own_plans_;
  std::span<const std::byte* const> given_up_;
  Overwrites overwrites_;
  int64_t iterations_ = 0;
  int64_t draws_ = 0;
};

Executor::Executor(const Graph& graph, std::vector<std::string> input_names, Use use)
    : input_names_(std::move(input_names)), state_(std::make_unique<State>()) {
  const Target target{.name = "The runtime",
                      .supports = [use](const Node& node) { return runtime_support(node, use); },
                      .has_complex = true,
                      .simplifies = false};
  const std::optional<Graph> faster = use == Use::repeatedly ? with_faster_forms(graph) : std::nullopt;
  graph_ = legalize(faster ? *faster : graph, target);
  expect_legal(graph_, target);
  if (use == Use::repeatedly) {
    state_->weights.emplace();
    state_->caches = CacheNodes(graph_);
    state_->constants.precompute(graph_);
    for_each_node(graph_.body(), [&](const Node& node) {
      if (const auto* random = node.op.as<Random>()) state_->draws.try_emplace(&node, *random);
    });
  }
  state_->stages =
      divide_into_stages(graph_, state_->constants, state_->caches, use == Use::once && has_many_weights(graph_));
  for (const auto& [region, stages] : state_->stages) {
    for (const Stage& stage : stages) state_->plans[&stage];
  }
}

Executor::Executor(Executor&&) noexcept = default;
Executor& Executor::operator=(Executor&&) noexcept = default;
Executor::~Executor() = default;

void Executor::limit_iterations(int64_t most) { state_->most_iterations = most; }

Tensors Executor::run(const Tensors& inputs) const { return Run(*this, nullptr, nullptr).run(inputs); }

Tensors Executor::run_in_place(const Tensors& inputs, std::span<const std::byte* const> given_up) const {
  return Run(*this, nullptr, nullptr).run(inputs, given_up);
}

Tensors Executor::run(const Tensors& inputs, Observer observe) const {
  return Run(*this, &observe, nullptr).run(inputs);
}

Tensors Executor::skim(const Tensors& inputs, Observer observe) const {
  return Run(*this, &observe, nullptr, true).run(inputs);
}

Profile Executor::profile(const Tensors& inputs) const {
  Profile profile;
  Run(*this, nullptr, &profile).run(inputs);
  return profile;
}

void match_input(const std::string& name, const Type& type, const Tensor& input, Bindings& sizes) {
  const auto place = [&] { return fmt::format("input \"{}\" must be {}, but is {}", name, type, Type::of(input)); };
  if (input.dtype() != type.dtype || input.rank() != type.rank()) fail("{}", place());
  for (int axis = 0; axis < type.rank(); ++axis)
    with_context(place, [&] { sizes.match(type.shape[axis], input.shape()[axis]); });
}

void check_guards(const Region& region, const Bindings& sizes) {
  for (const Condition& guard : region.guards) {
    if (sizes.evaluate(guard) != Truth::no) continue;
    const std::vector<Dim> symbols = guard.difference().symbols();
    for (const Node* node : region.nodes) {
      const Shape defined = node->op.definition().defines_sizes ? symbols_defined_by(*node) : Shape();
      const auto found = std::ranges::find_first_of(defined, symbols);
      if (found != defined.end()) {
        fail("the inputs break a condition of the model: {}, but {}, where {} comes from {}", in_words(guard),
             sizes.describe(symbols), *found, node->describe());
      }
    }
    fail("{}, but {}", in_words(guard), sizes.describe(symbols));
  }
}

}  // namespace transom
