#include "formats/onnx/read/body.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "formats/onnx/schema.h"
#include "support/error.h"
#include "support/limits.h"

namespace transom::onnx {
namespace {

using NameSet = std::unordered_set<std::string_view>;

NameList names_of(const std::vector<ProtoReader>& values) {
  NameList names;
  for (const ProtoReader& value : values) names.push_back(value.bytes(value_info::kName));
  return names;
}

NameList names_read_by(const ProtoReader& proto, int depth) {
  NameList names = proto.strings(node::kInput);
  for (const ProtoReader& holder : proto.messages(node::kAttribute)) {
    if (!holder.has(attribute::kG)) continue;
    const NameList captures = Body::of_graph(holder.message(attribute::kG), depth + 1).captures;
    names.insert(names.end(), captures.begin(), captures.end());
  }
  std::erase(names, "");
  return names;
}

/// Keeps the nodes that the outputs need, in depth-first order. Returns the names that no node gives.
NameSet order_nodes(Body& body, int depth, const NameList& kept) {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t i = 0; i < body.nodes.size(); ++i) {
    for (const std::string_view name : body.nodes[i].strings(node::kOutput))
      check(name.empty() || producers.emplace(name, i).second, "\"{}\" is defined twice", name);
  }

  for (const ProtoReader& entry : body.initializers)
    check(!producers.contains(initializer_name(entry)), "\"{}\" is defined twice", initializer_name(entry));

  enum class State : uint8_t { waiting, open, listed };
  struct Step {
    std::string_view name;
    bool ready;
  };
  std::vector<State> states(body.nodes.size());
  std::vector<Step> stack;
  const auto push = [&](const NameList& names) {
    for (auto name = names.rbegin(); name != names.rend(); ++name) stack.push_back({*name, false});
  };
  std::vector<ProtoReader> ordered;
  NameSet sources;
  push(kept);
  for (push(body.outputs); !stack.empty();) {
    const auto [name, ready] = stack.back();
    stack.pop_back();
    const auto producer = producers.find(name);
    if (producer == producers.end()) {
      sources.insert(name);
      continue;
    }
    State& state = states[producer->second];
    check(ready || state != State::open, "the graph has a cycle: \"{}\" depends on itself; export the model again",
          name);
    if (ready) {
      ordered.push_back(std::move(body.nodes[producer->second]));
      state = State::listed;
    } else if (state == State::waiting) {
      state = State::open;
      stack.push_back({name, true});
      push(names_read_by(body.nodes[producer->second], depth));
    }
  }
  body.nodes = std::move(ordered);
  return sources;
}

Body pruned(Body body, int depth, const NameList& kept = {}) {
  check(depth < limits::kGraphNesting, "subgraphs are nested deeper than the limit of {}", limits::kGraphNesting);
  NameSet sources = order_nodes(body, depth, kept);
  std::erase_if(body.initializers, [&](const ProtoReader& x) { return sources.erase(initializer_name(x)) == 0; });
  std::erase_if(body.sparse_initializers,
                [&](const ProtoReader& x) { return sources.erase(sparse_initializer_name(x)) == 0; });
  for (const std::string_view name : body.inputs) sources.erase(name);
  body.captures.assign(sources.begin(), sources.end());
  std::ranges::sort(body.captures);
  return body;
}

std::vector<ProtoReader> nodes_in(const ProtoReader& proto, uint32_t field) {
  check(std::ssize(proto.strings(field)) <= limits::kNodes, "a graph has more nodes than the limit of {}",
        limits::kNodes);
  return proto.messages(field);
}

}  // namespace

Body Body::of_graph(const ProtoReader& proto, int depth, const NameList& kept) {
  Body body{names_of(proto.messages(graph::kInput)), names_of(proto.messages(graph::kOutput)),
            nodes_in(proto, graph::kNode), proto.messages(graph::kInitializer),
            proto.messages(graph::kSparseInitializer)};
  // An input that has an initializer is a weight.
  NameSet weights;
  for (const ProtoReader& entry : body.initializers) weights.insert(initializer_name(entry));
  for (const ProtoReader& entry : body.sparse_initializers) weights.insert(sparse_initializer_name(entry));
  std::erase_if(body.inputs, [&](std::string_view name) { return weights.contains(name); });
  return pruned(std::move(body), depth, kept);
}

Body Body::of_function(const ProtoReader& proto) {
  return pruned({proto.strings(function::kInput), proto.strings(function::kOutput), nodes_in(proto, function::kNode)},
                0);
}

std::string_view initializer_name(const ProtoReader& proto) { return proto.bytes(tensor::kName); }

std::string_view sparse_initializer_name(const ProtoReader& proto) {
  return initializer_name(proto.message(sparse_tensor::kValues));
}

}  // namespace transom::onnx
