#include "formats/onnx/write/lower_ops.h"

#include <algorithm>
#include <set>

#include "transforms/resize.h"
#include "transforms/rewrite.h"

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
      return cast_all(b, inline_with_new_symbols(b, *region, arguments), DType::bf16, DType::f32);
    }));
  }
  return cast_results(b, b.build_node(node.op, inputs, regions), node);
}

/// The runtime moves these out of the way before it looks for a fusion.
bool is_transparent(const Op& op) { return op.as<Cast>() || op.as<Transpose>() || op.as<Reshape>(); }

bool may_be_empty(const Shape& shape) {
  return !std::ranges::all_of(shape, [](const Dim& size) { return proves(less(0, size)); });
}

/// A fault of the runtime, and the form that avoids it.
struct Detour {
  bool (*is_needed)(const Node&);
  Value (*build)(Builder&, const Node&);
};

bool is_int64(const Node& node) { return node.types[0].dtype == DType::i64; }
bool is_float64(const Node& node) { return node.types[0].dtype == DType::f64; }

constexpr Detour kDetours[] = {
    // Its extremes and signs of int64 go wrong from 2^31 on. Its comparisons do not.
    {[](const Node& node) {
       const auto* reduce = node.op.as<Reduce>();
       return is_int64(node) && reduce != nullptr && (reduce->fn == ReduceFn::max || reduce->fn == ReduceFn::min);
     },
     [](Builder& b, const Node& node) { return extreme_by_position(b, *node.op.as<Reduce>(), node.inputs[0]); }},
    {[](const Node& node) { return is_int64(node) && node.op == Binary{BinaryFn::min}; },
     [](Builder& b, const Node& node) {
       return b.select(b.less(node.inputs[1], node.inputs[0]), node.inputs[1], node.inputs[0]);
     }},
    {[](const Node& node) { return is_int64(node) && node.op == Binary{BinaryFn::max}; },
     [](Builder& b, const Node& node) {
       return b.select(b.less(node.inputs[0], node.inputs[1]), node.inputs[1], node.inputs[0]);
     }},
    {[](const Node& node) { return is_int64(node) && node.op == Unary{UnaryFn::sign}; },
     [](Builder& b, const Node& node) {
       return b.select(b.less(node.inputs[0], 0), -1, b.cast(b.less(0, node.inputs[0]), DType::i64));
     }},
    // It has no cosine of float64.
    {[](const Node& node) { return is_float64(node) && node.op == Unary{UnaryFn::cos}; },
     [](Builder& b, const Node& node) { return cosine_by_sine(b, node.inputs[0]); }},
    // It fuses x * sigmoid(x) into an op that has no float64 kernel.
    {[](const Node& node) { return is_float64(node) && node.op == Unary{UnaryFn::sigmoid}; },
     [](Builder& b, const Node& node) { return b.div(1, b.add(b.exp(b.neg(node.inputs[0])), 1)); }},
    // TopK crashes where there are no rows.
    {[](const Node& node) {
       const auto* sort = node.op.as<ArgSort>();
       return sort != nullptr && may_be_empty(node.inputs[0].shape().without(sort->axis));
     },
     [](Builder& b, const Node& node) { return sort_with_spare_rows(b, *node.op.as<ArgSort>(), node.inputs[0]); }},
    // It does not wrap an empty tensor around.
    {[](const Node& node) {
       const auto* pad = node.op.as<Pad>();
       return pad != nullptr && pad->mode == PadMode::circular && may_be_empty(node.inputs[0].shape());
     },
     [](Builder& b, const Node& node) { return node.op.decompose(b, node.inputs).value_or(Values()).at(0); }},
};

const Detour* detour_for(const Node& node) {
  const Detour* found = std::ranges::find_if(kDetours, [&](const Detour& detour) { return detour.is_needed(node); });
  return found == std::end(kDetours) ? nullptr : found;
}

}  // namespace

bool meets_runtime_fault(const Node& node) { return detour_for(node) != nullptr; }

std::optional<Values> lower_op(Builder& b, const Node& node) {
  if (!node.regions.empty()) return with_wide_borders(b, node);
  const Detour* detour = detour_for(node);
  return detour != nullptr ? std::optional(Values{detour->build(b, node)}) : std::nullopt;
}

std::optional<Graph> avoid_pad_fusion(const Graph& graph) {
  std::set<const Node*> pads;
  for_each_node(graph.body(), [&](const Node& node) {
    if (node.op.as<Pool>() == nullptr) return;
    const Node* source = &node.inputs[0].node();
    while (is_transparent(source->op)) source = &source->inputs[0].node();
    const auto* pad = source->op.as<Pad>();
    if (pad != nullptr && pad->mode == PadMode::constant && pad->value == 0) pads.insert(source);
  });
  if (pads.empty()) return std::nullopt;
  return rebuild(graph, {}, [&](Builder& b, const Node& old, const Values& inputs) {
    return pads.contains(&old) ? old.op.decompose(b, inputs) : std::nullopt;
  });
}

}  // namespace transom::onnx
