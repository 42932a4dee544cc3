// Attention and its position embedding.

#include "compose/attention.h"

#include <limits>

#include "formats/onnx/read/rounds.h"
#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// As [batch, heads, positions, width].
Value with_heads(OnnxNode& n, size_t index, std::string_view count) {
  const Value x = n.input(index);
  if (x.rank() != 4) return compose::split_heads(n.b, x, n.integer(count));
  if (n.integer(count, 0) != 0) n.b.unify(x.dim(1), n.integer(count));
  return x;
}

/// `mask`, which may be absent, with all hidden that is not `visible`.
Value restricted(Builder& b, Value mask, Value visible) {
  if (!mask) return visible;
  return mask.dtype() == DType::boolean ? b.logical_and(mask, visible) : b.select(visible, mask, kHidden);
}

/// The mask for all `keys`, which hides those that it is too short for and those that are padding.
Value mask_of(OnnxNode& n, const Dim& keys) {
  Builder& b = n.b;
  Value mask = n.optional_input(3);
  const bool is_bool = !mask || mask.dtype() == DType::boolean;
  if (mask && mask.rank() > 0 && mask.dim(-1) != 1) {
    const Shape none = Shape::filled(mask.rank(), 0);
    b.require(less_equal(mask.dim(-1), keys), "the mask is no longer than the keys");
    const Shape missing = none.with(mask.rank() - 1, keys - mask.dim(-1));
    mask = b.build(Pad{PadMode::constant, none, missing, is_bool ? 0 : kHidden}, {mask});
  }
  return n.optional_input(6) ? restricted(b, mask, b.less(b.iota(keys), b.along_axis(n.input(6), 0, 4))) : mask;
}

/// Hides what lies outside a window around each query, and what follows the query where `is_causal`. The queries
/// come after the past, or else are the last of the keys that are not padding.
Value within_window(OnnxNode& n, Value mask, const Dim& queries, const Dim& keys, bool is_causal) {
  Builder& b = n.b;
  const int64_t left = n.integer("left_window_size", -1);
  const int64_t right = n.integer("right_window_size", -1);
  check(left >= -1 && right >= -1, "the window reaches {} to the left and {} to the right", left, right);
  if (left < 0 && right < 0 && !is_causal) return mask;
  Value first = b.scalar(DType::i64, n.optional_input(4) ? n.input(4).dim(2) : Dim(0));
  if (n.optional_input(6) && !n.optional_input(4)) first = b.sub(b.along_axis(n.input(6), 0, 4), queries);
  const Value ahead = b.sub(b.iota(keys), b.add(b.unsqueeze(b.iota(queries), 1), first));
  if (left >= 0) mask = restricted(b, mask, b.less_equal(-left, ahead));
  if (right >= 0 || is_causal) mask = restricted(b, mask, b.less_equal(ahead, is_causal ? 0 : right));
  return mask;
}

Results attention(OnnxNode& n) {
  Builder& b = n.b;
  const Value query = with_heads(n, 0, "q_num_heads");
  const auto remembered = [&](size_t index, size_t past) {
    const Value fresh = with_heads(n, index, "kv_num_heads");
    return n.optional_input(past) ? b.concat({n.input(past), fresh}, 2) : fresh;
  };
  const Value key = remembered(1, 4);
  const Value value = remembered(2, 5);
  const DType asked = n.dtype("softmax_precision", query.dtype());
  const DType dtype = asked == query.dtype() || query.dtype() == DType::f64 ? query.dtype()
                      : asked == DType::f64                                 ? asked
                                                                            : DType::f32;
  compose::AttentionOptions how{.mask = mask_of(n, key.dim(2)), .softcap = std::max(n.real("softcap", 0), 0.0)};
  if (n.has("scale")) how.scale = b.scalar(dtype, n.real("scale", 1));
  if (n.flag("is_causal") && (n.optional_input(4) || !n.optional_input(6)))
    how.causal_offset = n.optional_input(4) ? n.input(4).dim(2) : 0;
  how.mask = within_window(n, how.mask, query.dim(2), key.dim(2), n.flag("is_causal") && !how.causal_offset);
  const auto for_each_query = [&](Value x) { return compose::repeat_heads(b, b.cast(x, dtype), query.dim(1)); };
  const compose::Attended out =
      compose::attend(b, b.cast(query, dtype), for_each_query(key), for_each_query(value), how);

  const Values stages{out.products, out.capped, out.masked, out.weights};
  const int64_t stage = n.integer("qk_matmul_output_mode", 0);
  check(stage >= 0 && stage < std::ssize(stages), "qk_matmul_output_mode is {}", stage);
  const Value result = n.input(0).rank() == 3 ? compose::merge_heads(b, out.result) : out.result;
  return Values{b.cast(result, query.dtype()), key, value, b.cast(stages[stage], query.dtype())};
}

