// Products, convolutions, pooling and norms.

#include "formats/coreml/common/windows.h"
#include "formats/coreml/network/layer.h"

namespace transom::coreml::nn {
namespace {

Values with_bias(const Layer& l, Values operands, int64_t channels) {
  if (l.flag("hasBias")) operands.push_back(l.constant("bias", {channels}));
  return operands;
}

Value linear(const Layer& l, Value x, int64_t from, int64_t to) {
  check(!l.flag("int8DynamicQuantize"), "int8DynamicQuantize is not supported");
  const Value rows = l.b.reshape(x, x.shape().padded_to(2));
  const Value result = l.b.build(Linear{}, with_bias(l, {rows, l.constant("weights", {to, from})}, to));
  return x.rank() == 1 ? l.b.squeeze(result, {0}) : result;
}

/// From rank 4 on, the last three axes together hold the features.
Value inner_product(const Layer& l) {
  const int64_t from = l.integer("inputChannels");
  const int64_t to = l.integer("outputChannels");
  if (l.x().rank() <= 3) return linear(l, l.x(), from, to);
  return l.on_images([&](Value x) {
    return l.b.insert_axes(linear(l, l.b.reshape(x, {x.dim(0), from}), from, to), {2, 3});
  });
}

Value matmul(const Layer& l) {
  if (!l.has_input(1))
    return linear(l, l.x(), l.integer("weightMatrixFirstDimension"), l.integer("weightMatrixSecondDimension"));
  const Value x = l.x().rank() == 1 ? l.b.unsqueeze(l.x(), 0) : l.x();
  const Value y = l.input(1).rank() == 1 ? l.b.unsqueeze(l.input(1), 1) : l.input(1);
  return l.b.build(MatMul{l.flag("transposeA") && l.x().rank() > 1, l.flag("transposeB") && l.input(1).rank() > 1},
                   {x, y});
}

/// The indices have a 1 in the place of the `width` of an entry, which is that axis from the end.
Value embed(const Layer& l, int64_t entries, int64_t width, int64_t axis) {
  Value table = l.b.swap_axes(l.constant("weights", {width, entries}), 0, 1);
  if (l.flag("hasBias")) table = l.b.add(table, l.constant("bias", {width}));
  axis = wrap_axis(axis, l.x().rank());
  const Value indices = l.b.reshape(l.b.cast(l.x(), DType::i64), l.x().shape().first(axis));
  return l.b.reshape(l.b.gather(table, indices, 0), l.x().shape().with(axis, width));
}

Value dot(const Layer& l) {
  const auto product = [&](Value x, Value y) { return l.b.reduce(ReduceFn::sum, l.b.mul(x, y), {x.rank() - 3}); };
  const Value x = l.x();
  const Value y = l.input(1);
  if (!l.flag("cosineSimilarity")) return product(x, y);
  return l.b.div(product(x, y), l.b.mul(l.b.sqrt(product(x, x)), l.b.sqrt(product(y, y))));
}

Window window_2d(const Layer& l, Ints dilations) {
  const Padding same = l.message("same").choice("asymmetryMode", 2) == 0 ? Padding::same : Padding::same_lower;
  return {l.has("same") ? same : Padding::given, border_amounts(l.message("valid").message("paddingAmounts")),
          l.integers("stride", {1, 1}), std::move(dilations)};
}

Ints on_three_axes(const Layer& l, const std::string& prefix) {
  return {l.integer(prefix + "Depth"), l.integer(prefix + "Height"), l.integer(prefix + "Width")};
}

Window window_3d(const Layer& l, Ints dilations) {
  enum Type : uint8_t { kCustom, kValid, kSame, kCount };
  const size_t type = l.choice("paddingType", kCount);
  Ints pads;
  for (const std::string side : {"Front", "Back", "Top", "Bottom", "Left", "Right"})
    pads.push_back(type == kCustom ? l.integer("customPadding" + side) : 0);
  return {type == kSame ? Padding::same : Padding::given, pads, on_three_axes(l, "stride"), std::move(dilations)};
}

int64_t groups_of(const Layer& l) { return std::max<int64_t>(l.integer("nGroups"), 1); }

/// `channels` is the weight's size for the input.
Value convolve(const Layer& l, Value x, int64_t channels, Ints kernel, const Window& window) {
  const int64_t results = l.integer("outputChannels");
  const bool transposed = l.flag("isDeconvolution");
  kernel.insert(kernel.begin(), {transposed ? channels : results, transposed ? results / groups_of(l) : channels});
  const Value weight = l.has_input(1) ? l.input(1) : l.constant("weights", kernel, transposed ? 1 : 0);
  const Values operands = with_bias(l, {x, weight}, results);
  return transposed ? deconvolved(l.b, operands, window, groups_of(l), l.integers("outputShape"))
                    : convolved(l.b, operands, window, groups_of(l));
}

Value convolution(const Layer& l) {
  const Window window = window_2d(l, l.integers("dilationFactor", {1, 1}));
  return l.on_images([&](Value x) {
    return convolve(l, x, l.integer("kernelChannels"), l.integers("kernelSize", {3, 3}), window);
  });
}

Value convolution_3d(const Layer& l) {
  const int64_t channels = l.integer("inputChannels") / (l.flag("isDeconvolution") ? 1 : groups_of(l));
  return convolve(l, l.x(), channels, on_three_axes(l, "kernel"), window_3d(l, on_three_axes(l, "dilation")));
}

enum PoolingType : uint8_t { kMax, kAverage, kL2 };

PoolFn pool_function(size_t type, bool excludes_padding) {
  return type == kMax ? PoolFn::max : excludes_padding ? PoolFn::average_inside : PoolFn::average;
}

Value global_pooling(const Layer& l, size_t type, int64_t spatial) {
  const Ints axes = axis_range(l.x().rank() - spatial, l.x().rank());
  if (type == kL2) return l.b.sqrt(l.b.reduce(ReduceFn::sum, l.b.mul(l.x(), l.x()), axes));
  return l.b.reduce(type == kMax ? ReduceFn::max : ReduceFn::mean, l.x(), axes);
}

Value pooling(const Layer& l) {
  const size_t type = l.choice("type", 3);
  if (l.flag("globalPooling")) return global_pooling(l, type, 2);
  Window window = window_2d(l, {1, 1});
  if (l.has("includeLastPixel")) {
    const Ints pads = l.message("includeLastPixel").integers("paddingAmounts", {0, 0});
    window.padding = Padding::ceil;
    window.pads = {pads[0], pads[0], pads[1], pads[1]};
  }
  const Ints kernel = l.integers("kernelSize", {3, 3});
  return l.on_images([&](Value x) {
    return type == kL2 ? l2_pooled(l.b, x, kernel, window)
                       : pooled(l.b, pool_function(type, l.flag("avgPoolExcludePadding")), x, kernel, window);
  });
}

Value pooling_3d(const Layer& l) {
  return pooled(l.b, pool_function(l.choice("type", 2), l.flag("countExcludePadding")), l.x(),
                on_three_axes(l, "kernel"), window_3d(l, {1, 1, 1}));
}

/// The channels are on axis -3, and an epsilon of 0 stands for the default.
Value batch_norm(const Layer& l) {
  const double epsilon = l.real("epsilon", 1e-5);
  const auto vector = [&](std::string_view field) { return l.constant(field, {l.integer("channels")}); };
  return l.on_images([&](Value x) {
    if (!l.flag("computeMeanVar"))
      return l.b.build(BatchNorm{epsilon}, {x, vector("mean"), vector("variance"), vector("gamma"), vector("beta")});
    if (l.flag("instanceNormalization")) return l.b.build(InstanceNorm{epsilon}, {x, vector("gamma"), vector("beta")});
    const auto [mean, variance] = moments(l.b, x, {0, 2, 3});
    return l.b.build(BatchNorm{epsilon},
                     {x, l.b.flatten(mean), l.b.flatten(variance), vector("gamma"), vector("beta")});
  });
}

Value mean_variance_norm(const Layer& l) {
  const int64_t first = l.x().rank() - (l.flag("acrossChannels") ? 3 : 2);
  if (l.flag("normalizeVariance")) return l.b.build(LayerNorm{first, l.real("epsilon", 1e-6)}, {l.x()});
  return l.b.sub(l.x(), l.b.reduce(ReduceFn::mean, l.x(), axis_range(first, l.x().rank())));
}

Value layer_norm(const Layer& l) {
  const Ints shape = l.integers("normalizedShape");
  return l.b.build(LayerNorm{l.x().rank() - std::ssize(shape), l.real("eps")},
                   {l.x(), l.constant("gamma", shape), l.constant("beta", shape)});
}

Value response_norm(const Layer& l) {
  return l.on_images([&](Value x) {
    return response_normalized(l.b, x, l.integer("localSize"), l.real("alpha"), l.real("beta"), l.real("k", 1));
  });
}

constexpr LayerReader kReaders[] = {
    {"innerProduct", inner_product},
    {"batchedMatmul", matmul},
    {"embedding", [](const Layer& l) { return embed(l, l.integer("inputDim"), l.integer("outputChannels"), -3); }},
    {"embeddingND", [](const Layer& l) { return embed(l, l.integer("vocabSize"), l.integer("embeddingSize"), -1); }},
    {"dot", dot},
    {"convolution", convolution},
    {"convolution3d", convolution_3d},
    {"pooling", pooling},
    {"pooling3d", pooling_3d},
    {"globalPooling3d", [](const Layer& l) { return global_pooling(l, l.choice("type", 2), 3); }},
    {"batchnorm", batch_norm},
    {"mvn", mean_variance_norm},
    {"layerNormalization", layer_norm},
    {"lrn", response_norm},
    {"l2normalize", [](const Layer& l) { return l2_normalized(l.b, l.x(), l.real("epsilon", 1e-6)); }},
    {"softmax", [](const Layer& l) { return l.b.build(Softmax{l.x().rank() - 3}, {l.x()}); }},
    {"softmaxND", [](const Layer& l) { return l.b.build(Softmax{l.axis()}, {l.x()}); }},
};

}  // namespace

LayerFamily weighted_layers() { return kReaders; }

}  // namespace transom::coreml::nn
