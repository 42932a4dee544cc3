// Attention, and the fused transformer layers that a trace records when no gradient is needed.

#include "compose/attention.h"

#include <limits>

#include "formats/torch/aten/nn/families.h"
#include "formats/torch/aten/nn/layers.h"

namespace transom::torch {
namespace {

compose::Attended scaled_dot_product(Call& c) {
  Builder& b = c.b;

  const Value query = c.tensor("query");
  const bool grouped = c.has("enable_gqa") ? c.flag("enable_gqa") : query.rank() == 4;
  const auto for_each_head = [&](std::string_view name) {
    return grouped ? compose::repeat_heads(b, c.tensor(name), query.dim(-3)) : c.tensor(name);
  };
  compose::AttentionOptions how{.mask = c.optional_tensor("attn_mask"),
                                .dropout = dropped_share(b, c.number("dropout_p"), true)};
  if (c.has("scale")) how.scale = c.operand("scale", query.dtype());
  if (c.flag("is_causal")) how.causal_offset = 0;
  return compose::attend(b, query, for_each_head("key"), for_each_head("value"), how);
}

/// The keys that each query may see, from a mask of the fused ops, in which anything but zero hides a key.
Value visible_keys(Call& c) {
  if (!c.has("mask")) return {};
  const Value visible = c.b.logical_not(c.operand("mask", DType::boolean));
  // Type 0 is [queries, keys], type 1 is [batch, keys], and type 2 has all axes.
  const bool per_sequence = (!c.has("mask_type") || c.integer("mask_type") == 1) && visible.rank() == 2;
  return per_sequence ? c.b.insert_axes(visible, {1, 2}) : visible;
}

Value linear(Call& c, Value x, std::string_view weight, std::string_view bias) {
  return c.b.build(Linear{}, {x, c.tensor(weight), c.tensor(bias)});
}

compose::Attended multi_head(Call& c, const Values& query_key_value, const Dim& heads, Value visible) {
  Builder& b = c.b;
  const Dim width = c.size("embed_dim");
  Values parts;
  for (const Value x : query_key_value) {
    const auto own_rows = [&](std::string_view name) {
      return b.slice(c.tensor(name), 0, width * int64_t{std::ssize(parts)}, width);
    };
    const Value projected = b.build(Linear{}, {x, own_rows("qkv_weight"), own_rows("qkv_bias")});
    parts.push_back(compose::split_heads(b, projected, heads));
  }
  compose::Attended out =
      compose::attend(b, parts[0], parts[1], parts[2], {.mask = visible, .zeroes_fully_masked_rows = false});
  out.result = linear(c, compose::merge_heads(b, out.result), "proj_weight", "proj_bias");
  return out;
}

Argument multi_head_attention(Call& c) {
  const compose::Attended out =
      multi_head(c, {c.tensor("query"), c.tensor("key"), c.tensor("value")}, c.size("num_head"), visible_keys(c));
  const bool averages = c.flag("average_attn_weights");
  if (!c.flag("need_weights")) return Values{out.result, saved_for_backward(c.b, out.result.dtype())};
  return Values{out.result, averages ? c.b.squeeze(c.b.reduce(ReduceFn::mean, out.weights, {1}), {1}) : out.weights};
}

/// Sequences of different lengths. They stay padded, and travel as a list of these two.
struct Nested {
  Value padded;  ///< [batch, positions, width]
  Value valid;   ///< [batch, positions]

