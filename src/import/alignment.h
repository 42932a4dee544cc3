#pragma once

#include <map>
#include <unordered_map>

#include "shape/implication.h"
#include "transforms/resize.h"

namespace transom {

/// Finds which values of two graphs with the same inputs are equal wherever some facts about the sizes hold.
///
/// Both graphs are built again in one builder, with the facts built into their sizes. The builder simplifies each node
/// and shares it with an equal one, so two values are equal if they have the same image there. That is a proof, and
/// needs no run.
class Alignment {
 public:
  /// The facts must allow `follower` to run. What `leader` cannot compute under them is equal to nothing.
  Alignment(const Graph& leader, const Graph& follower, const Conditions& facts);

  bool are_equal(Value of_leader, Value of_follower) const;
  bool are_equal(const Dim& of_leader, const Dim& of_follower) const;
  bool are_equal(const Op& of_leader, const Op& of_follower) const;
  /// The leader's first value that equals this one of the follower, or an absent value.
  Value counterpart(Value of_follower) const;
  /// A size of the follower, with the leader's symbol for each size that both take from the same data.
  Dim renamed(const Dim& of_follower) const;

 private:
  /// An earlier constant with these elements. The builder itself compares all but the smallest by their addresses.
  std::optional<Values> with_same_elements(const Tensor& tensor);
  void add_leader(const Node& node);
  void add_follower(const Node& node);

  Specialization specialize_;
  bool has_empty_input_ = false;
  Builder b_;
  Resizer leader_;
  Resizer follower_;
  std::map<std::tuple<DType, Ints, std::string>, Tensors> constants_;
  /// By the id of an image.
  std::unordered_map<size_t, Value> first_with_image_;
  /// The images of the leader's nodes that the builder never shares: those with regions, or with sizes from data.
  std::vector<const Node*> unshared_;
  std::unordered_map<Dim, Dim, MemberHash> renamed_;
  /// The sizes of the results of those branches of the leader that the facts decide.
  std::unordered_map<Dim, Dim, MemberHash> decided_;
};

}  // namespace transom
