// A composite is a private function that declares which layer it is. A device may run its own kernel for that, or else
// the body, so each body is right by itself: in float16 it sums in float32, as Apple's do.

#include "formats/coreai/write/composites.h"

#include <algorithm>

#include "formats/coreai/write/write_layers.h"
#include "formats/coreai/write/write_ops.h"
#include "ir/builder.h"
#include "ir/type_rule.h"

namespace transom::coreai {
namespace {

using Computation = FunctionRef<Value(Builder&, const Values&)>;

Graph body_of(const std::vector<ValueType>& inputs, Computation compute) {
  Builder b;
  Values values;
  for (const ValueType& input : inputs) {
    Type type{traits_of(input.element).dtype, {}};
    for (const int64_t size : input.shape)
      type.shape.push_back(size == kFlexible ? b.new_symbol({1, Range::kUnbounded}) : Dim(size));
    values.push_back(b.input(type));
  }
  const Value result = compute(b, values);
  return legalize(std::move(b).finish({result}), target(Nesting::in_composite));
}

/// Calls a function of this declaration, which is made unless an earlier call had the same types.
void invoke(Emitter& out, const Node& node, const Composite& declared, const ValueIds& operands, Computation compute) {
  std::deque<Function>& known = *out.composites();
  std::vector<ValueType> types;
  for (const ValueId operand : operands) types.push_back(out.type(operand));
  auto callee = std::ranges::find_if(known, [&](const Function& function) {
    const auto type_of = [&](ValueId argument) { return function.types[argument]; };
    return function.composite == declared && std::ranges::equal(function.body.arguments, types, {}, type_of);
  });
  if (callee == known.end()) {
    Function& made = known.emplace_back(Function{.name = fmt::format("{}_composite_{}", declared.name, known.size()),
                                                 .is_private = true,
                                                 .composite = declared});
    Emitter(made, body_of(types, compute), nullptr).emit_function({.inputs = declared.inputs, .outputs = {""}});
    callee = known.end() - 1;
  }
  out.finish(node, out.add({.name = "invoke", .operands = operands, .callee = callee->name}, callee->output_types)[0]);
}

/// The op on the operands in float32, with the result in the type of the first.
Value in_single_precision(Builder& b, const Op& op, Values in) {
  const DType dtype = in[0].dtype();
  for (Value& operand : in) operand = b.cast(operand, DType::f32);
  return b.cast(b.build(op, in), dtype);
}

/// Standardizes over the axes from `first` on, and then scales and shifts.
Value normalized(Builder& b, Value x, int64_t first, double epsilon, const Shape& shape, Value scale, Value shift) {
  const Value wide = b.cast(x, DType::f32);
  const auto [mean, variance] = moments(b, wide, axis_range(first, x.rank()));
  const Value plain = b.reshape(b.mul(b.sub(wide, mean), b.unary(UnaryFn::rsqrt, b.add(variance, epsilon))), shape);
  return b.cast(b.add(b.mul(plain, b.cast(scale, DType::f32)), b.cast(shift, DType::f32)), x.dtype());
}

ValueId filled_like_axes(Emitter& out, Value x, int64_t first, double value) {
  return out.filled(stored_type({x.dtype(), x.shape().from(first)}), value);
}

void emit_rms_norm(Emitter& out, const Node& node, double epsilon, ValueId scale) {
  const Composite declared{
      "rms_norm", {"input", "scale"}, {{"axes", int64_t{-1}}, {"eps", static_cast<float>(epsilon)}}};
  invoke(out, node, declared, {out[node.inputs[0]], scale}, [&](Builder& b, const Values& in) {
    return b.mul(in_single_precision(b, RmsNorm{{in[0].rank() - 1}, epsilon}, {in[0]}), in[1]);
  });
}

struct Rules {
  static void emit(Emitter& out, const Node& node, const LayerNorm& op) {
    const Value x = node.inputs[0];
    ValueIds operands = out.operands(node);
    if (operands.size() == 1) {
      for (const double neutral : {1, 0}) operands.push_back(filled_like_axes(out, x, op.axis, neutral));
    }
    const Composite declared{"layer_norm",
                             {"input", "gamma", "beta"},
                             {{"axes", axis_range(op.axis, x.rank())}, {"eps", static_cast<float>(op.epsilon)}}};
    invoke(out, node, declared, operands, [&](Builder& b, const Values& in) {
      return normalized(b, in[0], op.axis, op.epsilon, in[0].shape(), in[1], in[2]);
    });
  }

  static void emit(Emitter& out, const Node& node, const InstanceNorm& op) {
    ValueIds operands = out.operands(node);
    Ints per_channel(node.inputs[0].rank() - 1, 1);
    per_channel[0] = out.type(operands[1]).shape[0];
    for (const size_t i : {1, 2}) operands[i] = out.reshape(operands[i], per_channel);
    const Composite declared{"instance_norm", {"input", "gamma", "beta"}, {{"eps", static_cast<float>(op.epsilon)}}};
    invoke(out, node, declared, operands, [&](Builder& b, const Values& in) {
      return normalized(b, in[0], 2, op.epsilon, in[0].shape(), in[1], in[2]);
    });
  }

  static void emit(Emitter& out, const Node& node, const GroupNorm& op) {
    const Composite declared{"group_norm",
                             {"input", "weight", "bias"},
                             {{"eps", static_cast<float>(op.epsilon)},
                              {"num_channels", node.inputs[0].dim(1).value()},
                              {"num_groups", op.groups}}};
    invoke(out, node, declared, out.operands(node), [&](Builder& b, const Values& in) {
      const Shape& shape = in[0].shape();
      const Value grouped =
          b.reshape(in[0], {shape[0], op.groups, floor_div(shape[1], op.groups), shape.from(2).product()});
      const auto per_channel = [&](Value vector) { return b.along_axis(vector, 1, shape.rank()); };
      return normalized(b, grouped, 2, op.epsilon, shape, per_channel(in[1]), per_channel(in[2]));
    });
  }

