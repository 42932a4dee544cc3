#include "formats/coreml/network/rules.h"

#include <algorithm>
#include <set>

#include "formats/coreml/rules/interface_rules.h"
#include "formats/coreml/rules/names.h"
#include "support/error.h"

namespace transom::coreml::nn {
namespace {

constexpr std::pair<int, std::string_view> kLeastRanks[] = {
    {rule::kNoScalarInput, "padding embeddingND"},
    {rule::kNoScalarOutput,
     "batchnorm softmax concat split lrn l2normalize mvn scale bias upsample resizeBilinear crop flatten "
     "reorganizeData dot"},
    {rule::kNoEmptyTensor, "convolution pooling embedding"},
    {rule::kBoundaryTypes,
     "convolution3d pooling3d globalPooling3d simpleRecurrent gru uniDirectionalLSTM biDirectionalLSTM reshape permute "
     "sequenceRepeat cropResize"},
};

int least_rank(const Message& layer) {
  if (layer.has("activation")) {
    const Message activation = layer.message("activation");
    return activation.has("PReLU") || activation.has("parametricSoftplus") ? 3 : 1;
  }
  for (const auto& [rank, kinds] : kLeastRanks) {
    if (std::ranges::count(split(kinds, " "), kind_of(layer)) > 0) return rank;
  }
  return 1;
}

using Names = std::set<std::string_view>;

class Checker {
 public:
  explicit Checker(const Network& network) : network_(network), described_(network.description) {}

  std::vector<Violation> run() && {
    for_each_layer(network_.body, [&](const Message& layer) { check_layer(layer); });
    Names inputs;
    for (const Feature& input : described_.inputs) inputs.insert(input.name);
    place_.clear();
    Names defined = inputs;
    check_order(network_.body, defined);
    place_.clear();
    check_interface(inputs, defined);
    return std::move(found_);
  }

 private:
  template <class... Args>
  void forbid(bool broken, int number, fmt::format_string<const Args&...> format, const Args&... arguments) {
    if (broken) found_.push_back({number, place_ + fmt::format(format, arguments...)});
  }

  void check_order(const Message& network, Names& defined) {
    for (const Message& layer : network.messages("layers")) {
      place_ = location_of(layer).str() + ": ";
      for (const std::string_view name : layer.texts("input")) {
        forbid(!defined.contains(name), rule::kLayersInOrder, "it reads \"{}\", which no earlier layer makes", name);
        used_.insert(name);
      }
      for (const std::string_view name : layer.texts("output"))
        forbid(!defined.insert(name).second && !layer.has("copy"), rule::kLayersInOrder, "\"{}\" is made twice", name);
      const Names before = layer.has("branch") ? defined : Names();
      for (const Message& inner : inner_networks(layer)) {
        Names in_branch = before;
        check_order(inner, layer.has("branch") ? in_branch : defined);
        defined.merge(in_branch);
      }
    }
  }

  void check_interface(const Names& inputs, const Names& defined) {
    forbid(inputs.empty() || described_.outputs.empty() || !network_.body.has("layers"), rule::kHasInputAndOutput,
           "the model has no input, no output or no layer");
    forbid(network_.maps_ranks_exactly() && described_.version < kIos13, rule::kExactRankMapping,
           "the exact mapping of ranks needs iOS 13");
    for (const Feature& input : described_.inputs) {
      const size_t rank = std::max(input.shape.size(), input.ranges.size());
      forbid(rank == 0, rule::kNoScalarInput, "the input \"{}\" has rank 0", input.name);
      forbid(rank > kMostRank, rule::kRankLimit, "the input \"{}\" has rank {}", input.name, rank);
      forbid(!used_.contains(input.name), rule::kEveryInputUsed, "nothing reads the input \"{}\"", input.name);
      forbid(!network_.maps_ranks_exactly() && !input.is_image() && rank != 1 && rank != 3, rule::kExactRankMapping,
             "the input \"{}\" has rank {}, which needs the exact mapping of ranks", input.name, rank);
    }
    std::ranges::move(check_flexible_inputs(described_), std::back_inserter(found_));
    Names outputs;
    for (const Feature& output : described_.outputs) {
      forbid(inputs.contains(output.name), rule::kInputIsNoOutput, "\"{}\" is both an input and an output",
             output.name);
      forbid(!outputs.insert(output.name).second, rule::kOutputHasOwnOp, "\"{}\" is two outputs", output.name);
      forbid(output.kind == FeatureKind::array && !defined.contains(output.name), rule::kLayersInOrder,
             "no layer makes the output \"{}\"", output.name);
    }
  }

