// This runs after half precision is chosen, which has to see the values inside an attention. So a layer is only put
// together where all its parts came out in one precision.

#include "formats/coreai/write/native_forms.h"

#include <algorithm>

#include "export/state_updates.h"
#include "formats/coreai/write/composites.h"
#include "tensor/cast.h"
#include "transforms/patterns.h"
#include "transforms/rewrite.h"

namespace transom::coreai {
namespace {

using namespace patterns;

/// The composite takes [batch, heads, positions, width], with one width for queries and values.
Value build_attention(Builder& b, const AttentionParts& parts) {
  const Shape result = parts.query.shape();
  const int64_t rank = result.rank();
  const Shape bias_shape = parts.bias ? parts.bias.shape().padded_to(rank) : Shape();
  if (parts.value.dim(-1) != result.back()) return {};
  auto [query, scale] = as_multiple(parts.query);
  if (const std::optional<double> number = parts.row_factor ? scalar_of(parts.row_factor) : 1) {
    scale *= *number;
  } else {
    query = b.mul(query, parts.row_factor);
  }
  Values operands{query, parts.key, parts.value};
  if (parts.bias) {
    // Beyond rank 4 the heads' axes are merged, so the bias has both or neither.
    const bool is_shared = rank == 4 || bias_shape.between(1, rank - 2).product() == 1;
    const Shape heads = is_shared ? bias_shape.between(1, rank - 2) : result.between(1, rank - 2);
    operands.push_back(b.expand(parts.bias, bias_shape.spliced(1, rank - 3, heads)));
  }
  for (Value& operand : operands)
    operand =
        b.reshape(operand, operand.shape().spliced(1, rank - 3, {operand.shape().between(1, rank - 2).product()}));
  return b.reshape(b.build(HeadAttention{scale}, operands), result);
}

Value build_scaled_norm(Builder& b, Value normalized, Value scale) {
  const auto* norm = normalized.produced_by<RmsNorm>();
  if (norm == nullptr || !is_composite(normalized.node()) || constant_of(scale) == nullptr) return {};
  const Shape along_last = Shape{normalized.dim(-1)}.padded_to(normalized.rank());
  if (scale.shape().padded_to(normalized.rank()) != along_last) return {};
  return b.build(ScaledRmsNorm{norm->epsilon}, {operand(normalized), b.flatten(scale)});
}

/// reshape(layer_norm(reshape(x))) * scale + shift, where each row of the norm is a group of one image's channels.
Value build_group_norm(Builder& b, Value scaled, Value shift) {
  if (!is_binary(scaled, BinaryFn::mul) || scaled.rank() < 3 || operand(scaled).produced_by<Reshape>() == nullptr)
    return {};
  const Shape& shape = scaled.shape();
  const Node& norm = operand(operand(scaled)).node();
  const auto is_per_channel = [&](Value x) {
    return constant_of(x) != nullptr &&
           x.shape().padded_to(shape.rank()) == Shape::filled(shape.rank(), 1).with(1, shape[1]);
  };
  if (norm.op.as<LayerNorm>() == nullptr || norm.inputs.size() > 1 || operand(scaled).shape() != shape ||
      !is_per_channel(operand(scaled, 1)) || !is_per_channel(shift))
    return {};
  const auto [axis, epsilon] = *norm.op.as<LayerNorm>();
  const std::optional<int64_t> groups =
      exact_quotient(norm.types[0].shape.first(axis).product(), shape[0]).value_or(0).constant();
  if (!groups || *groups == 0 || shape[1].value() % *groups != 0) return {};
  return b.build(GroupNorm{*groups, epsilon},
                 {b.reshape(norm.inputs[0], shape), b.flatten(operand(scaled, 1)), b.flatten(shift)});
}

/// Whether the two halves of the last axis are equal, as those of a table of angles are.
bool has_equal_halves(Value x, int depth = 12) {
  const Node& node = x.node();
  const int64_t last = x.rank() - 1;
  if (last < 0 || x.dim(last) == 1) return true;
  if (const Tensor* table = constant_of(x)) {
    const std::string_view bytes = bytes_of(*table);
    const size_t half = table->shape().back() / 2 * byte_width(x.dtype());
    for (size_t row = 0; row < bytes.size(); row += 2 * half) {
      if (bytes.substr(row, half) != bytes.substr(row + half, half)) return false;
    }
    return true;
  }
  if (depth == 0 || node.inputs.empty()) return false;
  if (node.op == Concat{last}) return node.inputs.size() == 2 && node.inputs[0] == node.inputs[1];
  const auto holds_for = [&](Value input) { return has_equal_halves(input, depth - 1); };
  if (is_elementwise(node.op)) return std::ranges::all_of(node.inputs, holds_for);
  const Value source = node.inputs[0];
  const auto* gather = node.op.as<Gather>();
  const auto* transpose = node.op.as<Transpose>();
  const bool keeps_last_axis = node.op.as<Reshape>() || node.op.as<Slice>() || node.op.as<Expand>() ||
                               (gather != nullptr && gather->axis < source.rank() - 1) ||
                               (transpose != nullptr && transpose->perm.back() == last);
  return keeps_last_axis && source.rank() > 0 && source.dim(-1) == x.dim(last) && holds_for(source);
}

/// Whether `turned` is concat(-second half of x, first half of x).
bool is_quarter_turn(Builder& b, Value turned, Value x) {
  const int64_t last = x.rank() - 1;
  if (last < 0 || turned.node().op != Concat{last} || turned.node().inputs.size() != 2) return false;
  const std::optional<int64_t> width = x.dim(last).constant();
  if (!width || *width % 2 != 0 || !is_unary(operand(turned, 0), UnaryFn::neg)) return false;
  // The builder shares equal nodes, so building a slice again finds the one that is there.
  return operand(turned, 1) == b.slice(x, last, 0, *width / 2) &&
         operand(operand(turned, 0)) == b.slice(x, last, *width / 2, *width / 2);
}

/// x cos + quarter_turn(x) sin
Value build_rotary(Builder& b, Value straight, Value turned) {
  if (!is_binary(straight, BinaryFn::mul) || !is_binary(turned, BinaryFn::mul)) return {};
  const Value x = operand(straight);
  if (x.shape() != straight.shape() || x.shape() != turned.shape() || !is_quarter_turn(b, operand(turned), x))
    return {};
  Values operands{x};
  for (const Value table : {operand(straight, 1), operand(turned, 1)}) {
    if (table.rank() == 0 || table.dim(-1) != x.dim(-1) || !has_equal_halves(table)) return {};
    operands.push_back(b.slice(table, table.rank() - 1, 0, floor_div(x.dim(-1), 2)));
  }
  return b.build(Rotary{}, operands);
}

Value build_composite(Builder& b, const Op& op, const Values& in) {
  constexpr std::pair<BinaryFn, Value (*)(Builder&, Value, Value)> kPatterns[] = {
      {BinaryFn::mul, build_scaled_norm}, {BinaryFn::add, build_group_norm}, {BinaryFn::add, build_rotary}};
  for (const auto& [last_step, build] : kPatterns) {
    for (size_t first = 0; first < 2 && op == Binary{last_step}; ++first) {
      if (const Value whole = build(b, in[first], in[1 - first])) return whole;
    }
  }
  return {};
}

}  // namespace

Graph to_native_forms(const Graph& graph, const Signature& signature) {
  AttentionFinder attentions(graph);
  return rebuild_with_state_updates(graph, signature, [&](Builder& b, const Node& old, const Values& in) {
    const std::optional<AttentionParts> parts = attentions.ending_in(old, in);
    const Value form = parts ? build_attention(b, *parts) : build_composite(b, old.op, in);
    return form ? std::optional(Values{form}) : std::nullopt;
  });
}

}  // namespace transom::coreai
