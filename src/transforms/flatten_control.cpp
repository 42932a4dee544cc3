// If-conversion and loop unrolling.
//
// A branch becomes both its sides and a `select`, if neither side can fail and both give the same types.
//
// A loop is unrolled if a bound on its iterations follows from constants and the ranges of sizes. To find that, its
// test is evaluated in three-valued logic, on those carried values that stay constants, such as a counter. Where the
// test is known to hold, an iteration is a copy of the body. Where only run time knows, the body may not run on the
// values at which the loop stopped, since its indices could be out of range there. So it runs again on the last values
// on which it really ran, and gives the same results again.

#include "transforms/flatten_control.h"

#include <algorithm>

#include "reference/evaluate.h"
#include "tensor/cast.h"
#include "transforms/resize.h"
#include "transforms/rewrite.h"
#include "transforms/simplify.h"
#include "transforms/specialize.h"

namespace transom {
namespace {

/// All of a graph's loops may add so many ops.
constexpr int64_t kMostUnrolledNodes = 50'000;
constexpr int64_t kMostIterations = 1024;
/// These run whether they are needed or not.
constexpr int64_t kMostUncertainIterations = 256;

bool can_fail(const Node& node) {
  if (!node.regions.empty() || node.op.definition().defines_sizes) return true;
  for (size_t i = 0; !is_elementwise(node.op) && i < node.inputs.size(); ++i) {
    if (!is_data_operand(node.op, i) && constant_of(node.inputs[i]) == nullptr) return true;
  }
  const auto* binary = node.op.as<Binary>();
  const bool divides = binary != nullptr && (binary->fn == BinaryFn::floor_div || binary->fn == BinaryFn::mod ||
                                             binary->fn == BinaryFn::fmod);
  if (divides && is_integer(node.types[0].dtype) && scalar_of(node.inputs[1]).value_or(0) == 0) return true;
  // Whatever the op needs of its sizes may only hold on its own side.
  Builder scratch;
  Values operands;
  for (const Value input : node.inputs) operands.push_back(scratch.input(input.type()));
  scratch.build_node(node.op, operands);
  return !std::move(scratch).finish({}).body().guards.empty();
}

std::optional<Values> as_selection(Builder& b, const Node& branch) {
  const auto can_any_fail = [](const Region* side) {
    return std::ranges::any_of(side->nodes, [](const Node* node) { return can_fail(*node); });
  };
  if (!std::ranges::equal(branch.regions[0]->results, branch.regions[1]->results, {}, &Value::type, &Value::type) ||
      std::ranges::any_of(branch.regions, can_any_fail))
    return std::nullopt;
  // A side's guards are left out: a writer has made ops of those that nothing else checks, and such ops can fail.
  Resizer copier(b, [](const Dim& size) { return size; });
  for (const Region* side : branch.regions) {
    for (const Node* node : side->nodes) copier.copy(*node);
  }
  b.set_location(branch.location);
  Values results = copier.copies_of(branch.regions[0]->results);
  const Values others = copier.copies_of(branch.regions[1]->results);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i] != others[i]) results[i] = b.select(branch.inputs[0], results[i], others[i]);
  }
  return results;
}

/// A guard's check is a 1 that is reshaped in a way that fails unless the guard holds, and then made a scalar again.
bool is_passed_check(Value x) {
  const auto keeps_a_lone_element = [](const Op& op) { return op.as<Reshape>() || op.as<Reduce>() || op.as<Cast>(); };
  while (keeps_a_lone_element(x.node().op)) x = x.node().inputs[0];
  return x.shape().product() == 1 && scalar_of(x) == 1;
}

using Known = std::vector<std::optional<Tensor>>;

