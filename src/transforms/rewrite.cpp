#include "transforms/rewrite.h"

namespace transom {
namespace {

class Copier {
 public:
  Copier(Builder& b, size_t value_count, const NodeRewrite& rewrite, bool into_regions)
      : b_(b), rewrite_(rewrite), into_regions_(into_regions), copies_(value_count) {}

  Values copy(const Region& region, const Values& arguments, bool rewriting) {
    for (size_t i = 0; i < arguments.size(); ++i) copies_[region.parameters[i].id()] = arguments[i];
    for (const Condition& guard : region.guards) b_.require(guard, "the model's guards are met");
    for (const Node* node : region.nodes) {
      b_.set_location(node->location);
      const size_t first_new = b_.next_value_id();
      const Values results = with_context([&] { return node->describe(); }, [&] { return copy(*node, rewriting); });
      for (int i = 0; i < std::ssize(results); ++i) {
        copies_[node->result(i).id()] = results[i];
        carry_label(node->result(i), results[i], first_new);
      }
    }
    b_.set_location(nullptr);
    return copies_of(region.results);
  }

 private:
  Values copy(const Node& node, bool rewriting) {
    const Values inputs = copies_of(node.inputs);
    if (auto results = rewriting && rewrite_ ? rewrite_(b_, node, inputs) : std::nullopt) return *results;
    std::vector<const Region*> regions;
    for (const Region* region : node.regions) {
      Types types;
      for (const Value parameter : region->parameters) types.push_back(parameter.type());
      regions.push_back(
          b_.region(types, [&](const Values& arguments) { return copy(*region, arguments, into_regions_); }));
    }
    return b_.build_node(node.op, inputs, regions);
  }

  /// Passes that change how a value is held end it with a cast or a `complex`, which the next user looks through.
  /// So the label goes on what is inside.
  void carry_label(Value old, Value copy, size_t first_new) {
    if (old.label().empty()) return;
    b_.offer_label(copy, old.label());
    const Node& wrapper = copy.node();
    const auto offer = [&](Value inner, const std::string& label) {
      if (inner.id() >= first_new) b_.offer_label(inner, label);
    };
    if (wrapper.op == Binary{BinaryFn::complex}) {
      offer(wrapper.inputs[0], old.label() + "_real");
      offer(wrapper.inputs[1], old.label() + "_imag");
    } else if (wrapper.op.as<Cast>() != nullptr && kind_of(wrapper.inputs[0].dtype()) == kind_of(copy.dtype())) {
      offer(wrapper.inputs[0], old.label());
    }
  }

  /// A value from around the copied region stands for itself.
  Values copies_of(const Values& values) const {
    Values copies;
    for (const Value value : values) copies.push_back(copies_[value.id()] ? copies_[value.id()] : value);
    return copies;
  }

  Builder& b_;
  const NodeRewrite& rewrite_;
  bool into_regions_;
  Values copies_;
};

}  // namespace

Values copy_inputs(Builder& b, const Graph& graph) {
  Values inputs;
  for (const Value input : graph.inputs()) inputs.push_back(b.input(input.type()));
  return inputs;
}

Values inline_graph(Builder& b, const Graph& graph, const Values& inputs, const NodeRewrite& rewrite,
                    bool into_regions) {
  return Copier(b, graph.value_count(), rewrite, into_regions).copy(graph.body(), inputs, true);
}

Values inline_region(Builder& b, const Region& region, const Values& arguments) {
  return Copier(b, b.next_value_id(), {}, false).copy(region, arguments, false);
}

Values cast_results(Builder& b, Values results, const Node& node) {
  for (size_t i = 0; i < results.size(); ++i) results[i] = b.cast(results[i], node.types[i].dtype);
  return results;
}

Graph rebuild(const Graph& graph, Builder::Interceptor interceptor, const NodeRewrite& rewrite, bool into_regions) {
  Builder b;
  b.intercept(std::move(interceptor));
  Values outputs = inline_graph(b, graph, copy_inputs(b, graph), rewrite, into_regions);
  return std::move(b).finish(std::move(outputs));
}

}  // namespace transom
