// The fused ops of ONNX Runtime's own domain, which its transformer optimizer and model builder write.

#include "compose/activations.h"
#include "compose/attention.h"
#include "compose/quantization.h"
#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

Value plus(Builder& b, Value x, Value optional) { return optional ? b.add(x, optional) : x; }

template <UnaryFn kFn>
Results gelu(OnnxNode& n) {
  return n.b.unary(kFn, plus(n.b, n.input(0), n.optional_input(1)));
}

Results fused_matmul(OnnxNode& n) {
  n.expect_default("transBatchA", 0);
  n.expect_default("transBatchB", 0);
  const auto operand = [&](size_t index, std::string_view transposed) {
    const Value x = n.input(index);
    return n.flag(transposed) && x.rank() > 1 ? n.b.swap_axes(x, -2, -1) : x;
  };
  return n.b.mul(n.b.matmul(operand(0, "transA"), operand(1, "transB")), n.real("alpha", 1));
}

double epsilon(OnnxNode& n) { return n.real("epsilon", 1e-12F); }

Value normalized(OnnxNode& n, Value x, Value scale, Value shift) {
  if (!shift) shift = n.b.filled_constant(x.dtype(), scale.shape(), 0);
  return n.b.build(LayerNorm{x.rank() - 1, epsilon(n)}, {x, scale, shift});
}

Results skip_layer_norm(OnnxNode& n) {
  check(!n.wants(1) && !n.wants(2), "the statistics are not supported as outputs");
  const bool simplified = n.type() == "SkipSimplifiedLayerNormalization";
  const Value sum = plus(n.b, n.b.add(n.input(0), n.input(1)), n.optional_input(simplified ? 3 : 4));
  const Value y = simplified ? n.b.mul(with_unit_power(n.b, sum, wrap_axis(-1, sum.rank()), epsilon(n)), n.input(2))
                             : normalized(n, sum, n.input(2), n.optional_input(3));
  return Data{y, {}, {}, sum};
}

/// The inputs from 2 to 6 are three tables and the norm's parameters, and `weight` reads them. `positions` may be
/// absent.
Values embedded(OnnxNode& n, FunctionRef<Value(size_t)> weight, Value positions) {
  Builder& b = n.b;
  const Value ids = n.input(0);
  check(ids.rank() == 2, "the ids are {}, not [batch, positions]", ids.type());
  const auto rows = [&](size_t table, Value indices) {
    return b.gather(weight(table), b.cast(indices, DType::i64), 0);
  };
  Value sum = b.add(rows(2, ids), rows(3, positions ? positions : b.iota(ids.dim(1))));
  if (n.optional_input(1)) sum = b.add(sum, rows(4, n.input(1)));
  const Value mask = n.optional_input(7) ? n.input(7) : b.full(DType::i32, ids.shape(), 0);
  const Value lengths = b.reduce(ReduceFn::sum, b.cast(b.equal(mask, 1), DType::i32), {1});
  const Value scale = weight(5);
  return {normalized(n, sum, scale, weight(6)), b.flatten(lengths), sum};
}

Results embed_layer_norm(OnnxNode& n) {
  n.ignore("mask_index_type");  // It only says whether the second output is used.
  return embedded(
      n, [&](size_t index) { return n.input(index); }, n.optional_input(8));
}

Results quantized_embed_layer_norm(OnnxNode& n) {
  const auto weight = [&](size_t index) {
    return compose::dequantize(n.b, n.input(index), {n.input(index + 6), n.input(index + 11), 0});
  };
  return embedded(n, weight, {});
}

/// What a mask of lengths, or of ones and zeros, and a bias add to the scores. Absent if there is neither.
Value score_bias(OnnxNode& n, Value mask, Value bias, Value key) {
  Builder& b = n.b;
  const Value penalty = b.scalar(key.dtype(), n.real("mask_filter_value", -10000));
  if (!mask) return bias;
  check(mask.rank() >= 1 && mask.rank() <= 3, "a mask of {} is not supported", mask.type());
  b.unify(mask.dim(0), key.dim(0));
  const Value seen = mask.rank() == 1 ? b.less(b.iota(key.dim(2)), b.along_axis(b.cast(mask, DType::i64), 0, 4))
                                      : b.insert_axes(b.greater(mask, 0), axis_range(1, 5 - mask.rank()));
  return plus(b, b.select(seen, 0, penalty), bias);
}

