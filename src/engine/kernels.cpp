#include "engine/kernels.h"

#include "engine/limits.h"
#include "transforms/rewrite.h"
#include "transforms/simplify.h"

namespace transom::engine {
namespace {

constexpr int64_t kHeight = 2;
constexpr int64_t kWidth = 3;
/// A sum of more convolutions is slower than one that leaves the engine.
constexpr int64_t kMostTerms = 32;

/// Moves each run of `stride` neighbours along the width into the channels.
Value phases_as_channels(Builder& b, Value x, int64_t stride) {
  const Dim runs = floor_div(x.dim(kWidth), stride);
  const Value phases = b.move_axis(b.reshape(x, x.shape().spliced(kWidth, 1, {runs, stride})), 4, 2);
  return b.reshape(phases, {x.dim(0), x.dim(1) * stride, x.dim(kHeight), runs});
}

/// A kernel with a stride is a narrower one without, on the phases of its input.
Value by_phases(Builder& b, Conv op, Values in, const Dim& result_width) {
  const int64_t stride = std::exchange(op.strides[1], 1);
  const Dim taps = ceil_div(in[1].dim(kWidth), stride);
  const int64_t before = std::exchange(op.pad_before[1], 0);
  op.pad_after[1] = 0;
  const Dim after = (result_width + taps - 1) * stride - in[0].dim(kWidth) - before;
  in[0] = phases_as_channels(b, b.pad_axis(in[0], kWidth, before, after), stride);
  in[1] = phases_as_channels(b, b.pad_axis(in[1], kWidth, 0, taps * stride - in[1].dim(kWidth)), stride);
  return b.build(op, in);
}

/// The sum over the parts of the kernel, each on the input shifted by where the part begins.
Value by_parts(Builder& b, Conv op, const Values& in, int64_t axis, int64_t most_taps, const Dim& result_size) {
  const int64_t side = axis - kHeight;
  const int64_t taps = in[1].dim(axis).value();
  const Value x = b.pad_axis(in[0], axis, std::exchange(op.pad_before[side], 0), std::exchange(op.pad_after[side], 0));
  Value sum;
  for (int64_t first = 0; first < taps; first += most_taps) {
    const int64_t count = std::min(most_taps, taps - first);
    const Dim span = (result_size - 1) * op.strides[side] + (count - 1) * op.dilations[side] + 1;
    Values operands{b.slice(x, axis, first * op.dilations[side], span), b.slice(in[1], axis, first, count)};
    if (!sum && in.size() == 3) operands.push_back(in[2]);
    sum = sum ? b.add(sum, b.build(op, operands)) : b.build(op, operands);
  }
  return sum;
}

/// The same for a transposed convolution, where it is the results that are shifted.
Value transposed_by_parts(Builder& b, ConvTranspose op, const Values& in, const Dim& result_width) {
  const int64_t taps = in[1].dim(kWidth).value();
  const int64_t count = (taps + kWidestKernel - 1) / kWidestKernel;
  const int64_t before = std::exchange(op.pad_before[1], 0);
  op.pad_after[1] = 0;
  Value sum = in.size() == 3 ? b.along_axis(in[2], 1, 4) : Value();
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = i * taps / count;
    const Value part = b.build(op, {in[0], b.slice(in[1], kWidth, first, (i + 1) * taps / count - first)});
    const int64_t shift = first * op.dilations[1] - before;
    const Value placed = b.pad_axis(part, kWidth, shift, result_width - part.dim(kWidth) - shift);
    sum = sum ? b.add(sum, placed) : placed;
  }
  return sum;
}

std::optional<Values> with_smaller_kernel(Builder& b, const Node& node) {
  const auto* conv = node.op.as<Conv>();
  const auto* transposed = node.op.as<ConvTranspose>();
  const Values& in = node.inputs;
  if ((conv == nullptr && transposed == nullptr) || in[0].rank() != 4 || constant_of(in[1]) == nullptr)
    return simplify_node(b, node);
  const Shape& result = node.types[0].shape;
  if (transposed != nullptr) {
    const int64_t taps = in[1].dim(kWidth).value();
    // Each part has to reach into the result.
    const bool can_split = taps > kWidestKernel && taps <= kWidestKernel * kMostTerms &&
                           b.proves(less(taps * transposed->dilations[1], result[kWidth]));
    return can_split ? std::optional(Values{transposed_by_parts(b, *transposed, in, result[kWidth])}) : std::nullopt;
  }
  if (in[1].dim(kWidth).value() > kWidestKernel && conv->strides[1] > 1 && conv->dilations[1] == 1 &&
      in[0].dim(kWidth).is_constant())
    return Values{by_phases(b, *conv, in, result[kWidth])};
  for (const auto& [axis, most] : {std::pair(kWidth, kWidestKernel), std::pair(kHeight, kHighestKernel)}) {
    const int64_t taps = in[1].dim(axis).value();
    const bool has_known_span = conv->strides[axis - kHeight] == 1 || in[0].dim(axis).is_constant();
    if (taps > most && taps <= most * kMostTerms && has_known_span)
      return Values{by_parts(b, *conv, in, axis, most, result[axis])};
  }
  return std::nullopt;
}

}  // namespace

Graph shrink_kernels(const Graph& graph) { return rebuild(graph, with_smaller_kernel); }

}  // namespace transom::engine
