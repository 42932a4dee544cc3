#include "runtime/executor.h"

#include <unordered_set>

#include "base/cast.h"
#include "base/text.h"
#include "eval/evaluate.h"
#include "kernels/dispatch.h"
#include "ops/control.h"
#include "passes/legalize.h"

namespace transom {
namespace {

Support runtime_support(const Node& node) {
  if (has_kernel(node) || !node.regions.empty()) return Support::yes();
  // A composite in half precision rounds once, as a single kernel would.
  const DType dtype = node.types[0].dtype;
  return is_float(dtype) && kernels::compute_dtype(dtype) != dtype ? Support::via(DType::f32)
                                                                   : Support::no("it has no kernel");
}

void collect_reads(const Node& node, Values& reads) {
  reads.insert(reads.end(), node.inputs.begin(), node.inputs.end());
  for (const Region* region : node.regions) {
    for (const Node* inner : region->nodes) collect_reads(*inner, reads);
    reads.insert(reads.end(), region->results.begin(), region->results.end());
  }
}

}  // namespace

class Executor::Run {
 public:
  Run(const Executor& executor, Observer observe)
      : executor_(executor), observe_(observe), values_(executor.graph_.value_count()) {}

  Tensors run(const Region& region, const Tensors& arguments, Bindings sizes) {
    check_guards(region, sizes);
    for (size_t i = 0; i < arguments.size(); ++i) values_[region.parameters[i].id()] = arguments[i];
    for (const Node* node : region.nodes) {
      const Tensors results = with_context([&] { return node->describe(); }, [&] { return run(*node, sizes); });
      if (node->op.definition().defines_sizes) check_guards(region, sizes);
      for (int i = 0; i < std::ssize(results); ++i) {
        values_[node->result(i).id()] = results[i];
        observe_(node->result(i), results[i]);
      }
      if (const auto done = executor_.releases_.find(node); done != executor_.releases_.end()) {
        for (const size_t id : done->second) values_[id] = {};
      }
    }
    return tensors_of(region.results);
  }

 private:
  Tensors run(const Node& node, Bindings& sizes) {
    Tensors tensors = tensors_of(node.inputs);
    if (node.regions.empty()) return evaluate(node, tensors, sizes);
    if (node.op.as<If>() != nullptr)
      return matched(node, run(*node.regions[to_ints(tensors[0])[0] != 0 ? 0 : 1], {}, sizes), sizes);
    while (to_ints(run(*node.regions[0], tensors, sizes)[0])[0] != 0) {
      tensors = matched(node, run(*node.regions[1], tensors, sizes), sizes);
    }
    return tensors;
  }

  /// Checks a region's results against the node's types, which binds any new symbols in those.
  static Tensors matched(const Node& node, Tensors results, Bindings& sizes) {
    for (size_t i = 0; i < results.size(); ++i) {
      for (int axis = 0; axis < results[i].rank(); ++axis)
        sizes.match(node.types[i].shape[axis], results[i].shape()[axis]);
    }
    return results;
  }

  Tensors tensors_of(const Values& values) const {
    Tensors tensors;
    tensors.reserve(values.size());
    for (const Value value : values) tensors.push_back(values_[value.id()]);
    return tensors;
  }

  const Executor& executor_;
  Observer observe_;
  Tensors values_;
};

Executor::Executor(const Graph& graph, std::vector<std::string> input_names) : input_names_(std::move(input_names)) {
  const Target target{.name = "The runtime", .supports = runtime_support, .has_complex = true, .simplifies = false};
  graph_ = legalize(graph, target);
  expect_legal(graph_, target);

  // Only the top level releases: a value in a loop may be read again by the next step.
  std::unordered_set<size_t> needed_later;
  for (const Value output : graph_.outputs()) needed_later.insert(output.id());
  const std::vector<const Node*>& nodes = graph_.body().nodes;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    Values reads;
    collect_reads(**node, reads);
    for (const Value value : reads) {
      if (needed_later.insert(value.id()).second) releases_[*node].push_back(value.id());
    }
  }
}

Tensors Executor::run(const Tensors& inputs) const {
  return run(inputs, [](Value, const Tensor&) {});
}

Tensors Executor::run(const Tensors& inputs, Observer observe) const {
  check(inputs.size() == graph_.inputs().size(), "the model takes {} inputs, not {}", graph_.inputs().size(),
        inputs.size());
  Bindings sizes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    match_input(i < input_names_.size() ? input_names_[i] : std::to_string(i), graph_.inputs()[i].type(), inputs[i],
                sizes);
  }
  return Run(*this, observe).run(graph_.body(), inputs, sizes);
}

void match_input(const std::string& name, const Type& type, const Tensor& input, Bindings& sizes) {
  const auto place = [&] { return fmt::format("input \"{}\" must be {}, but is {}", name, type, Type::of(input)); };
  if (input.dtype() != type.dtype || input.rank() != type.rank()) fail("{}", place());
  for (int axis = 0; axis < type.rank(); ++axis)
    with_context(place, [&] { sizes.match(type.shape[axis], input.shape()[axis]); });
}

void check_guards(const Region& region, const Bindings& sizes) {
  for (const Condition& guard : region.guards) {
    if (sizes.evaluate(guard) == Truth::no)
      fail("the model needs {}, but {}", guard, sizes.describe(guard.difference().symbols()));
  }
}

}  // namespace transom