/// On [batch, heads, positions, width]. Gives [batch, positions, heads * width].
Value attend(OnnxNode& n, Value query, Value key, Value value, compose::AttentionOptions how) {
  Builder& b = n.b;
  if (const double scale = n.real("scale", 0); scale != 0) how.scale = b.scalar(query.dtype(), scale);
  const auto repeated = [&](Value x) { return compose::repeat_heads(b, x, query.dim(1)); };
  return compose::merge_heads(b, compose::attend(b, query, repeated(key), repeated(value), how).result);
}

/// The same for the ops that take a padding mask and a bias, which may be absent.
Value attend_masked(OnnxNode& n, const Values& heads, Value mask, Value bias) {
  compose::AttentionOptions how{score_bias(n, mask, bias, heads[1])};
  if (n.flag("unidirectional")) how.causal_offset = heads[1].dim(2) - heads[0].dim(2);
  return attend(n, heads[0], heads[1], heads[2], how);
}

/// `all` has the queries, keys and values side by side. The other operands may be absent.
Values attend_projected(OnnxNode& n, Value all, Value mask, Value past, Value bias) {
  Builder& b = n.b;
  n.expect_default("do_rotary", 0);
  n.expect_default("past_present_share_buffer", 0);
  check(all.rank() == 3, "the input is {}, not [batch, positions, width]", n.input(0).type());
  const Shape widths = n.has("qkv_hidden_sizes") ? Shape::of(n.integers("qkv_hidden_sizes"))
                                                 : Shape::filled(3, floor_div(all.dim(2), 3));
  check(widths.rank() == 3, "qkv_hidden_sizes has {} entries", widths.rank());
  Values heads = split_into(b, all, 2, widths);
  for (Value& part : heads) part = compose::split_heads(b, part, n.integer("num_heads"));
  for (int i = 0; past && i < 2; ++i) heads[i + 1] = b.concat({b.pick(past, 0, i), heads[i + 1]}, 2);
  Values results{attend_masked(n, heads, mask, bias)};
  if (n.wants(1)) results.push_back(b.stack({heads[1], heads[2]}, 0));
  return results;
}

Results projected_attention(OnnxNode& n) {
  const Value all = plus(n.b, n.b.matmul(n.input(0), n.input(1)), n.optional_input(2));
  return attend_projected(n, all, n.optional_input(3), n.optional_input(4), n.optional_input(5));
}

Results quantized_attention(OnnxNode& n) {
  const Value sums = integer_product(n.b, n.input(0), n.optional_input(6), n.input(1), n.optional_input(7));
  const Value all = scaled_product(n.b, sums, n.input(3), n.input(4), n.optional_input(2));
  return attend_projected(n, all, n.optional_input(5), n.optional_input(8), {});
}

Results multi_head_attention(OnnxNode& n) {
  Builder& b = n.b;
  Values heads;
  Dim bias_start = 0;
  for (size_t i = 0; i < 3; ++i) {
    Value x = n.input(i);
    // Keys and values that have heads already come from a cache, and have their bias.
    if (i == 0 || x.rank() != 4) {
      check(x.rank() == 3, "input {} is {}; packed inputs are not supported", i, x.type());
      if (n.optional_input(3)) x = b.add(x, b.slice(n.input(3), 0, bias_start, x.dim(2)));
      bias_start = bias_start + x.dim(2);
      x = compose::split_heads(b, x, n.integer("num_heads"));
    }
    heads.push_back(i > 0 && n.optional_input(5 + i) ? b.concat({n.input(5 + i), x}, 2) : x);
  }
  if (n.flag("unidirectional") && !n.optional_input(6)) b.unify(heads[0].dim(2), heads[1].dim(2));
  return Values{attend_masked(n, heads, n.optional_input(4), n.optional_input(5)), heads[1], heads[2]};
}

Value rotated_at(OnnxNode& n, Value x, Value positions, size_t tables, bool interleaved) {
  const auto rows = [&](size_t index) { return n.b.gather(n.input(index), positions, 0); };
  return rotated(n.b, x, rows(tables), rows(tables + 1), interleaved);
}

