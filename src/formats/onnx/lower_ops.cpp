#include "formats/onnx/lower_ops.h"

#include <algorithm>
#include <set>

#include "passes/rewrite.h"

namespace transom::onnx {
namespace {

Value extreme_by_position(Builder& b, const Reduce& op, Value x) {
  for (const int64_t axis : op.axes)
    x = b.build(GatherAlong{axis}, {x, b.build(ArgExtreme{axis, op.fn == ReduceFn::max}, {x})});
  return x;
}

/// Each axis that may be empty gets a row more, whose result is dropped.
Value sort_with_spare_rows(Builder& b, const ArgSort& op, Value x) {
  Shape spare = Shape::filled(x.rank(), 0);
  for (int axis = 0; axis < x.rank(); ++axis) spare[axis] = axis == op.axis || proves(less(0, x.dim(axis))) ? 0 : 1;
  const Value order = b.build(op, {b.pad(x, PadMode::constant, Shape::filled(x.rank(), 0), spare)});
  return b.build(Slice{Shape::filled(x.rank(), 0), x.shape().with(op.axis, op.count), Ints(x.rank(), 1)}, {order});
}

/// cos(x) = 1 - 2 sin²(x / 2), where a sum with pi / 2 would lose the digits of a large angle.
Value cosine_by_sine(Builder& b, Value x) {
  const Value sine = b.sin(b.mul(x, 0.5));
  return b.sub(1, b.mul(b.mul(sine, sine), 2));
}

Values cast_all(Builder& b, Values values, DType from, DType to) {
  for (Value& value : values) value = value.dtype() == from ? b.cast(value, to) : value;
  return values;
}

/// A branch or a loop whose bfloat16 values pass its borders as float32.
Values with_wide_borders(Builder& b, const Node& node) {
  const Values inputs = cast_all(b, node.inputs, DType::bf16, DType::f32);
  std::vector<const Region*> regions;
  for (const Region* region : node.regions) {
    Types types;
    for (size_t i = 0; i < region->parameters.size(); ++i) types.push_back(inputs[i].type());
    regions.push_back(b.region(types, [&](Values arguments) {
      for (size_t i = 0; i < arguments.size(); ++i) arguments[i] = b.cast(arguments[i], node.inputs[i].dtype());
      return cast_all(b, inline_region(b, *region, arguments), DType::bf16, DType::f32);
    }));
  }
  return cast_results(b, b.build_node(node.op, inputs, regions), node);
}

/// The runtime moves these out of the way before it looks for a fusion.
bool is_transparent(const Op& op) { return op.as<Cast>() || op.as<Transpose>() || op.as<Reshape>(); }

}  // namespace

bool takes_int64_extreme(const Node& node) {
  const auto* reduce = node.op.as<Reduce>();
  return reduce != nullptr && (reduce->fn == ReduceFn::max || reduce->fn == ReduceFn::min) &&
         node.types[0].dtype == DType::i64;
}

bool may_sort_no_rows(const ArgSort& op, Value x) {
  return !std::ranges::all_of(x.shape().without(op.axis), [](const Dim& size) { return proves(less(0, size)); });
}

std::optional<Values> lower_op(Builder& b, const Node& node) {
  const Op& op = node.op;
  if (!node.regions.empty()) return with_wide_borders(b, node);
  if (takes_int64_extreme(node)) return Values{extreme_by_position(b, *op.as<Reduce>(), node.inputs[0])};
  if (const auto* sort = op.as<ArgSort>()) return Values{sort_with_spare_rows(b, *sort, node.inputs[0])};
  if (op == Unary{UnaryFn::cos}) return Values{cosine_by_sine(b, node.inputs[0])};
  return std::nullopt;
}

Graph avoid_pad_fusion(Graph graph) {
  std::set<const Node*> pads;
  for_each_node(graph.body(), [&](const Node& node) {
    if (node.op.as<Pool>() == nullptr) return;
    const Node* source = &node.inputs[0].node();
    while (is_transparent(source->op)) source = &source->inputs[0].node();
    const auto* pad = source->op.as<Pad>();
    if (pad != nullptr && pad->mode == PadMode::constant && pad->value == 0) pads.insert(source);
  });
  if (pads.empty()) return graph;
  return rebuild(graph, {}, [&](Builder& b, const Node& old, const Values& inputs) {
    return pads.contains(&old) ? old.op.decompose(b, inputs) : std::nullopt;
  });
}

}  // namespace transom::onnx
