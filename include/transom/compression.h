#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "transom/tensor.h"

// What the user asks to be done with weights.
namespace transom::compression {

/// Integers, with a scale and perhaps a zero point for each part of a weight.
struct Quantize {
  enum class Granularity : uint8_t { tensor, channel, block };

  int bits = 8;
  bool is_signed = true;
  bool symmetric = true;
  Granularity granularity = Granularity::channel;
  /// One, which counts the input channels in a block of one output channel, or one for each axis. 0 is a whole axis.
  std::vector<int64_t> block_sizes;

  bool operator==(const Quantize&) const = default;
};

constexpr int kIndexWidths[] = {1, 2, 3, 4, 6, 8};

/// Indices into a table of values.
struct Palettize {
  enum class Mode : uint8_t { kmeans, uniform, unique };

  Mode mode = Mode::kmeans;
  /// `unique` finds it by itself.
  std::optional<int> bits;
  /// The channels that share a table. 0 is all of them.
  int64_t group_size = 0;
  /// By default that of the output channels.
  std::optional<int64_t> axis;
  /// An entry of the table stands for so many neighbouring channels.
  int64_t vector_length = 1;
  /// Whether each channel is first divided by its largest magnitude.
  bool scales_channels = false;

  bool operator==(const Palettize&) const = default;
};

/// Drops the elements up to a magnitude, if that leaves enough zeros.
struct PruneBelow {
  double threshold = 0;
  double least_sparsity = 0;

  bool operator==(const PruneBelow&) const = default;
};

/// Drops a share of a weight: the runs of `block_size` elements along `axis` that have the least norm.
struct PruneSmallest {
  double sparsity = 0;
  int64_t block_size = 1;
  int64_t axis = 0;

  bool operator==(const PruneSmallest&) const = default;
};

/// Drops the `dropped` smallest of every `group_size` elements along `axis`.
struct PruneInGroups {
  int64_t dropped = 0;
  int64_t group_size = 1;
  int64_t axis = 1;

  bool operator==(const PruneInGroups&) const = default;
};

struct Scheme {
  std::variant<Quantize, Palettize, PruneBelow, PruneSmallest, PruneInGroups> method;
  /// Only weights with more elements are compressed.
  int64_t weight_threshold = 2048;

  bool operator==(const Scheme&) const = default;
};

/// A name goes before a type, and that before `global`. An empty scheme leaves a weight as it is.
struct Plan {
  using Schemes = std::map<std::string, std::optional<Scheme>>;

  std::optional<Scheme> global;
  /// By the op that reads a weight, or for a name also by the weight itself.
  Schemes by_type;
  Schemes by_name;
  /// Whether to compress the compressed weights further, in place of the plain ones.
  bool is_joint = false;

  std::vector<Scheme> schemes() const;
};

/// What calibrated compression is to reach.
struct Goal {
  /// From 2 to 8.
  std::optional<int> weight_bits;
  /// 8.
  std::optional<int> activation_bits;
  /// The limit on each output's error. Without bits, the result is the smallest within it.
  std::optional<double> max_error;
  /// Whether weights become indices into a table, and not integers.
  bool palettes = false;
  /// Whether all activations are int8 with a zero point of 0.
  bool symmetric_activations = false;
  /// Whether only the activations are rounded. Otherwise their weights get 8 bits, unless more is said of them.
  bool leaves_weights = false;
  /// A layer for which this is false stays as it is. It gets the op's type and name in the file.
  std::function<bool(std::string_view type, std::string_view name)> selects;
};

/// One way to store a weight.
struct Choice {
  int bits = 0;
  uint64_t bytes = 0;
  /// What it does to the model's error if that was measured, and otherwise the layer's own relative error.
  double error = 0;
};

/// What became of a weight that a plan selected.
struct WeightRecord {
  std::string name;
  std::vector<int64_t> shape;
  /// The names of the ops that read it.
  std::vector<std::string> ops;
  /// "8-bit integers". Empty if it was skipped.
  std::string form;
  std::string skipped_because;
  /// Of calibrated compression: those that were tried, from small to large, and the bits of the one that was taken.
  std::vector<Choice> choices;
  int bits = 0;
};

}  // namespace transom::compression

namespace transom {

struct CompressOptions {
  /// With neither this nor a goal, all compression is undone.
  std::optional<compression::Plan> plan;
  /// Whether to run both files, and on what.
  bool measure = true;
  NamedTensors samples;
  std::optional<compression::Goal> goal;
  /// For a goal: further samples, each like `samples`. Some are held back to measure the error on.
  std::vector<NamedTensors> more_samples;
  /// For a goal. These mean what they do in `ConvertOptions`.
  std::filesystem::path report_page;
  std::function<void(std::string_view)> progress;
};

/// How far the results of a model move when it is changed on purpose.
struct Deviation {
  struct Output {
    std::string name;
    /// The root mean square of the difference, over that of the original. Infinite if the shape changes.
    double error;
    /// For scores of classes or tokens: the mean Kullback-Leibler divergence in nats, and how often the best one stays.
    std::optional<double> divergence;
    std::optional<double> agreement;
    /// Whether they are known to be logits or probabilities, and so are held to their divergence.
    bool is_distribution = false;
    /// Only a goal has one.
    std::optional<double> limit;

    double judged_error() const { return is_distribution ? divergence.value_or(error) : error; }
  };

  /// As in a `Check`.
  std::string sizes;
  std::string samples;
  std::vector<Output> outputs;
};

struct CompressionReport {
  /// Of the files, with all their weights.
  uint64_t bytes_before = 0;
  uint64_t bytes_after = 0;
  std::vector<compression::WeightRecord> weights;
  /// Without outputs if nothing was measured.
  Deviation deviation;
  std::vector<std::string> warnings;
  /// Of a goal: how many tensors between the layers are rounded to 8 bits.
  int quantized_activations = 0;

  std::string str() const;
  std::string json() const;
};

/// Writes a model with other weights. After an error, nothing at `destination` has changed.
/// The source itself is only replaced by a result that was measured, and is as close as a conversion has to be.
CompressionReport compress(const std::filesystem::path& source, const std::filesystem::path& destination,
                           const CompressOptions& options);

}  // namespace transom
