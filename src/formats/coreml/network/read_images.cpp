#include "compose/channels.h"
#include "formats/coreml/common/arrays.h"
#include "formats/coreml/common/images.h"
#include "formats/coreml/network/layer.h"

namespace transom::coreml::nn {
namespace {

using compose::BlockOrder;

Value padding(const Layer& l) {
  const PadMode mode = l.has("reflection")    ? PadMode::reflect
                       : l.has("replication") ? PadMode::replicate
                                              : PadMode::constant;
  return padded(l.b, l.x(), mode, Shape::of(border_amounts(l.message("paddingAmounts"))),
                l.message("constant").real("value"));
}

Value crop(const Layer& l) {
  if (!l.has_input(1)) return trimmed(l.b, l.x(), border_amounts(l.message("cropAmounts")));
  const Ints offsets = l.integers("offset", {0, 0});
  return l.b.slice(l.b.slice(l.x(), -2, offsets[0], l.input(1).dim(-2)), -1, offsets[1], l.input(1).dim(-1));
}

Value upsample(const Layer& l) {
  const Ints whole = l.integers("scalingFactor", {1, 1});
  const std::vector<float> fractional = l.reals("fractionalScalingFactor");
  const auto factor = [&](size_t i) { return fractional.empty() ? static_cast<double>(whole[i]) : fractional.at(i); };
  const Shape sizes = scaled_sizes(l.b, l.x(), factor(0), factor(1));
  if (l.choice("mode", 2) == 0) return resized_to_nearest(l.b, l.x(), sizes, Sampling::edges);
  constexpr Sampling kModes[] = {Sampling::edges, Sampling::strict_corners, Sampling::centres};
  return resized_linearly(l.b, l.x(), sizes, kModes[l.choice("linearUpsampleMode", std::size(kModes))]);
}

Sampling sampling_of(const Layer& l) { return static_cast<Sampling>(l.message("mode").choice("samplingMethod", 4)); }

Value crop_resize(const Layer& l) {
  const Cropping how{l.integers("targetSize", {1, 1}), sampling_of(l),
                     static_cast<BoxLayout>(l.message("boxIndicesMode").choice("boxMode", 4)),
                     l.flag("normalizedCoordinates"), l.real("spatialScale", 1)};
  return cropped_regions(l.b, l.b.squeeze(l.x(), {0}), l.input(1), how);
}

Value reorganize(const Layer& l) {
  const int64_t size = l.integer("blockSize");
  const size_t mode = l.choice("mode", 3);
  const BlockOrder order = mode == 2 ? BlockOrder::channels_first : BlockOrder::channels_last;
  return l.on_images([&](Value x) {
    return (mode == 0 ? compose::space_to_depth : compose::depth_to_space)(l.b, x, size, size, order);
  });
}

Values suppress(const Layer& l) {
  const int64_t most = l.has_input(4) ? l.sizes_in(4).at(0).value() : l.integer("maxBoxes");
  return selected_boxes(
      l.b, l.x(), l.input(1),
      {l.input_or(2, "iouThreshold"), l.input_or(3, "scoreThreshold"), most, l.flag("perClassSuppression")});
}

constexpr LayerReader kReaders[] = {
    {"padding", padding},
    {"crop", crop},
    {"upsample", upsample},
    {"resizeBilinear",
     [](const Layer& l) {
       return resized_linearly(l.b, l.x(), Shape::of(l.integers("targetSize", {1, 1})), sampling_of(l));
     }},
    {"cropResize", crop_resize},
    {"reorganizeData", reorganize},
    {"NonMaximumSuppression", suppress},
};

}  // namespace

Ints border_amounts(const Message& borders) {
  Ints amounts;
  for (const Message& edges : borders.messages("borderAmounts"))
    amounts.insert(amounts.end(), {edges.integer("startEdgeSize"), edges.integer("endEdgeSize")});
  check(amounts.empty() || amounts.size() == 4, "there are border amounts for {} axes, not 2", amounts.size() / 2);
  amounts.resize(4);
  return amounts;
}

LayerFamily image_layers() { return kReaders; }

}  // namespace transom::coreml::nn
