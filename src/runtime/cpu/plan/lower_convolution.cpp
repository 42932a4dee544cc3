#include <algorithm>
#include <cmath>

#include "ir/ops/training.h"
#include "runtime/cpu/kernels/channelwise.h"
#include "runtime/cpu/kernels/convolution.h"
#include "runtime/cpu/plan/lower_compressed.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"

namespace transom {
namespace {

using fast::Image;
using kernels::Window;

/// With fewer channels than this, a tap is too short a step for a product, or a pixel too narrow a row.
constexpr int64_t kFewChannels = 8;

Ints channels_last(int64_t rank) { return fast::with_innermost(fast::row_major(rank), 1); }

Ints spatial(const Ints& shape, int64_t first = 2) { return {shape.begin() + first, shape.end()}; }

/// Windows have a table for each axis, with an entry for each tap at each position.
bool has_small_tables(const Ints& kernel, const Ints& result) {
  constexpr int64_t kMostEntries = 1 << 24;
  return std::ranges::equal(kernel, spatial(result),
                            [](int64_t taps, int64_t size) { return taps <= kMostEntries / size; });
}

/// `x` as an image, looking through whatever padding or enlarging made it.
Image image_of(const Lowering& l, const View& x) {
  const fast::Selection selection = l.arrays.selection_of(x);
  const bool is_spatial = selection.positions[0].empty() && selection.positions[1].empty();
  if (!is_spatial || (selection.filler && to_double(*selection.filler) != 0)) return Image(l.arrays.floats(x));
  Image image(l.arrays.floats(selection.source));
  for (size_t axis = 0; axis < image.sources.size(); ++axis) {
    if (!selection.positions[axis + 2].empty()) image.sources[axis] = selection.positions[axis + 2];
  }
  return image;
}

Image with_neighbouring_channels(const Lowering& l, Image image) {
  if (image.view.shape[1] > 1 && image.view.strides[1] != 1)
    image.view = l.arrays.arranged(image.view, channels_last(image.view.rank()));
  return image;
}

/// [out, in, taps...] as [groups, out / groups, in, taps...]
View grouped(const View& weight, int64_t groups) {
  Ints shape = weight.shape;
  shape[0] /= groups;
  shape.insert(shape.begin(), groups);
  return *weight.reshaped(shape);
}

/// In which each tap's image channels are neighbours.
Ints tap_major(int64_t rank) { return fast::with_innermost(fast::row_major(rank), 2); }

/// A convolution's operands, which can be restated to suit the kernels.
struct Operands {
  Image image;
  Window window;
  View filters;
  View result;

  bool is_plain_along_rows() const { return filters.shape[0] == 1 && window.dilations.back() == 1; }

  bool is_depthwise() const { return filters.shape[0] > 1 && filters.shape[1] == 1 && filters.shape[2] == 1; }

  /// Leaves out the outer taps that only ever meet padding, as those of a wide dilation on a small image do.
  void drop_idle_taps() {
    for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
      const int64_t dilation = window.dilations[axis];
      const int64_t last_start = (result.shape[axis + 2] - 1) * window.strides[axis] - window.pad_before[axis];
      int64_t first = 0;
      int64_t last = window.kernel[axis] - 1;
      while (first < last && last_start + first * dilation < 0) ++first;
      while (first < last && last * dilation - window.pad_before[axis] >= std::ssize(image.sources[axis])) --last;
      window.kernel[axis] = last - first + 1;
      window.pad_before[axis] -= first * dilation;
      filters = filters.sliced(static_cast<int64_t>(axis) + 3, first, window.kernel[axis]);
    }
  }

  /// A narrow group would leave most lanes idle, so several become one, whose filters are block-diagonal.
  void join_groups(Arrays& arrays) {
    int64_t count = std::max<int64_t>(kernels::simd::kMostLanes / filters.shape[1], 1);
    while (filters.shape[0] % count != 0) --count;
    if (count == 1) return;
    Ints shape = filters.shape;
    shape[0] /= count;
    const View blocks = arrays.floats(grouped(filters, shape[0]));
    shape[1] *= count;
    shape[2] *= count;
    filters = arrays.allocate(DType::f32, shape, fast::row_major(filters.rank()));
    View diagonal{filters, blocks.shape, filters.strides};
    diagonal.strides.insert(diagonal.strides.begin() + 1,
                            blocks.shape[2] * filters.strides[1] + blocks.shape[3] * filters.strides[2]);
    arrays.copy({{arrays.number(0).broadcast_to(shape), filters}, {blocks, diagonal}});
  }