  void check_layer(const Message& layer) {
    place_ = location_of(layer).str() + ": ";
    const std::string_view kind = kind_of(layer);
    const uint32_t number = field_number("layers", kind);
    forbid(number >= kFirstRankedLayerKind && !network_.maps_ranks_exactly(), rule::kExactRankMapping,
           "it needs the exact mapping of ranks");
    forbid(number >= kFirstIos14LayerKind && described_.version < kIos14, rule::kWellFormed, "it needs iOS 14");
    forbid(kind == "rankPreservingReshape" && !(layer.has("inputTensor") && layer.has("outputTensor")),
           rule::kDeclaredReshapeRanks, "it does not declare the ranks of its input and output");
    if (kind == "loadConstantND") check_constant(layer.message(kind));
    if (kind == "convolution" || kind == "convolution3d")
      check_convolution(layer.message(kind), layer.texts("input").size());
    if (kind == "innerProduct" || kind == "batchedMatmul") check_weights(layer.message(kind), {"weights", "bias"});
    if (kind == "batchnorm") check_weights(layer.message(kind), {"gamma", "beta", "mean", "variance"});
    if (kind == "upsample") check_upsample(layer.message(kind));
    if (kind != "padding") return;
    const Message padding = layer.message(kind);
    forbid(!padding.has("constant") && !padding.has("reflection") && !padding.has("replication"), rule::kPaddingHasMode,
           "it has no mode");
  }

  void check_weights(const Message& parameters, std::initializer_list<std::string_view> fields) {
    for (const std::string_view field : fields) {
      const Message stored = parameters.weights_message(field);
      forbid(stored.has("floatValue") && stored.has("float16Value"), rule::kWeightsOfOnePrecision,
             "{} has values of two precisions", field);
    }
  }

  void check_constant(const Message& constant) {
    const Ints shape = constant.integers("shape");
    forbid(shape.empty() || shape.size() > kMostRank, rule::kNoScalarBlob, "a constant cannot have rank {}",
           shape.size());
    forbid(std::ranges::count(shape, 0) > 0, rule::kNoEmptyTensor, "it is empty");
    check_weights(constant, {"data"});
  }

  void check_convolution(const Message& convolution, size_t input_count) {
    const bool is_plain = convolution.name() == "convolution" && convolution.integer("nGroups") <= 1;
    forbid(input_count > 1 && !is_plain, rule::kComputedConvolution,
           "a grouped or 3-D convolution cannot have a computed weight");
    check_weights(convolution, {"weights", "bias"});
  }

  void check_upsample(const Message& upsample) {
    const size_t fractional = upsample.reals("fractionalScalingFactor").size();
    const size_t factors = upsample.integers("scalingFactor").size() + fractional;
    const bool has_corner_mode = upsample.flag("linearUpsampleMode");
    forbid(factors != 0 && factors != 2, rule::kUpsampleFactors, "it has {} factors", factors);
    forbid(has_corner_mode && !upsample.flag("mode"), rule::kUpsampleFactors, "nearest neighbours have no linear mode");
    forbid(fractional > 0 && !has_corner_mode, rule::kUpsampleFactors,
           "fractional factors need a mode that says whether corners align");
    forbid(has_corner_mode && described_.version < kIos14, rule::kWellFormed, "its mode needs iOS 14");
  }

  const Network& network_;
  const Description& described_;
  std::string place_;
  Names used_;
  std::vector<Violation> found_;
};

}  // namespace

std::vector<Violation> check_structure(const Network& network) { return Checker(network).run(); }

std::optional<Violation> check_shapes(const Message& layer, const Values& inputs) {
  const auto broken = [&](int number, const std::string& message) {
    return Violation{number, fmt::format("{}: {}", location_of(layer), message)};
  };
  for (const Value input : inputs) {
    if (input.rank() > kMostRank)
      return broken(rule::kRankLimit, fmt::format("it is given {}, of rank {}", input.shape(), input.rank()));
  }
  if (inputs.empty()) return std::nullopt;
  const Value x = inputs[0];
  if (layer.has("batchnorm")) {
    const int64_t channels = layer.message("batchnorm").integer("channels");
    if (x.rank() < 3 || !x.dim(-3).range().contains(channels)) {
      return broken(rule::kBatchNormChannels,
                    fmt::format("it needs rank 3 or more with its {} channels on axis -3, and is given {}, of rank {}; "
                                "a device fails with \"Error computing NN outputs\"",
                                channels, x.shape(), x.rank()));
    }
  }
  if (x.rank() >= least_rank(layer)) return std::nullopt;
  return broken(rule::kLayerLeastRank,
                fmt::format("it needs rank {} or more, and is given {}", least_rank(layer), x.shape()));
}

}  // namespace transom::coreml::nn
