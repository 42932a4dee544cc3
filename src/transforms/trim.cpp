#include "transforms/trim.h"

#include <algorithm>

#include "transforms/rewrite.h"
#include "transforms/simplify.h"
#include "transforms/transposes.h"

namespace transom {
namespace {

/// For each value, the only part of it that is read.
using Parts = std::vector<std::optional<Slice>>;

Slice whole(const Shape& shape) { return {Shape::filled(shape.rank(), 0), shape, Ints(shape.size(), 1)}; }

void copy_axis(const Slice& from, int64_t from_axis, Slice& to, int64_t to_axis) {
  to.begin[to_axis] = from.begin[from_axis];
  to.size[to_axis] = from.size[from_axis];
  to.step[to_axis] = from.step[from_axis];
}

/// Whether the node can give that part of its result from parts of its operands.
bool can_compute_part(const Node& node, const Slice& part) {
  const Shape& shape = node.types[0].shape;
  const auto keeps_from = [&](int64_t first) {
    return std::ranges::all_of(axis_range(first, shape.rank()), [&](int64_t axis) { return part.keeps(shape, axis); });
  };
  if (node.op.as<Linear>() != nullptr) return keeps_from(shape.rank() - 1);
  if (const auto* norm = node.op.as<LayerNorm>()) return keeps_from(norm->axis);
  if (const auto* norm = node.op.as<RmsNorm>(); norm != nullptr && !norm->axes.empty())
    return keeps_from(norm->axes[0]);
  if (node.op.as<Reshape>() != nullptr) return without_unit_axes(shape) == without_unit_axes(node.inputs[0].shape());
  return is_elementwise(node.op);
}

Slice part_of_operand(const Node& node, const Slice& part, size_t index) {
  const Shape& shape = node.inputs[index].shape();
  const Shape& result = node.types[0].shape;
  Slice needed = whole(shape);
  const bool is_reshape = node.op.as<Reshape>() != nullptr;
  if (index > 0 && !is_elementwise(node.op)) return needed;
  int64_t from = 0;
  for (int64_t axis = 0; axis < shape.rank() - (node.op.as<Linear>() != nullptr ? 1 : 0); ++axis) {
    if (shape[axis] == 1) continue;
    while (is_reshape && result[from] == 1) ++from;
    copy_axis(part, is_reshape ? from++ : axis + result.rank() - shape.rank(), needed, axis);
  }
  return needed;
}

/// A slice can only move up if it is not empty, and if no size in it is computed on the way.
bool can_move(const Node& slice, const Shape& known_symbols) {
  const auto is_known = [&](const Dim& size) {
    return std::ranges::all_of(size.symbols(), [&](const Dim& s) { return std::ranges::count(known_symbols, s) > 0; });
  };
  return std::ranges::all_of(slice.op.sizes(), is_known) &&
         std::ranges::all_of(slice.types[0].shape, [](const Dim& size) { return proves(less(0, size)); });
}

Parts find_read_parts(const Graph& graph) {
  const Shape known_symbols = input_symbols(graph);
  std::vector<int> other_uses = count_uses(graph);
  Parts parts(graph.value_count());
  const auto read = [&](Value value, const Slice& part) {
    std::optional<Slice>& first = parts[value.id()];
    if (!first) first = part;
    if (Op(*first) == part) --other_uses[value.id()];
  };
  for (auto next = graph.body().nodes.rbegin(); next != graph.body().nodes.rend(); ++next) {
    const Node& node = **next;
    std::optional<Slice>& part = parts[node.result().id()];
    if (part && (other_uses[node.result().id()] > 0 || !can_compute_part(node, *part))) part.reset();
    for (size_t i = 0; part && i < node.inputs.size(); ++i) read(node.inputs[i], part_of_operand(node, *part, i));
    if (const auto* slice = node.op.as<Slice>(); slice != nullptr && can_move(node, known_symbols))
      read(node.inputs[0], *slice);
  }
  return parts;
}

/// Only the nodes from a linear layer on. Before that, a slice of each operand would cost more than it saves.
Parts choose_trimmed(const Graph& graph) {
  const Parts read = find_read_parts(graph);
  Parts trimmed(read.size());
  for (const Node* node : graph.body().nodes) {
    const std::optional<Slice>& part = read[node->result().id()];
    if (!part) continue;
    const bool saves = node->op.as<Linear>() != nullptr && part->size != node->types[0].shape;
    if (saves || std::ranges::any_of(node->inputs, [&](Value input) { return trimmed[input.id()].has_value(); }))
      trimmed[node->result().id()] = part;
  }
  return trimmed;
}

}  // namespace

Graph trim_unread_rows(Graph graph) {
  const Parts trimmed = choose_trimmed(graph);
  if (std::ranges::none_of(trimmed, [](const std::optional<Slice>& part) { return part.has_value(); })) return graph;
  // Each trimmed node is also copied whole, which keeps the types. Nothing uses that copy in the end.
  Values built(graph.value_count());
  const NodeRewrite trim = [&](Builder& b, const Node& old, Values inputs) -> std::optional<Values> {
    if (old.op.as<Slice>() != nullptr && built[old.inputs[0].id()]) return Values{built[old.inputs[0].id()]};
    const std::optional<Slice>& part = trimmed[old.result().id()];
    if (!part) return std::nullopt;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Value ready = built[old.inputs[i].id()];
      inputs[i] = ready ? ready : b.build(part_of_operand(old, *part, i), {inputs[i]});
    }
    built[old.result().id()] = b.build(old.op.as<Reshape>() != nullptr ? Op(Reshape{part->size}) : old.op, inputs);
    return std::nullopt;
  };
  return rebuild(graph, simplify_node, trim, false);
}

}  // namespace transom
