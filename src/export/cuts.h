#pragma once

#include <optional>

#include "ir/program.h"

namespace transom {

/// Where a program can be cut into parts that run one after the other.
///
/// A *layer* is a node that reads a weight, and layers are numbered in the graph's order. Any other node goes with the
/// last layer that it depends on. One that depends on none, such as a mask, is computed again in each part that needs
/// it.
class Layers {
 public:
  /// `program` has to outlive this.
  explicit Layers(const Program& program);

  const Program& program() const { return program_; }
  size_t count() const { return weights_.size(); }
  /// The last layer that a value of the top level depends on.
  std::optional<size_t> of(Value value) const { return layer_of_[value.id()]; }
  /// The last layer that reads a value, where no node that goes with a layer lies between.
  std::optional<size_t> last_reader(Value value) const { return last_reader_[value.id()]; }
  /// As they are stored, of the layers from `begin` up to `end`.
  uint64_t weight_bytes(size_t begin, size_t end) const;
  /// Whether the two have weights of the same types in the same order, so that the same cuts suit both.
  bool matches(const Layers& other) const;

  /// The first layer of each part but the first. There are as few parts as `most_bytes` allows, and among those cuts
  /// the ones that the least data crosses. A state stays in one part, and so does a size that depends on data.
  std::optional<std::vector<size_t>> cuts(uint64_t most_bytes) const;

 private:
  void number_layers();
  void find_readers();
  void price_cuts();
  void add_price(size_t first_layer, size_t last_layer, double price);

  const Program& program_;
  // By the ids of values.
  std::vector<std::optional<size_t>> layer_of_;
  std::vector<std::optional<size_t>> first_reader_;
  std::vector<std::optional<size_t>> last_reader_;
  // By layer.
  std::vector<Values> weights_;
  /// The bytes that cross a cut before the layer, at the default sizes. Infinite where there can be no cut.
  std::vector<double> prices_;
};

/// What a node reads of the top level, also from inside its regions.
Values captured_operands(const Node& node);

}  // namespace transom
