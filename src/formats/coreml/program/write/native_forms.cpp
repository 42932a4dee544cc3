// This runs after half precision is chosen, because that has to see the values inside an attention. So an attention is
// first taken apart, and is put together again here wherever all its parts came out in one precision.

#include "formats/coreml/program/write/native_forms.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "engine/channels_first.h"
#include "formats/coreml/description.h"
#include "formats/coreml/program/write/native_ops.h"
#include "transforms/patterns.h"
#include "transforms/rewrite.h"

namespace transom::coreml {
namespace {

using namespace patterns;

Value build_attention(Builder& b, const AttentionParts& parts) {
  auto [query, scale] = as_multiple(parts.query);
  Value row_factor = parts.row_factor;
  if (const std::optional<double> number = row_factor ? scalar_of(row_factor) : std::nullopt) {
    scale *= *number;
    row_factor = {};
  }
  // The op divides by the root of the width. The usual scale undoes that only up to its own rounding.
  const double excess = scale * std::sqrt(static_cast<double>(query.dim(-1).value()));
  if (std::abs(excess - 1) > (query.dtype() == DType::f16 ? 0x1p-11 : 0x1p-23)) query = b.mul(query, excess);
  Values operands{row_factor ? b.mul(query, row_factor) : query, parts.key, parts.value};
  if (parts.bias) {
    Shape shape = parts.bias.shape().padded_to(query.rank());
    shape[query.rank() - 2] = query.dim(-2);
    shape[query.rank() - 1] = parts.key.dim(-2);
    operands.push_back(b.expand(parts.bias, shape));
  }
  return b.build(ScaledAttention{}, operands);
}

struct SplitPart {
  Split split;
  int index;
};

/// The axis that a slice cuts, if it cuts only one, of a fixed size and without gaps.
std::optional<int64_t> cut_axis(const Slice& slice, const Shape& whole) {
  Ints cut = axis_range(0, whole.rank());
  std::erase_if(cut, [&](int64_t axis) { return slice.keeps(whole, axis); });
  if (cut.size() != 1) return std::nullopt;
  const int64_t axis = cut[0];
  const bool is_fixed = whole[axis].is_constant() && slice.begin[axis].is_constant() && slice.size[axis].is_constant();
  return is_fixed && slice.step[axis] == 1 ? std::optional(axis) : std::nullopt;
}

/// The slices that together cover an axis exactly once.
std::map<const Node*, SplitPart> find_splits(const Graph& graph) {
  using ByBegin = std::multimap<int64_t, const Node*>;
  std::map<std::pair<size_t, int64_t>, ByBegin> by_source_and_axis;
  for (const Node* node : graph.body().nodes) {
    const auto* slice = node->op.as<Slice>();
    if (slice == nullptr || !is_float(node->types[0].dtype)) continue;
    if (const std::optional<int64_t> axis = cut_axis(*slice, node->inputs[0].shape()))
      by_source_and_axis[{node->inputs[0].id(), *axis}].emplace(slice->begin[*axis].value(), node);
  }
  std::map<const Node*, SplitPart> parts;
  for (const auto& [source, slices] : by_source_and_axis) {
    Split split{.axis = source.second};
    int64_t covered = 0;
    for (const auto& [begin, node] : slices) {
      if (begin != covered) break;
      covered += split.sizes.emplace_back(node->result().dim(split.axis).value());
    }
    if (split.sizes.size() != slices.size() || slices.begin()->second->inputs[0].dim(split.axis) != covered) continue;
    int index = 0;
    for (const auto& entry : slices) parts.emplace(entry.second, SplitPart{split, index++});
  }
  return parts;
}

/// A device gives arithmetic at rank 0 a result of rank 1, which an op further on would misread.
Value at_rank_1(Builder& b, const Op& op, Values operands) {
  for (Value& operand : operands) {
    if (constant_of(operand) == nullptr) operand = b.reshape(operand, {1});
  }
  return b.reshape(b.build(op, operands), {});
}

/// The ops of Apple's transformers for the Neural Engine.
Value engine_form(Builder& b, const Op& op, Values in) {
  if (const Value source = engine::channel_norm_source(op, in)) {
    in[0] = source;
    return b.move_axis(b.build(ChannelNorm{op.as<LayerNorm>()->epsilon}, in), 1, 3);
  }
  const auto is_one_matrix = [&](Value x) { return x.rank() == 4 && x.dim(0) == in[0].dim(0) && x.dim(1) == 1; };
  if (op != MatMul{} || !is_float(in[0].dtype()) || !std::ranges::all_of(in, is_one_matrix)) return {};
  const Value left = b.swap_axes(in[0], 1, 2);
  const Value right = b.swap_axes(in[1], 1, 2);
  return b.swap_axes(left.dim(3) == 1 ? b.mul(left, right) : b.build(ChannelProduct{}, {left, right}), 1, 2);
}

}  // namespace

Graph to_native_forms(const Graph& graph, const Signature& signature, int version, std::optional<Unit> unit) {
  const bool is_for_engine = unit == Unit::neural_engine;
  const std::map<const Node*, SplitPart> splits = find_splits(graph);
  AttentionFinder attentions(graph);
  const auto native_form = [&](Builder& b, const Node& old, const Values& inputs) -> Value {
    const std::optional<AttentionParts> parts = attentions.ending_in(old, inputs);
    if (parts && version >= kIos18 && !is_for_engine) return build_attention(b, *parts);
    if (const Value form = is_for_engine ? engine_form(b, old.op, inputs) : Value()) return form;
    if (const auto part = splits.find(&old); part != splits.end())
      return b.build_node(part->second.split, inputs)[part->second.index];
    return is_elementwise(old.op) && old.types[0].rank() == 0 ? at_rank_1(b, old.op, inputs) : Value();
  };
  return rebuild_with_state_updates(graph, signature, [&](Builder& b, const Node& old, const Values& inputs) {
    const Value form = native_form(b, old, inputs);
    return form ? std::optional(Values{form}) : std::nullopt;
  });
}

}  // namespace transom::coreml