  bool has_narrow_rows() const {
    return result.shape[1] < kFewChannels && filters.shape[2] >= kFewChannels && is_plain_along_rows() &&
           window.strides.back() == 1 && window.kernel.back() > 1;
  }

  bool has_short_taps() const { return filters.shape[0] == 1 && transom::has_short_taps(filters.shape[2], window); }

  /// The filters are tap-major.
  void merge_taps(const Lowering& l) {
    filters.shape[2] *= std::exchange(filters.shape.back(), 1);
    filters.strides[2] = 1;
    transom::merge_taps(l, image, window, result, tensor_of(DType::f32, {}, {0}));
  }
};

View convolve(const Lowering& l, Operands conv);

/// With few result channels, most lanes would be idle. So each column of the filter gives channels of its own, which
/// are then shifted and added.
View convolve_by_columns(const Lowering& l, Operands conv) {
  Arrays& a = l.arrays;
  const int64_t last = conv.result.rank() - 1;
  const Ints shape = conv.result.shape;
  const int64_t taps = std::exchange(conv.window.kernel.back(), 1);
  Ints columns_first = fast::row_major(conv.filters.rank());
  std::rotate(columns_first.begin() + 1, columns_first.end() - 1, columns_first.end());
  Ints filter_shape = conv.filters.shape;
  filter_shape[1] *= std::exchange(filter_shape.back(), 1);
  conv.filters = a.reshaped(conv.filters.transposed(columns_first), filter_shape);
  Ints wide = shape;
  wide[1] *= taps;
  wide[last] += taps - 1;
  conv.result = a.allocate(DType::f32, wide, channels_last(last + 1));

  const View parts = a.arranged(convolve(l, conv), fast::row_major(last + 1));
  const auto part = [&](int64_t tap) {
    return parts.sliced(1, tap * shape[1], shape[1]).sliced(last, tap, shape[last]);
  };
  View sum = part(0);
  for (int64_t tap = 1; tap < taps; ++tap) sum = a.add(sum, part(tap));
  return sum;
}

/// Filters of whole numbers count, or add up integers, and such sums have to be exact. The first weights tell.
bool may_count(const Lowering& l, const View& filters) {
  constexpr int64_t kMostRead = 1024;
  const std::optional<Tensor>& stored = l.arrays.schedule().buffer(filters.buffer).constant;
  // Filters that are not known are mostly those of a training step. Verification makes no such guess.
  if (!stored) return l.weights == nullptr;
  const Tensor first = elements_of(*stored, 0, std::min(stored->size(), kMostRead));
  const auto count = static_cast<int64_t>(first.byte_size() / byte_width(filters.dtype));
  const std::vector<double> numbers = to_doubles(Tensor(filters.dtype, {count}, first.data(), nullptr));
  return std::ranges::all_of(numbers, [](double x) { return x == std::floor(x); });
}

/// Returns the result, which need not be in the place that was offered.
View convolve(const Lowering& l, Operands conv) {
  const bool packs_each_run = l.weights == nullptr || !l.arrays.schedule().is_constant(conv.filters);
  const View given_filters = conv.filters;
  std::string_view name = "convolution";
  auto* kernel = fast::convolution;
  conv.drop_idle_taps();
  if (l.weights != nullptr && !conv.is_depthwise()) conv.join_groups(l.arrays);
  if (conv.is_depthwise()) {
    name = "depthwise convolution";
    kernel = fast::depthwise_convolution;
  } else if (fast::suits_winograd(conv.filters, conv.window, conv.result, packs_each_run) &&
             !may_count(l, given_filters)) {
    name = "Winograd convolution";
    kernel = fast::winograd_convolution;
  } else if (conv.has_narrow_rows()) {
    return convolve_by_columns(l, conv);
  } else if (conv.has_short_taps()) {
    conv.filters = l.arrays.arranged(conv.filters, tap_major(conv.filters.rank()));
    conv.merge_taps(l);
  }
  const Image image = with_neighbouring_channels(l, conv.image);
  l.run(name, kernel(image, conv.filters, conv.window, conv.result), image.view, conv.filters);
  return conv.result;
}

Lowered with_bias(const Lowering& l, const View& result) {
  if (l.operands.size() < 3) return {l.rounded(result)};
  Ints per_channel(result.rank() - 1, 1);
  per_channel[0] = result.shape[1];
  return {l.rounded(l.arrays.add(result, l.arrays.reshaped(l.in(2), per_channel)))};
}

View new_image(const Lowering& l) { return l.arrays.allocate(DType::f32, l.shape(), channels_last(l.in(0).rank())); }

bool convolve_compressed(const Lowering& l, const Window& window, const View& result) {
  if (convolve_integers(l, l.in(0), l.in(1), window, result)) return true;
  const auto are_all = [](const Ints& numbers, int64_t wanted) {
    return std::ranges::count(numbers, wanted) == std::ssize(numbers);
  };
  const bool is_product = are_all(window.kernel, 1) && are_all(window.strides, 1) && are_all(window.pad_before, 0) &&
                          spatial(result.shape) == spatial(l.in(0).shape);
  const Ints order = channels_last(result.rank());
  return is_product &&
         multiply_compressed(l, l.in(0).transposed(order), l.in(1).axes(0, 2).swapped(0, 1), result.transposed(order));
}

Lowered lower(const Lowering& l, const Conv& op) {
  const Window window{spatial(l.in(1).shape), op.strides, op.dilations, op.pad_before};
  if (!has_small_tables(window.kernel, l.shape())) return {};
  const View result = new_image(l);
  if (op.groups == 1 && convolve_compressed(l, window, result)) return with_bias(l, result);
  return with_bias(l, convolve(l, {image_of(l, l.in(0)), window, grouped(l.in(1), op.groups), result}));
}

/// With zeros between its pixels, so that a transposed convolution has no stride.
Image spread(Image image, const Ints& strides) {
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    const Ints pixels = image.sources[axis];
    image.sources[axis].assign((pixels.size() - 1) * strides[axis] + 1, Image::kNone);
    for (size_t i = 0; i < pixels.size(); ++i) image.sources[axis][i * strides[axis]] = pixels[i];
  }
  return image;
}

