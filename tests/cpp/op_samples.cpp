#include "op_samples.h"

#include "support/text.h"

namespace transom::testing {
namespace {

struct Row {
  std::string_view parameters;
  std::string_view body;
};

constexpr std::string_view kImage = "x: f32[n, 2, m, 5]";

// Every body defines y. Float inputs lie in (-2, 2), and integer ones in [0, 2].
constexpr Row kRows[] = {
    {"x: f32[n]", "c = constant(value=f32[2, 1]{1, -2.5}); y: f32[2, n] = mul(x, c)"},
    {"x: f32[n, m]", "y: i64[2] = sizes(values=[n*m + 1, max(n - m, 0) - (n - 5)//2])"},
    {"x: f32[2*n + 1]", "y: i64[n] = iota(length=n)"},
    {"x: i64[1], z: f32[3]", "i = item(x, size=u); y: f32[u + 1] = slice(z, begin=[0], size=[u + 1], step=[1])"},
    {"c: bool[n, 1], x: f32[3], z: f32[]", "y: f32[n, 3] = select(c, x, z)"},
    {"x: f32[n]", "y: i32[n] = cast(x, dtype=i32)"},
    {"x: f32[n]", "y = clamp(x, alpha=-0.5, beta=1)"},
    {"x: f32[n]", "y = leaky_relu(x, alpha=0.25)"},
    {"x: f32[n]", "y = elu(x, alpha=1.5)"},
    {"x: f32[n]", "y = fake_quantize(x, scale=0.25, zero_point=3)"},
    {"x: f32[n, 3]", "y = fake_quantize_dynamic(x, levels=255)"},
    {"x: f32[n]", "y = hard_sigmoid(x, alpha=0.75, beta=0.5)"},
    {"x: f32[n]", "c = constant(value=f32[]{2}); y = pow(c, x)"},
    {"x: i64[n]", "c = constant(value=i64[4, 1]{3, -3, 2, -1}); d = neg(x); y: i64[4, n] = floor_div(d, c)"},
    {"x: i64[n]", "c = constant(value=i64[2, 1]{3, -3}); d = neg(x); e = mod(d, c); f = fmod(d, c); y = concat(e, f)"},
    {"x: u8[n]", "c = constant(value=u8[]{200}); y: u8[n] = mul(x, c)"},
    {"x: bool[n], z: bool[n]", "a = bit_and(x, z); b = bit_or(x, z); c = bit_xor(a, b); y = logical_not(c)"},
    {"x: f32[n], z: f32[n]", "c = complex(x, z); d = conj(c); e = mul(c, d); a = real(e); b = imag(d); y = add(a, b)"},
    {kImage, "y: f32[m, 10, n] = reshape(x, shape=[m, 10, n])"},
    {kImage, "y: f32[5, n, m, 2] = transpose(x, perm=[3, 0, 2, 1])"},
    {"x: i64[1, 3, 1]", "y: i64[4, 3, 2] = expand(x, shape=[4, 3, 2])"},
    {kImage, "y = slice(x, begin=[0, 1, m - 1, 0], size=[(n + 1)//2, 1, 1, 2], step=[2, 1, 1, 3])"},
    {"x: f32[n, 5], z: f32[n, 2]",
     "a = slice_update(x, z, axis=1, begin=1); y = slice_update(a, z, axis=1, begin=0, step=3)"},
    {"x: f32[n, 2], z: f32[m, 2]", "y: f32[n + m, 2] = concat(x, z, axis=0)"},
    {kImage,
     "y: f32[2*n - 1, 2, m + 1, 8] = pad(x, mode=constant, before=[n - 1, 0, 1, 1], after=[0, 0, 0, 2], value=3)"},
    {kImage, "y = pad(x, mode=reflect, before=[0, 1, m - 1, 2], after=[0, 1, 0, 4])"},
    {kImage, "y = pad(x, mode=replicate, before=[2, 0, 3, 0], after=[0, 0, n, 7])"},
    {kImage, "y = pad(x, mode=circular, before=[0, 0, m//2, 5], after=[1, 0, 0, 2])"},
    {kImage, "y = flip(x, axes=[0, 3])"},
    {"x: f32[n, 8, m, 3]", "y: f32[n, 2, 2*m, 6] = pixel_shuffle(x, factor=2)"},
    {"x: f32[n, 2, 3*m, 6]", "y: f32[n, 18, m, 2] = pixel_unshuffle(x, factor=3)"},
    {"x: f32[2, n, 2], e: bool[2, n]",
     "s = constant(value=f32[]{3}); z = add(x, s); c = concat(x, z, axis=2);"
     "y: bool[2, n] = non_max_suppression(c, e, most_overlap=0.25, most_kept=3)"},
    {"x: f32[2, 3, n], i: i64[m, 2]", "y: f32[2, m, 2, n] = gather(x, i, axis=1)"},
    {"x: bool[n, 3], i: i64[n, 5]", "y: bool[n, 5] = gather_along(x, i, axis=1)"},
    {"x: f32[3, n], i: i64[4, n], z: f32[4, n]", "y: f32[3, n] = scatter_along(x, i, z, axis=0, mode=add)"},
    {"x: bool[n, 3]", "y: i64[u, 2] = nonzero(x, count=u)"},
    {kImage, "y: i64[n, 2, 1, 5] = arg_extreme(x, axis=2, largest=false)"},
    {kImage, "y = cumsum(x, axis=2)"},
    {kImage, "y: i64[n, 2, m, 3] = arg_sort(x, axis=3, descending=true, count=3)"},
    {kImage, "y = arg_sort(x, axis=2, count=(m + 1)//2)"},
    {"x: f32[2, 1, 3, n], z: f32[4, m, 3]", "y: f32[2, 4, n, m] = matmul(x, z, transpose_a=true, transpose_b=true)"},
    {"x: f32[n, 3]",
     "w = constant(value=f32[2, 3]{1, 2, 3, 4, 5, 6}); b = constant(value=f32[2]{7, 8}); y: f32[n, 2] = linear(x, w, "
     "b)"},
    {"x: f32[n, 4, m + 4], w: f32[6, 2, 3], b: f32[6]",
     "y: f32[n, 6, m//2 + 1] = conv(x, w, b, strides=[2], dilations=[2], pad_before=[1], pad_after=[0], groups=2)"},
    {"x: f32[n, 4, m], w: f32[4, 3, 2], b: f32[6]",
     "y: f32[n, 6, 3*m - 1] = conv_transpose(x, w, b, strides=[3], dilations=[1], pad_before=[1], pad_after=[-1], "
     "groups=2)"},
    {kImage,
     "y: f32[n, 2, (m + 1)//2, 3] = pool_max(x, kernel=[3, 2], strides=[2, 1], dilations=[1, 2], pad_before=[1, 0], "
     "pad_after=[1, 0])"},
    {kImage,
     "y = pool_average(x, kernel=[2, 3], strides=[1, 2], dilations=[1, 1], pad_before=[1, 1], pad_after=[0, 1])"},
    {kImage,
     "y = pool_average_inside(x, kernel=[2, 3], strides=[1, 2], dilations=[1, 1], pad_before=[1, 1], pad_after=[0, "
     "1])"},
    {kImage, "y: f32[n, 2, 2*m, 15] = upsample(x, factors=[2, 3])"},
    {kImage, "y = upsample(x, factors=[3, 2], linear=true, align_corners=true)"},
    {kImage, "y: f32[n, 2, n + 2, 3] = resize_linear(x, sizes=[n + 2, 3])"},
    {kImage, "y = resize_linear(x, sizes=[4, 7], align_corners=true)"},
    {"x: f32[n, 2, m, 5], g: f32[n, 3, 4, 2]", "y: f32[n, 2, 3, 4] = grid_sample(x, g, filter=linear, outside=zeros)"},
    {"x: f32[n, 2, m, 5], g: f32[n, 3, 4, 2]", "y = grid_sample(x, g, filter=cubic, outside=symmetric)"},
    {kImage,
     "p = constant(value=f32[2]{0.5, 2}); q = constant(value=f32[2]{-1, 3}); y = batch_norm(x, q, p, p, q, "
     "epsilon=0.25)"},
    {"x: f32[n, 3], g: f32[3], b: f32[3]", "y = layer_norm(x, g, b, axis=1, epsilon=0.25)"},
    {"x: f32[n, 3, m]", "y: f32[n, 3, m] = rms_norm(x, axes=[1], epsilon=0.25)"},
    {"x: f32[n, 3, m]", "y: f32[1, 3, 1] = vector_norm(x, axes=[0, 2], epsilon=0.25)"},
    {"x: f32[n, 3]", "y: f32[n, 1] = vector_norm(x, axes=[1], averages=true, epsilon=0.25)"},
    {"q: f32[2, n, 3], k: f32[m, 3], v: f32[1, m, 4], b: f32[n, m]",
     "y: f32[2, n, 4] = attention(q, k, v, b, scale=0.5)"},
    {kImage, "p = constant(value=f32[2]{0.5, 2}); y = instance_norm(x, p, p, epsilon=0.25)"},
    {kImage, "y = softmax(x, axis=2)"},
    {kImage, "z: c64[n, 2, m//2 + 1, 5] = fft_from_real(x, axis=2, length=m); y = imag(z)"},
    {kImage,
     "c = complex(x, x); z: c64[4, 2, m, 5] = fft_complex(c, axis=0, length=4, inverse=true, divisor=length); y = "
     "real(z)"},
    {kImage,
     "c = complex(x, x); y: f32[n, 2, m, n + m] = fft_to_real(c, axis=3, length=n + m, divisor=root_of_length)"},
    {"c: bool[], x: f32[n]", "y: f32[u] = if(c, sizes=[u]) () { a = concat(x, x); return a } () { return x }"},
    {"x: f32[n]", "r: f32[n] = random_uniform(shape=[n], stream=1); y = add(x, r)"},
    {"x: f32[n]", "r: f32[2, n] = random_normal(shape=[2, n], stream=1, seed=7); y = mul(x, r)"},
    {"x: f32[n], k: i64[]",
     "one = constant(value=i64[]{1}); three = constant(value=i64[]{3});"
     "y, i = while(x, k) (a: f32[n], j: i64[]) { more = less(j, three); return more }"
     "                   (a: f32[n], j: i64[]) { b = add(a, x); l = add(j, one); return b, l }"},
};

constexpr Row kTrainingRows[] = {
    {"x: f32[n], z: f32[n]", "a = detach(x); b = detach(a, z); y = watch(b, number=1)"},
    {"k: i64[], x: f32[n]", "r: f32[n, 3] = uniform(k, shape=[n, 3], stream=2); y = reduce_max(r, axes=[1])"},
    {kImage, "a: f32[2], b: f32[2] = batch_moments(x); y = concat(a, b)"},
    {"x: f32[n, 4, 9], g: f32[n, 6, 3]",
     "y: f32[6, 2, 3] = conv_weight_gradient(x, g, kernel=[3], strides=[2], dilations=[2], pad_before=[1], "
     "pad_after=[0], groups=2)"},
    {"x: f32[n, 2, 5], g: f32[n, 2, 3]",
     "y: f32[n, 2, 5] = pool_gradient(x, g, fn=max, kernel=[3], strides=[2], dilations=[1], pad_before=[1], "
     "pad_after=[1])"},
};

constexpr std::string_view kUnary =
    "neg abs sign floor ceil round sqrt rsqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh "
    "acosh "
    "atanh erf relu sigmoid gelu gelu_tanh silu softplus is_nan";
constexpr std::string_view kBinary = "add sub mul div mod fmod pow min max atan2 equal not_equal less less_equal";

OpSample sample(std::string_view parameters, std::string_view body) {
  return {fmt::format("sizes n: 1..9, m: 1..9, u: 0..27 ({}) {{ {}; return y }}", parameters, body)};
}

/// A layer of width 1 with constant weights, which is what Core ML's own ops take.
OpSample recurrent_sample(std::string_view cell, int gates) {
  const auto numbers = [&](std::string_view all) {
    std::vector<std::string_view> first = split(all, " ");
    first.resize(gates);
    return join(first);
  };
  const bool two = cell == "lstm";
  return sample(
      "x: f32[n, m, 1], h: f32[m, 1], c: f32[m, 1]",
      fmt::format("w = constant(value=f32[{0}, 1]{{{1}}}); r = constant(value=f32[{0}, 1]{{{2}}});"
                  "p = constant(value=f32[{0}]{{{2}}}); q = constant(value=f32[{0}]{{{1}}});"
                  "a, b{3} = recurrent_{4}(x, w, r, p, q, h{5}); e = add(b, {6}); y: f32[n, m, 1] = sub(a, e)",
                  gates, numbers("0.5 -1 2 0.75"), numbers("-0.25 0.5 1 -2"), two ? ", d" : "", cell, two ? ", c" : "",
                  two ? "d" : "c"));
}

}  // namespace

const std::vector<OpSample>& op_samples() {
  static const std::vector<OpSample> samples = [] {
    std::vector<OpSample> all;
    for (const auto& [parameters, body] : kRows) all.push_back(sample(parameters, body));
    for (const auto name : split(kUnary, " ")) all.push_back(sample("x: f32[n, 9]", fmt::format("y = {}(x)", name)));
    for (const auto name : split(kBinary, " "))
      all.push_back(sample("x: f32[n, 1], z: f32[5]", fmt::format("y = {}(x, z)", name)));
    for (const auto name : split("sum mean prod max min", " ")) {
      all.push_back(sample(kImage, fmt::format("y: f32[1, 2, m, 1] = reduce_{}(x, axes=[0, 3])", name)));
    }
    for (const auto& [cell, gates] : {std::pair("tanh", 1), {"relu", 1}, {"gru", 3}, {"lstm", 4}})
      all.push_back(recurrent_sample(cell, gates));
    for (const auto& [parameters, body] : kTrainingRows) all.push_back({sample(parameters, body).text, true});
    return all;
  }();
  return samples;
}

}  // namespace transom::testing