Results rotary_embedding(OnnxNode& n) {
  Builder& b = n.b;
  n.expect_default("is_packed_batching", 0);
  check(n.real("scale", 1) == 1, "a scale is not supported");
  const Value given = n.input(0);
  check(n.input(2).rank() == 2 && given.rank() >= 3, "cannot rotate {} by {}", given.type(), n.input(2).type());
  const Dim width = 2 * n.input(2).dim(1);
  if (const int64_t stated = n.integer("rotary_embedding_dim", 0); stated != 0) b.unify(width, stated);
  const int64_t heads = n.integer("num_heads", 0);
  const Value x =
      given.rank() == 4 ? given : compose::split_heads(b, given, heads != 0 ? heads : floor_div(given.dim(2), width));
  Value positions = n.input(1);
  if (positions.rank() < 2) positions = b.add(b.reshape(positions, {1, 1}), b.iota(x.dim(2)));
  const Value y = rotated_at(n, x, positions, 2, n.flag("interleaved"));
  return given.rank() == 4 ? y : compose::merge_heads(b, y);
}

/// A cache of `length` positions: those of `past` before each example's `start`, then `fresh`, then zeros.
Value extended_cache(Builder& b, Value past, Value fresh, Value start, const Dim& length) {
  const Value all = b.pad_axis(past ? b.concat({past, fresh}, 2) : fresh, 2, 0, 1);
  const Value at = b.iota(length);
  const Dim first_fresh = past ? past.dim(2) : 0;
  const Value source = b.select(b.less(at, start), at, b.min(b.add(b.sub(at, start), first_fresh), all.dim(2) - 1));
  return b.build(GatherAlong{2}, {all, b.expand(b.insert_axes(source, {1, 3}), all.shape().with(2, length))});
}

Results group_query_attention(OnnxNode& n) {
  Builder& b = n.b;
  check(n.integer("smooth_softmax", 0) <= 0, "smooth_softmax is not supported");
  const Shape counts{n.integer("num_heads"), n.integer("kv_num_heads"), n.integer("kv_num_heads")};
  Values heads;
  if (n.optional_input(1)) {
    for (size_t i = 0; i < 3; ++i) heads.push_back(compose::split_heads(b, n.input(i), counts[i]));
  } else {
    heads = split_into(b, compose::split_heads(b, n.input(0), counts[0] + 2 * counts[1]), 1, counts);
  }
  // The first call fills the cache from its start, however short the examples are.
  const Dim count = heads[0].dim(2);
  const Value last = b.reshape(b.cast(n.input(5), DType::i64), {heads[0].dim(0), 1});
  const Value start = b.max(b.sub(last, count - 1), 0);
  const Value positions = b.add(start, b.iota(count));
  const bool interleaved = n.flag("rotary_interleaved");
  if (n.flag("do_rotary")) {
    for (size_t i = 0; i < 2; ++i) heads[i] = rotated_at(n, heads[i], positions, 7, interleaved);
  }
  const Dim total = n.input_size(6, {1, Range::kUnbounded});
  const Dim length = n.optional_input(3) ? max(total, n.input(3).dim(2)) : total;
  const Value key = extended_cache(b, n.optional_input(3), heads[1], start, length);
  const Value value = extended_cache(b, n.optional_input(4), heads[2], start, length);

  const Value distance = b.sub(b.insert_axes(positions, {1, 3}), b.iota(length));
  Value seen = b.less_equal(0, distance);
  if (const int64_t window = n.integer("local_window_size", -1); window >= 0)
    seen = b.logical_and(seen, b.less(distance, window));
  return Values{attend(n, heads[0], key, value, {.mask = seen, .softcap = n.real("softcap", 0)}), key, value};
}

constexpr OnnxOp kOps[] = {
    {"com.microsoft.Gelu|com.microsoft.BiasGelu", gelu<UnaryFn::gelu>},
    {"com.microsoft.FastGelu", gelu<UnaryFn::gelu_tanh>},
    {"com.microsoft.QuickGelu",
     [](OnnxNode& n) -> Results { return compose::swish(n.b, n.input(0), n.real("alpha", 1.702F)); }},
    {"com.microsoft.FusedMatMul|com.microsoft.TransposeMatMul", fused_matmul},
    {"com.microsoft.SkipLayerNormalization|com.microsoft.SkipSimplifiedLayerNormalization", skip_layer_norm},
    {"com.microsoft.EmbedLayerNormalization", embed_layer_norm},
    {"com.microsoft.QEmbedLayerNormalization", quantized_embed_layer_norm},
    {"com.microsoft.Attention", projected_attention},
    {"com.microsoft.QAttention", quantized_attention},
    {"com.microsoft.MultiHeadAttention", multi_head_attention},
    {"com.microsoft.GroupQueryAttention", group_query_attention},
    {"com.microsoft.RotaryEmbedding", rotary_embedding},
};

}  // namespace

Family transformer_ops() { return kOps; }

}  // namespace transom::onnx