Lowered lower(const Lowering& l, const ConvTranspose& op) {
  constexpr int64_t kMostIdlePhases = 8;
  Window window{spatial(l.in(1).shape), op.strides, op.dilations, op.pad_before};
  if (!has_small_tables(window.kernel, l.in(0).shape)) return {};
  const View result = new_image(l);
  View filters = grouped(l.in(1), op.groups).swapped(1, 2);
  // Depthwise, multiplying some zeros costs less than a product for each channel.
  const int64_t phases = element_count(op.strides);
  const bool spreads = op.groups > 1 && filters.shape[1] * filters.shape[2] == 1 && phases <= kMostIdlePhases &&
                       has_small_tables(window.kernel, l.shape());
  if (phases > 1 && !spreads) {
    const Image image = with_neighbouring_channels(l, image_of(l, l.in(0)));
    l.run("transposed convolution", fast::transposed_convolution(image, filters, window, result), image.view, filters);
    return with_bias(l, result);
  }
  // Without a stride it is a convolution with the filters turned around.
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    filters = filters.sliced(static_cast<int64_t>(i) + 3, window.kernel[i] - 1, window.kernel[i], -1);
    window.pad_before[i] = (window.kernel[i] - 1) * window.dilations[i] - window.pad_before[i];
    window.strides[i] = 1;
  }
  return with_bias(l, convolve(l, {spread(image_of(l, l.in(0)), op.strides), window, filters, result}));
}

Lowered lower(const Lowering& l, const ConvWeightGradient& op) {
  const Ints order = channels_last(l.in(0).rank());
  const View result = l.arrays.allocate(DType::f32, l.shape(), order);
  Operands conv{image_of(l, l.in(0)),
                {op.kernel, op.strides, op.dilations, op.pad_before},
                grouped(result, op.groups),
                l.arrays.arranged(l.arrays.floats(l.in(1)), order)};
  if (conv.has_short_taps()) conv.merge_taps(l);
  const Image image = with_neighbouring_channels(l, conv.image);
  if (conv.is_depthwise()) {
    l.arrays.run("depthwise filter gradient", fast::depthwise_filter_gradient(image, conv.result, conv.window, result),
                 {image.view, conv.result}, {result});
  } else {
    l.arrays.run("filter gradient", fast::filter_gradient(image, conv.result, conv.window, conv.filters),
                 {image.view, conv.result});
  }
  // In the order of the weights that it will be added to.
  return {l.arrays.arranged(result, fast::row_major(result.rank()))};
}

