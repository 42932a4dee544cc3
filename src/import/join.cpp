// Joins two whole graphs with a branch that is as small as can be proved.
//
// One path leads and the other follows. If the leader computes the follower's outputs also at the follower's sizes, it
// is the result, and there is no branch. Otherwise the nodes fall into three parts:
//
//     before   what both compute alike (see `Alignment`), with all weights, which are so stored once
//     inside   what is left of each path, in a region of the `if`
//     after    pairs of nodes with the same op, found by walking back from the outputs (anti-unification)
//
// So tanh(x * c) and tanh(x) become tanh(if test then x * c else x).

#include "import/join.h"

#include <algorithm>
#include <map>

#include "import/alignment.h"
#include "ir/ops/training.h"
#include "transforms/rewrite.h"
#include "transforms/size_conditions.h"

namespace transom {
namespace {

struct Path {
  const Graph* graph;
  bool is_when_true;
  /// What its test says of the sizes, if it is a test of sizes.
  std::optional<Condition> taken;
  /// That, and the facts around the branch.
  Conditions facts;
};

bool mentions_only(const Dim& size, const Shape& symbols) {
  return std::ranges::all_of(size.symbols(),
                             [&](const Dim& symbol) { return std::ranges::count(symbols, symbol) > 0; });
}

Conditions joined(Conditions first, const Conditions& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// A set of a graph's top-level nodes that holds all that its members need.
class Closure {
 public:
  explicit Closure(const Graph& graph) : top_level_(graph.body().nodes.begin(), graph.body().nodes.end()) {
    for (const Node* node : graph.body().nodes) {
      for (const Dim& symbol : symbols_defined_by(*node)) definers_.emplace(symbol, node);
    }
  }

  bool contains(const Node& node) const { return members_.contains(&node); }
  size_t size() const { return members_.size(); }

  /// A node for which `is_given` holds is not added, and neither is what only it needs.
  void add(const Node& root, FunctionRef<bool(const Node&)> is_given) {
    std::vector<const Node*> pending{&root};
    const auto add_needs = [&](const Node& node) {
      for (const Value input : node.inputs) pending.push_back(&input.node());
      for (const Region* region : node.regions) {
        for (const Value result : region->results) pending.push_back(&result.node());
      }
      for (const Dim& size : definers_.empty() ? Shape() : node.op.sizes()) {
        for (const Dim& symbol : size.symbols()) {
          if (definers_.contains(symbol)) pending.push_back(definers_.at(symbol));
        }
      }
    };
    while (!pending.empty()) {
      const Node* node = pending.back();
      pending.pop_back();
      if (!top_level_.contains(node) || is_given(*node) || !members_.insert(node).second) continue;
      add_needs(*node);
      for (const Region* region : node->regions) for_each_node(*region, add_needs);
    }
  }
  void add(const Node& root) {
    add(root, [](const Node&) { return false; });
  }

 private:
  std::unordered_set<const Node*> top_level_;
  std::unordered_map<Dim, const Node*, MemberHash> definers_;
  std::unordered_set<const Node*> members_;
};

bool is_weight(const Node& node) { return node.op.as<Constant>() != nullptr || node.op.as<Variable>() != nullptr; }

/// For each value, whether it follows from weights and sizes alone.
std::vector<bool> find_inputless(const Graph& graph) {
  std::vector<bool> inputless(graph.value_count());
  for (const Node* node : graph.body().nodes) {
    const bool follows =
        node->regions.empty() && std::ranges::all_of(node->inputs, [&](Value input) { return inputless[input.id()]; });
    for (const Value result : node->results()) inputless[result.id()] = follows;
  }
  return inputless;
}

class Joiner {
 public:
  Joiner(Path leader, Path follower, size_t test_count)
      : leader_(std::move(leader)),
        follower_(std::move(follower)),
        alignment_(*leader_.graph, *follower_.graph, follower_.facts),
        output_count_(leader_.graph->outputs().size() - test_count),
        before_(*leader_.graph),
        leader_inside_(*leader_.graph),
        follower_inside_(*follower_.graph),
        leader_inputless_(find_inputless(*leader_.graph)),
        follower_inputless_(find_inputless(*follower_.graph)),
        leader_copier_(b_, [](const Dim& size) { return size; }),
        follower_copier_(b_, [this](const Dim& size) { return alignment_.renamed(size); }) {
    for (const Condition& guard : follower_.graph->body().guards)
      follower_guards_.emplace_back(alignment_.renamed(guard.difference()), guard.relation());
  }

  /// The leader, if it serves for both paths.
  std::optional<Graph> without_branch() {
    for (size_t i = 0; i < output_count_; ++i) {
      if (!alignment_.are_equal(leader_.graph->outputs()[i], follower_.graph->outputs()[i])) return std::nullopt;
    }
    const Conditions where_following = joined(follower_.facts, follower_guards_);
    if (!std::ranges::all_of(leader_guards(), [&](const Condition& guard) { return implies(where_following, guard); }))
      return std::nullopt;
    Conditions further;
    for (const Condition& guard : follower_guards_) {
      if (implies(joined(follower_.facts, leader_guards()), guard)) continue;
      if (!leader_.taken || !mentions_only(guard.difference(), input_symbols(*leader_.graph))) return std::nullopt;
      further.push_back(either(*leader_.taken, guard));
    }
    Builder b;
    Values outputs = inline_graph(b, *leader_.graph, copy_inputs(b, *leader_.graph));
    for (const Condition& guard : further) b.require(guard, kGuardsAreMet);
    outputs.pop_back();
    return std::move(b).finish(std::move(outputs));
  }

  Graph with_branch() && {
    find_what_comes_before();
    size_t inside_count = 0;
    do {
      inside_count = leader_inside_.size() + follower_inside_.size();
      find_what_comes_after();
    } while (inside_count != leader_inside_.size() + follower_inside_.size());

    build_before();
    build_branch();
    build_after();
    Values outputs;
    const Values& wanted = leader_.graph->outputs();
    for (size_t i = 0; i + 1 < wanted.size(); ++i)
      outputs.push_back(i < output_count_ ? merged({wanted[i], follower_.graph->outputs()[i]})
                                          : leader_copier_.find_copy(wanted[i]));
    return std::move(b_).finish(std::move(outputs));
  }

 private:
  static constexpr std::string_view kGuardsAreMet = "the model's guards are met";

  /// A value of the leader and one of the follower that stand in the same place.
  struct Pair {
    Value lead;
    Value follow;

    bool operator<(const Pair& other) const {
      return std::pair(lead.id(), follow.id()) < std::pair(other.lead.id(), other.follow.id());
    }
  };

  const Conditions& leader_guards() const { return leader_.graph->body().guards; }

  /// Whether the follower can take all of this node's results from the leader.
  bool is_shared(const Node& node) const {
    return !is_weight(node) && std::ranges::all_of(node.results(), [&](Value result) {
      return static_cast<bool>(alignment_.counterpart(result));
    });
  }

  void find_what_comes_before() {
    for (const Node* node : leader_.graph->body().nodes) {
      if (is_weight(*node)) before_.add(*node);
    }
    for (const Node* node : follower_.graph->body().nodes) {
      for (const Value result : is_shared(*node) ? node->results() : Values())
        before_.add(alignment_.counterpart(result).node());
    }
    for (const Value test : std::span(leader_.graph->outputs()).subspan(output_count_)) before_.add(test.node());
  }

  /// Walks back from the outputs until the paths differ. A node that the branch needs cannot come after it, so this is
  /// repeated until the branch stops growing.
  void find_what_comes_after() {
    after_.clear();
    results_.clear();
    std::vector<Pair> pending;
    pending.reserve(output_count_);
    for (size_t i = 0; i < output_count_; ++i)
      pending.push_back({leader_.graph->outputs()[i], follower_.graph->outputs()[i]});
    while (!pending.empty()) {
      const Pair pair = pending.back();
      pending.pop_back();
      if (alignment_.are_equal(pair.lead, pair.follow)) {
        before_.add(pair.lead.node());
      } else if (!can_come_after(pair)) {
        results_.emplace(pair, Value());
      } else if (after_.emplace(pair, Value()).second) {
        for (size_t i = 0; i < pair.lead.node().inputs.size(); ++i) pending.push_back(operands(pair, i));
      }
    }

    const auto comes_before = [&](const Node& node) { return before_.contains(node); };
    const auto is_given = [&](const Node& node) { return is_weight(node) || is_shared(node); };
    for (const auto& entry : results_) {
      leader_inside_.add(entry.first.lead.node(), comes_before);
      follower_inside_.add(entry.first.follow.node(), is_given);
    }
    // A guard may need a size from data that no output needs.
    for (const Node* node : leader_.graph->body().nodes) {
      if (node->op.definition().defines_sizes) leader_inside_.add(*node, comes_before);
    }
    for (const Node* node : follower_.graph->body().nodes) {
      if (node->op.definition().defines_sizes) follower_inside_.add(*node, is_given);
    }
  }

  static Pair operands(const Pair& pair, size_t index) {
    return {pair.lead.node().inputs[index], pair.follow.node().inputs[index]};
  }

  bool can_come_after(const Pair& pair) const {
    const Node& lead = pair.lead.node();
    const Node& follow = pair.follow.node();
    if (lead.inputs.empty() || lead.inputs.size() != follow.inputs.size() || !lead.regions.empty() ||
        lead.op.definition().defines_sizes || before_.contains(lead) || leader_inside_.contains(lead) ||
        follower_inside_.contains(follow) || is_shared(follow))
      return false;
    if (pair.lead.id() - lead.first_value_id != pair.follow.id() - follow.first_value_id ||
        !alignment_.are_equal(lead.op, follow.op))
      return false;
    const auto same_size = [&](const Dim& a, const Dim& b) { return alignment_.are_equal(a, b); };
    return std::ranges::equal(lead.inputs, follow.inputs, [&](Value a, Value b) {
      // A weight must not become a branch's result, because targets need it as a constant.
      const bool may_differ = !leader_inputless_[a.id()] && !follower_inputless_[b.id()];
      return alignment_.are_equal(a, b) ||
             (may_differ && a.dtype() == b.dtype() && std::ranges::equal(a.shape(), b.shape(), same_size));
    });
  }

  void build_before() {
    const Values inputs = copy_inputs(b_, *leader_.graph);
    for (size_t i = 0; i < inputs.size(); ++i) {
      leader_copier_.set_copy(leader_.graph->inputs()[i], inputs[i]);
      follower_copier_.set_copy(follower_.graph->inputs()[i], inputs[i]);
    }
    known_symbols_ = input_symbols(*leader_.graph);
    for (const Node* node : leader_.graph->body().nodes) {
      if (before_.contains(*node)) known_symbols_ = known_symbols_.followed_by(symbols_defined_by(*node));
    }
    lift_guards(leader_, leader_guards(), joined(follower_.facts, follower_guards_));
    lift_guards(follower_, follower_guards_, joined(leader_.facts, leader_guards()));
    for (const Node* node : leader_.graph->body().nodes) {
      if (before_.contains(*node)) leader_copier_.copy(*node);
    }
    for (const Node* node : follower_.graph->body().nodes) {
      if (is_weight(*node)) follower_copier_.copy(*node);
    }
  }

  /// States outside the branch what can be stated there, which is where sizes to run at are chosen from.
  void lift_guards(const Path& path, const Conditions& guards, const Conditions& on_other_path) {
    for (const Condition& guard : guards) {
      if (!mentions_only(guard.difference(), known_symbols_) || implies(path.facts, guard)) continue;
      if (implies(on_other_path, guard)) {
        b_.require(guard, kGuardsAreMet);
      } else if (path.taken) {
        b_.require(either(negation(*path.taken), guard), kGuardsAreMet);
      }
    }
  }

  void require_inside(const Path& path, const Conditions& guards) {
    for (const Condition& guard : guards) {
      if (!implies(path.facts, guard)) b_.require(guard, kGuardsAreMet);
    }
  }

  /// Gives the follower's value its copy if it is shared. The leader may spell its sizes differently.
  void take_from_leader(Value value) {
    const Value counterpart = follower_copier_.find_copy(value) ? Value() : alignment_.counterpart(value);
    if (!counterpart || !is_shared(value.node())) return;
    const Shape shape = resized(value.shape(), [&](const Dim& size) { return alignment_.renamed(size); });
    follower_copier_.set_copy(value, b_.reshape(leader_copier_.find_copy(counterpart), shape));
  }

  Values build_leader_inside() {
    require_inside(leader_, leader_guards());
    for (const Node* node : leader_.graph->body().nodes) {
      if (leader_inside_.contains(*node) && !before_.contains(*node)) leader_copier_.copy(*node);
    }
    Values results;
    for (const auto& entry : results_) results.push_back(leader_copier_.find_copy(entry.first.lead));
    return results;
  }

  Values build_follower_inside() {
    require_inside(follower_, follower_guards_);
    const auto take_operands = [&](const Node& node) {
      for (const Value input : node.inputs) take_from_leader(input);
      for (const Region* region : node.regions) {
        for (const Value result : region->results) take_from_leader(result);
      }
    };
    for (const Node* node : follower_.graph->body().nodes) {
      if (!follower_inside_.contains(*node)) continue;
      b_.set_location(node->location);
      take_operands(*node);
      for (const Region* region : node->regions) for_each_node(*region, take_operands);
      follower_copier_.copy(*node);
    }
    Values results;
    for (const auto& entry : results_) {
      const auto [lead, follow] = entry.first;
      take_from_leader(follow);
      const Value result = follower_copier_.find_copy(follow);
      Shape shape = result.shape();
      for (int axis = 0; axis < std::min(lead.rank(), follow.rank()); ++axis) {
        if (alignment_.are_equal(lead.dim(axis), follow.dim(axis))) shape[axis] = lead.dim(axis);
      }
      results.push_back(b_.reshape(result, shape));
    }
    return results;
  }

  void build_branch() {
    const Value test = leader_.graph->outputs().back();
    const Region* leading = b_.region({}, [&](const Values&) { return build_leader_inside(); });
    const Region* following = b_.region({}, [&](const Values&) { return build_follower_inside(); });
    b_.set_location(test.node().location);
    const Value truth = leader_copier_.find_copy(test);
    const Values results =
        leader_.is_when_true ? b_.if_else(truth, *leading, *following) : b_.if_else(truth, *following, *leading);
    for (size_t i = 0; auto& entry : results_) entry.second = results[i++];
  }

  /// Ids follow the order in which nodes were built, so a pair comes after those of its operands.
  void build_after() {
    for (auto& [pair, value] : after_) {
      const Node& node = pair.lead.node();
      Values inputs;
      for (size_t i = 0; i < node.inputs.size(); ++i) inputs.push_back(merged(operands(pair, i)));
      b_.set_location(node.location);
      value = b_.build_node(node.op, inputs).at(pair.lead.id() - node.first_value_id);
      b_.offer_label(value, pair.lead.label());
    }
  }

  Value merged(const Pair& pair) const {
    if (alignment_.are_equal(pair.lead, pair.follow)) return leader_copier_.find_copy(pair.lead);
    return after_.contains(pair) ? after_.at(pair) : results_.at(pair);
  }

  Path leader_;
  Path follower_;
  Alignment alignment_;
  size_t output_count_;
  /// In the leader's symbols.
  Conditions follower_guards_;

  /// Nodes of the leader.
  Closure before_;
  Closure leader_inside_;
  Closure follower_inside_;
  std::vector<bool> leader_inputless_;
  std::vector<bool> follower_inputless_;
  /// Both give each pair's value in the joined graph, once that is built.
  std::map<Pair, Value> results_;
  std::map<Pair, Value> after_;

  Builder b_;
  Resizer leader_copier_;
  Resizer follower_copier_;
  /// Those that have values before the branch.
  Shape known_symbols_;
};

int64_t count_fixed_sizes(const Path& path) {
  const Specialization specialize(path.facts);
  return std::ranges::count_if(input_symbols(*path.graph),
                               [&](const Dim& size) { return specialize(size).is_constant(); });
}

}  // namespace

Graph join_paths(const Graph& when_true, const Graph& when_false, size_t test_count, const Conditions& facts) {
  check(std::ranges::equal(when_true.inputs(), when_false.inputs(), {}, &Value::type, &Value::type) &&
            when_true.outputs().size() == when_false.outputs().size(),
        "two paths through the model have different inputs or outputs");
  Path leader{.graph = &when_true, .is_when_true = true, .facts = facts};
  Path follower{.graph = &when_false, .is_when_true = false, .facts = facts};
  const std::optional<Condition> test = condition_of(when_true.outputs().back());
  if (test && mentions_only(test->difference(), input_symbols(when_true))) {
    leader.facts.push_back(leader.taken.emplace(*test));
    follower.facts.push_back(follower.taken.emplace(negation(*test)));
  }
  // A graph that was captured with a size fixed cannot stand in for one in which it varies.
  if (count_fixed_sizes(leader) > count_fixed_sizes(follower)) std::swap(leader, follower);

  Joiner joiner(leader, follower, test_count);
  if (std::optional<Graph> one = joiner.without_branch()) return std::move(*one);
  if (std::optional<Graph> one = Joiner(follower, leader, test_count).without_branch()) return std::move(*one);
  return std::move(joiner).with_branch();
}

}  // namespace transom
