#include "transforms/simplify.h"

#include <algorithm>

#include "compose/quantization.h"
#include "transforms/fold.h"
#include "transforms/rewrite.h"

namespace transom {
namespace {

bool is_empty(const Shape& shape) { return std::ranges::count(shape, Dim(0)) > 0; }

/// The one element that a value repeats, or an absent value.
Value repeated_element(Value x) {
  const Value source = x.produced_by<Expand>() != nullptr ? x.node().inputs[0] : Value();
  return source && source.shape().product() == 1 ? source : Value();
}

/// x + 0, x * 1, x / 1, and small powers.
Value drop_neutral_operand(Builder& b, const Node& node) {
  const auto* binary = node.op.as<Binary>();
  if (binary == nullptr) return {};
  const BinaryFn fn = binary->fn;
  const auto spread = [&](Value x) { return b.expand(x, node.types[0].shape); };
  const Value x = node.inputs[0];
  const Value y = node.inputs[1];
  const std::optional<double> right = scalar_of(y);
  if ((fn == BinaryFn::add || fn == BinaryFn::sub) && right == 0) return spread(x);
  if ((fn == BinaryFn::mul || fn == BinaryFn::div || fn == BinaryFn::floor_div || fn == BinaryFn::pow) && right == 1)
    return spread(x);
  if ((fn == BinaryFn::add && scalar_of(x) == 0) || (fn == BinaryFn::mul && scalar_of(x) == 1)) return spread(y);
  if (fn == BinaryFn::pow && right == 2) return spread(b.mul(x, x));
  if (fn == BinaryFn::pow && right == 0.5) return spread(b.sqrt(x));
  return {};
}

/// f(expand(x), y) -> expand(f(x, y)): elementwise ops broadcast by themselves.
Value sink_expand(Builder& b, const Node& node) {
  if (!is_elementwise(node.op)) return {};
  Values inputs = node.inputs;
  for (Value& input : inputs) {
    if (input.produced_by<Expand>() != nullptr) input = input.node().inputs[0];
  }
  return inputs == node.inputs ? Value() : b.expand(b.build(node.op, inputs), node.types[0].shape);
}

/// Rearranging one repeated element repeats it in another shape.
Value rearrange_repeated(Builder& b, const Node& node) {
  const Op& op = node.op;
  if (!op.as<Reshape>() && !op.as<Transpose>() && !op.as<Slice>() && !op.as<Flip>()) return {};
  const Value element = repeated_element(node.inputs[0]);
  return element ? b.expand(b.reshape(element, {}), node.types[0].shape) : Value();
}

/// A slice that lies inside one part of a concatenation, or inside a part that was just written, reads that part.
Value slice_one_part(Builder& b, const Node& node) {
  const auto* slice = node.op.as<Slice>();
  if (slice == nullptr) return {};
  const Node& whole = node.inputs[0].node();
  const auto read_if_inside = [&](Value part, int64_t axis, const Dim& start) {
    const bool inside = b.proves(less_equal(start, slice->begin[axis])) &&
                        b.proves(less_equal(slice->end(axis), start + part.dim(axis)));
    if (!inside || !b.proves(less(0, slice->size[axis]))) return Value();
    return b.build(Slice{slice->begin.with(axis, slice->begin[axis] - start), slice->size, slice->step}, {part});
  };
  if (const auto* update = whole.op.as<SliceUpdate>(); update != nullptr && update->step == 1) {
    return read_if_inside(whole.inputs[1], update->axis, update->begin);
  }
  const auto* concat = whole.op.as<Concat>();
  if (concat == nullptr) return {};
  Dim start = 0;
  for (const Value part : whole.inputs) {
    if (const Value inner = read_if_inside(part, concat->axis, start)) return inner;
    start = start + part.dim(concat->axis);
  }
  return {};
}

/// Writing a place twice in a row, or writing back what was read from it.
Value drop_needless_update(Builder& b, const Node& node) {
  const auto* update = node.op.as<SliceUpdate>();
  if (update == nullptr) return {};
  const Value x = node.inputs[0];
  const Value part = node.inputs[1];
  if (x.node().op == node.op && x.node().inputs[1].shape() == part.shape()) {
    return b.build(node.op, {x.node().inputs[0], part});
  }
  const auto* slice = part.produced_by<Slice>();
  const bool unchanged = slice != nullptr && part.node().inputs[0] == x && slice->step[update->axis] == update->step &&
                         slice->begin == Shape::filled(x.rank(), 0).with(update->axis, update->begin) &&
                         slice->size.without(update->axis) == x.shape().without(update->axis);
  return unchanged ? x : Value();
}

/// What has no elements needs no computing, and what reads no elements has a known result.
Value bypass_empty(Builder& b, const Node& node) {
  if (node.inputs.empty() || node.types.size() != 1 || !node.regions.empty() || node.op.definition().defines_sizes)
    return {};
  const auto& [dtype, shape] = node.types[0];
  if (is_empty(shape)) return node.op.as<Expand>() != nullptr ? Value() : b.full(dtype, shape, 0);
  if (node.op.as<ScatterAlong>() != nullptr && is_empty(node.inputs[1].shape())) return node.inputs[0];
  if (!is_empty(node.inputs[0].shape())) return {};
  if (node.op.as<MatMul>() != nullptr) return b.full(dtype, shape, 0);
  if (const auto* pad = node.op.as<Pad>(); pad != nullptr && pad->mode == PadMode::constant)
    return b.full(dtype, shape, pad->value);
  const auto* reduce = node.op.as<Reduce>();
  if (reduce == nullptr || (reduce->fn != ReduceFn::sum && reduce->fn != ReduceFn::prod)) return {};
  return b.full(dtype, shape, reduce->fn == ReduceFn::sum ? 0 : 1);
}

/// A weight that the model rounds is stored as its integers.
Value quantize_weight(Builder& b, const Node& node) {
  if (node.inputs.empty() || constant_of(node.inputs[0]) == nullptr) return {};
  // Only its parts have kernels to fold with.
  if (const auto* clamp = node.op.as<Activation>(); clamp != nullptr && clamp->fn == ActivationFn::clamp)
    return b.min(b.max(node.inputs[0], clamp->alpha), clamp->beta);
  const auto* op = node.op.as<FakeQuantize>();
  if (op == nullptr) return {};
  const compose::Quantization map{b.scalar(DType::f32, op->scale), b.scalar(op->integers(), op->zero_point)};
  return compose::fake_quantize(b, node.inputs[0], map, integer_limits(op->integers()));
}

constexpr Value (*kRules[])(Builder&, const Node&) = {
    bypass_empty,   sink_expand,          drop_neutral_operand, rearrange_repeated,
    slice_one_part, drop_needless_update, quantize_weight,
};

}  // namespace

std::optional<Values> simplify_node(Builder& b, const Node& node) {
  if (auto folded = fold_constants(b, node)) return folded;
  for (const auto rule : kRules) {
    if (const Value simpler = rule(b, node)) return Values{simpler};
  }
  return std::nullopt;
}

Graph simplify(const Graph& graph) { return rebuild(graph, simplify_node); }

}  // namespace transom