  static Nested of(Builder& b, const Argument& argument) {
    check(argument.is_list() && argument.list().size() == 2, "expected a nested tensor that was made from a mask");
    return {argument.list()[0].tensor().read(b), argument.list()[1].tensor().read(b)};
  }
  Argument argument() const { return Values{padded, valid}; }
};

/// Each sequence ends at its first hidden position.
Argument nest(Call& c) {
  Builder& b = c.b;
  const Value hidden = b.cast(b.logical_not(c.operand("mask", DType::boolean)), DType::i32);
  return Nested{c.self(), b.equal(b.build(CumSum{1}, {hidden}), 0)}.argument();
}

Argument unnest(Call& c) {
  Builder& b = c.b;
  const auto [padded, valid] = Nested::of(b, c["self"]);
  const Value filled = b.select(b.unsqueeze(valid, 2), padded, c.number("padding"));
  if (c.has("output_size")) {
    const Shape sizes = sizes_per_axis(c, "output_size", 3);
    const Shape more{sizes[0] - filled.dim(0), sizes[1] - filled.dim(1), sizes[2] - filled.dim(2)};
    return b.pad(filled, PadMode::constant, {0, 0, 0}, more, c.number("padding"));
  }
  const Value longest = b.reduce(ReduceFn::max, b.reduce(ReduceFn::sum, b.cast(valid, DType::i64), {1}), {0});
  return b.slice(filled, 1, 0, b.to_sizes(longest, {1, filled.dim(1).range().highest})[0]);
}

Value encode(Call& c, Value x, Value visible) {
  Builder& b = c.b;
  const auto residual = [&](std::string_view weight, std::string_view bias, FunctionRef<Value(Value)> block) {
    const auto norm = [&](Value y) {
      return b.build(LayerNorm{2, c.number("eps")}, {y, c.tensor(weight), c.tensor(bias)});
    };
    x = c.flag("norm_first") ? b.add(x, block(norm(x))) : norm(b.add(x, block(x)));
  };
  residual("norm_weight_1", "norm_bias_1", [&](Value y) {
    return multi_head(c, {y, y, y}, c.size("num_heads"), visible).result;
  });
  residual("norm_weight_2", "norm_bias_2", [&](Value y) {
    const Value wide = linear(c, y, "ffn_weight_1", "ffn_bias_1");
    return linear(c, b.unary(c.flag("use_gelu") ? UnaryFn::gelu : UnaryFn::relu, wide), "ffn_weight_2", "ffn_bias_2");
  });
  return x;
}

Argument encoder_layer(Call& c) {
  if (c["src"].is_tensor()) return encode(c, c.self(), visible_keys(c));
  const auto [padded, valid] = Nested::of(c.b, c["src"]);
  // Whatever the padding holds must not reach the other positions, as a NaN would.
  const Value cleared = c.b.select(c.b.unsqueeze(valid, 2), padded, 0);
  return Nested{encode(c, cleared, c.b.insert_axes(valid, {1, 2})), valid}.argument();
}

Argument masked_softmax(Call& c) {
  const Value x = c.self();
  const Value visible = x.rank() == 4 ? visible_keys(c) : c.b.logical_not(c.tensor("mask"));
  const Value scores = c.b.select(visible, x, -std::numeric_limits<double>::infinity());
  return c.b.build(Softmax{c.has("dim") ? c.axis("dim", x.rank()) : x.rank() - 1}, {scores});
}

constexpr AtenOp kOps[] = {
    {"scaled_dot_product_attention(query, key, value, attn_mask=None, dropout_p=0, is_causal=False, scale=None, "
     "enable_gqa=False)",
     [](Call& c) -> Argument { return scaled_dot_product(c).result; }},
    {"_scaled_dot_product_attention_math(query, key, value, attn_mask=None, dropout_p=0, is_causal=False, "
     "dropout_mask=None, scale=None, enable_gqa=False)",
     [](Call& c) -> Argument {
       const compose::Attended out = scaled_dot_product(c);
       return Values{out.result, out.weights};
     }},
    {"_scaled_dot_product_flash_attention_for_cpu(query, key, value, dropout_p=0, is_causal=False, attn_mask=None, "
     "scale=None)",
     [](Call& c) -> Argument {
       return Values{scaled_dot_product(c).result, saved_for_backward(c.b, DType::f32)};
     }},
    {"_native_multi_head_attention(query, key, value, embed_dim, num_head, qkv_weight, qkv_bias, proj_weight, "
     "proj_bias, mask=None, need_weights=True, average_attn_weights=True, ~mask_type=None)",
     multi_head_attention},
    {"_transformer_encoder_layer_fwd(src, embed_dim, num_heads, qkv_weight, qkv_bias, proj_weight, proj_bias, "
     "use_gelu, norm_first, eps, norm_weight_1, norm_bias_1, norm_weight_2, norm_bias_2, ffn_weight_1, ffn_bias_1, "
     "ffn_weight_2, ffn_bias_2, mask=None, ~mask_type=None)",
     encoder_layer},
    {"_nested_tensor_from_mask(t, mask, ~mask_check=True)", nest},
    {"_nested_tensor_from_mask_left_aligned(t, mask)",
     [](Call&) -> Argument {
       fail(
           "a scripted TransformerEncoder chooses its path by the padding mask's contents; trace or export it, or "
           "build it with enable_nested_tensor=False");
     }},
    {"to_padded_tensor|nested_to_padded_tensor(self, padding, output_size=None)", unnest},
    {"_masked_softmax(self, mask, dim=None, ~mask_type=None)", masked_softmax},
};

}  // namespace

Family attention_ops() { return {"Attention", kOps}; }

}  // namespace transom::torch