Results rotary_embedding(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = with_heads(n, 0, "num_heads");
  const int64_t given = n.integer("rotary_embedding_dim", 0);
  const auto table = [&](size_t index) {
    return n.optional_input(3) ? b.gather(n.input(index), b.cast(n.input(3), DType::i64), 0) : n.input(index);
  };
  const Value y = rotated(b, x, table(1), table(2), n.flag("interleaved"));
  b.unify(table(1).dim(2), floor_div(given == 0 ? x.dim(3) : given, 2));
  return n.input(0).rank() == 3 ? compose::merge_heads(b, y) : y;
}

/// Each head keeps a matrix of [key width, value width], to which every position adds an outer product.
Results linear_attention(OnnxNode& n) {
  Builder& b = n.b;
  n.ignore("chunk_size");  // A hint for tuning.
  const int64_t key_heads = n.integer("kv_num_heads");
  const int64_t given_query_heads = n.integer("q_num_heads");
  // With more heads of values, each head of queries and keys serves several of them.
  const int64_t heads = n.integer("v_num_heads", 0) != 0 ? n.integer("v_num_heads") : key_heads;
  const int64_t query_heads = heads == key_heads ? given_query_heads : heads;
  check(key_heads > 0 && heads > 0 && heads % key_heads == 0 && query_heads % heads == 0 &&
            (heads == key_heads || given_query_heads == key_heads),
        "{} heads of queries, {} of keys and {} of values do not fit together", given_query_heads, key_heads, heads);
  const size_t rule = n.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  const auto by_head = [&](size_t index, const Dim& count) {
    return compose::split_heads(b, precise(b, n.input(index)), count);
  };
  const Value query = compose::repeat_heads(b, by_head(0, given_query_heads), query_heads);
  const Value key = compose::repeat_heads(b, by_head(1, key_heads), heads);
  const Value value = by_head(2, heads);
  const Value decay = rule <= 1 ? b.exp(by_head(4, heads)) : Value();
  const Value rate = rule % 2 == 0 ? by_head(5, n.input(5).shape().padded_to(3)[2]) : Value();
  const Value past = n.optional_input(3);
  const Value initial = past ? precise(b, past) : b.full(key.dtype(), {key.dim(0), heads, key.dim(3), value.dim(3)}, 0);

  const Round whole = run_rounds(b, {key.dim(2), {initial}}, [&](const Dim& index, const Data& carried) {
    const auto row = [&](Value x) { return b.slice(x, 2, index, 1); };
    Value state = tensor_in(carried[0]);
    if (decay) state = b.mul(state, b.swap_axes(row(decay), 2, 3));
    const Value written = rate ? b.mul(b.sub(row(value), b.matmul(row(key), state)), row(rate)) : row(value);
    state = b.add(state, b.mul(b.swap_axes(row(key), 2, 3), written));
    const Value read = b.matmul(b.reshape(row(query), {key.dim(0), heads, query_heads / heads, key.dim(3)}), state);
    Round done{{state}, {b.reshape(read, {key.dim(0), value.dim(3) * query_heads})}};
    if (n.wants(2)) done.emitted.push_back(state);
    return done;
  });
  const Value sums = b.swap_axes(whole.emitted[0], 0, 1);
  const double scale = n.real("scale", 0);
  const Value y = scale != 0 ? b.mul(sums, scale) : b.div(sums, b.sqrt(b.scalar(sums.dtype(), key.dim(3))));
  const DType state_dtype = (past ? past : n.input(0)).dtype();
  Values results{b.cast(y, n.input(0).dtype()), b.cast(tensor_in(whole.carried[0]), state_dtype)};
  if (n.wants(2)) results.push_back(b.cast(b.swap_axes(whole.emitted[1], 0, 1), state_dtype));
  return results;
}

constexpr OnnxOp kOps[] = {
    {"Attention", attention},
    {"RotaryEmbedding", rotary_embedding},
    {"LinearAttention", linear_attention},
};

}  // namespace

Value rotated(Builder& b, Value x, Value cosines, Value sines, bool interleaved) {
  check(cosines.rank() == 3 && sines.rank() == 3, "the angles are {}, not [batch, positions, pairs]", cosines.type());
  const Dim& pairs = cosines.dim(2);
  const Value first = b.slice(x, 3, 0, pairs, interleaved ? 2 : 1);
  const Value second = b.slice(x, 3, interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1);
  const auto times = [&](Value part, Value factors) { return b.mul(part, b.unsqueeze(factors, 1)); };
  const Values turned{b.sub(times(first, cosines), times(second, sines)),
                      b.add(times(first, sines), times(second, cosines))};
  const Value joined = interleaved ? b.reshape(b.stack(turned, 4), x.shape().with(3, 2 * pairs)) : b.concat(turned, 3);
  return b.concat({joined, b.slice(x, 3, 2 * pairs, x.dim(3) - 2 * pairs)}, 3);
}

Family attention_ops() { return kOps; }

}  // namespace transom::onnx
