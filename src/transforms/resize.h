#pragma once

#include "ir/builder.h"

namespace transom {

/// Copies nodes into a builder with each size in them translated, and remembers the copy of each value.
class Resizer {
 public:
  using Translate = std::function<Dim(const Dim&)>;

  Resizer(Builder& b, Translate translate) : b_(b), translate_(std::move(translate)) {}

  /// Builds the region's guards and nodes on `arguments`, and returns its results.
  Values copy(const Region& region, const Values& arguments);
  /// Builds the node on the copies of its operands, and returns its results.
  Values copy(const Node& node);

  void set_copy(Value original, Value copy) { copies_[original.id()] = copy; }
  /// Absent if the value has not been copied.
  Value find_copy(Value original) const;
  /// A value that has not been copied stands for itself.
  Values copies_of(Values values) const;

  /// If set, it may build further nodes at the end of each region, and replace the results.
  std::function<void(const Region& original, Values& results)> end_region;

 private:
  Builder& b_;
  Translate translate_;
  std::unordered_map<size_t, Value> copies_;
};

Shape resized(Shape shape, const Resizer::Translate& translate);
Op resized(const Op& op, const Resizer::Translate& translate);

/// The symbols to which the node gives their values. A branch also lists the sizes that it takes from its regions.
Shape symbols_defined_by(const Node& node);

/// Builds a region again on `arguments`, with each size in it translated, and returns its results. A value from around
/// the region stands for itself. Passes never change sizes, so `inline_graph` cannot do this.
Values inline_resized(Builder& b, const Region& region, const Values& arguments,
                      FunctionRef<Dim(const Dim&)> translate);

/// A copy of a region of the builder's own graph, in which the sizes that depend on data are new symbols. So it may run
/// on other data than the original. `renamed` has the new sizes for those of the arguments.
Values inline_with_new_symbols(Builder& b, const Region& region, const Values& arguments,
                               std::unordered_map<Dim, Dim, MemberHash> renamed = {});

}  // namespace transom
