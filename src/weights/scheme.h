#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>

#include "tensor/tensor.h"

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
  Ints block_sizes;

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

  std::vector<Scheme> schemes() const;
};

}  // namespace transom::compression
