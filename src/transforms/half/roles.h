#pragma once

#include <set>

#include "transforms/bounds.h"

namespace transom::half {

/// Source ops whose part in the model can no longer be seen once they are lowered.
struct Marks {
  /// Their tables are no learned weights.
  std::set<LocationPtr> fourier_transforms;
  /// They bring a mask into the range of float16.
  std::set<LocationPtr> mask_preparations;
  /// Whether an attention whose scores need float32 is to stay so as a whole, and so be one op.
  bool keeps_attention_whole = false;
  /// For a unit that is less than float16 in places: the largest result of an op, and the ops that it must not run.
  double (*largest_result)(const Node&) = nullptr;
  bool (*is_too_coarse)(const Op&) = nullptr;
};

/// Where an op lies among the layers, which are the products with learned weights. A float32 op in the middle cuts a
/// model in two on the Neural Engine. At the front or in the tail it does not.
enum class Zone : uint8_t { front, middle, tail };

/// The part that each op and value plays in a model.
class Roles {
 public:
  Roles(const Graph& graph, const Marks& marks, ConstantRanges& constants);

  /// In dependency order, with those of regions before the node that holds them.
  const std::vector<const Node*>& nodes() const { return nodes_; }
  Zone zone(const Node& node) const;
  /// The number of elements of the op's learned weights, or 0 if they are too few to matter.
  int64_t weights(const Node& node) const { return of(node).weights; }
  bool is_in_loop(const Node& node) const { return of(node).is_in_loop; }
  /// Whether it depends on a float input or on weights, as opposed to sizes and positions.
  bool is_signal(Value value) const { return is_inexact(value.dtype()) && of(value.node()).is_signal; }
  /// Whether no product with weights, however few, comes before it, so that its bound is tight enough to act on.
  bool has_tight_bound(Value value) const { return !of(value.node()).follows_product; }

 private:
  struct Role {
    int64_t weights = 0;
    bool is_fixed = false;  ///< follows from constants alone
    bool is_signal = false;
    bool is_in_loop = false;
    bool is_layer = false;
    bool follows_product = false;
    bool follows_layer = false;
    bool precedes_layer = false;
  };

  const Role& of(const Node& node) const { return roles_[node.first_value_id]; }
  Role& of(const Node& node) { return roles_[node.first_value_id]; }
  void find_weights(const Node& node, const Marks& marks, ConstantRanges& constants);
  void inherit(const Node& node);
  void find_zones();

  std::vector<const Node*> nodes_;
  std::vector<Role> roles_;
};

/// A matrix product, a convolution or a recurrence.
bool is_product(const Op& op);

/// A node's operands, and what its regions give it.
Values reads_of(const Node& node);

}  // namespace transom::half
