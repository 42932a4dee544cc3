// A device updates a state in place only if `slice_update` acts on the whole of it. But `cache[layer, :, a:b] = x`
// arrives as two steps: the layer is taken out and updated, and is then written back. Two rules join them. With
// `view(s, w)` for the window w of the state s:
//
//     update(view(s, w), part, v)  ->  view(update(s, part, v within w), w)
//     update(s, view(s2, w), w)    ->  s2, if s2 is s after updates that all lie inside w

#include "export/state_updates.h"

#include <algorithm>

#include "ir/type_rule.h"

namespace transom {
namespace {

/// A window of `whole`, with axes of size 1 added or dropped.
struct View {
  Value whole;
  Slice window;
};

Ints axes_longer_than_1(const Shape& shape) {
  Ints axes = axis_range(0, shape.rank());
  std::erase_if(axes, [&](int64_t axis) { return shape[axis] == 1; });
  return axes;
}

bool differ_only_in_unit_axes(const Shape& a, const Shape& b) {
  return std::ranges::equal(axes_longer_than_1(a), axes_longer_than_1(b),
                            [&](int64_t i, int64_t j) { return a[i] == b[j]; });
}

/// What `inner` takes of a tensor of `shape`, which is a view through `outer`.
Slice within(Slice outer, const Shape& shape, const Slice& inner) {
  const Ints outer_axes = axes_longer_than_1(outer.size);
  const Ints inner_axes = axes_longer_than_1(shape);
  for (size_t i = 0; i < inner_axes.size(); ++i) {
    const int64_t axis = outer_axes[i];
    outer.begin[axis] = outer.begin[axis] + inner.begin[inner_axes[i]] * outer.step[axis];
    outer.size[axis] = inner.size[inner_axes[i]];
    outer.step[axis] = outer.size[axis] == 1 ? 1 : outer.step[axis] * inner.step[inner_axes[i]];
  }
  return outer;
}

Slice all_of(const Shape& shape) { return {Shape::filled(shape.rank(), 0), shape, Ints(shape.size(), 1)}; }

/// Whether the slice leaves the axes of size 1 whole, which a view could not say otherwise.
bool keeps_unit_axes(const Slice& slice, const Shape& shape) {
  return std::ranges::all_of(axis_range(0, shape.rank()),
                             [&](int64_t axis) { return shape[axis] != 1 || slice.size[axis] == 1; });
}

View view_of(Value x) {
  const Node& node = x.node();
  if (node.op.as<Reshape>() != nullptr && differ_only_in_unit_axes(x.shape(), node.inputs[0].shape()))
    return view_of(node.inputs[0]);
  const auto* slice = node.op.as<Slice>();
  if (slice == nullptr || !keeps_unit_axes(*slice, node.inputs[0].shape())) return {x, all_of(x.shape())};
  const View outer = view_of(node.inputs[0]);
  return {outer.whole, within(outer.window, node.inputs[0].shape(), *slice)};
}

bool is_state(Value x, const Values& states) {
  return x.produced_by<WindowUpdate>() != nullptr || std::ranges::count(states, x) > 0;
}

bool lies_inside(const Builder& b, const Slice& inner, const Slice& outer) {
  return std::ranges::all_of(axis_range(0, outer.size.rank()), [&](int64_t axis) {
    return outer.step[axis] == 1 && b.proves(less_equal(outer.begin[axis], inner.begin[axis])) &&
           b.proves(less_equal(inner.end(axis), outer.end(axis)));
  });
}

/// Whether `later` is `earlier` with nothing changed outside the window.
bool differs_only_inside(const Builder& b, Value later, Value earlier, const Slice& window) {
  for (; later != earlier; later = later.node().inputs[0]) {
    const auto* update = later.produced_by<WindowUpdate>();
    if (update == nullptr || !lies_inside(b, {update->begin, later.node().inputs[1].shape(), update->step}, window))
      return false;
  }
  return true;
}

/// Where the ops around a state are float32, only what goes in or comes out is cast, and not the whole state.
std::optional<Values> sink_widening(Builder& b, const Node& node, const Values& states) {
  const Op& op = node.op;
  if (!op.as<Slice>() && !op.as<Reshape>() && !op.as<SliceUpdate>()) return std::nullopt;
  if (node.inputs[0].node().op != Cast{DType::f32}) return std::nullopt;
  Values operands = node.inputs;
  operands[0] = operands[0].node().inputs[0];
  if (operands[0].dtype() != DType::f16 || !is_state(view_of(operands[0]).whole, states)) return std::nullopt;
  operands.back() = b.cast(operands.back(), DType::f16);
  return Values{b.cast(b.build(op, operands), DType::f32)};
}

std::optional<Values> update_state_in_place(Builder& b, const Node& node, const Values& states) {
  if (states.empty()) return std::nullopt;
  if (std::optional<Values> sunk = sink_widening(b, node, states)) return sunk;
  const auto* update = node.op.as<SliceUpdate>();
  if (update == nullptr) return std::nullopt;
  const Value x = node.inputs[0];
  const Value part = node.inputs[1];
  Slice replaced = all_of(part.shape());
  replaced.begin[update->axis] = update->begin;
  replaced.step[update->axis] = update->step;
  const View target = view_of(x);
  if (!is_state(target.whole, states) || !keeps_unit_axes(replaced, x.shape())) return std::nullopt;

  const Slice window = within(target.window, x.shape(), replaced);
  const View source = view_of(part);
  const bool is_written = Op(source.window) == window && differs_only_inside(b, source.whole, target.whole, window);
  const Value updated =
      is_written ? source.whole
                 : b.build(WindowUpdate{window.begin, window.step}, {target.whole, b.reshape(part, window.size)});
  return Values{b.reshape(b.build(target.window, {updated}), x.shape())};
}

}  // namespace

Types WindowUpdate::types(TypeRule& rule) const { return {rule.input(0)}; }

Graph rebuild_with_state_updates(const Graph& graph, const Signature& signature, const NodeRewrite& rewrite) {
  Builder b;
  const Values inputs = copy_inputs(b, graph);
  const Values states(inputs.end() - static_cast<ptrdiff_t>(signature.state_count), inputs.end());
  b.intercept([&](Builder& builder, const Node& node) { return update_state_in_place(builder, node, states); });
  Values outputs = inline_graph(b, graph, inputs, rewrite);
  return std::move(b).finish(std::move(outputs));
}

}  // namespace transom