/// The values of a region that follow from some of its arguments.
class PartialEvaluation {
 public:
  PartialEvaluation(const Region& region, const Known& arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) known_[region.parameters[i].id()] = arguments[i];
    for (const Node* node : region.nodes) {
      if (node->op.as<Item>() != nullptr) items_.push_back(node);
    }
  }

  std::optional<Tensor> operator()(Value x) {
    if (const auto found = known_.find(x.id()); found != known_.end()) return found->second;
    return known_[x.id()] = compute(x);
  }

 private:
  static bool is_small(const Type& type) { return type.shape.product() == 1 && !is_inexact(type.dtype); }

  /// The symbol's value, if an `item` gives it one that is known.
  Dim resolved(const Dim& symbol) {
    const auto item = std::ranges::find(items_, symbol, [](const Node* node) { return node->op.as<Item>()->size; });
    const std::optional<Tensor> value = item == items_.end() ? std::nullopt : (*this)((*item)->inputs[0]);
    return value ? Dim(to_ints(*value)[0]) : symbol;
  }

  std::optional<Range> range_as_size(Value x) {
    const std::optional<Shape> sizes = sizes_of(x);
    if (!sizes || sizes->size() != 1) return std::nullopt;
    return substitute(sizes->front(), [&](const Dim& symbol) { return resolved(symbol); }).range();
  }

  std::optional<Range> range_of(Value x) {
    if (const std::optional<Tensor> value = (*this)(x)) return Range{to_ints(*value)[0], to_ints(*value)[0]};
    return range_as_size(x);
  }

  /// For an op whose result may be known although an operand is not.
  std::optional<bool> decided(const Node& node) {
    if (node.types[0].dtype != DType::boolean || node.inputs.size() != 2 || !is_small(node.inputs[0].type()))
      return std::nullopt;
    const std::optional<Range> left = range_of(node.inputs[0]);
    const std::optional<Range> right = range_of(node.inputs[1]);
    if (node.op == Binary{BinaryFn::bit_and} && (left == Range{0, 0} || right == Range{0, 0})) return false;
    if (node.op != Binary{BinaryFn::less} || !left || !right) return std::nullopt;
    if (left->highest < right->lowest) return true;
    return left->lowest >= right->highest ? std::optional(false) : std::nullopt;
  }

  std::optional<Tensor> compute(Value x) {
    const Node& node = x.node();
    if (is_small(x.type()) && is_passed_check(x)) return integer_tensor(x.dtype(), x.shape().values(), {1});
    if (!is_small(x.type())) return std::nullopt;
    if (const Tensor* constant = constant_of(x)) return *constant;
    if (const std::optional<Range> range = range_as_size(x); range && range->lowest == range->highest)
      return integer_tensor(x.dtype(), x.shape().values(), {range->lowest});
    if (node.inputs.empty() || node.op.definition().defines_sizes || !has_kernel(node) ||
        !node.op.sizes().is_constant())
      return std::nullopt;
    if (const std::optional<bool> truth = decided(node))
      return integer_tensor(DType::boolean, x.shape().values(), {*truth ? 1 : 0});
    Tensors operands;
    for (const Value input : node.inputs) {
      const std::optional<Tensor> value = (*this)(input);
      if (!value) return std::nullopt;
      operands.push_back(*value);
    }
    Bindings none;
    return evaluate(node, operands, none)[0];
  }

  std::unordered_map<size_t, std::optional<Tensor>> known_;
  std::vector<const Node*> items_;
};

struct Iterations {
  /// The first ones, which always run.
  int64_t certain = 0;
  int64_t most = 0;
};

std::optional<Iterations> count_iterations(const Node& loop) {
  const Region& test = *loop.regions[0];
  const Region& step = *loop.regions[1];
  Known carried;
  for (const Value initial : loop.inputs) carried.push_back(PartialEvaluation({}, {})(initial));
  for (Iterations count; count.most <= kMostIterations && count.most - count.certain <= kMostUncertainIterations;
       ++count.most) {
    const std::optional<Tensor> goes_on = PartialEvaluation(test, carried)(test.results[0]);
    if (goes_on && to_ints(*goes_on)[0] == 0) return count;
    if (goes_on && count.certain == count.most) ++count.certain;
    if (count.certain == 0) break;
    PartialEvaluation next(step, carried);
    std::ranges::transform(step.results, carried.begin(), std::ref(next));
  }
  return std::nullopt;
}

Values unrolled(Builder& b, const Node& loop, const Iterations& count) {
  Values before;
  Values after = loop.inputs;
  for (int64_t i = 0; i < count.most; ++i) {
    const Value goes_on = i < count.certain ? Value() : inline_specialized(b, *loop.regions[0], after)[0];
    before.resize(after.size());
    for (size_t k = 0; k < after.size(); ++k)
      before[k] = !goes_on || before[k] == after[k] ? after[k] : b.select(goes_on, after[k], before[k]);
    after = inline_specialized(b, *loop.regions[1], before);
    for (size_t k = 0; k < after.size(); ++k) after[k] = b.reshape(after[k], loop.types[k].shape);
  }
  return after;
}

int64_t node_count(const Node& loop) {
  int64_t count = 0;
  for (const Region* region : loop.regions) for_each_node(*region, [&](const Node&) { ++count; });
  return count;
}

}  // namespace

std::optional<Graph> flatten_control(const Graph& graph) {
  if (!any_node(graph, [](const Node& node) { return !node.regions.empty(); })) return std::nullopt;
  int64_t budget = kMostUnrolledNodes;
  return rebuild(graph, [&](Builder& b, const Node& node) -> std::optional<Values> {
    if (node.regions.empty()) return simplify_node(b, node);
    if (node.op.as<If>() != nullptr) return as_selection(b, node);
    if (!node.op.as<While>()->varying.empty()) return std::nullopt;
    const std::optional<Iterations> count = count_iterations(node);
    if (!count || count->most * node_count(node) > budget) return std::nullopt;
    budget -= count->most * node_count(node);
    return unrolled(b, node, *count);
  });
}

}  // namespace transom
