#include "formats/coreai/write/avoid_faults.h"

#include <algorithm>
#include <set>

#include "engine/channels_first.h"
#include "engine/limits.h"
#include "transforms/rewrite.h"

namespace transom::coreai {
namespace {

bool compares_integers(const Node& node) {
  const auto* binary = node.op.as<Binary>();
  return binary != nullptr && is_comparison(binary->fn) && is_integer(node.inputs[0].dtype());
}

/// A difference is zero as a float only if it is zero, however it wraps or rounds.
Value compare_in_floats(Builder& b, BinaryFn fn, Value x, Value y) {
  const bool is_order = fn == BinaryFn::less || fn == BinaryFn::less_equal;
  const Value difference = b.sub(is_order ? b.max(x, y) : x, fn == BinaryFn::less ? x : y);
  const bool holds_at_zero = fn == BinaryFn::equal || fn == BinaryFn::less_equal;
  return b.binary(holds_at_zero ? BinaryFn::equal : BinaryFn::not_equal, b.cast(difference, DType::f32), 0);
}

/// Whether the value is a state, or a part or an update of one.
bool is_from_state(Value x, std::span<const Value> states) {
  while (!x.node().inputs.empty() && (only_moves_data(x.node().op) || x.produced_by<Cast>() != nullptr))
    x = x.node().inputs[0];
  return std::ranges::count(states, x) > 0;
}

Value blend(Builder& b, const SliceUpdate& update, Value x, Value part) {
  const int64_t axis = update.axis;
  const Value offsets = b.sub(b.iota(x.dim(axis)), update.begin);
  const Value nearest = b.min(b.max(b.floor_div(offsets, update.step), 0), part.dim(axis) - 1);
  const Value is_written = b.equal(b.mul(nearest, update.step), offsets);
  const Value spread = part.dim(axis) == 1 ? part : b.gather(part, nearest, axis);
  return b.select(b.along_axis(is_written, axis, x.rank()), spread, x);
}

}  // namespace

std::optional<Graph> compare_masks_in_floats(const Graph& graph) {
  std::set<const Node*> in_masks;
  const std::vector<const Node*> nodes = all_nodes(graph);
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const bool makes_mask = (*node)->op.as<Cast>() != nullptr && is_float((*node)->types[0].dtype);
    if (!makes_mask && !in_masks.contains(*node)) continue;
    for (const Value input : (*node)->inputs) {
      if (input.dtype() == DType::boolean) in_masks.insert(&input.node());
    }
  }
  std::erase_if(in_masks, [](const Node* node) { return !compares_integers(*node); });
  if (in_masks.empty()) return std::nullopt;
  return rebuild(graph, {}, [&](Builder& b, const Node& old, const Values& in) -> std::optional<Values> {
    if (!in_masks.contains(&old)) return std::nullopt;
    return Values{compare_in_floats(b, old.op.as<Binary>()->fn, in[0], in[1])};
  });
}

Graph spell_out_layers(const Graph& graph) {
  return rebuild(graph, {}, [](Builder& b, const Node& old, const Values& in) -> std::optional<Values> {
    if (const auto* softmax = old.op.as<Softmax>(); softmax != nullptr && in[0].dtype() == DType::f16) {
      const Value powers = b.exp(b.sub(in[0], b.reduce(ReduceFn::max, in[0], {softmax->axis})));
      // More terms could overflow.
      if (in[0].dim(softmax->axis).range().highest > engine::kLongestSide) return std::nullopt;
      return Values{b.div(powers, b.reduce(ReduceFn::sum, powers, {softmax->axis}))};
    }
    const Value x = engine::channel_norm_source(old.op, in);
    if (!x) return std::nullopt;
    Value y = b.build(RmsNorm{{1}, old.op.as<LayerNorm>()->epsilon}, {b.sub(x, b.reduce(ReduceFn::mean, x, {1}))});
    if (in.size() == 3) y = b.add(b.mul(y, b.along_axis(in[1], 1, y.rank())), b.along_axis(in[2], 1, y.rank()));
    return Values{b.move_axis(y, 1, y.rank() - 1)};
  });
}

std::optional<Graph> blend_state_writes(const Graph& graph, const Signature& signature) {
  const std::span<const Value> states = std::span(graph.inputs()).last(signature.state_count);
  const Shape known = input_symbols(graph);
  const auto is_unsafe = [&](const Node& node) {
    const auto* update = node.op.as<SliceUpdate>();
    const auto is_from_data = [&](const Dim& symbol) { return std::ranges::count(known, symbol) == 0; };
    return update != nullptr && std::ranges::any_of(update->begin.symbols(), is_from_data) &&
           proves(less(0, node.inputs[1].dim(update->axis))) && is_from_state(node.inputs[0], states);
  };
  if (!any_node(graph, is_unsafe)) return std::nullopt;
  return rebuild(graph, {}, [&](Builder& b, const Node& old, const Values& in) {
    return is_unsafe(old) ? std::optional(Values{blend(b, *old.op.as<SliceUpdate>(), in[0], in[1])}) : std::nullopt;
  });
}

}  // namespace transom::coreai