  static void emit(Emitter& out, const Node& node, const BatchNorm& op) {
    const ValueIds given = out.operands(node);
    const Composite declared{
        "batch_norm", {"input", "gamma", "beta", "mean", "variance"}, {{"eps", static_cast<float>(op.epsilon)}}};
    invoke(out, node, declared, {given[0], given[3], given[4], given[1], given[2]}, [&](Builder& b, const Values& in) {
      return in_single_precision(b, op, {in[0], in[3], in[4], in[1], in[2]});
    });
  }

  static void emit(Emitter& out, const Node& node, const RmsNorm& op) {
    emit_rms_norm(out, node, op.epsilon, filled_like_axes(out, node.inputs[0], op.axes[0], 1));
  }

  static void emit(Emitter& out, const Node& node, const ScaledRmsNorm& op) {
    emit_rms_norm(out, node, op.epsilon, out[node.inputs[1]]);
  }

  static void emit(Emitter& out, const Node& node, const HeadAttention& op) {
    Composite declared{"scaled_dot_product_attention",
                       {"query", "key", "value", "attn_mask"},
                       {{"is_causal", false}, {"scale", static_cast<float>(op.scale)}, {"window_size", int64_t{0}}}};
    declared.inputs.resize(node.inputs.size());
    invoke(out, node, declared, out.operands(node),
           [&](Builder& b, const Values& in) { return b.build(Attention{op.scale}, in); });
  }

  /// The base and the scale only serve to compute the angles, which are given here.
  static void emit(Emitter& out, const Node& node, const Rotary& /*op*/) {
    const Composite declared{
        "rope", {"input", "cos", "sin"}, {{"base", 10000.0F}, {"interleaved", false}, {"scale", 1.0F}}};
    invoke(out, node, declared, out.operands(node), [](Builder& b, const Values& in) {
      const int64_t last = in[0].rank() - 1;
      const Dim half = in[1].dim(-1);
      const Value first = b.slice(in[0], last, 0, half);
      const Value second = b.slice(in[0], last, half, half);
      return b.concat(
          {b.sub(b.mul(first, in[1]), b.mul(second, in[2])), b.add(b.mul(second, in[1]), b.mul(first, in[2]))}, last);
    });
  }

  static void emit(Emitter& out, const Node& node, const Activation& /*op*/) {
    invoke(out, node, {"hard_sigmoid", {"input"}}, out.operands(node),
           [&](Builder& b, const Values& in) { return b.div(b.min(b.max(b.add(in[0], 3), 0), 6), 6); });
  }

  static void emit(Emitter& out, const Node& node, const PixelShuffle& op) {
    invoke(out, node, {"pixel_shuffle", {"input"}, {{"upscale_factor", op.factor}}}, out.operands(node),
           [&](Builder& b, const Values& in) { return b.build(op, in); });
  }

  /// Its settings are operands. The body has them built in, so they also have to tell one function from another.
  static void emit(Emitter& out, const Node& node, const Pool& op) {
    const Composite declared{
        .name = fmt::format("avg_pool_{}d", op.kernel.size()),
        .inputs = {"input", "kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override"},
        .built_in = fmt::format("{};{};{}", join(op.kernel), join(op.strides), join(op.pad_before))};
    const ValueIds operands{out[node.inputs[0]],
                            out.integers(op.kernel),
                            out.integers(op.strides),
                            out.integers(op.pad_before),
                            out.scalar(Element::boolean, 0),
                            out.scalar(Element::boolean, 1),
                            out.integer(0)};
    invoke(out, node, declared, operands, [&](Builder& b, const Values& in) { return b.build(op, {in[0]}); });
  }
};

}  // namespace

Types ScaledRmsNorm::types(TypeRule& rule) const { return {rule.input(0)}; }
Types GroupNorm::types(TypeRule& rule) const { return {rule.input(0)}; }
Types Rotary::types(TypeRule& rule) const { return {rule.input(0)}; }
Types HeadAttention::types(TypeRule& rule) const { return {rule.input(0)}; }

bool is_composite(const Node& node) {
  if (!composite_rules().has(node)) return false;
  const Shape& shape = node.inputs[0].shape();
  if (const auto* norm = node.op.as<LayerNorm>()) return shape.from(norm->axis).is_constant();
  if (const auto* norm = node.op.as<RmsNorm>())
    return norm->axes == Ints{shape.rank() - 1} && shape.back().is_constant();
  if (const auto* activation = node.op.as<Activation>()) {
    return activation->fn == ActivationFn::hard_sigmoid && static_cast<float>(activation->alpha) == 1.0F / 6 &&
           activation->beta == 0.5;
  }
  const auto* pool = node.op.as<Pool>();
  if (pool == nullptr) return true;
  const auto is_within_half = [](int64_t padding, int64_t size) { return 2 * padding <= size; };
  return pool->fn == PoolFn::average && pool->kernel.size() > 1 && pool->pad_before == pool->pad_after &&
         pool->dilations == Ints(pool->kernel.size(), 1) &&
         std::ranges::equal(pool->pad_before, pool->kernel, is_within_half);
}

const EmitTable<Emitter>& composite_rules() {
  static const auto rows =
      EmitTable<Emitter>::of<Rules, LayerNorm, InstanceNorm, GroupNorm, BatchNorm, RmsNorm, ScaledRmsNorm,
                             HeadAttention, Rotary, Activation, PixelShuffle, Pool>();
  return rows;
}

}  // namespace transom::coreai