/// How many of each window's taps lie inside the image, along one axis.
View taps_inside(const Lowering& l, const Pool& op, size_t axis) {
  const Ints result = l.shape();
  std::vector<float> counts(result[axis + 2]);
  for (int64_t position = 0; position < std::ssize(counts); ++position) {
    for (int64_t tap = 0; tap < op.kernel[axis]; ++tap) {
      const int64_t at = position * op.strides[axis] + tap * op.dilations[axis] - op.pad_before[axis];
      counts[position] += at >= 0 && at < l.in(0).shape[axis + 2] ? 1.0F : 0.0F;
    }
  }
  Ints shape(op.kernel.size() - axis, 1);
  shape[0] = std::ssize(counts);
  return l.arrays.constant(tensor_from(DType::f32, shape, std::move(counts)))[0];
}

Lowered lower(const Lowering& l, const Pool& op) {
  using kernels::simd::Combination;
  if (!has_small_tables(op.kernel, l.shape())) return {};
  const View result = new_image(l);
  const Image image = with_neighbouring_channels(l, Image(l.arrays.floats(l.in(0))));
  l.arrays.run("pooling",
               fast::pooling(op.fn == PoolFn::max ? Combination::max : Combination::sum, image,
                             {op.kernel, op.strides, op.dilations, op.pad_before}, result),
               {image.view});
  if (op.fn == PoolFn::max) return {result};
  View count = l.arrays.number(op.fn == PoolFn::average ? static_cast<float>(element_count(op.kernel)) : 1);
  for (size_t axis = 0; op.fn == PoolFn::average_inside && axis < op.kernel.size(); ++axis)
    count = l.arrays.mul(count, taps_inside(l, op, axis));
  return {l.rounded(l.arrays.binary(BinaryFn::div, result, count))};
}

Lowered lower(const Lowering& l, const PoolGradient& op) {
  if (op.fn != PoolFn::max || !has_small_tables(op.kernel, l.in(1).shape)) return {};
  const auto dense = [&](const View& x) { return l.arrays.arranged(l.arrays.floats(x), channels_last(x.rank())); };
  const View x = dense(l.in(0));
  const View gradient = dense(l.in(1));
  const View result = new_image(l);
  l.arrays.run("pooling gradient",
               fast::max_pooling_gradient(x, gradient, {op.kernel, op.strides, op.dilations, op.pad_before}, result),
               {x, gradient}, {result});
  return {l.rounded(result)};
}

}  // namespace

bool has_short_taps(int64_t channels, const Window& window) {
  return channels < kFewChannels && window.dilations.back() == 1 && window.kernel.back() > 1;
}

void merge_taps(const Lowering& l, Image& image, Window& window, const View& result, Tensor filler) {
  const int64_t taps = std::exchange(window.kernel.back(), 1);
  const int64_t before = std::exchange(window.pad_before.back(), 0);
  const int64_t starts = (result.shape.back() - 1) * window.strides.back() + 1;
  const Ints sources = std::exchange(image.sources.back(), fast::row_major(starts));
  fast::Selection padding{image.view, std::vector<Ints>(result.rank()), std::move(filler)};
  for (int64_t at = -before; at < starts + taps - 1 - before; ++at)
    padding.positions.back().push_back(at >= 0 && at < std::ssize(sources) ? sources[at] : Image::kNone);
  image.view = l.arrays.select(std::move(padding), channels_last(result.rank()));
  image.view.shape[1] *= taps;
  image.view.strides[1] = 1;
}

Lowered lower_convolution(const Lowering& l) {
  return lower_as<Conv, ConvTranspose, ConvWeightGradient, Pool, PoolGradient>(
      l, [&](const auto& op) { return l.is_on_floats() ? lower(l, op) : Lowered(); });
}

}  // namespace transom
